//! Host memory that the adapter can reach.

pub(crate) mod buffer;
mod indirect;
mod mr;
mod pages;
mod pd;
mod pool;
mod region;
mod remote;
mod sge;
mod umem;

pub use buffer::Buffer;
pub use indirect::IndirectKey;
pub use mr::Mr;
pub(crate) use pages::{Pages, pinning_error};
pub use pd::Pd;
pub use pool::Pool;
pub use region::Region;
pub use remote::{Remote, RemoteRegion};
pub use sge::Sge;
pub use umem::Umem;

use crate::error::{Error, Result};

/// Checks that `len` bytes at `offset` lie within `what`, which has `size` bytes.
#[inline]
pub(crate) fn check_range(what: &str, offset: usize, len: usize, size: usize) -> Result<()> {
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(Error::out_of_bounds(what, offset as u64, len, size as u64)),
    }
}
