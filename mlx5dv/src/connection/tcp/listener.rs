//! Reads the requests of many callers at once, so that none can hold up another.

use std::collections::VecDeque;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use super::message::{Message, ReadError, Reader};
use super::{Responder, configure};
use crate::connection::Incoming;
use crate::connection::listener::Responder as AnyResponder;
use crate::deadline::Deadline;
use crate::{Error, ErrorKind, Result};

const BACKLOG: i32 = 1024;
/// The callers whose requests are not whole yet. Another takes the place of the oldest.
const MAX_PENDING: usize = 64;
/// How long each may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

struct PendingClient {
    stream: TcpStream,
    peer: SocketAddr,
    reader: Reader,
    deadline: Deadline,
}

pub(in crate::connection) struct Listener {
    socket: TcpListener,
    /// Readable when the socket or any of the pending is.
    epoll: OwnedFd,
    pending: VecDeque<PendingClient>,
}

impl Listener {
    /// Also returns the address that it got.
    pub(in crate::connection) fn bind(address: SocketAddr) -> Result<(Self, SocketAddr)> {
        let open = || {
            let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = rustix::net::socket_with(family, SocketType::STREAM, flags, None)?;
            sockopt::set_socket_reuseaddr(&socket, true)?;
            if address.is_ipv6() {
                // `[::]` would otherwise take IPv4 callers too.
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

    pub(in crate::connection) fn try_next(&mut self) -> Result<Option<Incoming>> {
        for _ in 0..self.pending.len() {
            if let Some(request) = self.pending.pop_front().and_then(|caller| self.read_request(caller)) {
                return Ok(Some(request));
            }
        }
        // Bounded, so that a flood cannot keep this call from returning.
        for _ in 0..MAX_PENDING {
            let (stream, peer) = match self.socket.accept() {
                Ok(caller) => caller,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => match Error::io("take a call", &error) {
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
            let caller = PendingClient {
                stream,
                peer,
                reader: Reader::default(),
                deadline: Deadline::after(REQUEST_TIMEOUT),
            };
            if let Some(request) = self.read_request(caller) {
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

    /// Returns a caller's request; or keeps the caller for later; or drops it.
    fn read_request(&mut self, mut caller: PendingClient) -> Option<Incoming> {
        let received = caller.reader.read(&caller.stream);
        if matches!(received, Ok(None)) && !caller.deadline.has_passed() {
            self.pending.push_back(caller);
            return None;
        }
        let PendingClient { stream, peer, .. } = caller;
        self.unwatch(&stream);
        let Ok(Some(Message::Request(mut offer))) = received else {
            tracing::debug!(target: "devx::connection", "dropped the caller at {peer}: {received:?}");
            if let Err(ReadError::Version(_)) = received {
                // Its header tells the caller our version.
                let _ = Message::Reject(Vec::new()).send(&stream);
            }
            return None;
        };
        let (local, private_data) = (stream.local_addr().ok()?, std::mem::take(&mut offer.private_data));
        Some(Incoming {
            caller: AnyResponder::Tcp(Responder { stream: Some(stream), offer }),
            local,
            peer,
            private_data,
        })
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
