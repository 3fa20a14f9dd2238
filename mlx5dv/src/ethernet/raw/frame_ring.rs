//! A receive queue's ring together with its completions.

use prm_layouts::striding::StridingCount;
use prm_layouts::wqe::UNIT;

use super::arrival::Arrival;
use super::decompress::{Compression, Decompressor, Obstacle};
use crate::ethernet::Strides;
use crate::raw::receive_cursor::ReceiveCursor;
use crate::raw::{CompletionRingParts, PollError, ReceiveRingParts, rarely};
use crate::resource::Owner;
use crate::{CompletionError, Error, PostError, Result, Sge};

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
    tags: Box<[u64]>,
    /// The bytes of a stride and of a buffer; both 0 without striding.
    stride_bytes: usize,
    buffer_bytes: usize,
    /// How many buffers have been begun. The adapter fills them in order, and without gaps.
    begun: u16,
    /// With striding, how many bytes of the last of them are used; more than all before there is one.
    used: usize,
    /// That buffer's tag.
    tag: u64,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone touches its memory, and may do so from any thread.
unsafe impl Send for FrameRing {}

impl FrameRing {
    /// Drives an unused receive queue and its completion queue, whoever made them.
    ///
    /// # Safety
    /// As for [`ReceiveRing::from_raw_parts`](crate::raw::ReceiveRing::from_raw_parts) and
    /// [`CompletionRing::from_raw_parts`](crate::raw::CompletionRing::from_raw_parts).
    pub unsafe fn from_raw_parts(parts: FrameRingParts) -> Result<Self> {
        let Strides { bytes, count } =
            parts.strides.map_or(Ok(Strides { bytes: 0, count: 0 }), Strides::checked)?;
        if count > 0 && parts.receive.stride != 2 * UNIT {
            return Err(Error::invalid(format!("a striding WQE has 32 bytes, not {}", parts.receive.stride)));
        }
        // SAFETY: the caller makes the same promises.
        let (cursor, completions) = unsafe {
            (ReceiveCursor::new(&parts.receive)?, Decompressor::new(parts.completions, parts.compression)?)
        };
        let (tags, buffer_bytes) = (vec![0; cursor.slots.into()].into(), bytes * count);
        Ok(Self {
            cursor,
            completions,
            tags,
            stride_bytes: bytes,
            buffer_bytes,
            begun: 0,
            tag: 0,
            used: buffer_bytes + 1,
            _owner: None,
        })
    }

    pub(in crate::ethernet) fn owned_by(self, owner: Owner) -> Self {
        Self { _owner: Some(owner), ..self }
    }

    /// Writes the WQE of a buffer, over which a frame is scattered. With striding it is one range that holds
    /// all the strides. The adapter learns of it in [`publish`](Self::publish).
    ///
    /// # Safety
    /// See [lending memory](crate::raw::SendRing#lending-memory).
    #[inline(always)]
    pub unsafe fn push(&mut self, tag: u64, buffer: &[Sge]) -> Result<(), PostError> {
        let tail = self.tail();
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
        self.tags[slot] = tag;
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
        self.cursor.room(self.tail())
    }

    /// The buffers that the adapter is done with.
    #[inline(always)]
    fn tail(&self) -> u16 {
        self.begun.wrapping_sub((self.used < self.buffer_bytes).into())
    }

    /// The slot that the next buffer will take.
    #[inline(always)]
    pub(in crate::ethernet) fn next_slot(&self) -> usize {
        self.slot_of(self.cursor.head())
    }

    #[inline(always)]
    fn slot_of(&self, count: u16) -> usize {
        (count & (self.cursor.slots - 1)).into()
    }

    #[inline(always)]
    pub(in crate::ethernet) fn is_striding(&self) -> bool {
        self.stride_bytes > 0
    }

    /// Hands `visit` up to `max` frames, and returns how many there were.
    ///
    /// An error comes alone, after the frames before it have been returned. Without striding it has used up a
    /// buffer. A frame that is too long for its buffer does no more harm; after any other failure the queue
    /// needs a reset, as it does if `visit` panics.
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Arrival<'_>)) -> Result<usize, PollError> {
        let mut count = 0;
        loop {
            let (taken, is_stuck) = if self.is_striding() {
                self.take_strides(max - count, &mut visit)
            } else {
                self.take_buffers(max - count, &mut visit)
            };
            count += taken;
            if !is_stuck {
                return Ok(count);
            }
            match (self.clear_way(), count) {
                (true, _) => {}
                (false, 0) => return Err(self.take_failure()),
                (false, _) => return Ok(count),
            }
        }
    }

    /// Takes the frames that lie in the buffer that has been begun.
    #[inline(always)]
    fn take_strides(&mut self, max: usize, visit: &mut impl FnMut(Arrival<'_>)) -> (usize, bool) {
        if self.used >= self.buffer_bytes {
            rarely();
            self.begin_buffer();
        }
        let Self { stride_bytes, buffer_bytes, tag, .. } = *self;
        let slot = self.slot_of(self.begun.wrapping_sub(1));
        // Counted from just past the buffer's end, so that its sign says whether a frame fits.
        let past_end = buffer_bytes as isize + 1;
        let mut place = self.used as isize - past_end;
        let result = self.completions.take_while(max, |completion| {
            let mut len: usize = StridingCount::from_bits(completion.byte_cnt).bytes().into();
            // Has the length taken here, so that the shift below needs no copy of the count.
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout(reg) len, options(nomem, nostack, preserves_flags)) };
            // With the bit above the strides, a filler counts more than any buffer has, and needs no test.
            let extent = (completion.byte_cnt >> u16::BITS) as usize * stride_bytes;
            let next = place + extent as isize;
            if next >= 0 {
                return false;
            }
            visit(Arrival { completion, tag, slot, offset: (place + past_end) as usize, len, extent });
            place = next;
            true
        });
        self.used = (place + past_end) as usize;
        result
    }

    /// Takes frames that have a buffer each.
    #[inline(always)]
    fn take_buffers(&mut self, max: usize, visit: &mut impl FnMut(Arrival<'_>)) -> (usize, bool) {
        let (mut begun, head, tags) = (self.begun, self.cursor.head(), &*self.tags);
        let result = self.completions.take_while(max, |completion| {
            let slot = usize::from(begun) & tags.len().wrapping_sub(1);
            let Some(&tag) = tags.get(slot).filter(|_| begun != head) else { return false };
            visit(Arrival { completion, tag, slot, offset: 0, len: completion.byte_cnt as usize, extent: 0 });
            begun = begun.wrapping_add(1);
            true
        });
        self.begun = begun;
        result
    }

    /// Goes on to the next buffer or past a filler, if that is what a striding queue has stopped for.
    #[inline(never)]
    fn clear_way(&mut self) -> bool {
        let byte_cnt = self.completions.obstacle().and_then(|obstacle| obstacle.byte_cnt);
        let Some(count) = byte_cnt.filter(|_| self.is_striding()).map(StridingCount::from_bits) else {
            return false;
        };
        if self.used >= self.buffer_bytes {
            return self.begin_buffer();
        }
        let end = self.used + usize::from(count.strides()) * self.stride_bytes;
        let is_filler = count.filler() && end <= self.buffer_bytes;
        if is_filler {
            self.used = end;
        }
        is_filler && self.completions.skip()
    }

    fn begin_buffer(&mut self) -> bool {
        let is_posted = self.begun != self.cursor.head();
        if is_posted {
            self.tag = self.tags[self.slot_of(self.begun)];
            (self.begun, self.used) = (self.begun.wrapping_add(1), 0);
        }
        is_posted
    }

    /// Passes a completion that is an error, or fits no posted buffer.
    #[cold]
    fn take_failure(&mut self) -> PollError {
        let cqe = self.completions.obstacle().map(|Obstacle { cqe, .. }| cqe).unwrap_or_default();
        self.completions.skip();
        let Some(&error) = cqe.as_error() else { return PollError::Unexpected(cqe) };
        if self.used >= self.buffer_bytes {
            self.begin_buffer();
        }
        // As in Linux and DPDK, a failure uses up the strides that it counts.
        let extent = usize::from(StridingCount::from_bits(cqe.byte_cnt()).strides()) * self.stride_bytes;
        self.used += extent;
        CompletionError { cqe: error, tag: self.tags[self.slot_of(self.begun.wrapping_sub(1))] }.into()
    }

    /// Forgets all buffers and completions, as a queue needs that has been moved to the reset state.
    ///
    /// # Safety
    /// The adapter is not using the ring.
    pub unsafe fn reset(&mut self) {
        while self.completions.skip() {}
        self.cursor.reset();
        (self.begun, self.used) = (0, self.buffer_bytes + 1);
        self.publish();
    }
}
