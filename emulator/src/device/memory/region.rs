//! Host memory described by a list of pages.

use std::ops::Range;
use std::sync::Arc;

use prm_layouts::Layout;
use prm_layouts::ifc::Mtt;

use crate::device::{Bus, BusError};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    TOO_FEW_PAGES = 0x0401, BAD_INP_LEN, "the list of pages is too short for the memory that it describes";
    BEYOND_UMEM = 0x0403, BAD_PARAM, "the ring, doorbell record or key reaches past the end of its UMEM";
}

/// Page sizes in contexts count from this one.
pub(crate) const LOG_PAGE: u8 = 12;

/// A run of bytes that is contiguous to the adapter.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pages: Arc<[u64]>,
    log_page_size: u8,
    start: u64,
    length: u64,
    pub(crate) writable: bool,
}

/// The address in an entry of a page list, whose low bits are flags.
pub(super) fn page_address(entry: Mtt) -> u64 {
    u64::from_be_bytes(zerocopy::transmute!(entry)) >> LOG_PAGE << LOG_PAGE
}

/// The whole entries of a page list.
pub(super) fn page_entries(list: &[u8]) -> impl Iterator<Item = Mtt> {
    list.as_chunks::<{ Mtt::SIZE }>().0.iter().map(|&entry| zerocopy::transmute!(entry))
}

/// Calls `each` with the bus address of every piece of `length` bytes at `offset`, and the piece's place in them.
///
/// `page` gives the address of the page with an index. It is also told how many of the bytes lie before that page.
pub(super) fn walk_pages<E: From<BusError>>(
    page: impl Fn(usize, usize) -> Result<u64, E>,
    log_page_size: u8,
    offset: u64,
    length: usize,
    mut each: impl FnMut(u64, Range<usize>) -> Result<(), E>,
) -> Result<(), E> {
    let page_size = 1u64.checked_shl(log_page_size.into()).ok_or(BusError)?;
    let mut done = 0;
    while done < length {
        let at = offset.checked_add(done as u64).ok_or(BusError)?;
        let page = page((at >> log_page_size) as usize, done)?;
        let within = at & (page_size - 1);
        let size = (page_size - within).min((length - done) as u64) as usize;
        each(page.checked_add(within).ok_or(BusError)?, done..done + size)?;
        done += size;
    }
    Ok(())
}

impl Region {
    /// `length` bytes from `start` in the pages of `list`. `log_page_size` is at most 43, as its fields have 5 bits.
    pub(crate) fn of_pages(list: &[u8], log_page_size: u8, start: u64, length: u64) -> Outcome<Self> {
        let needed = (start + length).div_ceil(1 << log_page_size) as usize;
        let pages: Arc<[u64]> = page_entries(list).map(page_address).take(needed).collect();
        require(pages.len() == needed, TOO_FEW_PAGES)?;
        Ok(Self { pages, log_page_size, start, length, writable: true })
    }

    pub(crate) fn slice(&self, offset: u64, length: u64) -> Outcome<Self> {
        require(offset.checked_add(length).is_some_and(|end| end <= self.length), BEYOND_UMEM)?;
        Ok(Self { start: self.start + offset, length, ..self.clone() })
    }

    /// Whether the first byte's address is a multiple of `alignment`, which is a page at most.
    pub(crate) fn is_aligned(&self, alignment: u64) -> bool {
        self.start.is_multiple_of(alignment)
    }

    pub(crate) fn walk<E: From<BusError>>(
        &self,
        offset: u64,
        length: usize,
        each: impl FnMut(u64, Range<usize>) -> Result<(), E>,
    ) -> Result<(), E> {
        require(offset.checked_add(length as u64).is_some_and(|end| end <= self.length), BusError)?;
        let page = |index, _| self.pages.get(index).copied().ok_or(BusError.into());
        walk_pages(page, self.log_page_size, self.start + offset, length, each)
    }

    pub(crate) fn read(&self, bus: &dyn Bus, offset: usize, into: &mut [u8]) -> Result<(), BusError> {
        self.walk(offset as u64, into.len(), |address, piece| bus.read(address, &mut into[piece]))
    }

    pub(crate) fn write(&self, bus: &dyn Bus, offset: usize, from: &[u8]) -> Result<(), BusError> {
        self.walk(offset as u64, from.len(), |address, piece| bus.write(address, &from[piece]))
    }

    /// Writes a queue entry, so that whoever sees its last byte sees the rest, and all earlier writes.
    pub(crate) fn publish(&self, bus: &dyn Bus, offset: usize, entry: &[u8]) -> Result<(), BusError> {
        // The last word goes in one store, so that the owner and its neighbours change together.
        let (body, last) = entry.split_at(entry.len() - size_of::<u64>());
        self.write(bus, offset, body)?;
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        self.write(bus, offset + body.len(), last)
    }
}
