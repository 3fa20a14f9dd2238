//! Filters, priorities, and the life of flows.

use std::net::Ipv6Addr;

use mlx5dv::ErrorKind::{InvalidInput, Unsupported};
use mlx5dv::Pd;
use mlx5dv::ethernet::{Filter, Flow, HashConfig, Priority, Protocol, ReceiveQueue, Rss, SendQueue, Tir};

use super::{ETHER_TYPE, ETHERNET, HERE, Rig, THERE, attach, packet, plain, to_here, udp, waiting};
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};

tests![
    each_condition_selects_its_frames: ETHERNET,
    priorities_decide_and_dropping_removes: ETHERNET,
    contradictions_are_refused: ETHERNET,
    a_device_does_not_hear_itself: ETHERNET,
    any_drop_order_leaves_nothing: IN_PROCESS,
    infiniband_is_named: IN_PROCESS,
];

fn each_condition_selects_its_frames(target: &Target) {
    let frames = [
        plain(0, 60),
        packet(None, Protocol::UDP, "192.0.2.8:1", "198.51.100.9:53"),
        packet(Some(7), Protocol::TCP, "192.0.2.200:53", "192.0.2.9:80"),
        packet(Some(0), Protocol::UDP, "[2001:db8::8]:2", "[2001:db8:1::9]:53"),
        packet(None, Protocol(253), "[2001:db8::9]:0", "[2001:db8::8]:0"),
    ];
    let (ours, v6) = (to_here(), |text: &str| text.parse::<Ipv6Addr>().unwrap());
    let cases: [(Filter, &[usize]); 18] = [
        (ours, &[0, 1, 2, 3, 4]),
        (Filter::any().source_mac(THERE), &[0, 1, 2, 3, 4]),
        (Filter::any().destination_mac(THERE), &[]),
        (ours.source_mac(HERE), &[]),
        (ours.vlan(7), &[2]),
        (ours.vlan(0), &[3]),
        (ours.ether_type(ETHER_TYPE), &[0]),
        (ours.ether_type(0x0800), &[1, 2]),
        (ours.source([192, 0, 2, 8]), &[1]),
        (ours.source_network([192, 0, 2, 255], 25), &[2]),
        (ours.destination_network([9, 9, 9, 9], 0), &[1, 2]),
        (ours.destination(v6("2001:db8::8")), &[4]),
        (ours.destination_network(v6("2001:db8:1::"), 48), &[3]),
        (ours.protocol(Protocol(253)), &[4]),
        (ours.protocol(Protocol::UDP).destination_port(53), &[1, 3]),
        (ours.protocol(Protocol::UDP).source_port(2), &[3]),
        (ours.protocol(Protocol::TCP).destination_port(53), &[]),
        (ours.protocol(Protocol::TCP).source_port(53).destination_port(80), &[2]),
    ];
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(2);
    let (tir, rss) = (Tir::direct(&queues[0]).unwrap(), Rss::new(&queues, &HashConfig::default()).unwrap());
    for (filter, expected) in cases {
        for is_spread in [false, true] {
            let flow = if is_spread {
                rss.steer(&filter, Priority::FIRST)
            } else {
                Flow::new(&tir, &filter, Priority::FIRST)
            };
            let _flow = flow.unwrap();
            let taken: Vec<_> =
                (0..frames.len()).filter(|&at| rig.route(&frames[at], &mut queues).is_some()).collect();
            assert_eq!(taken, expected, "{filter:?}");
        }
    }
}

fn priorities_decide_and_dropping_removes(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queues = rig.queues(3);
    let rss = Rss::new(&queues[2..], &HashConfig::default()).unwrap();
    let dns = to_here().protocol(Protocol::UDP).destination_port(53);
    let last = rss.steer(&dns, Priority::LAST).unwrap();
    let first = Flow::new(&Tir::direct(&queues[0]).unwrap(), &dns, Priority::FIRST).unwrap();
    let middle = Flow::new(&Tir::direct(&queues[1]).unwrap(), &to_here(), Priority::new(3).unwrap()).unwrap();
    assert_eq!(rig.route(&udp(1, 54), &mut queues).unwrap().0, 1);
    for (queue, flow) in [first, middle, last].into_iter().enumerate() {
        assert_eq!(rig.route(&udp(1, 53), &mut queues).unwrap().0, queue);
        drop(flow);
    }
    assert_eq!(rig.route(&udp(1, 53), &mut queues), None);
}

fn contradictions_are_refused(target: &Target) {
    let queues = Rig::new(target).queues(1);
    let (tir, rss) = (Tir::direct(&queues[0]).unwrap(), Rss::new(&queues, &HashConfig::default()).unwrap());
    for (filter, words) in [
        (to_here().destination_port(53), "must be TCP or UDP"),
        (to_here().source([192, 0, 2, 8]).destination(Ipv6Addr::LOCALHOST), "does not fit"),
        (to_here().ether_type(ETHER_TYPE).source([192, 0, 2, 8]), "does not fit"),
        (to_here().ether_type(ETHER_TYPE).protocol(Protocol::UDP), "not IP"),
        (to_here().source_network([192, 0, 2, 8], 33), "no prefix of 33 bits"),
        (to_here().vlan(4096), "0 to 4095"),
    ] {
        assert_refused(Flow::new(&tir, &filter, Priority::FIRST), InvalidInput, words);
        assert_refused(rss.steer(&filter, Priority::FIRST), InvalidInput, words);
    }
    assert_refused(Priority::new(5), InvalidInput, "0 to 4");
}

fn a_device_does_not_hear_itself(target: &Target) {
    let mut rig = Rig::new(target);
    let mut queue = ReceiveQueue::new(&rig.far_pd).unwrap();
    let _flow = attach(&queue);
    rig.send(&plain(0, 60));
    assert_eq!(waiting(&mut queue), []);
}

fn any_drop_order_leaves_nothing(target: &Target) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut rig = Rig::new(target);
        let mut queues = rig.queues(2);
        let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
        let (flow, mut kept) = (rss.steer(&to_here(), Priority::FIRST).unwrap(), Vec::new());
        rig.send(&plain(0, 60));
        queues[0].receive(1, |frame| kept.push(frame.keep())).unwrap();
        rig.sender.send(rig.pool.take_copy(&plain(1, 60)).unwrap()).unwrap();
        let Rig { pd, sender, pool, .. } = rig;
        let mut parts: Vec<Box<dyn std::any::Any>> = vec![
            Box::new(pd),
            Box::new(sender),
            Box::new(pool),
            Box::new(queues),
            Box::new(rss),
            Box::new(flow),
        ];
        random.shuffle(&mut parts);
        drop(parts);
        assert_eq!(*kept[0], plain(0, 60));
    }
    assert_eq!(target.adapter().live_objects(), 0);
}

fn infiniband_is_named(_: &Target) {
    let pd = Pd::new(&Target::emulator("link-layer=ib").open()).unwrap();
    assert_refused(ReceiveQueue::new(&pd), Unsupported, "is on InfiniBand, not Ethernet");
    assert_refused(
        SendQueue::new(&pd).and_then(|mut queue| queue.flush(PATIENCE)),
        Unsupported,
        "not Ethernet",
    );
}
