//! What can go wrong on the data path. None of these allocates.

use prm_layouts::cqe::Cqe;
use prm_layouts::signature::SignatureErrorCqe;
use prm_layouts::values::WqeOpcode;
use prm_layouts::wqe::{BLOCK, MAX_UNITS, UNIT};

use crate::error::{CompletionError, Error, ErrorKind};
use crate::memory::KeyError;
use crate::request::OperationError;

/// Why a request was not posted. The queue is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PostError {
    /// The ring has no room until some of its requests have completed.
    #[error("the queue is full: poll its completion queue to make room")]
    Full,
    /// The request can never fit this queue.
    #[error(
        "the request needs a WQE of {bytes} bytes and this queue takes {limit} at most: {}",
        advice_for_size(*.bytes, *.limit)
    )]
    WqeTooLarge {
        /// The size of its WQE.
        bytes: u32,
        /// The largest WQE of this queue.
        limit: u32,
    },
    /// The request is several WQEs, which together exceed half of the ring.
    #[error(
        "the request takes {blocks} blocks, which is more than half of the ring: a `send_depth` of {} holds it",
        depth_for(*.blocks as usize)
    )]
    RingTooShort {
        /// The 64-byte blocks of all its WQEs.
        blocks: u32,
    },
    /// A READ is scattered over more entries than it can be.
    #[error("the READ has {entries} entries, and can have {limit} at most")]
    TooManyEntries {
        /// Its entries.
        entries: u32,
        /// The most: 30 on RC, and 27 on DC.
        limit: u32,
    },
    /// The datagram is longer than the port's MTU.
    #[error("a datagram of {bytes} bytes is longer than the port's MTU of {limit}")]
    DatagramTooLong {
        /// Its length.
        bytes: u32,
        /// The longest datagram.
        limit: u32,
    },
    /// A datagram cannot invalidate a key.
    #[error("a datagram cannot invalidate a key")]
    NotForDatagrams,
    /// A SEND on UC cannot invalidate a key.
    #[error("a SEND on an unreliable connection cannot invalidate a key")]
    NotForUnreliable,
    /// The queue pair cannot send yet.
    #[error("the queue pair is not connected yet")]
    NotConnected,
    /// The queue pair was made without receives of its own.
    #[error("the queue pair has no receive queue of its own")]
    NoReceiveQueue,
    /// The frame is shorter than an Ethernet header.
    #[error("a frame of {bytes} bytes is shorter than an Ethernet header")]
    Runt {
        /// Its length.
        bytes: u8,
    },
    /// The frame is longer than the port's MTU allows.
    #[error("a frame of {bytes} bytes is longer than the {limit} that the port's MTU allows")]
    FrameTooLong {
        /// Its length.
        bytes: u32,
        /// The longest frame, with its header and a VLAN tag and without its FCS.
        limit: u32,
    },
    /// The adapter cannot segment TCP.
    #[error("this adapter does not offer TSO (max_lso_cap)")]
    NoTso,
    /// The packet of a TSO does not start with its headers, or has nothing behind them.
    #[error("a TSO needs whole Ethernet, IP and TCP headers in its first piece, and a payload")]
    NotTcp,
    /// A TSO asks for segments without payload.
    #[error("a TSO needs an MSS of at least 1")]
    ZeroMss,
    /// The packet of a TSO is longer than the adapter segments.
    #[error("a TSO of {bytes} bytes is longer than the {limit} that this adapter segments (max_lso_cap)")]
    TsoTooLong {
        /// Its length, with its headers.
        bytes: u32,
        /// The longest packet.
        limit: u32,
    },
    /// The request does not fit the [`RemoteRegion`](crate::RemoteRegion) that it was given.
    #[error("the request has {bytes} bytes, and its remote region only {limit}")]
    BeyondRemoteRegion {
        /// Its length.
        bytes: u32,
        /// That of the region.
        limit: u32,
    },
    /// A READ, an atomic or a receive would fill a range of a region that the adapter may not write.
    #[error("the request fills a range of a region that was registered without `Access::LOCAL_WRITE`")]
    NotWritable,
    /// A range or a device buffer is not of the queue's protection domain.
    #[error("the request's memory is registered in another protection domain, or on another adapter")]
    OtherDomain,
    /// The queue's small messages are copied from their CQEs, and the memory of this receive rules that out.
    #[error(
        "this queue takes small messages in their CQEs, so it receives only into a `Buffer`: make this memory before \
         the queue, or call `Pd::disable_scatter_to_cqe` first"
    )]
    ScatterToCqe,
    /// The buffer or range for an atomic's reply is shorter than the value.
    #[error("the reply of the atomic needs a range of {bytes} bytes, or a buffer that large")]
    ReplyTooShort {
        /// The size of the value.
        bytes: u8,
    },
    /// A [`UmrKey`](crate::UmrKey) is in use, or is not mapped as the request needs.
    #[error(transparent)]
    Key(KeyError),
    /// The adapter does not offer the operation.
    #[error(
        "this adapter does not offer {opcode} on {bytes} bytes: see `devx caps atomic` for atomic_operations, and \
         atomic_size_qp or atomic_size_dc"
    )]
    Unsupported {
        /// The operation.
        opcode: WqeOpcode,
        /// The size of its operand.
        bytes: u8,
    },
    /// A memcpy, a DUMP, a WAIT or a wide atomic is wrong, or this queue was not made for it.
    #[error(transparent)]
    Operation(#[from] OperationError),
}

impl PostError {
    pub(crate) fn too_large(units: usize, limit: usize) -> Self {
        let bytes = |units: usize| saturated(units.saturating_mul(UNIT));
        Self::WqeTooLarge { bytes: bytes(units), limit: bytes(limit) }
    }

    pub(crate) fn beyond_remote_region(bytes: usize, limit: u64) -> Self {
        Self::BeyondRemoteRegion { bytes: saturated(bytes), limit: limit.try_into().unwrap_or(u32::MAX) }
    }

    pub(crate) fn too_many_entries(entries: usize, limit: usize) -> Self {
        Self::TooManyEntries { entries: saturated(entries), limit: saturated(limit) }
    }
}

fn saturated(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// A request may take half of a safe queue's ring.
fn depth_for(blocks: usize) -> usize {
    2 * blocks.next_power_of_two()
}

/// A WQE is limited by the adapter, and by the ring, of which it may take half on a safe queue.
fn advice_for_size(bytes: u32, limit: u32) -> String {
    /// Every adapter takes this much on every transport, so a lower limit is the ring's. A ConnectX-6 Dx has no
    /// more on DC.
    const MIN_ADAPTER_LIMIT: u32 = 256;
    const SHORTEN: &str = "use less inline data, fewer buffers, or for a raw UMR `list_at`";
    let depth = depth_for((bytes as usize).div_ceil(BLOCK));
    match bytes {
        ..=MIN_ADAPTER_LIMIT => {
            format!("a `send_depth` of {depth} blocks holds it; for a receive, raise `scatter_entries`")
        }
        _ if bytes as usize > MAX_UNITS * UNIT || limit > MIN_ADAPTER_LIMIT => SHORTEN.into(),
        _ => format!("{SHORTEN}; on RC and UD, a `send_depth` of {depth} blocks holds it"),
    }
}

/// Why polling gave no successful completion. The CQE has been consumed, so polling can go on, unless the ring has been
/// lapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PollError {
    /// A request failed.
    #[error(transparent)]
    Failed(#[from] CompletionError),
    /// The CQE belongs to no outstanding request of the queues that were polled for.
    #[error("the adapter reported a completion that matches no outstanding request: {0:?}")]
    Unexpected(Cqe),
    /// More CQEs have waited than an [`OverrunRing`](super::OverrunRing) holds, so some may have been overwritten.
    #[error(
        "the completion queue has overrun, and completions are lost: replace it and its queue pairs, and make it \
         larger or poll it sooner"
    )]
    Lapped,
    /// A request was flushed, and its CQE in a [collapsed queue](super::CollapsedSlot) has taken the place of any that
    /// said why. It and the requests before it have ended; which of those succeeded is not known.
    #[error(
        "request {} and all before it have ended, and a flush has overwritten the CQEs that said how: to learn \
         the cause, use a CQ that is not collapsed",
        .0.tag()
    )]
    Overwritten(CompletionError),
    /// A block has failed its check under a key with signatures. This completes no request, and fails none.
    /// [`Signatures::explain`](crate::Signatures::explain) reads it.
    #[error("the signature of the block at offset {} under key {} is wrong", .0.sig_err_offset(), .0.mkey())]
    Signature(SignatureErrorCqe),
}

impl PollError {
    /// For a CQE that completes no request.
    #[cold]
    pub(super) fn unmatched(cqe: &Cqe) -> Self {
        cqe.as_signature_error().map_or(Self::Unexpected(*cqe), |error| Self::Signature(*error))
    }
}

impl From<PostError> for Error {
    fn from(error: PostError) -> Self {
        let kind = match error {
            PostError::Full => ErrorKind::Exhausted,
            PostError::Unsupported { .. } | PostError::NoTso => ErrorKind::Unsupported,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, error)
    }
}

impl From<PollError> for Error {
    fn from(error: PollError) -> Self {
        match error {
            PollError::Failed(error) => error.into(),
            _ => Self::new(ErrorKind::Completion, error),
        }
    }
}
