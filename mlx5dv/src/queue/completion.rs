//! A request that has succeeded.

use std::fmt;

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::{MemoryKey, Qpn};
use prm_layouts::values::{CqeOpcode, WqeOpcode};

use super::lane::Posted;
use crate::device::Atomics;
use crate::memory::Buffer;

/// What has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A SEND of this end.
    Send,
    /// An RDMA WRITE of this end.
    Write,
    /// An RDMA READ of this end.
    Read,
    /// An atomic of this end.
    Atomic,
    /// A NOP.
    Nop,
    /// A receive, which holds the peer's message.
    Receive,
    /// A receive that the peer's WRITE with an immediate value has used up. Its buffer is empty.
    PeerWrite,
}

/// A request that has succeeded, with its buffer. Dropping it returns the buffer to its pool.
pub struct Completion {
    pub(super) tag: u64,
    pub(super) buffer: Option<Buffer>,
    /// Of an unsignalled request, this is the CQE of the later one that shows it to be done.
    pub(super) cqe: Cqe,
    /// Meaningless for a receive.
    pub(super) posted: Posted,
    /// Of a receive: the bytes before its message.
    pub(super) header_bytes: u8,
    pub(super) atomics: Atomics,
}

impl Completion {
    /// The request's tag.
    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The queue pair.
    #[inline(always)]
    pub fn qpn(&self) -> Qpn {
        self.cqe.qpn()
    }

    /// What has completed.
    #[inline]
    pub fn kind(&self) -> CompletionKind {
        match (self.cqe.opcode(), self.posted.opcode) {
            (CqeOpcode::RESP_WR_IMM, _) => CompletionKind::PeerWrite,
            (opcode, _) if opcode != CqeOpcode::REQ => CompletionKind::Receive,
            _ if self.posted.atomic_bytes != 0 => CompletionKind::Atomic,
            (_, WqeOpcode::RDMA_WRITE | WqeOpcode::RDMA_WRITE_IMM) => CompletionKind::Write,
            (_, WqeOpcode::RDMA_READ) => CompletionKind::Read,
            (_, WqeOpcode::NOP) => CompletionKind::Nop,
            _ => CompletionKind::Send,
        }
    }

    /// The bytes of its buffer: what was received, read or sent. Empty if it has none.
    #[inline(always)]
    pub fn data(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }

    /// Its buffer, to be used again. Of a gathered request this is the first, which
    /// [leads to the others](Buffer::take_next).
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.buffer
    }

    /// The bytes that the peer sent or wrote, if this is a receive.
    #[inline]
    pub fn received_len(&self) -> Option<usize> {
        (self.cqe.opcode() != CqeOpcode::REQ)
            .then(|| self.cqe.byte_cnt().saturating_sub(self.header_bytes.into()) as usize)
    }

    /// What the adapter put before a datagram.
    pub(crate) fn header(&self) -> Option<&[u8; crate::address::GRH_BYTES]> {
        self.buffer.as_ref().filter(|_| self.header_bytes != 0)?.skipped().first_chunk()
    }

    /// The immediate value that came with a receive.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(self.cqe.opcode(), CqeOpcode::RESP_WR_IMM | CqeOpcode::RESP_SEND_IMM)
            .then(|| self.cqe.imm_inval_pkey())
    }

    /// The key that the peer's SEND has invalidated.
    #[inline]
    pub fn invalidated(&self) -> Option<MemoryKey> {
        (self.cqe.opcode() == CqeOpcode::RESP_SEND_INV).then(|| MemoryKey::new(self.cqe.imm_inval_pkey()))
    }

    /// The value that an atomic found at its target. Its buffer holds the same, in the adapter's byte order.
    #[inline]
    pub fn atomic_value(&self) -> Option<u64> {
        let reply = Some(self.data()).filter(|_| self.kind() == CompletionKind::Atomic)?;
        let narrow = || reply.try_into().ok().map(|bytes| self.atomics.reply_u32(bytes).into());
        reply.try_into().ok().map(|bytes| self.atomics.reply_u64(bytes)).or_else(narrow)
    }

    /// When the adapter wrote the CQE. [`Clock::nanos`](crate::Clock::nanos) converts it.
    #[inline]
    pub fn timestamp(&self) -> u64 {
        self.cqe.timestamp()
    }

    /// The whole CQE. That of an unsignalled request is the later one's which shows it to be done.
    #[inline]
    pub fn cqe(&self) -> &Cqe {
        &self.cqe
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Completion");
        fields.field("kind", &self.kind()).field("tag", &self.tag).field("qpn", &self.qpn());
        fields.field("buffer", &self.buffer).finish_non_exhaustive()
    }
}
