//! Whoever leaves a shared receive queue, and whenever, its slots and buffers come back.

use std::time::Duration;

use mlx5dv::raw::{CqBuilder, PollError, QpBuilder, SrqBuilder};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, CqError, DcInitiator, DcKey, DcTarget, ErrorKind, Inline, Pd,
    Pool, RcQp, Region, Request, SharedQueue, Wake,
};
use prm_layouts::values::{CqeSyndrome, QpState};

use crate::dc::DC;
use crate::harness::{IN_PROCESS, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

tests![
    a_server_with_a_cq_for_each_client_serves_for_ever,
    a_drain_hands_over_what_the_queue_pair_has_taken,
    a_queue_pair_is_dropped_while_a_message_may_be_under_way,
    a_queue_pair_that_leaves_in_mid_message_flushes_its_receive: IN_PROCESS,
    the_sends_of_a_dropped_queue_pair_stay_unreported: IN_PROCESS,
    a_raw_queue_pair_does_so_too: IN_PROCESS,
    a_dc_target_that_leaves_in_mid_message_flushes_its_receive: IN_PROCESS,
    a_dc_initiator_that_leaves_in_mid_message_has_its_receive_aborted: IN_PROCESS,
    a_dc_initiator_that_was_only_cut_off_sends_its_message_again: IN_PROCESS,
    who_has_lost_their_cq_takes_no_more_receives: DC,
    a_target_without_a_cq_serves_until_there_are_receives_to_lose: DC,
];

const SLOTS: usize = 3;
/// Far more than the emulator sends in a step.
const LONG: usize = 1 << 20;
const KEY: DcKey = DcKey(7);

struct Server {
    pd: Pd,
    queue: SharedQueue,
    pool: Pool,
    /// For the clients.
    far_cq: CompletionQueue,
    far_pool: Pool,
}

impl Server {
    fn new(target: &Target) -> Self {
        let pd = Pd::new(&target.open()).unwrap();
        let (queue, far_cq) =
            (SharedQueue::new(&pd, SLOTS).unwrap(), CompletionQueue::new(pd.device(), 900).unwrap());
        let [pool, far_pool] = [SLOTS, 2].map(|count| Pool::new(&pd, count, LONG).unwrap());
        Self { pd, queue, pool, far_cq, far_pool }
    }

    fn cq(&self) -> CompletionQueue {
        CompletionQueue::new(self.pd.device(), 64).unwrap()
    }

    fn fill(&mut self) {
        while let Some(buffer) = self.pool.try_take() {
            self.queue.post(0, buffer).unwrap();
        }
    }

    /// The slots and the buffers that are not posted.
    fn free(&self) -> (usize, usize) {
        (self.queue.room(), self.pool.available())
    }

    fn accept(&mut self, cq: &mut CompletionQueue) -> (RcQp, RcQp) {
        let builder = RcQp::builder(&self.pd).send_depth(4).receive_depth(0);
        let mut client = builder.create(&mut self.far_cq).unwrap();
        let mut served = builder.shared_receives(&self.queue).create(cq).unwrap();
        client.connect_loopback(&mut served).unwrap();
        (client, served)
    }

    /// An initiator that has posted a SEND of `message` to `target`.
    fn call(&mut self, target: &DcTarget, message: &[u8]) -> DcInitiator {
        let mut options = ConnectOptions::default();
        options.ack_timeout = Duration::from_secs(2);
        let mut client =
            DcInitiator::builder(&self.pd).send_depth(8).options(&options).create(&mut self.far_cq).unwrap();
        let peer = client.peer(&target.endpoint(), KEY).unwrap();
        client.post(&peer, Request::send(self.far_pool.take_copy(message).unwrap())).unwrap();
        client
    }
}

pub(crate) fn run_into_the_message(target: &Target) {
    (0..3).for_each(|_| assert!(target.adapter().step()));
}

fn a_server_with_a_cq_for_each_client_serves_for_ever(target: &Target) {
    let mut server = Server::new(target);
    for round in 0..3 * SLOTS {
        let mut cq = server.cq();
        let (mut client, served) = server.accept(&mut cq);
        server.fill();
        client.post(Request::send(Inline(b"bye"))).unwrap();
        assert!(cq.sleep(Wake::Any, PATIENCE).unwrap());
        next(&mut server.far_cq);
        if round % 2 == 0 {
            drop((served, cq))
        } else {
            drop((cq, served))
        }
        assert_eq!(server.free(), (1, 1), "{round}");
    }
}

fn a_drain_hands_over_what_the_queue_pair_has_taken(target: &Target) {
    let mut server = Server::new(target);
    let (mut sends, mut receives) = (server.cq(), server.cq());
    let builder = RcQp::builder(&server.pd).send_depth(4).shared_receives(&server.queue);
    let mut qp = builder.create_split(&mut sends, &mut receives).unwrap();
    qp.connect(&qp.endpoint()).unwrap();
    server.fill();
    for message in [b"one", b"two"] {
        qp.post(Request::send(Inline(message))).unwrap();
        next(&mut sends);
    }
    let mut messages = Vec::new();
    // With less than five seconds, a drain fails if the last-WQE event does not come.
    qp.drain(&mut receives, Duration::from_secs(4), |it| messages.push(it.unwrap().data().to_vec())).unwrap();
    assert_eq!((messages, server.free()), (vec![b"one".to_vec(), b"two".to_vec()], (2, 2)));
}

/// On an adapter that runs by itself, so that the kernel's events are tried too.
fn a_queue_pair_is_dropped_while_a_message_may_be_under_way(target: &Target) {
    let mut server = Server::new(target);
    for pause in 0..2 * SLOTS as u64 {
        let mut cq = server.cq();
        let (mut client, served) = server.accept(&mut cq);
        server.fill();
        client.post(Request::send(server.far_pool.take_len(LONG).unwrap())).unwrap();
        std::thread::sleep(Duration::from_micros(400 * pause));
        drop((served, cq, client));
        while !matches!(server.far_cq.try_next(), Ok(None)) {}
    }
    server.fill();
    let mut cq = server.cq();
    let (mut client, _served) = server.accept(&mut cq);
    (0..SLOTS).for_each(|_| client.post(Request::send(Inline(b"hi"))).unwrap());
    (0..SLOTS).for_each(|_| assert_eq!(next(&mut cq).data(), b"hi"));
}

fn a_queue_pair_that_leaves_in_mid_message_flushes_its_receive(_: &Target) {
    let hosts = ["", "kernel=5.15", "events=legacy", "events=none"];
    for (how, host) in
        ["drop", "reset", "drain", "drop the cq"].into_iter().flat_map(|how| hosts.map(|it| (how, it)))
    {
        let target = Target::stepped(host);
        let mut server = Server::new(&target);
        let mut cq = server.cq();
        let (mut client, mut served) = server.accept(&mut cq);
        server.fill();
        client.post(Request::send(server.far_pool.take_len(LONG).unwrap())).unwrap();
        run_into_the_message(&target);
        let mut seen = None;
        if how == "drop the cq" {
            drop(cq);
        } else {
            match how {
                "drop" => drop(served),
                "reset" => served.reset().unwrap(),
                _ => served.drain(&mut cq, PATIENCE, |it| seen = it.err()).unwrap(),
            }
            assert_eq!(seen.is_some(), how == "drain");
            seen = seen.or(cq.try_next().err());
        }
        let is_flush =
            seen.map(|it| matches!(it, CqError::Failed { error, buffer: Some(_), .. } if error.is_flush()));
        assert_eq!(
            (is_flush, server.free()),
            ((how != "drop the cq").then_some(true), (1, 1)),
            "{how} {host}"
        );
    }
}

fn the_sends_of_a_dropped_queue_pair_stay_unreported(_: &Target) {
    // The poller gets its chance between the error state and the destruction.
    let mut server = Server::new(&Target::emulator("fault=delay:DESTROY_QP@1:200"));
    let mut cq = server.cq();
    let (_client, mut served) = server.accept(&mut cq);
    // The client has no receive, so this waits for ever.
    served.post(Request::send(server.far_pool.take().unwrap())).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| drop(served));
        while server.far_pool.available() < server.far_pool.count() {
            assert!(cq.try_next().unwrap().is_none());
        }
    });
}

fn a_raw_queue_pair_does_so_too(_: &Target) {
    let target = Target::stepped("");
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut completions) = CqBuilder::new(pd.device(), 64).create().unwrap();
    let (srq, mut shared) = SrqBuilder::new(&pd, 1).create().unwrap();
    let (mut qp, mut rings) = QpBuilder::new(&pd, &cq).shared_receives(&srq).create().unwrap();
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
    let region = Region::new(&pd, LONG, Access::LOCAL_WRITE).unwrap();
    let all = region.mr().sge(0, LONG).unwrap();
    unsafe { shared.post(7, all).and(rings.send.post(Request::send(all))) }.unwrap();
    run_into_the_message(&target);
    drop((qp, rings));
    let mut flushed = Vec::new();
    completions.poll(9, |entry| {
        if let Err(PollError::Failed(error)) = shared.complete(entry) {
            flushed.push(error.tag());
        }
    });
    assert_eq!((flushed, shared.room()), (vec![7], 1));
}

fn a_dc_target_that_leaves_in_mid_message_flushes_its_receive(_: &Target) {
    for is_cq_first in [false, true] {
        let target = Target::stepped("");
        let mut server = Server::new(&target);
        let mut cq = server.cq();
        let dct = DcTarget::new(&server.pd, &mut cq, &server.queue, KEY).unwrap();
        server.fill();
        let _client = server.call(&dct, &pattern(0, LONG));
        run_into_the_message(&target);
        if is_cq_first {
            drop((cq, dct))
        } else {
            drop((dct, cq))
        }
        assert_eq!(server.free(), (1, 1));
    }
}

fn a_dc_initiator_that_leaves_in_mid_message_has_its_receive_aborted(_: &Target) {
    let target = Target::stepped("");
    let mut server = Server::new(&target);
    let mut cq = server.cq();
    let dct = DcTarget::new(&server.pd, &mut cq, &server.queue, KEY).unwrap();
    for _ in 0..2 * SLOTS {
        server.fill();
        let client = server.call(&dct, &pattern(0, LONG));
        run_into_the_message(&target);
        drop(client);
        assert!(server.far_cq.try_next().unwrap().is_none());
        target.adapter().advance(Duration::from_secs(1));
        target.adapter().settle();
        assert_eq!(cq.try_next().err().map(|it| it.to_string().contains("REMOTE_ABORTED_ERR")), Some(true));
        assert_eq!(server.free(), (1, 1));
    }
}

fn a_dc_initiator_that_was_only_cut_off_sends_its_message_again(_: &Target) {
    let target = Target::stepped("");
    let mut server = Server::new(&target);
    let (mut cq, message) = (server.cq(), pattern(0, LONG));
    let dct = DcTarget::new(&server.pd, &mut cq, &server.queue, KEY).unwrap();
    server.fill();
    let _client = server.call(&dct, &message);
    run_into_the_message(&target);
    for (is_up, seconds) in [(false, 1), (true, 4)] {
        target.adapter().set_port_up(is_up);
        target.adapter().settle();
        target.adapter().advance(Duration::from_secs(seconds));
        target.adapter().settle();
    }
    assert!(cq.sleep(Wake::Solicited, Duration::ZERO).unwrap());
    assert_eq!(next_failure(&mut cq).0.syndrome(), CqeSyndrome::REMOTE_ABORTED_ERR);
    assert!(next(&mut cq).data() == message && next(&mut server.far_cq).data() == message);
}

fn who_has_lost_their_cq_takes_no_more_receives(target: &Target) {
    let mut server = Server::new(target);
    let mut cq = server.cq();
    let (_client, mut served) = server.accept(&mut cq);
    let mut unconnected =
        RcQp::builder(&server.pd).send_depth(4).shared_receives(&server.queue).create(&mut cq).unwrap();
    let dct = DcTarget::new(&server.pd, &mut cq, &server.queue, KEY).unwrap();
    server.fill();
    drop(cq);
    assert_refused(unconnected.connect(&served.endpoint()), ErrorKind::InvalidInput, "has been dropped");
    assert_eq!(served.attributes().unwrap().state, QpState::ERR);
    assert_refused(served.reset(), ErrorKind::InvalidInput, "its completion queue has been dropped");
    assert_refused(dct.query(), ErrorKind::InvalidInput, "its completion queue has been dropped");
}

fn a_target_without_a_cq_serves_until_there_are_receives_to_lose(target: &Target) {
    let mut server = Server::new(target);
    let dct = DcTarget::new(&server.pd, &mut server.cq(), &server.queue, KEY).unwrap();
    server.queue.batch(|_| ());
    let region = Region::new(&server.pd, 8, Access::REMOTE_WRITE).unwrap();
    let mut client = DcInitiator::new(&server.pd, &mut server.far_cq).unwrap();
    let peer = client.peer(&dct.endpoint(), KEY).unwrap();
    client.post(&peer, Request::write(Inline(b"x"), region.remote())).unwrap();
    next(&mut server.far_cq);
    server.fill();
    assert_refused(dct.query(), ErrorKind::InvalidInput, "its completion queue has been dropped");
}
