//! Completion queues that ignore overrun, and collapsed ones.

use mlx5dv::raw::{
    CollapsedSlot, Cq, CqBuilder, DctBuilder, OverrunRing, PollError, QpBuilder, SendRing, SrqBuilder,
};
use mlx5dv::{Access, CompletionQueue, ConnectOptions, DcKey, ErrorKind, Inline, Pd, RcQp, Region, Request};
use prm_layouts::values::{CqeFormat, CqeSyndrome};

use super::{Writer, wait_for};
use crate::harness::{EMULATED, IN_PROCESS, Need, Target, assert_refused};
use crate::link::{next, pattern};

const OVERRUN: Need = Need("cq_oi", |device| device.caps().general().cq_oi());

tests![
    an_overrun_ring_holds_what_was_asked_for_and_writes_no_record: OVERRUN,
    every_lap_is_noticed: OVERRUN,
    a_poller_that_races_the_adapter_is_right_or_lapped: OVERRUN,
    an_overrun_ring_reports_failures_and_scatters: OVERRUN,
    a_safe_queue_ignores_overrun_and_has_none: OVERRUN,
    a_collapsed_queue_reports_the_latest_request: OVERRUN,
    a_collapsed_queue_never_passes_a_failure_off_as_a_success: OVERRUN,
    a_collapsed_queue_is_reset_with_its_queue_pair: OVERRUN,
    a_collapsed_queue_completes_no_other_ring: OVERRUN,
    a_collapsed_queue_refuses_what_it_would_lose: OVERRUN + EMULATED,
    both_modes_need_their_capability: IN_PROCESS,
];

fn writer(cq: &Cq, blocks: usize) -> Writer {
    let pd = Pd::new(cq.object().device()).unwrap();
    Writer::new(QpBuilder::new(&pd, cq).send_blocks(blocks).receive_slots(0))
}

/// Waits until the adapter has written this many CQEs in all, without polling.
#[track_caller]
fn wait_for_cqes(cq: &Cq, count: u64) {
    wait_for(|| (u64::from(cq.query().unwrap().producer_counter()) == count).then_some(()));
}

fn tags(ring: &mut OverrunRing, writer: &mut Writer) -> Result<Vec<u64>, PollError> {
    let mut tags = Vec::new();
    let count = ring.poll_queue(&mut writer.rings, usize::MAX, |tag, _| tags.push(tag));
    assert_eq!(tags.len(), count.unwrap_or(0));
    count.map(|_| tags)
}

fn an_overrun_ring_holds_what_was_asked_for_and_writes_no_record(target: &Target) {
    let device = target.open();
    for asked in [1, 7, 8] {
        let (cq, mut ring) = CqBuilder::new(&device, asked).ignore_overrun().create().unwrap();
        let (mut writer, capacity) = (writer(&cq, 16), ring.capacity() as u64);
        assert!(ring.capacity() >= asked);
        for first in (0..5).map(|round| round * capacity) {
            writer.post(first..first + capacity);
            wait_for_cqes(&cq, first + capacity);
            assert_eq!(tags(&mut ring, &mut writer), Ok(Vec::from_iter(first..first + capacity)));
            writer.assert_written(first + capacity - 1);
        }
        // An ordinary queue would have failed by now, as nothing has moved its record.
        assert_eq!((ring.consumed(), cq.query().unwrap().status()), (5 * capacity as u32, 0));
    }
    assert_refused(CqBuilder::new(&device, 0).ignore_overrun().create(), ErrorKind::InvalidInput, "not 0");
}

fn every_lap_is_noticed(target: &Target) {
    let device = target.open();
    // With 4 slots, the owner bit is wrong after 5 to 8 CQEs, and right again after 9 to 12.
    for (read, unread) in [0, 3].into_iter().flat_map(|read| (4..=17).map(move |unread| (read, unread))) {
        let (cq, mut ring) = CqBuilder::new(&device, 3).ignore_overrun().create().unwrap();
        let mut writer = writer(&cq, 32);
        writer.post(0..read);
        wait_for_cqes(&cq, read);
        assert_eq!(tags(&mut ring, &mut writer), Ok(Vec::from_iter(0..read)));
        writer.post(read..read + unread);
        wait_for_cqes(&cq, read + unread);
        assert_eq!(tags(&mut ring, &mut writer), Err(PollError::Lapped), "{unread} after {read}");
        let again = ring.poll(usize::MAX, |entry| panic!("{entry:?} after a lap"));
        assert_refused(again, ErrorKind::Completion, "has overrun");
    }
}

fn a_poller_that_races_the_adapter_is_right_or_lapped(target: &Target) {
    let device = target.open();
    for _ in 0..target.count(100, 5) {
        let (cq, mut ring) = CqBuilder::new(&device, 3).ignore_overrun().create().unwrap();
        let (mut writer, mut seen) = (writer(&cq, 64), Vec::new());
        writer.post(0..64);
        wait_for(|| match tags(&mut ring, &mut writer) {
            Ok(tags) => {
                seen.extend(tags);
                (seen.len() == 64).then_some(())
            }
            Err(error) => {
                assert_eq!(error, PollError::Lapped);
                Some(())
            }
        });
        assert_eq!(seen, Vec::from_iter(0..seen.len() as u64));
    }
}

fn an_overrun_ring_reports_failures_and_scatters(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut ring) = CqBuilder::new(pd.device(), 15).large_slots().ignore_overrun().create().unwrap();
    let mut writer = Writer::new(QpBuilder::new(&pd, &cq).send_blocks(8).receive_slots(4).scatter_to_cqe());
    let (message, into) = (pattern(1, 50), writer.region.mr().sge(100, 64).unwrap());
    unsafe { writer.rings.receive.as_mut().unwrap().post(9, into) }.unwrap();
    unsafe { writer.rings.send.post(Request::send(Inline(&message)).unsignalled()) }.unwrap();
    let mut format = None;
    wait_for(|| {
        ring.poll_queue(&mut writer.rings, 1, |tag, cqe| format = Some((tag, cqe.cqe_format()))).unwrap();
        format
    });
    assert_eq!(format, Some((9, CqeFormat::SCATTER_64)));
    assert_eq!(writer.region.to_vec(100, 50).unwrap(), message);

    writer.post([1, 2]);
    writer.post_failure(3);
    wait_for_cqes(&cq, 4);
    assert_eq!(tags(&mut ring, &mut writer), Ok(vec![1, 2]));
    assert!(matches!(tags(&mut ring, &mut writer), Err(PollError::Failed(error)) if error.tag() == 3));
}

fn a_safe_queue_ignores_overrun_and_has_none(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let mut cq = CompletionQueue::ignoring_overrun(pd.device(), 64).unwrap();
    let mut qp = RcQp::builder(&pd).send_depth(64).receive_depth(0).create(&mut cq).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    assert_refused(RcQp::new(&pd, &mut cq), ErrorKind::Exhausted, "room");
    let region = Region::new(&pd, 8, Access::REMOTE).unwrap();
    for first in (0..6).map(|round| round * 64) {
        for tag in first..first + 64_u64 {
            qp.post(Request::write(Inline(&tag.to_ne_bytes()), region.remote()).tag(tag)).unwrap();
        }
        assert!((first..first + 64).all(|tag| next(&mut cq).tag() == tag));
        assert_eq!(region.load(0).unwrap(), first + 63);
    }
}

#[track_caller]
fn latest(slot: &mut CollapsedSlot, ring: &mut SendRing) -> Result<u64, PollError> {
    wait_for(|| slot.poll_queue(ring).transpose())
}

fn a_collapsed_queue_reports_the_latest_request(target: &Target) {
    let device = target.open();
    let builders = [CqBuilder::new(&device, 1), CqBuilder::new(&device, 8).large_slots()];
    // The first goes past the wrap of the 16-bit counter.
    for (builder, rounds) in builders.into_iter().zip([target.count(2100, 4), 4]) {
        let (cq, mut slot) = builder.collapsed().create().unwrap();
        let (mut writer, mut expected) = (writer(&cq, 32), 1);
        assert_eq!(slot.poll_queue(&mut writer.rings.send), Ok(None));
        for _ in 0..rounds {
            let end = expected + 32;
            writer.post(expected..end);
            while expected < end {
                let tag = latest(&mut slot, &mut writer.rings.send).unwrap();
                assert!((expected..end).contains(&tag), "{tag} in place of {expected} or later");
                (expected..=tag).for_each(|number| writer.assert_written(number));
                expected = tag + 1;
            }
            assert_eq!((slot.poll_queue(&mut writer.rings.send), writer.rings.send.room()), (Ok(None), 32));
        }
    }
}

fn a_collapsed_queue_never_passes_a_failure_off_as_a_success(target: &Target) {
    let device = target.open();
    let fail_and_follow = |followers: u64| {
        let (cq, slot) = CqBuilder::new(&device, 1).collapsed().create().unwrap();
        let mut writer = writer(&cq, 8);
        writer.post([1]);
        writer.post_failure(2);
        writer.post(3..3 + followers);
        wait_for_cqes(&cq, 2 + followers);
        (slot, writer)
    };

    let (mut slot, mut writer) = fail_and_follow(0);
    let Err(PollError::Failed(error)) = latest(&mut slot, &mut writer.rings.send) else {
        panic!("no failure")
    };
    assert_eq!((error.tag(), error.syndrome()), (2, CqeSyndrome::LOCAL_PROT_ERR));
    writer.post([3]);
    let flushed = latest(&mut slot, &mut writer.rings.send);
    assert!(matches!(flushed, Err(PollError::Failed(error)) if error.is_flush() && error.tag() == 3));

    let (mut slot, mut writer) = fail_and_follow(2);
    let outcome = latest(&mut slot, &mut writer.rings.send);
    assert!(matches!(outcome, Err(PollError::Overwritten(_))), "{outcome:?}");
    assert_refused(outcome, ErrorKind::Completion, "request 4 and all before it have ended");
    assert_eq!((slot.poll_queue(&mut writer.rings.send), writer.rings.send.room()), (Ok(None), 8));
}

fn a_collapsed_queue_is_reset_with_its_queue_pair(target: &Target) {
    let (cq, mut slot) = CqBuilder::new(&target.open(), 2).collapsed().create().unwrap();
    let mut writer = writer(&cq, 8);
    // Each life's one CQE has the same counter.
    for number in 1..4 {
        assert_eq!(slot.poll_queue(&mut writer.rings.send), Ok(None));
        writer.post([number]);
        assert_eq!(latest(&mut slot, &mut writer.rings.send), Ok(number));
        writer.assert_written(number);
        unsafe {
            writer.qp.reset().unwrap();
            writer.rings.send.reset();
            slot.reset();
        }
        writer.qp.connect(&writer.qp.endpoint(), &ConnectOptions::default()).unwrap();
    }
}

fn a_collapsed_queue_completes_no_other_ring(target: &Target) {
    let device = target.open();
    let (cq, mut slot) = CqBuilder::new(&device, 1).collapsed().create().unwrap();
    let (other_cq, _ring) = CqBuilder::new(&device, 8).create().unwrap();
    let (mut own, mut other) = (writer(&cq, 8), writer(&other_cq, 8));
    own.post([1]);
    other.post([2]);
    assert!(matches!(latest(&mut slot, &mut other.rings.send), Err(PollError::Unexpected(_))));
    assert_eq!(other.rings.send.room(), 7);
}

fn a_collapsed_queue_refuses_what_it_would_lose(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut slot) = CqBuilder::new(pd.device(), 1).collapsed().create().unwrap();
    let (ordinary, _ring) = CqBuilder::new(pd.device(), 256).create().unwrap();
    let (shared, _receives) = SrqBuilder::new(&pd, 1).create().unwrap();
    let (builder, invalid) = (|| QpBuilder::new(&pd, &cq), ErrorKind::InvalidInput);
    assert_refused(builder().create(), invalid, "would lose receives");
    assert_refused(builder().shared_receives(&shared).create(), invalid, "would lose receives");
    assert_refused(DctBuilder::new(&pd, &cq, &shared, DcKey(1)).create(), invalid, "would lose receives");
    assert_refused(builder().receive_slots(0).scatter_to_cqe().create(), invalid, "scattered");

    // None of those has used it up.
    let mut writer = Writer::new(builder().receive_cq(&ordinary));
    assert_refused(builder().receive_slots(0).create(), invalid, "a second send queue");
    writer.post([5]);
    assert_eq!(latest(&mut slot, &mut writer.rings.send), Ok(5));
}

fn both_modes_need_their_capability(_: &Target) {
    let device = Target::emulator("without=ignore-overrun").open();
    let builder = || CqBuilder::new(&device, 8);
    assert_refused(builder().ignore_overrun().create(), ErrorKind::Unsupported, "cq_oi");
    assert_refused(builder().collapsed().export(), ErrorKind::Unsupported, "cq_oi");
    assert_refused(CompletionQueue::ignoring_overrun(&device, 8), ErrorKind::Unsupported, "cq_oi");
}
