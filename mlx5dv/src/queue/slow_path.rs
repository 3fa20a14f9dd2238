//! The CQEs that [polling](CompletionQueue::poll) has no fast path for: errors, failed signature checks, those of
//! queues that are gone, and invalid ones.

use prm_layouts::cqe::{Cqe, ErrorCqe};
use prm_layouts::values::{CqeFormat, CqeOpcode, CqeSyndrome};

use super::gaps::{self, Preceding};
use super::members::Side;
use super::slot::{Finished, Signal};
use super::{Completion, CompletionQueue, CqError};
use crate::error::CompletionError;
use crate::memory::SignedKeys;
use crate::raw::uses_receive;

impl CompletionQueue {
    /// Takes one step with the next CQE: completes one request, or consumes the CQE, or both.
    #[cold]
    pub(super) fn poll_slow_path(&mut self) -> Result<Option<Completion>, CqError> {
        let Some(cqe) = self.ring.peek().map(|entry| *entry) else { return Ok(None) };
        if cqe.as_signature_error().is_some_and(|error| SignedKeys::report(self.device(), error)) {
            self.ring.consume_one();
            return Ok(None);
        }
        let Some(member) = self.members.of(&cqe) else { return Err(self.discard(cqe)) };
        let is_plain = cqe.cqe_format() == CqeFormat::PLAIN
            || member.is_message(cqe.op_own())
            || cqe.as_error().is_some();
        if let Some(poller) = member.shared.as_ref().filter(|_| uses_receive(cqe.opcode())) {
            let receive = poller.taker().take_if(cqe.wqe_counter(), |_| true);
            self.ring.consume_one();
            return Err(receive.map_or(CqError::Unexpected(cqe), |receive| failure(cqe, None, receive)));
        }
        if member.drop_state.is_dropped() {
            self.ring.consume_one();
            return Ok(None);
        }
        let (place, side) = (self.ring.consumed(), Side::of(cqe.opcode()).filter(|_| is_plain));
        let Some(in_flight) = side.and_then(|side| member.in_flight(side)) else {
            return Err(self.discard(cqe));
        };
        let known = self.classified.filter(|&(at, _)| at == place).map(|(_, before)| before);
        let Some(before) = known.or_else(|| gaps::classify(&cqe, in_flight)) else {
            return Err(self.discard(cqe));
        };
        // SAFETY: a CQE that is trusted covers the oldest request.
        let Some((oldest, mut request)) = (unsafe { in_flight.take_oldest() }) else {
            return Err(self.discard(cqe));
        };
        self.classified = Some((place, before));
        let is_named = oldest == cqe.wqe_counter();
        if is_named {
            self.ring.consume_one();
        }
        if request.posted.signal == Signal::Leading {
            let mut first = in_flight.leading_error();
            *first = first.or(cqe.as_error().copied().filter(|_| is_named));
            return Ok(None);
        }
        let leading_error = in_flight.leading_error().take();
        match before {
            _ if request.posted.signal == Signal::DrainNop => Ok(None),
            _ if is_named => Err(failure(cqe, leading_error, request)),
            // A later success shows that a send has succeeded. It says nothing of a message, and nor does a flush.
            Preceding::Unreported if cqe.opcode() != CqeOpcode::REQ => {
                Err(CqError::unreported(cqe.qpn(), request))
            }
            Preceding::Unreported | Preceding::Unsignalled => {
                // A flush also follows a failure whose CQE was lost, and a key must then keep its old memory.
                if cqe.as_error().is_none_or(|error| error.syndrome() != CqeSyndrome::WR_FLUSH_ERR) {
                    request.held.succeed();
                } else {
                    request.held.leave_in_doubt();
                }
                let mut cqe = cqe;
                cqe.set_op_own(cqe.op_own().with_opcode(CqeOpcode::REQ));
                Ok(Some(Completion::new(request, &cqe, 0, self.atomics)))
            }
        }
    }

    fn discard(&mut self, cqe: Cqe) -> CqError {
        self.ring.consume_one();
        gaps::note_discarded(&cqe, &self.members);
        CqError::Unexpected(cqe)
    }
}

/// The error for the request that `cqe` names. A success CQE gets here only with a wrong length or format.
fn failure(cqe: Cqe, leading_error: Option<ErrorCqe>, request: Finished) -> CqError {
    let Some(error) = leading_error.or(cqe.as_error().copied()) else { return CqError::Unexpected(cqe) };
    let (buffer, parts) = request.held.into_returned();
    CqError::Failed { error: CompletionError { cqe: error, tag: request.tag }, buffer, parts }
}
