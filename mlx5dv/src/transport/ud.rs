//! Unreliable datagrams of the safe layer.

use prm_layouts::values::WqeOpcode;

use super::methods::{builder_methods, queue_pair_methods, receive_methods};
use crate::address::{Endpoint, GRH_BYTES, PathOptions, Peer, QKey, Sender};
use crate::error::Result;
use crate::memory::Pd;
use crate::queue::{Completion, CompletionQueue, Completions, Pair, QueueOptions, Refused, SendBatch};
use crate::raw::PostError;
use crate::raw::qp::Service;
use crate::request::{Carries, Operation, OwnedPayload, Request};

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
#[derive(Debug)]
pub struct UdQp {
    pub(crate) pair: Pair,
    key: QKey,
    max_payload: usize,
}

impl UdQp {
    /// A queue pair of 128 sends and 256 receives, with the default Q_Key. [`builder`](Self::builder) has the
    /// choices.
    pub fn new(pd: &Pd, cq: &mut CompletionQueue) -> Result<Self> {
        Self::builder(pd).create(cq)
    }

    /// Starts to describe a queue pair.
    pub fn builder(pd: &Pd) -> UdBuilder<'_> {
        UdBuilder { pd, options: QueueOptions::default(), key: QKey::default() }
    }

    /// What a peer needs to send to it, besides the Q_Key.
    pub fn endpoint(&self) -> Endpoint {
        self.pair.qp.endpoint()
    }

    /// The key that datagrams for it must carry.
    pub fn q_key(&self) -> QKey {
        self.key
    }

    /// The longest datagram: the port's MTU when the queue pair was made.
    pub fn max_payload(&self) -> usize {
        self.max_payload
    }

    /// The size of a receive buffer that takes any datagram.
    pub fn receive_capacity(&self) -> usize {
        GRH_BYTES + self.max_payload
    }

    /// Resolves a queue pair that has the same Q_Key as this one.
    pub fn peer(&self, endpoint: &Endpoint) -> Result<Peer<QKey>> {
        self.peer_with(endpoint, self.key, &PathOptions::default())
    }

    /// Like [`peer`](Self::peer), with a choice of key and path.
    pub fn peer_with(&self, endpoint: &Endpoint, key: QKey, path: &PathOptions) -> Result<Peer<QKey>> {
        Peer::resolve(self.pair.qp.pd(), self.local_address(), endpoint, key, path)
    }

    /// Who sent a datagram; `None` for a completion that is not one of this queue pair.
    pub fn sender(&self, completion: &Completion) -> Option<Sender> {
        let header = completion.header().filter(|_| completion.qpn() == self.number())?;
        Some(Sender::of(self.local_address(), completion.cqe(), header))
    }

    /// Resolves the way back to a sender that has the same Q_Key as this one. That asks the kernel, so a busy
    /// server keeps the result.
    pub fn reply_peer(&self, sender: &Sender) -> Result<Peer<QKey>> {
        sender.resolve(self.pair.qp.pd(), self.local_address(), self.key)
    }

    /// Posts one SEND and rings the doorbell; by BlueFlame, if it has such a register.
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<QKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        QKey: Carries<Op>,
    {
        self.pair.send.post(checked(request, self.max_payload)?, peer)
    }

    /// Posts all that `fill` pushes under one doorbell, even if it returns an error or panics. This is the
    /// fastest way to post.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut UdBatch<'_, '_>) -> R) -> R {
        let max_payload = self.max_payload;
        self.pair.send.batch(|batch| fill(&mut UdBatch { batch, max_payload }))
    }

    receive_methods!();
    queue_pair_methods!();

    /// Makes it ready again after a failure, with the same number. It must be [idle](Self::is_idle):
    /// [drain](Self::drain) it first.
    pub fn reset(&mut self) -> Result<()> {
        self.pair.reset().map(|()| self.pair.send.open())
    }
}

/// Refuses what would stop the send queue, or vanish on the wire.
#[inline(always)]
fn checked<Op, D: OwnedPayload>(
    request: Request<Op, D>,
    limit: usize,
) -> Result<Request<Op, D>, Refused<Request<Op, D>>> {
    let bytes = request.data.byte_len();
    let error = match request.opcode {
        WqeOpcode::SEND_INVAL => PostError::NotForDatagrams,
        _ if bytes > limit => {
            PostError::DatagramTooLong { bytes: bytes.try_into().unwrap_or(u32::MAX), limit: limit as u32 }
        }
        _ => return Ok(request),
    };
    Err(Refused::new(error, request))
}

/// Datagrams that will share one doorbell. See [`UdQp::batch`].
#[derive(Debug)]
pub struct UdBatch<'batch, 'queue> {
    batch: &'batch mut SendBatch<'queue>,
    max_payload: usize,
}

impl UdBatch<'_, '_> {
    /// Writes a request's WQE and takes its buffer; or hands the request back.
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        peer: &Peer<QKey>,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        QKey: Carries<Op>,
    {
        self.batch.push_to(checked(request, self.max_payload)?, peer).map(drop)
    }

    /// The free blocks. Most requests take two.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.batch.room()
    }
}

/// Makes a [`UdQp`].
#[derive(Clone, Debug)]
#[must_use]
pub struct UdBuilder<'a> {
    pd: &'a Pd,
    options: QueueOptions,
    key: QKey,
}

impl UdBuilder<'_> {
    /// The key that datagrams for it must carry.
    pub fn q_key(self, key: QKey) -> Self {
        Self { key, ..self }
    }

    builder_methods!(sends, receives, address);

    /// Creates the queue pair, ready to send. `cq` needs room for both its depths.
    pub fn create(&self, cq: &mut CompletionQueue) -> Result<UdQp> {
        self.create_on(Completions { send: cq, receive: None })
    }

    /// Like [`create`](Self::create), with the receives on a completion queue of their own.
    pub fn create_split(
        &self,
        send_cq: &mut CompletionQueue,
        receive_cq: &mut CompletionQueue,
    ) -> Result<UdQp> {
        self.create_on(Completions { send: send_cq, receive: Some(receive_cq) })
    }

    fn create_on(&self, completions: Completions<'_>) -> Result<UdQp> {
        let mut pair = completions.create_qp(self.pd, &self.options, Service::Datagram(self.key))?;
        pair.send.open();
        let max_payload = pair.qp.local_address().port.active_mtu.bytes().unwrap_or(0);
        Ok(UdQp { pair, key: self.key, max_payload })
    }
}
