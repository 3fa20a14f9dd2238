//! The rows. Each goes through the public API, with its ring-full check and a tag for each request.

mod datagrams;
mod ethernet;
mod frames;
mod loop_rpc;
mod loop_write;
mod many_queues;
mod offloads;
mod raw;
mod raw_queue;
mod safe;
mod shared_cq;

use anyhow::{Context, Result};

use crate::baseline::{Baseline, Queue, Variant};
use crate::work::{Variants, Work};

type StartOnQueue = fn(Queue) -> Result<Box<dyn Work>>;
type StartVariants = fn(&'static Baseline) -> Result<Variants>;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    /// The row of `bench.c` that does the same work.
    against: &'static str,
    /// Ours, which is given an unused queue of that row. Without it, `bench.c` has no part in the row.
    start: Option<StartOnQueue>,
    /// The variants that are not from `bench.c`. If there are any, only its floor is measured beside them.
    own: Option<StartVariants>,
}

impl Row {
    /// A row that `bench.c` has under the same name.
    const fn new(name: &'static str, start: StartOnQueue) -> Self {
        Self { name, against: name, start: Some(start), own: None }
    }

    /// A row with no floor, whose libmlx5 side is a file in `libmlx5/rows`. `start` makes that and `ours`.
    const fn without_floor(name: &'static str, start: StartVariants) -> Self {
        Self { name, against: name, start: None, own: Some(start) }
    }

    const fn against(self, against: &'static str) -> Self {
        Self { against, ..self }
    }

    /// Takes libmlx5's side from a file in `libmlx5/rows`, and keeps the floor.
    const fn beside(self, libmlx5: StartVariants) -> Self {
        Self { own: Some(libmlx5), ..self }
    }

    pub(crate) fn variants(&self, baseline: &'static Baseline) -> Result<Variants> {
        let mut variants = self.own.map_or(Ok(Variants::new()), |start| start(baseline))?;
        let Self { against, start: Some(start), .. } = *self else { return Ok(variants) };
        let libmlx5 = [("classic", Variant::Classic), ("best", Variant::Best)];
        let libmlx5 = libmlx5.into_iter().filter(|_| self.own.is_none());
        for (name, variant) in libmlx5.chain([("floor", Variant::Floor)]) {
            variants.extend(baseline.queue(against, variant)?.map(|queue| (name, Box::new(queue) as _)));
        }
        let queue = baseline.queue(against, Variant::Floor)?.context("the row has no floor")?;
        variants.push(("ours", start(queue)?));
        Ok(variants)
    }
}

pub(crate) const ROWS: &[&[Row]] = &[
    raw::ROWS,
    datagrams::ROWS,
    ethernet::ROWS,
    offloads::ROWS,
    shared_cq::ROWS,
    safe::ROWS,
    many_queues::ROWS,
    loop_write::ROWS,
    loop_rpc::ROWS,
    frames::ROWS,
];
