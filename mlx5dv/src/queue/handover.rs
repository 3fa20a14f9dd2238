//! How a slot passes between the thread that posts and those that poll, with no lock.
//!
//! All the memory orderings of that are here. `tests/tests/handover` builds this file on Loom's atomics, model-checks
//! it, and shows that each ordering is needed. So it may use nothing of the crate but `super::atomic`.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU16, AtomicU32, heavy_fence, light_fence, yield_now};

/// A count on a cache line of its own, as each has one writer.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Count<T = AtomicU16>(T);

/// The size of a slot.
pub(super) const SLOT_BYTES: usize = 32;

/// A count of slots, in their bytes. A poller's loop needs no other counter: this finds the slot and the CQE, and is
/// handed back as it is. It goes on past the count's wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position(pub(super) usize);

impl Position {
    #[inline(always)]
    pub(super) fn of(count: u16) -> Self {
        Self(usize::from(count) * SLOT_BYTES)
    }

    #[inline(always)]
    pub(super) fn after(self, slots: impl Into<usize>) -> Self {
        Self(self.0 + slots.into() * SLOT_BYTES)
    }

    #[inline(always)]
    fn count(stored: u32) -> u16 {
        (stored as usize / SLOT_BYTES) as u16
    }
}

/// The slots of a ring, which one poller returns in order. Those from `tail` to `head` are the poller's, and all
/// others the poster's.
#[derive(Debug, Default)]
pub(super) struct InOrder {
    /// Big-endian, as the poster has it for the doorbell record.
    head: Count,
    tail: Count<AtomicU32>,
}

impl InOrder {
    /// For the poster: the count before which the slots are its own again.
    #[inline(always)]
    pub(super) fn tail(&self) -> u16 {
        Position::count(self.tail.0.load(Acquire))
    }

    /// For the poster: hands over the slots before `head`. This comes before the doorbell, so that no CQE can
    /// be seen without its slot.
    #[inline(always)]
    pub(super) fn publish(&self, head: u16) {
        self.head.0.store(head.to_be(), Release);
    }

    /// For the poster: whether the poller has taken everything.
    pub(super) fn is_empty(&self) -> bool {
        self.tail() == u16::from_be(self.head.0.load(Relaxed))
    }

    /// For the poster, when it is empty: counts from 0 again.
    pub(super) fn reset(&self) {
        self.tail.0.store(0, Relaxed);
        self.publish(0);
    }

    /// For the poller: the counts between which the slots are its own.
    #[inline(always)]
    pub(super) fn outstanding(&self) -> (u16, u16) {
        (Position::count(self.tail.0.load(Relaxed)), u16::from_be(self.head.0.load(Acquire)))
    }

    /// For the poller: hands back the slots before `tail`.
    #[inline(always)]
    pub(super) fn release(&self, tail: Position) {
        self.tail.0.store(tail.0 as u32, Release);
    }
}

/// Whether a slot that any number of pollers may take is posted. The slot has one owner at a time: it passes to the
/// one poller that clears this, and back through that poller's [`Freed`].
#[derive(Debug, Default)]
pub(super) struct PostedFlag(AtomicBool);

impl PostedFlag {
    /// For the poster, or a poller that has claimed the slot and leaves it after all: hands it over.
    #[inline(always)]
    pub(super) fn set(&self) {
        self.0.store(true, Release);
    }

    /// At some recent moment.
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// One poller's part: how it claims slots, and the indices of those that it has freed, on their way to the poster.
///
/// A wrong CQE could name a slot that another poller is taking, so a claim is a swap. That locked instruction would be
/// most of a completion's time, so a poller does without it until it [gets a rival](Self::add_rival).
#[derive(Debug)]
pub(super) struct Freed {
    /// It has a place for every slot, so it is never full.
    indices: Box<[AtomicU16]>,
    poller: Count<Poller>,
    reclaimed: Count,
}

#[derive(Debug, Default)]
struct Poller {
    pushed: AtomicU16,
    has_rival: AtomicBool,
    is_claiming: AtomicBool,
}

impl Freed {
    /// `slots` is a power of two below 2^16.
    pub(super) fn new(slots: usize, has_rival: bool) -> Self {
        let indices = (0..slots.max(1)).map(|_| AtomicU16::default()).collect();
        let freed = Self { indices, poller: Count::default(), reclaimed: Count::default() };
        freed.poller.0.has_rival.store(has_rival, Relaxed);
        freed
    }

    /// For another poller, before its first claim: returns once all further claims of this one are swaps.
    pub(super) fn add_rival(&self) -> std::io::Result<()> {
        self.poller.0.has_rival.store(true, Relaxed);
        heavy_fence()?;
        while self.poller.0.is_claiming.load(Acquire) {
            yield_now();
        }
        Ok(())
    }

    /// For its poller.
    #[inline(always)]
    pub(super) fn claimer(&self) -> Claimer<'_> {
        let poller = &self.poller.0;
        Claimer { poller, indices: &self.indices, pushed: poller.pushed.load(Relaxed).into() }
    }

    /// For the poster: the slots that wait to be [reclaimed](Self::reclaim).
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.poller.0.pushed.load(Relaxed).wrapping_sub(self.reclaimed.0.load(Relaxed)).into()
    }

    /// For the poster: makes the slots that have been freed its own again.
    #[inline(always)]
    pub(super) fn reclaim(&self, mut visit: impl FnMut(u16)) {
        let (first, pushed) = (self.reclaimed.0.load(Relaxed), self.poller.0.pushed.load(Acquire));
        let indices = &*self.indices;
        for count in (usize::from(first)..).take(pushed.wrapping_sub(first).into()) {
            visit(place(indices, count).load(Relaxed));
        }
        self.reclaimed.0.store(pushed, Relaxed);
    }
}

#[inline(always)]
fn place(indices: &[AtomicU16], count: usize) -> &AtomicU16 {
    // SAFETY: a `Freed` has a place at least, so the mask is below their number.
    unsafe { indices.get_unchecked(count & (indices.len() - 1)) }
}

/// The poller's end of a [`Freed`], in registers.
#[derive(Debug)]
pub(super) struct Claimer<'freed> {
    poller: &'freed Poller,
    indices: &'freed [AtomicU16],
    pushed: usize,
}

impl Claimer<'_> {
    /// Makes a slot the poller's own, if it is posted.
    #[inline(always)]
    pub(super) fn claim(&self, PostedFlag(flag): &PostedFlag) -> bool {
        self.poller.is_claiming.store(true, Relaxed);
        light_fence();
        let is_claimed = !self.poller.has_rival.load(Relaxed) && flag.load(Acquire);
        if is_claimed {
            flag.store(false, Relaxed);
        }
        self.poller.is_claiming.store(false, Release);
        is_claimed || flag.swap(false, Acquire)
    }

    /// Hands back a slot that it has claimed.
    #[inline(always)]
    pub(super) fn free(&mut self, index: u16) {
        place(self.indices, self.pushed).store(index, Relaxed);
        self.pushed += 1;
        self.poller.pushed.store(self.pushed as u16, Release);
    }
}
