//! Reads a completion queue that may be compressed, as Linux's `en_rx.c` and DPDK's `mlx5_rx.c` do.
//!
//! In both layouts a completion uses up one slot, whether or not anything is written there.

use std::ptr::NonNull;

use prm_layouts::cqe::{Cqe, MiniCqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::values::{CqeFormat, CqeOpcode};

use super::run::{self, Run};
use crate::error::{Error, Result};
use crate::ethernet::unrolled::count_while;
use crate::mmio::{RecordWord, barrier};
use crate::raw::{CompletionRing, CompletionRingParts};

/// Must be less than 256, at which the enhanced layout's 8-bit pass count wraps.
const PASSES_BETWEEN_STAMPS: u32 = 128;

/// Lets the adapter report up to eight alike frames in one write, when it is short of PCIe bandwidth.
///
/// A compressed completion keeps its length, hash and flow tag, and loses its timestamp.
#[doc(alias("MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE", "cqe_comp_en"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// A CQE for each frame.
    #[default]
    Off,
    /// A title counts the completions, which follow in arrays of eight.
    Basic,
    /// Each slot counts its own, and any CQE is the title of those after it. It spares software some stores.
    Enhanced,
}

/// The next completion, which has not been consumed. The slow paths look at it once the fast path has declined it.
pub(super) struct Pending {
    /// Its CQE or, if it is compressed, the title CQE of its block.
    pub(super) cqe: Cqe,
    /// `None` unless it reports a frame or a filler.
    pub(super) byte_cnt: Option<u32>,
    /// Whether the counters of `cqe` are this completion's own.
    pub(super) has_position: bool,
}

/// Each completion's `wqe_counter` is one more than the last, from `first` on, in the bits of `mask`.
#[derive(Clone, Copy)]
pub(super) struct Counting {
    pub(super) first: u16,
    pub(super) mask: u16,
}

#[derive(Debug)]
pub(super) struct Decompressor {
    ring: NonNull<Cqe>,
    mask: u32,
    log_slots: u32,
    record: RecordWord,
    is_enhanced: bool,
    /// The most completions that a title of the basic layout can count; 0 without compression.
    longest_block: usize,
    /// The slots that have been read. A block is read in place, so it is given back whole.
    consumed: u32,
    /// As many of those as the doorbell record shows.
    published: u32,
    /// The completions of the block at `consumed` that have been taken.
    passed: usize,
    /// With the enhanced layout, the last whole CQE.
    title: Cqe,
}

impl Decompressor {
    /// # Safety
    /// As for [`CompletionRing::from_raw_parts`].
    pub(super) unsafe fn new(parts: CompletionRingParts, compression: Compression) -> Result<Self> {
        if parts.stride != size_of::<Cqe>() {
            return Err(Error::invalid(format!(
                "frames complete in slots of 64 bytes, not {}",
                parts.stride
            )));
        }
        // SAFETY: the caller makes the same promises. The first call checks the parts and marks the slots.
        let record = unsafe {
            CompletionRing::from_raw_parts(parts)?;
            RecordWord::new(parts.record, record::CQ_CONSUMED)
        };
        Ok(Self {
            ring: parts.ring.cast(),
            mask: parts.slots - 1,
            log_slots: parts.slots.ilog2(),
            record,
            is_enhanced: compression == Compression::Enhanced,
            longest_block: if compression == Compression::Off { 0 } else { parts.slots as usize },
            consumed: 0,
            published: 0,
            passed: 0,
            title: Cqe::default(),
        })
    }

    #[inline(always)]
    fn slot(&self, ahead: usize) -> *mut Cqe {
        // SAFETY: the mask keeps it within the ring.
        unsafe { self.ring.add((self.consumed.wrapping_add(ahead as u32) & self.mask) as usize).as_ptr() }
    }

    /// How often the ring has been passed when that slot is reached, in eight bits.
    #[inline(always)]
    fn pass_at(&self, ahead: usize) -> u8 {
        (self.consumed.wrapping_add(ahead as u32) >> self.log_slots) as u8
    }

    #[inline(always)]
    fn slots_to_end(&self) -> usize {
        (self.mask + 1 - (self.consumed & self.mask)) as usize
    }

    /// The slot at `consumed`, if the adapter has written it. It is valid until it is given back.
    #[inline(always)]
    fn head<'ring>(&self, is_enhanced: bool) -> Option<&'ring Cqe> {
        self.written(0, is_enhanced)
    }

    /// Likewise, a later one.
    #[inline(always)]
    fn written<'ring>(&self, ahead: usize, is_enhanced: bool) -> Option<&'ring Cqe> {
        let (head, pass) = (self.slot(ahead), self.pass_at(ahead));
        // SAFETY: the byte lies in the slot, and a volatile read may race with the adapter.
        let byte = |offset| unsafe { head.cast::<u8>().add(offset).read_volatile() };
        let is_ours = if is_enhanced {
            byte(Cqe::PASS_OFFSET) == pass
        } else {
            let op_own = OpOwn::from_bits(byte(OpOwn::OFFSET));
            op_own.owner() == (pass % 2 == 1) && op_own.opcode() != CqeOpcode::INVALID
        };
        if !is_ours {
            return None;
        }
        barrier::from_device();
        // SAFETY: the adapter has written the slot, and leaves it alone until the record moves.
        Some(unsafe { &*head })
    }

    /// The completions of the compressed block at `head`, if it is one and their count makes sense.
    #[inline(always)]
    fn block_len(&self, head: &Cqe, is_enhanced: bool) -> Option<usize> {
        let (count, limit) = if is_enhanced {
            (usize::from(head.opcode().0) + 1, MiniCqe::PER_ENHANCED_SLOT)
        } else {
            (head.byte_cnt() as usize, self.longest_block)
        };
        (head.cqe_format() == CqeFormat::COMPRESSED && count.wrapping_sub(1) < limit).then_some(count)
    }

    /// The array that holds the block's completion of this number. It is valid until the block is given back.
    #[inline(always)]
    fn array<'ring>(&self, number: usize, is_enhanced: bool) -> &'ring [MiniCqe; MiniCqe::PER_SLOT] {
        // In the basic layout they lie 1, 8, 16, ... slots after the title.
        let ahead = if is_enhanced { 0 } else { (number - number % MiniCqe::PER_SLOT).max(1) };
        // SAFETY: the adapter writes a block's arrays before its first slot.
        unsafe { &*self.slot(ahead).cast() }
    }

    /// Whether a completion of any kind is waiting.
    #[inline(always)]
    pub(super) fn is_ready(&self) -> bool {
        self.head(self.is_enhanced).is_some()
    }

    /// Unpacks up to `max` completions of frames and fillers, without consuming them, and returns how many. If that is
    /// none, [`peek`](Self::peek) shows what is in the way.
    ///
    /// Each CQE that has counters must follow `counting`, and then `is_next` is asked about it. Those are the whole
    /// ones, and the title of a basic block.
    #[inline(always)]
    pub(super) fn gather(
        &self,
        run: &mut Run,
        max: usize,
        counting: Counting,
        mut is_next: impl FnMut(&Cqe) -> bool,
    ) -> usize {
        let Some(head) = self.head(self.is_enhanced) else { return 0 };
        let (max, block_len) = (max.min(run::LONGEST), self.block_len(head, self.is_enhanced));
        (run.start, run.whole, run.last_block) = (self.passed % MiniCqe::PER_SLOT, 0, 0);
        match block_len {
            Some(_) if self.is_enhanced => self.gather_enhanced(run, max),
            Some(len)
                if self.passed > 0
                    || (head.wqe_counter() ^ counting.first) & counting.mask == 0 && is_next(head) =>
            {
                self.gather_basic(run, max.min(len.saturating_sub(self.passed)))
            }
            Some(_) => 0,
            None => {
                run.whole = self.gather_whole(run, head, max, counting, is_next);
                if self.is_enhanced { self.gather_enhanced(run, max) } else { run.whole }
            }
        }
    }

    /// Takes the CQEs that end as `head` does, as far as the ring's end. They then have one owner.
    #[inline(always)]
    fn gather_whole(
        &self,
        run: &mut Run,
        head: &Cqe,
        max: usize,
        counting: Counting,
        mut is_next: impl FnMut(&Cqe) -> bool,
    ) -> usize {
        let (first, max) =
            (self.slot(0), if is_whole_frame(head) { max.min(self.slots_to_end()) } else { 0 });
        // Only the enhanced layout has a pass count.
        let pass_mask = if self.is_enhanced { u8::MAX } else { 0 };
        let mask = last_word(counting.mask, pass_mask, u8::MAX);
        let expected = last_word(counting.first, head.signature(), head.op_own().into_bits());
        count_while(max, |nth| {
            // SAFETY: the word lies in a slot before the ring's end, and is aligned. It is read in one access.
            let found = u32::from_be(unsafe { first.add(nth + 1).cast::<u32>().sub(1).read_volatile() });
            if (found ^ expected.wrapping_add(last_word(1, 0, 0) * nth as u32)) & mask != 0 {
                return false;
            }
            barrier::from_device();
            // SAFETY: the adapter has written the slot, and leaves it alone until the record moves. A run holds `max`.
            let (cqe, byte_count) = unsafe { (&*first.add(nth), run.byte_counts.get_unchecked_mut(nth)) };
            *byte_count = cqe.byte_cnt();
            is_next(cqe)
        })
    }

    /// The block at `consumed` has `len` completions left, and that is no more than a run holds.
    #[inline(always)]
    fn gather_basic(&self, run: &mut Run, len: usize) -> usize {
        let (start, mut place) = (run.start, 0);
        while place < start + len {
            // SAFETY: `start` is less than a slot.
            unsafe { run.unpack(place, self.array(self.passed - start + place, false)) };
            place += MiniCqe::PER_SLOT;
        }
        len
    }

    /// Adds the blocks that follow the run's whole CQEs, up to a length of `max`, which is no more than a run holds.
    #[inline(always)]
    fn gather_enhanced(&self, run: &mut Run, max: usize) -> usize {
        let (start, mut place) = (run.start, run.whole);
        while place < start + max
            && let Some(slot) = self.written(place, true)
            && let Some(len) = self.block_len(slot, true)
        {
            // SAFETY: `start` is less than a slot.
            unsafe { run.unpack(place, zerocopy::transmute_ref!(slot)) };
            (run.last_block, place) = (place, place + len);
        }
        max.min(place.saturating_sub(start))
    }

    /// The first CQE of a run; or its title, if it has no whole one. Otherwise the last whole one is the title.
    #[inline(always)]
    pub(super) fn first_of(&self, run: &Run) -> *const Cqe {
        if self.is_enhanced && run.whole == 0 { &raw const self.title } else { self.slot(0) }
    }

    /// Consumes the start of the run that was gathered last: so many whole CQEs, and so many mini-CQEs.
    #[inline(always)]
    pub(super) fn consume(&mut self, run: &Run, whole: usize, minis: usize) {
        if whole > 0 {
            self.consumed = self.consumed.wrapping_add(whole as u32 - 1);
            // SAFETY: the slot was gathered, so the adapter has written it.
            self.pass_whole(unsafe { &*self.slot(0) }, self.is_enhanced);
        }
        self.passed += minis;
        // The blocks before the last need not be read again.
        let earlier = run.last_block.saturating_sub(whole);
        if self.passed >= earlier {
            (self.consumed, self.passed) =
                (self.consumed.wrapping_add(earlier as u32), self.passed - earlier);
        }
        while self.passed > 0
            // SAFETY: a completion of the slot was gathered, so the adapter has written it.
            && let Some(len) = self.block_len(unsafe { &*self.slot(0) }, self.is_enhanced)
            && len <= self.passed
        {
            self.passed -= len;
            self.pass_block(len, self.is_enhanced);
        }
        self.publish();
    }

    #[inline(always)]
    fn pass_whole(&mut self, head: &Cqe, is_enhanced: bool) {
        if is_enhanced {
            self.title = *head;
        }
        self.consumed = self.consumed.wrapping_add(1);
    }

    #[inline(always)]
    fn pass_block(&mut self, len: usize, is_enhanced: bool) {
        // The slots of a basic block end in a mini-CQE or in an old owner bit, which could pass for a new CQE.
        if !is_enhanced {
            let before_end = len.min(self.slots_to_end());
            for (first, count) in [(self.slot(0), before_end), (self.ring.as_ptr(), len - before_end)] {
                for index in 0..count {
                    // SAFETY: the slot lies in the ring and in the block, which is ours until the record moves.
                    unsafe {
                        first.add(index).cast::<u8>().add(OpOwn::OFFSET).write(OpOwn::UNUSED.into_bits())
                    };
                }
            }
        }
        self.consumed = self.consumed.wrapping_add(len as u32);
    }

    /// Gives back all whole blocks that have been taken.
    #[inline(always)]
    fn publish(&mut self) {
        let is_due = |count: u32| (count >> self.log_slots).is_multiple_of(PASSES_BETWEEN_STAMPS);
        if self.is_enhanced && (is_due(self.published) || is_due(self.consumed)) {
            self.stamp();
        }
        self.published = self.consumed;
        // The adapter may overwrite a slot as soon as the record moves, so our reads and marks must be done.
        barrier::from_device();
        barrier::to_device();
        self.record.publish(self.consumed & record::CQ_INDEX_MASK);
    }

    /// Writes the current pass count into the slots that are about to be given back. An enhanced block leaves most of
    /// its slots unwritten, and one that stayed so for 256 passes would look new.
    #[cold]
    fn stamp(&mut self) {
        for behind in 0..self.consumed.wrapping_sub(self.published) {
            let count = self.published.wrapping_add(behind);
            // SAFETY: the mask keeps the slot within the ring, and it is ours until the record moves.
            unsafe {
                let slot = self.ring.add((count & self.mask) as usize);
                slot.cast::<u8>().add(Cqe::PASS_OFFSET).write((count >> self.log_slots) as u8);
            }
        }
    }

    /// The next completion of any kind, without consuming it.
    pub(super) fn peek(&self) -> Option<Pending> {
        let head = self.head(self.is_enhanced)?;
        if self.block_len(head, self.is_enhanced).is_none() {
            let byte_cnt = is_whole_frame(head).then(|| head.byte_cnt());
            return Some(Pending { cqe: *head, byte_cnt, has_position: true });
        }
        let mini = self.array(self.passed, self.is_enhanced)[self.passed % MiniCqe::PER_SLOT];
        Some(Pending {
            cqe: if self.is_enhanced { self.title } else { *head },
            byte_cnt: Some(mini.byte_cnt()),
            has_position: !self.is_enhanced && self.passed == 0,
        })
    }

    /// Skips the next completion, and says whether there was one.
    pub(super) fn skip(&mut self) -> bool {
        let Some(head) = self.head(self.is_enhanced) else { return false };
        match self.block_len(head, self.is_enhanced) {
            None => self.pass_whole(head, self.is_enhanced),
            Some(len) if self.passed + 1 < len => self.passed += 1,
            Some(len) => {
                self.passed = 0;
                self.pass_block(len, self.is_enhanced);
            }
        }
        self.publish();
        true
    }
}

/// The last four bytes of a CQE, in host order.
#[inline(always)]
fn last_word(wqe_counter: u16, pass: u8, op_own: u8) -> u32 {
    let [high, low] = wqe_counter.to_be_bytes();
    u32::from_be_bytes([high, low, pass, op_own])
}

#[inline(always)]
fn is_whole_frame(cqe: &Cqe) -> bool {
    cqe.opcode() == CqeOpcode::RESP_SEND && cqe.cqe_format() == CqeFormat::PLAIN
}
