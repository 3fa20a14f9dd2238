//! Memory regions: the one description of all registered memory.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use devx_cmds::Errno;
use prm_layouts::ids::MemoryKey;

use super::key::{KeyError, KeyState, QueueId};
use super::{Pd, RemoteRegion, Sge, check_range};
use crate::backend::{Handle, Keys, Kind, Refusal, Resource};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Access;

/// Where registered memory is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    /// Its first byte, as its key counts addresses.
    address: u64,
    len: usize,
    /// Its first byte in this process, if it is mapped there.
    host: Option<NonNull<u8>>,
    /// Whether a DevX queue that has it as local data would wait for ever for a page.
    stalls: bool,
}

// SAFETY: this value only knows where the memory is. Touching it takes an unsafe step.
unsafe impl Send for Extent {}
// SAFETY: as above.
unsafe impl Sync for Extent {}

impl Extent {
    /// Memory of this process, under a key that counts addresses as the process does.
    pub(crate) fn host(memory: NonNull<[u8]>) -> Self {
        // Exposed for the raw rings, which copy a payload from its CQE to the address in the WQE.
        Self {
            address: memory.as_ptr().expose_provenance() as u64,
            len: memory.len(),
            host: Some(memory.cast()),
            stalls: false,
        }
    }

    /// Memory with no host pointer, under a key that counts addresses from 0.
    pub(crate) fn zero_based(len: usize) -> Self {
        Self { address: 0, len, host: None, stalls: false }
    }

    pub(super) fn stalling(self, stalls: bool) -> Self {
        Self { stalls, ..self }
    }
}

#[derive(Debug)]
#[repr(align(64))] // The reference counts of different registrations share no cache line.
pub(super) struct Registration {
    extent: Extent,
    keys: Keys,
    access: Access,
    /// The key, and all that must outlive it.
    resource: Resource,
    pd: Pd,
    /// Present if this is what the ranges of a [`UmrKey`](super::UmrKey) share.
    key_state: Option<Arc<KeyState>>,
}

/// A memory region (MR): the registration of memory under a key. Clones share it.
///
/// [`Region`](crate::Region) and [`Pool`](crate::Pool) make their own, safely.
#[doc(alias("ibv_mr", "mkey"))]
#[derive(Clone, Debug)]
pub struct Mr(ManuallyDrop<Arc<Registration>>);

impl Drop for Mr {
    /// Dropping an `Arc` takes its address, which would keep each request with a range out of registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: Arc<Registration>) {}
        // SAFETY: the field is not used again.
        release(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}

impl Mr {
    /// Registers memory that the caller holds.
    ///
    /// # Errors
    /// `InvalidInput` if it is empty, `Exhausted` beyond the limit on locked memory, and `System` if it is not mapped
    /// with the rights that `access` needs.
    ///
    /// # Safety
    /// The memory stays allocated until this and its clones are dropped. While a peer may write to it, no
    /// reference to it may exist.
    #[doc(alias = "ibv_reg_mr")]
    pub unsafe fn new(pd: &Pd, memory: NonNull<[u8]>, access: Access) -> Result<Self> {
        check_not_empty(memory)?;
        let backend = pd.device().backend();
        // SAFETY: the PD is live, and the caller lends the memory.
        let made = unsafe { backend.register_mr(pd.handle(), memory, access.completed()) };
        let (handle, keys) =
            made.map_err(|it| pinning_error(it, format_args!("register {} bytes", memory.len())))?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(backend, Kind::Mr, handle) };
        Ok(Self::of(pd, resource, keys, access, Extent::host(memory)))
    }

    pub(crate) fn of(pd: &Pd, resource: Resource, keys: Keys, access: Access, extent: Extent) -> Self {
        let (resource, access) = (resource.using(pd.clone()), access.completed());
        if extent.host.is_none() {
            pd.disable_scatter_to_cqe();
        }
        Self::sharing(Arc::new(Registration {
            extent,
            keys,
            access,
            resource,
            pd: pd.clone(),
            key_state: None,
        }))
    }

    #[inline(always)]
    pub(super) fn sharing(registration: Arc<Registration>) -> Self {
        Self(ManuallyDrop::new(registration))
    }

    #[inline(always)]
    pub(super) fn registration(&self) -> &Arc<Registration> {
        &self.0
    }

    /// Marks a new registration as that of a key which requests change.
    pub(super) fn of_key(mut self, state: Arc<KeyState>) -> Self {
        if let Some(new) = Arc::get_mut(&mut self.0) {
            new.key_state = Some(state);
        }
        self
    }

    pub(super) fn key_state(&self) -> Option<&KeyState> {
        self.0.key_state.as_deref()
    }

    /// Checks that its key will be as it says by the time that `queue` gets to its next request.
    #[inline(always)]
    pub(crate) fn check_key(&self, queue: QueueId) -> Result<(), KeyError> {
        self.0.key_state.as_ref().map_or(Ok(()), |state| state.check_usable(queue))
    }

    /// A sub-range of `len` bytes at `offset`, with the same keys and its own reference count.
    pub(crate) fn part(&self, offset: usize, len: usize, access: Access) -> Result<Self> {
        check_range("the memory region", offset, len, self.len())?;
        let Registration { extent, keys, resource, pd, .. } = &**self.0;
        // SAFETY: the offset lies within the memory, and the part keeps the handle alive.
        let (host, resource) = unsafe {
            let handle = Resource::borrowed(pd.device().backend(), resource.kind(), resource.handle());
            (extent.host.map(|first| first.add(offset)), handle.using(self.clone()))
        };
        Ok(Self::of(
            pd,
            resource,
            *keys,
            access,
            Extent { address: extent.address + offset as u64, len, host, ..*extent },
        ))
    }

    /// The `lkey`: the key for this process's own requests.
    #[doc(alias = "lkey")]
    #[inline]
    pub fn local_key(&self) -> MemoryKey {
        self.0.keys.local
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    #[inline]
    pub fn len(&self) -> usize {
        self.0.extent.len
    }

    /// Its protection domain.
    #[inline]
    pub fn pd(&self) -> &Pd {
        &self.0.pd
    }

    /// `len` bytes at `offset`, for a request on a [raw](crate::raw) ring.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside it, or are 2 GiB or more.
    #[inline]
    pub fn sge(&self, offset: usize, len: usize) -> Result<Sge> {
        check_range("the memory region", offset, len, self.len())?;
        Sge::new(self.address() + offset as u64, len, self.local_key())
    }

    /// What a peer needs to reach it: its address and its `rkey`.
    #[doc(alias = "rkey")]
    pub fn remote(&self) -> RemoteRegion {
        RemoteRegion { address: self.address(), len: self.len() as u64, key: self.0.keys.remote }
    }

    /// Its first byte, as its key counts addresses.
    #[inline(always)]
    pub(crate) fn address(&self) -> u64 {
        self.0.extent.address
    }

    /// Its first byte in this process; `None` for device memory, a dma-buf and an implicit key. Addresses under its
    /// key need not be the process's, so never make a pointer of one.
    #[inline(always)]
    pub fn host_pointer(&self) -> Option<NonNull<u8>> {
        self.0.extent.host
    }

    #[inline(always)]
    pub(crate) fn access(&self) -> Access {
        self.0.access
    }

    #[inline(always)]
    pub(super) fn stalls_as_local_data(&self) -> bool {
        self.0.extent.stalls
    }

    /// Whether both are clones of one.
    #[inline(always)]
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The handle of its `ibv_mr`. A key that was made through DevX has none.
    pub(crate) fn verbs_handle(&self) -> Option<Handle> {
        (self.0.resource.kind() == Kind::Mr).then(|| self.0.resource.handle())
    }

    /// Has a new registration keep `used` alive. If it had a clone, which could outlive it, `used` would be leaked.
    pub(super) fn keeping(mut self, used: impl Send + Sync + 'static) -> Self {
        match self.resource_mut() {
            Some(resource) => resource.keep_alive(used),
            None => std::mem::forget(used),
        }
        self
    }

    pub(super) fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// `None` while it has a clone.
    pub(super) fn resource_mut(&mut self) -> Option<&mut Resource> {
        Arc::get_mut(&mut self.0).map(|registration| &mut registration.resource)
    }
}

pub(super) fn check_not_empty(memory: NonNull<[u8]>) -> Result<()> {
    if memory.is_empty() { Err(Error::invalid("memory of 0 bytes cannot be registered")) } else { Ok(()) }
}

/// The error of a call that pins memory. `action` completes "cannot ...".
pub(super) fn pinning_error(refusal: Refusal, action: impl std::fmt::Display) -> Error {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call writes one structure of this type.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &raw mut limit) };
    let error =
        refusal.of(action).advice_for(Errno::EFAULT, "check that all of the memory is mapped, and writable. Map a file privately (MAP_PRIVATE): Linux refuses a \
         shared mapping of a file on disk for writing since 6.5, and a shared read-only one before 6.2");
    // A limit of 0 gives EPERM, and any other ENOMEM.
    if limit.rlim_cur == libc::RLIM_INFINITY || !matches!(error.errno(), Some(Errno::ENOMEM | Errno::EPERM)) {
        return error;
    }
    error.with_kind(ErrorKind::Exhausted).with_advice(format!(
        "the limit on locked memory (RLIMIT_MEMLOCK) is {} KiB: raise it with `ulimit -l unlimited`, \
         `--ulimit memlock=-1` in Docker or `LimitMEMLOCK=infinity` under systemd, or grant CAP_IPC_LOCK",
        limit.rlim_cur >> 10
    ))
}
