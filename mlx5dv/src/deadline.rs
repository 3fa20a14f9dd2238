//! Sleeping on a descriptor, for a limited time.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Error, Result};

/// What to wait for on a descriptor.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Interest {
    Readable,
    Writable,
}

/// When a wait ends. A timeout too long for the clock means no deadline.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Option<Instant>);

impl Deadline {
    pub(crate) fn after(timeout: Duration) -> Self {
        Self(Instant::now().checked_add(timeout))
    }

    pub(crate) fn left(self) -> Duration {
        self.0.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    pub(crate) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// Sleeps until `descriptor` is readable, as [`ready`](Self::ready) does.
    pub(crate) fn readable(self, descriptor: impl AsFd) -> Result<bool> {
        self.ready(descriptor, Interest::Readable)
    }

    /// Sleeps until `descriptor` is ready or has failed. Returns `false` if the deadline passes first. Signals do
    /// not end the wait.
    pub(crate) fn ready(self, descriptor: impl AsFd, interest: Interest) -> Result<bool> {
        const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);
        let flags = match interest {
            Interest::Readable => PollFlags::IN,
            Interest::Writable => PollFlags::OUT,
        };
        loop {
            let timeout = Timespec::try_from(self.left().min(LONGEST_SLEEP)).unwrap_or_default();
            match poll(&mut [PollFd::new(&descriptor, flags)], Some(&timeout)) {
                Ok(1..) => return Ok(true),
                Ok(0) | Err(rustix::io::Errno::INTR) if self.has_passed() => return Ok(false),
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(Error::io("wait on a descriptor", &errno.into())),
            }
        }
    }
}
