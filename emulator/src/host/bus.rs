//! This process's memory, as the adapter sees it. Like an IOMMU, it lets through only what is registered.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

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
        self.windows[index] = Some(Window { first, address, length, writable });
        Some(address)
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
    fn locate(&self, address: u64, length: usize, writing: bool) -> Result<*mut u8, BusError> {
        let window = self.windows.get(window_of(address)).and_then(Option::as_ref).ok_or(BusError)?;
        let offset = address.checked_sub(window.address).ok_or(BusError)? as usize;
        require(length <= window.length && offset <= window.length - length, BusError)?;
        require(window.writable || !writing, BusError)?;
        Ok(window.first.as_ptr().wrapping_add(offset))
    }
}

/// # Safety
/// `to` is valid for writing as many bytes as `from` has, and does not overlap it.
#[inline]
unsafe fn store(to: *mut u8, from: &[u8]) {
    let aligned = to.addr() & from.len().wrapping_sub(1) == 0;
    // SAFETY: the caller vouches for the bytes, and each atomic is aligned.
    unsafe {
        match *from {
            [byte] => AtomicU8::from_ptr(to).store(byte, Relaxed),
            [a, b] if aligned => AtomicU16::from_ptr(to.cast()).store(u16::from_ne_bytes([a, b]), Relaxed),
            [a, b, c, d] if aligned => {
                AtomicU32::from_ptr(to.cast()).store(u32::from_ne_bytes([a, b, c, d]), Relaxed);
            }
            _ => match from.try_into() {
                Ok(word) if aligned => {
                    AtomicU64::from_ptr(to.cast()).store(u64::from_ne_bytes(word), Relaxed)
                }
                _ => ptr::copy_nonoverlapping(from.as_ptr(), to, from.len()),
            },
        }
    }
}

impl Bus for ProcessBus {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), BusError> {
        let from = self.locate(address, into.len(), false)?;
        let aligned = from.addr() & into.len().wrapping_sub(1) == 0;
        // SAFETY: the bytes lie in a live registration, `into` is the core's own, and each atomic is aligned.
        // Relaxed loads are allowed on read-only memory.
        unsafe {
            match into.len() {
                2 if aligned => {
                    into.copy_from_slice(&(*from.cast::<AtomicU16>()).load(Relaxed).to_ne_bytes())
                }
                4 if aligned => {
                    into.copy_from_slice(&(*from.cast::<AtomicU32>()).load(Relaxed).to_ne_bytes())
                }
                8 if aligned => {
                    into.copy_from_slice(&(*from.cast::<AtomicU64>()).load(Relaxed).to_ne_bytes())
                }
                length => ptr::copy_nonoverlapping(from, into.as_mut_ptr(), length),
            }
        }
        Ok(())
    }

    fn write(&self, address: u64, from: &[u8]) -> Result<(), BusError> {
        let to = self.locate(address, from.len(), true)?;
        // The last word goes last, as PCIe writes ascend: programs poll the end of a message for its arrival.
        let last_word = (to.addr() + from.len()).saturating_sub(1) / WORD * WORD;
        let (body, end) = from.split_at(last_word.saturating_sub(to.addr()));
        // SAFETY: both parts lie in a live, writable registration, and `from` is the core's own.
        unsafe {
            if !body.is_empty() {
                store(to, body);
            }
            fence(Release);
            store(to.add(body.len()), end);
        }
        Ok(())
    }

    fn interrupt(&mut self, _: u16) {
        self.interrupted = true;
    }
}
