//! Matching a received frame against the flow tables.

use std::net::IpAddr;

use prm_layouts::FieldError;
use prm_layouts::ifc::{FlowTableFieldsSupported, FteMatchSetLyr24, Ipv6LayoutIpv4LayoutAuto};
use zerocopy::IntoBytes;

use super::FlowTables;
use crate::device::ethernet::headers::Headers;

/// An entry with neither TIRs nor a next table drops what it matches.
#[derive(Debug)]
pub(super) struct Entry {
    /// Its number among the objects, by which it keeps its destinations alive.
    pub(super) object: u32,
    pub(super) mask: FteMatchSetLyr24,
    pub(super) value: FteMatchSetLyr24,
    pub(super) tag: u32,
    pub(super) counter: Option<u32>,
    pub(super) tirs: Vec<u32>,
    pub(super) next: Option<u32>,
}

/// One copy of a frame on its way to a queue.
#[derive(Clone, Copy, Debug)]
pub(in crate::device::ethernet) struct Target {
    pub(in crate::device::ethernet) tir: u32,
    pub(in crate::device::ethernet) flow_tag: u32,
}

impl Entry {
    fn matches(&self, fields: &FteMatchSetLyr24) -> bool {
        let wanted = self.mask.as_bytes().iter().zip(self.value.as_bytes());
        fields.as_bytes().iter().zip(wanted).all(|(byte, (mask, value))| byte & mask == *value)
    }
}

impl FlowTables {
    /// Where a frame goes. `count` is called with the counter of each entry that it matches on its way. `None`
    /// if no entry takes or drops it.
    pub(in crate::device::ethernet) fn targets(
        &self,
        headers: &Headers,
        mut count: impl FnMut(u32),
    ) -> Option<Vec<Target>> {
        let (mut targets, mut is_taken) = (Vec::new(), false);
        let fields = fields_of(headers).ok()?;
        let mut next = self.root;
        while let Some(table) = next.and_then(|id| self.tables.get(id)) {
            next = match table.entries.values().find(|entry| entry.matches(&fields)) {
                Some(entry) => {
                    targets.extend(entry.tirs.iter().map(|&tir| Target { tir, flow_tag: entry.tag }));
                    entry.counter.into_iter().for_each(&mut count);
                    is_taken |= !entry.tirs.is_empty() || entry.next.is_none();
                    entry.next
                }
                None => table.next(),
            };
        }
        is_taken.then_some(targets)
    }
}

/// Every bit that [`fields_of`] fills in, of the fields that are advertised.
pub(super) fn matchable(has: &FlowTableFieldsSupported) -> Result<FteMatchSetLyr24, FieldError> {
    fn bits<T: Default>(is_offered: bool, all: T) -> T {
        if is_offered { all } else { T::default() }
    }
    let mut mask = FteMatchSetLyr24::default();
    mask.set_dmac_47_16(bits(has.outer_dmac(), u32::MAX)).set_dmac_15_0(bits(has.outer_dmac(), u16::MAX));
    mask.set_smac_47_16(bits(has.outer_smac(), u32::MAX)).set_smac_15_0(bits(has.outer_smac(), u16::MAX));
    mask.set_ethertype(bits(has.outer_ether_type(), u16::MAX)).set_cvlan_tag(true).set_svlan_tag(true);
    mask.set_first_prio(bits(has.outer_first_prio(), 0x7))?.set_first_cfi(has.outer_first_cfi());
    mask.set_first_vid(bits(has.outer_first_vid(), 0xfff))?
        .set_ip_version(bits(has.outer_ip_version(), 0xf))?;
    mask.set_ip_protocol(bits(has.outer_ip_protocol(), u8::MAX)).set_frag(has.outer_frag());
    mask.set_ttl_hoplimit(bits(has.outer_ipv4_ttl(), u8::MAX));
    mask.set_ip_dscp(bits(has.outer_ip_dscp(), 0x3f))?.set_ip_ecn(bits(has.outer_ip_ecn(), 0x3))?;
    mask.set_tcp_flags(bits(has.outer_tcp_flags(), u8::MAX.into()))?;
    mask.set_tcp_sport(bits(has.outer_tcp_sport(), u16::MAX))
        .set_tcp_dport(bits(has.outer_tcp_dport(), u16::MAX));
    mask.set_udp_sport(bits(has.outer_udp_sport(), u16::MAX))
        .set_udp_dport(bits(has.outer_udp_dport(), u16::MAX));
    mask.src_ipv4_src_ipv6_mut().as_mut_bytes().fill(bits(has.outer_sip(), u8::MAX));
    mask.dst_ipv4_dst_ipv6_mut().as_mut_bytes().fill(bits(has.outer_dip(), u8::MAX));
    Ok(mask)
}

fn fields_of(headers: &Headers) -> Result<FteMatchSetLyr24, FieldError> {
    let mut fields = FteMatchSetLyr24::default();
    let [high @ .., a, b] = headers.destination;
    fields.set_dmac_47_16(u32::from_be_bytes(high)).set_dmac_15_0(u16::from_be_bytes([a, b]));
    let [high @ .., a, b] = headers.source;
    fields.set_smac_47_16(u32::from_be_bytes(high)).set_smac_15_0(u16::from_be_bytes([a, b]));
    fields.set_ethertype(headers.ether_type.0);
    if let Some(vlan) = &headers.vlan {
        fields.set_cvlan_tag(!vlan.service).set_svlan_tag(vlan.service);
        fields.set_first_prio(vlan.header.pcp.value())?.set_first_vid(vlan.header.vlan_id.value())?;
        fields.set_first_cfi(vlan.header.drop_eligible_indicator);
    }
    if let Some(ip) = &headers.ip {
        fields.set_ip_version(if ip.source.is_ipv4() { 4 } else { 6 })?.set_ip_protocol(ip.protocol.0);
        fields.set_ip_dscp(ip.dscp)?.set_ip_ecn(ip.ecn)?.set_frag(ip.fragment).set_ttl_hoplimit(ip.hop_limit);
        set_address(fields.src_ipv4_src_ipv6_mut(), ip.source);
        set_address(fields.dst_ipv4_dst_ipv6_mut(), ip.destination);
    }
    if let Some(transport) = &headers.transport {
        let (source, destination) = (transport.source_port, transport.destination_port);
        match transport.tcp_flags {
            Some(flags) => {
                fields.set_tcp_sport(source).set_tcp_dport(destination).set_tcp_flags(flags.into())?
            }
            None => fields.set_udp_sport(source).set_udp_dport(destination),
        };
    }
    Ok(fields)
}

fn set_address(field: &mut Ipv6LayoutIpv4LayoutAuto, address: IpAddr) {
    match address {
        IpAddr::V4(address) => _ = field.ipv4_layout_mut().set_ipv4(address.to_bits()),
        IpAddr::V6(address) => *field.ipv6_layout_mut().ipv6_mut() = address.octets(),
    }
}
