//! What a row measures of ours: rounds of the same work as `one_round` in `bench.c`.

use anyhow::{Result, ensure};

use crate::baseline::{Baseline, Queue};

/// The operations of one round.
pub(crate) const ROUND: usize = 256;
/// The operations of one doorbell or poll, in the batched rows.
pub(crate) const BATCH: usize = 32;
/// The distance between the addresses of one operation and the next.
pub(crate) const STRIDE: u64 = 64;
/// The bytes of a message that must go by its address: too many to be inlined or to arrive in a CQE.
pub(crate) const PAYLOAD: usize = 128;

pub(crate) trait Work {
    /// One round, with whatever must come before and after it. Returns the ns of the round alone.
    fn sample(&mut self, baseline: &Baseline) -> Result<f64>;

    /// The queue of libmlx5's making that it drives, which must end up with the same bytes as the others.
    fn queue(&self) -> Option<Queue> {
        None
    }
}

/// Each way to do a row's work, by name: `ours`, `floor`, and any other for libmlx5, whose fastest counts.
pub(crate) type Variants = Vec<(&'static str, Box<dyn Work>)>;

/// Calls `step` with the number of the first of each `COUNT` operations of a round.
#[inline(always)]
pub(crate) fn in_steps<const COUNT: usize, T>(state: &mut T, step: impl Fn(&mut T, u64)) {
    for nth in 0..ROUND / COUNT {
        through_memory(state);
        step(state, (nth * COUNT) as u64);
    }
}

/// As in the C loops, the queues' state goes through memory between calls.
#[inline(always)]
pub(crate) fn through_memory<T>(state: &mut T) {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", in(reg) &raw mut *state, options(nostack, preserves_flags)) };
}

#[cold]
#[inline(never)]
pub(crate) fn die() -> ! {
    eprintln!("a measured call has failed");
    std::process::exit(1)
}

/// `NEED` of `bench.c`.
#[inline(always)]
pub(crate) fn need(holds: bool) {
    if !holds {
        die();
    }
}

/// Checks the sum of the tags that a round's completions have returned.
pub(crate) fn check_tags(sum: u64) -> Result<()> {
    ensure!(sum == (0..ROUND as u64).sum::<u64>(), "the tags of a round add up to {sum}");
    Ok(())
}
