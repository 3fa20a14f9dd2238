//! Send queues.

mod builder;
mod in_flight;
mod limit;
mod outgoing;
mod queue;
mod tso;

pub use self::builder::{SendBuilder, Sq};
pub use self::outgoing::{Outgoing, Piece};
pub use self::queue::{SendBatch, SendQueue};
