//! Unreliable connections of the safe layer.

use prm_layouts::values::WqeOpcode;

use super::queue_pair::{Connected, Posts, Receiving, Transport, sealed};
use super::{QueueBuilder, QueuePair};
use crate::queue::{Refused, SendBatch};
use crate::raw::PostError;
use crate::raw::qp::Service;
use crate::request::{CONTROL_UNITS, Operation, OwnedPayload, Payload, REMOTE_UNITS, Request, op};

/// One end of an unreliable connection (UC), which carries SENDs and WRITEs of any length and acknowledges nothing. A
/// READ or an atomic does not compile.
///
/// A request completes when it has left, so its completion says nothing of the peer. Messages arrive in order, once at
/// most. One is lost, and neither end is told, if it loses a packet, finds no receive posted, or names memory that it
/// may not write. The start of such a WRITE may have landed, so announce data [with an
/// immediate value](Request::with_immediate), which comes only with a whole message.
///
/// A SEND that is longer than its receive fails the receiving queue pair. The sender is not told of that either.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{Access, CompletionQueue, Device, Inline, Pd, Pool, Region, Request, UcQp};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 1024)?);
/// let (mut here, mut there) = (UcQp::new(&pd, &mut cq)?, UcQp::new(&pd, &mut cq)?);
/// here.connect(&there.endpoint())?;
/// there.connect(&here.endpoint())?;
///
/// let target = Region::new(&pd, 4096, Access::REMOTE_WRITE)?;
/// there.post_receive(0, Pool::new(&pd, 1, 8)?.take()?)?;
/// here.post(Request::write(Inline(b"hello"), target.remote()).with_immediate(7).unsignalled())?;
///
/// assert_eq!(cq.wait(Duration::from_secs(5))?.immediate(), Some(7));
/// assert_eq!(target.to_vec(0, 5)?, b"hello");
/// # Ok::<(), mlx5dv::Error>(())
/// ```
pub type UcQp = QueuePair<Uc>;

/// Makes a [`UcQp`].
pub type UcBuilder<'a> = QueueBuilder<'a, Uc>;

/// Unreliable connections: the transport of a [`UcQp`].
#[doc(alias = "IBV_QPT_UC")]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Uc;

impl Transport for Uc {}
impl Receiving for Uc {}
impl Connected for Uc {}
impl Posts<op::Send, ()> for Uc {}
impl Posts<op::Write, ()> for Uc {}
impl Posts<op::Nop, ()> for Uc {}

impl sealed::Transport for Uc {
    const HEADER_UNITS: usize = CONTROL_UNITS + REMOTE_UNITS;
    const INLINE_HEADER_UNITS: usize = Self::HEADER_UNITS;

    fn service(&self) -> Service {
        Service::UnreliableConnected
    }

    /// UC has no packet for a SEND that invalidates.
    #[inline(always)]
    fn check<Op, D: Payload>(&self, request: &Request<Op, D>) -> Result<(), PostError> {
        if request.opcode == WqeOpcode::SEND_INVAL { Err(PostError::NotForUnreliable) } else { Ok(()) }
    }
}

impl UcQp {
    /// Posts one SEND or WRITE and rings the doorbell; by BlueFlame, if it has such a register.
    ///
    /// # Errors
    /// As for [`UcBatch::push`].
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        Uc: Posts<Op, ()>,
    {
        self.post_to(request, ())
    }

    /// Posts all that `fill` pushes under one doorbell, even if it returns an error or panics. This is the
    /// fastest way to post.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut UcBatch<'_, '_>) -> R) -> R {
        self.pair.send.batch(|batch| fill(&mut UcBatch(batch)))
    }
}

/// SENDs and WRITEs that will share one doorbell. See [`UcQp::batch`].
#[derive(Debug)]
pub struct UcBatch<'batch, 'queue>(&'batch mut SendBatch<'queue>);

impl UcBatch<'_, '_> {
    /// Writes a request's WQE and takes its data; or hands the request back.
    ///
    /// # Errors
    /// As for [`SendBatch::push`], and with [`NotForUnreliable`](PostError::NotForUnreliable).
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>>
    where
        Uc: Posts<Op, ()>,
    {
        match sealed::Transport::check(&Uc, &request) {
            Ok(()) => self.0.push(request),
            Err(error) => Err(Refused::new(error, request)),
        }
    }

    /// The free blocks. Most requests take one.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.0.room()
    }
}
