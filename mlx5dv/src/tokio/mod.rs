//! Awaits completions and events on a tokio runtime that has I/O enabled.
//!
//! No future here loses anything when it is dropped, so all can stand in `select!` and `timeout`. After a
//! second or two of silence each asks the adapter, with a command, whether it lives, and fails if not.
//!
//! ```
//! use mlx5dv::tokio::AsyncCompletionQueue;
//! use mlx5dv::{CompletionQueue, Device, Pd, RcQp, Request};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(async {
//! let device = Device::open("emu")?;
//! let mut cq = AsyncCompletionQueue::new(CompletionQueue::new(&device, 512)?)?;
//! let mut qp = RcQp::new(&Pd::new(&device)?, cq.get_mut())?;
//! qp.connect(&qp.endpoint())?;
//!
//! qp.post(Request::nop().tag(7))?;
//! assert_eq!(cq.next().await?.tag(), 7);
//! # Ok::<(), mlx5dv::Error>(())
//! # }).unwrap();
//! ```

mod completion_queue;
mod descriptor;
mod events;
mod readiness;

pub use self::completion_queue::AsyncCompletionQueue;
pub use self::events::AsyncEvents;
