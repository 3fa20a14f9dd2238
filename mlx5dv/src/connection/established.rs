//! A connection, from its handshake to its end.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::executor::{Blocking, Executor};
use super::handshake::{Established, Handshake};
use super::local_qp::Connectable;
use super::parameters::{Carrier, Negotiated, Parameters, Step};
use super::state::{Ending, State};
use super::watcher::Watch;
use super::{rdmacm, tcp};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};

/// Keeps a queue pair connected to its peer, as a connected `rdma_cm_id` does. Dropping it disconnects.
///
/// When the peer disconnects or dies, a thread of the library moves the queue pair to the error state, so that
/// all its requests complete as flushed, and makes this value's descriptor readable.
#[doc(alias = "rdma_cm_id")]
pub struct Connection {
    // Declared first, so that the control channel is no longer watched when it is closed.
    _watch: Watch,
    state: Arc<State>,
    peer: SocketAddr,
    terms: Negotiated,
    private_data: Vec<u8>,
}

impl Connection {
    /// Connects `qp` to the listener at `address`, as `rdma_connect` does after resolving address and route.
    ///
    /// After a refusal `qp` is as it was, and can try again. After another failure it may be in the error state.
    ///
    /// # Errors
    /// - [`ErrorKind::ConnectionRefused`] if nobody listens, or the server rejects; [`Error::rejection`] has its data.
    /// - [`ErrorKind::TimedOut`] if the [timeout](Parameters::timeout) passes, or the peer's address gets no answer.
    /// - [`ErrorKind::ConnectionReset`] if the server hangs up or dies.
    /// - [`ErrorKind::Protocol`] if it speaks another protocol or version.
    /// - [`ErrorKind::InvalidInput`] if `qp` is not an RC or UC queue pair in RESET or INIT, the private data is too
    ///   long, an option is out of range, or librdmacm chooses an adapter, MTU or partition that `qp` cannot use.
    /// - [`ErrorKind::MissingLibrary`] without librdmacm, and [`ErrorKind::Unsupported`] if it is to connect an
    ///   emulator in this process or a UC queue pair.
    /// - [`ErrorKind::System`], [`ErrorKind::PermissionDenied`], [`ErrorKind::Exhausted`] or [`ErrorKind::Command`]
    ///   if the kernel or the firmware refuses a step.
    #[doc(alias = "rdma_connect", alias = "rdma_resolve_addr", alias = "rdma_resolve_route")]
    #[doc(alias = "rdma_establish")]
    pub fn connect(
        carrier: Carrier,
        address: SocketAddr,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Self> {
        Blocking::run(Self::connect_on::<Blocking>(carrier, address, qp, parameters))
    }

    /// [`connect`](Self::connect), waiting through `E`.
    pub(crate) async fn connect_on<E: Executor>(
        carrier: Carrier,
        address: SocketAddr,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Self> {
        carrier.check_private_data(Step::Connect, parameters.private_data)?;
        let handshake = Handshake::<E>::start(address, parameters.timeout);
        let established = match carrier {
            Carrier::Tcp => tcp::connect(&handshake, qp.local_qp()?, parameters).await?,
            Carrier::RdmaCm => rdmacm::connect(&handshake, qp.local_qp()?, parameters).await?,
        };
        Self::new(established, address)
    }

    pub(super) fn new(established: Established, peer: SocketAddr) -> Result<Self> {
        let ended = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| Error::io("make a connection's descriptor", &errno.into()))?;
        let Established { qp_guard, channel, terms, private_data } = established;
        let state = Arc::new(State::new(channel, qp_guard.disarm(), ended));
        let watch = Watch::new(&state).inspect_err(|_| state.end(Ending::Lost))?;
        Ok(Self { _watch: watch, state, peer, terms, private_data })
    }

    /// The peer's address on the carrier.
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// What the peer sent with its request or its acceptance.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// What both ends have agreed on.
    pub fn negotiated(&self) -> Negotiated {
        self.terms
    }

    /// How it has ended, if it has. The queue pair is then in the error state.
    pub fn ending(&self) -> Option<Ending> {
        self.state.ending()
    }

    /// Fails if it has ended, with the cause to report when requests are flushed.
    ///
    /// # Errors
    /// [`ErrorKind::ConnectionReset`] if the peer has disconnected or died.
    pub fn check(&self) -> Result<()> {
        let how = match self.ending() {
            None => return Ok(()),
            Some(Ending::Disconnected) => "has disconnected",
            Some(Ending::Lost) => "has died, or can no longer be reached",
        };
        Err(Error::new(ErrorKind::ConnectionReset, format!("the peer at {} {how}", self.peer)))
    }

    /// Sleeps until it ends; `None` if the time runs out.
    ///
    /// # Errors
    /// [`ErrorKind::System`] or [`ErrorKind::Exhausted`] if the kernel refuses the wait.
    pub fn wait_for_ending(&self, timeout: Duration) -> Result<Option<Ending>> {
        Deadline::after(timeout).readable(self).map(|_| self.ending())
    }

    /// Moves the queue pair to the error state and tells the peer, as dropping does. Requests that have not
    /// completed are flushed, on both ends.
    #[doc(alias = "rdma_disconnect", alias = "rdma_destroy_id")]
    pub fn disconnect(self) {}
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.state.ended_fd()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.state.end(Ending::Disconnected);
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Connection");
        fields.field("peer", &self.peer).field("negotiated", &self.terms).field("ending", &self.ending());
        fields.finish_non_exhaustive()
    }
}
