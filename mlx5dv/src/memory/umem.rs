//! User memory that is registered for rings and doorbell records.

use std::ptr::NonNull;
use std::sync::Arc;

use prm_layouts::ids::UmemId;

use super::Pages;
use super::mr::pinning_error;
use crate::backend::{Kind, Resource};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::values::Access;

/// Memory that commands can name by id, for rings and doorbell records. Clones share it.
#[doc(alias = "mlx5dv_devx_umem")]
#[derive(Clone, Debug)]
pub struct Umem {
    _resource: Arc<Resource>,
    id: UmemId,
    memory: NonNull<[u8]>,
}

// SAFETY: this value only knows where the memory is. Touching it takes an unsafe step.
unsafe impl Send for Umem {}
// SAFETY: as above.
unsafe impl Sync for Umem {}

impl Umem {
    /// Allocates zeroed pages and registers them. A CQ's ring needs [`Access::LOCAL_WRITE`]; a work queue's and
    /// a doorbell record need nothing.
    ///
    /// # Errors
    /// As for [`Device::check_devx`]; `InvalidInput` also for 0 bytes or [`Access::REMOTE_ATOMIC`], and `Exhausted`
    /// beyond the host's memory or the limit on locked memory.
    #[doc(alias = "mlx5dv_devx_umem_reg")]
    pub fn new(device: &Device, len: usize, access: Access) -> Result<Self> {
        let mut pages = Pages::new(len)?;
        // SAFETY: the registration keeps the pages, and no reference to them exists.
        unsafe { Self::register(device, NonNull::from(&mut *pages), access, pages) }
    }

    /// Registers memory that the caller holds, such as huge pages.
    ///
    /// # Errors
    /// As for [`new`](Self::new); `System` also if the kernel cannot pin the memory.
    ///
    /// # Safety
    /// The memory stays allocated until this, its clones and all objects that name it are dropped.
    #[doc(alias = "mlx5dv_devx_umem_reg")]
    pub unsafe fn from_raw_parts(device: &Device, memory: NonNull<[u8]>, access: Access) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { Self::register(device, memory, access, ()) }
    }

    /// # Safety
    /// As for [`from_raw_parts`](Self::from_raw_parts); `owner` may be what keeps the memory allocated.
    unsafe fn register(
        device: &Device,
        memory: NonNull<[u8]>,
        access: Access,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        device.check_devx()?;
        if access.contains(Access::REMOTE_ATOMIC) {
            return Err(Error::invalid("a UMEM cannot have REMOTE_ATOMIC access: the kernel refuses it"));
        }
        // SAFETY: the caller lends the memory.
        let made = unsafe { device.backend().register_umem(memory, access.completed()) };
        let explain =
            |it| pinning_error(it, format_args!("register {} bytes for a queue (UMEM)", memory.len()));
        let (handle, id) = made.map_err(explain)?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(device.backend(), Kind::Umem, handle) }.using(owner);
        Ok(Self { _resource: Arc::new(resource), id, memory })
    }

    /// The number by which commands name it.
    #[doc(alias = "umem_id")]
    pub fn id(&self) -> UmemId {
        self.id
    }

    /// Where it is.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }
}
