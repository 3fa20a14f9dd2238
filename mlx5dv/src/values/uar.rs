//! The kinds of doorbell register.

use std::fmt;

/// The kinds of doorbell register (UAR), best for latency first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum UarKind {
    /// Write-combining, for one queue: a lone WQE is copied to it, which saves the adapter a fetch. An adapter
    /// has few of these, and most virtual machines none.
    #[doc(alias = "MLX5DV_UAR_ALLOC_TYPE_BF")]
    BlueFlame,
    /// Non-cached, for one queue. It needs rdma-core 45.
    #[doc(alias = "MLX5DV_UAR_ALLOC_TYPE_NC_DEDICATED")]
    Dedicated,
    /// The one non-cached register that all queues and threads of a device can share.
    #[doc(alias = "MLX5DV_UAR_ALLOC_TYPE_NC")]
    #[default]
    Shared,
}

impl fmt::Display for UarKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BlueFlame => "BlueFlame",
            Self::Dedicated => "dedicated non-cached",
            Self::Shared => "shared non-cached",
        })
    }
}
