//! What a flow matches.

use std::net::IpAddr;

use prm_layouts::ifc::{FteMatchSetLyr24, Ipv6LayoutIpv4LayoutAuto};

use super::TrafficType;
use crate::error::{Error, Result};
use crate::ethernet::Mac;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN_ID_MASK: u16 = 0xfff;

/// An IP protocol number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Protocol(pub u8);

impl Protocol {
    /// ICMP over IPv4.
    pub const ICMP: Self = Self(1);
    /// TCP.
    pub const TCP: Self = Self(6);
    /// UDP.
    pub const UDP: Self = Self(17);
}

/// The frames that meet all of some conditions. Conditions that contradict each other are refused when a flow is
/// made.
///
/// ```
/// use mlx5dv::ethernet::{Filter, Protocol};
///
/// let dns = Filter::any().vlan(7).protocol(Protocol::UDP).destination_port(53);
/// let from_lab = Filter::any().source_network([192, 0, 2, 0], 24);
/// ```
#[doc(alias("ibv_flow_spec", "mlx5dv_flow_match_parameters"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Filter {
    source_mac: Option<Mac>,
    pub(super) destination_mac: Option<Mac>,
    vlan: Option<u16>,
    ether_type: Option<u16>,
    source: Option<(IpAddr, u8)>,
    destination: Option<(IpAddr, u8)>,
    protocol: Option<Protocol>,
    source_port: Option<u16>,
    destination_port: Option<u16>,
}

fn ether_type_of(is_ipv6: bool) -> u16 {
    if is_ipv6 { IPV6 } else { IPV4 }
}

fn host(address: IpAddr) -> Option<(IpAddr, u8)> {
    Some((address, if address.is_ipv6() { u128::BITS } else { u32::BITS } as u8))
}

impl Filter {
    /// Every frame.
    pub fn any() -> Self {
        Self::default()
    }

    /// From this Ethernet address.
    pub fn source_mac(self, mac: Mac) -> Self {
        Self { source_mac: Some(mac), ..self }
    }

    /// To this Ethernet address. By default a virtual function gets only the unicast frames for its interface's
    /// addresses, so a flow for another is refused there until `bridge fdb add` has added it, or the interface is
    /// promiscuous.
    pub fn destination_mac(self, mac: Mac) -> Self {
        Self { destination_mac: Some(mac), ..self }
    }

    /// With an 802.1Q tag of this id.
    pub fn vlan(self, id: u16) -> Self {
        Self { vlan: Some(id), ..self }
    }

    /// Of this EtherType, behind any VLAN tag.
    pub fn ether_type(self, ether_type: u16) -> Self {
        Self { ether_type: Some(ether_type), ..self }
    }

    /// From this IP address.
    pub fn source(self, address: impl Into<IpAddr>) -> Self {
        Self { source: host(address.into()), ..self }
    }

    /// To this IP address.
    pub fn destination(self, address: impl Into<IpAddr>) -> Self {
        Self { destination: host(address.into()), ..self }
    }

    /// From an IP address that starts with the first `prefix` bits of this one.
    pub fn source_network(self, address: impl Into<IpAddr>, prefix: u8) -> Self {
        Self { source: Some((address.into(), prefix)), ..self }
    }

    /// To an IP address that starts with the first `prefix` bits of this one.
    pub fn destination_network(self, address: impl Into<IpAddr>, prefix: u8) -> Self {
        Self { destination: Some((address.into(), prefix)), ..self }
    }

    /// Of this protocol, over either version of IP.
    pub fn protocol(self, protocol: Protocol) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// From this port. The [protocol](Self::protocol) must be TCP or UDP.
    pub fn source_port(self, port: u16) -> Self {
        Self { source_port: Some(port), ..self }
    }

    /// To this port. The [protocol](Self::protocol) must be TCP or UDP.
    pub fn destination_port(self, port: u16) -> Self {
        Self { destination_port: Some(port), ..self }
    }

    /// The same filter, with the EtherType that its addresses imply.
    pub(super) fn checked(self) -> Result<Self> {
        let mut ether_type = self.ether_type;
        for (address, _) in [self.source, self.destination].into_iter().flatten() {
            let implied = ether_type_of(address.is_ipv6());
            if *ether_type.get_or_insert(implied) != implied {
                return Err(Error::invalid(format!(
                    "the filter's {address} does not fit its EtherType or other address"
                )));
            }
        }
        if self.protocol.is_some() && !matches!(ether_type, None | Some(IPV4 | IPV6)) {
            return Err(Error::invalid("the filter has an IP protocol, and an EtherType that is not IP"));
        }
        let has_port = self.source_port.or(self.destination_port).is_some();
        if has_port && !matches!(self.protocol, Some(Protocol::TCP | Protocol::UDP)) {
            return Err(Error::invalid("the filter has a port, so its protocol must be TCP or UDP"));
        }
        Ok(Self { ether_type, ..self })
    }

    /// The part of a [checked](Self::checked) filter that is of this kind, unless there is none or the more
    /// specific kinds take it all.
    pub(super) fn narrowed(self, kind: TrafficType) -> Option<Self> {
        let Some(ether_type) = kind.is_ipv6().map(ether_type_of) else {
            return Some(self)
                .filter(|_| self.protocol.is_none() && !matches!(self.ether_type, Some(IPV4 | IPV6)));
        };
        let fits = match (kind.protocol(), self.protocol) {
            (_, None) => true,
            (None, Some(wanted)) => !matches!(wanted, Protocol::TCP | Protocol::UDP),
            (own, wanted) => own == wanted,
        };
        (fits && self.ether_type.is_none_or(|wanted| wanted == ether_type)).then(|| Self {
            ether_type: Some(ether_type),
            protocol: kind.protocol().or(self.protocol),
            ..self
        })
    }

    /// The mask and the value, as the adapter takes them.
    pub(super) fn encode(self) -> Result<[FteMatchSetLyr24; 2]> {
        let filter = self.checked()?;
        Ok([filter.headers(true)?, filter.headers(false)?])
    }

    fn headers(&self, is_mask: bool) -> Result<FteMatchSetLyr24> {
        let word = |value: Option<u16>| value.map_or(0, |value| if is_mask { u16::MAX } else { value });
        let halves = |mac: Option<Mac>| {
            let [high @ .., e, f] = mac.map_or([0; 6], |mac| if is_mask { [u8::MAX; 6] } else { mac.0 });
            (u32::from_be_bytes(high), u16::from_be_bytes([e, f]))
        };
        let mut headers = FteMatchSetLyr24::default();
        let (source, destination) = (halves(self.source_mac), halves(self.destination_mac));
        headers.set_smac_47_16(source.0).set_smac_15_0(source.1);
        headers
            .set_dmac_47_16(destination.0)
            .set_dmac_15_0(destination.1)
            .set_ethertype(word(self.ether_type));
        match self.vlan {
            Some(id) if id > VLAN_ID_MASK => {
                return Err(Error::invalid(format!("a VLAN id is 0 to {VLAN_ID_MASK}, not {id}")));
            }
            id => headers.set_cvlan_tag(id.is_some()).set_first_vid(word(id) & VLAN_ID_MASK)?,
        };
        set_network(headers.src_ipv4_src_ipv6_mut(), self.source, is_mask)?;
        set_network(headers.dst_ipv4_dst_ipv6_mut(), self.destination, is_mask)?;
        headers.set_ip_protocol(word(self.protocol.map(|protocol| protocol.0.into())) as u8);
        let (source, destination) = (word(self.source_port), word(self.destination_port));
        Ok(*match self.protocol {
            Some(Protocol::TCP) => headers.set_tcp_sport(source).set_tcp_dport(destination),
            _ => headers.set_udp_sport(source).set_udp_dport(destination),
        })
    }
}

fn set_network(
    field: &mut Ipv6LayoutIpv4LayoutAuto,
    network: Option<(IpAddr, u8)>,
    is_mask: bool,
) -> Result<()> {
    let Some((address, prefix)) = network else { return Ok(()) };
    let masked = |value: u128, width: u32| {
        let open = width.checked_sub(prefix.into());
        let open = open.ok_or_else(|| Error::invalid(format!("{address} has no prefix of {prefix} bits")))?;
        Ok::<_, Error>(u128::MAX.unbounded_shl(open) & if is_mask { u128::MAX } else { value })
    };
    match address {
        IpAddr::V4(address) => {
            _ = field.ipv4_layout_mut().set_ipv4(masked(address.to_bits().into(), u32::BITS)? as u32)
        }
        IpAddr::V6(address) => {
            *field.ipv6_layout_mut().ipv6_mut() = masked(address.to_bits(), u128::BITS)?.to_be_bytes()
        }
    }
    Ok(())
}
