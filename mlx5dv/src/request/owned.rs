//! Local data that owns its memory.

use super::writer::{Segments, Writer};
use super::{AtomicReply, Destination, Inline, Payload};
use crate::memory::Buffer;

/// Data that a safe queue can take, because it owns all the memory that it names: `()`, [`Inline`], a [`Buffer`],
/// or an array or `Vec` of them.
#[diagnostic::on_unimplemented(
    message = "a safe queue cannot post `{Self}`",
    note = "it takes a `Buffer` from a `Pool`, an array or `Vec` of them, `Inline` bytes or `()`",
    note = "an `Sge` does not own its memory, so it is for the raw rings"
)]
pub trait OwnedPayload: Payload {
    /// The bytes that it carries.
    #[doc(hidden)]
    fn byte_len(&self) -> usize;

    /// What must be kept until the request is complete.
    #[doc(hidden)]
    #[inline(always)]
    fn into_buffer(self) -> Option<Buffer>
    where
        Self: Sized,
    {
        None
    }
}

impl OwnedPayload for () {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        0
    }
}

impl OwnedPayload for Inline<'_> {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.0.len()
    }
}

impl Segments for Buffer {
    #[inline(always)]
    fn max_units(&self) -> usize {
        1
    }

    #[inline(always)]
    fn write(&self, writer: &mut Writer) {
        writer.put_if(!self.is_empty(), self.used_segment());
    }
}

impl Payload for Buffer {}
impl Destination for Buffer {}

impl AtomicReply for Buffer {
    #[inline(always)]
    fn for_reply(mut self, len: u8) -> Self {
        self.set_window(0, len.into());
        self
    }
}

impl OwnedPayload for Buffer {
    #[inline(always)]
    fn byte_len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn into_buffer(self) -> Option<Buffer> {
        Some(self)
    }
}

macro_rules! buffer_lists {
    ($(<$(const $N:ident)?> $List:ty),*) => {$(
        impl<$(const $N: usize)?> Segments for $List {
            #[inline(always)]
            fn max_units(&self) -> usize {
                self.len()
            }

            #[inline(always)]
            fn write(&self, writer: &mut Writer) {
                self.iter().filter(|buffer| !buffer.is_empty()).for_each(|buffer| writer.put(buffer.used_segment()));
            }
        }

        impl<$(const $N: usize)?> Payload for $List {}
        impl<$(const $N: usize)?> Destination for $List {}

        impl<$(const $N: usize)?> OwnedPayload for $List {
            #[inline(always)]
            fn byte_len(&self) -> usize {
                self.iter().map(|buffer| buffer.len()).sum()
            }

            #[inline(always)]
            fn into_buffer(self) -> Option<Buffer> {
                self.into_iter().rev().fold(None, |rest, mut buffer| {
                    buffer.set_next(rest);
                    Some(buffer)
                })
            }
        }
    )*};
}

buffer_lists!(<const N> [Buffer; N], <> Vec<Buffer>);
