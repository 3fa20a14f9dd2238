//! The shared receive queue of the safe layer.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use prm_layouts::ids::Srqn;

use super::Refused;
use super::receiver::StopHandle;
use crate::error::Result;
use crate::memory::{Buffer, Pd};
use crate::raw::shared_cursor::SharedCursor;
use crate::raw::{Srq, SrqBuilder};

#[derive(Debug, Default)]
struct Slot {
    is_posted: AtomicBool,
    /// While the slot is on the [`Emptied`] stack: the rest of that.
    below: AtomicU32,
    receive: UnsafeCell<(u64, Option<Buffer>)>,
}

/// A stack of slots in one word: its height, and the index of its top. Pollers only push and the poster takes it
/// whole, so no exchange depends on what lies below the top.
#[derive(Clone, Copy, Default)]
struct Emptied(u32);

impl Emptied {
    #[inline(always)]
    fn height(self) -> usize {
        (self.0 >> u16::BITS) as usize
    }

    #[inline(always)]
    fn top(self) -> Option<u16> {
        (self.height() > 0).then_some(self.0 as u16)
    }

    #[inline(always)]
    fn under(self, top: u16) -> Self {
        Self((self.height() as u32 + 1) << u16::BITS | u32::from(top))
    }
}

/// The outstanding receives of a shared queue. Unlike a [`Lane`](super::lane::Lane)'s, they are taken in any
/// order and by any number of completion queues.
#[derive(Debug)]
pub(super) struct SharedLane {
    slots: Box<[Slot]>,
    /// The slots that have been [`Emptied`], which the poster has yet to link.
    emptied: AtomicU32,
    /// Until the first receive is posted: those to stop before that, as they have lost their completion queue.
    orphans: Mutex<Option<Vec<Weak<dyn StopHandle>>>>,
}

// SAFETY: a slot has one owner at a time. It passes to the one poller that clears its flag, and back through
// `emptied`.
unsafe impl Sync for SharedLane {}

impl SharedLane {
    /// The receives that can be outstanding.
    pub(super) fn capacity(&self) -> usize {
        self.slots.len() - 1
    }

    /// The receives that are posted, at some recent moment.
    pub(super) fn outstanding(&self) -> usize {
        self.slots.iter().filter(|slot| slot.is_posted.load(Acquire)).count()
    }

    /// Takes the tag and the buffer of the receive that a CQE reports, if that is outstanding and `accept` agrees.
    #[inline(always)]
    pub(super) fn take_if(
        &self,
        index: u16,
        accept: impl FnOnce(&mut Option<Buffer>) -> bool,
    ) -> Option<(u64, Option<Buffer>)> {
        let slot = self.slots.get(usize::from(index)).filter(|slot| slot.is_posted.swap(false, Acquire))?;
        // SAFETY: this call has cleared the flag, so the slot is its own, and a CQE covers it.
        let receive = unsafe { &mut *slot.receive.get() };
        if !accept(&mut receive.1) {
            slot.is_posted.store(true, Release);
            return None;
        }
        let receive = std::mem::take(receive);
        let push = |stack| {
            slot.below.store(stack, Relaxed);
            Some(Emptied(stack).under(index).0)
        };
        self.emptied.fetch_update(Release, Relaxed, push).ok().map(|_| receive)
    }

    fn orphans(&self) -> MutexGuard<'_, Option<Vec<Weak<dyn StopHandle>>>> {
        self.orphans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps one whose completion queue is going away from taking any more receives. While there has never been one
    /// to take, it may go on serving READs and WRITEs.
    pub(super) fn shut_out(&self, receiver: &Arc<dyn StopHandle>) {
        if let Some(orphans) = &mut *self.orphans() {
            if orphans.len() == orphans.capacity() {
                orphans.retain(|orphan| orphan.strong_count() > 0);
            }
            return orphans.push(Arc::downgrade(receiver));
        }
        receiver.stop();
    }

    #[inline(always)]
    fn emptied(&self) -> Emptied {
        Emptied(self.emptied.load(Relaxed))
    }

    /// Makes the slots that have been emptied the poster's again.
    #[inline(always)]
    fn take_emptied(&self, mut visit: impl FnMut(u16)) {
        // Looking first spares a locked instruction.
        let is_empty = self.emptied().top().is_none();
        let mut stack = if is_empty { Emptied::default() } else { Emptied(self.emptied.swap(0, Acquire)) };
        while let Some(index) = stack.top() {
            stack = Emptied(self.slots[usize::from(index)].below.load(Relaxed));
            visit(index);
        }
    }
}

/// What a queue pair or DC target keeps of the shared queue that it uses.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub(crate) srq: Srq,
    pub(super) lane: Arc<SharedLane>,
}

/// Receives that any number of RC and UD queue pairs and DC targets take from, as their messages come.
///
/// Each receive completes on the completion queue of whoever took it, and those queues may be polled on
/// different threads. Each of them needs room for the whole [capacity](Self::capacity), once. The receives stay
/// posted until this and all who share it are dropped.
///
/// A receive that has been taken comes back, whoever leaves, unless the adapter loses its CQE. If its queue pair or
/// target is dropped, reset or drained in the middle of the message, it completes as flushed; if its DC initiator falls
/// silent, as aborted. If its [completion queue](super::CompletionQueue#dropping) is dropped, its slot is freed and its
/// buffer returns to its pool.
#[derive(Debug)]
#[repr(align(64))] // Queues of different threads share no cache line.
pub struct SharedQueue {
    cursor: SharedCursor,
    share: Share,
    has_posted: bool,
}

// SAFETY: the queue alone writes to its ring, and may do so from any thread.
unsafe impl Send for SharedQueue {}
// SAFETY: a shared reference only reads counts.
unsafe impl Sync for SharedQueue {}

impl SharedQueue {
    /// A queue for at least this many receives, into buffers of `pd`.
    pub fn new(pd: &Pd, receives: usize) -> Result<Self> {
        let builder = SrqBuilder::new(pd, receives);
        let (slots, _) = builder.geometry()?;
        let lane = Arc::new(SharedLane {
            slots: (0..slots).map(|_| Slot::default()).collect(),
            emptied: AtomicU32::default(),
            orphans: Mutex::new(Some(Vec::new())),
        });
        let (srq, cursor) = builder.create_parts(lane.clone())?;
        Ok(Self { cursor, share: Share { srq, lane }, has_posted: false })
    }

    /// Posts a receive into the whole of `buffer`.
    #[inline]
    pub fn post(&mut self, tag: u64, buffer: Buffer) -> Result<(), Refused<Buffer>> {
        self.batch(|batch| batch.push(tag, buffer))
    }

    /// Posts all the receives that `fill` pushes at once, even if it returns an error or panics.
    #[inline]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SharedBatch<'_>) -> R) -> R {
        self.share.lane.take_emptied(|index| self.cursor.give_back(index));
        fill(&mut SharedBatch(self))
    }

    /// Comes before the adapter learns of the first receive.
    #[cold]
    fn stop_orphans(&mut self) {
        if self.cursor.room() == self.capacity() {
            return;
        }
        let orphans = self.share.lane.orphans().take();
        orphans.into_iter().flatten().filter_map(|orphan| orphan.upgrade()).for_each(|orphan| orphan.stop());
        self.has_posted = true;
    }

    /// The receives that can still be posted.
    #[inline]
    pub fn room(&self) -> usize {
        self.cursor.room() + self.share.lane.emptied().height()
    }

    /// The receives that can be outstanding: a power of two, less one.
    pub fn capacity(&self) -> usize {
        self.share.srq.capacity()
    }

    /// Its number.
    pub fn number(&self) -> Srqn {
        self.share.srq.number()
    }

    /// Asks for one [event](crate::EventKind::SharedLimit) when a message leaves fewer than `limit` receives
    /// posted. Arm it again after each; 0 takes the request back.
    ///
    /// Linux passes the event on since 6.17, and in the stable kernels that have that fix. Counting receives or
    /// asking for the [`limit`](Self::limit) works on all.
    pub fn arm_limit(&self, limit: usize) -> Result<()> {
        self.share.srq.arm_limit(limit)
    }

    /// The limit that is armed; 0 once its event has come.
    pub fn limit(&self) -> Result<usize> {
        Ok(self.share.srq.query()?.wq().lwm().into())
    }

    pub(crate) fn share(&self) -> &Share {
        &self.share
    }
}

/// Receives that are handed to the adapter together. See [`SharedQueue::batch`].
#[derive(Debug)]
pub struct SharedBatch<'queue>(&'queue mut SharedQueue);

impl Drop for SharedBatch<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.0.has_posted {
            self.0.stop_orphans();
        }
        self.0.cursor.publish();
    }
}

impl SharedBatch<'_> {
    /// Writes a receive into the whole of `buffer` and takes it; or hands it back.
    #[inline]
    pub fn push(&mut self, tag: u64, buffer: Buffer) -> Result<(), Refused<Buffer>> {
        match self.0.cursor.write([buffer.whole_segment()].into_iter()) {
            Ok(index) => {
                let slot = &self.0.share.lane.slots[usize::from(index)];
                // SAFETY: the slot was on the cursor's free list, so it is the poster's.
                unsafe { *slot.receive.get() = (tag, Some(buffer)) };
                slot.is_posted.store(true, Release);
                Ok(())
            }
            Err(error) => Err(Refused::new(error, buffer)),
        }
    }

    /// The receives that can still be pushed.
    #[inline]
    pub fn room(&self) -> usize {
        self.0.cursor.room()
    }
}
