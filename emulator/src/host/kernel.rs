//! The driver's own state, and its way of sending commands.

use std::collections::HashMap;

use prm_layouts::Layout;
use prm_layouts::ids::Pdn;
use prm_layouts::ifc::{
    AllocPdOut, CmdHcaCap, CreateUctxIn, DeallocPdIn, GeneralObjInCmdHdr, GeneralObjOutCmdHdr, QueryHcaCapIn,
    QueryHcaCapOut, SetHcaCapIn,
};
use prm_layouts::values::{CapType, Opcode, Status};
use zerocopy::{FromBytes, IntoBytes};

use super::bus::ProcessBus;
use super::context::{Handle, Resource};
use super::device_memory::DeviceMemories;
use super::doorbells::Pages;
use super::errno::{self, Errno, Result};
use super::events::Events;
use super::flows::Flows;
use super::on_demand::Paging;
use crate::device::objects::KERNEL_UID;
use crate::device::{Clock, Device, Progress, caps};
use crate::{Config, StartError};

pub(super) struct Kernel {
    pub(super) device: Device,
    /// What each handle stands for, and which context owns it.
    pub(super) resources: HashMap<Handle, (Handle, Resource)>,
    pub(super) pages: Pages,
    pub(super) events: Events,
    pub(super) flows: Flows,
    pub(super) paging: Paging,
    /// How many contexts are open.
    pub(super) contexts: usize,
    pub(super) memories: DeviceMemories,
    /// Lets contexts without DevX query capabilities.
    pub(super) query_uid: Option<u16>,
    /// The general capabilities, as they were at boot.
    pub(super) general: CmdHcaCap,
    pub(super) counter_set: u8,
    /// The address of each membership of the interface.
    pub(super) multicast_macs: Vec<[u8; 6]>,
    last_handle: u64,
}

impl Kernel {
    pub(super) fn boot(config: &Config, clock: Clock) -> std::result::Result<Self, StartError> {
        let mut kernel = Self {
            device: Device::new(config, Box::new(ProcessBus::default()), clock)?,
            resources: HashMap::new(),
            pages: Pages::default(),
            events: Events::default(),
            flows: Flows::default(),
            paging: Paging::default(),
            contexts: 0,
            memories: DeviceMemories::default(),
            query_uid: None,
            general: CmdHcaCap::default(),
            counter_set: 0,
            multicast_macs: Vec::new(),
            last_handle: 0,
        };
        // Faults are counted from the first thing that the user does.
        kernel.device.injector.set(&[]);
        kernel.probe().map_err(|errno| match kernel.device.history().pop() {
            Some(refusal) if config.recorded.is_some() && !refusal.ends_with("OK") => {
                StartError::TooLimited { refusal }
            }
            _ => StartError::Host(errno.into()),
        })?;
        kernel.device.injector.set(&config.faults);
        Ok(kernel)
    }

    fn probe(&mut self) -> Result {
        self.general = *self.capabilities(CapType::GENERAL, true)?.capability().cmd_hca_cap();
        if self.device.adapter.atomic.supported_atomic_req_8B_endianness_mode_1()
            && cfg!(target_endian = "little")
        {
            let mut input = SetHcaCapIn::default();
            input.set_opcode(Opcode::SET_HCA_CAP).set_op_mod(CapType::ATOMIC.op_mod(false));
            input
                .capability_mut()
                .atomic_caps_mut()
                .set_atomic_req_8B_endianness_mode(caps::HOST_ORDER_REPLIES)?;
            self.run(KERNEL_UID, input.as_mut_bytes())?;
        }
        self.choose_paging_scheme()?;
        self.query_uid = self.create_user_context().ok();
        self.create_event_queue()?;
        self.allocate_counter_set()?;
        self.bring_interface_up()
    }

    /// A page's current values, or else its maxima.
    pub(super) fn capabilities(&mut self, page: CapType, is_current: bool) -> Result<QueryHcaCapOut> {
        let mut input = QueryHcaCapIn::default();
        input.set_opcode(Opcode::QUERY_HCA_CAP).set_op_mod(page.op_mod(is_current));
        self.query(KERNEL_UID, input.as_mut_bytes())
    }

    /// The major and minor version of the Linux that it plays.
    pub(super) fn version(&self) -> (u16, u16) {
        self.device.config.host.kernel
    }

    pub(super) fn create_user_context(&mut self) -> Result<u16> {
        let mut input = CreateUctxIn::default();
        Ok(self.create(KERNEL_UID, input.set_opcode(Opcode::CREATE_UCTX).as_mut_bytes())? as u16)
    }

    pub(super) fn bus(&mut self) -> Result<&mut ProcessBus> {
        self.device.bus_mut().ok_or(Errno::EIO)
    }

    pub(super) fn new_handle(&mut self) -> Handle {
        self.last_handle += 1;
        Handle::from_raw(self.last_handle)
    }

    /// Gives the adapter one turn.
    pub(super) fn turn(&mut self) -> Progress {
        let rung = self.take_doorbells();
        let mut progress = self.device.run();
        self.dispatch_events();
        progress.busy |= rung;
        progress
    }

    /// Runs a command on behalf of `uid`, and gives its status.
    pub(super) fn execute(&mut self, uid: u16, input: &mut [u8], output: &mut [u8]) -> Result<Status> {
        let header = GeneralObjInCmdHdr::mut_from_prefix(input).map_err(|_| Errno::EINVAL)?.0.set_uid(uid);
        // On PCIe a command cannot overtake an earlier doorbell. These two touch no queue, and with a search of all
        // pages for each, their time would grow as the square of the count.
        if !matches!(header.opcode(), Opcode::ALLOC_UAR | Opcode::DEALLOC_UAR) {
            self.take_doorbells();
        }
        self.device.execute(input, output);
        self.dispatch_events();
        Ok(GeneralObjOutCmdHdr::ref_from_prefix(output).map_err(|_| Errno::EINVAL)?.0.status())
    }

    /// Runs one of the kernel's own commands, whose refusals become error numbers.
    pub(super) fn query<Reply: Layout>(&mut self, uid: u16, input: &mut [u8]) -> Result<Reply> {
        let mut reply = Reply::default();
        match self.execute(uid, input, reply.as_mut_bytes())? {
            Status::OK => Ok(reply),
            status => Err(errno::from_status(status)),
        }
    }

    pub(super) fn run(&mut self, uid: u16, input: &mut [u8]) -> Result {
        self.query::<GeneralObjOutCmdHdr>(uid, input).map(drop)
    }

    /// Gives the new object's number, which every reply has where ALLOC_PD's does.
    pub(super) fn create(&mut self, uid: u16, input: &mut [u8]) -> Result<u32> {
        Ok(self.query::<AllocPdOut>(uid, input)?.pd().get())
    }

    /// Makes an object whose command is nothing but an opcode.
    pub(super) fn allocate(&mut self, uid: u16, opcode: Opcode) -> Result<u32> {
        self.create(uid, GeneralObjInCmdHdr::default().set_opcode(opcode).as_mut_bytes())
    }

    /// Runs a command that is nothing but an opcode and an object's number.
    pub(super) fn run_on(&mut self, uid: u16, opcode: Opcode, number: u32) -> Result {
        self.run(uid, DeallocPdIn::default().set_opcode(opcode).set_pd(Pdn::new(number)?).as_mut_bytes())
    }
}

/// A command followed by the bus addresses of the pages that hold `length` bytes at `address`, with `flags`.
pub(super) fn with_pages(
    command: &impl Layout,
    address: u64,
    length: usize,
    log_page: u8,
    flags: u64,
) -> Vec<u8> {
    let mut bytes = command.as_bytes().to_vec();
    let first = address >> log_page;
    let pages = (first..first + page_count(address, length, log_page)).map(|page| page << log_page | flags);
    bytes.extend(pages.flat_map(u64::to_be_bytes));
    bytes
}

pub(super) fn page_count(address: u64, length: usize, log_page: u8) -> u64 {
    (address + length as u64).div_ceil(1 << log_page) - (address >> log_page)
}
