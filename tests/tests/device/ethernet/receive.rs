//! Receive queues: their flags, states and buffers.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use mlx5dv::ErrorKind::{Completion, InvalidInput, Unsupported};
use mlx5dv::ethernet::{Compression, DropCounter, Protocol, ReceiveQueue, Strides};
use mlx5dv::{Access, Pd, Region};
use prm_layouts::values::WqState;

use super::{ETHERNET, Rig, attach, next, packet, plain, udp, waiting};
use crate::harness::{IN_PROCESS, Target, assert_refused};

tests![
    completions_judge_checksums_and_tell_the_time: ETHERNET,
    flags_are_set_changed_and_read_back: ETHERNET,
    a_raw_queue_scatters_and_pads: ETHERNET,
    runts_long_frames_and_an_empty_queue_are_counted: ETHERNET,
    kept_packets_are_never_overwritten: ETHERNET,
    a_stopped_queue_recovers: ETHERNET,
    a_panic_hands_out_no_frame_twice: ETHERNET,
    jumbo_frames_span_strides: IN_PROCESS,
    false_completions_reach_no_other_memory: IN_PROCESS,
    options_are_checked: IN_PROCESS,
];

const SMALL: Strides = Strides { bytes: 2048, count: 8 };

fn completions_judge_checksums_and_tell_the_time(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(1);
    let _flow = attach(&queues[0]);
    let spoiled = |mut frame: Vec<u8>, at: usize| (frame[at] ^= 1, frame).1;
    let (hop_limit, payload) = (22, 80);
    let six = packet(None, Protocol::TCP, "[2001:db8::8]:1", "[2001:db8::9]:2");
    let mut times = Vec::new();
    for (frame, ip, transport) in [
        (plain(0, 60), None, None),
        (udp(1, 2), Some(true), Some(true)),
        (spoiled(udp(1, 2), hop_limit), Some(false), Some(true)),
        (spoiled(udp(1, 2), payload), Some(true), Some(false)),
        (six.clone(), None, Some(true)),
        (spoiled(six, payload), None, Some(false)),
    ] {
        let (_, details) = rig.route(&frame, &mut queues).unwrap();
        assert_eq!((details.ip_checksum_ok, details.transport_checksum_ok), (ip, transport));
        times.push(rig.device.frame_clock().unwrap().nanos(details.timestamp.unwrap()));
    }
    assert!(times.is_sorted() && times[0] < times[5], "{times:?}");
}

fn flags_are_set_changed_and_read_back(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queue =
        ReceiveQueue::builder(&rig.pd).buffers(5).strip_vlan(true).keep_fcs(true).create().unwrap();
    let (_flow, work_queue) = (attach(&queue), queue.work_queue().clone());
    let [tagged, untagged] =
        [Some(7), None].map(|vlan| packet(vlan, Protocol::UDP, "192.0.2.8:1", "192.0.2.9:2"));
    let context = work_queue.query().unwrap();
    assert_eq!((context.vsd(), context.scatter_fcs(), context.wq().log_wq_sz()), (false, true, 3));
    rig.send(&tagged);
    let (bytes, details) = next(&mut queue);
    assert_eq!((&bytes[..bytes.len() - 4], details.vlan), (&untagged[..], Some(7)));

    work_queue.set_strip_vlan(false).and_then(|()| work_queue.set_keep_fcs(false)).unwrap();
    let context = work_queue.query().unwrap();
    assert_eq!((context.vsd(), context.scatter_fcs()), (true, false));
    rig.send(&tagged);
    let (bytes, details) = next(&mut queue);
    assert_eq!((bytes, details.vlan), (tagged, None));
}

fn a_raw_queue_scatters_and_pads(target: &Target) {
    let mut rig = Rig::new(target);
    let builder = ReceiveQueue::builder(&rig.pd).buffers(2).scatter_entries(3).pad_end(true);
    let (queue, mut ring) = builder.create_raw().unwrap();
    let (_flow, region) = (attach(&queue), Region::new(&rig.pd, 4096, Access::LOCAL_WRITE).unwrap());
    region.write(0, &[0xff; 4096]).unwrap();
    let pieces =
        [(0, 14), (1024, 50), (2048, 512)].map(|(offset, len)| region.mr().sge(offset, len).unwrap());
    unsafe { ring.push(9, &pieces) }.unwrap();
    ring.publish();
    let (frame, mut seen) = (plain(0, 100), Vec::new());
    rig.send(&frame);
    assert_eq!(ring.room(), 1);
    assert_eq!(ring.poll(8, |arrival| seen.push((arrival.tag(), arrival.offset(), arrival.len()))), Ok(1));
    assert_eq!((seen, ring.room()), (vec![(9, 0, 100)], 2));
    let found =
        [(0, 14), (1024, 50), (2048, 65)].map(|(offset, len)| region.to_vec(offset, len).unwrap()).concat();
    assert_eq!(found, [&frame[..], &[0; 28], &[0xff]].concat());
}

fn runts_long_frames_and_an_empty_queue_are_counted(target: &Target) {
    let mut rig = Rig::new(target);
    let counter = DropCounter::new(&rig.device).unwrap();
    let builder = ReceiveQueue::builder(&rig.pd).buffers(4).buffer_bytes(100).drop_counter(&counter);
    let mut queue = builder.create().unwrap();
    let _flow = attach(&queue);
    assert_eq!(waiting(&mut queue), []);
    [20, 101, 1514, 100, 60, 60].into_iter().for_each(|len| rig.send(&plain(0, len)));
    let mut frames = waiting(&mut queue);
    rig.send(&plain(0, 70));
    frames.push(next(&mut queue));
    assert_eq!(
        Vec::from_iter(frames.into_iter().map(|(bytes, _)| bytes)),
        [20, 100, 70].map(|len| plain(0, len))
    );
    assert_eq!((queue.counts().frames, queue.counts().too_long, counter.read().unwrap()), (3, 2, 2));
}

fn kept_packets_are_never_overwritten(target: &Target) {
    for (strides, room) in [(None, 5), (Some(SMALL), 40)] {
        let mut rig = Rig::new(target);
        let mut queue =
            ReceiveQueue::builder(&rig.pd).buffers(2).spare_buffers(3).striding(strides).create().unwrap();
        let (_flow, mut kept) = (attach(&queue), Vec::new());
        for seed in 0..room + 3 {
            rig.send(&plain(seed, 64));
            queue.receive(8, |frame| kept.push(frame.keep())).unwrap();
        }
        assert!(kept.iter().map(|packet| packet.to_vec()).eq((0..room).map(|seed| plain(seed, 64))));
        // One buffer is let go, and the queue lives on that.
        let let_go = room as usize / 5;
        std::thread::scope(|scope| {
            let packets: Vec<_> = kept.drain(let_go..2 * let_go).collect();
            scope.spawn(|| drop(packets));
        });
        assert_eq!(waiting(&mut queue), []);
        for seed in 100..120 {
            rig.send(&plain(seed, 64));
            assert_eq!(next(&mut queue).0, plain(seed, 64));
        }
        let seeds = (0..room / 5).chain(2 * room / 5..room);
        assert!(kept.iter().map(|packet| packet.to_vec()).eq(seeds.map(|seed| plain(seed, 64))));
    }
}

fn a_stopped_queue_recovers(target: &Target) {
    let mut rig = Rig::new(target);
    for (strides, compression) in super::rate::formats(&rig.device) {
        let builder = ReceiveQueue::builder(&rig.pd).buffers(4).striding(strides.map(|_| SMALL));
        let mut queue = builder.compression(compression).create().unwrap();
        let (_flow, work_queue) = (attach(&queue), queue.work_queue().clone());
        let mut kept = Vec::new();
        for round in 0..3 {
            assert_eq!(work_queue.state().unwrap(), WqState::RDY);
            rig.send(&plain(round, 60));
            work_queue.stop().unwrap();
            rig.send(&plain(9, 60));
            assert_eq!(work_queue.state().unwrap(), WqState::ERR);
            assert_eq!(queue.receive(8, |frame| kept.push(frame.keep())).unwrap(), 1);
            assert!(queue.receive(8, |_| {}).unwrap_err().completion().unwrap().is_flush());
            assert_refused(queue.receive(8, |_| {}), Completion, "recover");
            assert_refused(unsafe { work_queue.set_state(WqState::RDY) }, InvalidInput, "must be reset");
            queue.recover().unwrap();
        }
        assert!(kept.iter().map(|packet| packet.to_vec()).eq((0..3).map(|seed| plain(seed, 60))));
    }
}

fn a_panic_hands_out_no_frame_twice(target: &Target) {
    let mut rig = Rig::new(target);
    let (mut queue, mut kept) = (rig.queues(1).remove(0), None);
    let _flow = attach(&queue);
    rig.send(&plain(0, 60));
    let keep_and_panic = || {
        queue.receive(1, |frame| {
            kept = Some(frame.keep());
            resume_unwind(Box::new(()));
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(keep_and_panic)).is_err());
    assert_refused(queue.receive(1, |_| panic!("again")), Completion, "recover");
    queue.recover().unwrap();
    rig.send(&plain(1, 60));
    assert_eq!((next(&mut queue).0, kept.unwrap().to_vec()), (plain(1, 60), plain(0, 60)));
}

fn jumbo_frames_span_strides(_: &Target) {
    let mut rig = Rig::new(&Target::emulator("mtu=9000"));
    rig.pool = mlx5dv::Pool::new(&rig.far_pd, 1, 9014).unwrap();
    let mut queues = [ReceiveQueue::builder(&rig.pd).buffers(2).striding(SMALL).create().unwrap()];
    let _flow = attach(&queues[0]);
    for seed in 0..20 {
        assert!(rig.route(&plain(seed, 9014 - 400 * seed as usize), &mut queues).is_some());
    }
}

fn false_completions_reach_no_other_memory(_: &Target) {
    for (strides, byte_cnt, len) in
        [(None, 0xffff, Some(2048)), (Some(SMALL), 0x1_ffff, Some(2048)), (Some(SMALL), 0x9_0040, None)]
    {
        let target = Target::emulator(&format!("fault=corrupt:cqe:byte_cnt={byte_cnt}"));
        let mut rig = Rig::new(&target);
        let mut queue = ReceiveQueue::builder(&rig.pd).buffers(1).striding(strides).create().unwrap();
        let (_flow, mut seen) = (attach(&queue), None);
        rig.send(&plain(0, 60));
        assert_eq!(queue.receive(8, |frame| seen = Some(frame.len())).is_ok(), len.is_some());
        assert_eq!(seen, len);
    }
}

fn options_are_checked(_: &Target) {
    let pd = Pd::new(&Target::emulator("cx5").open()).unwrap();
    let builder = || ReceiveQueue::builder(&pd);
    assert_refused(
        builder().compression(Compression::Enhanced).create(),
        Unsupported,
        "enhanced_cqe_compression",
    );
    for (builder, words) in [
        (builder().buffers(0), "receive buffers, not 0"),
        (builder().buffers(usize::MAX), "receive buffers"),
        (builder().spare_buffers(usize::MAX), "spare buffers"),
        (builder().buffer_bytes(1 << 16), "64 to 65,535 bytes"),
        (builder().scatter_entries(33), "entries for a receive"),
        (builder().striding(Strides { bytes: 100, count: 512 }), "512 strides of 100 bytes"),
        (builder().striding(Strides { bytes: 64, count: 8 }), "16 KiB"),
        (builder().striding(SMALL).scatter_entries(2), "cannot scatter"),
    ] {
        assert_refused(builder.create(), InvalidInput, words);
    }
}
