//! The clock that stamps completions.

use std::num::NonZeroU32;
use std::time::{Duration, SystemTime};

use prm_layouts::values::{TimestampFormat, TimestampSupport};

use super::Device;
use crate::backend::ClockInfo;
use crate::error::{Error, Result};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
const NANOS_PER_MILLISECOND: u128 = 1_000_000;

/// Turns the timestamps of completions into nanoseconds.
#[doc(alias = "hca_core_clock")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// The rate of a free-running counter; `None` for a real-time clock.
    khz: Option<NonZeroU32>,
}

impl Clock {
    /// Nanoseconds since the counter started or, on a [real-time](Self::is_real_time) clock, since its epoch.
    /// [`Device::time_of_day`] gives the date and time instead.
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

impl ClockInfo {
    /// The nanoseconds since 1970 of a stamp. The page has only the low bits of the counter, so the way to it leads
    /// through `recent`, a whole value from about the page's time.
    fn nanos(self, timestamp: u64, recent: u64) -> u64 {
        let unused_bits = self.mask.leading_zeros();
        let to_recent = (recent.wrapping_sub(self.last_cycles) << unused_bits).cast_signed() >> unused_bits;
        let cycles = i128::from(to_recent) + i128::from(timestamp) - i128::from(recent);
        let nanos =
            i128::from(self.nsec) + ((cycles * i128::from(self.mult) + i128::from(self.frac)) >> self.shift);
        nanos.clamp(0, u64::MAX.into()) as u64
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
    pub fn clock(&self) -> Result<Clock> {
        self.clock_for(self.qp_timestamps())
    }

    /// When a completion of a queue pair was stamped, by the adapter's PTP clock. It makes no system call.
    ///
    /// Linux sets that clock to the host's as it loads the driver; `ptp4l` or `phc2sys` keep it right, and may run it
    /// on TAI. A stamp may be of any age.
    ///
    /// # Errors
    /// As for [`clock`](Self::clock); `System` also if the kernel does not share its clock page, and `Unsupported` if
    /// it does not map a free-running counter, as where the host's pages are above 4 KiB.
    #[doc(alias("mlx5dv_get_clock_info", "mlx5dv_clock_info", "mlx5dv_ts_to_ns"))]
    #[doc(alias = "ibv_wc_read_completion_wallclock_ns")]
    pub fn time_of_day(&self, timestamp: u64) -> Result<SystemTime> {
        self.time_by(self.clock()?, timestamp)
    }

    pub(crate) fn time_by(&self, clock: Clock, timestamp: u64) -> Result<SystemTime> {
        let nanos = if clock.is_real_time() {
            clock.nanos(timestamp)
        } else {
            // Read each time: a copy would miss corrections of the clock, and be wrong once the counter has wrapped.
            let info =
                self.backend().clock_info().map_err(|refusal| refusal.of("read the kernel's clock page"))?;
            let counter = self.backend().read_clock().map_err(|refusal| {
                refusal
                    .of("read the adapter's counter, which Linux maps only with pages of 4 KiB")
                    .with_advice("`Clock::nanos` still gives the time between stamps")
            })?;
            info.nanos(timestamp, counter)
        };
        Ok(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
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

    #[test]
    fn a_stamp_is_placed_on_either_side_of_the_page_across_a_wrap() {
        const WRAP: u64 = 1 << 41;
        // A cycle takes 6.5 ns, and half a nanosecond is left over.
        let page = |last_cycles| ClockInfo {
            nsec: 1 << 60,
            last_cycles,
            frac: 1 << 22,
            mult: 13 << 22,
            shift: 23,
            mask: WRAP - 1,
        };
        assert_eq!(page(WRAP - 1).nanos(5 * WRAP + 2, 5 * WRAP + 2), (1 << 60) + 20);
        assert_eq!(page(1).nanos(5 * WRAP - 2, 5 * WRAP - 2), (1 << 60) - 19);
        // The product of cycles and their length takes more than 64 bits here.
        assert_eq!(page(0).nanos(WRAP, 5 * WRAP + 9), (1 << 60) - 26 * WRAP);
    }
}
