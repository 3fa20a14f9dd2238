//! What the adapter advertises of its transports.

use prm_layouts::FieldError;
use prm_layouts::ifc::{AtomicCaps, CmdHcaCap, CmdHcaCap2, OdpCap, OdpPerTransportServiceCap, OdpSchemeCap};
use prm_layouts::values::{AtomicMode, atomic_operation};

use crate::config::{Config, Odp};
use crate::description::Description;
use crate::device::limits::{
    LOG_MAX_COPY, LOG_MAX_MESSAGE, LOG_MAX_READS, LOG_MAX_RING, MAX_DC_WQE, MAX_GROUP_MEMBERS,
    MAX_RECEIVE_WQE, MAX_SEND_WQE,
};
use crate::device::objects::Kind;

/// The atomic operands of DC, or else of the other transports. Bit n stands for 2^n bytes.
pub(super) fn atomic_sizes(adapter: &Description, is_dc: bool) -> u16 {
    if is_dc { adapter.atomic.atomic_size_dc() } else { adapter.atomic.atomic_size_qp() }
}

/// The mode for the widest of `sizes`, whose logarithm is its number.
pub(super) fn widest_atomic_mode(sizes: u16) -> AtomicMode {
    sizes.checked_ilog2().map_or(AtomicMode::NONE, |log| AtomicMode(log as u8).max(AtomicMode::UP_TO_8B))
}

/// What the driver has chosen with SET_HCA_CAP.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Modes {
    /// Whether 8-byte atomic replies are stored in the host's byte order.
    pub(crate) host_order_atomics: bool,
    /// Whether page faults are those of the memory scheme.
    pub(crate) memory_page_faults: bool,
}

pub(crate) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    page.set_pg(config.odp() != Odp::Off);
    page.set_sctr_data_cqe(true).set_dc_req_scat_data_cqe(true);
    page.set_rc(true).set_uc(true).set_ud(true).set_xrc(true).set_dct(true);
    page.set_atomic(true).set_log_max_msg(LOG_MAX_MESSAGE)?.set_log_max_xrcd(Kind::XrcDomain.log_max())?;
    page.set_log_max_mcg(Kind::Attachment.log_max())
        .set_max_qp_mcg(MAX_GROUP_MEMBERS as u32)?
        .set_block_lb_mc(true);
    page.set_log_max_qp(Kind::Qp.log_max())?.set_log_max_qp_sz(LOG_MAX_RING);
    page.set_log_max_ra_req_qp(LOG_MAX_READS)?.set_log_max_ra_res_qp(LOG_MAX_READS)?;
    page.set_log_max_ra_req_dc(LOG_MAX_READS)?.set_log_max_ra_res_dc(LOG_MAX_READS)?;
    page.set_max_wqe_sz_sq(MAX_SEND_WQE as u16).set_max_wqe_sz_sq_dc(MAX_DC_WQE as u16);
    page.set_max_wqe_sz_rq(MAX_RECEIVE_WQE as u16);
    page.set_log_max_srq(Kind::Rmp.log_max())?.set_log_max_rmp(Kind::Rmp.log_max())?;
    page.set_log_max_srq_sz(LOG_MAX_RING).set_log_max_wq_sz(LOG_MAX_RING)?.set_basic_cyclic_rcv_wqe(true);
    page.set_cd(true).set_rts2rts_qp_udp_sport(true).set_drain_sigerr(true);
    page.set_dma_mmo_qp(true).set_log_dma_mmo_max_size(LOG_MAX_COPY)?;
    Ok(())
}

pub(crate) fn advertise_more(page: &mut CmdHcaCap2) -> Result<(), FieldError> {
    page.set_send_dbr_mode_no_dbr_ext(true).set_log_max_send_dbr_less_qp_sq(Kind::Qp.log_max()).map(drop)
}

pub(crate) fn atomics(config: &Config) -> AtomicCaps {
    use atomic_operation::{COMPARE_SWAP, FETCH_ADD, MASKED_COMPARE_SWAP, MASKED_FETCH_ADD};
    let mut page = AtomicCaps::default();
    page.set_atomic_operations(COMPARE_SWAP | FETCH_ADD | MASKED_COMPARE_SWAP | MASKED_FETCH_ADD);
    // Bit n stands for operands of 2^n bytes.
    let sizes = (2 << AtomicMode::UP_TO_32B.0) - size_of::<u32>() as u16;
    page.set_atomic_size_qp(sizes).set_atomic_size_dc(sizes);
    page.set_supported_atomic_req_8B_endianness_mode_1(config.host_order_atomics);
    page
}

/// A responder can hold its peer back only on a reliable transport. So UD can wait only to send, and UC never.
pub(crate) fn paging(config: &Config) -> OdpCap {
    let mut all = OdpPerTransportServiceCap::default();
    all.set_send(true)
        .set_receive(true)
        .set_srq_receive(true)
        .set_write(true)
        .set_read(true)
        .set_atomic(true);
    let mut scheme = OdpSchemeCap::default();
    (*scheme.rc_odp_caps_mut(), *scheme.xrc_odp_caps_mut(), *scheme.dc_odp_caps_mut()) = (all, all, all);
    scheme.ud_odp_caps_mut().set_send(true);
    let mut page = OdpCap::default();
    *page.transport_page_fault_scheme_cap_mut() = scheme;
    if config.odp() == Odp::Memory {
        *page.set_mem_page_fault(true).memory_page_fault_scheme_cap_mut() = *scheme.set_page_prefetch(true);
    }
    page
}
