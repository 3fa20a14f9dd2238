//! Protection domains.

use std::sync::Arc;

use prm_layouts::ids::Pdn;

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
}

/// Tells a domain from all others in the process. Numbers alone repeat between adapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdId(usize, Pdn);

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
        Self { resource: Arc::new(resource), device: device.clone(), number }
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
        PdId(self.device.id(), self.number)
    }

    pub(crate) fn handle(&self) -> Handle {
        self.resource.handle()
    }
}
