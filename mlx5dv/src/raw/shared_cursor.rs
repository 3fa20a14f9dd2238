//! The producer's view of a shared receive ring, whose WQEs form a list because they complete in any order.

use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{DataSegment, NextSegment, UNIT};

use super::ring_memory::check_ring;
use super::{PostError, ReceiveRingParts};
use crate::error::{Error, Result};
use crate::mmio::{RecordWord, barrier};

/// The free WQEs are a list from `head` to `tail`. The adapter reads a WQE's link when it takes that WQE, so the
/// last one, whose link is not known yet, is never posted.
#[derive(Debug)]
pub(crate) struct SharedCursor {
    parts: ReceiveRingParts,
    record: RecordWord,
    /// A copy of the links.
    next: Box<[u16]>,
    head: u16,
    tail: u16,
    /// The count of WQEs written, which wraps.
    written: u16,
    room: u16,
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
        let (tail, next) = ((slots - 1) as u16, vec![0; slots as usize].into());
        let mut cursor = Self { parts, record, next, head: 0, tail, written: 0, room: tail };
        (0..=tail).for_each(|index| cursor.link(index, (index + 1) & tail));
        Ok(cursor)
    }

    pub(crate) fn parts(&self) -> ReceiveRingParts {
        self.parts
    }

    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.room.into()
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
        self.next[usize::from(index)] = next;
        // SAFETY: the WQE lies in the ring, and is not posted.
        unsafe { self.wqe(index).write(*NextSegment::default().set_next_wqe_index(next)) };
    }

    /// Writes a WQE of segments that are not empty, if there is room, and returns its index.
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        segments: impl Iterator<Item = DataSegment> + Clone,
    ) -> Result<u16, PostError> {
        let (count, index) = (segments.clone().count(), self.head);
        if count > self.entries() {
            return Err(PostError::too_large(1 + count, 1 + self.entries()));
        }
        self.room = self.room.checked_sub(1).ok_or(PostError::Full)?;
        let first = self.wqe(index).wrapping_add(1).cast::<DataSegment>();
        let end = *DataSegment::default().set_lkey(MemoryKey::END_OF_LIST);
        for (entry, segment) in segments.chain([end]).take(self.entries()).enumerate() {
            // SAFETY: the slot is free, and has this many segments.
            unsafe { first.add(entry).write(segment) };
        }
        (self.head, self.written) = (self.next[usize::from(index)], self.written.wrapping_add(1));
        Ok(index)
    }

    /// Frees a WQE that [`write`](Self::write) has returned, once for each time.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, index: u16) {
        self.link(self.tail, index);
        (self.tail, self.room) = (index, self.room + 1);
    }

    /// Hands the adapter all that has been written.
    #[inline(always)]
    pub(crate) fn publish(&self) {
        // The adapter may fetch as soon as the record moves, so the WQEs and their links must be there first.
        barrier::to_device();
        self.record.publish(self.written.into());
    }
}
