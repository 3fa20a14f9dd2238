//! The sending half of a requester: it takes WQEs from the ring and turns them into packets.

use std::collections::VecDeque;
use std::time::Duration;

use prm_layouts::FieldError;
use prm_layouts::ifc::Qpc;
use prm_layouts::values::{CompletionMode, FenceMode, QpType, WqeOpcode};
use prm_layouts::wqe::AddressVector;

use super::local::UnfencedKeys;
use super::request::{Action, Request};
use super::{GSI_QPN, Qp, QueuePairs};
use crate::device::fault::Fault;
use crate::device::queues::send_ring::{Doorbell, SendRing};
use crate::device::transport::page_fault::{Cause, PageFault};
use crate::device::transport::{BURST, Context, Peer, packet_count, segment};
use crate::device::wqe::Wqe;
use crate::syndrome::require;
use crate::wire::packet::{Atomic, Extra, Operation, Psn, Remote, Service, Session};

/// How many packets may be unacknowledged.
const WINDOW: u32 = 256;
/// How often a long message asks for an acknowledgement, in packets.
const ACK_INTERVAL: u32 = 32;
/// A Q_Key with this bit in a WQE stands for the queue pair's own.
const CONTROLLED_Q_KEY: u32 = 1 << 31;

const TOO_LONG: Fault = Fault::length(
    "the message exceeds log_msg_max, or on UD the MTU; note that a byte_count of 0 means 2 GiB",
);

/// A WQE that has been taken and has not completed.
#[derive(Clone, Copy, Debug)]
pub(super) struct WorkRequest {
    pub(super) index: u16,
    pub(super) blocks: u16,
    pub(super) opcode: WqeOpcode,
    pub(super) signalled: bool,
    pub(super) action: Action,
    /// On XRC, the peer's shared receive queue.
    srq: Option<u32>,
    pub(super) length: usize,
    pub(super) first_psn: Psn,
    /// How many PSNs it takes: for a read, those of its responses.
    pub(super) packets: u32,
    /// It fails with this once all earlier work has completed.
    pub(super) fault: Option<Fault>,
}

/// A requester's requests in flight, PSNs and retry state. A reset clears it.
#[derive(Debug, Default)]
pub(super) struct Transfer {
    pub(super) in_flight: VecDeque<WorkRequest>,
    /// Which of `in_flight` the next packet belongs to.
    pub(super) cursor: usize,
    /// How many of `in_flight` are reads, atomics or copies.
    pub(super) fetches: usize,
    /// The oldest PSN that is not acknowledged.
    pub(super) unacknowledged: Psn,
    /// The PSN of the next packet. It goes back for a retry.
    pub(super) sending: Psn,
    /// The PSN after the newest packet.
    pub(super) sent: Psn,
    /// Timeouts and RNR NAKs since the last progress.
    pub(super) timeouts: u8,
    pub(super) rnr_naks: u8,
    /// Whether it has retried since the last progress.
    pub(super) retrying: bool,
    /// When the present wait for an answer began, retries included.
    pub(super) waiting_since: Option<Duration>,
    pub(super) timeout: Option<Duration>,
    pub(super) paused_until: Option<Duration>,
    /// Whether nothing can be sent until an answer comes.
    pub(super) blocked: bool,
    /// While one is pending, nothing is sent and no timeout counts.
    pub(super) page_fault: PageFault,
    pub(super) unfenced: UnfencedKeys,
    /// Whether a signature has failed its check, so that the queue stops before its next fence.
    pub(super) draining: bool,
}

#[derive(Debug)]
pub(super) struct Requester {
    pub(super) ring: SendRing,
    pub(super) transfer: Transfer,
}

impl Requester {
    pub(super) fn new(ring: SendRing) -> Self {
        Self { ring, transfer: Transfer::default() }
    }

    pub(super) fn reset(&mut self) {
        self.ring.reset();
        self.transfer = Transfer::default();
    }

    pub(super) fn start(&mut self, psn: Psn) {
        self.transfer = Transfer { unacknowledged: psn, sending: psn, sent: psn, ..Transfer::default() };
    }

    pub(super) fn has_work(&self) -> bool {
        let transfer = &self.transfer;
        !transfer.blocked
            && !transfer.page_fault.is_pending()
            && transfer.paused_until.is_none()
            && (transfer.cursor < transfer.in_flight.len() || self.ring.has_work())
    }

    pub(super) fn deadline(&self) -> Option<Duration> {
        self.transfer
            .paused_until
            .or(self.transfer.timeout.filter(|_| !self.transfer.page_fault.is_pending()))
    }

    /// Fills in the fields of a queried context that traffic changes.
    pub(super) fn report(&self, context: &mut Qpc) -> Result<(), FieldError> {
        let completed = self.transfer.in_flight.front().map_or(self.ring.next, |work| work.index);
        context.set_hw_sq_wqebb_counter(completed).set_sw_sq_wqebb_counter(self.ring.posted);
        context.set_next_send_psn(self.transfer.sent.get())?;
        context.set_last_acked_psn(self.transfer.unacknowledged.previous().get())?;
        Ok(())
    }
}

impl WorkRequest {
    fn new(wqe: &Wqe, index: u16, first_psn: Psn) -> Self {
        let mode = wqe.control.completion_mode();
        Self {
            index,
            blocks: wqe.blocks(),
            opcode: wqe.control.opcode(),
            signalled: matches!(mode, CompletionMode::ALWAYS | CompletionMode::ALWAYS_WITH_EVENT),
            action: Action::Local,
            srq: None,
            length: 0,
            first_psn,
            packets: 0,
            fault: None,
        }
    }
}

impl Qp {
    pub(super) fn requester_doorbell(&mut self, cx: &mut Context, doorbell: Doorbell) {
        if let Err(fault) = cx.data.ring(self.scope(), &mut self.requester.ring, doorbell) {
            let Requester { ring, transfer } = &mut self.requester;
            if transfer.in_flight.is_empty() {
                transfer.in_flight.push_back(WorkRequest::new(&Wqe::default(), ring.next, transfer.sent));
            }
            self.fail_oldest(cx, fault);
        }
    }

    /// Sends a burst of packets, and says whether it made progress.
    pub(super) fn send_requests(&mut self, cx: &mut Context, others: &mut QueuePairs) -> bool {
        let steps =
            cx.with_wqe(|cx, wqe| (0..BURST).take_while(|_| self.step_requester(cx, others, wqe)).count());
        self.retire(cx);
        self.start_timeout(cx);
        steps > 0
    }

    /// Sends one packet or passes one local request, if it can.
    #[inline]
    fn step_requester(&mut self, cx: &mut Context, others: &mut QueuePairs, wqe: &mut Wqe) -> bool {
        if !self.requester.has_work() || !cx.wire.has_room(&self.peer.route) {
            return false;
        }
        let transfer = &mut self.requester.transfer;
        let cursor = transfer.cursor;
        let outcome = match transfer.in_flight.get(cursor).copied() {
            _ if transfer.sending.since(transfer.unacknowledged) >= WINDOW => Ok(false),
            None => self.start_request(cx, others, wqe),
            Some(WorkRequest { fault: Some(_), .. }) => Ok(false),
            Some(work) if !work.action.sends() => {
                transfer.cursor += 1;
                Ok(true)
            }
            Some(work) => self
                .refetch(cx, &work, wqe)
                .and_then(|list| self.send_packet(cx, &work, wqe, list))
                .map(|()| true),
        };
        let Requester { ring, transfer } = &mut self.requester;
        if let Err(fault) = outcome {
            if cursor == transfer.in_flight.len() {
                transfer.in_flight.push_back(WorkRequest::new(wqe, ring.next, transfer.sending));
                ring.advance(wqe);
            }
            transfer.in_flight[cursor].fault = Some(fault);
        }
        transfer.blocked = outcome != Ok(true);
        outcome != Ok(false)
    }

    /// Says whether `work` has reached its local memory. If not, it is to try again once the driver has brought in a page.
    #[inline]
    pub(super) fn end_access(
        &mut self,
        cx: &mut Context,
        work: &WorkRequest,
        outcome: Result<(), Fault>,
    ) -> Result<bool, Fault> {
        if cx.data.report_signature_errors(self.scope(), self.context.cqn_snd()) {
            self.requester.transfer.draining = self.context.drain_sigerr();
        }
        let Err(fault) = outcome else { return Ok(true) };
        let service = self.service_type.service().ok_or(fault)?;
        let cause = Cause::Request { index: work.index, fetches: work.action.fetches() };
        self.requester.transfer.page_fault.wait(cx, self.number, service, fault, cause).map(|()| false)
    }

    /// Reads a WQE again, and gives where its data segments start among its segments.
    pub(super) fn refetch(&self, cx: &Context, work: &WorkRequest, wqe: &mut Wqe) -> Result<usize, Fault> {
        self.requester.ring.fetch(cx.data.bus(), work.index, wqe)?;
        let request = Request::parse(wqe, self.service_type, cx.data.adapter())?;
        Ok(wqe.segments().0.len() - request.list.len())
    }

    /// Takes the next WQE from the ring and starts on it, unless it must wait for earlier ones.
    fn start_request(
        &mut self,
        cx: &mut Context,
        others: &mut QueuePairs,
        wqe: &mut Wqe,
    ) -> Result<bool, Fault> {
        let index = self.requester.ring.next;
        self.requester.ring.fetch(cx.data.bus(), index, wqe)?;
        let Request { action, vector, srq, list, length } =
            Request::parse(wqe, self.service_type, cx.data.adapter())?;
        let mtu = self.target.mtu;
        require(
            length <= 1 << self.context.log_msg_max() && (length <= mtu || !self.service_type.is_datagram()),
            TOO_LONG,
        )?;

        let transfer = &self.requester.transfer;
        let fenced =
            wqe.control.fence_mode() != FenceMode::NONE && (transfer.fetches > 0 || transfer.draining);
        let too_many_fetches = action.fetches() && transfer.fetches >= 1 << self.context.log_sra_max();
        if fenced || too_many_fetches || !vector.map_or(Ok(true), |vector| self.select_peer(cx, vector))? {
            return Ok(false);
        }

        let packets = if action.sends() { packet_count(length, mtu) } else { 0 };
        let first_psn = self.requester.transfer.sending;
        let work = WorkRequest { action, srq, length, packets, ..WorkRequest::new(wqe, index, first_psn) };
        self.requester.transfer.unfenced.check(wqe, list)?;
        if action == Action::Local && !self.execute_local(cx, others, &work, wqe)? {
            return Ok(false);
        }

        tracing::trace!(target: "devx_emulator::wqe", control = ?wqe.control, ?action, length);
        let Requester { ring, transfer } = &mut self.requester;
        transfer.in_flight.push_back(work);
        transfer.fetches += usize::from(action.fetches());
        ring.advance(wqe);
        if action.sends() {
            self.send_packet(cx, &work, wqe, wqe.segments().0.len() - list.len())?;
        } else {
            transfer.cursor += 1;
        }
        Ok(true)
    }

    /// Makes the destination of a UD or DC request the peer. False if a DC initiator must first finish with the last.
    fn select_peer(&mut self, cx: &mut Context, vector: &AddressVector) -> Result<bool, Fault> {
        let route = cx.port.route_of_vector(vector).map_err(|refusal| Fault::operation(refusal.reason))?;
        let destination = vector.dqp_dct().get();
        let service = match self.peer.service {
            _ if self.service_type.is_datagram() => {
                let is_controlled = vector.qkey() & CONTROLLED_Q_KEY != 0;
                Service::Datagram {
                    q_key: if is_controlled { self.context.q_key() } else { vector.qkey() },
                    source: if self.context.st() == QpType::QP1 { GSI_QPN } else { self.number },
                }
            }

            Service::Dynamic(session)
                if (route, destination, vector.dc_key())
                    == (self.peer.route, self.peer.destination, session.access_key) =>
            {
                Service::Dynamic(session)
            }
            _ if !self.requester.transfer.in_flight.is_empty() => return Ok(false),
            _ => Service::Dynamic(Session {
                access_key: vector.dc_key(),
                serial: cx.next_dc_session(),
                initiator: self.number,
                first_psn: self.requester.transfer.sending,
            }),
        };
        self.peer = Peer { route, destination, service };
        Ok(true)
    }

    /// Sends the packet of `work` whose turn it is. Its data segments start at `list` among those of `wqe`.
    fn send_packet(
        &mut self,
        cx: &mut Context,
        work: &WorkRequest,
        wqe: &Wqe,
        list: usize,
    ) -> Result<(), Fault> {
        let psn = self.requester.transfer.sending;
        let index = psn.since(work.first_psn);
        let (part, offset, size) = segment(work.length, self.target.mtu, index);
        let last_only = |extra| if part.last { extra } else { Extra::None };
        let mut payload = cx.wire.buffer();
        let operation = match work.action {
            Action::Send(extra) => Operation::Send(part, last_only(extra)),
            Action::Write(remote, extra) => Operation::Write(part, remote, last_only(extra)),
            Action::Read(Remote { address, key, length }) => {
                let address = address.wrapping_add(offset as u64);
                Operation::Read(Remote { address, key, length: length - offset as u32 })
            }
            Action::Atomic(remote, atomic) => {
                if let Atomic::Wide(wide) = atomic {
                    payload
                        .extend_from_slice(&wqe.segments().0[list - wide.operand_bytes(remote.length)..list]);
                    tracing::trace!(target: "devx_emulator::wqe", operands = format_args!("{payload:02x?}"));
                }
                Operation::Atomic(remote, atomic)
            }
            Action::Local | Action::Copy => return Ok(()),
        };
        if !work.action.fetches() {
            payload.resize(size, 0);
            let gathered = cx.data.gather(self.scope(), &wqe.segments().0[list..], offset, &mut payload);
            if !self.end_access(cx, work, gathered)? {
                cx.wire.recycle(payload);
                return Ok(());
            }
        }
        let finished = part.last || work.action.fetches();
        let mut packet = self.peer.packet(psn, operation, payload);
        let is_reliable = self.service_type.is_reliable();
        packet.header.ack_request = is_reliable && (finished || index % ACK_INTERVAL == ACK_INTERVAL - 1);
        packet.header.solicited = part.last && wqe.control.solicited();
        if let Some(srq) = work.srq {
            packet.header.service = Service::Extended { srq };
        }
        cx.transmit(self.number, packet);

        let transfer = &mut self.requester.transfer;
        transfer.sending = if finished { work.first_psn + work.packets } else { psn + 1 };
        transfer.cursor += usize::from(finished);
        if transfer.sent.is_before(transfer.sending) {
            transfer.sent = transfer.sending;
        }
        if !is_reliable {
            transfer.unacknowledged = transfer.sent;
        }
        Ok(())
    }

    /// Completes as flushed every request that is under way or posted.
    pub(super) fn flush_requests(&mut self, cx: &mut Context) {
        let mut in_flight = std::mem::take(&mut self.requester.transfer.in_flight);
        let Requester { ring, transfer } = &mut self.requester;
        ring.forget_taken();
        // A record that makes no sense adds nothing to flush.
        let _ = cx.data.ring(self.target.scope, ring, Doorbell::default());
        cx.with_wqe(|cx, wqe| {
            while ring.has_work() {
                // Whatever is wrong with it, it is flushed.
                let _ = ring.fetch(cx.data.bus(), ring.next, wqe);
                in_flight.push_back(WorkRequest::new(wqe, ring.next, transfer.sent));
                ring.advance(wqe);
            }
        });
        ring.forget_taken();
        for work in in_flight {
            self.complete_in_error(cx, &work, self.target.flushed());
        }
        let psn = self.requester.transfer.sent;
        self.requester.start(psn);
    }
}
