//! How a handshake waits. Each handshake is one `async fn`, generic over an [`Executor`], which serves both the
//! blocking calls and those of the `tokio` module.

use std::os::fd::BorrowedFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::deadline::{Deadline, Interest};
use crate::error::Result;

/// The two ways in which a handshake can be held up.
pub(crate) trait Executor {
    /// Waits until `descriptor` is ready or has failed. Returns `false` if `deadline` passes first.
    fn wait(
        descriptor: BorrowedFd<'_>,
        interest: Interest,
        deadline: Deadline,
    ) -> impl Future<Output = Result<bool>> + Send;

    /// Runs a call that may block for seconds. An executor that runs it on another thread returns `None` if
    /// `deadline` passes first, and lets it finish there.
    fn run_blocking<T: Send + 'static>(
        call: impl FnOnce() -> Result<T> + Send + 'static,
        deadline: Deadline,
    ) -> impl Future<Output = Result<Option<T>>> + Send;
}

/// Blocks the calling thread, so its futures are never pending and need no runtime.
pub(super) struct Blocking;

impl Blocking {
    /// Runs a future that waits only through this executor.
    pub(super) fn run<T>(future: impl Future<Output = T>) -> T {
        match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output,
            Poll::Pending => unreachable!("a blocking handshake awaits nothing that can be pending"),
        }
    }
}

impl Executor for Blocking {
    async fn wait(descriptor: BorrowedFd<'_>, interest: Interest, deadline: Deadline) -> Result<bool> {
        deadline.ready(descriptor, interest)
    }

    async fn run_blocking<T: Send + 'static>(
        call: impl FnOnce() -> Result<T> + Send + 'static,
        _: Deadline,
    ) -> Result<Option<T>> {
        call().map(Some)
    }
}
