//! The machinery of the safe layer: queues that hold the memory of their requests.
//!
//! Each work queue shares a table of [slots](slot) with its completion queue. Posting puts a request's tag and what it
//! [holds](crate::memory::Held) in a slot, and polling takes them out; the [`handover`] lets the two be on different
//! threads without a lock. Three rules keep safe programs sound:
//!
//! - Memory leaves its slot only when a CQE covers it, or after firmware has destroyed the queue. Forgetting
//!   a queue therefore leaks, and never frees.
//! - A completion queue has a slot for every request that its queues can hold.
//! - A CQE completes a request only if it names its queue and its counter, with no CQE missing before it (see
//!   [`gaps`]), and a length that its buffer can hold.

mod atomic;
mod attach;
mod completion;
mod completion_queue;
mod drain;
mod errors;
mod gaps;
mod handover;
mod in_flight;
mod keys;
mod members;
mod pair;
mod poll;
mod receive;
mod send;
mod shared;
mod shared_in_flight;
mod sleep;
mod slot;
mod slow_path;
mod srq_user;

pub(crate) use attach::{Completions, QueueOptions};
pub use completion::Completion;
pub use completion_queue::CompletionQueue;
pub use errors::{CqError, Refused};
pub(crate) use pair::Pair;
pub use receive::ReceiveBatch;
pub(crate) use receive::ReceiveQueue;
pub use send::SendBatch;
pub(crate) use send::SendQueue;
pub(crate) use shared::SrqHandle;
pub use shared::{SharedBatch, SharedQueue};
pub(crate) use srq_user::SrqUser;
