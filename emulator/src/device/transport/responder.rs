//! A responder: it takes requests in order, exactly once, and queues their replies.

use std::collections::VecDeque;

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::{Cqn, MemoryKey, Qpn};
use prm_layouts::values::{AtomicMode, CqeOpcode, CqeSyndrome, EventType, ResponderScatter};

use super::reply::Reply;
use super::{Peer, packet_count};
use crate::device::fault::Fault;
use crate::device::memory::access::{Access, Keyed, Scope};
use crate::device::queues::cq::error_cqe;
use crate::device::queues::receive_ring::{Receive, ReceiveRing};
use crate::device::wqe::{LIST_TOO_SHORT, Pieces};
use crate::device::{Device, limits};
use crate::syndrome::require;
use crate::wire::packet::{Atomic, Extra, Operation, Packet, Part, Psn, Remote, Service, Verdict};

#[derive(Debug)]
pub(crate) enum Receives {
    Own(ReceiveRing),
    Shared(u32),
    None,
}

/// What peers may do, whatever the keys allow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rights {
    pub(crate) read: bool,
    pub(crate) write: bool,
    pub(crate) atomic: AtomicMode,
}

/// What requests act on: the receiving side of a queue pair, or a DC target.
#[derive(Debug)]
pub(crate) struct Target {
    pub(super) scope: Scope,
    pub(super) cqn: Cqn,
    blank: Cqe,
    scatter: ResponderScatter,
    pub(crate) receives: Receives,
    pub(crate) rights: Rights,
    pub(crate) mtu: usize,
    pub(crate) rnr_timer: u8,
    pub(crate) max_reads: usize,
    /// Why it has failed; of a DC target, why it last failed an initiator.
    pub(crate) failure: Option<&'static str>,
}

/// The message whose first packet has come and whose last has not.
#[derive(Clone, Copy, Debug)]
enum Incoming {
    Send { first: Psn, received: usize },
    Write { remote: Remote, received: usize },
}

/// The state of one stream of requests.
#[derive(Debug, Default)]
pub(crate) struct Responder {
    pub(super) peer: Peer,
    pub(crate) expected: Psn,
    /// How many messages have completed.
    pub(super) messages: u32,
    incoming: Option<Incoming>,
    pub(super) receive: Receive,
    /// Whether `receive` has been taken and not completed.
    pub(super) holds_receive: bool,
    /// While the requester has been told to go back: the PSN that came last.
    pub(super) astray: Option<Psn>,
    /// The NAK that ended the stream.
    pub(super) refused: Option<Verdict>,
    pub(super) replies: VecDeque<(Psn, Reply)>,
    /// The latest atomics' results, so that a repeated request is answered and not applied again.
    pub(super) results: VecDeque<(Psn, u64)>,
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

/// The stream has ended in error. The event is for a queue pair to raise, if no completion has told of it.
pub(super) type Failure = Option<EventType>;

impl Target {
    pub(crate) fn new(
        scope: Scope,
        cqn: Cqn,
        blank: Cqe,
        scatter: ResponderScatter,
        receives: Receives,
    ) -> Self {
        Self {
            scope,
            cqn,
            blank,
            scatter,
            receives,
            rights: Rights::default(),
            mtu: 0,
            rnr_timer: 0,
            max_reads: 1,
            failure: None,
        }
    }

    /// What the requests of its queue pair are flushed with.
    pub(super) fn flushed(&self) -> Fault {
        self.failure.map_or(Fault::FLUSHED, |reason| Fault { reason, ..Fault::FLUSHED })
    }

    pub(super) fn keyed(&self, access: Access, remote: Remote, offset: usize) -> Keyed {
        let address = remote.address.wrapping_add(offset as u64);
        Keyed { scope: self.scope, access, key: MemoryKey::new(remote.key), address }
    }

    /// The completion of the receive that `responder` holds, which it holds no longer.
    pub(super) fn release(&self, responder: &mut Responder) -> Cqe {
        responder.holds_receive = false;
        let mut cqe = self.blank;
        cqe.set_wqe_counter(responder.receive.counter);
        cqe
    }
}

impl Responder {
    pub(crate) fn new(peer: Peer, expected: Psn) -> Self {
        Self { peer, expected, ..Self::default() }
    }

    /// Whether a SEND has taken a receive, and its last packet has not come.
    pub(crate) fn is_in_send(&self) -> bool {
        self.holds_receive
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.incoming.is_none() && !self.has_replies()
    }
}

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

impl Device {
    pub(in crate::device) fn receive_request(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
        packet: &Packet,
    ) -> Result<(), Failure> {
        if packet.header.psn != responder.expected || responder.refused.is_some() {
            responder.answer_out_of_turn(packet, target.mtu);
            return Ok(());
        }
        responder.astray = None;
        let (verdict, fault, event) = match self.carry_out(target, responder, packet) {
            Ok(()) => return Ok(()),
            Err(Rejection::NoReceive) => {
                responder.go_back(Verdict::NotReady(target.rnr_timer), packet.header.psn);
                return Ok(());
            }
            Err(Rejection::Invalid(reason)) => {
                let fault = Fault::new(CqeSyndrome::REMOTE_INVAL_REQ_ERR, reason);
                (Verdict::InvalidRequest, fault, EventType::WQ_INVAL_REQ_ERROR)
            }
            Err(Rejection::Denied(reason)) => (
                Verdict::AccessError,
                Fault::new(CqeSyndrome::LOCAL_ACCESS_ERR, reason),
                EventType::WQ_ACCESS_ERROR,
            ),
            Err(Rejection::Receive(fault)) if fault == LIST_TOO_SHORT => {
                (Verdict::InvalidRequest, fault, EventType::WQ_CATAS_ERROR)
            }
            Err(Rejection::Receive(fault)) => (Verdict::OperationError, fault, EventType::WQ_CATAS_ERROR),
        };
        responder.refuse(verdict);
        Err(self.fail_receive(target, responder, fault, event))
    }

    /// Reports a fault in the completion of the receive at hand, or else leaves it to `event`.
    pub(super) fn fail_receive(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
        fault: Fault,
        event: EventType,
    ) -> Failure {
        self.platform.history.note_fault(target.scope.queue, fault);
        target.failure = Some(fault.reason);
        if !responder.holds_receive {
            return Some(event);
        }
        self.complete(target.cqn, error_cqe(target.release(responder), CqeOpcode::RESP_ERR, fault));
        None
    }

    fn carry_out(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
        packet: &Packet,
    ) -> Result<(), Rejection> {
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
        match (packet.header.operation, responder.incoming) {
            (Operation::Send(Part { first: true, .. }, _), None) => {
                self.take_send(target, responder, packet, psn, 0)?
            }
            (Operation::Send(Part { first: false, .. }, _), Some(Incoming::Send { first, received })) => {
                self.take_send(target, responder, packet, first, received)?;
            }
            (Operation::Write(Part { first: true, .. }, remote, _), None) => {
                self.take_write(target, responder, packet, remote, 0)?;
            }
            (Operation::Write(Part { first: false, .. }, ..), Some(Incoming::Write { remote, received })) => {
                self.take_write(target, responder, packet, remote, received)?;
            }
            (Operation::Read(remote), None) => self.take_read(target, responder, psn, remote)?,
            (Operation::Atomic(remote, atomic), None) => {
                self.take_atomic(target, responder, psn, remote, atomic)?
            }
            _ => return Err(Rejection::Invalid("the packet does not follow from the one before it")),
        }
        responder.expected = psn + packets;
        if part.last {
            responder.incoming = None;
            responder.messages = responder.messages.wrapping_add(1);
        }
        if packet.header.ack_request
            && matches!(packet.header.operation, Operation::Send(..) | Operation::Write(..))
        {
            responder.acknowledge();
        }
        Ok(())
    }

    /// Takes the next receive WQE for `responder`, and says whether there was one.
    pub(super) fn take_receive(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
    ) -> Result<bool, Fault> {
        responder.holds_receive = match &mut target.receives {
            Receives::Own(ring) => ring.take(&*self.platform.bus, &mut responder.receive)?,
            Receives::Shared(number) => self.take_shared_receive(*number, &mut responder.receive)?,
            Receives::None => false,
        };
        Ok(responder.holds_receive)
    }

    fn require_receive(&mut self, target: &mut Target, responder: &mut Responder) -> Result<(), Rejection> {
        require(self.take_receive(target, responder).map_err(Rejection::Receive)?, Rejection::NoReceive)
    }

    fn complete_receive(
        &mut self,
        target: &Target,
        responder: &mut Responder,
        packet: &Packet,
        length: usize,
        data: &[u8],
    ) {
        let source = match packet.header.service {
            Service::Dynamic(session) => session.initiator,
            _ => responder.peer.destination,
        };
        let mut cqe = target.release(responder);
        describe(&mut cqe, packet, source, length);
        self.complete_with_data(target.cqn, cqe, data);
    }

    fn take_send(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
        packet: &Packet,
        first: Psn,
        offset: usize,
    ) -> Result<(), Rejection> {
        let Operation::Send(part, extra) = packet.header.operation else { return Ok(()) };
        if part.first {
            self.require_receive(target, responder)?;
        }
        let (data, receive) = (&packet.payload[..], &responder.receive);
        let room = match target.scatter {
            ResponderScatter::UP_TO_32B => Cqe::INLINE_BYTES,
            ResponderScatter::UP_TO_64B => self.cq_inline_room(target.cqn),
            _ => 0,
        };
        let in_cqe = part == Part::ONLY && data.len() <= room;
        let stored = if in_cqe {
            Pieces::new(&receive.list).cover(0, data.len(), |_, _| Ok(()))
        } else {
            self.memory.scatter(&*self.platform.bus, receive.scope, &receive.list, offset, data)
        };
        stored.map_err(Rejection::Receive)?;
        let received = offset + data.len();
        responder.incoming = Some(Incoming::Send { first, received });
        if let Extra::Invalidate(key) = extra {
            self.memory.invalidate_remotely(target.scope, MemoryKey::new(key)).map_err(Rejection::Receive)?;
        }
        if part.last {
            self.complete_receive(target, responder, packet, received, if in_cqe { data } else { &[] });
        }
        Ok(())
    }

    fn take_write(
        &mut self,
        target: &mut Target,
        responder: &mut Responder,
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
            self.memory
                .check_key(target.keyed(Access::RemoteWrite, remote, 0), length as u64)
                .map_err(denied)?;
        }
        if extra != Extra::None {
            self.require_receive(target, responder)?;
        }
        if length > 0 {
            self.memory
                .write_keyed(
                    &*self.platform.bus,
                    target.keyed(Access::RemoteWrite, remote, offset),
                    &packet.payload,
                )
                .map_err(denied)?;
        }
        responder.incoming = Some(Incoming::Write { remote, received });
        if extra != Extra::None {
            self.complete_receive(target, responder, packet, length, &[]);
        }
        Ok(())
    }

    fn take_read(
        &mut self,
        target: &Target,
        responder: &mut Responder,
        psn: Psn,
        remote: Remote,
    ) -> Result<(), Rejection> {
        require(target.rights.read, Rejection::Denied("the responder does not allow reads (rre)"))?;
        require(
            remote.length <= 1 << limits::LOG_MAX_MESSAGE,
            Rejection::Invalid("the read is longer than any message"),
        )?;
        require_resources(target, responder)?;
        if remote.length > 0 {
            self.memory
                .check_key(target.keyed(Access::RemoteRead, remote, 0), remote.length.into())
                .map_err(denied)?;
        }
        responder.replies.push_back((psn, Reply::Read { remote, sent: 0, repeated: false }));
        Ok(())
    }

    fn take_atomic(
        &mut self,
        target: &Target,
        responder: &mut Responder,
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
        require_resources(target, responder)?;
        let at = target.keyed(Access::Atomic, remote, 0);
        let original = self
            .memory
            .update_keyed(&*self.platform.bus, at, remote.length as usize, |old| atomic.apply(old))
            .map_err(denied)?;
        if responder.results.len() >= 1 << limits::LOG_MAX_READS {
            responder.results.pop_front();
        }
        responder.results.push_back((psn, original));
        responder.replies.push_back((psn, Reply::Atomic { original, repeated: false }));
        Ok(())
    }

    /// Gives up the SEND that is under way, and expects it again from its first packet.
    pub(in crate::device) fn abort_send(&mut self, target: &Target, responder: &mut Responder) {
        const SILENT: Fault = Fault::new(
            CqeSyndrome::REMOTE_ABORTED_ERR,
            "the DC initiator fell silent in the middle of a SEND",
        );
        let Some(Incoming::Send { first, .. }) = responder.incoming else { return };
        (responder.incoming, responder.expected, responder.astray) = (None, first, None);
        self.platform.history.note_fault(target.scope.queue, SILENT);
        self.complete(target.cqn, error_cqe(target.release(responder), CqeOpcode::RESP_ERR, SILENT));
    }

    /// Completes as flushed the receive at hand, and all that are posted to a ring of the target's own.
    pub(in crate::device) fn flush_receives(&mut self, target: &mut Target, responder: &mut Responder) {
        responder.incoming = None;
        let owns_ring = matches!(target.receives, Receives::Own(_));
        // The bound keeps a driver that posts as fast as we flush from holding us here.
        for _ in 0..=1 << limits::LOG_MAX_RING {
            if !(responder.holds_receive || owns_ring && self.take_receive(target, responder) == Ok(true)) {
                break;
            }
            self.complete(
                target.cqn,
                error_cqe(target.release(responder), CqeOpcode::RESP_ERR, target.flushed()),
            );
        }
    }
}

fn require_resources(target: &Target, responder: &Responder) -> Result<(), Rejection> {
    let busy = responder.replies.iter().filter(|(_, reply)| reply.holds_resource()).count();
    require(
        busy < target.max_reads,
        Rejection::Invalid("more reads and atomics are outstanding than log_rra_max allows"),
    )
}
