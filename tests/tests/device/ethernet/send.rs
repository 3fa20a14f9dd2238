//! Send queues.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::Command;
use std::time::Duration;

use mlx5dv::ErrorKind::{Completion, Exhausted, InvalidInput, TimedOut, Unsupported};
use mlx5dv::ethernet::{Checksums, Protocol, ReceiveQueue, SendQueue};
use mlx5dv::{Access, Inline, Pool, Region, Request};
use prm_layouts::values::{CqeSyndrome, InlineMode, WqState};

use super::{ETHERNET, Rig, attach, next, packet, plain, udp, waiting};
use crate::harness::{IN_PROCESS, Need, PATIENCE, Target, assert_refused};

const KERNEL: Need = Need("the kernel's driver", |device| device.name() != "emu");

tests![
    frames_of_every_form_arrive_in_order: ETHERNET,
    the_demanded_header_is_inlined: IN_PROCESS,
    frames_share_wqes_where_the_adapter_can: IN_PROCESS,
    an_empty_ring_takes_two_large_copies_wherever_it_stands: ETHERNET,
    an_open_wqe_spares_no_frame_its_checks: IN_PROCESS,
    checksums_are_filled_in: ETHERNET,
    a_refused_frame_comes_back: ETHERNET,
    a_frame_above_the_mtu_comes_back: IN_PROCESS,
    queues_follow_the_interfaces_mtu: ETHERNET + KERNEL,
    a_panic_posts_the_frames_before_it: ETHERNET,
    a_panic_posts_the_raw_frames_before_it: ETHERNET,
    a_false_completion_frees_no_frame_early: IN_PROCESS,
    a_lost_last_completion_is_made_up_by_the_next_batch: IN_PROCESS,
    a_failed_queue_recovers: ETHERNET,
    recovery_discards_completions_round_the_end_of_their_ring: IN_PROCESS,
    a_dropped_queue_sends_what_it_has_taken: ETHERNET,
    a_dropped_queue_stops_before_its_buffers_go: IN_PROCESS,
    a_packet_is_forwarded_without_a_copy: ETHERNET,
    raw_rings_send_single_and_multiple_frames: ETHERNET,
];

/// Pointers, gathered pieces and copies, mixed in batches that wrap a small ring at every offset.
fn send_every_form(target: &Target, multi_packet: bool, inline_up_to: usize) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let builder =
        SendQueue::builder(&rig.far_pd).blocks(32).multi_packet(multi_packet).inline_up_to(inline_up_to);
    let (_flow, mut sender, mut random) =
        (attach(&queue), builder.create().unwrap(), fastrand::Rng::with_seed(1));
    let piece = |bytes: &[u8]| rig.pool.take_copy(bytes).unwrap();
    for _ in 0..target.count(300, 15) {
        let mut sent = Vec::new();
        sender.batch(|batch| {
            for _ in 0..random.usize(1..80) {
                let (form, seed) = (random.u8(..6), random.u64(..1000));
                let frame = plain(seed, random.usize(18..=if form < 3 { 400 } else { 1514 }));
                let cut = random.usize(..=frame.len().min(30));
                let is_taken = match form {
                    0 => batch.push(Inline(&frame)).is_ok(),
                    5 => batch.push([piece(&frame[..cut]), piece(&[]), piece(&frame[cut..])]).is_ok(),
                    _ => batch.push(piece(&frame)).is_ok(),
                };
                sent.extend(is_taken.then_some(frame));
            }
        });
        sender.flush(PATIENCE).unwrap();
        assert!(!sent.is_empty() && waiting(&mut queue).into_iter().map(|(bytes, _)| bytes).eq(sent));
        assert_eq!(rig.pool.available(), rig.pool.count());
    }
}

fn an_empty_ring_takes_two_large_copies_wherever_it_stands(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_flow, mut sender) = (attach(&queue), SendQueue::builder(&rig.far_pd).blocks(32).create().unwrap());
    let (short, long) = (plain(0, 24), plain(1, 900));
    for nth in 0..32 {
        // A short frame moves the ring on by a block.
        let batch = if nth % 4 == 3 { [&long, &long].to_vec() } else { [&short].to_vec() };
        sender.batch(|frames| batch.iter().for_each(|frame| frames.push(Inline(frame)).unwrap()));
        sender.flush(PATIENCE).unwrap();
        assert_eq!(waiting(&mut queue).len(), batch.len());
    }
}

fn frames_of_every_form_arrive_in_order(target: &Target) {
    for (multi_packet, inline_up_to) in [(false, 0), (false, 256), (true, 0), (true, 448)] {
        send_every_form(target, multi_packet, inline_up_to);
    }
}

fn the_demanded_header_is_inlined(_: &Target) {
    let target = Target::emulator("min-inline=l2");
    send_every_form(&target, false, 0);
    send_every_form(&target, false, 128);
    let mut rig = Rig::new(&target);
    assert_eq!(rig.device.min_inline().unwrap(), 18);
    assert_eq!(rig.sender.sq().query().unwrap().min_wqe_inline_mode(), InlineMode::NONE);
    assert_refused(SendQueue::builder(&rig.pd).multi_packet(true).create(), Unsupported, "multi-packet");
    let mut queue = rig.queues(1).remove(0);
    let _flow = attach(&queue);
    rig.send(&plain(0, 15));
    rig.sender.send(Inline(&plain(0, 15))).unwrap();
    let padded = [plain(0, 15), vec![0; 3]].concat();
    assert_eq!([next(&mut queue).0, next(&mut queue).0], [padded.clone(), padded]);
}

fn frames_share_wqes_where_the_adapter_can(_: &Target) {
    for (options, blocks) in [("", 9), ("min-inline=l2", 32)] {
        let Rig { pool, mut sender, .. } = Rig::new(&Target::emulator(options));
        sender
            .batch(|batch| (0..32).for_each(|_| batch.push(pool.take_copy(&plain(0, 60)).unwrap()).unwrap()));
        assert_eq!(512 - sender.room(), blocks, "{options}");
        // This is too long to share one.
        sender.send(Inline(&plain(0, 950))).unwrap();
        sender.flush(PATIENCE).unwrap();
    }
}

fn an_open_wqe_spares_no_frame_its_checks(_: &Target) {
    let rig = Rig::new(&Target::emulator(""));
    let frame = |len| rig.pool.take_len(len).unwrap();
    for inline_up_to in [0, 100] {
        let mut sender = SendQueue::builder(&rig.far_pd).inline_up_to(inline_up_to).create().unwrap();
        sender.batch(|batch| {
            batch.push(frame(1518)).unwrap();
            assert_refused(batch.push(frame(1519)), InvalidInput, "the port's MTU allows");
            assert_refused(batch.push(frame(13)), InvalidInput, "shorter than an Ethernet header");
            [14, 100, 101, 1518].into_iter().for_each(|len| batch.push(frame(len)).unwrap());
        });
        assert_eq!(rig.pool.count() - rig.pool.available(), if inline_up_to == 0 { 5 } else { 3 });
    }
}

fn checksums_are_filled_in(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queue = rig.queues(1).remove(0);
    let _flow = attach(&queue);
    let (ip, udp_sum, tcp_sum) = (24..26, 40..42, 70..72);
    let (four, six) = (udp(1, 2), packet(None, Protocol::TCP, "[2001:db8::8]:1", "[2001:db8::9]:2"));
    let without = |frame: &[u8], sum: &std::ops::Range<usize>| {
        let mut frame = frame.to_vec();
        frame[sum.clone()].fill(0xee);
        frame
    };
    for multi_packet in [false, true] {
        for (checksums, sent, expected) in [
            (Checksums::all(), without(&without(&four, &ip), &udp_sum), four.clone()),
            (Checksums::IP, without(&without(&four, &ip), &udp_sum), without(&four, &udp_sum)),
            (Checksums::TRANSPORT, without(&six, &tcp_sum), six.clone()),
            (Checksums::empty(), without(&four, &ip), without(&four, &ip)),
        ] {
            rig.sender = SendQueue::builder(&rig.far_pd)
                .checksums(checksums)
                .multi_packet(multi_packet)
                .create()
                .unwrap();
            rig.send(&sent);
            assert_eq!(next(&mut queue).0, expected, "{checksums:?}");
        }
    }
}

fn a_refused_frame_comes_back(target: &Target) {
    let rig = Rig::new(target);
    assert_refused(SendQueue::builder(&rig.far_pd).inline_up_to(449).create(), InvalidInput, "448 bytes");
    for (multi_packet, capacity) in [(false, 32), (true, 58 + 58 + 6)] {
        let mut sender =
            SendQueue::builder(&rig.far_pd).blocks(1).multi_packet(multi_packet).create().unwrap();
        let frame = || rig.pool.take_copy(&plain(0, 60)).unwrap();
        assert_refused(sender.send(rig.pool.take().unwrap()), InvalidInput, "a frame of 0 bytes");
        assert_refused(sender.send(Inline(&[0; 13])), InvalidInput, "shorter than an Ethernet header");
        assert_refused(sender.send(Inline(&plain(0, 1514))), InvalidInput, "less inline data");
        let taken = sender.batch(|batch| std::iter::from_fn(|| batch.push(frame()).ok()).count());
        assert_eq!((taken, sender.room(), rig.pool.available()), (capacity, 0, rig.pool.count() - capacity));
        assert_refused(sender.send(frame()), Exhausted, "full");
        assert_eq!(*sender.send(frame()).unwrap_err().into_inner(), plain(0, 60));
        sender.flush(PATIENCE).unwrap();
    }
}

fn a_frame_above_the_mtu_comes_back(_: &Target) {
    for (mtu, multi_packet) in [(576, false), (576, true), (1500, false), (9000, true)] {
        let rig = Rig::new(&Target::emulator(&format!("mtu={mtu}")));
        let (mut queue, pool) = (rig.queues(1).remove(0), Pool::new(&rig.far_pd, 4, 10_000).unwrap());
        let mut sender = SendQueue::builder(&rig.far_pd).multi_packet(multi_packet).create().unwrap();
        // The port counts a header and a VLAN tag, whether or not the frame has one.
        let (_flow, longest, long) = (attach(&queue), plain(0, mtu + 18), plain(1, mtu + 19));
        let (piece, words) = (|bytes: &[u8]| pool.take_copy(bytes).unwrap(), "the port's MTU allows");
        assert_eq!(*sender.send(piece(&long)).unwrap_err().into_inner(), long);
        assert_refused(sender.send(Inline(&long)), InvalidInput, words);
        sender.batch(|batch| {
            batch.push(piece(&longest)).unwrap();
            assert_refused(batch.push([piece(&long[..99]), piece(&long[99..])]), InvalidInput, words);
            assert_refused(batch.push(piece(&long)), InvalidInput, words);
            batch.push([piece(&longest[..99]), piece(&longest[99..])]).unwrap();
        });
        sender.flush(PATIENCE).unwrap();
        assert!(waiting(&mut queue).iter().map(|(bytes, _)| bytes).eq([&longest; 2]));
        assert_eq!(pool.available(), 4);
    }
}

fn queues_follow_the_interfaces_mtu(target: &Target) {
    let rig = Rig::new(target);
    let adapter = mlx5dv::adapters()
        .unwrap()
        .into_iter()
        .find(|it| it.name.as_deref() == Some(rig.device.name()))
        .unwrap();
    let set_mtu = |mtu: usize| {
        let arguments = ["link", "set", &adapter.interfaces[0], "mtu", &mtu.to_string()];
        assert!(Command::new("ip").args(arguments).status().unwrap().success());
        // A queue asks no more often than this.
        std::thread::sleep(Duration::from_millis(100));
    };
    let (mtu, pool) = (rig.device.max_frame_len().unwrap() - 18, Pool::new(&rig.far_pd, 1, 9999).unwrap());
    let (mut sender, jumbo) = (SendQueue::new(&rig.far_pd).unwrap(), plain(0, 9018));
    let send = |sender: &mut SendQueue| sender.send(pool.take_copy(&jumbo).unwrap());
    assert_refused(send(&mut sender), InvalidInput, "longer than the 1518");

    set_mtu(9000);
    let mut queue = rig.queues(1).remove(0);
    let _flow = attach(&queue);
    send(&mut sender).unwrap();
    sender.flush(PATIENCE).unwrap();
    assert_eq!(next(&mut queue).0, jumbo);

    set_mtu(mtu);
    send(&mut sender).unwrap();
    assert_refused(sender.flush(PATIENCE), Completion, "MTU was lowered");
    assert_refused(send(&mut sender), InvalidInput, "longer than the 1518");

    // A sender that never flushes is told as well, and once.
    set_mtu(9000);
    let mut sender = SendQueue::new(&rig.far_pd).unwrap();
    set_mtu(mtu);
    send(&mut sender).unwrap();
    assert_refused(sender.reclaim(), Completion, "MTU was lowered");
    sender.flush(PATIENCE).unwrap();
    assert_refused(send(&mut sender), InvalidInput, "longer than the 1518");
}

fn a_panic_posts_the_frames_before_it(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let _flow = attach(&queue);
    for (multi_packet, count) in [(false, 3), (true, 0), (true, 3), (true, 70)] {
        let mut sender = SendQueue::builder(&rig.far_pd).multi_packet(multi_packet).create().unwrap();
        let frames = Vec::from_iter((0..count).map(|seed| plain(seed, 60)));
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            sender.batch(|batch| {
                frames.iter().for_each(|frame| batch.push(rig.pool.take_copy(frame).unwrap()).unwrap());
                resume_unwind(Box::new(()));
            })
        }));
        assert!(unwound.is_err());
        sender.flush(PATIENCE).unwrap();
        assert!(waiting(&mut queue).into_iter().map(|(bytes, _)| bytes).eq(frames));
        assert_eq!(rig.pool.available(), rig.pool.count());
    }
}

fn a_panic_posts_the_raw_frames_before_it(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_sq, mut ring, mut completions) =
        SendQueue::builder(&rig.far_pd).multi_packet(true).create_raw().unwrap();
    let (_flow, region) = (attach(&queue), Region::new(&rig.far_pd, 60, Access::empty()).unwrap());
    region.write(0, &plain(0, 60)).unwrap();
    for count in [5, 58, 70] {
        let frame =
            |nth| if nth < count { region.mr().sge(0, 60).unwrap() } else { resume_unwind(Box::new(())) };
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            ring.batch(|batch| {
                batch.multi_packet(7, Checksums::empty(), |it| unsafe { it.push_many(99, frame) })
            })
        }));
        assert!(unwound.is_err());
        (0..count).for_each(|_| assert_eq!(next(&mut queue).0, plain(0, 60)));
        while completions.poll_queue(&mut ring, 8, |tag, _| assert_eq!(tag, 7)).unwrap() == 0 {}
        assert_eq!((waiting(&mut queue), ring.room()), (vec![], 512));
    }
}

fn a_false_completion_frees_no_frame_early(_: &Target) {
    let target = Target::stepped("");
    let rig = Rig::new(&target);
    for (fault, is_written) in [
        ("corrupt:cqe@1:wqe_counter=32", true),
        ("corrupt:cqe@1:wqe_counter=40", true),
        ("corrupt:cqe@1:wqe_counter=999", true),
        ("corrupt:cqe@1:qpn=0x999", true),
        ("drop:cqe@1", false),
    ] {
        let mut sender = SendQueue::builder(&rig.far_pd).blocks(64).multi_packet(false).create().unwrap();
        let send = |sender: &mut SendQueue, count| {
            let frames = (0..count).map(|_| rig.pool.take_copy(&plain(0, 60)).unwrap());
            sender.batch(|batch| frames.for_each(|frame| batch.push(frame).unwrap()));
        };
        target.adapter().inject(&[fault.parse().unwrap()]);
        send(&mut sender, 32);
        target.adapter().settle();
        send(&mut sender, 1);
        send(&mut sender, 8);
        if !is_written {
            target.adapter().settle();
        }
        assert_refused(sender.reclaim(), Completion, "matches no outstanding request");
        assert_eq!(rig.pool.count() - rig.pool.available(), 9, "{fault}");
        target.adapter().settle();
        sender.flush(PATIENCE).unwrap();
        assert_eq!((rig.pool.available(), sender.room()), (rig.pool.count(), 64));

        // Nothing follows this one to show which completion was the false one.
        target.adapter().inject(&[fault.parse().unwrap()]);
        (0..2).for_each(|_| send(&mut sender, 32));
        target.adapter().settle();
        assert_refused(sender.reclaim(), Completion, "matches no outstanding request");
        target.adapter().settle();
        sender.flush(PATIENCE).unwrap();
        assert_eq!((rig.pool.available(), sender.room()), (rig.pool.count(), 64));
    }
}

fn a_lost_last_completion_is_made_up_by_the_next_batch(_: &Target) {
    let Rig { pool, mut sender, .. } = Rig::new(&Target::emulator("fault=drop:cqe@1"));
    let frame = || pool.take_copy(&plain(0, 60)).unwrap();
    sender.send(frame()).unwrap();
    assert_refused(sender.flush(Duration::from_millis(20)), TimedOut, "still unsent");
    sender.send(frame()).unwrap();
    assert_refused(sender.flush(PATIENCE), Completion, "matches no outstanding request");
    sender.flush(PATIENCE).unwrap();
    assert_eq!(pool.available(), pool.count());
}

fn a_failed_queue_recovers(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(1);
    let (_flow, foreign) = (attach(&queues[0]), Pool::new(&rig.pd, 1, 64).unwrap());
    for round in 0..3 {
        rig.sender.send(foreign.take_copy(&plain(0, 60)).unwrap()).unwrap();
        rig.sender.send(rig.pool.take_copy(&plain(0, 60)).unwrap()).unwrap();
        let error = rig.sender.flush(PATIENCE).unwrap_err();
        assert_eq!(error.completion().unwrap().syndrome(), CqeSyndrome::LOCAL_PROT_ERR);
        assert_eq!(rig.sender.sq().query().unwrap().state(), WqState::ERR);
        rig.sender.recover().unwrap();
        assert_eq!((foreign.available(), rig.pool.available()), (1, rig.pool.count()));
        assert!(rig.route(&plain(round, 61), &mut queues).is_some());
    }
}

fn recovery_discards_completions_round_the_end_of_their_ring(_: &Target) {
    let target = Target::stepped("");
    let rig = Rig::new(&target);
    let mut sender = SendQueue::builder(&rig.far_pd).blocks(32).create().unwrap();
    for count in [30, 4] {
        sender.reclaim().unwrap();
        (0..count).for_each(|_| sender.send(rig.pool.take_copy(&plain(0, 60)).unwrap()).unwrap());
        target.adapter().settle();
    }
    sender.recover().unwrap();
    sender.send(rig.pool.take_copy(&plain(0, 60)).unwrap()).unwrap();
    sender.reclaim().unwrap();
    assert_eq!(rig.pool.available(), rig.pool.count() - 1, "the adapter has yet to read the frame");
}

fn a_dropped_queue_sends_what_it_has_taken(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_flow, frames) = (attach(&queue), Vec::from_iter((0..100).map(|seed| plain(seed, 60))));
    for _ in 0..target.count(20, 2) {
        let mut sender = SendQueue::new(&rig.far_pd).unwrap();
        sender
            .batch(|batch| frames.iter().for_each(|it| batch.push(rig.pool.take_copy(it).unwrap()).unwrap()));
        drop(sender);
        assert_eq!(waiting(&mut queue).len(), frames.len());
    }
}

fn a_dropped_queue_stops_before_its_buffers_go(_: &Target) {
    let target = Target::stepped("");
    let Rig { pd, pool, mut sender, .. } = Rig::new(&target);
    let mut queue = ReceiveQueue::new(&pd).unwrap();
    let (_flow, _clone) = (attach(&queue), sender.sq().clone());
    sender.send(pool.take_copy(&plain(0, 60)).unwrap()).unwrap();
    drop(sender);
    assert_eq!(pool.available(), pool.count());
    target.adapter().settle();
    assert_eq!(waiting(&mut queue), []);
}

fn a_packet_is_forwarded_without_a_copy(target: &Target) {
    let mut rig = Rig::new(target);
    let [mut here, mut back] = [&rig.pd, &rig.far_pd]
        .map(|pd| ReceiveQueue::builder(pd).buffers(1).spare_buffers(0).create().unwrap());
    let (_flows, mut forwarder) = ([attach(&here), attach(&back)], SendQueue::new(&rig.pd).unwrap());
    for seed in 0..3 {
        let mut frame = plain(seed, 200);
        rig.send(&frame);
        let forward = |mut frame: mlx5dv::ethernet::Frame<'_>| {
            frame[20] ^= 1;
            forwarder.send(frame.keep()).unwrap();
        };
        assert_eq!(here.receive(1, forward).unwrap(), 1);
        frame[20] ^= 1;
        assert_eq!(next(&mut back).0, frame);
        forwarder.flush(PATIENCE).unwrap();
        // This posts the one buffer again.
        assert_eq!(waiting(&mut here), []);
    }
}

fn raw_rings_send_single_and_multiple_frames(target: &Target) {
    let rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.pd).unwrap();
    let (_sq, mut ring, mut completions) =
        SendQueue::builder(&rig.far_pd).multi_packet(true).create_raw().unwrap();
    let (_flow, region) = (attach(&queue), Region::new(&rig.far_pd, 4096, Access::empty()).unwrap());
    let frame = plain(0, 200);
    region.write(0, &frame).unwrap();
    let sge = |from: usize| region.mr().sge(from, frame.len() - from).unwrap();
    ring.batch(|batch| unsafe {
        for header in 0..40 {
            batch.push(Request::frame(sge(header)).with_header(&frame[..header]).unsignalled()).unwrap();
        }
        batch.push(Request::frame(Inline(&frame)).tag(1)).unwrap();
        batch.multi_packet(2, Checksums::empty(), |frames| {
            assert_eq!(frames.push_many(9, |_| sge(190)), 0);
            assert_eq!(frames.push_many(99, |nth| sge(if nth < 70 { 0 } else { 190 })), 70);
            (0..30).try_for_each(|_| frames.push(sge(0))).and_then(|()| frames.push_inline(&frame)).unwrap();
        });
    });
    (0..142).for_each(|_| assert_eq!(next(&mut queue).0, frame));
    let mut tags = Vec::new();
    while tags.len() < 2 {
        completions.poll_queue(&mut ring, 8, |tag, _| tags.push(tag)).unwrap();
    }
    assert_eq!((tags, ring.room()), (vec![1, 2], 512));
}
