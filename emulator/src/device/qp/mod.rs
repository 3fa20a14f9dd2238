//! Queue pairs and DC targets: their contexts, states and failure.

pub(crate) mod create;
pub(crate) mod dct;
pub(crate) mod modify;

use std::time::Duration;

use prm_layouts::FieldError;
use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Qpc;
use prm_layouts::values::{EventType, QpState, QpType};

use super::Device;
use super::memory::access::Scope;
use super::queues::eq::QueueType;
use super::transport::{Peer, Receives, Requester, Responder, Target};
use crate::syndrome::require;
use crate::wire::packet::{Packet, Service};

/// A failed queue pair's receive record has no doorbell, so it is polled, ever more slowly between these.
const FLUSH_POLL: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(64)];

#[derive(Debug)]
pub(crate) struct Qp {
    pub(crate) number: u32,
    /// The user context that made it.
    pub(crate) uid: u16,
    pub(crate) context: Qpc,
    pub(super) state: QpState,
    /// What each of its completions starts as.
    pub(super) blank: Cqe,
    /// The other end of a connection; for UD and DC, of the latest request.
    pub(super) peer: Peer,
    pub(super) requester: Requester,
    pub(super) target: Target,
    pub(super) responder: Responder,
    /// Whether it is in the schedule's ready queue.
    ready: bool,
    /// Its entry among the schedule's timers.
    timer: Option<Duration>,
    flush_poll: Duration,
    established: bool,
}

impl Qp {
    pub(crate) fn scope(&self) -> Scope {
        Scope { pd: self.context.pd(), queue: self.number }
    }

    pub(super) fn is_datagram(&self) -> bool {
        matches!(self.context.st(), QpType::UD | QpType::QP1)
    }
}

/// A completion that says nothing yet but whose it is.
fn blank_cqe(number: u32, user_index: u32, receives: &Receives) -> Result<Cqe, FieldError> {
    const NO_USER_INDEX: u32 = 0xff_ffff;
    let index = match (user_index, receives) {
        (NO_USER_INDEX, Receives::Shared(queue)) => *queue,
        (NO_USER_INDEX, _) => 0,
        _ => user_index,
    };
    let mut cqe = Cqe::default();
    cqe.set_qpn(Qpn::new(number)?).set_srqn_uidx(index)?;
    Ok(cqe)
}

impl Device {
    /// Lends out a queue pair beside the device, and schedules whatever that leaves it to do.
    fn with_qp<T>(&mut self, number: u32, action: impl FnOnce(&mut Self, &mut Qp) -> T) -> Option<T> {
        let mut qp = self.qps.take(number)?;
        let result = action(self, &mut qp);
        let has_work = qp.responder.has_replies() || qp.state == QpState::RTS && qp.requester.has_work();
        if has_work && !std::mem::replace(&mut qp.ready, true) {
            self.schedule.push_ready(number);
        }
        let due = match qp.state {
            QpState::RTS => qp.requester.deadline(),
            QpState::ERR if matches!(qp.target.receives, Receives::Own(_)) => {
                Some(self.platform.now() + qp.flush_poll)
            }
            _ => None,
        };
        if let Some(due) = due {
            self.schedule.set_timer(number, &mut qp.timer, due);
        }
        self.qps.put(number, qp);
        Some(result)
    }

    pub(super) fn qp_doorbell(&mut self, number: u32, copy: &[u8]) {
        self.with_qp(number, |device, qp| match qp.state {
            QpState::RTS => device.ring_requester(qp, copy),
            QpState::SQER | QpState::ERR => device.flush(qp),
            _ => tracing::trace!(number, "a doorbell before RTS does nothing"),
        });
    }

    /// Gives a queue pair its turn, and says whether it sent anything.
    pub(super) fn serve_qp(&mut self, number: u32) -> bool {
        let sent = self.with_qp(number, |device, qp| {
            qp.ready = false;
            let replied = device.send_replies(&qp.target, &mut qp.responder);
            replied | (qp.state == QpState::RTS && device.send_requests(qp))
        });
        sent.unwrap_or(false)
    }

    /// Says whether the timer set anything going.
    pub(super) fn qp_timer(&mut self, number: u32, due: Duration) -> bool {
        let fired = self.with_qp(number, |device, qp| match qp.state {
            _ if qp.timer.take_if(|timer| *timer == due).is_none() => false,
            QpState::RTS => device.requester_timer(qp),
            QpState::ERR => {
                qp.flush_poll = (2 * qp.flush_poll).min(FLUSH_POLL[1]);
                device.flush(qp);
                false
            }
            _ => false,
        });
        fired.unwrap_or(false)
    }

    /// Fails with what was dropped, and why.
    pub(super) fn qp_receive(&mut self, number: u32, packet: &Packet) -> Result<(), &'static str> {
        self.with_qp(number, |device, qp| device.accept_packet(qp, packet))
            .unwrap_or(Err("a packet for a queue pair that does not exist"))
    }

    fn accept_packet(&mut self, qp: &mut Qp, packet: &Packet) -> Result<(), &'static str> {
        let (header, route) = (&packet.header, &packet.route);
        let receives = matches!(qp.state, QpState::RTR | QpState::RTS | QpState::SQER);
        require(receives, "a packet for a queue pair that is not in RTR or RTS")?;
        let outcome = match header.service {
            Service::Datagram { q_key, source } if qp.is_datagram() => {
                require(q_key == qp.context.q_key(), "a datagram with the wrong Q_Key")?;
                self.receive_datagram(qp, packet, source)?
            }
            service
                if service == qp.peer.service && !qp.is_datagram() && qp.context.st() != QpType::REG_UMR =>
            {
                let expected = route.from == qp.peer.route.to && route.network == qp.peer.route.network;
                require(expected, "a packet from another address than the connection's")?;
                if !header.operation.is_request() {
                    require(qp.state == QpState::RTS, "a response for a queue pair that is not in RTS")?;
                    self.receive_response(qp, packet);
                    return Ok(());
                }
                require(qp.context.st() == QpType::RC, "a request for a DC initiator")?;
                if qp.state == QpState::RTR && !std::mem::replace(&mut qp.established, true) {
                    self.post_queue_event(EventType::COMM_EST, QueueType::Pair, qp.number);
                }
                self.receive_request(&mut qp.target, &mut qp.responder, packet)
            }
            _ => return Err("a packet of another transport or DC session than the queue pair's"),
        };
        if let Err(event) = outcome {
            self.fail_qp(qp, event);
        }
        Ok(())
    }

    pub(super) fn fail_qp_of_broken_cq(&mut self, number: u32) {
        self.with_qp(number, |device, qp| {
            if !matches!(qp.state, QpState::RST | QpState::ERR) {
                qp.target.failure = Some("a completion queue of the queue pair has failed");
                device.fail_qp(qp, Some(EventType::WQ_CATAS_ERROR));
            }
        });
    }

    /// Moves a queue pair to error, with an event if no completion tells of the cause.
    pub(super) fn fail_qp(&mut self, qp: &mut Qp, event: Option<EventType>) {
        let was_failed = std::mem::replace(&mut qp.state, QpState::ERR) == QpState::ERR;
        qp.flush_poll = FLUSH_POLL[0];
        self.flush(qp);
        let shares = matches!(qp.target.receives, Receives::Shared(_)) && qp.context.st() != QpType::DCI;
        for event in event.into_iter().chain((shares && !was_failed).then_some(EventType::SRQ_LAST_WQE)) {
            self.post_queue_event(event, QueueType::Pair, qp.number);
        }
    }

    /// Completes with errors all that is posted.
    pub(super) fn flush(&mut self, qp: &mut Qp) {
        self.flush_requests(qp);
        if qp.state == QpState::ERR {
            self.flush_receives(&mut qp.target, &mut qp.responder);
        }
    }
}
