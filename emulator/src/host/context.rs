//! One opening of the adapter, and the handles that it owns.

use std::cmp::Reverse;

use prm_layouts::values::Opcode;

use super::adapter::Adapter;
use super::devx::DevxObject;
use super::doorbells::Slot;
use super::errno::{Errno, Result};
use super::flows::Flow;
use super::kernel::Kernel;
use super::memory::Backing;
use crate::device::objects::KERNEL_UID;
use crate::identity::IEEE_VENDOR_ID;
use crate::syndrome::require;

/// Names something that a [`Context`] has made. A stale or foreign one gets `ENOENT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle(u64);

impl Handle {
    /// The handle of a number from [`into_raw`](Self::into_raw).
    pub const fn from_raw(raw: u64) -> Self {
        Self(raw)
    }

    /// The handle as a number, which is never 0.
    pub const fn into_raw(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Debug)]
pub(super) enum Resource {
    Devx(DevxObject),
    Umem {
        number: u32,
        address: u64,
    },
    Uar(Slot),
    /// Lives as long as its context.
    SharedUar(Slot),
    Pd(u32),
    Mr {
        index: u32,
        pd: Handle,
        backing: Backing,
    },
    /// Device memory, by its address in the BAR.
    Dm(u64),
    /// One of those that share the steering rule at `index`.
    Flow {
        index: u32,
        flow: Flow,
    },
}

/// What `ibv_query_device_ex` says of the adapter.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The firmware's major, minor and sub-minor version.
    pub firmware: [u16; 3],
    /// The node's GUID.
    pub node_guid: u64,
    /// The maker's IEEE number.
    pub vendor_id: u32,
    /// The PCI device id.
    pub part_id: u16,
    /// How many ports there are.
    pub ports: u8,
    /// The most device memory that one allocation can have, in bytes.
    pub max_dm_size: usize,
    /// The rate of the clock that stamps completions.
    pub clock_khz: u32,
}

/// An open adapter. Dropping it destroys all that it made, as closing the device file does.
#[derive(Debug)]
pub struct Context {
    pub(super) adapter: Adapter,
    pub(super) id: Handle,
    pub(super) devx_uid: Option<u16>,
}

impl Context {
    pub(super) fn new(adapter: &Adapter, devx_uid: Option<u16>) -> Self {
        let mut kernel = adapter.lock();
        kernel.count_context(1);
        let id = kernel.new_handle();
        Self { adapter: adapter.clone(), id, devx_uid }
    }

    /// The adapter that it was opened on.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// `ibv_query_device_ex`.
    pub fn query_device(&self) -> DeviceInfo {
        let kernel = self.adapter.lock();
        let identity = kernel.device.identity;
        DeviceInfo {
            firmware: identity.firmware,
            node_guid: identity.node_guid,
            vendor_id: IEEE_VENDOR_ID,
            part_id: identity.part_id,
            ports: kernel.ports(),
            max_dm_size: kernel.device.adapter.device_mem.max_memic_size() as usize,
            clock_khz: identity.clock_khz,
        }
    }

    /// The major and minor version in `uname -r`.
    pub fn kernel_version(&self) -> (u16, u16) {
        self.adapter.lock().version()
    }

    /// `ibv_query_rt_values_ex`: the clock that stamps completions, in ticks.
    pub fn read_clock(&self) -> u64 {
        self.adapter.lock().device.ticks()
    }

    /// The uid of its verbs objects.
    pub(super) fn uid(&self) -> u16 {
        self.devx_uid.unwrap_or(KERNEL_UID)
    }

    pub(super) fn adopt(&self, kernel: &mut Kernel, resource: Resource) -> Handle {
        let handle = kernel.new_handle();
        kernel.resources.insert(handle, (self.id, resource));
        handle
    }

    pub(super) fn find<'k>(&self, kernel: &'k Kernel, handle: Handle) -> Result<&'k Resource> {
        let found = kernel.resources.get(&handle).filter(|(owner, _)| *owner == self.id);
        found.map(|(_, resource)| resource).ok_or(Errno::ENOENT)
    }

    /// Destroys what `handle` stands for, if it is of the right kind. If that fails, the handle stays.
    pub(super) fn destroy(&self, handle: Handle, is_right_kind: fn(&Resource) -> bool) -> Result {
        let mut kernel = self.adapter.lock();
        require(is_right_kind(self.find(&kernel, handle)?), Errno::EINVAL)?;
        self.release(&mut kernel, handle)
    }

    fn release(&self, kernel: &mut Kernel, handle: Handle) -> Result {
        let uid = self.uid();
        let resource = self.find(kernel, handle)?.clone();
        let has_region = |kernel: &Kernel| {
            kernel.resources.values().any(|(_, other)| {
                matches!(other, Resource::Mr { pd, backing, .. } if *pd == handle || *backing == Backing::Device(handle))
            })
        };
        match resource {
            Resource::Pd(_) | Resource::Dm(_) if has_region(kernel) => return Err(Errno::EBUSY),
            Resource::Pd(number) => kernel.run_on(uid, Opcode::DEALLOC_PD, number)?,
            Resource::Dm(address) => kernel.free_device_memory(address),
            Resource::Flow { index, flow } => kernel.remove_flow(index, flow)?,
            Resource::Devx(object) => kernel.destroy_devx_object(uid, object)?,
            Resource::Umem { number, address } => {
                kernel.run_on(uid, Opcode::DESTROY_UMEM, number)?;
                kernel.bus()?.unmap(address);
            }
            Resource::Mr { index, backing, .. } => {
                kernel.run_on(KERNEL_UID, Opcode::DESTROY_MKEY, index)?;
                kernel.free_backing(index, backing)?;
            }
            Resource::Uar(slot) | Resource::SharedUar(slot) => kernel.pages.give_back(slot),
        }
        kernel.resources.remove(&handle);
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let kernel = &mut *self.adapter.lock();
        let mut left: Vec<_> = kernel
            .resources
            .iter()
            .filter(|(_, (owner, _))| *owner == self.id)
            .map(|(&handle, _)| handle)
            .collect();
        left.sort_unstable_by_key(|&handle| Reverse(handle));
        // An object may have come to use a younger one, so it can take several rounds.
        loop {
            let before = left.len();
            left.retain(|&handle| self.release(kernel, handle).is_err());
            if left.len() == before {
                break;
            }
        }
        // Another context keeps these alive, but their memory is no longer promised to us.
        for handle in left {
            _ = match kernel.resources.remove(&handle) {
                Some((_, Resource::Umem { address, .. })) => kernel.bus().map(|bus| bus.unmap(address)),
                Some((_, Resource::Mr { index, backing, .. })) => kernel.free_backing(index, backing),
                _ => Ok(()),
            };
        }
        kernel.count_context(-1);
        kernel.free_pages(self.id, self.uid());
        if let Some(uid) = self.devx_uid
            && let Err(errno) = kernel.run_on(KERNEL_UID, Opcode::DESTROY_UCTX, uid.into())
        {
            tracing::warn!(%errno, "a user context outlives its owner");
        }
    }
}
