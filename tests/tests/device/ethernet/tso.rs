//! TCP segmentation. The frames that arrive are held against those that etherparse builds.

use etherparse::{IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder, TcpOptionElement, VlanId};
use mlx5dv::ErrorKind::{InvalidInput, Unsupported};
use mlx5dv::ethernet::{ReceiveQueue, SendQueue};
use mlx5dv::{Access, Inline, Pool, PostError, Region, Request};

use super::{ETHERNET, HERE, Rig, THERE, attach, next, plain, udp, waiting};
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::pattern;

tests![
    packets_of_every_form_are_cut_as_a_stack_would: ETHERNET,
    the_longest_packet_is_cut_and_one_more_byte_refused: ETHERNET,
    a_raw_ring_sends_a_tso: ETHERNET,
    a_refused_packet_comes_back: ETHERNET,
    an_adapter_without_tso_names_the_capability: IN_PROCESS,
];

/// The headers of a TCP connection.
#[derive(Clone, Copy)]
struct Stream {
    is_ipv6: bool,
    /// With a VLAN tag and TCP's timestamps.
    is_long: bool,
}

const PLAIN: Stream = Stream { is_ipv6: false, is_long: false };

impl Stream {
    /// The connection's `nth` segment, which starts `offset` bytes into its data.
    fn segment(self, nth: usize, offset: usize, is_last: bool, payload: &[u8]) -> Vec<u8> {
        let ip = if self.is_ipv6 {
            let header =
                Ipv6Header { source: [1; 16], destination: [2; 16], hop_limit: 64, ..Default::default() };
            IpHeaders::Ipv6(header, Default::default())
        } else {
            let (identification, source, destination) =
                (0xfffe_u16.wrapping_add(nth as u16), [192, 0, 2, 8], [192, 0, 2, 9]);
            let header =
                Ipv4Header { identification, source, destination, time_to_live: 64, ..Default::default() };
            IpHeaders::Ipv4(header, Default::default())
        };
        let link = PacketBuilder::ethernet2(THERE.0, HERE.0);
        let ip =
            if self.is_long { link.single_vlan(VlanId::try_new(7).unwrap()).ip(ip) } else { link.ip(ip) };
        let tcp = ip.tcp(1000, 2000, 0xffff_ff00_u32.wrapping_add(offset as u32), 512).ack(5);
        let tcp = tcp.options(&[TcpOptionElement::Timestamp(3, 4)][..self.is_long.into()]).unwrap();
        let mut frame = Vec::new();
        if is_last { tcp.psh() } else { tcp }.write(&mut frame, payload).unwrap();
        frame
    }

    /// Its lengths and checksums are those of an empty segment, and so wrong.
    fn headers(self) -> Vec<u8> {
        self.segment(0, 0, true, &[])
    }

    fn frames(self, payload: &[u8], mss: u16) -> Vec<Vec<u8>> {
        let (mss, parts) = (usize::from(mss), payload.chunks(mss.into()));
        let count = parts.len();
        parts.enumerate().map(|(nth, part)| self.segment(nth, nth * mss, nth + 1 == count, part)).collect()
    }
}

fn arrived(queue: &mut ReceiveQueue) -> Vec<Vec<u8>> {
    waiting(queue).into_iter().map(|(bytes, _)| bytes).collect()
}

/// Between plain frames, so that headers wrap a small ring at every offset.
fn packets_of_every_form_are_cut_as_a_stack_would(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_flow, mut random) = (attach(&queue), fastrand::Rng::with_seed(1));
    let piece = |bytes: &[u8]| rig.pool.take_copy(bytes).unwrap();
    for multi_packet in [false, true] {
        let mut sender =
            SendQueue::builder(&rig.far_pd).blocks(32).multi_packet(multi_packet).create().unwrap();
        for round in 0..target.count(300, 24) {
            let stream = Stream { is_ipv6: random.bool(), is_long: random.bool() };
            // No frame is so short that it is padded.
            let (mss, count) = (random.u16(10..=60), random.usize(..6));
            let payload = pattern(round as u64, count * usize::from(mss) + random.usize(6..=mss.into()));
            let (headers, other) = (stream.headers(), plain(round as u64, 60));
            let (whole, cut) =
                ([&headers[..], &payload].concat(), headers.len() + random.usize(..=payload.len()));
            sender.batch(|batch| {
                batch.push(piece(&other)).unwrap();
                match round % 4 {
                    0 => batch.push_tso(Inline(&whole), mss).unwrap(),
                    1 => batch.push_tso([piece(&headers), piece(&payload)], mss).unwrap(),
                    2 => {
                        batch.push_tso([piece(&whole[..cut]), piece(&[]), piece(&whole[cut..])], mss).unwrap()
                    }
                    _ => batch.push_tso(piece(&whole), mss).unwrap(),
                }
                batch.push(piece(&other)).unwrap();
            });
            assert!(
                round % 4 == 0 || rig.pool.available() < rig.pool.count() - 2,
                "the queue holds the packet"
            );
            sender.flush(PATIENCE).unwrap();
            assert_eq!(
                arrived(&mut queue),
                [vec![other.clone()], stream.frames(&payload, mss), vec![other]].concat()
            );
            assert_eq!(rig.pool.available(), rig.pool.count());
        }
    }
}

fn the_longest_packet_is_cut_and_one_more_byte_refused(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_flow, limit, headers) = (attach(&queue), rig.device.max_tso_len().unwrap(), PLAIN.headers());
    let (pool, payload) =
        (Pool::new(&rig.far_pd, 1, limit + 1).unwrap(), pattern(1, limit + 1 - headers.len()));
    let packet = [&headers[..], &payload].concat();
    assert_refused(rig.sender.send_tso(pool.take_copy(&packet).unwrap(), 1460), InvalidInput, "max_lso_cap");
    rig.sender.send_tso(pool.take_copy(&packet[..limit]).unwrap(), 1460).unwrap();
    rig.sender.flush(PATIENCE).unwrap();
    assert!(arrived(&mut queue) == PLAIN.frames(&payload[..payload.len() - 1], 1460));
}

fn a_raw_ring_sends_a_tso(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_sq, mut ring, mut completions) = SendQueue::builder(&rig.far_pd).create_raw().unwrap();
    let (_flow, region) = (attach(&queue), Region::new(&rig.far_pd, 3000, Access::empty()).unwrap());
    let (headers, payload, data) = (PLAIN.headers(), pattern(2, 3000), region.mr().sge(0, 3000).unwrap());
    region.write(0, &payload).unwrap();
    unsafe { ring.post(Request::tso(&headers, 1400, data).tag(7)) }.unwrap();
    PLAIN.frames(&payload, 1400).into_iter().for_each(|frame| assert_eq!(next(&mut queue).0, frame));
    while completions.poll_queue(&mut ring, 1, |tag, _| assert_eq!(tag, 7)).unwrap() == 0 {}

    // The ring does not look at the headers, so the adapter does.
    unsafe { ring.post(Request::tso(&headers[..34], 1400, data)) }.unwrap();
    let error = std::iter::repeat_with(|| completions.poll_queue(&mut ring, 1, |_, _| panic!()))
        .find_map(Result::err);
    assert!(error.unwrap().to_string().contains("exactly the Ethernet, IP and TCP headers"), "{error:?}");
}

fn a_refused_packet_comes_back(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_flow, headers, room) = (attach(&queue), PLAIN.headers(), rig.sender.room());
    let (packet, limit) = ([&headers[..], &pattern(3, 1900)].concat(), rig.device.max_frame_len().unwrap());
    let largest_mss = (limit - headers.len()) as u16;
    let mut fragment = packet.clone();
    fragment[20] |= 0x20;
    let behind = |link: &[u8]| [&packet[..12], link, &packet[14..]].concat();
    let (mislabelled, old_tag) = (behind(&[0x86, 0xdd]), behind(&[0x91, 0, 0, 7, 8, 0]));
    let macsec = behind(&[0x88, 0xe5, 0, 0, 0, 0, 0, 1, 8, 0]);
    for (first, second, mss, expected) in [
        (&packet[..], &[][..], 0, PostError::ZeroMss),
        (
            &packet,
            &[],
            largest_mss + 1,
            PostError::FrameTooLong { bytes: limit as u32 + 1, limit: limit as u32 },
        ),
        (&headers, &[], 100, PostError::NotTcp),
        (&packet[..50], &packet[50..], 100, PostError::NotTcp),
        (&[], &packet, 100, PostError::NotTcp),
        (&udp(1, 2), &[], 10, PostError::NotTcp),
        (&plain(0, 200), &[], 100, PostError::NotTcp),
        (&fragment, &[], 100, PostError::NotTcp),
        (&mislabelled, &[], 100, PostError::NotTcp),
        (&old_tag, &[], 100, PostError::NotTcp),
        (&macsec, &[], 100, PostError::NotTcp),
    ] {
        let pieces = [first, second].map(|bytes| rig.pool.take_copy(bytes).unwrap());
        let refused = rig.sender.send_tso(pieces, mss).unwrap_err();
        assert_eq!(refused.error(), expected);
        assert_eq!(refused.into_inner().map(|piece| piece.to_vec()), [first, second]);
    }
    assert_refused(rig.sender.send_tso(Inline(&packet), 100), InvalidInput, "use less inline data");
    assert_eq!((rig.sender.room(), rig.pool.available()), (room, rig.pool.count()));
    rig.sender.send_tso(rig.pool.take_copy(&packet).unwrap(), largest_mss).unwrap();
    rig.sender.flush(PATIENCE).unwrap();
    assert_eq!(arrived(&mut queue), PLAIN.frames(&packet[headers.len()..], largest_mss));

    // What counts is the longest frame that there will be.
    rig.sender.send_tso(rig.pool.take_copy(&packet[..limit]).unwrap(), u16::MAX).unwrap();
    rig.sender.flush(PATIENCE).unwrap();
    assert_eq!(arrived(&mut queue), PLAIN.frames(&packet[headers.len()..limit], u16::MAX));
}

fn an_adapter_without_tso_names_the_capability(_: &Target) {
    let mut rig = Rig::new(&Target::emulator("without=tso"));
    assert_refused(rig.device.max_tso_len(), Unsupported, "max_lso_cap");
    let packet = [PLAIN.headers(), pattern(0, 100)].concat();
    assert_refused(rig.sender.send_tso(Inline(&packet), 50), Unsupported, "max_lso_cap");
    rig.send(&packet);
}
