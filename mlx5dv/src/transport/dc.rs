//! The initiator of dynamic connections, which are reliable with no queue pair for each peer.

use super::queue_pair::{Posts, Transport, sealed};
use super::{QueueBuilder, QueuePair};
use crate::address::{ConnectOptions, DcKey, Endpoint, Peer};
use crate::error::{Error, Result};
use crate::queue::{Refused, SendBatch};
use crate::raw::qp::Service;
use crate::request::{
    ADDRESS_UNITS, ATOMIC_UNITS, CONTROL_UNITS, Operation, OwnedPayload, REMOTE_UNITS, Request,
};

/// Sends SENDs, WRITEs, READs and atomics to any number of [targets](super::DcTarget), one after another.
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
#[doc(alias = "dci")]
pub type DcInitiator = QueuePair<Dc>;

/// Makes a [`DcInitiator`].
pub type DcInitiatorBuilder<'a> = QueueBuilder<'a, Dc>;

/// Dynamic connections: the transport of a [`DcInitiator`].
#[doc(alias = "MLX5DV_DCTYPE_DCI")]
#[derive(Clone, Debug, Default)]
pub struct Dc(ConnectOptions);

impl Transport for Dc {}
impl<Op> Posts<Op, &Peer<DcKey>> for Dc {}

impl sealed::Transport for Dc {
    const HEADER_UNITS: usize = Self::INLINE_HEADER_UNITS + ATOMIC_UNITS;
    const INLINE_HEADER_UNITS: usize = CONTROL_UNITS + ADDRESS_UNITS + REMOTE_UNITS;

    fn service(&self) -> Service {
        Service::DcInitiator(self.0)
    }
}

impl DcInitiatorBuilder<'_> {
    /// Takes the path, `max_mtu`, the timeout, the retries and `initiator_depth` from `options`.
    pub fn options(mut self, options: &ConnectOptions) -> Self {
        self.transport = Dc(*options);
        self
    }
}

impl DcInitiator {
    /// Resolves a target, which must have the same MTU.
    ///
    /// # Errors
    /// As for [`Peer::resolve`]; `InvalidInput` also if the MTUs differ.
    #[doc(alias = "ibv_create_ah")]
    pub fn peer(&self, target: &Endpoint, key: DcKey) -> Result<Peer<DcKey>> {
        let Dc(options) = &self.transport;
        let own = options.mtu(self.local_address().port.active_mtu, options.max_mtu)?;
        if target.mtu != own {
            let ([theirs, own], number) = ([target.mtu, own].map(|it| it.bytes().unwrap_or(0)), target.qpn);
            let message =
                format!("DC target {number} has an MTU of {theirs} bytes, and this initiator {own}");
            return Err(Error::invalid(message).with_advice("give both the same `max_mtu`"));
        }
        Peer::resolve(self.pair.qp.pd(), self.local_address(), target, key, &options.path)
    }

    /// Posts one request and rings the doorbell; by BlueFlame, if it has such a register.
    ///
    /// # Errors
    /// As for [`SendBatch::push`].
    #[doc(alias = "mlx5dv_wr_set_dc_addr")]
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<DcKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.post_to(request, peer)
    }

    /// Posts all that `fill` pushes under one doorbell, even if it returns an error or panics. This is the
    /// fastest way to post.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut DcBatch<'_, '_>) -> R) -> R {
        self.pair.send.batch(|batch| fill(&mut DcBatch(batch)))
    }
}

/// Requests that will share one doorbell. See [`DcInitiator::batch`].
#[derive(Debug)]
pub struct DcBatch<'batch, 'queue>(&'batch mut SendBatch<'queue>);

impl DcBatch<'_, '_> {
    /// Writes a request's WQE and takes its buffer; or hands the request back.
    ///
    /// # Errors
    /// As for [`SendBatch::push`].
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<DcKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.0.push_to(request, peer)
    }

    /// The free blocks. Most requests take two.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.0.room()
    }
}
