//! The safe send queue.

use std::time::{Duration, Instant};

use prm_layouts::values::WqState;

use super::batch::{Options, Writer};
use super::in_flight::InFlight;
use super::limit::FrameLimit;
use super::{Outgoing, SendBatch, SendBuilder, Sq};
use crate::device::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pd;
use crate::queue::Refused;
use crate::raw::{CompletionRing, SendRing};
use crate::request::Request;

/// Sends frames. It keeps their memory until [`reclaim`](Self::reclaim) finds that they have left.
///
/// It refuses a frame that is longer than [the port's MTU allows](crate::Device::max_frame_len). The adapter pads
/// one of under 60 bytes. Dropping the queue [flushes](Self::flush) it, for a second at most.
#[doc(alias("IBV_QPT_RAW_PACKET", "TIS"))]
#[derive(Debug)]
pub struct SendQueue {
    ring: SendRing,
    completions: CompletionRing,
    sq: Sq,
    in_flight: InFlight,
    limit: FrameLimit,
    watchdog: Watchdog,
    options: Options,
    blocks: usize,
}

impl SendQueue {
    /// A queue of 512 blocks that sends frames as they are.
    ///
    /// # Errors
    /// As for [`SendBuilder::create`].
    pub fn new(pd: &Pd) -> Result<Self> {
        Self::builder(pd).create()
    }

    /// Chooses the size, checksums, inlining and multi-packet sends.
    pub fn builder(pd: &Pd) -> SendBuilder<'_> {
        SendBuilder::new(pd)
    }

    pub(super) fn of(
        sq: Sq,
        ring: SendRing,
        completions: CompletionRing,
        options: Options,
        limit: FrameLimit,
    ) -> Self {
        let blocks = ring.room();
        let in_flight = InFlight::new(sq.number(), blocks);
        Self { ring, completions, sq, in_flight, limit, watchdog: Watchdog::default(), options, blocks }
    }

    /// Sends one frame; or hands it back.
    ///
    /// # Errors
    /// As for [`SendBatch::push`].
    #[inline]
    pub fn send<F: Outgoing>(&mut self, frame: F) -> Result<(), Refused<F>> {
        self.batch(|batch| batch.push(frame))
    }

    /// Sends one TCP packet as segments of `mss` bytes; or hands it back.
    ///
    /// # Errors
    /// As for [`SendBatch::push_tso`].
    #[inline]
    pub fn send_tso<F: Outgoing>(&mut self, packet: F, mss: u16) -> Result<(), Refused<F>> {
        self.batch(|batch| batch.push_tso(packet, mss))
    }

    /// Sends all that `fill` pushes, with one doorbell and one completion; even if `fill` then panics.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_, '_, '_>) -> R) -> R {
        let Self { ring, in_flight, limit, options, .. } = self;
        ring.batch(|batch| {
            batch.multi_packet(0, options.checksums, |frames| {
                fill(&mut SendBatch::new(&mut Writer { frames, in_flight, limit, options }))
            })
        })
    }

    /// Frees the ring and drops the memory of the frames that have left. Call it as often as `batch`.
    ///
    /// While frames of over 86 bytes are being sent, it reads the MTU with a firmware command, ten times a second at
    /// most.
    ///
    /// # Errors
    /// `Completion` in three cases:
    /// - A [frame has failed](Error::completion). The queue sends nothing until it is [recovered](Self::recover).
    /// - A CQE names another queue, or another batch than the oldest. The queue goes on.
    /// - The MTU has fallen below frames that were sent. The queue goes on.
    #[inline]
    pub fn reclaim(&mut self) -> Result<()> {
        self.take_completions()?;
        self.limit.check_sent()
    }

    #[inline]
    fn take_completions(&mut self) -> Result<()> {
        while let Some(entry) = self.completions.peek() {
            let completed = self.in_flight.complete(&mut self.ring, entry);
            self.completions.consume_one();
            if let Err(error) = completed {
                self.ask_for_confirmation();
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Posts a signalled NOP, if one more CQE is needed to tell a wrong CQE from a lost one.
    #[cold]
    fn ask_for_confirmation(&mut self) {
        let counter = self.ring.next_index();
        // SAFETY: a NOP names no memory. The oldest batch has just made room for it.
        if self.in_flight.awaits_confirmation() && unsafe { self.ring.post(Request::nop()) }.is_ok() {
            self.in_flight.end_batch(counter);
        }
    }

    /// Waits until all frames have left, and [reclaims](Self::reclaim) them.
    ///
    /// # Errors
    /// As for [`reclaim`](Self::reclaim); `TimedOut` also if frames are left after `timeout`, and `System` if the
    /// adapter has died.
    pub fn flush(&mut self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.take_completions()?;
            if self.ring.room() == self.blocks {
                return self.limit.check_sent();
            }
            self.watchdog.tick(self.sq.object().device(), self.completions.consumed())?;
            if start.elapsed() > timeout {
                return Err(Error::new(
                    ErrorKind::TimedOut,
                    format!("frames are still unsent after {timeout:?}"),
                ));
            }
            std::thread::yield_now();
        }
    }

    /// Resets the queue and makes it ready again. Frames that had not left are dropped.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses a transition.
    pub fn recover(&mut self) -> Result<()> {
        // SAFETY: the ring is reset while the queue is, and before that is made ready.
        unsafe {
            self.sq.set_state(WqState::RST)?;
            // One poll stops at the ring's end.
            while self.completions.poll(usize::MAX, |_| {}) > 0 {}
            self.ring.reset();
            self.in_flight.clear();
            self.sq.set_state(WqState::RDY)
        }
    }

    /// The free blocks.
    #[inline]
    pub fn room(&self) -> usize {
        self.ring.room()
    }

    /// The firmware's side of it.
    pub fn sq(&self) -> &Sq {
        &self.sq
    }
}

impl Drop for SendQueue {
    fn drop(&mut self) {
        const LINGER: Duration = Duration::from_secs(1);
        if self.ring.room() < self.blocks
            && let Err(error) = self.flush(LINGER)
        {
            tracing::warn!(target: "devx::resource", "a send queue is dropped: {}", error.message());
        }
        // A clone of the `Sq` would keep it running, and sending memory that has gone back to its pool.
        // SAFETY: nothing safe makes it ready again.
        if !self.in_flight.holds.is_empty() && unsafe { self.sq.set_state(WqState::RST) }.is_ok() {
            self.in_flight.clear();
        }
    }
}
