//! Whether the safe queues of a protection domain take small messages in their CQEs.
//!
//! Such a message reaches its receive only when polling copies it. Only a host buffer can wait for that: peers, other
//! receives and requests behind a WAIT can reach a range sooner. The adapter fixes the mode when a queue is made, so
//! that goes by the memory that the domain has then.

use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Debug, Default)]
pub(super) struct ScatterPolicy {
    has_pool: AtomicBool,
    is_disabled: AtomicBool,
}

impl ScatterPolicy {
    pub(super) fn note_pool(&self) {
        self.has_pool.store(true, Ordering::Relaxed);
    }

    pub(super) fn disable(&self) {
        self.is_disabled.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.has_pool.load(Ordering::Relaxed) && !self.is_disabled.load(Ordering::Relaxed)
    }
}
