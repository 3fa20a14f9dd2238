//! The `async` methods of [`Connection`] and [`Incoming`].

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use super::descriptor::{cannot_await, cannot_register, register};
use super::executor::Tokio;
use crate::connection::{Carrier, Connectable, Connection, Ending, Incoming, Parameters};
use crate::deadline::Deadline;
#[cfg(doc)]
use crate::error::ErrorKind;
use crate::error::Result;

impl Connection {
    /// Like [`connect`](Self::connect), on a tokio runtime. It needs the feature `tokio`.
    ///
    /// # Cancel safety
    /// If the future is dropped, `qp` is not connected and can try again. The server's accept fails, if the
    /// request had been sent.
    ///
    /// # Errors
    /// Those of [`connect`](Self::connect): chiefly [`ErrorKind::ConnectionRefused`], [`ErrorKind::TimedOut`],
    /// [`ErrorKind::ConnectionReset`], [`ErrorKind::Protocol`] and [`ErrorKind::InvalidInput`].
    /// [`ErrorKind::System`] if the runtime is shutting down.
    ///
    /// # Panics
    /// Outside a runtime that has I/O enabled, as tokio's own types do.
    #[doc(alias = "rdma_connect")]
    pub async fn connect_async(
        carrier: Carrier,
        address: SocketAddr,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Self> {
        Self::connect_on::<Tokio>(carrier, address, qp, parameters).await
    }

    /// Waits until the connection ends. The queue pair is then in the error state. It needs the feature `tokio`.
    ///
    /// Any number of tasks can wait at once, and dropping the future changes nothing. Each future costs a few
    /// system calls, so pin one outside a busy `select!` loop.
    ///
    /// # Errors
    /// [`ErrorKind::Exhausted`] if the process is out of descriptors or memory, and [`ErrorKind::System`] if the
    /// runtime is shutting down. The connection is not affected.
    ///
    /// # Panics
    /// Outside a runtime that has I/O enabled, as tokio's own types do.
    #[doc(alias = "RDMA_CM_EVENT_DISCONNECTED")]
    pub async fn ended(&self) -> Result<Ending> {
        loop {
            // The descriptor is tested first: `ending` blocks while firmware moves the queue pair to the error state.
            if Deadline::after(Duration::ZERO).readable(self)?
                && let Some(ending) = self.ending()
            {
                return Ok(ending);
            }
            // A duplicate, since a runtime takes each descriptor only once and other tasks may be waiting too.
            let descriptor = self.as_fd().try_clone_to_owned().and_then(register).map_err(cannot_register)?;
            descriptor.readable().await.map_err(cannot_await)?.retain_ready();
        }
    }
}

impl Incoming {
    /// Like [`accept`](Self::accept), on a tokio runtime. It needs the feature `tokio`.
    ///
    /// # Cancel safety
    /// If the future is dropped before the acceptance is sent, the request is rejected and `qp` is not connected.
    /// If it is dropped later, `qp` moves to the error state, and the client's connect fails or its connection ends.
    /// Either way, [drain](crate::RcQp::drain) and [reset](crate::RcQp::reset) `qp` to use it again.
    ///
    /// # Errors
    /// Those of [`accept`](Self::accept): chiefly [`ErrorKind::TimedOut`], [`ErrorKind::ConnectionReset`],
    /// [`ErrorKind::Protocol`] and [`ErrorKind::InvalidInput`]. [`ErrorKind::System`] if the runtime is shutting
    /// down.
    ///
    /// # Panics
    /// Outside a runtime that has I/O enabled, as tokio's own types do.
    #[doc(alias = "rdma_accept")]
    pub async fn accept_async(
        self,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Connection> {
        self.accept_on::<Tokio>(qp, parameters).await
    }
}
