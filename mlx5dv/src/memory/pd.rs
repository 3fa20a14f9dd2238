//! Protection domains.

use std::sync::Arc;

use prm_layouts::ids::Pdn;

use super::scatter_policy::ScatterPolicy;
use crate::backend::{Handle, Kind, Resource};
use crate::device::Device;
use crate::error::Result;

/// A protection domain: a queue reaches only the memory of its own. Clones share it.
///
/// Give each peer that must not see another's memory a domain of its own.
#[doc(alias = "ibv_pd")]
#[derive(Clone, Debug)]
pub struct Pd {
    resource: Arc<Resource>,
    device: Device,
    number: Pdn,
    id: PdId,
    scatter: Arc<ScatterPolicy>,
}

/// Tells a domain from all others in the process. Numbers alone repeat between adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdId(u64);

impl Pd {
    /// Allocates a domain.
    ///
    /// # Errors
    /// `Exhausted` if the adapter has no more domains, and `System` if the kernel refuses for another reason.
    #[doc(alias("ibv_alloc_pd", "ALLOC_PD"))]
    pub fn new(device: &Device) -> Result<Self> {
        let (handle, number) =
            device.backend().alloc_pd().map_err(|it| it.of("allocate a protection domain"))?;
        // SAFETY: the handle has just been made.
        Ok(Self::of(device, unsafe { Resource::new(device.backend(), Kind::Pd, handle) }, number))
    }

    pub(crate) fn of(device: &Device, resource: Resource, number: Pdn) -> Self {
        let id = PdId(device.id() << u32::BITS | u64::from(number.get()));
        Self { resource: Arc::new(resource), device: device.clone(), number, id, scatter: Arc::default() }
    }

    /// Has the adapter write every message to its receive, in the queues that are created from now on.
    ///
    /// Otherwise, once the domain has a [`Pool`](crate::Pool), a message of up to 32 bytes on RC or UC arrives in its CQE.
    /// That saves the adapter a write, and polling copies it. Such a queue [refuses](crate::PostError::ScatterToCqe)
    /// to receive into anything but a `Buffer`, so making a region that the adapter may write, a
    /// [`UmrKey`](crate::UmrKey) or a pool with no host pointer calls this.
    #[doc(alias("MLX5_SCATTER_TO_CQE", "MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE"))]
    pub fn disable_scatter_to_cqe(&self) {
        self.scatter.disable();
    }

    pub(crate) fn scatters_to_cqe(&self) -> bool {
        self.scatter.is_enabled() && self.device.caps().general().sctr_data_cqe()
    }

    pub(super) fn scatter_policy(&self) -> &ScatterPolicy {
        &self.scatter
    }

    /// The number by which contexts name it.
    #[doc(alias = "pdn")]
    pub fn number(&self) -> Pdn {
        self.number
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Unique for as long as the domain lives.
    #[inline(always)]
    pub(crate) fn id(&self) -> PdId {
        self.id
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle()
    }
}
