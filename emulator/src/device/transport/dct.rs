//! DC targets. A target keeps one responder for each initiator that has connected to it.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use prm_layouts::ifc::{CreateDctIn, Dctc, QueryDctOut};
use prm_layouts::values::EventType;

use super::page_fault::Resume;
use super::responder::Responder;
use super::target::{MTU, Receives, Rights, Target, check_scatter, new_cqe_template};
use super::{Context, MIN_LINK_TIMEOUT, Peer};
use crate::config::LinkLayer;
use crate::description::Description;
use crate::device::command::Command;
use crate::device::function::counters::sets::{QueueCounter, check_counter_set};
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::port::{self, Port};
use crate::device::queues::cq::CompletionQueues;
use crate::device::queues::eq::QueueType;
use crate::device::table::Table;
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::{AckSyndrome, Packet, PortAddress, Service, Session};

refusals! {
    NOT_DRAINED = 0x0d01, BAD_RES_STATE, "a DC target must be drained before it is destroyed";
    ABSENT = 0x0d02, BAD_OP, "a DC target needs the capability dct";
}

// The context's `state`.
const ACTIVE: u8 = 0;
const DRAINED: u8 = 2;

/// How many initiators a target remembers. It forgets idle ones to make room.
const MAX_INITIATORS: usize = 1 << 16;

/// How long an initiator on this adapter may be silent in the middle of a SEND. Adapters abort such a receive and go
/// on, as UCX's `uct_rc_mlx5_iface_check_rx_completion` expects. When they do is not public, so the time is ours.
const LOOPBACK_SEND_TIMEOUT: Duration = Duration::from_millis(250);

/// An initiator's address and number.
type Initiator = (PortAddress, u32);

/// An initiator's latest session.
#[derive(Debug)]
struct Connection {
    serial: u64,
    responder: Responder,
    is_loopback: bool,
    /// When a SEND that is under way is given up, unless another packet comes.
    deadline: Duration,
}

#[derive(Debug, Default)]
pub(in crate::device) struct DcTargets {
    targets: Table<Dct>,
}

#[derive(Debug)]
struct Dct {
    context: Dctc,
    target: Target,
    sessions: HashMap<Initiator, Connection>,
    /// The initiators whose responders have replies to send.
    pending_replies: VecDeque<Initiator>,
    reports_violations: bool,
    /// Its entry among the schedule's timers.
    timer: Option<Duration>,
}

impl DcTargets {
    pub(crate) fn create(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        cqs: &CompletionQueues,
        port: &Port,
        adapter: &Description,
    ) -> Outcome {
        require(adapter.general.dct(), ABSENT)?;
        let mut context = *command.input::<CreateDctIn>()?.dct_context_entry();
        require(context.port() == port::NUMBER, port::NO_SUCH_PORT)?;
        let ethernet = port.link_layer() == LinkLayer::Ethernet;
        require(!ethernet || port.address(context.my_addr_index().into()).is_some(), port::EMPTY_GID)?;
        port.check_pkey_index(context.pkey_index())?;
        check_scatter(adapter, cqs, context.cs_res(), context.cqn())?;
        check_counter_set(objects, context.counter_set_id())?;
        let mtu = context.mtu().bytes().ok_or(MTU)?;
        let rights = Rights::new(
            context.rre(),
            context.rwe(),
            context.rae(),
            context.atomic_mode(),
            adapter.atomic.atomic_size_dc(),
        )?;
        context.set_state(ACTIVE)?.set_dc_access_key_violation_count(0);

        let shared = context.srqn_xrqn().get();
        let uses = [(Kind::Pd, context.pd().get()), (Kind::Cq, context.cqn().get()), (Kind::Rmp, shared)];
        let number = objects.create(Kind::Dct, command.uid, &uses)?;
        let (scope, receives) = (Scope { pd: context.pd(), queue: number }, Receives::Shared(shared));
        let cqe_template = new_cqe_template(number, context.user_index(), &receives)?;
        let mut target = Target::new(scope, context.cqn(), cqe_template, context.cs_res(), receives);
        (target.rights, target.mtu, target.rnr_timer) = (rights, mtu, context.min_rnr_nak());
        (target.max_reads, target.counter_set) =
            (1 << adapter.general.log_max_ra_res_dc(), context.counter_set_id());
        let dct = Dct {
            context,
            target,
            sessions: HashMap::new(),
            pending_replies: VecDeque::new(),
            reports_violations: false,
            timer: None,
        };
        self.targets.insert(number, dct);
        command.reply_number(number)
    }

    fn named(&mut self, command: &Command, objects: &Objects) -> Outcome<&mut Dct> {
        let number = command.named_object(objects, Kind::Dct)?;
        self.targets.get_mut(number).ok_or(Kind::Dct.missing())
    }

    pub(crate) fn arm(&mut self, command: &mut Command, objects: &Objects) -> Outcome {
        self.named(command, objects)?.reports_violations = true;
        Ok(())
    }

    pub(crate) fn query(&mut self, command: &mut Command, objects: &Objects) -> Outcome {
        let context = self.named(command, objects)?.context;
        *command.output::<QueryDctOut>()?.dct_context_entry_mut() = context;
        Ok(())
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        require(self.named(command, objects)?.context.state() == DRAINED, NOT_DRAINED)?;
        let number = command.destroy_object(objects, Kind::Dct)?;
        self.targets.remove(number);
        Ok(())
    }

    pub(super) fn drain(&mut self, command: &mut Command, cx: &mut Context) -> Outcome {
        let dct = self.named(command, cx.data.objects())?;
        dct.context.set_state(DRAINED)?;
        dct.target.failure = Some("the DC target was drained");
        for (_, Connection { mut responder, .. }) in dct.sessions.drain() {
            while responder.send_replies(cx, &mut dct.target) == Ok(true) {}
            responder.flush_receives(cx, &mut dct.target);
        }
        dct.pending_replies.clear();
        cx.data.post_queue_event(EventType::DCT_DRAINED, QueueType::Pair, dct.target.scope.queue);
        Ok(())
    }

    pub(super) fn resume(&mut self, cx: &mut Context, number: u32, resume: Resume) {
        let Some(dct) = self.targets.get_mut(number) else { return };
        let mut sessions = dct.sessions.iter_mut();
        if let Some(initiator) =
            sessions.find_map(|(initiator, it)| it.responder.resume(resume).then_some(*initiator))
        {
            dct.schedule_replies(cx, initiator);
        }
    }

    /// Why a target last refused a request.
    pub(super) fn take_failure(&mut self, number: u32) -> Option<&'static str> {
        self.targets.get_mut(number)?.target.failure.take()
    }

    /// Gives a target its turn, and says whether it sent anything.
    pub(super) fn serve(&mut self, cx: &mut Context, number: u32) -> bool {
        let Some(dct) = self.targets.get_mut(number) else { return false };
        let mut sent = false;
        dct.pending_replies.retain(|initiator| {
            dct.sessions.get_mut(initiator).is_some_and(|Connection { responder, .. }| {
                sent |= responder.send_replies(cx, &mut dct.target).unwrap_or_else(|_| {
                    responder.flush_receives(cx, &mut dct.target);
                    true
                });
                responder.has_replies()
            })
        });
        if !dct.pending_replies.is_empty() {
            cx.schedule.push_ready(number);
        }
        sent
    }

    /// Fails with what was dropped, and why.
    pub(super) fn receive(
        &mut self,
        cx: &mut Context,
        session: Session,
        packet: &Packet,
    ) -> Result<(), &'static str> {
        let dct = self.targets.get_mut(packet.header.destination);
        dct.ok_or("a packet for a DC target that does not exist")?.accept_request(cx, session, packet)
    }

    /// Aborts the SENDs of initiators that have fallen silent, and says whether there were any.
    ///
    /// `is_held_up` says whether an initiator on this adapter waits after an RNR NAK, or for a page.
    pub(super) fn timer(
        &mut self,
        cx: &mut Context,
        number: u32,
        due: Duration,
        is_held_up: impl Fn(u32) -> bool,
    ) -> bool {
        let Some(dct) = self.targets.get_mut(number).filter(|dct| dct.timer == Some(due)) else {
            return false;
        };
        dct.timer = None;
        let (mut aborted, mut next) = (false, None);
        for ((_, initiator), connection) in
            dct.sessions.iter_mut().filter(|(_, it)| it.responder.is_in_send())
        {
            // An initiator that waits for its turn was delayed by the emulator, and is not silent.
            if connection.is_loopback && (cx.schedule.is_ready(*initiator) || is_held_up(*initiator)) {
                connection.deadline = cx.data.now() + LOOPBACK_SEND_TIMEOUT;
            }
            if connection.deadline <= cx.data.now() {
                connection.responder.abort_send(cx, &dct.target);
                aborted = true;
            } else {
                next = Some(connection.deadline.min(next.unwrap_or(Duration::MAX)));
            }
        }
        if let Some(due) = next {
            cx.schedule.set_timer(number, &mut dct.timer, due);
        }
        aborted
    }
}

impl Dct {
    fn schedule_replies(&mut self, cx: &mut Context, initiator: Initiator) {
        if self.pending_replies.is_empty() {
            cx.schedule.push_ready(self.target.scope.queue);
        }
        self.pending_replies.push_back(initiator);
    }

    fn accept_request(
        &mut self,
        cx: &mut Context,
        session: Session,
        packet: &Packet,
    ) -> Result<(), &'static str> {
        let number = packet.header.destination;
        require(self.context.state() == ACTIVE, "a packet for a DC target that is drained")?;
        let peer = Peer {
            route: packet.route.reversed(),
            destination: session.initiator,
            service: Service::Dynamic(session),
        };
        if session.access_key != self.context.dc_access_key() {
            let violations = self.context.dc_access_key_violation_count();
            self.context.set_dc_access_key_violation_count(violations.saturating_add(1));
            if std::mem::take(&mut self.reports_violations) {
                cx.data.post_queue_event(EventType::DCT_KEY_VIOLATION, QueueType::Pair, number);
            }
            let mut responder = Responder::new(peer, session.first_psn);
            responder.refuse(AckSyndrome::AccessError);
            self.target.failure = Some("the DC access key is not the target's");
            // Only the reply to a read can fail.
            let _ = responder.send_replies(cx, &mut self.target);
            return Err("a packet with the wrong DC access key");
        }

        let initiator = (packet.route.from, session.initiator);
        if self.sessions.len() >= MAX_INITIATORS && !self.sessions.contains_key(&initiator) {
            self.sessions.retain(|_, connection| !connection.responder.is_idle());
            require(
                self.sessions.len() < MAX_INITIATORS,
                "a packet for a DC target with too many initiators",
            )?;
        }
        let is_loopback = packet.route.is_loopback();
        let due = cx.data.now() + if is_loopback { LOOPBACK_SEND_TIMEOUT } else { MIN_LINK_TIMEOUT };
        if self.sessions.get(&initiator).is_none_or(|connection| session.serial > connection.serial) {
            cx.count(self.target.counter_set, QueueCounter::DcConnections);
        }
        let fresh = || Responder::new(peer, session.first_psn);
        let first = || Connection { serial: session.serial, responder: fresh(), is_loopback, deadline: due };
        let Connection { serial, responder, deadline, .. } =
            self.sessions.entry(initiator).or_insert_with(first);
        require(session.serial >= *serial, "a packet of a DC session that has ended")?;
        *deadline = due;
        let had_replies = responder.has_replies();
        if session.serial > *serial {
            self.target.failure = None;
            responder.flush_receives(cx, &mut self.target);
            (*serial, *responder) = (session.serial, fresh());
        }
        // An initiator's failure ends its session, and leaves the target as it was.
        if responder.receive_request(cx, &mut self.target, packet).is_err() {
            responder.flush_receives(cx, &mut self.target);
        }
        if responder.is_in_send() {
            cx.schedule.set_timer(number, &mut self.timer, due);
        }
        if responder.has_replies() && !had_replies {
            self.schedule_replies(cx, initiator);
        }
        Ok(())
    }
}
