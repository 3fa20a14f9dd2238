//! The frames that are lent or given out of a safe receive queue.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use prm_layouts::cqe::Cqe;

use super::arena::{Arena, Chunk, ChunkRef};
use crate::ethernet::Details;
use crate::ethernet::raw::Arrival;
use crate::memory::Sge;

/// A received frame, lent where the adapter put it. It dereferences to its bytes.
pub struct Frame<'queue> {
    bytes: &'queue mut [u8],
    chunk: &'queue Chunk,
    arena: &'queue mut Arena,
    arrival: Arrival<'queue>,
}

impl<'queue> Frame<'queue> {
    /// # Safety
    /// The arrival is in that chunk of the arena, and is lent only once.
    #[inline(always)]
    pub(super) unsafe fn new(
        arena: &'queue mut Arena,
        chunk: &'queue Chunk,
        arrival: Arrival<'queue>,
    ) -> Self {
        // SAFETY: the ring has checked that the bytes lie in the buffer, and the adapter is done with them until it is
        // posted again.
        let bytes = unsafe {
            NonNull::slice_from_raw_parts(chunk.bytes.add(arrival.offset()), arrival.len()).as_mut()
        };
        Self { bytes, chunk, arena, arrival }
    }
}

impl Frame<'_> {
    /// What the adapter found out about it.
    #[inline(always)]
    pub fn details(&self) -> Details {
        self.arrival.details()
    }

    /// Its [CQE](Arrival::cqe).
    #[inline(always)]
    pub fn cqe(&self) -> &Cqe {
        self.arrival.cqe()
    }

    /// Keeps it, with no copy or allocation.
    #[inline(always)]
    pub fn keep(self) -> Packet {
        // SAFETY: a buffer is free when it is posted, and without striding this is its only frame.
        Packet { bytes: self.bytes.into(), chunk: unsafe { self.arena.hold(self.chunk) } }
    }
}

/// A received frame that has been [kept](Frame::keep), as for another thread or a send queue. It dereferences to
/// its bytes.
///
/// Its buffer cannot be posted again until it is dropped; with striding, that is the buffer of many frames.
pub struct Packet {
    bytes: NonNull<[u8]>,
    chunk: ChunkRef,
}

// SAFETY: a packet owns its bytes, as a `Box` does.
unsafe impl Send for Packet {}
// SAFETY: as above.
unsafe impl Sync for Packet {}

impl Packet {
    #[inline(always)]
    pub(in crate::ethernet) fn sge(&self) -> Sge {
        self.chunk.chunk().sge(self.bytes)
    }

    #[inline(always)]
    pub(in crate::ethernet) fn into_chunk(self) -> ChunkRef {
        self.chunk
    }
}

impl Deref for Packet {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this packet's alone, and it keeps their buffer from being posted or freed.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Packet {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

impl Deref for Frame<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl DerefMut for Frame<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

impl AsRef<[u8]> for Packet {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Frame<'_> {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("len", &self.len()).field("details", &self.details()).finish()
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packet").field("len", &self.len()).finish()
    }
}
