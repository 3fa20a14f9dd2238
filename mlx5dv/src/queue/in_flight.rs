//! The outstanding requests of one work queue, passed from the posting thread to the polling thread.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prm_layouts::cqe::ErrorCqe;

use super::handover::InOrder;
use super::slot::{Finished, Posted, Slot};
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
        self.nth(usize::from(count) & self.mask)
    }

    /// The slots from the count `tail` to `head`, or to the ring's end if that comes first.
    #[inline(always)]
    pub(super) fn until_wrap(self, tail: u16, head: u16) -> Range<*mut Slot> {
        let first = usize::from(tail) & self.mask;
        self.nth(first)..self.nth((first + usize::from(head.wrapping_sub(tail))).min(self.mask + 1))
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
        self.counts.release(oldest.wrapping_add(posted.step.into()));
        Some((oldest, request))
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        // SAFETY: nobody else is left, and the queue pair keeps this until firmware has destroyed it.
        while unsafe { self.take_oldest() }.is_some() {}
    }
}
