//! What the queue pairs of all transports have in common.

use std::fmt;
use std::time::Duration;

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Qpc;

use super::QueueBuilder;
use crate::address::{ConnectOptions, Endpoint};
use crate::device::LocalAddress;
use crate::error::Result;
use crate::memory::Pd;
use crate::queue::{Completion, CompletionQueue, CqError, Pair, ReceiveBatch, ReceiveQueue, Refused};
use crate::raw::qp::{LagPort, QpAttributes};
use crate::request::writer::Segments;
use crate::request::{Operation, OwnedPayload, Payload, ReceiveBuffer, Request, Unowned};
use crate::values::UarKind;

/// The transport of a [`QueuePair`]: [`Rc`](super::qp_type::Rc), [`Uc`](super::qp_type::Uc),
/// [`Ud`](super::qp_type::Ud) or [`Dc`](super::qp_type::Dc).
pub trait Transport: sealed::Transport {}

/// A transport whose queue pairs have an endpoint, and take receives: RC, UC and UD.
pub trait Receiving: Transport {}

/// A transport whose queue pairs have one peer: RC and UC.
pub trait Connected: Receiving {}

/// The operations that a transport takes, and the address `A` that each needs: none on RC and UC, and on UD and DC
/// the [`Peer`](crate::Peer) that [`Request::to`] adds.
#[diagnostic::on_unimplemented(
    message = "the transport `{Self}` cannot carry `{Op}`",
    note = "UC carries SENDs and WRITEs, and UD only SENDs"
)]
pub trait Posts<Op, A>: Transport {}

pub(super) mod sealed {
    use crate::device::LocalAddress;
    use crate::raw::PostError;
    use crate::raw::qp::Service;
    use crate::request::{Payload, Request};

    /// A value holds the choices that only this transport has.
    pub trait Transport: Clone + Default + Send + std::fmt::Debug {
        /// The units of a WQE before its data, with the longest operation but the larger masked atomics.
        const HEADER_UNITS: usize;
        /// The same for an operation that can carry inline data.
        const INLINE_HEADER_UNITS: usize;

        fn service(&self) -> Service;

        /// Takes note of the address of a new queue pair.
        fn bind(&mut self, _local: &LocalAddress) {}

        /// Refuses a request that this transport cannot carry.
        #[inline(always)]
        fn check<Op, D: Payload>(&self, _request: &Request<Op, D>) -> Result<(), PostError> {
            Ok(())
        }
    }
}

/// A queue pair of the safe layer. Use it by the name of its transport: [`RcQp`](super::RcQp),
/// [`UcQp`](super::UcQp), [`UdQp`](super::UdQp) or [`DcInitiator`](super::DcInitiator).
///
/// Every request completes on its [`CompletionQueue`], which may be polled on another thread. When it is dropped, its
/// outstanding requests are abandoned: their buffers return to their pools when the completion queue is next found
/// empty, or is dropped.
#[doc(alias("ibv_qp", "ibv_qp_ex", "qp"))]
pub struct QueuePair<T> {
    pub(crate) pair: Pair,
    pub(super) transport: T,
}

impl<T: Transport> QueuePair<T> {
    /// A queue pair of 256 send blocks and, but for DC, 256 receives. [`builder`](Self::builder) has the choices.
    ///
    /// # Errors
    /// As for [`QueueBuilder::create`].
    #[doc(alias("ibv_create_qp", "ibv_create_qp_ex", "mlx5dv_create_qp"))]
    pub fn new(pd: &Pd, cq: &mut CompletionQueue) -> Result<Self> {
        Self::builder(pd).create(cq)
    }

    /// Starts to describe a queue pair.
    pub fn builder(pd: &Pd) -> QueueBuilder<'_, T> {
        QueueBuilder::new(pd, T::default())
    }

    /// Posts one request whose data is plain [`Sge`](crate::Sge)s, for memory whose lifetime the caller manages, and
    /// rings the doorbell. It completes like any other. On UD and DC, address it with [`Request::to`].
    ///
    /// # Errors
    /// As for [`SendBatch::push`](crate::SendBatch::push).
    ///
    /// # Safety
    /// The memory stays registered and allocated until the request has completed or failed, or the queue pair has been
    /// dropped. Until then, nothing writes what it sends, and no reference exists to what it fills.
    #[doc(alias("ibv_post_send", "ibv_wr_set_sge"))]
    #[inline(always)]
    pub unsafe fn post_sges<Op: Operation, D: Payload + Copy, A: Segments + Copy>(
        &mut self,
        request: Request<Op, D, A>,
    ) -> Result<(), Refused<Request<Op, D, A>>>
    where
        T: Posts<Op, A>,
    {
        let address = request.address;
        let posted = self.post_to(request.without_address().map_data(Unowned), address);
        posted.map_err(|refused| {
            refused.map(|request| request.map_data(|Unowned(data)| data).with_address(address))
        })
    }

    #[inline(always)]
    pub(super) fn post_to<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
        address: impl Segments,
    ) -> Result<(), Refused<Request<Op, D>>> {
        match self.transport.check(&request) {
            Ok(()) => self.pair.send.post(request, address),
            Err(error) => Err(Refused::new(error, request)),
        }
    }

    /// The free 64-byte blocks of the send queue, which are not requests: most take one on RC, and two on UD and DC.
    #[inline]
    pub fn send_room(&self) -> usize {
        self.pair.send.room()
    }

    /// Its number.
    #[doc(alias("qp_num", "qpn"))]
    pub fn number(&self) -> Qpn {
        self.pair.qp.number()
    }

    /// The port and GID that it sends from, and why.
    pub fn local_address(&self) -> &LocalAddress {
        self.pair.qp.local_address()
    }

    /// The kind of doorbell register that it got.
    pub fn doorbell(&self) -> UarKind {
        self.pair.qp.uar().kind()
    }

    /// Its whole context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses QUERY_QP.
    #[doc(alias("QUERY_QP", "mlx5dv_devx_qp_query"))]
    pub fn query(&self) -> Result<Qpc> {
        self.pair.qp.query()
    }

    /// Its state and settings as firmware has them now.
    ///
    /// # Errors
    /// As for [`query`](Self::query).
    #[doc(alias = "ibv_query_qp")]
    pub fn attributes(&self) -> Result<QpAttributes> {
        Ok((&self.query()?).into())
    }

    /// The port of a bond (LAG) by which it sends; `None` until one has been [set](Self::set_lag_port).
    ///
    /// # Errors
    /// As for [`raw::Qp::lag_port`](crate::raw::Qp::lag_port).
    #[doc(alias = "mlx5dv_query_qp_lag_port")]
    pub fn lag_port(&self) -> Result<Option<LagPort>> {
        self.pair.qp.lag_port()
    }

    /// Makes it send by this physical port of a bond, from 1. Requests may be outstanding.
    ///
    /// # Errors
    /// As for [`raw::Qp::set_lag_port`](crate::raw::Qp::set_lag_port).
    #[doc(alias = "mlx5dv_modify_qp_lag_port")]
    pub fn set_lag_port(&mut self, port: u8) -> Result<()> {
        self.pair.qp.set_lag_port(port)
    }

    /// Moves it to the error state, in which every request completes as flushed.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses the transition.
    #[doc(alias("IBV_QPS_ERR", "2ERR_QP"))]
    pub fn fail(&mut self) -> Result<()> {
        self.pair.qp.fail()
    }

    /// Whether all that was posted to it has been polled.
    pub fn is_idle(&self) -> bool {
        self.pair.is_idle()
    }

    /// Moves it to the error state, and polls `cq` until none of its requests is outstanding there. `visit`
    /// gets all that completes meanwhile, of other queue pairs too.
    ///
    /// With two completion queues, call it for each. The receives that it has taken from a shared queue count
    /// as its own, and the others stay posted.
    ///
    /// # Errors
    /// `InvalidInput` if it does not complete on `cq`, `TimedOut` if requests are left after `timeout`, and `Command`
    /// or `System` if the adapter has failed.
    #[doc(alias = "ib_drain_qp")]
    pub fn drain(
        &mut self,
        cq: &mut CompletionQueue,
        timeout: Duration,
        visit: impl FnMut(Result<Completion, CqError>),
    ) -> Result<()> {
        self.pair.drain(cq, timeout, visit)
    }

    /// Makes it as new, with the same number. On RC and UC it has another [endpoint](Self::endpoint), and must be
    /// connected again.
    ///
    /// # Errors
    /// `InvalidInput` unless it is [idle](Self::is_idle): [drain](Self::drain) it first. `Command` if firmware or the
    /// kernel refuses a transition.
    #[doc(alias("IBV_QPS_RESET", "2RST_QP"))]
    pub fn reset(&mut self) -> Result<()> {
        self.pair.reset()
    }
}

impl<T: Receiving> QueuePair<T> {
    /// What a peer needs to connect or send to it; on UD, besides the Q_Key.
    pub fn endpoint(&self) -> Endpoint {
        self.pair.qp.endpoint()
    }

    /// Posts a receive into the whole of `buffer`.
    ///
    /// # Errors
    /// As for [`ReceiveBatch::push`].
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub fn post_receive<B: ReceiveBuffer>(&mut self, tag: u64, buffer: B) -> Result<(), Refused<B>> {
        self.receive_batch(|batch| batch.push(tag, buffer))
    }

    /// Posts all the receives that `fill` pushes at once, even if it returns an error or panics.
    #[inline(always)]
    pub fn receive_batch<R>(&mut self, fill: impl FnOnce(&mut ReceiveBatch<'_>) -> R) -> R {
        ReceiveQueue::batch(self.pair.receive.as_mut(), fill)
    }

    /// The receives that can still be posted.
    #[inline]
    pub fn receive_room(&self) -> usize {
        self.pair.receive.as_ref().map_or(0, ReceiveQueue::room)
    }
}

impl<T: Connected> QueuePair<T> {
    /// Connects it to the queue pair at `peer`, by moving it to RTR and RTS. The peer must connect to this one too.
    ///
    /// # Errors
    /// As for [`connect_with`](Self::connect_with).
    #[doc(alias("ibv_modify_qp", "IBV_QPS_RTR", "IBV_QPS_RTS", "INIT2RTR_QP", "RTR2RTS_QP"))]
    pub fn connect(&mut self, peer: &Endpoint) -> Result<()> {
        self.connect_with(peer, &ConnectOptions::default())
    }

    /// Like [`connect`](Self::connect), with a choice of path, timeouts and rights.
    ///
    /// # Errors
    /// As for [`raw::Qp::connect`](crate::raw::Qp::connect); `InvalidInput` also if it has been
    /// [stopped](crate::CompletionQueue#dropping).
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect_with(&mut self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        self.pair.check_running()?;
        self.pair.qp.connect(peer, options)?;
        self.pair.send.open();
        Ok(())
    }

    /// Changes the UDP source port of its packets, by which switches choose among equal paths. Requests may be
    /// outstanding.
    ///
    /// # Errors
    /// As for [`raw::Qp::set_udp_source_port`](crate::raw::Qp::set_udp_source_port).
    #[doc(alias("mlx5dv_modify_qp_udp_sport", "udp_sport"))]
    pub fn set_udp_source_port(&mut self, port: u16) -> Result<()> {
        self.pair.qp.set_udp_source_port(port)
    }
}

impl<T: Transport> fmt::Debug for QueuePair<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QueuePair");
        fields.field("number", &self.number()).field("transport", &self.transport).finish_non_exhaustive()
    }
}
