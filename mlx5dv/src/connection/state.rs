//! Whether a connection has ended: the state that it shares with the thread that watches its peer.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use crate::raw::qp::ErrorTrigger;

/// How a connection has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// One end has disconnected. Through librdmacm, a peer whose process has died looks the same.
    #[doc(alias = "RDMA_CM_EVENT_DISCONNECTED")]
    Disconnected,
    /// The peer's process or host has died, or the adapter was removed.
    #[doc(alias = "RDMA_CM_EVENT_DEVICE_REMOVAL")]
    Lost,
}

/// The socket or `rdma_cm_id` that carried the handshake. It stays open, and becomes readable when the peer goes.
pub(super) trait ControlChannel: AsFd + Send + Sync {
    /// Reads, without blocking, whether the peer has gone.
    fn read_ending(&self) -> Option<Ending>;
    /// Tells the peer that this end disconnects, if the peer is still there.
    fn notify_disconnect(&self);
}

pub(super) struct State {
    pub(super) channel: Box<dyn ControlChannel>,
    error_trigger: ErrorTrigger,
    ending: Mutex<Option<Ending>>,
    /// An eventfd, which is readable once the connection has ended.
    ended: OwnedFd,
}

impl State {
    pub(super) fn new(channel: Box<dyn ControlChannel>, error_trigger: ErrorTrigger, ended: OwnedFd) -> Self {
        Self { channel, error_trigger, ending: Mutex::default(), ended }
    }

    pub(super) fn ending(&self) -> Option<Ending> {
        *self.ending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves the queue pair to the error state and tells the peer. Only the first call has an effect.
    pub(super) fn end(&self, how: Ending) {
        // The lock is held to the end. A thread that sees a flushed request then also sees the ending, and one
        // that sees the ending finds the queue pair in the error state.
        let mut ending = self.ending.lock().unwrap_or_else(PoisonError::into_inner);
        if ending.is_none() {
            *ending = Some(how);
            self.error_trigger.fail_qp();
            self.channel.notify_disconnect();
            // This fails only if the counter would overflow, and it is written once.
            let _ = rustix::io::write(&self.ended, &1u64.to_ne_bytes());
        }
    }

    /// Readable once the connection has ended.
    pub(super) fn ended_fd(&self) -> BorrowedFd<'_> {
        self.ended.as_fd()
    }
}
