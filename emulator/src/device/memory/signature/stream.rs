//! Moving bytes between a key's memory and the wire, where each may have signatures of its own.
//!
//! Requests count the wire's bytes. A block is read again from memory when its signature is due, so packets may split
//! it anywhere, and be sent twice.

use std::cell::Cell;
use std::ops::Range;

use prm_layouts::signature::SignatureErrorCqe;
use prm_layouts::values::SignatureDomain;

use super::domain::{Domain, Signature, select};
use crate::device::fault::Fault;

/// The memory under a key, with the signatures that it holds.
pub(in crate::device::memory) trait KeyMemory {
    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), Fault>;
    fn write(&self, offset: u64, from: &[u8]) -> Result<(), Fault>;
    /// Takes the report of a failed check.
    fn report(&self, error: SignatureErrorCqe);
}

#[derive(Debug)]
pub(in crate::device::memory) struct Stream<'a> {
    pub(super) memory: Option<Domain>,
    pub(super) wire: Option<Domain>,
    pub(super) check_mask: u8,
    /// If both domains have one structure, the bytes of a signature that pass from one to the other.
    pub(super) copy_mask: Option<u8>,
    /// The wire's signature, as far as it has arrived.
    pub(super) arrived: &'a Cell<Signature>,
}

/// A run of the wire's bytes.
enum Run {
    /// From this offset into the data, within one block of either domain.
    Data(u64),
    /// These bytes of the signature of this block.
    Signature(Domain, u64, Range<usize>),
}

impl Stream<'_> {
    fn data_before(&self, offset: u64) -> u64 {
        self.wire.map_or(offset, |wire| wire.data_before(offset))
    }

    fn in_memory(&self, data: u64) -> u64 {
        self.memory.map_or(data, |memory| memory.offset_of(data))
    }

    /// How many bytes of memory the first `length` bytes of the wire stand for.
    pub(in crate::device::memory) fn memory_length(&self, length: u64) -> u64 {
        self.in_memory(self.data_before(length))
    }

    /// Cuts `length` bytes of the wire at `start` into runs, each with its place in those bytes.
    fn runs(&self, start: u64, length: usize) -> impl Iterator<Item = (Run, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (offset, left) = (start + done as u64, Some(length - done).filter(|&left| left > 0)?);
            let (run, size) = match self.wire {
                Some(wire) if offset % wire.stride() >= wire.block => {
                    let first = (offset % wire.stride() - wire.block) as usize;
                    let size = left.min(wire.signature_bytes() - first);
                    (Run::Signature(wire, offset / wire.stride(), first..first + size), size)
                }
                _ => {
                    let data = self.data_before(offset);
                    let room =
                        self.memory.iter().chain(&self.wire).map(|domain| domain.block - data % domain.block);
                    (Run::Data(data), room.fold(left as u64, u64::min) as usize)
                }
            };
            done += size;
            Some((run, done - size..done))
        })
    }

    /// The data of block `nth` of a domain.
    fn block(&self, key: &impl KeyMemory, domain: &Domain, nth: u64) -> Result<Vec<u8>, Fault> {
        let (mut block, mut data) = (vec![0; domain.block as usize], nth * domain.block);
        let mut rest = &mut block[..];
        while !rest.is_empty() {
            let room = self.memory.map_or(rest.len(), |memory| (memory.block - data % memory.block) as usize);
            let (piece, after) = rest.split_at_mut(room.min(rest.len()));
            key.read(self.in_memory(data), piece)?;
            (data, rest) = (data + piece.len() as u64, after);
        }
        Ok(block)
    }

    /// The memory domain and its block, if one ends at `data`.
    fn memory_block_ending_at(&self, data: u64) -> Option<(Domain, u64)> {
        self.memory
            .filter(|memory| data.is_multiple_of(memory.block))
            .map(|memory| (memory, data / memory.block - 1))
    }

    fn check(
        &self,
        key: &impl KeyMemory,
        place: SignatureDomain,
        domain: &Domain,
        nth: u64,
        found: Signature,
    ) -> Result<(), Fault> {
        if let Some(mut error) = domain.check(nth, &self.block(key, domain, nth)?, found, self.check_mask) {
            // Both values fit.
            let _ = error.set_domain(place);
            key.report(error);
        }
        Ok(())
    }

    /// Fills `into` with the wire's bytes from `offset` on.
    pub(in crate::device::memory) fn read(
        &self,
        key: &impl KeyMemory,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), Fault> {
        let stored = |memory: &Domain, nth: u64| {
            let mut signature = Signature::default();
            let into = &mut signature[..memory.signature_bytes()];
            key.read(nth * memory.stride() + memory.block, into).map(|()| signature)
        };
        self.runs(offset, into.len()).try_for_each(|(run, span)| match run {
            Run::Data(data) => {
                let ended = self.memory_block_ending_at(data + span.len() as u64);
                key.read(self.in_memory(data), &mut into[span])?;
                ended.map_or(Ok(()), |(memory, nth)| {
                    self.check(key, SignatureDomain::MEMORY, &memory, nth, stored(&memory, nth)?)
                })
            }
            Run::Signature(wire, nth, part) => {
                let mut signature = wire.sign(nth, &self.block(key, &wire, nth)?);
                if let Some((memory, mask)) = self.memory.zip(self.copy_mask) {
                    signature = select(mask, stored(&memory, nth)?, signature);
                }
                into[span].copy_from_slice(&signature[part]);
                Ok(())
            }
        })
    }

    /// Stores the wire's bytes from `offset` on.
    pub(in crate::device::memory) fn write(
        &self,
        key: &impl KeyMemory,
        offset: u64,
        from: &[u8],
    ) -> Result<(), Fault> {
        let store = |memory: Domain, nth: u64, copy_mask: u8| {
            let own = memory.sign(nth, &self.block(key, &memory, nth)?);
            let signature = select(copy_mask, self.arrived.get(), own);
            key.write(nth * memory.stride() + memory.block, &signature[..memory.signature_bytes()])
        };
        self.runs(offset, from.len()).try_for_each(|(run, span)| match run {
            Run::Data(data) => {
                let ended = self
                    .memory_block_ending_at(data + span.len() as u64)
                    .filter(|_| self.copy_mask.is_none());
                key.write(self.in_memory(data), &from[span])?;
                ended.map_or(Ok(()), |(memory, nth)| store(memory, nth, 0))
            }
            Run::Signature(wire, nth, part) => {
                let (mut arrived, is_whole) = (self.arrived.get(), part.end == wire.signature_bytes());
                arrived[part].copy_from_slice(&from[span]);
                self.arrived.set(arrived);
                if !is_whole {
                    return Ok(());
                }
                self.check(key, SignatureDomain::WIRE, &wire, nth, arrived)?;
                self.memory.zip(self.copy_mask).map_or(Ok(()), |(memory, mask)| store(memory, nth, mask))
            }
        })
    }
}
