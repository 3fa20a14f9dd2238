//! Copies that the adapter makes in local memory. The WQE is that of libmlx5's `mlx5dv_wr_memcpy`.

use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{MAX_SEGMENT_BYTES, MMO_DMA_OPMOD, MMO_OPAQUE_BYTES, MmoSegment};

use super::local::Data;
use super::operation::Effect;
use super::owned::Owned;
use super::writer::{Segments, Writer};
use super::{CompletionKind, Offloads, Operation, OperationError, OwnedPayload, Payload, Request};
use crate::error::{Error, Result};
use crate::memory::{Gather, Held, KeyError, Part, PdId, QueueId, Sge};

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

impl Operation for Memcpy {}

impl Effect for Memcpy {
    const KIND: CompletionKind = CompletionKind::Memcpy;
    const FILLS_DATA: bool = true;

    #[inline(always)]
    fn admit(&mut self, _: usize, queue: &Offloads) -> Result<(), OperationError> {
        let Self { to, from, .. } = *self;
        *self = queue.memcpy.as_ref().ok_or(OperationError::MemcpyNotEnabled)?.operation(to, from)?;
        if to.key() == from.key() && to.address().abs_diff(from.address()) < to.len() as u64 {
            return Err(OperationError::MemcpyOverlap);
        }
        Ok(())
    }
}

/// The memory of a [`memcpy`](Request::memcpy), as a refused one gives it back.
#[derive(Debug)]
pub struct MemcpyParts {
    /// The destination.
    pub to: Part,
    /// The source.
    pub from: Part,
}

/// The operation has their segments, and the queue adds its opaque buffer.
impl Segments for MemcpyParts {
    const NEEDS_SAFE_QUEUE: bool = true;

    #[inline(always)]
    fn max_units(&self) -> usize {
        0
    }

    #[inline(always)]
    fn write(&self, _: &mut Writer) {}
}

impl Data for MemcpyParts {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        0
    }
}

impl Payload for MemcpyParts {}
impl OwnedPayload for MemcpyParts {}

impl Owned for MemcpyParts {
    #[inline(always)]
    fn is_of(&self, pd: PdId) -> bool {
        self.to.is_of(pd) && self.from.is_of(pd)
    }

    #[inline(always)]
    fn is_writable(&self) -> bool {
        self.to.is_writable()
    }

    #[inline(always)]
    fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
        self.to.check_keys(queue).and_then(|()| self.from.check_keys(queue))
    }

    #[inline(always)]
    fn hold(self) -> Held {
        match (self.to, self.from) {
            (Part::Buffer(to), Part::Buffer(from)) => [to, from].hold(),
            (Part::Range(to), Part::Range(from)) => [to, from].hold(),
            (to, from) => Gather::from_iter([to, from]).hold(),
        }
    }
}

impl Request<Memcpy, MemcpyParts> {
    /// Has the adapter copy `from` to `to`, on a safe queue pair that was [made for it](crate::RcBuilder::memcpy). Each
    /// is a buffer or a range, on any memory. They have the same length, and do not overlap.
    /// [Fence](Request::fenced) a request that uses the copy.
    ///
    /// Two [`Buffer`](crate::Buffer)s come back as the array `[to, from]` would, so the completion's
    /// [`data`](crate::Completion::data) is the copy. Two ranges are dropped, and any other pair comes back as a
    /// [`Gather`] in that order.
    #[doc(alias("mlx5dv_wr_memcpy", "MMO"))]
    #[inline(always)]
    pub fn memcpy(to: impl Into<Part>, from: impl Into<Part>) -> Self {
        let parts = MemcpyParts { to: to.into(), from: from.into() };
        let [to, from] = [&parts.to, &parts.from].map(|part| {
            let segment = part.segment();
            Sge::of(segment.addr(), segment.byte_count(), segment.lkey())
        });
        let op = Memcpy { opaque: MmoSegment::default(), to, from };
        Self { opmod: MMO_DMA_OPMOD, ..Self::of(WqeOpcode::MMO, op, parts) }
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
