//! Device memory in a file, so that another process can map it as it would map a card's BAR.
//!
//! After the memory comes a line with the faults of its operations, which that process runs on its own.

#![allow(unsafe_code)]

use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU64;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::{self, Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::device::bar;
use crate::device::memory::memic::Storage;
use crate::injection::Injection;
use crate::syndrome::require;

const SIZE: usize = bar::MEMIC_WINDOW as usize;
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct SharedWindow(NonNull<AtomicU64>);

// SAFETY: the mapping belongs to the process, and is only reached through atomics.
unsafe impl Send for SharedWindow {}
// SAFETY: as above.
unsafe impl Sync for SharedWindow {}

impl SharedWindow {
    pub(super) fn create_file() -> Result<OwnedFd> {
        let file = fs::memfd_create("devx-emulator-memic", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, SIZE as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(file)
    }

    pub(super) fn write_faults(file: &OwnedFd, faults: &str) -> Result<()> {
        // With none the file keeps the size of the window, which is all that older importers take.
        if faults.is_empty() && fs::fstat(file)?.st_size as usize == SIZE {
            return Ok(());
        }
        let line = format!("{faults}\n");
        require(line.len() <= LONGEST_LINE, Errno::TOOBIG)?;
        require(io::pwrite(file, line.as_bytes(), SIZE as u64)? == line.len(), Errno::NOSPC)
    }

    pub(super) fn read_faults(file: &OwnedFd) -> Result<Vec<Injection>> {
        let mut bytes = vec![0; LONGEST_LINE];
        let len = io::pread(file, &mut bytes, SIZE as u64)?;
        let text = String::from_utf8_lossy(&bytes[..len]);
        let faults = text.lines().take(1).flat_map(str::split_whitespace);
        faults.map(|fault| fault.parse().map_err(|_| Errno::INVAL)).collect()
    }

    pub(super) fn map(file: &OwnedFd) -> Result<Self> {
        // Touching a mapping beyond the end of its file would raise SIGBUS.
        require(fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK), Errno::INVAL)?;
        require(fs::fstat(file)?.st_size as usize >= SIZE, Errno::INVAL)?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let address = unsafe { mm::mmap(ptr::null_mut(), SIZE, protection, MapFlags::SHARED, file, 0)? };
        NonNull::new(address.cast()).map(Self).ok_or(Errno::NOMEM)
    }
}

impl Storage for SharedWindow {
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: this much is mapped, aligned to a page and backed by the file, for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), SIZE / size_of::<AtomicU64>()) }
    }
}

impl Drop for SharedWindow {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whatever points into it borrows `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), SIZE) };
    }
}
