//! Keeps the buffers of a safe receive queue posted.

use super::Frame;
use super::arena::{Arena, Kept};
use crate::error::{Error, Result};
use crate::ethernet::raw::FrameRing;
use crate::ethernet::raw::frame_ring::FreeSlots;
use crate::ethernet::unrolled::count_while;
use crate::memory::{Mr, Pd, Pool};
use crate::raw::PollError;

/// A buffer's tag is its number in the arena. Each is in one slot of the ring, or is a spare.
#[derive(Debug)]
pub(super) struct Buffers {
    arena: Arena,
    /// The tags of the spares, in a circle that starts with the oldest.
    spares: Box<[u64]>,
    oldest: usize,
    /// No slot holds a packet for as long as the arena has made just this many.
    settled: Option<Kept>,
}

impl Buffers {
    pub(super) fn new(pd: &Pd, slots: usize, spares: usize, bytes: usize, is_striding: bool) -> Result<Self> {
        if spares > Pool::MAX_BUFFERS {
            return Err(Error::invalid(format!(
                "a queue has up to {} spare buffers, not {spares}",
                Pool::MAX_BUFFERS
            )));
        }
        let arena = Arena::new(pd, slots + spares, bytes, is_striding)?;
        Ok(Self { arena, spares: (slots as u64..).take(spares).collect(), oldest: 0, settled: None })
    }

    pub(super) fn memory(&self) -> Mr {
        self.arena.memory()
    }

    /// # Safety
    /// The ring is unused, and has the slots which these buffers were made for.
    pub(super) unsafe fn fill(&self, ring: &mut FrameRing) {
        for buffer in 0..ring.room() as u64 {
            // SAFETY: no packet lies in the buffer, and the queue keeps its memory. There is room.
            let _ = unsafe { ring.push(buffer, &[self.arena.sge(buffer)]) };
        }
        ring.publish();
    }

    /// Posts a buffer in each free slot, as far as there are any that hold no packet.
    ///
    /// # Safety
    /// The ring is the one that was [filled](Self::fill).
    #[inline(always)]
    pub(super) unsafe fn refill(&mut self, ring: &mut FrameRing) {
        let mut count = ring.room();
        if count == 0 {
            return;
        }
        if self.settled != Some(self.arena.kept) {
            // SAFETY: the caller makes the same promise.
            count = unsafe { self.vacate(ring) };
        }
        // SAFETY: no packet lies in the buffers of those slots, and all buffers have one length.
        unsafe { ring.push_again(count) };
        ring.publish();
    }

    /// Gives the free slots buffers that hold no packet, as far as there are any, and returns for how many.
    ///
    /// # Safety
    /// As for [`refill`](Self::refill).
    #[inline(never)]
    unsafe fn vacate(&mut self, ring: &mut FrameRing) -> usize {
        let (room, is_striding, mut count) = (ring.room(), self.arena.is_striding, 0);
        while count < room {
            // SAFETY: the ring has the tags of these buffers.
            count += unsafe {
                match if is_striding { 0 } else { self.exchange_run(ring.free_slots(count)) } {
                    0 if self.vacate_one(ring, count) => 1,
                    0 => break,
                    exchanged => exchanged,
                }
            };
        }
        // With striding, packets can lie in the buffer that the adapter is still filling.
        self.settled = (count == room && !is_striding).then_some(self.arena.kept);
        count
    }

    /// Without striding: gives the first slots the oldest spares, while those are free, and returns how many. Where
    /// one frame was kept most were, so the slots' own buffers are not looked at.
    ///
    /// # Safety
    /// The slots have the tags of these buffers.
    #[inline(always)]
    unsafe fn exchange_run(&mut self, mut slots: FreeSlots<'_>) -> usize {
        let (spares, layout) = (&mut self.spares[self.oldest..], self.arena.layout);
        // SAFETY: the index is below both lengths, and each tag is of a buffer.
        let count = count_while(spares.len().min(slots.tags.len()), |nth| unsafe {
            let spare = spares.get_unchecked_mut(nth);
            let tag = *spare;
            let is_free = layout.is_free(tag, false);
            if is_free {
                *spare = slots.replace(nth, tag, layout.start_of(tag).addr().get() as u64);
            }
            is_free
        });
        self.pass_spares(count);
        count
    }

    /// Sees that the free slot after the first `skipped` has a buffer that holds no packet, and says whether there is
    /// any: its own, a spare, or that of a later free slot.
    ///
    /// # Safety
    /// As for [`refill`](Self::refill). There is such a slot.
    #[inline(never)]
    unsafe fn vacate_one(&mut self, ring: &mut FrameRing, skipped: usize) -> bool {
        let (layout, is_striding, own) =
            (self.arena.layout, self.arena.is_striding, ring.free_slots(skipped).tags[0]);
        // SAFETY: each tag is of a buffer.
        let is_free = |tag| unsafe { layout.is_free(tag, is_striding) };
        let replace = |ring: &mut FrameRing, skipped, tag| {
            // SAFETY: the callers name a free slot.
            unsafe { ring.free_slots(skipped).replace(0, tag, layout.start_of(tag).addr().get() as u64) }
        };
        if is_free(own) {
            // A spare that is held for long must not stop every run.
            self.pass_spares(1);
            return true;
        }
        for _ in 0..self.spares.len() {
            let oldest = self.oldest;
            self.pass_spares(1);
            if is_free(self.spares[oldest]) {
                self.spares[oldest] = replace(ring, skipped, self.spares[oldest]);
                return true;
            }
        }
        let later = (skipped..ring.room()).find(|&later| is_free(ring.free_slots(later).tags[0]));
        later.map(|later| replace(ring, later, own)).map(|free| replace(ring, skipped, free)).is_some()
    }

    /// That is no further than the end of their list.
    #[inline(always)]
    fn pass_spares(&mut self, count: usize) {
        self.oldest = if self.oldest + count < self.spares.len() { self.oldest + count } else { 0 };
    }

    /// Polls the ring, and lends `visit` its frames.
    ///
    /// # Safety
    /// As for [`refill`](Self::refill).
    #[inline(always)]
    pub(super) unsafe fn poll(
        &mut self,
        ring: &mut FrameRing,
        max: usize,
        visit: &mut impl FnMut(Frame<'_>),
    ) -> Result<usize, PollError> {
        let (layout, kept) = (self.arena.layout, &mut self.arena.kept);
        // SAFETY: the ring reports each frame once, with the tag of its buffer.
        ring.poll(max, |arrival| visit(unsafe { Frame::new(layout, kept, arrival) }))
    }
}
