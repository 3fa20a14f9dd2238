//! One entry of an interleaved pattern.

use prm_layouts::umr::{RepeatBlock, RepeatEntry};

use crate::error::{Error, Result};
use crate::memory::Sge;

/// What each round of an [interleaved pattern](crate::Request::interleaved) takes from one place.
#[doc(alias = "mlx5dv_mr_interleaved")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided(RepeatEntry);

impl Strided {
    /// The first round takes `first`, and each later one as many bytes after leaving out `skip`.
    ///
    /// # Errors
    /// `InvalidInput` if `first` is empty, or it and `skip` come to more than 65,535 bytes.
    #[inline]
    pub fn new(first: Sge, skip: usize) -> Result<Self> {
        let stride = u16::try_from(first.len().saturating_add(skip)).ok().filter(|_| !first.is_empty());
        let stride = stride.ok_or_else(|| bad_stride(first.len(), skip))?;
        let mut entry = *RepeatEntry::default().set_stride(stride).set_byte_count(first.len() as u16);
        Ok(Self(*entry.set_memkey(first.key()).set_va(first.address())))
    }

    #[inline(always)]
    pub(crate) fn entry(&self) -> RepeatEntry {
        self.0
    }

    /// What stands before `entries` among a key's translations. No key has room for more than its counts hold.
    #[inline(always)]
    pub(crate) fn head(entries: &[Self], rounds: u32) -> RepeatBlock {
        let bytes = entries.iter().fold(0_u32, |sum, entry| sum.wrapping_add(entry.0.byte_count().into()));
        let mut head = *RepeatBlock::default().set_op(RepeatBlock::OP).set_num_ent(entries.len() as u16);
        *head.set_byte_count(bytes).set_repeat_count(rounds)
    }
}

#[cold]
pub(super) fn bad_stride(take: usize, skip: usize) -> Error {
    Error::invalid(format!(
        "an entry of a pattern takes 1 byte or more, and takes and skips {} at most, not {take} and {skip}",
        u16::MAX
    ))
}
