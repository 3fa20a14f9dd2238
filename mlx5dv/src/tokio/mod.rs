//! Awaits completions, events and connections on a tokio runtime that has I/O enabled. The time driver may be off.
//!
//! | To await | Use |
//! |---|---|
//! | a completion | [`AsyncCompletionQueue`] |
//! | an event of the adapter | [`AsyncEvents`] |
//! | a connection request | [`AsyncListener`] |
//! | a handshake | [`Connection::connect_async`], [`Incoming::accept_async`] |
//! | the end of a connection | [`Connection::ended`] |
//!
//! All futures are `Send`, and can stand in `select!` and `timeout`. Dropping a handshake cancels it; dropping any
//! other loses nothing. A wait for a completion or an event that has been idle for a second or two queries the
//! adapter, and fails if that has died.
//!
//! That query and the lookup of a peer's address run on tokio's blocking pool. The commands that change a queue
//! pair's state, in a handshake and when a connection is dropped, run on the calling thread.
//!
//! [`Connection::connect_async`]: crate::connection::Connection::connect_async
//! [`Incoming::accept_async`]: crate::connection::Incoming::accept_async
//! [`Connection::ended`]: crate::connection::Connection::ended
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
mod connection;
mod descriptor;
mod events;
mod executor;
mod listener;
mod readiness;

pub use self::completion_queue::AsyncCompletionQueue;
pub use self::events::AsyncEvents;
pub use self::listener::AsyncListener;
