//! Lets another thread stop a queue pair whose peer has gone.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Qp2errIn;

use crate::raw::Object;

type QueuePair = (Arc<Object>, Qpn);

/// Moves a queue pair to the error state, unless it has been reset or dropped since.
#[derive(Clone, Debug)]
pub(crate) struct Fuse(Arc<Mutex<Option<QueuePair>>>);

impl Fuse {
    fn lock(&self) -> MutexGuard<'_, Option<QueuePair>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn blow(&self) {
        // Held throughout, so that the queue pair is neither reset under this command nor outlives its drop.
        let mut held = self.lock();
        let Some((object, number)) = held.take() else { return };
        // SAFETY: this only stops the queue.
        if let Err(error) = unsafe { object.modify(*Qp2errIn::default().set_qpn(number)) } {
            tracing::warn!(target: "devx::connection", "cannot stop QP {number}: {}", error.message());
        }
    }
}

/// The queue pair's end of a [`Fuse`]. Dropping it makes that harmless.
#[derive(Debug)]
pub(super) struct Holder(pub(super) Fuse);

impl Holder {
    pub(super) fn new(object: Arc<Object>, number: Qpn) -> Self {
        Self(Fuse(Arc::new(Mutex::new(Some((object, number))))))
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.0.lock().take();
    }
}
