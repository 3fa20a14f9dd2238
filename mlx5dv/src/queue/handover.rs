//! How a slot passes between the thread that posts and those that poll, with no lock.
//!
//! All the memory orderings of that are here. `tests/tests/handover` builds this file on Loom's atomics, model-checks
//! it, and shows that each ordering is needed. So it may use nothing of the crate but `super::atomic`.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU16, AtomicU32};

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

    /// For a poller: makes the slot its own, if it is posted.
    #[inline(always)]
    pub(super) fn claim(&self) -> bool {
        self.0.swap(false, Acquire)
    }

    /// At some recent moment.
    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// The indices of the slots that one poller has freed, on their way to the poster. It has a place for every slot, so it
/// is never full.
#[derive(Debug)]
pub(super) struct Freed {
    indices: Box<[AtomicU16]>,
    pushed: Count,
    reclaimed: Count,
}

impl Freed {
    /// `slots` is a power of two below 2^16.
    pub(super) fn new(slots: usize) -> Self {
        let indices = (0..slots.max(1)).map(|_| AtomicU16::default()).collect();
        Self { indices, pushed: Count::default(), reclaimed: Count::default() }
    }

    /// For its poller.
    #[inline(always)]
    pub(super) fn pusher(&self) -> Pusher<'_> {
        Pusher { freed: self, indices: &self.indices, pushed: self.pushed.0.load(Relaxed).into() }
    }

    /// For the poster: the slots that wait to be [reclaimed](Self::reclaim).
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.pushed.0.load(Relaxed).wrapping_sub(self.reclaimed.0.load(Relaxed)).into()
    }

    /// For the poster: makes the slots that have been freed its own again.
    #[inline(always)]
    pub(super) fn reclaim(&self, mut visit: impl FnMut(u16)) {
        let (first, pushed) = (self.reclaimed.0.load(Relaxed), self.pushed.0.load(Acquire));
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
pub(super) struct Pusher<'freed> {
    freed: &'freed Freed,
    indices: &'freed [AtomicU16],
    pushed: usize,
}

impl Pusher<'_> {
    /// Hands back a slot that it has claimed.
    #[inline(always)]
    pub(super) fn push(&mut self, index: u16) {
        place(self.indices, self.pushed).store(index, Relaxed);
        self.pushed += 1;
        self.freed.pushed.0.store(self.pushed as u16, Release);
    }
}
