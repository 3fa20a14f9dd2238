//! Neighbours on one completion queue, where the counter of one wraps and that of the next stands just past 0.

use mlx5dv::{CompletionQueue, Inline, Pd, Pool, Qpn, RcQp, Request};

use crate::harness::{IN_PROCESS, Target};
use crate::link::pattern;

tests![
    a_send_past_the_wrap_is_not_completed_by_the_neighbours: IN_PROCESS,
    a_receive_past_the_wrap_is_not_completed_by_the_neighbours: IN_PROCESS,
    mixed_requests_complete_in_order_across_every_carry: IN_PROCESS,
];

const DEPTH: usize = 256;

/// Two queue pairs with consecutive numbers, each connected to itself.
struct Neighbours {
    target: Target,
    pd: Pd,
    pool: Pool,
    sends: CompletionQueue,
    receives: CompletionQueue,
    qps: [RcQp; 2],
}

impl Neighbours {
    fn new() -> Self {
        let target = Target::stepped("");
        let pd = Pd::new(&target.open()).unwrap();
        let [mut sends, mut receives] =
            [(); 2].map(|()| CompletionQueue::new(pd.device(), 3 * DEPTH).unwrap());
        let builder = RcQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH);
        let mut qps = [(); 2].map(|()| builder.create_split(&mut sends, &mut receives).unwrap());
        qps.iter_mut().for_each(|qp| qp.connect(&qp.endpoint()).unwrap());
        assert_eq!(qps[0].number().get() + 1, qps[1].number().get());
        Self { pool: Pool::new(&pd, DEPTH, 200).unwrap(), target, pd, sends, receives, qps }
    }

    /// Moves both counters of the first one on.
    fn advance(&mut self, count: usize) {
        for start in (0..count).step_by(DEPTH) {
            for _ in start..count.min(start + DEPTH) {
                self.qps[0].post_receive(0, self.pool.take().unwrap()).unwrap();
                self.qps[0].post(Request::send(())).unwrap();
            }
            self.target.adapter().settle();
            take_all(&mut self.sends);
            take_all(&mut self.receives);
        }
    }

    fn numbers(&self) -> [Qpn; 2] {
        self.qps.each_ref().map(RcQp::number)
    }
}

fn take_all(cq: &mut CompletionQueue) -> Vec<(Qpn, u64)> {
    let mut seen = Vec::new();
    while cq.poll(DEPTH, |completion| seen.push((completion.qpn(), completion.tag()))).unwrap() > 0 {}
    seen
}

fn a_send_past_the_wrap_is_not_completed_by_the_neighbours(_: &Target) {
    let mut it = Neighbours::new();
    let [first, second] = it.numbers();
    it.qps[1].post(Request::nop()).unwrap();
    it.advance(0xfffd);
    // It takes four blocks, so the next one starts at 1, as the neighbour's does.
    it.qps[0].post_receive(0, it.pool.take().unwrap()).unwrap();
    it.qps[0].post(Request::send(Inline(&[0; 200])).tag(1)).unwrap();
    it.qps[0].post(Request::nop().tag(2).unsignalled()).unwrap();
    it.target.adapter().settle();
    it.qps[1].post(Request::nop().tag(3)).unwrap();
    it.target.adapter().settle();
    assert_eq!(take_all(&mut it.sends), [(first, 1), (second, 3)]);
}

fn a_receive_past_the_wrap_is_not_completed_by_the_neighbours(_: &Target) {
    let mut it = Neighbours::new();
    let [first, second] = it.numbers();
    // A run stops at the end of the ring anyway, so a third queue pair keeps the wrap away from there.
    let mut third = RcQp::builder(&it.pd)
        .send_depth(2)
        .receive_depth(2)
        .create_split(&mut it.sends, &mut it.receives)
        .unwrap();
    third.connect(&third.endpoint()).unwrap();
    third.post_receive(0, it.pool.take().unwrap()).unwrap();
    third.post(Request::send(())).unwrap();
    it.target.adapter().settle();
    take_all(&mut it.receives);
    it.advance(0xffff);
    for (qp, tag) in [(0, 1), (0, 2), (1, 3)] {
        it.qps[qp].post_receive(tag, it.pool.take().unwrap()).unwrap();
    }
    for qp in &mut it.qps {
        qp.post(Request::send(())).unwrap();
        it.target.adapter().settle();
    }
    assert_eq!(take_all(&mut it.receives), [(first, 1), (second, 3)]);
}

/// The fast loops of posting and polling count in one byte of the index, and stop before its carry.
fn mixed_requests_complete_in_order_across_every_carry(_: &Target) {
    let mut it = Neighbours::new();
    let (mut posted, mut polled, mut random) = (0, Vec::new(), 1_u64);
    let mut pick = |below: u64| {
        random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (random >> 40) % below
    };
    it.advance(0xf000);
    while posted < 0x2000 {
        let (count, signal_one_in, long_one_in) =
            (1 + pick(60), 1 + 4 * pick(3), [2, 20, 1000][pick(3) as usize]);
        for nth in 0..count {
            it.qps[0].post_receive(posted, it.pool.take().unwrap()).unwrap();
            let (bytes, is_signalled) = (pattern(posted, 100), nth + 1 == count || pick(signal_one_in) == 0);
            if pick(long_one_in) == 0 {
                it.qps[0].post(Request::send(Inline(&bytes)).tag(posted).signalled(is_signalled)).unwrap();
            } else {
                let buffer = it.pool.take_copy(&bytes).unwrap();
                it.qps[0].post(Request::send(buffer).tag(posted).signalled(is_signalled)).unwrap();
            }
            posted += 1;
        }
        it.target.adapter().settle();
        let max = 1 + pick(70) as usize;
        while let count @ 1.. = it.sends.poll(max, |sent| polled.push(sent.tag())).unwrap() {
            assert!(count <= max);
        }
        let mut received = 0;
        let mut check = |message: mlx5dv::Completion| {
            assert_eq!(message.data(), pattern(posted - count + received, 100));
            received += 1;
        };
        while it.receives.poll(max, &mut check).unwrap() > 0 {}
        assert_eq!(received, count);
    }
    assert_eq!(polled, Vec::from_iter(0..posted));
}
