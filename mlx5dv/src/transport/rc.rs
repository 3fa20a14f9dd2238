//! Reliable connections of the safe layer.

use super::methods::{builder_methods, queue_pair_methods, receive_methods};
use crate::address::{ConnectOptions, Endpoint};
use crate::error::Result;
use crate::memory::Pd;
use crate::queue::{CompletionQueue, Completions, Pair, QueueOptions, Refused, SendBatch};
use crate::raw::qp::Service;
use crate::request::{Operation, OwnedPayload, Request};

/// One end of a reliable connection. Every request completes on its [`CompletionQueue`], which may be polled
/// on another thread. Receives can be posted before it is connected.
///
/// When it is dropped, its outstanding requests are abandoned: their buffers return to their pools when the
/// completion queue is next found empty, or is dropped.
#[derive(Debug)]
pub struct RcQp {
    pub(crate) pair: Pair,
}

impl RcQp {
    /// A queue pair of 256 sends and 256 receives. [`builder`](Self::builder) has the choices.
    pub fn new(pd: &Pd, cq: &mut CompletionQueue) -> Result<Self> {
        Self::builder(pd).create(cq)
    }

    /// Starts to describe a queue pair.
    pub fn builder(pd: &Pd) -> RcBuilder<'_> {
        RcBuilder { pd, options: QueueOptions::default() }
    }

    /// What the peer needs to connect to it.
    pub fn endpoint(&self) -> Endpoint {
        self.pair.qp.endpoint()
    }

    /// Connects it to the queue pair at `peer`, which must be connected to this one too.
    pub fn connect(&mut self, peer: &Endpoint) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// Like [`connect`](Self::connect), with a choice of path, timeouts and rights.
    pub fn connect_with(&mut self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        self.pair.check_running()?;
        self.pair.qp.connect(peer, options)?;
        self.pair.send.open();
        Ok(())
    }

    /// Connects it and `other`, of the same adapter, to each other. Their packets stay inside the adapter, whose
    /// port need not be up if it can [force loopback](ConnectOptions::force_loopback).
    pub fn connect_loopback(&mut self, other: &mut Self) -> Result<()> {
        let force_loopback = self.local_address().port.state != crate::values::PortState::Active;
        let options = ConnectOptions { force_loopback, ..ConnectOptions::default() };
        self.connect_with(&other.endpoint(), &options)?;
        other.connect_with(&self.endpoint(), &options)
    }

    /// Posts one request and rings the doorbell; by BlueFlame, if it has such a register.
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.pair.send.post(request, ())
    }

    /// Posts all that `fill` pushes under one doorbell. This is the fastest way to post.
    ///
    /// What was pushed is posted even if `fill` returns an error or panics.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        self.pair.send.batch(fill)
    }

    receive_methods!();
    queue_pair_methods!();

    /// Makes it as new, with the same number and another [endpoint](Self::endpoint), to be connected again. It
    /// must be [idle](Self::is_idle): [drain](Self::drain) it first.
    pub fn reset(&mut self) -> Result<()> {
        self.pair.reset()
    }
}

/// Makes an [`RcQp`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RcBuilder<'a> {
    pd: &'a Pd,
    options: QueueOptions,
}

impl RcBuilder<'_> {
    builder_methods!(sends, receives, address);

    /// Creates the queue pair. `cq` needs room for both its depths.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<RcQp> {
        self.create_on(Completions { send: cq, receive: None })
    }

    /// Like [`create`](Self::create), with the receives on a completion queue of their own.
    pub fn create_split(
        &self,
        send_cq: &mut CompletionQueue,
        receive_cq: &mut CompletionQueue,
    ) -> Result<RcQp> {
        self.create_on(Completions { send: send_cq, receive: Some(receive_cq) })
    }

    fn create_on(&self, completions: Completions<'_>) -> Result<RcQp> {
        Ok(RcQp { pair: completions.create_qp(self.pd, &self.options, Service::Connected)? })
    }
}
