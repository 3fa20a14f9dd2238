//! The vfio-user socket, and the thread that keeps the adapter working between the guest's accesses.

use std::fs::{self, File};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{fmt, io, thread};

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_IRQ_SET_ACTION_TRIGGER, VFIO_PCI_BAR0_REGION_INDEX as BAR_REGION,
    VFIO_PCI_CONFIG_REGION_INDEX as CONFIG_REGION, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS,
    VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE, vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};
use vm_memory::FileOffset;

use super::command_queue::{Executed, Observer};
use super::function::Function;
use super::guest_bus::GuestBus;
use super::{config_space, msix};
use crate::device::bar;
use crate::{Config, StartError};

/// Why the adapter could not be served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The adapter itself did not start.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The socket could not be made.
    #[error("cannot listen on {path:?}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// Where it was to be.
        path: PathBuf,
        /// What stood in the way.
        cause: io::Error,
    },
    /// The connection broke.
    #[error("lost the connection to the virtual machine: {0}")]
    Connection(io::Error),
}

/// An adapter that waits for its virtual machine. Dropping it removes the socket.
pub struct Server {
    socket: vfio_user::Server,
    shared: Shared,
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

impl Server {
    /// Powers the adapter on, and listens at `path`. Nothing may be there but a socket that is abandoned.
    pub fn bind(path: &Path, config: &Config) -> Result<Self, ServeError> {
        let state = State { function: Function::new(config)?, due: Some(Instant::now()), ended: false };
        remove_if_abandoned(path);
        let socket = vfio_user::Server::new(path, true, interrupts(), regions()).map_err(|error| {
            let cause = match error {
                vfio_user::Error::SocketPathExists => io::ErrorKind::AlreadyExists.into(),
                vfio_user::Error::SocketBind(cause) => cause,
                other => io::Error::other(other),
            };
            ServeError::Listen { path: path.into(), cause }
        })?;
        Ok(Self { socket, shared: Shared { state: Mutex::new(state), changed: Condvar::new() } })
    }

    /// Serves one virtual machine until it disconnects. `observer` sees each command before the driver sees its reply.
    pub fn serve(self, mut observer: impl FnMut(Executed<'_>)) -> Result<(), ServeError> {
        thread::scope(|scope| {
            scope.spawn(|| self.shared.work_when_due());
            self.socket.run(&mut Connection { shared: &self.shared, observer: &mut observer })
        })
        .map_err(|error| ServeError::Connection(io::Error::other(error)))
    }
}

/// Clears away the socket of a server that was killed. If that fails, so does the bind, with the cause.
fn remove_if_abandoned(path: &Path) {
    // A live stream socket refuses a datagram with another error, and is not disturbed by it.
    let probe = || UnixDatagram::unbound()?.connect(path);
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        let _ = fs::remove_file(path);
    }
}

fn regions() -> Vec<ServerRegion> {
    let region = |index| {
        let size = match index {
            BAR_REGION => bar::SIZE,
            CONFIG_REGION => config_space::SIZE as u64,
            _ => 0,
        };
        let flags = if size == 0 { 0 } else { VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE };
        let argsz = size_of::<vfio_region_info>() as u32;
        let region_info = vfio_region_info { argsz, flags, index, size, ..Default::default() };
        ServerRegion { region_info, sparse_areas: Vec::new(), mmap_fd: None }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

fn interrupts() -> Vec<IrqInfo> {
    let kind = |index| match index {
        VFIO_PCI_MSIX_IRQ_INDEX => {
            IrqInfo { index, flags: VFIO_IRQ_INFO_EVENTFD, count: msix::VECTORS.into() }
        }
        _ => IrqInfo { index, flags: 0, count: 0 },
    };
    (0..VFIO_PCI_NUM_IRQS).map(kind).collect()
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    function: Function,
    /// When the adapter next has work to do, if it has any.
    due: Option<Instant>,
    ended: bool,
}

impl State {
    /// Does one round of work, and says when the next is due.
    fn work(&mut self) -> Option<Instant> {
        let progress = self.function.device.run();
        if progress.busy { Some(Instant::now()) } else { Instant::now().checked_add(progress.wake_in?) }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work_when_due(&self) {
        let mut state = self.lock();
        while !state.ended {
            state = match state.due.map(|due| due.saturating_duration_since(Instant::now())) {
                None => self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(wait) if wait.is_zero() => {
                    state.due = state.work();
                    // Let the guest's accesses in.
                    drop(state);
                    thread::yield_now();
                    self.lock()
                }
                Some(wait) => {
                    self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    /// Makes an access, starts on the work that it causes, and leaves the rest to the other thread.
    fn access(&self, access: impl FnOnce(&mut Function)) {
        let mut state = self.lock();
        access(&mut state.function);
        if let Some(next) = state.work()
            && state.due.is_none_or(|due| next < due)
        {
            state.due = Some(next);
            self.changed.notify_one();
        }
    }
}

struct Connection<'a> {
    shared: &'a Shared,
    observer: &'a mut Observer<'a>,
}

impl Connection<'_> {
    fn with_bus(&self, change: impl FnOnce(&mut GuestBus) -> io::Result<()>) -> io::Result<()> {
        change(self.shared.lock().function.bus().ok_or(io::ErrorKind::NotConnected)?)
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.shared.lock().ended = true;
        self.shared.changed.notify_one();
    }
}

fn within(size: u64, offset: u64, data: &[u8]) -> bool {
    offset.checked_add(data.len() as u64).is_some_and(|end| end <= size)
}

impl ServerBackend for Connection<'_> {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        match region {
            BAR_REGION if within(bar::SIZE, offset, data) => {
                self.shared.access(|function| function.read_bar(offset, data));
            }
            CONFIG_REGION => self.shared.lock().function.read_config(offset as usize, data),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match region {
            BAR_REGION if within(bar::SIZE, offset, data) => {
                self.shared.access(|function| function.write_bar(offset, data, self.observer));
            }
            CONFIG_REGION => self.shared.lock().function.write_config(offset as usize, data),
            _ => return Err(io::ErrorKind::InvalidInput.into()),
        }
        Ok(())
    }

    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        // ROMs and other devices' BARs come without a file, and stay out of reach.
        let Some(file) = file else { return Ok(()) };
        let writable = flags.contains(DmaMapFlags::WRITE);
        self.with_bus(|bus| bus.map(address, size, FileOffset::new(file, offset), writable))
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        let (address, size) =
            if flags.contains(DmaUnmapFlags::UNMAP_ALL) { (0, u64::MAX) } else { (address, size) };
        self.with_bus(|bus| {
            bus.unmap(address, size);
            Ok(())
        })
    }

    fn reset(&mut self) -> io::Result<()> {
        self.shared.access(Function::reset);
        Ok(())
    }

    fn set_irqs(
        &mut self,
        index: u32,
        flags: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index != VFIO_PCI_MSIX_IRQ_INDEX || flags & VFIO_IRQ_SET_ACTION_TRIGGER == 0 {
            return Ok(());
        }
        // A count of 0 switches every vector off.
        let (start, count) = if count == 0 { (0, msix::VECTORS.into()) } else { (start, count) };
        self.with_bus(|bus| bus.vectors.assign(start as usize, count as usize, files))
    }
}
