//! A DevX event channel of the kernel.

use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;

use devx_cmds::Errno;
use prm_layouts::eqe::Eqe;
use prm_layouts::values::EventType;

use super::{Libmlx5, Symbols, last_errno, made, status, sys};
use crate::backend::{Answer, EventChannel, Handle};

/// It does not block, and its events carry their entries.
pub(super) struct Channel {
    symbols: &'static Symbols,
    channel: NonNull<sys::mlx5dv_devx_event_channel>,
}

// SAFETY: the channel is a descriptor, which any thread may use.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    /// The context must outlive the result.
    pub(super) fn new(backend: &Libmlx5) -> Answer<Self> {
        let symbols = backend.symbols;
        // SAFETY: the context is open.
        let channel = made(unsafe { symbols.mlx5dv_devx_create_event_channel(backend.context, 0)? })?;
        let channel = Self { symbols, channel };
        rustix::io::ioctl_fionbio(&channel, true).map_err(|errno| Errno(errno.raw_os_error()))?;
        Ok(channel)
    }
}

impl EventChannel for Channel {
    unsafe fn subscribe(&self, object: Option<Handle>, types: &[EventType], cookie: u64) -> Answer {
        let mut numbers: Vec<u16> = types.iter().map(|kind| kind.0.into()).collect();
        let (object, bytes) = (object.map_or(std::ptr::null_mut(), Handle::pointer), size_of_val(&*numbers));
        // SAFETY: the caller vouches for the object, and the list's size is given in bytes.
        status(unsafe {
            let channel = self.channel.as_ptr();
            self.symbols.mlx5dv_devx_subscribe_devx_event(
                channel,
                object,
                bytes as u16,
                numbers.as_mut_ptr(),
                cookie,
            )?
        })
    }

    fn read(&self) -> Answer<(u64, Eqe)> {
        #[derive(Default)]
        #[repr(C)]
        struct Event(u64, Eqe);

        let mut event = Event::default();
        // SAFETY: the call is told the size of the buffer, in which any bytes are valid.
        let read = unsafe {
            self.symbols.mlx5dv_devx_get_event(
                self.channel.as_ptr(),
                (&raw mut event).cast(),
                size_of::<Event>(),
            )?
        };
        if read < 0 { Err(last_errno()) } else { Ok((event.0, event.1)) }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is ours, and is not used again.
        let _ = unsafe { self.symbols.mlx5dv_devx_destroy_event_channel(self.channel.as_ptr()) };
    }
}
