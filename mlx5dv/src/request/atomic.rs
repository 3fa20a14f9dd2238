//! Atomic requests. The target is an aligned integer, or an array of them, in the byte order of the peer's host.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{AtomicSegment, MaskedAtomic32Segment, UNIT, masked_atomic_opmod};
use zerocopy::IntoBytes;

use super::operation::Effect;
use super::target::Target;
use super::writer::{Segments, Writer};
use super::{AtomicReply, CompletionKind, Offloads, Operation, OperationError, Request};
use crate::memory::Remote;

/// An atomic operation on a `T`.
#[derive(Clone, Copy, Debug)]
pub struct Atomic<T> {
    target: Target,
    /// What is stored or added.
    operand: T,
    /// What is compared, or the field boundaries of a masked fetch-add.
    compare: T,
    /// The swap and compare masks of a masked compare-swap.
    masks: Option<(T, T)>,
}

/// A value of which only some bits count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Masked<T> {
    /// The value.
    pub value: T,
    /// The bits that count.
    pub mask: T,
}

/// What masked atomics work on: `u32`, `u64`, and 16 or 32 bytes as `[u64; 2]` or `[u64; 4]`.
///
/// An array stands for as many `u64`s in the peer's memory, which are aligned to the size of the whole. No public source
/// says whether a carry leaves a word, so put a boundary at the top of each word that can overflow.
pub trait AtomicOperand: Copy + Default + sealed::Operands {}

impl AtomicOperand for u32 {}
impl AtomicOperand for u64 {}
impl AtomicOperand for [u64; 2] {}
impl AtomicOperand for [u64; 4] {}

mod sealed {
    use super::{Atomic, Writer};

    pub trait Operands: Sized {
        fn units(atomic: &Atomic<Self>) -> usize;
        fn write(atomic: &Atomic<Self>, writer: &mut Writer);
    }
}

impl sealed::Operands for u32 {
    #[inline(always)]
    fn units(_: &Atomic<Self>) -> usize {
        1
    }

    #[inline(always)]
    fn write(atomic: &Atomic<Self>, writer: &mut Writer) {
        let (swap_mask, compare_mask) = atomic.masks.unwrap_or_default();
        let mut segment = MaskedAtomic32Segment::default();
        segment.set_swap_add(atomic.operand).set_compare(atomic.compare);
        writer.put(*segment.set_swap_mask(swap_mask).set_compare_mask(compare_mask));
    }
}

impl sealed::Operands for u64 {
    #[inline(always)]
    fn units(atomic: &Atomic<Self>) -> usize {
        1 + usize::from(atomic.masks.is_some())
    }

    #[inline(always)]
    fn write(atomic: &Atomic<Self>, writer: &mut Writer) {
        let segment =
            |(swap_add, compare)| *AtomicSegment::default().set_swap_add(swap_add).set_compare(compare);
        writer.put(segment((atomic.operand, atomic.compare)));
        if let Some(masks) = atomic.masks {
            writer.put(segment(masks));
        }
    }
}

/// As in MLNX_OFED 4's libmlx5: each operand whole, with its words in order and each of them big-endian.
impl<const WORDS: usize> sealed::Operands for [u64; WORDS] {
    #[inline(always)]
    fn units(atomic: &Atomic<Self>) -> usize {
        let operands = if atomic.masks.is_some() { 4 } else { 2 };
        operands * size_of::<Self>() / UNIT
    }

    #[inline(always)]
    fn write(atomic: &Atomic<Self>, writer: &mut Writer) {
        const { assert!(size_of::<Self>().is_multiple_of(UNIT)) };
        let mut put = |operand: Self| writer.put_bytes(operand.map(u64::to_be).as_bytes());
        put(atomic.operand);
        put(atomic.compare);
        if let Some((swap_mask, compare_mask)) = atomic.masks {
            put(swap_mask);
            put(compare_mask);
        }
    }
}

impl<T: AtomicOperand> Segments for Atomic<T> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        1 + T::units(self)
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put(self.target.place.segment());
        T::write(self, writer);
    }
}

impl<T: AtomicOperand> Operation for Atomic<T> {}

impl<T: AtomicOperand> Effect for Atomic<T> {
    const KIND: CompletionKind = CompletionKind::Atomic;
    const FILLS_DATA: bool = true;
    const ATOMIC_BYTES: u8 = size_of::<T>() as u8;

    #[inline(always)]
    fn remote_len(&self) -> u64 {
        self.target.len
    }

    #[inline(always)]
    fn admit(&mut self, _: usize, _: &Offloads) -> Result<(), OperationError> {
        let bytes = Self::ATOMIC_BYTES;
        let is_wide = size_of::<T>() > size_of::<u64>();
        if is_wide && !self.target.place.address.is_multiple_of(bytes.into()) {
            return Err(OperationError::Misaligned { bytes });
        }
        Ok(())
    }
}

impl<D: AtomicReply> Request<Atomic<u64>, D> {
    /// Stores `new` at `target` if it holds `expected`. The old value goes to `reply`.
    #[doc(alias("IBV_WR_ATOMIC_CMP_AND_SWP", "ibv_wr_atomic_cmp_swp", "CAS"))]
    #[inline(always)]
    pub fn compare_swap(reply: D, target: impl Into<Remote>, expected: u64, new: u64) -> Self {
        let op = Atomic { target: Target::new(target), operand: new, compare: expected, masks: None };
        Self::atomic(WqeOpcode::ATOMIC_CS, 0, op, reply)
    }

    /// Adds `addend` to `target`, wrapping. The old value goes to `reply`.
    #[doc(alias("IBV_WR_ATOMIC_FETCH_AND_ADD", "ibv_wr_atomic_fetch_add"))]
    #[inline(always)]
    pub fn fetch_add(reply: D, target: impl Into<Remote>, addend: u64) -> Self {
        let op = Atomic { target: Target::new(target), operand: addend, compare: 0, masks: None };
        Self::atomic(WqeOpcode::ATOMIC_FA, 0, op, reply)
    }
}

impl<T: AtomicOperand, D: AtomicReply> Request<Atomic<T>, D> {
    /// Stores the chosen bits of `new` at `target` if the chosen bits of `expected` match. The old value goes
    /// to `reply`. With an empty compare mask this is a swap, an AND or an OR.
    ///
    /// The adapter must [offer](crate::Device::atomics) masked atomics of this size.
    #[doc(alias = "MLX5_OPCODE_ATOMIC_MASKED_CS")]
    #[inline(always)]
    pub fn masked_compare_swap(
        reply: D,
        target: impl Into<Remote>,
        expected: Masked<T>,
        new: Masked<T>,
    ) -> Self {
        let masks = Some((new.mask, expected.mask));
        let op = Atomic { target: Target::new(target), operand: new.value, compare: expected.value, masks };
        Self::atomic(WqeOpcode::ATOMIC_MASKED_CS, masked_atomic_opmod(size_of::<T>()), op, reply)
    }

    /// Adds `addend` to `target` as separate fields: no carry leaves a bit that is set in `boundaries`. The old
    /// value goes to `reply`. With every bit set this is an XOR.
    ///
    /// The adapter must [offer](crate::Device::atomics) masked atomics of this size.
    #[doc(alias = "MLX5_OPCODE_ATOMIC_MASKED_FA")]
    #[inline(always)]
    pub fn masked_fetch_add(reply: D, target: impl Into<Remote>, addend: T, boundaries: T) -> Self {
        let op = Atomic { target: Target::new(target), operand: addend, compare: boundaries, masks: None };
        Self::atomic(WqeOpcode::ATOMIC_MASKED_FA, masked_atomic_opmod(size_of::<T>()), op, reply)
    }

    #[inline(always)]
    fn atomic(opcode: WqeOpcode, opmod: u8, op: Atomic<T>, reply: D) -> Self {
        Self { opmod, ..Self::of(opcode, op, reply.for_reply(Atomic::<T>::ATOMIC_BYTES)) }
    }
}
