//! The back end of real adapters: rdma-core's libibverbs and libmlx5, and through them the kernel.

mod calls;
mod counter_set;
mod ethtool;
mod event_channel;
mod flows;
mod import;
mod interface;
mod op_mapping;
mod open;
mod statistics;
pub(crate) mod symbols;
#[allow(warnings, unsafe_op_in_unsafe_fn, clippy::all, clippy::restriction, reason = "generated")]
#[rustfmt::skip]
pub(crate) mod sys;

use std::ffi::c_int;
use std::io;
use std::ptr::NonNull;

use devx_cmds::Errno;

pub(crate) use self::calls::{keys_of, text};
pub(crate) use self::op_mapping::OpMapping;
pub(crate) use self::symbols::Symbols;
use super::{Answer, Handle, Refusal};

/// An `ibv_context`.
pub(crate) struct Libmlx5 {
    pub(crate) symbols: &'static Symbols,
    pub(crate) context: *mut sys::ibv_context,
    /// Whether it is ours to close.
    is_owned: bool,
    counter_sets: counter_set::Probes,
    memberships: interface::Memberships,
}

// SAFETY: rdma-core lets any thread make control-path calls on a context at any time.
unsafe impl Send for Libmlx5 {}
// SAFETY: as above.
unsafe impl Sync for Libmlx5 {}

impl Libmlx5 {
    fn new(symbols: &'static Symbols, context: *mut sys::ibv_context, is_owned: bool) -> Self {
        Self {
            symbols,
            context,
            is_owned,
            counter_sets: counter_set::Probes::default(),
            memberships: interface::Memberships::default(),
        }
    }
}

impl Drop for Libmlx5 {
    fn drop(&mut self) {
        self.counter_sets = counter_set::Probes::default();
        if self.is_owned {
            // SAFETY: everything made on the context keeps this value alive, so nothing uses it any more.
            let _ = unsafe { self.symbols.ibv_close_device(self.context) };
        }
    }
}

impl Handle {
    pub(crate) fn of_pointer<T>(pointer: NonNull<T>) -> Self {
        Self(pointer.as_ptr().expose_provenance() as u64)
    }

    /// Meaningful only for a handle of this back end.
    pub(crate) fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0 as usize)
    }
}

/// The `errno` of a call that has just failed.
pub(crate) fn last_errno() -> Refusal {
    let errno = io::Error::last_os_error().raw_os_error().filter(|&errno| errno != 0);
    errno.map_or(Errno::EINVAL, Errno).into()
}

/// The result of a call that returns 0 or an error number. A few of them return -1 and set `errno`.
pub(crate) fn status(code: c_int) -> Answer {
    match code {
        0 => Ok(()),
        -1 => Err(last_errno()),
        _ => Err(Errno(code.saturating_abs()).into()),
    }
}

/// The result of a call that returns null and sets `errno`.
pub(crate) fn made<T>(pointer: *mut T) -> Answer<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(last_errno)
}

/// A function of `struct verbs_context`, which the headers reach through inline code. It is `None` where the
/// installed library's structure is too old to have it.
macro_rules! extended_op {
    ($context:expr, $op:ident) => {{
        use $crate::backend::libmlx5::sys::verbs_context;
        let context: *mut $crate::backend::libmlx5::sys::ibv_context = $context;
        // The structure grows at its front and ends with the context.
        let whole =
            context.wrapping_byte_sub(std::mem::offset_of!(verbs_context, context)).cast::<verbs_context>();
        let needed = size_of::<verbs_context>() - std::mem::offset_of!(verbs_context, $op);
        let is_extended = (*context).abi_compat.addr() == usize::MAX;
        if is_extended && (*whole).sz >= needed { (*whole).$op } else { None }
            .ok_or($crate::backend::Refusal::Errno(devx_cmds::Errno::EOPNOTSUPP))
    }};
}
pub(crate) use extended_op;

/// Asks `mlx5dv_init_obj` for the hardware's view of one verbs object.
macro_rules! direct_view {
    ($symbols:expr, $member:ident, $KIND:ident, $View:ident, $object:expr) => {{
        use $crate::backend::libmlx5::{status, sys};
        let (mut request, mut view) = (sys::mlx5dv_obj::default(), sys::$View::default());
        (request.$member.in_, request.$member.out) = ($object, &raw mut view);
        $symbols.mlx5dv_init_obj(&raw mut request, sys::$KIND.into()).and_then(status).map(|()| view)
    }};
}
pub(crate) use direct_view;
