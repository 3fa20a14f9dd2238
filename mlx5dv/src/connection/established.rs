//! A connection, from its handshake to its end.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

use super::local_qp::FailOnDrop;
use super::parameters::Step;
use super::watcher::Watch;
use super::{Carrier, Connectable, Negotiated, Parameters, rdmacm, tcp};
use crate::deadline::Deadline;
use crate::raw::qp::ErrorTrigger;
use crate::{Error, ErrorKind, Result};

/// How a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// One end has disconnected. Through librdmacm, a peer whose process has died looks the same.
    Disconnected,
    /// The peer's process or host has died, or the adapter was removed.
    Lost,
}

/// What is left of a carrier after the handshake. It is readable when it has news.
pub(super) trait ControlChannel: AsFd + Send + Sync {
    /// Reads the news, without blocking.
    fn read_ending(&self) -> Option<Ending>;
    /// Tells the peer, as far as it still listens.
    fn notify_disconnect(&self);
}

/// The outcome of a handshake.
pub(super) struct Established {
    pub(super) qp_guard: FailOnDrop,
    pub(super) channel: Box<dyn ControlChannel>,
    pub(super) terms: Negotiated,
    pub(super) private_data: Vec<u8>,
}

/// What a connection shares with the thread that watches it.
pub(super) struct State {
    pub(super) channel: Box<dyn ControlChannel>,
    error_trigger: ErrorTrigger,
    ending: Mutex<Option<Ending>>,
    /// Readable once it has ended.
    signal: OwnedFd,
}

impl State {
    pub(super) fn end(&self, how: Ending) {
        // Held throughout, so that whoever sees a flush, or the ending, sees the other too.
        let mut ending = self.ending.lock().unwrap_or_else(PoisonError::into_inner);
        if ending.is_none() {
            *ending = Some(how);
            self.error_trigger.fail_qp();
            self.channel.notify_disconnect();
            // Only a count that is at its limit refuses.
            let _ = rustix::io::write(&self.signal, &1u64.to_ne_bytes());
        }
    }
}

/// Keeps a queue pair connected to its peer. Dropping it disconnects.
///
/// When the peer disconnects or dies, a thread of the library moves the queue pair to the error state, so that
/// all its requests complete as flushed, and makes this value's descriptor readable.
pub struct Connection {
    // Declared first, so that the line is no longer watched when it is closed.
    _watch: Watch,
    state: Arc<State>,
    peer: SocketAddr,
    terms: Negotiated,
    private_data: Vec<u8>,
}

impl Connection {
    /// Connects `qp` to whoever listens at `address`.
    ///
    /// After a refusal `qp` is as it was, and can try again. After another failure it may be in the error state.
    /// As an [`io::Error`](std::io::Error), the kind is `ConnectionRefused`, `TimedOut` or `ConnectionReset`.
    pub fn connect(
        carrier: Carrier,
        address: SocketAddr,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Self> {
        carrier.check(Step::Connect, parameters.private_data)?;
        let established = match carrier {
            Carrier::Tcp => tcp::connect(address, qp.local_qp(), parameters),
            Carrier::RdmaCm => rdmacm::connect(address, qp.local_qp(), parameters),
        };
        Self::new(established?, address)
    }

    pub(super) fn new(established: Established, peer: SocketAddr) -> Result<Self> {
        let Established { qp_guard, channel, terms, private_data } = established;
        let signal = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|errno| Error::io("make a connection's descriptor", &errno.into()))?;
        let state =
            Arc::new(State { channel, error_trigger: qp_guard.disarm(), ending: Mutex::default(), signal });
        let watch = Watch::new(&state).inspect_err(|_| state.end(Ending::Lost))?;
        Ok(Self { _watch: watch, state, peer, terms, private_data })
    }

    /// The peer's address on the carrier.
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
        *self.state.ending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error of the kind [`ConnectionReset`](ErrorKind::ConnectionReset) if it has ended: the cause to report
    /// when requests are flushed.
    pub fn check(&self) -> Result<()> {
        let how = match self.ending() {
            None => return Ok(()),
            Some(Ending::Disconnected) => "has disconnected",
            Some(Ending::Lost) => "has died, or can no longer be reached",
        };
        Err(Error::new(ErrorKind::ConnectionReset, format!("the peer at {} {how}", self.peer)))
    }

    /// Sleeps until it ends; `None` if the time runs out.
    pub fn wait_for_ending(&self, timeout: Duration) -> Result<Option<Ending>> {
        Deadline::after(timeout).readable(self).map(|_| self.ending())
    }

    /// Moves the queue pair to the error state and tells the peer, as dropping does. Requests that have not
    /// completed are flushed, on both ends.
    pub fn disconnect(self) {}
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.state.signal.as_fd()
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
