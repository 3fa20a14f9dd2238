//! The outstanding requests of one work queue, passed from the posting thread to the polling thread.

use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prm_layouts::cqe::ErrorCqe;

use super::handover::{InOrder, Position, SLOT_BYTES};
use super::slot::{Finished, Posted, Slot};
use crate::raw::receive_cursor::Place;
use crate::raw::{Identity, opaque, opaque_pointer};
use crate::request::writer::WORDS_PER_BLOCK;

/// The CQEs of a work queue that have been discarded in a row. See [`gaps`](super::gaps).
#[derive(Clone, Copy, Debug)]
pub(super) struct Discarded {
    /// The WQE counter that was expected while they came.
    pub(super) due: u16,
    pub(super) count: usize,
    /// The counter of the last one.
    pub(super) last: u16,
}

/// A slot for each place in a work queue's ring.
#[derive(Debug)]
pub(super) struct InFlight {
    slots: Box<[UnsafeCell<Slot>]>,
    pub(super) counts: InOrder,
    /// Its lock is also held while the counts are reset.
    discarded: Mutex<Option<Discarded>>,
    /// Why a request of several WQEs has failed, from the first that did until its last is polled.
    leading_error: Mutex<Option<ErrorCqe>>,
}

// SAFETY: the counts give each slot one owner at a time.
unsafe impl Sync for InFlight {}

/// The slots of an [`InFlight`], in registers. They are valid for as long as that.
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
        self.first.wrapping_add(usize::from(count) & self.mask)
    }

    /// The slot of the receive at this place in the ring.
    #[inline(always)]
    pub(super) fn at_place(self, place: Place) -> *mut Slot {
        place.in_table(self.first)
    }

    /// The slot of the send block that starts at this word of the ring.
    #[inline(always)]
    pub(super) fn at_word(self, word: usize) -> *mut Slot {
        const { assert!(size_of::<Slot>().is_multiple_of(WORDS_PER_BLOCK)) };
        self.first.wrapping_byte_add(word * (size_of::<Slot>() / WORDS_PER_BLOCK))
    }
}

/// Slots that follow each other in memory, which a poller takes one by one.
pub(super) struct Run<'table> {
    counts: &'table InOrder,
    /// Where the slot at position 0 would be, if the ring had no end.
    slots: *const Slot,
    first: Position,
    next: Position,
    end: Position,
}

impl<'table> Run<'table> {
    /// Up to `most` from the count `tail`. It ends with the ring, and before a carry in a CQE's [`Identity`].
    #[inline(always)]
    pub(super) fn new(in_flight: &'table InFlight, tail: u16, most: usize) -> Self {
        let (slots, first) = (in_flight.slots(), Position::of(tail));
        let until_wrap = (!usize::from(tail) & slots.mask & (Identity::COUNTERS - 1)) + 1;
        let slots = opaque_pointer(slots.at(tail).wrapping_byte_sub(first.0));
        Self { counts: &in_flight.counts, slots, first, next: first, end: first.after(most.min(until_wrap)) }
    }

    #[inline(always)]
    pub(super) fn at_most(self, slots: usize) -> Self {
        Self { end: Position(self.end.0.min(self.first.after(slots).0)), ..self }
    }

    /// The next slot.
    ///
    /// # Safety
    /// It is not over, and the slot is outstanding, and so the poller's.
    #[inline(always)]
    pub(super) unsafe fn slot(&mut self) -> &mut Slot {
        // SAFETY: the caller makes these promises.
        unsafe { &mut *self.in_table(self.slots).cast_mut() }
    }

    /// Hands back the slot that has been taken.
    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.next = Position(opaque(self.next.after(1u8).0));
        self.counts.release(self.next);
    }

    #[inline(always)]
    pub(super) fn is_over(&self) -> bool {
        self.next == self.end
    }

    /// The slots that have been taken. What is worked out after this is not worked out in the loop before it.
    #[inline(always)]
    pub(super) fn finish(&mut self) -> usize {
        self.next = Position(opaque(self.next.0));
        (self.next.0 - self.first.0) / SLOT_BYTES
    }

    /// For a table whose entries go with the slots, of which `entry` goes with the next: what `in_table` needs.
    #[inline(always)]
    pub(super) fn base_of<T>(&self, entry: *const T) -> *const T {
        opaque_pointer(entry.wrapping_byte_sub(self.next.0 * (size_of::<T>() / SLOT_BYTES)))
    }

    /// The entry that goes with the next slot.
    #[inline(always)]
    pub(super) fn in_table<T>(&self, base: *const T) -> *const T {
        const { assert!(size_of::<T>().is_multiple_of(SLOT_BYTES)) };
        base.wrapping_byte_add(self.next.0 * (size_of::<T>() / SLOT_BYTES))
    }
}

impl InFlight {
    /// `slots` is a power of two.
    pub(super) fn new(slots: u32) -> Arc<Self> {
        let slots = (0..slots).map(|_| UnsafeCell::default()).collect();
        Arc::new(Self {
            slots,
            counts: InOrder::default(),
            discarded: Mutex::default(),
            leading_error: Mutex::default(),
        })
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> Slots {
        Slots { first: UnsafeCell::raw_get(self.slots.as_ptr()), mask: self.slots.len() - 1 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// For the poster, when it is empty: counts from 0 again.
    pub(super) fn reset(&self) {
        let mut discarded = self.lock();
        (*discarded, *self.leading_error()) = (None, None);
        self.counts.reset();
    }

    /// Keeps the counts from being reset. A poller needs this only to look at them without a valid CQE.
    pub(super) fn lock(&self) -> MutexGuard<'_, Option<Discarded>> {
        self.discarded.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn leading_error(&self) -> MutexGuard<'_, Option<ErrorCqe>> {
        self.leading_error.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the poller: each outstanding request, with its counter.
    pub(super) fn requests(&self) -> impl Iterator<Item = (u16, Posted)> {
        let (mut next, head) = self.counts.outstanding();
        std::iter::from_fn(move || {
            let counter = Some(next).filter(|&next| next != head)?;
            // SAFETY: the slot is outstanding, so it is the poller's.
            let posted = unsafe { (*self.slots().at(counter)).posted };
            next = counter.wrapping_add(posted.step.into());
            Some((counter, posted))
        })
    }

    /// Takes the oldest outstanding request, and gives it with its counter.
    ///
    /// # Safety
    /// The caller is the poller, and the adapter is done with that request.
    pub(super) unsafe fn take_oldest(&self) -> Option<(u16, Finished)> {
        let (oldest, posted) = self.requests().next()?;
        // SAFETY: the slot is outstanding, and the caller vouches for the rest.
        let request = unsafe { (*self.slots().at(oldest)).take() };
        self.counts.release(Position::of(oldest).after(posted.step));
        Some((oldest, request))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        // SAFETY: nobody else is left, and the queue pair keeps this until firmware has destroyed it.
        while unsafe { self.take_oldest() }.is_some() {}
    }
}
