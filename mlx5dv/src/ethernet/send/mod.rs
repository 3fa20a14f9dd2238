//! Send queues.

mod batch;
mod builder;
mod fifo;
mod holds;
mod in_flight;
mod limit;
mod outgoing;
mod queue;
mod tso;

pub use self::batch::SendBatch;
pub use self::builder::{SendBuilder, Sq};
pub use self::outgoing::{Outgoing, Piece};
pub use self::queue::SendQueue;
