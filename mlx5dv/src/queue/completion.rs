//! A request that has succeeded.

use std::fmt;

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::values::CqeOpcode;

use super::slot::Finished;
use crate::device::Atomics;
use crate::memory::{Bounds, Buffer, DeviceBuffer, Gather, Held, RegionRange, Unpacked};
use crate::request::CompletionKind;

/// A work completion: a request that has succeeded, with its buffer. Dropping it returns the buffer to its pool.
#[doc(alias("ibv_wc", "wc", "CQE"))]
pub struct Completion {
    tag: u64,
    held: Held,
    bounds: Bounds,
    /// Of an unsignalled request, this is the CQE of the later one that shows it to be done.
    cqe: Cqe,
    kind: CompletionKind,
    /// Of a receive: the bytes before its message.
    header_bytes: u8,
    atomics: Atomics,
}

impl Completion {
    #[inline(always)]
    pub(super) fn new(request: Finished, cqe: &Cqe, header_bytes: u8, atomics: Atomics) -> Self {
        let Finished { tag, held, bounds, posted } = request;
        Self { tag, held, bounds, cqe: *cqe, kind: posted.kind, header_bytes, atomics }
    }

    /// The request's tag (`wr_id`).
    #[doc(alias = "wr_id")]
    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The queue pair.
    #[doc(alias("qp_num", "ibv_wc_read_qp_num"))]
    #[inline(always)]
    pub fn qpn(&self) -> Qpn {
        self.cqe.qpn()
    }

    /// What has completed.
    #[doc(alias("opcode", "ibv_wc_read_opcode"))]
    #[inline]
    pub fn kind(&self) -> CompletionKind {
        if self.cqe.opcode() == CqeOpcode::RESP_WR_IMM { CompletionKind::PeerWrite } else { self.kind }
    }

    /// The bytes of its [`Buffer`]: what was received, read or sent. Empty if it has none, as with a range of a
    /// region.
    #[inline(always)]
    pub fn data(&self) -> &[u8] {
        self.held.bytes()
    }

    /// Its buffer, to be used again. Of an array or `Vec` of buffers this is the first, which
    /// [leads to the others](Buffer::take_next).
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.held.into_buffer()
    }

    /// Its buffer, if that has no host pointer.
    pub fn into_device_buffer(self) -> Option<DeviceBuffer> {
        if let Unpacked::DeviceBuffer(buffer) = self.held.unpack() { Some(buffer) } else { None }
    }

    /// Its range, to be used again, if the request's data was one alone. An atomic keeps only the part for its reply.
    #[inline(always)]
    pub fn into_range(self) -> Option<RegionRange> {
        // SAFETY: both are from one slot, which a range fills together.
        unsafe { self.held.into_range(self.bounds) }
    }

    /// Its list, if the request's data was one.
    pub fn into_gather(self) -> Option<Gather> {
        if let Unpacked::Gather(gather) = self.held.unpack() { Some(gather) } else { None }
    }

    /// The `byte_len` of a receive: the bytes that the peer sent or wrote. On UD it leaves out the GRH.
    #[doc(alias("byte_len", "ibv_wc_read_byte_len"))]
    #[inline]
    pub fn received_len(&self) -> Option<usize> {
        (self.cqe.opcode() != CqeOpcode::REQ)
            .then(|| self.cqe.byte_cnt().saturating_sub(self.header_bytes.into()) as usize)
    }

    /// What the adapter put before a datagram.
    pub(crate) fn header(&self) -> Option<&[u8; crate::address::GRH_BYTES]> {
        self.held.skipped_bytes().first_chunk().filter(|_| self.header_bytes != 0)
    }

    /// The immediate value (`imm_data`) that came with a receive, as a host integer.
    #[doc(alias("imm_data", "IBV_WC_WITH_IMM", "ibv_wc_read_imm_data"))]
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(self.cqe.opcode(), CqeOpcode::RESP_WR_IMM | CqeOpcode::RESP_SEND_IMM)
            .then(|| self.cqe.imm_inval_pkey())
    }

    /// The key that the peer's SEND has invalidated.
    #[doc(alias("invalidated_rkey", "IBV_WC_WITH_INV", "ibv_wc_read_invalidated_rkey"))]
    #[inline]
    pub fn invalidated(&self) -> Option<MemoryKey> {
        (self.cqe.opcode() == CqeOpcode::RESP_SEND_INV).then(|| MemoryKey::new(self.cqe.imm_inval_pkey()))
    }

    /// The value that an atomic found at its target. Its [`Buffer`] holds the same, in the adapter's byte order.
    /// For a reply in other memory this is `None`: [`Atomics::reply_u64`] converts that.
    #[inline]
    pub fn atomic_value(&self) -> Option<u64> {
        let reply = Some(self.data()).filter(|_| self.kind() == CompletionKind::Atomic)?;
        let narrow = || reply.try_into().ok().map(|bytes| self.atomics.reply_u32(bytes).into());
        reply.try_into().ok().map(|bytes| self.atomics.reply_u64(bytes)).or_else(narrow)
    }

    /// Like [`atomic_value`](Self::atomic_value), for an atomic on `[u64; WORDS]`. [`Atomics::reply_words`] converts a
    /// reply in other memory.
    #[inline]
    pub fn atomic_words<const WORDS: usize>(&self) -> Option<[u64; WORDS]> {
        self.atomics.reply_words(self.data()).filter(|_| self.kind() == CompletionKind::Atomic)
    }

    /// When the adapter wrote the CQE. [`Clock::nanos`](crate::Clock::nanos) converts it.
    #[doc(alias = "ibv_wc_read_completion_ts")]
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.cqe.timestamp()
    }

    /// The whole CQE. That of an unsignalled request is the later one's which shows it to be done.
    #[doc(alias = "mlx5_cqe64")]
    #[inline]
    pub fn cqe(&self) -> &Cqe {
        &self.cqe
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Completion");
        fields.field("kind", &self.kind()).field("tag", &self.tag).field("qpn", &self.qpn());
        fields.field("holds", &self.held).finish_non_exhaustive()
    }
}
