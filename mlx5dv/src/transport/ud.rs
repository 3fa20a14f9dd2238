//! Unreliable datagrams of the safe layer.

use prm_layouts::values::WqeOpcode;

use super::queue_pair::{Posts, Receiving, Transport, sealed};
use super::{QueueBuilder, QueuePair};
use crate::address::{Endpoint, GRH_BYTES, MulticastGroup, PathOptions, Peer, QKey, Sender};
use crate::device::LocalAddress;
use crate::error::Result;
use crate::queue::{Completion, Refused, SendBatch};
use crate::raw::PostError;
use crate::raw::qp::{Membership, Service};
use crate::request::{ADDRESS_UNITS, CONTROL_UNITS, Carries, Operation, OwnedPayload, Payload, Request};

/// A queue pair that sends datagrams of up to one MTU to any peer, and takes them from anyone who has its Q_Key.
///
/// A datagram that finds no receive posted is dropped, and its sender is not told. The adapter puts a header
/// before each one, which a completion's [data](Completion::data) leaves out; so receive buffers need
/// [`receive_capacity`](Self::receive_capacity) bytes. A datagram that does not fit fails the queue pair.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{CompletionQueue, Device, Inline, Pd, Pool, Request, UdQp};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 1024)?);
/// let (mut client, mut server) = (UdQp::new(&pd, &mut cq)?, UdQp::new(&pd, &mut cq)?);
/// server.post_receive(0, Pool::new(&pd, 1, server.receive_capacity())?.take()?)?;
///
/// let peer = client.peer(&server.endpoint())?;
/// client.post(&peer, Request::send(Inline(b"hello")).unsignalled())?;
///
/// let datagram = cq.wait(Duration::from_secs(5))?;
/// assert_eq!(datagram.data(), b"hello");
/// assert_eq!(server.sender(&datagram).map(|it| it.endpoint().qpn), Some(client.number()));
/// # Ok::<(), mlx5dv::Error>(())
/// ```
pub type UdQp = QueuePair<Ud>;

/// Makes a [`UdQp`].
pub type UdBuilder<'a> = QueueBuilder<'a, Ud>;

/// Unreliable datagrams: the transport of a [`UdQp`].
#[doc(alias = "IBV_QPT_UD")]
#[derive(Clone, Debug, Default)]
pub struct Ud {
    key: QKey,
    max_payload: usize,
}

impl Transport for Ud {}
impl Receiving for Ud {}
impl<Op> Posts<Op, &Peer<QKey>> for Ud where QKey: Carries<Op> {}

impl sealed::Transport for Ud {
    const HEADER_UNITS: usize = CONTROL_UNITS + ADDRESS_UNITS;
    const INLINE_HEADER_UNITS: usize = Self::HEADER_UNITS;

    fn service(&self) -> Service {
        Service::Datagram(self.key)
    }

    fn bind(&mut self, local: &LocalAddress) {
        self.max_payload = local.port.active_mtu.bytes().unwrap_or(0);
    }

    /// Refuses what would stop the send queue, or vanish on the wire.
    #[inline(always)]
    fn check<Op, D: Payload>(&self, request: &Request<Op, D>) -> Result<(), PostError> {
        let (bytes, limit) = (request.data.byte_len(), self.max_payload);
        match request.opcode {
            WqeOpcode::SEND_INVAL => Err(PostError::NotForDatagrams),
            _ if bytes > limit => Err(PostError::DatagramTooLong {
                bytes: bytes.try_into().unwrap_or(u32::MAX),
                limit: limit as u32,
            }),
            _ => Ok(()),
        }
    }
}

impl UdBuilder<'_> {
    /// The key that datagrams for it must carry.
    #[doc(alias = "qkey")]
    pub fn q_key(mut self, key: QKey) -> Self {
        self.transport.key = key;
        self
    }
}

impl UdQp {
    /// The key that datagrams for it must carry.
    pub fn q_key(&self) -> QKey {
        self.transport.key
    }

    /// The longest datagram: the port's MTU when the queue pair was made.
    pub fn max_payload(&self) -> usize {
        self.transport.max_payload
    }

    /// The size of a receive buffer that takes any datagram.
    pub fn receive_capacity(&self) -> usize {
        GRH_BYTES + self.transport.max_payload
    }

    /// Resolves a queue pair that has the same Q_Key as this one.
    ///
    /// # Errors
    /// As for [`Peer::resolve`].
    #[doc(alias = "ibv_create_ah")]
    pub fn peer(&self, endpoint: &Endpoint) -> Result<Peer<QKey>> {
        self.peer_with(endpoint, self.transport.key, &PathOptions::default())
    }

    /// Like [`peer`](Self::peer), with a choice of key and path.
    ///
    /// # Errors
    /// As for [`Peer::resolve`].
    pub fn peer_with(&self, endpoint: &Endpoint, key: QKey, path: &PathOptions) -> Result<Peer<QKey>> {
        Peer::resolve(self.pair.qp.pd(), self.local_address(), endpoint, key, path)
    }

    /// Joins a multicast group, until the result or the queue pair is dropped. To send to a group, give its
    /// [endpoint](MulticastGroup::endpoint) to [`peer`](Self::peer).
    ///
    /// # Errors
    /// As for [`raw::Qp::join`](crate::raw::Qp::join), which also says what the network is told.
    #[doc(alias("ibv_attach_mcast", "rdma_join_multicast"))]
    pub fn join(&self, group: &MulticastGroup) -> Result<Membership> {
        self.pair.qp.join(group)
    }

    /// Who sent a datagram; `None` for a completion that is not one of this queue pair.
    ///
    /// It is also `None` if the receive was no [`Buffer`](crate::Buffer). Give [`Sender::of`] the first [`GRH_BYTES`]
    /// of that memory instead.
    #[doc(alias("src_qp", "ibv_wc_read_src_qp"))]
    pub fn sender(&self, completion: &Completion) -> Option<Sender> {
        let header = completion.header().filter(|_| completion.qpn() == self.number())?;
        Some(Sender::of(self.local_address(), completion.cqe(), header))
    }

    /// Resolves the way back to a sender that has the same Q_Key as this one. That asks the kernel, so a busy
    /// server keeps the result.
    ///
    /// # Errors
    /// As for [`Sender::resolve`].
    #[doc(alias = "ibv_create_ah_from_wc")]
    pub fn reply_peer(&self, sender: &Sender) -> Result<Peer<QKey>> {
        sender.resolve(self.pair.qp.pd(), self.local_address(), self.transport.key)
    }

    /// Posts one SEND and rings the doorbell; by BlueFlame, if it has such a register.
    ///
    /// # Errors
    /// As for [`UdBatch::push`].
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<QKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        QKey: Carries<Op>,
    {
        self.post_to(request, peer)
    }

    /// Posts all that `fill` pushes under one doorbell, even if it returns an error or panics. This is the
    /// fastest way to post.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut UdBatch<'_, '_>) -> R) -> R {
        let transport = self.transport.clone();
        self.pair.send.batch(|batch| fill(&mut UdBatch { batch, transport }))
    }
}

/// Datagrams that will share one doorbell. See [`UdQp::batch`].
#[derive(Debug)]
pub struct UdBatch<'batch, 'queue> {
    batch: &'batch mut SendBatch<'queue>,
    transport: Ud,
}

impl UdBatch<'_, '_> {
    /// Writes a request's WQE and takes its buffer; or hands the request back.
    ///
    /// # Errors
    /// As for [`SendBatch::push`], and with [`DatagramTooLong`](PostError::DatagramTooLong) or
    /// [`NotForDatagrams`](PostError::NotForDatagrams).
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<QKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        QKey: Carries<Op>,
    {
        match sealed::Transport::check(&self.transport, &request) {
            Ok(()) => self.batch.push_to(request, peer),
            Err(error) => Err(Refused::new(error, request)),
        }
    }

    /// The free blocks. Most requests take two.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.batch.room()
    }
}
