//! Work requests. The [safe queues](crate::RcQp) and the [raw rings](crate::raw::SendRing) take the same ones.

/// Implements `Segments` for types that put none.
macro_rules! without_segments {
    ($($Type:ty $({ $constant:item })?),*) => {$(
        impl $crate::request::writer::Segments for $Type {
            $($constant)?

            #[inline(always)]
            fn max_units(&self) -> usize {
                0
            }

            #[inline(always)]
            fn write(&self, _: &mut $crate::request::writer::Writer) {}
        }
    )*};
}

mod addressed;
mod atomic;
mod cross_channel;
mod dump;
pub(crate) mod frame;
mod local;
mod memcpy;
mod offloads;
mod operation;
mod owned;
mod receive;
mod target;
pub(crate) mod umr;
pub(crate) mod writer;

pub use addressed::Carries;
pub use atomic::{AtomicOperand, Masked};
pub use local::{AtomicReply, Contiguous, Destination, Inline, Payload};
pub use memcpy::{DmaMemcpy, MemcpyParts, MemcpySges};
pub(crate) use offloads::Offloads;
pub use offloads::OperationError;
pub use operation::{CompletionKind, Operation};
pub use owned::OwnedPayload;
pub(crate) use owned::{Owned, Unowned};
use prm_layouts::ids::MemoryKey;
use prm_layouts::values::{CompletionMode, FenceMode, WqeOpcode};
use prm_layouts::wqe::{
    AddressVector, AtomicSegment, ControlOptions, ControlSegment, InlineHeader, RemoteSegment, UNIT,
};
pub use receive::ReceiveBuffer;
use target::Target;
use writer::{Segments, UNITS_PER_BLOCK, Writer};
use zerocopy::{Immutable, IntoBytes};

use crate::memory::Remote;

// The sizes of a WQE's segments before its data.
pub(crate) const CONTROL_UNITS: usize = size_of::<ControlSegment>() / UNIT;
pub(crate) const ADDRESS_UNITS: usize = size_of::<AddressVector>() / UNIT;
pub(crate) const REMOTE_UNITS: usize = size_of::<RemoteSegment>() / UNIT;
pub(crate) const ATOMIC_UNITS: usize = size_of::<AtomicSegment>() / UNIT;

/// The kinds of [`Request`]. They keep a modifier off an operation that cannot take it.
pub mod op {
    use super::target::Target;

    /// A SEND.
    #[derive(Clone, Copy, Debug)]
    #[non_exhaustive]
    pub struct Send;

    /// An RDMA WRITE.
    #[derive(Clone, Copy, Debug)]
    pub struct Write(pub(super) Target);

    /// An RDMA READ.
    #[derive(Clone, Copy, Debug)]
    pub struct Read(pub(super) Target);

    pub use super::atomic::Atomic;
    pub use super::cross_channel::{Enable, Wait};
    pub use super::dump::Dump;
    pub use super::frame::Frame;
    pub use super::memcpy::Memcpy;
    pub use super::umr::{Invalidate, Remap, SetPsv, Umr};

    /// A WQE that does nothing but complete.
    #[derive(Clone, Copy, Debug)]
    #[non_exhaustive]
    pub struct Nop;

    /// Any opcode with any segments, for the raw rings.
    #[derive(Clone, Copy, Debug)]
    #[non_exhaustive]
    pub struct Custom;
}

/// A work request for a send queue: an operation `Op`, its local data `D`, and on some transports an address `A`.
///
/// A request is a plain value that the compiler takes apart: building and posting one costs no more than
/// writing its WQE by hand. It asks for a completion unless it is made [`unsignalled`](Self::unsignalled).
#[doc(alias("ibv_send_wr", "WQE", "wr"))]
#[derive(Clone, Copy, Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Request<Op, D, A = ()> {
    pub(crate) opcode: WqeOpcode,
    pub(crate) opmod: u8,
    pub(crate) options: ControlOptions,
    pub(crate) tag: u64,
    pub(crate) address: A,
    pub(crate) op: Op,
    pub(crate) data: D,
}

impl<Op, D> Request<Op, D> {
    #[inline(always)]
    fn of(opcode: WqeOpcode, op: Op, data: D) -> Self {
        let options = ControlOptions::new().with_completion_mode(CompletionMode::ALWAYS);
        Self { opcode, opmod: 0, options, tag: 0, address: (), op, data }
    }

    /// Puts the segments that a transport needs, such as an address vector, behind the control segment.
    #[inline(always)]
    pub(crate) fn with_address<A>(self, address: A) -> Request<Op, D, A> {
        let Self { opcode, opmod, options, tag, address: (), op, data } = self;
        Request { opcode, opmod, options, tag, address, op, data }
    }
}

impl<D: Payload> Request<op::Send, D> {
    /// Sends `data` to the peer's next posted receive.
    #[doc(alias("IBV_WR_SEND", "ibv_wr_send"))]
    #[inline(always)]
    pub fn send(data: D) -> Self {
        Self::of(WqeOpcode::SEND, op::Send, data)
    }
}

impl<D, A> Request<op::Send, D, A> {
    /// Also delivers `value` as `imm_data` in the peer's completion. It is a host integer, with no `htonl`. Replaces
    /// any key to invalidate.
    #[doc(alias("IBV_WR_SEND_WITH_IMM", "ibv_wr_send_imm", "imm_data"))]
    #[inline(always)]
    pub fn with_immediate(self, value: u32) -> Self {
        Self { opcode: WqeOpcode::SEND_IMM, options: self.options.with_imm(value), ..self }
    }

    /// Also invalidates the peer's `key`, which must allow that. Replaces any immediate value.
    #[doc(alias("IBV_WR_SEND_WITH_INV", "ibv_wr_send_inv", "invalidate_rkey"))]
    #[inline(always)]
    pub fn with_invalidate(self, key: MemoryKey) -> Self {
        Self { opcode: WqeOpcode::SEND_INVAL, options: self.options.with_imm(key.get()), ..self }
    }
}

impl<D: Payload> Request<op::Write, D> {
    /// Writes `data` to the peer's memory. If `to` is a [`RemoteRegion`](crate::RemoteRegion), a safe queue refuses
    /// more than fits it; likewise for a READ and an atomic.
    #[doc(alias("IBV_WR_RDMA_WRITE", "ibv_wr_rdma_write"))]
    #[inline(always)]
    pub fn write(data: D, to: impl Into<Remote>) -> Self {
        Self::of(WqeOpcode::RDMA_WRITE, op::Write(Target::new(to)), data)
    }
}

impl<D, A> Request<op::Write, D, A> {
    /// Also delivers `value` as `imm_data` in a completion of the peer, which uses up one of its receives.
    #[doc(alias("IBV_WR_RDMA_WRITE_WITH_IMM", "ibv_wr_rdma_write_imm", "imm_data"))]
    #[inline(always)]
    pub fn with_immediate(self, value: u32) -> Self {
        Self { opcode: WqeOpcode::RDMA_WRITE_IMM, options: self.options.with_imm(value), ..self }
    }
}

impl<D: Destination> Request<op::Read, D> {
    /// Reads as many bytes of the peer's memory as `into` is long. A buffer from
    /// [`Pool::take`](crate::Pool::take) is empty and reads nothing: use [`take_len`](crate::Pool::take_len).
    ///
    /// It can be scattered over 30 entries on RC, and 27 on DC.
    #[doc(alias("IBV_WR_RDMA_READ", "ibv_wr_rdma_read"))]
    #[inline(always)]
    pub fn read(into: D, from: impl Into<Remote>) -> Self {
        Self::of(WqeOpcode::RDMA_READ, op::Read(Target::new(from)), into)
    }
}

impl Request<op::Nop, ()> {
    /// Does nothing. Its completion shows that all earlier requests are done.
    #[inline(always)]
    pub fn nop() -> Self {
        Self::of(WqeOpcode::NOP, op::Nop, ())
    }
}

impl Request<op::Custom, ()> {
    /// A control segment of any opcode, to which [`segment`](Self::segment) adds the rest. The ring fills in
    /// the index, the queue number and the size.
    #[doc(alias("mlx5dv_wr_raw_wqe", "mlx5dv_set_ctrl_seg"))]
    #[inline(always)]
    pub fn custom(opcode: WqeOpcode, opmod: u8) -> Self {
        Self { opmod, ..Self::of(opcode, op::Custom, ()) }
    }
}

impl<D> Request<op::Custom, D> {
    /// Appends a layout of [`prm_layouts::wqe`], or any bytes, padded with zeros to a multiple of 16.
    #[inline(always)]
    pub fn segment<S: IntoBytes + Immutable + ?Sized>(
        self,
        segment: &S,
    ) -> Request<op::Custom, (D, Bytes<'_>)> {
        let Self { opcode, opmod, options, tag, address, op, data } = self;
        Request { opcode, opmod, options, tag, address, op, data: (data, Bytes(segment.as_bytes())) }
    }

    /// Replaces the second half of the control segment.
    #[inline(always)]
    pub fn with_options(self, options: ControlOptions) -> Self {
        Self { options, ..self }
    }
}

impl<Op, D, A> Request<Op, D, A> {
    /// Sets the `wr_id`: the number that comes back with the completion. It is 0 otherwise.
    #[doc(alias = "wr_id")]
    #[inline(always)]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Asks for no CQE. The request is known to be done when a later one completes.
    #[doc(alias = "unsignaled")]
    #[inline(always)]
    pub fn unsignalled(self) -> Self {
        self.signalled(false)
    }

    /// Chooses at run time whether to ask for a CQE.
    #[doc(alias("IBV_SEND_SIGNALED", "signaled", "sq_sig_all"))]
    #[inline(always)]
    pub fn signalled(self, is_signalled: bool) -> Self {
        let mode = if is_signalled { CompletionMode::ALWAYS } else { CompletionMode::ON_ERROR };
        Self { options: self.options.with_completion_mode(mode), ..self }
    }

    /// Wakes a peer that sleeps until a solicited completion.
    #[doc(alias = "IBV_SEND_SOLICITED")]
    #[inline(always)]
    pub fn solicited(self) -> Self {
        Self { options: self.options.with_solicited(true), ..self }
    }

    /// Holds the request back until earlier READs and atomics have completed.
    #[doc(alias = "IBV_SEND_FENCE")]
    #[inline(always)]
    pub fn fenced(self) -> Self {
        Self { options: self.options.with_fence_mode(FenceMode::READS), ..self }
    }

    #[inline(always)]
    pub(crate) fn without_address(self) -> Request<Op, D> {
        let Self { opcode, opmod, options, tag, op, data, .. } = self;
        Request { opcode, opmod, options, tag, address: (), op, data }
    }

    #[inline(always)]
    pub(crate) fn map_data<E>(self, map: impl FnOnce(D) -> E) -> Request<Op, E, A> {
        let Self { opcode, opmod, options, tag, address, op, data } = self;
        Request { opcode, opmod, options, tag, address, op, data: map(data) }
    }

    /// Takes back the local data, as after a refusal.
    pub fn into_data(self) -> D {
        self.data
    }
}

impl<Op: Segments, D: Segments, A: Segments> Request<Op, D, A> {
    /// The most units that the WQE can take, with its control segment.
    #[inline(always)]
    pub(crate) fn max_units(&self) -> usize {
        self.data.max_units().saturating_add(self.units_before_data())
    }

    #[inline(always)]
    pub(crate) fn units_before_data(&self) -> usize {
        CONTROL_UNITS + self.address.max_units() + self.op.max_units()
    }

    /// Its data, if that can be inlined with no more blocks than its entry takes.
    #[inline(always)]
    pub(crate) fn inline_data(&self) -> Option<Inline<'_>> {
        self.data.own_bytes().filter(|bytes| bytes.len() <= self.inline_limit()).map(Inline)
    }

    #[inline(always)]
    fn inline_limit(&self) -> usize {
        let before = self.units_before_data();
        let room =
            ((before + 1).next_multiple_of(UNITS_PER_BLOCK) - before) * UNIT - size_of::<InlineHeader>();
        if Op::TAKES_INLINE && self.data.own_bytes().is_some() { room } else { 0 }
    }

    /// Whether its data is one entry that may be empty, or short enough to inline.
    #[inline(always)]
    pub(crate) fn may_be_short(&self) -> bool {
        // With a power of two as the bound, the count is tested as it lies in the entry, with no swap.
        let high_bits = !((self.inline_limit() as u32 + 1).next_power_of_two() - 1);
        self.data.lone_entry().is_some_and(|entry| entry.byte_count().to_be() & high_bits.to_be() == 0)
    }
}

/// Segments of a [custom](Request::custom) request, as bytes.
#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a>(pub(crate) &'a [u8]);

without_segments!((), op::Send { const TAKES_INLINE: bool = true; }, op::Nop, op::Custom);

macro_rules! with_remote_segment {
    ($($Type:ty: $is_read:literal),*) => {$(
        impl Segments for $Type {
            const IS_READ: bool = $is_read;
            const TAKES_INLINE: bool = !$is_read;

            #[inline(always)]
            fn max_units(&self) -> usize {
                1
            }

            #[inline(always)]
            fn write(&self, writer: &mut Writer) {
                writer.put(self.0.place.segment());
            }
        }
    )*};
}

with_remote_segment!(op::Write: false, op::Read: true);
