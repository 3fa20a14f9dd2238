//! Lays the segments of one WQE into a send ring.

use prm_layouts::wqe::{BLOCK, UNIT};
use zerocopy::{Immutable, IntoBytes};

use super::Bytes;

/// The units of one block.
pub(crate) const UNITS_PER_BLOCK: usize = BLOCK / UNIT;
/// A ring is written in words of 8 bytes.
pub(crate) const WORDS_PER_BLOCK: usize = BLOCK / size_of::<u64>();
const WORDS_PER_UNIT: usize = UNIT / size_of::<u64>();

/// A part of a WQE. Only this crate can name the trait, so only this crate implements it.
pub trait Segments {
    /// Whether this is the operation of a READ, whose WQE has a limit of its own.
    const IS_READ: bool = false;
    /// Whether this operation changes a key, so that the next WQE must wait for it.
    const FENCES_NEXT: bool = false;
    /// Whether only a safe queue can write this operation, or a request with this data.
    const NEEDS_SAFE_QUEUE: bool = false;

    /// The most units that `write` puts. The ring reserves this many, so soundness rests on it.
    fn max_units(&self) -> usize;
    /// Whether `write` will leave out its last unit.
    #[inline(always)]
    fn is_short(&self) -> bool {
        false
    }
    /// Puts the segments, in order.
    fn write(&self, writer: &mut Writer);
}

/// The place of the next unit. With a WQE of known shape, all of its state folds into constants.
#[derive(Debug)]
pub struct Writer {
    ring: *mut u64,
    /// The ring's size in words, less one.
    mask: usize,
    /// The first word of the block being filled.
    block: usize,
    units: usize,
}

impl Writer {
    /// Starts behind the control segment of the WQE at word `block`.
    ///
    /// # Safety
    /// The ring is aligned to a block, and from `block` on, round its end, there are free blocks for all that
    /// is put.
    #[inline(always)]
    pub(crate) unsafe fn new(ring: *mut u64, mask: usize, block: usize) -> Self {
        Self { ring, mask, block, units: 1 }
    }

    /// The size so far, with the control segment.
    #[inline(always)]
    pub(crate) fn units(&self) -> usize {
        self.units
    }

    /// Puts a segment of one unit.
    #[inline(always)]
    pub(crate) fn put<S: IntoBytes + Immutable>(&mut self, segment: S) {
        self.put_if(true, segment);
    }

    /// Writes the segment in any case, but counts it only if `is_kept`, which spares a branch. A segment that
    /// is not kept must be the WQE's last.
    #[inline(always)]
    pub(crate) fn put_if<S: IntoBytes + Immutable>(&mut self, is_kept: bool, segment: S) {
        const { assert!(size_of::<S>() == UNIT) };
        let within = self.units % UNITS_PER_BLOCK;
        if within == 0 {
            self.block = (self.block + WORDS_PER_BLOCK) & self.mask;
        }
        // Whole words, because BlueFlame reads them back, and a load that spans two stores stalls.
        // SAFETY: the segment is one unit of initialised bytes.
        let [first, second] = unsafe { segment.as_bytes().as_ptr().cast::<[u64; 2]>().read_unaligned() };
        // SAFETY: the unit lies in a block that `new` was promised, and is aligned as that is.
        unsafe {
            let unit = self.ring.add(self.block + within * WORDS_PER_UNIT);
            unit.write(first);
            unit.add(1).write(second);
        }
        self.units += usize::from(is_kept);
    }

    /// Puts `head` and then `bytes`, padded with zeros to whole units. `head` is shorter than a unit.
    #[inline(always)]
    pub(crate) fn put_after(&mut self, head: &[u8], bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(UNIT - head.len()));
        let mut unit = [0; UNIT];
        unit[..head.len()].copy_from_slice(head);
        unit[head.len()..][..first.len()].copy_from_slice(first);
        self.put(unit);
        self.put_bytes(rest);
    }

    /// Puts `bytes`, padded with zeros to whole units.
    #[inline(always)]
    pub(crate) fn put_bytes(&mut self, bytes: &[u8]) {
        let (whole, tail) = bytes.as_chunks::<UNIT>();
        for unit in whole {
            self.put(*unit);
        }
        if !tail.is_empty() {
            let mut unit = [0; UNIT];
            unit[..tail.len()].copy_from_slice(tail);
            self.put(unit);
        }
    }
}

impl Segments for Bytes<'_> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.0.len().div_ceil(UNIT)
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put_bytes(self.0);
    }
}

impl<A: Segments, B: Segments> Segments for (A, B) {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.0.max_units().saturating_add(self.1.max_units())
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
        self.1.write(writer);
    }
}
