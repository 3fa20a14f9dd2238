//! What a safe queue must have been made with to take the requests that stay in the adapter, and why it refuses one.

use prm_layouts::ids::Cqn;

use super::DmaMemcpy;
use super::dump::MAX_DUMP_BYTES;
use crate::error::{Error, ErrorKind};

/// The requests that a safe queue takes besides those of its transport. Only this crate can name the type.
#[derive(Debug, Default)]
pub struct Offloads {
    pub(crate) memcpy: Option<DmaMemcpy>,
    /// The completion queues that a WAIT may name. The queue pair keeps them alive.
    pub(crate) waits_on: Box<[Cqn]>,
    pub(crate) dumps: bool,
}

/// What is wrong with a memcpy, a DUMP, a WAIT or a wide atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OperationError {
    /// The queue pair was not made for memcpy.
    #[error("a memcpy needs an RC queue pair that was made with `memcpy()`")]
    MemcpyNotEnabled,
    /// A memcpy is empty, or longer than the adapter allows.
    #[error("a memcpy has 1 to {limit} bytes (log_dma_mmo_max_size), not {bytes}")]
    MemcpyLength {
        /// Its length.
        bytes: u32,
        /// The longest.
        limit: u32,
    },
    /// The two sides of a memcpy differ in length.
    #[error("the source of a memcpy has {from} bytes, and its destination {to}")]
    MemcpyMismatch {
        /// The length of the destination.
        to: u32,
        /// That of the source.
        from: u32,
    },
    /// The two sides of a memcpy share bytes.
    #[error("the source and the destination of a memcpy overlap")]
    MemcpyOverlap,
    /// A DUMP was posted on DC.
    #[error("a DUMP needs an RC queue pair")]
    DumpNotOnRc,
    /// A DUMP is empty, or longer than every path allows.
    #[error("a DUMP reads 1 to {MAX_DUMP_BYTES} bytes (the smallest MTU), not {bytes}")]
    DumpLength {
        /// Its length.
        bytes: u32,
    },
    /// The queue pair was not made to wait on this completion queue.
    #[error("a WAIT on CQ {cq} needs an RC queue pair that was made with `waits_on` that queue")]
    WaitNotEnabled {
        /// The completion queue.
        cq: Cqn,
    },
    /// The target of an atomic of 16 or 32 bytes is not aligned to that size.
    #[error("the target of an atomic of {bytes} bytes must be aligned to {bytes}")]
    Misaligned {
        /// The size of the operand.
        bytes: u8,
    },
}

impl From<OperationError> for Error {
    #[cold]
    fn from(error: OperationError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}
