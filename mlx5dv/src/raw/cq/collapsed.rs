//! Polls a collapsed completion queue.

use prm_layouts::cqe::{Cqe, Trailer};
use prm_layouts::values::CqeOpcode;

use super::Cq;
use super::builder::Poller;
use crate::error::CompletionError;
use crate::mmio::barrier;
use crate::raw::completion_ring::{copy_of, mark_unwritten, trailer_of};
use crate::raw::{CompletionRingParts, CqMode, PollError, SendRing};

/// Reads a [collapsed](super::CqBuilder::collapsed) queue, whose one slot says how far its send queue has come.
///
/// The adapter may rewrite the slot at any time. A success is therefore read from its last eight bytes alone, which
/// are one load. A [signature error](PollError::Signature) is lost if another CQE follows it before a poll.
#[doc(alias("cc", "use_first_only"))]
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct CollapsedSlot {
    cqe: *mut Cqe,
    /// The end of the last CQE that was taken.
    taken: Option<Trailer>,
    /// Whether a failure has been reported, after which every request is flushed.
    has_failed: bool,
    _cq: Cq,
}

// SAFETY: this alone reads and marks the slot, and may do so from any thread.
unsafe impl Send for CollapsedSlot {}

impl Poller for CollapsedSlot {
    const MODE: CqMode = CqMode::Collapsed;

    unsafe fn new(parts: CompletionRingParts, cq: Cq) -> Self {
        Self { cqe: parts.cqe_at(0), taken: None, has_failed: false, _cq: cq }
    }
}

impl CollapsedSlot {
    /// The tag of the latest request of `ring` that has completed, if that is news. All before it have succeeded too,
    /// and their blocks are free.
    ///
    /// # Errors
    /// A request that an error names has ended, and so have all before it.
    /// - [`Failed`](PollError::Failed): those before a first failure have succeeded, and those after it are flushed.
    /// - [`Overwritten`](PollError::Overwritten): the first failure to be seen is a flush, so its cause is lost.
    /// - [`Unexpected`](PollError::Unexpected): the CQE matches no outstanding request of `ring`, and nothing has ended.
    #[inline]
    pub fn poll_queue(&mut self, ring: &mut SendRing) -> Result<Option<u64>, PollError> {
        let trailer = self.trailer();
        if trailer.op_own().opcode() == CqeOpcode::INVALID || self.taken == Some(trailer) {
            return Ok(None);
        }
        barrier::from_device();
        if !(SendRing::is_plain(trailer.op_own()) && retire(ring, trailer)) {
            return self.take_unusual(ring, trailer).map_or(Ok(None), Err);
        }
        self.taken = Some(trailer);
        Ok(Some(ring.tags().get(trailer.wqe_counter())))
    }

    /// `None` if the adapter has rewritten the slot meanwhile.
    #[cold]
    fn take_unusual(&mut self, ring: &mut SendRing, trailer: Trailer) -> Option<PollError> {
        // SAFETY: the queue keeps the slot.
        let cqe = unsafe { copy_of(self.cqe) };
        barrier::from_device();
        if self.trailer() != trailer {
            return None;
        }
        self.taken = Some(trailer);
        let Some(&failure) =
            cqe.as_error().filter(|_| cqe.opcode() == CqeOpcode::REQ_ERR && retire(ring, trailer))
        else {
            return Some(PollError::unmatched(&cqe));
        };
        let error = CompletionError { cqe: failure, tag: ring.tags().get(trailer.wqe_counter()) };
        let is_first = !std::mem::replace(&mut self.has_failed, true);
        Some(if is_first && error.is_flush() { PollError::Overwritten(error) } else { error.into() })
    }

    #[inline]
    fn trailer(&self) -> Trailer {
        // SAFETY: the queue keeps the slot.
        unsafe { trailer_of(self.cqe) }
    }

    /// Discards the CQE, as a queue needs whose queue pair has been [reset](crate::raw::Qp::reset).
    ///
    /// # Safety
    /// The adapter is not using the queue.
    pub unsafe fn reset(&mut self) {
        (self.taken, self.has_failed) = (None, false);
        // SAFETY: the queue keeps the slot.
        unsafe { mark_unwritten(self.cqe) };
    }
}

/// Frees the WQE that a CQE names and all before it, if it is one of the ring's and outstanding.
#[inline]
fn retire(ring: &mut SendRing, trailer: Trailer) -> bool {
    trailer.qpn() == ring.qpn() && ring.retire(trailer.wqe_counter())
}
