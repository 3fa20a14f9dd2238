//! The raw layer: any WQE, any context, any memory.

use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use mlx5dv::raw::{CompletionRing, Cq, CqBuilder, PollError, Qp, QpBuilder, QpRings};
use mlx5dv::{
    Access, ConnectOptions, ErrorKind, IndirectKey, Inline, Pd, PostError, Region, Remote, Request, Sge,
};
use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CompletionMode, CqeFormat, CqeSyndrome, Opcode, WqeOpcode};
use prm_layouts::wqe::{ControlSegment, DataSegment, RemoteSegment};

use crate::harness::{EMULATED, IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::pattern;
use crate::rc::ATOMICS;

tests![
    a_full_ring_is_an_error_and_never_an_overwrite,
    a_wqe_from_segments_or_bytes_is_run,
    a_wrong_wqe_index_fails: EMULATED,
    nothing_happens_before_the_doorbell: IN_PROCESS,
    a_receive_is_scattered_and_a_send_gathered,
    small_messages_arrive_in_their_cqes: ATOMICS,
    a_read_has_thirty_entries_at_most,
    the_adapter_fails_a_longer_read: EMULATED,
    hooks_edit_every_context,
    a_failing_hook_stops_the_step,
    rings_lie_in_the_callers_memory,
    an_indirect_key_joins_scattered_ranges,
    a_shared_queue_is_polled_by_user_index,
    a_completion_queue_that_is_too_small_overruns: IN_PROCESS,
];

/// A queue pair that is connected to itself.
pub(crate) struct Loop {
    pub(crate) qp: Qp,
    pub(crate) rings: QpRings,
    pub(crate) completions: CompletionRing,
    pub(crate) region: Region,
}

impl Loop {
    fn new(target: &Target, choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>) -> Self {
        let device = target.open();
        Self::on(&Pd::new(&device).unwrap(), CqBuilder::new(&device, 64).create().unwrap(), choose)
    }

    fn on(
        pd: &Pd,
        (cq, completions): (Cq, CompletionRing),
        choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>,
    ) -> Self {
        let (mut qp, rings) =
            choose(QpBuilder::new(pd, &cq).send_blocks(8).receive_slots(8)).create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        let region = Region::new(pd, 4096, Access::REMOTE).unwrap();
        region.write(0, &pattern(0, 1024)).unwrap();
        Self { qp, rings, completions, region }
    }

    fn sge(&self, offset: usize, len: usize) -> Sge {
        self.region.mr().sge(offset, len).unwrap()
    }

    fn place(&self, offset: u64) -> Remote {
        self.region.remote().at(offset, 0).unwrap()
    }

    /// Asserts that the region holds a copy of its first `len` bytes at `offset`.
    #[track_caller]
    fn assert_copied(&self, offset: usize, len: usize) {
        assert_eq!(self.region.to_vec(offset, len + 1).unwrap(), [pattern(0, len), vec![0]].concat());
    }

    fn next(&mut self) -> Result<(u64, Cqe), PollError> {
        next(&mut self.completions, &mut self.rings)
    }
}

pub(crate) fn next(completions: &mut CompletionRing, rings: &mut QpRings) -> Result<(u64, Cqe), PollError> {
    let (started, mut found) = (Instant::now(), None);
    while completions.poll_queue(rings, 1, |tag, cqe| found = Some((tag, *cqe)))? == 0 {
        assert!(started.elapsed() < PATIENCE, "nothing has completed");
        std::thread::yield_now();
    }
    Ok(found.unwrap())
}

fn a_full_ring_is_an_error_and_never_an_overwrite(target: &Target) {
    let mut it = Loop::new(target, |builder| builder);
    for round in 0..target.count(10_000, 10) as u64 {
        // Three blocks each, so that they start everywhere in the ring and wrap round its end.
        let (bytes, to) = (pattern(round, 130), it.place(2000));
        let results = it.rings.send.batch(|batch| {
            [0, 1, 2].map(|nth| unsafe { batch.push(Request::write(Inline(&bytes), to).tag(round + nth)) })
        });
        assert_eq!((results, it.rings.send.room()), ([Ok(()), Ok(()), Err(PostError::Full)], 2));
        assert_eq!([(); 2].map(|()| it.next().unwrap().0), [round, round + 1]);
        assert_eq!((it.region.to_vec(2000, 130).unwrap(), it.rings.send.room()), (bytes, 8));
    }
    let too_large = unsafe { it.rings.send.post(Request::send(Inline(&[0; 600]))) };
    assert!(matches!(too_large, Err(PostError::WqeTooLarge { bytes: 624, .. })), "{too_large:?}");
}

fn write_segments(it: &Loop, offset: u64) -> (RemoteSegment, DataSegment) {
    let (from, to) = (it.sge(0, 100), it.place(offset));
    (
        *RemoteSegment::default().set_raddr(to.address).set_rkey(to.key),
        *DataSegment::default().set_addr(from.address()).set_lkey(from.key()).set_byte_count(100),
    )
}

fn post_bytes(it: &mut Loop, wqe_index: u16, offset: u64) {
    let (remote, data) = write_segments(it, offset);
    let mut control = ControlSegment::default();
    control.set_opcode(WqeOpcode::RDMA_WRITE).set_wqe_index(wqe_index).set_qpn(it.qp.number());
    control.set_ds(3).unwrap().set_completion_mode(CompletionMode::ALWAYS).unwrap();
    let rest = [zerocopy::IntoBytes::as_bytes(&remote), zerocopy::IntoBytes::as_bytes(&data)].concat();
    it.rings.send.batch(|batch| unsafe { batch.push_bytes(2, &control, &rest) }).unwrap();
}

fn a_wqe_from_segments_or_bytes_is_run(target: &Target) {
    let mut it = Loop::new(target, |builder| builder);
    let (remote, data) = write_segments(&it, 2000);
    let request = Request::custom(WqeOpcode::RDMA_WRITE, 0).segment(&remote).segment(&data).tag(1);
    unsafe { it.rings.send.post(request) }.unwrap();
    let index = it.rings.send.next_index();
    post_bytes(&mut it, index, 3000);
    for (tag, offset) in [(1, 2000), (2, 3000)] {
        let (found, cqe) = it.next().unwrap();
        assert_eq!((found, cqe.wqe_opcode(), cqe.qpn()), (tag, WqeOpcode::RDMA_WRITE, it.qp.number()));
        it.assert_copied(offset, 100);
    }
}

fn a_wrong_wqe_index_fails(target: &Target) {
    let mut it = Loop::new(target, |builder| builder);
    post_bytes(&mut it, 5, 2000);
    let Err(PollError::Failed(error)) = it.next() else { panic!("it has not failed") };
    assert_eq!((error.syndrome(), error.tag()), (CqeSyndrome::LOCAL_QP_OP_ERR, 2));
}

fn nothing_happens_before_the_doorbell(_: &Target) {
    let target = Target::stepped("");
    let mut it = Loop::new(&target, |builder| builder);
    let request = Request::write(it.sge(0, 10), it.place(2000));
    it.rings.send.stage(|batch| unsafe { batch.push(request) }).unwrap();
    target.adapter().settle();
    assert!(it.completions.peek().is_none());
    it.assert_copied(2000, 0);
    it.rings.send.ring_doorbell();
    target.adapter().settle();
    it.assert_copied(2000, 10);
}

fn a_receive_is_scattered_and_a_send_gathered(target: &Target) {
    let mut it = Loop::new(target, |builder| builder.scatter_entries(4));
    let into = [it.sge(2000, 7), it.sge(0, 0), it.sge(2007, 500)];
    let from = [it.sge(0, 100), it.sge(100, 0), it.sge(100, 1), it.sge(101, 99)];
    let receive = it.rings.receive.as_mut().unwrap();
    let too_many = receive.batch(|batch| unsafe { batch.push_list(0, &[into[0]; 5]) });
    assert!(matches!(too_many, Err(PostError::WqeTooLarge { .. })));
    receive.batch(|batch| unsafe { batch.push_list(1, &into) }).unwrap();
    unsafe { it.rings.send.post(Request::send(&from[..]).unsignalled()) }.unwrap();
    let (tag, cqe) = it.next().unwrap();
    assert_eq!((tag, cqe.byte_cnt()), (1, 200));
    it.assert_copied(2000, 200);
}

fn small_messages_arrive_in_their_cqes(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    for (is_large, len, format) in [
        (false, 32, CqeFormat::SCATTER_32),
        (false, 33, CqeFormat::PLAIN),
        (true, 64, CqeFormat::SCATTER_64),
        (true, 65, CqeFormat::PLAIN),
    ] {
        let cq = CqBuilder::new(pd.device(), 64);
        let cq = if is_large { cq.large_slots() } else { cq };
        let _owner;
        let mut it =
            Loop::on(&pd, cq.create().unwrap(), |builder| builder.scatter_entries(2).scatter_to_cqe());
        if !is_large && pd.device().atomics().reply_u64(1_u64.to_ne_bytes()) == 1 {
            // A ring that knows nothing of its adapter. `_owner` keeps its memory.
            let unowned = unsafe { mlx5dv::raw::SendRing::from_raw_parts(it.rings.send.parts()) }.unwrap();
            _owner = std::mem::replace(&mut it.rings.send, unowned);
        }
        let into = [it.sge(2000, 5), it.sge(2005, 100)];
        it.rings.receive.as_mut().unwrap().batch(|batch| unsafe { batch.push_list(0, &into) }).unwrap();
        unsafe { it.rings.send.post(Request::send(it.sge(0, len)).unsignalled()) }.unwrap();
        assert_eq!(it.next().unwrap().1.cqe_format(), format);
        it.assert_copied(2000, len);

        unsafe { it.rings.send.post(Request::read(it.sge(3000, len), it.place(0))) }.unwrap();
        assert_eq!(it.next().unwrap().1.cqe_format(), format);
        it.assert_copied(3000, len);

        // The CQE has the reply in an order of its own.
        it.region.store(4000, 0x0102_0304_0506_07ff).unwrap();
        unsafe { it.rings.send.post(Request::fetch_add(it.sge(4008, 8), it.place(4000), 1)) }.unwrap();
        assert_ne!(it.next().unwrap().1.cqe_format(), CqeFormat::PLAIN);
        let reply = pd.device().atomics().reply_u64(it.region.load(4008).unwrap().to_ne_bytes());
        assert_eq!((reply, it.region.load(4000).unwrap()), (0x0102_0304_0506_07ff, 0x0102_0304_0506_0800));
    }
}

fn hooks_edit_every_context(target: &Target) {
    let (device, seen) = (target.open(), Arc::new(Mutex::new(Vec::new())));
    let cq = unsafe {
        CqBuilder::new(&device, 64).hook(|context| {
            context.set_cq_max_count(7);
            Ok(())
        })
    };
    let (cq, log) = (cq.create().unwrap(), seen.clone());
    assert_eq!(cq.0.query().unwrap().cq_max_count(), 7);
    let it = Loop::on(&Pd::new(&device).unwrap(), cq, |builder| unsafe {
        builder.hook(move |opcode, context, _| {
            log.lock().unwrap().push(opcode);
            if opcode == Opcode::RTR2RTS_QP {
                context.set_retry_count(3)?;
            }
            Ok(())
        })
    });
    let steps = [Opcode::CREATE_QP, Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP];
    assert_eq!((&seen.lock().unwrap()[..], it.qp.query().unwrap().retry_count()), (&steps[..], 3));
}

fn a_failing_hook_stops_the_step(target: &Target) {
    let device = target.open();
    let (pd, (cq, _)) = (Pd::new(&device).unwrap(), CqBuilder::new(&device, 64).create().unwrap());
    let builder =
        unsafe { QpBuilder::new(&pd, &cq).hook(|_, context, _| Ok(context.set_retry_count(8).map(drop)?)) };
    assert_refused(builder.create(), ErrorKind::InvalidInput, "retry_count");
}

fn rings_lie_in_the_callers_memory(target: &Target) {
    const ROOM: usize = 64 << 10;
    #[repr(align(65536))]
    struct Pages([u8; ROOM]);
    let mut pages = [(); 2].map(|()| Box::new(Pages([0xee; ROOM])));
    let [for_cq, for_qp] = pages.each_mut().map(|pages| NonNull::from(&mut pages.0[..]));
    let pd = Pd::new(&target.open()).unwrap();

    let small = NonNull::slice_from_raw_parts(for_cq.cast(), 100);
    assert_refused(
        unsafe { CqBuilder::new(pd.device(), 64).memory(small) }.create(),
        ErrorKind::InvalidInput,
        "needs 4160",
    );
    let cq = unsafe { CqBuilder::new(pd.device(), 64).memory(for_cq) }.create().unwrap();
    let mut it = Loop::on(&pd, cq, |builder| unsafe { builder.memory(for_qp) });
    assert_eq!(it.completions.parts().ring, for_cq.cast());
    assert_eq!(it.rings.receive.as_ref().unwrap().parts().ring, for_qp.cast());
    unsafe { it.rings.send.post(Request::write(it.sge(0, 50), it.place(2000))) }.unwrap();
    it.next().unwrap();
    it.assert_copied(2000, 50);
}

fn an_indirect_key_joins_scattered_ranges(target: &Target) {
    let mut it = Loop::new(target, |builder| builder);
    let other = Region::new(it.qp.pd(), 4096, Access::REMOTE).unwrap();
    let pieces = [(other.mr(), 100..103), (it.region.mr(), 3000..3090), (other.mr(), 1..8)];
    let key = IndirectKey::new(it.qp.pd(), &pieces, Access::REMOTE).unwrap();
    for (from, to) in [(it.sge(0, 100), key.remote().into()), (key.sge(0, 100).unwrap(), it.place(2000))] {
        unsafe { it.rings.send.post(Request::write(from, to)) }.unwrap();
        it.next().unwrap();
    }
    let parts = [other.to_vec(100, 3), it.region.to_vec(3000, 90), other.to_vec(1, 7)];
    assert_eq!(parts.map(Result::unwrap).concat(), pattern(0, 100));
    it.assert_copied(2000, 100);
    assert_refused(key.sge(1, 100), ErrorKind::InvalidInput, "100");
    assert_refused(
        IndirectKey::new(it.qp.pd(), &[(other.mr(), 0..5000)], Access::REMOTE),
        ErrorKind::InvalidInput,
        "4096",
    );
    let private = Region::new(it.qp.pd(), 64, Access::LOCAL_WRITE).unwrap();
    let over_private = |access| IndirectKey::new(it.qp.pd(), &[(private.mr(), 0..64)], access);
    assert_refused(over_private(Access::REMOTE_WRITE), ErrorKind::InvalidInput, "REMOTE_WRITE");
    over_private(Access::LOCAL_WRITE).unwrap();
}

fn a_shared_queue_is_polled_by_user_index(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut completions) = CqBuilder::new(pd.device(), 64).create().unwrap();
    let mut queues = [0, 1, 2].map(|index| {
        let (mut qp, mut rings) = QpBuilder::new(&pd, &cq).send_blocks(4).user_index(index).create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        unsafe { rings.send.post(Request::nop().tag(10 + u64::from(index))) }.unwrap();
        rings
    });
    let (started, mut tags) = (Instant::now(), [0; 3]);
    while tags.contains(&0) && started.elapsed() < PATIENCE {
        completions.poll(8, |entry| {
            let index = entry.srqn_uidx() as usize;
            tags[index] = queues[index].complete(entry).unwrap();
        });
    }
    assert_eq!(tags, [10, 11, 12]);
}

fn a_completion_queue_that_is_too_small_overruns(_: &Target) {
    let target = Target::stepped("");
    let pd = Pd::new(&target.open()).unwrap();
    let cq = CqBuilder::new(pd.device(), 4).create().unwrap();
    let (firmware_side, mut it) = (cq.0.clone(), Loop::on(&pd, cq, |builder| builder));
    it.rings
        .send
        .batch(|batch| (0..8).try_for_each(|tag| unsafe { batch.push(Request::nop().tag(tag)) }))
        .unwrap();
    target.adapter().settle();
    assert_ne!(firmware_side.query().unwrap().status(), 0);
    assert_eq!(it.completions.poll(8, |_| ()), 4);
}

fn a_read_has_thirty_entries_at_most(target: &Target) {
    let mut it = Loop::new(target, |builder| builder.send_blocks(32));
    let entries = Vec::from_iter((0..31).map(|nth| it.sge(2048 + nth, 1)));
    let (from, to) = (it.place(0), it.place(3072));
    let refused = unsafe { it.rings.send.post(Request::read(&entries[..], from)) };
    assert_refused(refused, ErrorKind::InvalidInput, "has 31 entries, and can have 30");
    unsafe { it.rings.send.post(Request::read(&entries[..30], from)) }.unwrap();
    it.next().unwrap();
    it.assert_copied(2048, 30);
    unsafe { it.rings.send.post(Request::write(&entries[..], to)) }.unwrap();
    it.next().unwrap();
    it.assert_copied(3072, 30);
}

fn the_adapter_fails_a_longer_read(target: &Target) {
    let mut it = Loop::new(target, |builder| builder.send_blocks(32));
    let (from, into) = (it.place(0), it.sge(2048, 1));
    let remote = *RemoteSegment::default().set_raddr(from.address).set_rkey(from.key);
    let entries =
        [*DataSegment::default().set_addr(into.address()).set_lkey(into.key()).set_byte_count(1); 31];
    unsafe {
        it.rings.send.post(Request::custom(WqeOpcode::RDMA_READ, 0).segment(&remote).segment(&entries))
    }
    .unwrap();
    assert!(
        matches!(it.next(), Err(PollError::Failed(error)) if error.syndrome() == CqeSyndrome::LOCAL_QP_OP_ERR)
    );
}
