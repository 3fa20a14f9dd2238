//! The user's tag for each slot of a ring.

use super::receive_cursor::Place;
use crate::request::writer::WORDS_PER_BLOCK;

/// Tags, a cache line at a time, so that the tables of two threads never share one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
struct Line([u64; TAGS_PER_LINE]);

const TAGS_PER_LINE: usize = 8;

#[derive(Debug)]
pub struct Tags {
    lines: Box<[Line]>,
    mask: u16,
}

impl Tags {
    /// `slots` is a power of two.
    pub(super) fn new(slots: u32) -> Self {
        let lines = (slots as usize).div_ceil(TAGS_PER_LINE);
        Self { lines: vec![Line::default(); lines].into(), mask: (slots - 1) as u16 }
    }

    #[inline(always)]
    pub(super) fn table(&mut self) -> TagTable<'_> {
        TagTable { first: self.lines.as_mut_ptr().cast(), mask: self.mask, _tags: std::marker::PhantomData }
    }

    /// The slot of the WQE with this count.
    #[inline(always)]
    pub(super) fn slot_of(&self, counter: u16) -> usize {
        usize::from(counter) & usize::from(self.mask)
    }

    #[inline(always)]
    pub(super) fn get(&mut self, counter: u16) -> u64 {
        self.table().get(counter)
    }
}

/// A borrow of the tags that fits in registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct TagTable<'ring> {
    first: *mut u64,
    mask: u16,
    _tags: std::marker::PhantomData<&'ring mut Tags>,
}

impl TagTable<'_> {
    /// The tag of the WQE with this count.
    #[inline(always)]
    pub(super) fn get(self, counter: u16) -> u64 {
        // SAFETY: the mask keeps the slot within the table.
        unsafe { self.first.add(usize::from(counter) & usize::from(self.mask)).read() }
    }

    /// # Safety
    /// `slot` is one of the ring's.
    #[inline(always)]
    pub(super) unsafe fn set(self, slot: Place, tag: u64) {
        // SAFETY: the table has an entry for each slot.
        unsafe { slot.in_table(self.first).write(tag) }
    }

    /// # Safety
    /// A block of the send ring starts at `word`.
    #[inline(always)]
    pub(super) unsafe fn set_at_word(self, word: usize, tag: u64) {
        const { assert!(size_of::<u64>() == WORDS_PER_BLOCK) };
        // SAFETY: the table has an entry for each block, of as many bytes as that has words.
        unsafe { self.first.byte_add(word).write(tag) }
    }
}
