//! The end that posts the requests, on any transport of the library's safe layer.

use std::ops::Range;

use mlx5dv::{
    Buffer, Completion, CompletionKind, CompletionQueue, DcBatch, DcInitiator, DcKey, Endpoint, Inline,
    LocalAddress, OwnedPayload, Pd, Peer, Pool, QKey, RcQp, Remote, RemoteRegion, Request, SendBatch,
    UarKind, UdBatch, UdQp, op,
};

use super::pattern::{self, Checker};
use super::placement::Place;
use super::plan::Plan;
use super::{Operation, Transport};
use crate::failure::{Failure, Outcome};

/// How the target has laid out its memory, and what it wants to be told.
#[derive(Clone, Copy, Debug)]
pub(super) struct Goal {
    pub(super) region: RemoteRegion,
    /// Requests take turns on this many slots.
    pub(super) slots: u64,
    /// It is another process. Each of its slots then holds one message for READs, and it learns of each WRITE that
    /// it is to check from an immediate value.
    pub(super) is_remote: bool,
    /// Others add to its counter too.
    pub(super) is_shared: bool,
}

/// A queue that has no peer yet.
pub(super) enum Queue {
    Rc(RcQp),
    Ud(UdQp),
    Dc(DcInitiator),
}

impl Queue {
    pub(super) fn new(pd: &Pd, cq: &mut CompletionQueue, plan: &Plan, place: &Place) -> Outcome<Self> {
        let blocks = plan.send_blocks();
        Ok(match plan.transport {
            Transport::Rc => Self::Rc(place.rc(pd).send_depth(blocks).receive_depth(0).create(cq)?),
            Transport::Ud => Self::Ud(place.ud(pd).send_depth(blocks).receive_depth(0).create(cq)?),
            Transport::Dc => Self::Dc(place.dc(pd).send_depth(blocks).create(cq)?),
        })
    }

    /// What an RC target connects to.
    pub(super) fn endpoint(&self) -> Option<Endpoint> {
        if let Self::Rc(qp) = self { Some(qp.endpoint()) } else { None }
    }

    pub(super) fn whereabouts(&self) -> (LocalAddress, UarKind) {
        match self {
            Self::Rc(qp) => (qp.local_address().clone(), qp.doorbell()),
            Self::Ud(qp) => (qp.local_address().clone(), qp.doorbell()),
            Self::Dc(qp) => (qp.local_address().clone(), qp.doorbell()),
        }
    }

    pub(super) fn aim(self, target: &Endpoint, key: DcKey, place: &Place) -> Outcome<Way> {
        Ok(match self {
            Self::Rc(mut qp) => qp.connect_with(target, &place.options).map(|()| Way::Rc(qp))?,
            Self::Ud(qp) => qp.peer(target).map(|peer| Way::Ud(qp, peer))?,
            Self::Dc(qp) => qp.peer(target, key).map(|peer| Way::Dc(qp, peer))?,
        })
    }
}

/// A queue and its peer.
pub(super) enum Way {
    Rc(RcQp),
    Ud(UdQp, Peer<QKey>),
    Dc(DcInitiator, Peer<DcKey>),
}

pub(super) struct Initiator {
    way: Way,
    source: Source,
    pub(super) completed: u64,
    last_reply: Option<u64>,
}

/// What the requests are made of.
struct Source {
    plan: Plan,
    goal: Goal,
    /// The buffers that are not under way.
    spare: Vec<Buffer>,
}

impl Initiator {
    pub(super) fn new(pd: &Pd, plan: &Plan, way: Way, goal: Goal) -> Outcome<Self> {
        let pool = Pool::new(pd, plan.window as usize, plan.size)?;
        let spare = (0..plan.window).map(|_| pool.take_len(plan.size)).collect::<Result<_, _>>()?;
        Ok(Self { way, source: Source { plan: *plan, goal, spare }, completed: 0, last_reply: None })
    }

    /// Posts these under one doorbell. Only a request that is posted by itself goes by BlueFlame.
    pub(super) fn post(&mut self, mut requests: Range<u64>) -> Outcome {
        let (source, last) = (&mut self.source, requests.end - 1);
        match (&mut self.way, requests.start == last) {
            (Way::Rc(qp), true) => source.any(qp, last, true),
            (Way::Ud(qp, peer), true) => source.send(&mut (qp, &*peer), last, true),
            (Way::Dc(qp, peer), true) => source.any(&mut (qp, &*peer), last, true),
            (Way::Rc(qp), false) => {
                qp.batch(|batch| requests.try_for_each(|it| source.any(batch, it, it == last)))
            }
            (Way::Ud(qp, peer), false) => qp.batch(|batch| {
                requests.try_for_each(|it| source.send(&mut (&mut *batch, &*peer), it, it == last))
            }),
            (Way::Dc(qp, peer), false) => qp.batch(|batch| {
                requests.try_for_each(|it| source.any(&mut (&mut *batch, &*peer), it, it == last))
            }),
        }
    }

    #[inline]
    pub(super) fn take(&mut self, completion: Completion, checker: &mut Checker) {
        if self.source.plan.verify {
            self.check(&completion, checker);
        }
        self.completed += 1;
        self.source.spare.extend(completion.into_buffer());
    }

    fn check(&mut self, completion: &Completion, checker: &mut Checker) {
        let (Source { plan, goal, .. }, number) = (&self.source, self.completed);
        match (completion.kind(), completion.atomic_value()) {
            (CompletionKind::Read, _) => {
                let message = if goal.is_remote { number % goal.slots } else { number };
                checker.message(message, completion.data(), plan.size);
            }
            (_, Some(value)) if goal.is_shared => {
                let least = self.last_reply.replace(value).map_or(0, |last| last.saturating_add(1));
                checker.at_least(format_args!("the reply to fetch-add {number}"), value, least);
            }
            (_, Some(value)) => {
                checker.number(format_args!("the reply to fetch-add {number}"), value, number)
            }
            _ => {}
        }
    }
}

impl Source {
    #[inline]
    fn buffer(&mut self, request: u64) -> Outcome<Buffer> {
        let mut buffer =
            self.spare.pop().ok_or_else(|| Failure::device("a completion came without its buffer"))?;
        match self.plan.op {
            Operation::Write | Operation::Send if self.plan.verify => pattern::fill(request, &mut buffer),
            Operation::Read if self.plan.verify => buffer.fill(0),
            _ => {}
        }
        Ok(buffer)
    }

    #[inline]
    fn send(&mut self, sink: &mut impl Sink<op::Send>, request: u64, signalled: bool) -> Outcome {
        let buffer = self.buffer(request)?;
        if !self.plan.inline {
            return sink.take(Request::send(buffer).signalled(signalled));
        }
        sink.take(Request::send(Inline(&buffer)).signalled(signalled)).map(|()| self.spare.push(buffer))
    }

    #[inline]
    fn any<S>(&mut self, sink: &mut S, request: u64, signalled: bool) -> Outcome
    where
        S: Sink<op::Send> + Sink<op::Write> + Sink<op::Read> + Sink<op::Atomic<u64>>,
    {
        let Plan { op, inline, verify, .. } = self.plan;
        if op == Operation::Send {
            return self.send(sink, request, signalled);
        }
        let (buffer, start) = (self.buffer(request)?, Remote::from(self.goal.region));
        let remote = start.offset(self.plan.slot(request % self.goal.slots) as u64);
        let announces = verify && self.goal.is_remote;
        match op {
            Operation::Read => sink.take(Request::read(buffer, remote).signalled(signalled)),
            Operation::Atomic => sink.take(Request::fetch_add(buffer, start, 1).signalled(signalled)),
            _ if inline => sink
                .take(write(Inline(&buffer), remote, announces).signalled(signalled))
                .map(|()| self.spare.push(buffer)),
            _ => sink.take(write(buffer, remote, announces).signalled(signalled)),
        }
    }
}

#[inline]
fn write<D: OwnedPayload>(data: D, to: Remote, announces: bool) -> Request<op::Write, D> {
    let request = Request::write(data, to);
    if announces { request.with_immediate(0) } else { request }
}

/// What takes a request: a queue or a batch on it, with the peer that its transport needs.
trait Sink<Op> {
    fn take<D: OwnedPayload>(&mut self, request: Request<Op, D>) -> Outcome;
}

macro_rules! sinks {
    ($(<$($Any:ident)?> $Op:ty: $Sink:ty, |$sink:ident, $request:ident| $take:expr;)*) => {$(
        impl<$($Any: mlx5dv::Operation)?> Sink<$Op> for $Sink {
            #[inline]
            fn take<D: OwnedPayload>(&mut self, $request: Request<$Op, D>) -> Outcome {
                let $sink = self;
                Ok($take?)
            }
        }
    )*};
}

sinks! {
    <Op> Op: RcQp, |qp, request| qp.post(request);
    <Op> Op: SendBatch<'_>, |batch, request| batch.push(request);
    <Op> Op: (&mut DcInitiator, &Peer<DcKey>), |to, request| to.0.post(to.1, request);
    <Op> Op: (&mut DcBatch<'_, '_>, &Peer<DcKey>), |to, request| to.0.push(to.1, request);
    <> op::Send: (&mut UdQp, &Peer<QKey>), |to, request| to.0.post(to.1, request);
    <> op::Send: (&mut UdBatch<'_, '_>, &Peer<QKey>), |to, request| to.0.push(to.1, request);
}
