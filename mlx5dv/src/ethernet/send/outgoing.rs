//! What a safe send queue takes as a frame.

use prm_layouts::wqe::DataSegment;

use super::holds::Appender;
use crate::ethernet::Packet;
use crate::memory::{Buffer, Sge};
use crate::request::Inline;

/// Only this crate can name these traits, so only this crate implements them.
pub trait Owned {
    fn view(&self) -> (&[u8], Sge);
    fn segment(&self) -> DataSegment;
    /// # Safety
    /// The appender has room.
    unsafe fn hold(self, appender: &mut Appender);
}

pub trait Pieces {
    /// Whether there is no memory to point to.
    const IS_COPIED: bool = false;
    /// The bytes of each piece, and where the adapter finds them.
    fn pieces(&self) -> impl ExactSizeIterator<Item = (&[u8], Sge)> + Clone;
    /// Where the adapter finds it, if it is a [`Piece`].
    #[inline(always)]
    fn segment(&self) -> Option<DataSegment> {
        None
    }
    /// # Safety
    /// The appender has room for all.
    unsafe fn hold(self, appender: &mut Appender);
}

/// Registered bytes that can be part of a frame: a [`Buffer`] or a [`Packet`], of the queue's protection domain.
pub trait Piece: Owned {}

/// A frame that a [`SendQueue`](super::SendQueue) takes: a [`Piece`], an array of up to 16 to be gathered, or
/// [`Inline`] bytes.
pub trait Outgoing: Pieces {}

/// The most pieces of a gathered frame.
pub(super) const MAX_PIECES: usize = 16;

impl Owned for Buffer {
    #[inline(always)]
    fn view(&self) -> (&[u8], Sge) {
        let used = self.pooled().used_segment();
        (self, Sge::of(used.addr(), used.byte_count(), used.lkey()))
    }

    #[inline(always)]
    fn segment(&self) -> DataSegment {
        self.pooled().used_segment()
    }

    #[inline(always)]
    unsafe fn hold(self, appender: &mut Appender) {
        // SAFETY: the caller makes the same promise.
        unsafe { appender.buffer(self.into()) };
    }
}

impl Owned for Packet {
    #[inline(always)]
    fn view(&self) -> (&[u8], Sge) {
        (self, self.sge())
    }

    #[inline(always)]
    fn segment(&self) -> DataSegment {
        self.sge().segment()
    }

    #[inline(always)]
    unsafe fn hold(self, appender: &mut Appender) {
        // SAFETY: the caller makes the same promise.
        unsafe { appender.packet(self.into_buffer()) };
    }
}

impl<P: Piece> Pieces for P {
    #[inline(always)]
    fn pieces(&self) -> impl ExactSizeIterator<Item = (&[u8], Sge)> + Clone {
        std::iter::once(self.view())
    }

    #[inline(always)]
    fn segment(&self) -> Option<DataSegment> {
        Some(Owned::segment(self))
    }

    #[inline(always)]
    unsafe fn hold(self, appender: &mut Appender) {
        // SAFETY: the caller makes the same promise.
        unsafe { Owned::hold(self, appender) };
    }
}

impl<P: Piece, const N: usize> Pieces for [P; N] {
    #[inline(always)]
    fn pieces(&self) -> impl ExactSizeIterator<Item = (&[u8], Sge)> + Clone {
        const { assert!(N <= MAX_PIECES, "a frame is gathered from 16 pieces at most") };
        self.iter().map(Owned::view)
    }

    #[inline(always)]
    unsafe fn hold(self, appender: &mut Appender) {
        // SAFETY: the caller makes the same promise.
        self.into_iter().for_each(|piece| unsafe { Owned::hold(piece, appender) });
    }
}

impl Pieces for Inline<'_> {
    const IS_COPIED: bool = true;

    #[inline(always)]
    fn pieces(&self) -> impl ExactSizeIterator<Item = (&[u8], Sge)> + Clone {
        std::iter::once((self.0, Sge::of(0, 0, Default::default())))
    }

    #[inline(always)]
    unsafe fn hold(self, _: &mut Appender) {}
}

impl Piece for Buffer {}
impl Piece for Packet {}
impl<P: Piece> Outgoing for P {}
impl<P: Piece, const N: usize> Outgoing for [P; N] {}
impl Outgoing for Inline<'_> {}
