//! Posting to a receive queue of the safe layer.

use std::sync::Arc;

use prm_layouts::wqe::UNIT;

use super::Refused;
use super::lane::{Lane, Slots};
use crate::raw::ReceiveRingParts;
use crate::raw::receive_cursor::ReceiveCursor;
use crate::{Buffer, Error, PostError, Result};

#[derive(Debug)]
#[repr(align(64))] // Queues of different threads share no cache line.
pub(crate) struct ReceiveQueue {
    cursor: ReceiveCursor,
    lane: Arc<Lane>,
}

// SAFETY: the queue alone writes to its ring, and may do so from any thread.
unsafe impl Send for ReceiveQueue {}
// SAFETY: a shared reference only reads counts.
unsafe impl Sync for ReceiveQueue {}

impl ReceiveQueue {
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](crate::raw::ReceiveRing::from_raw_parts). The lane is as long as
    /// the ring, is unused, and lives until firmware has destroyed the queue.
    pub(super) unsafe fn new(parts: &ReceiveRingParts, lane: Arc<Lane>) -> Result<Self> {
        if parts.stride != UNIT {
            return Err(Error::invalid("a receive of a safe queue has one entry"));
        }
        // SAFETY: the caller makes the same promises.
        Ok(Self { cursor: unsafe { ReceiveCursor::new(parts)? }, lane })
    }

    pub(super) fn lane(&self) -> &Lane {
        &self.lane
    }

    /// Makes it as new.
    ///
    /// # Safety
    /// The lane is empty, and the adapter is not using the ring.
    pub(super) unsafe fn reset(&mut self) {
        self.cursor.reset();
        self.lane.reset();
        self.cursor.publish();
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.cursor.room(self.lane.tail())
    }

    /// Posts what `fill` pushes. With no queue, every push is refused.
    #[inline(always)]
    pub(crate) fn batch<R>(queue: Option<&mut Self>, fill: impl FnOnce(&mut ReceiveBatch<'_>) -> R) -> R {
        // `fill` is called in one place, which makes the compiler inline it.
        let mut batch = match queue.as_deref() {
            Some(Self { cursor, lane }) => {
                ReceiveBatch { cursor: *cursor, slots: lane.slots(), lane: Some(lane) }
            }
            None => ReceiveBatch { cursor: ReceiveCursor::without_ring(), slots: Slots::NONE, lane: None },
        };
        // As `new` has checked. Said again here, it spares each receive a test.
        batch.cursor.stride = UNIT;
        let (result, cursor) = (fill(&mut batch), batch.cursor);
        if let Some(queue) = queue {
            queue.cursor.progress = cursor.progress;
            queue.lane.publish(cursor.head());
            cursor.publish();
        }
        result
    }
}

/// Receives that are handed to the adapter together. See [`RcQp::receive_batch`](crate::RcQp::receive_batch).
#[derive(Debug)]
pub struct ReceiveBatch<'queue> {
    cursor: ReceiveCursor,
    slots: Slots<'queue>,
    lane: Option<&'queue Lane>,
}

impl ReceiveBatch<'_> {
    /// Writes a receive into the whole of `buffer` and takes it; or hands it back.
    #[inline(always)]
    pub fn push(&mut self, tag: u64, buffer: Buffer) -> Result<(), Refused<Buffer>> {
        match self.cursor.write_segment(buffer.whole_segment(), || self.lane.map_or(0, Lane::tail)) {
            Ok(index) => {
                let slot = self.slots.nth(index);
                // SAFETY: the cursor has found the slot free, so it is the poster's. It holds no buffer,
                // unless an earlier batch panicked; that one is leaked.
                unsafe {
                    (*slot).tag = tag;
                    (&raw mut (*slot).buffer).write(Some(buffer));
                }
                Ok(())
            }
            Err(error) => Err(Refused::new(self.lane.map_or(PostError::NoReceiveQueue, |_| error), buffer)),
        }
    }

    /// The free slots.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.lane.map_or(0, |lane| self.cursor.room(lane.tail()))
    }
}
