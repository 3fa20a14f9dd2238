//! A range of registered memory, as a WQE names it.

use std::fmt;

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{DataSegment, MAX_SEGMENT_BYTES};

use crate::error::{Error, Result};

/// A scatter/gather entry: a range of registered memory, named by address and key.
///
/// Making one is safe. Posting it is what lends the memory to the adapter.
#[doc(alias("ibv_sge", "mlx5_wqe_data_seg"))]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sge {
    address: u64,
    /// The length and key as the first word of a data segment holds them, so that they are swapped only once.
    len_and_key: u64,
}

impl fmt::Debug for Sge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sge({} bytes at {:#x} under {})", self.len(), self.address, self.key())
    }
}

impl Sge {
    /// `len` bytes at `address`, as `key` counts addresses.
    ///
    /// # Errors
    /// `InvalidInput` for 2 GiB or more, which a WQE cannot express.
    #[doc(alias = "mlx5dv_set_data_seg")]
    #[inline]
    pub fn new(address: u64, len: usize, key: MemoryKey) -> Result<Self> {
        match u32::try_from(len) {
            Ok(len) if len < MAX_SEGMENT_BYTES => Ok(Self::of(address, len, key)),
            _ => Err(too_long(len)),
        }
    }

    /// For a length that is known to be below [`MAX_SEGMENT_BYTES`].
    #[inline(always)]
    pub(crate) fn of(address: u64, len: u32, key: MemoryKey) -> Self {
        let [len_and_key, _]: [u64; 2] =
            zerocopy::transmute!(*DataSegment::default().set_byte_count(len).set_lkey(key));
        Self { address, len_and_key }
    }

    /// The same length and key at another address.
    #[inline(always)]
    #[must_use]
    pub fn at(self, address: u64) -> Self {
        Self { address, ..self }
    }

    /// The same length and key, `bytes` further on.
    #[inline(always)]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        self.at(self.address.wrapping_add(bytes))
    }

    /// What is left of the range after its first `bytes`.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, bytes: usize) -> Self {
        let bytes = bytes.min(self.len()) as u32;
        Self::of(self.address.wrapping_add(bytes.into()), self.len() as u32 - bytes, self.key())
    }

    /// Where the range starts.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.segment().byte_count() as usize
    }

    /// Whether the range has no bytes. Such an entry is left out of a WQE, where a count of 0 means 2 GiB.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The `lkey` that covers the range.
    #[doc(alias = "lkey")]
    #[inline(always)]
    pub fn key(&self) -> MemoryKey {
        self.segment().lkey()
    }

    #[inline(always)]
    pub(crate) fn segment(&self) -> DataSegment {
        let mut segment: DataSegment = zerocopy::transmute!([self.len_and_key, 0]);
        *segment.set_addr(self.address)
    }
}

#[cold]
fn too_long(len: usize) -> Error {
    Error::invalid(format!("a scatter/gather entry of {len} bytes is too long: it must be under 2 GiB"))
}
