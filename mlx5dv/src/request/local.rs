//! The local side of a request: where its bytes come from or go to.

use prm_layouts::wqe::{DataSegment, InlineHeader, UNIT};

use super::writer::{Segments, Writer};
use crate::memory::{Buffer, DeviceBuffer, RegionRange, Sge};

/// Data that a SEND or WRITE can carry.
///
/// | Type | Data | Queues |
/// |---|---|---|
/// | `()` | none | all |
/// | [`Inline`] | copied into the WQE | all |
/// | [`Buffer`], `[Buffer; N]`, `Vec<Buffer>`, [`DeviceBuffer`] | moved in, and returned by the completion | safe |
/// | [`RegionRange`], and an array, `Vec` or slice of them | bytes of a region, which stays registered meanwhile | safe |
/// | [`Gather`](crate::Gather) | any mix of those, which the completion returns | safe |
/// | [`Sge`], `&[Sge]` | any registered memory | raw, and [`post_sges`](crate::QueuePair::post_sges) |
///
/// A lone `Buffer` is inlined too if that needs no more blocks: up to 44 bytes of a SEND and 28 of a WRITE on RC and
/// UC, and 16 more on UD and DC. It comes back with the completion all the same.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the data of a request",
    note = "bytes are copied by `Inline(bytes)`, or into a `Buffer` by `Pool::take_copy`; a `Buffer` is moved in"
)]
pub trait Payload: Data {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Data: Segments {
    /// The bytes that it carries.
    fn byte_len(&self) -> usize;
}

/// Memory that a READ can fill: any [`Payload`] but `()` and [`Inline`].
pub trait Destination: Payload {}

/// One piece of memory: a buffer, a range of a region or an [`Sge`].
pub trait Contiguous: Destination {}

impl Contiguous for Sge {}
impl Contiguous for Buffer {}
impl Contiguous for DeviceBuffer {}
impl Contiguous for RegionRange {}

/// One piece of memory, whose first bytes take the value that an atomic operation returns.
pub trait AtomicReply: Destination + Reply {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Reply {
    /// Makes it as long as the value, which is 32 bytes at most.
    fn for_reply(self, len: u8) -> Self;
}

impl Data for () {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        0
    }
}

impl Payload for () {}

impl Segments for Sge {
    #[inline(always)]
    fn max_units(&self) -> usize {
        1
    }

    #[inline(always)]
    fn lone_entry(&self) -> Option<DataSegment> {
        Some(self.segment())
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        if !self.is_empty() {
            writer.put(self.segment());
        }
    }
}

impl Data for Sge {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.len()
    }
}

impl Payload for Sge {}
impl Destination for Sge {}

impl AtomicReply for Sge {}

impl Reply for Sge {
    /// Up to 8 bytes, its own length does not count. For a wider value it does not grow, so the request fails.
    #[inline(always)]
    fn for_reply(self, len: u8) -> Self {
        let is_wide = usize::from(len) > size_of::<u64>();
        let len = if is_wide { self.len().min(len.into()) as u32 } else { len.into() };
        Self::of(self.address(), len, self.key())
    }
}

impl Segments for &[Sge] {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        for sge in self.iter().filter(|sge| !sge.is_empty()) {
            writer.put(sge.segment());
        }
    }
}

impl Data for &[Sge] {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.iter().map(Sge::len).sum()
    }
}

impl Payload for &[Sge] {}
impl Destination for &[Sge] {}

/// Bytes that are copied into the WQE when it is posted. They need no registration, and the adapter saves a
/// read of host memory.
#[doc(alias("IBV_SEND_INLINE", "ibv_wr_set_inline_data"))]
#[derive(Clone, Copy, Debug)]
pub struct Inline<'a>(pub &'a [u8]);

impl Segments for Inline<'_> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        if self.0.is_empty() { 0 } else { (size_of::<InlineHeader>() + self.0.len()).div_ceil(UNIT) }
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        if !self.0.is_empty() {
            // The ring has refused anything longer than a WQE, so the length fits.
            writer.put_inline(InlineHeader::new(self.0.len() as u16), self.0);
        }
    }
}

impl Data for Inline<'_> {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.0.len()
    }
}

impl Payload for Inline<'_> {}
