//! What a [`UmrKey`](super::UmrKey) can be pointed at.

use std::fmt;
use std::sync::Arc;

use prm_layouts::ifc::Klm;
use prm_layouts::umr::LIST_ALIGNMENT;
use zerocopy::IntoBytes;

use super::state::QueueId;
use super::strided::bad_stride;
use super::{KeyError, MAX_KEY_ENTRIES, Signatures, Strided, klm};
use crate::error::{Error, Result};
use crate::memory::{Mr, Pd, RegionRange, Sge};
use crate::values::Access;

/// Ranges in the order in which a [`UmrKey`](crate::UmrKey) is to show them, with the key's rights. It keeps their
/// regions registered. Making one needs no system call, and clones share the list.
///
/// A range may be [of another key](crate::UmrKey::range), as deep as the adapter's `max_indirection`.
#[derive(Clone)]
pub struct Mapping {
    pub(super) layout: Arc<Layout>,
    pub(super) access: Access,
    pub(super) signatures: Option<Signatures>,
    /// The length under the key, which counts the bytes of the wire.
    pub(super) len: usize,
}

pub(super) struct Layout {
    pub(super) pd: Pd,
    /// As the adapter takes them, with their padding.
    translations: Vec<Klm>,
    /// How many those are without it.
    pub(super) entries: usize,
    pub(super) is_pattern: bool,
    memory_len: usize,
    /// The rights that all of the memory has.
    rights: Access,
    /// The most keys that an access passes through before it reaches a region.
    pub(super) depth: u8,
    registrations: Vec<Mr>,
}

/// One entry of [`Mapping::interleaved`]: each round takes `take` bytes of `range`, and then leaves out `skip`.
#[doc(alias = "mlx5dv_mr_interleaved")]
#[derive(Clone, Debug)]
pub struct Interleave {
    /// The bytes that all rounds together pass over. The last round's `skip` may lie beyond it.
    pub range: RegionRange,
    /// From 1 on.
    pub take: usize,
    /// With `take`, 65,535 at most.
    pub skip: usize,
}

impl Layout {
    fn new(pd: &Pd, is_pattern: bool) -> Self {
        Self {
            pd: pd.clone(),
            translations: Vec::new(),
            entries: 0,
            is_pattern,
            memory_len: 0,
            rights: Access::all(),
            depth: 1,
            registrations: Vec::new(),
        }
    }

    /// Takes the memory of the next entry.
    fn keep(&mut self, mr: Mr) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_KEY_ENTRIES {
            return Err(Error::invalid(format!("a mapping has {MAX_KEY_ENTRIES} entries at most"))
                .with_advice("map several keys, and another one onto their ranges"));
        }
        if self.registrations.last().is_some_and(|last| last.is_same(&mr)) {
            return Ok(());
        }
        if mr.pd().id() != self.pd.id() {
            return Err(Error::invalid("the ranges of a mapping are of several protection domains"));
        }
        if let Some(inner) = mr.key_state() {
            self.depth = self.depth.max(inner.depth_as_piece()?.saturating_add(1));
        }
        self.rights &= mr.access();
        self.registrations.push(mr);
        Ok(())
    }

    fn finish(mut self, access: Access) -> Result<Mapping> {
        let (device, access) = (self.pd.device(), access.completed());
        let (depth, limit) = (self.depth, device.caps().general().max_indirection());
        if depth > limit.max(1) {
            return Err(Error::invalid(format!(
                "the mapping nests keys {depth} deep, and {} allows {limit} (max_indirection)",
                device.name()
            )));
        }
        let lacking = self.lacking(access);
        if !lacking.is_empty() {
            return Err(Error::invalid(format!(
                "a range of the mapping is of a region or key without {lacking:?}"
            )));
        }
        self.translations.resize(self.entries.next_multiple_of(LIST_ALIGNMENT), Klm::default());
        Ok(Mapping { len: self.memory_len, layout: Arc::new(self), access, signatures: None })
    }

    /// The adapter takes a peer's rights from the outer key alone, so the library must hold that to the inner ones.
    pub(super) fn lacking(&self, access: Access) -> Access {
        access - self.rights - Access::RELAXED_ORDERING
    }

    /// Checks that it suits a KSM key, in which only the last piece can be short.
    pub(super) fn check_fixed_size(&self, bytes: usize) -> Result<()> {
        if self.is_pattern {
            return Err(Error::invalid("a key with pieces of a fixed size takes no interleaved pattern"));
        }
        let lens = self.translations[..self.entries].iter().map(|entry| entry.byte_count() as usize);
        let is_wrong = |&(nth, len): &(usize, usize)| len > bytes || len < bytes && nth + 1 < self.entries;
        lens.enumerate().find(is_wrong).map_or(Ok(()), |(nth, len)| {
            Err(Error::invalid(format!(
                "range {nth} of the mapping has {len} bytes, and the key's pieces {bytes}"
            )))
        })
    }

    /// Checks that the keys beneath it will be mapped by the time that `queue` gets to its next request.
    pub(super) fn check_keys(&self, queue: QueueId) -> Result<(), KeyError> {
        self.registrations.iter().try_for_each(|mr| mr.check_key(queue))
    }
}

impl Mapping {
    /// The ranges, end to end. Each is of a region or key that itself allows `access`.
    ///
    /// # Errors
    /// `InvalidInput` if there are no ranges or more than 65,532; if one is empty, is of another domain than the first,
    /// lacks a right in `access`, or is of a key that has signatures or is not mapped; or if keys nest too deep.
    #[doc(alias("mlx5dv_wr_set_mkey_layout_list", "KLM"))]
    pub fn list(ranges: impl IntoIterator<Item = RegionRange>, access: Access) -> Result<Self> {
        let mut ranges = ranges.into_iter().peekable();
        let mut layout = Layout::new(ranges.peek().ok_or_else(no_entries)?.mr.pd(), false);
        for (sge, mr) in ranges.map(|range| (range.sge(), range.mr)) {
            if sge.is_empty() {
                return Err(Error::invalid(format!("range {} of the mapping is empty", layout.entries)));
            }
            layout.keep(mr)?;
            layout.translations.push(klm(sge));
            layout.memory_len += sge.len();
        }
        layout.finish(access)
    }

    /// `rounds` rounds of a pattern, in each of which the key takes bytes from each entry in turn. It needs one more of
    /// the key's entries than it has.
    ///
    /// # Errors
    /// As for [`list`](Self::list); `InvalidInput` also for no rounds, or an entry that is not as [`Interleave`] says.
    #[doc(alias("mlx5dv_wr_set_mkey_layout_interleaved", "strided"))]
    pub fn interleaved(
        entries: impl IntoIterator<Item = Interleave>,
        rounds: u32,
        access: Access,
    ) -> Result<Self> {
        let later_rounds =
            rounds.checked_sub(1).ok_or_else(|| Error::invalid("a pattern has 1 round or more, not 0"))?;
        let mut entries = entries.into_iter().peekable();
        let mut layout = Layout::new(entries.peek().ok_or_else(no_entries)?.range.mr.pd(), true);
        let mut pattern = Vec::new();
        // For the head.
        layout.entries = 1;
        for Interleave { range, take, skip } in entries {
            let first = Sge::new(range.segment.addr(), take, range.segment.lkey());
            let strided = Strided::new(first.map_err(|_| bad_stride(take, skip))?, skip)?;
            let span = u64::from(later_rounds) * (take + skip) as u64 + take as u64;
            if span > range.len() as u64 {
                return Err(Error::invalid(format!(
                    "{rounds} rounds of entry {} pass over {span} bytes, and its range has {}",
                    pattern.len(),
                    range.len()
                )));
            }
            layout.keep(range.mr)?;
            layout.memory_len += take * rounds as usize;
            pattern.push(strided);
        }
        layout.translations.push(zerocopy::transmute!(Strided::head(&pattern, rounds)));
        layout.translations.extend(pattern.iter().map(|it| -> Klm { zerocopy::transmute!(it.entry()) }));
        layout.finish(access)
    }

    /// The same memory with block signatures, for a key that [can have them](crate::UmrKeyBuilder::signatures).
    /// Offsets and lengths under the key then count the bytes of the wire.
    ///
    /// # Errors
    /// `InvalidInput` unless the memory is whole blocks for both sides, and under 4 GiB. `Unsupported` if the adapter
    /// lacks the CRC or the size of block.
    #[doc(alias = "mlx5dv_wr_set_mkey_sig_block")]
    pub fn with_signatures(&self, signatures: Signatures) -> Result<Self> {
        signatures.check_offered(self.layout.pd.device())?;
        let memory_len = self.memory_len();
        if u32::try_from(memory_len).is_err() {
            return Err(Error::invalid(format!("signatures cover less than 4 GiB, not {memory_len} bytes")));
        }
        Ok(Self { len: signatures.wire_len(memory_len)?, signatures: Some(signatures), ..self.clone() })
    }

    /// The length in bytes of a key with this mapping.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn memory_len(&self) -> usize {
        self.layout.memory_len
    }

    pub(crate) fn access(&self) -> Access {
        self.access
    }

    pub(crate) fn signatures(&self) -> Option<&Signatures> {
        self.signatures.as_ref()
    }

    pub(crate) fn translations(&self) -> &[u8] {
        self.layout.translations.as_bytes()
    }
}

fn no_entries() -> Error {
    Error::invalid("a mapping has 1 range or more, not 0")
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Mapping");
        fields.field("len", &self.len).field("entries", &self.layout.entries).field("access", &self.access);
        fields.field("signatures", &self.signatures).finish()
    }
}
