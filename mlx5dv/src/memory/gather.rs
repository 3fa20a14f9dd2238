//! A gather list of any length, on any memory.

use std::ops::{Deref, DerefMut};

use prm_layouts::wqe::DataSegment;

use super::{Buffer, DeviceBuffer, RegionRange};

/// One entry of a [`Gather`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Part {
    /// The bytes in use of a buffer.
    Buffer(Buffer),
    /// Those of a buffer with no host pointer.
    DeviceBuffer(DeviceBuffer),
    /// A range of a region.
    Range(RegionRange),
}

impl Part {
    #[inline(always)]
    pub(crate) fn segment(&self) -> DataSegment {
        match self {
            Self::Buffer(buffer) => buffer.0.used_segment(),
            Self::DeviceBuffer(buffer) => buffer.0.used_segment(),
            Self::Range(range) => range.segment,
        }
    }
}

impl From<Buffer> for Part {
    fn from(buffer: Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

impl From<DeviceBuffer> for Part {
    fn from(buffer: DeviceBuffer) -> Self {
        Self::DeviceBuffer(buffer)
    }
}

impl From<RegionRange> for Part {
    fn from(range: RegionRange) -> Self {
        Self::Range(range)
    }
}

/// A scatter/gather list that mixes buffers and ranges, such as a header from a pool and a body from a region. It
/// dereferences to a `Vec` of its parts.
///
/// It moves into a request and [comes back](crate::Completion::into_gather) with the completion, so a list that is
/// cleared and filled again allocates nothing.
#[doc(alias("sg_list", "ibv_wr_set_sge_list", "iovec"))]
#[derive(Debug, Default)]
#[expect(clippy::box_collection, reason = "a queue holds it in one word")]
pub struct Gather(pub(super) Box<Vec<Part>>);

impl Gather {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a buffer or a range.
    #[inline]
    pub fn push(&mut self, part: impl Into<Part>) {
        self.0.push(part.into());
    }
}

impl Deref for Gather {
    type Target = Vec<Part>;

    #[inline(always)]
    fn deref(&self) -> &Vec<Part> {
        &self.0
    }
}

impl DerefMut for Gather {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Vec<Part> {
        &mut self.0
    }
}

impl<P: Into<Part>> FromIterator<P> for Gather {
    fn from_iter<I: IntoIterator<Item = P>>(parts: I) -> Self {
        Self(Box::new(parts.into_iter().map(Into::into).collect()))
    }
}
