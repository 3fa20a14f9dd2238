//! The port, its GID table, and the resolution of a peer's address.

use std::net::{Ipv4Addr, Ipv6Addr};

use prm_layouts::ifc::{ModifyNicVportContextIn, SetRoceAddressIn};
use prm_layouts::values::{Mtu, Opcode};
use prm_layouts::wqe::AddressVector;
use zerocopy::IntoBytes;

use super::context::Context;
use super::errno::{Errno, Result};
use super::kernel::Kernel;
use super::multicast;
use crate::config::{Addresses, LinkLayer, Role};
use crate::device::function::vport::address_layout;
use crate::device::objects::KERNEL_UID;
use crate::device::port::{self, MIN_UDP_SOURCE_PORT, ROCE_V1, ROCE_V2};
use crate::identity::Identity;
use crate::syndrome::require;
use crate::wire::packet::Network;

/// The subnet of emulated adapters, which RFC 5737 keeps for documentation.
const SUBNET: [u8; 3] = [192, 0, 2];
const LINK_LOCAL: u128 = 0xfe80 << 112;
/// The bit of a MAC's first byte that is inverted in an IPv6 interface identifier.
const LOCALLY_ADMINISTERED: u64 = 0x02 << 56;
const FLOW_LABEL: u32 = 0xf_ffff;
// The values of `roce_l3_type` in an address.
const L3_IPV4: u8 = 0;
const L3_IPV6: u8 = 1;

/// What `ibv_query_port` says.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PortInfo {
    /// Whether it carries traffic.
    pub active: bool,
    /// Whether its link layer is Ethernet, and not InfiniBand.
    pub ethernet: bool,
    /// Its address on InfiniBand; 0 on Ethernet.
    pub lid: u16,
    /// The largest payload that passes now.
    pub active_mtu: Mtu,
    /// The largest payload that it could carry.
    pub max_mtu: Mtu,
    /// How many entries the GID table has, used or not.
    pub gid_table_len: usize,
}

/// Which protocol a GID is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// InfiniBand.
    InfiniBand,
    /// RoCE straight on Ethernet.
    RoceV1,
    /// RoCE in UDP.
    RoceV2,
}

/// What `ibv_query_gid_ex` says.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GidEntry {
    /// The address.
    pub gid: [u8; 16],
    /// Its protocol.
    pub kind: GidKind,
}

/// The fields of an `ibv_ah_attr`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AddressRequest {
    /// The local port, from 1.
    pub port: u8,
    /// The peer's LID, on InfiniBand.
    pub lid: u16,
    /// The service level; on RoCE, the priority.
    pub service_level: u8,
    /// The peer's GID. It makes the route global, which on RoCE it must be.
    pub gid: Option<[u8; 16]>,
    /// The local GID.
    pub source_gid_index: u8,
    /// How many routers a packet may pass.
    pub hop_limit: u8,
    /// The IP traffic class.
    pub traffic_class: u8,
    /// On RoCE v2 it chooses the UDP source port.
    pub flow_label: u32,
}

/// An adapter's link-local IPv6 address and its IPv4 address, as GIDs.
fn gids_of(identity: &Identity) -> [[u8; 16]; 2] {
    let ([a, b, c], [.., node]) = (SUBNET, identity.mac);
    let link_local = LINK_LOCAL | u128::from(identity.node_guid ^ LOCALLY_ADMINISTERED);
    [link_local.to_be_bytes(), Ipv4Addr::new(a, b, c, node).to_ipv6_mapped().octets()]
}

/// As `ibv_flow_label_to_udp_sport`, or without a label any port that RoCE v2 allows.
fn udp_source_port(flow_label: u32, serial: u64) -> u16 {
    const LOW_BITS: u32 = 14;
    let bits = if flow_label == 0 { serial as u32 } else { flow_label ^ flow_label >> LOW_BITS };
    MIN_UDP_SOURCE_PORT | (bits % (1 << LOW_BITS)) as u16
}

impl Kernel {
    pub(super) fn is_ethernet(&self) -> bool {
        self.device.config.link_layer == LinkLayer::Ethernet
    }

    /// In switchdev mode there is a port for each of the switch's: the function's own, which stays down, and last
    /// the uplink (`mlx5_ib_vport_rep_load`).
    pub(super) fn ports(&self) -> u8 {
        port::NUMBER + u8::from(self.device.config.role == Role::Switchdev)
    }

    /// With RoCE off or in switchdev mode there is no table at all (`mlx5_query_port_roce`).
    fn gid_table_len(&self) -> usize {
        match self.device.config.link_layer {
            LinkLayer::InfiniBand => 1,
            _ if self.device.config.role == Role::Switchdev => 0,
            LinkLayer::Ethernet => self.device.adapter.roce.roce_address_table_size().into(),
        }
    }

    pub(super) fn bring_interface_up(&mut self) -> Result {
        if !self.is_ethernet() {
            return Ok(());
        }
        // The interface's address heads the vport's unicast list (`mlx5e_fill_addr_array`).
        let mut input = ModifyNicVportContextIn::default();
        input.set_opcode(Opcode::MODIFY_NIC_VPORT_CONTEXT).field_select_mut().set_addresses_list(true);
        input.nic_vport_context_mut().set_allowed_list_size(1);
        let address = address_layout(self.device.identity.mac);
        self.run(KERNEL_UID, &mut [input.as_bytes(), address.as_bytes()].concat())?;
        if self.gid_table_len() == 0 { Ok(()) } else { self.fill_gid_table() }
    }

    /// Gives each address an entry for v1 and then one for v2, as Linux does. The first two are made from the MAC
    /// address, whether or not the interface has that IPv6 address (`ib_cache_gid_set_default_gid`).
    fn fill_gid_table(&mut self) -> Result {
        let mut enable = ModifyNicVportContextIn::default();
        enable.set_opcode(Opcode::MODIFY_NIC_VPORT_CONTEXT).field_select_mut().set_roce_en(true);
        enable.nic_vport_context_mut().set_roce_en(true);
        self.run(KERNEL_UID, enable.as_mut_bytes())?;

        let [a, b, low @ ..] = self.device.identity.mac;
        let addresses = gids_of(&self.device.identity).into_iter().zip([L3_IPV6, L3_IPV4]);
        let has_ipv4 = matches!(self.device.config.host.addresses, Addresses::Both | Addresses::Ipv4);
        let addresses = addresses.filter(|&(_, l3_type)| has_ipv4 || l3_type != L3_IPV4);
        let entries = addresses.flat_map(|address| [(address, ROCE_V1), (address, ROCE_V2)]);
        for (index, ((gid, l3_type), version)) in (0..).zip(entries) {
            let mut input = SetRoceAddressIn::default();
            let entry =
                input.set_opcode(Opcode::SET_ROCE_ADDRESS).set_roce_address_index(index).roce_address_mut();
            *entry.source_l3_address_mut() = gid;
            entry
                .set_source_mac_47_32(u16::from_be_bytes([a, b]))
                .set_source_mac_31_0(u32::from_be_bytes(low));
            entry.set_roce_version(version).set_roce_l3_type(l3_type)?;
            self.run(KERNEL_UID, input.as_mut_bytes())?;
        }
        Ok(())
    }

    fn gid(&self, index: usize) -> Result<GidEntry> {
        if !self.is_ethernet() {
            require(index == 0, Errno::EINVAL)?;
            return Ok(GidEntry { gid: self.device.port.infiniband_gid(), kind: GidKind::InfiniBand });
        }
        require(index < self.gid_table_len(), Errno::EINVAL)?;
        let (network, station) = self.device.port.address(index).ok_or(Errno::ENODATA)?;
        Ok(GidEntry {
            gid: station.gid,
            kind: if network == Network::RoceV2 { GidKind::RoceV2 } else { GidKind::RoceV1 },
        })
    }

    /// The MAC that has `gid`: a group's, our own, or that of the other end of the link.
    fn neighbour(&self, GidEntry { gid: source, kind }: GidEntry, gid: [u8; 16]) -> Result<[u8; 6]> {
        let address = Ipv6Addr::from(gid).to_canonical();
        if address.is_multicast() {
            return Ok(multicast::mac_of(address));
        }
        // On v1, Linux reads the MAC out of a link-local GID, and asks nobody (`ib_resolve_unicast_gid_dmac`).
        if kind == GidKind::RoceV1 && u128::from_be_bytes(gid) >> u64::BITS == LINK_LOCAL >> u64::BITS {
            let [a, b, c, _, _, d, e, f] =
                (u128::from_be_bytes(gid) as u64 ^ LOCALLY_ADMINISTERED).to_be_bytes();
            return Ok([a, b, c, d, e, f]);
        }
        let family =
            gids_of(&self.device.identity).iter().position(|own| *own == source).ok_or(Errno::EINVAL)?;
        let is_ipv4 = |gid: [u8; 16]| Ipv6Addr::from(gid).to_ipv4_mapped().is_some();
        require(is_ipv4(source) == is_ipv4(gid), Errno::EINVAL)?;
        let has_ipv6 = matches!(self.device.config.host.addresses, Addresses::Both | Addresses::Ipv6);
        require(is_ipv4(source) || has_ipv6, Errno::ENETUNREACH)?;
        let mut nodes = (1..=1 + u8::from(self.device.wire.has_link()))
            .map(|node| Identity::new(&self.device.adapter, self.device.config.role, node));
        if let Some(node) = nodes.find(|node| gids_of(node)[family] == gid) {
            return Ok(node.mac);
        }
        // Nobody answers for an address on the subnet, and there is no router for any other.
        let prefix = if is_ipv4(gid) { gid.len() - 1 } else { gid.len() / 2 };
        Err(if gid[..prefix] == source[..prefix] { Errno::ETIMEDOUT } else { Errno::ENETUNREACH })
    }
}

impl Context {
    /// `ibv_query_port`.
    pub fn query_port(&self, port: u8) -> Result<PortInfo> {
        let kernel = self.adapter.lock();
        require((1..=kernel.ports()).contains(&port), Errno::EINVAL)?;
        let ethernet = kernel.is_ethernet();
        Ok(PortInfo {
            active: kernel.device.port.is_up() && port == kernel.ports(),
            ethernet,
            lid: if ethernet { 0 } else { kernel.device.identity.lid },
            active_mtu: kernel.device.port.active_mtu(),
            max_mtu: Mtu::B4096,
            gid_table_len: kernel.gid_table_len(),
        })
    }

    /// The Ethernet address of the port's interface, as sysfs shows it.
    pub fn interface_address(&self) -> Option<[u8; 6]> {
        let kernel = self.adapter.lock();
        kernel.is_ethernet().then_some(kernel.device.identity.mac)
    }

    /// `ibv_query_gid_ex`. An empty entry gives `ENODATA`.
    pub fn query_gid(&self, port: u8, index: usize) -> Result<GidEntry> {
        require(port == port::NUMBER, Errno::EINVAL)?;
        self.adapter.lock().gid(index)
    }

    /// The vector that `ibv_create_ah` makes, as `mlx5dv_init_obj` gives it: without a key or a destination queue.
    pub fn resolve_address(&self, request: &AddressRequest) -> Result<AddressVector> {
        require(request.port == port::NUMBER, Errno::EINVAL)?;
        let mut kernel = self.adapter.lock();
        let (mut vector, flow_label) = (AddressVector::default(), request.flow_label & FLOW_LABEL);
        if kernel.is_ethernet() {
            let source = kernel.gid(request.source_gid_index.into())?;
            *vector.rmac_mut() = kernel.neighbour(source, request.gid.ok_or(Errno::EINVAL)?)?;
            vector.set_sl((request.service_level & 7) << 1)?;
            if source.kind == GidKind::RoceV2 {
                vector.set_rlid(udp_source_port(flow_label, kernel.new_handle().into_raw()));
            }
        } else {
            vector.set_rlid(request.lid).set_sl(request.service_level & 0xf)?.set_grh(request.gid.is_some());
        }
        if let Some(gid) = request.gid {
            *vector.rgid_mut() = gid;
            vector.set_tclass(request.traffic_class).set_hop_limit(request.hop_limit);
            vector.set_src_addr_index(request.source_gid_index).set_flow_label(flow_label)?;
        }
        Ok(vector)
    }
}
