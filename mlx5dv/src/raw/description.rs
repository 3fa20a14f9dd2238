//! Queues as plain data, for another processor or another language to drive. `include/devx_queue.h` declares the same
//! structures.

use std::ptr::NonNull;

use prm_layouts::doorbell::record;
use prm_layouts::ids::Cqn;
use zerocopy::{Immutable, IntoBytes};

use super::{CompletionRingParts, ReceiveRingParts, SendRingParts};

/// The text of `devx_queue.h`, for a build script or a run-time compiler. It declares [`QpDescription`] and
/// [`CqDescription`] for C, C++ and CUDA, with functions that post and poll. No GPU has run it.
pub const C_HEADER: &str = include_str!("../../include/devx_queue.h");

/// A queue pair that has been [exported](super::QpBuilder::export): `struct devx_qp` of the [C header](C_HEADER).
///
/// It holds for as long as the [`Qp`](super::Qp) lives. All counts start at 0. Where the processor that drives the queue
/// sees an address elsewhere, as a GPU does the doorbell, replace it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub struct QpDescription {
    /// The first block of the send ring.
    pub send_ring: u64,
    /// The big-endian word of the doorbell record that counts send blocks; 0 if the queue does not use it.
    pub send_record: u64,
    /// The 8-byte doorbell register, always as this process maps it; 0 for a managed send queue.
    pub doorbell: u64,
    /// The first WQE of the receive ring; 0 if there is none.
    pub receive_ring: u64,
    /// The big-endian word of the doorbell record that counts receives; 0 if there is no receive ring.
    pub receive_record: u64,
    /// The queue pair's number.
    pub qpn: u32,
    /// The number that its CQEs carry.
    pub user_index: u32,
    /// The 64-byte blocks of the send ring: a power of two.
    pub send_blocks: u32,
    /// The largest send WQE that the adapter takes.
    pub max_wqe_bytes: u32,
    /// The WQEs of the receive ring: a power of two, or 0.
    pub receive_slots: u32,
    /// The bytes of each.
    pub receive_stride: u32,
}

impl QpDescription {
    /// Leaves the send record and the doorbell 0, as not every queue uses them.
    pub(super) fn new(send: &SendRingParts, receive: Option<&ReceiveRingParts>, user_index: u32) -> Self {
        let receive_record = |parts: &ReceiveRingParts| address_of(parts.record) + record::RECEIVE as u64;
        Self {
            send_ring: address_of(send.ring),
            send_record: 0,
            doorbell: 0,
            receive_ring: receive.map_or(0, |parts| address_of(parts.ring)),
            receive_record: receive.map_or(0, receive_record),
            qpn: send.qpn.get(),
            user_index,
            send_blocks: send.blocks,
            max_wqe_bytes: send.max_wqe_bytes as u32,
            receive_slots: receive.map_or(0, |parts| parts.slots),
            receive_stride: receive.map_or(0, |parts| parts.stride as u32),
        }
    }
}

/// Where the adapter puts a completion queue's CQEs: `enum devx_cq_mode` of the [C header](C_HEADER).
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[non_exhaustive]
#[repr(u32)]
pub enum CqMode {
    /// Round the ring, in the slots that the doorbell record has given back. With none free, the queue fails.
    Ordinary = 0,
    /// Round the ring, whatever has been read.
    IgnoresOverrun = 1,
    /// Always in the first slot.
    Collapsed = 2,
}

/// A completion queue that has been [exported](super::CqBuilder::export): `struct devx_cq` of the
/// [C header](C_HEADER). It holds for as long as the [`Cq`](super::Cq) lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub struct CqDescription {
    /// The first slot. All start as unwritten.
    pub ring: u64,
    /// The big-endian word of the doorbell record that counts consumed CQEs; 0 if the adapter does not read it.
    pub record: u64,
    /// The queue's number.
    pub cqn: u32,
    /// How many slots there are: a power of two.
    pub slots: u32,
    /// The bytes of each: 64, or 128 of which the CQE is the second half.
    pub stride: u32,
    /// Where the adapter puts CQEs.
    pub mode: CqMode,
}

impl CqDescription {
    pub(super) fn new(cqn: Cqn, parts: &CompletionRingParts, mode: CqMode) -> Self {
        let record = address_of(parts.record) + record::CQ_CONSUMED as u64;
        Self {
            ring: address_of(parts.ring),
            record: if mode == CqMode::Ordinary { record } else { 0 },
            cqn: cqn.get(),
            slots: parts.slots,
            stride: parts.stride as u32,
            mode,
        }
    }
}

/// Exposed, as whoever reads a description makes a pointer of it.
pub(super) fn address_of(place: NonNull<u8>) -> u64 {
    place.as_ptr().expose_provenance() as u64
}
