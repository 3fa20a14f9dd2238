//! Reads a completion queue that may be compressed, as Linux's `en_rx.c` and DPDK's `mlx5_rx.c` do.
//!
//! In both layouts a completion uses up one slot, whether or not anything is written there.

use std::cell::Cell;
use std::ptr::NonNull;

use prm_layouts::cqe::{Cqe, MiniCqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::values::{CqeFormat, CqeOpcode};

use super::arrival::Completion;
use crate::error::{Error, Result};
use crate::mmio::{RecordWord, barrier};
use crate::raw::{CompletionRing, CompletionRingParts, rarely};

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

    /// The slot at `consumed`, if the adapter has written it. It is valid until it is given back.
    #[inline(always)]
    fn head<'ring>(&self, is_enhanced: bool) -> Option<&'ring Cqe> {
        let (head, pass) = (self.slot(0), (self.consumed >> self.log_slots) as u8);
        // SAFETY: the byte lies in a slot, and is the one that may be read while the adapter writes.
        let byte = |offset: usize| unsafe { head.cast::<u8>().add(offset).read_volatile() };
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

    /// The count of completions that have been taken, which wraps.
    #[inline(always)]
    fn taken(&self) -> u32 {
        self.consumed.wrapping_add(self.passed as u32)
    }

    /// Offers `take` up to `max` completions of frames and fillers, until it declines one. Returns how many it took,
    /// and whether it stopped at one that was declined. [`peek`](Self::peek) shows that one.
    ///
    /// `is_next` is first asked about each CQE that has counters: a whole one, or the title of a basic block. If
    /// `take` panics, the completion that it was offered is consumed with those before it.
    #[inline(always)]
    pub(super) fn take_while(
        &mut self,
        max: usize,
        is_next: impl Fn(&Cqe) -> bool,
        mut take: impl FnMut(Completion<'_>) -> bool,
    ) -> (usize, bool) {
        let (mut left, run) = (max, Unwinding { offered: Cell::new(self.taken()), ring: self });
        let take = |completion: Completion<'_>| {
            run.offered.set(run.offered.get().wrapping_add(1));
            take(completion)
        };
        let is_declined = if run.ring.is_enhanced {
            run.ring.take_enhanced(&mut left, is_next, take)
        } else {
            run.ring.take_basic(&mut left, is_next, take)
        };
        std::mem::forget(run);
        if left != max {
            self.publish();
        }
        (max - left, is_declined)
    }

    #[inline(always)]
    fn take_enhanced(
        &mut self,
        left: &mut usize,
        is_next: impl Fn(&Cqe) -> bool,
        mut take: impl FnMut(Completion<'_>) -> bool,
    ) -> bool {
        const FULL: usize = MiniCqe::PER_ENHANCED_SLOT;
        const FULL_SLOT: OpOwn =
            OpOwn::new().with_opcode(CqeOpcode(FULL as u8 - 1)).with_format(CqeFormat::COMPRESSED);
        while *left > 0 {
            let Some(head) = self.head(true) else { break };
            if let Some(len) = self.block_len(head, true) {
                let rest = minis_of(head).get(self.passed..len).unwrap_or_default();
                let offered = &rest[..rest.len().min(*left)];
                let declined = offer(&self.title, offered, &mut take);
                let taken = declined.unwrap_or(offered.len());
                *left -= taken;
                if taken < rest.len() {
                    self.passed += taken;
                    return declined.is_some();
                }
                self.passed = 0;
                self.pass_block(len, true);
            } else if is_next(head) && offer_whole(head, &mut take) {
                *left -= 1;
                self.pass_whole(head, true);
            } else {
                return true;
            }
            // Full slots mostly follow, and a loop of a known length can be unrolled.
            while *left >= FULL {
                let Some(head) = self.head(true) else { return false };
                if head.op_own().with_owner(false).with_solicited(false) != FULL_SLOT {
                    break;
                }
                if let Some(taken) = offer(&self.title, &minis_of(head)[..FULL], &mut take) {
                    (self.passed, *left) = (taken, *left - taken);
                    return true;
                }
                *left -= FULL;
                self.pass_block(FULL, true);
            }
        }
        false
    }

    #[inline(always)]
    fn take_basic(
        &mut self,
        left: &mut usize,
        is_next: impl Fn(&Cqe) -> bool,
        mut take: impl FnMut(Completion<'_>) -> bool,
    ) -> bool {
        const FULL: usize = MiniCqe::PER_SLOT;
        while *left > 0 {
            let Some(head) = self.head(false) else { break };
            if self.passed == 0 && !is_next(head) {
                return true;
            }
            let Some(len) = self.block_len(head, false) else {
                if !offer_whole(head, &mut take) {
                    return true;
                }
                *left -= 1;
                self.pass_whole(head, false);
                continue;
            };
            let (start, mut passed) = (self.passed, self.passed);
            let stop = start + (len - start).min(*left);
            let declined = 'block: loop {
                // A loop of a known length can be unrolled.
                if passed % FULL == 0 {
                    while passed + FULL <= stop {
                        if let Some(taken) = offer(head, self.array(passed, false), &mut take) {
                            break 'block Some(taken);
                        }
                        passed += FULL;
                    }
                }
                if passed == stop {
                    break None;
                }
                let rest = &self.array(passed, false)[passed % FULL..];
                let offered = &rest[..rest.len().min(stop - passed)];
                if let Some(taken) = offer(head, offered, &mut take) {
                    break Some(taken);
                }
                passed += offered.len();
            };
            passed += declined.unwrap_or(0);
            *left -= passed - start;
            if passed < len {
                self.passed = passed;
                return declined.is_some();
            }
            self.passed = 0;
            self.pass_block(len, false);
        }
        false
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
            let before_end = len.min((self.mask + 1 - (self.consumed & self.mask)) as usize);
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

    #[cold]
    fn skip_to(&mut self, taken: u32) {
        while self.taken() != taken && self.skip() {}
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

/// Consumes the completions of a run that a panic has cut short, which the ring notes only at the end of a block.
struct Unwinding<'ring> {
    ring: &'ring mut Decompressor,
    /// The value of [`Decompressor::taken`] once all that were offered are consumed.
    offered: Cell<u32>,
}

impl Drop for Unwinding<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.skip_to(self.offered.get());
    }
}

#[inline(always)]
fn minis_of(slot: &Cqe) -> &[MiniCqe; MiniCqe::PER_SLOT] {
    zerocopy::transmute_ref!(slot)
}

/// The place of the first of `minis` that `take` declines.
#[inline(always)]
fn offer(title: &Cqe, minis: &[MiniCqe], take: &mut impl FnMut(Completion<'_>) -> bool) -> Option<usize> {
    for (place, mini) in minis.iter().enumerate() {
        if !take(Completion {
            cqe: title,
            byte_cnt: mini.byte_cnt(),
            hash: mini.rx_hash_result(),
            is_compressed: true,
        }) {
            rarely();
            return Some(place);
        }
    }
    None
}

#[inline(always)]
fn offer_whole(cqe: &Cqe, take: &mut impl FnMut(Completion<'_>) -> bool) -> bool {
    is_whole_frame(cqe)
        && take(Completion {
            cqe,
            byte_cnt: cqe.byte_cnt(),
            hash: cqe.rss_hash_result(),
            is_compressed: false,
        })
}

#[inline(always)]
fn is_whole_frame(cqe: &Cqe) -> bool {
    cqe.opcode() == CqeOpcode::RESP_SEND && cqe.cqe_format() == CqeFormat::PLAIN
}
