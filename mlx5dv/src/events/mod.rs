//! The asynchronous events of queues and ports.

mod event;
mod stream;

pub use event::{Event, EventKind};
pub use stream::{Events, Watchable};
