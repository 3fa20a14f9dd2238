//! Shared receive queues.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use mlx5dv::raw::{CqBuilder, QpBuilder, SrqBuilder};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, CqError, DcInitiator, DcKey, DcTarget, ErrorKind, EventKind,
    Events, Inline, Pd, Pool, PostError, RcQp, Region, Request, SharedQueue, UdQp,
};
use prm_layouts::values::{CqeFormat, CqeSyndrome};

use crate::dc::DC;
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

tests![
    rc_ud_and_dc_take_from_one_queue: DC,
    receives_complete_in_any_order_on_several_threads,
    a_thousand_queue_pairs_share_one_queue_and_one_cq,
    one_poll_takes_the_receives_of_many_queue_pairs: IN_PROCESS,
    hundreds_of_shared_queues_on_one_cq_keep_their_receives_apart: IN_PROCESS,
    slots_that_were_freed_by_a_dropped_cq_are_posted_again,
    a_buffer_that_held_a_datagram_takes_a_message_from_its_start,
    a_cqe_for_a_receive_that_is_taken_already_ends_the_run: IN_PROCESS,
    a_panic_loses_only_the_receive_that_was_being_visited: IN_PROCESS,
    what_was_pushed_before_a_panic_is_posted,
    the_limit_event_comes_once_for_each_arming,
    a_completion_queue_reserves_room_once,
    a_failed_receive_comes_back_and_the_others_stay,
    a_message_outlives_the_queue_pair_that_took_it,
    a_raw_ring_scatters_and_copies_from_cqes,
];

struct Rig {
    pd: Pd,
    cq: CompletionQueue,
    /// For the senders, whose requests are unsignalled.
    far_cq: CompletionQueue,
    queue: SharedQueue,
    pool: Pool,
}

impl Rig {
    fn new(target: &Target, receives: usize, room: usize) -> Self {
        let device = target.open();
        let (pd, [cq, far_cq]) =
            (Pd::new(&device).unwrap(), [(); 2].map(|()| CompletionQueue::new(&device, room).unwrap()));
        Self {
            queue: SharedQueue::new(&pd, receives).unwrap(),
            pool: Pool::new(&pd, 2 * receives, 256).unwrap(),
            pd,
            cq,
            far_cq,
        }
    }

    fn fill(&mut self) {
        self.queue
            .batch(|batch| (0..batch.room()).try_for_each(|_| batch.push(0, self.pool.take().unwrap())))
            .unwrap();
    }

    /// A sender, and the queue pair that takes its messages from the shared queue.
    fn connect(&mut self, cq: Option<&mut CompletionQueue>) -> (RcQp, RcQp) {
        let builder = RcQp::builder(&self.pd).send_depth(4).receive_depth(0);
        let mut sender = builder.create(&mut self.far_cq).unwrap();
        let mut taker = builder.shared_receives(&self.queue).create(cq.unwrap_or(&mut self.cq)).unwrap();
        sender.connect_loopback(&mut taker).unwrap();
        (sender, taker)
    }

    fn send(&mut self, sender: &mut RcQp, bytes: &[u8]) {
        sender.post(Request::send(Inline(bytes))).unwrap();
        next(&mut self.far_cq);
    }
}

fn rc_ud_and_dc_take_from_one_queue(target: &Target) {
    let mut rig = Rig::new(target, 3, 1024);
    let (mut sender, mut rc) = rig.connect(None);
    let ud = UdQp::builder(&rig.pd).shared_receives(&rig.queue).create(&mut rig.cq).unwrap();
    let dct = DcTarget::new(&rig.pd, &mut rig.cq, &rig.queue, DcKey(5)).unwrap();
    let mut far_ud = UdQp::new(&rig.pd, &mut rig.far_cq).unwrap();
    let mut dci = DcInitiator::new(&rig.pd, &mut rig.far_cq).unwrap();
    let (ud_peer, dc_peer) =
        (far_ud.peer(&ud.endpoint()).unwrap(), dci.peer(&dct.endpoint(), DcKey(5)).unwrap());
    assert_eq!(rc.post_receive(0, rig.pool.take().unwrap()).unwrap_err().error(), PostError::NoReceiveQueue);
    // More receives than the doorbell record can count.
    for round in 0..target.count(22_000, 10) as u64 {
        rig.fill();
        assert_eq!(rig.queue.post(0, rig.pool.take().unwrap()).unwrap_err().error(), PostError::Full);
        let [a, b, c] = [0, 1, 2].map(|index| pattern(3 * round + index, 20 + index as usize));
        sender.post(Request::send(Inline(&a))).unwrap();
        far_ud.post(&ud_peer, Request::send(Inline(&b))).unwrap();
        dci.post(&dc_peer, Request::send(Inline(&c))).unwrap();
        let mut expected = HashMap::from([(rc.number(), a), (ud.number(), b), (dct.number(), c)]);
        for _ in 0..3 {
            let (message, _) = (next(&mut rig.cq), next(&mut rig.far_cq));
            assert_eq!(message.data(), expected.remove(&message.qpn()).unwrap());
            let from = ud.sender(&message).map(|sender| sender.endpoint().qpn);
            assert_eq!(from, (message.qpn() == ud.number()).then(|| far_ud.number()));
        }
    }
}

fn receives_complete_in_any_order_on_several_threads(target: &Target) {
    let (mut rig, each) = (Rig::new(target, 7, 64), target.count(3000, 30) as u64);
    let mut cqs = [(); 3].map(|()| CompletionQueue::new(rig.pd.device(), 64).unwrap());
    let mut pairs = cqs.each_mut().map(|cq| rig.connect(Some(cq)));
    std::thread::scope(|scope| {
        for (cq, index) in cqs.iter_mut().zip(0..) {
            let check = move |number| {
                assert_eq!(cq.wait_asleep(PATIENCE).unwrap().data(), pattern(number * 3 + index, 30))
            };
            scope.spawn(move || (0..each).for_each(check));
        }
        for number in 0..3 * each {
            let started = Instant::now();
            // The sender would otherwise wait for a receive that only this thread can post.
            while rig.queue.room() == 0 && number > 0 {
                assert!(started.elapsed() < PATIENCE);
                std::thread::yield_now();
            }
            while let Some(buffer) = rig.pool.try_take().filter(|_| rig.queue.room() > 0) {
                rig.queue.post(number, buffer).unwrap();
            }
            rig.send(&mut pairs[number as usize % 3].0, &pattern(number, 30));
        }
    });
}

fn a_thousand_queue_pairs_share_one_queue_and_one_cq(target: &Target) {
    let count = target.count(1000, 50);
    let mut rig = Rig::new(target, count, 6 * count);
    let mut pairs: Vec<_> = (0..count).map(|_| rig.connect(None)).collect();
    for round in 0..2 {
        rig.fill();
        let mut expected = HashMap::new();
        for ((sender, taker), index) in pairs.iter_mut().zip(0..) {
            let message = pattern(2 * index + round, 24);
            sender.post(Request::send(Inline(&message))).unwrap();
            expected.insert(taker.number(), message);
        }
        for _ in 0..count {
            let (message, _) = (next(&mut rig.cq), next(&mut rig.far_cq));
            assert_eq!(message.data(), expected.remove(&message.qpn()).unwrap());
        }
    }
}

/// Has each sender in turn send one byte, its place in `order`, and leaves the receives to be polled.
fn send_in_turn(target: &Target, rig: &mut Rig, pairs: &mut [(RcQp, RcQp)], order: &[usize]) {
    rig.fill();
    for (&sender, byte) in order.iter().zip(0..) {
        pairs[sender].0.post(Request::send(Inline(&[byte]))).unwrap();
        target.adapter().settle();
        next(&mut rig.far_cq);
    }
}

fn poll_bytes(cq: &mut CompletionQueue, max: usize) -> Result<Vec<u8>, CqError> {
    let mut bytes = Vec::new();
    let count = cq.poll(max, |message| bytes.extend(message.data()))?;
    assert_eq!(count, bytes.len());
    Ok(bytes)
}

fn one_poll_takes_the_receives_of_many_queue_pairs(_: &Target) {
    let target = Target::stepped("");
    let mut rig = Rig::new(&target, 7, 64);
    let mut pairs = vec![rig.connect(None), rig.connect(None)];
    let builder = RcQp::builder(&rig.pd).send_depth(4).receive_depth(4);
    let (mut sender, mut loner) =
        (builder.create(&mut rig.far_cq).unwrap(), builder.create(&mut rig.cq).unwrap());
    sender.connect_loopback(&mut loner).unwrap();
    pairs.push((sender, loner));
    // Enough to pass the end of the completion queue's ring in each place of a run.
    for _ in 0..150 {
        pairs[2].1.post_receive(0, rig.pool.take().unwrap()).unwrap();
        send_in_turn(&target, &mut rig, &mut pairs, &[0, 1, 0, 2, 1, 1, 0]);
        assert_eq!((poll_bytes(&mut rig.cq, 2).unwrap(), rig.queue.room()), (vec![0, 1], 2));
        assert_eq!((poll_bytes(&mut rig.cq, 99).unwrap(), rig.queue.room()), (vec![2, 3, 4, 5, 6], 6));
    }
}

fn a_cqe_for_a_receive_that_is_taken_already_ends_the_run(_: &Target) {
    // Each message makes two CQEs, the receiver's first.
    let target = Target::stepped("fault=corrupt:cqe@3:wqe_counter=0");
    let mut rig = Rig::new(&target, 7, 64);
    let mut pairs = [rig.connect(None)];
    send_in_turn(&target, &mut rig, &mut pairs, &[0; 3]);
    assert_eq!(poll_bytes(&mut rig.cq, 9).unwrap(), [0]);
    assert!(matches!(poll_bytes(&mut rig.cq, 9), Err(CqError::Unexpected(_))));
    assert_eq!((poll_bytes(&mut rig.cq, 9).unwrap(), rig.queue.room()), (vec![2], 2));
}

fn a_panic_loses_only_the_receive_that_was_being_visited(_: &Target) {
    let target = Target::stepped("");
    let mut rig = Rig::new(&target, 7, 64);
    let mut pairs = [rig.connect(None)];
    send_in_turn(&target, &mut rig, &mut pairs, &[0; 4]);
    let poll = || {
        rig.cq.poll(9, |it| {
            if it.data() == [1] {
                resume_unwind(Box::new(()))
            }
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
    assert_eq!((poll_bytes(&mut rig.cq, 9).unwrap(), rig.queue.room()), (vec![2, 3], 4));
}

fn what_was_pushed_before_a_panic_is_posted(target: &Target) {
    let mut rig = Rig::new(target, 1, 64);
    let (mut sender, _taker) = rig.connect(None);
    let post =
        || rig.queue.batch(|batch| resume_unwind(Box::new(batch.push(7, rig.pool.take().unwrap()).is_ok())));
    assert!(catch_unwind(AssertUnwindSafe(post)).is_err());
    rig.send(&mut sender, b"one");
    assert_eq!(next(&mut rig.cq).tag(), 7);
}

fn the_limit_event_comes_once_for_each_arming(target: &Target) {
    let mut rig = Rig::new(target, 7, 64);
    let ((mut sender, _taker), events) = (rig.connect(None), Events::new(rig.pd.device()).unwrap());
    events.watch(&rig.queue, 3).unwrap();
    assert_refused(rig.queue.arm_limit(8), ErrorKind::InvalidInput, "exceeds the queue's 7");
    for _ in 0..2 {
        rig.fill();
        rig.queue.arm_limit(4).unwrap();
        for left in (0..7).rev() {
            rig.send(&mut sender, b"one");
            next(&mut rig.cq);
            if left == 3 {
                let event = events.wait(PATIENCE).unwrap().unwrap();
                assert_eq!((event.tag, event.kind), (3, EventKind::SharedLimit(rig.queue.number())));
            }
            assert_eq!(
                (events.try_next().unwrap(), rig.queue.limit().unwrap()),
                (None, if left > 3 { 4 } else { 0 })
            );
        }
    }
}

fn a_completion_queue_reserves_room_once(target: &Target) {
    let mut rig = Rig::new(target, 127, 192);
    assert_eq!((rig.cq.capacity(), rig.queue.capacity()), (192, 127));
    let other = SharedQueue::new(&rig.pd, 127).unwrap();
    let mut create = |queue| RcQp::builder(&rig.pd).send_depth(16).shared_receives(queue).create(&mut rig.cq);
    let sharing = [(); 3].map(|()| create(&rig.queue).unwrap());
    assert_refused(create(&other), ErrorKind::Exhausted, "room for 17 more");
    drop(sharing);
    create(&other).unwrap();
    assert_refused(SharedQueue::new(&rig.pd, 0), ErrorKind::InvalidInput, "receives, not 0");
    assert_refused(
        SharedQueue::new(&rig.pd, usize::MAX),
        ErrorKind::InvalidInput,
        "a shared queue of this adapter has 1 to",
    );
}

fn a_failed_receive_comes_back_and_the_others_stay(target: &Target) {
    let mut rig = Rig::new(target, 3, 64);
    let [(mut greedy, taker), (mut modest, _other)] = [(); 2].map(|()| rig.connect(None));
    let events = Events::new(rig.pd.device()).unwrap();
    events.watch(&taker, 0).unwrap();
    rig.fill();
    let too_long = Pool::new(&rig.pd, 1, 257).unwrap().take_len(257).unwrap();
    greedy.post(Request::send(too_long)).unwrap();
    next_failure(&mut rig.far_cq);
    let (error, buffer) = next_failure(&mut rig.cq);
    assert_eq!(
        (error.syndrome(), error.qpn(), buffer.is_some()),
        (CqeSyndrome::LOCAL_LENGTH_ERR, taker.number(), true)
    );
    assert_eq!(events.wait(PATIENCE).unwrap().unwrap().kind, EventKind::LastReceive(taker.number()));
    assert_eq!(rig.queue.room(), 1);
    rig.send(&mut modest, b"fits");
    assert_eq!(next(&mut rig.cq).data(), b"fits");
}

fn a_message_outlives_the_queue_pair_that_took_it(target: &Target) {
    let mut rig = Rig::new(target, 3, 64);
    let (mut sender, taker) = rig.connect(None);
    rig.fill();
    rig.send(&mut sender, b"last words");
    assert!(rig.cq.sleep(Default::default(), PATIENCE).unwrap());
    drop(taker);
    assert_eq!(next(&mut rig.cq).data(), b"last words");
    let Rig { queue, cq, pool, .. } = rig;
    assert_eq!((queue.room(), pool.available()), (1, 4));
    drop((cq, queue));
    assert_eq!(pool.available(), pool.count());
}

fn a_raw_ring_scatters_and_copies_from_cqes(target: &Target) {
    let device = target.open();
    let (pd, (cq, mut completions)) =
        (Pd::new(&device).unwrap(), CqBuilder::new(&device, 64).create().unwrap());
    let (srq, mut ring) = SrqBuilder::new(&pd, 2).scatter_entries(2).create().unwrap();
    let (mut qp, mut rings) =
        QpBuilder::new(&pd, &cq).shared_receives(&srq).scatter_to_cqe().create().unwrap();
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
    assert!(rings.receive.is_none());
    let region = Region::new(&pd, 4096, Access::LOCAL_WRITE).unwrap();
    let pieces = [(0, 10), (50, 0), (100, 200)].map(|(offset, len)| region.mr().sge(offset, len).unwrap());
    let too_many = ring.batch(|batch| unsafe { batch.push_list(0, &[pieces[0]; 4]) });
    assert!(matches!(too_many, Err(PostError::WqeTooLarge { .. })));
    for (tag, len) in (0..10).zip([20, 150].into_iter().cycle()) {
        let (message, started) = (pattern(tag, len), Instant::now());
        ring.batch(|batch| unsafe { batch.push_list(tag, &pieces) }).unwrap();
        unsafe { rings.send.post(Request::send(Inline(&message)).unsignalled()) }.unwrap();
        let mut check = |entry: mlx5dv::raw::Entry<'_>| {
            assert_eq!((ring.complete(entry), entry.cqe_format() == CqeFormat::PLAIN), (Ok(tag), len > 32));
            assert!(ring.complete(entry).is_err());
        };
        while completions.poll(1, &mut check) == 0 {
            assert!(started.elapsed() < PATIENCE);
        }
        assert_eq!([region.to_vec(0, 10).unwrap(), region.to_vec(100, len - 10).unwrap()].concat(), message);
    }
}

/// A completion queue has marks for 127 of them. Each message is for an index that the queue before still has posted.
fn hundreds_of_shared_queues_on_one_cq_keep_their_receives_apart(_: &Target) {
    const QUEUES: u64 = 132;
    let target = Target::stepped("");
    let mut rig = Rig::new(&target, 256, 4096);
    let (mut users, pool) = (Vec::new(), Pool::new(&rig.pd, 2 * QUEUES as usize, 8).unwrap());
    for tag in 0..QUEUES {
        rig.queue = SharedQueue::new(&rig.pd, 2).unwrap();
        (0..2).for_each(|_| rig.queue.post(tag, pool.take().unwrap()).unwrap());
        users.push(rig.connect(None));
    }
    let tags = Vec::from_iter((0..QUEUES).step_by(2).chain(0..QUEUES));
    for &tag in &tags {
        users[tag as usize].0.post(Request::send(Inline(&tag.to_ne_bytes()))).unwrap();
        target.adapter().settle();
    }
    let mut found = Vec::new();
    while rig.cq.poll(100, |message| found.push((message.tag(), message.data().to_vec()))).unwrap() > 0 {}
    assert_eq!(found, Vec::from_iter(tags.iter().map(|&tag| (tag, tag.to_ne_bytes().to_vec()))));
}

fn slots_that_were_freed_by_a_dropped_cq_are_posted_again(target: &Target) {
    let mut rig = Rig::new(target, 7, 64);
    let _first = rig.connect(None);
    for round in 0..4_u8 {
        let mut cq = CompletionQueue::new(rig.pd.device(), 64).unwrap();
        let (mut sender, _taker) = rig.connect(Some(&mut cq));
        // In every other round, the next completion queue finds the last one's slots still waiting.
        if round % 2 == 0 {
            rig.fill();
        }
        for nth in 0..3 {
            sender.post(Request::send(Inline(&[round, nth]))).unwrap();
            assert_eq!(next(&mut cq).data(), [round, nth]);
        }
        assert_eq!(rig.queue.room(), [3, 6][usize::from(round % 2)]);
    }
}

fn a_buffer_that_held_a_datagram_takes_a_message_from_its_start(target: &Target) {
    let mut rig = Rig::new(target, 4, 1024);
    let mut datagrams = UdQp::builder(&rig.pd).shared_receives(&rig.queue).create(&mut rig.cq).unwrap();
    let (own, (mut sender, _taker)) = (datagrams.peer(&datagrams.endpoint()).unwrap(), rig.connect(None));
    let mut buffer = rig.pool.take().unwrap();
    for message in [&b""[..], b"short", &[7; 100]] {
        rig.queue.post(0, buffer).unwrap();
        datagrams.post(&own, Request::send(Inline(b"datagram")).unsignalled()).unwrap();
        rig.queue.post(0, next(&mut rig.cq).into_buffer().unwrap()).unwrap();
        sender.post(Request::send(Inline(message))).unwrap();
        buffer = next(&mut rig.cq).into_buffer().unwrap();
        assert_eq!((&*buffer, buffer.capacity()), (message, 256));
        next(&mut rig.far_cq);
    }
}
