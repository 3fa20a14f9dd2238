//! A completion queue's ring.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use prm_layouts::cqe::{Cqe, OpOwn, Trailer};
use prm_layouts::doorbell::record;
use prm_layouts::values::{CqeFormat, CqeOpcode};
use zerocopy::IntoBytes;

use super::hints::opaque_pointer;
use super::polled::Polled;
use super::{PollError, rarely};
use crate::backend::Owner;
use crate::error::{CompletionError, Error, Result};
use crate::mmio::{RecordWord, barrier};

const CQE: usize = size_of::<Cqe>();

/// Where a completion queue lies in memory.
#[doc(alias = "mlx5dv_cq")]
#[derive(Clone, Copy, Debug)]
pub struct CompletionRingParts {
    /// Its first slot, aligned to 64 bytes.
    pub ring: NonNull<u8>,
    /// How many slots there are: a power of two.
    #[doc(alias = "cqe_cnt")]
    pub slots: u32,
    /// The size of each in bytes: 64 or 128.
    #[doc(alias = "cqe_size")]
    pub stride: usize,
    /// The 8-byte doorbell record.
    #[doc(alias = "dbrec")]
    pub record: NonNull<u8>,
}

impl CompletionRingParts {
    /// The CQE of a slot, which is its last 64 bytes.
    #[inline]
    pub(super) fn cqe_at(&self, slot: u32) -> *mut Cqe {
        self.ring.as_ptr().wrapping_add((slot as usize + 1) * self.stride - CQE).cast()
    }
}

/// Reads uncompressed CQEs in place.
///
/// Keeping the queue from overrunning is the user's task: it needs a slot for every outstanding request, since
/// a failure completes the unsignalled ones too. [`poll`](Self::poll) gives slots back only as it returns, so a
/// `visit` that posts needs `max` more.
///
/// If a `visit` panics, the CQEs that it was given are consumed, and the next poll goes on after them.
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct CompletionRing {
    /// The CQE to read next. Like `first` and `end`, it points at the last 64 bytes of a slot.
    pub(super) next: *const Cqe,
    first: *const Cqe,
    pub(super) end: *const Cqe,
    stride: usize,
    log_stride: u32,
    record: RecordWord,
    consumed: u32,
    /// The owner bit of the current pass.
    pub(super) owner: bool,
    _owner: Option<Owner>,
}

// SAFETY: the ring alone reads its memory and writes its record, and may do so from any thread.
unsafe impl Send for CompletionRing {}

impl CompletionRing {
    /// Drives an unused completion queue, however it was created, and marks all its slots as unwritten.
    ///
    /// # Errors
    /// `InvalidInput` if a size or an alignment is not as [`CompletionRingParts`] says.
    ///
    /// # Safety
    /// The ring and record stay valid for as long as the result lives. Nothing else reads the ring or writes
    /// the record's first word, and the adapter writes only to slots that the record has given back: the
    /// queue does not ignore overruns.
    pub unsafe fn from_raw_parts(parts: CompletionRingParts) -> Result<Self> {
        let CompletionRingParts { ring, slots, stride, record } = parts;
        if !slots.is_power_of_two() || !(stride == CQE || stride == 2 * CQE) {
            return Err(Error::invalid(format!(
                "a completion ring needs a power of two of 64- or 128-byte slots, not {slots} of {stride} bytes"
            )));
        }
        super::ring_memory::check_alignment("completion", ring, record)?;
        for slot in 0..slots {
            // SAFETY: the slot lies in the ring, and the queue is unused.
            unsafe { parts.cqe_at(slot).write(Cqe::unused()) };
        }
        barrier::to_device();
        // SAFETY: the caller makes the same promises, and the rest has been seen to.
        Ok(unsafe { Self::of_marked(parts, None) })
    }

    /// # Safety
    /// As for [`from_raw_parts`](Self::from_raw_parts); `owner` may be what keeps the memory valid. The sizes and
    /// alignments are right, and all slots are marked as unwritten.
    pub(super) unsafe fn of_marked(parts: CompletionRingParts, owner: Option<Owner>) -> Self {
        let CompletionRingParts { slots, stride, record, .. } = parts;
        let first = parts.cqe_at(0).cast_const();
        Self {
            next: first,
            first,
            end: first.wrapping_byte_add(slots as usize * stride),
            stride,
            log_stride: stride.ilog2(),
            // SAFETY: the caller vouches for the record.
            record: unsafe { RecordWord::new(record, record::CQ_CONSUMED) },
            consumed: 0,
            owner: false,
            _owner: owner,
        }
    }

    /// Hands `visit` the tag and CQE of up to `max` completions of the one queue pair that uses this ring, and
    /// returns how many there were. It may stop early; 0 means that there are none.
    ///
    /// `queue` is a [`SendRing`](super::SendRing), a [`ReceiveRing`](super::ReceiveRing) or a whole
    /// [`QpRings`](super::QpRings). This is the fastest way to poll.
    ///
    /// # Errors
    /// [`Failed`](PollError::Failed) for a request that has failed, and [`Unexpected`](PollError::Unexpected) for a CQE
    /// that matches no outstanding request.
    #[doc(alias = "ibv_poll_cq")]
    #[inline(always)]
    pub fn poll_queue<Q: Polled>(
        &mut self,
        queue: &mut Q,
        max: usize,
        mut visit: impl FnMut(u64, &Cqe),
    ) -> Result<usize, PollError> {
        // SAFETY: `next` is a CQE of the ring.
        let op_own = unsafe { op_own_of(self.next) };
        // Unwritten slots carry the other owner bit, so this one test finds the ring empty.
        if op_own.owner() != self.owner || max == 0 {
            return Ok(0);
        }
        if !queue.is_plain(op_own) {
            let mut cqe = Cqe::default();
            let tag = self.poll_unusual(queue, &mut cqe)?;
            return Ok(tag.map_or(0, |tag| {
                visit(tag, &cqe);
                1
            }));
        }

        // A run of CQEs with the same last byte has the same owner bit, opcode and format, so one test covers it.
        let guard = Retiring { queue, run: Unwinding { last: Cell::new(self.next), ring: self } };
        let (tags, run, mut counter) = (guard.queue.tags_for(op_own).table(), &guard.run, 0);
        let visit = |cqe: &Cqe| {
            run.last.set(cqe);
            counter = cqe.wqe_counter();
            visit(tags.get(counter), cqe);
        };
        // SAFETY: the owner bit shows each CQE to be written.
        let next = unsafe { run.ring.walk(max, visit, |next| op_own_of(next) == op_own) };
        std::mem::forget(guard);
        if !queue.retire(op_own, counter) {
            return Err(self.refuse_run(next));
        }
        Ok(self.consume_to(next))
    }

    /// Hands `visit` the next CQE and up to `max - 1` more, for as long as `is_wanted` holds and the ring does not
    /// end. Returns the CQE after the last, to be [consumed to](Self::consume_to).
    ///
    /// # Safety
    /// The adapter has written the next CQE, and each one that `is_wanted` accepts. That is given CQEs of the ring.
    #[inline(always)]
    unsafe fn walk(
        &self,
        max: usize,
        mut visit: impl FnMut(&Cqe),
        mut is_wanted: impl FnMut(*const Cqe) -> bool,
    ) -> *const Cqe {
        let (mut next, stride) = (self.next, self.stride);
        let stop = self.end.addr().min(next.addr() + max.min(u32::MAX as usize) * stride);
        loop {
            barrier::from_device();
            // SAFETY: the adapter has written this CQE, and leaves it alone until the record moves.
            visit(unsafe { &*next });
            next = opaque_pointer(next.wrapping_byte_add(stride));
            if next.addr() >= stop || !is_wanted(next) {
                return next;
            }
        }
    }

    /// Consumes a run whose last CQE, the one before `next`, matches no request.
    #[cold]
    fn refuse_run(&mut self, next: *const Cqe) -> PollError {
        // SAFETY: that CQE has been visited, and not given back yet.
        let last = unsafe { next.byte_sub(self.stride).read() };
        self.consume_to(next);
        PollError::Unexpected(last)
    }

    #[cold]
    #[inline(never)]
    fn consume_through(&mut self, last: *const Cqe) {
        self.consume_to(self.first.with_addr(last.addr() + self.stride));
    }

    /// Takes one CQE that is an error, holds a payload or is invalid, and leaves a copy in `copy`.
    #[cold]
    fn poll_unusual(&mut self, queue: &mut impl Polled, copy: &mut Cqe) -> Result<Option<u64>, PollError> {
        let Some(entry) = self.peek() else { return Ok(None) };
        *copy = *entry;
        let result = queue.complete(entry);
        self.consume_one();
        result.map(Some)
    }

    /// Hands `visit` up to `max` CQEs, whichever queues they are for, and returns how many there were. It may stop
    /// early; 0 means that there are none.
    ///
    /// Pass each to the `complete` of its ring; [`Cqe::srqn_uidx`] holds the queue's user index.
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Entry<'_>)) -> usize {
        if max == 0 || self.peek().is_none() {
            return 0;
        }
        let (stride, owner) = (self.stride, OpOwn::new().with_owner(self.owner).into_bits());
        let run = Unwinding { last: Cell::new(self.next), ring: self };
        let visit = |cqe: &Cqe| {
            run.last.set(cqe);
            visit(Entry { cqe: run.ring.with_provenance(cqe), stride, _ring: PhantomData });
        };
        // SAFETY: the owner bit shows each CQE to be written.
        let next = unsafe {
            run.ring.walk(max, visit, |next| !OpOwn::from_bits(op_own_of(next).into_bits() ^ owner).owner())
        };
        std::mem::forget(run);
        self.consume_to(next)
    }

    /// A pointer to a CQE of the ring, through which its whole slot may be read.
    #[inline(always)]
    fn with_provenance(&self, cqe: &Cqe) -> *const Cqe {
        self.first.with_addr(std::ptr::from_ref(cqe).addr())
    }

    /// The next CQE, without consuming it.
    #[inline(always)]
    pub fn peek(&self) -> Option<Entry<'_>> {
        self.entry_at(self.next, self.owner)
    }

    /// All CQEs that are waiting, without consuming them.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Entry<'_>> {
        let slots = |from: *const Cqe, to: *const Cqe, owner: bool| {
            let offsets = (0..to.addr() - from.addr()).step_by(self.stride);
            offsets.map(move |offset| (from.wrapping_byte_add(offset), owner))
        };
        let all = slots(self.next, self.end, self.owner).chain(slots(self.first, self.next, !self.owner));
        all.map_while(|(cqe, owner)| self.entry_at(cqe, owner))
    }

    #[inline(always)]
    fn entry_at(&self, cqe: *const Cqe, owner: bool) -> Option<Entry<'_>> {
        // SAFETY: the callers pass CQEs of the ring.
        let op_own = unsafe { op_own_of(cqe) };
        if op_own.owner() != owner || op_own.opcode() == CqeOpcode::INVALID {
            return None;
        }
        barrier::from_device();
        Some(Entry { cqe, stride: self.stride, _ring: PhantomData })
    }

    /// Gives back the CQE that [`peek`](Self::peek) has shown.
    #[inline(always)]
    pub(crate) fn consume_one(&mut self) {
        self.consume_to(self.next.wrapping_byte_add(self.stride));
    }

    /// Gives back the CQEs before `next`, and returns how many they are.
    #[inline(always)]
    pub(super) fn consume_to(&mut self, next: *const Cqe) -> usize {
        let count = (next.addr() - self.next.addr()) >> self.log_stride;
        (self.consumed, self.next) = (self.consumed.wrapping_add(count as u32), next);
        if next == self.end {
            rarely();
            (self.next, self.owner) = (self.first, !self.owner);
        }
        // The adapter may overwrite a slot as soon as the record moves, so the reads must be done first.
        barrier::from_device();
        self.record.publish(self.consumed & record::CQ_INDEX_MASK);
        count
    }

    /// The count of CQEs consumed so far, which wraps.
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    /// Where the ring and its doorbell record are.
    pub fn parts(&self) -> CompletionRingParts {
        let ring = self.first.cast::<u8>().wrapping_sub(self.stride - CQE).cast_mut();
        CompletionRingParts {
            ring: NonNull::new(ring).unwrap_or(NonNull::dangling()),
            slots: ((self.end.addr() - self.first.addr()) / self.stride) as u32,
            stride: self.stride,
            record: self.record.address().cast(),
        }
    }
}

/// Consumes a run that a panic has cut short. Left in the ring, its CQEs would complete other requests once their
/// queue has been reset and counts from 0 again.
struct Unwinding<'ring> {
    ring: &'ring mut CompletionRing,
    last: Cell<*const Cqe>,
}

impl Drop for Unwinding<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.ring.consume_through(self.last.get());
    }
}

/// Like [`Unwinding`], but first frees the WQEs that the run has completed.
struct Retiring<'ring, Q: Polled> {
    queue: &'ring mut Q,
    run: Unwinding<'ring>,
}

impl<Q: Polled> Drop for Retiring<'_, Q> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the CQE has been visited, and not given back yet.
        let last = unsafe { &*self.run.ring.first.with_addr(self.run.last.get().addr()) };
        self.queue.retire(last.op_own(), last.wqe_counter());
    }
}

/// Reads the last byte of a CQE, which may be done while the adapter is writing it.
///
/// # Safety
/// `cqe` is a CQE of a live ring.
#[inline(always)]
pub(super) unsafe fn op_own_of(cqe: *const Cqe) -> OpOwn {
    // SAFETY: the byte lies within the CQE.
    OpOwn::from_bits(unsafe { cqe.cast::<u8>().add(OpOwn::OFFSET).read_volatile() })
}

/// Likewise for its last eight bytes. They are one aligned load, so the rest is no older than the owner bit.
///
/// # Safety
/// `cqe` is a CQE of a live ring.
#[inline(always)]
pub(super) unsafe fn trailer_of(cqe: *const Cqe) -> Trailer {
    // SAFETY: the word lies within the CQE, which is aligned.
    Trailer::from_bits(u64::from_be(unsafe { cqe.byte_add(Trailer::OFFSET).cast::<u64>().read_volatile() }))
}

/// Likewise for all of it, which may then be a mix of two CQEs.
///
/// # Safety
/// `cqe` is 64 aligned bytes of a live ring.
#[inline(always)]
pub(super) unsafe fn copy_of(cqe: *const Cqe) -> Cqe {
    // SAFETY: the caller vouches for the words.
    zerocopy::transmute!(unsafe { cqe.cast::<[u64; CQE / size_of::<u64>()]>().read_volatile() })
}

/// Makes a CQE look as in a new ring.
///
/// # Safety
/// `cqe` is a CQE of a live ring, to which no reference exists.
#[inline(always)]
pub(super) unsafe fn mark_unwritten(cqe: *mut Cqe) {
    // SAFETY: the byte lies within the CQE.
    unsafe { cqe.cast::<u8>().add(OpOwn::OFFSET).write_volatile(OpOwn::UNUSED.into_bits()) }
}

/// A CQE in its ring. It dereferences to the [`Cqe`].
#[doc(alias("CQE", "mlx5_cqe64"))]
#[derive(Clone, Copy, Debug)]
pub struct Entry<'ring> {
    cqe: *const Cqe,
    stride: usize,
    _ring: PhantomData<&'ring Cqe>,
}

impl Deref for Entry<'_> {
    type Target = Cqe;

    #[inline(always)]
    fn deref(&self) -> &Cqe {
        // SAFETY: the adapter has written this CQE, and the borrow of the ring keeps it from being given back.
        unsafe { &*self.cqe }
    }
}

impl<'ring> Entry<'ring> {
    /// The entry of a slot of `stride` bytes that has been copied to the end of `copy`.
    #[inline(always)]
    pub(super) fn of_copy(copy: &'ring [Cqe; 2], stride: usize) -> Self {
        Self { cqe: copy.as_ptr().wrapping_add(1), stride: stride.min(size_of_val(copy)), _ring: PhantomData }
    }

    /// The whole slot: 64 bytes, or 128 of which the CQE is the second half.
    pub fn slot(&self) -> &[u8] {
        // SAFETY: as for `deref`; the slot ends where the CQE does.
        unsafe { std::slice::from_raw_parts(self.cqe.cast::<u8>().sub(self.stride - CQE), self.stride) }
    }

    /// The bytes that start with the payload, if the adapter put that in the slot.
    pub(super) fn scattered_room(&self) -> Option<&[u8]> {
        match self.cqe_format() {
            CqeFormat::SCATTER_32 => Some(&self.as_bytes()[..Cqe::INLINE_BYTES]),
            CqeFormat::SCATTER_64 => Some(&self.slot()[..self.stride - CQE]),
            _ => None,
        }
    }

    /// The failure of the request with this tag, if that is what the CQE reports.
    pub(crate) fn failure(&self, tag: u64) -> Result<(), CompletionError> {
        self.as_error().map_or(Ok(()), |cqe| Err(CompletionError { cqe: *cqe, tag }))
    }
}
