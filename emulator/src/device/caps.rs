//! The capability pages. A feature's bit is set only if the feature is modelled.

use std::collections::BTreeMap;

use prm_layouts::ifc::{AtomicCaps, CmdHcaCap, GeneralObjOutCmdHdr, QueryHcaCapIn, RoceCap, SetHcaCapIn};
use prm_layouts::values::{CapType, atomic_operation};
use prm_layouts::{FieldError, Layout};
use zerocopy::IntoBytes;

use super::command::Command;
use super::limits::*;
use super::memory::{self, memic};
use super::objects::Kind;
use super::queues::{self, events};
use super::{Device, bar, ethernet, function, port};
use crate::config::{Config, Devx, LinkLayer, UserEvents};
use crate::identity::Identity;
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::roce;

refusals! {
    NO_SUCH_PAGE = 0x0201, BAD_PARAM, "the adapter has no capability page of this type; check its gate first";
    OTHER_FUNCTION = 0x0202, BAD_PARAM, "the adapter has no other function";
    READ_ONLY_PAGE = 0x0203, BAD_PARAM, "this capability page cannot be set";
    BEYOND_MAXIMUM = 0x0204, BAD_PARAM, "a capability was set beyond its maximum";
}

/// `atomic_req_8B_endianness_mode` for replies in the host's byte order.
pub(crate) const HOST_ORDER_REPLIES: u8 = 1;
/// Bit n stands for operands of 2^n bytes.
const ATOMIC_SIZES: u16 = 1 << 2 | 1 << 3;

#[derive(Clone, Debug)]
pub(crate) struct Caps {
    /// The maximum values.
    pages: BTreeMap<CapType, Vec<u8>>,
    /// What the driver has set.
    current: BTreeMap<CapType, Vec<u8>>,
    pub(crate) host_order_atomics: bool,
}

impl Caps {
    pub(super) fn new(config: &Config, identity: &Identity) -> Result<Self, FieldError> {
        let mut caps = Self { pages: BTreeMap::new(), current: BTreeMap::new(), host_order_atomics: false };
        caps.add(CapType::GENERAL, &general(config, identity)?);
        caps.add(CapType::ATOMIC, &atomic(config));
        caps.add(CapType::DEVICE_MEM, &memic::caps(config)?);
        if config.events != UserEvents::Legacy {
            caps.add(CapType::DEVICE_EVENT, &events::caps(config));
        }
        if config.link_layer == LinkLayer::Ethernet {
            if config.roce {
                caps.add(CapType::ROCE, &roce()?);
            }
            caps.add(CapType::ETHERNET_OFFLOADS, &ethernet::caps::offloads(config)?);
            caps.add(CapType::FLOW_TABLE, &ethernet::caps::flow_tables()?);
        }
        Ok(caps)
    }

    pub(crate) fn add(&mut self, kind: CapType, page: &impl Layout) {
        self.pages.insert(kind, page.as_bytes().to_vec());
    }

    pub(super) fn at_power_on(&self) -> Self {
        Self { pages: self.pages.clone(), current: BTreeMap::new(), host_order_atomics: false }
    }

    fn page(&self, kind: CapType, current: bool) -> Outcome<&[u8]> {
        let set = self.current.get(&kind).filter(|_| current);
        set.or(self.pages.get(&kind)).map(Vec::as_slice).ok_or(NO_SUCH_PAGE)
    }

    fn maximum<T: Layout>(&self, kind: CapType) -> Outcome<T> {
        T::read_from_bytes(self.page(kind, false)?).map_err(|_| NO_SUCH_PAGE)
    }
}

fn general(config: &Config, identity: &Identity) -> Result<CmdHcaCap, FieldError> {
    let ethernet = config.link_layer == LinkLayer::Ethernet;
    let mut page = CmdHcaCap::default();
    // Ports
    page.set_num_ports(1).set_port_type(ethernet.into())?.set_local_ca_ack_delay(16)?;
    page.set_roce(ethernet && config.roce);
    page.set_device_frequency_khz(identity.clock_khz).set_device_frequency_mhz(identity.clock_khz / 1000);
    // Contexts and doorbells
    if config.devx != Devx::Absent {
        page.set_log_max_uctx(Kind::Uctx.log_max())?;
    }
    page.set_log_pg_sz(bar::UAR_SIZE.ilog2() as u8);
    page.set_uar_sz((bar::MEMIC >> 20).ilog2() as u8)?;
    page.set_bf(config.blueflame).set_log_bf_reg_size(LOG_BLUEFLAME_REGISTER)?;
    memory::advertise(&mut page, config)?;
    queues::advertise(&mut page, config)?;
    page.set_sctr_data_cqe(true).set_dc_req_scat_data_cqe(true);
    // Transports
    page.set_rc(true).set_ud(true).set_dct(true).set_atomic(true).set_log_max_msg(LOG_MAX_MESSAGE)?;
    page.set_log_max_qp(Kind::Qp.log_max())?.set_log_max_qp_sz(LOG_MAX_RING);
    page.set_log_max_ra_req_qp(LOG_MAX_READS)?.set_log_max_ra_res_qp(LOG_MAX_READS)?;
    page.set_log_max_ra_req_dc(LOG_MAX_READS)?.set_log_max_ra_res_dc(LOG_MAX_READS)?;
    page.set_max_wqe_sz_sq(MAX_SEND_WQE as u16).set_max_wqe_sz_sq_dc(MAX_DC_WQE as u16);
    page.set_max_wqe_sz_rq(MAX_RECEIVE_WQE as u16);
    page.set_log_max_srq(Kind::Rmp.log_max())?.set_log_max_rmp(Kind::Rmp.log_max())?;
    page.set_log_max_srq_sz(LOG_MAX_RING).set_log_max_wq_sz(LOG_MAX_RING)?.set_basic_cyclic_rcv_wqe(true);
    function::add_to_general(&mut page, config)?;
    if ethernet {
        ethernet::caps::add_to_general(&mut page, config)?;
    }
    Ok(page)
}

fn atomic(config: &Config) -> AtomicCaps {
    use atomic_operation::{COMPARE_SWAP, FETCH_ADD, MASKED_COMPARE_SWAP, MASKED_FETCH_ADD};
    let mut page = AtomicCaps::default();
    page.set_atomic_operations(COMPARE_SWAP | FETCH_ADD | MASKED_COMPARE_SWAP | MASKED_FETCH_ADD);
    page.set_atomic_size_qp(ATOMIC_SIZES).set_atomic_size_dc(ATOMIC_SIZES);
    page.set_supported_atomic_req_8B_endianness_mode_1(config.host_order_atomics);
    page
}

fn roce() -> Result<RoceCap, FieldError> {
    const V1_AND_V2: u8 = 0b101;
    const GRH_IPV4_AND_IPV6: u8 = 0b111;
    let mut page = RoceCap::default();
    page.set_roce_version(V1_AND_V2).set_l3_type(GRH_IPV4_AND_IPV6)?;
    page.set_roce_address_table_size(port::GID_TABLE_SIZE as u16).set_r_roce_dest_udp_port(roce::UDP_PORT);
    page.set_sw_r_roce_src_udp_port(true);
    page.set_r_roce_min_src_udp_port(port::MIN_UDP_SOURCE_PORT).set_r_roce_max_src_udp_port(u16::MAX);
    page.set_fl_rc_qp_when_roce_enabled(true).set_fl_rc_qp_when_roce_disabled(true);
    Ok(page)
}

impl Device {
    pub(super) fn query_hca_cap(&mut self, command: &mut Command) -> Outcome {
        require(!command.input::<QueryHcaCapIn>()?.other_function(), OTHER_FUNCTION)?;
        let (kind, current) = CapType::from_op_mod(command.op_mod);
        let page = self.caps.page(kind, current)?;
        // rdma-core's tests ask real firmware for just the start of a page.
        let reply = &mut command.output_bytes()[GeneralObjOutCmdHdr::SIZE..];
        reply.iter_mut().zip(page).for_each(|(to, from)| *to = *from);
        Ok(())
    }

    /// Takes the few fields that a driver may choose, and leaves the rest as they are.
    pub(super) fn set_hca_cap(&mut self, command: &mut Command) -> Outcome {
        command.require_kernel()?;
        let input = command.input::<SetHcaCapIn>()?;
        require(!input.other_function(), OTHER_FUNCTION)?;
        let (kind, _) = CapType::from_op_mod(command.op_mod);
        let page = match kind {
            CapType::GENERAL => {
                let (wanted, mut page) =
                    (input.capability().cmd_hca_cap(), self.caps.maximum::<CmdHcaCap>(kind)?);
                require(wanted.log_max_qp() <= page.log_max_qp() && !wanted.uar_4k(), BEYOND_MAXIMUM)?;
                page.set_pkey_table_size(wanted.pkey_table_size())
                    .set_log_uar_page_sz(wanted.log_uar_page_sz());
                page.as_bytes().to_vec()
            }
            CapType::ATOMIC => {
                let mode = input.capability().atomic_caps().atomic_req_8B_endianness_mode();
                require(
                    mode == 0 || mode == HOST_ORDER_REPLIES && self.config.host_order_atomics,
                    BEYOND_MAXIMUM,
                )?;
                self.caps.host_order_atomics = mode == HOST_ORDER_REPLIES;
                self.caps
                    .maximum::<AtomicCaps>(kind)?
                    .set_atomic_req_8B_endianness_mode(mode)?
                    .as_bytes()
                    .to_vec()
            }
            _ => return Err(READ_ONLY_PAGE),
        };
        self.caps.current.insert(kind, page);
        Ok(())
    }
}
