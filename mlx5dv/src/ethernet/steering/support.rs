//! Which capability a refused flow lacks. The kernel answers only with an error number.

use devx_cmds::caps::{Capabilities, Page};
use prm_layouts::ifc::{FlowTableNicCap, FteMatchSetLyr24};
use prm_layouts::zerocopy::IntoBytes;

use crate::device::Device;
use crate::error::Result;

const TABLES: &str = "flow_table_properties_nic_receive";

/// Fails if the adapter cannot steer by `mask`. It passes if firmware does not tell.
pub(super) fn check_steering(device: &Device, mask: &FteMatchSetLyr24) -> Result<()> {
    device.require(true, device.caps().general().nic_flow_table(), "flows", "nic_flow_table")?;
    let Ok(caps) = Capabilities::query(device, &[Page::FlowTable]) else { return Ok(()) };
    let Some(page) = caps.current::<FlowTableNicCap>(Page::FlowTable) else { return Ok(()) };
    let tables = page.flow_table_properties_nic_receive();
    // Linux chains a program's tables before its own, and has none for it without `FS_CHAINING_CAPS`.
    let chaining = [
        (tables.ft_support(), "ft_support"),
        (tables.flow_modify_en(), "flow_modify_en"),
        (tables.modify_root(), "modify_root"),
        (tables.identified_miss_table_mode(), "identified_miss_table_mode"),
        (tables.flow_table_modify(), "flow_table_modify"),
    ];
    let lacking = Vec::from_iter(chaining.iter().filter(|(is_set, _)| !is_set).map(|&(_, name)| name));
    device.require(true, lacking.is_empty(), "flows", &format!("{TABLES}: {}", lacking.join(", ")))?;

    let (has, is_used) = (tables.ft_field_support(), |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0));
    let fields = [
        (mask.smac_15_0() != 0, has.outer_smac(), "outer_smac"),
        (mask.dmac_15_0() != 0, has.outer_dmac(), "outer_dmac"),
        (mask.ethertype() != 0, has.outer_ether_type(), "outer_ether_type"),
        (mask.first_vid() != 0, has.outer_first_vid(), "outer_first_vid"),
        (is_used(mask.src_ipv4_src_ipv6().as_bytes()), has.outer_sip(), "outer_sip"),
        (is_used(mask.dst_ipv4_dst_ipv6().as_bytes()), has.outer_dip(), "outer_dip"),
        (mask.ip_protocol() != 0, has.outer_ip_protocol(), "outer_ip_protocol"),
        (mask.tcp_sport() != 0, has.outer_tcp_sport(), "outer_tcp_sport"),
        (mask.tcp_dport() != 0, has.outer_tcp_dport(), "outer_tcp_dport"),
        (mask.udp_sport() != 0, has.outer_udp_sport(), "outer_udp_sport"),
        (mask.udp_dport() != 0, has.outer_udp_dport(), "outer_udp_dport"),
    ];
    fields.into_iter().try_for_each(|(is_wanted, is_offered, name)| {
        device.require(is_wanted, is_offered, "this filter", &format!("{TABLES}.ft_field_support.{name}"))
    })
}
