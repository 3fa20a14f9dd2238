//! Whether the safe queues of a protection domain take small messages in their CQEs.
//!
//! Such a message reaches its receive only when polling copies it. That needs a host pointer, and it is too late for a
//! request behind a WAIT, which can read a range as soon as the CQE is written.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crate::device::Device;

#[derive(Debug)]
pub(crate) struct ScatterPolicy {
    is_disabled: AtomicBool,
    /// The two exclude each other, so the first decides. A WAIT can name any CQ, so this is one for the device.
    first_use: Arc<OnceLock<Use>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    CopyingToRanges,
    Waiting,
}

impl ScatterPolicy {
    pub(crate) fn new(device: &Device) -> Self {
        Self { is_disabled: AtomicBool::new(false), first_use: device.extension() }
    }

    /// For queues that are created from now on.
    pub(crate) fn disable(&self) {
        self.is_disabled.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_enabled(&self) -> bool {
        !self.is_disabled.load(Ordering::Relaxed) && self.first_use.get() != Some(&Use::Waiting)
    }

    /// Whether polling may copy to a range of a region.
    #[inline]
    pub(crate) fn admits_range(&self) -> bool {
        self.admits(Use::CopyingToRanges)
    }

    /// Whether a queue pair may post WAITs. If so, later queues do not scatter.
    pub(crate) fn admits_waits(&self) -> bool {
        self.admits(Use::Waiting)
    }

    #[inline]
    fn admits(&self, wanted: Use) -> bool {
        *self.first_use.get_or_init(|| wanted) == wanted
    }
}
