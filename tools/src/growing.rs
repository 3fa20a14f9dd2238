//! A log that may still be growing, such as a pipe from `dmesg -w`.

use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use crate::watch::{GLANCE, Interrupt};

/// A burst of flushes has no gap this long.
const PAUSE: Duration = Duration::from_millis(500);
/// The decoder cannot pause while it looks for a byte-order mark.
const LONGEST_MARK: usize = 3;

/// Reading fails at Ctrl-C, so that half a line is not taken for a whole one.
pub(crate) struct Growing {
    file: File,
    interrupt: Interrupt,
    reports_pauses: bool,
    bytes_read: usize,
}

impl Growing {
    /// With `reports_pauses`, reading gives `WouldBlock` whenever nothing has come for a while.
    pub(crate) fn new(file: File, interrupt: Interrupt, reports_pauses: bool) -> Self {
        Self { file, interrupt, reports_pauses, bytes_read: 0 }
    }
}

impl Read for Growing {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let (started, glance) = (Instant::now(), GLANCE.try_into().map_err(io::Error::other)?);
        while !self.interrupt.is_asked() {
            match poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&glance)) {
                Ok(1..) => return self.file.read(into).inspect(|len| self.bytes_read += len),
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            if self.reports_pauses && self.bytes_read >= LONGEST_MARK && started.elapsed() >= PAUSE {
                return Err(io::ErrorKind::WouldBlock.into());
            }
        }
        Err(io::Error::other("interrupted"))
    }
}
