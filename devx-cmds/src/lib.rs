//! What can be asked of a ConnectX adapter's firmware, and what its answers mean.
//!
//! A [`Command`]'s type fixes its opcode, its reply and its [route] through the kernel. This crate does no
//! I/O: commands go through a [`Channel`], or any function given to [`exchange`].
//!
//! ```
//! use devx_cmds::{Channel, Errno, Layer, ask};
//! use prm_layouts::ifc::QueryAdapterIn;
//!
//! struct Unplugged;
//!
//! impl Channel for Unplugged {
//!     fn general_command(&self, _inbox: &[u8], _outbox: &mut [u8]) -> Result<(), Errno> {
//!         Err(Errno::EIO)
//!     }
//! }
//!
//! let error = ask(&Unplugged, QueryAdapterIn::default()).unwrap_err();
//! assert_eq!(error.layer(), Layer::Kernel);
//! assert!(error.to_string().starts_with("the kernel refused QUERY_ADAPTER: EIO"));
//! ```

#![forbid(unsafe_code)]
// These macros panic if the stream cannot be written.
#![warn(clippy::print_stderr, clippy::print_stdout)]

pub mod caps;
pub mod command;
#[cfg(feature = "decode")]
pub mod decode;
mod errno;
mod error;
mod exchange;
pub mod explain;
pub mod fields;
#[cfg_attr(not(feature = "decode"), allow(dead_code, reason = "part of it is for the log decoder"))]
mod hex;
mod mailbox;
mod request;
pub mod route;
pub mod text;

pub use command::Command;
pub use errno::Errno;
pub use error::{CommandError, Layer};
pub use exchange::{Channel, MAX_MAILBOX_BYTES, MIN_MAILBOX_BYTES, ask, exchange, exchange_raw};
pub use hex::{Problem, ReplyForm};
pub use mailbox::{Direction, Mailbox};
pub use request::{Reply, Request};
