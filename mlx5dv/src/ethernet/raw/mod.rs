//! The raw layer of Ethernet, in which the caller lends the memory.
//!
//! [`SendBuilder::create_raw`](super::SendBuilder::create_raw) gives an ordinary
//! [`SendRing`](crate::raw::SendRing), which takes [`Request::frame`](crate::Request::frame) and
//! [multi-packet sends](crate::raw::SendBatch::multi_packet).
//! Like the memory, the length of a frame is the caller's to get right: see
//! [`Device::max_frame_len`](crate::Device::max_frame_len).
//!
//! [`ReceiveBuilder::create_raw`](super::ReceiveBuilder::create_raw) gives a [`FrameRing`].

pub(super) mod arrival;
pub(super) mod decompress;
pub(super) mod frame_ring;
pub(super) mod multi_packet;
mod progress;
mod run;

pub use self::arrival::Arrival;
pub use self::frame_ring::{FrameRing, FrameRingParts};
pub use self::multi_packet::MultiPacket;
pub use super::send::Sq;
