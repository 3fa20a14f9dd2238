//! Counters under seeded loss, held against a capture of all that was sent. The capture is made before the loss, and
//! is read here without the emulator's help.

use std::time::Duration;

use etherparse::{SlicedPacket, TransportSlice};
use mlx5dv::{Counter, CounterSet, Counters, Inline, Request};
use tempfile::NamedTempFile;

use crate::harness::{IN_PROCESS, Target};
use crate::link::Link;

tests![
    each_loss_of_a_lone_write_is_a_timeout: IN_PROCESS,
    each_gap_in_a_burst_is_a_nak: IN_PROCESS,
];

const WRITES: u64 = 320;
const SEEDS: [u32; 3] = [1, 2, 3];

// From the InfiniBand specification.
const WRITE_ONLY: u8 = 10;
const ACKNOWLEDGE: u8 = 17;
const SEQUENCE_NAK: u8 = 0x60;

struct Packet {
    bytes: u64,
    opcode: u8,
    psn: u32,
    /// Meaningful in an acknowledgement.
    syndrome: u8,
}

fn packets(capture: &[u8]) -> Vec<Packet> {
    const FILE_HEADER: usize = 24;
    let (mut rest, mut packets) = (&capture[FILE_HEADER..], Vec::new());
    while let Some((&[.., a, b, c, d], after)) = rest.split_first_chunk::<16>() {
        let frame;
        (frame, rest) = after.split_at(u32::from_ne_bytes([a, b, c, d]) as usize);
        let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(frame).unwrap().transport else {
            panic!("not RoCE v2")
        };
        let &[opcode, .., high, middle, low, syndrome] = udp.payload().first_chunk::<13>().unwrap();
        let psn = u32::from_be_bytes([0, high, middle, low]);
        packets.push(Packet { bytes: frame.len() as u64, opcode, psn, syndrome });
    }
    packets
}

struct Run {
    port: Counters,
    /// The port's counters again, unless the queue pairs had a set of their own.
    queues: Counters,
    requests: Vec<Packet>,
    answers: Vec<Packet>,
}

/// Completes `WRITES` WRITEs of one packet, `burst` at a time. The clock moves only when nothing else can, so that no
/// timeout is early.
fn run(seed: u32, burst: u64, has_own_set: bool) -> Run {
    let file = NamedTempFile::new().unwrap();
    let (port, queues) = {
        let target = Target::stepped(&format!("loss=10%,seed={seed},capture={}", file.path().display()));
        let (device, adapter) = (target.open(), target.adapter());
        let set = has_own_set.then(|| CounterSet::new(&device).unwrap());
        let mut link = Link::with(&device, |builder| set.iter().fold(builder, |it, set| it.counter_set(set)));
        for _ in 0..WRITES / burst {
            for _ in 0..burst {
                link.here.post(Request::write(Inline(b"counted!"), link.region.remote())).unwrap();
            }
            adapter.settle();
            for _ in 0..burst {
                while link.here_cq.try_next().unwrap().is_none() {
                    adapter.advance(Duration::from_millis(10));
                    adapter.settle();
                }
            }
        }
        let port = device.counters(1).unwrap();
        (port.clone(), set.map_or(port, |set| set.read().unwrap()))
    };
    let (requests, answers): (Vec<_>, Vec<_>) =
        packets(&std::fs::read(&file).unwrap()).into_iter().partition(|it| it.opcode == WRITE_ONLY);
    assert!(answers.iter().all(|it| it.opcode == ACKNOWLEDGE));
    Run { port, queues, requests, answers }
}

fn each_loss_of_a_lone_write_is_a_timeout(_: &Target) {
    for (seed, has_own_set) in SEEDS.into_iter().zip([false, true, false]) {
        let Run { port, queues, requests, answers } = run(seed, 1, has_own_set);
        // Each request that arrives is answered, and exactly one answer to each WRITE arrives.
        let (sent, answered) = (requests.len() as u64, answers.len() as u64);
        let (lost_requests, lost_answers) = (sent - answered, answered - WRITES);
        assert!(lost_requests > 10 && lost_answers > 10);
        let (request, answer) = (requests[0].bytes, answers[0].bytes);
        for (counters, counter, expected) in [
            (&queues, Counter::RxWriteRequests, WRITES),
            (&queues, Counter::LocalAckTimeoutErr, lost_requests + lost_answers),
            (&queues, Counter::DuplicateRequest, lost_answers),
            (&queues, Counter::OutOfSequence, 0),
            (&queues, Counter::PacketSeqErr, 0),
            (&queues, Counter::ReqCqeError, 0),
            (&port, Counter::LocalAckTimeoutErr, if has_own_set { 0 } else { lost_requests + lost_answers }),
            (&port, Counter::TxVportRdmaUnicastPackets, sent + answered),
            (&port, Counter::TxVportRdmaUnicastBytes, sent * request + answered * answer),
            (&port, Counter::RxVportRdmaUnicastPackets, answered + WRITES),
            (&port, Counter::RxVportRdmaUnicastBytes, answered * request + WRITES * answer),
            (&port, Counter::PortXmitPackets, sent + answered),
            (&port, Counter::PortRcvData, (answered * request + WRITES * answer) / 4),
            (&port, Counter::TxPacketsPhy, 0),
        ] {
            assert_eq!(counters.get(counter).unwrap(), expected, "{counter} with seed {seed}");
        }
    }
}

fn each_gap_in_a_burst_is_a_nak(_: &Target) {
    for seed in SEEDS {
        let Run { queues, requests, answers, .. } = run(seed, 8, false);
        let count = |counter| queues.get(counter).unwrap();
        let naks = answers.iter().filter(|it| it.syndrome == SEQUENCE_NAK).count() as u64;
        let is_going_back = |pair: &&[Packet]| pair[1].psn != (pair[0].psn + 1) % (1 << 24);
        let retries = requests.windows(2).filter(is_going_back).count() as u64;
        assert_eq!([count(Counter::RxWriteRequests), count(Counter::OutOfSequence)], [WRITES, naks]);
        assert_eq!(count(Counter::PacketSeqErr) + count(Counter::LocalAckTimeoutErr), retries);
        // Some NAKs are lost too.
        assert!((naks / 2..=naks).contains(&count(Counter::PacketSeqErr)) && naks > 10);
    }
}
