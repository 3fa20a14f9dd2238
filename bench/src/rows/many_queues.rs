//! Polling a completion queue on which queue pairs take turns, so that no two CQEs in a row are for the same one.
//! Here are the safe layer's receives from a shared queue, for 2 and for 1,000. libmlx5's side is `many_queues.c`.

use anyhow::{Result, ensure};
use mlx5dv::{Buffer, CompletionQueue, Pool, RcQp, Request, SharedQueue};

use super::Row;
use crate::baseline::Baseline;
use crate::pretend::{Emulated, Pretend, looped};
use crate::program::{Played, Program, Turn, keep};
use crate::verbs::{self, Api, Shape};
use crate::work::{BATCH, PAYLOAD, ROUND, Variants, Work, check_tags, in_steps, need};

const MESSAGE: [u8; PAYLOAD] = [!0; PAYLOAD];
const SEND_DEPTH: usize = 2;
const APIS: &[Api] = &[Api::Classic, Api::LazyPoll];

pub(super) const ROWS: &[Row] = &[
    Row::new("safe_poll_srq_2", |queue| ours(queue.baseline(), 2))
        .against("poll_x32")
        .beside(|baseline| libmlx5_receives(baseline, 2)),
    Row::new("safe_poll_srq_1000", |queue| ours(queue.baseline(), 1000))
        .against("poll_x32")
        .beside(|baseline| libmlx5_receives(baseline, 1000)),
];

fn shape(queue_pairs: usize) -> Shape {
    Shape {
        queue_pairs: queue_pairs as u32,
        completions: ROUND as u32,
        buffers: ROUND as u32,
        ..Shape::default()
    }
}

/// libmlx5 polls the WRITEs of this many queue pairs.
pub(super) fn libmlx5_writes(baseline: &Baseline, count: usize) -> Result<Variants> {
    let shape = Shape { send_depth: (ROUND / count) as u32, ..shape(count) };
    verbs::variants(baseline, ("many_queues", shape), APIS, |program, mut adapter| {
        let adapter = move || (0..ROUND).try_for_each(|nth| adapter.complete(nth % count).map(drop));
        Ok(Played { program, turn: Turn::First, adapter })
    })
}

fn libmlx5_receives(baseline: &Baseline, count: usize) -> Result<Variants> {
    let shape = Shape { send_depth: SEND_DEPTH as u32, shared_receives: ROUND as u32, ..shape(count) };
    verbs::variants(baseline, ("many_queues", shape), APIS, |program, adapter| {
        Ok(with_senders(program, adapter))
    })
}

fn ours(baseline: &Baseline, count: usize) -> Result<Box<dyn Work>> {
    check_on_emulator(baseline)?;
    let emulated = Emulated::new()?;
    let (many, senders) = Many::new(&emulated, count)?;
    let (many, Senders { queue_pairs, .. }) = (keep(many), Box::leak(Box::new(senders)));
    let adapter = emulated.pretend(&many.cq, Some(&many.shared), &*queue_pairs)?;
    Ok(Box::new(with_senders(many, adapter)))
}

fn with_senders(program: &'static mut dyn Program, mut adapter: Pretend) -> impl Work {
    let mut turns = (0..adapter.queue_pairs()).cycle();
    let adapter = move || turns.by_ref().take(ROUND).try_for_each(|nth| adapter.announce(nth, PAYLOAD));
    Played { program, turn: Turn::First, adapter }
}

fn check_on_emulator(baseline: &Baseline) -> Result<()> {
    const COUNT: usize = 8;
    let emulated = Emulated::new()?;
    let (mut many, mut senders) = Many::new(&emulated, COUNT)?;
    let pool = Pool::new(&emulated.pd, COUNT, PAYLOAD)?;
    let adapter = || {
        for _ in 0..ROUND / COUNT {
            for qp in &mut senders.queue_pairs {
                qp.post(Request::send(pool.take_copy(&MESSAGE)?))?;
            }
            emulated.adapter.settle();
            while senders.cq.poll(COUNT, drop)? > 0 {}
        }
        Ok(())
    };
    Played { program: &mut many, turn: Turn::First, adapter }.check(baseline)?;
    ensure!(many.idle.iter().flatten().all(|buffer| **buffer == MESSAGE), "a message has not arrived");
    Ok(())
}

struct Many {
    shared: SharedQueue,
    cq: CompletionQueue,
    /// The buffer for each tag, while it is not posted.
    idle: [Option<Buffer>; ROUND],
    tag_sum: u64,
}

/// The queue pairs, each connected to itself, and where their sends complete.
struct Senders {
    queue_pairs: Vec<RcQp>,
    cq: CompletionQueue,
}

impl Many {
    fn new(Emulated { device, pd, .. }: &Emulated, count: usize) -> Result<(Self, Senders)> {
        let (shared, pool) = (SharedQueue::new(pd, ROUND)?, Pool::new(pd, ROUND, PAYLOAD)?);
        let mut sends = CompletionQueue::new(device, count * SEND_DEPTH)?;
        let mut cq = CompletionQueue::new(device, shared.capacity())?;
        let builder = RcQp::builder(pd).send_depth(SEND_DEPTH).shared_receives(&shared);
        let create = |_| looped(builder.create_split(&mut sends, &mut cq)?);
        let queue_pairs = (0..count).map(create).collect::<Result<_, _>>()?;
        let idle = std::array::from_fn(|_| pool.take().ok());
        Ok((Self { shared, cq, idle, tag_sum: 0 }, Senders { queue_pairs, cq: sends }))
    }
}

impl Program for Many {
    fn before(&mut self) -> Result<()> {
        self.tag_sum = 0;
        let mut buffers = self.idle.iter_mut().filter_map(Option::take).zip(0..);
        Ok(self.shared.batch(|batch| buffers.try_for_each(|(buffer, tag)| batch.push(tag, buffer)))?)
    }

    fn time(&mut self, baseline: &Baseline) -> f64 {
        baseline.time(poll_batches, self)
    }

    fn after(&mut self) -> Result<()> {
        ensure!(self.idle.iter().all(Option::is_some), "a buffer has not come back");
        check_tags(self.tag_sum)
    }
}

extern "C" fn poll_batches(many: &mut Many) {
    in_steps::<BATCH, _>(many, |many, _| {
        let mut sum = 0;
        let count = many.cq.poll(BATCH, |completion| {
            let place = &mut many.idle[completion.tag() as usize % ROUND];
            sum += completion.tag();
            // The place is empty, as the buffer was taken from it.
            std::mem::forget(std::mem::replace(place, completion.into_buffer()));
        });
        need(count.is_ok_and(|count| count == BATCH));
        many.tag_sum += sum;
    });
}
