//! A receive queue's ring together with its completions.

use prm_layouts::cqe::Cqe;
use prm_layouts::striding::StridingCount;
use prm_layouts::wqe::{DataSegment, UNIT};

use super::arrival::Arrival;
use super::decompress::{Compression, Counting, Decompressor, Pending};
use super::progress::Progress;
use super::run::{self, Run};
use crate::backend::Owner;
use crate::error::{CompletionError, Error, Result};
use crate::ethernet::Strides;
use crate::ethernet::mtu::HEADER_BYTES;
use crate::memory::Sge;
use crate::raw::receive_cursor::ReceiveCursor;
use crate::raw::{CompletionRingParts, PollError, PostError, ReceiveRingParts};

/// Where an Ethernet receive queue and its completion queue lie in memory, and their formats.
#[derive(Clone, Copy, Debug)]
pub struct FrameRingParts {
    /// The cyclic queue. With striding, a WQE has 32 bytes.
    pub receive: ReceiveRingParts,
    /// A completion queue of 64-byte slots that serves no other queue. It has a slot for each buffer, or each
    /// stride; and twice that with compression.
    pub completions: CompletionRingParts,
    /// How buffers are divided.
    pub strides: Option<Strides>,
    /// The layout of compressed completions, whose mini-CQEs carry the hash.
    pub compression: Compression,
}

/// Consumes the frames of a run that have been handed out, at its end or on unwinding.
struct Visited<'ring> {
    ring: &'ring mut FrameRing,
    frames: usize,
}

impl Drop for Visited<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.consume(self.frames);
    }
}

/// Slots in a row that the adapter is done with. Each still has the WQE and the tag of its last buffer.
pub(in crate::ethernet) struct FreeSlots<'ring> {
    pub(in crate::ethernet) tags: &'ring mut [u64],
    /// The data segment of the first, and the distance in bytes to the next.
    segment: *mut DataSegment,
    stride: usize,
}

impl FreeSlots<'_> {
    /// Gives a slot a buffer of the same length and key, and returns the tag of its last.
    ///
    /// # Safety
    /// There is such a slot.
    #[inline(always)]
    pub(in crate::ethernet) unsafe fn replace(&mut self, nth: usize, tag: u64, address: u64) -> u64 {
        // SAFETY: the slot lies in the ring, and the adapter is done with it.
        unsafe {
            (*self.segment.byte_add(nth * self.stride)).set_addr(address);
            std::mem::replace(self.tags.get_unchecked_mut(nth), tag)
        }
    }
}

/// Posts buffers to an Ethernet receive queue and reports the frames in them, with or without striding and
/// compression.
///
/// A buffer is the caller's again once [`room`](Self::room) has grown by it. They come back in the order in
/// which they were posted.
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct FrameRing {
    cursor: ReceiveCursor,
    completions: Decompressor,
    /// The tag and the length of each slot's buffer.
    tags: Box<[u64]>,
    lengths: Box<[u16]>,
    /// No buffer has been shorter.
    shortest: u16,
    progress: Progress,
    run: Run,
    /// How many frames have been handed out, and how many of those were compressed.
    pub(in crate::ethernet) frames: u64,
    pub(in crate::ethernet) compressed: u64,
    /// The form of [`check_run`](Self::check_run) for this processor.
    check_run: unsafe fn(&mut Self, usize) -> usize,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone touches its memory, and may do so from any thread.
unsafe impl Send for FrameRing {}

impl FrameRing {
    /// Drives an unused receive queue and its completion queue, however they were created.
    ///
    /// # Errors
    /// `InvalidInput` if a size, an alignment or the strides are not as [`FrameRingParts`] says.
    ///
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](crate::raw::ReceiveRing::from_raw_parts) and
    /// [`CompletionRing::from_raw_parts`](crate::raw::CompletionRing::from_raw_parts).
    pub unsafe fn from_raw_parts(parts: FrameRingParts) -> Result<Self> {
        let strides = parts.strides.map(Strides::checked).transpose()?;
        if strides.is_some() && parts.receive.stride != 2 * UNIT {
            return Err(Error::invalid(format!("a striding WQE has 32 bytes, not {}", parts.receive.stride)));
        }
        // SAFETY: the caller makes the same promises.
        let (cursor, completions) = unsafe {
            (ReceiveCursor::new(&parts.receive)?, Decompressor::new(parts.completions, parts.compression)?)
        };
        let slots = cursor.slots.into();
        Ok(Self {
            cursor,
            completions,
            tags: vec![0; slots].into(),
            lengths: vec![0; slots].into(),
            shortest: u16::MAX,
            progress: Progress::new(slots, strides),
            run: Run::new(),
            frames: 0,
            compressed: 0,
            check_run: Self::best_check_run(),
            _owner: None,
        })
    }

    pub(in crate::ethernet) fn owned_by(self, owner: Owner) -> Self {
        Self { _owner: Some(owner), ..self }
    }

    /// Writes the WQE of a buffer, over which a frame is scattered. With striding it is one range that holds
    /// all the strides. The adapter learns of it in [`publish`](Self::publish).
    ///
    /// # Errors
    /// [`Full`](crate::PostError::Full) if no slot is free, and [`WqeTooLarge`](crate::PostError::WqeTooLarge) if there
    /// are more entries than a slot holds; with striding, unless there is exactly one.
    ///
    /// # Safety
    /// See [lending memory](crate::raw::SendRing#lending-memory).
    #[doc(alias = "ibv_post_wq_recv")]
    #[inline(always)]
    pub unsafe fn push(&mut self, tag: u64, buffer: &[Sge]) -> Result<(), PostError> {
        let tail = self.progress.tail();
        let slot = match *buffer {
            [whole] if self.is_striding() => {
                let index = self.cursor.head();
                // The WQE starts with a header that a cyclic queue does not use.
                let slot = self.cursor.write_segment(Default::default(), || tail)?;
                // SAFETY: the slot is free, and has two segments.
                unsafe { self.cursor.wqe(index).add(1).write(whole.segment()) };
                slot
            }
            _ if self.is_striding() => return Err(PostError::too_large(1 + buffer.len(), 2)),
            [whole] => self.cursor.write(whole, || tail)?,
            _ => self.cursor.write_list(buffer, tail)?,
        };
        // No frame is longer than 16 bits can say.
        let len = buffer.iter().map(Sge::len).sum::<usize>().try_into().unwrap_or(u16::MAX);
        self.cursor.advance();
        let slot = slot.index();
        (self.tags[slot], self.lengths[slot], self.shortest) = (tag, len, self.shortest.min(len));
        Ok(())
    }

    /// Hands the adapter all buffers that have been pushed.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.cursor.publish();
    }

    /// How many buffers can be pushed.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.progress.tail())
    }

    /// The free slots after the first `skipped`, as far as the ring's end.
    #[inline(always)]
    pub(in crate::ethernet) fn free_slots(&mut self, skipped: usize) -> FreeSlots<'_> {
        let index = self.cursor.head().wrapping_add(skipped as u16);
        let (slot, room) = (self.slot_of(index), self.room().saturating_sub(skipped));
        let segment = self.cursor.wqe(index).wrapping_add(self.is_striding().into());
        let end = self.tags.len().min(slot + room);
        FreeSlots { tags: &mut self.tags[slot..end], segment, stride: self.cursor.stride }
    }

    /// Pushes the WQEs that the next `count` slots have.
    ///
    /// # Safety
    /// As for [`push`](Self::push). The slots are free, and have had buffers of the same lengths.
    #[inline(always)]
    pub(in crate::ethernet) unsafe fn push_again(&mut self, count: usize) {
        self.cursor.skip_to(self.cursor.head().wrapping_add(count as u16));
    }

    #[inline(always)]
    fn slot_of(&self, count: u16) -> usize {
        (count & (self.cursor.slots - 1)).into()
    }

    #[inline(always)]
    fn is_striding(&self) -> bool {
        self.progress.is_striding()
    }

    /// Hands `visit` up to `max` frames, and returns how many there were.
    ///
    /// If `visit` panics, the frames that it was given are consumed, and the next poll brings the rest.
    ///
    /// # Errors
    /// An error comes alone, after the frames before it have been returned.
    ///
    /// - [`PollError::Unexpected`] is a dropped frame. Its completion does not name the next place in the buffers,
    ///   as after a lost one, or has a length that does not fit there. Polling goes on, and yields frames again
    ///   once a completion follows on from the one before it.
    /// - [`PollError::Failed`] has used up a buffer, without striding. A frame that is too long for its buffer does
    ///   no more harm; after any other failure the queue needs a reset.
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Arrival<'_>)) -> Result<usize, PollError> {
        let mut count = 0;
        while count < max && self.completions.is_ready() {
            // SAFETY: the function was chosen for this processor.
            let mut len = unsafe { (self.check_run)(self, max - count) };
            if len == 0 {
                match self.check_after_gap(max - count) {
                    Some(0) if count == 0 => return Err(self.take_failure()),
                    Some(0) | None => break,
                    Some(found) => len = found,
                }
            }
            self.visit_run(len, &mut visit);
            count += len;
        }
        Ok(count)
    }

    /// One loop serves all formats, so that the caller's closure has one call, which the compiler then inlines.
    #[inline(always)]
    fn visit_run(&mut self, len: usize, visit: &mut impl FnMut(Arrival<'_>)) {
        let mut visited = Visited { ring: self, frames: 0 };
        let ring = &*visited.ring;
        let (run, first) = (&ring.run, ring.completions.first_of(&ring.run));
        let (start, whole) = (run.start, run.whole);
        let own_tags = ring.tags.as_ptr().wrapping_add(ring.slot_of(ring.progress.begun));
        let tags = if ring.is_striding() { run.tags.as_ptr() } else { own_tags };
        for nth in 0..len {
            // SAFETY: `check_run` has filled in this many, and each has a posted buffer before the ring's end. Their
            // CQEs are not given back until they have been visited.
            let arrival = unsafe {
                Arrival {
                    cqe: &*first.add(nth.min(whole.saturating_sub(1))),
                    mini_hash: (nth >= whole).then_some(*run.hashes.get_unchecked(start + nth)),
                    tag: *tags.add(nth),
                    offset: *run.offsets.get_unchecked(nth),
                    len: StridingCount::from_bits(*run.byte_counts.get_unchecked(start + nth)).bytes().into(),
                }
            };
            visited.frames = nth + 1;
            visit(arrival);
        }
    }

    /// Consumes the first `frames` of the run.
    #[inline(never)]
    fn consume(&mut self, frames: usize) {
        if self.is_striding() {
            self.progress.used = self.run.offsets[frames];
        } else {
            self.progress.begun = self.progress.begun.wrapping_add(frames as u16);
        }
        let minis = frames.saturating_sub(self.run.whole);
        self.frames += frames as u64;
        self.compressed += minis as u64;
        self.completions.consume(&self.run, frames - minis, minis);
    }

    /// NEON is part of aarch64, so only x86-64 has a choice.
    fn best_check_run() -> unsafe fn(&mut Self, usize) -> usize {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            #[target_feature(enable = "avx2,bmi2")]
            fn with_avx2(ring: &mut FrameRing, max: usize) -> usize {
                ring.check_run(max)
            }
            return with_avx2;
        }
        Self::check_run
    }

    /// Gathers a run of up to `max` frames that fit the next places in the posted buffers, and returns its length.
    #[inline(always)]
    fn check_run(&mut self, max: usize) -> usize {
        match (self.progress.is_out_of_sync(), self.is_striding()) {
            (true, _) => 0,
            (false, true) => self.check_strides(max),
            (false, false) => self.check_buffers(max),
        }
    }

    /// The frames that lie in one buffer.
    #[inline(always)]
    fn check_strides(&mut self, max: usize) -> usize {
        if !self.progress.is_in_buffer() && !self.progress.begin_buffer(self.cursor.head()) {
            return 0;
        }
        let Progress { stride_bytes, buffer_bytes, begun, used, .. } = self.progress;
        let (log_stride, slot_mask) = (stride_bytes.trailing_zeros(), self.cursor.slots - 1);
        let (mut stride, buffer) = ((used >> log_stride) as u32, begun.wrapping_sub(1));
        let len = self.completions.gather(
            &mut self.run,
            max,
            Counting { first: 0, mask: 0 },
            #[inline(always)]
            move |cqe| {
                // DPDK asserts the same of `wqe_id`.
                let is_next =
                    u32::from(cqe.wqe_counter()) == stride && (cqe.wqe_id() ^ buffer) & slot_mask == 0;
                stride += cqe.byte_cnt() >> u16::BITS;
                is_next
            },
        );
        let tag = self.tags[self.slot_of(buffer)];
        if self.run.tags[0] != tag {
            self.run.tags = [tag; run::LONGEST];
        }
        self.run.place(len, used as u32, log_stride, buffer_bytes)
    }

    /// Frames that have a buffer each, as far as the ring's end.
    #[inline(always)]
    fn check_buffers(&mut self, max: usize) -> usize {
        // Linux, too, goes only by the bits that name a slot.
        let counting = Counting { first: self.progress.begun, mask: self.cursor.slots - 1 };
        let lengths = &self.lengths[self.slot_of(counting.first)..];
        let max = max.min(lengths.len()).min(self.cursor.head().wrapping_sub(counting.first).into());
        let len = self.completions.gather(&mut self.run, max, counting, |_| true);
        let counts = self.run.byte_counts(len);
        if run::all_within(counts, HEADER_BYTES as u16..=self.shortest) {
            return len;
        }
        let fits = |&(count, &longest): &(&u32, &u16)| (HEADER_BYTES as u32..=longest.into()).contains(count);
        counts.iter().zip(lengths).take_while(fits).count()
    }

    /// Like [`check_run`](Self::check_run) once that has found nothing, past fillers and what has been dropped; `None`
    /// if no completion follows those yet.
    #[cold]
    fn check_after_gap(&mut self, max: usize) -> Option<usize> {
        if self.progress.is_out_of_sync() && !self.resynchronize()? {
            return Some(0);
        }
        // This is asked first, or a completion that came after the check would pass for one that it has declined.
        while self.completions.is_ready() {
            // SAFETY: the function was chosen for this processor.
            let len = unsafe { (self.check_run)(self, max) };
            if len > 0 || !self.skip_filler() {
                return Some(len);
            }
        }
        None
    }

    /// The count of a striding queue's filler, if that is what `pending` is.
    fn filler_of(&self, pending: &Pending) -> Option<StridingCount> {
        pending.byte_cnt.map(StridingCount::from_bits).filter(|count| self.is_striding() && count.filler())
    }

    /// Skips the next completion if it is a filler that fits the buffer, and says whether it was.
    fn skip_filler(&mut self) -> bool {
        let Some(filler) = self.completions.peek().and_then(|it| self.filler_of(&it)) else { return false };
        let end = self.progress.used + usize::from(filler.strides()) * self.progress.stride_bytes;
        let fits = self.progress.is_in_buffer() && end <= self.progress.buffer_bytes;
        if fits {
            self.progress.used = end;
        }
        fits && self.completions.skip()
    }

    /// After a discarded CQE: whether the next one confirms the adapter's position in the ring; `None` if there is none
    /// yet.
    #[cold]
    fn resynchronize(&mut self) -> Option<bool> {
        loop {
            let (pending, posted) = (self.completions.peek()?, self.cursor.head());
            let Some(filler) = self.filler_of(&pending) else {
                let is_positioned_frame = pending.has_position && pending.byte_cnt.is_some();
                return Some(is_positioned_frame && self.progress.confirm(&pending.cqe, posted));
            };
            // No public driver reads a filler's stride index.
            self.progress.discard(None, filler.into_bits(), posted);
            self.completions.skip();
        }
    }

    /// Consumes a completion that is an error, or does not fit the next place in the posted buffers.
    #[cold]
    fn take_failure(&mut self) -> PollError {
        let Some(Pending { cqe, byte_cnt, has_position }) = self.completions.peek() else {
            return PollError::Unexpected(Cqe::default());
        };
        self.completions.skip();
        let posted = self.cursor.head();
        let Some(&error) = cqe.as_error() else {
            self.progress.discard(has_position.then_some(&cqe), byte_cnt.unwrap_or(cqe.byte_cnt()), posted);
            return PollError::Unexpected(cqe);
        };
        self.progress.pass_failure(&cqe, posted);
        let tag = self.tags[self.slot_of(self.progress.begun.wrapping_sub(1))];
        CompletionError { cqe: error, tag }.into()
    }

    /// Forgets all buffers and completions, as a queue needs that has been moved to the reset state.
    ///
    /// # Safety
    /// The adapter is not using the ring.
    pub unsafe fn reset(&mut self) {
        while self.completions.skip() {}
        self.cursor.reset();
        self.progress.reset();
        self.publish();
    }
}
