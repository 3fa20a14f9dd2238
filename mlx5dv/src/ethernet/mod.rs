//! Raw Ethernet: receive queues, RSS, steering and send queues. It needs CAP_NET_RAW.
//!
//! A frame takes this way in: a [`Flow`] matches it and names a [`Tir`], which hashes it and looks up an
//! [`IndirectionTable`], which names the [`WorkQueue`] of a [`ReceiveQueue`]. [`Rss`] makes the middle three.
//!
//! ```
//! use mlx5dv::ethernet::{Filter, Priority, ReceiveQueue, Rss, SendQueue};
//! use mlx5dv::{Device, Inline, Pd, devx_emulator::host::Adapter};
//!
//! // An adapter loops frames back from one of its users to another.
//! let adapter = Adapter::start(&Default::default())?;
//! let (here, there) = (Device::open_emulated(&adapter)?, Device::open_emulated(&adapter)?);
//!
//! let pd = Pd::new(&here)?;
//! let mut queues = [ReceiveQueue::new(&pd)?, ReceiveQueue::new(&pd)?];
//! let rss = Rss::new(&queues, &Default::default())?;
//! let _flows = rss.steer(&Filter::any().destination_mac(here.mac()?), Priority::FIRST)?;
//!
//! let frame = [&here.mac()?.0[..], &[0; 54]].concat();
//! let mut sender = SendQueue::new(&Pd::new(&there)?)?;
//! sender.send(Inline(&frame)).map_err(mlx5dv::Error::from)?;
//!
//! // What is not IP has no hash, and goes to the first queue.
//! while queues[0].receive(32, |arrived| assert_eq!(*arrived, frame))? == 0 {}
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod mtu;
mod port;
pub mod raw;
mod receive;
mod send;
mod steering;
mod unrolled;

pub use self::port::Mac;
pub use self::raw::arrival::Details;
pub use self::raw::decompress::Compression;
pub use self::receive::{
    DropCounter, Frame, Packet, ReceiveBuilder, ReceiveCounts, ReceiveQueue, Strides, WorkQueue,
};
pub use self::send::{Outgoing, Piece, SendBatch, SendBuilder, SendQueue};
pub use self::steering::{
    Filter, Flow, FlowActions, FlowCounter, FlowCounts, FlowTag, HashConfig, HashFields, HashKey,
    IndirectionTable, Priority, Protocol, Rss, Tir, TrafficType, Tuple,
};
pub use crate::request::frame::Checksums;
