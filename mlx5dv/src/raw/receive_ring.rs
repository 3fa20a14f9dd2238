//! A receive queue's ring.

use std::ptr::NonNull;

use prm_layouts::cqe::OpOwn;
use prm_layouts::values::{CqeFormat, CqeOpcode};
use prm_layouts::wqe::UNIT;

use super::completion_ring::Entry;
use super::receive_cursor::{Progress, ReceiveCursor};
use super::tags::{TagTable, Tags};
use super::{PollError, PostError, scatter};
use crate::backend::Owner;
use crate::error::Result;
use crate::memory::Sge;

/// Where a cyclic receive queue lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveRingParts {
    /// Its first WQE, aligned to 64 bytes.
    pub ring: NonNull<u8>,
    /// How many WQEs there are: a power of two, 32,768 at most.
    pub slots: u32,
    /// The size of each in bytes: 16 for each scatter entry, and a power of two.
    pub stride: usize,
    /// The 8-byte doorbell record, whose first word is the receive queue's.
    #[doc(alias = "dbrec")]
    pub record: NonNull<u8>,
}

/// Writes WQEs to a receive queue that completes in order. It never overwrites one that has not completed.
///
/// Posting is `unsafe` for the same reasons as [on a send ring](super::SendRing#lending-memory).
#[doc(alias = "RQ")]
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct ReceiveRing {
    cursor: ReceiveCursor,
    tags: Tags,
    /// The WQEs that have completed.
    tail: u16,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone writes to its memory, and may do so from any thread.
unsafe impl Send for ReceiveRing {}

impl ReceiveRing {
    /// Drives an unused receive queue, however it was created.
    ///
    /// # Errors
    /// `InvalidInput` if a size or an alignment is not as [`ReceiveRingParts`] says.
    ///
    /// # Safety
    /// The ring and record stay valid for as long as the result lives, and nothing else writes to the ring or
    /// the record's first word.
    pub unsafe fn from_raw_parts(parts: ReceiveRingParts) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { Self::new(&parts, None) }
    }

    /// # Safety
    /// As for [`from_raw_parts`](Self::from_raw_parts); `owner` may be what keeps the memory valid.
    pub(crate) unsafe fn new(parts: &ReceiveRingParts, owner: Option<Owner>) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        let cursor = unsafe { ReceiveCursor::new(parts)? };
        Ok(Self { cursor, tags: Tags::new(parts.slots), tail: 0, _owner: owner })
    }

    /// Posts one receive.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if no slot is free.
    ///
    /// # Safety
    /// See [lending memory](super::SendRing#lending-memory).
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub unsafe fn post(&mut self, tag: u64, sge: Sge) -> Result<(), PostError> {
        // SAFETY: the caller makes the same promises.
        self.batch(|batch| unsafe { batch.push(tag, sge) })
    }

    /// Posts all that `fill` pushes with one store to the doorbell record.
    ///
    /// What was pushed is posted even if `fill` returns an error or panics.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut ReceiveBatch<'_>) -> R) -> R {
        let Self { cursor, tags, tail, .. } = self;
        fill(&mut ReceiveBatch { cursor: *cursor, progress: &mut cursor.progress, tags: tags.table(), tail })
    }

    /// Takes a CQE of this queue: frees its WQE, and returns its tag.
    ///
    /// A message that arrived in the CQE is copied to the posted memory.
    ///
    /// # Errors
    /// As for [`CompletionRing::poll_queue`](super::CompletionRing::poll_queue).
    #[inline(always)]
    pub fn complete(&mut self, entry: Entry<'_>) -> Result<u64, PollError> {
        let counter = entry.wqe_counter();
        if !(Self::is_plain(entry.op_own()) && self.retire(counter)) {
            self.complete_unusual(entry)?;
        }
        Ok(self.tags.get(counter))
    }

    #[inline(always)]
    pub(super) fn is_plain(op_own: OpOwn) -> bool {
        is_receive(op_own.opcode()) && op_own.format() == CqeFormat::PLAIN
    }

    #[cold]
    fn complete_unusual(&mut self, entry: Entry<'_>) -> Result<(), PollError> {
        let counter = entry.wqe_counter();
        if !uses_receive(entry.opcode())
            || entry.cqe_format() == CqeFormat::COMPRESSED
            || !self.retire(counter)
        {
            return Err(PollError::unmatched(&entry));
        }
        entry.failure(self.tags.get(counter))?;
        if let Some(payload) = entry.scattered_room() {
            let wqe = self.cursor.wqe(counter);
            // SAFETY: the segments lie in the WQE's slot, which the adapter only reads.
            let segments = (0..self.cursor.stride / UNIT).map(|index| unsafe { wqe.add(index).read() });
            // SAFETY: the receive was outstanding until now, so its memory is still lent.
            unsafe { scatter::copy(payload.get(..entry.byte_cnt() as usize), segments, entry)? };
        }
        Ok(())
    }

    /// Frees the WQE at `counter` and all before it, if it is outstanding.
    #[inline(always)]
    pub(super) fn retire(&mut self, counter: u16) -> bool {
        let is_outstanding = counter.wrapping_sub(self.tail) < self.cursor.head().wrapping_sub(self.tail);
        if is_outstanding {
            self.tail = counter.wrapping_add(1);
        }
        is_outstanding
    }

    #[inline(always)]
    pub(super) fn tags(&mut self) -> &mut Tags {
        &mut self.tags
    }

    /// Forgets all WQEs and zeroes the record, as a queue needs that has been moved to the reset state.
    ///
    /// # Safety
    /// The adapter is not using the ring.
    pub unsafe fn reset(&mut self) {
        self.tail = 0;
        self.cursor.reset();
        self.cursor.publish();
    }

    /// The free slots.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.tail)
    }

    /// The count of receives posted so far, which wraps.
    #[inline(always)]
    pub fn next_index(&self) -> u16 {
        self.cursor.head()
    }

    /// Where the ring and its doorbell record are.
    pub fn parts(&self) -> ReceiveRingParts {
        ReceiveRingParts {
            ring: NonNull::new(self.cursor.wqe(0).cast()).unwrap_or(NonNull::dangling()),
            slots: self.cursor.slots.into(),
            stride: self.cursor.stride,
            record: self.cursor.record.map_or(NonNull::dangling(), |record| record.address().cast()),
        }
    }
}

/// Whether a CQE reports a message that has arrived.
#[inline(always)]
pub(crate) fn is_receive(opcode: CqeOpcode) -> bool {
    (CqeOpcode::RESP_WR_IMM..=CqeOpcode::RESP_SEND_INV).contains(&opcode)
}

/// Whether a CQE ends a receive, with a message or an error.
pub(crate) fn uses_receive(opcode: CqeOpcode) -> bool {
    is_receive(opcode) || opcode == CqeOpcode::RESP_ERR
}

/// Receives that are handed to the adapter together. See [`ReceiveRing::batch`].
#[derive(Debug)]
pub struct ReceiveBatch<'ring> {
    cursor: ReceiveCursor,
    /// The ring's own, which catches up with the cursor at the end.
    progress: &'ring mut Progress,
    tags: TagTable<'ring>,
    tail: &'ring u16,
}

impl Drop for ReceiveBatch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.progress = self.cursor.progress;
        self.cursor.publish();
    }
}

impl ReceiveBatch<'_> {
    /// Writes a receive into one range of memory.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if no slot is free.
    ///
    /// # Safety
    /// See [lending memory](super::SendRing#lending-memory).
    #[inline(always)]
    pub unsafe fn push(&mut self, tag: u64, sge: Sge) -> Result<(), PostError> {
        let slot = self.cursor.write(sge, || *self.tail)?;
        // SAFETY: there is a tag for each slot.
        unsafe { self.tags.set(slot, tag) };
        self.cursor.advance();
        Ok(())
    }

    /// Writes a receive that is scattered over `sges`.
    ///
    /// # Errors
    /// As for [`push`](Self::push); [`WqeTooLarge`](PostError::WqeTooLarge) also if there are more entries than a slot
    /// holds.
    ///
    /// # Safety
    /// See [lending memory](super::SendRing#lending-memory).
    #[inline]
    pub unsafe fn push_list(&mut self, tag: u64, sges: &[Sge]) -> Result<(), PostError> {
        let slot = self.cursor.write_list(sges, *self.tail)?;
        // SAFETY: there is a tag for each slot.
        unsafe { self.tags.set(slot, tag) };
        self.cursor.advance();
        Ok(())
    }

    /// The free slots.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(*self.tail)
    }
}
