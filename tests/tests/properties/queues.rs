//! Posting and polling agree with a plain queue, across the wraps of the rings and of their counters.

use std::collections::VecDeque;

use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::raw::{CompletionRing, CqBuilder, QpBuilder, SendRing};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, ConnectOptions, Device, Inline, Pd, Pool, PostError, RcQp,
    Region, Request,
};
use proptest::prelude::*;

const BLOCKS: usize = 16;
const RECEIVES: usize = 4;
/// The counters have 16 bits.
const WRAP: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
struct Wanted {
    len: usize,
    is_signalled: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Post(Wanted),
    Batch(Vec<Wanted>),
    /// The raw layer stages these, and the safe layer posts a receive and a send for each.
    Other(Vec<Wanted>),
    Run,
    Poll(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let wanted =
        || (0..300_usize, any::<bool>()).prop_map(|(len, is_signalled)| Wanted { len, is_signalled });
    let several = || prop::collection::vec(wanted(), 0..5);
    let step = prop_oneof![
        wanted().prop_map(Step::Post),
        several().prop_map(Step::Batch),
        several().prop_map(Step::Other),
        Just(Step::Run),
        (1..12_usize).prop_map(Step::Poll),
    ];
    prop::collection::vec(step, 400)
}

/// What should be outstanding on a send queue: each request's tag, blocks, and whether it is signalled.
#[derive(Default)]
struct Model {
    outstanding: VecDeque<(u64, usize, bool)>,
    posted: u64,
}

impl Model {
    fn room(&self) -> usize {
        BLOCKS - self.outstanding.iter().map(|it| it.1).sum::<usize>()
    }

    /// Checks the outcome of a post whose WQE has `header` bytes before `len` inline ones.
    fn post(&mut self, header: usize, wanted: Wanted, outcome: Result<(), PostError>) {
        let blocks = (header + if wanted.len == 0 { 0 } else { 4 + wanted.len }).div_ceil(64);
        assert_eq!(outcome, if blocks <= self.room() { Ok(()) } else { Err(PostError::Full) });
        if outcome.is_ok() {
            self.outstanding.push_back((self.posted, blocks, wanted.is_signalled));
            self.posted += 1;
        }
    }

    fn write<'a>(
        &self,
        bytes: &'a [u8],
        wanted: Wanted,
        to: &Region,
    ) -> Request<mlx5dv::op::Write, Inline<'a>> {
        Request::write(Inline(&bytes[..wanted.len]), to.remote())
            .tag(self.posted)
            .signalled(wanted.is_signalled)
    }
}

fn rig() -> (Adapter, Pd, Region) {
    let adapter = Adapter::stepped(&Default::default()).unwrap();
    let pd = Pd::new(&Device::open_emulated(&adapter).unwrap()).unwrap();
    let region = Region::new(&pd, 300, Access::REMOTE_WRITE).unwrap();
    (adapter, pd, region)
}

/// The NOPs that bring a counter to shortly before its wrap, in batches that fill the ring.
fn batches_before_wrap(margin: usize) -> impl Iterator<Item = usize> {
    (0..WRAP - margin).step_by(BLOCKS).map(move |done| BLOCKS.min(WRAP - margin - done))
}

fn poll_raw(completions: &mut CompletionRing, ring: &mut SendRing, model: &mut Model, max: usize) -> usize {
    let count = completions.poll_queue(ring, max, |tag, _| {
        // A CQE is for the oldest signalled request, and frees those before it.
        let signalled = std::iter::from_fn(|| model.outstanding.pop_front()).find(|it| it.2);
        assert_eq!(signalled.map(|it| it.0), Some(tag));
    });
    count.inspect(|&count| assert!(count <= max)).unwrap()
}

proptest! {
    #![proptest_config(crate::config(12))]

    #[test]
    fn a_raw_ring_agrees_with_a_plain_queue(margin in 1..100_usize, steps in steps()) {
        let ((adapter, pd, region), bytes) = (rig(), [7; 300]);
        let (cq, mut completions) = CqBuilder::new(pd.device(), BLOCKS).create().unwrap();
        let (mut qp, rings) = QpBuilder::new(&pd, &cq).send_blocks(BLOCKS).create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        let (mut ring, mut model) = (rings.send, Model::default());
        for count in batches_before_wrap(margin) {
            let nop = |nth| Request::nop().signalled(nth == count);
            ring.batch(|batch| (1..=count).try_for_each(|nth| unsafe { batch.push(nop(nth)) })).unwrap();
            adapter.settle();
            completions.poll_queue(&mut ring, 1, |_, _| ()).unwrap();
        }

        for step in steps {
            let mut push_all = |batch: &mut mlx5dv::raw::SendBatch<'_>, all: &[Wanted]| {
                for &wanted in all {
                    // Nothing else would ever free a ring of unsignalled requests.
                    let wanted = Wanted { is_signalled: wanted.is_signalled || model.room() < 12, ..wanted };
                    model.post(32, wanted, unsafe { batch.push(model.write(&bytes, wanted, &region)) });
                }
            };
            match step {
                Step::Post(wanted) => {
                    let wanted = Wanted { is_signalled: true, ..wanted };
                    model.post(32, wanted, unsafe { ring.post(model.write(&bytes, wanted, &region)) });
                }
                Step::Batch(all) => ring.batch(|batch| push_all(batch, &all)),
                Step::Other(all) => ring.stage(|batch| push_all(batch, &all)),
                Step::Run => adapter.settle(),
                Step::Poll(max) => _ = poll_raw(&mut completions, &mut ring, &mut model, max),
            }
            prop_assert_eq!(ring.room(), model.room());
        }
        ring.ring_doorbell();
        adapter.settle();
        while poll_raw(&mut completions, &mut ring, &mut model, 5) > 0 {}
        prop_assert!(model.outstanding.iter().all(|it| !it.2));
        prop_assert!(usize::from(ring.next_index()) < WRAP - margin, "the counter has not wrapped");
    }

    #[test]
    fn a_safe_queue_agrees_with_a_plain_queue(margin in 1..100_usize, steps in steps()) {
        let ((adapter, pd, region), bytes) = (rig(), [7; 300]);
        let mut cq = CompletionQueue::new(pd.device(), BLOCKS + RECEIVES).unwrap();
        let mut qp = RcQp::builder(&pd).send_depth(BLOCKS).receive_depth(RECEIVES).create(&mut cq).unwrap();
        qp.connect(&qp.endpoint()).unwrap();
        for count in batches_before_wrap(margin) {
            qp.batch(|batch| (1..=count).try_for_each(|nth| batch.push(Request::nop().signalled(nth == count)))).unwrap();
            adapter.settle();
            cq.poll(BLOCKS, drop).unwrap();
        }
        let (pool, mut model, mut arriving) = (Pool::new(&pd, RECEIVES, 300).unwrap(), Model::default(), VecDeque::new());
        let mut receives = VecDeque::new();

        let ending = [Step::Run, Step::Poll(99), Step::Post(Wanted { len: 0, is_signalled: true }), Step::Run, Step::Poll(99)];
        for (number, step) in (0..).zip(steps.into_iter().chain(ending)) {
            match step {
                Step::Post(wanted) => {
                    model.post(32, wanted, qp.post(model.write(&bytes, wanted, &region)).map_err(|it| it.error()));
                }
                Step::Batch(all) => qp.batch(|batch| {
                    for wanted in all {
                        model.post(32, wanted, batch.push(model.write(&bytes, wanted, &region)).map_err(|it| it.error()));
                    }
                }),
                Step::Other(all) => for wanted in all {
                    if let Some(buffer) = pool.try_take() {
                        qp.post_receive(number, buffer).unwrap();
                        receives.push_back(number);
                    }
                    if arriving.len() < receives.len() {
                        let request = Request::send(Inline(&bytes[..wanted.len])).signalled(wanted.is_signalled);
                        let outcome = qp.post(request.tag(model.posted)).map_err(|it| it.error());
                        arriving.extend(outcome.map(|()| wanted.len));
                        model.post(16, wanted, outcome);
                    }
                },
                Step::Run => adapter.settle(),
                Step::Poll(max) => {
                    let count = cq.poll(max, |done| match done.kind() {
                        CompletionKind::Receive => {
                            assert_eq!(Some(done.tag()), receives.pop_front());
                            assert_eq!(done.data(), &bytes[..arriving.pop_front().unwrap()]);
                        }
                        _ => assert_eq!(Some(done.tag()), model.outstanding.pop_front().map(|it| it.0)),
                    });
                    prop_assert!(count.unwrap() <= max);
                }
            }
            prop_assert_eq!((qp.send_room(), qp.receive_room()), (model.room(), RECEIVES - receives.len()));
        }
        prop_assert!(model.outstanding.is_empty() && arriving.is_empty());
        prop_assert!(model.posted > margin as u64 / 2);
    }
}
