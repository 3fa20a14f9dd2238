//! Device memory for several processes. One holds it, and hands the others what they need to import it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, thread};

use devx_cmds::Errno;
use rustix::fs::{FlockOperation, Mode, flock};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::probe::Probes;
use super::uses::Use;
use super::{ByteOrder, DeviceMemory};
use crate::backend::{Export, Exporter};
use crate::deadline::Deadline;
use crate::error::{Error, ErrorKind, Result};

const MAGIC: [u8; 4] = *b"DVXM";
const VERSION: u8 = 1;
const BACKLOG: i32 = 128;
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// A byte order travels as its index here.
const ORDERS: [Option<ByteOrder>; 3] = [None, Some(ByteOrder::Big), Some(ByteOrder::Little)];
/// The bits of [`Handshake::order`] that hold the order of the numbers.
const ORDER_BITS: u32 = 4;

/// The one message, which carries a descriptor. Clients send nothing.
#[derive(Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Handshake {
    magic: [u8; 4],
    version: u8,
    exporter: u8,
    /// That of the numbers. If the host's operations count in another, the bits above hold its index plus 1, so
    /// that a client which knows of one order only refuses the memory.
    order: u8,
    /// That of RDMA atomics, if the server has found one. A client may have no memory left to probe in.
    rdma_order: u8,
    handle: U32,
    len: U32,
}

fn index_of(order: Option<ByteOrder>) -> u8 {
    ORDERS.iter().position(|&listed| listed == order).unwrap_or(0) as u8
}

fn pack_orders(numbers: Option<ByteOrder>, operations: Option<ByteOrder>) -> u8 {
    index_of(numbers) | if operations == numbers { 0 } else { (index_of(operations) + 1) << ORDER_BITS }
}

fn unpack_orders(packed: u8) -> Option<(Option<ByteOrder>, Option<ByteOrder>)> {
    let mut pairs = ORDERS.into_iter().flat_map(|numbers| ORDERS.map(|operations| (numbers, operations)));
    pairs.find(|&(numbers, operations)| pack_orders(numbers, operations) == packed)
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

fn connect(path: &Path) -> io::Result<UnixStream> {
    let socket = socket()?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}

/// Retries while the server's backlog is full, which `poll` cannot wait for. `None` if the time runs out.
fn connect_until(path: &Path, deadline: Deadline) -> io::Result<Option<UnixStream>> {
    loop {
        match connect(path) {
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if deadline.has_passed() => return Ok(None),
            Err(_) => thread::sleep(RETRY_INTERVAL.min(deadline.left())),
            Ok(server) => return trusted_peer(&server).map(|_| Some(server)),
        }
    }
}

/// Lets other processes of this user [attach](DeviceMemory::attach) to device memory, through a Unix socket
/// that only its owner can open. The socket is removed on drop.
///
/// On a real adapter a client is handed the whole opening of the device, with all that was made on it. So open
/// the device just for this.
pub struct Server {
    listener: UnixListener,
    path: PathBuf,
    /// The device and inode of the socket, which may have been replaced by the time that it is removed.
    identity: (u64, u64),
    export: Export,
    handshake: Handshake,
    _memory: DeviceMemory,
}

impl Server {
    /// Makes the socket. One that nobody listens on is replaced; any other file is left alone.
    ///
    /// From now on the memory keeps its [byte order](DeviceMemory::byte_order). If it is registered for RDMA atomics
    /// that count in another than the host's operations, every process has only the operations of one byte.
    ///
    /// # Errors
    /// `System` or `PermissionDenied` if the socket cannot be made, as when the path is taken. `Unsupported` if RDMA
    /// atomics that have ended have left numbers in it in another byte order.
    pub fn bind(path: impl AsRef<Path>, memory: &DeviceMemory) -> Result<Self> {
        let (path, allocation) = (path.as_ref(), &memory.0);
        // SAFETY: the handle is live.
        let export = unsafe { allocation.device.backend().export_dm(allocation.handle()) };
        let export = export.map_err(|refusal| refusal.of("share device memory"))?;
        let (listener, path, identity) = listen(path).map_err(|error| {
            let advice = "another server has it, or it is not a socket: choose another path";
            Error::io(format_args!("listen at {}", path.display()), &error)
                .advice_for(Errno::EADDRINUSE, advice)
        })?;
        let (handshake, _memory) = (Handshake::new_zeroed(), DeviceMemory(allocation.clone()));
        let mut server = Self { listener, path, identity, export, handshake, _memory };
        // Last, as it cannot be undone. If it is refused, the drop removes the socket.
        allocation.begin(Use::Sharing)?;
        let rdma_order = allocation.device.extension::<Probes>().lock().rdma_atomics.flatten();
        server.handshake = Handshake {
            magic: MAGIC,
            version: VERSION,
            exporter: server.export.exporter.0,
            order: pack_orders(memory.byte_order(), allocation.operations_order),
            rdma_order: index_of(rdma_order),
            handle: server.export.handle.into(),
            len: (memory.len() as u32).into(),
        };
        Ok(server)
    }

    /// Sleeps until a client comes and lets it in. Returns its process id; `None` if the time runs out.
    ///
    /// The server keeps nothing for a client, so one that dies or stalls cannot disturb it.
    ///
    /// # Errors
    /// `Exhausted` if the process has no descriptor left, and `System` if the socket fails. A client that is turned
    /// away is no error.
    pub fn admit(&self, timeout: Duration) -> Result<Option<u32>> {
        let deadline = Deadline::after(timeout);
        loop {
            match self.listener.accept() {
                Ok((client, _)) => match self.send_handshake(&client) {
                    Ok(pid) => return Ok(Some(pid)),
                    Err(error) => tracing::debug!(target: "devx::memic", "a client was not let in: {error}"),
                },
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(Error::io("take a client", &error)),
            }
            if deadline.has_passed() || !deadline.readable(self)? {
                return Ok(None);
            }
        }
    }

    fn send_handshake(&self, client: &UnixStream) -> io::Result<u32> {
        let pid = trusted_peer(client)?;
        let (files, mut space) =
            ([self.export.file.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        net::sendmsg(client, &[IoSlice::new(self.handshake.as_bytes())], &mut control, flags)?;
        Ok(pid)
    }
}

/// The process at the other end, if it is this user's or root's. Its id is 0 if it is in another namespace.
fn trusted_peer(stream: &UnixStream) -> io::Result<u32> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: !0, gid: !0 }, size_of::<libc::ucred>() as libc::socklen_t);
    let socket = std::os::fd::AsRawFd::as_raw_fd(stream);
    // SAFETY: the call is told the structure's size.
    if unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &raw mut len)
    } != 0
    {
        return Err(io::Error::last_os_error());
    }
    let own = rustix::process::geteuid().as_raw();
    if peer.uid != own && peer.uid != 0 {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            format!("it belongs to user {}", peer.uid),
        ));
    }
    Ok(peer.pid.unsigned_abs())
}

/// Keeps a server from removing, as dead, the socket that another has just made in this folder.
struct FolderLock(fs::File);

impl FolderLock {
    /// `None` if the folder cannot be locked soon, which must not keep a lone server from starting.
    fn take(folder: &Path) -> Option<Self> {
        let (folder, deadline) = (fs::File::open(folder).ok()?, Deadline::after(Duration::from_secs(2)));
        loop {
            match flock(&folder, FlockOperation::NonBlockingLockExclusive) {
                Err(rustix::io::Errno::WOULDBLOCK) if !deadline.has_passed() => thread::sleep(RETRY_INTERVAL),
                locked => return locked.ok().map(|()| Self(folder)),
            }
        }
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the folder open too.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

fn listen(path: &Path) -> io::Result<(UnixListener, PathBuf, (u64, u64))> {
    let absolute = std::path::absolute(path)?;
    let _lock = absolute.parent().and_then(FolderLock::take);
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && connect(path).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let (socket, owner_only) = (socket()?, Mode::RUSR | Mode::WUSR);
    // The file takes the socket's mode, so it is never open to others.
    rustix::fs::fchmod(&socket, owner_only)?;
    net::bind(&socket, &SocketAddrUnix::new(path)?)?;
    net::listen(&socket, BACKLOG)?;
    let file = fs::symlink_metadata(path)?;
    Ok((socket.into(), absolute, (file.dev(), file.ino())))
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| (file.dev(), file.ino()) == self.identity) {
            // If it stays, the next server replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.path).finish()
    }
}

impl DeviceMemory {
    /// The memory that a [`Server`] of this user holds, as it is now, on whichever adapter that is. A real one
    /// needs Linux 5.13 and rdma-core 35.
    ///
    /// The memory stays the server's. Once that has ended, windows that are mapped still work, but no new one can
    /// be.
    ///
    /// # Errors
    /// - `System`, `ConnectionRefused`, `TimedOut`: there is no such socket, nobody listens on it, or no answer comes.
    /// - `PermissionDenied`, `Protocol`: the server is another user's, or is not a [`Server`] of this version.
    /// - `MissingLibrary`, `Unsupported`: rdma-core or the kernel is too old.
    #[doc(alias("ibv_import_device", "ibv_import_dm"))]
    pub fn attach(path: impl AsRef<Path>, timeout: Duration) -> Result<Self> {
        let path = path.as_ref();
        let failure = |error: io::Error| {
            let advice = "start `devx memic serve` there first";
            let error = Error::io(format_args!("attach to {}", path.display()), &error);
            error.advice_for(Errno::ENOENT, advice).advice_for(Errno::ECONNREFUSED, advice)
        };
        let deadline = Deadline::after(timeout);
        let server = match connect_until(path, deadline).map_err(failure)? {
            Some(server) if deadline.readable(&server)? => server,
            _ => return Err(Error::silent(path.display(), timeout)),
        };
        let (mut handshake, mut space) =
            (Handshake::new_zeroed(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let (mut control, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::CMSG_CLOEXEC);
        let received =
            net::recvmsg(&server, &mut [IoSliceMut::new(handshake.as_mut_bytes())], &mut control, flags);
        let is_whole = received.map_err(|errno| failure(errno.into()))?.bytes == size_of::<Handshake>();
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        match (file, unpack_orders(handshake.order)) {
            (Some(file), Some((order, operations_order)))
                if is_whole && (handshake.magic, handshake.version) == (MAGIC, VERSION) =>
            {
                let export =
                    Export { exporter: Exporter(handshake.exporter), file, handle: handshake.handle.get() };
                let memory = Self::import(export, handshake.len.get() as usize, order, operations_order)?;
                let rdma_order = ORDERS.get(usize::from(handshake.rdma_order)).copied();
                memory.device().extension::<Probes>().lock().rdma_atomics =
                    rdma_order.filter(Option::is_some);
                Ok(memory)
            }
            _ => Err(Error::new(
                ErrorKind::Protocol,
                format!(
                    "{} did not answer as a server of device memory of this version does",
                    path.display()
                ),
            )),
        }
    }
}
