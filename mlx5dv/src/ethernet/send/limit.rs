//! Keeps a send queue's frames within the port's MTU. The adapter drops longer ones with no error.

use std::time::{Duration, Instant};

use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};
use crate::ethernet::mtu::ALWAYS_CARRIED;
use crate::raw::PostError;

/// No event tells of a new MTU, and asking takes a firmware command, which is too slow for every frame or batch.
const QUERY_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(super) struct FrameLimit {
    device: Device,
    limit: usize,
    queried: Instant,
    /// The longest frame that has been let through since then.
    longest: usize,
    /// That length, if the limit was then found to be below it, and this has not been reported.
    overlong: Option<usize>,
}

impl FrameLimit {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let limit = device.max_frame_len()?;
        Ok(Self { device: device.clone(), limit, queried: Instant::now(), longest: 0, overlong: None })
    }

    #[inline(always)]
    pub(super) fn check(&mut self, len: usize) -> Result<(), PostError> {
        if len > self.longest { self.check_longer(len) } else { Ok(()) }
    }

    /// No frame up to this length needs a [`check`](Self::check).
    #[inline(always)]
    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    #[cold]
    fn check_longer(&mut self, len: usize) -> Result<(), PostError> {
        if len > self.limit {
            // The MTU may have grown. If the adapter does not say, the frame is refused all the same.
            let _ = self.refresh();
        }
        if len > self.limit {
            let bytes = u32::try_from(len).unwrap_or(u32::MAX);
            return Err(PostError::FrameTooLong { bytes, limit: self.limit as u32 });
        }
        self.longest = len;
        Ok(())
    }

    fn refresh(&mut self) -> Result<()> {
        if self.queried.elapsed() >= QUERY_INTERVAL {
            self.queried = Instant::now();
            self.limit = self.device.max_frame_len()?;
            let longest = std::mem::take(&mut self.longest);
            self.overlong = self.overlong.or((longest > self.limit).then_some(longest));
        }
        Ok(())
    }

    /// Fails once if the MTU has fallen below frames that were let through.
    #[inline]
    pub(super) fn check_sent(&mut self) -> Result<()> {
        // An idle queue, or one of short frames, does not even read the clock.
        if self.longest <= ALWAYS_CARRIED && self.overlong.is_none() {
            Ok(())
        } else {
            self.check_long_sent()
        }
    }

    fn check_long_sent(&mut self) -> Result<()> {
        self.refresh()?;
        let Some(len) = self.overlong.take() else { return Ok(()) };
        let message = format!(
            "the port's MTU was lowered while frames of up to {len} bytes were sent, so some may have been dropped: \
             it now allows {}",
            self.limit
        );
        Err(Error::new(ErrorKind::Completion, message))
    }
}
