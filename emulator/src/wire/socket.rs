//! How the two ends of a link find each other: the first listens on a Unix socket, and the second connects to it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

const RETRY_DELAY: Duration = Duration::from_millis(1);
/// How many times to wait for another adapter that is opening the link at the same moment.
const MAX_RETRIES: usize = 2000;

#[derive(Debug)]
pub(super) enum End {
    First {
        listener: UnixListener,
        path: PathBuf,
        /// A third adapter keeps trying to connect, and is warned about only once.
        has_warned: bool,
    },
    Second {
        address: SocketAddrUnix,
        /// Keeps an adapter that is refused from reconnecting in a tight loop.
        last_connected: Instant,
    },
}

fn connect(address: &SocketAddrUnix) -> io::Result<UnixStream> {
    let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, address)?;
    Ok(socket.into())
}

/// Whether no process holds the socket. A live one refuses a datagram with another error, even before it listens.
fn is_stale(path: &Path) -> bool {
    let probe = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    probe.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
}

/// Keeps one adapter from removing, as stale, the socket that another has just put in its place.
///
/// It is on the folder, so that it leaves no file behind.
struct FolderLock(File);

impl FolderLock {
    /// `None` if the folder cannot be locked, which must not keep a link from being used.
    fn take(folder: &Path) -> Option<Self> {
        let folder = File::open(folder).ok()?;
        for _ in 0..MAX_RETRIES {
            match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => thread::sleep(RETRY_DELAY),
                locked => return locked.ok().map(|()| Self(folder)),
            }
        }
        None
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the folder open too.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

impl End {
    /// Joins the adapter that listens at `path`, or else listens there.
    pub(super) fn open(path: &Path) -> io::Result<(Self, Option<UnixStream>)> {
        let absolute = std::path::absolute(path)?;
        // The program may change its folder later, but an address has room only for a short path.
        let address = SocketAddrUnix::new(&absolute).or_else(|_| SocketAddrUnix::new(path))?;
        let _lock = absolute.parent().and_then(FolderLock::take);
        for _ in 0..MAX_RETRIES {
            match UnixListener::bind(path) {
                Ok(listener) => {
                    listener.set_nonblocking(true)?;
                    let end = Self::First { listener, path: absolute, has_warned: false };
                    return fs::set_permissions(path, fs::Permissions::from_mode(0o600))
                        .map(|()| (end, None));
                }
                Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error),
                Err(_) => {}
            }
            if fs::metadata(path).is_ok_and(|file| !file.file_type().is_socket()) {
                return Err(io::Error::new(ErrorKind::AlreadyExists, "it exists and is not a socket"));
            }
            let error = match connect(&address) {
                Ok(peer) => {
                    return Ok((Self::Second { address, last_connected: Instant::now() }, Some(peer)));
                }
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::ConnectionRefused if is_stale(path) => match fs::remove_file(path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                },
                ErrorKind::ConnectionRefused | ErrorKind::NotFound | ErrorKind::WouldBlock => {
                    thread::sleep(RETRY_DELAY)
                }
                _ => return Err(error),
            }
        }
        Err(io::Error::new(ErrorKind::AddrInUse, "it can be neither joined nor replaced"))
    }

    /// Looks for a peer, without waiting.
    pub(super) fn find_peer(&mut self) -> Option<UnixStream> {
        match self {
            Self::First { listener, .. } => {
                listener.accept().ok().map(|(peer, _)| peer).filter(|peer| peer.set_nonblocking(true).is_ok())
            }
            Self::Second { last_connected, .. } if last_connected.elapsed() < RETRY_DELAY => None,
            Self::Second { address, last_connected } => {
                connect(address).ok().inspect(|_| *last_connected = Instant::now())
            }
        }
    }

    /// Refuses other connections while `peer` is there. If `peer` has just hung up, the new one stays queued.
    pub(super) fn refuse_others(&mut self, peer: &UnixStream) {
        let Self::First { listener, has_warned, .. } = self else { return };
        let mut both = [PollFd::new(listener, PollFlags::IN), PollFd::new(peer, PollFlags::RDHUP)];
        let is_third = poll(&mut both, Some(&Timespec::default())) == Ok(1) && both[1].revents().is_empty();
        if is_third && listener.accept().is_ok() && !std::mem::replace(has_warned, true) {
            tracing::warn!("a third adapter tried to join the link, which has two ends");
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if let Self::First { path, .. } = self {
            // If it stays, the next adapter finds it stale and replaces it.
            let _ = fs::remove_file(path);
        }
    }
}
