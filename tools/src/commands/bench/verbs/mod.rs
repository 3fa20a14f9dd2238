//! The loopback traffic again, through libibverbs.

#[allow(unsafe_code, reason = "it calls libibverbs")]
mod connection;
#[allow(unsafe_code, reason = "it calls libibverbs")]
mod ffi;
#[allow(unsafe_code, reason = "it calls libibverbs")]
mod objects;
#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn, clippy::all, clippy::restriction, reason = "generated")]
#[rustfmt::skip]
mod sys;

use std::ops::Range;
use std::time::Instant;

use mlx5dv::{Access, LocalAddress, Pd, Region, Remote};
use prm_layouts::wqe::BLOCK;

use self::connection::{Completed, Connection, Sizes, Transfer};
use super::Operation;
use super::measure::{Totals, Traffic};
use super::pattern::{self, Checker};
use super::plan::Plan;
use crate::failure::{Failure, Outcome};

/// Empty polls between looks at the clock.
const SPINS: usize = 256;

pub(super) struct Verbs {
    connection: Connection,
    plan: Plan,
    /// The initiator's slot for each request of the window, then the target's.
    region: Region,
    /// The requests that have completed at the initiator, and the receives at the target.
    completed: u64,
    received: u64,
    receives_posted: u64,
    checker: Checker,
}

impl Plan {
    fn local_slot(&self, request: u64) -> usize {
        (request % self.window) as usize * self.size.max(1).next_multiple_of(BLOCK)
    }

    fn remote_slot(&self, request: u64) -> usize {
        self.remote_start() + self.local_slot(request)
    }

    fn remote_start(&self) -> usize {
        self.window as usize * self.size.max(1).next_multiple_of(BLOCK)
    }
}

impl Verbs {
    pub(super) fn new(pd: &Pd, plan: &Plan, local: &LocalAddress) -> Outcome<Self> {
        let region = Region::new(pd, 2 * plan.remote_start(), Access::REMOTE)?;
        let sizes = Sizes {
            sends: plan.window as u32,
            receives: if plan.op == Operation::Send { plan.window as u32 } else { 0 },
            inline_bytes: if plan.inline { plan.size as u32 } else { 0 },
        };
        let (connection, checker) = (Connection::new(&region, local, sizes)?, Checker::default());
        let mut verbs =
            Self { connection, plan: *plan, region, completed: 0, received: 0, receives_posted: 0, checker };
        verbs.post_receives()?;
        Ok(verbs)
    }

    fn post_receives(&mut self) -> Outcome {
        let (plan, wanted) = (&self.plan, self.receives_posted..self.received + self.plan.window);
        if plan.op == Operation::Send && !wanted.is_empty() {
            self.receives_posted = wanted.end;
            self.connection.post_receives(wanted.map(|number| plan.remote_slot(number)), plan.size)?;
        }
        Ok(())
    }

    fn check(&mut self, completed: Range<u64>, received: Range<u64>) -> Outcome {
        let Self { plan, region, checker, .. } = self;
        for number in if plan.op == Operation::Send { received } else { completed } {
            match plan.op {
                Operation::Write | Operation::Send => {
                    checker.region(number, region, plan.remote_slot(number), plan.size)?
                }
                Operation::Read => checker.region(number, region, plan.local_slot(number), plan.size)?,
                Operation::Atomic => {
                    let reply = region.load(plan.local_slot(number))?.to_ne_bytes();
                    let value = region.mr().pd().device().atomics().reply_u64(reply);
                    checker.number(format_args!("the reply to fetch-add {number}"), value, number);
                }
            }
        }
        Ok(())
    }
}

impl Traffic for Verbs {
    fn post(&mut self, requests: Range<u64>) -> Outcome {
        let (plan, start, last) = (&self.plan, Remote::from(self.region.remote()), requests.end - 1);
        for request in requests.clone().take_while(|_| plan.verify && plan.op != Operation::Atomic) {
            let source =
                if plan.op == Operation::Read { plan.remote_slot(request) } else { plan.local_slot(request) };
            pattern::fill_region(request, &self.region, source, plan.size)?;
        }
        let transfer = |request| {
            let offset = plan.local_slot(request);
            let remote = start.offset(plan.remote_start() as u64);
            let operation = match plan.op {
                Operation::Write => connection::Operation::Write(remote.offset(offset as u64)),
                Operation::Read => connection::Operation::Read(remote.offset(offset as u64)),
                Operation::Send => connection::Operation::Send,
                Operation::Atomic => connection::Operation::Increment(remote),
            };
            Transfer {
                operation,
                offset,
                len: plan.size,
                is_inline: plan.inline,
                is_signalled: request == last,
                tag: request,
            }
        };
        self.connection.post(requests.map(transfer))
    }

    fn reap(&mut self) -> Outcome<u64> {
        let (completed, received, mut started) = (self.completed, self.received, None);
        for polls in 1.. {
            let count = self.connection.poll(|completion| match completion {
                Completed::Request { tag } => self.completed = tag + 1,
                Completed::Receive { len } => {
                    self.checker.number("the length of a message", len as u64, self.plan.size as u64);
                    self.received += 1;
                }
            })?;
            if count > 0 {
                break;
            }
            if polls % SPINS == 0 {
                if started.get_or_insert_with(Instant::now).elapsed() > self.plan.patience() {
                    return Err(Failure::device("nothing completed through verbs"));
                }
                std::thread::yield_now();
            }
        }
        if self.plan.verify {
            self.check(completed..self.completed, received..self.received)?;
        }
        self.post_receives()?;
        Ok(if self.plan.op == Operation::Send { self.completed.min(self.received) } else { self.completed })
    }

    fn checker(&self) -> &Checker {
        &self.checker
    }

    fn finish(&mut self, _: Totals) -> Outcome<Option<String>> {
        Ok(self.checker.mismatch.take())
    }
}
