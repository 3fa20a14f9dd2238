//! What a pool or a region can stand on, and how it is moved in and given back.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pooled::PoolBuffer;
use super::{Buffer, DeviceBuffer, Mr, Pd};
use crate::error::{Error, Result};
use crate::values::Access;

/// What a [`Pool`](crate::Pool) or a [`Region`](crate::Region) can stand on. It is moved in, so that nothing else can
/// touch or free it, and is given back once it is idle. If it is dropped instead, a panic in its `Drop` is caught.
///
/// | Memory | Type | [Host pointer](HostMemory) |
/// |---|---|---|
/// | new pages, ordinary or huge | [`Pages`](crate::Pages) | yes |
/// | your own | whatever dereferences mutably to plain data: `Vec<u8>`, `Vec<f32>`, `Box<[u8]>`, `memmap2::MmapMut` | yes |
/// | your own, only to be read | [`ReadOnly`] of an `Arc<[u8]>` or a `memmap2::Mmap` | yes |
/// | a verbs region | [`verbs::AdoptedMemory`](crate::verbs::AdoptedMemory) | yes |
/// | the adapter's | [`DeviceMemory`](crate::memic::DeviceMemory) | no |
/// | a GPU's, or any other dma-buf | [`DmaBuf`](crate::DmaBuf) | no |
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be registered",
    note = "move in an owner of plain data, such as a `Vec<u8>` or a mapping; wrap one that cannot be written in `ReadOnly`"
)]
pub trait Memory: Register + Send + 'static {
    /// What a pool on it hands out: [`Buffer`], or [`DeviceBuffer`] if it has no host pointer.
    type Buffer: PoolBuffer;
}

/// [`Memory`] that is mapped in this process, so that the processor can read it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no host pointer, so its bytes cannot be reached this way"
)]
pub trait HostMemory: Memory<Buffer = Buffer> {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Register: Sized {
    const IS_READ_ONLY: bool = false;

    fn byte_len(&self) -> usize;

    /// The result has no clone, and has a host pointer just if this is [`HostMemory`].
    ///
    /// # Safety
    /// Until the result has been released, `self` is neither moved nor dropped and, if it has a host pointer, not
    /// used at all.
    unsafe fn register(&mut self, pd: &Pd, access: Access) -> Result<Mr> {
        // SAFETY: the caller lets the borrow of the bytes last as long as the registration.
        unsafe { Mr::new(pd, self.own_bytes(access)?, access) }
    }

    /// Its bytes, if they are plain memory of this process that can be lent to the adapter for `access`.
    fn own_bytes(&mut self, _access: Access) -> Result<NonNull<[u8]>> {
        Err(Error::invalid("this memory has a registration of its own kind, which cannot be on demand"))
    }
}

impl<M: DerefMut<Target: FromBytes + IntoBytes>> Register for M {
    fn byte_len(&self) -> usize {
        size_of_val(&**self)
    }

    fn own_bytes(&mut self, _: Access) -> Result<NonNull<[u8]>> {
        Ok((**self).as_mut_bytes().into())
    }
}

impl<M: DerefMut<Target: FromBytes + IntoBytes> + Send + 'static> Memory for M {
    type Buffer = Buffer;
}

impl<M: DerefMut<Target: FromBytes + IntoBytes> + Send + 'static> HostMemory for M {}

/// Memory that is only read, such as an `Arc<[u8]>` or the mapping of a file on disk. A [`Region`](crate::Region) on it
/// can be sent from, and read by peers.
#[derive(Clone, Copy, Debug)]
pub struct ReadOnly<M>(pub M);

impl<M: Deref<Target: IntoBytes + Immutable>> Register for ReadOnly<M> {
    const IS_READ_ONLY: bool = true;

    fn byte_len(&self) -> usize {
        size_of_val(&*self.0)
    }

    fn own_bytes(&mut self, access: Access) -> Result<NonNull<[u8]>> {
        if access.completed().contains(Access::LOCAL_WRITE) {
            return Err(Error::invalid(format!("read-only memory cannot be registered for {access:?}"))
                .with_advice("make a region of it, with `Access::REMOTE_READ` or `Access::empty()`"));
        }
        Ok((*self.0).as_bytes().into())
    }
}

impl<M: Deref<Target: IntoBytes + Immutable> + Send + 'static> Memory for ReadOnly<M> {
    type Buffer = Buffer;
}

impl<M: Deref<Target: IntoBytes + Immutable> + Send + 'static> HostMemory for ReadOnly<M> {}

/// Memory that could not be registered, and why. It converts into an [`Error`], which drops the memory.
pub struct NotRegistered<M> {
    pub(super) error: Error,
    pub(super) memory: M,
}

impl<M> NotRegistered<M> {
    /// Why it was not registered.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The memory, as it was.
    pub fn into_memory(self) -> M {
        self.memory
    }
}

impl<M> fmt::Display for NotRegistered<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<M> fmt::Debug for NotRegistered<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<M> std::error::Error for NotRegistered<M> {}

impl<M> From<NotRegistered<M>> for Error {
    fn from(refused: NotRegistered<M>) -> Self {
        refused.error
    }
}

impl<M> From<NotRegistered<M>> for std::io::Error {
    fn from(refused: NotRegistered<M>) -> Self {
        refused.error.into()
    }
}

/// The owner of registered memory, on the heap. It is no `Box`, as moving that would end the borrow of its bytes.
struct HeapOwner<M>(NonNull<M>);

// SAFETY: it owns an `M`, as a `Box` does.
unsafe impl<M: Send> Send for HeapOwner<M> {}
// SAFETY: a shared reference reaches the `M` only in `Mr::memory`, which needs `M: Sync`.
unsafe impl<M> Sync for HeapOwner<M> {}

impl<M> HeapOwner<M> {
    fn into_inner(self) -> M {
        // SAFETY: the pointer is of a box, and `self` is not dropped.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<M> Drop for HeapOwner<M> {
    fn drop(&mut self) {
        // SAFETY: the pointer is of a box, and is not used again.
        let owner = unsafe { Box::from_raw(self.0.as_ptr()) };
        // This runs wherever the last buffer or range goes, which can be half way through a post or a poll. The panic
        // hook has already reported a panic, and its payload could panic again if it were dropped.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(owner))));
    }
}

impl Mr {
    /// Registers `memory`, and keeps it.
    pub(crate) fn on<M: Memory>(pd: &Pd, memory: M, access: Access) -> Result<Self, NotRegistered<M>> {
        // SAFETY: `owning` leaves the memory alone until the registration has been released.
        Self::owning(memory, |memory| unsafe { memory.register(pd, access) })
    }

    /// Like [`on`](Self::on), without pinning it.
    pub(super) fn paging_in<M: HostMemory>(
        pd: &Pd,
        memory: M,
        access: Access,
    ) -> Result<Self, NotRegistered<M>> {
        // SAFETY: as above.
        Self::owning(memory, |memory| unsafe { Self::on_demand(pd, memory.own_bytes(access)?, access) })
    }

    fn owning<M: Memory>(
        memory: M,
        register: impl FnOnce(&mut M) -> Result<Self>,
    ) -> Result<Self, NotRegistered<M>> {
        let mut owner = HeapOwner(NonNull::from(Box::leak(Box::new(memory))));
        // SAFETY: the owner stays in its place. It goes to the registration, or back if there is none.
        match register(unsafe { owner.0.as_mut() }) {
            Ok(mr) => Ok(mr.keeping(owner)),
            Err(error) => Err(NotRegistered { error, memory: owner.into_inner() }),
        }
    }

    /// Ends the registration and gives back the memory; `None`, and unchanged, while it has a clone or the kernel
    /// refuses. After a success the caller drops it.
    pub(super) fn take_memory<M: Memory>(&mut self) -> Option<M> {
        self.resource_mut()?.release_and_take().map(HeapOwner::into_inner)
    }

    /// The memory that it keeps.
    ///
    /// # Safety
    /// It was made by [`on`](Self::on), with an `M`.
    pub(super) unsafe fn memory<M: Memory<Buffer = DeviceBuffer> + Sync>(&self) -> &M {
        // SAFETY: the caller vouches that it is there. It has no host pointer, so the registration does not borrow it.
        unsafe { self.resource().used::<HeapOwner<M>>().unwrap_unchecked().0.as_ref() }
    }
}
