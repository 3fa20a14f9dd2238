//! The safe send queue.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use prm_layouts::values::WqState;

use super::outgoing::{Held, MAX_PIECES, Outgoing};
use super::{SendBuilder, Sq};
use crate::ethernet::Checksums;
use crate::ethernet::port::LONGEST_HEADER;
use crate::ethernet::raw::MultiPacket;
use crate::ethernet::raw::multi_packet::check_length;
use crate::raw::{CompletionRing, SendRing};
use crate::request::writer::UNITS_PER_BLOCK;
use crate::{Error, ErrorKind, Pd, PostError, Refused, Request, Result, Sge};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Options {
    pub(super) checksums: Checksums,
    pub(super) multi_packet: bool,
    pub(super) inline_up_to: usize,
    /// The bytes that the adapter demands inline.
    pub(super) header: usize,
}

/// The memory of the frames that are on their way, oldest first.
#[derive(Debug)]
struct Ledger {
    held: VecDeque<Held>,
    /// The pieces that have been let go. A WQE's tag is what this will be once it has completed.
    released: u64,
}

impl Ledger {
    #[inline(always)]
    fn end(&self) -> u64 {
        self.released + self.held.len() as u64
    }

    #[inline]
    fn release_to(&mut self, tag: u64) {
        let count = (tag.saturating_sub(self.released) as usize).min(self.held.len());
        self.held.drain(..count);
        self.released += count as u64;
    }
}

/// Sends frames. It keeps their memory until [`reclaim`](Self::reclaim) finds that they have left.
///
/// The adapter drops a frame that is longer than the port's MTU allows, and pads one of under 60 bytes.
#[derive(Debug)]
pub struct SendQueue {
    ring: SendRing,
    completions: CompletionRing,
    sq: Sq,
    ledger: Ledger,
    options: Options,
    blocks: usize,
}

impl SendQueue {
    /// A queue of 512 blocks that sends frames as they are.
    pub fn new(pd: &Pd) -> Result<Self> {
        Self::builder(pd).create()
    }

    /// Chooses the size, checksums, inlining and multi-packet sends.
    pub fn builder(pd: &Pd) -> SendBuilder<'_> {
        SendBuilder::new(pd)
    }

    pub(super) fn of(sq: Sq, ring: SendRing, completions: CompletionRing, options: Options) -> Self {
        let blocks = ring.room();
        // Each piece takes a unit of the ring.
        let ledger = Ledger { held: VecDeque::with_capacity(blocks * UNITS_PER_BLOCK), released: 0 };
        Self { ring, completions, sq, ledger, options, blocks }
    }

    /// Sends one frame; or hands it back.
    #[inline]
    pub fn send<F: Outgoing>(&mut self, frame: F) -> Result<(), Refused<F>> {
        self.batch(|batch| batch.push(frame))
    }

    /// Sends all that `fill` pushes, with one doorbell and one completion.
    #[inline]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_, '_, '_>) -> R) -> R {
        let Self { ring, ledger, options, .. } = self;
        ring.batch(|batch| {
            batch.multi_packet(ledger.end(), options.checksums, |frames| {
                fill(&mut SendBatch { frames, ledger, options: *options })
            })
        })
    }

    /// Frees the ring and drops the memory of the frames that have left. Call it as often as `batch`.
    ///
    /// After an error the queue sends nothing until it is [recovered](Self::recover).
    #[inline]
    pub fn reclaim(&mut self) -> Result<()> {
        let mut done = 0;
        while self.completions.poll_queue(&mut self.ring, usize::MAX, |tag, _| done = tag)? > 0 {
            self.ledger.release_to(done);
        }
        Ok(())
    }

    /// Waits until all frames have left, and reclaims them.
    pub fn flush(&mut self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.reclaim()?;
            if self.ring.room() == self.blocks {
                return Ok(());
            }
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
    pub fn recover(&mut self) -> Result<()> {
        // SAFETY: the ring is reset while the queue is, and before that is made ready.
        unsafe {
            self.sq.set_state(WqState::RST)?;
            // One poll stops at the ring's end.
            while self.completions.poll(usize::MAX, |_| {}) > 0 {}
            self.ring.reset();
            self.ledger.release_to(u64::MAX);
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
        // A clone of the `Sq` would keep it running, and sending memory that has gone back to its pool.
        // SAFETY: nothing safe makes it ready again.
        if !self.ledger.held.is_empty() && unsafe { self.sq.set_state(WqState::RST) }.is_err() {
            std::mem::forget(std::mem::take(&mut self.ledger.held));
        }
    }
}

/// Frames that will share one doorbell. See [`SendQueue::batch`].
#[derive(Debug)]
pub struct SendBatch<'queue, 'batch, 'ring> {
    frames: &'queue mut MultiPacket<'batch, 'ring>,
    ledger: &'queue mut Ledger,
    options: Options,
}

impl SendBatch<'_, '_, '_> {
    /// Writes a frame to the ring and takes its memory; or hands it back.
    #[inline(always)]
    pub fn push<F: Outgoing>(&mut self, frame: F) -> Result<(), Refused<F>> {
        match self.write(&frame) {
            Ok(false) => {}
            Ok(true) => {
                self.ledger.held.extend(frame.hold());
                self.frames.tag = self.ledger.end();
            }
            Err(error) => return Err(Refused::new(error, frame)),
        }
        Ok(())
    }

    /// Says whether the adapter will read the frame's memory.
    #[inline(always)]
    fn write<F: Outgoing>(&mut self, frame: &F) -> Result<bool, PostError> {
        let (Options { multi_packet, inline_up_to, header, .. }, mut pieces) = (self.options, frame.pieces());
        let len = pieces.clone().map(|(bytes, _)| bytes.len()).sum();
        check_length(len)?;
        let is_whole = pieces.len() == 1;
        let is_copied = F::IS_COPIED || len <= inline_up_to;
        // SAFETY: this is an Ethernet queue, and `push` keeps the memory until the WQE has completed.
        unsafe {
            match pieces.next().filter(|_| is_whole && len >= header) {
                Some((bytes, _)) if is_copied && multi_packet => {
                    self.frames.push_inline(bytes).map(|()| false)
                }
                Some((bytes, _)) if is_copied => self.write_alone(bytes, &[], 0).map(|()| false),
                Some((_, sge)) if multi_packet => self.frames.push(sge).map(|()| true),
                Some((bytes, sge)) => {
                    self.write_alone(&bytes[..header], &[sge.skip(header)], 1).map(|()| true)
                }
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
        unsafe { self.write_alone(header, &sges[..count], if F::IS_COPIED { 0 } else { count }) }
            .map(|()| true)
    }

    /// Writes a WQE for one frame, of which `pieces` will be held.
    ///
    /// # Safety
    /// The memory of `rest` is kept until the WQE has completed.
    #[inline(always)]
    unsafe fn write_alone(&mut self, header: &[u8], rest: &[Sge], pieces: usize) -> Result<(), PostError> {
        self.frames.close();
        let request = Request::frame(rest).with_header(header).with_checksums(self.options.checksums);
        // SAFETY: the caller makes the same promise.
        unsafe { self.frames.batch.push(request.unsignalled().tag(self.ledger.end() + pieces as u64)) }
    }
}
