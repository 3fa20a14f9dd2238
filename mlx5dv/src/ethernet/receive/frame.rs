//! The frames that are lent or given out of a safe receive queue.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::MemoryKey;

use super::arena::{BufferRef, Kept, Layout};
use crate::ethernet::Details;
use crate::ethernet::raw::Arrival;
use crate::memory::Sge;

/// A received frame, lent where the adapter put it. It dereferences to its bytes.
pub struct Frame<'queue> {
    bytes: &'queue mut [u8],
    layout: Layout,
    kept: &'queue mut Kept,
    arrival: Arrival<'queue>,
}

impl<'queue> Frame<'queue> {
    /// # Safety
    /// The first two are of one arena, and the arrival's tag is the number of its buffer there. It is lent only once.
    #[inline(always)]
    pub(super) unsafe fn new(layout: Layout, kept: &'queue mut Kept, arrival: Arrival<'queue>) -> Self {
        // SAFETY: the ring has checked that the bytes lie in the buffer, and the adapter is done with them until it is
        // posted again.
        let bytes = unsafe {
            NonNull::slice_from_raw_parts(layout.start_of(arrival.tag()).add(arrival.offset()), arrival.len())
                .as_mut()
        };
        Self { bytes, layout, kept, arrival }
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
        let buffer = unsafe { self.layout.hold(self.arrival.tag(), self.kept) };
        Packet { bytes: self.bytes.into(), key: self.layout.key(), buffer }
    }
}

/// A received frame that has been [kept](Frame::keep), as for another thread or a send queue. It dereferences to
/// its bytes.
///
/// Its buffer cannot be posted again until it is dropped; with striding, that is the buffer of many frames.
pub struct Packet {
    bytes: NonNull<[u8]>,
    key: MemoryKey,
    buffer: BufferRef,
}

// SAFETY: a packet owns its bytes, as a `Box` does.
unsafe impl Send for Packet {}
// SAFETY: as above.
unsafe impl Sync for Packet {}

impl Packet {
    #[inline(always)]
    pub(in crate::ethernet) fn sge(&self) -> Sge {
        Sge::of(self.bytes.addr().get() as u64, self.bytes.len() as u32, self.key)
    }

    #[inline(always)]
    pub(in crate::ethernet) fn into_buffer(self) -> BufferRef {
        self.buffer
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
