//! Copies that the adapter makes in local memory. The WQE is that of libmlx5's `mlx5dv_wr_memcpy`.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{MAX_SEGMENT_BYTES, MMO_DMA_OPMOD, MMO_OPAQUE_BYTES, MmoSegment};

use super::writer::{Segments, Writer};
use super::{OperationError, Request};
use crate::error::{Error, Result};
use crate::memory::Sge;

/// What each memcpy of a queue pair needs: a buffer for the adapter's own use, and the greatest length.
/// [`Qp::memcpy`](crate::raw::Qp::memcpy) has one.
#[derive(Clone, Copy, Debug)]
pub struct DmaMemcpy {
    opaque: MmoSegment,
    max_len: u32,
}

impl DmaMemcpy {
    /// For a queue pair that was made elsewhere. `opaque` is in its domain and writable by the adapter, and each
    /// memcpy lends it too. `max_len` is libmlx5's `max_wr_memcpy_length`.
    ///
    /// # Errors
    /// `InvalidInput` unless `opaque` has 64 bytes or more, and is aligned to 64.
    pub fn new(opaque: Sge, max_len: usize) -> Result<Self> {
        if opaque.len() < MMO_OPAQUE_BYTES || !opaque.address().is_multiple_of(MMO_OPAQUE_BYTES as u64) {
            return Err(Error::invalid(format!(
                "the opaque buffer of a memcpy has {MMO_OPAQUE_BYTES} bytes and is aligned to as many, unlike {opaque:?}"
            )));
        }
        Ok(Self {
            opaque: *MmoSegment::default().set_local_key(opaque.key()).set_local_address(opaque.address()),
            max_len: max_len.min(MAX_SEGMENT_BYTES as usize - 1) as u32,
        })
    }

    /// The most bytes of one memcpy. Like an [`Sge`], it stays under 2 GiB.
    #[doc(alias = "max_wr_memcpy_length")]
    pub fn max_len(&self) -> usize {
        self.max_len as usize
    }

    #[inline(always)]
    fn operation(&self, to: Sge, from: Sge) -> Result<Memcpy, OperationError> {
        let (bytes, limit) = (from.len() as u32, self.max_len);
        if to.len() != from.len() {
            return Err(OperationError::MemcpyMismatch { to: to.len() as u32, from: bytes });
        }
        // A count of 0 would copy 2 GiB.
        if bytes.wrapping_sub(1) >= limit {
            return Err(OperationError::MemcpyLength { bytes, limit });
        }
        Ok(Memcpy { opaque: self.opaque, to, from })
    }
}

/// A DMA memcpy.
#[derive(Clone, Copy, Debug)]
pub struct Memcpy {
    opaque: MmoSegment,
    to: Sge,
    from: Sge,
}

impl Segments for Memcpy {
    #[inline(always)]
    fn max_units(&self) -> usize {
        3
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put(self.opaque);
        writer.put(self.from.segment());
        writer.put(self.to.segment());
    }
}

/// Stands for the data of a [`memcpy_sges`](Request::memcpy_sges), which owns no memory. No safe queue takes it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct MemcpySges;

without_segments!(MemcpySges);

impl Request<Memcpy, MemcpySges> {
    /// Has the adapter copy `from` to `to`, for a raw ring. They must not overlap. It takes no
    /// [address](Request::to), not even on a DC initiator. [Fence](Request::fenced) a request that uses the copy.
    ///
    /// # Errors
    /// If the two differ in length, or are empty or longer than [`DmaMemcpy::max_len`].
    #[doc(alias("mlx5dv_wr_memcpy", "MMO"))]
    #[inline(always)]
    pub fn memcpy_sges(memcpy: &DmaMemcpy, to: Sge, from: Sge) -> Result<Self, OperationError> {
        Ok(Self { opmod: MMO_DMA_OPMOD, ..Self::of(WqeOpcode::MMO, memcpy.operation(to, from)?, MemcpySges) })
    }
}
