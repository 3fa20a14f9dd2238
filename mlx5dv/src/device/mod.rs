//! An open adapter.

mod adapters;
mod atomics;
mod clock;
mod commands;
mod counters;
#[cfg(feature = "emulator")]
mod emulator;
mod features;
mod gid;
mod object;
mod open;
mod paging;
mod port;
mod selector;
mod uar;
pub(crate) mod watchdog;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use devx_cmds::Errno;
use devx_cmds::caps::{Capabilities, Feature};
use prm_layouts::ids::Eqn;

pub(crate) use self::adapters::sysfs;
pub use self::adapters::{Adapter, adapters};
pub use self::atomics::Atomics;
pub use self::clock::Clock;
pub(crate) use self::clock::timestamp_format;
pub use self::counters::{Counter, CounterGroup, CounterSet, Counters};
use self::features::turn_on;
pub use self::gid::GidSelector;
pub use self::object::Object;
pub use self::paging::Paging;
pub use self::port::LocalAddress;
pub(crate) use self::port::USE_ANOTHER_FUNCTION;
pub use self::uar::Uar;
use crate::backend::Backend;
use crate::error::{Error, ErrorKind, Result};
use crate::values::Attributes;

/// The limit that a `log_max_*` capability stands for. Queue indices have 24 bits, whatever firmware says.
pub(crate) fn limit_of(log: u8) -> usize {
    const LARGEST: u8 = 24;
    1 << log.min(LARGEST)
}

struct Shared {
    id: u64,
    backend: Arc<dyn Backend>,
    attributes: Attributes,
    caps: Capabilities,
    devx_refusal: Option<Errno>,
    /// The address or interface by which the adapter was named, which then decides the port and the GID.
    named_by: Option<selector::Network>,
    eqn: OnceLock<Eqn>,
    shared_uar: Mutex<Option<Uar>>,
    /// Each doorbell register has a clone, which counts it.
    registers: Arc<()>,
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

/// An open adapter, like an `ibv_context`. Clones share it, and whatever is made on it keeps it open.
#[doc(alias("ibv_context", "context"))]
#[derive(Clone)]
pub struct Device(Arc<Shared>);

impl Device {
    /// The RDMA name, such as `mlx5_0`; `emu` for the emulator in this process.
    #[doc(alias = "ibv_get_device_name")]
    pub fn name(&self) -> &str {
        &self.0.attributes.name
    }

    /// What identifies the adapter.
    #[doc(alias = "ibv_query_device")]
    pub fn attributes(&self) -> &Attributes {
        &self.0.attributes
    }

    /// Whether the adapter is the emulator: in this process, or as a PCI device under a real kernel.
    pub fn is_emulated(&self) -> bool {
        self.0.attributes.is_emulated()
    }

    /// The current values of the pages that the library goes by: `general`, `atomic`, `roce`, `device_mem`
    /// and `ethernet_offloads`. [`Capabilities::query_all`] reads all of them.
    #[doc(alias("ibv_query_device_ex", "mlx5dv_query_device", "QUERY_HCA_CAP"))]
    pub fn caps(&self) -> &Capabilities {
        &self.0.caps
    }

    /// Whether the kernel has granted DevX. Without it, capabilities can still be read.
    ///
    /// # Errors
    /// `Unsupported` if firmware offers no user contexts, and otherwise the [kind of the error number](ErrorKind) with
    /// which the kernel refused DevX.
    #[doc(alias = "MLX5DV_CONTEXT_FLAGS_DEVX")]
    pub fn check_devx(&self) -> Result<()> {
        let Some(errno) = self.0.devx_refusal else { return Ok(()) };
        let error = Error::system(format_args!("use DevX on {}", self.name()), errno);
        Err(if self.caps().general().log_max_uctx() == 0 {
            error.with_kind(ErrorKind::Unsupported).with_advice(turn_on(
                Feature::Devx,
                "the firmware offers no user contexts (log_max_uctx is 0)",
            ))
        } else {
            error.with_advice(
                "the firmware offers it, so see the kernel's log; user contexts may have run out",
            )
        })
    }

    /// The event queue that a completion queue names, even if it is only polled.
    ///
    /// # Errors
    /// As for [`check_devx`](Self::check_devx); `System` also if the kernel refuses the query.
    #[doc(alias = "mlx5dv_devx_query_eqn")]
    pub fn eqn(&self) -> Result<Eqn> {
        if let Some(eqn) = self.0.eqn.get() {
            return Ok(*eqn);
        }
        self.check_devx()?;
        let eqn =
            self.backend().query_eqn().map_err(|refusal| refusal.of("find a completion event queue"))?;
        Ok(*self.0.eqn.get_or_init(|| eqn))
    }

    /// Whether the kernel drives the adapter, so that the rest of rdma-core can reach it.
    pub(crate) fn has_kernel_driver(&self) -> bool {
        self.0.backend.libmlx5().is_some()
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    /// The one `T` of this opening, in which a higher layer keeps its state. It must not hold the device.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut all = self.0.extensions.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().find_map(|extension| extension.clone().downcast().ok()).unwrap_or_else(|| {
            let new = Arc::<T>::default();
            all.push(new.clone());
            new
        })
    }

    /// Tells this opening from all others.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Refuses something that was made on another device. `what` names it.
    pub(crate) fn check_same(&self, other: &Self, what: &str) -> Result<()> {
        if Arc::ptr_eq(&self.0, &other.0) {
            return Ok(());
        }
        Err(Error::invalid(format!("{what} belongs to another opening of a device")))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
