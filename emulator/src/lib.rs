//! A strict software ConnectX adapter.
//!
//! The core learns everything from bytes, as hardware does: commands, work queue entries, doorbell records
//! and doorbells. It trusts none of them, and refuses whatever it does not model. The [`host`] front runs it
//! inside this process, and plays the part of the kernel and of libmlx5.
//!
//! ```
//! use devx_emulator::{Config, host::Adapter};
//!
//! let context = Adapter::start(&Config::default())?.open()?;
//! let mut nop = [0; 16];
//! nop[..2].copy_from_slice(&[0x08, 0x0d]);
//! context.general_cmd(&nop, &mut [0; 16])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]
// These macros panic if the stream cannot be written.
#![warn(clippy::print_stderr, clippy::print_stdout)]

mod bus_counts;
mod config;
mod description;
#[forbid(unsafe_code)]
mod device;
mod features;
pub mod host;
mod identity;
#[forbid(unsafe_code)]
mod injection;
#[cfg(feature = "pci")]
pub mod pci;
mod profile;
mod reason;
mod replay;
mod snapshot;
mod syndrome;
#[forbid(unsafe_code)]
mod wire;

use std::io;
use std::path::PathBuf;

pub use bus_counts::BusCounts;
pub use config::{Config, ConfigError};
pub use identity::BOARD_ID;
pub use injection::{Injection, InjectionError};
pub use reason::failure_reason;
pub use replay::{ReplayProgress, cut_frame_len};
pub use snapshot::{Deviation, DeviationKind, RecordedCaps};
pub use syndrome::syndrome_reason;
pub use wire::capture::CAPTURE_TARGET;

/// Why an adapter could not be started.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The socket of the `link` option could be neither made nor joined.
    #[error("cannot use {path:?} as the emulator's link: {cause}")]
    #[non_exhaustive]
    Link {
        /// The socket.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file of the `capture` option could not be written.
    #[error("cannot write the emulator's capture to {path:?}: {cause}")]
    #[non_exhaustive]
    Capture {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The file of the `replay` option could not be read.
    #[error("cannot replay {path:?}: {cause}")]
    #[non_exhaustive]
    Replay {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: io::Error,
    },
    /// The option `caps` names a file, whose content has not been [given](Config::with_caps).
    #[error(
        "the emulator's snapshot {path:?} has not been read: make the Config with mlx5dv's Device::emulator_config"
    )]
    #[non_exhaustive]
    CapsNotRead {
        /// The file.
        path: PathBuf,
    },
    /// The snapshot's limits leave the driver no room for its own objects.
    #[error("no driver can start on an adapter with the snapshot's limits: {refusal}")]
    #[non_exhaustive]
    TooLimited {
        /// The command that was refused, and why.
        refusal: String,
    },
    /// An option describes the kernel or its interface, which behind PCI are real.
    #[error(
        "the emulator options ip, kernel, net-raw, function=bonded, function=switchdev and clock=real-time describe \
         a host, so they cannot go with a real kernel; if a snapshot implies the last, add clock=free-running"
    )]
    NeedsProcess,
    /// The host refused a thread or memory, or the adapter did not come up.
    #[error("cannot start the emulator: {0}")]
    Host(io::Error),
}
