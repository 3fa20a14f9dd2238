//! Waiting for requests to connect, and answering them.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use prm_layouts::values::QpType;

use super::established::Connection;
use super::executor::{Blocking, Executor};
use super::handshake::{Handshake, RequestInfo};
use super::local_qp::Connectable;
use super::parameters::{Carrier, Parameters, Step};
use super::{rdmacm, tcp};
use crate::deadline::Deadline;
#[cfg(doc)]
use crate::error::ErrorKind;
use crate::error::{Error, Result};

enum Socket {
    Tcp(tcp::Listener),
    RdmaCm(rdmacm::Listener),
}

/// Receives connection requests, as `rdma_listen` does. Its descriptor is readable when [`try_next`](Self::try_next) has work to do.
pub struct Listener {
    socket: Socket,
    address: SocketAddr,
}

impl Listener {
    /// Listens at `address`, and nowhere else. Port 0 takes a free one.
    ///
    /// # Errors
    /// - [`ErrorKind::System`] if the address is in use, is not local or, with librdmacm, is not an RDMA adapter's.
    /// - [`ErrorKind::PermissionDenied`] for a privileged port, or without access to the connection manager.
    /// - [`ErrorKind::MissingLibrary`] without librdmacm.
    /// - [`ErrorKind::Exhausted`] if the process is out of descriptors or memory.
    #[doc(alias = "rdma_listen", alias = "rdma_bind_addr")]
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
    #[doc(alias = "rdma_get_src_port")]
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The next request, if one has fully arrived. Clients that send anything else, or nothing, are dropped
    /// without an error.
    ///
    /// # Errors
    /// - [`ErrorKind::Exhausted`] if the process is out of descriptors or memory. The listener stays usable.
    /// - [`ErrorKind::System`] if librdmacm fails, or the adapter that it listens on was removed.
    #[doc(alias = "rdma_get_cm_event")]
    pub fn try_next(&mut self) -> Result<Option<Incoming>> {
        Ok(match &mut self.socket {
            Socket::Tcp(listener) => {
                listener.try_next()?.map(|(it, info)| Incoming { responder: Responder::Tcp(it), info })
            }
            Socket::RdmaCm(listener) => {
                listener.try_next()?.map(|(it, info)| Incoming { responder: Responder::RdmaCm(it), info })
            }
        })
    }

    /// Sleeps until the next request; `None` if the time runs out.
    ///
    /// # Errors
    /// [`ErrorKind::Exhausted`] or [`ErrorKind::System`], as for [`try_next`](Self::try_next).
    #[doc(alias = "rdma_get_request")]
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

enum Responder {
    Tcp(tcp::Responder),
    RdmaCm(rdmacm::Responder),
}

/// A connection request, like `RDMA_CM_EVENT_CONNECT_REQUEST`. Dropping it rejects it.
#[doc(alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
pub struct Incoming {
    responder: Responder,
    info: RequestInfo,
}

impl Incoming {
    /// Where it came from.
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer_addr(&self) -> SocketAddr {
        self.info.peer
    }

    /// Where it arrived. With librdmacm, the queue pair must be of the adapter that
    /// [owns](crate::Device::owning) this address.
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_addr(&self) -> SocketAddr {
        self.info.local
    }

    /// The transport of the peer's queue pair, RC or UC, which this end's must have too.
    #[doc(alias = "qp_type")]
    pub fn transport(&self) -> QpType {
        self.info.transport
    }

    /// What the peer sent with it.
    pub fn private_data(&self) -> &[u8] {
        &self.info.private_data
    }

    fn carrier(&self) -> Carrier {
        if let Responder::Tcp(_) = self.responder { Carrier::Tcp } else { Carrier::RdmaCm }
    }

    /// Accepts it, as `rdma_accept` does: connects `qp` to the peer's, and waits until that is ready too. The peer
    /// may send before this returns, so post receives first.
    ///
    /// After a failure, which rejects the request, `qp` may be in the error state.
    ///
    /// # Errors
    /// - [`ErrorKind::TimedOut`] if the [timeout](Parameters::timeout) passes, or the peer's address gets no answer.
    /// - [`ErrorKind::ConnectionReset`] or [`ErrorKind::ConnectionRefused`] if the client gives up or dies.
    /// - [`ErrorKind::Protocol`] if it sends something unexpected.
    /// - [`ErrorKind::InvalidInput`] if `qp` is not in RESET or INIT, the private data is too long, an option is out
    ///   of range, or the request needs a transport, adapter, MTU or partition that `qp` cannot use.
    /// - [`ErrorKind::NotFound`] if the port has no GID of the client's IP family.
    /// - [`ErrorKind::System`], [`ErrorKind::Exhausted`] or [`ErrorKind::Command`] if the kernel or the firmware
    ///   refuses a step.
    #[doc(alias = "rdma_accept")]
    pub fn accept(self, qp: &mut impl Connectable, parameters: &Parameters<'_>) -> Result<Connection> {
        Blocking::run(self.accept_on::<Blocking>(qp, parameters))
    }

    /// [`accept`](Self::accept), waiting through `E`.
    pub(crate) async fn accept_on<E: Executor>(
        self,
        qp: &mut impl Connectable,
        parameters: &Parameters<'_>,
    ) -> Result<Connection> {
        self.carrier().check_private_data(Step::Accept, parameters.private_data)?;
        let local = qp.local_qp()?;
        let (own, RequestInfo { peer, transport, .. }) = (local.qp.service(), &self.info);
        if own != *transport {
            let message =
                format!("the peer at {peer} asks for {transport}, and this queue pair is of type {own}");
            return Err(Error::invalid(message).with_advice("choose it by `Incoming::transport`"));
        }
        let handshake = Handshake::<E>::start(self.info.peer, parameters.timeout);
        let established = match self.responder {
            Responder::Tcp(responder) => responder.accept(&handshake, local, parameters).await?,
            Responder::RdmaCm(responder) => responder.accept(&handshake, local, parameters).await?,
        };
        Connection::new(established, self.info.peer)
    }

    /// Rejects it, as `rdma_reject` does, without blocking. The peer finds `private_data` in its
    /// [error](crate::Error::rejection): up to 1024 bytes over TCP, and 148 through librdmacm.
    ///
    /// # Errors
    /// - [`ErrorKind::InvalidInput`] if `private_data` is too long. The request is then rejected without it.
    /// - [`ErrorKind::ConnectionReset`] over TCP, or [`ErrorKind::System`] through librdmacm, if the client has gone.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.carrier().check_private_data(Step::Reject, private_data)?;
        match self.responder {
            Responder::Tcp(responder) => responder.reject(self.info.peer, private_data),
            Responder::RdmaCm(responder) => responder.reject(self.info.peer, private_data),
        }
    }
}

impl fmt::Debug for Incoming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("peer", &self.info.peer)
            .field("carrier", &self.carrier())
            .finish_non_exhaustive()
    }
}
