//! One buffer of a pool, on any memory: which of its bytes are in use, and the free list that it returns to.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use prm_layouts::wqe::DataSegment;

use super::{Mr, PdId, Sge};
use crate::error::{Error, Result};

/// The buffers of a pool that are not in use, and the memory of all.
#[derive(Debug)]
pub(super) struct FreeList {
    pub(super) free: ArrayQueue<Box<Descriptor>>,
    pub(super) mr: Mr,
}

#[derive(Debug)]
#[repr(align(64))] // Buffers of different threads share no cache line.
pub(super) struct Descriptor {
    /// The bytes in use, ready to be copied to a WQE.
    used: DataSegment,
    /// All of the bytes, likewise.
    whole: DataSegment,
    /// The first of all the bytes; dangling if the memory has no host pointer.
    host: NonNull<u8>,
    /// The bytes before those in use.
    skipped: u32,
    /// The lengths below this can be used with no other change: none if bytes are skipped.
    resize_limit: u32,
    /// The next buffer of a gathered request.
    next: Option<Pooled>,
    /// Absent while it is on the free list, which would otherwise keep itself alive.
    free_list: Option<Arc<FreeList>>,
}

// SAFETY: a descriptor owns its bytes, as a `Box` does.
unsafe impl Send for Descriptor {}
// SAFETY: as above.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    /// # Safety
    /// The bytes lie in `mr`, are initialised, and nothing else uses them. There are at least 8, and under 2 GiB. The
    /// result goes on a free list that keeps `mr`.
    pub(super) unsafe fn new(mr: &Mr, offset: usize, capacity: u32) -> Self {
        let segment = |len| Sge::of(mr.address() + offset as u64, len, mr.local_key()).segment();
        // SAFETY: the offset lies in the memory.
        let host = mr.host_pointer().map_or(NonNull::dangling(), |first| unsafe { first.add(offset) });
        Self {
            used: segment(0),
            whole: segment(capacity),
            host,
            skipped: 0,
            resize_limit: capacity + 1,
            next: None,
            free_list: None,
        }
    }
}

/// What a pool hands out. Only this crate can name the trait, so only this crate implements it.
pub trait PoolBuffer: Send + 'static {
    /// # Safety
    /// The buffer is of a pool on memory that has this type of buffer.
    unsafe fn of(pooled: Pooled) -> Self;
}

/// Owns a buffer, and returns it to its pool on drop. It is one pointer wide.
#[derive(Debug)]
pub struct Pooled(ManuallyDrop<Box<Descriptor>>);

impl Pooled {
    /// An empty buffer, unless all are in use.
    #[inline]
    pub(super) fn take(free_list: &Arc<FreeList>) -> Option<Self> {
        let mut pooled = Self(ManuallyDrop::new(free_list.free.pop()?));
        pooled.0.free_list = Some(free_list.clone());
        pooled.clear_to(0);
        Some(pooled)
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> NonNull<Descriptor> {
        // SAFETY: `self` is never dropped, so its field is not used again.
        NonNull::from(Box::leak(unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).0) }))
    }

    /// # Safety
    /// The pointer is from [`into_raw`](Self::into_raw), and is given up.
    #[inline(always)]
    pub(super) unsafe fn from_raw(descriptor: NonNull<Descriptor>) -> Self {
        // SAFETY: it is that of a box.
        Self(ManuallyDrop::new(unsafe { Box::from_raw(descriptor.as_ptr()) }))
    }

    #[inline(always)]
    pub(super) fn descriptor(&self) -> &Descriptor {
        &self.0
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.0.used.byte_count() as usize
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        (self.0.whole.byte_count() - self.0.skipped) as usize
    }

    #[inline]
    pub(super) fn set_len(&mut self, len: usize) -> Result<()> {
        if len > self.capacity() {
            return Err(too_long(len, self.capacity()));
        }
        self.0.used.set_byte_count(len as u32);
        Ok(())
    }

    /// Uses its first `len` bytes, as far as it has them.
    #[inline(always)]
    pub(crate) fn clear_to(&mut self, len: u32) {
        let len = len.min(self.0.whole.byte_count());
        self.0.try_use(0, len);
    }

    /// Where the bytes in use start in the pool's memory.
    pub(super) fn offset(&self) -> usize {
        self.0.free_list.as_ref().map_or(0, |pool| (self.0.used.addr() - pool.mr.address()) as usize)
    }

    #[inline(always)]
    pub(crate) fn is_of(&self, pd: PdId) -> bool {
        self.0.free_list.as_ref().is_some_and(|pool| pool.mr.pd().id() == pd)
    }

    /// Replaces the buffer that follows it in a gathered request.
    #[inline(always)]
    pub(super) fn replace_next(&mut self, next: Option<Self>) -> Option<Self> {
        std::mem::replace(&mut self.0.next, next)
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

impl Descriptor {
    /// Uses the bytes from `start` to `end`, and says whether it has them. If not, it is unchanged.
    #[inline(always)]
    pub(super) fn try_use(&mut self, start: u32, end: u32) -> bool {
        let fits = start <= end && end <= self.whole.byte_count();
        if fits {
            self.used.set_addr(self.whole.addr() + u64::from(start)).set_byte_count(end - start);
            (self.skipped, self.resize_limit) =
                (start, if start == 0 { self.whole.byte_count() + 1 } else { 0 });
        }
        fits
    }

    /// Like [`try_use`](Self::try_use) from 0, but it also declines if it is not in use from there now.
    #[inline(always)]
    pub(super) fn try_resize(&mut self, len: u32) -> bool {
        let fits = len < self.resize_limit;
        if fits {
            self.used.set_byte_count(len);
        }
        fits
    }

    /// Writes 32 bytes at most to its start, with no call. Two moves that overlap cover any length.
    ///
    /// # Safety
    /// It has a host pointer and room for them, and the adapter is not using it.
    #[inline(always)]
    pub(super) unsafe fn copy_in(&mut self, bytes: &[u8]) {
        /// # Safety
        /// `to` has room for `bytes`.
        #[inline(always)]
        unsafe fn ends<const N: usize>(to: NonNull<u8>, bytes: &[u8]) -> bool {
            let Some((first, last)) = bytes.first_chunk::<N>().zip(bytes.last_chunk::<N>()) else {
                return false;
            };
            // SAFETY: both lie within the length of `bytes`.
            unsafe {
                to.cast().write(*first);
                to.add(bytes.len() - N).cast().write(*last);
            }
            true
        }
        let to = self.host;
        // SAFETY: the caller vouches for the room.
        let _ = bytes.is_empty()
            || unsafe {
                ends::<16>(to, bytes)
                    || ends::<8>(to, bytes)
                    || ends::<4>(to, bytes)
                    || ends::<2>(to, bytes)
                    || ends::<1>(to, bytes)
            };
    }

    /// The bytes in use. The pointer means nothing if the memory has no host pointer.
    #[inline(always)]
    pub(super) fn used_bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            self.host.as_ptr().wrapping_add(self.skipped as usize),
            self.used.byte_count() as usize,
        )
    }

    /// The bytes before those, likewise.
    pub(super) fn skipped_bytes(&self) -> *const [u8] {
        std::ptr::slice_from_raw_parts(self.host.as_ptr(), self.skipped as usize)
    }
}

#[cold]
fn too_long(len: usize, capacity: usize) -> Error {
    Error::invalid(format!("{len} bytes do not fit a buffer of {capacity}"))
}

impl Drop for Pooled {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut next = Some(unsafe { ManuallyDrop::take(&mut self.0) });
        // A loop, because a chain can be made long enough to overflow the stack.
        while let Some(mut descriptor) = next {
            // SAFETY: the pointer is that of a box.
            next = descriptor.next.take().map(|pooled| unsafe { Box::from_raw(pooled.into_raw().as_ptr()) });
            if let Some(free_list) = descriptor.free_list.take() {
                free_list.free.force_push(descriptor);
            }
        }
    }
}
