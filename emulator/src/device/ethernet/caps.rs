//! What the adapter advertises of raw Ethernet.

use std::ops::RangeInclusive;

use prm_layouts::FieldError;
use prm_layouts::ifc::{CmdHcaCap, FlowTableNicCap, PerProtocolNetworkingOffloadCaps};
use prm_layouts::values::InlineDemand;
use prm_layouts::wqe::UNIT;

use super::flow_tables::{self, LOG_MAX_COUNTERS, LOG_MAX_DESTINATIONS, MAX_LEVEL, counters};
use super::interfaces::LOG_MAX_TABLE_SIZE;
use crate::config::Config;
use crate::device::limits::MAX_RECEIVE_WQE;
use crate::device::objects::Kind;
use crate::device::platform::timestamp_support;
use crate::device::queues::cq::MAX_COMPRESSED;

pub(super) const LOG_MAX_SEGMENTED: u8 = 18;
pub(super) const LOG_STRIDE_BYTES: RangeInclusive<u8> = 6..=13;
pub(super) const MIN_LOG_STRIDES: u8 = 3;
/// The same without `ext_stride_num_range`: Linux's `MLX5_MIN_SINGLE_WQE_LOG_NUM_STRIDES`.
pub(super) const MIN_LOG_STRIDES_BASIC: u8 = 9;

pub(crate) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    page.set_eth_net_offloads(true).set_nic_flow_table(true).set_end_pad(true);
    page.set_disable_local_lb_uc(true).set_disable_local_lb_mc(true).set_modify_rq_counter_set_id(true);
    page.set_log_max_rq(Kind::Rq.log_max())?.set_log_max_tis(Kind::Tis.log_max())?;
    page.set_log_max_tir(Kind::Tir.log_max())?.set_log_max_tis_per_sq(0)?;
    page.set_log_max_rqt(Kind::Rqt.log_max())?.set_log_max_rqt_size(LOG_MAX_TABLE_SIZE)?;
    page.set_max_flow_counter_15_0(Kind::FlowCounter.capacity() as u16)
        .set_log_max_flow_counter_bulk(counters::LOG_MAX_QUERY);
    page.set_sq_ts_format(timestamp_support(config))?.set_rq_ts_format(timestamp_support(config))?;
    page.set_striding_rq(true).set_ext_stride_num_range(true);
    // These are the sizes of a WQE, and say nothing of a striding queue's buffers.
    page.set_log_min_stride_sz_rq(UNIT.ilog2() as u8)?
        .set_log_max_stride_sz_rq(MAX_RECEIVE_WQE.ilog2() as u8)?;
    page.set_cqe_compression(true).set_mini_cqe_resp_stride_index(true);
    page.set_cqe_compression_max_num(MAX_COMPRESSED as u16);
    page.set_enhanced_cqe_compression(true);
    Ok(())
}

pub(crate) fn offloads(config: &Config) -> Result<PerProtocolNetworkingOffloadCaps, FieldError> {
    let mut page = PerProtocolNetworkingOffloadCaps::default();
    page.set_csum_cap(true).set_vlan_cap(true).set_scatter_fcs(true).set_self_lb_en_modifiable(true);
    page.set_max_lso_cap(LOG_MAX_SEGMENTED)?;
    page.set_rss_ind_tbl_cap(LOG_MAX_TABLE_SIZE)?.set_reg_umr_sq(true);
    page.set_wqe_inline_mode(config.inline)?;
    let can_pack = config.inline == InlineDemand::NONE;
    // DPDK uses the enhanced form only where there is the older one too.
    page.set_multi_pkt_send_wqe(can_pack.into())?.set_enhanced_multi_pkt_send_wqe(can_pack);
    Ok(page)
}

pub(crate) fn flow_tables() -> Result<FlowTableNicCap, FieldError> {
    let mut page = FlowTableNicCap::default();
    page.set_nic_rx_multi_path_tirs(true).set_nic_rx_multi_path_tirs_fts(true);
    let receive = page.flow_table_properties_nic_receive_mut();
    receive.set_ft_support(true).set_flow_modify_en(true).set_modify_root(true).set_flow_table_modify(true);
    receive.set_identified_miss_table_mode(true).set_reset_root_to_default(true).set_max_ft_level(MAX_LEVEL);
    receive
        .set_log_max_ft_size(flow_tables::LOG_MAX_TABLE_SIZE)?
        .set_log_max_ft_num(Kind::FlowTable.log_max());
    receive.set_log_max_flow(Kind::FlowEntry.log_max()).set_log_max_destination(LOG_MAX_DESTINATIONS);
    receive.set_flow_counter(true).set_log_max_flow_counter(LOG_MAX_COUNTERS);

    let fields = receive.ft_field_support_mut();
    fields.set_outer_dmac(true).set_outer_smac(true).set_outer_ether_type(true);
    fields.set_outer_first_prio(true).set_outer_first_cfi(true).set_outer_first_vid(true);
    fields.set_outer_ip_version(true).set_outer_sip(true).set_outer_dip(true).set_outer_ip_protocol(true);
    fields.set_outer_frag(true).set_outer_ipv4_ttl(true).set_outer_ip_dscp(true).set_outer_ip_ecn(true);
    fields.set_outer_udp_sport(true).set_outer_udp_dport(true);
    fields.set_outer_tcp_sport(true).set_outer_tcp_dport(true).set_outer_tcp_flags(true);
    *receive.ft_field_bitmask_support_mut() = *receive.ft_field_support();
    Ok(page)
}
