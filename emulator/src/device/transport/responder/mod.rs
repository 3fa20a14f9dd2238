//! A responder: it takes requests in order, exactly once, and queues their replies.

mod reply;

use std::collections::VecDeque;

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::values::{AtomicMode, CqeOpcode, CqeSyndrome, EventType, ResponderScatter};

use self::reply::Reply;
use super::target::{Receives, Target};
use super::{Context, Peer, packet_count};
use crate::device::fault::Fault;
use crate::device::limits;
use crate::device::memory::access::Access;
use crate::device::queues::cq::error_cqe;
use crate::device::queues::receive_ring::Receive;
use crate::device::wqe::{LIST_TOO_SHORT, SgList};
use crate::syndrome::require;
use crate::wire::packet::{AckSyndrome, Atomic, Extra, Operation, Packet, Part, Psn, Remote, Service};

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
    /// The latest atomics' results, so that a repeated request is answered and not applied again.
    results: VecDeque<(Psn, u64)>,
}

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug)]
enum Rejection {
    NoReceive,
    Invalid(&'static str),
    Denied(&'static str),
    /// The receive WQE, or its ring, is at fault.
    Receive(Fault),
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

fn denied(fault: Fault) -> Rejection {
    Rejection::Denied(fault.reason)
}

impl Responder {
    pub(super) fn new(peer: Peer, expected: Psn) -> Self {
        Self { peer, expected, ..Self::default() }
    }

    /// Whether a SEND has taken a receive, and its last packet has not come.
    pub(super) fn is_in_send(&self) -> bool {
        self.holds_receive
    }

    pub(super) fn is_idle(&self) -> bool {
        self.incoming.is_none() && !self.has_replies()
    }

    /// The PSN that the next request must have.
    pub(super) fn expected_psn(&self) -> Psn {
        self.expected
    }

    /// The receive WQE that was taken last.
    pub(super) fn receive(&self) -> &Receive {
        &self.receive
    }

    /// Lets go of the receive that is held, and gives the start of its completion.
    pub(super) fn release_receive(&mut self, target: &Target) -> Cqe {
        self.holds_receive = false;
        let mut cqe = target.cqe_template;
        cqe.set_wqe_counter(self.receive.counter);
        cqe
    }

    pub(super) fn receive_request(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
    ) -> Result<(), Failure> {
        if packet.header.psn != self.expected || self.refused.is_some() {
            self.answer_out_of_order(packet, target.mtu);
            return Ok(());
        }
        self.last_out_of_order = None;
        let (syndrome, fault, event) = match self.execute(cx, target, packet) {
            Ok(()) => return Ok(()),
            Err(Rejection::NoReceive) => {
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
        cx.data.note_fault(target.scope.queue, fault);
        target.failure = Some(fault.reason);
        if !self.holds_receive {
            return Some(event);
        }
        cx.data.complete(target.cqn, error_cqe(self.release_receive(target), CqeOpcode::RESP_ERR, fault));
        None
    }

    fn execute(&mut self, cx: &mut Context, target: &mut Target, packet: &Packet) -> Result<(), Rejection> {
        let psn = packet.header.psn;
        let (part, packets) = match packet.header.operation {
            Operation::Send(part, _) | Operation::Write(part, ..) => (part, 1),
            Operation::Read(remote) => (Part::ONLY, packet_count(remote.length as usize, target.mtu)),
            _ => (Part::ONLY, 1),
        };
        let fits =
            if part.last { packet.payload.len() <= target.mtu } else { packet.payload.len() == target.mtu };
        require(
            fits,
            Rejection::Invalid("the packet's size does not fit the MTU; do both ends have the same?"),
        )?;
        match (packet.header.operation, self.incoming) {
            (Operation::Send(Part { first: true, .. }, _), None) => {
                self.execute_send(cx, target, packet, psn, 0)?
            }
            (Operation::Send(Part { first: false, .. }, _), Some(Incoming::Send { first, received })) => {
                self.execute_send(cx, target, packet, first, received)?;
            }
            (Operation::Write(Part { first: true, .. }, remote, _), None) => {
                self.execute_write(cx, target, packet, remote, 0)?;
            }
            (Operation::Write(Part { first: false, .. }, ..), Some(Incoming::Write { remote, received })) => {
                self.execute_write(cx, target, packet, remote, received)?;
            }
            (Operation::Read(remote), None) => self.execute_read(cx, target, psn, remote)?,
            (Operation::Atomic(remote, atomic), None) => {
                self.execute_atomic(cx, target, psn, remote, atomic)?
            }
            _ => return Err(Rejection::Invalid("the packet does not follow from the one before it")),
        }
        self.expected = psn + packets;
        if part.last {
            self.incoming = None;
            self.messages = self.messages.wrapping_add(1);
        }
        if packet.header.ack_request
            && matches!(packet.header.operation, Operation::Send(..) | Operation::Write(..))
        {
            self.acknowledge();
        }
        Ok(())
    }

    /// Takes the next receive WQE, and says whether there was one.
    pub(super) fn take_receive(&mut self, cx: &mut Context, target: &mut Target) -> Result<bool, Fault> {
        self.holds_receive = match &mut target.receives {
            Receives::Own(ring) => ring.take(cx.data.bus(), &mut self.receive)?,
            Receives::Shared(number) => cx.srqs.take(&mut cx.data, *number, &mut self.receive)?,
            Receives::None => false,
        };
        Ok(self.holds_receive)
    }

    fn require_receive(&mut self, cx: &mut Context, target: &mut Target) -> Result<(), Rejection> {
        require(self.take_receive(cx, target).map_err(Rejection::Receive)?, Rejection::NoReceive)
    }

    fn complete_receive(
        &mut self,
        cx: &mut Context,
        target: &Target,
        packet: &Packet,
        length: usize,
        data: &[u8],
    ) {
        let source = match packet.header.service {
            Service::Dynamic(session) => session.initiator,
            _ => self.peer.destination,
        };
        let mut cqe = self.release_receive(target);
        describe(&mut cqe, packet, source, length);
        cx.data.complete_with_data(target.cqn, cqe, data);
    }

    fn execute_send(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
        first: Psn,
        offset: usize,
    ) -> Result<(), Rejection> {
        let Operation::Send(part, extra) = packet.header.operation else { return Ok(()) };
        if part.first {
            self.require_receive(cx, target)?;
        }
        let (data, receive) = (&packet.payload[..], &self.receive);
        let room = match target.scatter {
            ResponderScatter::UP_TO_32B => Cqe::INLINE_BYTES,
            ResponderScatter::UP_TO_64B => cx.data.cq_inline_room(target.cqn),
            _ => 0,
        };
        let in_cqe = part == Part::ONLY && data.len() <= room;
        let stored = if in_cqe {
            SgList::new(&receive.list).cover(0, data.len(), |_, _| Ok(()))
        } else {
            cx.data.scatter(receive.scope, &receive.list, offset, data)
        };
        stored.map_err(Rejection::Receive)?;
        let received = offset + data.len();
        self.incoming = Some(Incoming::Send { first, received });
        if let Extra::Invalidate(key) = extra {
            cx.data.invalidate_remotely(target.scope, MemoryKey::new(key)).map_err(Rejection::Receive)?;
        }
        if part.last {
            self.complete_receive(cx, target, packet, received, if in_cqe { data } else { &[] });
        }
        Ok(())
    }

    fn execute_write(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
        remote: Remote,
        offset: usize,
    ) -> Result<(), Rejection> {
        let Operation::Write(part, _, extra) = packet.header.operation else { return Ok(()) };
        require(target.rights.write, Rejection::Denied("the responder does not allow writes (rwe)"))?;
        let (received, length) = (offset + packet.payload.len(), remote.length as usize);
        let consistent = if part.last { received == length } else { received < length };
        require(consistent, Rejection::Invalid("the write's packets do not add up to its length"))?;
        // A write of nothing touches no key.
        if part.first && length > 0 {
            cx.data.check_key(target.keyed(Access::RemoteWrite, remote, 0), length as u64).map_err(denied)?;
        }
        if extra != Extra::None {
            self.require_receive(cx, target)?;
        }
        if length > 0 {
            cx.data
                .write_keyed(target.keyed(Access::RemoteWrite, remote, offset), &packet.payload)
                .map_err(denied)?;
        }
        self.incoming = Some(Incoming::Write { remote, received });
        if extra != Extra::None {
            self.complete_receive(cx, target, packet, length, &[]);
        }
        Ok(())
    }

    fn execute_read(
        &mut self,
        cx: &mut Context,
        target: &Target,
        psn: Psn,
        remote: Remote,
    ) -> Result<(), Rejection> {
        require(target.rights.read, Rejection::Denied("the responder does not allow reads (rre)"))?;
        require(
            remote.length <= 1 << limits::LOG_MAX_MESSAGE,
            Rejection::Invalid("the read is longer than any message"),
        )?;
        self.require_resources(target)?;
        if remote.length > 0 {
            cx.data
                .check_key(target.keyed(Access::RemoteRead, remote, 0), remote.length.into())
                .map_err(denied)?;
        }
        self.replies.push_back((psn, Reply::Read { remote, sent: 0, repeated: false }));
        Ok(())
    }

    fn execute_atomic(
        &mut self,
        cx: &mut Context,
        target: &Target,
        psn: Psn,
        remote: Remote,
        atomic: Atomic,
    ) -> Result<(), Rejection> {
        let needed = match (atomic.is_masked(), remote.length) {
            (false, 8) => AtomicMode::IB_SPEC,
            (true, 8) => AtomicMode::ONLY_8B,
            (true, 4) => AtomicMode::UP_TO_8B,
            _ => return Err(Rejection::Invalid("an atomic operation must be 4 or 8 bytes wide")),
        };
        require(
            target.rights.atomic >= needed,
            Rejection::Invalid("the responder's rae and atomic_mode do not allow this"),
        )?;
        let aligned = remote.address.is_multiple_of(u64::from(remote.length));
        require(
            aligned,
            Rejection::Invalid("the address of an atomic operation is not a multiple of its width"),
        )?;
        self.require_resources(target)?;
        let at = target.keyed(Access::Atomic, remote, 0);
        let original =
            cx.data.update_keyed(at, remote.length as usize, |old| atomic.apply(old)).map_err(denied)?;
        if self.results.len() >= 1 << limits::LOG_MAX_READS {
            self.results.pop_front();
        }
        self.results.push_back((psn, original));
        self.replies.push_back((psn, Reply::Atomic { original, repeated: false }));
        Ok(())
    }

    fn require_resources(&self, target: &Target) -> Result<(), Rejection> {
        let busy = self.replies.iter().filter(|(_, reply)| reply.holds_resource()).count();
        require(
            busy < target.max_reads,
            Rejection::Invalid("more reads and atomics are outstanding than log_rra_max allows"),
        )
    }

    /// Gives up the SEND that is under way, and expects it again from its first packet.
    pub(super) fn abort_send(&mut self, cx: &mut Context, target: &Target) {
        const SILENT: Fault = Fault::new(
            CqeSyndrome::REMOTE_ABORTED_ERR,
            "the DC initiator fell silent in the middle of a SEND",
        );
        let Some(Incoming::Send { first, .. }) = self.incoming else { return };
        (self.incoming, self.expected, self.last_out_of_order) = (None, first, None);
        cx.data.note_fault(target.scope.queue, SILENT);
        cx.data.complete(target.cqn, error_cqe(self.release_receive(target), CqeOpcode::RESP_ERR, SILENT));
    }

    /// Completes as flushed the receive that is held, and all that are posted to a ring of the target's own.
    pub(super) fn flush_receives(&mut self, cx: &mut Context, target: &mut Target) {
        self.incoming = None;
        let owns_ring = matches!(target.receives, Receives::Own(_));
        // The bound keeps a driver that posts as fast as we flush from holding us here.
        for _ in 0..=1 << limits::LOG_MAX_RING {
            if !(self.holds_receive || owns_ring && self.take_receive(cx, target) == Ok(true)) {
                break;
            }
            cx.data.complete(
                target.cqn,
                error_cqe(self.release_receive(target), CqeOpcode::RESP_ERR, target.flushed()),
            );
        }
    }
}
