//! The peer's side of a request.

use std::ops::{Range, RangeBounds};

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::RemoteSegment;
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::resolve_range;
use crate::error::{Error, Result};

/// A place in a peer's registered memory. The peer's adapter checks every access against the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The address, as the key counts addresses.
    #[doc(alias("remote_addr", "raddr"))]
    pub address: u64,
    /// The peer's `rkey`.
    #[doc(alias = "rkey")]
    pub key: MemoryKey,
}

impl Remote {
    /// The place `bytes` further on, under the same key.
    #[inline(always)]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }

    #[inline(always)]
    pub(crate) fn segment(&self) -> RemoteSegment {
        *RemoteSegment::default().set_raddr(self.address).set_rkey(self.key)
    }
}

/// All that a peer needs to reach a region. As a [`Remote`], it stands for the region's first byte.
///
/// It travels by serde or as [bytes](Self::to_bytes).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RemoteRegion {
    /// Where the region starts, as the key counts addresses.
    pub address: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its `rkey`.
    #[doc(alias = "rkey")]
    #[serde(with = "key_as_number")]
    pub key: MemoryKey,
}

mod key_as_number {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::MemoryKey;

    pub(super) fn serialize<S: Serializer>(key: &MemoryKey, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u32(key.get())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<MemoryKey, D::Error> {
        u32::deserialize(deserializer).map(MemoryKey::new)
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct PackedRegion(U64, U64, U32);

impl RemoteRegion {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = size_of::<PackedRegion>();

    /// The address, length and key, big-endian, as for a connection's private data.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        zerocopy::transmute!(PackedRegion(self.address.into(), self.len.into(), self.key.get().into()))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote at the start of `bytes`.
    ///
    /// # Errors
    /// `InvalidInput` if there are fewer than [`BYTES`](Self::BYTES).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (PackedRegion(address, len, key), _) = PackedRegion::read_from_prefix(bytes).map_err(|_| {
            Error::invalid(format!("a remote region has {} bytes, not {}", Self::BYTES, bytes.len()))
        })?;
        Ok(Self { address: address.get(), len: len.get(), key: MemoryKey::new(key.get()) })
    }

    /// A sub-region, such as one client's slot. A safe queue refuses a request that does not fit the `RemoteRegion`
    /// that it is given.
    ///
    /// It has the same key, so it does not confine a peer that ignores its bounds. To have the adapter enforce them,
    /// give that peer an [`IndirectKey`](crate::IndirectKey) over the range.
    ///
    /// # Errors
    /// `InvalidInput` if the range lies outside the region.
    #[doc(alias("subregion", "split"))]
    pub fn slice(&self, range: impl RangeBounds<u64>) -> Result<Self> {
        resolve_range("the remote region", range, self.len, |&offset| offset).map(|range| self.part(range))
    }

    /// Cuts it into as many [sub-regions](Self::slice) of `len` bytes as fit, end to end; none if `len` is 0.
    pub fn chunks(&self, len: u64) -> impl Iterator<Item = Self> + use<> {
        let whole = *self;
        (0..self.len.checked_div(len).unwrap_or(0)).map(move |nth| whole.part(nth * len..(nth + 1) * len))
    }

    fn part(&self, range: Range<u64>) -> Self {
        Self { address: self.address.wrapping_add(range.start), len: range.end - range.start, key: self.key }
    }

    /// The place of `len` bytes at `offset`. A request beyond the region would put both queue pairs in the error
    /// state.
    ///
    /// # Errors
    /// `InvalidInput` if they lie outside the region.
    #[inline]
    pub fn at(&self, offset: u64, len: usize) -> Result<Remote> {
        match offset.checked_add(len as u64) {
            Some(end) if end <= self.len => Ok(Remote::from(*self).offset(offset)),
            _ => Err(Error::out_of_bounds("the remote region", offset, len, self.len)),
        }
    }
}

impl From<RemoteRegion> for Remote {
    #[inline(always)]
    fn from(region: RemoteRegion) -> Self {
        Self { address: region.address, key: region.key }
    }
}
