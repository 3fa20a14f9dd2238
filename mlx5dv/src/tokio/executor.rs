//! Lets a handshake wait on the current tokio runtime.

use std::future::poll_fn;
use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::task::Poll;

use ::tokio::io::unix::AsyncFd;
use ::tokio::task::{AbortHandle, spawn_blocking};

use super::descriptor::{cannot_await, cannot_register, timer};
use crate::connection::executor::Executor;
use crate::deadline::{Deadline, Interest};
use crate::error::{Error, Result};

pub(super) struct Tokio;

impl Executor for Tokio {
    async fn wait(descriptor: BorrowedFd<'_>, interest: Interest, deadline: Deadline) -> Result<bool> {
        let interest = match interest {
            Interest::Readable => ::tokio::io::Interest::READABLE,
            Interest::Writable => ::tokio::io::Interest::WRITABLE,
        };
        // SAFETY: the descriptor is borrowed, and so stays open, for as long as the registration lives.
        let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, interest) }
            .map_err(|error| cannot_register(error.into()))?;
        let ready = until(deadline, descriptor.ready(interest)).await?;
        Ok(ready.transpose().map_err(cannot_await)?.is_some())
    }

    async fn run_blocking<T: Send + 'static>(
        call: impl FnOnce() -> Result<T> + Send + 'static,
        deadline: Deadline,
    ) -> Result<Option<T>> {
        let task = spawn_blocking(call);
        let _abort = AbortOnDrop(task.abort_handle());
        let Some(joined) = until(deadline, task).await? else { return Ok(None) };
        joined.map_err(|error| Error::io("resolve the peer's address", &error.into()))?.map(Some)
    }
}

/// Keeps a blocking task from starting once nobody waits for it. One that has started runs to its end.
struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Awaits `future`; `None` if `deadline` passes first.
async fn until<T>(deadline: Deadline, future: impl Future<Output = T>) -> Result<Option<T>> {
    let (timer, mut future) = (timer(deadline.left()).map_err(cannot_register)?, pin!(future));
    poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(output) => Poll::Ready(Ok(Some(output))),
        Poll::Pending => timer.poll_read_ready(context).map_ok(|_| None).map_err(cannot_await),
    })
    .await
}
