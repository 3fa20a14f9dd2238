//! A range of a region, as the local data of a request.

use std::fmt;

use prm_layouts::wqe::DataSegment;
use zerocopy::big_endian::{U32, U64};

use super::{Mr, PdId, Sge};
use crate::values::Access;

/// Bytes of a [`Region`](crate::Region), from [`range`](crate::Region::range), that a request sends or fills with no
/// copy. It keeps the region registered, and so does a request with it, until its completion is dropped.
///
/// Making or dropping one changes a count that threads share, which takes longer than a post. So in a loop, post again
/// what [`into_range`](crate::Completion::into_range) returns.
///
/// One [of a key](crate::UmrKey::range) stands for the memory that the key points at, and keeps the key as it is.
///
/// Ranges may overlap, and the region can still be written meanwhile. What is then sent is a mix of old and new bytes.
#[doc(alias = "ibv_sge")]
#[derive(Clone)]
pub struct RegionRange {
    /// As a WQE has it, so that posting swaps nothing.
    pub(crate) segment: DataSegment,
    pub(crate) mr: Mr,
}

/// Where a range lies under its key, in the byte order of its segment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub(super) address: U64,
    pub(super) len: U32,
}

impl RegionRange {
    #[inline(always)]
    pub(crate) fn new(sge: Sge, mr: Mr) -> Self {
        Self { segment: sge.segment(), mr }
    }

    #[inline(always)]
    pub(crate) fn sge(&self) -> Sge {
        Sge::of(self.segment.addr(), self.segment.byte_count(), self.segment.lkey())
    }

    /// Where it starts in its region.
    pub fn offset(&self) -> usize {
        (self.segment.addr() - self.mr.address()) as usize
    }

    /// Its length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.segment.byte_count() as usize
    }

    /// Whether it has no bytes.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub(crate) fn bounds(&self) -> Bounds {
        Bounds { address: self.segment.addr().into(), len: self.segment.byte_count().into() }
    }

    #[inline(always)]
    pub(crate) fn is_of(&self, pd: PdId) -> bool {
        self.mr.pd().id() == pd
    }

    #[inline(always)]
    pub(crate) fn is_writable(&self) -> bool {
        self.mr.access().contains(Access::LOCAL_WRITE)
    }
}

impl fmt::Debug for RegionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RegionRange({:?})", self.offset()..self.offset() + self.len())
    }
}
