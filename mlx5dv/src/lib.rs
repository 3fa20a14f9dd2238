//! Direct access to ConnectX adapters through DevX: typed commands, MEMIC atomics, and work requests that are
//! written straight to the adapter's rings.
//!
//! ```
//! use std::time::Duration;
//!
//! use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, Region, Request};
//!
//! let device = Device::open("emu")?; // or "mlx5_0"
//! let pd = Pd::new(&device)?;
//! let mut cq = CompletionQueue::new(&device, 1024)?;
//! let (mut here, mut there) = (RcQp::new(&pd, &mut cq)?, RcQp::new(&pd, &mut cq)?);
//! here.connect(&there.endpoint())?;
//! there.connect(&here.endpoint())?;
//!
//! let target = Region::new(&pd, 4096, Access::REMOTE_WRITE)?;
//! let buffer = Pool::new(&pd, 16, 4096)?.take_copy(b"hello")?;
//! here.post(Request::write(buffer, target.remote()).tag(7))?;
//!
//! assert_eq!(cq.wait(Duration::from_secs(5))?.tag(), 7);
//! assert_eq!(target.to_vec(0, 5)?, b"hello");
//! # Ok::<(), mlx5dv::Error>(())
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | open an adapter, read its capabilities, send a query | [`Device`] |
//! | move data safely | [`RcQp`], [`CompletionQueue`], [`Request`], [`Pool`], [`Region`] |
//! | talk to many peers through one queue | [`UdQp`], [`DcInitiator`], [`DcTarget`], [`SharedQueue`] |
//! | connect by IP address, also to programs on librdmacm | [`connection`] |
//! | sleep until something happens | [`CompletionQueue::wait_asleep`], [`Events`], the feature `tokio` |
//! | increment and test-and-set device memory | [`memic`] |
//! | find out what is wrong with a host or an adapter | [`diagnose`] |
//! | receive and send Ethernet frames, with RSS | [`ethernet`] |
//! | write any WQE, edit any context, create any object | [`raw`] |
//! | share objects with code that uses libibverbs | [`verbs`] |
//!
//! Objects keep alive what they use, so they can be dropped in any order. rdma-core is loaded at run time, when
//! a real adapter is opened.

// These macros panic if the stream cannot be written.
#![warn(clippy::print_stderr, clippy::print_stdout)]

#[cfg(not(target_os = "linux"))]
compile_error!("mlx5dv needs Linux");

mod backend;
pub mod connection;
mod deadline;
mod device;
pub mod diagnose;
mod error;
pub mod ethernet;
mod events;
pub mod memic;
mod memory;
mod mmio;
mod queue;
pub mod raw;
mod request;
mod resource;
#[cfg(feature = "tokio")]
pub mod tokio;
mod transport;
pub mod verbs;
mod watchdog;

#[cfg(feature = "emulator")]
pub use devx_emulator;
#[doc(no_inline)]
pub use prm_layouts::{ids::MemoryKey, ids::Qpn, values::Mtu};
pub use {devx_cmds, prm_layouts};

pub use self::device::{
    Adapter, Atomics, Attributes, Clock, Device, Gid, GidEntry, GidKind, GidSelector, LinkLayer,
    LocalAddress, PortAttributes, PortState, adapters,
};
pub use self::error::{Error, ErrorKind, Result};
pub use self::events::{Event, EventKind, Events, Wake, Watchable};
pub use self::memory::buffer::OwnedPayload;
pub use self::memory::{Access, Buffer, IndirectKey, Mr, Pd, Pool, Region};
pub use self::mmio::UarKind;
pub use self::queue::{
    Completion, CompletionKind, CompletionQueue, CqError, ReceiveBatch, Refused, SendBatch, SharedBatch,
    SharedQueue,
};
pub use self::raw::errors::{CompletionError, PostError};
pub use self::raw::qp::QpAttributes;
pub use self::request::{
    AtomicOperand, AtomicReply, Destination, Inline, Masked, Operation, Payload, Remote, RemoteRegion,
    Request, Sge, op,
};
pub use self::transport::{
    Carries, ConnectOptions, DcBatch, DcInitiator, DcInitiatorBuilder, DcKey, DcTarget, DcTargetBuilder,
    Endpoint, GRH_BYTES, PathOptions, Peer, PeerKey, QKey, RcBuilder, RcQp, Sender, UdBatch, UdBuilder, UdQp,
};
