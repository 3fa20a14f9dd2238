//! Writes the frames of a safe send queue's batch.

use std::mem::ManuallyDrop;

use prm_layouts::wqe::DataSegment;

use super::holds::Appender;
use super::in_flight::InFlight;
use super::limit::FrameLimit;
use super::outgoing::{MAX_PIECES, Outgoing};
use super::{holds, tso};
use crate::ethernet::Checksums;
use crate::ethernet::mtu::HEADER_BYTES;
use crate::ethernet::port::LONGEST_HEADER;
use crate::ethernet::raw::MultiPacket;
use crate::ethernet::raw::multi_packet::{MAX_UNITS, check_length};
use crate::memory::Sge;
use crate::queue::Refused;
use crate::raw::{PostError, rarely};
use crate::request::{Inline, Request};

const _: () = assert!(MAX_UNITS <= holds::ROOM && MAX_PIECES <= holds::ROOM);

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

/// Frames that will share one doorbell. See [`SendQueue::batch`](super::SendQueue::batch).
#[derive(Debug)]
pub struct SendBatch<'queue, 'batch, 'ring> {
    writer: &'queue mut Writer<'queue, 'batch, 'ring>,
    cursor: Cursor,
}

/// All that the common frame needs: one piece, of a length that has passed before, for an open multi-packet WQE. No
/// call gets its address, so it can stay in registers.
#[derive(Clone, Copy, Debug)]
struct Cursor {
    /// The free part of that WQE.
    next: *mut DataSegment,
    end: *mut DataSegment,
    /// The least of those lengths, and how many there are.
    shortest: u32,
    lengths: u32,
    appender: Appender,
}

/// Takes every other frame.
#[derive(Debug)]
pub(super) struct Writer<'queue, 'batch, 'ring> {
    pub(super) frames: &'queue mut MultiPacket<'batch, 'ring>,
    pub(super) in_flight: &'queue mut InFlight,
    pub(super) limit: &'queue mut FrameLimit,
    pub(super) options: &'queue Options,
}

impl Drop for SendBatch<'_, '_, '_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the cursor is the writer's last.
        unsafe { self.writer.finish(self.cursor.next, self.cursor.appender) };
    }
}

impl<'queue, 'batch, 'ring> SendBatch<'queue, 'batch, 'ring> {
    #[inline(always)]
    pub(super) fn new(writer: &'queue mut Writer<'queue, 'batch, 'ring>) -> Self {
        if writer.options.multi_packet {
            writer.frames.open();
        }
        Self { cursor: writer.cursor(), writer }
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
        let Cursor { next, end, shortest, lengths, .. } = self.cursor;
        'common: {
            let Some(len) = frame.segment().map(|it| it.byte_count()) else { break 'common };
            if len.wrapping_sub(shortest) >= lengths {
                break 'common;
            }
            // Keeps the two tests apart: merged, they take more instructions.
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("", options(nomem, nostack, preserves_flags)) };
            if next == end {
                break 'common;
            }
            // SAFETY: the WQE has a free unit, and the appender has room for all that it had.
            unsafe {
                // Read anew, a buffer's segment is copied in one piece.
                next.write(frame.segment().unwrap_unchecked());
                frame.hold(&mut self.cursor.appender);
            }
            self.cursor.next = next.wrapping_add(1);
            return Ok(());
        }
        rarely();
        // If unwinding had to drop it, it would be kept in memory all along.
        let frame = ManuallyDrop::new(frame);
        // SAFETY: it has that piece. Saying so spares a test of its address.
        let whole = (frame.pieces().len() == 1).then(|| unsafe { frame.pieces().next().unwrap_unchecked() });
        let written = match whole {
            Some((bytes, _)) if F::IS_COPIED => self.with_writer(|writer| writer.write_whole(bytes, None)),
            Some((bytes, sge)) => self.with_writer(|writer| writer.write_piece(bytes, sge)),
            None => self.with_writer(|writer| writer.write_pieces(&*frame)),
        };
        self.settle(ManuallyDrop::into_inner(frame), written)
    }

    /// Has the adapter cut a TCP packet, whose headers lie in its first piece, into frames with `mss` bytes of payload.
    /// It adjusts each frame's lengths, IPv4 identification, sequence number and flags, and fills in its checksums.
    ///
    /// # Errors
    /// As for [`push`](Self::push), where the MTU limits the headers and `mss` together; also
    /// [`NoTso`](crate::PostError::NoTso), [`NotTcp`](crate::PostError::NotTcp), [`ZeroMss`](crate::PostError::ZeroMss)
    /// and [`TsoTooLong`](crate::PostError::TsoTooLong).
    #[doc(alias("IBV_WR_TSO", "LSO", "GSO"))]
    #[inline(always)]
    pub fn push_tso<F: Outgoing>(&mut self, packet: F, mss: u16) -> Result<(), Refused<F>> {
        let written = self.with_writer(|writer| writer.write_tso(&packet, mss));
        self.settle(packet, written.map(|()| true))
    }

    /// Holds a frame that the writer has just taken, if the adapter will read its memory.
    #[inline(always)]
    fn settle<F: Outgoing>(&mut self, frame: F, is_read: Result<bool, PostError>) -> Result<(), Refused<F>> {
        match is_read {
            Ok(false) => {}
            // SAFETY: the appender is new.
            Ok(true) => unsafe { frame.hold(&mut self.cursor.appender) },
            Err(error) => return Err(Refused::new(error, frame)),
        }
        Ok(())
    }

    /// `write` must not panic once it has changed the writer, or the batch would end with an old cursor.
    #[inline(always)]
    fn with_writer<R>(&mut self, write: impl FnOnce(&mut Writer<'_, '_, '_>) -> R) -> R {
        // SAFETY: the cursor is the writer's last, and is replaced below.
        unsafe { self.writer.commit(self.cursor.next, self.cursor.appender) };
        let result = write(self.writer);
        self.cursor = self.writer.cursor();
        result
    }
}

impl Writer<'_, '_, '_> {
    #[inline(always)]
    fn cursor(&mut self) -> Cursor {
        let (next, end) = self.frames.free_units();
        let shortest = HEADER_BYTES.max(self.options.inline_up_to + 1) as u32;
        let lengths = (self.limit.longest() as u32 + 1).saturating_sub(shortest);
        Cursor { next, end, shortest, lengths, appender: self.in_flight.holds.appender() }
    }

    /// Takes in what has been written through a cursor.
    ///
    /// # Safety
    /// These are of the last cursor, and the writer has done nothing since it made that.
    #[inline(always)]
    unsafe fn commit(&mut self, next: *mut DataSegment, appender: Appender) {
        // SAFETY: a cursor has passed only the units and pieces that it has written.
        unsafe {
            self.frames.fill_to(next);
            self.in_flight.holds.commit(appender);
        }
    }

    /// # Safety
    /// As for [`commit`](Self::commit).
    #[inline(never)]
    unsafe fn finish(&mut self, next: *mut DataSegment, appender: Appender) {
        // SAFETY: the caller makes the same promises.
        unsafe { self.commit(next, appender) };
        if let Some(counter) = self.frames.finish() {
            self.in_flight.end_batch(counter);
        }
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

    /// Keeps the caller's loop small, and its values in registers.
    #[cold]
    #[inline(never)]
    fn write_piece(&mut self, bytes: &[u8], sge: Sge) -> Result<bool, PostError> {
        self.write_whole(bytes, Some(sge))
    }

    /// Says whether the adapter will read the frame's memory, which the caller then holds.
    #[inline(always)]
    fn write_whole(&mut self, bytes: &[u8], sge: Option<Sge>) -> Result<bool, PostError> {
        let Options { multi_packet, inline_up_to, header, .. } = *self.options;
        self.check(bytes.len())?;
        // SAFETY: this is an Ethernet queue, and the caller keeps the memory until the WQE has completed.
        unsafe {
            match sge.filter(|_| bytes.len() > inline_up_to) {
                _ if bytes.len() < header => {
                    let mut padded = [0; LONGEST_HEADER];
                    padded[..bytes.len()].copy_from_slice(bytes);
                    self.write_alone(&padded[..header], &[]).map(|()| false)
                }
                None if multi_packet && self.frames.make_room_inline(bytes.len()) => {
                    self.frames.push_inline(bytes).map(|()| false)
                }
                // A WQE of its own holds a few more bytes, and can wrap around the ring's end.
                None => self.write_alone(bytes, &[]).map(|()| false),
                Some(sge) if multi_packet => self.frames.push(sge).map(|()| true),
                Some(sge) => self.write_alone(&bytes[..header], &[sge.skip(header)]).map(|()| true),
            }
        }
    }

    #[inline(always)]
    fn check(&mut self, len: usize) -> Result<(), PostError> {
        check_length(len)?;
        self.limit.check(len)
    }

    /// Likewise, for a frame of several pieces.
    fn write_pieces<F: Outgoing>(&mut self, frame: &F) -> Result<bool, PostError> {
        self.check(frame.pieces().map(|(bytes, _)| bytes.len()).sum())?;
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
        // SAFETY: the caller keeps the memory until the WQE has completed.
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
