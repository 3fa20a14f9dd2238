//! The ways to open a device.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use devx_cmds::caps::{Capabilities, Feature, Page};
use devx_cmds::{CommandError, Errno};

use super::commands::Queries;
use super::features::turn_on;
use super::selector::{self, Network, Selector};
use super::{Adapter, Device, Shared, adapters};
use crate::backend::libmlx5::Libmlx5;
use crate::backend::{Backend, Opened, emulator};
use crate::device::{GidSelector, LocalAddress};
use crate::error::{Error, Result};

const PAGES: &[Page] = &[Page::Atomic, Page::Roce, Page::DeviceMem, Page::EthernetOffloads];

const NO_DEVX: &str = "the kernel offers no DevX for this adapter, as when its log_max_uctx is 0";

/// For firmware without user contexts, the kernel leaves out all of DevX, and so the query of capabilities too.
fn unreadable_caps(error: CommandError, name: &str) -> Error {
    match error.errno() {
        Some(errno @ (Errno::EOPNOTSUPP | Errno::EPROTONOSUPPORT)) => {
            Error::system(format_args!("use DevX on {name}"), errno)
                .with_advice(turn_on(Feature::Devx, NO_DEVX))
        }
        _ => error.into(),
    }
}

impl Device {
    /// Opens the adapter that `name` stands for.
    ///
    /// | `name` | Adapter |
    /// |---|---|
    /// | `mlx5_0` | the one of that RDMA name |
    /// | `0000:3b:00.0`, `3b:00.0` | the one at that PCI address |
    /// | `eth2` | the one under that interface, whose GIDs are then preferred |
    /// | `192.0.2.7`, `2001:db8::7` | the one that has that local address, whose GID is then preferred |
    /// | `emu[:PROFILE][,key=value...]` | a new emulated adapter in this process |
    ///
    /// # Errors
    /// - `InvalidInput`: the name or an option of the emulator is malformed, or its snapshot cannot be used.
    /// - `NotFound`: no adapter has the name, or it has no RDMA device or device node.
    /// - `MissingLibrary`, `PermissionDenied`: rdma-core is not installed, or the device node cannot be opened.
    /// - `Unsupported`: the kernel offers no DevX for it, or the program was built without the emulator.
    #[doc(alias("ibv_open_device", "mlx5dv_open_device"))]
    pub fn open(name: &str) -> Result<Self> {
        match name.parse()? {
            Selector::Emulator(options) => {
                Self::on_backend(emulator::start(&options)?, None).map_err(|error| {
                    let advice =
                        turn_on(Feature::Devx, NO_DEVX) + "; on the emulator, use the option devx=on";
                    error.advice_for(Errno::EOPNOTSUPP, advice)
                })
            }
            Selector::Host(wanted) => {
                let (adapter, named_by) = selector::find(&wanted, &adapters()?)?;
                Self::open_adapter(&adapter, named_by)
            }
        }
    }

    /// Opens the host's first mlx5 adapter that has RDMA, or else its first. The emulator is used only when it is
    /// named.
    ///
    /// # Errors
    /// `NoAdapter` if the host has none, and otherwise as for [`open`](Self::open).
    pub fn open_first() -> Result<Self> {
        Adapter::preferred()?.open()
    }

    /// Opens the adapter that has a local IP address, and finds that address's port and GID. Queues made on the
    /// result send from there unless they are told otherwise.
    ///
    /// # Errors
    /// As for [`open`](Self::open) and [`local_address`](Self::local_address).
    pub fn owning(address: IpAddr) -> Result<(Self, LocalAddress)> {
        let (adapter, named_by) =
            selector::find(&selector::Wanted::Address(address.to_canonical()), &adapters()?)?;
        let device = Self::open_adapter(&adapter, named_by)?;
        device.local_address(None, GidSelector::Best).map(|local| (device, local))
    }

    /// Like [`owning`](Self::owning), for the local address from which the host's routes reach `peer`.
    ///
    /// # Errors
    /// `System` if there is no route to `peer`, and otherwise as for [`owning`](Self::owning).
    pub fn toward(peer: SocketAddr) -> Result<(Self, LocalAddress)> {
        let any: IpAddr =
            if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        // Connecting a UDP socket only asks for a route, and sends nothing.
        let source =
            UdpSocket::bind((any, 0)).and_then(|socket| socket.connect(peer).and(socket.local_addr()));
        Self::owning(source.map_err(|error| Error::io(format_args!("find a route to {peer}"), &error))?.ip())
    }

    /// Opens the adapter that the environment variable `DEVX_DEVICE` names, or else [the first](Self::open_first).
    ///
    /// # Errors
    /// As for [`open`](Self::open) or [`open_first`](Self::open_first).
    pub fn from_env() -> Result<Self> {
        match std::env::var_os("DEVX_DEVICE").filter(|name| !name.is_empty()) {
            Some(name) => Self::open(&name.to_string_lossy()),
            None => Self::open_first(),
        }
    }

    /// Another opening of the same adapter.
    pub(crate) fn reopen(&self) -> Result<Self> {
        Self::on_backend(self.backend().reopen()?, None)
    }

    pub(super) fn open_adapter(adapter: &Adapter, named_by: Option<Network>) -> Result<Self> {
        Self::on_backend(Libmlx5::open(adapter.rdma_name()?)?, named_by)
    }

    /// The device of a context that was not opened by name.
    pub(crate) fn on_context(backend: Arc<dyn Backend>, devx_refusal: Option<Errno>) -> Result<Self> {
        Self::on_backend(Opened { backend, devx_refusal }, None)
    }

    pub(super) fn on_backend(opened: Opened, named_by: Option<Network>) -> Result<Self> {
        let Opened { backend, devx_refusal } = opened;
        let attributes = backend.query_device().map_err(|refusal| refusal.of("query the adapter"))?;
        let caps =
            Capabilities::query_granted(&Queries { backend: &*backend, attributes: &attributes }, PAGES)
                .map_err(|error| unreadable_caps(error, &attributes.name))?;
        let (eqn, shared_uar, registers, extensions) = Default::default();
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Ok(Self(Arc::new(Shared {
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            backend,
            attributes,
            caps,
            devx_refusal,
            named_by,
            eqn,
            shared_uar,
            registers,
            extensions,
        })))
    }
}
