//! The program that `cargo xtask bench` runs over the null kernel: `devx-bench LIBRARY [ROW...]`.
//!
//! It prints a `row variant ns` line for each; under callgrind it dumps an instruction count for each instead.

mod baseline;
mod pretend;
mod program;
mod rows;
mod threads;
mod verbs;
mod work;

use anyhow::{Context, Result, bail};

use crate::baseline::{Baseline, Queue};
use crate::rows::{ROWS, Row};
use crate::work::{ROUND, Variants, Work};

const SAMPLES: usize = 1001;
const COUNTED_ROUNDS: usize = 16;
/// The last of these rounds is the sample; those before it warm the cache.
const WARM_ROUNDS: usize = 3;

/// A loop of `bench.c`.
impl Work for Queue {
    fn sample(&mut self, _: &Baseline) -> Result<f64> {
        Ok(Queue::sample(self))
    }

    fn queue(&self) -> Option<Queue> {
        Some(*self)
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (library, names) = arguments.split_first().context("run this with `cargo xtask bench`")?;
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| name.contains(wanted));
    let baseline = Baseline::load(library)?;
    for row in ROWS.iter().copied().flatten().filter(|row| is_wanted(row.name)) {
        let mut variants = prepare(baseline, row).context(row.name)?;
        let measure = if baseline.is_under_callgrind() { count } else { time };
        measure(baseline, row.name, &mut variants).context(row.name)?;
    }
    if is_wanted(threads::NAME) && !baseline.is_under_callgrind() {
        threads::measure()?;
    }
    Ok(())
}

/// Makes each variant of a row, and checks that all leave the same bytes behind.
fn prepare(baseline: &'static Baseline, row: &Row) -> Result<Variants> {
    let mut variants = row.variants(baseline)?;
    let mut first = None;
    for (name, work) in &mut variants {
        warm_sample(baseline, work.as_mut())?;
        if let Some(part) = work.queue().and_then(|queue| queue.difference(first.get_or_insert(queue))) {
            bail!("`{name}` leaves other bytes in the {part} than libmlx5 does");
        }
    }
    Ok(variants)
}

fn warm_sample(baseline: &Baseline, work: &mut dyn Work) -> Result<f64> {
    (0..WARM_ROUNDS).try_fold(0.0, |_, _| work.sample(baseline))
}

fn count(baseline: &Baseline, row: &str, variants: &mut Variants) -> Result<()> {
    for (name, work) in variants {
        let rounds = || (0..COUNTED_ROUNDS).try_for_each(|_| work.sample(baseline).map(drop));
        baseline.count(&format!("{row} {name} {}", COUNTED_ROUNDS * ROUND), rounds)?;
    }
    Ok(())
}

fn time(baseline: &Baseline, row: &str, variants: &mut Variants) -> Result<()> {
    extern "C" fn nothing(_: &mut ()) {}
    let (mut samples, mut overhead) = (vec![Vec::new(); variants.len()], Vec::new());
    // The variants take turns, so that they meet the same noise.
    for _ in 0..SAMPLES {
        for ((_, work), samples) in variants.iter_mut().zip(&mut samples) {
            samples.push(warm_sample(baseline, work.as_mut())?);
        }
        overhead.push(baseline.time(nothing, &mut ()));
    }
    let overhead = median(overhead);
    for ((name, _), samples) in variants.iter().zip(samples) {
        println!("{row} {name} {:.3}", (median(samples) - overhead) / ROUND as f64);
    }
    Ok(())
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
