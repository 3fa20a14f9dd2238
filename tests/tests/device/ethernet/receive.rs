//! Receive queues: their flags, states and buffers.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use mlx5dv::ErrorKind::{Completion, InvalidInput, Unsupported};
use mlx5dv::ethernet::{Compression, DropCounter, Frame, Protocol, ReceiveQueue, Strides};
use mlx5dv::{Access, Pd, Region};
use prm_layouts::values::WqState;

use super::rate::formats;
use super::{ETHERNET, Rig, attach, next, packet, plain, udp, waiting};
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};

tests![
    a_frame_has_the_hosts_time_of_day: IN_PROCESS,
    completions_judge_checksums_and_tell_the_time: ETHERNET,
    flags_are_set_changed_and_read_back: ETHERNET,
    a_raw_queue_scatters_and_pads: ETHERNET,
    runts_long_frames_and_an_empty_queue_are_counted: ETHERNET,
    drops_show_in_the_ports_counters_by_default: ETHERNET,
    kept_packets_are_never_overwritten: ETHERNET,
    a_stopped_queue_recovers: ETHERNET,
    a_panic_loses_and_repeats_no_frame: ETHERNET,
    jumbo_frames_span_strides: IN_PROCESS,
    default_buffers_take_the_ports_longest_frame: IN_PROCESS,
    a_lost_completion_is_reported_and_shifts_no_frame: IN_PROCESS,
    a_false_counter_is_reported_and_not_followed: IN_PROCESS,
    a_false_length_is_reported: IN_PROCESS,
    strides_that_were_handed_out_are_not_handed_out_again: IN_PROCESS,
    a_flow_tag_changes_nothing: IN_PROCESS,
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

fn drops_show_in_the_ports_counters_by_default(target: &Target) {
    let mut rig = Rig::new(target);
    let (device, queue) = (rig.device.clone(), ReceiveQueue::builder(&rig.pd).buffers(4).create().unwrap());
    let _flow = attach(&queue);
    crate::counters::assert_grows(&device, mlx5dv::Counter::OutOfBuffer, || {
        (0..6).for_each(|seed| rig.send(&plain(seed, 64)))
    });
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
    for (strides, compression) in formats(&rig.device) {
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

fn a_panic_loses_and_repeats_no_frame(target: &Target) {
    const FRAMES: u64 = 40;
    let mut rig = Rig::new(target);
    for (strides, compression) in formats(&rig.device) {
        let builder = ReceiveQueue::builder(&rig.pd).buffers(64).striding(strides);
        let mut queue = builder.compression(compression).create().unwrap();
        let _flow = attach(&queue);
        for period in [1, 3, 8, 11, 25] {
            let (frames, mut kept) = (Vec::from_iter((0..FRAMES).map(|seed| plain(seed, 900))), Vec::new());
            rig.send_all(&frames);
            let start = Instant::now();
            while kept.len() < frames.len() {
                assert!(start.elapsed() < PATIENCE, "{} frames arrived", kept.len());
                let keep = |frame: Frame<'_>| {
                    kept.push(frame.keep());
                    if kept.len() % period == 0 {
                        resume_unwind(Box::new(()));
                    }
                };
                catch_unwind(AssertUnwindSafe(|| queue.receive(64, keep))).unwrap_or(Ok(0)).unwrap();
            }
            assert!(kept.drain(..).map(|packet| packet.to_vec()).eq(frames), "{strides:?} {compression:?}");
            assert_eq!(waiting(&mut queue), []);
        }
        assert_eq!(queue.counts().frames, 5 * FRAMES);
    }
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

fn default_buffers_take_the_ports_longest_frame(_: &Target) {
    for (mtu, strides) in [(9000, None), (9000, Some(Strides::default())), (2048, None), (9978, None)] {
        let mut rig = Rig::new(&Target::emulator(&format!("mtu={mtu}")));
        let frame = plain(0, mtu + 18);
        rig.pool = mlx5dv::Pool::new(&rig.far_pd, 1, frame.len()).unwrap();
        let mut queue =
            ReceiveQueue::builder(&rig.pd).buffers(2).striding(strides).keep_fcs(true).create().unwrap();
        let _flow = attach(&queue);
        rig.send(&frame);
        let arrived = waiting(&mut queue);
        assert!(matches!(&arrived[..], [(bytes, _)] if bytes[..bytes.len() - 4] == frame), "MTU {mtu}");
    }
}

const BURST: usize = 4;

/// Sends bursts of distinct frames to a queue of each format, many times round its ring, while `fault` strikes the
/// completion of the frame with this index. Checks that only true frames arrive, in order, and that every buffer
/// is still there in the end. `check` gets the indices of the frames that are missing, and the count of errors.
fn receive_through(fault: impl Fn(bool) -> String, victim: usize, check: impl Fn(&[usize], usize)) {
    const SLOTS: usize = 8;
    let target = Target::stepped("");
    let mut rig = Rig::new(&target);
    for (strides, compression) in formats(&rig.device) {
        let strides = strides.map(|_| SMALL);
        let builder = ReceiveQueue::builder(&rig.pd).buffers(SLOTS).striding(strides);
        let mut queue = builder.compression(compression).create().unwrap();
        let _flow = attach(&queue);
        let frames = Vec::from_iter((0..200).map(|seed| plain(seed, 60 + seed as usize)));
        let (mut arrived, mut errors) = (Vec::new(), 0);
        let mut carry = |frames: &[Vec<u8>], arrived: &mut Vec<Vec<u8>>| {
            rig.push_all(frames);
            target.adapter().settle();
            rig.sender.reclaim().unwrap();
            loop {
                match queue.receive(3, |frame| arrived.push(frame.to_vec())) {
                    Ok(0) => break,
                    Ok(_) => {}
                    Err(error) => {
                        errors += 1;
                        assert!(error.kind() == Completion && errors < frames.len() + 20, "{error}");
                    }
                }
            }
        };
        for (number, burst) in frames.chunks(BURST).enumerate() {
            if number == victim / BURST {
                let fault = fault(strides.is_some()).replace("@N", &format!("@{}", victim % BURST + 1));
                target.adapter().inject(&[fault.parse().unwrap()]);
            }
            carry(burst, &mut arrived);
        }
        let (capacity, mut last) = (SLOTS * strides.map_or(1, |strides| strides.count), Vec::new());
        carry(&frames[..capacity], &mut last);
        assert!(last == frames[..capacity], "{strides:?} {compression:?}: a buffer is lost");

        let missing = Vec::from_iter((0..frames.len()).filter(|&index| !arrived.contains(&frames[index])));
        let case = format!("{strides:?} {compression:?}: {errors} errors, and {missing:?} are missing");
        assert!(
            arrived.iter().eq(frames.iter().filter(|frame| arrived.contains(frame))),
            "a frame is false; {case}"
        );
        // A compressed block has one counter, so it goes as a whole.
        let blocks = if compression == Compression::Off { 2 } else { 2 * BURST };
        assert!(missing.iter().all(|index| (victim..=victim + blocks).contains(index)), "{case}");
        check(&missing, errors);
    }
}

fn a_lost_completion_is_reported_and_shifts_no_frame(_: &Target) {
    for victim in [0, 1, 3, 7, 14, 63] {
        let check = |missing: &[usize], errors| assert!(errors > 0 && missing.len() == errors + 1);
        receive_through(|_| "drop:cqe@N".into(), victim, check);
    }
}

/// Each missing frame has had its error.
fn all_reported(missing: &[usize], errors: usize) {
    assert!(errors > 0 && missing.len() == errors);
}

fn a_false_counter_is_reported_and_not_followed(_: &Target) {
    for (victim, counter) in [(0, 1), (0, 7), (2, 0), (7, 2), (9, 0xfffe)] {
        receive_through(|_| format!("corrupt:cqe@N:wqe_counter={counter}"), victim, all_reported);
    }
    let other_buffer = |is_striding| if is_striding { "wqe_id=3" } else { "wqe_counter=3" };
    receive_through(|is_striding| format!("corrupt:cqe@N:{}", other_buffer(is_striding)), 1, all_reported);
}

fn a_false_length_is_reported(_: &Target) {
    for victim in [0, 2, 7] {
        for (whole, striding) in
            [(2049, 0x1_0801), (0, 0), (13, 0x2_0040), (!0, 0x9_4800), (1 << 16, 0x40_u32)]
        {
            let byte_cnt = |is_striding| if is_striding { striding } else { whole };
            receive_through(|it| format!("corrupt:cqe@N:byte_cnt={}", byte_cnt(it)), victim, all_reported);
        }
    }
}

/// A length that agrees with its count of strides can be found out only by the completion after it.
fn strides_that_were_handed_out_are_not_handed_out_again(_: &Target) {
    for victim in [0, 4] {
        let target = Target::emulator(&format!("fault=corrupt:cqe@{}:byte_cnt=0x42000", 2 * victim + 1));
        let mut rig = Rig::new(&target);
        let mut queue = ReceiveQueue::builder(&rig.pd).buffers(2).striding(SMALL).create().unwrap();
        let (_flow, mut arrived) = (attach(&queue), Vec::new());
        for seed in 0..40 {
            rig.send(&plain(seed, 60));
            let mut bytes = None;
            let received = queue.receive(1, |frame| bytes = Some(frame[..60].to_vec()));
            arrived.push(received.map(|_| bytes == Some(plain(seed, 60))).ok());
        }
        let expected = (0..40).map(|seed| (!(victim + 1..victim + 4).contains(&seed)).then_some(true));
        assert_eq!(arrived, Vec::from_iter(expected));
    }
}

/// Where other completions have their queue's number, that of a frame has the tag of its flow.
fn a_flow_tag_changes_nothing(_: &Target) {
    let check = |missing: &[usize], errors| assert_eq!((missing.len(), errors), (0, 0));
    receive_through(|_| "corrupt:cqe@N:qpn=0x999".into(), 0, check);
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

fn a_frame_has_the_hosts_time_of_day(_: &Target) {
    use std::time::{Duration, SystemTime};
    const SLACK: Duration = Duration::from_secs(1);
    for options in ["", "clock=real-time"] {
        let mut rig = Rig::new(&Target::emulator(options));
        let mut queues = rig.queues(1);
        let (_flow, before) = (attach(&queues[0]), SystemTime::now());
        let (_, details) = rig.route(&plain(0, 60), &mut queues).unwrap();
        let time = rig.device.frame_time_of_day(details.timestamp.unwrap()).unwrap();
        assert!((before - SLACK..SystemTime::now() + SLACK).contains(&time), "{options}: {time:?}");
    }
}
