//! A responder: it takes requests in order, exactly once, and queues their replies. On UC it drops what it cannot
//! take, and never replies.

mod atomic;
mod execute;
mod reply;

use std::collections::VecDeque;

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::{Cqn, MemoryKey, Qpn};
use prm_layouts::values::{CqeOpcode, CqeSyndrome, EventType};

use self::atomic::Original;
use self::execute::Rejection;
use self::reply::Reply;
use super::page_fault::{PageFault, Resume};
use super::target::{Receives, Target};
use super::{Context, Peer};
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::limits;
use crate::device::memory::access::{Access, KeyedAddress, Scope};
use crate::device::queues::cq::error_cqe;
use crate::device::queues::receive_ring::Receive;
use crate::device::wqe::LIST_TOO_SHORT;
use crate::wire::packet::{AckSyndrome, Extra, Operation, Packet, Part, Psn, Remote, Route, Service};

/// The message whose first packet has come and whose last has not.
#[derive(Clone, Copy, Debug)]
enum Incoming {
    Send { first: Psn, received: usize },
    Write { remote: Remote, received: usize },
}

/// The state of one stream of requests.
#[derive(Debug, Default)]
pub(super) struct Responder {
    peer: Peer,
    expected: Psn,
    /// How many messages have completed.
    messages: u32,
    incoming: Option<Incoming>,
    receive: Receive,
    /// Whether `receive` has been taken and not completed.
    holds_receive: bool,
    /// After a NAK that asks for a retry, the PSN of the last packet that was not the expected one.
    last_out_of_order: Option<Psn>,
    /// The NAK that ended the stream.
    refused: Option<AckSyndrome>,
    replies: VecDeque<(Psn, Reply)>,
    page_fault: PageFault,
    /// Whether the first of `replies` waits for a page.
    stalled: bool,
    /// The latest atomics' results, so that a repeated request is answered and not applied again.
    results: VecDeque<(Psn, Original)>,
}

/// The stream has ended in error. It holds the event to raise if no completion has reported the error.
pub(super) type Failure = Option<EventType>;

/// Fills in what a receive completion says of the message whose last packet this is.
pub(super) fn describe(cqe: &mut Cqe, packet: &Packet, source: u32, length: usize) {
    let (opcode, word) = match packet.header.operation {
        Operation::Write(_, _, Extra::Immediate(value)) => (CqeOpcode::RESP_WR_IMM, value),
        Operation::Send(_, Extra::Immediate(value)) => (CqeOpcode::RESP_SEND_IMM, value),
        Operation::Send(_, Extra::Invalidate(key)) => (CqeOpcode::RESP_SEND_INV, key),
        _ => (CqeOpcode::RESP_SEND, 0),
    };
    cqe.set_op_own(OpOwn::new().with_opcode(opcode).with_solicited(packet.header.solicited));
    cqe.set_imm_inval_pkey(word).set_byte_cnt(length as u32);
    cqe.set_src_qpn(Qpn::new(source).unwrap_or_default()).set_slid(packet.route.from.lid);
}

fn keyed(scope: Scope, access: Access, remote: Remote, offset: usize) -> KeyedAddress {
    let address = remote.address.wrapping_add(offset as u64);
    KeyedAddress { scope, access, key: MemoryKey::new(remote.key), address }
}

impl Responder {
    pub(super) fn new(peer: Peer, expected: Psn) -> Self {
        Self { peer, expected, ..Self::default() }
    }

    pub(super) fn reroute(&mut self, route: Route) {
        self.peer.route = route;
    }

    /// Whether a SEND has taken a receive, and its last packet has not come.
    pub(super) fn is_in_send(&self) -> bool {
        self.holds_receive
    }

    pub(super) fn is_idle(&self) -> bool {
        self.incoming.is_none() && self.replies.is_empty()
    }

    /// Says whether the driver's answer is to this responder's page fault.
    pub(super) fn resume(&mut self, resume: Resume) -> bool {
        let is_own = self.page_fault.resume(resume);
        self.stalled &= !is_own;
        is_own
    }

    /// The PSN that the next request must have.
    pub(super) fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// The receive WQE that was taken last.
    pub(super) fn receive(&self) -> &Receive {
        &self.receive
    }

    fn is_reliable(&self) -> bool {
        self.peer.service != Service::UnreliableConnected
    }

    /// Lets go of the receive that is held, and gives its completion queue and the start of its completion.
    pub(super) fn release_receive(&mut self, cx: &mut Context, target: &Target) -> Option<(Cqn, Cqe)> {
        self.holds_receive = false;
        target
            .completion_of(cx.srqs, &self.receive)
            .inspect(|&(cqn, _)| _ = cx.data.report_signature_errors(self.receive.scope, cqn))
    }

    /// Completes the receive that is held with an error.
    fn complete_in_error(&mut self, cx: &mut Context, target: &Target, fault: Fault) {
        cx.count(target.counter_set, QueueCounter::ResponderErrors);
        if let Some((cqn, cqe)) = self.release_receive(cx, target) {
            cx.data.complete(self.receive.scope, cqn, error_cqe(cqe, CqeOpcode::RESP_ERR, fault));
        }
    }

    /// A message that has lost a packet is dropped whole, and leaves its receive to the next. Only a receive that is
    /// at fault fails the queue pair.
    fn receive_unreliable(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
    ) -> Result<(), Failure> {
        use Operation::{Send, Write};
        let is_first = matches!(
            packet.header.operation,
            Send(Part { first: true, .. }, _) | Write(Part { first: true, .. }, ..)
        );
        if is_first {
            self.incoming = None;
        }
        let dropped = if !is_first && (packet.header.psn != self.expected || self.incoming.is_none()) {
            "a packet of a UC message that has lost an earlier one"
        } else {
            match self.execute(cx, target, packet) {
                Ok(()) => return Ok(()),
                Err(Rejection::Receive(fault)) => {
                    return Err(self.fail_receive(cx, target, fault, EventType::WQ_CATAS_ERROR));
                }
                Err(Rejection::NotReady) => "a UC message, as no receive is posted",
                Err(Rejection::Invalid(reason) | Rejection::Denied(reason)) => reason,
            }
        };
        self.incoming = None;
        cx.data.note_drop(target.scope.queue, dropped);
        Ok(())
    }

    pub(super) fn receive_request(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
    ) -> Result<(), Failure> {
        if !self.is_reliable() {
            return self.receive_unreliable(cx, target, packet);
        }
        if packet.header.psn != self.expected || self.refused.is_some() {
            self.answer_out_of_order(cx, target, packet);
            return Ok(());
        }
        self.last_out_of_order = None;
        let (syndrome, fault, event) = match self.execute(cx, target, packet) {
            Ok(()) => return Ok(()),
            Err(Rejection::NotReady) => {
                self.request_retry(AckSyndrome::RnrNak(target.rnr_timer), packet.header.psn);
                return Ok(());
            }
            Err(Rejection::Invalid(reason)) => {
                let fault = Fault::new(CqeSyndrome::REMOTE_INVAL_REQ_ERR, reason);
                (AckSyndrome::InvalidRequest, fault, EventType::WQ_INVAL_REQ_ERROR)
            }
            Err(Rejection::Denied(reason)) => (
                AckSyndrome::AccessError,
                Fault::new(CqeSyndrome::LOCAL_ACCESS_ERR, reason),
                EventType::WQ_ACCESS_ERROR,
            ),
            Err(Rejection::Receive(fault)) if fault == LIST_TOO_SHORT => {
                (AckSyndrome::InvalidRequest, fault, EventType::WQ_CATAS_ERROR)
            }
            Err(Rejection::Receive(fault)) => (AckSyndrome::OperationError, fault, EventType::WQ_CATAS_ERROR),
        };
        self.refuse(syndrome);
        Err(self.fail_receive(cx, target, fault, event))
    }

    /// Reports a fault in the completion of the receive that is held, or else leaves it to `event`.
    pub(super) fn fail_receive(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        fault: Fault,
        event: EventType,
    ) -> Failure {
        cx.data.report_signature_errors(target.scope, target.cqn);
        cx.data.note_fault(target.scope.queue, fault);
        cx.count(target.counter_set, QueueCounter::of_responder(fault.syndrome));
        target.failure = Some(fault.reason);
        if !self.holds_receive {
            return Some(event);
        }
        self.complete_in_error(cx, target, fault);
        None
    }

    /// Takes the next receive WQE for a packet of `service`, unless one is held, and says whether there is one.
    pub(super) fn take_receive(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        service: Service,
    ) -> Result<bool, Fault> {
        self.holds_receive = match (&mut target.receives, service) {
            _ if self.holds_receive => true,
            (Receives::Own(ring), _) => cx.data.take_receive(ring, &mut self.receive)?,
            (&mut Receives::Shared(srq), _) | (Receives::Xrc { .. }, Service::Extended { srq }) => {
                cx.srqs.take(&mut cx.data, srq, &mut self.receive)?
            }
            _ => false,
        };
        Ok(self.holds_receive)
    }

    /// Gives up the SEND that is under way, and expects it again from its first packet.
    pub(super) fn abort_send(&mut self, cx: &mut Context, target: &Target) {
        const SILENT: Fault = Fault::new(
            CqeSyndrome::REMOTE_ABORTED_ERR,
            "the DC initiator fell silent in the middle of a SEND",
        );
        // A receive is also held by a packet that waits for a page. That packet is then still the next.
        if let Some(Incoming::Send { first, .. }) = self.incoming {
            (self.incoming, self.expected, self.last_out_of_order) = (None, first, None);
        }
        cx.data.note_fault(target.scope.queue, SILENT);
        self.complete_in_error(cx, target, SILENT);
    }

    /// Completes as flushed the receive that is held, and all that are posted to a ring of the target's own.
    pub(super) fn flush_receives(&mut self, cx: &mut Context, target: &mut Target) {
        self.incoming = None;
        let owns_ring = matches!(target.receives, Receives::Own(_));
        // The bound keeps a driver that posts as fast as we flush from holding us here.
        for _ in 0..=1 << limits::LOG_MAX_RING {
            if !(self.holds_receive
                || owns_ring && self.take_receive(cx, target, self.peer.service) == Ok(true))
            {
                break;
            }
            cx.count(target.counter_set, QueueCounter::ResponderFlushes);
            self.complete_in_error(cx, target, target.flushed());
        }
    }
}
