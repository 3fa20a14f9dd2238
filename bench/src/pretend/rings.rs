//! The adapter's end of each kind of ring.

use std::ptr::NonNull;

use anyhow::{Result, ensure};
use mlx5dv::prm_layouts::cqe::{Cqe, MiniCqe};
use mlx5dv::prm_layouts::doorbell::record;
use mlx5dv::prm_layouts::values::CqeFormat;
use mlx5dv::prm_layouts::wqe::{BLOCK, ControlSegment, DataSegment, NextSegment, UNIT};
use zerocopy::FromBytes;

/// `struct ring`: a ring and its doorbell record. They stay allocated, and only this thread touches them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Ring {
    pub(super) start: NonNull<u8>,
    pub(super) record: NonNull<u8>,
    /// A power of two.
    pub(super) slots: u32,
    pub(super) stride: u32,
}

impl Ring {
    fn slot(&self, index: u32) -> NonNull<u8> {
        // SAFETY: the slot lies in the ring.
        unsafe { self.start.add((index & (self.slots - 1)) as usize * self.stride as usize) }
    }

    fn read<T: FromBytes>(&self, index: u32, offset: usize) -> T {
        assert!(offset + size_of::<T>() <= self.stride as usize);
        // SAFETY: the bytes lie in the slot, and any will do.
        unsafe { self.slot(index).add(offset).cast().read_unaligned() }
    }

    fn record_word(&self, offset: usize) -> u32 {
        // SAFETY: the offset is that of one of the record's two words.
        u32::from_be(unsafe { self.record.add(offset).cast().read_volatile() })
    }
}

#[derive(Debug)]
pub(crate) struct Completions {
    ring: Ring,
    produced: u32,
}

impl Completions {
    pub(crate) fn new(ring: Ring) -> Self {
        Self { ring, produced: 0 }
    }

    /// Writes the next CQE, with the owner bit that it needs.
    pub(crate) fn write(&mut self, mut cqe: Cqe) -> Result<()> {
        let waiting = self.produced.wrapping_sub(self.ring.record_word(record::CQ_CONSUMED));
        ensure!(waiting & record::CQ_INDEX_MASK < self.ring.slots, "the completion queue would overrun");
        cqe.set_owner(self.produced & self.ring.slots != 0);
        let offset = self.ring.stride as usize - size_of::<Cqe>();
        // SAFETY: a CQE is the end of its slot, which the program has given back.
        unsafe { self.ring.slot(self.produced).add(offset).cast().write(cqe) };
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// Writes two or more alike CQEs as a block of the basic layout.
    pub(crate) fn write_compressed(&mut self, cqes: &[Cqe]) -> Result<()> {
        let first = self.produced;
        self.write(*{ cqes[0] }.set_cqe_format(CqeFormat::COMPRESSED)?.set_byte_cnt(cqes.len() as u32))?;
        self.produced = first.wrapping_add(cqes.len() as u32);
        let waiting = self.produced.wrapping_sub(self.ring.record_word(record::CQ_CONSUMED));
        ensure!(waiting & record::CQ_INDEX_MASK <= self.ring.slots, "the completion queue would overrun");
        for (nth, cqe) in cqes.iter().enumerate() {
            let place = nth % MiniCqe::PER_SLOT;
            let array = self.ring.slot(first.wrapping_add((nth - place).max(1) as u32));
            // SAFETY: the slot is one of the block's, which the program has given back.
            unsafe { array.cast().add(place).write(*MiniCqe::default().set_byte_cnt(cqe.byte_cnt())) };
        }
        Ok(())
    }
}

/// The first block of a send WQE.
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub(crate) struct Wqe {
    pub(crate) control: ControlSegment,
    pub(crate) rest: [u8; BLOCK - UNIT],
}

#[derive(Debug)]
pub(crate) struct Sends {
    ring: Ring,
    taken: u16,
}

impl Sends {
    pub(crate) fn new(ring: Ring) -> Self {
        Self { ring, taken: 0 }
    }

    /// The next WQE, which the doorbell record must count.
    pub(crate) fn take(&mut self) -> Result<Wqe> {
        let posted = (self.ring.record_word(record::SEND) as u16).wrapping_sub(self.taken);
        let wqe: Wqe = self.ring.read(self.taken.into(), 0);
        let blocks = u16::from(wqe.control.ds()).div_ceil((BLOCK / UNIT) as u16);
        ensure!((1..=posted).contains(&blocks), "no request is posted");
        ensure!(wqe.control.wqe_index() == self.taken, "a request has been overwritten");
        self.taken = self.taken.wrapping_add(blocks);
        Ok(wqe)
    }

    /// A unit of the WQE that was taken last.
    pub(crate) fn segment(&self, wqe: &Wqe, unit: u8) -> DataSegment {
        let offset = usize::from(unit) * UNIT;
        self.ring.read(u32::from(wqe.control.wqe_index()) + (offset / BLOCK) as u32, offset % BLOCK)
    }
}

#[derive(Debug)]
pub(crate) struct Receives {
    ring: Ring,
    /// Each WQE starts with the index of the next, as on a shared queue.
    is_linked: bool,
    taken: u16,
    next: u16,
}

impl Receives {
    pub(crate) fn cyclic(ring: Ring) -> Self {
        Self { ring, is_linked: false, taken: 0, next: 0 }
    }

    pub(crate) fn linked(ring: Ring) -> Self {
        Self { is_linked: true, ..Self::cyclic(ring) }
    }

    /// The next WQE, which the doorbell record must count: its counter for the CQE, and its first data segment.
    pub(crate) fn take(&mut self) -> Result<(u16, DataSegment)> {
        ensure!(self.ring.record_word(record::RECEIVE) as u16 != self.taken, "no receive is posted");
        let index = self.next;
        self.taken = self.taken.wrapping_add(1);
        let (next, offset) = if self.is_linked {
            (self.ring.read::<NextSegment>(index.into(), 0).next_wqe_index(), UNIT)
        } else {
            (self.taken, 0)
        };
        self.next = next;
        Ok((index, self.ring.read(index.into(), offset)))
    }
}
