//! The memory of a safe receive queue, and which of its buffers hold packets.
//!
//! Only the queue makes packets, so it counts them without atomic operations. Any thread can let go of them, and
//! many at once cost it one such operation.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use prm_layouts::ids::MemoryKey;

use crate::error::Result;
use crate::ethernet::unrolled::count_while;
use crate::memory::{Mr, Pages, Pd, Sge};
use crate::values::Access;

/// Buffers start on cache lines of any host, so that end padding stays within them.
const ALIGNMENT: usize = 128;
/// The queue starts with all references to its memory, and hands one to each packet.
const ALL_REFERENCES: u64 = u64::MAX;

/// What lives until the queue and all its packets are gone.
#[derive(Debug)]
struct Shared {
    references: AtomicU64,
    is_striding: bool,
    chunks: Box<[Chunk]>,
    mr: Mr,
}

impl Shared {
    /// # Safety
    /// The caller owns so many references, and gives them up.
    #[inline(always)]
    unsafe fn release(shared: NonNull<Self>, count: u64) {
        // SAFETY: the references keep it alive until they are subtracted. It was made as a box.
        unsafe {
            if shared.as_ref().references.fetch_sub(count, AcqRel) == count {
                drop(Box::from_raw(shared.as_ptr()));
            }
        }
    }
}

/// One buffer. It holds no packet if both counts are equal.
#[derive(Debug)]
#[repr(align(32))]
pub(super) struct Chunk {
    pub(super) bytes: NonNull<u8>,
    shared: NonNull<Shared>,
    /// The packets that were made in it. Without striding there is one at most, which sets this back to 0.
    kept: AtomicU32,
    /// With striding, the packets that have gone.
    released: AtomicU32,
    key: MemoryKey,
}

// SAFETY: only its atomic counts change, and it lends no bytes.
unsafe impl Sync for Chunk {}

impl Chunk {
    /// Only the queue's thread can rely on this.
    #[inline(always)]
    pub(super) fn is_free(&self, is_striding: bool) -> bool {
        self.kept.load(Acquire) == if is_striding { self.released.load(Acquire) } else { 0 }
    }

    /// Where the adapter finds these bytes of it.
    #[inline(always)]
    pub(super) fn sge(&self, bytes: NonNull<[u8]>) -> Sge {
        Sge::of(bytes.addr().get() as u64, bytes.len() as u32, self.key)
    }
}

/// The queue's hold on its buffers, which are parts of one registration.
#[derive(Debug)]
pub(super) struct Arena {
    shared: NonNull<Shared>,
    /// The packets that have been made.
    kept: u64,
}

// SAFETY: all that it shares with packets is atomic, or never changes.
unsafe impl Send for Arena {}
// SAFETY: as above.
unsafe impl Sync for Arena {}

impl Arena {
    pub(super) fn new(pd: &Pd, count: usize, bytes: usize, is_striding: bool) -> Result<Self> {
        // With an even number of lines between them, the frames' headers would crowd into a few sets of the cache.
        let stride = bytes.next_multiple_of(ALIGNMENT) | ALIGNMENT;
        let mr = Mr::on(pd, Pages::new(count * stride)?, Access::LOCAL_WRITE)?;
        let (first, key) = (mr.host_pointer(), mr.local_key());
        let shared = Shared { references: ALL_REFERENCES.into(), is_striding, chunks: Box::default(), mr };
        let shared = NonNull::from(Box::leak(Box::new(shared)));
        // SAFETY: pages have a host pointer, and each buffer lies in them. Nothing else knows of `shared` yet.
        unsafe {
            let bytes = |nth| first.unwrap_unchecked().add(nth * stride);
            let chunk = |nth| Chunk { bytes: bytes(nth), shared, kept: 0.into(), released: 0.into(), key };
            (*shared.as_ptr()).chunks = (0..count).map(chunk).collect();
        }
        Ok(Self { shared, kept: 0 })
    }

    #[inline(always)]
    fn shared(&self) -> &Shared {
        // SAFETY: this has references to it.
        unsafe { self.shared.as_ref() }
    }

    pub(super) fn chunks(&self) -> &[Chunk] {
        &self.shared().chunks
    }

    pub(super) fn memory(&self) -> Mr {
        self.shared().mr.clone()
    }

    #[inline(always)]
    pub(super) fn is_striding(&self) -> bool {
        self.shared().is_striding
    }

    /// How many packets have been made.
    #[inline(always)]
    pub(super) fn kept(&self) -> u64 {
        self.kept
    }

    /// # Safety
    /// The chunk is one of these. Without striding it is free.
    #[inline(always)]
    pub(super) unsafe fn hold(&mut self, chunk: &Chunk) -> ChunkRef {
        self.kept += 1;
        chunk.kept.store(chunk.kept.load(Relaxed).wrapping_add(1), Relaxed);
        ChunkRef(chunk.into())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it owns those that it has not handed out.
        unsafe { Shared::release(self.shared, ALL_REFERENCES - self.kept) };
    }
}

/// Keeps a buffer from being posted or freed.
#[derive(Debug)]
pub(in crate::ethernet) struct ChunkRef(NonNull<Chunk>);

// SAFETY: it owns a reference, as an `Arc` does.
unsafe impl Send for ChunkRef {}
// SAFETY: as above.
unsafe impl Sync for ChunkRef {}

impl ChunkRef {
    #[inline(always)]
    pub(super) fn chunk(&self) -> &Chunk {
        // SAFETY: its reference keeps all chunks alive.
        unsafe { self.0.as_ref() }
    }

    /// Drops all, with one atomic operation for each run that is of one queue, and with striding one more for each
    /// run that is of one buffer.
    ///
    /// # Safety
    /// They are not used again.
    #[inline]
    pub(in crate::ethernet) unsafe fn drop_all(mut all: &[ManuallyDrop<Self>]) {
        while let [first, ..] = all {
            let (chunk, shared) = (first.chunk(), first.chunk().shared);
            // SAFETY: the run's references keep it alive.
            let len = if unsafe { shared.as_ref() }.is_striding {
                let len = all.iter().take_while(|other| other.0 == first.0).count();
                chunk.released.fetch_add(len as u32, Release);
                len
            } else {
                count_while(all.len(), |nth| {
                    // SAFETY: the index is below the length.
                    let chunk = unsafe { all.get_unchecked(nth) }.chunk();
                    let is_same = chunk.shared == shared;
                    if is_same {
                        chunk.kept.store(0, Release);
                    }
                    is_same
                })
            };
            // SAFETY: each of the run has a reference, which the caller gives up.
            unsafe { Shared::release(shared, len as u64) };
            all = &all[len..];
        }
    }
}

impl Drop for ChunkRef {
    /// A call that got a packet's own address would keep it out of registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(copy: ManuallyDrop<ChunkRef>) {
            // SAFETY: neither the copy nor the original is used again.
            unsafe { ChunkRef::drop_all(&[copy]) };
        }
        release(ManuallyDrop::new(Self(self.0)));
    }
}
