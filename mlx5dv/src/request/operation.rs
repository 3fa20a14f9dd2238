//! What a safe queue knows about an operation.

use super::umr::Remap;
use super::writer::Segments;
use super::{Offloads, OperationError, op};

/// What has completed.
#[doc(alias = "ibv_wc_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A SEND of this end.
    #[doc(alias = "IBV_WC_SEND")]
    Send,
    /// An RDMA WRITE of this end.
    #[doc(alias = "IBV_WC_RDMA_WRITE")]
    Write,
    /// An RDMA READ of this end.
    #[doc(alias = "IBV_WC_RDMA_READ")]
    Read,
    /// An atomic of this end.
    #[doc(alias("IBV_WC_COMP_SWAP", "IBV_WC_FETCH_ADD"))]
    Atomic,
    /// A NOP.
    Nop,
    /// A receive, which holds the peer's message.
    #[doc(alias = "IBV_WC_RECV")]
    Receive,
    /// A receive that the peer's WRITE with an immediate value has used up. Its buffer is empty.
    #[doc(alias = "IBV_WC_RECV_RDMA_WITH_IMM")]
    PeerWrite,
    /// A DMA memcpy.
    #[doc(alias = "MLX5DV_WC_MEMCPY")]
    Memcpy,
    /// A DUMP.
    Dump,
    /// A WAIT.
    Wait,
    /// The mapping, change of rights or invalidation of a [`UmrKey`](crate::UmrKey).
    #[doc(alias("MLX5DV_WC_UMR", "IBV_WC_LOCAL_INV"))]
    KeyChange,
}

/// An operation whose effect on memory the library knows, so that a safe queue can take it.
pub trait Operation: Effect {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Effect: Segments {
    /// The kind of its completion.
    const KIND: CompletionKind;
    /// Whether the adapter writes to its local data.
    const FILLS_DATA: bool = false;
    /// The size of the value that an atomic operation returns; 0 for any other.
    const ATOMIC_BYTES: u8 = 0;

    /// Itself, if it changes a key.
    #[inline(always)]
    fn as_remap(&self) -> Option<&Remap> {
        None
    }

    /// The most bytes that its target takes.
    #[inline(always)]
    fn remote_len(&self) -> u64 {
        u64::MAX
    }

    /// Checks what is particular to it, with `data_len` bytes of local data, and fills in what only the queue knows.
    #[inline(always)]
    fn admit(&mut self, _data_len: usize, _queue: &Offloads) -> Result<(), OperationError> {
        Ok(())
    }
}

impl Operation for op::Send {}
impl Operation for op::Write {}
impl Operation for op::Read {}
impl Operation for op::Nop {}

impl Effect for op::Send {
    const KIND: CompletionKind = CompletionKind::Send;
}

impl Effect for op::Nop {
    const KIND: CompletionKind = CompletionKind::Nop;
}

impl Effect for op::Write {
    const KIND: CompletionKind = CompletionKind::Write;

    #[inline(always)]
    fn remote_len(&self) -> u64 {
        self.0.len
    }
}

impl Effect for op::Read {
    const KIND: CompletionKind = CompletionKind::Read;
    const FILLS_DATA: bool = true;

    #[inline(always)]
    fn remote_len(&self) -> u64 {
        self.0.len
    }
}
