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
//! | use your own memory, huge pages or a GPU's, with no copy | [`Memory`], [`RegionRange`] |
//! | point a key at other memory in flight, or have checksums added and checked | [`UmrKey`], [`Mapping`], [`Signatures`] |
//! | register memory without pinning it | [`Region::on_demand`] |
//! | send without acknowledgements, or to a multicast group | [`UcQp`], [`UdQp::join`] |
//! | talk to many peers through one queue | [`UdQp`], [`DcInitiator`], [`DcTarget`], [`SharedQueue`] |
//! | connect by IP address, also to programs on librdmacm | [`connection`] |
//! | sleep until something happens | [`CompletionQueue::wait_asleep`], [`Events`], the feature `tokio` |
//! | increment and test-and-set device memory | [`memic`] |
//! | count traffic, errors, retries and congestion | [`Device::counters`], [`CounterSet`] |
//! | find out what is wrong with a host or an adapter | [`diagnose`] |
//! | receive and send Ethernet frames, with RSS | [`ethernet`] |
//! | write any WQE, edit any context, create any object | [`raw`] |
//! | share objects with code that uses libibverbs | [`verbs`] |
//!
//! Objects keep alive what they use, so they can be dropped in any order. rdma-core is loaded at run time, when
//! a real adapter is opened.

// These macros panic if the stream cannot be written.
#![warn(clippy::print_stderr, clippy::print_stdout)]
#![warn(clippy::missing_errors_doc)]

#[cfg(not(target_os = "linux"))]
compile_error!("mlx5dv needs Linux");

mod address;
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
#[cfg(feature = "tokio")]
pub mod tokio;
mod transport;
mod values;
pub mod verbs;

pub use devx_cmds;
#[doc(no_inline)]
pub use devx_cmds::caps::Feature;
#[cfg(feature = "emulator")]
pub use devx_emulator;
pub use prm_layouts;
#[doc(no_inline)]
pub use prm_layouts::{ids::MemoryKey, ids::Qpn, values::Mtu};

pub use self::address::{
    ConnectOptions, DcKey, Endpoint, GRH_BYTES, MulticastGroup, PathOptions, Peer, PeerKey, QKey, Sender,
};
pub use self::device::{
    Adapter, Atomics, Clock, Counter, CounterGroup, CounterSet, Counters, Device, GidSelector, LocalAddress,
    Paging, adapters,
};
pub use self::error::{CompletionError, Error, ErrorKind, Result};
pub use self::events::{Event, EventKind, Events, Watchable};
pub use self::memory::{
    BlockSize, Buffer, DeviceBuffer, DmaBuf, Escape, Gather, HostMemory, IndirectKey, Interleave, KeyError,
    Mapping, Memory, Mr, NotRegistered, Pages, Part, Pd, Pool, Prefetch, ReadOnly, Region, RegionRange,
    Remote, RemoteRegion, Seed, Sge, Signature, SignatureCheckError, SignatureError, SignatureField,
    Signatures, Strided, T10Dif, UmrKey, UmrKeyBuilder,
};
pub use self::queue::{
    Completion, CompletionQueue, CqError, ReceiveBatch, Refused, SendBatch, SharedBatch, SharedQueue,
};
pub use self::raw::errors::PostError;
pub use self::raw::notifier::Wake;
pub use self::raw::qp::{Membership, QpAttributes};
pub use self::request::{
    AtomicOperand, AtomicReply, Carries, CompletionKind, Contiguous, Destination, Inline, Masked,
    MemcpyParts, Operation, OperationError, OwnedPayload, Payload, ReceiveBuffer, Request, op,
};
pub use self::transport::{
    DcBatch, DcInitiator, DcInitiatorBuilder, DcTarget, DcTargetBuilder, QueueBuilder, QueuePair, RcBuilder,
    RcQp, UcBatch, UcBuilder, UcQp, UdBatch, UdBuilder, UdQp, qp_type,
};
pub use self::values::{
    Access, Attributes, Gid, GidEntry, GidKind, LinkLayer, PortAttributes, PortState, UarKind,
};
