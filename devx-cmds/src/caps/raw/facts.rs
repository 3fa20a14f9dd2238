//! What is known of a page's values, by which one reading of a saved reply is told from another.

use prm_layouts::ifc::{
    AtomicCaps, CmdHcaCap, CmdHcaCap2, DeviceEventCap, DeviceMemCap, FlowTableEswitchCap, FlowTableNicCap,
    OdpCap, PerProtocolNetworkingOffloadCaps, QosCap, RoceCap,
};
use prm_layouts::values::EventType;

use crate::caps::Page;
use crate::request::padded;

/// Queues and keys are numbered in 24 bits.
const LOG_OBJECTS: u8 = 24;
/// A context gives the logarithm of a ring's size in 5 bits at most.
const LOG_RING: u8 = 31;
/// The adapter's smallest page is 4 KiB.
const LOG_PAGE: u8 = 12;
const LOG_ADDRESSES: u8 = 64;
/// Linux hands out device memory in blocks of this size (`MLX5_MEMIC_BASE_SIZE`).
const MEMIC_BLOCK: u32 = 64;
/// Segmentation takes at least the longest IP packet.
const LOG_SEGMENTED: u8 = 16;
/// Older Linux made no interface with fewer (`mlx5e_check_required_hca_cap`).
const RECEIVE_TABLE_LEVELS: u8 = 3;

/// Something that holds of this page on every adapter, and does not of these bytes.
pub(super) fn contradiction(page: Page, bytes: &[u8]) -> Option<&'static str> {
    let first =
        |facts: &[(bool, &'static str)]| facts.iter().find(|(holds, _)| !holds).map(|&(_, fact)| fact);
    match page {
        Page::General => {
            let it: CmdHcaCap = padded(bytes);
            let rings = [it.log_max_qp_sz(), it.log_max_srq_sz(), it.log_max_cq_sz(), it.log_max_eq_sz()];
            first(&[
                ((1..=LOG_OBJECTS).contains(&it.log_max_qp()), "log_max_qp must be from 1 to 24"),
                (
                    it.log_max_cq().max(it.log_max_mkey()) <= LOG_OBJECTS,
                    "log_max_cq and log_max_mkey must be at most 24",
                ),
                (rings.iter().all(|&log| log <= LOG_RING), "log_max_qp_sz and its like must be at most 31"),
            ])
        }
        Page::DeviceMem => {
            let it: DeviceMemCap = padded(bytes);
            first(&[(
                it.max_memic_size().is_multiple_of(MEMIC_BLOCK),
                "max_memic_size must be a multiple of 64",
            )])
        }
        Page::Roce => {
            let it: RoceCap = padded(bytes);
            let is_range = it.r_roce_min_src_udp_port() <= it.r_roce_max_src_udp_port();
            first(&[(
                is_range || it.r_roce_max_src_udp_port() == 0,
                "r_roce_min_src_udp_port must not be above the maximum",
            )])
        }
        _ => None,
    }
}

/// Whether the bytes look like this page on the adapters that we know of. It only ever decides between readings.
pub(super) fn is_usual(page: Page, bytes: &[u8]) -> bool {
    match page {
        Page::General => {
            let it: CmdHcaCap = padded(bytes);
            it.num_ports() != 0
                && it.log_max_msg() != 0
                && (LOG_PAGE..LOG_ADDRESSES).contains(&it.log_pg_sz())
        }
        Page::General2 => {
            let it: CmdHcaCap2 = padded(bytes);
            it.log_min_mkey_entity_size() == LOG_PAGE && it.max_mkey_log_entity_size_mtt() > LOG_PAGE
        }
        Page::Odp => {
            let it: OdpCap = padded(bytes);
            let schemes = [it.transport_page_fault_scheme_cap(), it.memory_page_fault_scheme_cap()];
            schemes.iter().any(|scheme| scheme.rc_odp_caps().send() && scheme.ud_odp_caps().send())
        }
        Page::DeviceMem => {
            let it: DeviceMemCap = padded(bytes);
            it.memic() && it.max_memic_size() != 0 && it.log_max_memic_addr_alignment() < LOG_ADDRESSES
        }
        Page::Atomic => {
            let it: AtomicCaps = padded(bytes);
            // Bit n stands for 2^n bytes, so a size is its own mask.
            u8::try_from(it.atomic_operations()).is_ok_and(|operations| operations != 0)
                && usize::from(it.atomic_size_qp()) & size_of::<u64>() != 0
        }
        Page::Roce => {
            let it: RoceCap = padded(bytes);
            it.roce_version() != 0 && it.l3_type() != 0 && it.roce_address_table_size() != 0
        }
        Page::EthernetOffloads | Page::IpoibEnhancedOffloads => {
            let it: PerProtocolNetworkingOffloadCaps = padded(bytes);
            // The periods are in microseconds.
            it.csum_cap()
                && it.max_lso_cap() >= LOG_SEGMENTED
                && it.lro_timer_supported_periods().iter().all(|period| u16::try_from(period.get()).is_ok())
        }
        Page::FlowTable => {
            let it: FlowTableNicCap = padded(bytes);
            let receive = it.flow_table_properties_nic_receive();
            receive.ft_support() && receive.max_ft_level() >= RECEIVE_TABLE_LEVELS
        }
        Page::EswitchFlowTable => {
            padded::<FlowTableEswitchCap>(bytes).flow_table_properties_nic_esw_fdb().ft_support()
        }
        Page::Qos => {
            let it: QosCap = padded(bytes);
            it.packet_pacing() && it.packet_pacing_min_rate() < it.packet_pacing_max_rate()
        }
        Page::DeviceEvent => {
            let it: DeviceEventCap = padded(bytes);
            it.user_unaffiliated_events()[0].get() & 1 << EventType::PORT_CHANGE.0 != 0
        }
        // That a reading sets bits with names proves nothing, as firmware also sets those that have none yet.
        _ => true,
    }
}
