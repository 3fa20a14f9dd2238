//! The safe receive queue.

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeSyndrome, WqState};

use super::buffers::Buffers;
use super::{Frame, ReceiveBuilder, WorkQueue};
use crate::error::{Error, ErrorKind, Result};
use crate::ethernet::raw::FrameRing;
use crate::memory::Pd;
use crate::raw::PollError;

/// What a queue has received so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReceiveCounts {
    /// The frames that were handed out.
    pub frames: u64,
    /// Those among them whose completions were compressed.
    pub compressed: u64,
    /// The frames that were dropped as too long for a buffer.
    pub too_long: u64,
}

/// Receives frames into buffers of its own, which it keeps posted. Nothing arrives until a
/// [flow](crate::ethernet::Flow) leads to it.
#[doc(alias = "IBV_QPT_RAW_PACKET")]
#[derive(Debug)]
pub struct ReceiveQueue {
    ring: FrameRing,
    buffers: Buffers,
    queue: WorkQueue,
    too_long: u64,
    /// The queue has failed, and has not been recovered.
    is_broken: bool,
}

impl ReceiveQueue {
    /// A queue of 512 buffers for the port's longest frame.
    ///
    /// # Errors
    /// As for [`ReceiveBuilder::create`].
    #[doc(alias = "ibv_create_wq")]
    pub fn new(pd: &Pd) -> Result<Self> {
        Self::builder(pd).create()
    }

    /// Chooses sizes, striding, compression and flags.
    pub fn builder(pd: &Pd) -> ReceiveBuilder<'_> {
        ReceiveBuilder::new(pd)
    }

    /// # Safety
    /// The ring is that of the queue, is unused, and has the slots which the buffers were made for.
    pub(super) unsafe fn start(queue: WorkQueue, mut ring: FrameRing, buffers: Buffers) -> Self {
        // SAFETY: the caller makes the same promises.
        unsafe { buffers.fill(&mut ring) };
        Self { ring, buffers, queue, too_long: 0, is_broken: false }
    }

    /// Lends `visit` up to `max` frames in the order of their arrival, and returns how many there were. It also
    /// posts again the buffers that have become free.
    ///
    /// If `visit` panics, the frames that it was given are consumed, and the next call brings the rest.
    ///
    /// # Errors
    /// `Completion` if a frame is dropped because its CQE is wrong or follows a lost one; the queue goes on. The same
    /// kind after a [failure of the queue](Error::completion), until it is [recovered](Self::recover).
    #[inline(always)]
    pub fn receive(&mut self, max: usize, mut visit: impl FnMut(Frame<'_>)) -> Result<usize> {
        if self.is_broken {
            return Err(broken());
        }
        let received = loop {
            // SAFETY: the buffers have filled this ring.
            match unsafe { self.buffers.poll(&mut self.ring, max, &mut visit) } {
                Ok(frames) => break Ok(frames),
                Err(PollError::Unexpected(cqe)) => break Err(dropped(&cqe)),
                Err(PollError::Failed(error)) if error.syndrome() == CqeSyndrome::LOCAL_LENGTH_ERR => {
                    self.too_long += 1;
                }
                Err(error) => {
                    self.is_broken = true;
                    return Err(error.into());
                }
            }
        };
        self.refill();
        received
    }

    #[inline(always)]
    fn refill(&mut self) {
        // SAFETY: the buffers have filled this ring.
        unsafe { self.buffers.refill(&mut self.ring) };
    }

    /// Resets the queue and makes it ready again. Frames that were waiting are lost; tables, flows and packets
    /// stay as they are.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses a transition.
    pub fn recover(&mut self) -> Result<()> {
        self.is_broken = true;
        // SAFETY: the ring is reset while the queue is, and before that is made ready.
        unsafe {
            self.queue.set_state(WqState::RST)?;
            self.ring.reset();
            self.queue.set_state(WqState::RDY)?;
        }
        self.refill();
        self.is_broken = false;
        Ok(())
    }

    /// What it has received so far.
    pub fn counts(&self) -> ReceiveCounts {
        ReceiveCounts { frames: self.ring.frames, compressed: self.ring.compressed, too_long: self.too_long }
    }

    /// The firmware's side of it, to query, change or stop it.
    pub fn work_queue(&self) -> &WorkQueue {
        &self.queue
    }
}

impl AsRef<WorkQueue> for ReceiveQueue {
    fn as_ref(&self) -> &WorkQueue {
        &self.queue
    }
}

#[cold]
fn dropped(cqe: &Cqe) -> Error {
    let message = format!("a frame was dropped, as its completion is false or follows a lost one: {cqe:?}");
    Error::new(ErrorKind::Completion, message).with_advice("receive again: the queue goes on")
}

#[cold]
fn broken() -> Error {
    Error::new(ErrorKind::Completion, "the receive queue has failed")
        .with_advice("call `ReceiveQueue::recover`")
}
