//! The outstanding requests of one work queue, passed from whoever posts to whoever polls.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prm_layouts::values::{CqeOpcode, WqeOpcode};

use crate::memory::Buffer;
use crate::raw::polled::is_send;
use crate::raw::uses_receive;
use crate::request::writer::WORDS_PER_BLOCK;

/// Whether a send request has asked for a CQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Signal {
    #[default]
    No,
    Yes,
    /// Yes, and it is a drain's own NOP, of which the user never hears.
    Marker,
}

/// What polling needs to know of a send request.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(4))] // Written with one store.
pub(super) struct Posted {
    pub(super) opcode: WqeOpcode,
    /// The size of an atomic's reply; 0 for any other request.
    pub(super) atomic_bytes: u8,
    pub(super) signal: Signal,
    /// The size of its WQE.
    pub(super) blocks: u8,
}

impl Posted {
    /// How far the request moves its queue's counter.
    pub(super) fn step(self, side: Side) -> u16 {
        if side == Side::Send { self.blocks.into() } else { 1 }
    }
}

/// Which work queue of a queue pair a lane is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Receive,
}

impl Side {
    /// The one that a CQE with this opcode is for.
    pub(super) fn of(opcode: CqeOpcode) -> Option<Self> {
        is_send(opcode).then_some(Self::Send).or(uses_receive(opcode).then_some(Self::Receive))
    }
}

/// The CQEs of a lane that have been discarded in a row. See [`gaps`](super::gaps).
#[derive(Clone, Copy, Debug)]
pub(super) struct Discarded {
    /// The counter that was due meanwhile.
    pub(super) due: u16,
    pub(super) count: usize,
    /// The counter of the last one.
    pub(super) last: u16,
}

/// A request, at the place where its WQE starts.
#[derive(Debug, Default)]
pub(super) struct Slot {
    pub(super) tag: u64,
    pub(super) buffer: Option<Buffer>,
    pub(super) posted: Posted,
}

/// A count on a cache line of its own, as each has one writer.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Count(AtomicU16);

/// The slots from `tail` to `head` are the poller's, and all others the poster's.
#[derive(Debug)]
pub(super) struct Lane {
    slots: Box<[UnsafeCell<Slot>]>,
    head: Count,
    tail: Count,
    /// Its lock is also held while the counts are reset.
    discarded: Mutex<Option<Discarded>>,
}

// SAFETY: a slot has one owner at a time, and changes hands by a release store and an acquire load of a count.
unsafe impl Sync for Lane {}

/// The slots of a lane, in registers. They are valid for as long as the lane.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slots {
    first: *mut Slot,
    mask: usize,
}

impl Slots {
    /// Those of a queue that does not exist.
    pub(super) const NONE: Self = Self { first: std::ptr::null_mut(), mask: 0 };

    /// The slot of the WQE with this count.
    #[inline(always)]
    pub(super) fn at(self, count: u16) -> *mut Slot {
        self.nth(usize::from(count) & self.mask)
    }

    /// The slot at this place in the ring.
    #[inline(always)]
    pub(super) fn nth(self, index: usize) -> *mut Slot {
        self.first.wrapping_add(index)
    }

    /// The slot of the send block that starts at this word of the ring.
    #[inline(always)]
    pub(super) fn at_word(self, word: usize) -> *mut Slot {
        const { assert!(size_of::<Slot>().is_multiple_of(WORDS_PER_BLOCK)) };
        self.first.wrapping_byte_add(word * (size_of::<Slot>() / WORDS_PER_BLOCK))
    }
}

impl Lane {
    /// `slots` is a power of two.
    pub(super) fn new(slots: u32) -> Arc<Self> {
        let slots = (0..slots).map(|_| UnsafeCell::default()).collect();
        Arc::new(Self { slots, head: Count::default(), tail: Count::default(), discarded: Mutex::default() })
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> Slots {
        Slots { first: UnsafeCell::raw_get(self.slots.as_ptr()), mask: self.slots.len() - 1 }
    }

    /// For the poster: the count before which the slots are its own again.
    #[inline(always)]
    pub(super) fn tail(&self) -> u16 {
        self.tail.0.load(Acquire)
    }

    /// For the poster: hands over the slots before `head`. This comes before the doorbell, so that no CQE can
    /// be seen without its slot.
    #[inline(always)]
    pub(super) fn publish(&self, head: u16) {
        self.head.0.store(head, Release);
    }

    /// For the poller: the counts between which the slots are its own.
    #[inline(always)]
    pub(super) fn outstanding(&self) -> (u16, u16) {
        (self.tail.0.load(Relaxed), self.head.0.load(Acquire))
    }

    /// For the poster: whether the poller has taken everything.
    pub(super) fn is_empty(&self) -> bool {
        self.tail.0.load(Acquire) == self.head.0.load(Relaxed)
    }

    /// For the poster of an empty lane: counts from 0 again.
    pub(super) fn reset(&self) {
        let mut discarded = self.hold();
        *discarded = None;
        self.tail.0.store(0, Relaxed);
        self.publish(0);
    }

    /// Keeps the counts from being reset. A poller needs this only to look at them with no sound CQE in hand.
    pub(super) fn hold(&self) -> MutexGuard<'_, Option<Discarded>> {
        self.discarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the poller: hands back the slots before `tail`.
    #[inline(always)]
    pub(super) fn release(&self, tail: u16) {
        self.tail.0.store(tail, Release);
    }
}
