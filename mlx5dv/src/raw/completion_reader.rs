//! Reads the CQEs of one poll of the safe layer, and tells the adapter once at the end.

use prm_layouts::cqe::{Cqe, Trailer};
use prm_layouts::ids::Qpn;
use prm_layouts::values::{CqeOpcode, WqeOpcode};
use zerocopy::IntoBytes;

use super::completion_ring::{op_own_of, trailer_of};
use super::{CompletionRing, opaque, opaque_pointer};
use crate::mmio::barrier;

/// Some fields of a CQE's [`Trailer`], in the ring's byte order, so that one comparison with no swap tests them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Identity(u64);

impl Identity {
    /// The counters that additions of [`STEP`](Self::STEP) go through with no carry into another byte.
    pub(crate) const COUNTERS: usize = 1 << u8::BITS;
    /// From the CQE for one block to that for the next.
    pub(crate) const STEP: Self = Self::new(Trailer::new().with_wqe_counter(1));
    /// The fields that [`of`](Self::of) has.
    pub(crate) const ALL: Self = Self(!0).without(Self::IGNORED);

    const COUNTER: Trailer = Trailer::new().with_wqe_counter(!0);
    const IGNORED: Trailer = Trailer::new().with_wqe_opcode(WqeOpcode(!0)).with_signature(!0);

    #[inline(always)]
    const fn without(self, fields: Trailer) -> Self {
        Self(self.0 & !fields.into_bits().to_be())
    }

    #[inline(always)]
    const fn new(fields: Trailer) -> Self {
        Self(fields.into_bits().to_be())
    }

    /// Its queue, WQE counter, opcode, format and owner bit.
    #[inline(always)]
    pub(crate) fn of(cqe: &Cqe) -> Self {
        let words: &[[u8; size_of::<Trailer>()]] = cqe.as_bytes().as_chunks().0;
        Self(u64::from_ne_bytes(words[Trailer::OFFSET / size_of::<Trailer>()])).without(Self::IGNORED)
    }

    /// A queue's number, and a mark in a field that no CQE's identity has.
    pub(crate) fn marked(qpn: Qpn, mark: u8) -> Self {
        Self::new(Trailer::new().with_qpn(qpn).with_signature(mark))
    }

    #[inline(always)]
    pub(crate) fn without_counter(self) -> Self {
        self.without(Self::COUNTER)
    }

    /// Keeps a constant in a register throughout a loop.
    #[inline(always)]
    pub(crate) fn in_register(self) -> Self {
        Self(opaque(self.0 as usize) as u64)
    }

    #[inline(always)]
    pub(crate) fn plus(self, step: Self) -> Self {
        Self(self.0.wrapping_add(step.0))
    }

    /// The bits in which two differ.
    #[inline(always)]
    pub(crate) fn difference(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }
}

/// A stretch of a ring of 64-byte slots that does not wrap. The CQEs that it has passed are consumed by
/// [`finish`](Self::finish), or when a panic unwinds: left in the ring, they would complete other requests once their
/// queue has been reset and counts from 0 again.
#[derive(Debug)]
pub(crate) struct CompletionReader<'ring> {
    ring: &'ring mut CompletionRing,
    next: *const Cqe,
    stop: *const Cqe,
}

impl<'ring> CompletionReader<'ring> {
    /// Reads up to `max` CQEs, which is not 0.
    ///
    /// # Safety
    /// The ring's slots have 64 bytes.
    #[inline(always)]
    pub(crate) unsafe fn new(ring: &'ring mut CompletionRing, max: usize) -> Self {
        Self { next: ring.next, stop: ring.end.min(ring.next.wrapping_add(max)), ring }
    }

    /// The slots that it can still read.
    #[inline(always)]
    pub(crate) fn left(&self) -> usize {
        (self.stop.addr() - self.next.addr()) / size_of::<Cqe>()
    }

    /// The next CQE, if there is one. It stays as it is for as long as the reader lives.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<&'ring Cqe> {
        // SAFETY: the slot lies in the ring.
        let op_own = (self.next < self.stop).then(|| unsafe { op_own_of(self.next) })?;
        // SAFETY: this test is what shows a CQE to be written.
        (op_own.owner() == self.ring.owner && op_own.opcode() != CqeOpcode::INVALID)
            .then(|| unsafe { self.written() })
    }

    /// Those `fields` of the next slot, which the adapter may be writing.
    ///
    /// # Safety
    /// A slot is [left](Self::left).
    #[inline(always)]
    pub(crate) unsafe fn identity(&self, fields: Identity) -> Identity {
        // SAFETY: the slot lies in the ring.
        Identity(Identity::new(unsafe { trailer_of(self.next) }).0 & fields.0)
    }

    /// The user index in that slot, no older than an identity that has been read before.
    ///
    /// # Safety
    /// A slot is [left](Self::left).
    #[inline(always)]
    pub(crate) unsafe fn user_index(&self) -> u32 {
        barrier::from_device();
        // SAFETY: the word lies in the slot, and is aligned.
        let word = unsafe { self.next.byte_add(Cqe::USER_INDEX_OFFSET).cast::<u32>().read_volatile() };
        u32::from_be(word) & Cqe::USER_INDEX_MASK
    }

    /// The next CQE.
    ///
    /// # Safety
    /// Its last byte has been read, and shows it to be written: as that of an earlier CQE of this reader does.
    #[inline(always)]
    pub(crate) unsafe fn written(&self) -> &'ring Cqe {
        barrier::from_device();
        // SAFETY: the adapter has written it, and leaves it alone until the record moves.
        unsafe { &*self.next }
    }

    /// The next slot, for a loop that counts by itself and tells the reader with [`move_to`](Self::move_to).
    #[inline(always)]
    pub(crate) fn place(&self) -> *const Cqe {
        self.next
    }

    /// # Safety
    /// The CQEs from the next to `place` have been shown.
    #[inline(always)]
    pub(crate) unsafe fn move_to(&mut self, place: *const Cqe) {
        self.next = place;
    }

    /// Moves past a CQE that has been shown.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        self.next = opaque_pointer(self.next.wrapping_add(1));
    }

    /// Gives the CQEs that it has passed back to the adapter.
    #[inline(always)]
    pub(crate) fn finish(self) {
        let mut reader = std::mem::ManuallyDrop::new(self);
        let next = reader.next;
        reader.ring.consume_to(next);
    }
}

impl Drop for CompletionReader<'_> {
    /// Just one call with plain values. More would not be inlined, and the reader could then not stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn consume(ring: &mut CompletionRing, next: *const Cqe) {
            ring.consume_to(next);
        }
        consume(self.ring, self.next);
    }
}
