//! The capability pages. Each subject fills in its own bits, and sets one only if the feature is modelled.

use std::collections::BTreeMap;

use prm_layouts::ifc::{
    AtomicCaps, CmdHcaCap, CmdHcaCap2, GeneralObjOutCmdHdr, OdpCap, QueryHcaCapIn, SetHcaCapIn,
};
use prm_layouts::values::CapType;
use prm_layouts::{FieldError, Layout};
use zerocopy::IntoBytes;

use super::command::Command;
use super::memory::{self, memic};
use super::queues::{self, events};
use super::transport::caps::Modes;
use super::{doorbell, ethernet, function, port, transport};
use crate::config::{Config, LinkLayer, Odp, UserEvents};
use crate::identity::Identity;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NO_SUCH_PAGE = 0x0201, BAD_PARAM, "the adapter has no capability page of this type; check its gate first";
    OTHER_FUNCTION = 0x0202, BAD_PARAM, "the adapter has no other function";
    READ_ONLY_PAGE = 0x0203, BAD_PARAM, "this capability page cannot be set";
    BEYOND_MAXIMUM = 0x0204, BAD_PARAM, "a capability was set beyond its maximum";
}

/// `atomic_req_8B_endianness_mode` for replies in the host's byte order.
pub(crate) const HOST_ORDER_REPLIES: u8 = 1;

#[derive(Clone, Debug)]
pub(super) struct Caps {
    /// The maximum values.
    pages: BTreeMap<CapType, Vec<u8>>,
    /// The current values of those pages that do not start at their maximum.
    at_power_on: BTreeMap<CapType, Vec<u8>>,
    /// What the driver has set.
    current: BTreeMap<CapType, Vec<u8>>,
    modes: Modes,
}

impl Caps {
    pub(super) fn new(config: &Config, identity: &Identity) -> Result<Self, FieldError> {
        let mut caps = Self {
            pages: BTreeMap::new(),
            at_power_on: BTreeMap::new(),
            current: BTreeMap::new(),
            modes: Modes::default(),
        };
        caps.add(CapType::GENERAL, &general(config, identity)?);
        caps.add(CapType::GENERAL_2, &second_general(config)?);
        caps.add(CapType::ATOMIC, &transport::caps::atomics(config));
        caps.add(CapType::DEVICE_MEM, &memic::caps(config)?);
        if config.odp() != Odp::Off {
            let maximum = transport::caps::paging(config);
            caps.add(CapType::ODP, &maximum);
            // The memory scheme is off until the driver turns it on.
            caps.at_power_on
                .insert(CapType::ODP, maximum.clone().set_mem_page_fault(false).as_bytes().to_vec());
        }
        if config.events != UserEvents::Legacy {
            caps.add(CapType::DEVICE_EVENT, &events::caps(config));
        }
        if config.link_layer == LinkLayer::Ethernet {
            if config.roce {
                caps.add(CapType::ROCE, &port::roce_caps(config)?);
            }
            caps.add(CapType::ETHERNET_OFFLOADS, &ethernet::caps::offloads(config)?);
            caps.add(CapType::FLOW_TABLE, &ethernet::caps::flow_tables()?);
        }
        Ok(caps)
    }

    fn add(&mut self, kind: CapType, page: &impl Layout) {
        self.pages.insert(kind, page.as_bytes().to_vec());
    }

    pub(super) fn at_power_on(&self) -> Self {
        Self { current: BTreeMap::new(), modes: Modes::default(), ..self.clone() }
    }

    fn page(&self, kind: CapType, current: bool) -> Outcome<&[u8]> {
        let set = self.current.get(&kind).or(self.at_power_on.get(&kind)).filter(|_| current);
        set.or(self.pages.get(&kind)).map(Vec::as_slice).ok_or(NO_SUCH_PAGE)
    }

    fn maximum<T: Layout>(&self, kind: CapType) -> Outcome<T> {
        T::read_from_bytes(self.page(kind, false)?).map_err(|_| NO_SUCH_PAGE)
    }

    pub(super) fn modes(&self) -> Modes {
        self.modes
    }

    pub(super) fn query(&self, command: &mut Command) -> Outcome {
        require(!command.input::<QueryHcaCapIn>()?.other_function(), OTHER_FUNCTION)?;
        let (kind, current) = CapType::from_op_mod(command.op_mod);
        let page = self.page(kind, current)?;
        // rdma-core's tests ask real firmware for just the start of a page.
        let reply = &mut command.output_bytes()[GeneralObjOutCmdHdr::SIZE..];
        reply.iter_mut().zip(page).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    /// Takes the few fields that a driver may choose, and leaves the rest as they are.
    pub(super) fn set(&mut self, command: &mut Command) -> Outcome {
        command.require_kernel()?;
        let input = command.input::<SetHcaCapIn>()?;
        require(!input.other_function(), OTHER_FUNCTION)?;
        let (kind, _) = CapType::from_op_mod(command.op_mod);
        let page = match kind {
            CapType::GENERAL => {
                let (wanted, mut page) = (input.capability().cmd_hca_cap(), self.maximum::<CmdHcaCap>(kind)?);
                require(wanted.log_max_qp() <= page.log_max_qp() && !wanted.uar_4k(), BEYOND_MAXIMUM)?;
                page.set_pkey_table_size(wanted.pkey_table_size())
                    .set_log_uar_page_sz(wanted.log_uar_page_sz());
                page.as_bytes().to_vec()
            }
            CapType::ATOMIC => {
                let mode = input.capability().atomic_caps().atomic_req_8B_endianness_mode();
                let mut page = self.maximum::<AtomicCaps>(kind)?;
                let offered = page.supported_atomic_req_8B_endianness_mode_1();
                require(mode == 0 || mode == HOST_ORDER_REPLIES && offered, BEYOND_MAXIMUM)?;
                self.modes.host_order_atomics = mode == HOST_ORDER_REPLIES;
                page.set_atomic_req_8B_endianness_mode(mode)?.as_bytes().to_vec()
            }
            CapType::ODP => {
                let (wanted, mut page) =
                    (input.capability().odp_cap().mem_page_fault(), self.maximum::<OdpCap>(kind)?);
                require(!wanted || page.mem_page_fault(), BEYOND_MAXIMUM)?;
                self.modes.memory_page_faults = wanted;
                page.set_mem_page_fault(wanted).as_bytes().to_vec()
            }
            _ => return Err(READ_ONLY_PAGE),
        };
        self.current.insert(kind, page);
        Ok(())
    }
}

fn general(config: &Config, identity: &Identity) -> Result<CmdHcaCap, FieldError> {
    let mut page = CmdHcaCap::default();
    page.set_hca_cap_2(true);
    port::advertise(&mut page, config)?;
    doorbell::advertise(&mut page, config)?;
    memory::advertise(&mut page, config)?;
    queues::advertise(&mut page, config)?;
    transport::caps::advertise(&mut page, config)?;
    function::advertise(&mut page, config, identity)?;
    if config.link_layer == LinkLayer::Ethernet {
        ethernet::caps::advertise(&mut page, config)?;
    }
    Ok(page)
}

fn second_general(config: &Config) -> Result<CmdHcaCap2, FieldError> {
    let mut page = CmdHcaCap2::default();
    memory::advertise_more(&mut page)?;
    queues::advertise_more(&mut page)?;
    transport::caps::advertise_more(&mut page, config)?;
    Ok(page)
}
