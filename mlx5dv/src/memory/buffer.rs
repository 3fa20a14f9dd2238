//! A registered buffer, which moves into a request and comes back with its completion.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::DataSegment;

use super::pool::Shelf;
use crate::error::{Error, Result};
use crate::memory::Sge;

#[derive(Debug)]
#[repr(align(64))] // Buffers of different threads share no cache line.
pub(super) struct Descriptor {
    /// The bytes in use, ready to be copied to a WQE.
    used: DataSegment,
    /// All of the bytes, likewise.
    whole: DataSegment,
    /// The first of the bytes in use.
    start: NonNull<u8>,
    /// The next buffer of a gathered request.
    next: Option<Buffer>,
    /// Absent while it lies on the shelf, which would otherwise keep itself alive.
    shelf: Option<Arc<Shelf>>,
}

// SAFETY: a descriptor owns its bytes, as a `Box` does.
unsafe impl Send for Descriptor {}
// SAFETY: as above.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    /// # Safety
    /// The bytes are initialised and registered under `key`, nothing else uses them, and they live as long as
    /// the shelf that the result is put on. There are at least 8, and under 2 GiB.
    pub(super) unsafe fn new(start: NonNull<u8>, capacity: u32, key: MemoryKey) -> Self {
        let sge = |len| Sge::of(start.as_ptr().expose_provenance() as u64, len, key).segment();
        Self { used: sge(0), whole: sge(capacity), start, next: None, shelf: None }
    }

    /// The bytes before `start`.
    #[inline(always)]
    fn skipped(&self) -> usize {
        (self.used.addr() - self.whole.addr()) as usize
    }

    /// Uses the bytes from `offset` on, as far as there are any.
    #[inline(always)]
    fn set_window(&mut self, offset: u32, len: u32) {
        let offset = offset.min(self.whole.byte_count());
        // SAFETY: both have been cut to fit.
        unsafe { self.set_window_unchecked(offset, len.min(self.whole.byte_count() - offset)) };
    }

    /// # Safety
    /// The bytes lie in the buffer.
    #[inline(always)]
    unsafe fn set_window_unchecked(&mut self, offset: u32, len: u32) {
        let address = self.whole.addr() + u64::from(offset);
        self.used.set_addr(address).set_byte_count(len);
        // SAFETY: the address lies in the buffer, whose provenance `new` has exposed, and so is not null.
        self.start =
            unsafe { NonNull::new_unchecked(std::ptr::with_exposed_provenance_mut(address as usize)) };
    }
}

/// Registered bytes from a [`Pool`](crate::Pool), to which they return on drop. It dereferences to the bytes in
/// use.
///
/// Posting moves it into the queue, so nothing can touch it while the adapter does. It is one pointer wide.
pub struct Buffer(ManuallyDrop<Box<Descriptor>>);

impl Buffer {
    #[inline]
    pub(super) fn new(mut descriptor: Box<Descriptor>, shelf: Arc<Shelf>) -> Self {
        descriptor.set_window(0, 0);
        descriptor.shelf = Some(shelf);
        Self(ManuallyDrop::new(descriptor))
    }

    /// The most bytes that it can hold.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.0.whole.byte_count() as usize - self.0.skipped()
    }

    /// Makes it `len` bytes long. Bytes that come into use hold what they last held.
    #[inline]
    pub fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(too_long(len, self.capacity()));
        }
        self.0.used.set_byte_count(len as u32);
        Ok(())
    }

    /// Makes it empty.
    #[inline]
    pub fn clear(&mut self) {
        self.0.set_window(0, 0);
    }

    /// Appends `bytes`, if all of them fit.
    #[inline]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let len = self.len();
        self.set_len(len + bytes.len())?;
        self[len..].copy_from_slice(bytes);
        Ok(())
    }

    /// Takes the buffer that followed this one in a gathered request, and with it those after.
    pub fn take_next(&mut self) -> Option<Self> {
        self.0.next.take()
    }

    /// Uses `len` bytes from `offset` on, as far as the buffer has them. The adapter's counts are not trusted.
    #[inline(always)]
    pub(crate) fn set_window(&mut self, offset: u32, len: u32) {
        self.0.set_window(offset, len);
    }

    /// Uses the bytes from `start` to `end`, and says whether it has them. If not, it is unchanged.
    #[inline(always)]
    pub(crate) fn try_set_range(&mut self, start: u32, end: u32) -> bool {
        let fits = start <= end && end <= self.0.whole.byte_count();
        if fits {
            // SAFETY: that has just been checked.
            unsafe { self.0.set_window_unchecked(start, end - start) };
        }
        fits
    }

    /// The bytes before those in use.
    pub(crate) fn skipped(&self) -> &[u8] {
        let len = self.0.skipped();
        // SAFETY: the bytes lie in the buffer, and the adapter touches them only while a queue owns it.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr().sub(len), len) }
    }

    #[inline(always)]
    pub(crate) fn set_next(&mut self, next: Option<Self>) {
        self.0.next = next;
    }

    /// The bytes in use.
    #[inline(always)]
    pub(crate) fn used_segment(&self) -> DataSegment {
        self.0.used
    }

    /// All of its bytes, for a receive.
    #[inline(always)]
    pub(crate) fn whole_segment(&self) -> DataSegment {
        self.0.whole
    }
}

#[cold]
fn too_long(len: usize, capacity: usize) -> Error {
    Error::invalid(format!("{len} bytes do not fit a buffer of {capacity}"))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut next = Some(unsafe { ManuallyDrop::take(&mut self.0) });
        while let Some(mut descriptor) = next {
            // A loop, because a chain can be made long enough to overflow the stack.
            // SAFETY: the buffer is never dropped, so its field is not used again either.
            next = descriptor
                .next
                .take()
                .map(|buffer| unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(buffer).0) });
            if let Some(shelf) = descriptor.shelf.take() {
                shelf.free.force_push(descriptor);
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes in use lie in the buffer, and the adapter touches them only while a queue owns it.
        unsafe { std::slice::from_raw_parts(self.0.start.as_ptr(), self.0.used.byte_count() as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.used.byte_count() as usize) }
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
