//! What a port's counters make of drops and congestion, and what is said of those that cannot be read.

use std::io::Write;
use std::os::unix::net::UnixStream;

use etherparse::{IpNumber, Ipv4Header, UdpHeader};
use mlx5dv::ethernet::{Filter, Flow, Mac, Priority, ReceiveQueue, SendQueue, Tir};
use mlx5dv::{Counter, Device, ErrorKind, Inline, Pd, Request};

use super::moving;
use crate::harness::{IN_PROCESS, Target, assert_refused};
use crate::link::{Link, next};

tests![
    reading_clears_nothing,
    marked_packets_and_notifications_are_counted: IN_PROCESS,
    frames_without_a_flow_or_room_are_counted: IN_PROCESS,
    what_cannot_be_read_has_a_reason_and_no_value: IN_PROCESS,
];

/// An adapter, and the far end of its cable.
struct Cabled {
    target: Target,
    device: Device,
    cable: UnixStream,
}

impl Cabled {
    const MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];

    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("link");
        let target = Target::stepped(&format!("link={}", path.display()));
        Self { device: target.open(), cable: UnixStream::connect(path).unwrap(), target }
    }

    fn receive(&mut self, to: [u8; 6], ether_type: u16, payload: &[u8]) {
        let frame = [&to[..], &[2, 0, 0, 0, 0, 2], &ether_type.to_be_bytes(), payload].concat();
        self.cable.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat()).unwrap();
        self.target.adapter().settle();
    }

    /// A RoCE v2 packet with this opcode and 16 bytes of zeros, for a queue pair that does not exist.
    fn receive_roce(&mut self, opcode: u8, ecn: u8) {
        const CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
        const UDP_BYTES: u16 = 8 + 12 + 16 + 4;
        let packet = |ip: &Ipv4Header, checksum, congestion| {
            let udp = UdpHeader { source_port: 0xc000, destination_port: 4791, length: UDP_BYTES, checksum };
            let transport = [opcode, 0, 0xff, 0xff, congestion, 0, 0x77, 0x77, 0, 0, 0, 0];
            [&ip.to_bytes()[..], &udp.to_bytes(), &transport, &[0; 16]].concat()
        };
        let mut ip = Ipv4Header::new(UDP_BYTES, 0xff, IpNumber::UDP, [192, 0, 2, 2], [192, 0, 2, 1]).unwrap();
        // The ICRC takes what a router may change as ones.
        (ip.dscp, ip.ecn, ip.header_checksum) = (63.try_into().unwrap(), 3.try_into().unwrap(), 0xffff);
        let icrc = CRC.checksum(&[&[0xff; 8][..], &packet(&ip, 0xffff, 0xff)].concat());
        ip.ecn = ecn.try_into().unwrap();
        ip.header_checksum = ip.calc_header_checksum();
        self.receive(Self::MAC, 0x0800, &[&packet(&ip, 0, 0)[..], &icrc.to_le_bytes()].concat());
    }

    fn counts<const N: usize>(&self, counters: [Counter; N]) -> [u64; N] {
        // Twice, as reading must not clear them.
        let [_, reading] = [(); 2].map(|()| self.device.counters(1).unwrap());
        counters.map(|counter| reading.get(counter).unwrap())
    }
}

fn reading_clears_nothing(target: &Target) {
    let device = target.open();
    let mut link = Link::new(&device);
    super::assert_grows(&device, Counter::RxWriteRequests, || {
        link.here.post(Request::write(Inline(b"counted"), link.region.remote())).unwrap();
        next(&mut link.here_cq);
    });
    let [first, second] = [(); 2].map(|()| device.counters(1).unwrap());
    assert!(first.get(Counter::TxVportRdmaUnicastBytes).unwrap() > 0);
    for (counter, value) in moving(&first) {
        assert!(second.get(counter).unwrap() >= value, "{counter}");
    }
}

fn marked_packets_and_notifications_are_counted(_: &Target) {
    const SEND_ONLY: u8 = 4;
    const CNP: u8 = 0x81;
    let mut cabled = Cabled::new();
    [0b00, 0b01, 0b10, 0b11, 0b11].into_iter().for_each(|ecn| cabled.receive_roce(SEND_ONLY, ecn));
    (0..3).for_each(|_| cabled.receive_roce(CNP, 0b10));
    let congestion =
        [Counter::NpEcnMarkedRocePackets, Counter::NpCnpSent, Counter::RpCnpIgnored, Counter::RpCnpHandled];
    assert_eq!(cabled.counts(congestion), [2, 0, 3, 0]);
    assert_eq!(cabled.counts([Counter::RxPacketsPhy, Counter::RxVportRdmaUnicastPackets]), [8, 8]);
}

fn frames_without_a_flow_or_room_are_counted(_: &Target) {
    const EXPERIMENTAL: u16 = 0x88b5;
    let mut cabled = Cabled::new();
    let pd = Pd::new(&cabled.device).unwrap();
    let queue = ReceiveQueue::builder(&pd).buffer_bytes(100).create().unwrap();
    let [taken, dropped, unwanted] = [7, 8, 9].map(|last| [2, 0, 0, 0, 0, last]);
    let to = |mac| Filter::any().destination_mac(Mac(mac));
    let _taking = Flow::new(&Tir::direct(&queue).unwrap(), &to(taken), Priority::FIRST).unwrap();
    let _dropping = Flow::dropping(&cabled.device, &to(dropped), Priority::FIRST, None).unwrap();
    for (mac, len, times) in [(taken, 50, 1), (taken, 200, 2), (dropped, 50, 4), (unwanted, 50, 8)] {
        (0..times).for_each(|_| cabled.receive(mac, EXPERIMENTAL, &vec![0; len]));
    }
    // A frame on its way out is no miss.
    let mut sender = SendQueue::new(&pd).unwrap();
    sender.send(Inline(&[2; 60])).unwrap();
    cabled.target.adapter().settle();
    assert_eq!(cabled.counts([Counter::RxOversizePktsBuffer, Counter::RxSteerMissedPackets]), [2, 8]);
    assert_eq!(cabled.counts([Counter::RxPacketsPhy, Counter::TxPacketsPhy]), [15, 1]);
}

fn what_cannot_be_read_has_a_reason_and_no_value(target: &Target) {
    let read = |options| Target::stepped(options).open().counters(1).unwrap();
    let whole = read("");
    for (options, counter, kind, words) in [
        ("", Counter::RoceAdpRetrans, ErrorKind::Unsupported, "roce_accl"),
        ("", Counter::DevInternalQueueOob, ErrorKind::Unsupported, "vnic_env_int_rq_oob"),
        ("", Counter::RxIcrcEncapsulated, ErrorKind::Unsupported, "Linux does not show"),
        ("link-layer=ib", Counter::RxPauseCtrlPhy, ErrorKind::Unsupported, "only an Ethernet port"),
        ("function=vf", Counter::RxCrcErrorsPhy, ErrorKind::Unsupported, "physical function"),
        ("devx=off", Counter::TxVportUnicastBytes, ErrorKind::System, "DevX"),
        ("fault=fail:QUERY_VNIC_ENV", Counter::RxSteerMissedPackets, ErrorKind::Command, "QUERY_VNIC_ENV"),
    ] {
        let counters = read(options);
        for counters in [&counters, &counters.since(&whole), &whole.since(&counters)] {
            assert_refused(counters.get(counter), kind, words);
            assert_eq!(counters.values().count() + counters.absent().count(), Counter::ALL.len());
            assert_eq!(counters.get(Counter::PacketSeqErr).unwrap(), 0);
        }
    }
    assert_refused(target.open().counters(2), ErrorKind::InvalidInput, "no port 2");
}
