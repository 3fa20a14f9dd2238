//! Flows that drop, count and tag.

use devx_cmds::Errno;
use mlx5dv::ErrorKind::{InvalidInput, Unsupported};
use mlx5dv::ethernet::{
    Compression, Filter, Flow, FlowActions, FlowCounter, FlowTag, HashConfig, Priority, Protocol,
    ReceiveQueue, Rss, Strides, Tir,
};
use mlx5dv::{Access, Region};

use super::{ETHERNET, Rig, at_least, packet, plain, to_here, udp, waiting};
use crate::harness::{IN_PROCESS, Target, assert_refused};

tests![
    a_dropping_flow_hides_its_frames_and_counts_them: ETHERNET,
    one_counter_and_tag_serve_every_kind_of_frame_under_rss: ETHERNET,
    each_frame_keeps_its_tag_under_compression: ETHERNET,
    a_raw_ring_shows_the_tag: ETHERNET,
    flows_of_one_rule_must_agree: ETHERNET,
    a_flow_keeps_its_counter_and_then_leaves_nothing: IN_PROCESS,
    what_cannot_be_tagged_or_counted_is_refused: IN_PROCESS,
];

fn to_port(port: u16) -> Filter {
    to_here().protocol(Protocol::UDP).destination_port(port)
}

fn tagging<'a>(number: u32) -> FlowActions<'a> {
    FlowActions::default().tag(FlowTag::new(number).unwrap())
}

#[track_caller]
fn assert_counted(counter: &FlowCounter, frames: &[Vec<u8>]) {
    let counts = counter.read().unwrap();
    assert_eq!((counts.packets, counts.bytes), (frames.len() as u64, frames.concat().len() as u64));
}

fn a_dropping_flow_hides_its_frames_and_counts_them(target: &Target) {
    let mut rig = Rig::new(target);
    let (mut queues, counter) = (rig.queues(1), FlowCounter::new(&rig.device).unwrap());
    let _rest = Flow::new(&Tir::direct(&queues[0]).unwrap(), &to_here(), Priority::LAST).unwrap();
    let counted = Flow::dropping(&rig.device, &to_port(53), Priority::FIRST, &counter).unwrap();
    let _uncounted = Flow::dropping(&rig.device, &to_port(54), Priority::FIRST, None).unwrap();
    assert_counted(&counter, &[]);
    let arrived = [53, 54, 55, 53].map(|port| rig.route(&udp(1, port), &mut queues).is_some());
    assert_eq!(arrived, [false, false, true, false]);
    drop(counted);
    assert!(rig.route(&udp(1, 53), &mut queues).is_some());
    assert_counted(&counter, &[udp(1, 53), udp(1, 53)]);
}

fn one_counter_and_tag_serve_every_kind_of_frame_under_rss(target: &Target) {
    let mut rig = Rig::new(target);
    let (mut queues, counter) = (rig.queues(3), FlowCounter::new(&rig.device).unwrap());
    let rss = Rss::new(&queues, &HashConfig::default()).unwrap();
    let flow = rss.steer_with(&to_here(), Priority::FIRST, tagging(0xff_ffff).count(&counter)).unwrap();
    let frames =
        [plain(0, 1514), udp(1, 2), packet(Some(7), Protocol::TCP, "[2001:db8::8]:2", "[2001:db8::9]:80")];
    for frame in &frames {
        assert_eq!(rig.route(frame, &mut queues).unwrap().1.flow_tag.map(FlowTag::get), Some(0xff_ffff));
    }
    drop(flow);
    let _plain = rss.steer(&to_here(), Priority::FIRST).unwrap();
    assert_eq!(rig.route(&frames[1], &mut queues).unwrap().1.flow_tag, None);
    assert_counted(&counter, &frames);
}

fn each_frame_keeps_its_tag_under_compression(target: &Target) {
    let mut rig = Rig::new(target);
    let has_enhanced = rig.device.caps().general().enhanced_cqe_compression();
    let layouts = [Compression::Basic].into_iter().chain(has_enhanced.then_some(Compression::Enhanced));
    // Runs of every length up to 12, of two tags and of none.
    let ports: Vec<u16> = (1..=12).flat_map(|run| vec![run % 3; run.into()]).collect();
    let frames: Vec<_> = ports.iter().map(|&port| udp(1, port)).collect();
    for (compression, strides) in layouts.flat_map(|it| [(it, None), (it, Some(Strides::default()))]) {
        let mut queue =
            ReceiveQueue::builder(&rig.pd).compression(compression).striding(strides).create().unwrap();
        let tir = Tir::direct(&queue).unwrap();
        let _tagged = [1, 2].map(|port| {
            Flow::with_actions(&tir, &to_port(port), Priority::FIRST, tagging(port.into())).unwrap()
        });
        let _rest = Flow::new(&tir, &to_here(), Priority::LAST).unwrap();
        rig.send_all(&frames);
        let tags = at_least(frames.len(), &mut queue)
            .into_iter()
            .map(|(_, details)| details.flow_tag.map_or(0, FlowTag::get) as u16);
        assert_eq!(tags.collect::<Vec<_>>(), ports, "{compression:?}, {strides:?}");
        assert!(queue.counts().compressed > 30, "{:?}", queue.counts());
    }
}

fn a_raw_ring_shows_the_tag(target: &Target) {
    let mut rig = Rig::new(target);
    let memory = Region::new(&rig.pd, 2048, Access::LOCAL_WRITE).unwrap();
    let (queue, mut ring) = ReceiveQueue::builder(&rig.pd).buffers(4).create_raw().unwrap();
    unsafe { ring.push(9, &[memory.mr().sge(0, 2048).unwrap()]) }.unwrap();
    ring.publish();
    let _flow =
        Flow::with_actions(&Tir::direct(&queue).unwrap(), &to_here(), Priority::FIRST, tagging(0x12_3456))
            .unwrap();
    rig.send(&plain(0, 60));
    let mut seen = Vec::new();
    ring.poll(4, |arrival| seen.push((arrival.tag(), arrival.details().flow_tag.map(FlowTag::get)))).unwrap();
    assert_eq!(seen, [(9, Some(0x12_3456))]);
}

/// Runs on both fronts, and so holds the one in this process to Linux's `check_conflicting_ftes`.
fn flows_of_one_rule_must_agree(target: &Target) {
    let mut rig = Rig::new(target);
    let (mut queues, counter) = (rig.queues(2), FlowCounter::new(&rig.device).unwrap());
    let [first, second] = [0, 1].map(|index| Tir::direct(&queues[index]).unwrap());
    let _tagged = Flow::with_actions(&first, &to_here(), Priority::FIRST, tagging(1)).unwrap();
    for refused in [
        Flow::with_actions(&second, &to_here(), Priority::FIRST, tagging(2)),
        Flow::dropping(&rig.device, &to_here(), Priority::FIRST, None),
    ] {
        let error = refused.unwrap_err();
        assert!(
            error.errno() == Some(Errno::EEXIST) && error.to_string().contains("another priority"),
            "{error}"
        );
    }
    let counting = FlowActions::default().count(&counter);
    let _copy = Flow::with_actions(&second, &to_here(), Priority::FIRST, counting).unwrap();
    let other = FlowCounter::new(&rig.device).unwrap();
    let error = Flow::with_actions(&first, &to_here(), Priority::FIRST, counting.count(&other)).unwrap_err();
    assert!(error.errno() == Some(Errno::EINVAL) && error.to_string().contains("one counter"), "{error}");
    rig.send(&plain(0, 60));
    let tags = queues.iter_mut().flat_map(waiting).map(|(_, details)| details.flow_tag.map(FlowTag::get));
    assert_eq!(tags.collect::<Vec<_>>(), [Some(1); 2]);
    assert_counted(&counter, &[plain(0, 60)]);
}

fn a_flow_keeps_its_counter_and_then_leaves_nothing(target: &Target) {
    let device = target.open();
    let flow =
        Flow::dropping(&device, &to_here(), Priority::FIRST, &FlowCounter::new(&device).unwrap()).unwrap();
    assert_eq!(target.adapter().live_objects(), 2);
    drop(flow);
    assert_eq!(target.adapter().live_objects(), 0);
}

fn what_cannot_be_tagged_or_counted_is_refused(target: &Target) {
    for number in [0, 1 << 24] {
        assert_refused(FlowTag::new(number), InvalidInput, "1 to 0xffffff");
    }
    let (rig, infiniband) = (Rig::new(target), Target::emulator("link-layer=ib").open());
    let foreign = FlowCounter::new(&target.open()).unwrap();
    assert_refused(
        Flow::dropping(&rig.device, &to_here(), Priority::FIRST, &foreign),
        InvalidInput,
        "another opening",
    );
    assert_refused(FlowCounter::new(&infiniband), Unsupported, "not Ethernet");
    assert_refused(
        Flow::dropping(&infiniband, &Filter::any(), Priority::FIRST, None),
        Unsupported,
        "not Ethernet",
    );
}
