//! The control path: one method for each call of libmlx5 and libibverbs that the library makes.
//!
//! The data path never comes here. It sees only the addresses that these calls return.

pub(crate) mod emulator;
pub(crate) mod libmlx5;
mod op_window;
pub(crate) mod rdmacm;
mod resource;

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use devx_cmds::Errno;
use devx_cmds::caps::MemicOp;
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Eqn, MemoryKey, Pdn, UarPage, UmemId};
use prm_layouts::ifc::FteMatchSetLyr24;
use prm_layouts::values::EventType;
use prm_layouts::wqe::AddressVector;

use self::libmlx5::{Libmlx5, sys};
pub(crate) use self::op_window::OpWindow;
pub(crate) use self::resource::{Owner, Resource};
use crate::error::{Error, ErrorKind, Result};
use crate::values::{Access, Attributes, Gid, GidEntry, PortAttributes, UarKind};

/// Names something that a back end has made. For libmlx5 it is a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Handle(u64);

/// What a [`Handle`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Object,
    Umem,
    Uar,
    Pd,
    Mr,
    DeviceMemory,
    /// Device memory that another process frees.
    ImportedMemory,
    Flow,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Object => "a DevX object",
            Self::Umem => "a UMEM",
            Self::Uar => "a doorbell register",
            Self::Pd => "a protection domain",
            Self::Mr => "a memory region",
            Self::DeviceMemory | Self::ImportedMemory => "device memory",
            Self::Flow => "a flow",
        })
    }
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Errno(Errno),
    /// The installed rdma-core lacks a function that came with this release.
    Missing {
        library: &'static str,
        symbol: &'static str,
        release: u8,
    },
}

impl Refusal {
    /// The error of an action, which completes "cannot ...".
    pub(crate) fn of(self, action: impl fmt::Display) -> Error {
        match self {
            // The kernel's word for firmware's NO_RES and NOT_READY.
            Self::Errno(Errno::EAGAIN) => {
                Error::system(action, Errno::EAGAIN).with_kind(ErrorKind::Exhausted).with_advice(
                    "firmware has no resources left for it, or is not ready: free some, or try later",
                )
            }
            Self::Errno(errno) => Error::system(action, errno),
            Self::Missing { library, symbol, release } => {
                Error::new(ErrorKind::MissingLibrary, format!("cannot {action}: {library} has no {symbol}"))
                    .with_advice(format!("install rdma-core {release} or later"))
            }
        }
    }

    /// For the calls that carry commands, whose symbols were checked when the device was opened.
    pub(crate) fn errno(self) -> Errno {
        if let Self::Errno(errno) = self { errno } else { Errno::ENOSYS }
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

pub(crate) type Answer<T = ()> = Result<T, Refusal>;

/// Where Linux shows counters of a port.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StatisticsSource {
    Counters,
    HwCounters,
    Ethtool,
}

impl fmt::Display for StatisticsSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Counters => "the sysfs folder `counters`",
            Self::HwCounters => "the sysfs folder `hw_counters`",
            Self::Ethtool => "the ethtool statistics",
        })
    }
}

/// Counters by their names in Linux.
pub(crate) type Statistics = HashMap<String, Answer<u64>>;

/// The local and remote key of a memory region.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys {
    pub(crate) local: MemoryKey,
    pub(crate) remote: MemoryKey,
}

/// Bytes of a dma-buf, which start on a page.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DmaBufRange<'a> {
    pub(crate) file: BorrowedFd<'a>,
    pub(crate) offset: u64,
    pub(crate) len: usize,
}

/// The kernel's tie between the adapter's free-running counter and the time of day, as in `mlx5dv_clock_info`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockInfo {
    /// The time at `last_cycles`, since 1970.
    pub(crate) nsec: u64,
    pub(crate) last_cycles: u64,
    /// What `nsec` has rounded off, and the length of a cycle, in nanoseconds shifted left by `shift`.
    pub(crate) frac: u64,
    pub(crate) mult: u32,
    pub(crate) shift: u32,
    /// The bits of the counter that count.
    pub(crate) mask: u64,
}

/// What a steering rule does with a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RuleActions {
    /// Without one, the frame is dropped.
    pub(crate) tir: Option<Handle>,
    pub(crate) counter: Option<Handle>,
    pub(crate) tag: Option<u32>,
}

/// A peer and the way to it, as `ibv_create_ah` takes them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Route {
    pub(crate) port: u8,
    pub(crate) lid: u16,
    pub(crate) service_level: u8,
    /// Present for a global route.
    pub(crate) gid: Option<Gid>,
    pub(crate) source_gid_index: u8,
    pub(crate) hop_limit: u8,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
}

impl Access {
    /// The flags of `ibv_access_flags`.
    fn verbs_flags(self) -> u32 {
        let flags = [
            (Self::LOCAL_WRITE, sys::IBV_ACCESS_LOCAL_WRITE),
            (Self::REMOTE_WRITE, sys::IBV_ACCESS_REMOTE_WRITE),
            (Self::REMOTE_READ, sys::IBV_ACCESS_REMOTE_READ),
            (Self::REMOTE_ATOMIC, sys::IBV_ACCESS_REMOTE_ATOMIC),
            (Self::RELAXED_ORDERING, sys::IBV_ACCESS_RELAXED_ORDERING),
        ];
        flags.into_iter().filter(|&(right, _)| self.contains(right)).fold(0, |all, (_, flag)| all | flag)
    }

    fn on_demand_flags(self) -> u32 {
        self.verbs_flags() | sys::IBV_ACCESS_ON_DEMAND
    }

    /// The flags of a region whose addresses count from 0.
    fn zero_based_flags(self) -> u32 {
        self.verbs_flags() | sys::IBV_ACCESS_ZERO_BASED
    }
}

/// A channel of DevX events, which does not block. It must be dropped before its back end.
pub(crate) trait EventChannel: AsFd + Send + Sync {
    /// Subscribes to events of an object, or else of the adapter.
    ///
    /// # Safety
    /// The object is live, and of the channel's back end.
    unsafe fn subscribe(&self, object: Option<Handle>, types: &[EventType], cookie: u64) -> Answer;
    /// The cookie of a subscription, and its event. EAGAIN if there is none, and EOVERFLOW once if some were lost.
    fn read(&self) -> Answer<(u64, Eqe)>;
}

/// An adapter that has just been opened.
pub(crate) struct Opened {
    pub(crate) backend: Arc<dyn Backend>,
    /// Why it was opened without DevX, if it was.
    pub(crate) devx_refusal: Option<Errno>,
}

/// Which kind of back end has made an [`Export`]. It travels between processes as this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exporter(pub(crate) u8);

impl Exporter {
    const KERNEL: Self = Self(0);
}

/// What another process needs to import device memory.
#[derive(Debug)]
pub(crate) struct Export {
    pub(crate) exporter: Exporter,
    pub(crate) file: OwnedFd,
    pub(crate) handle: u32,
}

/// Device memory of another process, on a new opening of its adapter.
pub(crate) struct Imported {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) handle: Handle,
    /// The address of its data window.
    pub(crate) data: NonNull<u8>,
}

impl Export {
    /// Imports memory of `len` bytes.
    pub(crate) fn import(self, len: usize) -> Result<Imported> {
        let imported = match self.exporter {
            Exporter::KERNEL => Libmlx5::import(libmlx5::Symbols::get()?, self, len),
            _ => emulator::import(self, len)?,
        };
        imported.map_err(|refusal| refusal.of("import device memory"))
    }
}

/// An open adapter.
///
/// The `unsafe` methods need their handles to be live, of the right kind and of this back end; those that
/// take memory or a mailbox also need that whatever the adapter is thereby allowed to do is sound.
pub(crate) trait Backend: Send + Sync {
    /// Opens the same adapter again.
    fn reopen(&self) -> Result<Opened>;
    /// The `ibv_context`, if the kernel drives the adapter.
    fn libmlx5(&self) -> Option<&Libmlx5> {
        None
    }

    fn query_device(&self) -> Answer<Attributes>;
    fn query_port(&self, port: u8) -> Answer<PortAttributes>;
    /// ENODATA for an empty entry.
    fn query_gid(&self, port: u8, index: u8) -> Answer<GidEntry>;
    /// The IP addresses of this process's network namespace, if the GID table may hold those of others too.
    fn own_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }
    /// The Ethernet address of the function's interface, if this process can see that.
    fn interface_address(&self) -> Option<[u8; 6]>;
    /// The major and minor version of Linux.
    fn kernel_version(&self) -> Option<(u16, u16)>;
    /// It makes no system call.
    fn clock_info(&self) -> Answer<ClockInfo>;
    /// The whole free-running counter, with no system call. Linux does not map it where pages are above 4 KiB.
    fn read_clock(&self) -> Answer<u64>;
    /// The event queue of the first completion vector.
    fn query_eqn(&self) -> Answer<Eqn>;
    /// ENODEV for ethtool, if this process cannot see the function's interface.
    fn statistics(&self, port: u8, source: StatisticsSource) -> Answer<Statistics>;
    /// The set of queue counters that the kernel gives the port's verbs queues.
    fn counter_set(&self, port: u8) -> Answer<u8>;
    /// Has the interface of a GID join an IP multicast group, until the result is dropped.
    fn join_on_interface(&self, port: u8, gid_index: u8, group: IpAddr) -> Answer<Owner>;

    unsafe fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer;
    unsafe fn create_object(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer<Handle>;
    unsafe fn modify_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer;
    unsafe fn query_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer;

    unsafe fn register_umem(&self, memory: NonNull<[u8]>, access: Access) -> Answer<(Handle, UmemId)>;
    /// Also returns the register's address.
    fn alloc_uar(&self, kind: UarKind) -> Answer<(Handle, UarPage, NonNull<u8>)>;
    fn alloc_pd(&self) -> Answer<(Handle, Pdn)>;
    unsafe fn register_mr(&self, pd: Handle, memory: NonNull<[u8]>, access: Access)
    -> Answer<(Handle, Keys)>;
    /// Registers memory without pinning it; with `None`, the whole address space.
    unsafe fn register_on_demand(
        &self,
        pd: Handle,
        memory: Option<NonNull<[u8]>>,
        access: Access,
    ) -> Answer<(Handle, Keys)>;
    /// Maps the pages of `len` bytes of an on-demand region for the adapter, and returns when that is done.
    unsafe fn prefetch(
        &self,
        pd: Handle,
        key: MemoryKey,
        address: u64,
        len: u32,
        is_for_writes: bool,
    ) -> Answer;
    /// Registers a dma-buf with addresses from 0. EOPNOTSUPP on an adapter without on-demand paging.
    unsafe fn register_dma_buf(
        &self,
        pd: Handle,
        range: DmaBufRange<'_>,
        access: Access,
    ) -> Answer<(Handle, Keys)>;
    /// Pins a dma-buf as a UMEM with pages of the host's size.
    fn register_dma_buf_umem(&self, range: DmaBufRange<'_>, access: Access) -> Answer<(Handle, UmemId)>;
    /// Makes an address handle, and keeps only its vector.
    unsafe fn resolve(&self, pd: Handle, route: &Route) -> Answer<AddressVector>;

    /// Also returns the address of the data window.
    fn alloc_dm(&self, len: usize, log_alignment: u32) -> Answer<(Handle, NonNull<u8>)>;
    /// Registers the first `len` bytes, with addresses from 0.
    unsafe fn register_dm(
        &self,
        pd: Handle,
        dm: Handle,
        len: usize,
        access: Access,
    ) -> Answer<(Handle, Keys)>;
    /// `len` is that of the allocation.
    unsafe fn map_op(&self, dm: Handle, len: usize, op: MemicOp) -> Answer<OpWindow>;
    unsafe fn export_dm(&self, dm: Handle) -> Answer<Export>;

    fn create_event_channel(&self) -> Answer<Box<dyn EventChannel>>;

    /// Makes a rule for the frames whose headers equal `value` under `mask`. Priorities are 0 to 15.
    unsafe fn create_flow(
        &self,
        priority: u8,
        mask: &FteMatchSetLyr24,
        value: &FteMatchSetLyr24,
        actions: RuleActions,
    ) -> Answer<Handle>;

    /// The handle is dead afterwards, unless this fails.
    unsafe fn release(&self, kind: Kind, handle: Handle) -> Answer;
}
