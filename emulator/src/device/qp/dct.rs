//! DC targets. A target keeps one responder for each initiator that has come to it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use prm_layouts::ifc::{CreateDctIn, Dctc, QueryDctOut};
use prm_layouts::values::EventType;

use super::blank_cqe;
use super::modify::{MTU, rights};
use crate::config::LinkLayer;
use crate::device::command::Command;
use crate::device::memory::access::Scope;
use crate::device::objects::Kind;
use crate::device::queues::eq::QueueType;
use crate::device::transport::{LINK_PATIENCE, Peer, Receives, Responder, Target};
use crate::device::{Device, limits, port};
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::{Packet, Service, Session, Station, Verdict};

refusals! {
    NOT_DRAINED = 0x0d01, BAD_RES_STATE, "a DC target must be drained before it is destroyed";
}

// The context's `state`.
const ACTIVE: u8 = 0;
const DRAINED: u8 = 2;

/// How many initiators a target remembers. It forgets idle ones to make room.
const MAX_INITIATORS: usize = 1 << 16;

/// How long an initiator on this adapter may be silent in the middle of a SEND. Adapters abort such a receive and go
/// on, as UCX's `uct_rc_mlx5_iface_check_rx_completion` expects. When they do is not public, so the time is ours.
const PATIENCE: Duration = Duration::from_millis(250);

/// An initiator's address and number.
type Initiator = (Station, u32);

/// An initiator's latest session.
#[derive(Debug)]
struct Connection {
    serial: u64,
    responder: Responder,
    is_loopback: bool,
    /// When a SEND that is under way is given up, unless another packet comes.
    deadline: Duration,
}

#[derive(Debug)]
pub(crate) struct Dct {
    context: Dctc,
    target: Target,
    sessions: HashMap<Initiator, Connection>,
    /// The initiators that are owed replies.
    owed: VecDeque<Initiator>,
    reports_violations: bool,
    /// Its entry among the schedule's timers.
    timer: Option<Duration>,
}

impl Dct {
    /// Why it last failed an initiator.
    pub(in crate::device) fn take_failure(&mut self) -> Option<&'static str> {
        self.target.failure.take()
    }
}

impl Device {
    pub(in crate::device) fn create_dct(&mut self, command: &mut Command) -> Outcome {
        let mut context = *command.input::<CreateDctIn>()?.dct_context_entry();
        require(context.port() == port::NUMBER, port::NO_SUCH_PORT)?;
        let ethernet = self.config.link_layer == LinkLayer::Ethernet;
        require(!ethernet || self.port.address(context.my_addr_index().into()).is_some(), port::EMPTY_GID)?;
        self.port.check_pkey_index(context.pkey_index())?;
        self.check_responder_scatter(context.cs_res(), context.cqn())?;
        let mtu = context.mtu().bytes().ok_or(MTU)?;
        let rights = rights(context.rre(), context.rwe(), context.rae(), context.atomic_mode())?;
        context.set_state(ACTIVE)?.set_dc_access_key_violation_count(0);

        let shared = context.srqn_xrqn().get();
        let uses = [(Kind::Pd, context.pd().get()), (Kind::Cq, context.cqn().get()), (Kind::Rmp, shared)];
        let number = self.objects.create(Kind::Dct, command.uid, &uses)?;
        let (scope, receives) = (Scope { pd: context.pd(), queue: number }, Receives::Shared(shared));
        let blank = blank_cqe(number, context.user_index(), &receives)?;
        let mut target = Target::new(scope, context.cqn(), blank, context.cs_res(), receives);
        (target.rights, target.mtu, target.rnr_timer) = (rights, mtu, context.min_rnr_nak());
        target.max_reads = 1 << limits::LOG_MAX_READS;
        let dct = Dct {
            context,
            target,
            sessions: HashMap::new(),
            owed: VecDeque::new(),
            reports_violations: false,
            timer: None,
        };
        self.dcts.insert(number, dct);
        command.reply_number(number)
    }

    fn named_dct(&mut self, command: &Command) -> Outcome<&mut Dct> {
        let number = command.named_object(&self.objects, Kind::Dct)?;
        self.dcts.get_mut(number).ok_or(Kind::Dct.missing())
    }

    pub(in crate::device) fn arm_dct(&mut self, command: &mut Command) -> Outcome {
        self.named_dct(command)?.reports_violations = true;
        Ok(())
    }

    pub(in crate::device) fn query_dct(&mut self, command: &mut Command) -> Outcome {
        let context = self.named_dct(command)?.context;
        *command.output::<QueryDctOut>()?.dct_context_entry_mut() = context;
        Ok(())
    }

    pub(in crate::device) fn drain_dct(&mut self, command: &mut Command) -> Outcome {
        let number = command.named_object(&self.objects, Kind::Dct)?;
        self.named_dct(command)?.context.set_state(DRAINED)?;
        self.with_dct(number, |device, dct| {
            dct.target.failure = Some("the DC target was drained");
            for (_, Connection { mut responder, .. }) in dct.sessions.drain() {
                while device.send_replies(&dct.target, &mut responder) {}
                device.flush_receives(&mut dct.target, &mut responder);
            }
            dct.owed.clear();
        });
        self.post_queue_event(EventType::DCT_DRAINED, QueueType::Pair, number);
        Ok(())
    }

    pub(in crate::device) fn destroy_dct(&mut self, command: &mut Command) -> Outcome {
        require(self.named_dct(command)?.context.state() == DRAINED, NOT_DRAINED)?;
        let number = command.destroy_object(&mut self.objects, Kind::Dct)?;
        self.dcts.remove(number);
        Ok(())
    }

    fn with_dct<T>(&mut self, number: u32, action: impl FnOnce(&mut Self, &mut Dct) -> T) -> Option<T> {
        let mut dct = self.dcts.take(number)?;
        let result = action(self, &mut dct);
        self.dcts.put(number, dct);
        Some(result)
    }

    /// Gives a target its turn, and says whether it sent anything.
    pub(in crate::device) fn serve_dct(&mut self, number: u32) -> bool {
        let sent = self.with_dct(number, |device, dct| {
            let mut sent = false;
            dct.owed.retain(|initiator| {
                dct.sessions.get_mut(initiator).is_some_and(|Connection { responder, .. }| {
                    sent |= device.send_replies(&dct.target, responder);
                    responder.has_replies()
                })
            });
            if !dct.owed.is_empty() {
                device.schedule.push_ready(number);
            }
            sent
        });
        sent.unwrap_or(false)
    }

    /// Fails with what was dropped, and why.
    pub(in crate::device) fn dct_receive(
        &mut self,
        session: Session,
        packet: &Packet,
    ) -> Result<(), &'static str> {
        self.with_dct(packet.header.destination, |device, dct| device.accept_dc_request(dct, session, packet))
            .unwrap_or(Err("a packet for a DC target that does not exist"))
    }

    fn accept_dc_request(
        &mut self,
        dct: &mut Dct,
        session: Session,
        packet: &Packet,
    ) -> Result<(), &'static str> {
        let number = packet.header.destination;
        require(dct.context.state() == ACTIVE, "a packet for a DC target that is drained")?;
        let peer = Peer {
            route: packet.route.reversed(),
            destination: session.initiator,
            service: Service::Dynamic(session),
        };
        if session.access_key != dct.context.dc_access_key() {
            let violations = dct.context.dc_access_key_violation_count();
            dct.context.set_dc_access_key_violation_count(violations.saturating_add(1));
            if std::mem::take(&mut dct.reports_violations) {
                self.post_queue_event(EventType::DCT_KEY_VIOLATION, QueueType::Pair, number);
            }
            let mut responder = Responder::new(peer, session.first_psn);
            responder.refuse(Verdict::AccessError);
            dct.target.failure = Some("the DC access key is not the target's");
            self.send_replies(&dct.target, &mut responder);
            return Err("a packet with the wrong DC access key");
        }

        let initiator = (packet.route.from, session.initiator);
        if dct.sessions.len() >= MAX_INITIATORS && !dct.sessions.contains_key(&initiator) {
            dct.sessions.retain(|_, connection| !connection.responder.is_idle());
            require(
                dct.sessions.len() < MAX_INITIATORS,
                "a packet for a DC target with too many initiators",
            )?;
        }
        let is_loopback = packet.route.is_loopback();
        let due = self.platform.now() + if is_loopback { PATIENCE } else { LINK_PATIENCE };
        let fresh = || Responder::new(peer, session.first_psn);
        let first = || Connection { serial: session.serial, responder: fresh(), is_loopback, deadline: due };
        let Connection { serial, responder, deadline, .. } =
            dct.sessions.entry(initiator).or_insert_with(first);
        require(session.serial >= *serial, "a packet of a DC session that has ended")?;
        *deadline = due;
        let was_owed = responder.has_replies();
        if session.serial > *serial {
            dct.target.failure = None;
            self.flush_receives(&mut dct.target, responder);
            (*serial, *responder) = (session.serial, fresh());
        }
        // An initiator's failure ends its session, and leaves the target as it was.
        if self.receive_request(&mut dct.target, responder, packet).is_err() {
            self.flush_receives(&mut dct.target, responder);
        }
        if responder.has_replies() && !was_owed {
            if dct.owed.is_empty() {
                self.schedule.push_ready(number);
            }
            dct.owed.push_back(initiator);
        }
        if responder.is_in_send() {
            self.schedule.set_timer(number, &mut dct.timer, due);
        }
        Ok(())
    }

    /// Aborts the SENDs of initiators that have fallen silent, and says whether there were any.
    pub(in crate::device) fn dct_timer(&mut self, number: u32, due: Duration) -> bool {
        let aborted = self.with_dct(number, |device, dct| {
            dct.timer.take_if(|timer| *timer == due)?;
            let (mut aborted, mut next) = (false, None);
            for ((_, initiator), connection) in
                dct.sessions.iter_mut().filter(|(_, it)| it.responder.is_in_send())
            {
                // One that waits for its turn was held up by this process, and not silent.
                if connection.is_loopback && device.schedule.is_ready(*initiator) {
                    connection.deadline = device.platform.now() + PATIENCE;
                }
                if connection.deadline <= device.platform.now() {
                    device.abort_send(&dct.target, &mut connection.responder);
                    aborted = true;
                } else {
                    next = Some(connection.deadline.min(next.unwrap_or(Duration::MAX)));
                }
            }
            next.into_iter().for_each(|due| device.schedule.set_timer(number, &mut dct.timer, due));
            Some(aborted)
        });
        aborted.flatten().unwrap_or(false)
    }
}
