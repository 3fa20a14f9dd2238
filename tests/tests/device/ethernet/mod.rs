//! Raw Ethernet. The frames come from a second opening of the adapter, which loops them back.

pub(crate) mod actions;
pub(crate) mod bus;
pub(crate) mod forward;
pub(crate) mod rate;
pub(crate) mod receive;
pub(crate) mod rss;
pub(crate) mod send;
pub(crate) mod steering;
pub(crate) mod tso;

use std::net::SocketAddr;
use std::time::Instant;

use etherparse::{IpNumber, PacketBuilder, PacketBuilderStep, VlanId};
use mlx5dv::ethernet::{
    Details, Filter, Flow, Mac, Priority, Protocol, ReceiveQueue, SendQueue, Tir, WorkQueue,
};
use mlx5dv::{Device, LinkLayer, Pd, Pool};

use crate::harness::{Need, PATIENCE, Target};
use crate::link::pattern;

const ETHERNET: Need = Need("an emulated adapter on Ethernet", |device| {
    device.is_emulated() && device.port(1).unwrap().link_layer == LinkLayer::Ethernet
});

/// Not the port's own, so that nothing of the kernel's is in the way.
const HERE: Mac = Mac([2, 0, 0, 0, 0, 0x77]);
const THERE: Mac = Mac([2, 0, 0, 0, 0, 0x88]);
/// For local experiments.
const ETHER_TYPE: u16 = 0x88b5;

struct Rig {
    device: Device,
    pd: Pd,
    /// Of the second opening, as are the pool and the sender.
    far_pd: Pd,
    pool: Pool,
    sender: SendQueue,
}

impl Rig {
    fn new(target: &Target) -> Self {
        let (device, far_pd) = (target.open(), Pd::new(&target.open()).unwrap());
        let (pool, sender) = (Pool::new(&far_pd, 256, 2048).unwrap(), SendQueue::new(&far_pd).unwrap());
        Self { pd: Pd::new(&device).unwrap(), device, far_pd, pool, sender }
    }

    fn queues(&self, count: usize) -> Vec<ReceiveQueue> {
        (0..count).map(|_| ReceiveQueue::builder(&self.pd).buffers(32).create().unwrap()).collect()
    }

    /// Without compression, the emulator has delivered a frame by the time that its send completes.
    fn send(&mut self, frame: &[u8]) {
        self.sender.send(self.pool.take_copy(frame).unwrap()).unwrap();
        self.sender.flush(PATIENCE).unwrap();
    }

    /// Posts the frames under one doorbell, so that their completions can be compressed.
    fn push_all(&mut self, frames: &[Vec<u8>]) {
        let copies = frames.iter().map(|frame| self.pool.take_copy(frame).unwrap());
        self.sender.batch(|batch| copies.for_each(|copy| batch.push(copy).unwrap()));
    }

    fn send_all(&mut self, frames: &[Vec<u8>]) {
        self.push_all(frames);
        self.sender.flush(PATIENCE).unwrap();
    }

    /// Sends a frame, and says which of `queues` got it, if any did.
    fn route(&mut self, frame: &[u8], queues: &mut [ReceiveQueue]) -> Option<(usize, Details)> {
        self.send(frame);
        let mut arrivals = Vec::new();
        for (index, queue) in queues.iter_mut().enumerate() {
            for (bytes, details) in waiting(queue) {
                assert_eq!(bytes, frame);
                arrivals.push((index, details));
            }
        }
        assert!(arrivals.len() <= 1, "{arrivals:?}");
        arrivals.pop()
    }
}

fn to_here() -> Filter {
    Filter::any().destination_mac(HERE)
}

fn attach(queue: &impl AsRef<WorkQueue>) -> Flow {
    Flow::new(&Tir::direct(queue).unwrap(), &to_here(), Priority::FIRST).unwrap()
}

fn waiting(queue: &mut ReceiveQueue) -> Vec<(Vec<u8>, Details)> {
    let mut frames = Vec::new();
    while queue.receive(5, |frame| frames.push((frame.to_vec(), frame.details()))).unwrap() > 0 {}
    frames
}

#[track_caller]
fn next(queue: &mut ReceiveQueue) -> (Vec<u8>, Details) {
    let (start, mut found) = (Instant::now(), None);
    while queue.receive(1, |frame| found = Some((frame.to_vec(), frame.details()))).unwrap() == 0 {
        assert!(start.elapsed() < PATIENCE, "no frame arrived");
        std::thread::yield_now();
    }
    found.unwrap()
}

/// Waits for `count` frames, and adds any surplus. Completions held for compression may come after the sender's.
fn at_least(count: usize, queue: &mut ReceiveQueue) -> Vec<(Vec<u8>, Details)> {
    let mut frames = Vec::from_iter((0..count).map(|_| next(queue)));
    frames.extend(waiting(queue));
    frames
}

/// A frame of `len` bytes that is not IP.
fn plain(seed: u64, len: usize) -> Vec<u8> {
    [&HERE.0[..], &THERE.0, &ETHER_TYPE.to_be_bytes(), &pattern(seed, len - 14)].concat()
}

/// An IP packet with right checksums.
fn packet(vlan: Option<u16>, protocol: Protocol, source: &str, destination: &str) -> Vec<u8> {
    let [source, destination] = [source, destination].map(|end| end.parse::<SocketAddr>().unwrap());
    let link = PacketBuilder::ethernet2(THERE.0, HERE.0);
    macro_rules! ip {
        ($link:expr) => {
            match (source, destination) {
                (SocketAddr::V4(from), SocketAddr::V4(to)) => {
                    $link.ipv4(from.ip().octets(), to.ip().octets(), 64)
                }
                (SocketAddr::V6(from), SocketAddr::V6(to)) => {
                    $link.ipv6(from.ip().octets(), to.ip().octets(), 64)
                }
                _ => panic!("two versions of IP"),
            }
        };
    }
    let ip: PacketBuilderStep<_> = match vlan {
        Some(id) => ip!(link.single_vlan(VlanId::try_new(id).unwrap())),
        None => ip!(link),
    };
    let (mut frame, payload) = (Vec::new(), pattern(0, 40));
    match protocol {
        Protocol::TCP => ip.tcp(source.port(), destination.port(), 1, 512).write(&mut frame, &payload),
        Protocol::UDP => ip.udp(source.port(), destination.port()).write(&mut frame, &payload),
        other => ip.write(&mut frame, IpNumber(other.0), &payload),
    }
    .unwrap();
    frame
}

fn udp(source_port: u16, destination_port: u16) -> Vec<u8> {
    packet(None, Protocol::UDP, &format!("192.0.2.8:{source_port}"), &format!("192.0.2.9:{destination_port}"))
}
