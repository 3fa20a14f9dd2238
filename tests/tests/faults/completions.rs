//! The adapter writes one CQE wrongly, or not at all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use mlx5dv::{
    Completion, CqError, DcInitiator, DcKey, DcTarget, Inline, Pool, RcQp, Request, SharedQueue, UdQp,
};

use crate::Rig;

fn in_short(outcome: Result<Completion, CqError>) -> String {
    match outcome {
        Ok(done) => format!("{} {}", done.tag(), done.data().escape_ascii()),
        Err(CqError::Unexpected(_)) => "unexpected".into(),
        Err(CqError::Failed { error, .. }) => format!("{} failed", error.tag()),
        Err(CqError::Unreported { tag, .. }) => format!("{tag} unreported"),
        Err(other) => panic!("{other}"),
    }
}

impl Rig {
    /// What polling gives once the adapter has settled.
    fn outcomes(&mut self) -> Vec<String> {
        self.adapter.settle();
        std::iter::from_fn(|| self.cq.try_next().transpose()).map(in_short).collect()
    }

    /// What a drain gives, with the adapter running.
    fn drain(&mut self, qp: &mut RcQp) -> Vec<String> {
        let (mut outcomes, is_done) = (Vec::new(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    self.adapter.settle();
                    std::thread::yield_now();
                }
            });
            let drained = qp.drain(&mut self.cq, Duration::from_secs(10), |it| outcomes.push(in_short(it)));
            is_done.store(true, Ordering::Relaxed);
            drained.and_then(|()| qp.reset()).unwrap();
        });
        outcomes
    }
}

fn send(qp: &mut RcQp, messages: &[&[u8]]) {
    messages.iter().for_each(|message| qp.post(Request::send(Inline(message)).unsignalled()).unwrap());
}

#[test]
fn a_length_beyond_the_buffer_hands_out_nothing() {
    for is_shared in [false, true] {
        for (nth, expected) in [(1, ["unexpected", "1 b", "2 c"]), (2, ["0 a", "unexpected", "2 c"])] {
            let mut rig = Rig::new();
            let (pool, mut shared) =
                (Pool::new(&rig.pd, 3, 24).unwrap(), SharedQueue::new(&rig.pd, 3).unwrap());
            let builder = RcQp::builder(&rig.pd);
            let builder = if is_shared { builder.shared_receives(&shared) } else { builder };
            let mut qp = builder.create(&mut rig.cq).unwrap();
            qp.connect(&qp.endpoint()).unwrap();
            for tag in 0..3 {
                let buffer = pool.take_copy(b"an older, secret message").unwrap();
                if is_shared { shared.post(tag, buffer) } else { qp.post_receive(tag, buffer) }.unwrap();
            }
            rig.inject(&format!("corrupt:cqe@{nth}:byte_cnt=25"));
            send(&mut qp, &[b"a", b"b", b"c"]);
            assert_eq!(rig.outcomes(), expected);
            assert_eq!((pool.available(), shared.room()), (3, 3));
        }
    }
}

#[test]
fn a_payload_in_the_cqe_is_believed_only_of_a_queue_that_asked_for_it() {
    for is_shared in [false, true] {
        let mut rig = Rig::new();
        rig.pd.disable_scatter_to_cqe();
        let (pool, mut shared) = (Pool::new(&rig.pd, 3, 24).unwrap(), SharedQueue::new(&rig.pd, 3).unwrap());
        let builder = RcQp::builder(&rig.pd);
        let builder = if is_shared { builder.shared_receives(&shared) } else { builder };
        let mut qp = builder.create(&mut rig.cq).unwrap();
        qp.connect(&qp.endpoint()).unwrap();
        for tag in 0..2 {
            let buffer = pool.take().unwrap();
            if is_shared { shared.post(tag, buffer) } else { qp.post_receive(tag, buffer) }.unwrap();
        }
        rig.inject("corrupt:cqe@2:cqe_format=1");
        send(&mut qp, &[b"a", b"b"]);
        assert_eq!(rig.outcomes(), ["0 a", "unexpected"]);
    }
}

#[test]
fn a_run_of_payloads_in_cqes_ends_at_a_dc_target() {
    let mut rig = Rig::new();
    let (pool, mut shared) = (Pool::new(&rig.pd, 2, 24).unwrap(), SharedQueue::new(&rig.pd, 3).unwrap());
    let mut qp = RcQp::builder(&rig.pd).shared_receives(&shared).create(&mut rig.cq).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    let target = DcTarget::new(&rig.pd, &mut rig.cq, &shared, DcKey(1)).unwrap();
    let mut initiator = DcInitiator::new(&rig.pd, &mut rig.cq).unwrap();
    (0..2).for_each(|tag| shared.post(tag, pool.take().unwrap()).unwrap());
    send(&mut qp, &[b"a"]);
    rig.adapter.settle();
    rig.inject("corrupt:cqe@1:cqe_format=1");
    let peer = initiator.peer(&target.endpoint(), DcKey(1)).unwrap();
    initiator.post(&peer, Request::send(Inline(b"b")).unsignalled()).unwrap();
    rig.adapter.settle();
    assert_eq!(rig.cq.poll(2, |done| assert_eq!(done.data(), b"a")).unwrap(), 1);
    assert_eq!(rig.outcomes(), ["unexpected"]);
}

#[test]
fn a_datagram_shorter_than_its_header_is_no_datagram() {
    let mut rig = Rig::new();
    let (pool, mut qp) = (Pool::new(&rig.pd, 1, 64).unwrap(), UdQp::new(&rig.pd, &mut rig.cq).unwrap());
    qp.post_receive(0, pool.take().unwrap()).unwrap();
    rig.inject("corrupt:cqe@1:byte_cnt=39");
    qp.post(&qp.peer(&qp.endpoint()).unwrap(), Request::send(Inline(b"a")).unsignalled()).unwrap();
    assert_eq!((rig.outcomes(), pool.available()), (vec!["unexpected".into()], 1));
}

#[test]
fn a_wrong_counter_does_not_end_a_read_that_is_under_way() {
    let mut rig = Rig::new();
    let (pool, (mut here, _there)) = (Pool::new(&rig.pd, 1, 4).unwrap(), rig.pair().unwrap());
    rig.region.write(0, b"read").unwrap();
    rig.inject("corrupt:cqe@1:wqe_counter=1");
    here.post(Request::nop().tag(0)).unwrap();
    rig.adapter.settle();
    here.post(Request::read(pool.take_len(4).unwrap(), rig.region.remote()).tag(1)).unwrap();
    assert!(matches!(rig.cq.try_next(), Err(CqError::Unexpected(_))));
    assert!(rig.cq.try_next().unwrap().is_none() && pool.available() == 0);
    assert_eq!(rig.outcomes(), ["0 ", "1 read"]);
}

#[test]
fn a_discarded_cqe_vouches_for_no_other_queue_and_no_later_request() {
    for is_same_queue in [false, true] {
        let mut rig = Rig::new();
        let (mut first, mut second) = rig.pair().unwrap();
        rig.inject("corrupt:cqe@1:wqe_counter=999");
        first.post(Request::nop()).unwrap();
        assert_eq!(rig.outcomes(), ["unexpected"]);
        if is_same_queue {
            first.post(Request::nop()).unwrap();
            assert_eq!(rig.outcomes(), ["0 ", "0 "]);
        }
        let (qp, next) = if is_same_queue { (&mut first, 3) } else { (&mut second, 1) };
        rig.inject(&format!("corrupt:cqe@1:wqe_counter={next}"));
        qp.post(Request::nop()).unwrap();
        rig.adapter.settle();
        qp.post(Request::nop()).unwrap();
        assert!(matches!(rig.cq.try_next(), Err(CqError::Unexpected(_))), "{is_same_queue}");
    }
}

#[test]
fn a_drain_returns_requests_that_no_later_cqe_can_vouch_for() {
    let mut rig = Rig::new();
    let (mut here, _there) = rig.pair().unwrap();
    rig.inject("drop:cqe@1");
    here.post(Request::nop().tag(1)).unwrap();
    assert_eq!(rig.outcomes(), [""; 0]);
    assert_eq!(rig.drain(&mut here), ["unexpected", "1 unreported"]);

    // A full ring has no room for another request.
    let (mut here, _there) = rig.pair().unwrap();
    rig.inject("drop:cqe@1");
    (0..16).for_each(|tag| here.post(Request::nop().tag(tag).unsignalled()).unwrap());
    let (before, after) = (rig.outcomes(), rig.drain(&mut here));
    assert_eq!((before.len(), after.len(), &*after[8]), (8, 9, "15 unreported"), "{before:?} {after:?}");

    let (pool, (mut here, mut there)) = (Pool::new(&rig.pd, 2, 8).unwrap(), rig.pair().unwrap());
    (0..2).for_each(|tag| there.post_receive(tag, pool.take().unwrap()).unwrap());
    rig.inject("drop:cqe@1");
    send(&mut here, &[b"a", b"b"]);
    assert_eq!(rig.outcomes(), ["unexpected"]);
    assert_eq!(
        (rig.drain(&mut there), pool.available()),
        (vec!["0 unreported".into(), "1 unreported".into()], 2)
    );
}

#[test]
fn a_counter_that_stays_wrong_is_believed_only_once_it_is_right() {
    let mut rig = Rig::new();
    let (mut here, _there) = rig.pair().unwrap();
    rig.inject("corrupt:cqe:wqe_counter=3");
    (0..4).for_each(|tag| here.post(Request::nop().tag(tag)).unwrap());
    assert_eq!(rig.outcomes(), ["unexpected", "unexpected", "unexpected", "0 ", "1 ", "2 ", "3 "]);
}

#[test]
fn sends_go_on_after_a_lost_cqe() {
    let mut rig = Rig::new();
    let (mut here, _there) = rig.pair().unwrap();
    rig.inject("drop:cqe@2");
    (0..8).for_each(|tag| here.post(Request::nop().tag(tag).signalled(tag % 2 == 1)).unwrap());
    assert_eq!(rig.outcomes(), ["0 ", "1 ", "2 ", "unexpected", "3 ", "4 ", "5 ", "6 ", "7 "]);
}

#[test]
fn a_send_whose_failure_was_lost_is_not_called_a_success() {
    let mut rig = Rig::new();
    let (mut here, _there) = rig.pair().unwrap();
    (0..3).for_each(|tag| here.post(Request::send(()).tag(tag)).unwrap());
    rig.inject("drop:cqe@1");
    here.fail().unwrap();
    assert_eq!(rig.outcomes(), ["unexpected", "0 unreported", "1 unreported", "2 failed"]);
    assert!(here.is_idle());
}

#[test]
fn receives_go_on_after_a_wrong_or_lost_cqe() {
    let after_wrong = ["unexpected", "0 unreported", "1 b", "2 c", "3 d"];
    for (fault, expected) in [
        ("corrupt:cqe@1:wqe_counter=2", after_wrong),
        ("corrupt:cqe@1:qpn=9", after_wrong),
        ("drop:cqe@1", ["unexpected", "0 unreported", "1 unreported", "2 c", "3 d"]),
    ] {
        let mut rig = Rig::new();
        let (pool, (mut here, mut there)) = (Pool::new(&rig.pd, 4, 8).unwrap(), rig.pair().unwrap());
        (0..4).for_each(|tag| there.post_receive(tag, pool.take().unwrap()).unwrap());
        rig.inject(fault);
        send(&mut here, &[b"a", b"b", b"c", b"d"]);
        assert_eq!(rig.outcomes(), expected, "{fault}");
        assert_eq!((pool.available(), there.is_idle()), (4, true), "{fault}");
    }
}

#[test]
fn corrupt_data_strikes_a_datagram_and_not_its_header() {
    let mut rig = Rig::new();
    let (pool, mut qp) = (Pool::new(&rig.pd, 2, 64).unwrap(), UdQp::new(&rig.pd, &mut rig.cq).unwrap());
    rig.inject("corrupt:data@1");
    for tag in 0..2 {
        qp.post_receive(tag, pool.take().unwrap()).unwrap();
        qp.post(&qp.peer(&qp.endpoint()).unwrap(), Request::send(Inline(b"b")).unsignalled()).unwrap();
    }
    assert_eq!(rig.outcomes(), ["0 c", "1 b"]);
}
