//! A cable between two adapters: a Unix stream socket with each frame after its 4-byte big-endian length.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::net::SendFlags;

use super::socket::End;

/// The longest frame; a peer that announces a longer one is cut off.
const MAX_FRAME: usize = 16 << 10;
/// With this much unsent, senders pause, as on a lossless network.
const PAUSE_AT: usize = 256 << 10;
/// With this much unsent, frames are dropped.
const DROP_AT: usize = 8 << 20;
const READ_SIZE: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Link {
    end: End,
    peer: Option<UnixStream>,
    unsent: Vec<u8>,
    received: Box<[u8]>,
    filled: usize,
}

impl Link {
    /// Joins the adapter that listens at `path`, or else listens there.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let (end, peer) = End::open(path)?;
        Ok(Self { end, peer, unsent: Vec::new(), received: vec![0; READ_SIZE].into(), filled: 0 })
    }

    pub(super) fn is_listener(&self) -> bool {
        matches!(self.end, End::First { .. })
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
            self.peer = self.end.find_peer();
        }
        match self.peer.as_ref().map(|peer| rustix::net::send(peer, &self.unsent, SendFlags::NOSIGNAL)) {
            Some(Ok(sent)) => drop(self.unsent.drain(..sent)),
            Some(Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR)) => return false,
            // Reading finds the end of the stream, after the peer's last frames.
            Some(Err(_)) | None => self.unsent.clear(),
        }
        true
    }

    /// Calls `each` with the frames that have arrived.
    pub(super) fn receive(&mut self, mut each: impl FnMut(&[u8])) {
        match self.peer.as_mut().map(|peer| peer.read(&mut self.received[self.filled..])) {
            Some(Ok(read @ 1..)) => self.filled += read,
            Some(Err(error)) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                return self.poll_connections();
            }
            Some(_) => return self.disconnect(),
            None => return self.poll_connections(),
        }
        let mut rest = &self.received[..self.filled];
        while let Some((length, body)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_FRAME {
                tracing::warn!(length, "the peer on the link sent something that is not a frame");
                return self.disconnect();
            }
            let Some((frame, after)) = body.split_at_checked(length) else { break };
            each(frame);
            rest = after;
        }
        let kept = rest.len();
        self.received.copy_within(self.filled - kept..self.filled, 0);
        self.filled = kept;
    }

    /// With no peer, either end keeps looking for one, so that the other may restart.
    fn poll_connections(&mut self) {
        match &self.peer {
            Some(peer) => self.end.refuse_others(peer),
            None => self.peer = self.end.find_peer(),
        }
    }

    fn disconnect(&mut self) {
        tracing::info!("the peer left the link");
        self.peer = None;
        self.unsent.clear();
        self.filled = 0;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.flush();
    }
}
