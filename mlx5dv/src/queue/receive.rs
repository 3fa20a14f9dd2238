//! Posting to a receive queue of the safe layer.

use std::sync::Arc;

use prm_layouts::wqe::UNIT;

use super::Refused;
use super::in_flight::{InFlight, Slots};
use crate::error::{Error, Result};
use crate::memory::{PdId, QueueId};
use crate::raw::receive_cursor::ReceiveCursor;
use crate::raw::{PostError, ReceiveRingParts};
use crate::request::ReceiveBuffer;

#[derive(Debug)]
#[repr(align(64))] // Queues of different threads share no cache line.
pub(crate) struct ReceiveQueue {
    cursor: ReceiveCursor,
    in_flight: Arc<InFlight>,
    demands: Demands,
}

// SAFETY: the queue alone writes to its ring, and may do so from any thread.
unsafe impl Send for ReceiveQueue {}
// SAFETY: a shared reference only reads counts.
unsafe impl Sync for ReceiveQueue {}

impl ReceiveQueue {
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](crate::raw::ReceiveRing::from_raw_parts). `in_flight` is as long as
    /// the ring, is unused, and lives until firmware has destroyed the queue.
    pub(super) unsafe fn new(
        parts: &ReceiveRingParts,
        in_flight: Arc<InFlight>,
        demands: Demands,
    ) -> Result<Self> {
        if parts.stride != UNIT {
            return Err(Error::invalid("a receive of a safe queue has one entry"));
        }
        // SAFETY: the caller makes the same promises.
        Ok(Self { cursor: unsafe { ReceiveCursor::new(parts)? }, in_flight, demands })
    }

    pub(super) fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    /// Makes it as new.
    ///
    /// # Safety
    /// Nothing is in flight, and the adapter is not using the ring.
    pub(super) unsafe fn reset(&mut self) {
        self.cursor.reset();
        self.in_flight.reset();
        self.cursor.publish();
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.cursor.room(self.in_flight.counts.tail())
    }

    /// Posts what `fill` pushes. With no queue, every push is refused.
    #[inline(always)]
    pub(crate) fn batch<R>(queue: Option<&mut Self>, fill: impl FnOnce(&mut ReceiveBatch<'_>) -> R) -> R {
        // `fill` is called in one place, which makes the compiler inline it.
        let mut open = PostOnPanic(match queue {
            Some(queue) => {
                ReceiveBatch { cursor: queue.cursor, slots: queue.in_flight.slots(), queue: Some(queue) }
            }
            None => ReceiveBatch { cursor: ReceiveCursor::without_ring(), slots: Slots::NONE, queue: None },
        });
        // As `new` has checked. Said again here, it spares each receive a test.
        open.0.cursor.stride = UNIT;
        let (result, cursor, queue) = (fill(&mut open.0), open.0.cursor, open.0.queue.take());
        std::mem::forget(open);
        if let Some(queue) = queue {
            queue.cursor.progress = cursor.progress;
            queue.in_flight.counts.publish(cursor.head());
            cursor.publish();
        }
        result
    }
}

/// What the memory of a queue's receives must be.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demands {
    pub(super) pd: PdId,
    pub(super) queue: QueueId,
    /// Whether polling copies small messages to it.
    pub(super) scatters: bool,
}

impl Demands {
    #[inline(always)]
    pub(super) fn check(&self, buffer: &impl ReceiveBuffer) -> Result<(), PostError> {
        if !buffer.is_of(self.pd) {
            return Err(PostError::OtherDomain);
        }
        buffer.check_keys(self.queue).map_err(PostError::Key)?;
        if !buffer.is_writable() {
            return Err(PostError::NotWritable);
        }
        if self.scatters && !buffer.takes_copies() { Err(PostError::ScatterToCqe) } else { Ok(()) }
    }
}

/// Posts the receives of a batch that a panic has cut short.
struct PostOnPanic<'queue>(ReceiveBatch<'queue>);

impl Drop for PostOnPanic<'_> {
    /// Just one call with plain values. More would not be inlined, and the batch could then not stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn post(queue: Option<&mut ReceiveQueue>, head: u16) {
            let Some(queue) = queue else { return };
            queue.cursor.skip_to(head);
            queue.in_flight.counts.publish(head);
            queue.cursor.publish();
        }
        post(self.0.queue.as_deref_mut(), self.0.cursor.head());
    }
}

/// Receives that are handed to the adapter together. See [`RcQp::receive_batch`](crate::RcQp::receive_batch).
#[derive(Debug)]
pub struct ReceiveBatch<'queue> {
    cursor: ReceiveCursor,
    slots: Slots,
    queue: Option<&'queue mut ReceiveQueue>,
}

impl ReceiveBatch<'_> {
    /// Writes a receive into the whole of `buffer`, and takes that.
    ///
    /// # Errors
    /// The buffer comes back, with [`Full`](PostError::Full), [`NoReceiveQueue`](PostError::NoReceiveQueue) or
    /// [`NotWritable`](PostError::NotWritable); or [`OtherDomain`](PostError::OtherDomain) or
    /// [`ScatterToCqe`](PostError::ScatterToCqe).
    #[inline(always)]
    pub fn push<B: ReceiveBuffer>(&mut self, tag: u64, buffer: B) -> Result<(), Refused<B>> {
        let queue = self.queue.as_deref();
        if let Some(Err(error)) = queue.map(|queue| queue.demands.check(&buffer)) {
            return Err(Refused::new(error, buffer));
        }
        match self
            .cursor
            .write_segment(buffer.whole_segment(), || queue.map_or(0, |queue| queue.in_flight.counts.tail()))
        {
            Ok(place) => {
                // SAFETY: the cursor has found the slot free, so it is the poster's.
                unsafe { (*self.slots.at_place(place)).put(tag, buffer) };
                self.cursor.advance();
                Ok(())
            }
            Err(_) if queue.is_some() => Err(Refused::new(PostError::Full, buffer)),
            Err(_) => Err(Refused::new(PostError::NoReceiveQueue, buffer)),
        }
    }

    /// The free slots.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| self.cursor.room(queue.in_flight.counts.tail()))
    }
}
