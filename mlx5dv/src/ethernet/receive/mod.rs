//! Receive queues.

mod buffers;
mod builder;
mod queue;
mod work_queue;

pub use self::buffers::{Frame, Packet};
pub use self::builder::{ReceiveBuilder, Strides};
pub use self::queue::{ReceiveCounts, ReceiveQueue};
pub use self::work_queue::{DropCounter, WorkQueue};
