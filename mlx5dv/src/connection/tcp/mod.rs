//! The handshake over TCP: a request, an acceptance or a rejection, and the client's word that it is ready. The
//! socket then stays open, so that each end learns when the other goes.

mod listener;
mod message;

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::{SendFlags, sockopt};

pub(super) use self::listener::Listener;
pub(super) use self::message::MAX_PRIVATE_DATA;
use self::message::{Message, Offer, ReadError, Reader};
use super::established::{ControlChannel, Established};
use super::local_qp::LocalQp;
use super::{Ending, Parameters};
use crate::deadline::Deadline;
use crate::{Error, ErrorKind, GidKind, GidSelector, Result};

/// The one byte that follows the handshake: an end that closes without it has died.
const DISCONNECT: [u8; 1] = *b".";

/// A host that has died closes nothing. It is given up after this much silence and then so many probes, one for
/// each further stretch.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 4;

fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

impl ControlChannel for TcpStream {
    fn read_ending(&self) -> Option<Ending> {
        let mut byte = [0];
        match (&mut &*self).read(&mut byte) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            Ok(1) if byte == DISCONNECT => Some(Ending::Disconnected),
            _ => Some(Ending::Lost),
        }
    }

    fn notify_disconnect(&self) {
        // Either fails only if the peer has gone already.
        let _ = (rustix::net::send(self, &DISCONNECT, SendFlags::NOSIGNAL), self.shutdown(Shutdown::Write));
    }
}

/// A handshake under way.
struct Exchange<'a> {
    stream: &'a TcpStream,
    peer: SocketAddr,
    deadline: Deadline,
    timeout: Duration,
}

impl Exchange<'_> {
    fn send(&self, message: &Message) -> Result<()> {
        message.send(self.stream).map_err(|error| self.broken(ReadError::Io(error)))
    }

    /// The next message, unless it is a rejection.
    fn receive(&self) -> Result<Message> {
        let mut reader = Reader::default();
        loop {
            match reader.read(self.stream).map_err(|broken| self.broken(broken))? {
                Some(Message::Reject(data)) => return Err(Error::rejected(self.peer, data)),
                Some(message) => return Ok(message),
                None if self.deadline.readable(self.stream)? => {}
                None => return Err(Error::silent(self.peer, self.timeout)),
            }
        }
    }

    fn broken(&self, broken: ReadError) -> Error {
        let (kind, what) = match broken {
            ReadError::Closed => (ErrorKind::ConnectionReset, "hung up during the handshake".into()),
            ReadError::Io(error) => (ErrorKind::ConnectionReset, format!("broke off the handshake: {error}")),
            ReadError::Malformed => (ErrorKind::Protocol, "does not speak this library's handshake".into()),
            ReadError::Version(theirs) => {
                let ours = message::VERSION;
                (
                    ErrorKind::Protocol,
                    format!("speaks version {theirs} of the handshake, and this end {ours}"),
                )
            }
        };
        Error::new(kind, format!("the peer at {} {what}", self.peer))
    }
}

pub(super) fn connect(
    peer: SocketAddr,
    mut local: LocalQp<'_>,
    parameters: &Parameters<'_>,
) -> Result<Established> {
    let Parameters { options, private_data, timeout, .. } = *parameters;
    let (terms, deadline) = (local.limits(&options)?, Deadline::after(timeout));
    let stream =
        TcpStream::connect_timeout(&peer, timeout).and_then(|stream| configure(&stream).map(|()| stream));
    let stream = stream.map_err(|error| match error.kind() {
        io::ErrorKind::TimedOut | io::ErrorKind::InvalidInput if deadline.has_passed() => {
            Error::silent(peer, timeout)
        }
        _ => Error::io(format_args!("connect to {peer}"), &error),
    })?;
    let exchange = Exchange { stream: &stream, peer, deadline, timeout };
    exchange.send(&Message::Request(Offer::new(local.qp.endpoint(), terms, private_data)))?;
    let Message::Accept(offer) = exchange.receive()? else {
        return Err(exchange.broken(ReadError::Malformed));
    };
    let terms = offer.limit(terms);
    let qp_guard = local.connect(&offer.endpoint, &options, terms)?;
    exchange.send(&Message::Ready)?;
    Ok(Established { qp_guard, channel: Box::new(stream), terms, private_data: offer.private_data })
}

/// A client that has sent its request, and is owed an answer.
pub(super) struct Responder {
    /// Until it has been answered.
    stream: Option<TcpStream>,
    offer: Offer,
}

impl Responder {
    fn answer(&mut self, peer: SocketAddr, message: &Message) -> Result<TcpStream> {
        let stream = self.stream.take().ok_or_else(|| io::ErrorKind::NotConnected.into());
        stream.and_then(|stream| message.send(&stream).map(|()| stream)).map_err(|error| {
            Error::io(format_args!("answer {peer}"), &error).with_kind(ErrorKind::ConnectionReset)
        })
    }

    pub(super) fn accept(
        mut self,
        peer: SocketAddr,
        mut local: LocalQp<'_>,
        parameters: &Parameters<'_>,
    ) -> Result<Established> {
        let Parameters { options, private_data, timeout, .. } = *parameters;
        let (terms, deadline) = (self.offer.limit(local.limits(&options)?), Deadline::after(timeout));
        let own = &local.qp.local_address().gid;
        // The client has chosen the family of both addresses.
        if let Some(theirs) = self.offer.endpoint.gid.map(|gid| gid.ip())
            && own.kind == GidKind::RoceV2
            && own.gid.ip().is_ipv4() != theirs.is_ipv4()
        {
            local.qp.send_from(if theirs.is_ipv4() { GidSelector::Ipv4 } else { GidSelector::Ipv6 })?;
        }
        let qp_guard = local.connect(&self.offer.endpoint, &options, terms)?;
        let stream =
            self.answer(peer, &Message::Accept(Offer::new(local.qp.endpoint(), terms, private_data)))?;
        let exchange = Exchange { stream: &stream, peer, deadline, timeout };
        if exchange.receive()? != Message::Ready {
            return Err(exchange.broken(ReadError::Malformed));
        }
        Ok(Established { qp_guard, channel: Box::new(stream), terms, private_data: Vec::new() })
    }

    pub(super) fn reject(mut self, peer: SocketAddr, private_data: &[u8]) -> Result<()> {
        self.answer(peer, &Message::Reject(private_data.into())).map(drop)
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        // If this fails, the client has gone and is owed nothing.
        let _ = self.stream.as_ref().map(|stream| Message::Reject(Vec::new()).send(stream));
    }
}
