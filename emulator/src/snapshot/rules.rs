//! How each field of a snapshot is held to what the emulator can do.

use prm_layouts::values::CapType;

use super::DeviationKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// A limit or a feature's bit: the smaller value counts.
    Limit,
    /// The same, but nothing is refused by it. This is the rule of every field that has no other.
    Advice,
    /// The same, but it is zero where its feature is absent.
    AdviceIfStated,
    /// Each bit is a feature.
    Mask,
    /// A set bit takes a feature away.
    Restriction,
    /// The emulator has one value.
    Fixed,
    /// The same, but firmware may leave it zero.
    FixedIfStated,
    /// The emulator goes by any value in this range, and firmware may leave it zero.
    Within(u64, u64),
    /// The driver chooses it, so the snapshot's says nothing of the adapter.
    Setting,
}

/// A field of a structure takes that structure's rule.
const RULES: &[(CapType, Rule, &str)] = &[
    (
        CapType::GENERAL,
        Rule::Limit,
        "hca_cap_2 atomic device_memory pg event_cap roce eth_net_offloads nic_flow_table bf \
         log_max_uctx log_max_umem log_max_pd log_max_mkey log_max_eq log_max_cq log_max_qp log_max_srq log_max_rmp \
         log_max_xrcd log_max_mcg max_qp_mcg max_qp_cnt log_max_transport_domain log_max_tis log_max_sq log_max_rq \
         log_max_rqt log_max_tir max_flow_counter_15_0 log_max_flow_counter_bulk \
         log_max_eq_sz log_max_cq_sz log_max_qp_sz log_max_srq_sz log_max_wq_sz log_max_rqt_size log_max_msg \
         max_wqe_sz_sq max_wqe_sz_sq_dc max_wqe_sz_rq \
         log_max_ra_req_qp log_max_ra_res_qp log_max_ra_req_dc log_max_ra_res_dc \
         log_max_mrw_sz log_max_klm_list_size max_indirection fixed_buffer_size umr_extended_translation_offset \
         sho sig_crc32c sig_block_4048 drain_sigerr \
         rc uc ud xrc dct cd dma_mmo_qp log_dma_mmo_max_size sctr_data_cqe dc_req_scat_data_cqe basic_cyclic_rcv_wqe \
         rts2rts_qp_udp_sport rts2rts_qp_counters_set_id num_lag_ports \
         cq_oi cq_resize cq_moderation cqe_compression enhanced_cqe_compression mini_cqe_resp_stride_index \
         cqe_compression_max_num striding_rq ext_stride_num_range modify_rq_counter_set_id \
         disable_local_lb_uc disable_local_lb_mc log_max_current_uc_list log_max_current_mc_list log_max_vlan_list",
    ),
    (
        CapType::GENERAL,
        Rule::Restriction,
        "repeated_block_disabled umr_indirect_mkey_disabled umr_modify_atomic_disabled \
         umr_modify_entity_size_disabled",
    ),
    (
        CapType::GENERAL,
        Rule::Fixed,
        "num_ports port_type ib_virt local_ca_ack_delay uar_sz log_pg_sz log_bf_reg_size log_min_stride_sz_rq \
         sq_ts_format rq_ts_format pkey_table_size log_uar_page_sz cmdif_checksum",
    ),
    // Any fence will do after a UMR, which is what 1 says; 2 says that none is needed.
    (CapType::GENERAL, Rule::Within(1, 1), "umr_fence"),
    (CapType::GENERAL, Rule::Within(10, 4_000), "device_frequency_mhz"),
    (CapType::GENERAL, Rule::Within(10_000, 4_000_000), "device_frequency_khz"),
    (CapType::GENERAL_2, Rule::Limit, "send_dbr_mode_no_dbr_ext"),
    (CapType::GENERAL_2, Rule::AdviceIfStated, "log_max_send_dbr_less_qp_sq"),
    (
        CapType::GENERAL_2,
        Rule::FixedIfStated,
        "log_min_mkey_entity_size min_mkey_log_entity_size_fixed_buffer",
    ),
    (CapType::ATOMIC, Rule::Limit, "supported_atomic_req_8B_endianness_mode_1"),
    (CapType::ATOMIC, Rule::Mask, "atomic_operations atomic_size_qp atomic_size_dc"),
    (CapType::ATOMIC, Rule::Setting, "atomic_req_8B_endianness_mode"),
    (CapType::DEVICE_MEM, Rule::Limit, "memic max_memic_size log_max_memic_addr_alignment"),
    (CapType::DEVICE_MEM, Rule::Mask, "memic_operations memic_increment_sizes memic_test_and_set_sizes"),
    (CapType::DEVICE_MEM, Rule::Fixed, "memic_bar_start_addr memic_bar_size log_min_memic_alloc_size"),
    (
        CapType::ODP,
        Rule::Limit,
        "mem_page_fault transport_page_fault_scheme_cap memory_page_fault_scheme_cap",
    ),
    (CapType::DEVICE_EVENT, Rule::Mask, "user_affiliated_events user_unaffiliated_events"),
    (CapType::ROCE, Rule::Limit, "roce_address_table_size fl_rc_qp_when_roce_enabled"),
    (
        CapType::ROCE,
        Rule::Fixed,
        "roce_version l3_type qp_ts_format r_roce_dest_udp_port r_roce_min_src_udp_port r_roce_max_src_udp_port",
    ),
    (
        CapType::ETHERNET_OFFLOADS,
        Rule::Limit,
        "csum_cap scatter_fcs max_lso_cap reg_umr_sq multi_pkt_send_wqe enhanced_multi_pkt_send_wqe",
    ),
    (CapType::ETHERNET_OFFLOADS, Rule::Fixed, "wqe_inline_mode"),
    // Tags are modelled, though no profile says so.
    (CapType::FLOW_TABLE, Rule::Within(1, 1), "flow_table_properties_nic_receive.flow_tag"),
    (
        CapType::FLOW_TABLE,
        Rule::Limit,
        "ft_support log_max_ft_size max_ft_level log_max_ft_num log_max_flow log_max_destination flow_counter \
         flow_modify_en flow_table_modify identified_miss_table_mode modify_root ft_field_support",
    ),
];

fn covers(name: &str, path: &str) -> bool {
    name == path || path.split(['.', '[']).any(|step| step == name)
}

impl Rule {
    pub(super) fn of(page: CapType, path: &str) -> Self {
        let is_named = |names: &str| names.split_whitespace().any(|name| covers(name, path));
        let row = RULES.iter().find(|&&(kind, _, names)| kind == page && is_named(names));
        row.map_or(Self::Advice, |&(_, rule, _)| rule)
    }

    /// What is advertised for `recorded` by an emulator that would otherwise advertise `own`.
    pub(super) fn apply(self, recorded: u64, own: u64) -> u64 {
        match self {
            Self::Limit | Self::Advice | Self::AdviceIfStated => recorded.min(own),
            Self::Mask => recorded & own,
            Self::Restriction => recorded | own,
            Self::FixedIfStated | Self::Within(..) if recorded == 0 => 0,
            Self::Within(least, most) => recorded.clamp(least, most),
            Self::Fixed | Self::FixedIfStated | Self::Setting => own,
        }
    }

    /// What a user should know of [`apply`](Self::apply)'s result.
    pub(super) fn deviation(self, recorded: u64, own: u64) -> Option<DeviationKind> {
        let advertised = self.apply(recorded, own);
        match self {
            Self::Setting => None,
            Self::AdviceIfStated if recorded == 0 => None,
            Self::AdviceIfStated => Self::Advice.deviation(recorded, own),
            Self::Advice if recorded < own => Some(DeviationKind::NotEnforced),
            _ if advertised == recorded => None,
            Self::Limit | Self::Advice | Self::Mask if own == 0 => Some(DeviationKind::NotModelled),
            Self::Limit | Self::Advice | Self::Mask => Some(DeviationKind::Lowered),
            _ => Some(DeviationKind::Fixed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::description::PAGES;

    #[test]
    fn every_rule_names_a_field() {
        for &(kind, _, names) in RULES {
            let (layout, mut paths) =
                (PAGES.iter().find(|page| page.kind == kind).unwrap().layout, Vec::new());
            layout.walk(&vec![0; layout.size()], |entry| paths.push(entry.path.to_owned()));
            for name in names.split_whitespace() {
                assert!(paths.iter().any(|path| covers(name, path)), "{name}");
            }
        }
    }
}
