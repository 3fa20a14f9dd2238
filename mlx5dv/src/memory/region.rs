//! Memory that peers may read and write at any time.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Mr, Pd, check_range};
use crate::error::{Error, Result};
use crate::memory::RemoteRegion;
use crate::mmio::barrier;
use crate::values::Access;

const WORD: usize = size_of::<u64>();

/// Zeroed, registered memory that peers may read and write. Clones share it.
///
/// The adapter may write to it at any time, so it never lends a slice: it is read and written by copy, or a
/// word at a time. A copy that overlaps a peer's write may see part of that write.
#[derive(Clone, Debug)]
pub struct Region {
    mr: Mr,
    first: NonNull<AtomicU64>,
}

// SAFETY: the memory is only touched through atomics.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    /// Allocates and registers `len` bytes.
    pub fn new(pd: &Pd, len: usize, access: Access) -> Result<Self> {
        let (mr, first) = Mr::of_new_pages(pd, len, access)?;
        Ok(Self { mr, first: first.cast() })
    }

    /// Its length in bytes.
    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.mr.len()
    }

    /// What a peer needs to reach it.
    pub fn remote(&self) -> RemoteRegion {
        self.mr.remote()
    }

    /// Its registration, through which the [raw](crate::raw) rings can use it.
    pub fn mr(&self) -> &Mr {
        &self.mr
    }

    /// Copies out as many bytes as `into` holds.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let (head, body, tail) = self.split(offset, into.len())?;
        let (first, rest) = into.split_at_mut(head.1.len());
        let (words, last) = rest.as_chunks_mut::<WORD>();
        let read_part = |(word, range): Part<'_>, into: &mut [u8]| {
            word.inspect(|word| into.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[range]));
        };
        read_part(head, first);
        words.iter_mut().zip(body).for_each(|(bytes, word)| *bytes = word.load(Relaxed).to_ne_bytes());
        read_part(tail, last);
        barrier::from_device();
        Ok(())
    }

    /// Copies out `len` bytes.
    pub fn to_vec(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        check_range("the region", offset, len, self.len())?;
        let mut bytes = vec![0; len];
        self.read(offset, &mut bytes).map(|()| bytes)
    }

    /// Copies `bytes` in. Their neighbours are left alone, even if a peer is writing those.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let (head, body, tail) = self.split(offset, bytes.len())?;
        let (first, rest) = bytes.split_at(head.1.len());
        let (words, last) = rest.as_chunks::<WORD>();
        let write_part = |(word, range): Part<'_>, part: &[u8]| {
            let merge = |old: u64| {
                let mut bytes = old.to_ne_bytes();
                bytes[range.clone()].copy_from_slice(part);
                Some(u64::from_ne_bytes(bytes))
            };
            word.inspect(|word| _ = word.fetch_update(Relaxed, Relaxed, merge));
        };
        barrier::to_device();
        write_part(head, first);
        words.iter().zip(body).for_each(|(bytes, word)| word.store(u64::from_ne_bytes(*bytes), Relaxed));
        write_part(tail, last);
        Ok(())
    }

    /// Reads the aligned word at `offset` whole, as the counter of RDMA atomics or a flag to wait on. What is
    /// read afterwards is at least as new.
    #[inline]
    pub fn load(&self, offset: usize) -> Result<u64> {
        let value = self.word(offset)?.load(Relaxed);
        barrier::from_device();
        Ok(value)
    }

    /// Writes the aligned word at `offset` whole. A peer that sees it also sees what was written before.
    #[inline]
    pub fn store(&self, offset: usize, value: u64) -> Result<()> {
        let word = self.word(offset)?;
        barrier::to_device();
        word.store(value, Relaxed);
        Ok(())
    }

    #[inline]
    fn word(&self, offset: usize) -> Result<&AtomicU64> {
        check_range("the region", offset, WORD, self.len())?;
        if !offset.is_multiple_of(WORD) {
            return Err(Error::invalid(format!("offset {offset} is not aligned to a word of {WORD} bytes")));
        }
        Ok(&self.words()[offset / WORD])
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the registration keeps the memory, which is whole, zeroed pages and so whole words.
        unsafe { std::slice::from_raw_parts(self.first.as_ptr(), self.len().div_ceil(WORD)) }
    }

    /// A range as the part of a word, whole words, and the part of a word.
    fn split(&self, offset: usize, len: usize) -> Result<(Part<'_>, &[AtomicU64], Part<'_>)> {
        check_range("the region", offset, len, self.len())?;
        let part = |start: usize, len: usize| {
            (self.words().get(start / WORD).filter(|_| len > 0), start % WORD..start % WORD + len)
        };
        let head = len.min(offset.next_multiple_of(WORD) - offset);
        let (whole, tail) = ((len - head) / WORD, (len - head) % WORD);
        Ok((
            part(offset, head),
            &self.words()[(offset + head) / WORD..][..whole],
            part(offset + len - tail, tail),
        ))
    }
}

/// Some bytes of a word; no word if there are none.
type Part<'a> = (Option<&'a AtomicU64>, Range<usize>);
