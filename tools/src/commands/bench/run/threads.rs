//! Starts a thread for each worker, and watches over them until all have ended.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::phases::{Phases, Timing};
use super::shared::Shared;
use super::worker::Worker;
use crate::commands::bench::cpus::Pinning;
use crate::commands::bench::plan::{Mode, Plan};
use crate::failure::{Failure, Outcome};
use crate::numbers::bytes;
use crate::watch::Progress;

/// How often the calling thread wakes while the others run.
const LOOK: Duration = Duration::from_millis(20);

pub(super) fn run(
    workers: &mut [Worker],
    plan: &Plan,
    pinning: &Pinning,
    mut supervise: impl FnMut() -> Outcome<bool>,
) -> Outcome<Vec<Timing>> {
    let (shared, (results, ended), mut timings) = (Shared::default(), mpsc::channel(), Vec::new());
    let is_both_ways = plan.mode == Mode::Bidirectional && workers.iter().all(|it| it.signals.is_none());
    let requests = plan.span.iters * plan.qps as u64 * if is_both_ways { 2 } else { 1 };
    let total = plan.span.duration.map_or(requests, |duration| duration.as_millis() as u64);
    let (progress, started) = (Progress::new(bytes(plan.size as u64), total), Instant::now());
    thread::scope(|scope| {
        for (number, worker) in workers.iter_mut().enumerate() {
            let (shared, results) = (&shared, results.clone());
            let work = move || pinning.pin(number).and_then(|()| Phases::run(worker, shared));
            let thread =
                thread::Builder::new().name(format!("bench {number}")).spawn_scoped(scope, move || {
                    // The others would wait for it for ever.
                    let timing = catch_unwind(AssertUnwindSafe(work));
                    let _always_heard = results.send(
                        shared.note(timing.unwrap_or_else(|_| Err(Failure::device("a thread has panicked")))),
                    );
                });
            shared.note(
                thread.map_err(|error| Failure::device(format_args!("cannot start a thread: {error}"))),
            );
        }
        drop(results);
        loop {
            shared.is_stopped.fetch_or(shared.note(supervise()).unwrap_or(true), Relaxed);
            let elapsed = plan.span.duration.map(|_| started.elapsed().as_millis() as u64);
            progress.show(elapsed.unwrap_or(shared.progress.load(Relaxed)));
            match ended.recv_timeout(LOOK) {
                Ok(timing) => timings.extend(timing),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
    });
    shared.failure.into_inner().map_or(Ok(timings), Err)
}
