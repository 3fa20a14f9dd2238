//! Polls a completion queue that ignores overrun.

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::values::CqeOpcode;

use super::Cq;
use super::builder::Poller;
use crate::mmio::barrier;
use crate::raw::completion_ring::{copy_of, mark_unwritten, op_own_of};
use crate::raw::polled::Polled;
use crate::raw::{CompletionRingParts, CqMode, Entry, PollError};

/// Reads a queue that [ignores overrun](super::CqBuilder::ignore_overrun), and notices when the adapter has caught up
/// with it.
///
/// The owner bit cannot tell that: after one lap the ring looks empty, and after two it looks new. So each CQE is
/// copied out and its slot marked as unwritten. The adapter must write the slot before it in order to reach it again,
/// so the copy is sound if that one still has its mark. This costs a store and a fence for each CQE.
///
/// Up to [`capacity`](Self::capacity) CQEs can wait. With more, this and every later poll fails as
/// [`Lapped`](PollError::Lapped).
#[doc(alias("oi", "IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN"))]
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct OverrunRing {
    parts: CompletionRingParts,
    consumed: u32,
    is_lapped: bool,
    _cq: Cq,
}

// SAFETY: the ring alone reads and marks its memory, and may do so from any thread.
unsafe impl Send for OverrunRing {}

impl Poller for OverrunRing {
    const MODE: CqMode = CqMode::IgnoresOverrun;

    unsafe fn new(parts: CompletionRingParts, cq: Cq) -> Self {
        Self { parts, consumed: 0, is_lapped: false, _cq: cq }
    }
}

impl OverrunRing {
    /// Like [`CompletionRing::poll_queue`](crate::raw::CompletionRing::poll_queue).
    ///
    /// # Errors
    /// As for that; [`Lapped`](PollError::Lapped) also if more CQEs have waited than the ring holds.
    #[inline]
    pub fn poll_queue<Q: Polled>(
        &mut self,
        queue: &mut Q,
        max: usize,
        mut visit: impl FnMut(u64, &Cqe),
    ) -> Result<usize, PollError> {
        let mut copy = [Cqe::default(); 2];
        for count in 0..max {
            // An error ends the call, so it waits for one that has no count to report.
            if count > 0 && !queue.is_plain(self.op_own_at(self.consumed)) {
                return Ok(count);
            }
            let Some(entry) = self.take(&mut copy) else { return self.outcome(count) };
            visit(queue.complete(entry)?, &entry);
        }
        Ok(max)
    }

    /// Like [`CompletionRing::poll`](crate::raw::CompletionRing::poll).
    ///
    /// # Errors
    /// [`Lapped`](PollError::Lapped) if more CQEs have waited than the ring holds.
    #[inline]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Entry<'_>)) -> Result<usize, PollError> {
        let mut copy = [Cqe::default(); 2];
        for count in 0..max {
            let Some(entry) = self.take(&mut copy) else { return self.outcome(count) };
            visit(entry);
        }
        Ok(max)
    }

    /// What a poll returns that has found nothing more after `count` CQEs.
    fn outcome(&self, count: usize) -> Result<usize, PollError> {
        if self.is_lapped && count == 0 { Err(PollError::Lapped) } else { Ok(count) }
    }

    /// Consumes the next CQE, if there is one and the adapter cannot have overwritten it.
    #[inline]
    fn take<'copy>(&mut self, copy: &'copy mut [Cqe; 2]) -> Option<Entry<'copy>> {
        if self.is_lapped || !self.is_written(self.consumed) {
            return None;
        }
        barrier::from_device();
        let cqe = self.cqe_at(self.consumed);
        // SAFETY: both halves lie in the slot. What the adapter may be writing meanwhile is not believed.
        unsafe {
            copy[1] = copy_of(cqe);
            if self.parts.stride > size_of::<Cqe>() {
                copy[0] = copy_of(cqe.sub(1));
            }
            barrier::from_device();
            mark_unwritten(cqe);
        }
        // The check must cover the mark too, which might otherwise erase a CQE of the next lap.
        barrier::full();
        self.is_lapped = self.is_written(self.consumed.wrapping_sub(1));
        if self.is_lapped {
            return None;
        }
        self.consumed = self.consumed.wrapping_add(1);
        Some(Entry::of_copy(copy, self.parts.stride))
    }

    fn cqe_at(&self, index: u32) -> *mut Cqe {
        self.parts.cqe_at(index & (self.parts.slots - 1))
    }

    fn op_own_at(&self, index: u32) -> OpOwn {
        // SAFETY: the CQE lies in the ring, which the queue keeps.
        unsafe { op_own_of(self.cqe_at(index)) }
    }

    fn is_written(&self, index: u32) -> bool {
        self.op_own_at(index).opcode() != CqeOpcode::INVALID
    }

    /// The most CQEs that can wait: one less than the ring has slots.
    pub fn capacity(&self) -> usize {
        self.parts.slots as usize - 1
    }

    /// The count of CQEs consumed so far, which wraps.
    pub fn consumed(&self) -> u32 {
        self.consumed
    }
}
