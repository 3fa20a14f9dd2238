//! Sending with no doorbell record.

use std::ptr::NonNull;

use mlx5dv::devx_cmds::caps::{Capabilities, Page};
use mlx5dv::raw::{CqBuilder, PollError, QpBuilder};
use mlx5dv::{CompletionQueue, ErrorKind, Inline, Pages, Pd, RcQp, Request, UarKind};
use prm_layouts::values::SendRecordMode;

use super::Writer;
use crate::harness::{IN_PROCESS, Need, Target, assert_refused};
use crate::link::{Link, next, pattern};
use crate::raw;

const NO_RECORD: Need = Need("send_dbr_mode_no_dbr_ext", |device| {
    let caps = Capabilities::query_granted(device, &[Page::General2]).unwrap();
    caps.general_2().is_some_and(|page| page.send_dbr_mode_no_dbr_ext())
});

tests![
    writes_complete_and_the_record_stays_zero: NO_RECORD,
    several_queue_pairs_lose_no_doorbell: NO_RECORD,
    a_safe_queue_pair_sends_receives_and_is_reset: NO_RECORD,
    what_is_posted_after_a_failure_is_flushed: NO_RECORD,
    it_needs_its_capability_and_a_doorbell: IN_PROCESS,
];

fn writes_complete_and_the_record_stays_zero(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut completions) = CqBuilder::new(pd.device(), 8).create().unwrap();
    let builder = QpBuilder::new(&pd, &cq).send_blocks(8).without_doorbell_record();
    let mut pages = Pages::new(builder.memory_size().unwrap()).unwrap();
    let memory = NonNull::from(&mut *pages);
    let mut writer = Writer::new(unsafe { builder.doorbell(UarKind::BlueFlame).memory(memory) });
    let context = writer.qp.query().unwrap();
    assert_eq!(context.send_dbr_mode(), SendRecordMode::NO_DBR_EXT);

    // Past the wrap of the 16-bit counter.
    for first in (0..target.count(13_200, 5) as u64).map(|round| round * 5) {
        writer.post(first..first + 5);
        for number in first..first + 5 {
            assert_eq!(raw::next(&mut completions, &mut writer.rings).unwrap().0, number);
            writer.assert_written(number);
        }
    }
    // The record's line ends the memory.
    assert_eq!(unsafe { memory.byte_add(memory.len() - 64).cast::<u64>().read_volatile() }, 0);
}

fn several_queue_pairs_lose_no_doorbell(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let mut queues = [(); 6].map(|()| {
        let (cq, completions) = CqBuilder::new(pd.device(), 8).create().unwrap();
        (Writer::new(QpBuilder::new(&pd, &cq).send_blocks(8).without_doorbell_record()), completions)
    });
    for number in 0..target.count(200, 5) as u64 {
        queues.iter_mut().for_each(|(writer, _)| writer.post([number]));
        for (writer, completions) in &mut queues {
            assert_eq!(raw::next(completions, &mut writer.rings).unwrap().0, number);
        }
    }
}

fn a_safe_queue_pair_sends_receives_and_is_reset(target: &Target) {
    let mut link = Link::with(&target.open(), |builder| builder.without_doorbell_record());
    for life in 0..2 {
        assert_eq!(link.here.query().unwrap().send_dbr_mode(), SendRecordMode::NO_DBR_EXT);
        // WQEs of one to three blocks, which go round the ring's end.
        for round in 0..20 {
            let message = pattern(life + round, 8 * round as usize);
            link.there.post_receive(round, link.pool.take().unwrap()).unwrap();
            link.here.post(Request::send(Inline(&message)).tag(round)).unwrap();
            assert_eq!(next(&mut link.there_cq).data(), message);
            assert_eq!(next(&mut link.here_cq).tag(), round);
        }
        link.here.reset().and_then(|()| link.there.reset()).unwrap();
        link.here.connect_loopback(&mut link.there).unwrap();
    }
}

fn what_is_posted_after_a_failure_is_flushed(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut completions) = CqBuilder::new(pd.device(), 8).create().unwrap();
    let mut writer = Writer::new(QpBuilder::new(&pd, &cq).send_blocks(8).without_doorbell_record());
    writer.qp.fail().unwrap();
    for number in 0..20 {
        writer.post([number]);
        let outcome = raw::next(&mut completions, &mut writer.rings);
        assert!(
            matches!(outcome, Err(PollError::Failed(error)) if error.is_flush() && error.tag() == number)
        );
    }
}

fn it_needs_its_capability_and_a_doorbell(target: &Target) {
    let pd = Pd::new(&Target::emulator("without=no-record").open()).unwrap();
    let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
    let refused = RcQp::builder(&pd).without_doorbell_record().create(&mut cq);
    assert_refused(refused, ErrorKind::Unsupported, "send_dbr_mode_no_dbr_ext");
    RcQp::new(&pd, &mut cq).unwrap();

    let pd = Pd::new(&target.open()).unwrap();
    let (cq, _ring) = CqBuilder::new(pd.device(), 8).create().unwrap();
    let refused = QpBuilder::new(&pd, &cq).managed_sends().without_doorbell_record().create();
    assert_refused(refused, ErrorKind::InvalidInput, "rings no doorbell");
}
