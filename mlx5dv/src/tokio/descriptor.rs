//! Descriptors and timers on tokio's I/O driver. Timers are timerfds, as the time driver may be off.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use ::tokio::io::Interest;
use ::tokio::io::unix::AsyncFd;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::error::Error;

/// Registers `descriptor` with the current runtime, for reading.
pub(super) fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the registration owns the descriptor, so nothing else can close or replace it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE)? })
}

/// A timer that becomes readable after each `period`.
pub(super) fn timer(period: Duration) -> io::Result<AsyncFd<OwnedFd>> {
    // A period of zero would disarm the timer, and the longest do not fit a timespec.
    const LONGEST: Duration = Duration::from_secs(i32::MAX as u64);
    let period = period.clamp(Duration::from_nanos(1), LONGEST).try_into().map_err(io::Error::other)?;
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    timerfd_settime(
        &timer,
        TimerfdTimerFlags::empty(),
        &Itimerspec { it_interval: period, it_value: period },
    )?;
    register(timer)
}

pub(super) fn cannot_register(error: io::Error) -> Error {
    Error::io("register a descriptor with tokio", &error)
}

pub(super) fn cannot_await(error: io::Error) -> Error {
    Error::io("await a descriptor", &error)
}
