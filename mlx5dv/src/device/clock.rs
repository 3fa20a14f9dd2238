//! The clock that stamps completions.

use std::num::NonZeroU32;

use prm_layouts::values::{TimestampFormat, TimestampSupport};

use super::Device;
use crate::error::{Error, Result};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOS_PER_MILLISECOND: u128 = 1_000_000;

/// Turns the timestamps of completions into nanoseconds.
#[doc(alias("mlx5dv_clock_info", "hca_core_clock"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// The rate of a free-running counter; `None` for a real-time clock.
    khz: Option<NonZeroU32>,
}

impl Clock {
    /// Nanoseconds since the counter started or, on a [real-time](Self::is_real_time) clock, since its epoch.
    #[doc(alias = "mlx5dv_ts_to_ns")]
    #[inline]
    pub fn nanos(self, timestamp: u64) -> u64 {
        match self.khz {
            Some(khz) => (u128::from(timestamp) * NANOS_PER_MILLISECOND / u128::from(khz.get())) as u64,
            // Seconds, then nanoseconds.
            None => (timestamp >> u32::BITS) * NANOS_PER_SECOND + u64::from(timestamp as u32),
        }
    }

    /// Whether it tells the time of day. Queues use such a clock only where the adapter has no other.
    pub fn is_real_time(self) -> bool {
        self.khz.is_none()
    }
}

/// The `ts_format` of a queue: free-running wherever that is offered, as the kernel chooses.
pub(crate) fn timestamp_format(support: TimestampSupport) -> TimestampFormat {
    if support == TimestampSupport::REAL_TIME {
        TimestampFormat::DEFAULT
    } else {
        TimestampFormat::FREE_RUNNING
    }
}

impl Device {
    /// The clock of the completions of queue pairs.
    ///
    /// # Errors
    /// `Unsupported` if the adapter reports no frequency for its free-running clock.
    #[doc(alias = "mlx5dv_get_clock_info")]
    pub fn clock(&self) -> Result<Clock> {
        self.clock_for(self.qp_timestamps())
    }

    pub(crate) fn qp_timestamps(&self) -> TimestampSupport {
        self.caps().roce().map_or(TimestampSupport::FREE_RUNNING, |caps| caps.qp_ts_format())
    }

    pub(crate) fn clock_for(&self, support: TimestampSupport) -> Result<Clock> {
        match NonZeroU32::new(self.caps().general().device_frequency_khz()) {
            _ if support == TimestampSupport::REAL_TIME => Ok(Clock { khz: None }),
            None => Err(Error::unsupported(format!(
                "{} has no clock: its device_frequency_khz is 0",
                self.name()
            ))),
            khz => Ok(Clock { khz }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_nanoseconds() {
        let free_running = Clock { khz: NonZeroU32::new(156_250) };
        assert_eq!(free_running.nanos(156_250_000 * 86_400 * 365), NANOS_PER_SECOND * 86_400 * 365);
        assert_eq!(Clock { khz: None }.nanos(3 << 32 | 7), 3_000_000_007);
    }
}
