//! The back end of the emulator in this process, whose front plays the part of libmlx5 and the kernel.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use devx_cmds::caps::MemicOp;
use devx_emulator::StartError;
use devx_emulator::host::{self, Adapter, Context};
pub(crate) use devx_emulator::syndrome_reason;
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Eqn, MemoryKey, Pdn, UarPage, UmemId};
use prm_layouts::ifc::{FteMatchParam, FteMatchSetLyr24};
use prm_layouts::values::{EventType, MemicOperation};
use prm_layouts::wqe::AddressVector;

use crate::backend::op_window::Mapping;
use crate::backend::{
    Answer, Backend, ClockInfo, DmaBufRange, EventChannel, Export, Exporter, Handle, Imported, Keys, Kind,
    OpWindow, Opened, Owner, Refusal, Route, RuleActions, Statistics, StatisticsSource,
};
use crate::error::completion::REASON_LOOKUP;
use crate::error::{Error, ErrorKind, Result};
use crate::values::{
    Access, Attributes, Gid, GidEntry, GidKind, LinkLayer, PortAttributes, PortState, UarKind,
};

/// The RDMA name of the emulator in this process.
const NAME: &str = "emu";
const EXPORTER: Exporter = Exporter(1);

struct Emulated(Arc<Context>);

impl From<host::Handle> for Handle {
    fn from(handle: host::Handle) -> Self {
        Self(handle.into_raw())
    }
}

fn emulator_handle(handle: Handle) -> host::Handle {
    host::Handle::from_raw(handle.0)
}

fn with_keys((handle, key): (host::Handle, MemoryKey)) -> (Handle, Keys) {
    (handle.into(), Keys { local: key, remote: key })
}

/// Starts an adapter with the options of a device name, and opens it.
pub(crate) fn start(options: &str) -> Result<Opened> {
    let config = super::config(options)?;
    open(&Adapter::start(&config).map_err(|error| match error {
        StartError::Host(_) => Error::new(ErrorKind::System, error),
        // A path or a snapshot in the options cannot be used.
        _ => Error::invalid(error),
    })?)
}

/// Opens the adapter for DevX or, if that is refused, without it.
pub(crate) fn open(adapter: &Adapter) -> Result<Opened> {
    let (context, devx_refusal) = match adapter.open() {
        Ok(context) => (Ok(context), None),
        Err(errno) => (adapter.open_without_devx(), Some(errno)),
    };
    let context = context.map_err(|errno| Error::system("open the emulator", errno))?;
    Ok(Opened { backend: backend_of(context), devx_refusal })
}

pub(crate) fn import(export: Export, len: usize) -> Result<Answer<Imported>> {
    let imported = Context::import_dm(host::Export { file: export.file, ticket: export.handle }, len);
    Ok(imported
        .map(|(context, handle, data)| Imported { backend: backend_of(context), handle: handle.into(), data })
        .map_err(Refusal::from))
}

fn backend_of(context: Context) -> Arc<dyn Backend> {
    REASON_LOOKUP.get_or_init(|| devx_emulator::failure_reason);
    Arc::new(Emulated(Arc::new(context)))
}

struct Channel {
    channel: host::EventChannel,
    context: Arc<Context>,
}

impl EventChannel for Channel {
    unsafe fn subscribe(&self, object: Option<Handle>, types: &[EventType], cookie: u64) -> Answer {
        Ok(self.context.subscribe(&self.channel, object.map(emulator_handle), types, cookie)?)
    }

    fn read(&self) -> Answer<(u64, Eqe)> {
        Ok(self.channel.read()?)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

impl Backend for Emulated {
    fn reopen(&self) -> Result<Opened> {
        open(self.0.adapter())
    }

    fn query_device(&self) -> Answer<Attributes> {
        let info = self.0.query_device();
        let [major, minor, patch] = info.firmware;
        Ok(Attributes {
            name: NAME.into(),
            firmware_version: format!("{major}.{minor}.{patch:04}"),
            board_id: devx_emulator::BOARD_ID.into(),
            vendor_id: info.vendor_id,
            part_id: info.part_id.into(),
            node_guid: info.node_guid,
            ports: info.ports,
        })
    }

    fn query_port(&self, port: u8) -> Answer<PortAttributes> {
        let info = self.0.query_port(port)?;
        Ok(PortAttributes {
            number: port,
            state: if info.active { PortState::Active } else { PortState::Down },
            link_layer: if info.ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            lid: info.lid,
            active_mtu: info.active_mtu,
            max_mtu: info.max_mtu,
            gid_table_len: info.gid_table_len,
            needs_grh: info.ethernet,
        })
    }

    fn query_gid(&self, port: u8, index: u8) -> Answer<GidEntry> {
        let entry = self.0.query_gid(port, index.into())?;
        let kind = match entry.kind {
            host::GidKind::RoceV1 => GidKind::RoceV1,
            host::GidKind::RoceV2 => GidKind::RoceV2,
            _ => GidKind::InfiniBand,
        };
        Ok(GidEntry { index, gid: Gid(entry.gid), kind, interface: None })
    }

    fn interface_address(&self) -> Option<[u8; 6]> {
        self.0.interface_address()
    }

    fn kernel_version(&self) -> Option<(u16, u16)> {
        Some(self.0.kernel_version())
    }

    fn clock_info(&self) -> Answer<ClockInfo> {
        let host::ClockInfo { nsec, last_cycles, frac, mult, shift, mask, .. } = self.0.clock_info();
        Ok(ClockInfo { nsec, last_cycles, frac, mult, shift, mask })
    }

    fn read_clock(&self) -> Answer<u64> {
        Ok(self.0.read_clock())
    }

    fn query_eqn(&self) -> Answer<Eqn> {
        Ok(self.0.query_eqn(0)?)
    }

    fn statistics(&self, port: u8, source: StatisticsSource) -> Answer<Statistics> {
        let named = match source {
            StatisticsSource::Counters => self.0.sysfs_counters(port),
            StatisticsSource::HwCounters => self.0.sysfs_hw_counters(port),
            StatisticsSource::Ethtool => self.0.ethtool_counters(),
        };
        Ok(named?.into_iter().map(|(name, value)| (name.into(), Ok(value))).collect())
    }

    fn counter_set(&self, port: u8) -> Answer<u8> {
        Ok(self.0.counter_set(port)?)
    }

    fn join_on_interface(&self, _port: u8, _gid_index: u8, group: IpAddr) -> Answer<Owner> {
        Ok(Owner::new(self.0.add_membership(group)?))
    }

    unsafe fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        Ok(self.0.general_cmd(inbox, outbox)?)
    }

    unsafe fn create_object(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer<Handle> {
        Ok(self.0.obj_create(inbox, outbox)?.into())
    }

    unsafe fn modify_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        Ok(self.0.obj_modify(emulator_handle(object), inbox, outbox)?)
    }

    unsafe fn query_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        Ok(self.0.obj_query(emulator_handle(object), inbox, outbox)?)
    }

    unsafe fn register_umem(&self, memory: NonNull<[u8]>, access: Access) -> Answer<(Handle, UmemId)> {
        // SAFETY: the caller lends the memory.
        let (handle, id) = unsafe { self.0.umem_reg(memory.cast(), memory.len(), access.verbs_flags())? };
        Ok((handle.into(), id))
    }

    fn alloc_uar(&self, kind: UarKind) -> Answer<(Handle, UarPage, NonNull<u8>)> {
        let uar = self.0.alloc_uar(match kind {
            UarKind::BlueFlame => host::UarKind::BlueFlame,
            UarKind::Dedicated => host::UarKind::Dedicated,
            UarKind::Shared => host::UarKind::Shared,
        })?;
        Ok((uar.handle.into(), uar.page, uar.register))
    }

    fn alloc_pd(&self) -> Answer<(Handle, Pdn)> {
        let (handle, pdn) = self.0.alloc_pd()?;
        Ok((handle.into(), pdn))
    }

    unsafe fn register_mr(
        &self,
        pd: Handle,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        // SAFETY: the caller lends the memory.
        Ok(with_keys(unsafe {
            self.0.reg_mr(emulator_handle(pd), memory.cast(), memory.len(), access.verbs_flags())?
        }))
    }

    unsafe fn register_on_demand(
        &self,
        pd: Handle,
        memory: Option<NonNull<[u8]>>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        let (pd, access) = (emulator_handle(pd), access.on_demand_flags());
        // SAFETY: the caller lends the memory.
        Ok(with_keys(unsafe {
            match memory {
                Some(memory) => self.0.reg_mr(pd, memory.cast(), memory.len(), access)?,
                None => self.0.reg_implicit_mr(pd, access)?,
            }
        }))
    }

    unsafe fn prefetch(
        &self,
        pd: Handle,
        key: MemoryKey,
        address: u64,
        len: u32,
        is_for_writes: bool,
    ) -> Answer {
        Ok(self.0.advise_mr(emulator_handle(pd), key, address, len, is_for_writes)?)
    }

    unsafe fn register_dma_buf(
        &self,
        pd: Handle,
        range: DmaBufRange<'_>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        let DmaBufRange { file, offset, len } = range;
        Ok(with_keys(self.0.reg_dmabuf_mr(emulator_handle(pd), file, offset, len, access.verbs_flags())?))
    }

    fn register_dma_buf_umem(&self, range: DmaBufRange<'_>, access: Access) -> Answer<(Handle, UmemId)> {
        let (handle, id) =
            self.0.umem_reg_dmabuf(range.file, range.offset, range.len, access.verbs_flags())?;
        Ok((handle.into(), id))
    }

    unsafe fn resolve(&self, _pd: Handle, route: &Route) -> Answer<AddressVector> {
        Ok(self.0.resolve_address(&host::AddressRequest {
            port: route.port,
            lid: route.lid,
            service_level: route.service_level,
            gid: route.gid.map(|gid| gid.0),
            source_gid_index: route.source_gid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
            flow_label: route.flow_label,
        })?)
    }

    fn alloc_dm(&self, len: usize, log_alignment: u32) -> Answer<(Handle, NonNull<u8>)> {
        let (handle, data) = self.0.alloc_dm(len, log_alignment)?;
        Ok((handle.into(), data))
    }

    unsafe fn register_dm(
        &self,
        pd: Handle,
        dm: Handle,
        len: usize,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        Ok(with_keys(self.0.reg_dm_mr(
            emulator_handle(pd),
            emulator_handle(dm),
            0,
            len,
            access.zero_based_flags(),
        )?))
    }

    unsafe fn map_op(&self, dm: Handle, _len: usize, op: MemicOp) -> Answer<OpWindow> {
        Ok(OpWindow(Mapping::Emulated(self.0.map_op_addr(emulator_handle(dm), MemicOperation(op.number()))?)))
    }

    unsafe fn export_dm(&self, dm: Handle) -> Answer<Export> {
        let host::Export { file, ticket } = self.0.export_dm(emulator_handle(dm))?;
        Ok(Export { exporter: EXPORTER, file, handle: ticket })
    }

    fn create_event_channel(&self) -> Answer<Box<dyn EventChannel>> {
        Ok(Box::new(Channel { channel: self.0.create_event_channel()?, context: self.0.clone() }))
    }

    unsafe fn create_flow(
        &self,
        priority: u8,
        mask: &FteMatchSetLyr24,
        value: &FteMatchSetLyr24,
        RuleActions { tir, counter, tag }: RuleActions,
    ) -> Answer<Handle> {
        let [mask, value] = [mask, value].map(|headers| {
            let mut whole = FteMatchParam::default();
            *whole.outer_headers_mut() = *headers;
            whole
        });
        let actions =
            host::FlowActions { tir: tir.map(emulator_handle), counter: counter.map(emulator_handle), tag };
        Ok(self.0.create_flow_with(priority, &mask, &value, actions)?.into())
    }

    unsafe fn release(&self, kind: Kind, handle: Handle) -> Answer {
        let handle = emulator_handle(handle);
        Ok(match kind {
            Kind::Object => self.0.obj_destroy(handle),
            Kind::Umem => self.0.umem_dereg(handle),
            Kind::Uar => self.0.free_uar(handle),
            Kind::Pd => self.0.dealloc_pd(handle),
            Kind::Flow => self.0.destroy_flow(handle),
            Kind::Mr => self.0.dereg_mr(handle),
            Kind::DeviceMemory | Kind::ImportedMemory => self.0.free_dm(handle),
        }?)
    }
}
