//! Who sent a datagram, from its CQE and the header before its payload.

use std::net::{IpAddr, Ipv4Addr};

use prm_layouts::cqe::Cqe;
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable};

use super::path::FLOW_LABEL_BITS;
use crate::address::{Endpoint, PathOptions, Peer, QKey};
use crate::device::LocalAddress;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::Pd;
use crate::values::{Gid, GidEntry, GidKind, LinkLayer};

/// The room that the adapter takes at the start of each UD receive, whether or not a global route header came.
#[doc(alias = "ibv_grh")]
pub const GRH_BYTES: usize = size_of::<Grh>();

// On RoCE, the low bits of a CQE's `sl` say which header came, as in Linux's `device.h`.
const HEADER_KINDS: u8 = 4;
const HEADER_GRH: u8 = 0;
const HEADER_IPV4: u8 = 2;

/// A global route header, or the IPv6 header that has the same form.
#[derive(FromBytes, Immutable)]
#[repr(C)]
struct Grh {
    version_class_label: U32,
    _length_next_hops: U32,
    source: [u8; 16],
    destination: [u8; 16],
}

/// An IPv4 header, which takes the second half of the room.
#[derive(FromBytes, Immutable)]
#[repr(C)]
struct Ipv4 {
    _unused: [u8; 20],
    _version: u8,
    traffic_class: u8,
    _length_to_checksum: [u8; 10],
    source: [u8; 4],
    destination: [u8; 4],
}

/// Where a datagram came from. It can key a table of [peers](Self::resolve).
///
/// Anyone on the network can claim any address.
#[doc(alias("src_qp", "slid", "ibv_grh"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sender {
    endpoint: Endpoint,
    /// The local address or the group that it wrote to.
    destination: Option<(Gid, GidKind)>,
    service_level: u8,
    traffic_class: u8,
}

impl Sender {
    /// Reads a UD receive's CQE, and the first bytes of its memory. `local` is that of the queue pair.
    pub fn of(local: &LocalAddress, cqe: &Cqe, header: &[u8; GRH_BYTES]) -> Self {
        let is_ethernet = local.port.link_layer == LinkLayer::Ethernet;
        let kind = match cqe.sl() % HEADER_KINDS {
            _ if !is_ethernet => GidKind::InfiniBand,
            HEADER_GRH => GidKind::RoceV1,
            _ => GidKind::RoceV2,
        };
        let route = if is_ethernet && cqe.sl() % HEADER_KINDS == HEADER_IPV4 {
            let header: &Ipv4 = zerocopy::transmute_ref!(header);
            let gid = |address| Gid::from(IpAddr::from(Ipv4Addr::from(address)));
            Some((gid(header.source), gid(header.destination), header.traffic_class))
        } else {
            let header: &Grh = zerocopy::transmute_ref!(header);
            let class = (header.version_class_label.get() >> FLOW_LABEL_BITS) as u8;
            (is_ethernet || cqe.grh() != 0).then_some((Gid(header.source), Gid(header.destination), class))
        };
        let (lid, service_level) = if is_ethernet { (0, 0) } else { (cqe.slid(), cqe.sl()) };
        let endpoint = Endpoint::new(route.map(|(source, ..)| source), lid, cqe.src_qpn());
        // Routers may mark congestion in the low bits, which say nothing about the sender.
        let congestion_bits = if kind == GidKind::RoceV2 { super::path::ECN_BITS } else { 0 };
        Self {
            endpoint: Endpoint { mtu: local.port.active_mtu, ..endpoint },
            destination: route.map(|(_, destination, _)| (destination, kind)),
            service_level,
            traffic_class: route.map_or(0, |(.., class)| class >> congestion_bits << congestion_bits),
        }
    }

    /// Its address and QP number. A datagram does not tell its port or MTU.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    /// The MGID of the group that it sent to, if the datagram was a multicast.
    pub fn group(&self) -> Option<Gid> {
        self.destination.map(|(gid, _)| gid).filter(|gid| gid.is_multicast())
    }

    /// The way back: from the GID that it wrote to, or after a multicast from `local`, in its traffic class. `key` is
    /// the Q_Key that it listens on.
    ///
    /// # Errors
    /// As for [`Peer::resolve`]; `NotFound` also if the port does not have the GID that it wrote to.
    #[doc(alias("ibv_create_ah_from_wc", "ibv_init_ah_from_wc"))]
    pub fn resolve(&self, pd: &Pd, local: &LocalAddress, key: QKey) -> Result<Peer<QKey>> {
        let Self { service_level, traffic_class, .. } = *self;
        let options = PathOptions { service_level, traffic_class, ..PathOptions::default() };
        let is_wanted = |entry: &GidEntry| self.destination.is_none_or(|it| it == (entry.gid, entry.kind));
        if is_wanted(&local.gid) || self.group().is_some() {
            return Peer::resolve(pd, local, &self.endpoint, key, &options);
        }
        let gid = pd.device().gids(local.port.number)?.into_iter().find(is_wanted).ok_or_else(|| {
            let message = format!("QP {} wrote to a GID that the port does not have", self.endpoint.qpn);
            Error::new(ErrorKind::NotFound, message)
        })?;
        Peer::resolve(pd, &LocalAddress { gid, ..local.clone() }, &self.endpoint, key, &options)
    }
}
