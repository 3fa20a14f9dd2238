//! The completions that one step of a poll hands out, unpacked into arrays.
//!
//! The loops over those arrays have no branch, so the compiler turns them into vector instructions.

use std::ops::RangeInclusive;

use prm_layouts::cqe::MiniCqe;

/// The most completions of a run.
pub(super) const LONGEST: usize = 64;
/// Mini-CQEs are unpacked a slot at a time, of which a run may need only the end, or only the start.
const CAPACITY: usize = LONGEST + 2 * MiniCqe::PER_SLOT;

/// Whole CQEs in a row, and then mini-CQEs of one title. None has been consumed.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) byte_counts: [u32; CAPACITY],
    /// Only of mini-CQEs, and big-endian.
    pub(super) hashes: [u32; CAPACITY],
    /// The place of the first completion in those arrays. It is 0 if that one is whole.
    pub(super) start: usize,
    /// How many are whole.
    pub(super) whole: usize,
    /// With the enhanced layout, the place at which its last block starts.
    pub(super) last_block: usize,
    /// Where each frame starts in its buffer, and then where the last one's strides end. All are 0 without striding.
    pub(super) offsets: [usize; LONGEST + 1],
    /// With striding, the bytes of each frame's strides.
    extents: [u32; LONGEST],
    /// With striding, the tag of their buffer for each frame.
    pub(super) tags: [u64; LONGEST],
}

impl Run {
    pub(super) fn new() -> Self {
        let (byte_counts, hashes) = ([0; CAPACITY], [0; CAPACITY]);
        Self {
            byte_counts,
            hashes,
            start: 0,
            whole: 0,
            last_block: 0,
            offsets: [0; LONGEST + 1],
            extents: [0; LONGEST],
            tags: [0; LONGEST],
        }
    }

    /// Puts a slot of mini-CQEs at `place` and after.
    ///
    /// # Safety
    /// `place` is less than a slot past [`LONGEST`].
    #[inline(always)]
    pub(super) unsafe fn unpack(&mut self, place: usize, minis: &[MiniCqe; MiniCqe::PER_SLOT]) {
        // Each is a hash and a count, both big-endian. Read as one word, they are taken apart by shuffles.
        let words: &[[u8; 8]; MiniCqe::PER_SLOT] = zerocopy::transmute_ref!(minis);
        let (mut byte_counts, mut hashes) = ([0; MiniCqe::PER_SLOT], [0; MiniCqe::PER_SLOT]);
        for (nth, &word) in words.iter().enumerate() {
            let word = u64::from_le_bytes(word);
            (hashes[nth], byte_counts[nth]) =
                ((word as u32).to_le(), ((word >> u32::BITS) as u32).swap_bytes());
        }
        // SAFETY: the arrays have room for two slots past `LONGEST`.
        unsafe {
            self.byte_counts.as_mut_ptr().add(place).cast::<[u32; MiniCqe::PER_SLOT]>().write(byte_counts);
            self.hashes.as_mut_ptr().add(place).cast::<[u32; MiniCqe::PER_SLOT]>().write(hashes);
        }
    }

    /// The byte counts of its first `len` completions.
    #[inline(always)]
    pub(super) fn byte_counts(&self, len: usize) -> &[u32] {
        &self.byte_counts[self.start..][..len]
    }

    /// Lays its first `len` frames one after another from `offset` on, and returns how many of them are sound and end
    /// within `buffer_bytes`.
    #[inline(always)]
    pub(super) fn place(
        &mut self,
        len: usize,
        mut offset: u32,
        log_stride: u32,
        buffer_bytes: usize,
    ) -> usize {
        let (counts, extents) = (&self.byte_counts[self.start..][..len], &mut self.extents[..len]);
        let (ends, mut excess) = (&mut self.offsets[..=len], 0);
        for (&count, extent) in counts.iter().zip(&mut *extents) {
            excess |= excess_strides(count, log_stride);
            *extent = (count >> u16::BITS) << log_stride;
        }
        ends[0] = offset as usize;
        for (&extent, end) in extents.iter().zip(&mut ends[1..]) {
            // It can wrap only at a frame that is not sound.
            offset = offset.wrapping_add(extent);
            *end = offset as usize;
        }
        if excess == 0 && offset as usize <= buffer_bytes {
            return len;
        }
        let fits =
            |&(&count, &end): &(&u32, &usize)| excess_strides(count, log_stride) == 0 && end <= buffer_bytes;
        counts.iter().zip(&ends[1..]).take_while(fits).count()
    }
}

/// Whether all are in `lengths`.
#[inline(always)]
pub(super) fn all_within(byte_counts: &[u32], lengths: RangeInclusive<u16>) -> bool {
    let (least, most) = (u32::from(*lengths.start()), u32::from(*lengths.end()));
    // One of the differences wraps for any other count.
    let bits = byte_counts
        .iter()
        .fold(0, |bits, &count| bits | count.wrapping_sub(least) | most.wrapping_sub(count));
    bits <= u16::MAX.into()
}

/// 0 if a frame takes the strides that it needs and no more, as DPDK relies on. A filler is no frame.
///
/// The low half of a `StridingCount` is the length. Its accessor would keep the test of this file from being vector code.
#[inline(always)]
fn excess_strides(count: u32, log_stride: u32) -> u32 {
    // A length of 0 needs more than any count has, and a filler's bit counts more than any length needs.
    let len = u32::from(count as u16);
    ((len.wrapping_sub(1) >> log_stride) + 1) ^ (count >> u16::BITS)
}
