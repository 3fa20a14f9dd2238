//! Lets another thread move a queue pair to the error state, as when its peer disconnects.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::object::QpObject;

/// A handle that can move a queue pair to the error state. It does nothing once the queue pair has been reset or
/// dropped.
#[derive(Clone, Debug)]
pub(crate) struct ErrorTrigger(Arc<Mutex<Option<Arc<QpObject>>>>);

impl ErrorTrigger {
    fn lock(&self) -> MutexGuard<'_, Option<Arc<QpObject>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Moves the queue pair to the error state. Only the first call, on any clone, has an effect.
    pub(crate) fn fail_qp(&self) {
        // The lock is held during the command, so that a reset or a drop of the queue pair waits for it.
        let mut object = self.lock();
        object.take().inspect(|object| object.warn_unless_stopped(object.fail()));
    }
}

/// Kept by the queue pair. Dropping it disables the [`ErrorTrigger`] and all its clones.
#[derive(Debug)]
pub(super) struct TriggerGuard(ErrorTrigger);

impl TriggerGuard {
    pub(super) fn new(object: Arc<QpObject>) -> Self {
        Self(ErrorTrigger(Arc::new(Mutex::new(Some(object)))))
    }

    pub(super) fn trigger(&self) -> ErrorTrigger {
        self.0.clone()
    }
}

impl Drop for TriggerGuard {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}
