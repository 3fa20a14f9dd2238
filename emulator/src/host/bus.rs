//! This process's memory, as the adapter sees it. Like an IOMMU, it lets through only what is registered.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, fence};

use memmap2::MmapRaw;

use super::mappings::is_mapped;
use crate::device::{Bus, BusError};
use crate::syndrome::require;

/// Each registration has a window of bus addresses of this size to itself.
const LOG_WINDOW: u32 = 40;
/// A bus address and the address in the process agree in this many low bits.
pub(super) const LOG_LARGEST_PAGE: u8 = 30;
/// How many freed windows rest before one is used again, so that a stale address is likely to fail.
const QUARANTINE: usize = 1024;
const WORD: usize = size_of::<u64>();

#[derive(Debug)]
struct Window {
    first: NonNull<u8>,
    /// The bus address of `first`.
    address: u64,
    length: usize,
    writable: bool,
    /// Unless it is pinned, the process may have unmapped any part.
    is_pinned: bool,
    /// The mapping of a dma-buf, which only this window uses.
    _mapping: Option<MmapRaw>,
}

// SAFETY: whoever registers memory promises that it may be reached from any thread.
unsafe impl Send for Window {}

#[derive(Debug, Default)]
pub(super) struct ProcessBus {
    /// Window n + 1, so that a null address reaches nothing.
    windows: Vec<Option<Window>>,
    freed: VecDeque<usize>,
    /// Memory of the front's own, which lives as long as the bus.
    owned: Vec<Vec<AtomicU64>>,
    pub(super) interrupted: bool,
}

fn window_of(address: u64) -> usize {
    ((address >> LOG_WINDOW) as usize).wrapping_sub(1)
}

impl ProcessBus {
    /// Opens memory to the adapter, and gives its bus address.
    ///
    /// # Safety
    /// Until [`unmap`](Self::unmap), the bytes can be read from any thread, and written too if `writable`.
    pub(super) unsafe fn map(&mut self, first: NonNull<u8>, length: usize, writable: bool) -> Option<u64> {
        let lead = first.addr().get() as u64 % (1 << LOG_LARGEST_PAGE);
        lead.checked_add(length as u64).filter(|end| end >> LOG_WINDOW == 0)?;
        let reused = if self.freed.len() > QUARANTINE { self.freed.pop_front() } else { None };
        let index = reused.unwrap_or(self.windows.len());
        let address = (index as u64 + 1).checked_mul(1 << LOG_WINDOW)? + lead;
        self.windows.resize_with(self.windows.len().max(index + 1), || None);
        self.windows[index] =
            Some(Window { first, address, length, writable, is_pinned: true, _mapping: None });
        Some(address)
    }

    /// Like [`map`](Self::map), for memory that need not be there.
    ///
    /// # Safety
    /// As for `map`, of those bytes that are mapped when they are accessed.
    pub(super) unsafe fn map_on_demand(
        &mut self,
        first: NonNull<u8>,
        length: usize,
        writable: bool,
    ) -> Option<u64> {
        // SAFETY: `locate` lets through only what is mapped, and for that the caller vouches.
        let address = unsafe { self.map(first, length, writable) }?;
        self.windows[window_of(address)].as_mut()?.is_pinned = false;
        Some(address)
    }

    /// Keeps `mapping` until the window at `address` is unmapped.
    pub(super) fn keep(&mut self, address: u64, mapping: MmapRaw) {
        if let Some(Some(window)) = self.windows.get_mut(window_of(address)) {
            window._mapping = Some(mapping);
        }
    }

    /// All that the window at `address` opens.
    pub(super) fn memory_at(&self, address: u64) -> Option<NonNull<[u8]>> {
        let window = self.windows.get(window_of(address))?.as_ref()?;
        Some(NonNull::slice_from_raw_parts(window.first, window.length))
    }

    pub(super) fn unmap(&mut self, address: u64) {
        if self.windows.get_mut(window_of(address)).and_then(Option::take).is_some() {
            self.freed.push_back(window_of(address));
        }
    }

    /// The bus address of `length` zeroed bytes, aligned to their size, which is a power of two.
    pub(super) fn allocate(&mut self, length: usize) -> Option<u64> {
        let words: Vec<_> = (0..2 * length / WORD).map(|_| AtomicU64::new(0)).collect();
        let aligned = &words[words.as_ptr().addr().wrapping_neg() % length / WORD..];
        // SAFETY: the words are atomic, and stay where they are for as long as the bus keeps their vector.
        let address = unsafe { self.map(NonNull::from(aligned).cast(), length, true) };
        self.owned.push(words);
        address
    }

    #[inline]
    fn locate(&self, address: u64, length: usize, writing: bool) -> Result<(&Window, usize), BusError> {
        let window = self.windows.get(window_of(address)).and_then(Option::as_ref).ok_or(BusError)?;
        let offset = address.checked_sub(window.address).ok_or(BusError)? as usize;
        require(length <= window.length && offset <= window.length - length, BusError)?;
        require(window.writable || !writing, BusError)?;
        require(
            window.is_pinned || is_mapped(window.first.as_ptr().wrapping_add(offset), length, writing),
            BusError,
        )?;
        Ok((window, offset))
    }
}

/// A stretch of a window that is accessed in one way.
///
/// Programs touch registered memory meanwhile, and atomics of different sizes must not race on the same bytes. So
/// every aligned word that lies wholly in the window is always accessed whole, and the bytes outside those one by one.
/// A `Region` of `mlx5dv` keeps to the same rule.
enum Span<'a> {
    Byte(&'a AtomicU8),
    PartOfWord(&'a AtomicU64, Range<usize>),
    Words(&'a [AtomicU64]),
}

impl Window {
    /// The span at `offset`, and its length. That is at most `length`, which is not 0.
    ///
    /// # Safety
    /// The bytes lie in the window. The span is only written if that is writable.
    #[inline]
    unsafe fn span(&self, offset: usize, length: usize) -> (Span<'_>, usize) {
        let place = self.first.as_ptr().wrapping_add(offset);
        let within = place.addr() % WORD;
        // SAFETY: each atomic is aligned and lies in the live window. Relaxed loads are allowed on read-only memory.
        unsafe {
            if within > offset || offset - within + WORD > self.length {
                (Span::Byte(AtomicU8::from_ptr(place)), 1)
            } else if within != 0 || length < WORD {
                let part = within..WORD.min(within + length);
                (Span::PartOfWord(AtomicU64::from_ptr(place.sub(within).cast()), part.clone()), part.len())
            } else {
                (Span::Words(std::slice::from_raw_parts(place.cast(), length / WORD)), length / WORD * WORD)
            }
        }
    }

    /// # Safety
    /// The bytes lie in the window, which is writable.
    #[inline]
    unsafe fn write(&self, mut offset: usize, mut from: &[u8]) {
        while !from.is_empty() {
            // SAFETY: the caller makes the same promises.
            let (span, length) = unsafe { self.span(offset, from.len()) };
            match span {
                Span::Byte(byte) => byte.store(from[0], Relaxed),
                Span::PartOfWord(word, part) => {
                    let _always_ok = word.fetch_update(Relaxed, Relaxed, |old| {
                        let mut bytes = old.to_ne_bytes();
                        bytes[part.clone()].copy_from_slice(&from[..length]);
                        Some(u64::from_ne_bytes(bytes))
                    });
                }
                Span::Words(words) => {
                    for (word, bytes) in words.iter().zip(from.as_chunks::<WORD>().0) {
                        word.store(u64::from_ne_bytes(*bytes), Relaxed);
                    }
                }
            }
            (offset, from) = (offset + length, &from[length..]);
        }
    }
}

impl Bus for ProcessBus {
    fn read(&self, address: u64, mut into: &mut [u8]) -> Result<(), BusError> {
        let (window, mut offset) = self.locate(address, into.len(), false)?;
        while !into.is_empty() {
            // SAFETY: the bytes lie in the window, and are only read.
            let (span, length) = unsafe { window.span(offset, into.len()) };
            match span {
                Span::Byte(byte) => into[0] = byte.load(Relaxed),
                Span::PartOfWord(word, part) => {
                    into[..length].copy_from_slice(&word.load(Relaxed).to_ne_bytes()[part])
                }
                Span::Words(words) => {
                    for (bytes, word) in into.as_chunks_mut::<WORD>().0.iter_mut().zip(words) {
                        *bytes = word.load(Relaxed).to_ne_bytes();
                    }
                }
            }
            (offset, into) = (offset + length, &mut into[length..]);
        }
        Ok(())
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<(), BusError> {
        let (window, offset) = self.locate(address, from.len(), true)?;
        // The last word goes last, as PCIe writes ascend: programs poll the end of a message for its arrival.
        let last_word = (address + from.len() as u64).saturating_sub(1) / WORD as u64 * WORD as u64;
        let (body, end) = from.split_at(last_word.saturating_sub(address) as usize);
        // SAFETY: both parts lie in a writable window.
        unsafe {
            window.write(offset, body);
            fence(Release);
            window.write(offset + body.len(), end);
        }
        Ok(())
    }

    fn interrupt(&mut self, _: u16) {
        self.interrupted = true;
    }
}
