//! The transports of the safe layer.

mod dc;
mod methods;
mod rc;
mod ud;

pub use dc::{DcBatch, DcInitiator, DcInitiatorBuilder, DcTarget, DcTargetBuilder};
pub use rc::{RcBuilder, RcQp};
pub use ud::{UdBatch, UdBuilder, UdQp};
