//! The adapter's clock.

use std::time::{Duration, Instant};

/// Time since power-on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Clock {
    Real(Instant),
    /// Moves only when told to, which makes timeouts repeatable.
    Manual(Duration),
}

impl Clock {
    pub(crate) fn real() -> Self {
        Self::Real(Instant::now())
    }

    pub(crate) fn now(&self) -> Duration {
        match self {
            Self::Real(start) => start.elapsed(),
            Self::Manual(now) => *now,
        }
    }

    /// Sleeps, or moves a manual clock on.
    pub(crate) fn wait(&mut self, time: Duration) {
        match self {
            Self::Real(_) => std::thread::sleep(time),
            Self::Manual(_) => self.advance(time),
        }
    }

    pub(crate) fn advance(&mut self, by: Duration) {
        if let Self::Manual(now) = self {
            *now = now.saturating_add(by);
        }
    }
}
