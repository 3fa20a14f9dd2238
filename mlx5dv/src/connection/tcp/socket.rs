//! The socket of a connection: opening it, its options, and its use after the handshake.

use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

use crate::connection::executor::Executor;
use crate::connection::handshake::Handshake;
use crate::connection::state::{ControlChannel, Ending};
use crate::deadline::Interest;
use crate::error::{Error, Result};

/// The only byte that follows the handshake. A peer that closes its socket without it has died.
const DISCONNECT: [u8; 1] = *b".";

/// A host that dies closes no socket, so keepalive has to detect it. This is both the idle time before the first
/// probe and the time between probes.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 4;

/// A non-blocking TCP socket of the family of `address`.
pub(super) fn open(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(family, SocketType::STREAM, flags, None)?)
}

/// Sets the options of a connected socket.
pub(super) fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}

/// Opens a TCP connection to the handshake's peer.
pub(super) async fn connect(handshake: &Handshake<impl Executor>) -> Result<TcpStream> {
    if handshake.time_left().is_zero() {
        return Err(handshake.timed_out());
    }
    let peer = handshake.peer;
    let failure = |error: io::Error| Error::io(format_args!("connect to {peer}"), &error);
    let stream = TcpStream::from(open(peer).map_err(failure)?);
    match rustix::net::connect(&stream, &peer) {
        Ok(()) => {}
        Err(Errno::INPROGRESS) => handshake.wait(stream.as_fd(), Interest::Writable).await?,
        Err(errno) => return Err(failure(errno.into())),
    }
    if let Some(error) = stream.take_error().map_err(failure)? {
        return Err(failure(error));
    }
    configure(&stream).map_err(failure)?;
    Ok(stream)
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
