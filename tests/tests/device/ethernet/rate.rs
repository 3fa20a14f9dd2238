//! Many frames, through every combination of striding and compression.

use std::time::Instant;

use mlx5dv::Device;
use mlx5dv::ethernet::{
    Compression, HashConfig, Priority, Protocol, ReceiveQueue, Rss, SendQueue, Strides, Tuple,
};

use super::{ETHERNET, Rig, at_least, attach, plain, to_here, udp, waiting};
use crate::harness::{IN_PROCESS, Need, PATIENCE, Target};

const ENHANCED: Need =
    Need("enhanced CQE compression", |device| device.caps().general().enhanced_cqe_compression());

tests![
    a_million_frames_plain: ETHERNET,
    a_million_frames_compressed: ETHERNET,
    a_million_frames_enhanced: ETHERNET + ENHANCED,
    a_million_frames_striding: ETHERNET,
    a_million_frames_striding_compressed: ETHERNET,
    a_million_frames_striding_enhanced: ETHERNET + ENHANCED,
    compressed_completions_keep_their_hashes: ETHERNET,
    a_slot_that_was_always_passed_over_never_looks_new: IN_PROCESS,
    the_emulator_ends_a_block_with_the_ring: IN_PROCESS,
];

/// A buffer takes some twenty frames, and mostly ends in a filler.
const STRIDES: Option<Strides> = Some(Strides { bytes: 64, count: 256 });

pub(super) fn formats(device: &Device) -> Vec<(Option<Strides>, Compression)> {
    let layouts = [Compression::Off, Compression::Basic].into_iter();
    let layouts = layouts.chain(ENHANCED.1(device).then_some(Compression::Enhanced));
    layouts.flat_map(|compression| [(None, compression), (STRIDES, compression)]).collect()
}

fn a_million_frames_plain(target: &Target) {
    pass_frames(target, None, Compression::Off);
}

fn a_million_frames_compressed(target: &Target) {
    pass_frames(target, None, Compression::Basic);
}

fn a_million_frames_enhanced(target: &Target) {
    pass_frames(target, None, Compression::Enhanced);
}

fn a_million_frames_striding(target: &Target) {
    pass_frames(target, STRIDES, Compression::Off);
}

fn a_million_frames_striding_compressed(target: &Target) {
    pass_frames(target, STRIDES, Compression::Basic);
}

fn a_million_frames_striding_enhanced(target: &Target) {
    pass_frames(target, STRIDES, Compression::Enhanced);
}

fn pass_frames(target: &Target, strides: Option<Strides>, compression: Compression) {
    /// As many of the longest frames as the buffers surely take.
    const WINDOW: usize = 64;
    let (rig, total) = (Rig::new(target), target.count(1_000_000, 10_000));
    let builder = ReceiveQueue::builder(&rig.pd).buffers(if strides.is_some() { 8 } else { WINDOW });
    let mut queue = builder.striding(strides).compression(compression).create().unwrap();
    let (_flow, mut sender) =
        (attach(&queue), SendQueue::builder(&rig.far_pd).multi_packet(true).create().unwrap());
    // A prime number of them, so that the sequence never falls in step with a ring.
    let mut random = fastrand::Rng::with_seed(1);
    let frames: Vec<_> = (0..1009).map(|seed| plain(seed, random.usize(60..=1514))).collect();

    let (mut sent, mut received, mut fillers, mut last_progress) = (0, 0, 0, Instant::now());
    let mut buffer_used = 0;
    while received < total {
        sender.reclaim().unwrap();
        let burst = (received + WINDOW).min(total).min(sent + rig.pool.available()) - sent;
        if burst >= random.usize(1..=WINDOW).min(total - sent) {
            sender.batch(|batch| {
                for index in sent..sent + burst {
                    batch.push(rig.pool.take_copy(&frames[index % frames.len()]).unwrap()).unwrap();
                }
            });
            sent += burst;
        }
        let check = |frame: mlx5dv::ethernet::Frame<'_>| {
            assert!(*frame == *frames[received % frames.len()], "frame {received}");
            received += 1;
            if let Some(Strides { bytes, count }) = strides {
                let needed = frame.len().div_ceil(bytes);
                if buffer_used + needed > count {
                    fillers += usize::from(std::mem::take(&mut buffer_used) < count);
                }
                buffer_used += needed;
            }
        };
        if queue.receive(random.usize(1..=WINDOW), check).unwrap() > 0 {
            last_progress = Instant::now();
        } else {
            assert!(last_progress.elapsed() < PATIENCE, "frame {received} of {sent} did not arrive");
            std::thread::yield_now();
        }
    }
    let counts = queue.counts();
    println!("{counts:?}, {fillers} fillers");
    assert_eq!((counts.frames, counts.too_long), (total as u64, 0));
    assert_eq!(counts.compressed > counts.frames / 2, compression != Compression::Off);
    assert_eq!(fillers > total / 50, strides.is_some());
}

fn compressed_completions_keep_their_hashes(target: &Target) {
    let mut rig = Rig::new(target);
    for (strides, compression) in formats(&rig.device) {
        let mut queues =
            [ReceiveQueue::builder(&rig.pd).striding(strides).compression(compression).create().unwrap()];
        let _flow =
            Rss::new(&queues, &HashConfig::default()).unwrap().steer(&to_here(), Priority::FIRST).unwrap();
        rig.send_all(&Vec::from_iter((0..50).map(|port| udp(port, 9))));
        let arrived = at_least(50, &mut queues[0]);
        for (port, (bytes, details)) in (0..).zip(&arrived) {
            let tuple =
                Tuple::new(Protocol::UDP, ([192, 0, 2, 8], port).into(), ([192, 0, 2, 9], 9).into()).unwrap();
            let expected = (&udp(port, 9), HashConfig::default().hash(&tuple), Some(true));
            assert_eq!((bytes, details.hash, details.transport_checksum_ok), expected);
        }
        let untimed = arrived.iter().filter(|(_, details)| details.timestamp.is_none()).count();
        assert_eq!((arrived.len(), untimed as u64), (50, queues[0].counts().compressed));
        assert_eq!(untimed > 0, compression != Compression::Off);
    }
}

/// The enhanced layout shows ownership by a count of passes in one byte, and writes two slots for a burst of eight.
fn a_slot_that_was_always_passed_over_never_looks_new(_: &Target) {
    for steady_passes in [255, 256, 384, 512] {
        let target = Target::stepped("");
        let mut rig = Rig::new(&target);
        let builder = ReceiveQueue::builder(&rig.pd).buffers(8).compression(Compression::Enhanced);
        let mut queue = builder.create().unwrap();
        let (_flow, slots) = (attach(&queue), 1 << queue.work_queue().cq().query().unwrap().log_cq_size());
        for burst in std::iter::repeat_n(8, steady_passes * slots / 8).chain([2, 3, 8]) {
            pass_burst(&target, &mut rig, &mut queue, burst);
        }
        assert!(queue.counts().compressed > queue.counts().frames * 3 / 4);
    }
}

/// DPDK reads past its ring otherwise.
fn the_emulator_ends_a_block_with_the_ring(_: &Target) {
    // The last burst is one frame in the last slot, which is whole, and a block of four.
    for (compression, expected) in
        [(Compression::Basic, [5, 10, 15, 19]), (Compression::Enhanced, [4, 8, 12, 15])]
    {
        let target = Target::stepped("");
        let mut rig = Rig::new(&target);
        let mut queue = ReceiveQueue::builder(&rig.pd).buffers(8).compression(compression).create().unwrap();
        let _flow = attach(&queue);
        assert_eq!(1 << queue.work_queue().cq().query().unwrap().log_cq_size(), 16);
        for compressed in expected {
            pass_burst(&target, &mut rig, &mut queue, 5);
            assert_eq!(queue.counts().compressed, compressed, "{compression:?}");
        }
    }
}

/// Frames that arrive in one turn of a stepped adapter.
fn pass_burst(target: &Target, rig: &mut Rig, queue: &mut ReceiveQueue, count: u64) {
    let frames: Vec<_> = (0..count).map(|seed| plain(seed, 60)).collect();
    rig.push_all(&frames);
    target.adapter().settle();
    rig.sender.reclaim().unwrap();
    assert!(waiting(queue).iter().map(|(bytes, _)| bytes).eq(&frames));
}
