//! What the handshakes of both carriers share: their time limit, their input and their result.

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use prm_layouts::values::QpType;

use super::executor::Executor;
use super::parameters::Negotiated;
use super::state::ControlChannel;
use crate::deadline::{Deadline, Interest};
use crate::error::{Error, ErrorKind, Result};
use crate::raw::qp::ErrorTrigger;

/// The peer and the deadline of a handshake in progress, which waits through `E`.
pub(super) struct Handshake<E> {
    pub(super) peer: SocketAddr,
    deadline: Deadline,
    timeout: Duration,
    executor: PhantomData<fn() -> E>,
}

impl<E: Executor> Handshake<E> {
    pub(super) fn start(peer: SocketAddr, timeout: Duration) -> Self {
        Self { peer, deadline: Deadline::after(timeout), timeout, executor: PhantomData }
    }

    pub(super) fn time_left(&self) -> Duration {
        self.deadline.left()
    }

    /// Waits until `descriptor` is ready, and fails at the deadline.
    pub(super) async fn wait(&self, descriptor: BorrowedFd<'_>, interest: Interest) -> Result<()> {
        if E::wait(descriptor, interest, self.deadline).await? { Ok(()) } else { Err(self.timed_out()) }
    }

    /// Runs a call that may block for seconds.
    pub(super) async fn run_blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        E::run_blocking(call, self.deadline).await?.ok_or_else(|| self.timed_out())
    }

    pub(super) fn timed_out(&self) -> Error {
        Error::silent(self.peer, self.timeout)
    }

    /// An error that the peer has caused. `what` completes "the peer ...".
    pub(super) fn peer_error(&self, kind: ErrorKind, what: &str) -> Error {
        Error::new(kind, format!("the peer at {} {what}", self.peer))
    }
}

/// A connection request, as a listener has read it.
pub(super) struct RequestInfo {
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) transport: QpType,
    pub(super) private_data: Vec<u8>,
}

/// The result of a successful handshake.
pub(super) struct Established {
    // Declared first, so that the queue pair has stopped before the peer sees the channel close.
    pub(super) qp_guard: FailOnDrop,
    pub(super) channel: Box<dyn ControlChannel>,
    pub(super) terms: Negotiated,
    /// The peer's.
    pub(super) private_data: Vec<u8>,
}

/// Moves a connected queue pair to the error state if the rest of its handshake fails or is cancelled.
pub(super) struct FailOnDrop {
    trigger: ErrorTrigger,
    is_armed: bool,
}

impl FailOnDrop {
    pub(super) fn new(trigger: ErrorTrigger) -> Self {
        Self { trigger, is_armed: true }
    }

    /// Leaves the queue pair connected.
    pub(super) fn disarm(mut self) -> ErrorTrigger {
        self.is_armed = false;
        self.trigger.clone()
    }
}

impl Drop for FailOnDrop {
    fn drop(&mut self) {
        if self.is_armed {
            self.trigger.fail_qp();
        }
    }
}
