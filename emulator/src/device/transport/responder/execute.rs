//! Carrying out a request whose turn it is.

use prm_layouts::ids::MemoryKey;

use super::reply::Reply;
use super::{Incoming, Responder, describe, keyed};
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::limits;
use crate::device::memory::access::{Access, Scope};
use crate::device::transport::page_fault::Cause;
use crate::device::transport::target::{Receives, Target};
use crate::device::transport::{Context, packet_count};
use crate::device::wqe::SgList;
use crate::syndrome::require;
use crate::wire::packet::{Extra, Operation, Packet, Part, Psn, Remote, Service};

/// Why a request was not carried out.
#[derive(Clone, Copy, Debug)]
pub(super) enum Rejection {
    /// No receive is posted, or the driver has been asked for a page.
    NotReady,
    Invalid(&'static str),
    Denied(&'static str),
    /// The receive WQE, or its ring, is at fault.
    Receive(Fault),
}

fn denied(fault: Fault) -> Rejection {
    Rejection::Denied(fault.reason)
}

impl Responder {
    pub(super) fn execute(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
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
        let scope = target.scope_of(cx.srqs, packet.header.service);
        let scope =
            scope.ok_or(Rejection::Invalid("the request names no XRC SRQ of the queue pair's domain"))?;
        match (packet.header.operation, self.incoming) {
            (Operation::Send(Part { first: true, .. }, _), None) => {
                self.execute_send(cx, target, scope, packet, psn, 0)?
            }
            (Operation::Send(Part { first: false, .. }, _), Some(Incoming::Send { first, received })) => {
                self.execute_send(cx, target, scope, packet, first, received)?;
            }
            (Operation::Write(Part { first: true, .. }, remote, _), None) => {
                self.execute_write(cx, target, scope, packet, remote, 0)?;
            }
            (Operation::Write(Part { first: false, .. }, ..), Some(Incoming::Write { remote, received })) => {
                self.execute_write(cx, target, scope, packet, remote, received)?;
            }
            _ if !self.is_reliable() => return Err(Rejection::Invalid("UC has only sends and writes")),
            (Operation::Read(remote), None) => self.execute_read(cx, target, scope, psn, remote)?,
            (Operation::Atomic(remote, atomic), None) => {
                self.execute_atomic(cx, target, scope, packet, remote, atomic)?
            }
            _ => return Err(Rejection::Invalid("the packet does not follow from the one before it")),
        }
        cx.data.report_signature_errors(target.scope, target.cqn);
        self.expected = psn + packets;
        if part.last {
            self.incoming = None;
            self.page_fault.forget_failure();
            self.messages = self.messages.wrapping_add(1);
        }
        if packet.header.ack_request
            && self.is_reliable()
            && matches!(packet.header.operation, Operation::Send(..) | Operation::Write(..))
        {
            self.acknowledge();
        }
        Ok(())
    }

    /// What a failed access comes to: a wait for a page, or else an error.
    pub(super) fn reject(
        &mut self,
        cx: &mut Context,
        target: &Target,
        fault: Fault,
        cause: Cause,
    ) -> Rejection {
        cx.data.report_signature_errors(target.scope, target.cqn);
        let queue = target.scope.queue;
        let waited = self.page_fault.wait(cx, queue, self.peer.service, fault, cause);
        match (waited, cause) {
            (Ok(()), _) => Rejection::NotReady,
            (Err(fault), Cause::Receive { .. }) => Rejection::Receive(fault),
            (Err(fault), _) => denied(fault),
        }
    }

    fn require_receive(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        packet: &Packet,
    ) -> Result<(), Rejection> {
        require(
            self.take_receive(cx, target, packet.header.service).map_err(Rejection::Receive)?,
            Rejection::NotReady,
        )
        .inspect_err(|_| cx.count(target.counter_set, QueueCounter::OutOfBuffer))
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
        let Some((cqn, mut cqe)) = self.release_receive(cx, target) else { return };
        describe(&mut cqe, packet, source, length);
        cx.data.complete_with_data(self.receive.scope, cqn, cqe, data);
    }

    fn execute_send(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        scope: Scope,
        packet: &Packet,
        first: Psn,
        offset: usize,
    ) -> Result<(), Rejection> {
        let Operation::Send(part, extra) = packet.header.operation else { return Ok(()) };
        if part.first {
            self.require_receive(cx, target, packet)?;
        }
        let (data, receive) = (&packet.payload[..], &self.receive);
        let in_cqe =
            part == Part::ONLY && data.len() <= target.inline_room(|cqn| cx.data.cq_inline_room(cqn));
        let stored = if in_cqe {
            SgList::new(&receive.list).cover(0, data.len(), |_, _| Ok(()))
        } else {
            cx.data.scatter(receive.scope, &receive.list, offset, data)
        };
        let shared = Some(receive.scope.queue).filter(|_| !matches!(target.receives, Receives::Own(_)));
        let cause = Cause::Receive { index: receive.counter, shared };
        stored.map_err(|fault| self.reject(cx, target, fault, cause))?;
        let received = offset + data.len();
        self.incoming = Some(Incoming::Send { first, received });
        if let Extra::Invalidate(key) = extra {
            cx.data.invalidate_remotely(scope, MemoryKey::new(key)).map_err(Rejection::Receive)?;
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
        scope: Scope,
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
            cx.data.check_key(keyed(scope, Access::RemoteWrite, remote, 0), length as u64).map_err(denied)?;
        }
        if extra != Extra::None {
            self.require_receive(cx, target, packet)?;
        }
        if length > 0 {
            cx.data.write_keyed(keyed(scope, Access::RemoteWrite, remote, offset), &packet.payload).map_err(
                |fault| self.reject(cx, target, fault, Cause::Remote { remote, access: Access::RemoteWrite }),
            )?;
        }
        self.incoming = Some(Incoming::Write { remote, received });
        if part.last {
            cx.count(target.counter_set, QueueCounter::WriteRequests);
        }
        if extra != Extra::None {
            self.complete_receive(cx, target, packet, length, &[]);
        }
        Ok(())
    }

    fn execute_read(
        &mut self,
        cx: &mut Context,
        target: &Target,
        scope: Scope,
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
                .check_key(keyed(scope, Access::RemoteRead, remote, 0), remote.length.into())
                .map_err(denied)?;
        }
        cx.count(target.counter_set, QueueCounter::ReadRequests);
        self.replies.push_back((psn, Reply::Read { scope, remote, sent: 0, repeated: false }));
        Ok(())
    }

    pub(super) fn require_resources(&self, target: &Target) -> Result<(), Rejection> {
        let busy = self.replies.iter().filter(|(_, reply)| reply.holds_resource()).count();
        require(
            busy < target.max_reads,
            Rejection::Invalid("more reads and atomics are outstanding than log_rra_max allows"),
        )
    }
}
