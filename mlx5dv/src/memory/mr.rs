//! Memory regions: the keys under which the adapter knows memory.

use std::ptr::NonNull;
use std::sync::Arc;

use prm_layouts::ids::MemoryKey;

use super::{Pages, Pd, check_range, pinning_error};
use crate::backend::{Handle, Keys, Kind, Resource};
use crate::error::{Error, Result};
use crate::memory::{RemoteRegion, Sge};
use crate::values::Access;

/// A registration of memory. Clones share it.
///
/// [`Region`](crate::Region) and [`Pool`](crate::Pool) make their own, safely.
#[derive(Clone, Debug)]
pub struct Mr {
    resource: Arc<Resource>,
    pd: Pd,
    keys: Keys,
    pub(super) access: Access,
    address: u64,
    len: usize,
}

impl Mr {
    /// Registers memory that the caller holds.
    ///
    /// # Safety
    /// The memory stays allocated until this and its clones are dropped. While a peer may write to it, no
    /// reference to it may exist.
    pub unsafe fn new(pd: &Pd, memory: NonNull<[u8]>, access: Access) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { Self::register(pd, memory, access, ()) }
    }

    /// Registers new pages, which it keeps. Also returns where they are.
    pub(crate) fn of_new_pages(pd: &Pd, len: usize, access: Access) -> Result<(Self, NonNull<u8>)> {
        let pages = Pages::new(len)?;
        let memory = pages.memory();
        // SAFETY: the registration keeps the pages, and no reference to them exists yet.
        Ok((unsafe { Self::register(pd, memory, access, pages)? }, memory.cast()))
    }

    /// # Safety
    /// As for [`new`](Self::new); `owner` may be what keeps the memory allocated.
    unsafe fn register(
        pd: &Pd,
        memory: NonNull<[u8]>,
        access: Access,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        if memory.is_empty() {
            return Err(Error::invalid("memory of 0 bytes cannot be registered"));
        }
        let backend = pd.device().backend();
        // SAFETY: the PD is live, and the caller lends the memory.
        let made = unsafe { backend.register_mr(pd.handle(), memory, access.completed()) };
        let (handle, keys) =
            made.map_err(|it| pinning_error(it, format_args!("register {} bytes", memory.len())))?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(backend, Kind::Mr, handle) }.using(owner);
        Ok(Self::of(
            pd,
            resource,
            keys,
            access,
            memory.as_ptr().cast::<u8>().expose_provenance() as u64,
            memory.len(),
        ))
    }

    pub(crate) fn of(
        pd: &Pd,
        resource: Resource,
        keys: Keys,
        access: Access,
        address: u64,
        len: usize,
    ) -> Self {
        let resource = Arc::new(resource.using(pd.clone()));
        Self { resource, pd: pd.clone(), keys, access: access.completed(), address, len }
    }

    /// The key for this process's own requests.
    pub fn local_key(&self) -> MemoryKey {
        self.keys.local
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its protection domain.
    pub fn pd(&self) -> &Pd {
        &self.pd
    }

    /// `len` bytes at `offset`, for a request on a [raw](crate::raw) ring.
    #[inline]
    pub fn sge(&self, offset: usize, len: usize) -> Result<Sge> {
        check_range("the memory region", offset, len, self.len)?;
        Sge::new(self.address + offset as u64, len, self.keys.local)
    }

    /// What a peer needs to reach it.
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion { address: self.address, len: self.len as u64, key: self.keys.remote }
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle()
    }
}
