//! Ethernet between our queues and those of verbs and of the kernel's own driver.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use mlx5dv::ethernet::{Filter, Flow, HashConfig, Priority, Protocol, ReceiveQueue, Rss, SendQueue, Tuple};
use mlx5dv::{Device, Pd, Pool};
use rdma_sys::{ibv_qp_type, ibv_wr_opcode};

use crate::run;
use crate::verbs::Verbs;

const PATIENCE: Duration = Duration::from_secs(20);
const KERNEL: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const US: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::new(192, 0, 2, 9)), 5000);
const OUR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 9];
/// Of Ethernet, IPv4 and UDP.
const HEADERS: usize = 42;

/// How the interface's counters grow during `action`.
fn counted(action: impl FnOnce()) -> BTreeMap<String, u64> {
    let read = || -> BTreeMap<String, u64> {
        let entry = |line: &str| {
            line.trim().split_once(": ").map(|(name, count)| (name.into(), count.parse().unwrap()))
        };
        run("ethtool --statistics eth0").lines().filter_map(entry).collect()
    };
    let before = read();
    action();
    read().into_iter().map(|(name, count)| (name.clone(), count - before[&name])).collect()
}

fn payload(seed: usize, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    std::iter::repeat_with(|| random.u8(..)).take(len).collect()
}

fn datagram(to_mac: [u8; 6], from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let (SocketAddr::V4(from), SocketAddr::V4(to), mut frame) = (from, to, Vec::new()) else {
        panic!("not IPv4")
    };
    let builder = PacketBuilder::ethernet2(OUR_MAC, to_mac).ipv4(from.ip().octets(), to.ip().octets(), 64);
    builder.udp(from.port(), to.port()).write(&mut frame, payload).unwrap();
    frame
}

/// Four queues that take what is sent to [`US`].
struct Listener {
    queues: Vec<ReceiveQueue>,
    rss: Rss,
    _flow: Flow,
    /// Frames loop back only while the adapter has two users.
    _second_user: Verbs,
}

impl Listener {
    fn new(device: &Device) -> Self {
        run(&format!("ip neighbour replace {} lladdr {} dev eth0", US.ip(), mlx5dv::ethernet::Mac(OUR_MAC)));
        let pd = Pd::new(device).unwrap();
        let queues: Vec<_> =
            (0..4).map(|_| ReceiveQueue::builder(&pd).buffers(64).create().unwrap()).collect();
        let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
        let filter = Filter::any().protocol(Protocol::UDP).destination(US.ip()).destination_port(US.port());
        Self { _flow: rss.steer(&filter, Priority::FIRST).unwrap(), queues, rss, _second_user: Verbs::open() }
    }

    /// The next payload from `source`, which must come on the predicted queue with right checksums.
    fn next_from(&mut self, source: SocketAddr) -> Vec<u8> {
        let hash = HashConfig::default().hash(&Tuple::new(Protocol::UDP, source, US).unwrap());
        let (queue, start, mut found) =
            (&mut self.queues[self.rss.table().queue_of(hash)], Instant::now(), None);
        while queue.receive(1, |frame| found = Some((frame[HEADERS..].to_vec(), frame.details()))).unwrap()
            == 0
        {
            assert!(start.elapsed() < PATIENCE, "nothing came from {source}");
        }
        let (bytes, details) = found.unwrap();
        assert_eq!(
            (details.hash, details.ip_checksum_ok, details.transport_checksum_ok),
            (hash, Some(true), Some(true))
        );
        bytes
    }
}

pub fn our_queues_receive_from_verbs(device: &Device) {
    let (mut listener, verbs) = (Listener::new(device), Verbs::open());
    let qp = verbs.create_qp(ibv_qp_type::IBV_QPT_RAW_PACKET, verbs.create_cq(64), 16, 16);
    qp.start_raw();
    for port in 1..40 {
        let (source, sent) = ((KERNEL, port).into(), payload(port.into(), 37 * usize::from(port)));
        let frame = datagram(OUR_MAC, source, US, &sent);
        verbs.write(0, &frame);
        qp.run(ibv_wr_opcode::IBV_WR_SEND, verbs.sge(0, frame.len()), |_| {});
        assert_eq!(listener.next_from(source), sent);
    }
}

pub fn our_queues_receive_from_the_kernels_interface(device: &Device) {
    let mut listener = Listener::new(device);
    for seed in 1..40 {
        let (socket, sent) = (UdpSocket::bind((KERNEL, 0)).unwrap(), payload(seed, 37 * seed));
        socket.send_to(&sent, US).unwrap();
        assert_eq!(listener.next_from(socket.local_addr().unwrap()), sent);
    }
}

pub fn the_kernel_receives_striding_and_compressed(device: &Device) {
    const BURST: usize = 32;
    // Frames loop back only while the adapter has two users.
    let _second_user = Verbs::open();
    let pd = Pd::new(device).unwrap();
    let (mut sender, pool) =
        (SendQueue::builder(&pd).multi_packet(true).create().unwrap(), Pool::new(&pd, BURST, 1514).unwrap());
    let socket = UdpSocket::bind((KERNEL, 0)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mac, address) = (device.mac().unwrap().0, socket.local_addr().unwrap());
    for (striding, compress) in [("off", "on"), ("on", "on"), ("on", "off")] {
        run(&format!("ethtool --set-priv-flags eth0 rx_striding_rq {striding} rx_cqe_compress {compress}"));
        let mut total = 0;
        let grown = counted(|| {
            // More than the driver's ring holds.
            while total < 2500 {
                let sent: Vec<_> =
                    (total..total + BURST).map(|seed| payload(seed, 18 + seed * 97 % 1450)).collect();
                let frames =
                    sent.iter().map(|bytes| pool.take_copy(&datagram(mac, US, address, bytes)).unwrap());
                sender.batch(|batch| frames.for_each(|frame| batch.push(frame).unwrap()));
                sender.flush(PATIENCE).unwrap();
                for bytes in sent {
                    let mut buffer = [0; 2048];
                    let len = socket.recv(&mut buffer).unwrap();
                    assert_eq!(buffer[..len], bytes);
                }
                total += BURST;
            }
        });
        let [compressed, errors] = ["rx_cqe_compress_pkts", "rx_wqe_err"].map(|name| grown[name]);
        println!("striding {striding}, compression {compress}: {compressed} of {total} compressed");
        assert_eq!((compressed > total as u64 / 2, errors), (compress == "on", 0));
    }
}

pub fn the_kernel_sends_multi_packet_wqes(device: &Device) {
    const SEGMENT: libc::c_int = 200;
    let (mut listener, socket) = (Listener::new(device), UdpSocket::bind((KERNEL, 0)).unwrap());
    // The kernel cuts such a send into frames of one piece each, and gives them to the driver together.
    run("ethtool --set-priv-flags eth0 skb_tx_mpwqe on && ethtool --offload eth0 sg off");
    let (size, len) = (SEGMENT, size_of_val(&SEGMENT) as libc::socklen_t);
    // SAFETY: the option is one integer.
    let status = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_UDP, libc::UDP_SEGMENT, (&raw const size).cast(), len)
    };
    assert_eq!(status, 0);
    let grown = counted(|| {
        for seed in 0..10 {
            let sent = payload(seed, 40 * SEGMENT as usize);
            socket.send_to(&sent, US).unwrap();
            for segment in sent.chunks(SEGMENT as usize) {
                assert_eq!(listener.next_from(socket.local_addr().unwrap()), segment);
            }
        }
    });
    run("ethtool --offload eth0 sg on");
    let [wqes, frames] = ["tx_mpwqe_blks", "tx_mpwqe_pkts"].map(|name| grown[name]);
    println!("{frames} frames in {wqes} multi-packet WQEs");
    assert!(frames >= 400 && wqes < frames / 4, "{frames} frames in {wqes} WQEs");
}
