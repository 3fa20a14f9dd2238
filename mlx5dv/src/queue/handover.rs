//! How a slot passes between the thread that posts and those that poll, with no lock.
//!
//! All the memory orderings of that are here. `tests/tests/handover` builds this file on Loom's atomics, model-checks
//! it, and shows that each ordering is needed. So it may use nothing of the crate but `super::atomic`.

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU16, AtomicU32};

/// A count on a cache line of its own, as each has one writer.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Count(AtomicU16);

/// The slots of a ring, which one poller returns in order. Those from `tail` to `head` are the poller's, and all
/// others the poster's.
#[derive(Debug, Default)]
pub(super) struct InOrder {
    /// Big-endian, as the poster has it for the doorbell record.
    head: Count,
    tail: Count,
}

impl InOrder {
    /// For the poster: the count before which the slots are its own again.
    #[inline(always)]
    pub(super) fn tail(&self) -> u16 {
        self.tail.0.load(Acquire)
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
        (self.tail.0.load(Relaxed), u16::from_be(self.head.0.load(Acquire)))
    }

    /// For the poller: hands back the slots before `tail`.
    #[inline(always)]
    pub(super) fn release(&self, tail: u16) {
        self.tail.0.store(tail, Release);
    }
}

#[derive(Debug, Default)]
struct Entry<T> {
    is_posted: AtomicBool,
    /// While the slot is on the [`FreedStack`]: the rest of that.
    below: AtomicU32,
    slot: T,
}

/// A stack of slots in one word: its height, and the index of its top. Pollers only push and the poster takes it
/// whole, so no exchange depends on what lies below the top.
#[derive(Clone, Copy, Default)]
struct FreedStack(u32);

impl FreedStack {
    #[inline(always)]
    fn height(self) -> usize {
        (self.0 >> u16::BITS) as usize
    }

    #[inline(always)]
    fn top(self) -> Option<u16> {
        (self.height() > 0).then_some(self.0 as u16)
    }

    #[inline(always)]
    fn push(self, top: u16) -> Self {
        Self((self.height() as u32 + 1) << u16::BITS | u32::from(top))
    }
}

/// Slots that any number of pollers return in any order. A slot has one owner at a time: it passes to the one poller
/// that clears its flag, and back through the stack of those that are freed.
#[derive(Debug)]
pub(super) struct AnyOrder<T> {
    entries: Box<[Entry<T>]>,
    freed: AtomicU32,
}

impl<T: Default> AnyOrder<T> {
    /// All slots are the poster's.
    pub(super) fn new(slots: usize) -> Self {
        Self { entries: (0..slots).map(|_| Entry::default()).collect(), freed: AtomicU32::default() }
    }
}

impl<T> AnyOrder<T> {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The slots that are posted, at some recent moment.
    pub(super) fn posted(&self) -> usize {
        self.entries.iter().filter(|entry| entry.is_posted.load(Relaxed)).count()
    }

    /// For the poster: lets `fill` use a slot of its own, and hands that over.
    #[inline(always)]
    pub(super) fn post(&self, index: u16, fill: impl FnOnce(&T)) {
        let entry = &self.entries[usize::from(index)];
        fill(&entry.slot);
        entry.is_posted.store(true, Release);
    }

    /// For a poller: if a slot is posted and `accept` agrees, lets `take` empty it, and frees it.
    #[inline(always)]
    pub(super) fn take<R>(
        &self,
        index: u16,
        accept: impl FnOnce(&T) -> bool,
        take: impl FnOnce(&T) -> R,
    ) -> Option<R> {
        let entry =
            self.entries.get(usize::from(index)).filter(|entry| entry.is_posted.swap(false, Acquire))?;
        if !accept(&entry.slot) {
            entry.is_posted.store(true, Release);
            return None;
        }
        let taken = take(&entry.slot);
        let push = |stack| {
            entry.below.store(stack, Relaxed);
            Some(FreedStack(stack).push(index).0)
        };
        let _always_ok = self.freed.fetch_update(Release, Relaxed, push);
        Some(taken)
    }

    /// The slots that wait to be [reclaimed](Self::reclaim).
    #[inline(always)]
    pub(super) fn freed(&self) -> usize {
        FreedStack(self.freed.load(Relaxed)).height()
    }

    /// For the poster: makes the slots that have been freed its own again.
    #[inline(always)]
    pub(super) fn reclaim(&self, mut visit: impl FnMut(u16)) {
        // Looking first spares a locked instruction.
        let mut stack = FreedStack(if self.freed() == 0 { 0 } else { self.freed.swap(0, Acquire) });
        while let Some(index) = stack.top() {
            stack = FreedStack(self.entries[usize::from(index)].below.load(Relaxed));
            visit(index);
        }
    }
}
