//! Moves this thread between network namespaces.

use std::fs::File;
use std::os::fd::AsRawFd;

/// Keeps the thread in another namespace until it is dropped.
pub struct Visit {
    home: File,
}

pub fn current() -> File {
    File::open("/proc/thread-self/ns/net").unwrap()
}

fn enter(namespace: &File) {
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET) }, 0);
}

impl Visit {
    pub fn to(namespace: &File) -> Self {
        let home = current();
        enter(namespace);
        Self { home }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        enter(&self.home);
    }
}
