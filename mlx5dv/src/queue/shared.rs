//! The shared receive queue of the safe layer.

use std::sync::Arc;

use prm_layouts::ids::Srqn;

use super::Refused;
use super::handover::Freed;
use super::receive::Demands;
use super::shared_in_flight::SharedInFlight;
use crate::error::Result;
use crate::memory::{Pd, QueueId};
use crate::raw::shared_cursor::SharedCursor;
use crate::raw::{Srq, SrqBuilder, rarely};
use crate::request::ReceiveBuffer;

/// What a queue pair or DC target keeps of the shared queue that it uses.
#[derive(Clone, Debug)]
pub(crate) struct SrqHandle {
    pub(crate) srq: Srq,
    pub(super) in_flight: Arc<SharedInFlight>,
    pub(super) demands: Demands,
}

/// A shared receive queue (SRQ): receives that any number of RC and UD queue pairs and DC targets take from, as their
/// messages come.
///
/// Each receive completes on the completion queue of the queue pair or DC target that took it, and those queues may be
/// polled on different threads. Each of them needs room for the whole [capacity](Self::capacity), once. The receives
/// stay posted until this and all its users are dropped.
///
/// A receive that has been taken always comes back, unless the adapter loses its CQE. If its queue pair or target is
/// dropped, reset or drained in the middle of the message, it completes as flushed; if its DC initiator falls silent,
/// as aborted. If its [completion queue](super::CompletionQueue#dropping) is dropped, its slot is freed and its buffer
/// returns to its pool.
#[doc(alias("ibv_srq", "srq", "RMP"))]
#[derive(Debug)]
#[repr(align(64))] // Queues of different threads share no cache line.
pub struct SharedQueue {
    cursor: SharedCursor,
    handle: SrqHandle,
    has_posted: bool,
}

// SAFETY: the queue alone writes to its ring, and may do so from any thread.
unsafe impl Send for SharedQueue {}
// SAFETY: a shared reference only reads counts.
unsafe impl Sync for SharedQueue {}

impl SharedQueue {
    /// A queue for at least this many receives, into buffers of `pd`.
    ///
    /// # Errors
    /// As for [`SrqBuilder::create`].
    #[doc(alias = "ibv_create_srq")]
    pub fn new(pd: &Pd, receives: usize) -> Result<Self> {
        let builder = SrqBuilder::new(pd, receives);
        let (slots, _) = builder.geometry()?;
        let in_flight = SharedInFlight::new(slots);
        let (srq, cursor) = builder.create_parts(in_flight.clone())?;
        let demands = Demands { pd: pd.id(), queue: QueueId::SHARED, scatters: pd.scatters_to_cqe() };
        Ok(Self { cursor, handle: SrqHandle { srq, in_flight, demands }, has_posted: false })
    }

    /// Posts a receive into the whole of `buffer`.
    ///
    /// # Errors
    /// As for [`SharedBatch::push`].
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline]
    pub fn post<B: ReceiveBuffer>(&mut self, tag: u64, buffer: B) -> Result<(), Refused<B>> {
        self.batch(|batch| batch.push(tag, buffer))
    }

    /// Posts all the receives that `fill` pushes at once, even if it returns an error or panics.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SharedBatch<'_>) -> R) -> R {
        fill(&mut SharedBatch(self))
    }

    /// Takes back the slots that polling has freed.
    #[inline(never)]
    fn reclaim(&mut self) {
        let Self { cursor, handle, .. } = self;
        handle.in_flight.freed().for_each(|freed| freed.reclaim(|index| cursor.give_back(index)));
    }

    #[cold]
    fn before_first_receive(&mut self) {
        if self.cursor.room() == self.capacity() {
            return;
        }
        self.handle.in_flight.stop_users_without_cq();
        self.has_posted = true;
    }

    /// The receives that can still be posted.
    #[inline]
    pub fn room(&self) -> usize {
        self.cursor.room() + self.handle.in_flight.freed().map(Freed::len).sum::<usize>()
    }

    /// The receives that can be outstanding: a power of two, less one.
    pub fn capacity(&self) -> usize {
        self.handle.srq.capacity()
    }

    /// Its number.
    #[doc(alias("srqn", "ibv_get_srq_num"))]
    pub fn number(&self) -> Srqn {
        self.handle.srq.number()
    }

    /// Asks for one [event](crate::EventKind::SharedLimit) when a message leaves fewer than `limit` receives
    /// posted. Arm it again after each; 0 takes the request back.
    ///
    /// Linux passes the event on since 6.17, and in the stable kernels that have that fix. Counting receives or
    /// asking for the [`limit`](Self::limit) works on all.
    ///
    /// # Errors
    /// As for [`Srq::arm_limit`].
    #[doc(alias("ibv_modify_srq", "srq_limit", "IBV_SRQ_LIMIT"))]
    pub fn arm_limit(&self, limit: usize) -> Result<()> {
        self.handle.srq.arm_limit(limit)
    }

    /// The limit that is armed; 0 once its event has come.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses QUERY_RMP.
    #[doc(alias = "ibv_query_srq")]
    pub fn limit(&self) -> Result<usize> {
        Ok(self.handle.srq.query()?.wq().lwm().into())
    }

    pub(crate) fn handle(&self) -> &SrqHandle {
        &self.handle
    }
}

/// Receives that are handed to the adapter together. See [`SharedQueue::batch`].
#[derive(Debug)]
pub struct SharedBatch<'queue>(&'queue mut SharedQueue);

impl Drop for SharedBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.0.has_posted {
            self.0.before_first_receive();
        }
        self.0.cursor.publish();
    }
}

impl SharedBatch<'_> {
    /// Writes a receive into the whole of `buffer` and takes it; or hands it back.
    ///
    /// # Errors
    /// The buffer comes back, with an error as from [`ReceiveBatch::push`](super::ReceiveBatch::push).
    #[inline(always)]
    pub fn push<B: ReceiveBuffer>(&mut self, tag: u64, buffer: B) -> Result<(), Refused<B>> {
        if let Err(error) = self.0.handle.demands.check(&buffer) {
            return Err(Refused::new(error, buffer));
        }
        if self.0.cursor.room() == 0 {
            rarely();
            self.0.reclaim();
        }
        match self.0.cursor.write_only_entry(buffer.whole_segment()) {
            Ok(index) => {
                // SAFETY: the slot was on the cursor's free list, so it is the poster's.
                unsafe { self.0.handle.in_flight.post(index, tag, buffer) };
                Ok(())
            }
            Err(error) => Err(Refused::new(error, buffer)),
        }
    }

    /// The receives that can still be pushed.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.room()
    }
}
