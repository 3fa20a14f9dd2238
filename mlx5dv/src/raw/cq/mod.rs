//! Completion queues that are made through DevX.

mod builder;
mod collapsed;
mod overrun;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use prm_layouts::ids::Cqn;
use prm_layouts::ifc::{Cqc, QueryCqIn};
use prm_layouts::values::CqeSize;

pub use self::builder::CqBuilder;
pub use self::collapsed::CollapsedSlot;
pub use self::overrun::OverrunRing;
use super::CqMode;
use crate::device::{Object, Uar};
use crate::error::{Error, Result};

/// The firmware's side of a completion queue. It lives until this, its clones, its ring and its queue pairs are
/// dropped.
#[derive(Clone, Debug)]
pub struct Cq {
    object: Arc<Object>,
    number: Cqn,
    uar: Uar,
    size: CqeSize,
    mode: CqMode,
    /// Whether a send queue has ever completed here.
    has_sender: Arc<AtomicBool>,
}

impl Cq {
    /// The number by which contexts name it.
    #[doc(alias = "cqn")]
    pub fn number(&self) -> Cqn {
        self.number
    }

    /// The doorbell page on which it is armed.
    pub fn uar(&self) -> &Uar {
        &self.uar
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_CQ")]
    pub fn query(&self) -> Result<Cqc> {
        Ok(*self.object.query(*QueryCqIn::default().set_cqn(self.number))?.cq_context())
    }

    /// Identifies this queue uniquely, even after it has been destroyed.
    #[cfg(feature = "tokio")]
    pub(crate) fn identity(&self) -> std::sync::Weak<Object> {
        Arc::downgrade(&self.object)
    }

    pub(crate) fn has_large_slots(&self) -> bool {
        self.size == CqeSize::B128
    }

    /// Refuses a collapsed queue for completions of which each counts. `what` names them.
    pub(super) fn check_not_collapsed(&self, what: &str) -> Result<()> {
        if self.mode == CqMode::Collapsed {
            return Err(Error::invalid(format!(
                "CQ {} is collapsed, and would lose {what}: it keeps only its latest CQE",
                self.number
            )));
        }
        Ok(())
    }

    /// Takes note of a new send queue. A collapsed queue refuses a second, even after the first has been destroyed,
    /// as its slot may still hold a CQE of that one.
    pub(super) fn add_sender(&self) -> Result<()> {
        if self.has_sender.swap(true, Ordering::Relaxed) {
            return self.check_not_collapsed("the completions of a second send queue");
        }
        Ok(())
    }
}
