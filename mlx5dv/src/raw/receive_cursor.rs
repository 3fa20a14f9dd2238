//! The producer's view of a cyclic receive ring.

use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{DataSegment, UNIT};

use super::ring_memory::check_ring;
use super::{PostError, ReceiveRingParts, opaque, rarely};
use crate::error::{Error, Result};
use crate::memory::Sge;
use crate::mmio::{RecordWord, barrier};

/// A slot of the ring, times eight. One register then addresses both its WQE and its entry in any table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(usize);

impl Place {
    const SCALE: usize = size_of::<u64>();

    #[inline(always)]
    fn of(slot: usize) -> Self {
        Self(slot * Self::SCALE)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0 / Self::SCALE
    }

    /// Its entry in a table of one for each slot.
    #[inline(always)]
    pub(crate) fn in_table<T>(self, first: *mut T) -> *mut T {
        const { assert!(size_of::<T>().is_multiple_of(Self::SCALE)) };
        first.wrapping_byte_add(self.0 * (size_of::<T>() / Self::SCALE))
    }
}

/// How far a ring has been written. This is all of a cursor that changes.
///
/// As on a send ring, one comparison with `stop` guards both the ring's end and its oldest WQE.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The next slot, which goes back to the start only once at `stop`.
    slot: Place,
    /// The slots before this are known to be free.
    stop: Place,
    /// The count of WQEs before the ring's first slot.
    base: usize,
}

/// `Copy`, so that a batch can keep it in registers. All counts are of WQEs, and wrap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReceiveCursor {
    pub(crate) progress: Progress,
    ring: *mut DataSegment,
    pub(crate) record: Option<RecordWord>,
    /// The size of a WQE in bytes.
    pub(crate) stride: usize,
    pub(crate) slots: u16,
}

impl ReceiveCursor {
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](super::ReceiveRing::from_raw_parts).
    pub(crate) unsafe fn new(parts: &ReceiveRingParts) -> Result<Self> {
        let ReceiveRingParts { ring, slots, stride, record } = *parts;
        check_ring("receive", ring, slots, record)?;
        if !stride.is_power_of_two() || stride < UNIT {
            return Err(Error::invalid(format!(
                "a receive WQE of {stride} bytes is not 16 times a power of two"
            )));
        }
        // SAFETY: the caller vouches for the record, and its alignment has been checked.
        let (ring, record) = (ring.as_ptr().cast(), unsafe { RecordWord::new(record, record::RECEIVE) });
        let progress = Progress::default();
        Ok(Self { progress, ring, record: Some(record), stride, slots: slots as u16 })
    }

    /// A ring without slots, which is always full.
    #[inline(always)]
    pub(crate) fn without_ring() -> Self {
        let progress = Progress::default();
        Self { progress, ring: std::ptr::null_mut(), record: None, stride: UNIT, slots: 0 }
    }

    /// Goes back to the ring's start and a count of 0.
    pub(crate) fn reset(&mut self) {
        self.skip_to(0);
    }

    /// Makes `head` the count of WQEs written, and forgets what room there is.
    pub(crate) fn skip_to(&mut self, head: u16) {
        let slot = head & (self.slots - 1);
        self.progress =
            Progress { slot: Place::of(slot.into()), stop: Place::default(), base: (head - slot).into() };
    }

    /// The WQEs written.
    #[inline(always)]
    pub(crate) fn head(&self) -> u16 {
        (self.progress.base + self.progress.slot.index()) as u16
    }

    /// The free slots, if `tail` have completed.
    #[inline(always)]
    pub(crate) fn room(&self, tail: u16) -> usize {
        tail.wrapping_add(self.slots).wrapping_sub(self.head()).into()
    }

    /// The first segment of the WQE with this count.
    #[inline(always)]
    pub(crate) fn wqe(&self, index: u16) -> *mut DataSegment {
        self.ring.wrapping_byte_add(usize::from(index & (self.slots - 1)) * self.stride)
    }

    /// Writes a WQE of one entry, if there is room, and returns its slot, which the caller [moves past](Self::advance).
    /// `tail` gives the count of WQEs that have completed, and is asked only when the room that is known has run out.
    #[inline(always)]
    pub(crate) fn write(&mut self, sge: Sge, tail: impl FnOnce() -> u16) -> Result<Place, PostError> {
        let sge = if sge.is_empty() { Sge::of(sge.address(), 0, MemoryKey::END_OF_LIST) } else { sge };
        self.write_segment(sge.segment(), tail)
    }

    /// Like [`write`](Self::write), for a segment that is not empty.
    #[inline(always)]
    pub(crate) fn write_segment(
        &mut self,
        segment: DataSegment,
        tail: impl FnOnce() -> u16,
    ) -> Result<Place, PostError> {
        // As words, the segment stays in registers.
        let [first, second]: [u64; 2] = zerocopy::transmute!(segment);
        let slot = self.next_free(tail)?;
        // SAFETY: the slot is free, and has a second segment if its stride says so.
        unsafe {
            if self.stride > UNIT {
                rarely();
                let wqe = self.wqe(opaque(slot.index()) as u16);
                wqe.add(1).write(end_of_list());
                wqe.cast::<[u64; 2]>().write_volatile([first, second]);
            } else {
                slot.in_table(self.ring).cast::<[u64; 2]>().write([first, second]);
            }
        }
        Ok(slot)
    }

    /// Like [`write`](Self::write), for any number of entries.
    #[inline]
    pub(crate) fn write_list(&mut self, sges: &[Sge], tail: u16) -> Result<Place, PostError> {
        let used = sges.iter().filter(|sge| !sge.is_empty());
        let (count, capacity) = (used.clone().count(), self.stride / UNIT);
        if count > capacity {
            return Err(PostError::too_large(count, capacity));
        }
        let slot = self.next_free(|| tail)?;
        let wqe = self.wqe(slot.index() as u16);
        for (index, segment) in used.map(Sge::segment).chain([end_of_list()]).take(capacity).enumerate() {
            // SAFETY: the slot is free, and has `capacity` segments.
            unsafe { wqe.add(index).write(segment) };
        }
        Ok(slot)
    }

    #[inline(always)]
    fn next_free(&mut self, tail: impl FnOnce() -> u16) -> Result<Place, PostError> {
        if self.progress.slot >= self.progress.stop {
            rarely();
            let (room, slots) = (self.room(tail()), usize::from(self.slots));
            if room == 0 {
                return Err(PostError::Full);
            }
            if self.progress.slot == Place::of(slots) {
                self.progress = Progress { base: self.head().into(), ..Progress::default() };
            }
            // Knowing that it may be 0, the compiler would keep a second copy of it in the loop.
            self.progress.slot = Place(opaque(self.progress.slot.0));
            self.progress.stop = Place::of(slots.min(self.progress.slot.index() + room));
        }
        Ok(self.progress.slot)
    }

    /// Moves past the WQE that has been written. It comes after all use of its slot, which then needs no copy.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.progress.slot = Place(self.progress.slot.0 + Place::SCALE);
    }

    /// Hands the adapter all that has been written. Receives need no doorbell but the record.
    #[inline(always)]
    pub(crate) fn publish(&self) {
        // The adapter may fetch as soon as the record moves, so the WQEs must be there first.
        barrier::to_device();
        self.record.inspect(|record| record.publish_count(self.head()));
    }
}

#[inline(always)]
fn end_of_list() -> DataSegment {
    *DataSegment::default().set_lkey(MemoryKey::END_OF_LIST)
}
