//! Local data that keeps its memory alive, so that a safe queue can take it.

use prm_layouts::wqe::DataSegment;

use super::local::{Data, Reply};
use super::writer::{Segments, Writer};
use super::{AtomicReply, Destination, Inline, Payload};
use crate::memory::{Bounds, Buffer, DeviceBuffer, Gather, Held, KeyError, Part, PdId, QueueId, RegionRange};

/// Data that a safe queue can take, because it owns all the memory that it names: any [`Payload`] but an
/// [`Sge`](crate::Sge).
#[diagnostic::on_unimplemented(
    message = "a safe queue cannot post `{Self}`",
    note = "it takes buffers from a `Pool`, ranges of a `Region`, lists of either, `Inline` bytes or `()`",
    note = "an `Sge` does not own its memory, so it is for `post_sges` and the raw rings"
)]
pub trait OwnedPayload: Payload + Owned {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Owned: Sized {
    /// Whether [`hold`](Self::hold) gives nothing or a host buffer. Soundness rests on it.
    const HOLDS_AT_MOST_A_BUFFER: bool = false;

    /// False if some of it is known to be of another domain. Where addresses count from 0, its key could name other
    /// memory on another adapter. A host buffer's could not, so it is not asked: the adapter refuses it, or with a
    /// small message never touches it.
    #[inline(always)]
    fn is_of(&self, _pd: PdId) -> bool {
        true
    }

    /// Whether the adapter may write to all of it.
    #[inline(always)]
    fn is_writable(&self) -> bool {
        true
    }

    /// Checks that any key that it is a range of will be mapped by the time that `queue` gets to the request.
    #[inline(always)]
    fn check_keys(&self, _queue: QueueId) -> Result<(), KeyError> {
        Ok(())
    }

    /// Its bytes, if it is one host buffer. Those of a range could still be filled by an earlier request.
    #[inline(always)]
    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    /// Where it lies, if it is one range. What is held does not know that.
    #[inline(always)]
    fn bounds(&self) -> Option<Bounds> {
        None
    }

    /// What must be kept until the request is complete.
    #[inline(always)]
    fn hold(self) -> Held {
        Held::NOTHING
    }
}

impl Owned for () {
    const HOLDS_AT_MOST_A_BUFFER: bool = true;
}

impl OwnedPayload for () {}

impl Owned for Held {
    fn hold(self) -> Held {
        self
    }
}

impl Owned for Inline<'_> {
    const HOLDS_AT_MOST_A_BUFFER: bool = true;
}

impl OwnedPayload for Inline<'_> {}

/// The data segments of local memory, from which all else about a payload follows. Only this crate can name the trait.
pub trait Entries: Owned {
    /// Whether there is always exactly one.
    const IS_LONE: bool;

    fn entries(&self) -> impl ExactSizeIterator<Item = DataSegment>;
}

impl<E: Entries> Segments for E {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.entries().len()
    }

    #[inline(always)]
    fn lone_entry(&self) -> Option<DataSegment> {
        self.entries().next().filter(|_| E::IS_LONE)
    }

    #[inline(always)]
    fn own_bytes(&self) -> Option<&[u8]> {
        self.bytes()
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        // An empty entry is left out, as a count of 0 means 2 GiB.
        self.entries().filter(|entry| entry.byte_count() != 0).for_each(|entry| writer.put(entry));
    }
}

impl<E: Entries> Data for E {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.entries().map(|entry| entry.byte_count() as usize).sum()
    }
}

/// Implements the public traits one by one, so that the reference lists each type.
macro_rules! payloads {
    (lone: $is_lone:literal; $([$($generics:tt)*] $Type:ty: |$it:ident| $entries:expr;)*) => {$(
        impl<$($generics)*> Entries for $Type {
            const IS_LONE: bool = $is_lone;

            #[inline(always)]
            fn entries(&self) -> impl ExactSizeIterator<Item = DataSegment> {
                let $it = self;
                $entries
            }
        }

        impl<$($generics)*> Payload for $Type {}
        impl<$($generics)*> Destination for $Type {}
        impl<$($generics)*> OwnedPayload for $Type {}
    )*};
}

payloads! {
    lone: true;
    [] Buffer: |buffer| std::iter::once(buffer.pooled().used_segment());
    [] DeviceBuffer: |buffer| std::iter::once(buffer.pooled().used_segment());
    [] RegionRange: |range| std::iter::once(range.segment);
}

payloads! {
    lone: false;
    [const N: usize] [Buffer; N]: |list| list.iter().map(|buffer| buffer.pooled().used_segment());
    [] Vec<Buffer>: |list| list.iter().map(|buffer| buffer.pooled().used_segment());
    [const N: usize] [RegionRange; N]: |list| list.iter().map(|range| range.segment);
    [] Vec<RegionRange>: |list| list.iter().map(|range| range.segment);
    [] &[RegionRange]: |list| list.iter().map(|range| range.segment);
    [] Gather: |list| list.iter().map(Part::segment);
}

impl Owned for Buffer {
    const HOLDS_AT_MOST_A_BUFFER: bool = true;

    #[inline(always)]
    fn bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    #[inline(always)]
    fn hold(self) -> Held {
        self.into()
    }
}

impl Owned for DeviceBuffer {
    #[inline(always)]
    fn is_of(&self, pd: PdId) -> bool {
        self.pooled().is_of(pd)
    }

    #[inline(always)]
    fn hold(self) -> Held {
        self.into()
    }
}

impl Owned for RegionRange {
    #[inline(always)]
    fn is_of(&self, pd: PdId) -> bool {
        Self::is_of(self, pd)
    }

    #[inline(always)]
    fn is_writable(&self) -> bool {
        Self::is_writable(self)
    }

    #[inline(always)]
    fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
        self.mr.check_key(queue)
    }

    #[inline(always)]
    fn bounds(&self) -> Option<Bounds> {
        Some(Self::bounds(self))
    }

    #[inline(always)]
    fn hold(self) -> Held {
        self.into()
    }
}

impl<const N: usize> Owned for [Buffer; N] {
    const HOLDS_AT_MOST_A_BUFFER: bool = true;

    #[inline(always)]
    fn hold(self) -> Held {
        Buffer::chain(self.into_iter()).map_or(Held::NOTHING, Held::from)
    }
}

impl Owned for Vec<Buffer> {
    const HOLDS_AT_MOST_A_BUFFER: bool = true;

    #[inline(always)]
    fn hold(self) -> Held {
        Buffer::chain(self.into_iter()).map_or(Held::NOTHING, Held::from)
    }
}

macro_rules! range_lists {
    ($([$($generics:tt)*] $List:ty),*) => {$(
        impl<$($generics)*> Owned for $List {
            #[inline(always)]
            fn is_of(&self, pd: PdId) -> bool {
                self.iter().all(|range| range.is_of(pd))
            }

            #[inline(always)]
            fn is_writable(&self) -> bool {
                self.iter().all(RegionRange::is_writable)
            }

            #[inline(always)]
            fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
                self.iter().try_for_each(|range| range.check_keys(queue))
            }

            #[inline(always)]
            fn hold(self) -> Held {
                hold_ranges(&self)
            }
        }
    )*};
}

range_lists!([const N: usize] [RegionRange; N], [] Vec<RegionRange>, [] &[RegionRange]);

/// Ranges of one region, which is the usual case, are held with no allocation.
#[inline]
fn hold_ranges(ranges: &[RegionRange]) -> Held {
    match ranges {
        [] => Held::NOTHING,
        [first, rest @ ..] if rest.iter().all(|range| range.mr.is_same(&first.mr)) => first.mr.clone().into(),
        _ => ranges.iter().map(|range| range.mr.clone()).collect(),
    }
}

/// What [`Owned`] asks, for one entry of a list.
impl Part {
    #[inline(always)]
    pub(super) fn is_of(&self, pd: PdId) -> bool {
        match self {
            Self::Buffer(buffer) => buffer.is_of(pd),
            Self::DeviceBuffer(buffer) => buffer.is_of(pd),
            Self::Range(range) => range.is_of(pd),
        }
    }

    #[inline(always)]
    pub(super) fn is_writable(&self) -> bool {
        if let Self::Range(range) = self { range.is_writable() } else { true }
    }

    #[inline(always)]
    pub(super) fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
        if let Self::Range(range) = self { range.check_keys(queue) } else { Ok(()) }
    }
}

impl Owned for Gather {
    #[inline(always)]
    fn is_of(&self, pd: PdId) -> bool {
        self.iter().all(|part| part.is_of(pd))
    }

    #[inline(always)]
    fn is_writable(&self) -> bool {
        self.iter().all(Part::is_writable)
    }

    #[inline(always)]
    fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
        self.iter().try_for_each(|part| part.check_keys(queue))
    }

    #[inline(always)]
    fn hold(self) -> Held {
        self.into()
    }
}

impl AtomicReply for Buffer {}
impl AtomicReply for DeviceBuffer {}
impl AtomicReply for RegionRange {}

impl Reply for Buffer {
    #[inline(always)]
    fn for_reply(mut self, len: u8) -> Self {
        self.clear_to(len.into());
        self
    }
}

impl Reply for DeviceBuffer {
    #[inline(always)]
    fn for_reply(mut self, len: u8) -> Self {
        self.clear_to(len.into());
        self
    }
}

impl Reply for RegionRange {
    /// One that is too short stays so, and the queue refuses it.
    #[inline(always)]
    fn for_reply(mut self, len: u8) -> Self {
        self.segment.set_byte_count(self.segment.byte_count().min(len.into()));
        self
    }
}

/// Data whose memory the caller has promised to keep, so that a queue need hold nothing.
pub(crate) struct Unowned<D>(pub(crate) D);

impl<D: Payload> Segments for Unowned<D> {
    #[inline(always)]
    fn max_units(&self) -> usize {
        self.0.max_units()
    }

    #[inline(always)]
    fn lone_entry(&self) -> Option<DataSegment> {
        self.0.lone_entry()
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        self.0.write(writer);
    }
}

impl<D: Payload> Data for Unowned<D> {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.0.byte_len()
    }
}

impl<D: Payload> Payload for Unowned<D> {}
impl<D> Owned for Unowned<D> {}
impl<D: Payload> OwnedPayload for Unowned<D> {}
