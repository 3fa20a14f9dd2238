//! The translations of an indirect key: pieces of other keys, as a list or as a pattern that repeats.

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::Klm;
use prm_layouts::umr::{RepeatBlock, RepeatEntry};

/// The bytes of another key at which an offset into an indirect one lies, up to the end of their entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece {
    pub(super) key: MemoryKey,
    pub(super) address: u64,
    pub(super) length: u64,
}

impl Piece {
    /// What is left after `skip` of `length` bytes at `address`.
    fn new(key: MemoryKey, address: u64, length: u64, skip: u64) -> Option<Self> {
        Some(Self { key, address: address.checked_add(skip)?, length: length - skip })
    }

    /// In a list whose entries all have `size` bytes: KSM.
    pub(super) fn of_uniform(entries: &[Klm], size: u64, offset: u64) -> Option<Self> {
        let entry = entries.get(usize::try_from(offset / size).ok()?)?;
        Self::new(entry.mkey(), entry.address(), size, offset % size)
    }
}

#[derive(Debug)]
pub(super) struct Pieces {
    entries: Vec<Klm>,
    /// The offset at which each entry of the list ends, or each of a pattern in its first round.
    ends: Vec<u64>,
}

impl Pieces {
    pub(super) fn new(entries: Vec<Klm>) -> Self {
        let sizes: Vec<u64> = match pattern_of(&entries) {
            Some((_, pattern)) => pattern.iter().map(|entry| entry.byte_count().into()).collect(),
            None => entries.iter().map(|entry| entry.byte_count().into()).collect(),
        };
        let running = |end: &mut u64, size| {
            *end += size;
            Some(*end)
        };
        Self { ends: sizes.into_iter().scan(0, running).collect(), entries }
    }

    pub(super) fn entries(&self) -> &[Klm] {
        &self.entries
    }

    pub(super) fn is_pattern(&self) -> bool {
        pattern_of(&self.entries).is_some()
    }

    fn round(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    /// Whether a pattern's header agrees with its entries.
    pub(super) fn is_consistent(&self) -> bool {
        pattern_of(&self.entries).is_none_or(|(block, pattern)| {
            usize::from(block.num_ent()) == pattern.len() && u64::from(block.byte_count()) == self.round()
        })
    }

    /// The bytes of all pieces together.
    pub(super) fn len(&self) -> u64 {
        let rounds = pattern_of(&self.entries).map_or(1, |(block, _)| block.repeat_count());
        self.round().saturating_mul(rounds.into())
    }

    pub(super) fn find(&self, offset: u64) -> Option<Piece> {
        if offset >= self.len() {
            return None;
        }
        let (round, within) = (offset / self.round(), offset % self.round());
        let nth = self.ends.partition_point(|&end| end <= within);
        let (key, address, length) = match pattern_of(&self.entries) {
            Some((_, pattern)) => {
                let entry = &pattern[nth];
                let address = entry.va().checked_add(round * u64::from(entry.stride()))?;
                (entry.memkey(), address, entry.byte_count().into())
            }
            None => {
                (self.entries[nth].mkey(), self.entries[nth].address(), self.entries[nth].byte_count().into())
            }
        };
        Piece::new(key, address, length, within + length - self.ends[nth])
    }
}

/// Puts the entries of a UMR in the trace, a run of equal ones on one line.
pub(super) fn trace(entries: &[Klm]) {
    if !tracing::enabled!(target: "devx_emulator::wqe", tracing::Level::TRACE) {
        return;
    }
    if let Some((block, entries)) = pattern_of(entries) {
        return tracing::trace!(target: "devx_emulator::wqe", ?block, ?entries);
    }
    for run in entries.chunk_by(PartialEq::eq) {
        tracing::trace!(target: "devx_emulator::wqe", entry = ?run[0], times = run.len());
    }
}

fn pattern_of(entries: &[Klm]) -> Option<(&RepeatBlock, &[RepeatEntry])> {
    let (first, rest) = entries.split_first()?;
    let (block, rest): (&RepeatBlock, &[RepeatEntry]) =
        (zerocopy::transmute_ref!(first), zerocopy::transmute_ref!(rest));
    (block.op() == RepeatBlock::OP).then(|| (block, &rest[..rest.len().min(block.num_ent().into())]))
}
