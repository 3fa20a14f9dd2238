//! Each method of the back end, as calls of rdma-core.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::NonNull;

use devx_cmds::Errno;
use devx_cmds::caps::MemicOp;
use prm_layouts::FieldError;
use prm_layouts::ids::{Eqn, MemoryKey, Pdn, UarPage, UmemId};
use prm_layouts::ifc::FteMatchSetLyr24;
use prm_layouts::values::Mtu;
use prm_layouts::wqe::AddressVector;

use super::event_channel::Channel;
use super::{Libmlx5, OpMapping, direct_view, extended_op, made, status, sys};
use crate::backend::op_window::Mapping;
use crate::backend::{
    Answer, Backend, ClockInfo, DmaBufRange, EventChannel, Export, Handle, Keys, Kind, OpWindow, Opened,
    Owner, Refusal, Route, RuleActions, Statistics, StatisticsSource,
};
use crate::error::Result;
use crate::values::{
    Access, Attributes, Gid, GidEntry, GidKind, LinkLayer, PortAttributes, PortState, UarKind,
};

// Macros of mlx5_api.h, which bindgen cannot follow.
const UAR_ALLOC_TYPE_BF: u32 = 0;
const UAR_ALLOC_TYPE_NC: u32 = 1;
const UAR_ALLOC_TYPE_NC_DEDICATED: u32 = 1 << 31;

/// A string in a C array.
pub(crate) fn text(characters: &[c_char]) -> String {
    let bytes: Vec<u8> =
        characters.iter().map(|c| c.to_ne_bytes()[0]).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0; libc::IF_NAMESIZE];
    // SAFETY: the buffer has the size that the call needs; what it returns is null or that buffer, terminated.
    unsafe {
        let found = libc::if_indextoname(index, name.as_mut_ptr());
        (!found.is_null()).then(|| CStr::from_ptr(found).to_string_lossy().into_owned())
    }
}

/// A number from the kernel that is too wide for the hardware's field.
impl From<FieldError> for Refusal {
    fn from(_: FieldError) -> Self {
        Errno::ERANGE.into()
    }
}

impl Libmlx5 {
    /// Finishes setting up `handle`, and releases it if that fails.
    ///
    /// # Safety
    /// The handle has just been made, and is of that kind.
    unsafe fn or_release<T>(&self, kind: Kind, handle: Handle, rest: Answer<T>) -> Answer<(Handle, T)> {
        // SAFETY: nothing else knows the handle yet.
        rest.map(|value| (handle, value)).inspect_err(|_| _ = unsafe { self.release(kind, handle) })
    }

    fn gid_entry(&self, port: u8, index: u8) -> Answer<sys::ibv_gid_entry> {
        let (mut entry, size) = (sys::ibv_gid_entry::default(), size_of::<sys::ibv_gid_entry>());
        let (port, index) = (port.into(), index.into());
        // SAFETY: the call is told the structure's size.
        status(unsafe {
            self.symbols._ibv_query_gid_ex(self.context, port, index, &raw mut entry, 0, size)?
        })?;
        Ok(entry)
    }

    /// # Safety
    /// `pd` is live.
    pub(crate) unsafe fn pdn(&self, pd: *mut sys::ibv_pd) -> Answer<Pdn> {
        // SAFETY: the caller vouches for the PD.
        Ok(Pdn::new(unsafe { direct_view!(self.symbols, pd, MLX5DV_OBJ_PD, mlx5dv_pd, pd) }?.pdn)?)
    }
}

/// # Safety
/// `mr` is live.
pub(crate) unsafe fn keys_of(mr: NonNull<sys::ibv_mr>) -> (Handle, Keys) {
    // SAFETY: the caller vouches for the MR.
    let fields = unsafe { mr.as_ref() };
    (Handle::of_pointer(mr), Keys { local: MemoryKey::new(fields.lkey), remote: MemoryKey::new(fields.rkey) })
}

/// The attributes of `ibv_create_ah`, which a verbs QP takes too.
pub(crate) fn address_attributes(route: &Route) -> sys::ibv_ah_attr {
    let grh = route.gid.map(|gid| sys::ibv_global_route {
        dgid: sys::ibv_gid { raw: gid.0 },
        flow_label: route.flow_label,
        sgid_index: route.source_gid_index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
    });
    sys::ibv_ah_attr {
        is_global: grh.is_some().into(),
        grh: grh.unwrap_or_default(),
        dlid: route.lid,
        sl: route.service_level,
        port_num: route.port,
        ..Default::default()
    }
}

// Throughout, the context is open for as long as `self` lives, and every length is that of its slice.
impl Backend for Libmlx5 {
    fn reopen(&self) -> Result<Opened> {
        // SAFETY: an open context keeps its device alive.
        Self::open(&text(unsafe { &(*(*self.context).device).name }))
    }

    fn libmlx5(&self) -> Option<&Libmlx5> {
        Some(self)
    }

    fn query_device(&self) -> Answer<Attributes> {
        let mut attributes = sys::ibv_device_attr::default();
        // SAFETY: the structure is the header's.
        status(unsafe { self.symbols.ibv_query_device(self.context, &raw mut attributes)? })?;
        // SAFETY: an open context keeps its device alive.
        let device = unsafe { &*(*self.context).device };
        let board_id = std::fs::read_to_string(Path::new(&text(&device.ibdev_path)).join("board_id"));
        Ok(Attributes {
            name: text(&device.name),
            firmware_version: text(&attributes.fw_ver),
            board_id: board_id.unwrap_or_default().trim().into(),
            vendor_id: attributes.vendor_id,
            part_id: attributes.vendor_part_id,
            node_guid: u64::from_be(attributes.node_guid),
            ports: attributes.phys_port_cnt,
        })
    }

    fn query_port(&self, port: u8) -> Answer<PortAttributes> {
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the first call is told the structure's size, and the second fills only its old, first part.
        status(unsafe {
            match extended_op!(self.context, query_port) {
                Ok(query) => query(self.context, port, &raw mut attributes, size_of::<sys::ibv_port_attr>()),
                Err(_) => self.symbols.ibv_query_port(self.context, port, (&raw mut attributes).cast())?,
            }
        })?;
        let is_ethernet = u32::from(attributes.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        Ok(PortAttributes {
            number: port,
            state: match attributes.state {
                sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER => PortState::Active,
                sys::IBV_PORT_ARMED => PortState::Armed,
                sys::IBV_PORT_INIT => PortState::Initializing,
                _ => PortState::Down,
            },
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand },
            lid: attributes.lid,
            // Verbs and the adapter number the MTUs alike.
            active_mtu: Mtu(attributes.active_mtu as u8),
            max_mtu: Mtu(attributes.max_mtu as u8),
            gid_table_len: attributes.gid_tbl_len.try_into().unwrap_or(0),
            needs_grh: is_ethernet || u32::from(attributes.flags) & sys::IB_UVERBS_QPF_GRH_REQUIRED != 0,
        })
    }

    fn own_addresses(&self) -> Vec<IpAddr> {
        // They only break a tie, so a sandbox that hides them is no failure.
        if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
    }

    fn interface_address(&self) -> Option<[u8; 6]> {
        // SAFETY: an open context keeps its device alive.
        let device = unsafe { &*(*self.context).device };
        super::interface::address(&Path::new(&text(&device.ibdev_path)).join("device"))
    }

    fn kernel_version(&self) -> Option<(u16, u16)> {
        let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok()?;
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
        numbers.next()?.zip(numbers.next()?)
    }

    fn query_gid(&self, port: u8, index: u8) -> Answer<GidEntry> {
        let entry = self.gid_entry(port, index)?;
        let kind = match entry.gid_type {
            sys::IBV_GID_TYPE_ROCE_V1 => GidKind::RoceV1,
            sys::IBV_GID_TYPE_ROCE_V2 => GidKind::RoceV2,
            _ => GidKind::InfiniBand,
        };
        // SAFETY: any 16 bytes are a GID.
        let gid = Gid(unsafe { entry.gid.raw });
        Ok(GidEntry { index, gid, kind, interface: interface_name(entry.ndev_ifindex) })
    }

    fn clock_info(&self) -> Answer<ClockInfo> {
        let mut info = sys::mlx5dv_clock_info::default();
        // libmlx5 gives up after ten looks at a page that the kernel is writing.
        loop {
            // SAFETY: the structure is the header's.
            match status(unsafe { self.symbols.mlx5dv_get_clock_info(self.context, &raw mut info)? }) {
                Err(Refusal::Errno(Errno::EBUSY)) => std::thread::yield_now(),
                read => break read?,
            }
        }
        let sys::mlx5dv_clock_info { nsec, last_cycles, frac, mult, shift, mask } = info;
        Ok(ClockInfo { nsec, last_cycles, frac, mult, shift, mask })
    }

    fn read_clock(&self) -> Answer<u64> {
        let mut values =
            sys::ibv_values_ex { comp_mask: sys::IBV_VALUES_MASK_RAW_CLOCK, ..Default::default() };
        // SAFETY: the structure is the header's.
        status(unsafe { extended_op!(self.context, query_rt_values)?(self.context, &raw mut values) })?;
        Ok(values.raw_clock.tv_nsec.cast_unsigned())
    }

    fn query_eqn(&self) -> Answer<Eqn> {
        let mut eqn = 0;
        // SAFETY: the call writes one word.
        status(unsafe { self.symbols.mlx5dv_devx_query_eqn(self.context, 0, &raw mut eqn)? })?;
        Ok(Eqn::new(eqn)?)
    }

    fn statistics(&self, port: u8, source: StatisticsSource) -> Answer<Statistics> {
        // SAFETY: an open context keeps its device alive.
        let device = unsafe { &*(*self.context).device };
        super::statistics::read(Path::new(&text(&device.ibdev_path)), port, source)
    }

    fn counter_set(&self, port: u8) -> Answer<u8> {
        self.probe_counter_set(port)
    }

    fn join_on_interface(&self, port: u8, gid_index: u8, group: IpAddr) -> Answer<Owner> {
        let socket = self.memberships.join(self.gid_entry(port, gid_index)?.ndev_ifindex, group);
        Ok(Owner::new(socket.map_err(|errno| Errno(errno.raw_os_error()))?))
    }

    unsafe fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        let (from, to) = (inbox.as_ptr().cast(), outbox.as_mut_ptr().cast());
        // SAFETY: the caller vouches for the command.
        status(unsafe {
            self.symbols.mlx5dv_devx_general_cmd(self.context, from, inbox.len(), to, outbox.len())?
        })
    }

    unsafe fn create_object(&self, inbox: &[u8], outbox: &mut [u8]) -> Answer<Handle> {
        let (from, to) = (inbox.as_ptr().cast(), outbox.as_mut_ptr().cast());
        // SAFETY: the caller vouches for the command.
        made(unsafe {
            self.symbols.mlx5dv_devx_obj_create(self.context, from, inbox.len(), to, outbox.len())?
        })
        .map(Handle::of_pointer)
    }

    unsafe fn modify_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        let (object, from, to) = (object.pointer(), inbox.as_ptr().cast(), outbox.as_mut_ptr().cast());
        // SAFETY: the caller vouches for the object and the command.
        status(unsafe { self.symbols.mlx5dv_devx_obj_modify(object, from, inbox.len(), to, outbox.len())? })
    }

    unsafe fn query_object(&self, object: Handle, inbox: &[u8], outbox: &mut [u8]) -> Answer {
        let (object, from, to) = (object.pointer(), inbox.as_ptr().cast(), outbox.as_mut_ptr().cast());
        // SAFETY: the caller vouches for the object.
        status(unsafe { self.symbols.mlx5dv_devx_obj_query(object, from, inbox.len(), to, outbox.len())? })
    }

    unsafe fn register_umem(&self, memory: NonNull<[u8]>, access: Access) -> Answer<(Handle, UmemId)> {
        let address = memory.as_ptr().cast();
        // SAFETY: the caller lends the memory, and a pointer that is not null is a live UMEM.
        unsafe {
            let umem = made(self.symbols.mlx5dv_devx_umem_reg(
                self.context,
                address,
                memory.len(),
                access.verbs_flags(),
            )?)?;
            Ok((Handle::of_pointer(umem), UmemId::new(umem.as_ref().umem_id)))
        }
    }

    fn alloc_uar(&self, kind: UarKind) -> Answer<(Handle, UarPage, NonNull<u8>)> {
        let flags = match kind {
            UarKind::BlueFlame => UAR_ALLOC_TYPE_BF,
            UarKind::Dedicated => UAR_ALLOC_TYPE_NC_DEDICATED,
            UarKind::Shared => UAR_ALLOC_TYPE_NC,
        };
        // SAFETY: a pointer that is not null is a live UAR. Only fields that every release has are read.
        unsafe {
            let uar = made(self.symbols.mlx5dv_devx_alloc_uar(self.context, flags)?)?;
            let (page, register) = ((*uar.as_ptr()).page_id, (*uar.as_ptr()).reg_addr);
            let place = made(register.cast()).and_then(|register| Ok((UarPage::new(page)?, register)));
            let (handle, (page, register)) = self.or_release(Kind::Uar, Handle::of_pointer(uar), place)?;
            Ok((handle, page, register))
        }
    }

    fn alloc_pd(&self) -> Answer<(Handle, Pdn)> {
        // SAFETY: a pointer that is not null is a live PD.
        unsafe {
            let pd = made(self.symbols.ibv_alloc_pd(self.context)?)?;
            self.or_release(Kind::Pd, Handle::of_pointer(pd), self.pdn(pd.as_ptr()))
        }
    }

    unsafe fn register_mr(
        &self,
        pd: Handle,
        memory: NonNull<[u8]>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        let (address, iova) = (memory.as_ptr().cast(), memory.addr().get() as u64);
        // SAFETY: the caller vouches for the PD and lends the memory; a pointer that is not null is a live MR.
        unsafe {
            let mr = self.symbols.ibv_reg_mr_iova2(
                pd.pointer(),
                address,
                memory.len(),
                iova,
                access.verbs_flags(),
            )?;
            Ok(keys_of(made(mr)?))
        }
    }

    unsafe fn register_on_demand(
        &self,
        pd: Handle,
        memory: Option<NonNull<[u8]>>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        let (address, len) =
            memory.map_or((std::ptr::null_mut(), usize::MAX), |it| (it.as_ptr().cast(), it.len()));
        let (iova, access) = (<*mut _>::addr(address) as u64, access.on_demand_flags());
        // SAFETY: the caller vouches for the PD and lends the memory; a pointer that is not null is a live MR.
        unsafe {
            Ok(keys_of(made(self.symbols.ibv_reg_mr_iova2(pd.pointer(), address, len, iova, access)?)?))
        }
    }

    unsafe fn prefetch(
        &self,
        pd: Handle,
        key: MemoryKey,
        address: u64,
        len: u32,
        is_for_writes: bool,
    ) -> Answer {
        let mut range = sys::ibv_sge { addr: address, length: len, lkey: key.get() };
        let advice = if is_for_writes {
            sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE
        } else {
            sys::IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH
        };
        let wait = sys::IB_UVERBS_ADVISE_MR_FLAG_FLUSH;
        // SAFETY: the caller vouches for the PD, and the call changes no byte.
        status(unsafe {
            extended_op!(self.context, advise_mr)?(pd.pointer(), advice, wait, &raw mut range, 1)
        })
    }

    unsafe fn register_dma_buf(
        &self,
        pd: Handle,
        range: DmaBufRange<'_>,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        let (DmaBufRange { file, offset, len }, access) = (range, access.verbs_flags().cast_signed());
        // SAFETY: the caller vouches for the PD, and a pointer that is not null is a live MR.
        unsafe {
            let mr =
                self.symbols.ibv_reg_dmabuf_mr(pd.pointer(), offset, len, 0, file.as_raw_fd(), access)?;
            Ok(keys_of(made(mr)?))
        }
    }

    fn register_dma_buf_umem(&self, range: DmaBufRange<'_>, access: Access) -> Answer<(Handle, UmemId)> {
        let mut input = sys::mlx5dv_devx_umem_in {
            // With a dma-buf, this is an offset.
            addr: std::ptr::without_provenance_mut(range.offset as usize),
            size: range.len,
            access: access.verbs_flags(),
            pgsz_bitmap: rustix::param::page_size() as u64,
            comp_mask: sys::MLX5DV_UMEM_MASK_DMABUF.into(),
            dmabuf_fd: range.file.as_raw_fd(),
        };
        // SAFETY: the structure is the header's, and a pointer that is not null is a live UMEM.
        unsafe {
            let umem = made(self.symbols.mlx5dv_devx_umem_reg_ex(self.context, &raw mut input)?)?;
            Ok((Handle::of_pointer(umem), UmemId::new(umem.as_ref().umem_id)))
        }
    }

    unsafe fn resolve(&self, pd: Handle, route: &Route) -> Answer<AddressVector> {
        const { assert!(size_of::<AddressVector>() == size_of::<sys::mlx5_wqe_av>()) };
        let mut attributes = address_attributes(route);
        // SAFETY: the caller vouches for the PD. The vector lies in the handle, and is copied before that goes.
        unsafe {
            let ah = made(self.symbols.ibv_create_ah(pd.pointer(), &raw mut attributes)?)?.as_ptr();
            let view = direct_view!(self.symbols, ah, MLX5DV_OBJ_AH, mlx5dv_ah, ah);
            let vector = view.and_then(|view| made(view.av)).map(|av| av.cast::<AddressVector>().read());
            status(self.symbols.ibv_destroy_ah(ah)?).and(vector)
        }
    }

    fn alloc_dm(&self, len: usize, log_alignment: u32) -> Answer<(Handle, NonNull<u8>)> {
        let mut attributes =
            sys::ibv_alloc_dm_attr { length: len, log_align_req: log_alignment, comp_mask: 0 };
        // SAFETY: the structure is the header's, and a pointer that is not null is live device memory.
        unsafe {
            let dm = made(extended_op!(self.context, alloc_dm)?(self.context, &raw mut attributes))?;
            let view = direct_view!(self.symbols, dm, MLX5DV_OBJ_DM, mlx5dv_dm, dm.as_ptr());
            let data = view.and_then(|view| made(view.buf.cast()));
            self.or_release(Kind::DeviceMemory, Handle::of_pointer(dm), data)
        }
    }

    unsafe fn register_dm(
        &self,
        pd: Handle,
        dm: Handle,
        len: usize,
        access: Access,
    ) -> Answer<(Handle, Keys)> {
        // SAFETY: the caller vouches for both handles, and a pointer that is not null is a live MR.
        unsafe {
            let register = extended_op!(self.context, reg_dm_mr)?;
            Ok(keys_of(made(register(pd.pointer(), dm.pointer(), 0, len, access.zero_based_flags()))?))
        }
    }

    unsafe fn map_op(&self, dm: Handle, len: usize, op: MemicOp) -> Answer<OpWindow> {
        // SAFETY: the caller vouches for the memory and its length, and each call makes a mapping of its own.
        unsafe {
            let address = made(self.symbols.mlx5dv_dm_map_op_addr(dm.pointer(), op.number())?)?;
            Ok(OpWindow(Mapping::Kernel(OpMapping::new(address.cast(), len))))
        }
    }

    unsafe fn export_dm(&self, dm: Handle) -> Answer<Export> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.export(dm) }
    }

    fn create_event_channel(&self) -> Answer<Box<dyn EventChannel>> {
        Ok(Box::new(Channel::new(self)?))
    }

    unsafe fn create_flow(
        &self,
        priority: u8,
        mask: &FteMatchSetLyr24,
        value: &FteMatchSetLyr24,
        actions: RuleActions,
    ) -> Answer<Handle> {
        // SAFETY: the caller vouches for the objects.
        unsafe { self.create_rule(priority, mask, value, actions) }
    }

    unsafe fn release(&self, kind: Kind, handle: Handle) -> Answer {
        let symbols = self.symbols;
        // SAFETY: the caller vouches for the handle and its kind.
        status(unsafe {
            match kind {
                Kind::Object => symbols.mlx5dv_devx_obj_destroy(handle.pointer())?,
                Kind::Umem => symbols.mlx5dv_devx_umem_dereg(handle.pointer())?,
                Kind::Uar => return symbols.mlx5dv_devx_free_uar(handle.pointer()),
                Kind::Pd => symbols.ibv_dealloc_pd(handle.pointer())?,
                Kind::Flow => return self.destroy_rule(handle),
                Kind::Mr => symbols.ibv_dereg_mr(handle.pointer())?,
                Kind::DeviceMemory => extended_op!(self.context, free_dm)?(handle.pointer()),
                Kind::ImportedMemory => return symbols.ibv_unimport_dm(handle.pointer()),
            }
        })
    }
}
