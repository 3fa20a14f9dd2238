//! Queue pairs: their states, their turns and their failure.

mod acknowledge;
pub(crate) mod create;
mod cross_channel;
mod datagram;
mod local;
pub(crate) mod modify;
mod request;
mod requester;
mod service_type;

use std::collections::BTreeMap;
use std::time::Duration;

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Pdn;
use prm_layouts::ifc::Qpc;
use prm_layouts::values::{EventType, QpState, QpType};
use prm_layouts::wqe::WaitSegment;

use self::requester::Requester;
use self::service_type::ServiceType;
use super::page_fault::Resume;
use super::responder::Responder;
use super::target::{Receives, Target};
use super::{Context, Peer};
use crate::device::function::counters::sets::QueueCounter;
use crate::device::memory::access::Scope;
use crate::device::queues::eq::QueueType;
use crate::device::queues::send_ring::{Doorbell, Reach, SendRing};
use crate::device::table::Table;
use crate::syndrome::require;
use crate::wire::packet::{Packet, Service};

// Receives have no doorbell, so a failed queue pair polls its record for more to flush, at doubling intervals.
const MIN_FLUSH_POLL: Duration = Duration::from_micros(500);
const MAX_FLUSH_POLL: Duration = Duration::from_millis(64);

/// The number that management datagrams are sent to.
const GSI_QPN: u32 = 1;

#[derive(Debug, Default)]
pub(in crate::device) struct QueuePairs {
    pairs: Table<Qp>,
    /// The queue pair that receives what is sent to QP 1.
    gsi: Option<u32>,
    /// The queue pairs whose next WQE is a WAIT that is not over.
    waits: BTreeMap<u32, WaitSegment>,
}

#[derive(Debug)]
struct Qp {
    number: u32,
    /// The user context that made it.
    uid: u16,
    context: Qpc,
    /// The `mmo` of the context's extension.
    has_mmo: bool,
    service_type: ServiceType,
    state: QpState,
    /// What each of its completions starts as.
    cqe_template: Cqe,
    /// The other end of a connection; for UD and DC, of the latest request.
    peer: Peer,
    requester: Requester,
    target: Target,
    responder: Responder,
    /// Whether it is in the schedule's ready queue.
    ready: bool,
    /// Its entry among the schedule's timers.
    timer: Option<Duration>,
    flush_poll: Duration,
    established: bool,
}

impl QueuePairs {
    /// The UAR page of its doorbells, and its protection domain.
    pub(crate) fn page_and_pd(&self, number: u32) -> Option<(u32, Pdn)> {
        self.pairs.get(number).map(|qp| (qp.context.uar_page().get(), qp.scope().pd))
    }

    pub(crate) fn send_ring(&mut self, number: u32) -> Option<&mut SendRing> {
        self.pairs.get_mut(number).map(|qp| &mut qp.requester.ring)
    }

    pub(super) fn is_datagram(&self, number: u32) -> bool {
        self.pairs.get(number).is_some_and(|qp| qp.context.st() == QpType::UD)
    }

    /// Runs `action` on a queue pair, and schedules whatever that leaves it to do.
    fn with_qp<T>(
        &mut self,
        cx: &mut Context,
        number: u32,
        action: impl FnOnce(&mut Qp, &mut Context) -> T,
    ) -> Option<T> {
        let qp = self.pairs.get_mut(number)?;
        let result = action(qp, cx);
        qp.reschedule(cx);
        Some(result)
    }

    pub(super) fn doorbell(&mut self, cx: &mut Context, number: u32, doorbell: Doorbell) {
        self.with_qp(cx, number, |qp, cx| match qp.state {
            QpState::RTS | QpState::SQ_DRAINED => qp.requester_doorbell(cx, doorbell),
            QpState::SQER | QpState::ERR => {
                // A flush reads the record, but these counts come only with their doorbell.
                if matches!(doorbell.reach, Reach::Announced(_) | Reach::Enabled(_)) {
                    _ = cx.data.ring(qp.scope(), &mut qp.requester.ring, doorbell);
                }
                qp.flush(cx)
            }
            _ => tracing::trace!(number, "a doorbell before RTS does nothing"),
        });
    }

    /// Gives a queue pair its turn, and says whether it sent anything.
    pub(super) fn serve(&mut self, cx: &mut Context, number: u32) -> bool {
        // Taken out of the table, so that it can enable another.
        let Some(mut qp) = self.pairs.take(number) else { return false };
        qp.ready = false;
        let replied = qp.responder.send_replies(cx, &mut qp.target).unwrap_or_else(|event| {
            qp.fail(cx, event);
            true
        });
        let sent = qp.state == QpState::RTS && qp.send_requests(cx, self);
        qp.reschedule(cx);
        self.pairs.put(number, qp);
        replied | sent
    }

    /// Says whether the timer left the queue pair with work to do.
    pub(super) fn timer(&mut self, cx: &mut Context, number: u32, due: Duration) -> bool {
        let fired = self.with_qp(cx, number, |qp, cx| match qp.state {
            _ if qp.timer.take_if(|timer| *timer == due).is_none() => false,
            QpState::RTS => qp.requester_timer(cx),
            QpState::ERR => {
                qp.flush_poll = (2 * qp.flush_poll).min(MAX_FLUSH_POLL);
                qp.flush(cx);
                false
            }
            _ => false,
        });
        fired.unwrap_or(false)
    }

    /// Fails with what was dropped, and why. `dct_failure` gives the reason why a DC target has refused a request.
    #[inline]
    pub(super) fn receive(
        &mut self,
        cx: &mut Context,
        packet: &Packet,
        dct_failure: impl FnOnce(u32) -> Option<&'static str>,
    ) -> Result<(), &'static str> {
        let number = match (packet.header.service, packet.header.destination) {
            (Service::Datagram { .. }, GSI_QPN) => self.gsi.unwrap_or(GSI_QPN),
            (_, number) => number,
        };
        // Taken out of the table, so that its peer can be looked up meanwhile.
        let mut qp = self.pairs.take(number).ok_or("a packet for a queue pair that does not exist")?;
        let peer_failure =
            |peer| self.pairs.get(peer).and_then(|qp| qp.target.failure).or_else(|| dct_failure(peer));
        let outcome = qp.accept_packet(cx, packet, peer_failure);
        qp.reschedule(cx);
        self.pairs.put(number, qp);
        outcome
    }

    /// Whether a queue pair would be sending, but for an RNR NAK or a page fault.
    pub(super) fn is_held_up(&self, number: u32) -> bool {
        self.pairs
            .get(number)
            .map(|qp| &qp.requester.transfer)
            .is_some_and(|transfer| transfer.paused_until.is_some() || transfer.page_fault.is_pending())
    }

    pub(super) fn resume(&mut self, cx: &mut Context, number: u32, resume: Resume) {
        self.with_qp(cx, number, |qp, cx| {
            qp.responder.resume(resume);
            let transfer = &mut qp.requester.transfer;
            if transfer.page_fault.resume(resume) {
                (transfer.timeout, transfer.blocked) = (None, false);
                // A memcpy has no packet to send again.
                if transfer.in_flight.front().is_some_and(|work| !work.action.sends()) {
                    qp.retire(cx);
                    qp.start_timeout(cx);
                }
            }
        });
    }

    /// Gives a member of a group its copy. `sender` is the queue pair of this adapter that has sent it.
    pub(super) fn receive_multicast(
        &mut self,
        cx: &mut Context,
        member: u32,
        sender: Option<u32>,
        packet: &Packet,
    ) {
        self.with_qp(cx, member, |qp, cx| {
            let is_blocked = qp.context.block_lb_mc() && sender == Some(member);
            if !is_blocked && let Err(reason) = qp.accept_packet(cx, packet, |_| None) {
                cx.data.note_drop(member, reason);
            }
        });
    }

    /// Fails a queue pair because one of its completion queues has failed.
    pub(super) fn fail_with_cq(&mut self, cx: &mut Context, number: u32) {
        self.with_qp(cx, number, |qp, cx| {
            if !matches!(qp.state, QpState::RST | QpState::ERR) {
                cx.count(qp.target.counter_set, QueueCounter::CqOverflows);
                qp.target.failure = Some("a completion queue of the queue pair has failed");
                qp.fail(cx, Some(EventType::WQ_CATAS_ERROR));
            }
        });
    }
}

impl Qp {
    fn scope(&self) -> Scope {
        Scope { pd: self.context.pd(), queue: self.number }
    }

    /// Asks for a turn if there is something to send, and for a timer if there is something to wait for.
    #[inline]
    fn reschedule(&mut self, cx: &mut Context) {
        let has_work =
            self.responder.has_replies() || self.state == QpState::RTS && self.requester.has_work();
        if has_work && !std::mem::replace(&mut self.ready, true) {
            cx.schedule.push_ready(self.number);
        }
        let due = match self.state {
            QpState::RTS => self.requester.deadline(),
            QpState::ERR if matches!(self.target.receives, Receives::Own(_)) => {
                Some(cx.data.now() + self.flush_poll)
            }
            _ => None,
        };
        if let Some(due) = due {
            cx.schedule.set_timer(self.number, &mut self.timer, due);
        }
    }

    fn accept_packet(
        &mut self,
        cx: &mut Context,
        packet: &Packet,
        peer_failure: impl FnOnce(u32) -> Option<&'static str>,
    ) -> Result<(), &'static str> {
        let (header, route) = (&packet.header, &packet.route);
        let receives =
            matches!(self.state, QpState::RTR | QpState::RTS | QpState::SQER | QpState::SQ_DRAINED);
        require(receives, "a packet for a queue pair that is not in RTR or RTS")?;
        let outcome = match header.service {
            Service::Datagram { q_key, source } if self.service_type.is_datagram() => {
                require(q_key == self.context.q_key(), "a datagram with the wrong Q_Key")?;
                self.receive_datagram(cx, packet, source)?
            }
            service
                if service.is_of_connection(self.peer.service)
                    && !self.service_type.is_datagram()
                    && self.context.st() != QpType::REG_UMR =>
            {
                let expected = route.from == self.peer.route.to && route.network == self.peer.route.network;
                require(expected, "a packet from another address than the connection's")?;
                if !header.operation.is_request() {
                    require(self.service_type.is_reliable(), "a response on UC")?;
                    require(self.state == QpState::RTS, "a response for a queue pair that is not in RTS")?;
                    self.receive_response(cx, packet, peer_failure);
                    return Ok(());
                }
                require(self.service_type.is_connected(), "a request for a DC initiator")?;
                if self.state == QpState::RTR && !std::mem::replace(&mut self.established, true) {
                    cx.data.post_queue_event(EventType::COMM_EST, QueueType::Pair, self.number);
                }
                self.responder.receive_request(cx, &mut self.target, packet)
            }
            _ => return Err("a packet of another transport or DC session than the queue pair's"),
        };
        if let Err(event) = outcome {
            self.fail(cx, event);
        }
        Ok(())
    }

    /// Moves a queue pair to error, with an event if no completion tells of the cause.
    fn fail(&mut self, cx: &mut Context, event: Option<EventType>) {
        let was_failed = std::mem::replace(&mut self.state, QpState::ERR) == QpState::ERR;
        self.flush_poll = MIN_FLUSH_POLL;
        self.flush(cx);
        let shares =
            matches!(self.target.receives, Receives::Shared(_)) && !self.service_type.is_dc_initiator();
        for event in event.into_iter().chain((shares && !was_failed).then_some(EventType::SRQ_LAST_WQE)) {
            cx.data.post_queue_event(event, QueueType::Pair, self.number);
        }
    }

    /// Completes with errors all that is posted.
    fn flush(&mut self, cx: &mut Context) {
        self.flush_requests(cx);
        if self.state == QpState::ERR {
            self.responder.flush_receives(cx, &mut self.target);
        }
    }
}
