//! Registered buffers, which move into a request and come back with its completion.

use std::ops::{Deref, DerefMut};
use std::{fmt, io};

use super::pooled::{PoolBuffer, Pooled};
use crate::error::Result;

/// Registered bytes from a [`Pool`](crate::Pool), to which they return on drop. It dereferences to the bytes in
/// use.
///
/// Posting moves it into the queue, so nothing can touch it while the adapter does. It is one pointer wide.
pub struct Buffer(pub(super) Pooled);

impl PoolBuffer for Buffer {
    #[inline(always)]
    unsafe fn of(pooled: Pooled) -> Self {
        Self(pooled)
    }
}

impl Buffer {
    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Where its bytes start in the pool's memory.
    pub fn offset(&self) -> usize {
        self.0.offset()
    }

    /// Makes it `len` bytes long. Bytes that come into use hold what they last held.
    ///
    /// # Errors
    /// `InvalidInput` if that exceeds its capacity.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.0.set_len(len)
    }

    /// Makes it empty.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear_to(0);
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    /// `InvalidInput` if not all of them fit. It is then unchanged.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let len = self.len();
        self.set_len(len + bytes.len())?;
        self[len..].copy_from_slice(bytes);
        Ok(())
    }

    /// Takes the buffer that followed this one in a gathered request, and with it those after.
    pub fn take_next(&mut self) -> Option<Self> {
        self.0.replace_next(None).map(Self)
    }

    /// Links buffers, so that the first leads to the others.
    #[inline(always)]
    pub(crate) fn chain(buffers: impl DoubleEndedIterator<Item = Self>) -> Option<Self> {
        buffers.rfold(None, |rest: Option<Self>, mut buffer| {
            buffer.0.replace_next(rest.map(|rest| rest.0));
            Some(buffer)
        })
    }

    #[inline(always)]
    pub(crate) fn pooled(&self) -> &Pooled {
        &self.0
    }

    #[inline(always)]
    pub(crate) fn clear_to(&mut self, len: u32) {
        self.0.clear_to(len);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: its memory has a host pointer, and the adapter touches the bytes only while a queue owns it.
        unsafe { &*self.0.descriptor().used_bytes() }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.0.descriptor().used_bytes() }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// Appends until the buffer is full.
impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let fitting = bytes.len().min(self.capacity() - self.len());
        self.extend_from_slice(&bytes[..fitting])?;
        Ok(fitting)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).field("capacity", &self.capacity()).finish()
    }
}

/// A [`Buffer`] in memory that has no host pointer: a [`DmaBuf`](crate::DmaBuf), or [device
/// memory](crate::memic::DeviceMemory). It lends no slice; its [offset](Self::offset) says where its bytes are in that
/// memory.
pub struct DeviceBuffer(pub(super) Pooled);

impl PoolBuffer for DeviceBuffer {
    #[inline(always)]
    unsafe fn of(pooled: Pooled) -> Self {
        Self(pooled)
    }
}

impl DeviceBuffer {
    /// Where its bytes start in the pool's memory.
    pub fn offset(&self) -> usize {
        self.0.offset()
    }

    /// The bytes in use: those that a request sends or fills, or that a receive has got.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no byte is in use.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Makes it `len` bytes long.
    ///
    /// # Errors
    /// `InvalidInput` if that exceeds its capacity.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        self.0.set_len(len)
    }

    /// Makes it empty.
    #[inline]
    pub fn clear(&mut self) {
        self.0.clear_to(0);
    }

    #[inline(always)]
    pub(crate) fn pooled(&self) -> &Pooled {
        &self.0
    }

    #[inline(always)]
    pub(crate) fn clear_to(&mut self, len: u32) {
        self.0.clear_to(len);
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("DeviceBuffer");
        fields
            .field("offset", &self.offset())
            .field("len", &self.len())
            .field("capacity", &self.capacity())
            .finish()
    }
}
