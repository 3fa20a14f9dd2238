//! Reading the segments of a work queue entry.

use std::ops::Range;

use prm_layouts::Layout;
use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{BLOCK, ControlSegment, DataSegment, InlineHeader, MAX_SEGMENT_BYTES, UNIT};

use super::fault::Fault;
use super::limits;
use crate::syndrome::require;

pub(crate) const LIST_TOO_SHORT: Fault = Fault::length("the message is longer than the buffers given for it");
const TRUNCATED: Fault = Fault::operation("the WQE's ds leaves no room for a segment that its opcode needs");
const INLINE_OVERRUN: Fault = Fault::operation("inline data reaches past the WQE's ds");

/// A copy of a send WQE.
#[derive(Clone, Debug)]
pub(crate) struct Wqe {
    pub(crate) control: ControlSegment,
    pub(super) bytes: [u8; limits::MAX_SEND_WQE],
}

impl Default for Wqe {
    fn default() -> Self {
        Self { control: ControlSegment::default(), bytes: [0; limits::MAX_SEND_WQE] }
    }
}

impl Wqe {
    pub(crate) fn size(&self) -> usize {
        usize::from(self.control.ds()) * UNIT
    }

    /// How much of the ring it takes.
    pub(crate) fn blocks(&self) -> u16 {
        self.size().div_ceil(BLOCK).max(1) as u16
    }

    /// The segment after the control segment, of a request that sends nothing. It goes into the trace.
    pub(crate) fn operand<T: Layout>(&self) -> Result<&T, Fault> {
        self.segments().take().inspect(|segment| tracing::trace!(target: "devx_emulator::wqe", ?segment))
    }

    /// What follows the control segment.
    pub(crate) fn segments(&self) -> Segments<'_> {
        Segments(self.bytes.get(ControlSegment::SIZE..self.size()).unwrap_or_default())
    }
}

/// The segments of a WQE that are still to be read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segments<'a>(pub(crate) &'a [u8]);

impl<'a> Segments<'a> {
    pub(crate) fn take<T: Layout>(&mut self) -> Result<&'a T, Fault> {
        let (segment, rest) = T::ref_from_prefix(self.0).map_err(|_| TRUNCATED)?;
        self.0 = rest;
        Ok(segment)
    }

    pub(crate) fn skip(&mut self, bytes: usize) -> Result<(), Fault> {
        self.0 = self.0.get(bytes..).ok_or(TRUNCATED)?;
        Ok(())
    }
}

/// One entry of a gather or scatter list.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sge<'a> {
    Inline(&'a [u8]),
    Pointer { key: MemoryKey, address: u64, length: usize },
}

impl Sge<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Pointer { length, .. } => *length,
        }
    }

    fn part(self, skip: usize, length: usize) -> Self {
        match self {
            Self::Inline(bytes) => Self::Inline(&bytes[skip..][..length]),
            Self::Pointer { key, address, .. } => {
                Self::Pointer { key, address: address.wrapping_add(skip as u64), length }
            }
        }
    }
}

/// The entries of a list of data segments.
#[derive(Clone, Debug)]
pub(crate) struct SgList<'a>(&'a [u8]);

impl<'a> SgList<'a> {
    pub(crate) fn new(list: &'a [u8]) -> Self {
        Self(list)
    }

    pub(crate) fn total(self) -> Result<usize, Fault> {
        self.map(|piece| piece.map(|piece| piece.len())).sum()
    }

    /// Calls `each` with the entries that hold `length` bytes from `offset`, and their places in those bytes.
    pub(crate) fn cover(
        mut self,
        mut offset: usize,
        length: usize,
        mut each: impl FnMut(Sge, Range<usize>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < length {
            let piece = self.next().ok_or(LIST_TOO_SHORT)??;
            let size = piece.len().saturating_sub(offset).min(length - done);
            if size > 0 {
                each(piece.part(offset, size), done..done + size)?;
            }
            offset = offset.saturating_sub(piece.len());
            done += size;
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Sge<'a>, Fault> {
        let list = std::mem::take(&mut self.0);
        let mut segments = Segments(list);
        let header = segments.take::<InlineHeader>()?;
        let length = header.byte_count() as usize;
        if header.is_inline() {
            require(length <= segments.0.len(), INLINE_OVERRUN)?;
            self.0 = list.get((InlineHeader::SIZE + length).next_multiple_of(UNIT)..).unwrap_or_default();
            return Ok(Sge::Inline(&segments.0[..length]));
        }
        segments = Segments(list);
        let data = segments.take::<DataSegment>()?;
        self.0 = segments.0;
        let length = if length == 0 { MAX_SEGMENT_BYTES as usize } else { length };
        Ok(Sge::Pointer { key: data.lkey(), address: data.addr(), length })
    }
}

impl<'a> Iterator for SgList<'a> {
    type Item = Result<Sge<'a>, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.read())
    }
}
