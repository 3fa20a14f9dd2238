//! Memory that the adapter can reach.
//!
//! Any [`Memory`] is registered as an [`Mr`]. A [`Pool`] cuts that into buffers with one owner each, and a [`Region`]
//! shares it. What a request names of either is [`Held`] by its queue until it completes.

mod buffer;
mod dma_buf;
mod gather;
mod held;
mod key;
mod mr;
mod on_demand;
mod pages;
mod pd;
mod pool;
mod pooled;
mod range;
mod region;
mod remote;
mod scatter_policy;
mod sge;
mod source;
mod udmabuf;
mod umem;
mod words;

use std::ops::{Bound, Range, RangeBounds};

pub use buffer::{Buffer, DeviceBuffer};
pub use dma_buf::DmaBuf;
pub use gather::{Gather, Part};
pub(crate) use held::{Held, Unpacked};
pub(crate) use key::{Admitted, Change, MAX_KEY_ENTRIES, QueueId, SignedKeys};
pub use key::{
    BlockSize, Escape, IndirectKey, Interleave, KeyError, Mapping, Seed, Signature, SignatureCheckError,
    SignatureError, SignatureField, Signatures, Strided, T10Dif, UmrKey, UmrKeyBuilder,
};
pub(crate) use mr::Extent;
pub use mr::Mr;
pub use on_demand::Prefetch;
pub use pages::Pages;
pub use pd::Pd;
pub(crate) use pd::PdId;
pub use pool::Pool;
pub(crate) use range::Bounds;
pub use range::RegionRange;
pub use region::Region;
pub use remote::{Remote, RemoteRegion};
pub use sge::Sge;
pub(crate) use source::Register;
pub use source::{HostMemory, Memory, NotRegistered, ReadOnly};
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

/// The offsets that `range` stands for, if they lie within `what`, which has `size` bytes.
#[inline]
fn resolve_range<T>(
    what: &str,
    range: impl RangeBounds<T>,
    size: u64,
    widen: impl Fn(&T) -> u64,
) -> Result<Range<u64>> {
    let start = match range.start_bound().map(&widen) {
        Bound::Included(start) => Some(start),
        Bound::Excluded(before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound().map(&widen) {
        Bound::Included(last) => last.checked_add(1),
        Bound::Excluded(end) => Some(end),
        Bound::Unbounded => Some(size),
    };
    match start.zip(end) {
        Some((start, end)) if start <= end && end <= size => Ok(start..end),
        _ => Err(outside(what, start.unwrap_or(u64::MAX)..end.unwrap_or(u64::MAX), size)),
    }
}

#[cold]
fn outside(what: &str, range: Range<u64>, size: u64) -> Error {
    Error::invalid(format!("{range:?} is not a range within {what}, which has {size} bytes"))
}
