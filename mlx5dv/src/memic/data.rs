//! The window through which the host copies to and from device memory.

use std::ptr::NonNull;

use super::Word;
use crate::mmio::barrier;

/// Device memory is read and written in aligned words of this size.
pub(super) const ACCESS: usize = size_of::<u32>();

/// The widest value. A copy takes an aligned one in a single access, so that a live counter cannot tear.
pub(super) const WIDEST: usize = size_of::<u64>();

/// A write-combining mapping. The callers check bounds and alignment.
#[derive(Clone, Copy, Debug)]
pub(super) struct DataWindow(NonNull<u8>);

// SAFETY: the window is device memory, outside any Rust allocation, and every access is one volatile word.
unsafe impl Send for DataWindow {}
// SAFETY: as above.
unsafe impl Sync for DataWindow {}

impl DataWindow {
    pub(super) fn new(address: NonNull<u8>) -> Self {
        Self(address)
    }

    /// # Safety
    /// The words that hold the range are mapped.
    pub(super) unsafe fn read(&self, offset: usize, into: &mut [u8]) {
        barrier::full();
        let (mut place, mut rest) = (offset, into);
        while !rest.is_empty() {
            if place.is_multiple_of(WIDEST) && rest.len() >= WIDEST {
                let (value, later) = rest.split_at_mut(WIDEST);
                // SAFETY: the value is aligned and lies in the range.
                value.copy_from_slice(
                    &unsafe { self.0.add(place).cast::<u64>().read_volatile() }.to_ne_bytes(),
                );
                (place, rest) = (place + WIDEST, later);
                continue;
            }
            let skipped = place % ACCESS;
            let (part, later) = rest.split_at_mut(rest.len().min(ACCESS - skipped));
            // SAFETY: the word is aligned and holds part of the range.
            let word = unsafe { self.0.add(place - skipped).cast::<u32>().read_volatile() };
            part.copy_from_slice(&word.to_ne_bytes()[skipped..][..part.len()]);
            (place, rest) = (place + part.len(), later);
        }
        barrier::full();
    }

    /// # Safety
    /// The range is mapped, and is whole, aligned words.
    pub(super) unsafe fn write(&self, offset: usize, bytes: &[u8]) {
        barrier::flush();
        let (mut place, mut rest) = (offset, bytes);
        while let Some(word) = rest.first_chunk::<ACCESS>() {
            let value = rest.first_chunk::<WIDEST>().filter(|_| place.is_multiple_of(WIDEST));
            // SAFETY: either is aligned and lies in the range.
            unsafe {
                match value {
                    Some(value) => self.0.add(place).cast::<u64>().write_volatile(u64::from_ne_bytes(*value)),
                    None => self.0.add(place).cast::<u32>().write_volatile(u32::from_ne_bytes(*word)),
                }
            }
            let len = if value.is_some() { WIDEST } else { ACCESS };
            (place, rest) = (place + len, &rest[len..]);
        }
        barrier::flush();
    }

    /// Reads a value with one load, so that a live counter cannot tear.
    ///
    /// # Safety
    /// The word that holds the value is mapped, and the value is aligned.
    pub(super) unsafe fn load<T: Word>(&self, offset: usize) -> T {
        let mut value = T::from(0);
        if size_of::<T>() < ACCESS {
            // SAFETY: the caller makes the same promise.
            unsafe { self.read(offset, value.as_mut_bytes()) };
        } else {
            barrier::full();
            // SAFETY: as above.
            value = unsafe { self.0.add(offset).cast::<T>().read_volatile() };
            barrier::full();
        }
        value
    }

    /// Writes a value with one store.
    ///
    /// # Safety
    /// The value is mapped, aligned and at least a word wide.
    pub(super) unsafe fn store<T: Word>(&self, offset: usize, value: T) {
        barrier::flush();
        // SAFETY: the caller vouches for the place.
        unsafe { self.0.add(offset).cast::<T>().write_volatile(value) };
        barrier::flush();
    }
}
