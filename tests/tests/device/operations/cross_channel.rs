//! WAIT, the ENABLEs and managed queues. The WQEs of a managed queue have one block, as no public source settles how
//! larger ones count.

use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, CqError, ErrorKind, Inline, Masked, Pd, RcQp, Region, Request,
};
use prm_layouts::ids::Cqn;
use prm_layouts::values::{CqeSyndrome, WqeOpcode};
use prm_layouts::wqe::{BLOCK, ControlSegment, DataSegment, RemoteSegment};

use super::Looped;
use super::wide_atomics::WIDE;
use crate::harness::{EMULATED, IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{BUFFERS, Link, next};

const CROSS_CHANNEL: Need = Need("cross-channel work", |device| device.caps().general().cd());

tests![
    a_wait_holds_back_what_follows_until_its_count: CROSS_CHANNEL,
    a_count_that_has_been_reached_holds_nothing_back: CROSS_CHANNEL,
    the_adapter_echoes_each_message: CROSS_CHANNEL,
    a_drain_ends_a_wait_and_returns_its_buffers: CROSS_CHANNEL,
    a_queue_that_is_waited_on_stays_alive: IN_PROCESS,
    a_wait_that_was_not_prepared_for_is_refused: CROSS_CHANNEL,
    an_adapter_without_it_names_the_capability: IN_PROCESS,
    managed_sends_run_as_far_as_they_are_enabled: CROSS_CHANNEL,
    managed_receives_are_used_once_enabled: CROSS_CHANNEL,
    a_failed_queue_flushes_what_is_enabled: EMULATED,
    the_adapter_fails_what_a_queue_was_not_made_for: EMULATED,
    a_wqe_can_be_rewritten_until_it_is_enabled: CROSS_CHANNEL,
    a_wqe_that_is_rewritten_later_fails_every_time: EMULATED,
    a_compare_swap_decides_whether_a_later_wqe_writes: CROSS_CHANNEL + WIDE,
];

/// Gives the adapter time to run whatever it can: several round trips on another queue pair.
fn let_it_run(pd: &Pd) {
    let region = Region::new(pd, 8, Access::REMOTE).unwrap();
    let mut other = Looped::new(pd, |builder| builder);
    for _ in 0..4 {
        unsafe { other.rings.send.post(Request::write(Inline(&[0]), region.remote())) }.unwrap();
        other.next().unwrap();
    }
}

/// A queue pair that is connected to itself, and waits on `cq`.
fn waiter(pd: &Pd, cq: &CompletionQueue) -> (RcQp, CompletionQueue) {
    let mut own = CompletionQueue::new(pd.device(), 16).unwrap();
    let mut qp = RcQp::builder(pd).send_depth(16).receive_depth(0).waits_on(cq).create(&mut own).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    (qp, own)
}

fn run_nop(it: &mut Link) {
    it.here.post(Request::nop()).unwrap();
    next(&mut it.here_cq);
}

fn a_wait_holds_back_what_follows_until_its_count(target: &Target) {
    let mut it = Link::new(&target.open());
    let (mut qp, mut cq) = waiter(&it.pd, &it.here_cq);
    for (round, more) in (1..).zip([1, 3, 2]) {
        qp.post(Request::wait(it.here_cq.number(), it.here_cq.cqes_polled() + more).tag(round)).unwrap();
        qp.post(Request::write(Inline(&round.to_ne_bytes()), it.region.remote())).unwrap();
        for _ in 0..more {
            let_it_run(&it.pd);
            assert!(cq.try_next().unwrap().is_none() && it.region.load(0).unwrap() == round - 1);
            run_nop(&mut it);
        }
        let done = next(&mut cq);
        assert_eq!((done.kind(), done.tag()), (CompletionKind::Wait, round));
        next(&mut cq);
        assert_eq!(it.region.load(0).unwrap(), round);
    }
}

fn a_count_that_has_been_reached_holds_nothing_back(target: &Target) {
    let mut it = Link::new(&target.open());
    let (mut qp, mut cq) = waiter(&it.pd, &it.here_cq);
    // Only 24 bits of a count matter.
    for counts in [[0, u32::MAX], [1, 1 << 24 | 1], [1, 2]] {
        for count in counts {
            qp.post(Request::wait(it.here_cq.number(), count)).unwrap();
            assert_eq!(next(&mut cq).kind(), CompletionKind::Wait);
        }
        run_nop(&mut it);
    }
}

fn the_adapter_echoes_each_message(target: &Target) {
    let mut it = Link::new(&target.open());
    let [mut sends, mut arrivals] = [(); 2].map(|()| CompletionQueue::new(it.pd.device(), 256).unwrap());
    let mut server =
        RcQp::builder(&it.pd).waits_on(&arrivals).create_split(&mut sends, &mut arrivals).unwrap();
    let mut client = RcQp::new(&it.pd, &mut it.here_cq).unwrap();
    client.connect_loopback(&mut server).unwrap();
    for count in 1..=8 {
        let slot = it.region.range(8 * count..8 * count + 8).unwrap();
        server.post_receive(0, slot.clone()).unwrap();
        server.post(Request::wait(arrivals.number(), count as u32).unsignalled()).unwrap();
        server.post(Request::send(slot)).unwrap();
        client.post_receive(0, it.pool.take().unwrap()).unwrap();
    }
    for message in 1..=8 {
        client.post(Request::send(Inline(&[message; 8])).unsignalled()).unwrap();
        assert_eq!(next(&mut it.here_cq).data(), [message; 8]);
    }
    assert_eq!(arrivals.cqes_polled(), 0);
}

fn a_drain_ends_a_wait_and_returns_its_buffers(target: &Target) {
    let it = Link::new(&target.open());
    let (mut qp, mut cq) = waiter(&it.pd, &it.here_cq);
    qp.post(Request::wait(it.here_cq.number(), 1).unsignalled().tag(1)).unwrap();
    qp.post(Request::write(it.buffer(b"never"), it.region.remote()).tag(2)).unwrap();
    let_it_run(&it.pd);
    let mut flushed = Vec::new();
    qp.drain(&mut cq, PATIENCE, |result| match result {
        Err(CqError::Failed { error, .. }) if error.is_flush() => flushed.push(error.tag()),
        other => panic!("{other:?}"),
    })
    .unwrap();
    assert_eq!((flushed, it.region.load(0).unwrap(), it.pool.available()), (vec![1, 2], 0, BUFFERS));
}

fn a_queue_that_is_waited_on_stays_alive(_: &Target) {
    let target = Target::stepped("");
    let pd = Pd::new(&target.open()).unwrap();
    let awaited = CompletionQueue::new(pd.device(), 16).unwrap();
    let ((mut qp, mut cq), number) = (waiter(&pd, &awaited), awaited.number());
    drop(awaited);
    qp.post(Request::wait(number, 0)).unwrap();
    target.adapter().settle();
    assert_eq!(cq.try_next().unwrap().unwrap().kind(), CompletionKind::Wait);
    drop((qp, cq, pd));
    assert_eq!(target.adapter().live_objects(), 0);
}

fn a_wait_that_was_not_prepared_for_is_refused(target: &Target) {
    let mut it = Link::new(&target.open());
    let (mut qp, _cq) = waiter(&it.pd, &it.here_cq);
    for qp in [&mut qp, &mut it.here] {
        assert_refused(
            qp.post(Request::wait(it.there_cq.number(), 0)),
            ErrorKind::InvalidInput,
            "`waits_on`",
        );
        assert!(qp.is_idle());
    }
    let foreign = CompletionQueue::new(&target.open(), 16).unwrap();
    let refused = RcQp::builder(&it.pd).waits_on(&foreign).create(&mut it.here_cq);
    assert_refused(refused, ErrorKind::InvalidInput, "the completion queue to wait on");
}

fn an_adapter_without_it_names_the_capability(_: &Target) {
    let device = Target::emulator("without=cross-channel").open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    assert_refused(RcQp::builder(&pd).waits_on(&cq).create(&mut cq), ErrorKind::Unsupported, "(cd)");
    let (cq, _ring) = CqBuilder::new(&device, 16).create().unwrap();
    for choose in [QpBuilder::cross_channel, QpBuilder::managed_sends, QpBuilder::managed_receives] {
        assert_refused(choose(QpBuilder::new(&pd, &cq)).create(), ErrorKind::Unsupported, "(cd)");
    }
}

/// A queue pair that waits and enables, and one that it acts on.
struct Queues {
    master: Looped,
    other: Looped,
    region: Region,
    pd: Pd,
}

impl Queues {
    fn new(pd: &Pd, choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>) -> Self {
        let (master, other) = (Looped::new(pd, |builder| builder.cross_channel()), Looped::new(pd, choose));
        Self { master, other, region: Region::new(pd, 4096, Access::REMOTE).unwrap(), pd: pd.clone() }
    }

    /// Has the other queue pair write `value` to the region's start, with that as the tag.
    fn post_write(&mut self, value: u64) -> u16 {
        let (index, bytes) = (self.other.rings.send.next_index(), value.to_ne_bytes());
        unsafe {
            self.other.rings.send.post(Request::write(Inline(&bytes), self.region.remote()).tag(value))
        }
        .unwrap();
        index
    }

    fn enable_sends(&mut self, count: u16) {
        unsafe { self.master.rings.send.post(Request::send_enable(self.other.qp.number(), count).tag(9)) }
            .unwrap();
        assert_eq!(self.master.next(), Ok(9));
    }

    #[track_caller]
    fn assert_held_back(&self, value: u64) {
        let_it_run(&self.pd);
        assert!(self.other.completions.peek().is_none());
        assert_eq!(self.region.load(0).unwrap(), value);
    }

    /// Moves the target of a WRITE on by a word. The master's CQ gets one CQE.
    fn redirect(&mut self, index: u16, by: Writer) {
        const ADDRESS: usize = size_of::<ControlSegment>();
        let moved = (self.region.remote().address + 8).to_be_bytes();
        let wqes = unsafe { self.other.rings.send.register_wqes(&self.pd) }.unwrap();
        let place = wqes.remote(index, ADDRESS, moved.len()).unwrap();
        match by {
            Writer::Adapter => unsafe { self.master.rings.send.post(Request::write(Inline(&moved), place)) },
            Writer::Processor => unsafe {
                let ring = self.other.rings.send.parts().ring;
                ring.add(usize::from(index) * BLOCK + ADDRESS).cast().write_volatile(moved);
                self.master.rings.send.post(Request::nop())
            },
        }
        .unwrap();
        self.master.next().unwrap();
    }

    fn words(&self) -> [u64; 2] {
        [0, 8].map(|offset| self.region.load(offset).unwrap())
    }
}

#[derive(Clone, Copy, Debug)]
enum Writer {
    Adapter,
    Processor,
}

fn managed_sends_run_as_far_as_they_are_enabled(target: &Target) {
    let mut it = Queues::new(&Pd::new(&target.open()).unwrap(), |builder| builder.managed_sends());
    // Round the ring, with some WQEs always left over.
    let (mut posted, mut enabled) = (0, 0);
    for more in [1, 2, 40, 30] {
        while posted < enabled + more + 3 {
            posted += 1;
            it.post_write(posted);
        }
        it.assert_held_back(enabled);
        it.enable_sends((enabled + more) as u16);
        (enabled + 1..=enabled + more).for_each(|tag| assert_eq!(it.other.next(), Ok(tag)));
        enabled += more;
    }
    it.assert_held_back(enabled);
}

fn managed_receives_are_used_once_enabled(target: &Target) {
    let mut it = Queues::new(&Pd::new(&target.open()).unwrap(), |builder| builder.managed_receives());
    for tag in 1..=2_u64 {
        let receives = it.other.rings.receive.as_mut().unwrap();
        unsafe { receives.post(tag, it.region.mr().sge(0, 8).unwrap()) }.unwrap();
        unsafe { it.other.rings.send.post(Request::send(Inline(&tag.to_ne_bytes())).unsignalled()) }.unwrap();
    }
    for count in 1..=2 {
        it.assert_held_back(u64::from(count) - 1);
        unsafe { it.master.rings.send.post(Request::receive_enable(it.other.qp.number(), count)) }.unwrap();
        assert_eq!((it.other.next(), it.words()[0]), (Ok(count.into()), count.into()));
    }
}

fn a_failed_queue_flushes_what_is_enabled(target: &Target) {
    let mut it = Queues::new(&Pd::new(&target.open()).unwrap(), |builder| builder.managed_sends());
    _ = [1, 2].map(|value| it.post_write(value));
    it.other.qp.fail().unwrap();
    for count in 1..=2 {
        it.assert_held_back(0);
        it.enable_sends(count);
        assert_eq!(it.other.next(), Err((count.into(), CqeSyndrome::WR_FLUSH_ERR)));
    }
}

fn the_adapter_fails_what_a_queue_was_not_made_for(target: &Target) {
    const FAILED: Result<u64, (u64, CqeSyndrome)> = Err((0, CqeSyndrome::LOCAL_QP_OP_ERR));
    let pd = Pd::new(&target.open()).unwrap();
    let [plain, managed] = [
        Looped::new(&pd, |builder| builder),
        Looped::new(&pd, |builder| builder.managed_sends().managed_receives()),
    ];
    let new =
        |is_master| Looped::new(&pd, |builder| if is_master { builder.cross_channel() } else { builder });
    for (is_master, cq) in [(false, plain.cq.number()), (true, Cqn::MAX)] {
        let mut it = new(is_master);
        unsafe { it.rings.send.post(Request::wait(cq, 0)) }.unwrap();
        assert_eq!(it.next(), FAILED);
    }
    for (is_master, qp) in [(false, managed.qp.number()), (true, plain.qp.number())] {
        for request in [Request::send_enable(qp, 0), Request::receive_enable(qp, 0)] {
            let mut it = new(is_master);
            unsafe { it.rings.send.post(request) }.unwrap();
            assert_eq!(it.next(), FAILED);
        }
    }
}

fn a_wqe_can_be_rewritten_until_it_is_enabled(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    for by in [Writer::Adapter, Writer::Processor] {
        let mut it = Queues::new(&pd, |builder| builder.managed_sends());
        let [_, second] = [1, 2].map(|value| it.post_write(value));
        it.enable_sends(1);
        assert_eq!(it.other.next(), Ok(1));
        it.redirect(second, by);
        it.enable_sends(2);
        assert_eq!((it.other.next(), it.words()), (Ok(2), [1, 2]), "{by:?}");
    }
}

/// The WQE is behind a WAIT, so it has not run. Hardware may have fetched it, or not.
fn a_wqe_that_is_rewritten_later_fails_every_time(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    for (is_managed, by) in
        [false, true].into_iter().flat_map(|it| [(it, Writer::Adapter), (it, Writer::Processor)])
    {
        for nops_between in [0, 1, 7, 60] {
            let mut it = Queues::new(&pd, |builder| {
                if is_managed { builder.cross_channel().managed_sends() } else { builder.cross_channel() }
            });
            let wait = Request::wait(it.master.cq.number(), 1 + u32::from(is_managed)).unsignalled();
            let index = it.other.rings.send.batch(|batch| unsafe {
                batch.push(Request::nop().tag(1)).and(batch.push(wait)).unwrap();
                (0..nops_between).for_each(|_| batch.push(Request::nop().unsignalled()).unwrap());
                let index = batch.next_index();
                batch.push(Request::write(Inline(&[2]), it.region.remote()).tag(2)).map(|()| index).unwrap()
            });
            if is_managed {
                it.enable_sends(index + 1);
            }
            // So the adapter knows of them all.
            assert_eq!(it.other.next(), Ok(1));
            it.redirect(index, by);
            let expected = (Err((2, CqeSyndrome::LOCAL_QP_OP_ERR)), [0, 0]);
            assert_eq!(
                (it.other.next(), it.words()),
                expected,
                "managed: {is_managed}, {by:?}, {nops_between}"
            );
        }
    }
}

/// As in the example `conditional`, for one key after another.
fn a_compare_swap_decides_whether_a_later_wqe_writes(target: &Target) {
    const KEY: u32 = 0x5eed;
    let mut it = Queues::new(&Pd::new(&target.open()).unwrap(), |builder| builder.managed_sends());
    let wqes = unsafe { it.other.rings.send.register_wqes(&it.pd) }.unwrap();
    let (remote, empty) = (it.region.remote(), ControlSegment::default);
    let field = |value: &ControlSegment, mask: &ControlSegment| Masked::<[u64; 2]> {
        value: zerocopy::transmute!(*value),
        mask: zerocopy::transmute!(*mask),
    };
    let has_key = field(empty().set_imm(KEY), empty().set_imm(u32::MAX));
    let is_write = field(empty().set_opcode(WqeOpcode::RDMA_WRITE), empty().set_opcode(WqeOpcode(u8::MAX)));
    let to = *RemoteSegment::default().set_raddr(remote.address).set_rkey(remote.key);
    let mut from = *DataSegment::default().set_byte_count(8).set_lkey(it.region.mr().local_key());
    from.set_addr(remote.address + 8);

    for (count, key) in (1..).zip([0, KEY, KEY ^ 1 << 31, KEY]) {
        [(0, 0), (8, 42)].into_iter().for_each(|(offset, value)| it.region.store(offset, value).unwrap());
        let (index, nop) = (it.other.rings.send.next_index(), Request::custom(WqeOpcode::NOP, 0));
        let nop = nop.with_options(prm_layouts::wqe::ControlOptions::new().with_imm(key)).signalled(true);
        unsafe { it.other.rings.send.post(nop.segment(&to).segment(&from)) }.unwrap();
        let (reply, place) = (it.region.mr().sge(64, 16).unwrap(), wqes.remote(index, 0, 16).unwrap());
        it.master.rings.send.batch(|batch| unsafe {
            batch.push(Request::masked_compare_swap(reply, place, has_key, is_write)).unwrap();
            batch.push(Request::wait(it.master.cq.number(), count.into()).unsignalled()).unwrap();
            batch.push(Request::send_enable(it.other.qp.number(), count).unsignalled()).unwrap();
        });
        assert_eq!((it.master.next(), it.other.next()), (Ok(0), Ok(0)));
        assert_eq!(it.words()[0], if key == KEY { 42 } else { 0 }, "{key:#x}");
    }
}
