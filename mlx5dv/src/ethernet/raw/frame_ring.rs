//! A receive queue's ring together with its completions.

use std::cell::Cell;

use prm_layouts::cqe::Cqe;
use prm_layouts::striding::StridingCount;
use prm_layouts::wqe::UNIT;

use super::arrival::Arrival;
use super::decompress::{Compression, Decompressor, Pending};
use super::progress::Progress;
use crate::backend::Owner;
use crate::error::{CompletionError, Error, Result};
use crate::ethernet::Strides;
use crate::ethernet::mtu::HEADER_BYTES;
use crate::memory::Sge;
use crate::raw::receive_cursor::ReceiveCursor;
use crate::raw::{CompletionRingParts, PollError, PostError, ReceiveRingParts, rarely};

/// Where an Ethernet receive queue and its completion queue lie in memory, and their formats.
#[derive(Clone, Copy, Debug)]
pub struct FrameRingParts {
    /// The cyclic queue. With striding, a WQE has 32 bytes.
    pub receive: ReceiveRingParts,
    /// A completion queue of 64-byte slots that serves no other queue. It has a slot for each buffer, or each
    /// stride; and twice that with compression.
    pub completions: CompletionRingParts,
    /// How buffers are divided.
    pub strides: Option<Strides>,
    /// The layout of compressed completions, whose mini-CQEs carry the hash.
    pub compression: Compression,
}

#[derive(Clone, Copy, Debug, Default)]
struct Posted {
    tag: u64,
    len: usize,
}

/// A copy of a count, less `base`, that a loop can keep in a register. It is written back at the end, and on
/// unwinding.
struct WriteBack<'field> {
    value: Cell<usize>,
    base: usize,
    field: &'field mut usize,
}

impl<'field> WriteBack<'field> {
    #[inline(always)]
    fn of(field: &'field mut usize, base: usize) -> Self {
        Self { value: Cell::new(field.wrapping_sub(base)), base, field }
    }
}

impl Drop for WriteBack<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.field = self.value.get().wrapping_add(self.base);
    }
}

/// Posts buffers to an Ethernet receive queue and reports the frames in them, with or without striding and
/// compression.
///
/// A buffer is the caller's again once [`room`](Self::room) has grown by it. They come back in the order in
/// which they were posted.
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct FrameRing {
    cursor: ReceiveCursor,
    completions: Decompressor,
    buffers: Box<[Posted]>,
    progress: Progress,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone touches its memory, and may do so from any thread.
unsafe impl Send for FrameRing {}

impl FrameRing {
    /// Drives an unused receive queue and its completion queue, however they were created.
    ///
    /// # Errors
    /// `InvalidInput` if a size, an alignment or the strides are not as [`FrameRingParts`] says.
    ///
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](crate::raw::ReceiveRing::from_raw_parts) and
    /// [`CompletionRing::from_raw_parts`](crate::raw::CompletionRing::from_raw_parts).
    pub unsafe fn from_raw_parts(parts: FrameRingParts) -> Result<Self> {
        let strides = parts.strides.map(Strides::checked).transpose()?;
        if strides.is_some() && parts.receive.stride != 2 * UNIT {
            return Err(Error::invalid(format!("a striding WQE has 32 bytes, not {}", parts.receive.stride)));
        }
        // SAFETY: the caller makes the same promises.
        let (cursor, completions) = unsafe {
            (ReceiveCursor::new(&parts.receive)?, Decompressor::new(parts.completions, parts.compression)?)
        };
        let slots = cursor.slots.into();
        let (buffers, progress) = (vec![Posted::default(); slots].into(), Progress::new(slots, strides));
        Ok(Self { cursor, completions, buffers, progress, _owner: None })
    }

    pub(in crate::ethernet) fn owned_by(self, owner: Owner) -> Self {
        Self { _owner: Some(owner), ..self }
    }

    /// Writes the WQE of a buffer, over which a frame is scattered. With striding it is one range that holds
    /// all the strides. The adapter learns of it in [`publish`](Self::publish).
    ///
    /// # Errors
    /// [`Full`](crate::PostError::Full) if no slot is free, and [`WqeTooLarge`](crate::PostError::WqeTooLarge) if there
    /// are more entries than a slot holds; with striding, unless there is exactly one.
    ///
    /// # Safety
    /// See [lending memory](crate::raw::SendRing#lending-memory).
    #[doc(alias = "ibv_post_wq_recv")]
    #[inline(always)]
    pub unsafe fn push(&mut self, tag: u64, buffer: &[Sge]) -> Result<(), PostError> {
        let tail = self.progress.tail();
        let slot = match *buffer {
            [whole] if self.is_striding() => {
                let index = self.cursor.head();
                // The WQE starts with a header that a cyclic queue does not use.
                let slot = self.cursor.write_segment(Default::default(), || tail)?;
                // SAFETY: the slot is free, and has two segments.
                unsafe { self.cursor.wqe(index).add(1).write(whole.segment()) };
                slot
            }
            _ if self.is_striding() => return Err(PostError::too_large(1 + buffer.len(), 2)),
            [whole] => self.cursor.write(whole, || tail)?,
            _ => self.cursor.write_list(buffer, tail)?,
        };
        self.buffers[slot] = Posted { tag, len: buffer.iter().map(|sge| sge.len()).sum() };
        Ok(())
    }

    /// Hands the adapter all buffers that have been pushed.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.cursor.publish();
    }

    /// How many buffers can be pushed.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.progress.tail())
    }

    /// The slot that the next buffer will take.
    #[inline(always)]
    pub(in crate::ethernet) fn next_slot(&self) -> usize {
        self.slot_of(self.cursor.head())
    }

    #[inline(always)]
    fn slot_of(&self, count: u16) -> usize {
        (count & (self.cursor.slots - 1)).into()
    }

    #[inline(always)]
    fn is_striding(&self) -> bool {
        self.progress.is_striding()
    }

    /// Hands `visit` up to `max` frames, and returns how many there were.
    ///
    /// If `visit` panics, the frames that it was given are consumed, and the next poll brings the rest.
    ///
    /// # Errors
    /// An error comes alone, after the frames before it have been returned.
    ///
    /// - [`PollError::Unexpected`] is a dropped frame. Its completion does not name the next place in the buffers,
    ///   as after a lost one, or has a length that does not fit there. Polling goes on, and yields frames again
    ///   once a completion follows on from the one before it.
    /// - [`PollError::Failed`] has used up a buffer, without striding. A frame that is too long for its buffer does
    ///   no more harm; after any other failure the queue needs a reset.
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Arrival<'_>)) -> Result<usize, PollError> {
        if self.progress.is_out_of_sync() {
            match self.resynchronize() {
                Some(true) => {}
                Some(false) => return Err(self.take_failure()),
                None => return Ok(0),
            }
        }
        let mut count = 0;
        loop {
            let (taken, is_declined) = if self.is_striding() {
                self.take_strides(max - count, &mut visit)
            } else {
                self.take_buffers(max - count, &mut visit)
            };
            count += taken;
            if !is_declined {
                return Ok(count);
            }
            match (self.skip_gap(), count) {
                (true, _) => {}
                (false, 0) => return Err(self.take_failure()),
                (false, _) => return Ok(count),
            }
        }
    }

    /// Takes the frames that lie in the buffer that has been begun.
    #[inline(always)]
    fn take_strides(&mut self, max: usize, visit: &mut impl FnMut(Arrival<'_>)) -> (usize, bool) {
        if !self.progress.is_in_buffer() {
            rarely();
            self.progress.begin_buffer(self.cursor.head());
        }
        let Progress { stride_bytes, buffer_bytes, begun, .. } = self.progress;
        let (slot, slot_mask) = (self.slot_of(begun.wrapping_sub(1)), self.cursor.slots - 1);
        let tag = self.buffers[slot].tag;
        // Counted from just past the buffer's end, so that its sign says whether a frame fits.
        let past_end = buffer_bytes + 1;
        let place = WriteBack::of(&mut self.progress.used, past_end);
        let offset = || place.value.get().wrapping_add(past_end);
        // DPDK asserts the same of `wqe_id`.
        let is_next = |cqe: &Cqe| {
            usize::from(cqe.wqe_counter()) * stride_bytes == offset()
                && usize::from(cqe.wqe_id() & slot_mask) == slot
        };
        self.completions.take_while(max, is_next, |completion| {
            let mut len: usize = StridingCount::from_bits(completion.byte_cnt).bytes().into();
            // Forces the length to be computed here, so that the shift below needs no copy of the count.
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(reg) len, options(nomem, nostack, preserves_flags)) };
            // With the bit above the strides, a filler counts more than any frame takes, and needs no test.
            let extent = (completion.byte_cnt >> u16::BITS) as usize * stride_bytes;
            // A frame takes the strides that it needs and no more, as DPDK relies on. A length of 0 needs too many.
            if extent != ((len as u32).wrapping_sub(1) as usize | (stride_bytes - 1)) + 1 {
                rarely();
                return false;
            }
            // Keeps the two tests apart: merged, they take more instructions.
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
            let (offset, next) = (offset(), place.value.get().wrapping_add(extent));
            if next as isize >= 0 {
                rarely();
                return false;
            }
            place.value.set(next);
            visit(Arrival { completion, tag, slot, offset, len });
            true
        })
    }

    /// Takes frames that have a buffer each.
    #[inline(always)]
    fn take_buffers(&mut self, max: usize, visit: &mut impl FnMut(Arrival<'_>)) -> (usize, bool) {
        let (head, buffers) = (self.cursor.head(), &*self.buffers);
        let (begun, slot_mask) = (Cell::from_mut(&mut self.progress.begun), buffers.len().wrapping_sub(1));
        // Linux, too, goes only by the bits that name a slot.
        let is_next = |cqe: &Cqe| usize::from(cqe.wqe_counter() ^ begun.get()) & slot_mask == 0;
        self.completions.take_while(max, is_next, |completion| {
            let (count, len) = (begun.get(), completion.byte_cnt as usize);
            let slot = usize::from(count) & slot_mask;
            let holds = |buffer: &&Posted| count != head && (HEADER_BYTES..=buffer.len).contains(&len);
            let Some(&Posted { tag, .. }) = buffers.get(slot).filter(holds) else { return false };
            begun.set(count.wrapping_add(1));
            visit(Arrival { completion, tag, slot, offset: 0, len });
            true
        })
    }

    /// The count of a striding queue's filler, if that is what `pending` is.
    fn filler_of(&self, pending: &Pending) -> Option<StridingCount> {
        pending.byte_cnt.map(StridingCount::from_bits).filter(|count| self.is_striding() && count.filler())
    }

    /// With striding, moves to the next buffer or skips a filler CQE. Returns `false` if polling stopped for another
    /// reason.
    #[inline(never)]
    fn skip_gap(&mut self) -> bool {
        let pending = self.completions.peek();
        let Some(pending) = pending.filter(|it| self.is_striding() && it.byte_cnt.is_some()) else {
            return false;
        };
        if !self.progress.is_in_buffer() {
            return self.progress.begin_buffer(self.cursor.head());
        }
        let Some(filler) = self.filler_of(&pending) else { return false };
        let end = self.progress.used + usize::from(filler.strides()) * self.progress.stride_bytes;
        let fits = end <= self.progress.buffer_bytes;
        if fits {
            self.progress.used = end;
        }
        fits && self.completions.skip()
    }

    /// After a discarded CQE: whether the next one confirms the adapter's position in the ring; `None` if there is none
    /// yet.
    #[cold]
    fn resynchronize(&mut self) -> Option<bool> {
        loop {
            let (pending, posted) = (self.completions.peek()?, self.cursor.head());
            let Some(filler) = self.filler_of(&pending) else {
                let is_positioned_frame = pending.has_position && pending.byte_cnt.is_some();
                return Some(is_positioned_frame && self.progress.confirm(&pending.cqe, posted));
            };
            // No public driver reads a filler's stride index.
            self.progress.discard(None, filler.into_bits(), posted);
            self.completions.skip();
        }
    }

    /// Consumes a completion that is an error, or does not fit the next place in the posted buffers.
    #[cold]
    fn take_failure(&mut self) -> PollError {
        let Some(Pending { cqe, byte_cnt, has_position }) = self.completions.peek() else {
            return PollError::Unexpected(Cqe::default());
        };
        self.completions.skip();
        let posted = self.cursor.head();
        let Some(&error) = cqe.as_error() else {
            self.progress.discard(has_position.then_some(&cqe), byte_cnt.unwrap_or(cqe.byte_cnt()), posted);
            return PollError::Unexpected(cqe);
        };
        self.progress.pass_failure(&cqe, posted);
        let Posted { tag, .. } = self.buffers[self.slot_of(self.progress.begun.wrapping_sub(1))];
        CompletionError { cqe: error, tag }.into()
    }

    /// Forgets all buffers and completions, as a queue needs that has been moved to the reset state.
    ///
    /// # Safety
    /// The adapter is not using the ring.
    pub unsafe fn reset(&mut self) {
        while self.completions.skip() {}
        self.cursor.reset();
        self.progress.reset();
        self.publish();
    }
}
