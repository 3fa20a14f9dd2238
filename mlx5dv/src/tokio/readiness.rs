//! Awaits a descriptor of an adapter, and fails if the adapter dies meanwhile.

use std::future::poll_fn;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ::tokio::io::unix::AsyncFd;
use ::tokio::runtime::Handle;
use ::tokio::task::{JoinHandle, coop};

use super::descriptor::{cannot_await, cannot_register, register, timer};
use crate::device::{Device, watchdog};
use crate::error::{Error, Result};

/// A registered descriptor, with a liveness check of its adapter after each idle period.
#[derive(Debug)]
pub(super) struct Readiness {
    descriptor: AsyncFd<OwnedFd>,
    timer: AsyncFd<OwnedFd>,
    device: Device,
    runtime: Handle,
    /// Whether the adapter has delivered anything since the timer last expired.
    was_active: bool,
    /// The liveness check in progress. It is kept here and not in a future, so that a cancelled wait neither loses
    /// its result nor lets a second one start.
    check: Option<JoinHandle<Result<()>>>,
}

impl Readiness {
    pub(super) fn new(device: Device, descriptor: BorrowedFd<'_>) -> Result<Self> {
        Ok(Self {
            descriptor: descriptor.try_clone_to_owned().and_then(register).map_err(cannot_register)?,
            timer: timer(watchdog::PERIOD).map_err(cannot_register)?,
            device,
            runtime: Handle::current(),
            was_active: false,
            check: None,
        })
    }

    /// Calls `try_take` until it returns a value. When it returns `None`, it must have drained the descriptor.
    pub(super) async fn until<T>(&mut self, mut try_take: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // A queue that is never empty must not keep other tasks from running.
        coop::consume_budget().await;
        loop {
            if let Some(found) = try_take()? {
                self.was_active = true;
                return Ok(found);
            }
            poll_fn(|context| self.poll_wake_up(context)).await?;
        }
    }

    /// Ready when the descriptor is readable, the liveness check has finished, or the timer has expired.
    fn poll_wake_up(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Poll::Ready(readable) = self.descriptor.poll_read_ready(context) {
            // Cleared before the caller drains the descriptor, so that whatever arrives later sets it again.
            readable.map_err(cannot_await)?.clear_ready();
            return Poll::Ready(Ok(()));
        }
        if let Some(check) = &mut self.check {
            let result = ready!(Pin::new(check).poll(context));
            self.check = None;
            return Poll::Ready(result.map_err(|error| Error::io("check the adapter", &error.into()))?);
        }
        ready!(self.timer.poll_read_ready(context)).map_err(cannot_await)?.clear_ready();
        let has_expired = rustix::io::read(&self.timer, &mut [0; size_of::<u64>()]).is_ok();
        if has_expired && !std::mem::take(&mut self.was_active) {
            // The check is a firmware command, which a dying adapter leaves unanswered until the kernel gives up.
            let device = self.device.clone();
            self.check = Some(self.runtime.spawn_blocking(move || watchdog::check(&device)));
        }
        Poll::Ready(Ok(()))
    }
}
