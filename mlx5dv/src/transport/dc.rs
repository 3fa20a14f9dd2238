//! Dynamic connections of the safe layer: reliable, with no queue pair for each peer.

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Dctc;

use super::methods::{builder_methods, queue_pair_methods};
use crate::address::{ConnectOptions, DcKey, Endpoint, Peer};
use crate::device::LocalAddress;
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::queue::{
    CompletionQueue, Completions, Pair, QueueOptions, Receiver, Refused, SendBatch, Share, SharedQueue,
};
use crate::raw::Dct;
use crate::raw::qp::Service;
use crate::request::{Operation, OwnedPayload, Request};

/// Sends any request of RC to any number of [targets](DcTarget), one after another.
///
/// A request that fails, at any target, flushes all later ones. [Drain](Self::drain) and [reset](Self::reset)
/// the initiator to go on.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{Access, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, Inline, Pd, Region, Request, SharedQueue};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 1024)?);
/// let target = DcTarget::new(&pd, &mut cq, &SharedQueue::new(&pd, 15)?, DcKey(7))?;
/// let region = Region::new(&pd, 64, Access::REMOTE_WRITE)?;
///
/// let mut initiator = DcInitiator::new(&pd, &mut cq)?;
/// let peer = initiator.peer(&target.endpoint(), DcKey(7))?;
/// initiator.post(&peer, Request::write(Inline(b"hello"), region.remote()))?;
///
/// cq.wait(Duration::from_secs(5))?;
/// assert_eq!(region.to_vec(0, 5)?, b"hello");
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[derive(Debug)]
pub struct DcInitiator {
    pub(crate) pair: Pair,
    behaviour: ConnectOptions,
}

impl DcInitiator {
    /// An initiator of 128 requests. [`builder`](Self::builder) has the choices.
    pub fn new(pd: &Pd, cq: &mut CompletionQueue) -> Result<Self> {
        Self::builder(pd).create(cq)
    }

    /// Starts to describe an initiator.
    pub fn builder(pd: &Pd) -> DcInitiatorBuilder<'_> {
        DcInitiatorBuilder { pd, options: QueueOptions::default(), behaviour: ConnectOptions::default() }
    }

    /// Resolves a target, which must have the same MTU.
    pub fn peer(&self, target: &Endpoint, key: DcKey) -> Result<Peer<DcKey>> {
        let own = self.behaviour.mtu(self.local_address().port.active_mtu, self.behaviour.max_mtu)?;
        if target.mtu != own {
            let ([theirs, own], number) = ([target.mtu, own].map(|it| it.bytes().unwrap_or(0)), target.qpn);
            let message =
                format!("DC target {number} has an MTU of {theirs} bytes, and this initiator {own}");
            return Err(Error::invalid(message).with_advice("give both the same `max_mtu`"));
        }
        Peer::resolve(self.pair.qp.pd(), self.local_address(), target, key, &self.behaviour.path)
    }

    /// Posts one request and rings the doorbell; by BlueFlame, if it has such a register.
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<DcKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.pair.send.post(request, peer)
    }

    /// Posts all that `fill` pushes under one doorbell, even if it returns an error or panics. This is the
    /// fastest way to post.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut DcBatch<'_, '_>) -> R) -> R {
        self.pair.send.batch(|batch| fill(&mut DcBatch(batch)))
    }

    queue_pair_methods!();

    /// Makes it ready again after a failure. It must be [idle](Self::is_idle): [drain](Self::drain) it first.
    pub fn reset(&mut self) -> Result<()> {
        self.pair.reset().map(|()| self.pair.send.open())
    }
}

/// Requests that will share one doorbell. See [`DcInitiator::batch`].
#[derive(Debug)]
pub struct DcBatch<'batch, 'queue>(&'batch mut SendBatch<'queue>);

impl DcBatch<'_, '_> {
    /// Writes a request's WQE and takes its buffer; or hands the request back.
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<DcKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.0.push_to(request, peer).map(drop)
    }

    /// The free blocks. Most requests take two.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.0.room()
    }
}

/// Makes a [`DcInitiator`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DcInitiatorBuilder<'a> {
    pd: &'a Pd,
    options: QueueOptions,
    behaviour: ConnectOptions,
}

impl DcInitiatorBuilder<'_> {
    /// Takes the path, `max_mtu`, the timeout, the retries and `initiator_depth` from `options`.
    pub fn options(self, options: &ConnectOptions) -> Self {
        Self { behaviour: *options, ..self }
    }

    builder_methods!(sends, address);

    /// Creates the initiator, ready to send. `cq` needs room for its depth.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<DcInitiator> {
        let (completions, behaviour) = (Completions { send: cq, receive: None }, self.behaviour);
        let mut pair = completions.create_qp(self.pd, &self.options, Service::DcInitiator(behaviour))?;
        pair.send.open();
        Ok(DcInitiator { pair, behaviour })
    }
}

/// Serves every [initiator](DcInitiator) that knows its key. Messages take their receives from a shared queue.
///
/// An initiator's failure leaves it as it was. If one falls silent in the middle of a message, that receive fails as
/// aborted. Keep the target's completion queue: [dropping that](CompletionQueue#dropping) stops it.
#[derive(Debug)]
pub struct DcTarget {
    pub(crate) dct: Receiver<Dct>,
    endpoint: Endpoint,
    local: LocalAddress,
}

impl DcTarget {
    /// A target that allows all that a region's key does. [`builder`](Self::builder) has the choices.
    pub fn new(pd: &Pd, cq: &mut CompletionQueue, receives: &SharedQueue, key: DcKey) -> Result<Self> {
        Self::builder(pd, receives, key).create(cq)
    }

    /// Starts to describe a target.
    pub fn builder<'a>(pd: &'a Pd, receives: &SharedQueue, key: DcKey) -> DcTargetBuilder<'a> {
        let (options, behaviour) = Default::default();
        DcTargetBuilder { pd, share: receives.share().clone(), key, options, behaviour }
    }

    /// What an initiator needs to reach it, besides the key.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// Its number.
    pub fn number(&self) -> Qpn {
        self.endpoint.qpn
    }

    /// The port and GID that it answers from, and why.
    pub fn local_address(&self) -> &LocalAddress {
        &self.local
    }

    /// Its context as firmware has it now, with the count of requests that had a wrong key.
    pub fn query(&self) -> Result<Dctc> {
        self.dct.with(Dct::query)
    }

    /// Asks for one [event](crate::EventKind::KeyViolation) when a request comes with a wrong key.
    pub fn arm_key_violation(&self) -> Result<()> {
        self.dct.with(Dct::arm_key_violation)
    }
}

/// Makes a [`DcTarget`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DcTargetBuilder<'a> {
    pd: &'a Pd,
    share: Share,
    key: DcKey,
    options: QueueOptions,
    behaviour: ConnectOptions,
}

impl DcTargetBuilder<'_> {
    /// Takes the path, `max_mtu`, `min_rnr_timer` and `remote_access` from `options`.
    pub fn options(self, options: &ConnectOptions) -> Self {
        Self { behaviour: *options, ..self }
    }

    builder_methods!(address);

    /// Creates the target, which serves at once. `cq` needs room for the shared queue.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<DcTarget> {
        let dct = cq.create_dct(self.pd, (&self.share, self.key), &self.options, &self.behaviour)?;
        let (endpoint, local) = dct.with(|dct| Ok((dct.endpoint(), dct.local_address().clone())))?;
        Ok(DcTarget { dct, endpoint, local })
    }
}
