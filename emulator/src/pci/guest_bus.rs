//! The guest's memory and interrupts, as the core sees them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use vm_memory::{AtomicAccess, Bytes, FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

use super::msix::Vectors;
use crate::device::{Bus, BusError};

struct Mapping {
    memory: MmapRegion,
    writable: bool,
}

/// Only what the monitor has mapped can be reached, whatever address the guest names.
#[derive(Default)]
pub(super) struct GuestBus {
    mappings: BTreeMap<u64, Mapping>,
    pub(super) vectors: Vectors,
    pub(super) is_master: bool,
}

impl GuestBus {
    pub(super) fn map(
        &mut self,
        address: u64,
        size: u64,
        file: FileOffset,
        writable: bool,
    ) -> io::Result<()> {
        // Touching a mapping beyond the end of its file would raise SIGBUS.
        let backed = file.start().checked_add(size).is_some_and(|end| Some(end) <= length_of(file.file()));
        if !backed || address.checked_add(size).is_none() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let protection = libc::PROT_READ | if writable { libc::PROT_WRITE } else { 0 };
        let size = usize::try_from(size).map_err(io::Error::other)?;
        let memory =
            MmapRegion::build(Some(file), size, protection, libc::MAP_SHARED).map_err(io::Error::other)?;
        self.mappings.insert(address, Mapping { memory, writable });
        Ok(())
    }

    /// Drops every mapping that starts in the range.
    pub(super) fn unmap(&mut self, address: u64, size: u64) {
        self.mappings.retain(|start, _| !(address..address.saturating_add(size)).contains(start));
    }

    /// The mapped memory at `address`: `length` bytes, or as many as lie in one mapping.
    fn piece(&self, address: u64, length: usize, write: bool) -> Result<VolatileSlice<'_>, BusError> {
        let (start, mapping) = self.mappings.range(..=address).next_back().ok_or(BusError)?;
        let offset = usize::try_from(address - start).map_err(|_| BusError)?;
        let available = mapping.memory.size().saturating_sub(offset);
        if !self.is_master || available == 0 || (write && !mapping.writable) {
            return Err(BusError);
        }
        mapping.memory.get_slice(offset, length.min(available)).map_err(|_| BusError)
    }
}

fn length_of(file: &File) -> Option<u64> {
    file.metadata().ok().map(|metadata| metadata.len())
}

/// One load, if the memory is aligned for it.
fn load<T: AtomicAccess>(memory: &VolatileSlice<'_>, data: &mut [u8]) -> Option<()> {
    memory.load::<T>(0, Relaxed).ok().map(|value| data.copy_from_slice(value.as_slice()))
}

/// One store, if the memory is aligned for it.
fn store<T: AtomicAccess + Default>(memory: &VolatileSlice<'_>, data: &[u8]) -> Option<()> {
    let mut value = T::default();
    value.as_mut_slice().copy_from_slice(data);
    memory.store(value, 0, Relaxed).ok()
}

impl Bus for GuestBus {
    fn read(&self, mut address: u64, mut data: &mut [u8]) -> Result<(), BusError> {
        while !data.is_empty() {
            let memory = self.piece(address, data.len(), false)?;
            let (part, rest) = data.split_at_mut(memory.len());
            let whole = match part.len() {
                2 => load::<u16>(&memory, part),
                4 => load::<u32>(&memory, part),
                8 => load::<u64>(&memory, part),
                _ => None,
            };
            if whole.is_none() {
                memory.copy_to(part);
            }
            (address, data) = (address + memory.len() as u64, rest);
        }
        Ok(())
    }

    fn write(&self, mut address: u64, mut data: &[u8]) -> Result<(), BusError> {
        while !data.is_empty() {
            let memory = self.piece(address, data.len(), true)?;
            let (part, rest) = data.split_at(memory.len());
            let whole = match part.len() {
                2 => store::<u16>(&memory, part),
                4 => store::<u32>(&memory, part),
                8 => store::<u64>(&memory, part),
                _ => None,
            };
            if whole.is_none() {
                memory.copy_from(part);
            }
            (address, data) = (address + memory.len() as u64, rest);
        }
        Ok(())
    }

    /// The memory is mapped, while stores come through a socket.
    fn delays_stores(&self) -> bool {
        true
    }

    fn interrupt(&mut self, vector: u16) {
        self.vectors.raise(vector);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: u64 = 4096;

    fn page() -> FileOffset {
        let file = tempfile::tempfile().unwrap();
        file.set_len(PAGE).unwrap();
        FileOffset::new(file, 0)
    }

    fn two_pages_then_a_read_only_one() -> GuestBus {
        let mut bus = GuestBus { is_master: true, ..GuestBus::default() };
        for (index, writable) in [(1, true), (2, true), (3, false)] {
            bus.map(index * PAGE, PAGE, page(), writable).unwrap();
        }
        bus
    }

    #[test]
    fn an_access_may_span_mappings() {
        let bus = two_pages_then_a_read_only_one();
        bus.write(2 * PAGE - 3, b"straddle").unwrap();
        let mut read = [0; 8];
        bus.read(2 * PAGE - 3, &mut read).unwrap();
        assert_eq!(&read, b"straddle");
    }

    #[test]
    fn nothing_outside_the_mappings_is_reached() {
        let mut bus = two_pages_then_a_read_only_one();
        for address in [0, PAGE - 1, 4 * PAGE - 1, u64::MAX - 1] {
            assert!(bus.read(address, &mut [0; 4]).is_err(), "{address:#x}");
        }
        assert!(bus.write(3 * PAGE, &[1]).is_err());
        assert!(bus.map(8 * PAGE, 2 * PAGE, page(), true).is_err());
        bus.unmap(PAGE, PAGE);
        assert!(bus.read(PAGE, &mut [0]).is_err());
        bus.is_master = false;
        assert!(bus.read(2 * PAGE, &mut [0]).is_err());
    }
}
