//! The atomics and fences of the [`handover`](super::handover), for which its model check puts Loom's.

use std::io;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering};
pub(super) use std::thread::yield_now;

/// Costs nothing, and is a full fence to a thread that runs [`heavy_fence`].
#[inline(always)]
pub(super) fn light_fence() {
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

/// Has every running thread of the process run a full fence.
pub(super) fn heavy_fence() -> io::Result<()> {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)?;
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED).map(drop)
}

/// False before Linux 4.14, and where a sandbox forbids the call.
pub(super) fn has_heavy_fence() -> bool {
    membarrier(libc::MEMBARRIER_CMD_QUERY)
        .is_ok_and(|offered| offered & libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED != 0)
}

fn membarrier(command: libc::c_int) -> io::Result<libc::c_int> {
    // SAFETY: the call takes no pointer.
    let result = unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as libc::c_int) }
}
