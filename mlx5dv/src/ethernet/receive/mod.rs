//! Receive queues.

mod arena;
mod buffers;
mod builder;
mod frame;
mod queue;
mod work_queue;

pub(super) use self::arena::BufferRef;
pub use self::builder::{ReceiveBuilder, Strides};
pub use self::frame::{Frame, Packet};
pub use self::queue::{ReceiveCounts, ReceiveQueue};
pub use self::work_queue::{DropCounter, WorkQueue};
