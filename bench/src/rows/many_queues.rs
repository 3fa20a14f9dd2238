//! Polling receives of the safe layer, for 2 and for 1,000 queue pairs on one shared queue and one completion
//! queue. No two CQEs in a row are for the same queue pair. A stepped emulator sends between the measured rounds.

use anyhow::Result;
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::{Buffer, CompletionQueue, Device, Inline, Pd, Pool, RcQp, Request, SharedQueue};

use super::Row;
use crate::baseline::Baseline;
use crate::work::{BATCH, ROUND, STRIDE, Work, check_tags, in_steps, need};

const SEND_DEPTH: usize = 2;

pub(super) const ROWS: &[Row] = &[
    Row::new("safe_poll_srq_2", |_| Many::start(2)).against("poll_x32"),
    Row::new("safe_poll_srq_1000", |_| Many::start(1000)).against("poll_x32"),
];

struct Many {
    /// Each is connected to itself.
    queue_pairs: Vec<RcQp>,
    /// The one whose turn it is.
    next: usize,
    shared: SharedQueue,
    sends: CompletionQueue,
    receives: CompletionQueue,
    idle: Vec<Buffer>,
    tag_sum: u64,
    adapter: Adapter,
}

impl Many {
    fn start(count: usize) -> Result<Box<dyn Work>> {
        let adapter = Adapter::stepped(&Default::default())?;
        let device = Device::open_emulated(&adapter)?;
        let pd = Pd::new(&device)?;
        let (shared, pool) = (SharedQueue::new(&pd, ROUND)?, Pool::new(&pd, ROUND, STRIDE as usize)?);
        let mut sends = CompletionQueue::new(&device, count * SEND_DEPTH)?;
        let mut receives = CompletionQueue::new(&device, shared.capacity())?;
        let builder = RcQp::builder(&pd).send_depth(SEND_DEPTH).shared_receives(&shared);
        let create = |_| {
            let mut qp = builder.create_split(&mut sends, &mut receives)?;
            qp.connect(&qp.endpoint()).map(|()| qp)
        };
        let queue_pairs = (0..count).map(create).collect::<Result<_, _>>()?;
        let idle = (0..ROUND).map(|_| pool.take()).collect::<Result<_, _>>()?;
        Ok(Box::new(Self { queue_pairs, next: 0, shared, sends, receives, idle, tag_sum: 0, adapter }))
    }
}

impl Work for Many {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        let mut buffers = self.idle.drain(..).zip(0..);
        self.shared.batch(|batch| buffers.try_for_each(|(buffer, tag)| batch.push(tag, buffer)))?;
        drop(buffers);
        let at_once = ROUND.min(self.queue_pairs.len());
        for _ in 0..ROUND / at_once {
            for _ in 0..at_once {
                self.next = (self.next + 1) % self.queue_pairs.len();
                self.queue_pairs[self.next].post(Request::send(Inline(b"message")))?;
            }
            self.adapter.settle();
            while self.sends.poll(ROUND, drop)? > 0 {}
        }
        self.tag_sum = 0;
        let ns = baseline.time(poll_batches, self);
        check_tags(self.tag_sum).map(|()| ns)
    }
}

extern "C" fn poll_batches(many: &mut Many) {
    in_steps::<BATCH, _>(many, |many, _| {
        let count = many.receives.poll(BATCH, |completion| {
            many.tag_sum += completion.tag();
            many.idle.extend(completion.into_buffer());
        });
        need(count.is_ok_and(|count| count == BATCH));
    });
}
