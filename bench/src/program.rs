//! One side of a row for which the benchmark plays the adapter.

use anyhow::Result;

use crate::baseline::Baseline;
use crate::work::Work;

/// Ours or libmlx5's. Only [`time`](Self::time) is measured.
pub(crate) trait Program {
    /// Comes before each round, and before what the adapter does ahead of that.
    fn before(&mut self) -> Result<()> {
        Ok(())
    }

    /// The ns of one round.
    fn time(&mut self, baseline: &Baseline) -> f64;

    /// Comes after each round, and after what the adapter does in answer.
    fn after(&mut self) -> Result<()> {
        Ok(())
    }
}

/// When the adapter does its part of a round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    /// The program polls.
    First,
    /// The program posts.
    Last,
}

/// A program whose adapter does the same once in each round.
pub(crate) struct Played<'a, A> {
    pub(crate) program: &'a mut dyn Program,
    pub(crate) turn: Turn,
    pub(crate) adapter: A,
}

impl<A: FnMut() -> Result<()>> Played<'_, A> {
    /// Runs a few rounds for the sake of their checks.
    pub(crate) fn check(mut self, baseline: &Baseline) -> Result<()> {
        const ROUNDS: usize = 3;
        (0..ROUNDS).try_for_each(|_| self.sample(baseline).map(drop))
    }
}

impl<A: FnMut() -> Result<()>> Work for Played<'_, A> {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        self.program.before()?;
        if self.turn == Turn::First {
            (self.adapter)()?;
        }
        let ns = self.program.time(baseline);
        if self.turn == Turn::Last {
            (self.adapter)()?;
        }
        self.program.after().map(|()| ns)
    }
}

/// A program lasts as long as the process, as the emulator cannot take down queues that it has not run.
pub(crate) fn keep<P: Program>(program: P) -> &'static mut P {
    Box::leak(Box::new(program))
}
