//! The memory of a receive.

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::DataSegment;

use super::owned::Owned;
use crate::memory::{Buffer, DeviceBuffer, RegionRange, Sge};

/// What a receive can land in: a [`Buffer`] or a [`DeviceBuffer`], all of which it may fill, or a [`RegionRange`].
///
/// A range has no bytes in use to adjust: [`received_len`](crate::Completion::received_len) tells how many came. On UD
/// they start [`GRH_BYTES`](crate::GRH_BYTES) into it.
#[doc(alias = "ibv_recv_wr")]
pub trait ReceiveBuffer: Receive {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Receive: Owned {
    /// All the bytes that a message may fill.
    fn whole_segment(&self) -> DataSegment;

    /// Whether a message may reach them only when it is polled.
    fn takes_copies(&self) -> bool;
}

impl ReceiveBuffer for Buffer {}
impl ReceiveBuffer for DeviceBuffer {}
impl ReceiveBuffer for RegionRange {}

impl Receive for Buffer {
    #[inline(always)]
    fn takes_copies(&self) -> bool {
        true
    }

    #[inline(always)]
    fn whole_segment(&self) -> DataSegment {
        self.pooled().whole_segment()
    }
}

impl Receive for DeviceBuffer {
    #[inline(always)]
    fn takes_copies(&self) -> bool {
        false
    }

    #[inline(always)]
    fn whole_segment(&self) -> DataSegment {
        self.pooled().whole_segment()
    }
}

impl Receive for RegionRange {
    #[inline(always)]
    fn takes_copies(&self) -> bool {
        self.is_empty()
    }

    #[inline(always)]
    fn whole_segment(&self) -> DataSegment {
        // A count of 0 would mean 2 GiB.
        if self.is_empty() { Sge::of(0, 0, MemoryKey::END_OF_LIST).segment() } else { self.segment }
    }
}
