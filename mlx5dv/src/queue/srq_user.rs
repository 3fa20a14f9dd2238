//! A queue pair or DC target that takes from a shared queue. It is stopped if its completion queue is dropped, as
//! the receives that it took after that could never come back.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prm_layouts::ids::Qpn;

use crate::error::{Error, Result};
use crate::raw::Dct;
use crate::raw::qp::QpObject;

/// What can be stopped from another thread.
pub(crate) trait Stop: std::fmt::Debug + Send + 'static {
    /// Returns once each shared receive that it has taken has its CQE.
    fn stop(self);
}

impl Stop for Arc<QpObject> {
    fn stop(self) {
        self.warn_unless_stopped(QpObject::stop(&self, Duration::MAX));
    }
}

/// The kernel drains a target before it destroys it, and offers no other way to stop one.
impl Stop for Dct {
    fn stop(self) {}
}

/// The owner's handle. Dropping it stops the queue pair or target.
#[derive(Debug)]
pub(crate) struct SrqUser<T: Stop> {
    running: Arc<Running<T>>,
    number: Qpn,
}

/// Empty once it has been stopped.
#[derive(Debug)]
struct Running<T>(Mutex<Option<T>>);

impl<T> Running<T> {
    fn lock(&self) -> MutexGuard<'_, Option<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The completion queue's handle on a [`SrqUser`] of either kind.
pub(super) trait StopHandle: std::fmt::Debug + Send + Sync {
    /// Returns once it has been stopped, by this call or another.
    fn stop(&self);
}

impl<T: Stop> StopHandle for Running<T> {
    fn stop(&self) {
        // Held throughout, so that a second caller waits for the first.
        let mut running = self.lock();
        running.take().into_iter().for_each(T::stop);
    }
}

impl<T: Stop> SrqUser<T> {
    pub(super) fn new(running: T, number: Qpn) -> Self {
        Self { running: Arc::new(Running(Mutex::new(Some(running)))), number }
    }

    pub(super) fn handle(&self) -> Arc<dyn StopHandle> {
        self.running.clone()
    }

    /// Runs `action` unless it has been stopped, which cannot happen meanwhile.
    pub(crate) fn with<R>(&self, action: impl FnOnce(&T) -> Result<R>) -> Result<R> {
        self.running.lock().as_ref().map(action).unwrap_or_else(|| {
            let message =
                format!("QP {} has been stopped, as its completion queue has been dropped", self.number);
            Err(Error::invalid(message)
                .with_advice("keep the completion queue for as long as the queue pair or target"))
        })
    }
}

impl<T: Stop> Drop for SrqUser<T> {
    fn drop(&mut self) {
        self.running.stop();
    }
}
