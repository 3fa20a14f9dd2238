//! The page on which Linux tells programs how to turn timestamps into the time of day (`lib/clock.c` of mlx5_core).

use super::context::Context;

/// The bits of the adapter's timer that Linux reads.
const TIMER_MASK: u64 = (1 << 41) - 1;
/// The bits of a nanosecond's fraction.
const SHIFT: u32 = 23;
const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// `mlx5dv_clock_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockInfo {
    /// The time of day at `last_cycles`, in nanoseconds since 1970.
    pub nsec: u64,
    /// A recent value of the timer.
    pub last_cycles: u64,
    /// The fraction that follows `nsec`.
    pub frac: u64,
    /// The nanoseconds of one tick, shifted left by `shift`.
    pub mult: u32,
    /// The bits of a fraction.
    pub shift: u32,
    /// The bits of the timer that count.
    pub mask: u64,
}

impl Context {
    /// `mlx5dv_get_clock_info`.
    pub fn clock_info(&self) -> ClockInfo {
        let device = &self.adapter.lock().device;
        let now = device.platform.clock.now();
        ClockInfo {
            nsec: device.platform.powered_on_at.saturating_add(now).as_nanos() as u64,
            last_cycles: device.platform.ticks_at(now) & TIMER_MASK,
            frac: 0,
            mult: ((NANOSECONDS_PER_MILLISECOND << SHIFT) / u64::from(device.identity.clock_khz)) as u32,
            shift: SHIFT,
            mask: TIMER_MASK,
        }
    }
}
