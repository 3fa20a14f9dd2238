//! A queue pair's firmware object, which is never reset or destroyed while it holds a shared receive.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Qp2errIn;

use super::multicast::Groups;
use crate::device::Object;
use crate::error::Result;
use crate::raw::last_wqe::LastWqeEvents;

/// Shared by the queue pair, its rings, and the handles that stop it from another thread.
#[derive(Debug)]
pub(crate) struct QpObject {
    pub(super) groups: Arc<Groups>,
    pub(super) object: Object,
    pub(super) number: Qpn,
    /// The last-WQE events of its SRQ, if it has one.
    last_wqe: Option<Arc<LastWqeEvents>>,
    /// Whether it may hold a receive of the SRQ. The lock serializes starting and stopping.
    is_receiving: Mutex<bool>,
}

impl QpObject {
    pub(super) fn new(
        object: Object,
        number: Qpn,
        last_wqe: Option<Arc<LastWqeEvents>>,
    ) -> Result<Arc<Self>> {
        last_wqe.iter().try_for_each(|events| events.subscribe(&object, number))?;
        Ok(Arc::new(Self {
            groups: Arc::default(),
            object,
            number,
            last_wqe,
            is_receiving: Mutex::new(false),
        }))
    }

    fn is_receiving(&self) -> MutexGuard<'_, bool> {
        self.is_receiving.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the transition that makes it ready to receive.
    pub(super) fn start_receiving(&self, transition: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some(events) = &self.last_wqe else { return transition() };
        let mut is_receiving = self.is_receiving();
        events.forget(self.number)?;
        transition().map(|()| *is_receiving = true)
    }

    /// Moves it to the error state.
    pub(super) fn fail(&self) -> Result<()> {
        // SAFETY: this only stops the queue.
        unsafe { self.object.modify(*Qp2errIn::default().set_qpn(self.number)) }.map(drop)
    }

    /// Moves it to the error state, and waits until each shared receive that it has taken has its CQE. That is what
    /// the InfiniBand specification asks for, and what Linux's `ib_drain_qp` does.
    pub(crate) fn stop(&self, timeout: Duration) -> Result<()> {
        let mut is_receiving = self.is_receiving();
        self.fail()?;
        if let Some(events) = self.last_wqe.as_ref().filter(|_| *is_receiving) {
            events.wait(&self.object, self.number, timeout)?;
            *is_receiving = false;
        }
        Ok(())
    }

    /// [Stops](Self::stop) it if it may hold a shared receive, which a reset or its destruction would lose.
    pub(super) fn release_shared_receive(&self) -> Result<()> {
        let is_receiving = *self.is_receiving();
        if is_receiving { self.stop(Duration::MAX) } else { Ok(()) }
    }

    /// For a caller that cannot return an error.
    pub(crate) fn warn_unless_stopped(&self, result: Result<()>) {
        if let Err(error) = result {
            tracing::warn!(target: "devx::resource", "cannot stop QP {}: {}", self.number, error.message());
        }
    }
}

impl Drop for QpObject {
    fn drop(&mut self) {
        self.groups.leave_all();
        let forget = || self.last_wqe.iter().try_for_each(|events| events.forget(self.number));
        self.warn_unless_stopped(self.release_shared_receive().and_then(|()| forget()));
    }
}
