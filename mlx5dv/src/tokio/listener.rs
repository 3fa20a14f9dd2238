//! Awaiting connection requests.

use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use ::tokio::io::unix::AsyncFd;
use ::tokio::task::{coop, yield_now};

use super::descriptor::{cannot_await, cannot_register, register};
use crate::connection::{Incoming, Listener};
use crate::deadline::Deadline;
#[cfg(doc)]
use crate::error::ErrorKind;
use crate::error::Result;

/// A [`Listener`] whose requests can be awaited.
///
/// Spawn a task for each request's [`accept_async`](Incoming::accept_async), so that a slow client holds up no
/// other.
#[derive(Debug)]
#[doc(alias = "rdma_listen")]
pub struct AsyncListener {
    descriptor: AsyncFd<OwnedFd>,
    listener: Listener,
}

impl AsyncListener {
    /// Registers `listener` with the current runtime.
    ///
    /// # Errors
    /// [`ErrorKind::Exhausted`] if the process is out of descriptors or memory, and [`ErrorKind::System`] if the
    /// kernel or the runtime refuses for another reason.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(listener: Listener) -> Result<Self> {
        let descriptor = listener.as_fd().try_clone_to_owned().and_then(register).map_err(cannot_register)?;
        Ok(Self { descriptor, listener })
    }

    /// The next request. Clients that send anything else, or nothing, delay no other and cause no error.
    ///
    /// Dropping the future loses no request.
    ///
    /// # Errors
    /// - [`ErrorKind::Exhausted`] if the process is out of descriptors or memory. The listener stays usable.
    /// - [`ErrorKind::System`] if librdmacm fails, the adapter was removed, or the runtime is shutting down.
    #[doc(alias = "rdma_get_request", alias = "rdma_get_cm_event")]
    pub async fn next(&mut self) -> Result<Incoming> {
        // A steady stream of requests must not keep other tasks from running.
        coop::consume_budget().await;
        loop {
            if let Some(request) = self.listener.try_next()? {
                return Ok(request);
            }
            // One call handles a bounded number of clients. The runtime is edge-triggered, and would not report
            // those that are left.
            if Deadline::after(Duration::ZERO).readable(&self.listener)? {
                yield_now().await;
            } else {
                self.descriptor.readable().await.map_err(cannot_await)?.clear_ready();
            }
        }
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.local_addr()
    }

    /// Takes the listener back, with the requests that it has not yet returned.
    pub fn into_inner(self) -> Listener {
        self.listener
    }
}
