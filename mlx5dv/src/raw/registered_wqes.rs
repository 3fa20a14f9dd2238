//! A send ring as registered memory, through which requests change its WQEs.

use std::ptr::NonNull;

use prm_layouts::wqe::BLOCK;

use super::SendRingParts;
use crate::backend::Owner;
use crate::error::Result;
use crate::memory::{Mr, Pd, Remote, Sge};
use crate::values::Access;

/// The WQEs of a send ring as the data and the targets of requests: see
/// [`SendRing::register_wqes`](super::SendRing::register_wqes). It keeps the ring's queue pair alive.
#[derive(Debug)]
pub struct RegisteredWqes {
    /// Declared, and so dropped, before what keeps its memory.
    mr: Mr,
    _owner: Option<Owner>,
}

impl RegisteredWqes {
    /// # Safety
    /// The ring stays valid for as long as the result lives, which `owner` may see to.
    pub(super) unsafe fn new(pd: &Pd, parts: &SendRingParts, owner: Option<Owner>) -> Result<Self> {
        let ring = NonNull::slice_from_raw_parts(parts.ring, parts.blocks as usize * BLOCK);
        // SAFETY: the caller vouches for the memory, and no reference to a ring exists.
        Ok(Self { mr: unsafe { Mr::new(pd, ring, Access::REMOTE)? }, _owner: owner })
    }

    /// `len` bytes at `offset` of the WQE whose `wqe_index` is `index`, as local data.
    ///
    /// # Errors
    /// `InvalidInput` if they go round the ring's end.
    pub fn sge(&self, index: u16, offset: usize, len: usize) -> Result<Sge> {
        self.mr.sge(self.place_of(index, offset), len)
    }

    /// The same bytes as the target of a WRITE, a READ or an atomic.
    ///
    /// # Errors
    /// As for [`sge`](Self::sge).
    pub fn remote(&self, index: u16, offset: usize, len: usize) -> Result<Remote> {
        self.mr.remote().at(self.place_of(index, offset) as u64, len)
    }

    /// The ring's size is a power of two, so an overflow does no harm.
    fn place_of(&self, index: u16, offset: usize) -> usize {
        (usize::from(index) * BLOCK).wrapping_add(offset) % self.mr.len()
    }
}
