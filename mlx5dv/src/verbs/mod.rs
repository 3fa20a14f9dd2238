//! Sharing objects with code that uses libibverbs, so that a program can move just its hot loop here.
//!
//! | Direction | Functions |
//! |---|---|
//! | from verbs | [`adopt_context`], [`adopt_pd`], [`adopt_mr`], [`adopt_memory`], [`adopt_qp`], [`adopt_cq`] |
//! | to verbs | [`context_of`], [`pd_of`], [`mr_of`] |
//! | firmware commands on a queue of verbs | [`Object`] |
//!
//! An object stays its maker's to destroy. Objects are passed as [`Pointer`]s: `*mut c_void`, which suits any
//! bindings, or with the feature `rdma-sys` the typed pointers of that crate.
//!
//! ```no_run
//! use std::ffi::c_void;
//!
//! use mlx5dv::verbs::{self, Doorbell};
//! use mlx5dv::{Request, Result};
//!
//! /// `qp` and `cq` are connected and unused, and were made on `context`.
//! unsafe fn ping(context: *mut c_void, qp: *mut c_void, cq: *mut c_void) -> Result<()> {
//!     let device = unsafe { verbs::adopt_context(context)? };
//!     let mut completions = unsafe { verbs::adopt_cq(&device, cq)? };
//!     let mut rings = unsafe { verbs::adopt_qp(&device, qp, Doorbell::Shared)? };
//!     unsafe { rings.send.post(Request::nop())? };
//!     while completions.poll_queue(&mut rings, 1, |_tag, _cqe| ())? == 0 {}
//!     Ok(())
//! }
//! ```

mod commands;
mod memory;
mod objects;
mod pointer;
mod queues;

pub use commands::Object;
pub use memory::{AdoptedMemory, adopt_memory};
pub(crate) use objects::libmlx5;
pub use objects::{adopt_context, adopt_mr, adopt_pd, context_of, mr_of, pd_of};
pub use pointer::Pointer;
pub use queues::{Doorbell, adopt_cq, adopt_qp};
