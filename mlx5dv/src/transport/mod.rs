//! The queue pairs of the safe layer: one generic type, and what is particular to each transport.

mod builder;
mod dc;
mod dc_target;
mod queue_pair;
mod rc;
mod uc;
mod ud;

pub use builder::QueueBuilder;
pub use dc::{DcBatch, DcInitiator, DcInitiatorBuilder};
pub use dc_target::{DcTarget, DcTargetBuilder};
pub use queue_pair::QueuePair;
pub use rc::{RcBuilder, RcQp};
pub use uc::{UcBatch, UcBuilder, UcQp};
pub use ud::{UdBatch, UdBuilder, UdQp};

/// The transports that a [`QueuePair`] or [`QueueBuilder`] can be of.
#[doc(alias = "ibv_qp_type")]
pub mod qp_type {
    pub use super::dc::Dc;
    pub use super::dc_target::Dct;
    pub use super::queue_pair::{Connected, Posts, Receiving, Transport};
    pub use super::rc::Rc;
    pub use super::uc::Uc;
    pub use super::ud::Ud;
}
