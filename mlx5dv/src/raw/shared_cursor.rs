//! The producer's view of a shared receive ring, whose WQEs form a list because they complete in any order.

use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{DataSegment, NextSegment, UNIT};

use super::ring_memory::check_ring;
use super::{PostError, ReceiveRingParts};
use crate::error::{Error, Result};
use crate::mmio::{RecordWord, barrier};

/// The free WQEs are written in the order in which they were freed, each with a link to the next. The adapter reads that
/// when it takes the WQE, so the last one, whose link is not known yet, is never posted.
#[derive(Debug)]
pub(crate) struct SharedCursor {
    parts: ReceiveRingParts,
    record: RecordWord,
    /// A ring of indices, in which those of the free WQEs are from `written` to `last`. Both counts wrap.
    free: Box<[u16]>,
    written: u16,
    last: u16,
}

impl SharedCursor {
    /// # Safety
    /// As for [`SharedRing::from_raw_parts`](super::SharedRing::from_raw_parts).
    pub(crate) unsafe fn new(parts: ReceiveRingParts) -> Result<Self> {
        let ReceiveRingParts { ring, slots, stride, record } = parts;
        check_ring("shared receive", ring, slots, record)?;
        if !stride.is_power_of_two() || stride < 2 * UNIT {
            return Err(Error::invalid(format!(
                "a shared receive WQE of {stride} bytes is not 32 times a power of two"
            )));
        }
        // SAFETY: the caller vouches for the record, and its alignment has been checked.
        let record = unsafe { RecordWord::new(record, record::RECEIVE) };
        let last = (slots - 1) as u16;
        let mut cursor = Self { parts, record, free: (0..=last).collect(), written: 0, last };
        (0..=last).for_each(|index| cursor.link(index, (index + 1) & last));
        Ok(cursor)
    }

    pub(crate) fn parts(&self) -> ReceiveRingParts {
        self.parts
    }

    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.last.wrapping_sub(self.written).into()
    }

    /// The data segments of a WQE, which follow its link.
    #[inline(always)]
    pub(crate) fn entries(&self) -> usize {
        self.parts.stride / UNIT - 1
    }

    #[inline(always)]
    fn wqe(&self, index: u16) -> *mut NextSegment {
        let slot = u32::from(index) & (self.parts.slots - 1);
        self.parts.ring.as_ptr().wrapping_add(slot as usize * self.parts.stride).cast()
    }

    /// What the WQE at `index` holds.
    pub(crate) fn segments(&self, index: u16) -> impl Iterator<Item = DataSegment> {
        let first = self.wqe(index).wrapping_add(1).cast::<DataSegment>();
        // SAFETY: the segments lie in the WQE's slot, which the adapter only reads.
        (0..self.entries()).map(move |entry| unsafe { first.add(entry).read() })
    }

    #[inline(always)]
    fn link(&mut self, index: u16, next: u16) {
        // As words, it takes two stores.
        let [first, second]: [u64; 2] =
            zerocopy::transmute!(*NextSegment::default().set_next_wqe_index(next));
        // SAFETY: the WQE lies in the ring, is aligned, and is not posted.
        unsafe { self.wqe(index).cast::<[u64; 2]>().write([first, second]) };
    }

    #[inline(always)]
    fn free_at(&mut self, count: u16) -> &mut u16 {
        let place = usize::from(count) & (self.free.len() - 1);
        // SAFETY: a ring has a slot at least, so the mask is below their number.
        unsafe { self.free.get_unchecked_mut(place) }
    }

    /// Takes the next free WQE, if there is room, and returns its index and its first segment.
    #[inline(always)]
    fn claim(&mut self) -> Result<(u16, *mut DataSegment), PostError> {
        if self.written == self.last {
            return Err(PostError::Full);
        }
        let index = *self.free_at(self.written);
        self.written = self.written.wrapping_add(1);
        let (next, wqe) = (*self.free_at(self.written), self.wqe(index));
        self.link(index, next);
        Ok((index, wqe.wrapping_add(1).cast()))
    }

    /// Writes a WQE of segments that are not empty, if there is room, and returns its index.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        segments: impl Iterator<Item = DataSegment> + Clone,
    ) -> Result<u16, PostError> {
        let count = segments.clone().count();
        if count > self.entries() {
            return Err(PostError::too_large(1 + count, 1 + self.entries()));
        }
        let (index, first) = self.claim()?;
        let end = *DataSegment::default().set_lkey(MemoryKey::END_OF_LIST);
        for (entry, segment) in segments.chain([end]).take(self.entries()).enumerate() {
            // SAFETY: the slot is free, and has this many segments.
            unsafe { first.add(entry).write(segment) };
        }
        Ok(index)
    }

    /// Like [`write`](Self::write), for a ring whose WQEs have one entry.
    #[inline(always)]
    pub(crate) fn write_only_entry(&mut self, segment: DataSegment) -> Result<u16, PostError> {
        let [first, second]: [u64; 2] = zerocopy::transmute!(segment);
        let (index, entry) = self.claim()?;
        // SAFETY: the slot is free and aligned, and has a segment.
        unsafe { entry.cast::<[u64; 2]>().write([first, second]) };
        Ok(index)
    }

    /// Frees a WQE that has been written, once for each time.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, index: u16) {
        self.last = self.last.wrapping_add(1);
        *self.free_at(self.last) = index;
    }

    /// Hands the adapter all that has been written.
    #[inline(always)]
    pub(crate) fn publish(&self) {
        // The adapter may fetch as soon as the record moves, so the WQEs and their links must be there first.
        barrier::to_device();
        self.record.publish(self.written.into());
    }
}
