//! The batches that a safe send queue has posted, and the memory that it holds for them.

use std::collections::VecDeque;

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Qpn;
use prm_layouts::values::CqeOpcode;

use super::holds::{Holds, Mark};
use crate::raw::{Entry, PollError, SendRing};
use crate::request::writer::UNITS_PER_BLOCK;

#[derive(Clone, Copy, Debug)]
struct Batch {
    /// Its last WQE, which alone is signalled.
    counter: u16,
    /// Where its memory ends.
    end: Mark,
}

/// Batches complete in order and once each, so a CQE must name the oldest.
#[derive(Debug)]
pub(super) struct InFlight {
    sqn: Qpn,
    batches: VecDeque<Batch>,
    /// What is left in it when this is dropped is leaked.
    pub(super) holds: Holds,
    /// The counter of the last CQE, if that named another batch than the oldest.
    suspect_counter: Option<u16>,
}

impl InFlight {
    pub(super) fn new(sqn: Qpn, blocks: usize) -> Self {
        // A batch takes a block of the ring at least, and a piece a unit.
        let (batches, holds) = (VecDeque::with_capacity(blocks), Holds::new(blocks * UNITS_PER_BLOCK));
        Self { sqn, batches, holds, suspect_counter: None }
    }

    /// Ends the batch whose last WQE has this counter.
    #[inline(always)]
    pub(super) fn end_batch(&mut self, counter: u16) {
        self.batches.push_back(Batch { counter, end: self.holds.mark() });
    }

    /// Takes a CQE of the queue, and frees what has surely completed.
    #[inline]
    pub(super) fn complete(&mut self, ring: &mut SendRing, entry: Entry<'_>) -> Result<(), PollError> {
        let is_oldest = self.batches.front().is_some_and(|batch| batch.counter == entry.wqe_counter());
        if !(is_oldest && self.is_success(&entry)) {
            return self.complete_unusual(ring, entry);
        }
        self.suspect_counter = None;
        self.release_oldest(ring);
        Ok(())
    }

    #[inline(always)]
    fn is_success(&self, cqe: &Cqe) -> bool {
        cqe.opcode() == CqeOpcode::REQ && cqe.qpn() == self.sqn
    }

    /// A CQE that names a later batch is false, or follows a lost one. Only the next CQE can tell which: trusting this
    /// one would free memory that the adapter has yet to read.
    #[cold]
    fn complete_unusual(&mut self, ring: &mut SendRing, entry: Entry<'_>) -> Result<(), PollError> {
        if entry.as_error().is_some() {
            // Any WQE can fail, signalled or not.
            return ring.complete(entry).map(drop);
        }
        if let Some(place) = self.confirmed(&entry) {
            self.suspect_counter = None;
            (0..=place).for_each(|_| self.release_oldest(ring));
            return Ok(());
        }
        // Whatever it says, one more batch has completed.
        self.suspect_counter = Some(entry.wqe_counter());
        self.release_oldest(ring);
        Err(PollError::Unexpected(*entry))
    }

    /// The place of the batch that `cqe` names, if that is the one after the batch that the last CQE named.
    fn confirmed(&self, cqe: &Cqe) -> Option<usize> {
        let place = 1 + self.batches.iter().position(|batch| Some(batch.counter) == self.suspect_counter)?;
        (self.batches.get(place)?.counter == cqe.wqe_counter() && self.is_success(cqe)).then_some(place)
    }

    /// Whether the suspect CQE named the newest batch. If it was right, no further CQE will come to confirm it.
    pub(super) fn awaits_confirmation(&self) -> bool {
        self.suspect_counter.is_some()
            && self.suspect_counter == self.batches.back().map(|batch| batch.counter)
    }

    #[inline]
    fn release_oldest(&mut self, ring: &mut SendRing) {
        if let Some(Batch { counter, end }) = self.batches.pop_front() {
            ring.retire(counter);
            self.holds.release(end);
        }
    }

    /// Drops all memory, which the adapter must be done with.
    pub(super) fn clear(&mut self) {
        self.batches.clear();
        self.holds.release(self.holds.mark());
        self.suspect_counter = None;
    }
}
