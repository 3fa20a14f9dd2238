//! Awaits a descriptor of an adapter, and fails if the adapter dies meanwhile.

use std::future::poll_fn;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::Poll;

use ::tokio::io::unix::AsyncFd;
use ::tokio::task::coop;

use super::descriptor::{cannot_await, cannot_register, register, timer};
use crate::device::Device;
use crate::error::Result;
use crate::watchdog;

#[derive(Debug)]
pub(super) struct Readiness {
    descriptor: AsyncFd<OwnedFd>,
    timer: AsyncFd<OwnedFd>,
    device: Device,
    /// Whether anything has come since the timer last ran out.
    has_heard: bool,
}

impl Readiness {
    pub(super) fn new(device: Device, descriptor: BorrowedFd<'_>) -> Result<Self> {
        let descriptor = descriptor.try_clone_to_owned().and_then(register).map_err(cannot_register)?;
        Ok(Self {
            descriptor,
            timer: timer(watchdog::PERIOD).map_err(cannot_register)?,
            device,
            has_heard: false,
        })
    }

    /// Calls `look`, which empties the descriptor unless it finds something, until it does.
    pub(super) async fn until<T>(&mut self, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // A queue that is never empty must not keep other tasks from running.
        coop::consume_budget().await;
        loop {
            if let Some(found) = look()? {
                self.has_heard = true;
                return Ok(found);
            }
            let is_timer = self.wake_up().await.map_err(cannot_await)?;
            if is_timer && !std::mem::take(&mut self.has_heard) {
                watchdog::check(&self.device)?;
            }
        }
    }

    /// Waits for the descriptor or the timer, and says whether it was the timer.
    async fn wake_up(&self) -> io::Result<bool> {
        let (mut ready, is_timer) = poll_fn(|context| match self.descriptor.poll_read_ready(context) {
            Poll::Pending => self.timer.poll_read_ready(context).map_ok(|ready| (ready, true)),
            ready => ready.map_ok(|ready| (ready, false)),
        })
        .await?;
        // Cleared before the next look, so that whatever comes after that look sets it again.
        ready.clear_ready();
        Ok(is_timer && rustix::io::read(&self.timer, &mut [0; size_of::<u64>()]).is_ok())
    }
}
