//! Unreliable datagrams.

use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{
    Access, Completion, CompletionQueue, ConnectOptions, Device, Endpoint, ErrorKind, GRH_BYTES, GidKind,
    GidSelector, Inline, PathOptions, Pd, Peer, Pool, PostError, QKey, Region, Request, Sender, UarKind,
    UdBuilder, UdQp,
};
use prm_layouts::values::{CqeSyndrome, QpState, QpType};

use crate::harness::{EMULATED, IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

tests![
    datagrams_of_every_length_arrive_without_their_header,
    a_batch_goes_to_several_peers,
    a_server_replies_from_the_gid_that_was_written_to: EMULATED,
    infiniband_senders_are_local_or_global: IN_PROCESS,
    a_wrong_q_key_is_dropped,
    a_datagram_with_no_receive_is_dropped: IN_PROCESS,
    what_cannot_be_sent_is_refused,
    a_failed_resolution_says_why: IN_PROCESS,
    a_receive_that_is_too_small_fails_until_a_reset,
    raw_rings_send_datagrams,
];

pub(crate) struct Station {
    pub(crate) qp: UdQp,
    pub(crate) cq: CompletionQueue,
    pub(crate) pool: Pool,
}

impl Station {
    pub(crate) fn new(device: &Device, choose: impl FnOnce(UdBuilder<'_>) -> UdBuilder<'_>) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 128).unwrap());
        let qp = choose(UdQp::builder(&pd).send_depth(32).receive_depth(8)).create(&mut cq).unwrap();
        Self { pool: Pool::new(&pd, 32, qp.receive_capacity()).unwrap(), qp, cq }
    }

    pub(crate) fn listen(&mut self) {
        self.qp.post_receive(0, self.pool.take().unwrap()).unwrap();
    }

    pub(crate) fn send(&mut self, peer: &Peer<QKey>, bytes: &[u8]) {
        self.qp.post(peer, Request::send(self.pool.take_copy(bytes).unwrap())).unwrap();
        next(&mut self.cq);
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, bytes: &[u8]) -> Completion {
        let datagram = next(&mut self.cq);
        assert_eq!((datagram.data(), datagram.received_len()), (bytes, Some(bytes.len())));
        datagram
    }
}

/// Sends to `endpoint`, which is the server's, and has the server answer whoever it finds has sent.
fn echo(client: &mut Station, server: &mut Station, endpoint: &Endpoint) -> [Sender; 2] {
    server.listen();
    client.listen();
    client.send(&client.qp.peer(endpoint).unwrap(), b"ping");
    let datagram = server.expect(b"ping");
    let asker = server.qp.sender(&datagram).unwrap();
    assert_eq!(client.qp.sender(&datagram), None);
    let reply = Request::send(datagram.into_buffer().unwrap());
    server.qp.post(&server.qp.reply_peer(&asker).unwrap(), reply).unwrap();
    assert_eq!(server.qp.sender(&next(&mut server.cq)), None);
    let answer = client.expect(b"ping");
    [asker, client.qp.sender(&answer).unwrap()]
}

fn datagrams_of_every_length_arrive_without_their_header(target: &Target) {
    let (device, count) = (target.open(), target.count(34_000, 60));
    for doorbell in [UarKind::BlueFlame, UarKind::Shared] {
        let [mut here, mut there] = [(); 2].map(|()| Station::new(&device, |it| it.doorbell(doorbell)));
        let (peer, longest) = (here.qp.peer(&there.qp.endpoint()).unwrap(), here.qp.max_payload());
        for number in 0..count {
            let message = pattern(number as u64, if number == 1 { longest } else { number * 19 % longest });
            there.listen();
            // Inline data of odd sizes makes WQEs start at odd blocks, and so wrap round the ring's end.
            if message.len() < 200 {
                here.qp.post(&peer, Request::send(Inline(&message)).with_immediate(number as u32)).unwrap();
                next(&mut here.cq);
            } else {
                here.send(&peer, &message);
            }
            assert_eq!(there.expect(&message).immediate(), (message.len() < 200).then_some(number as u32));
        }
    }
}

fn a_batch_goes_to_several_peers(target: &Target) {
    let device = target.open();
    let mut sender = Station::new(&device, |it| it);
    let mut stations = [1, 2, 3].map(|key| Station::new(&device, |it| it.q_key(QKey::new(key).unwrap())));
    stations.iter_mut().for_each(Station::listen);
    let first = sender.qp.peer(&stations[0].qp.endpoint()).unwrap();
    // Peers are plain values, so they can come from another thread.
    let peers = stations.each_ref().map(|it| (it.qp.number(), it.qp.q_key()));
    let peers = std::thread::spawn(move || peers.map(|(qpn, key)| first.neighbour(qpn, key))).join().unwrap();
    sender.qp.batch(|batch| {
        for (peer, number) in peers.iter().zip(0..) {
            batch.push(peer, Request::send(Inline(&[number; 5])).signalled(number == 2)).unwrap();
        }
    });
    for (station, number) in stations.iter_mut().zip(0..) {
        station.expect(&[number; 5]);
    }
}

fn a_server_replies_from_the_gid_that_was_written_to(target: &Target) {
    let device = target.open();
    let (mut server, gids) = (Station::new(&device, |it| it), device.gids(1).unwrap());
    assert!(gids.iter().any(|entry| entry.kind != GidKind::RoceV2) && !gids.is_empty());
    for entry in gids {
        let mut client = Station::new(&device, |it| it.gid(GidSelector::Index(entry.index)));
        let mut endpoint = server.qp.endpoint();
        endpoint.gid = Some(entry.gid);
        let found =
            echo(&mut client, &mut server, &endpoint).map(|it| (it.endpoint().gid, it.endpoint().qpn));
        assert_eq!(
            found,
            [client.qp.number(), server.qp.number()].map(|qpn| (Some(entry.gid), qpn)),
            "{entry:?}"
        );
    }
}

fn infiniband_senders_are_local_or_global(_: &Target) {
    let device = Target::emulator("link-layer=ib").open();
    let [mut client, mut server] =
        [(); 2].map(|()| Station::new(&device, |it| it.gid(GidSelector::Index(0))));
    let global = server.qp.endpoint();
    for endpoint in [global, global.to_local().unwrap()] {
        let [asker, _] = echo(&mut client, &mut server, &endpoint);
        assert_eq!((asker.endpoint().gid, asker.endpoint().lid), (endpoint.gid, endpoint.lid));
    }
    assert!(global.is_global() && global.lid != 0);
}

fn a_wrong_q_key_is_dropped(target: &Target) {
    let (device, key) = (target.open(), QKey::new(0x1234).unwrap());
    let (mut here, mut there) = (Station::new(&device, |it| it), Station::new(&device, |it| it.q_key(key)));
    let attributes = there.qp.attributes().unwrap();
    assert_eq!(
        (attributes.state, attributes.transport, attributes.q_key),
        (QpState::RTS, QpType::UD, Some(key))
    );
    there.listen();
    here.send(&here.qp.peer(&there.qp.endpoint()).unwrap(), b"wrong");
    here.send(&here.qp.peer_with(&there.qp.endpoint(), key, &PathOptions::default()).unwrap(), b"right");
    there.expect(b"right");
}

fn a_datagram_with_no_receive_is_dropped(_: &Target) {
    let target = Target::stepped("");
    let mut station = Station::new(&target.open(), |it| it);
    let peer = station.qp.peer(&station.qp.endpoint()).unwrap();
    for message in [b"early", b"later"] {
        station.qp.post(&peer, Request::send(Inline(message)).unsignalled()).unwrap();
        target.adapter().settle();
        station.listen();
    }
    station.expect(b"later");
}

fn what_cannot_be_sent_is_refused(target: &Target) {
    let mut station = Station::new(&target.open(), |it| it);
    let (peer, limit) = (station.qp.peer(&station.qp.endpoint()).unwrap(), station.qp.max_payload());
    let halves = [limit / 2, limit / 2 + 1].map(|len| station.pool.take_len(len).unwrap());
    let refused = station.qp.post(&peer, Request::send(halves)).unwrap_err();
    assert_eq!(refused.error(), PostError::DatagramTooLong { bytes: limit as u32 + 1, limit: limit as u32 });
    let refused = station.qp.batch(|batch| batch.push(&peer, refused.into_inner()));
    assert_refused(refused, ErrorKind::InvalidInput, "longer than the port's MTU");
    let invalidating = station.qp.post(&peer, Request::send(()).with_invalidate(Default::default()));
    assert_refused(invalidating, ErrorKind::InvalidInput, "cannot invalidate");
    assert_refused(QKey::new(0x8001_0000), ErrorKind::InvalidInput, "privileged");
    assert!(station.qp.is_idle());
}

fn a_failed_resolution_says_why(_: &Target) {
    let station = Station::new(&Target::emulator("").open(), |it| it);
    let resolve = |gid: Option<&str>| {
        station.qp.peer(&Endpoint::new(gid.map(|gid| gid.parse().unwrap()), 0, station.qp.number()))
    };
    assert_refused(resolve(None), ErrorKind::InvalidInput, "the peer has no GID");
    assert_refused(resolve(Some("2001:db8::1")), ErrorKind::InvalidInput, "different families");
    assert_refused(resolve(Some("192.0.2.99")), ErrorKind::TimedOut, "answers a ping");
    assert_refused(resolve(Some("198.51.100.1")), ErrorKind::System, "add a route");
}

fn a_receive_that_is_too_small_fails_until_a_reset(target: &Target) {
    let device = target.open();
    let [mut here, mut there] = [(); 2].map(|()| Station::new(&device, |it| it));
    let peer = here.qp.peer(&there.qp.endpoint()).unwrap();
    let pd = Pd::new(&device).unwrap();
    there.qp = UdQp::builder(&pd).send_depth(4).receive_depth(4).create(&mut there.cq).unwrap();
    there.pool = Pool::new(&pd, 4, GRH_BYTES + 8).unwrap();
    let peer = peer.neighbour(there.qp.number(), there.qp.q_key());
    there.listen();
    there.listen();
    here.send(&peer, b"nine long");
    assert_eq!(next_failure(&mut there.cq).0.syndrome(), CqeSyndrome::LOCAL_LENGTH_ERR);
    there.qp.drain(&mut there.cq, PATIENCE, |result| assert!(result.is_err())).unwrap();
    there.qp.reset().unwrap();
    there.listen();
    here.send(&peer, b"just fit");
    there.expect(b"just fit");
}

fn raw_rings_send_datagrams(target: &Target) {
    let device = target.open();
    let (pd, (cq, mut completions)) =
        (Pd::new(&device).unwrap(), CqBuilder::new(&device, 64).create().unwrap());
    let builder = QpBuilder::new(&pd, &cq).datagram(QKey::default()).scatter_to_cqe();
    let (mut qp, mut rings) = builder.send_blocks(8).receive_slots(8).create().unwrap();
    assert_refused(
        qp.connect(&qp.endpoint(), &ConnectOptions::default()),
        ErrorKind::InvalidInput,
        "only RC",
    );
    let region = Region::new(&pd, 256, Access::LOCAL_WRITE).unwrap();
    let (local, path) = (qp.local_address(), PathOptions::default());
    let peer = Peer::resolve(&pd, local, &qp.endpoint(), QKey::default(), &path).unwrap();
    unsafe { rings.receive.as_mut().unwrap().post(7, region.mr().sge(0, 256).unwrap()) }.unwrap();
    unsafe { rings.send.post(Request::send(Inline(b"raw")).unsignalled().to(&peer)) }.unwrap();
    let (mut seen, started) = (None, std::time::Instant::now());
    while completions.poll_queue(&mut rings, 1, |tag, cqe| seen = Some((tag, *cqe))).unwrap() == 0 {
        assert!(started.elapsed() < PATIENCE);
    }
    let ((tag, cqe), bytes) = (seen.unwrap(), region.to_vec(0, GRH_BYTES + 3).unwrap());
    assert_eq!((tag, cqe.byte_cnt() as usize, &bytes[GRH_BYTES..]), (7, bytes.len(), &b"raw"[..]));
    let sender = Sender::of(local, &cqe, bytes.first_chunk().unwrap()).endpoint();
    assert_eq!((sender.gid, sender.qpn), (qp.endpoint().gid, qp.number()));
}
