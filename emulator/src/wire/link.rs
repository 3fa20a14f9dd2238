//! A cable between two adapters: a Unix stream socket with each frame after its 4-byte big-endian length.

use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rustix::net::SendFlags;

/// The longest frame; a peer that announces a longer one is cut off.
const MAX_FRAME: usize = 16 << 10;
/// With this much unsent, senders pause, as on a lossless network.
const PAUSE_AT: usize = 256 << 10;
/// With this much unsent, frames are dropped.
const DROP_AT: usize = 8 << 20;
const READ_SIZE: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Link {
    /// Held by the adapter that made the socket.
    listener: Option<(UnixListener, PathBuf)>,
    peer: Option<UnixStream>,
    unsent: Vec<u8>,
    received: Box<[u8]>,
    filled: usize,
}

impl Link {
    /// Joins the adapter that listens at `path`, or else listens there.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        const TRIES_BEFORE_STALE: u32 = 5;
        let received = vec![0; READ_SIZE].into();
        let mut link = Self { listener: None, peer: None, unsent: Vec::new(), received, filled: 0 };
        for attempt in 0..2 * TRIES_BEFORE_STALE {
            match UnixListener::bind(path) {
                Ok(listener) => {
                    listener.set_nonblocking(true)?;
                    link.listener = Some((listener, std::path::absolute(path)?));
                    fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
                    return Ok(link);
                }
                Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error),
                Err(_) => {}
            }
            if fs::metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
                return Err(io::Error::new(ErrorKind::AlreadyExists, "it exists and is not a socket"));
            }
            match UnixStream::connect(path) {
                Ok(peer) => {
                    peer.set_nonblocking(true)?;
                    link.peer = Some(peer);
                    return Ok(link);
                }
                // Nobody listens. Its maker is either about to, or dead.
                Err(error)
                    if error.kind() == ErrorKind::ConnectionRefused && attempt == TRIES_BEFORE_STALE =>
                {
                    fs::remove_file(path)?;
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                    thread::sleep(Duration::from_millis(10));
                }
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::new(ErrorKind::AddrInUse, "it can be neither joined nor replaced"))
    }

    pub(super) fn is_maker(&self) -> bool {
        self.listener.is_some()
    }

    pub(super) fn has_room(&self) -> bool {
        self.unsent.len() < PAUSE_AT
    }

    pub(super) fn send(&mut self, frame: &[u8]) {
        if self.unsent.len() < DROP_AT && frame.len() <= MAX_FRAME {
            self.unsent.extend((frame.len() as u32).to_be_bytes());
            self.unsent.extend_from_slice(frame);
        }
    }

    /// Hands what was sent to the socket; with no peer, it is lost. Says whether anything moved.
    pub(super) fn flush(&mut self) -> bool {
        if self.unsent.is_empty() {
            return false;
        }
        if self.peer.is_none() {
            self.accept();
        }
        match self.peer.as_ref().map(|peer| rustix::net::send(peer, &self.unsent, SendFlags::NOSIGNAL)) {
            Some(Ok(sent)) => drop(self.unsent.drain(..sent)),
            Some(Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR)) => return false,
            // Reading finds the end of the stream, after whatever the peer said last.
            Some(Err(_)) | None => self.unsent.clear(),
        }
        true
    }

    /// Calls `each` with the frames that have arrived.
    pub(super) fn receive(&mut self, mut each: impl FnMut(&[u8])) {
        match self.peer.as_mut().map(|peer| peer.read(&mut self.received[self.filled..])) {
            Some(Ok(read @ 1..)) => self.filled += read,
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return self.accept();
            }
            Some(_) => return self.unplug(),
            None => return self.accept(),
        }
        let mut rest = &self.received[..self.filled];
        while let Some((length, body)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_FRAME {
                tracing::warn!(length, "the peer on the link sent something that is not a frame");
                return self.unplug();
            }
            let Some((frame, after)) = body.split_at_checked(length) else { break };
            each(frame);
            rest = after;
        }
        let kept = rest.len();
        self.received.copy_within(self.filled - kept..self.filled, 0);
        self.filled = kept;
    }

    fn accept(&mut self) {
        let Some(Ok((peer, _))) = self.listener.as_ref().map(|(listener, _)| listener.accept()) else {
            return;
        };
        if self.peer.is_some() {
            tracing::warn!("a third adapter tried to join the link, which has two ends");
        } else if peer.set_nonblocking(true).is_ok() {
            self.peer = Some(peer);
        }
    }

    fn unplug(&mut self) {
        tracing::info!("the peer left the link");
        self.peer = None;
        self.unsent.clear();
        self.filled = 0;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.flush();
        if let Some((_, path)) = &self.listener {
            // If it stays, the next adapter finds it stale and replaces it.
            let _ = fs::remove_file(path);
        }
    }
}
