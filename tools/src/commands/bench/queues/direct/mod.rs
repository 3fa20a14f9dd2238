//! The queues of the library's safe layer, on any transport and with either type of buffer.

mod buffers;
mod queue;
mod requests;

use std::time::Duration;

use mlx5dv::{Completion, CompletionQueue, DcKey, Endpoint, Pd, UarKind, Wake};

use self::buffers::{Buffers, Local};
use self::queue::Queue;
pub(in crate::commands::bench) use self::queue::cq_capacity;
use super::{Queues, Tag};
use crate::commands::bench::ledger::{Batch, Ledger};
use crate::commands::bench::memory::Bytes;
use crate::commands::bench::placement::Place;
use crate::commands::bench::plan::{Plan, Side};
use crate::failure::Outcome;

pub(super) struct Direct<B: Local> {
    queues: Vec<Queue>,
    cq: CompletionQueue,
    requests: Buffers<B>,
    receives: Buffers<B>,
}

impl<B: Local> Direct<B> {
    pub(super) fn new(pd: &Pd, plan: &Plan, place: &Place, sides: &[Side]) -> Outcome<Self> {
        let capacities = sides.iter().map(|&side| cq_capacity(pd, plan, place, side));
        let mut cq = CompletionQueue::new(pd.device(), capacities.sum::<Outcome<_>>()?)?;
        let queues =
            sides.iter().map(|&side| Queue::new(pd, &mut cq, plan, place, side)).collect::<Outcome<_>>()?;
        let total = |count: fn(&Plan, Side) -> usize| sides.iter().map(|&side| count(plan, side)).sum();
        let buffers = |count, stride, len| Buffers::new(pd, place.memory, count, stride, len);
        Ok(Self {
            queues,
            cq,
            requests: buffers(total(Plan::requests), plan.stride(), plan.size)?,
            receives: buffers(total(Plan::receives), plan.receive_stride(), 0)?,
        })
    }
}

/// Out of line, and by value, so that the loop that polls keeps nothing in memory for it.
#[cold]
#[inline(never)]
fn check<B: Local>(buffers: &Buffers<B>, buffer: Option<B>, check: impl FnOnce(&dyn Bytes)) -> Option<B> {
    buffer.map(|mut buffer| {
        buffers.with_bytes(&mut buffer, |bytes| check(bytes));
        buffer
    })
}

impl<B: Local> Queues for Direct<B> {
    fn endpoint(&self, end: usize) -> (Endpoint, DcKey) {
        self.queues[end].endpoint()
    }

    fn connect(&mut self, end: usize, peer: (Endpoint, DcKey), place: &Place) -> Outcome {
        self.queues[end].connect(peer, &place.options)
    }

    fn doorbell(&self, end: usize) -> Option<UarKind> {
        Some(self.queues[end].doorbell())
    }

    fn post(&mut self, batch: Batch, ledger: &Ledger) -> Outcome {
        if ledger.prepares() {
            self.requests.prepare(batch, ledger)?;
        }
        Ok(self.queues[batch.end].post(&ledger.plan, batch, &mut self.requests.spare)?)
    }

    fn post_receives(&mut self, end: usize, count: usize) -> Outcome {
        let spare = &mut self.receives.spare;
        Ok(self.queues[end].post_receives(Tag::Receive { end }.pack(), spare.drain(spare.len() - count..))?)
    }

    fn poll(&mut self, ledger: &mut Ledger) -> Outcome<bool> {
        let (Self { cq, requests, receives, .. }, verify) = (self, ledger.plan.terms.verify);
        let taken = cq.poll(
            usize::MAX,
            #[inline(always)]
            |completion: Completion| {
                let (tag, len) = (completion.tag(), completion.received_len());
                let mut buffer = B::of(completion);
                match Tag::unpack(tag) {
                    Tag::Counted => requests.put(buffer),
                    Tag::Requests { end, count } => {
                        if verify {
                            buffer = check(requests, buffer, |bytes| ledger.check_reply(end, bytes));
                        }
                        ledger.complete(end, count);
                        requests.put(buffer);
                    }
                    Tag::Receive { end } => {
                        if verify {
                            let len = len.unwrap_or(0);
                            buffer = check(receives, buffer, |bytes| ledger.check_arrival(end, len, bytes));
                        }
                        ledger.arrive(end);
                        receives.put(buffer);
                    }
                }
            },
        );
        Ok(taken? > 0)
    }

    fn is_empty(&mut self) -> bool {
        self.cq.is_empty()
    }

    /// Sleeping is when the library asks an adapter that has been silent.
    fn check_adapter(&mut self) -> Outcome {
        Ok(self.cq.sleep(Wake::Any, Duration::from_millis(1)).map(drop)?)
    }
}
