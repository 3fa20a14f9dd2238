//! The receiving half of a requester: acknowledgements, responses, retries and completions.

use std::time::Duration;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeOpcode, CqeSyndrome, EventType, QpState, RequesterScatter};

use super::Qp;
use super::request::Action;
use super::requester::{Transfer, WorkRequest};
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::queues::cq::error_cqe;
use crate::device::queues::eq::QueueType;
use crate::device::transport::{Context, MIN_LINK_TIMEOUT, segment};
use crate::syndrome::require;
use crate::wire::packet::{AckSyndrome, Operation, Packet, Part, Psn};

/// An `rnr_retry` that never runs out.
const INFINITE_RNR_RETRY: u8 = 7;
/// The unit of `ack_timeout`, which is its logarithm.
const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);

const NO_ANSWER: Fault =
    Fault::new(CqeSyndrome::TRANSPORT_RETRY_EXC_ERR, "the peer did not answer within retry_count tries");
const NOT_READY: Fault =
    Fault::new(CqeSyndrome::RNR_RETRY_EXC_ERR, "the peer posted no receive within rnr_retry tries");
const INVALID: Fault = Fault::new(CqeSyndrome::REMOTE_INVAL_REQ_ERR, "the peer found the request invalid");
const DENIED: Fault = Fault::new(CqeSyndrome::REMOTE_ACCESS_ERR, "the peer denied the access");
const PEER_FAILED: Fault = Fault::new(CqeSyndrome::REMOTE_OP_ERR, "the peer could not carry out the request");
const BAD_RESPONSE: Fault =
    Fault::new(CqeSyndrome::BAD_RESP_ERR, "the response does not fit the request; do the MTUs agree?");

/// The wait that an RNR timer code stands for: from 10 µs for 1, doubling every two steps, with 0 the longest.
fn rnr_delay(code: u8) -> Duration {
    let step = if code == 0 { 32 } else { code };
    Duration::from_micros(if step % 2 == 1 && step > 1 { 15 } else { 10 } << (step / 2))
}

impl WorkRequest {
    pub(super) fn cqe(&self, qp: &Qp) -> Cqe {
        let mut cqe = qp.cqe_template;
        cqe.set_wqe_opcode(self.opcode).set_wqe_counter(self.index).set_byte_cnt(self.length as u32);
        cqe
    }
}

impl Transfer {
    fn progress(&mut self, packets: u32) {
        self.unacknowledged = self.unacknowledged + packets;
        if self.sending.is_before(self.unacknowledged) {
            self.sending = self.unacknowledged;
        }
        (self.timeouts, self.rnr_naks, self.retrying, self.blocked) = (0, 0, false, false);
        (self.timeout, self.waiting_since) = (None, None);
    }

    /// Goes back to the oldest packet that is not acknowledged.
    fn rewind(&mut self) {
        (self.cursor, self.sending) = (0, self.unacknowledged);
        (self.retrying, self.blocked, self.timeout) = (true, false, None);
    }

    fn pop(&mut self) -> Option<WorkRequest> {
        let work = self.in_flight.pop_front()?;
        self.cursor = self.cursor.saturating_sub(1);
        self.fetches -= usize::from(work.action.fetches());
        self.blocked = false;
        self.page_fault.forget_failure();
        Some(work)
    }
}

impl Qp {
    /// `peer_failure` gives the reason why a responder on this adapter, by number, has refused a request.
    pub(super) fn receive_response(
        &mut self,
        cx: &mut Context,
        packet: &Packet,
        peer_failure: impl FnOnce(u32) -> Option<&'static str>,
    ) {
        let (psn, transfer) = (packet.header.psn, &mut self.requester.transfer);
        // A DC target that has given up a SEND asks for all of it again, though it has acknowledged a part.
        let is_nak = matches!(
            packet.header.operation,
            Operation::Acknowledge { syndrome: AckSyndrome::OutOfSequence, .. }
        );
        let is_start_of_send =
            |work: &WorkRequest| work.first_psn == psn && matches!(work.action, Action::Send(_));
        if is_nak
            && self.service_type.is_dc_initiator()
            && transfer.in_flight.front().is_some_and(is_start_of_send)
        {
            transfer.unacknowledged = psn;
        }
        if psn.since(transfer.unacknowledged) >= transfer.sent.since(transfer.unacknowledged) {
            return;
        }
        // Every answer acknowledges all that came before it.
        let is_ack =
            matches!(packet.header.operation, Operation::Acknowledge { syndrome: AckSyndrome::Ack, .. });
        if !self.acknowledge_until(cx, psn + u32::from(is_ack)) {
            // A response was lost. Retry once, and again only if the retry shows the same gap.
            let transfer = &mut self.requester.transfer;
            let is_new_gap = !transfer.retrying || psn.since(transfer.unacknowledged) == 1;
            if is_new_gap && !transfer.page_fault.is_pending() {
                cx.count(self.target.counter_set, QueueCounter::ImpliedNaks);
                transfer.rewind();
            }
        } else if let Err(fault) = self.handle_response(cx, packet) {
            let fault = self.with_peer_reason(fault, peer_failure);
            self.fail_oldest(cx, fault);
        }
        self.start_timeout(cx);
    }

    /// A NAK carries no reason, but a responder on this adapter can be asked for one.
    fn with_peer_reason(
        &self,
        fault: Fault,
        peer_failure: impl FnOnce(u32) -> Option<&'static str>,
    ) -> Fault {
        if !self.peer.route.is_loopback() || ![INVALID, DENIED, PEER_FAILED].contains(&fault) {
            return fault;
        }
        peer_failure(self.peer.destination).map_or(fault, |reason| Fault { reason, ..fault })
    }

    /// Acknowledges the packets before `end`. False if a read or an atomic before it still awaits its response.
    fn acknowledge_until(&mut self, cx: &mut Context, end: Psn) -> bool {
        while self.state == QpState::RTS && self.requester.transfer.unacknowledged != end {
            let transfer = &mut self.requester.transfer;
            let Some(work) = transfer.in_flight.front().filter(|work| !work.action.fetches()) else {
                return false;
            };
            let left = work.packets.saturating_sub(transfer.unacknowledged.since(work.first_psn));
            transfer.progress(left.min(end.since(transfer.unacknowledged)));
            self.retire(cx);
        }
        true
    }

    /// Acts on an answer to the oldest request.
    fn handle_response(&mut self, cx: &mut Context, packet: &Packet) -> Result<(), Fault> {
        let transfer = &mut self.requester.transfer;
        let Some(&work) = transfer.in_flight.front() else { return Ok(()) };
        match (packet.header.operation, work.action) {
            (Operation::ReadResponse { .. }, Action::Read(_)) => {
                let (part, offset, size) =
                    segment(work.length, self.target.mtu, packet.header.psn.since(work.first_psn));
                require(packet.payload.len() == size, BAD_RESPONSE)?;
                let in_cqe = part == Part::ONLY && self.fits_in_cqe(cx, &work, size);
                self.store_response(cx, &work, offset, &packet.payload, in_cqe)
            }
            (Operation::AtomicResponse { original, .. }, Action::Atomic(..)) => {
                // In a CQE the reply is big-endian whatever the mode, as UCX's `rc_mlx5_iface.c` knows of adapters.
                // So is each word of a wide one, as ShiftLock knows.
                let in_cqe = self.fits_in_cqe(cx, &work, work.length);
                let first = match work.length {
                    8 if cx.modes.host_order_atomics && !in_cqe => original.to_le_bytes(),
                    _ => original.to_be_bytes(),
                };
                let reply = [&first[first.len().saturating_sub(work.length)..], &packet.payload].concat();
                require(reply.len() == work.length, BAD_RESPONSE)?;
                self.store_response(cx, &work, 0, &reply, in_cqe)
            }
            // It waits for a page. The answer to a later request is asked for again.
            (_, Action::Copy) => Ok(()),
            (Operation::Acknowledge { syndrome, .. }, _) => match syndrome {
                AckSyndrome::Ack => Ok(()),
                AckSyndrome::OutOfSequence => {
                    cx.count(self.target.counter_set, QueueCounter::SequenceNaks);
                    transfer.rewind();
                    Ok(())
                }
                AckSyndrome::RnrNak(_) if transfer.paused_until.is_some() => Ok(()),
                AckSyndrome::RnrNak(code) => {
                    cx.count(self.target.counter_set, QueueCounter::RnrNaks);
                    let allowed = self.context.rnr_retry();
                    require(allowed == INFINITE_RNR_RETRY || transfer.rnr_naks < allowed, NOT_READY)?;
                    transfer.rewind();
                    (transfer.rnr_naks, transfer.timeouts) = (transfer.rnr_naks.saturating_add(1), 0);
                    (transfer.paused_until, transfer.waiting_since) =
                        (Some(cx.data.now() + rnr_delay(code)), None);
                    Ok(())
                }
                AckSyndrome::InvalidRequest => Err(INVALID),
                AckSyndrome::AccessError => Err(DENIED),
                AckSyndrome::OperationError => Err(PEER_FAILED),
            },
            _ => Err(BAD_RESPONSE),
        }
    }

    /// Whether a whole response of `length` bytes goes into the request's completion.
    fn fits_in_cqe(&self, cx: &Context, work: &WorkRequest, length: usize) -> bool {
        let room = match self.context.cs_req() {
            RequesterScatter::UP_TO_32B => Cqe::INLINE_BYTES,
            RequesterScatter::UP_TO_64B => cx.data.cq_inline_room(self.context.cqn_snd()),
            _ => 0,
        };
        work.signalled && (1..=room).contains(&length)
    }

    /// Stores one packet's worth of what the oldest request fetched.
    fn store_response(
        &mut self,
        cx: &mut Context,
        work: &WorkRequest,
        offset: usize,
        data: &[u8],
        in_cqe: bool,
    ) -> Result<(), Fault> {
        if in_cqe {
            self.requester.ring.retire(cx.data.bus(), work.blocks)?;
            self.requester.transfer.pop();
            cx.data.complete_with_data(self.scope(), self.context.cqn_snd(), work.cqe(self), data);
        } else {
            let stored = cx.with_wqe(|cx, wqe| {
                let list = self.refetch(cx, work, wqe)?;
                cx.data.scatter(self.scope(), &wqe.segments().0[list..], offset, data)
            });
            // The response is dropped, and asked for again.
            if !self.end_access(cx, work, stored)? {
                self.requester.transfer.rewind();
                return Ok(());
            }
        }
        self.requester.transfer.progress(1);
        self.retire(cx);
        Ok(())
    }

    /// Completes, in order, the requests that are wholly acknowledged, or whose turn it is to fail.
    pub(super) fn retire(&mut self, cx: &mut Context) {
        while let Some(&work) = self.requester.transfer.in_flight.front() {
            if let Some(fault) = work.fault {
                return self.fail_oldest(cx, fault);
            }
            if self.requester.transfer.unacknowledged.since(work.first_psn) < work.packets {
                return;
            }
            match self.finish(cx, &work) {
                Ok(true) => self.requester.transfer.pop(),
                Ok(false) => return,
                Err(fault) => return self.fail_oldest(cx, fault),
            };
            if work.signalled {
                cx.data.complete(self.scope(), self.context.cqn_snd(), work.cqe(self));
            }
        }
        if std::mem::take(&mut self.requester.transfer.draining) {
            self.state = QpState::SQ_DRAINED;
            cx.data.post_queue_event(EventType::SQ_DRAINED, QueueType::Pair, self.number);
        }
    }

    /// Does what is left of the oldest request. False if it must wait for a page.
    #[inline]
    fn finish(&mut self, cx: &mut Context, work: &WorkRequest) -> Result<bool, Fault> {
        if work.action == Action::Copy
            && (self.requester.transfer.page_fault.is_pending() || !self.copy(cx, work)?)
        {
            return Ok(false);
        }
        self.requester.ring.retire(cx.data.bus(), work.blocks).map(|()| true)
    }

    pub(super) fn complete_in_error(&self, cx: &mut Context, work: &WorkRequest, fault: Fault) {
        cx.count(self.target.counter_set, QueueCounter::RequesterErrors);
        cx.count(self.target.counter_set, QueueCounter::of_requester(fault.syndrome));
        cx.data.complete(
            self.scope(),
            self.context.cqn_snd(),
            error_cqe(work.cqe(self), CqeOpcode::REQ_ERR, fault),
        );
    }

    /// Fails the oldest request, and with it the queue pair; on UC and UD, only its sending half.
    pub(super) fn fail_oldest(&mut self, cx: &mut Context, fault: Fault) {
        cx.data.note_fault(self.number, fault);
        self.target.failure = Some(fault.reason);
        if let Some(work) = self.requester.transfer.pop() {
            self.complete_in_error(cx, &work, fault);
        }
        if self.service_type.survives_send_errors() {
            self.state = QpState::SQER;
            self.flush(cx);
        } else {
            self.fail(cx, None);
        }
    }

    /// Starts the wait for an answer, if a packet is unacknowledged. An `ack_timeout` of 0 waits for ever.
    pub(super) fn start_timeout(&mut self, cx: &mut Context) {
        let (transfer, log_timeout) =
            (&mut self.requester.transfer, self.context.primary_address_path().ack_timeout());
        if transfer.sent != transfer.unacknowledged && log_timeout > 0 && transfer.paused_until.is_none() {
            transfer.timeout.get_or_insert(cx.data.now() + TIMEOUT_UNIT * (1 << log_timeout));
            transfer.waiting_since.get_or_insert(cx.data.now());
        }
    }

    /// Says whether a pause or a timeout has ended.
    pub(super) fn requester_timer(&mut self, cx: &mut Context) -> bool {
        let transfer = &mut self.requester.transfer;
        if transfer.paused_until.is_some() {
            return transfer.paused_until.take_if(|until| *until <= cx.data.now()).is_some();
        }
        if transfer.page_fault.is_pending() || transfer.timeout.is_none_or(|timeout| timeout > cx.data.now())
        {
            return false;
        }
        cx.count(self.target.counter_set, QueueCounter::AckTimeouts);
        let on_link = cx.wire.has_link() && !self.peer.route.is_loopback();
        let too_soon_for_link =
            on_link && transfer.waiting_since.is_some_and(|since| cx.data.now() < since + MIN_LINK_TIMEOUT);
        if transfer.timeouts < self.context.retry_count() || too_soon_for_link {
            transfer.timeouts = transfer.timeouts.saturating_add(1);
            transfer.rewind();
        } else {
            self.fail_oldest(cx, NO_ANSWER);
        }
        true
    }
}
