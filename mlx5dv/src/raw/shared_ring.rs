//! A shared receive queue's ring.

use prm_layouts::values::CqeFormat;

use super::shared_cursor::SharedCursor;
use super::{Entry, PollError, PostError, ReceiveRingParts, scatter, uses_receive};
use crate::backend::Owner;
use crate::error::Result;
use crate::memory::Sge;

/// Writes WQEs to a shared receive queue that is a linked list. They complete in any order, on the completion queues of
/// the queue pairs and DC targets that share it.
///
/// A slot is free again once its CQE has been passed to [`complete`](Self::complete). A queue pair or target that is
/// dropped or reset leaves a CQE for each receive that it had taken, so poll those too.
///
/// Posting is `unsafe` for the same reasons as [on a send ring](super::SendRing#lending-memory).
#[doc(alias = "mlx5dv_srq")]
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct SharedRing {
    cursor: SharedCursor,
    /// Of the WQEs that are outstanding.
    tags: Box<[Option<u64>]>,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone writes to its memory, and may do so from any thread.
unsafe impl Send for SharedRing {}

impl SharedRing {
    /// Drives an unused shared queue, however it was created, and links its WQEs. The stride includes each WQE's header
    /// of 16 bytes, and one slot always stays free.
    ///
    /// # Errors
    /// `InvalidInput` if a size or an alignment is not as [`ReceiveRingParts`] says, or the stride is under 32.
    ///
    /// # Safety
    /// The ring and record stay valid for as long as the result lives, and nothing else writes to the ring or
    /// the record's first word.
    pub unsafe fn from_raw_parts(parts: ReceiveRingParts) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        Ok(Self::new(unsafe { SharedCursor::new(parts)? }, None))
    }

    pub(super) fn new(cursor: SharedCursor, owner: Option<Owner>) -> Self {
        Self { tags: vec![None; cursor.parts().slots as usize].into(), cursor, _owner: owner }
    }

    /// Posts one receive.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if no slot is free.
    ///
    /// # Safety
    /// See [lending memory](super::SendRing#lending-memory).
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline]
    pub unsafe fn post(&mut self, tag: u64, sge: Sge) -> Result<(), PostError> {
        // SAFETY: the caller makes the same promises.
        self.batch(|batch| unsafe { batch.push(tag, sge) })
    }

    /// Posts all that `fill` pushes with one store to the doorbell record, even if it returns an error or panics.
    #[inline]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SharedBatch<'_>) -> R) -> R {
        fill(&mut SharedBatch(self))
    }

    /// Takes a receive's CQE of any queue that shares this ring: frees its WQE, and returns its tag.
    ///
    /// A message that arrived in the CQE is copied to the posted memory.
    ///
    /// # Errors
    /// As for [`CompletionRing::poll_queue`](super::CompletionRing::poll_queue).
    #[inline]
    pub fn complete(&mut self, entry: Entry<'_>) -> Result<u64, PollError> {
        let index = entry.wqe_counter();
        let is_ours = uses_receive(entry.opcode()) && entry.cqe_format() != CqeFormat::COMPRESSED;
        let tag = self.tags.get_mut(usize::from(index)).filter(|_| is_ours).and_then(Option::take);
        let tag = tag.ok_or_else(|| PollError::unmatched(&entry))?;
        self.cursor.give_back(index);
        entry.failure(tag)?;
        if let Some(payload) = entry.scattered_room() {
            let payload = payload.get(..entry.byte_cnt() as usize);
            // SAFETY: the receive was outstanding until now, so its memory is still lent.
            unsafe { scatter::copy(payload, self.cursor.segments(index), entry)? };
        }
        Ok(tag)
    }

    /// The receives that can still be posted.
    #[inline]
    pub fn room(&self) -> usize {
        self.cursor.room()
    }

    /// Where the ring and its doorbell record are.
    pub fn parts(&self) -> ReceiveRingParts {
        self.cursor.parts()
    }
}

/// Receives that are handed to the adapter together. See [`SharedRing::batch`].
#[derive(Debug)]
pub struct SharedBatch<'ring>(&'ring mut SharedRing);

impl Drop for SharedBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.cursor.publish();
    }
}

impl SharedBatch<'_> {
    /// Writes a receive into one range of memory.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if no slot is free.
    ///
    /// # Safety
    /// See [lending memory](super::SendRing#lending-memory).
    #[inline]
    pub unsafe fn push(&mut self, tag: u64, sge: Sge) -> Result<(), PostError> {
        // SAFETY: the caller makes the same promises.
        unsafe { self.push_list(tag, &[sge]) }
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
        let index = self.0.cursor.write(sges.iter().filter(|sge| !sge.is_empty()).map(Sge::segment))?;
        self.0.tags[usize::from(index)] = Some(tag);
        Ok(())
    }

    /// The receives that can still be pushed.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.room()
    }
}
