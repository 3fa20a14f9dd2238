//! `devx memic stress`.

use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use mlx5dv::memic::{Counter, DeviceMemory, MemicOp, Word};
use serde_json::json;

use super::{Holder, Width, by_width};
use crate::failure::{Failure, Outcome};
use crate::latency::{Latencies, PERCENTILES};
use crate::numbers::{self, count};
use crate::output::{BAD, GOOD, Output, paint};
use crate::table::Table;
use crate::watch::{Interrupt, Progress};
use crate::{Globals, device};

const MOST_THREADS: u64 = 1024;
const MOST_OPS: u64 = 1 << 40;
const STACK_BYTES: usize = 256 << 10;
/// One increment in so many is timed: reading the clock costs as much as the increment.
const SAMPLE_EVERY: u64 = 64;
/// How many increments a thread makes between looks at anything else.
const ROUND: u64 = 4096;

/// Increment one counter from many threads, and check that nothing is lost
///
/// With --attach, others may add too, so the counter must only have grown by at least as much.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  devx memic stress --threads 10 --ops 10000")]
pub(super) struct Arguments {
    /// How many threads add at once, up to 1024
    #[arg(short, long, value_name = "N", default_value = "4", value_parser = numbers::within::<u64>(1..=MOST_THREADS))]
    threads: u64,
    /// The increments of each thread
    #[arg(short = 'n', long, value_name = "N", default_value = "100000", value_parser = numbers::within::<u64>(1..=MOST_OPS))]
    ops: u64,
    /// The size of the counter: 1, 2, 4 or 8; by default the widest that the adapter offers
    #[arg(short, long, value_name = "BYTES", value_parser = Width::parse)]
    width: Option<Width>,
    #[command(flatten)]
    holder: Holder,
}

struct Tally {
    expected: u64,
    observed: u64,
    time: Duration,
    latencies: Latencies,
}

impl Arguments {
    pub(super) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        let (device, attached) = self.holder.open(globals)?;
        let width =
            self.width.unwrap_or(Width::widest(&DeviceMemory::caps_of(&device)?, &[MemicOp::Increment]));
        let (total, largest) = (self.threads * self.ops, width.largest_value());
        if total > largest {
            return Err(Failure::usage(format_args!(
                "{total} increments do not fit a {}-byte counter, which holds up to {largest}",
                width.0
            )));
        }
        let is_shared = attached.is_some();
        let memory = attached.map_or_else(|| DeviceMemory::new(&device, width.0), Ok)?;
        let (before, interrupt) = (by_width!(width, count_in(&memory))?, Interrupt::catch()?);
        if total > largest - before {
            return Err(Failure::usage(format_args!(
                "{total} more increments do not fit a {}-byte counter that holds {before}",
                width.0
            )));
        }
        let Tally { expected, observed, time, latencies } =
            by_width!(width, stress(&memory, &self, &interrupt))?;
        interrupt.mention();
        let observed = observed.saturating_sub(before);
        let holds = observed == expected || is_shared && observed > expected;
        let rate = expected as f64 / time.as_secs_f64();
        let printed = if globals.json {
            let rest = json!({
                "threads": self.threads, "width": width.0, "expected": expected, "observed": observed, "before": before,
                "seconds": time.as_secs_f64(), "ops_per_s": rate, "latency_ns": latencies.to_json(),
                "interrupted": interrupt.is_asked(),
            });
            out.json(&device::document(device.attributes(), rest))
        } else {
            let verdict = match holds {
                true if observed > expected => "with those of others".into(),
                true => paint(GOOD, "none lost"),
                false => paint(BAD, "wrong"),
            };
            let times =
                PERCENTILES.iter().zip(latencies.texts()).map(|((name, _), time)| format!("{name} {time}"));
            let mut table = Table::default().indented();
            table.row(["expected".into(), count(expected)]);
            table.row(["observed".into(), format!("{}  {verdict}", count(observed))]);
            table.row(["rate".into(), format!("{} increments a second", count(rate as u64))]);
            table.row(["store and flush".into(), times.collect::<Vec<_>>().join(", ")]);
            let about = format!("{} threads on one {}-byte counter", self.threads, width.0);
            writeln!(out, "{}", device::heading(device.attributes(), about)).and_then(|()| table.print(out))
        };
        if !holds {
            return Err(Failure::check(format_args!(
                "the counter holds {} after {expected} increments{}",
                before + observed,
                if is_shared { format!(" from {before}") } else { String::new() }
            )));
        }
        printed
    }
}

fn count_in<T: Word>(memory: &DeviceMemory) -> Outcome<u64> {
    Ok(memory.load::<T>(0)?.into())
}

fn stress<T: Word>(memory: &DeviceMemory, plan: &Arguments, interrupt: &Interrupt) -> Outcome<Tally> {
    let window = memory.map_increment()?;
    let counter = window.at::<T>(0)?;
    let (made, abandoned, gate) = (AtomicU64::new(0), AtomicBool::new(false), RwLock::new(()));
    let work = || {
        drop(gate.read());
        let mut latencies = Latencies::new()?;
        let mut left = plan.ops;
        while left > 0 && !interrupt.is_asked() && !abandoned.load(Relaxed) {
            let round = left.min(ROUND);
            add(counter, round, &mut latencies);
            made.fetch_add(round, Relaxed);
            left -= round;
        }
        Outcome::Ok((latencies, Instant::now()))
    };
    let (time, latencies) = thread::scope(|scope| {
        let closed = gate.write();
        let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let threads = (0..plan.threads).map(spawn).collect::<Result<Vec<_>, _>>().map_err(|error| {
            abandoned.store(true, Relaxed);
            Failure::device(format_args!("cannot start {} threads: {error}", plan.threads))
        })?;
        let (progress, started) =
            (Progress::new("increments".into(), plan.threads * plan.ops), Instant::now());
        drop(closed);
        while threads.iter().any(|thread| !thread.is_finished()) {
            progress.show(made.load(Relaxed));
            thread::sleep(Duration::from_millis(10));
        }
        let (mut time, mut all) = (Duration::ZERO, Latencies::new()?);
        for thread in threads {
            let (latencies, ended) =
                thread.join().map_err(|_| Failure::device("a thread has panicked"))??;
            all.merge(&latencies)?;
            time = time.max(ended - started);
        }
        Outcome::Ok((time, all))
    })?;
    Ok(Tally { expected: made.into_inner(), observed: count_in::<T>(memory)?, time, latencies })
}

fn add<T: Word>(counter: Counter<'_, T>, times: u64, latencies: &mut Latencies) {
    for turn in 0..times {
        let started = (turn % SAMPLE_EVERY == 0).then(Instant::now);
        counter.add(T::from(1));
        if let Some(started) = started {
            latencies.record(started.elapsed());
        }
    }
}
