//! What every subject uses: the bus, the clock and the history. A reset leaves them as they are.

use std::time::Duration;

use super::bus::{Bus, NoBus};
use super::clock::Clock;
use super::history::History;

pub(crate) struct Platform {
    pub(crate) bus: Box<dyn Bus>,
    pub(crate) clock: Clock,
    pub(super) history: History,
    clock_khz: u32,
    /// Cached, as the data path asks for the time far more often than it can afford to read a clock.
    now: Duration,
}

impl Platform {
    pub(super) fn new(bus: Box<dyn Bus>, clock: Clock, clock_khz: u32) -> Self {
        Self { bus, clock, history: History::default(), clock_khz, now: clock.now() }
    }

    /// Moves everything out, and leaves a platform without a bus.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(Box::new(NoBus), self.clock, self.clock_khz))
    }

    /// The time at the last [`read_clock`](Self::read_clock).
    pub(super) fn now(&self) -> Duration {
        self.now
    }

    pub(super) fn read_clock(&mut self) {
        self.now = self.clock.now();
    }

    /// The value of the free-running timer at `time`.
    pub(super) fn ticks_at(&self, time: Duration) -> u64 {
        let khz = u64::from(self.clock_khz);
        time.as_secs().wrapping_mul(khz * 1000).wrapping_add(u64::from(time.subsec_nanos()) * khz / 1_000_000)
    }

    /// The timestamp of a completion that is written now.
    pub(super) fn timestamp(&self) -> u64 {
        self.ticks_at(self.now)
    }
}
