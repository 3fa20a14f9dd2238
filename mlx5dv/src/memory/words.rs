//! Copies to and from memory that an adapter may be writing.
//!
//! Atomics of different sizes must not race on the same bytes. So every aligned word that lies wholly in the memory is
//! always accessed whole, and the bytes before the first and after the last always one by one. The emulator in this
//! process keeps to the same rule.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

pub(super) const WORD: usize = size_of::<u64>();

/// Shared memory. Its methods panic on a range outside it.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    head: &'a [AtomicU8],
    body: &'a [AtomicU64],
    tail: &'a [AtomicU8],
}

/// A stretch of memory that is accessed in one way.
enum Span<'a> {
    Bytes(&'a [AtomicU8]),
    PartOfWord(&'a AtomicU64, Range<usize>),
    Words(&'a [AtomicU64]),
}

impl Span<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::PartOfWord(_, part) => part.len(),
            Self::Words(words) => size_of_val(*words),
        }
    }
}

impl<'a> Words<'a> {
    /// # Safety
    /// For `'a` the bytes are initialised and writable, and are only accessed by this rule or by a device.
    #[inline]
    pub(super) unsafe fn new(first: NonNull<u8>, len: usize) -> Self {
        // SAFETY: the caller vouches for the bytes, and any eight of them are a word.
        let (head, body, tail) =
            unsafe { std::slice::from_raw_parts(first.cast::<AtomicU8>().as_ptr(), len).align_to() };
        Self { head, body, tail }
    }

    /// The word at `offset`, if its address is aligned.
    #[inline]
    pub(super) fn word(self, offset: usize) -> Option<&'a AtomicU64> {
        self.body.get(offset.checked_sub(self.head.len()).filter(|it| it.is_multiple_of(WORD))? / WORD)
    }

    /// The longest span that starts at `offset` and has at most `len` bytes, which is not 0.
    fn span(self, offset: usize, len: usize) -> Span<'a> {
        let Some(in_body) = offset.checked_sub(self.head.len()) else {
            return Span::Bytes(&self.head[offset..self.head.len().min(offset + len)]);
        };
        let (index, within) = (in_body / WORD, in_body % WORD);
        match self.body.get(index) {
            None => Span::Bytes(&self.tail[in_body - size_of_val(self.body)..][..len]),
            Some(word) if within != 0 || len < WORD => Span::PartOfWord(word, within..WORD.min(within + len)),
            Some(_) => Span::Words(&self.body[index..self.body.len().min(index + len / WORD)]),
        }
    }

    pub(super) fn read(self, mut offset: usize, mut into: &mut [u8]) {
        while !into.is_empty() {
            let span = self.span(offset, into.len());
            let (now, later) = into.split_at_mut(span.len());
            match span {
                Span::Bytes(bytes) => {
                    now.iter_mut().zip(bytes).for_each(|(to, byte)| *to = byte.load(Relaxed))
                }
                Span::PartOfWord(word, part) => now.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[part]),
                Span::Words(words) => {
                    let pairs = now.as_chunks_mut::<WORD>().0.iter_mut().zip(words);
                    pairs.for_each(|(to, word)| *to = word.load(Relaxed).to_ne_bytes());
                }
            }
            (offset, into) = (offset + now.len(), later);
        }
    }

    /// The neighbours of the bytes are left alone, even if something else is writing those.
    pub(super) fn write(self, mut offset: usize, mut from: &[u8]) {
        while !from.is_empty() {
            let span = self.span(offset, from.len());
            let (now, later) = from.split_at(span.len());
            match span {
                Span::Bytes(bytes) => bytes.iter().zip(now).for_each(|(byte, new)| byte.store(*new, Relaxed)),
                Span::PartOfWord(word, part) => {
                    let _always_ok = word.fetch_update(Relaxed, Relaxed, |old| {
                        let mut bytes = old.to_ne_bytes();
                        bytes[part.clone()].copy_from_slice(now);
                        Some(u64::from_ne_bytes(bytes))
                    });
                }
                Span::Words(words) => {
                    let pairs = words.iter().zip(now.as_chunks::<WORD>().0);
                    pairs.for_each(|(word, new)| word.store(u64::from_ne_bytes(*new), Relaxed));
                }
            }
            (offset, from) = (offset + now.len(), later);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_of_memory_at_every_alignment_is_copied_alone() {
        const LONGEST: usize = 3 * WORD + 3;
        let shapes = (0..WORD).flat_map(|skew| (1..=LONGEST).map(move |size| (skew, size)));
        for (skew, size) in shapes {
            for (start, end) in (0..=size).flat_map(|start| (start..=size).map(move |end| (start, end))) {
                let (mut memory, bytes) = ([u64::MAX; 6], Vec::from_iter(start as u8..end as u8));
                let mut read = vec![0; bytes.len()];
                // SAFETY: the bytes lie in the array, which nothing else uses meanwhile.
                let words = unsafe { Words::new(NonNull::from(&mut memory).cast::<u8>().add(skew), size) };
                words.write(start, &bytes);
                words.read(start, &mut read);
                let mut expected = [u8::MAX; 6 * WORD];
                expected[skew + start..skew + end].copy_from_slice(&bytes);
                assert_eq!(
                    (zerocopy::IntoBytes::as_bytes(&memory), read),
                    (&expected[..], bytes),
                    "{skew} {size}"
                );
            }
        }
    }
}
