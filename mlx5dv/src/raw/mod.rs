//! The raw layer, for experiments and for the last nanosecond: any WQE, any context, any object.
//!
//! A ring writes WQEs or reads CQEs in plain memory, and does not care who made its queue: [`QpBuilder`] and
//! [`CqBuilder`] through DevX, libibverbs, or the caller. It checks that there is room and keeps a tag for each
//! request; [lending memory](SendRing#lending-memory) and sizing the completion queue are the caller's task. In place of
//! rings, the builders can give a [description](QpDescription), for a GPU or another language to drive the queue.
//!
//! ```
//! use mlx5dv::raw::{CqBuilder, QpBuilder};
//! use mlx5dv::{Access, ConnectOptions, Device, Pd, Region, Request};
//!
//! let device = Device::open("emu")?;
//! let pd = Pd::new(&device)?;
//! let (cq, mut completions) = CqBuilder::new(&device, 256).create()?;
//! let (mut qp, mut rings) = QpBuilder::new(&pd, &cq).send_blocks(256).create()?;
//! qp.connect(&qp.endpoint(), &ConnectOptions::default())?;
//!
//! let region = Region::new(&pd, 4096, Access::REMOTE_WRITE)?;
//! region.write(0, b"hello")?;
//! let request = Request::write(region.mr().sge(0, 5)?, region.remote().at(100, 5)?).tag(7);
//! // SAFETY: the region outlives the request, and lends no reference.
//! unsafe { rings.send.post(request)? };
//!
//! while completions.poll_queue(&mut rings.send, 16, |tag, _cqe| assert_eq!(tag, 7))? == 0 {}
//! assert_eq!(region.to_vec(100, 5)?, b"hello");
//! # Ok::<(), mlx5dv::Error>(())
//! ```

mod completion_reader;
mod completion_ring;
mod cq;
mod dct;
mod description;
pub(crate) mod errors;
pub(crate) mod event_channel;
mod hints;
mod last_wqe;
pub(crate) mod notifier;
mod placement;
pub(crate) mod polled;
pub(crate) mod qp;
pub(crate) mod receive_cursor;
mod receive_ring;
mod registered_wqes;
pub(crate) mod ring_memory;
mod scatter;
pub(crate) mod send_cursor;
pub(crate) mod send_doorbell;
mod send_ring;
pub(crate) mod shared_cursor;
mod shared_ring;
mod srq;
mod tags;

pub(crate) use completion_reader::{CompletionReader, Identity};
pub use completion_ring::{CompletionRing, CompletionRingParts, Entry};
pub use cq::{CollapsedSlot, Cq, CqBuilder, OverrunRing};
pub use dct::{Dct, DctBuilder};
pub use description::{C_HEADER, CqDescription, CqMode, QpDescription};
pub use errors::PollError;
pub(crate) use errors::PostError;
pub(crate) use hints::{opaque, opaque_pointer, rarely};
pub use notifier::Notifier;
pub(crate) use notifier::Wake;
pub use qp::{LagPort, Qp, QpBuilder, QpRings};
pub use receive_ring::{ReceiveBatch, ReceiveRing, ReceiveRingParts};
pub(crate) use receive_ring::{is_receive, uses_receive};
pub use registered_wqes::RegisteredWqes;
pub use send_ring::{SendBatch, SendRing, SendRingParts};
pub use shared_ring::{SharedBatch, SharedRing};
pub use srq::{Srq, SrqBuilder};

pub use crate::device::{Object, Uar};
pub use crate::memory::Umem;
pub use crate::mmio::{RegisterKind, barrier};
pub use crate::request::umr::{KeyList, KeyPattern};
pub use crate::request::{Bytes, DmaMemcpy, MemcpySges};
