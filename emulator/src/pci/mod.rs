//! The adapter as a PCI device, served to a virtual machine monitor over vfio-user.
//!
//! ```no_run
//! use devx_emulator::{Config, pci::Server};
//!
//! let server = Server::bind("adapter.sock".as_ref(), &Config::default())?;
//! server.serve(|command| eprintln!("{} objects", command.objects))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod command_queue;
mod config_space;
mod function;
mod guest_bus;
mod msix;
mod server;

pub use command_queue::Executed;
pub use server::{ServeError, Server};
