//! A first-in, first-out list that is always one slice, so that a batch can append through a pointer and a completion
//! can take its items in one piece.

use std::mem::ManuallyDrop;

/// Moving fewer items than this to the front is not worth a call.
const LEAST_GAP: usize = 256;

/// It never drops an item by itself.
#[derive(Debug)]
pub(super) struct Fifo<T> {
    items: Vec<ManuallyDrop<T>>,
    /// The place of the oldest. Those before it have been taken.
    first: usize,
    /// How many items came before `items[0]`; it wraps.
    before: usize,
}

impl<T> Fifo<T> {
    /// It allocates no more while it has at most `len` items, with those that there is room for.
    pub(super) fn new(len: usize) -> Self {
        Self { items: Vec::with_capacity(2 * len + LEAST_GAP), first: 0, before: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first == self.items.len()
    }

    /// How many items it has ever had; it wraps.
    #[inline(always)]
    pub(super) fn pushed(&self) -> usize {
        self.before.wrapping_add(self.items.len())
    }

    /// Makes room for `count` items, and returns where they go.
    #[inline(always)]
    pub(super) fn reserve(&mut self, count: usize) -> *mut T {
        self.items.reserve(count);
        self.items.as_mut_ptr().wrapping_add(self.items.len()).cast()
    }

    /// Takes in what has been written to the room that was made last, up to `end`.
    ///
    /// # Safety
    /// It has not changed since, and all those items are initialised.
    #[inline(always)]
    pub(super) unsafe fn commit(&mut self, end: *mut T) {
        // SAFETY: the caller makes the same promises.
        unsafe { self.items.set_len(end.offset_from_unsigned(self.items.as_ptr().cast())) };
    }

    /// Hands `take` the oldest items, up to where [`pushed`](Self::pushed) was `end`, and forgets them.
    #[inline(always)]
    pub(super) fn take_until(&mut self, end: usize, take: impl FnOnce(&mut [ManuallyDrop<T>])) {
        let end = end.wrapping_sub(self.before);
        if end == self.first {
            return;
        }
        take(&mut self.items[std::mem::replace(&mut self.first, end)..end]);
        if end >= LEAST_GAP && 2 * end >= self.items.len() {
            self.items.drain(..end);
            (self.first, self.before) = (0, self.before.wrapping_add(end));
        }
    }
}
