//! Reads the requests of many clients at once, so that none can hold up another.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;
use rustix::net::sockopt;

use super::handshake::Responder;
use super::message::{Message, ReadError, Reader};
use super::socket::{self, configure};
use crate::connection::handshake::RequestInfo;
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};

const BACKLOG: i32 = 1024;
/// The most pending clients. One more takes the place of the oldest.
const MAX_PENDING: usize = 64;
/// How long a client may take to send its request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// A client whose request has not fully arrived.
struct PendingClient {
    stream: TcpStream,
    peer: SocketAddr,
    reader: Reader,
    deadline: Deadline,
}

pub(in crate::connection) struct Listener {
    socket: TcpListener,
    /// Readable when the socket or any pending client is.
    epoll: OwnedFd,
    pending: VecDeque<PendingClient>,
}

impl Listener {
    /// Also returns the bound address, which has the port that was chosen for port 0.
    pub(in crate::connection) fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        let open = || {
            let socket = socket::open(address)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            if address.is_ipv6() {
                // `[::]` would otherwise take IPv4 clients too.
                sockopt::set_ipv6_v6only(&socket, true)?;
            }
            rustix::net::bind(&socket, &address)?;
            rustix::net::listen(&socket, BACKLOG)?;
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let listener = Self { socket: socket.into(), epoll, pending: VecDeque::new() };
            listener.watch(&listener.socket)?;
            listener.socket.local_addr().map(|address| (listener, address))
        };
        open().map_err(|error| Error::io(format_args!("listen at {address}"), &error))
    }

    fn watch(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, source, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?)
    }

    pub(in crate::connection) fn try_next(&mut self) -> Result<Option<(Responder, RequestInfo)>> {
        for _ in 0..self.pending.len() {
            if let Some(request) = self.pending.pop_front().and_then(|client| self.read_request(client)) {
                return Ok(Some(request));
            }
        }
        // Bounded, so that a flood cannot keep this call from returning.
        for _ in 0..MAX_PENDING {
            let (stream, peer) = match self.socket.accept() {
                Ok(client) => client,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => match Error::io("receive a connection request", &error) {
                    error if error.kind() != ErrorKind::Exhausted => {
                        tracing::debug!(target: "devx::connection", "{error}");
                        continue;
                    }
                    _ if self.drop_oldest() => continue,
                    error => return Err(error),
                },
            };
            if configure(&stream).and_then(|()| self.watch(&stream)).is_err() {
                continue;
            }
            let client = PendingClient {
                stream,
                peer,
                reader: Reader::default(),
                deadline: Deadline::after(REQUEST_TIMEOUT),
            };
            if let Some(request) = self.read_request(client) {
                return Ok(Some(request));
            }
            if self.pending.len() > MAX_PENDING {
                self.drop_oldest();
            }
        }
        Ok(None)
    }

    fn drop_oldest(&mut self) -> bool {
        let oldest = (0..self.pending.len()).min_by_key(|&index| self.pending[index].deadline.left());
        oldest.and_then(|index| self.pending.remove(index)).inspect(|it| self.unwatch(&it.stream)).is_some()
    }

    fn unwatch(&self, stream: &TcpStream) {
        // It fails only for a descriptor that was never added.
        let _ = epoll::delete(&self.epoll, stream);
    }

    /// Returns the client's request if it is complete. Otherwise keeps the client, or drops one that is late or
    /// has sent something else.
    fn read_request(&mut self, mut client: PendingClient) -> Option<(Responder, RequestInfo)> {
        let received = client.reader.read(&client.stream);
        if matches!(received, Ok(None)) && !client.deadline.has_passed() {
            self.pending.push_back(client);
            return None;
        }
        let PendingClient { stream, peer, .. } = client;
        self.unwatch(&stream);
        let Ok(Some(Message::Request(transport, offer))) = received else {
            tracing::debug!(target: "devx::connection", "dropped the client at {peer}: {received:?}");
            if let Err(ReadError::Version(_)) = received {
                // The rejection's header tells the client our version.
                let _ = Message::Reject(Vec::new()).send(&stream);
            }
            return None;
        };
        let info = RequestInfo {
            local: stream.local_addr().ok()?,
            peer,
            transport,
            private_data: offer.private_data.clone(),
        };
        Some((Responder::new(stream, offer), info))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
