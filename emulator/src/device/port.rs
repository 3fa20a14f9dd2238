//! The one port: its state, its addresses, and the routes that lead from it.

use std::sync::Arc;

use prm_layouts::FieldError;
use prm_layouts::eqe::Eqe;
use prm_layouts::ifc::{
    Ads, CmdHcaCap, QueryLagOut, QueryRoceAddressIn, QueryRoceAddressOut, RoceAddrLayout, RoceCap,
    SetRoceAddressIn,
};
use prm_layouts::values::{EventType, Mtu, PortChange};
use prm_layouts::wqe::AddressVector;

use super::bus::Bus;
use super::command::Command;
use super::platform::timestamp_support;
use super::queues::eq::EventQueues;
use crate::config::{Config, LinkLayer};
use crate::description::Description;
use crate::identity::Identity;
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::{Network, PortAddress, Route};
use crate::wire::roce;

refusals! {
    NO_SUCH_PORT = 0x0301, BAD_PARAM, "the port number must be 1, in every command that carries a path";
    NOT_ROCE = 0x0302, BAD_OP, "a port without RoCE has no RoCE addresses";
    GID_INDEX = 0x0303, BAD_PARAM, "the GID index is beyond the table";
    EMPTY_GID = 0x0304, BAD_PARAM, "the source GID index names an empty entry";
    ROCE_VERSION = 0x0305, BAD_PARAM, "roce_version must be 0 (v1) or 2 (v2)";
    IB_FIELDS_ON_ROCE = 0x0306, BAD_PARAM, "on RoCE a path's grh, rlid and sl must be 0";
    UDP_SOURCE_PORT = 0x0307, BAD_PARAM, "the UDP source port must be 0xc000 or more on RoCE v2, and 0 on v1";
    MIXED_FAMILIES = 0x0308, BAD_PARAM, "one of the source and destination GIDs is IPv4 and the other is not";
    AFFINITY = 0x0309, BAD_PARAM, "lag_tx_port_affinity exceeds num_lag_ports";
    FORCED_LOOPBACK = 0x030a, BAD_PARAM, "fl on RoCE needs the capability fl_rc_qp_when_roce_enabled";
    PKEY = 0x0c03, BAD_PARAM, "pkey_index lies beyond the P_Key table, which on RoCE has one entry";
}

pub(crate) const NUMBER: u8 = 1;
const GID_TABLE_SIZE: usize = 255;
/// On InfiniBand. RoCE has one P_Key.
pub(super) const PKEY_TABLE_SIZE: usize = 128;
pub(super) const DEFAULT_PKEY: u16 = 0xffff;
pub(crate) const MIN_UDP_SOURCE_PORT: u16 = 0xc000;
/// The values of `roce_version` in an address.
pub(crate) const ROCE_V1: u8 = 0;
pub(crate) const ROCE_V2: u8 = 2;

/// The ports of the bond, if there is one.
const LAG_PORTS: u8 = 2;

/// The most that RoCE's headers add to a payload, as Linux reckons it.
const ROCE_OVERHEAD: usize = 96;
/// What a frame may have beyond the MTU: its header and one VLAN tag.
const FRAME_OVERHEAD: usize = 18;
/// The size of an Ethernet frame's check sequence.
pub(super) const FCS_BYTES: usize = 4;
/// The low bits of a traffic class. The DSCP is above them.
const ECN_BITS: u8 = 2;

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    const LOG_ACK_DELAY: u8 = 16;
    let ethernet = config.link_layer == LinkLayer::Ethernet;
    page.set_num_ports(1).set_port_type(ethernet.into())?.set_local_ca_ack_delay(LOG_ACK_DELAY)?;
    page.set_roce(ethernet && config.roce);
    if config.has_lag_ports() {
        page.set_num_lag_ports(LAG_PORTS)?
            .set_lag_dct(1)?
            .set_lag_tx_port_affinity(true)
            .set_rts2rts_lag_tx_port_affinity(true);
    }
    Ok(())
}

pub(super) fn roce_caps(config: &Config) -> Result<RoceCap, FieldError> {
    const V1_AND_V2: u8 = 0b101;
    const GRH_IPV4_AND_IPV6: u8 = 0b111;
    let mut page = RoceCap::default();
    page.set_roce_version(V1_AND_V2).set_l3_type(GRH_IPV4_AND_IPV6)?;
    page.set_roce_address_table_size(GID_TABLE_SIZE as u16).set_r_roce_dest_udp_port(roce::UDP_PORT);
    page.set_sw_r_roce_src_udp_port(true).set_qp_ts_format(timestamp_support(config))?;
    page.set_r_roce_min_src_udp_port(MIN_UDP_SOURCE_PORT).set_r_roce_max_src_udp_port(u16::MAX);
    page.set_fl_rc_qp_when_roce_enabled(true).set_fl_rc_qp_when_roce_disabled(true);
    Ok(page)
}

#[derive(Debug)]
pub(crate) struct Port {
    up: bool,
    times_down: u32,
    /// The largest IP packet on Ethernet.
    mtu: u16,
    link_layer: LinkLayer,
    adapter: Arc<Description>,
    is_bonded: bool,
    lid: u16,
    guid: u64,
    /// As long as its last used entry needs.
    addresses: Vec<RoceAddrLayout>,
}

impl Port {
    pub(super) fn new(config: &Config, adapter: Arc<Description>, identity: &Identity) -> Self {
        Self {
            up: true,
            times_down: 0,
            mtu: config.mtu,
            link_layer: config.link_layer,
            adapter,
            is_bonded: config.has_lag(),
            lid: identity.lid,
            guid: identity.node_guid,
            addresses: Vec::new(),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.up
    }

    pub(super) fn times_down(&self) -> u32 {
        self.times_down
    }

    pub(super) fn link_layer(&self) -> LinkLayer {
        self.link_layer
    }

    /// The largest IP packet on Ethernet.
    pub(super) fn mtu(&self) -> u16 {
        self.mtu
    }

    pub(super) fn set_mtu(&mut self, mtu: u16) {
        self.mtu = mtu;
    }

    /// Whether the MTU lets a frame of `wire_length` bytes pass.
    pub(super) fn fits_frame(&self, wire_length: usize) -> bool {
        wire_length <= usize::from(self.mtu) + FRAME_OVERHEAD
    }

    pub(super) fn check_pkey_index(&self, index: u16) -> Outcome {
        let size = if self.link_layer == LinkLayer::Ethernet { 1 } else { PKEY_TABLE_SIZE };
        require(usize::from(index) < size, PKEY)
    }

    /// Checks a port of the bond, counted from 1. With 0 the adapter chooses. Linux names one even before there is a bond.
    pub(super) fn check_affinity(&self, affinity: u8) -> Outcome {
        require(affinity <= self.adapter.general.num_lag_ports(), AFFINITY)
    }

    /// Adapters answer this without a bond too, as UCX expects.
    pub(super) fn query_lag(&self, command: &mut Command) -> Outcome {
        let context = command.output::<QueryLagOut>()?.ctx_mut().set_lag_state(self.is_bonded.into())?;
        if self.is_bonded {
            // Both ports are up, so each carries its own traffic.
            context.set_tx_remap_affinity_1(1)?.set_tx_remap_affinity_2(LAG_PORTS)?;
        }
        Ok(())
    }

    /// The largest RDMA payload that passes.
    pub(crate) fn active_mtu(&self) -> Mtu {
        let fits = |mtu: &Mtu| {
            self.link_layer == LinkLayer::InfiniBand
                || mtu.bytes().is_some_and(|bytes| bytes + ROCE_OVERHEAD <= self.mtu.into())
        };
        [Mtu::B4096, Mtu::B2048, Mtu::B1024, Mtu::B512].into_iter().find(fits).unwrap_or(Mtu::B256)
    }

    /// The network and address of a RoCE GID, unless the entry is empty.
    pub(crate) fn address(&self, index: usize) -> Option<(Network, PortAddress)> {
        let entry = self.addresses.get(index).filter(|entry| entry.source_l3_address() != &[0; 16])?;
        let network = if entry.roce_version() == ROCE_V2 { Network::RoceV2 } else { Network::RoceV1 };
        let mac = mac(entry.source_mac_47_32(), entry.source_mac_31_0());
        Some((network, PortAddress { gid: *entry.source_l3_address(), mac, lid: 0 }))
    }

    /// Raises or lowers the port, and tells the driver.
    pub(super) fn set_up(&mut self, bus: &mut dyn Bus, eqs: &mut EventQueues, up: bool) {
        if std::mem::replace(&mut self.up, up) != up {
            self.times_down = self.times_down.saturating_add((!up).into());
            let mut event = Eqe::default();
            let change = if up { PortChange::ACTIVE } else { PortChange::DOWN };
            event.set_event_type(EventType::PORT_CHANGE).set_event_sub_type(change.0);
            if event.event_data_mut().port_state_change_event_mut().set_port_num(NUMBER).is_ok() {
                eqs.post(bus, event);
            }
        }
    }

    /// The one GID of an InfiniBand port.
    pub(crate) fn infiniband_gid(&self) -> [u8; 16] {
        const DEFAULT_SUBNET: u128 = 0xfe80 << 112;
        (DEFAULT_SUBNET | u128::from(self.guid)).to_be_bytes()
    }

    fn roce_index(&self, index: u16, port: u8) -> Outcome<usize> {
        require(self.adapter.general.roce(), NOT_ROCE)?;
        // Linux leaves the number 0 unless the function has several ports.
        require(port <= NUMBER, NO_SUCH_PORT)?;
        require(index < self.adapter.roce.roce_address_table_size(), GID_INDEX)?;
        Ok(index.into())
    }

    pub(super) fn set_roce_address(&mut self, command: &mut Command) -> Outcome {
        command.require_kernel()?;
        let input = command.input::<SetRoceAddressIn>()?;
        let index = self.roce_index(input.roce_address_index(), input.vhca_port_num())?;
        require(matches!(input.roce_address().roce_version(), ROCE_V1 | ROCE_V2), ROCE_VERSION)?;
        let addresses = &mut self.addresses;
        addresses.resize_with(addresses.len().max(index + 1), RoceAddrLayout::default);
        addresses[index] = *input.roce_address();
        Ok(())
    }

    pub(super) fn query_roce_address(&self, command: &mut Command) -> Outcome {
        let input = command.input::<QueryRoceAddressIn>()?;
        let index = self.roce_index(input.roce_address_index(), input.vhca_port_num())?;
        *command.output::<QueryRoceAddressOut>()?.roce_address_mut() =
            self.addresses.get(index).cloned().unwrap_or_default();
        Ok(())
    }

    /// The route of a connected queue pair.
    pub(super) fn route_of_path(&self, path: &Ads) -> Outcome<Route> {
        require(path.vhca_port_num() == NUMBER, NO_SUCH_PORT)?;
        if path.fl() {
            let is_offered = !self.adapter.general.roce() || self.adapter.roce.fl_rc_qp_when_roce_enabled();
            return require(is_offered, FORCED_LOOPBACK).map(|()| Route::default());
        }
        let ethernet = self.link_layer == LinkLayer::Ethernet;
        require(!ethernet || !path.grh() && path.rlid() == 0 && path.sl() == 0, IB_FIELDS_ON_ROCE)?;
        let to = PortAddress {
            gid: *path.rgid_rip(),
            mac: mac(path.rmac_47_32(), path.rmac_31_0()),
            lid: path.rlid(),
        };
        let wanted = Route {
            to,
            flow_label: path.flow_label(),
            udp_source_port: path.udp_sport(),
            traffic_class: path.tclass(),
            hop_limit: path.hop_limit(),
            service_level: path.sl(),
            ..Route::default()
        };
        let mut route = self.route_from(path.src_addr_index(), path.grh(), wanted)?;
        match route.network {
            Network::RoceV2 => route.traffic_class = path.dscp() << ECN_BITS | path.ecn(),
            Network::RoceV1 => require(path.udp_sport() == 0, UDP_SOURCE_PORT)?,
            Network::InfiniBand | Network::InfiniBandGlobal => {}
        }
        Ok(route)
    }

    /// The route of one UD or DC request.
    pub(super) fn route_of_vector(&self, vector: &AddressVector) -> Outcome<Route> {
        let wanted = Route {
            to: PortAddress { gid: *vector.rgid(), mac: *vector.rmac(), lid: vector.rlid() },
            flow_label: vector.flow_label(),
            udp_source_port: vector.rlid(),
            traffic_class: vector.tclass(),
            hop_limit: vector.hop_limit(),
            service_level: vector.sl(),
            ..Route::default()
        };
        self.route_from(vector.src_addr_index(), vector.grh(), wanted)
    }

    /// Fills in the source, and clears the addresses that this network does not use.
    fn route_from(&self, gid_index: u8, global: bool, mut route: Route) -> Outcome<Route> {
        if self.link_layer == LinkLayer::Ethernet {
            (route.network, route.from) = self.address(gid_index.into()).ok_or(EMPTY_GID)?;
            route.to.lid = 0;
            if route.network == Network::RoceV2 {
                require(route.udp_source_port >= MIN_UDP_SOURCE_PORT, UDP_SOURCE_PORT)?;
                require(route.from.ipv4().is_some() == route.to.ipv4().is_some(), MIXED_FAMILIES)?;
            }
            return Ok(route);
        }
        route.from.lid = self.lid;
        route.to.mac = [0; 6];
        if global {
            require(gid_index == 0, EMPTY_GID)?;
            (route.network, route.from.gid) = (Network::InfiniBandGlobal, self.infiniband_gid());
        } else {
            route.to.gid = [0; 16];
        }
        Ok(route)
    }

    /// Whether a packet comes from this port.
    pub(super) fn is_source_of(&self, route: &Route) -> bool {
        self.is_destination_of(&route.reversed())
    }

    /// Whether a packet that has reached the port is addressed to it, or to a group.
    pub(super) fn is_destination_of(&self, route: &Route) -> bool {
        match route.network {
            Network::InfiniBand => true,
            _ if route.is_multicast() => true,
            Network::InfiniBandGlobal => route.to.gid == self.infiniband_gid(),
            network => {
                (0..self.addresses.len()).any(|index| self.address(index) == Some((network, route.to)))
            }
        }
    }
}

fn mac(high: u16, low: u32) -> [u8; 6] {
    let [_, _, mac @ ..] = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
    mac
}
