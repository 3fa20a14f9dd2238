//! Lays the segments of one WQE into a send ring.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::uint8x16_t as Vector;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::__m128i as Vector;

use prm_layouts::wqe::{BLOCK, DataSegment, InlineHeader, UNIT};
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
    /// Whether this operation can carry its data in the WQE.
    const TAKES_INLINE: bool = false;
    /// Whether this operation changes a key, so that the next WQE must wait for it.
    const FENCES_NEXT: bool = false;
    /// Whether only a safe queue can write this operation, or a request with this data.
    const NEEDS_SAFE_QUEUE: bool = false;

    /// The most units that `write` puts. The ring reserves this many, so soundness rests on it.
    fn max_units(&self) -> usize;
    /// Its entry, if it is data that always has one. That may be empty.
    #[inline(always)]
    fn lone_entry(&self) -> Option<DataSegment> {
        None
    }
    /// The bytes of that entry, if nothing can change them before the adapter would read them.
    #[inline(always)]
    fn own_bytes(&self) -> Option<&[u8]> {
        None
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

    /// Counts the next unit, and says where it is.
    #[inline(always)]
    fn next_unit(&mut self) -> *mut u64 {
        let within = self.units % UNITS_PER_BLOCK;
        if within == 0 {
            self.block = (self.block + WORDS_PER_BLOCK) & self.mask;
        }
        self.units += 1;
        self.ring.wrapping_add(self.block + within * WORDS_PER_UNIT)
    }

    /// Puts a segment of one unit.
    #[inline(always)]
    pub(crate) fn put<S: IntoBytes + Immutable>(&mut self, segment: S) {
        const { assert!(size_of::<S>() == UNIT) };
        // Whole words, because BlueFlame reads them back, and a load that spans two stores stalls.
        // SAFETY: the segment is one unit of initialised bytes.
        let [first, second] = unsafe { segment.as_bytes().as_ptr().cast::<[u64; 2]>().read_unaligned() };
        let unit = self.next_unit();
        // SAFETY: the unit lies in a block that `new` was promised, and is aligned as that is.
        unsafe {
            unit.write(first);
            unit.add(1).write(second);
        }
    }

    /// Puts `header` and then `bytes`, padded with zeros to whole units.
    #[inline(always)]
    pub(crate) fn put_inline(&mut self, header: InlineHeader, bytes: &[u8]) {
        const HEADER: usize = size_of::<InlineHeader>();
        let (first, rest) = bytes.split_at(bytes.len().min(UNIT - HEADER));
        let header = padded(header.as_bytes());
        self.put((header | padded(first) << (HEADER as u32 * u8::BITS)).to_le());
        self.put_bytes(rest);
    }

    /// Puts `bytes`, padded with zeros to whole units.
    #[inline(always)]
    pub(crate) fn put_bytes(&mut self, bytes: &[u8]) {
        let (whole, tail) = bytes.as_chunks::<UNIT>();
        for unit in whole {
            // SAFETY: as in `put`, and any 16 bytes are a vector.
            unsafe {
                self.next_unit().cast::<Vector>().write(unit.as_ptr().cast::<Vector>().read_unaligned())
            };
        }
        if !tail.is_empty() {
            self.put(padded(tail).to_le());
        }
    }
}

/// Less than a unit of bytes as a little-endian number. Two loads that overlap cover any length, where a copy would
/// call `memcpy` and stall the load that follows.
#[inline(always)]
fn padded(bytes: &[u8]) -> u128 {
    // The bytes that `N` from each end cover, with those of the second load moved to their place.
    #[inline(always)]
    fn ends<const N: usize>(bytes: &[u8]) -> Option<(u64, u64)> {
        let word = |end: &[u8; N]| {
            let mut word = [0; size_of::<u64>()];
            word[..N].copy_from_slice(end);
            u64::from_le_bytes(word)
        };
        let (first, last) = (word(bytes.first_chunk()?), word(bytes.last_chunk()?));
        let overlap = (2 * N - bytes.len()) as u32 * u8::BITS;
        Some((first, last.unbounded_shr(overlap)))
    }
    #[inline(always)]
    fn word<const N: usize>(bytes: &[u8]) -> Option<u64> {
        ends::<N>(bytes).map(|(first, rest)| first | rest << (N as u32 * u8::BITS))
    }
    match ends::<8>(bytes) {
        Some((first, rest)) => u128::from(first) | u128::from(rest) << u64::BITS,
        None => {
            word::<4>(bytes).or_else(|| word::<2>(bytes)).or_else(|| word::<1>(bytes)).unwrap_or(0).into()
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
