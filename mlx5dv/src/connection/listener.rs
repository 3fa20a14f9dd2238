//! Waiting for requests to connect, and answering them.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::parameters::Step;
use super::{Carrier, Connectable, Connection, Parameters, rdmacm, tcp};
use crate::Result;
use crate::deadline::Deadline;

enum Socket {
    Tcp(tcp::Listener),
    RdmaCm(rdmacm::Listener),
}

/// Takes requests to connect. Its descriptor is readable when [`try_next`](Self::try_next) has work to do.
pub struct Listener {
    socket: Socket,
    address: SocketAddr,
}

impl Listener {
    /// Listens at `address`, and nowhere else. Port 0 takes a free one.
    pub fn bind(carrier: Carrier, address: SocketAddr) -> Result<Self> {
        let (socket, address) = match carrier {
            Carrier::Tcp => tcp::Listener::bind(address).map(|(it, address)| (Socket::Tcp(it), address)),
            Carrier::RdmaCm => {
                rdmacm::Listener::bind(address).map(|(it, address)| (Socket::RdmaCm(it), address))
            }
        }?;
        Ok(Self { socket, address })
    }

    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The next request, if a whole one has come. Callers who send junk, or nothing, are dropped in silence.
    pub fn try_next(&mut self) -> Result<Option<Incoming>> {
        match &mut self.socket {
            Socket::Tcp(listener) => listener.try_next(),
            Socket::RdmaCm(listener) => listener.try_next(),
        }
    }

    /// Sleeps until the next request; `None` if the time runs out.
    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Incoming>> {
        let deadline = Deadline::after(timeout);
        loop {
            let request = self.try_next()?;
            if request.is_some() || deadline.has_passed() || !deadline.readable(&*self)? {
                return Ok(request);
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.socket {
            Socket::Tcp(listener) => listener.as_fd(),
            Socket::RdmaCm(listener) => listener.as_fd(),
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.address).finish()
    }
}

pub(super) enum Responder {
    Tcp(tcp::Responder),
    RdmaCm(rdmacm::Responder),
}

/// A request to connect. Dropping it rejects it.
pub struct Incoming {
    pub(super) caller: Responder,
    pub(super) local: SocketAddr,
    pub(super) peer: SocketAddr,
    pub(super) private_data: Vec<u8>,
}

impl Incoming {
    /// Where it came from.
    pub fn peer_addr(&self) -> SocketAddr {
        self.peer
    }

    /// Where it arrived. With librdmacm, the queue pair must be of the adapter that
    /// [owns](crate::Device::owning) this address.
    pub fn local_addr(&self) -> SocketAddr {
        self.local
    }

    /// What the peer sent with it.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    fn carrier(&self) -> Carrier {
        if let Responder::Tcp(_) = self.caller { Carrier::Tcp } else { Carrier::RdmaCm }
    }

    /// Connects `qp` to the peer's, and waits until that is ready too. The peer may send before this returns,
    /// so post receives first.
    ///
    /// After a failure, which rejects the request, `qp` may be in the error state.
    pub fn accept(self, qp: &mut impl Connectable, parameters: &Parameters<'_>) -> Result<Connection> {
        self.carrier().check(Step::Accept, parameters.private_data)?;
        let mut established = match self.caller {
            Responder::Tcp(caller) => caller.accept(self.peer, qp.local_qp(), parameters),
            Responder::RdmaCm(caller) => caller.accept(self.peer, qp.local_qp(), parameters),
        }?;
        established.private_data = self.private_data;
        Connection::new(established, self.peer)
    }

    /// Refuses it. The peer finds `private_data` in its [error](crate::Error::rejection): up to 1024 bytes over
    /// TCP, and 148 through librdmacm.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.carrier().check(Step::Reject, private_data)?;
        match self.caller {
            Responder::Tcp(caller) => caller.reject(self.peer, private_data),
            Responder::RdmaCm(caller) => caller.reject(self.peer, private_data),
        }
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("peer", &self.peer)
            .field("carrier", &self.carrier())
            .finish_non_exhaustive()
    }
}
