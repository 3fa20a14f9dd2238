//! The safe send queue.

use std::time::{Duration, Instant};

use prm_layouts::values::WqState;

use super::in_flight::InFlight;
use super::limit::FrameLimit;
use super::outgoing::{MAX_PIECES, Outgoing};
use super::{SendBuilder, Sq, tso};
use crate::device::watchdog::Watchdog;
use crate::error::{Error, ErrorKind, Result};
use crate::ethernet::Checksums;
use crate::ethernet::port::LONGEST_HEADER;
use crate::ethernet::raw::MultiPacket;
use crate::ethernet::raw::multi_packet::check_length;
use crate::memory::{Pd, Sge};
use crate::queue::Refused;
use crate::raw::{CompletionRing, PostError, SendRing};
use crate::request::{Inline, Request};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub(super) checksums: Checksums,
    pub(super) multi_packet: bool,
    pub(super) inline_up_to: usize,
    /// The bytes that the adapter demands inline.
    pub(super) header: usize,
    /// The longest packet that it segments, if it has TSO.
    pub(super) max_tso: Option<usize>,
}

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
    #[inline]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_, '_, '_>) -> R) -> R {
        let Self { ring, in_flight, limit, options, .. } = self;
        ring.batch(|batch| {
            batch.multi_packet(0, options.checksums, |frames| {
                fill(&mut SendBatch { frames, in_flight, limit, options: *options })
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
        if self.in_flight.holds_memory() && unsafe { self.sq.set_state(WqState::RST) }.is_err() {
            self.in_flight.leak();
        }
    }
}

/// Frames that will share one doorbell. See [`SendQueue::batch`].
#[derive(Debug)]
pub struct SendBatch<'queue, 'batch, 'ring> {
    frames: &'queue mut MultiPacket<'batch, 'ring>,
    in_flight: &'queue mut InFlight,
    limit: &'queue mut FrameLimit,
    options: Options,
}

impl Drop for SendBatch<'_, '_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(counter) = self.frames.finish() {
            self.in_flight.end_batch(counter);
        }
    }
}

impl SendBatch<'_, '_, '_> {
    /// Writes a frame to the ring and takes its memory; or hands it back.
    ///
    /// # Errors
    /// The frame comes back, with [`Full`](crate::PostError::Full), [`Runt`](crate::PostError::Runt),
    /// [`FrameTooLong`](crate::PostError::FrameTooLong) or, if it is to be copied and does not fit a WQE,
    /// [`WqeTooLarge`](crate::PostError::WqeTooLarge).
    #[inline(always)]
    pub fn push<F: Outgoing>(&mut self, frame: F) -> Result<(), Refused<F>> {
        match self.write(&frame) {
            Ok(false) => {}
            Ok(true) => self.in_flight.hold(frame.hold()),
            Err(error) => return Err(Refused::new(error, frame)),
        }
        Ok(())
    }

    /// Has the adapter cut a TCP packet, whose headers lie in its first piece, into frames with `mss` bytes of payload.
    /// It adjusts each frame's lengths, IPv4 identification, sequence number and flags, and fills in its checksums.
    ///
    /// # Errors
    /// As for [`push`](Self::push), where the MTU limits the headers and `mss` together; also
    /// [`NoTso`](crate::PostError::NoTso), [`NotTcp`](crate::PostError::NotTcp), [`ZeroMss`](crate::PostError::ZeroMss)
    /// and [`TsoTooLong`](crate::PostError::TsoTooLong).
    #[doc(alias("IBV_WR_TSO", "LSO", "GSO"))]
    #[inline]
    pub fn push_tso<F: Outgoing>(&mut self, packet: F, mss: u16) -> Result<(), Refused<F>> {
        match self.write_tso(&packet, mss) {
            Ok(()) => self.in_flight.hold(packet.hold()),
            Err(error) => return Err(Refused::new(error, packet)),
        }
        Ok(())
    }

    fn write_tso<F: Outgoing>(&mut self, packet: &F, mss: u16) -> Result<(), PostError> {
        let first = packet.pieces().next().map_or(&[][..], |(bytes, _)| bytes);
        let len = packet.pieces().map(|(bytes, _)| bytes.len()).sum();
        let (header, rest) = first.split_at(tso::check(first, len, mss, self.options.max_tso)?);
        self.limit.check(len.min(header.len() + usize::from(mss)))?;
        let mut sges = [Sge::of(0, 0, Default::default()); MAX_PIECES];
        // SAFETY: this is an Ethernet queue, and `push_tso` keeps the memory until the WQE has completed.
        unsafe {
            if F::IS_COPIED {
                return self.frames.push_request(Request::tso(header, mss, Inline(rest)));
            }
            packet.pieces().zip(&mut sges).for_each(|((_, sge), place)| *place = sge);
            sges[0] = sges[0].skip(header.len());
            self.frames.push_request(Request::tso(header, mss, &sges[..packet.pieces().len()]))
        }
    }

    /// Says whether the adapter will read the frame's memory.
    #[inline(always)]
    fn write<F: Outgoing>(&mut self, frame: &F) -> Result<bool, PostError> {
        let (Options { multi_packet, inline_up_to, header, .. }, mut pieces) = (self.options, frame.pieces());
        let len = pieces.clone().map(|(bytes, _)| bytes.len()).sum();
        check_length(len)?;
        self.limit.check(len)?;
        let is_whole = pieces.len() == 1;
        let is_copied = F::IS_COPIED || len <= inline_up_to;
        // SAFETY: this is an Ethernet queue, and `push` keeps the memory until the WQE has completed.
        unsafe {
            match pieces.next().filter(|_| is_whole && len >= header) {
                Some((bytes, _)) if is_copied && multi_packet => {
                    self.frames.push_inline(bytes).map(|()| false)
                }
                Some((bytes, _)) if is_copied => self.write_alone(bytes, &[]).map(|()| false),
                Some((_, sge)) if multi_packet => self.frames.push(sge).map(|()| true),
                Some((bytes, sge)) => self.write_alone(&bytes[..header], &[sge.skip(header)]).map(|()| true),
                None => self.write_gathered(frame),
            }
        }
    }

    /// A frame of several pieces, or one that is shorter than the header which the adapter demands.
    ///
    /// # Safety
    /// The frame's memory is kept until the WQE has completed.
    unsafe fn write_gathered<F: Outgoing>(&mut self, frame: &F) -> Result<bool, PostError> {
        let (mut header, mut filled) = ([0; LONGEST_HEADER], 0);
        let header = &mut header[..self.options.header];
        let mut sges = [Sge::of(0, 0, Default::default()); MAX_PIECES];
        for ((bytes, sge), rest) in frame.pieces().zip(&mut sges) {
            let copied = bytes.len().min(header.len() - filled);
            header[filled..][..copied].copy_from_slice(&bytes[..copied]);
            filled += copied;
            *rest = sge.skip(copied);
        }
        let count = frame.pieces().len();
        // SAFETY: the caller makes the same promise.
        unsafe { self.write_alone(header, &sges[..count]) }.map(|()| true)
    }

    /// Writes a WQE for one frame.
    ///
    /// # Safety
    /// The memory of `rest` is kept until the WQE has completed.
    #[inline(always)]
    unsafe fn write_alone(&mut self, header: &[u8], rest: &[Sge]) -> Result<(), PostError> {
        let request = Request::frame(rest).with_header(header).with_checksums(self.options.checksums);
        // SAFETY: the caller makes the same promise.
        unsafe { self.frames.push_request(request) }
    }
}
