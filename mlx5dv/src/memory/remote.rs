//! The peer's side of a request.

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::RemoteSegment;
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{Error, Result};

/// A place in a peer's registered memory. The peer's adapter checks every access against the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The address, as the key counts addresses.
    pub address: u64,
    /// The peer's `rkey`.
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
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (PackedRegion(address, len, key), _) = PackedRegion::read_from_prefix(bytes).map_err(|_| {
            Error::invalid(format!("a remote region has {} bytes, not {}", Self::BYTES, bytes.len()))
        })?;
        Ok(Self { address: address.get(), len: len.get(), key: MemoryKey::new(key.get()) })
    }

    /// The place of `len` bytes at `offset`, if they lie within the region. A request beyond it would put both
    /// queue pairs in the error state.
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
