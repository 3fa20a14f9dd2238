//! What every subject uses: the bus and its counters, the clock and the history. A reset leaves them as they are.

use std::time::{Duration, SystemTime};

use prm_layouts::values::{TimestampFormat, TimestampSupport};

use super::bus::{Bus, NoBus};
use super::bus_counters::BusCounters;
use super::clock::Clock;
use super::history::History;
use crate::config::Config;

pub(super) fn timestamp_support(config: &Config) -> TimestampSupport {
    if config.host.real_time_clock { TimestampSupport::REAL_TIME } else { TimestampSupport::FREE_RUNNING }
}

/// Whether a queue may ask for timestamps of this format.
pub(super) fn has_timestamps(config: &Config, format: TimestampFormat) -> bool {
    let own =
        if config.host.real_time_clock { TimestampFormat::REAL_TIME } else { TimestampFormat::FREE_RUNNING };
    format == own || format == TimestampFormat::DEFAULT
}

pub(crate) struct Platform {
    pub(crate) bus: Box<dyn Bus>,
    pub(crate) bus_counters: BusCounters,
    pub(crate) clock: Clock,
    pub(super) history: History,
    clock_khz: u32,
    is_real_time: bool,
    /// The time of day at power-on, since 1970.
    pub(crate) powered_on_at: Duration,
    /// Cached, as the data path asks for the time far more often than it can afford to read a clock.
    now: Duration,
}

impl Platform {
    pub(super) fn new(bus: Box<dyn Bus>, clock: Clock, clock_khz: u32, is_real_time: bool) -> Self {
        let now = clock.now();
        let powered_on_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(now);
        let (bus_counters, history) = Default::default();
        Self { bus, bus_counters, clock, history, clock_khz, is_real_time, powered_on_at, now }
    }

    /// Moves everything out, and leaves a platform without a bus.
    pub(super) fn take(&mut self) -> Self {
        let (bus_counters, history) = Default::default();
        std::mem::replace(self, Self { bus: Box::new(NoBus), bus_counters, history, ..*self })
    }

    /// The time at the last [`read_clock`](Self::read_clock).
    pub(super) fn now(&self) -> Duration {
        self.now
    }

    pub(super) fn read_clock(&mut self) {
        self.now = self.clock.now();
    }

    /// The value of the free-running timer at `time`.
    pub(crate) fn ticks_at(&self, time: Duration) -> u64 {
        let khz = u64::from(self.clock_khz);
        time.as_secs().wrapping_mul(khz * 1000).wrapping_add(u64::from(time.subsec_nanos()) * khz / 1_000_000)
    }

    /// The timestamp of a completion that is written now.
    pub(super) fn timestamp(&self) -> u64 {
        if !self.is_real_time {
            return self.ticks_at(self.now);
        }
        let time = self.powered_on_at.saturating_add(self.now);
        time.as_secs() << u32::BITS | u64::from(time.subsec_nanos())
    }
}
