//! Packets on their way from receive queues to send queues.

use mlx5dv::ethernet::{Filter, Flow, Mac, Packet, Priority, ReceiveQueue, SendQueue, Strides, Tir};

use super::{HERE, Rig, attach, plain, waiting};
use crate::harness::{IN_PROCESS, Target};

tests![
    packets_of_two_queues_are_mixed_held_and_dropped: IN_PROCESS,
    a_buffer_is_not_posted_until_its_frame_has_left: IN_PROCESS,
    the_last_packet_frees_the_memory_of_its_queue: IN_PROCESS,
];

const FORMATS: [Option<Strides>; 2] = [None, Some(Strides { bytes: 2048, count: 8 })];

fn packets_of_two_queues_are_mixed_held_and_dropped(_: &Target) {
    const OTHER: Mac = Mac([2, 0, 0, 0, 0, 0x78]);
    let (target, mut random) = (Target::stepped(""), fastrand::Rng::with_seed(1));
    let mut rig = Rig::new(&target);
    let mut back = ReceiveQueue::new(&rig.far_pd).unwrap();
    let steer = |queue: &ReceiveQueue, mac| {
        Flow::new(&Tir::direct(queue).unwrap(), &Filter::any().destination_mac(mac), Priority::FIRST).unwrap()
    };
    let _flows = [HERE, OTHER].map(|mac| steer(&back, mac));
    let mut objects = None;
    for formats in [[0, 0], [0, 1], [1, 1], [1, 0]] {
        // All memory of the last queues has been freed.
        assert_eq!(*objects.get_or_insert(target.adapter().live_objects()), target.adapter().live_objects());
        let builder = ReceiveQueue::builder(&rig.pd).buffers(64).spare_buffers(150);
        let mut queues = formats.map(|format| builder.clone().striding(FORMATS[format]).create().unwrap());
        let _flows = [steer(&queues[0], HERE), steer(&queues[1], OTHER)];
        let (mut sender, mut held) = (SendQueue::new(&rig.pd).unwrap(), Vec::<(Packet, Vec<u8>)>::new());
        let mut lasting = Vec::new();
        for round in 0..target.count(200, 30) {
            let frames = [HERE, OTHER].map(|mac| {
                let count = random.usize(1..=64);
                let frame = |_| [&mac.0[..], &plain(random.u64(..), random.usize(60..200))[6..]].concat();
                Vec::from_iter((0..count).map(frame))
            });
            rig.push_all(&frames.concat());
            target.adapter().settle();
            rig.sender.reclaim().unwrap();
            for (queue, frames) in queues.iter_mut().zip(&frames) {
                let mut expected = frames.iter();
                let count = queue.receive(100, |frame| {
                    let bytes = expected.next().unwrap().clone();
                    assert_eq!(*frame, bytes);
                    held.extend((random.u8(..8) > 0).then(|| (frame.keep(), bytes)));
                });
                assert_eq!(count.unwrap(), frames.len());
            }
            lasting.extend(held.pop_if(|_| round < 4));
            if random.bool() {
                random.shuffle(&mut held);
            }
            let (packets, sent): (Vec<_>, Vec<_>) = held.drain(held.len().min(random.usize(..10))..).unzip();
            sender.batch(|batch| packets.into_iter().for_each(|packet| batch.push(packet).unwrap()));
            target.adapter().settle();
            sender.reclaim().unwrap();
            assert!(waiting(&mut back).into_iter().map(|(bytes, _)| bytes).eq(sent), "{formats:?}");
        }
        assert!(
            lasting.len() == 4 && lasting.iter().all(|(packet, bytes)| **packet == **bytes),
            "{formats:?}"
        );
    }
}

fn a_buffer_is_not_posted_until_its_frame_has_left(_: &Target) {
    let target = Target::stepped("");
    let mut rig = Rig::new(&target);
    for strides in FORMATS {
        let builder = ReceiveQueue::builder(&rig.pd).buffers(16).spare_buffers(0).striding(strides);
        let (mut queue, mut sender) = (builder.create().unwrap(), SendQueue::new(&rig.pd).unwrap());
        let (_flow, capacity) = (attach(&queue), 16 * strides.map_or(1, |strides| strides.count));
        let mut forward = |sender: &mut SendQueue| {
            queue.receive(0, |_| {}).unwrap();
            rig.push_all(&vec![plain(0, 60); capacity]);
            target.adapter().settle();
            rig.sender.reclaim().unwrap();
            sender.batch(|batch| queue.receive(capacity, |frame| batch.push(frame.keep()).unwrap())).unwrap()
        };
        for _ in 0..3 {
            assert_eq!([forward(&mut sender), forward(&mut sender)], [capacity, 0]);
            sender.reclaim().unwrap();
        }
    }
}

fn the_last_packet_frees_the_memory_of_its_queue(_: &Target) {
    let target = Target::stepped("");
    let mut rig = Rig::new(&target);
    let mut sender = SendQueue::new(&rig.pd).unwrap();
    for (strides, is_sent_last) in FORMATS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut queue = ReceiveQueue::builder(&rig.pd).striding(strides).create().unwrap();
        let (flow, mut packets) = (attach(&queue), Vec::new());
        rig.push_all(&Vec::from_iter((0..20).map(|seed| plain(seed, 60))));
        target.adapter().settle();
        rig.sender.reclaim().unwrap();
        assert_eq!(queue.receive(20, |frame| packets.push(frame.keep())).unwrap(), 20);
        drop((flow, queue));

        let (last, with_memory) = (packets.pop().unwrap(), target.adapter().live_objects());
        sender.batch(|batch| packets.into_iter().for_each(|packet| batch.push(packet).unwrap()));
        target.adapter().settle();
        sender.reclaim().unwrap();
        assert_eq!((target.adapter().live_objects(), &*last), (with_memory, &plain(19, 60)[..]));
        if is_sent_last {
            sender.send(last).unwrap();
            target.adapter().settle();
            sender.reclaim().unwrap();
        } else {
            std::thread::spawn(|| drop(last)).join().unwrap();
        }
        assert_eq!(target.adapter().live_objects(), with_memory - 1);
    }
}
