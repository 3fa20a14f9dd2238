//! Enhanced multi-packet sends: one WQE for many frames, which then take 16 bytes each.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{DataSegment, EthernetSegment, InlineHeader, UNIT};

use crate::ethernet::Checksums;
use crate::ethernet::mtu::HEADER_BYTES;
use crate::memory::Sge;
use crate::raw::send_cursor::blocks_of;
use crate::raw::{PostError, SendBatch, rarely};
use crate::request::Request;
use crate::request::writer::Segments;

/// DPDK writes none larger.
pub(in crate::ethernet) const MAX_UNITS: usize = 60;
/// The control and Ethernet segments.
const HEAD_UNITS: usize = 2;
/// The frames of one turn of a loop.
const UNROLLED: usize = 8;

/// Frames that share as few WQEs as they can. See [`SendBatch::multi_packet`].
#[doc(alias("eMPW", "ENHANCED_MPSW"))]
#[derive(Debug)]
pub struct MultiPacket<'batch, 'ring> {
    batch: &'batch mut SendBatch<'ring>,
    tag: u64,
    /// The counter of the last WQE that has been written.
    last: Option<u16>,
    checksums: Checksums,
    /// The open WQE and its free part; all null if none is open. A WQE ends with the ring, so that no frame
    /// needs a test for wrapping.
    start: *mut u8,
    next: *mut u8,
    end: *mut u8,
}

impl<'ring> SendBatch<'ring> {
    /// Writes the frames that `fill` pushes as enhanced multi-packet WQEs. The last of them is signalled, and
    /// completes with `tag`.
    ///
    /// If `fill` panics, the same holds of the frames that it has pushed. The queue must have been made
    /// [for that](crate::ethernet::SendBuilder::multi_packet).
    #[inline(always)]
    pub fn multi_packet<R>(
        &mut self,
        tag: u64,
        checksums: Checksums,
        fill: impl FnOnce(&mut MultiPacket<'_, 'ring>) -> R,
    ) -> R {
        let null = std::ptr::null_mut();
        let mut frames =
            MultiPacket { batch: self, tag, last: None, checksums, start: null, next: null, end: null };
        let unwinding = Unwinding(&mut frames);
        let result = fill(unwinding.0);
        std::mem::forget(unwinding);
        frames.end_signalled();
        result
    }
}

/// Ends the frames that a panic has cut short.
struct Unwinding<'frames, 'batch, 'ring>(&'frames mut MultiPacket<'batch, 'ring>);

impl Drop for Unwinding<'_, '_, '_> {
    /// Only a small drop is inlined into a landing pad, and any call that got the batch's own address would keep
    /// it out of registers all the time. So the work is done elsewhere, on a copy.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn end(frames: &mut MultiPacket<'_, '_>) {
            frames.end_signalled();
        }
        // SAFETY: neither type has a destructor. The batch is not used while its copy is, and is then replaced by
        // it; nor are the frames used again.
        unsafe {
            let mut batch = std::ptr::read(self.0.batch);
            // Copied field by field, the frames would make this too large.
            let (mut frames, copy) = (std::ptr::read(self.0), &raw mut batch);
            frames.batch = &mut *copy;
            end(&mut frames);
            std::ptr::write(self.0.batch, batch);
        }
    }
}

/// Moves the free part of a WQE past the frames that have been written to it, at the end or on unwinding.
struct Written<'wqe> {
    next: &'wqe mut *mut u8,
    frames: usize,
}

impl Drop for Written<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.next = self.next.wrapping_add(self.frames * UNIT);
    }
}

impl MultiPacket<'_, '_> {
    /// Adds a whole frame.
    ///
    /// # Errors
    /// [`Runt`](crate::PostError::Runt) if it is shorter than an Ethernet header, and [`Full`](crate::PostError::Full)
    /// if the ring has no room.
    ///
    /// # Safety
    /// See [lending memory](crate::raw::SendRing#lending-memory). The ring is that of an Ethernet send queue.
    #[inline(always)]
    pub unsafe fn push(&mut self, frame: Sge) -> Result<(), PostError> {
        check_length(frame.len())?;
        if self.next == self.end {
            rarely();
            self.reopen(1)?;
        }
        // SAFETY: the open WQE has a free unit.
        unsafe {
            self.next.cast::<DataSegment>().write(frame.segment());
            self.next = self.next.add(UNIT);
        }
        Ok(())
    }

    /// Adds `frame(0)`, `frame(1)` and so on, up to `count` of them, with one check for room for each WQE. This is
    /// the fastest way to send.
    ///
    /// Returns how many it took: [`push`](Self::push) would refuse the next.
    ///
    /// # Safety
    /// As for `push`.
    #[inline(always)]
    pub unsafe fn push_many(&mut self, count: usize, mut frame: impl FnMut(usize) -> Sge) -> usize {
        let mut taken = 0;
        while taken < count && (self.next != self.end || self.reopen(1).is_ok()) {
            let first = self.next.cast::<DataSegment>();
            let fitting = (count - taken).min((self.end.addr() - self.next.addr()) / UNIT);
            let mut written = Written { next: &mut self.next, frames: 0 };
            let mut put = |_| {
                let frame = frame(taken + written.frames);
                let is_long_enough = check_length(frame.len()).is_ok();
                if is_long_enough {
                    // SAFETY: the unit is one of the open WQE's free ones.
                    unsafe { first.add(written.frames).write(frame.segment()) };
                    written.frames += 1;
                }
                is_long_enough
            };
            let took_all = (0..fitting / UNROLLED).all(|_| (0..UNROLLED).all(&mut put))
                && (0..fitting % UNROLLED).all(put);
            taken += written.frames;
            if !took_all {
                break;
            }
        }
        taken
    }

    /// Adds a copy of a whole frame, which saves the adapter a read and costs the processor a copy.
    ///
    /// # Errors
    /// As for [`push`](Self::push); [`WqeTooLarge`](crate::PostError::WqeTooLarge) also if it does not fit one WQE.
    ///
    /// # Safety
    /// The ring is that of an Ethernet send queue.
    #[inline(always)]
    pub unsafe fn push_inline(&mut self, frame: &[u8]) -> Result<(), PostError> {
        check_length(frame.len())?;
        let units = inline_units(frame.len());
        if !self.has_room(units) {
            self.reopen(units)?;
        }
        // SAFETY: the open WQE has that many free units, so the length fits its field too.
        unsafe {
            self.next.add((units - 1) * UNIT).write_bytes(0, UNIT);
            self.next.cast::<InlineHeader>().write(InlineHeader::new(frame.len() as u16));
            self.next.add(size_of::<InlineHeader>()).copy_from_nonoverlapping(frame.as_ptr(), frame.len());
            self.next = self.next.add(units * UNIT);
        }
        Ok(())
    }

    #[inline(always)]
    fn has_room(&self, units: usize) -> bool {
        self.end.addr() - self.next.addr() >= units * UNIT
    }

    /// Whether the open WQE, or else the next, can take a copy of this many bytes with no NOPs before it.
    #[inline(always)]
    pub(in crate::ethernet) fn make_room_inline(&mut self, bytes: usize) -> bool {
        if !self.has_room(inline_units(bytes)) {
            self.open();
        }
        self.has_room(inline_units(bytes))
    }

    /// Starts a WQE with room for at least `units`.
    #[inline(always)]
    fn reopen(&mut self, units: usize) -> Result<(), PostError> {
        let (needed, largest) = (HEAD_UNITS + units, MAX_UNITS.min(self.batch.max_units()));
        if needed > largest {
            return Err(PostError::too_large(needed, largest));
        }
        self.close();
        loop {
            let (start, free) = self.batch.open_wqe()?;
            if free >= needed {
                (self.start, self.next) = (start, start.wrapping_add(HEAD_UNITS * UNIT));
                self.end = start.wrapping_add(free.min(largest) * UNIT);
                return Ok(());
            }
            if self.batch.room() < blocks_of(needed) {
                return Err(PostError::Full);
            }
            // An inlined frame does not fit before the ring's end. Linux, too, fills that with NOPs.
            self.last = Some(self.batch.next_index());
            // SAFETY: the WQE is open, and is just its control segment.
            unsafe { self.batch.close_wqe(WqeOpcode::NOP, 1, self.tag) };
        }
    }

    /// Starts a WQE, if there is room. One that gets no frame is not posted.
    #[inline(always)]
    pub(in crate::ethernet) fn open(&mut self) {
        let _ = self.reopen(1);
    }

    /// The start and end of the open WQE's free part; both null if none is open.
    #[inline(always)]
    pub(in crate::ethernet) fn free_units(&self) -> (*mut DataSegment, *mut DataSegment) {
        (self.next.cast(), self.end.cast())
    }

    /// Adds the frames that have been written to the [free units](Self::free_units), up to `next`.
    ///
    /// # Safety
    /// As for [`push`](Self::push). None is shorter than an Ethernet header.
    #[inline(always)]
    pub(in crate::ethernet) unsafe fn fill_to(&mut self, next: *mut DataSegment) {
        self.next = next.cast();
    }

    /// Adds a WQE of another kind.
    ///
    /// # Safety
    /// See [lending memory](crate::raw::SendRing#lending-memory).
    #[inline(always)]
    pub(in crate::ethernet) unsafe fn push_request<Op: Segments, D: Segments, A: Segments>(
        &mut self,
        request: Request<Op, D, A>,
    ) -> Result<(), PostError> {
        self.close();
        let counter = self.batch.next_index();
        // SAFETY: the caller makes the same promise.
        unsafe { self.batch.push(request.unsignalled().tag(self.tag))? };
        self.last = Some(counter);
        Ok(())
    }

    /// Ends the open WQE, and returns the counter of the one that will be signalled if no other follows.
    #[inline(always)]
    pub(in crate::ethernet) fn finish(&mut self) -> Option<u16> {
        self.close();
        self.last
    }

    #[inline(always)]
    fn end_signalled(&mut self) {
        if self.finish().is_some() {
            // SAFETY: a WQE has been written.
            unsafe { self.batch.signal_last() };
        }
    }

    /// Ends the open WQE.
    #[inline(always)]
    fn close(&mut self) {
        let units = (self.next.addr() - self.start.addr()) / UNIT;
        if units > HEAD_UNITS {
            self.last = Some(self.batch.next_index());
            // SAFETY: the WQE is open, and this segment was the last of its units to be written.
            unsafe {
                self.start.add(UNIT).cast::<EthernetSegment>().write(self.checksums.segment());
                self.batch.close_wqe(WqeOpcode::ENHANCED_MPSW, units, self.tag);
            }
        }
        [self.start, self.next, self.end] = [std::ptr::null_mut(); 3];
    }
}

#[inline(always)]
fn inline_units(bytes: usize) -> usize {
    (size_of::<InlineHeader>() + bytes).div_ceil(UNIT)
}

/// Refuses what is shorter than an Ethernet header. That covers a count of 0, which would mean 2 GiB.
#[inline(always)]
pub(in crate::ethernet) fn check_length(bytes: usize) -> Result<(), PostError> {
    if bytes < HEADER_BYTES { Err(PostError::Runt { bytes: bytes as u8 }) } else { Ok(()) }
}
