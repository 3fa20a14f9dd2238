//! Packets as RoCE frames: v2 in UDP over IPv4 or IPv6, v1 straight on Ethernet.

use std::net::Ipv4Addr;

use etherparse::{EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv6Header, UdpHeader};

use super::packet::{Network, Notification, Packet, PortAddress, Route};
use super::transport_header;

pub(crate) const UDP_PORT: u16 = 4791;
/// The size of a global route header, which is laid out as an IPv6 header.
pub(crate) const GRH_SIZE: usize = Ipv6Header::LEN;

const ROCE_V1: EtherType = EtherType(0x8915);
/// A global route header's name for the InfiniBand transport.
const IB_TRANSPORT: IpNumber = IpNumber(0x1b);
const ICRC_SIZE: usize = 4;

/// What a frame from the link turned out to be.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decoded {
    Rdma(Packet),
    Notification(Notification),
    /// RoCE, but malformed or with a wrong ICRC.
    Corrupt,
    Other,
}

/// Replaces the contents of `frame` with the packet's.
pub(super) fn encode(packet: &Packet, frame: &mut Vec<u8>) {
    let route = &packet.route;
    let (ether_type, network_size) = match (route.network, route.to.ipv4()) {
        (Network::RoceV2, Some(_)) => (EtherType::IPV4, Ipv4Header::MIN_LEN),
        (Network::RoceV2, None) => (EtherType::IPV6, GRH_SIZE),
        _ => (ROCE_V1, GRH_SIZE),
    };
    let udp_size = if ether_type == ROCE_V1 { 0 } else { UdpHeader::LEN };
    frame.clear();
    frame
        .extend(Ethernet2Header { source: route.from.mac, destination: route.to.mac, ether_type }.to_bytes());
    frame.resize(Ethernet2Header::LEN + network_size + udp_size, 0);
    transport_header::emit(&packet.header, &packet.payload, frame);

    let (network, rest) = frame[Ethernet2Header::LEN..].split_at_mut(network_size);
    let length = (rest.len() + ICRC_SIZE) as u16;
    network.copy_from_slice(&network_header(route, length)[GRH_SIZE - network_size..]);
    let udp =
        UdpHeader { source_port: route.udp_source_port, destination_port: UDP_PORT, length, checksum: 0 };
    rest[..udp_size].copy_from_slice(&udp.to_bytes()[..udp_size]);
    let check = icrc(network, &rest[..udp_size], &rest[udp_size..]);
    frame.extend(check);
}

/// How many bytes follow a packet's network header.
fn network_payload(packet: &Packet, scratch: &mut Vec<u8>) -> usize {
    scratch.clear();
    transport_header::emit(&packet.header, &[], scratch);
    let udp_size = if packet.route.network == Network::RoceV2 { UdpHeader::LEN } else { 0 };
    udp_size + scratch.len() + packet.payload.len().next_multiple_of(4) + ICRC_SIZE
}

/// A packet's size from its link header to its ICRC.
pub(crate) fn wire_size(packet: &Packet, scratch: &mut Vec<u8>) -> usize {
    const LOCAL_ROUTE_HEADER: usize = 8;
    let headers = match packet.route.network {
        Network::InfiniBand => LOCAL_ROUTE_HEADER,
        Network::InfiniBandGlobal => LOCAL_ROUTE_HEADER + GRH_SIZE,
        Network::RoceV2 if packet.route.to.ipv4().is_some() => Ethernet2Header::LEN + Ipv4Header::MIN_LEN,
        Network::RoceV1 | Network::RoceV2 => Ethernet2Header::LEN + GRH_SIZE,
    };
    headers + network_payload(packet, scratch)
}

/// The 40 bytes that begin a UD receive buffer.
pub(crate) fn received_grh(packet: &Packet, scratch: &mut Vec<u8>) -> [u8; GRH_SIZE] {
    network_header(&packet.route, network_payload(packet, scratch) as u16)
}

/// The network header for `length` bytes of payload. An IPv4 header takes the last 20 bytes.
fn network_header(route: &Route, length: u16) -> [u8; GRH_SIZE] {
    if let (Network::RoceV2, Some(source), Some(destination)) =
        (route.network, route.from.ipv4(), route.to.ipv4())
    {
        let mut header = Ipv4Header {
            dscp: (route.traffic_class >> 2).try_into().unwrap_or_default(),
            ecn: (route.traffic_class & 3).try_into().unwrap_or_default(),
            total_len: Ipv4Header::MIN_LEN_U16 + length,
            dont_fragment: true,
            time_to_live: route.hop_limit,
            protocol: IpNumber::UDP,
            source,
            destination,
            ..Ipv4Header::default()
        };
        header.header_checksum = header.calc_header_checksum();
        let mut grh = [0; GRH_SIZE];
        grh[GRH_SIZE - Ipv4Header::MIN_LEN..].copy_from_slice(&header.to_bytes());
        return grh;
    }
    Ipv6Header {
        traffic_class: route.traffic_class,
        flow_label: route.flow_label.try_into().unwrap_or_default(),
        payload_length: length,
        next_header: if route.network == Network::RoceV2 { IpNumber::UDP } else { IB_TRANSPORT },
        hop_limit: route.hop_limit,
        source: route.from.gid,
        destination: route.to.gid,
    }
    .to_bytes()
}

/// The invariant CRC: a CRC-32 in which every field that a router may change reads as ones.
fn icrc(network: &[u8], udp: &[u8], transport: &[u8]) -> [u8; ICRC_SIZE] {
    /// Traffic class, time to live and checksum.
    const IPV4_VARIANT: &[u8] = &[0, 0xff, 0, 0, 0, 0, 0, 0, 0xff, 0, 0xff, 0xff];
    /// Traffic class, flow label and hop limit.
    const IPV6_VARIANT: &[u8] = &[0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff];
    /// The checksum.
    const UDP_VARIANT: &[u8] = &[0, 0, 0, 0, 0, 0, 0xff, 0xff];
    const ABSENT_LINK_HEADER: [u8; 8] = [0xff; 8];

    let mut transport_variant = [0; transport_header::BASE_SIZE];
    transport_variant[transport_header::CONGESTION_BYTE] = 0xff;
    let network_variant = if network.len() == GRH_SIZE { IPV6_VARIANT } else { IPV4_VARIANT };
    let mut crc = crc32fast::Hasher::new();
    crc.update(&ABSENT_LINK_HEADER);
    for (bytes, variant) in [(network, network_variant), (udp, UDP_VARIANT), (transport, &transport_variant)]
    {
        let (head, tail) = bytes.split_at(variant.len().min(bytes.len()));
        let mut masked = [0; transport_header::BASE_SIZE];
        for ((masked, byte), mask) in masked.iter_mut().zip(head).zip(variant) {
            *masked = byte | mask;
        }
        crc.update(&masked[..head.len()]);
        crc.update(tail);
    }
    crc.finalize().to_le_bytes()
}

/// `payload` gives the storage for an RDMA packet's payload.
pub(super) fn decode(frame: &[u8], payload: impl FnOnce() -> Vec<u8>) -> Decoded {
    let Some((route, network, udp, rest)) = split(frame) else { return Decoded::Other };
    let checked =
        rest.split_last_chunk().filter(|(transport, check)| **check == icrc(network, udp, transport));
    let Some((transport, _)) = checked else { return Decoded::Corrupt };
    if route.network == Network::RoceV2 && transport_header::is_notification(transport) {
        return Decoded::Notification(Notification { route, bytes: frame.len() });
    }
    let Some((header, data)) = transport_header::parse(transport) else { return Decoded::Corrupt };
    let mut payload = payload();
    payload.extend_from_slice(data);
    Decoded::Rdma(Packet { route, header, payload })
}

/// A route, and three parts of its frame.
type Split<'a> = (Route, &'a [u8], &'a [u8], &'a [u8]);

/// The route, network header, UDP header and remainder of a RoCE frame.
fn split(frame: &[u8]) -> Option<Split<'_>> {
    let (ethernet, datagram) = Ethernet2Header::from_slice(frame).ok()?;
    let mut route = Route {
        network: Network::RoceV2,
        from: PortAddress { mac: ethernet.source, ..PortAddress::default() },
        to: PortAddress { mac: ethernet.destination, ..PortAddress::default() },
        ..Route::default()
    };
    let (protocol, network_size, size) = match ethernet.ether_type {
        EtherType::IPV4 => {
            let (ip, _) = Ipv4Header::from_slice(datagram).ok().filter(|(ip, _)| ip.options.is_empty())?;
            route.from.gid = Ipv4Addr::from(ip.source).to_ipv6_mapped().octets();
            route.to.gid = Ipv4Addr::from(ip.destination).to_ipv6_mapped().octets();
            route.traffic_class = ip.dscp.value() << 2 | ip.ecn.value();
            route.hop_limit = ip.time_to_live;
            (ip.protocol, Ipv4Header::MIN_LEN, usize::from(ip.total_len))
        }
        EtherType::IPV6 | ROCE_V1 => {
            let (ip, _) = Ipv6Header::from_slice(datagram).ok()?;
            (route.from.gid, route.to.gid) = (ip.source, ip.destination);
            route.traffic_class = ip.traffic_class;
            route.flow_label = ip.flow_label.value();
            route.hop_limit = ip.hop_limit;
            (ip.next_header, GRH_SIZE, GRH_SIZE + usize::from(ip.payload_length))
        }
        _ => return None,
    };
    let (network, rest) = datagram.get(..size)?.split_at_checked(network_size)?;
    if ethernet.ether_type == ROCE_V1 {
        return Some((Route { network: Network::RoceV1, ..route }, network, &[], rest));
    }
    let (udp, transport) = UdpHeader::from_slice(rest).ok()?;
    route.udp_source_port = udp.source_port;
    (protocol == IpNumber::UDP && udp.destination_port == UDP_PORT)
        .then(|| (route, network, &rest[..UdpHeader::LEN], transport))
}

#[cfg(test)]
mod tests {
    use super::super::packet::{
        AckSyndrome, Atomic, Extra, Header, Operation, Part, Psn, Remote, Service, Session, WideAtomic,
    };
    use super::*;

    fn packet(network: Network, gid: &str, service: Service, operation: Operation) -> Packet {
        let gid = gid.parse::<std::net::Ipv6Addr>().unwrap().octets();
        let station = |node| PortAddress { gid, mac: [2, 0, 0, 0, 0, node], lid: 0 };
        let udp_source_port = if network == Network::RoceV2 { 0xc001 } else { 0 };
        Packet {
            route: Route { network, from: station(1), to: station(2), udp_source_port, ..Route::default() },
            header: Header {
                service,
                operation,
                destination: 0x123,
                psn: Psn::new(7),
                ack_request: true,
                solicited: true,
            },
            payload: b"hello".to_vec(),
        }
    }

    #[test]
    fn every_operation_survives_every_network_and_no_damage_does() {
        let remote = Remote { address: 0x1122_3344_5566_7788, key: 0x99, length: 8 };
        let (first, last) = (Part { first: true, last: false }, Part { first: false, last: true });
        let session = Session { access_key: 1, serial: 2, initiator: 3, first_psn: Psn::new(4) };
        let operations = [
            Operation::Send(first, Extra::None),
            Operation::Send(Part::ONLY, Extra::Immediate(5)),
            Operation::Send(last, Extra::Invalidate(6)),
            Operation::Write(first, remote, Extra::None),
            Operation::Write(last, Remote::default(), Extra::Immediate(7)),
            Operation::Read(remote),
            Operation::Atomic(remote, Atomic::CompareSwap { swap: 1, compare: 2 }),
            Operation::Atomic(remote, Atomic::FetchAdd { add: 3 }),
            Operation::Atomic(remote, Atomic::MaskedFetchAdd { add: 3, boundaries: 4 }),
            Operation::Atomic(
                remote,
                Atomic::MaskedCompareSwap { swap: 1, compare: 2, swap_mask: 3, compare_mask: 4 },
            ),
            Operation::Atomic(Remote { length: 16, ..remote }, Atomic::Wide(WideAtomic::FetchAdd)),
            Operation::Atomic(Remote { length: 32, ..remote }, Atomic::Wide(WideAtomic::CompareSwap)),
            Operation::ReadResponse { part: last, messages: 9 },
            Operation::AtomicResponse { original: 8, messages: 9 },
            Operation::Acknowledge { syndrome: AckSyndrome::Ack, messages: 9 },
            Operation::Acknowledge { syndrome: AckSyndrome::RnrNak(12), messages: 9 },
            Operation::Acknowledge { syndrome: AckSyndrome::AccessError, messages: 9 },
        ];
        let networks = [
            (Network::RoceV2, "::ffff:192.0.2.1"),
            (Network::RoceV2, "fe80::1"),
            (Network::RoceV1, "fe80::1"),
        ];
        let mut frame = Vec::new();
        for (network, gid) in networks {
            for operation in operations {
                for service in [
                    Service::Connected,
                    Service::UnreliableConnected,
                    Service::Extended { srq: if operation.is_request() { 0x61 } else { 0 } },
                    Service::Datagram { q_key: 1, source: 2 },
                    Service::Dynamic(session),
                ] {
                    let packet = packet(network, gid, service, operation);
                    encode(&packet, &mut frame);
                    assert_eq!(wire_size(&packet, &mut Vec::new()), frame.len());
                    assert_eq!(decode(&frame, Vec::new), Decoded::Rdma(packet));
                    assert!((0..frame.len()).all(|cut| decode(&frame[..cut], Vec::new) == Decoded::Other));
                    let in_payload = frame.len() - 8;
                    frame[in_payload] ^= 1;
                    assert_eq!(decode(&frame, Vec::new), Decoded::Corrupt);
                }
            }
        }
    }
}
