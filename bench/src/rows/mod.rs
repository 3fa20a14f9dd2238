//! The rows. Each goes through the public API, with its ring-full check and a tag for each request.

mod datagrams;
mod ethernet;
mod many_queues;
mod offloads;
mod raw;
mod raw_queue;
mod safe;
mod shared_cq;

use anyhow::Result;

use crate::baseline::Queue;
use crate::work::Work;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    /// The row of `bench.c` that does the same work.
    pub(crate) against: &'static str,
    /// It is given an unused queue of that row.
    pub(crate) start: fn(Queue) -> Result<Box<dyn Work>>,
}

impl Row {
    /// A row that `bench.c` has under the same name.
    const fn new(name: &'static str, start: fn(Queue) -> Result<Box<dyn Work>>) -> Self {
        Self { name, against: name, start }
    }

    const fn against(self, against: &'static str) -> Self {
        Self { against, ..self }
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
];
