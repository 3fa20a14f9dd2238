//! Reliable connections of the safe layer.

use super::queue_pair::{Connected, Posts, Receiving, Transport, sealed};
use super::{QueueBuilder, QueuePair};
use crate::address::ConnectOptions;
use crate::error::Result;
use crate::queue::{CompletionQueue, Refused, SendBatch};
use crate::raw::qp::Service;
use crate::request::{ATOMIC_UNITS, CONTROL_UNITS, Operation, OwnedPayload, REMOTE_UNITS, Request};

/// One end of a reliable connection (RC). Receives can be posted before it is connected.
pub type RcQp = QueuePair<Rc>;

/// Makes an [`RcQp`].
pub type RcBuilder<'a> = QueueBuilder<'a, Rc>;

/// Reliable connections: the transport of an [`RcQp`].
#[doc(alias = "IBV_QPT_RC")]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rc;

impl Transport for Rc {}
impl Receiving for Rc {}
impl Connected for Rc {}
impl<Op> Posts<Op, ()> for Rc {}

impl sealed::Transport for Rc {
    const HEADER_UNITS: usize = Self::INLINE_HEADER_UNITS + ATOMIC_UNITS;
    const INLINE_HEADER_UNITS: usize = CONTROL_UNITS + REMOTE_UNITS;

    fn service(&self) -> Service {
        Service::Connected
    }
}

impl RcBuilder<'_> {
    /// Lets it take a [memcpy](Request::memcpy). That needs the capability `dma_mmo_qp` or `dma_mmo_sq`.
    #[doc(alias = "MLX5DV_QP_EX_WITH_MEMCPY")]
    pub fn memcpy(mut self) -> Self {
        self.options.has_memcpy = true;
        self
    }

    /// Lets it take a [WAIT](Request::wait) on `cq`, which may be its own. Call it for each such queue. That needs the
    /// capability `cd`.
    #[doc(alias("cd_master", "IB_QP_CREATE_CROSS_CHANNEL"))]
    pub fn waits_on(mut self, cq: &CompletionQueue) -> Self {
        self.options.waits_on.push(cq.cq.clone());
        self
    }
}

impl RcQp {
    /// The most bytes of one [memcpy](Request::memcpy); 0 unless it was [made for that](RcBuilder::memcpy).
    #[doc(alias = "max_wr_memcpy_length")]
    pub fn max_memcpy_len(&self) -> usize {
        self.pair.qp.memcpy().map_or(0, |memcpy| memcpy.max_len())
    }

    /// Connects it and `other`, of the same adapter, to each other. Their packets stay inside the adapter, whose
    /// port need not be up if it can [force loopback](ConnectOptions::force_loopback).
    ///
    /// # Errors
    /// As for [`connect_with`](Self::connect_with).
    pub fn connect_loopback(&mut self, other: &mut Self) -> Result<()> {
        let force_loopback = self.local_address().port.state != crate::values::PortState::Active;
        let options = ConnectOptions { force_loopback, ..ConnectOptions::default() };
        self.connect_with(&other.endpoint(), &options)?;
        other.connect_with(&self.endpoint(), &options)
    }

    /// Posts one request and rings the doorbell; by BlueFlame, if it has such a register.
    ///
    /// # Errors
    /// As for [`SendBatch::push`].
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.post_to(request, ())
    }

    /// Posts all that `fill` pushes under one doorbell. This is the fastest way to post.
    ///
    /// What was pushed is posted even if `fill` returns an error or panics.
    #[doc(alias("ibv_wr_start", "ibv_wr_complete"))]
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        self.pair.send.batch(fill)
    }
}
