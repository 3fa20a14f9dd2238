//! One sleeping thread that notices when the peer of any connection goes. It runs while there are connections.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, JoinHandle};

use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, epoll, eventfd};

use super::state::State;
use crate::error::{Error, Result};

const EVENTS_AT_ONCE: usize = 64;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Table {
    epoll: OwnedFd,
    /// Readable when the thread is to end.
    stop: OwnedFd,
    /// Keyed by the control channel's descriptor. A stale event for a reused number reads nothing, and is harmless.
    connections: Mutex<HashMap<RawFd, Arc<State>>>,
}

impl Table {
    fn add(&self, source: impl AsFd) -> io::Result<()> {
        let key = epoll::EventData::new_u64(source.as_fd().as_raw_fd() as u64);
        Ok(epoll::add(&self.epoll, source, key, epoll::EventFlags::IN)?)
    }

    fn remove(&self, key: RawFd) {
        if let Some(connection) = lock(&self.connections).remove(&key) {
            // It fails only for a descriptor that was never added.
            let _ = epoll::delete(&self.epoll, connection.channel.as_fd());
        }
    }

    fn run(&self) {
        let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
        loop {
            match epoll::wait(&self.epoll, spare_capacity(&mut events), None) {
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(errno) => {
                    return tracing::error!(target: "devx::connection", "cannot watch peers: {errno}");
                }
            }
            for key in events.drain(..).map(|event| event.data.u64() as RawFd) {
                if key == self.stop.as_raw_fd() {
                    return;
                }
                let Some(connection) = lock(&self.connections).get(&key).cloned() else { continue };
                if let Some(ending) = connection.channel.read_ending() {
                    connection.end(ending);
                    self.remove(key);
                }
            }
        }
    }
}

struct Watcher {
    table: Arc<Table>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    fn get() -> io::Result<Arc<Self>> {
        static CURRENT: Mutex<Option<Weak<Watcher>>> = Mutex::new(None);
        let mut current = lock(&CURRENT);
        if let Some(watcher) = current.as_ref().and_then(Weak::upgrade) {
            return Ok(watcher);
        }
        let (epoll, stop) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, eventfd(0, EventfdFlags::CLOEXEC)?);
        let table = Arc::new(Table { epoll, stop, connections: Mutex::default() });
        table.add(&table.stop)?;
        let for_thread = table.clone();
        let thread = thread::Builder::new().name("devx-peers".into()).spawn(move || for_thread.run())?;
        let watcher = Arc::new(Self { table, thread: Some(thread) });
        *current = Some(Arc::downgrade(&watcher));
        Ok(watcher)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if rustix::io::write(&self.table.stop, &1u64.to_ne_bytes()).is_ok() {
            // A panic there has been printed already.
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}

/// A connection is watched until this is dropped.
pub(super) struct Watch(Arc<Watcher>, RawFd);

impl Watch {
    pub(super) fn new(connection: &Arc<State>) -> Result<Self> {
        let watch = Watcher::get().and_then(|watcher| {
            let watch = Self(watcher, connection.channel.as_fd().as_raw_fd());
            lock(&watch.0.table.connections).insert(watch.1, connection.clone());
            watch.0.table.add(connection.channel.as_fd()).map(|()| watch)
        });
        watch.map_err(|error| Error::io("watch the peer", &error))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.table.remove(self.1);
    }
}
