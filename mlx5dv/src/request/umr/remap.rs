//! The requests with which a safe queue changes a [`UmrKey`].

use prm_layouts::values::WqeOpcode;

use crate::error::Result;
use crate::memory::{Change, Mapping, UmrKey};
use crate::request::operation::Effect;
use crate::request::writer::{Segments, Writer};
use crate::request::{CompletionKind, Operation, Request};
use crate::values::Access;

/// A change of a [`UmrKey`], for the safe queues of RC and DC.
#[derive(Clone, Debug)]
pub struct Remap {
    pub(crate) key: UmrKey,
    pub(crate) change: Change,
}

impl Request<Remap, ()> {
    fn remap(key: &UmrKey, change: Change) -> Self {
        Self::of(WqeOpcode::UMR, Remap { key: key.clone(), change }, ())
    }

    /// Points `key` at `mapping`, and gives it the mapping's rights and signatures. Later requests of the same send
    /// queue can use the key at once. The list goes into the WQE if the queue takes one of that size, and otherwise by
    /// pointer.
    ///
    /// A queue refuses this, like any change, while the key is [in use](crate::KeyError). On DC, the peer is ignored.
    ///
    /// # Errors
    /// - `InvalidInput`: the mapping is of another domain, needs more entries than the key has, does not suit its fixed
    ///   size, or has signatures that the key cannot have.
    /// - `Unsupported`: it is interleaved, and the adapter has `repeated_block_disabled`.
    #[doc(alias(
        "mlx5dv_wr_mr_list",
        "mlx5dv_wr_mr_interleaved",
        "mlx5dv_wr_mkey_configure",
        "IBV_WR_REG_MR"
    ))]
    pub fn map_key(key: &UmrKey, mapping: &Mapping) -> Result<Self> {
        key.check_mapping(mapping).map(|()| Self::remap(key, Change::Map(mapping.clone())))
    }

    /// Replaces the rights of `key`, which stays mapped as it is. A queue refuses a right that the memory lacks. A
    /// key that a peer has invalidated becomes valid again.
    #[doc(alias = "mlx5dv_wr_set_mkey_access_flags")]
    pub fn set_key_access(key: &UmrKey, access: Access) -> Self {
        Self::remap(key, Change::Access(access.completed()))
    }

    /// Makes every access through `key` fail until it is mapped again. Once this has completed, the key keeps no memory
    /// registered.
    #[doc(alias("IBV_WR_LOCAL_INV", "ibv_wr_local_inv"))]
    pub fn invalidate_key(key: &UmrKey) -> Self {
        Self::remap(key, Change::Invalidate)
    }
}

/// Its WQEs depend on the key's state and on the queue, so the queue writes them, as raw requests.
impl Segments for Remap {
    const NEEDS_SAFE_QUEUE: bool = true;

    fn max_units(&self) -> usize {
        0
    }

    fn write(&self, _: &mut Writer) {}
}

impl Operation for Remap {}

impl Effect for Remap {
    const KIND: CompletionKind = CompletionKind::KeyChange;

    #[inline(always)]
    fn as_remap(&self) -> Option<&Remap> {
        Some(self)
    }
}
