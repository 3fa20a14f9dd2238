//! Unreliable connections.

use std::thread;

use mlx5dv::connection::{Carrier, Connection, Parameters};
use mlx5dv::raw::{CqBuilder, PollError, QpBuilder};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, ConnectOptions, Device, ErrorKind, Inline, MemoryKey, Pd, Pool,
    PostError, Region, Request, SharedQueue, UcBuilder, UcQp,
};
use prm_layouts::values::{CqeSyndrome, QpState, QpType};

use crate::connections::{Side, listen};
use crate::harness::{IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

const UC: Need = Need("the UC transport", |device| device.caps().general().uc());
/// Several packets at any MTU.
const LONG: usize = 9000;

tests![
    sends_and_writes_of_every_length_arrive: UC,
    what_cannot_be_delivered_is_lost_in_silence: IN_PROCESS,
    under_loss_whole_messages_arrive_in_order: IN_PROCESS,
    a_send_that_is_too_long_fails_the_receiver_alone: UC,
    half_a_message_gives_its_shared_receive_back: IN_PROCESS,
    what_uc_cannot_do_is_refused: UC,
    it_takes_shared_receives_and_can_be_reused: UC,
    it_connects_over_tcp_and_only_to_its_own_kind: UC,
    raw_rings_write_and_fail_to_read: UC,
];

struct End {
    qp: UcQp,
    cq: CompletionQueue,
    pool: Pool,
    region: Region,
}

impl End {
    fn new(pd: &Pd, choose: impl FnOnce(UcBuilder<'_>) -> UcBuilder<'_>) -> Self {
        let mut cq = CompletionQueue::new(pd.device(), 128).unwrap();
        let qp = choose(UcQp::builder(pd).send_depth(32).receive_depth(16)).create(&mut cq).unwrap();
        let (pool, region) =
            (Pool::new(pd, 32, LONG).unwrap(), Region::new(pd, LONG, Access::REMOTE).unwrap());
        Self { qp, cq, pool, region }
    }

    fn pair(device: &Device) -> [Self; 2] {
        let [mut here, mut there] = [(); 2].map(|()| Self::new(&Pd::new(device).unwrap(), |it| it));
        here.connect(&mut there);
        [here, there]
    }

    fn connect(&mut self, other: &mut Self) {
        self.qp.connect(&other.qp.endpoint()).unwrap();
        other.qp.connect(&self.qp.endpoint()).unwrap();
    }

    fn listen(&mut self) {
        self.qp.post_receive(0, self.pool.take().unwrap()).unwrap();
    }

    fn send(&mut self, bytes: &[u8]) {
        self.qp.post(Request::send(self.pool.take_copy(bytes).unwrap())).unwrap();
        assert_eq!(next(&mut self.cq).kind(), CompletionKind::Send);
    }
}

fn sends_and_writes_of_every_length_arrive(target: &Target) {
    let [mut here, mut there] = End::pair(&target.open());
    let found = here.qp.attributes().unwrap();
    assert_eq!((found.transport, found.state), (QpType::UC, QpState::RTS));
    assert_eq!((found.remote_qpn, found.remote_access), (Some(there.qp.number()), Access::REMOTE_WRITE));
    let mtu = found.mtu.bytes().unwrap();
    let lengths = [0, 1, mtu, mtu + 1, 2 * mtu, LONG].into_iter().chain((1..).map(|it| it * 997 % LONG));
    for (number, len) in (0..).zip(lengths.take(target.count(400, 20))) {
        let [sent, written] = [0, 1].map(|it| pattern(2 * u64::from(number) + it, len));
        let [first, second] = [&sent, &written].map(|bytes| here.pool.take_copy(bytes).unwrap());
        (0..2).for_each(|_| there.listen());
        here.qp.batch(|batch| {
            batch.push(Request::send(first).unsignalled()).unwrap();
            batch.push(Request::write(second, there.region.remote()).with_immediate(number)).unwrap();
        });
        assert_eq!(
            [(); 2].map(|()| next(&mut here.cq).kind()),
            [CompletionKind::Send, CompletionKind::Write]
        );
        assert_eq!(next(&mut there.cq).data(), sent);
        let notice = next(&mut there.cq);
        assert_eq!((notice.kind(), notice.immediate()), (CompletionKind::PeerWrite, Some(number)));
        assert_eq!((notice.received_len(), there.region.to_vec(0, len).unwrap()), (Some(len), written));
        std::mem::swap(&mut here, &mut there);
    }
}

fn what_cannot_be_delivered_is_lost_in_silence(target: &Target) {
    let [mut here, mut there] = End::pair(&target.open());
    here.send(b"nobody listens");
    let mut forbidden = there.region.remote();
    forbidden.key = MemoryKey::new(forbidden.key.get() ^ 1);
    here.qp.post(Request::write(Inline(b"forbidden"), forbidden)).unwrap();
    next(&mut here.cq);
    target.adapter().settle();

    there.listen();
    here.send(b"heard");
    assert_eq!(next(&mut there.cq).data(), b"heard");
    assert_eq!(there.region.to_vec(0, 9).unwrap(), [0; 9]);
    assert_eq!([&here, &there].map(|end| end.qp.attributes().unwrap().state), [QpState::RTS; 2]);
}

fn under_loss_whole_messages_arrive_in_order(_: &Target) {
    const MESSAGES: u32 = 300;
    let target = Target::stepped("loss=5%,seed=3");
    let [mut here, mut there] = End::pair(&target.open());
    let mut arrived = Vec::new();
    there.listen();
    for number in 0..MESSAGES {
        let message = here.pool.take_copy(&pattern(number.into(), LONG)).unwrap();
        here.qp.post(Request::send(message).with_immediate(number)).unwrap();
        target.adapter().settle();
        assert!(here.cq.try_next().unwrap().is_some(), "a send waits for no acknowledgement");
        // The receive that a broken message had begun to fill is used for the next.
        if let Some(whole) = there.cq.try_next().unwrap() {
            assert_eq!((whole.immediate(), whole.data()), (Some(number), &pattern(number.into(), LONG)[..]));
            arrived.push(number);
            there.listen();
        }
    }
    // Each has nine packets, so about 63% are whole.
    assert!((150..240).contains(&arrived.len()), "{} of {MESSAGES} arrived", arrived.len());
}

fn a_send_that_is_too_long_fails_the_receiver_alone(target: &Target) {
    let [mut here, mut there] = End::pair(&target.open());
    there.qp.post_receive(0, there.region.range(..100).unwrap()).unwrap();
    here.send(&pattern(0, 500));
    assert_eq!(next_failure(&mut there.cq).0.syndrome(), CqeSyndrome::LOCAL_LENGTH_ERR);
    here.send(b"into the void");
    assert_eq!([&here, &there].map(|end| end.qp.attributes().unwrap().state), [QpState::RTS, QpState::ERR]);
}

fn half_a_message_gives_its_shared_receive_back(_: &Target) {
    /// Far more than the emulator sends in a step.
    const HUGE: usize = 1 << 20;
    for way in ["drain", "reset", "drop"] {
        let target = Target::stepped("");
        let pd = Pd::new(&target.open()).unwrap();
        let (mut shared, pool) = (SharedQueue::new(&pd, 3).unwrap(), Pool::new(&pd, 1, HUGE).unwrap());
        let (mut here, mut there) = (End::new(&pd, |it| it), End::new(&pd, |it| it.shared_receives(&shared)));
        here.connect(&mut there);
        shared.post(0, pool.take().unwrap()).unwrap();
        let source = Region::new(&pd, HUGE, Access::empty()).unwrap();
        here.qp.post(Request::send(source.range(..).unwrap())).unwrap();
        crate::departures::run_into_the_message(&target);
        drop(here);
        target.adapter().settle();
        assert!(there.cq.try_next().unwrap().is_none());
        assert_eq!((shared.room(), pool.available()), (2, 0));
        match way {
            "drain" => there.qp.drain(&mut there.cq, PATIENCE, drop).unwrap(),
            "reset" => there.qp.reset().unwrap(),
            _ => drop(there.qp),
        }
        while !matches!(there.cq.try_next(), Ok(None)) {}
        assert_eq!((shared.room(), pool.available()), (3, 1), "{way}");
    }
}

fn what_uc_cannot_do_is_refused(target: &Target) {
    let mut end = End::new(&Pd::new(&target.open()).unwrap(), |it| it);
    assert_eq!(end.qp.post(Request::nop()).unwrap_err().error(), PostError::NotConnected);
    let mut options = ConnectOptions::default();
    options.force_loopback = true;
    assert_refused(end.qp.connect_with(&end.qp.endpoint(), &options), ErrorKind::Unsupported, "only an RC");
    end.qp.connect(&end.qp.endpoint()).unwrap();
    let request = Request::send(Inline(b"x")).with_invalidate(end.region.remote().key);
    assert_eq!(end.qp.post(request).unwrap_err().error(), PostError::NotForUnreliable);
    assert_eq!(end.qp.batch(|batch| batch.push(request)).unwrap_err().error(), PostError::NotForUnreliable);
    assert!(end.qp.is_idle());
}

fn it_takes_shared_receives_and_can_be_reused(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let mut shared = SharedQueue::new(&pd, 7).unwrap();
    let (mut here, mut there) = (End::new(&pd, |it| it), End::new(&pd, |it| it.shared_receives(&shared)));
    for round in 0..3 {
        here.connect(&mut there);
        shared.post(round, there.pool.take().unwrap()).unwrap();
        here.send(&pattern(round, LONG));
        let message = next(&mut there.cq);
        assert_eq!((message.tag(), message.data()), (round, &pattern(round, LONG)[..]));
        for end in [&mut here, &mut there] {
            end.qp.drain(&mut end.cq, PATIENCE, drop).unwrap();
            end.qp.reset().unwrap();
        }
    }
}

fn it_connects_over_tcp_and_only_to_its_own_kind(target: &Target) {
    let device = target.open();
    let [mut client, mut server] = [(); 2].map(|()| End::new(&Pd::new(&device).unwrap(), |it| it));
    let (mut reliable, mut listener) = (Side::new(&device), listen(&device, Carrier::Tcp));
    let (address, parameters) = (listener.local_addr(), Parameters::default().timeout(PATIENCE));
    let through_cm = Connection::connect(Carrier::RdmaCm, address, &mut client.qp, &parameters);
    assert_refused(through_cm, ErrorKind::Unsupported, "connect over TCP");

    server.listen();
    let (near, far) = thread::scope(|scope| {
        let accepting = scope.spawn(|| {
            let mut request = || listener.wait(PATIENCE).unwrap().unwrap();
            assert_refused(
                request().accept(&mut reliable.qp, &parameters),
                ErrorKind::InvalidInput,
                "asks for UC",
            );
            let second = request();
            assert_eq!(second.transport(), QpType::UC);
            second.accept(&mut server.qp, &parameters).unwrap()
        });
        let mut connect = || Connection::connect(Carrier::Tcp, address, &mut client.qp, &parameters);
        assert_eq!(connect().unwrap_err().kind(), ErrorKind::ConnectionRefused);
        (connect().unwrap(), accepting.join().unwrap())
    });
    assert_eq!((near.negotiated().initiator_depth, far.negotiated().responder_resources), (0, 0));
    client.send(&pattern(0, LONG));
    assert_eq!(next(&mut server.cq).data(), pattern(0, LONG));

    server.listen();
    drop(near);
    assert!(next_failure(&mut server.cq).0.syndrome() == CqeSyndrome::WR_FLUSH_ERR);
}

fn raw_rings_write_and_fail_to_read(target: &Target) {
    let pd = Pd::new(&target.open()).unwrap();
    let (cq, mut completions) = CqBuilder::new(pd.device(), 64).create().unwrap();
    let (mut qp, mut rings) = QpBuilder::new(&pd, &cq).unreliable().scatter_to_cqe().create().unwrap();
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
    let region = Region::new(&pd, 64, Access::REMOTE).unwrap();
    let [word, landing] = [0, 16].map(|offset| region.mr().sge(offset, 8).unwrap());
    region.store(0, 77).unwrap();
    unsafe {
        rings.receive.as_mut().unwrap().post(0, landing).unwrap();
        rings.send.post(Request::write(word, region.remote().at(8, 8).unwrap()).unsignalled()).unwrap();
        rings.send.post(Request::send(word).unsignalled()).unwrap();
    }
    let mut poll = |rings: &mut mlx5dv::raw::QpRings| {
        let start = std::time::Instant::now();
        while completions.poll_queue(rings, 1, |_, _| {})? == 0 {
            assert!(start.elapsed() < PATIENCE, "nothing completed");
        }
        Ok(())
    };
    assert_eq!(poll(&mut rings), Ok(()));
    assert_eq!([8, 16].map(|offset| region.load(offset).unwrap()), [77; 2]);

    unsafe { rings.send.post(Request::read(word, region.remote())) }.unwrap();
    let Err(PollError::Failed(error)) = poll(&mut rings) else { panic!("a READ on UC has succeeded") };
    assert_eq!(error.syndrome(), CqeSyndrome::LOCAL_QP_OP_ERR);
}
