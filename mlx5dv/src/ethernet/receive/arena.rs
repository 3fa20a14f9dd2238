//! The memory of a safe receive queue, and which of its buffers hold packets.
//!
//! Only the queue makes packets, so it counts them without locked instructions. Any thread can let go of them, and
//! many at once cost it one such instruction.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};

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
    counts: Box<[Counts]>,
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

/// All that is noted of a buffer, so that many share a cache line. It holds no packet if both are equal; without
/// striding, `released` stays 0. They wrap, and no buffer has that many strides.
#[derive(Debug, Default)]
struct Counts {
    /// The packets that were made in it. Without striding there is one at most, which sets this back to 0.
    kept: AtomicU16,
    /// With striding, the packets that have gone.
    released: AtomicU16,
}

/// Finds an arena's buffers by their numbers. `Copy`, so that a loop can keep it in registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    shared: NonNull<Shared>,
    counts: NonNull<Counts>,
    first: NonNull<u8>,
    stride: usize,
    key: MemoryKey,
}

// SAFETY: all that it leads to is atomic or never changes, and it lends no bytes.
unsafe impl Send for Layout {}
// SAFETY: as above.
unsafe impl Sync for Layout {}

impl Layout {
    /// # Safety
    /// The arena is alive, and has that buffer.
    #[inline(always)]
    pub(super) unsafe fn start_of(&self, buffer: u64) -> NonNull<u8> {
        // SAFETY: the buffer lies in the memory.
        unsafe { self.first.add(buffer as usize * self.stride) }
    }

    /// Whether it holds no packet. Only the queue's thread can rely on that.
    ///
    /// # Safety
    /// As for [`start_of`](Self::start_of).
    #[inline(always)]
    pub(super) unsafe fn is_free(&self, buffer: u64, is_striding: bool) -> bool {
        // SAFETY: the table has an entry for each buffer.
        let Counts { kept, released } = unsafe { self.counts.add(buffer as usize).as_ref() };
        kept.load(Acquire) == if is_striding { released.load(Acquire) } else { 0 }
    }

    /// # Safety
    /// As for [`start_of`](Self::start_of). Without striding the buffer is free. `kept` is the arena's own count.
    #[inline(always)]
    pub(super) unsafe fn hold(&self, buffer: u64, kept: &mut Kept) -> BufferRef {
        kept.0 += 1;
        // SAFETY: the table has an entry for each buffer.
        let counts = unsafe { self.counts.add(buffer as usize) };
        let held = BufferRef { shared: self.shared, counts };
        held.counts().kept.store(held.counts().kept.load(Relaxed).wrapping_add(1), Relaxed);
        held
    }

    #[inline(always)]
    pub(super) fn key(&self) -> MemoryKey {
        self.key
    }
}

/// How many packets an arena has made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Kept(u64);

/// The queue's hold on its buffers, which are parts of one registration.
#[derive(Debug)]
pub(super) struct Arena {
    pub(super) layout: Layout,
    pub(super) kept: Kept,
    pub(super) is_striding: bool,
    bytes: u32,
}

impl Arena {
    pub(super) fn new(pd: &Pd, count: usize, bytes: usize, is_striding: bool) -> Result<Self> {
        // With an even number of lines between them, the frames' headers would crowd into a few sets of the cache.
        let stride = bytes.next_multiple_of(ALIGNMENT) | ALIGNMENT;
        let mr = Mr::on(pd, Pages::new(count * stride)?, Access::LOCAL_WRITE)?;
        // SAFETY: pages have a host pointer.
        let (first, key) = (unsafe { mr.host_pointer().unwrap_unchecked() }, mr.local_key());
        let counts = (0..count).map(|_| Counts::default()).collect();
        let shared = Shared { references: ALL_REFERENCES.into(), is_striding, counts, mr };
        let shared = NonNull::from(Box::leak(Box::new(shared)));
        // SAFETY: it has just been made.
        let counts = NonNull::from(&*unsafe { shared.as_ref() }.counts).cast();
        let layout = Layout { shared, counts, first, stride, key };
        Ok(Self { layout, kept: Kept(0), is_striding, bytes: bytes as u32 })
    }

    pub(super) fn memory(&self) -> Mr {
        // SAFETY: this has references to it.
        unsafe { self.layout.shared.as_ref() }.mr.clone()
    }

    /// All of a buffer.
    ///
    /// # Safety
    /// It has that one.
    pub(super) unsafe fn sge(&self, buffer: u64) -> Sge {
        // SAFETY: the caller makes the same promise.
        Sge::of(unsafe { self.layout.start_of(buffer) }.addr().get() as u64, self.bytes, self.layout.key)
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it owns those that it has not handed out.
        unsafe { Shared::release(self.layout.shared, ALL_REFERENCES - self.kept.0) };
    }
}

/// Keeps a buffer from being posted or freed.
#[derive(Debug)]
pub(in crate::ethernet) struct BufferRef {
    shared: NonNull<Shared>,
    counts: NonNull<Counts>,
}

// SAFETY: it owns a reference, as an `Arc` does.
unsafe impl Send for BufferRef {}
// SAFETY: as above.
unsafe impl Sync for BufferRef {}

impl BufferRef {
    #[inline(always)]
    fn counts(&self) -> &Counts {
        // SAFETY: its reference keeps the table alive.
        unsafe { self.counts.as_ref() }
    }

    /// Drops all, with one locked instruction for each run that is of one queue; with striding, two for each run that
    /// is of one buffer.
    ///
    /// # Safety
    /// They are not used again.
    #[inline]
    pub(in crate::ethernet) unsafe fn drop_all(mut all: &[ManuallyDrop<Self>]) {
        while let [first, ..] = all {
            let shared = first.shared;
            // SAFETY: the run's references keep it alive.
            let len = if unsafe { shared.as_ref() }.is_striding {
                let len = all.iter().take_while(|other| other.counts == first.counts).count();
                first.counts().released.fetch_add(len as u16, Release);
                len
            } else {
                count_while(all.len(), |nth| {
                    // SAFETY: the index is below the length.
                    let other = unsafe { all.get_unchecked(nth) };
                    let is_same = other.shared == shared;
                    if is_same {
                        other.counts().kept.store(0, Release);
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

impl Drop for BufferRef {
    /// A call that got a packet's own address would keep it out of registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(copy: ManuallyDrop<BufferRef>) {
            // SAFETY: neither the copy nor the original is used again.
            unsafe { BufferRef::drop_all(&[copy]) };
        }
        release(ManuallyDrop::new(Self { ..*self }));
    }
}
