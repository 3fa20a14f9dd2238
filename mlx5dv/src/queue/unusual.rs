//! The CQEs that [polling](CompletionQueue::poll) has no fast path for: errors, those of queues that are gone, and
//! those that make no sense.

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeFormat, CqeOpcode};

use super::gaps::{self, Before};
use super::lane::{Lane, Side, Signal, Slot};
use super::poll::take;
use super::{Completion, CompletionQueue, CqError};
use crate::error::CompletionError;
use crate::raw::uses_receive;

impl CompletionQueue {
    /// Takes one step with the next CQE: completes one request, or consumes the CQE, or both.
    #[cold]
    pub(super) fn take_unusual(&mut self) -> Result<Option<Completion>, CqError> {
        let Some(cqe) = self.ring.peek().map(|entry| *entry) else { return Ok(None) };
        let Some(member) = self.members.of(&cqe) else { return Err(self.discard(cqe)) };
        let is_plain = cqe.cqe_format() == CqeFormat::PLAIN || cqe.as_error().is_some();
        if let Some(lane) = member.shared.as_ref().filter(|_| uses_receive(cqe.opcode())) {
            let receive = lane.take_if(cqe.wqe_counter(), |_| true);
            self.ring.consume_one();
            return Err(receive.map_or(CqError::Unexpected(cqe), |(tag, buffer)| {
                failure(cqe, Slot { tag, buffer, ..Slot::default() })
            }));
        }
        if member.presence.is_dropped() {
            self.ring.consume_one();
            return Ok(None);
        }
        let (place, side) = (self.ring.consumed(), Side::of(cqe.opcode()).filter(|_| is_plain));
        let lane = if side == Some(Side::Send) { &member.send } else { &member.receive };
        let Some((lane, side)) = lane.as_ref().zip(side) else { return Err(self.discard(cqe)) };
        let known = self.verdict.filter(|&(judged, _)| judged == place).map(|(_, before)| before);
        let Some(before) = known.or_else(|| gaps::judge(&cqe, lane, side)) else {
            return Err(self.discard(cqe));
        };
        // SAFETY: a CQE that is believed covers the oldest request.
        let Some((oldest, slot)) = (unsafe { take_oldest(lane, side) }) else {
            return Err(self.discard(cqe));
        };
        self.verdict = Some((place, before));
        let is_named = oldest == cqe.wqe_counter();
        if is_named {
            self.ring.consume_one();
        }
        match before {
            _ if slot.posted.signal == Signal::Marker => Ok(None),
            _ if is_named => Err(failure(cqe, slot)),
            // A later success shows that a send has succeeded. It says nothing of a message, and nor does a flush.
            Before::Unreported if cqe.opcode() != CqeOpcode::REQ => {
                Err(CqError::Unreported { qpn: cqe.qpn(), tag: slot.tag, buffer: slot.buffer })
            }
            Before::Unreported | Before::Unsignalled => {
                let (Slot { tag, buffer, posted }, mut cqe) = (slot, cqe);
                cqe.set_op_own(cqe.op_own().with_opcode(CqeOpcode::REQ));
                Ok(Some(Completion { tag, buffer, cqe, posted, header_bytes: 0, atomics: self.atomics }))
            }
        }
    }

    fn discard(&mut self, cqe: Cqe) -> CqError {
        self.ring.consume_one();
        gaps::note_discarded(&cqe, &self.members);
        CqError::Unexpected(cqe)
    }
}

/// The end of the request that `cqe` names. If that is no error, it claims a message that the buffer cannot hold.
fn failure(cqe: Cqe, Slot { tag, buffer, .. }: Slot) -> CqError {
    match cqe.as_error() {
        Some(&error) => CqError::Failed { error: CompletionError { cqe: error, tag }, buffer },
        None => CqError::Unexpected(cqe),
    }
}

/// Takes the oldest outstanding request, and gives it with its counter.
///
/// # Safety
/// The caller is the lane's poller, and the adapter is done with that request.
pub(super) unsafe fn take_oldest(lane: &Lane, side: Side) -> Option<(u16, Slot)> {
    let (oldest, _) = Some(lane.outstanding()).filter(|(tail, head)| tail != head)?;
    // SAFETY: the slot is outstanding, and the caller vouches for the rest.
    let slot = unsafe { take(lane.slots().at(oldest)) };
    lane.release(oldest.wrapping_add(slot.posted.step(side)));
    Some((oldest, slot))
}
