//! The mapping that `mlx5dv_dm_map_op_addr` makes and never removes.

use std::ptr::NonNull;

use rustix::param::page_size;

/// A MEMIC operation's window. The kernel frees device memory only when all of these are gone.
#[derive(Debug)]
pub(crate) struct OpMapping {
    address: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping belongs to the process, and this value only knows where it is.
unsafe impl Send for OpMapping {}
// SAFETY: as above.
unsafe impl Sync for OpMapping {}

impl OpMapping {
    /// # Safety
    /// `address` has just been returned for device memory of `len` bytes.
    pub(super) unsafe fn new(address: NonNull<u8>, len: usize) -> Self {
        Self { address, len }
    }

    /// The address that stands for the first byte of the device memory.
    #[inline(always)]
    pub(crate) fn address(&self) -> NonNull<u8> {
        self.address
    }

    /// Whether `end` bytes from the address on are mapped. libmlx5 maps the allocation's length in whole pages
    /// and returns an address within the first, so a window that starts late in a page can fall short.
    pub(crate) fn covers(&self, end: usize) -> bool {
        self.address.addr().get() % page_size() + end <= self.len.next_multiple_of(page_size())
    }
}

impl Drop for OpMapping {
    fn drop(&mut self) {
        let base = self.address.as_ptr().map_addr(|address| address - address % page_size());
        // SAFETY: this is the range that libmlx5 mapped for us, and whatever points into it borrows `self`.
        unsafe { libc::munmap(base.cast(), self.len.next_multiple_of(page_size())) };
    }
}
