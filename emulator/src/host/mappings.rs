//! What Linux would find behind a descriptor or an address that is to be pinned.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FsWord, SealFlags, fcntl_get_seals, fstat, fstatfs, statfs};
use rustix::mm::{Advice, madvise};

// From Linux's `magic.h`.
const DMA_BUF_MAGIC: FsWord = 0x444d_4142;
const TMPFS_MAGIC: FsWord = 0x0102_1994;
const HUGETLBFS_MAGIC: FsWord = 0x9584_58f6;
const RAMFS_MAGIC: FsWord = 0x8584_58f6;

// In an entry of `/proc/self/pagemap`.
const PAGEMAP_PRESENT: u64 = 1 << 63;
/// The page is a file's, or is shared.
const PAGEMAP_FILE: u64 = 1 << 61;

/// Whether the pages of `length` bytes at `first` are mapped with these rights. It brings them in, as a fault would.
pub(super) fn is_mapped(first: *mut u8, length: usize, writable: bool) -> bool {
    let populate = |first: *mut u8, length: usize, writable| {
        let lead = first.addr() % rustix::param::page_size();
        let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
        // SAFETY: this advice changes no byte and no mapping.
        unsafe { madvise(first.wrapping_sub(lead).cast(), lead.saturating_add(length), advice) }.is_ok()
    };
    // Linux before 5.14 cannot tell, which a byte that is surely writable shows.
    populate(first, length, writable) || !populate(&mut 0, 1, true)
}

/// Maps part of a dma-buf, or of a memfd with the seals that `/dev/udmabuf` demands.
pub(super) fn map_dma_buf(file: BorrowedFd<'_>, offset: u64, length: usize) -> Option<MmapRaw> {
    let is_sealed = |seals: SealFlags| seals & (SealFlags::SHRINK | SealFlags::WRITE) == SealFlags::SHRINK;
    let is_dma_buf =
        fstatfs(file).ok()?.f_type == DMA_BUF_MAGIC || fcntl_get_seals(file).is_ok_and(is_sealed);
    let size = u64::try_from(fstat(file).ok()?.st_size).ok()?;
    offset.checked_add(length as u64).filter(|&end| is_dma_buf && length > 0 && end <= size)?;
    MmapOptions::new().offset(offset).len(length).map_raw(file.as_raw_fd()).ok()
}

/// A mapping of a file, which is not private to the process.
pub(super) struct SharedMapping {
    pub(super) is_writable: bool,
    /// Its pages are written back, as those of tmpfs are not.
    pub(super) is_on_disk: bool,
}

/// The shared mapping that this byte lies in. In doubt there is none.
pub(super) fn shared_at(address: usize) -> Option<SharedMapping> {
    // Nearly all memory is anonymous, and this tells so without reading every mapping.
    let mut entry = [0; size_of::<u64>()];
    let place = address / rustix::param::page_size() * entry.len();
    File::open("/proc/self/pagemap").and_then(|map| map.read_exact_at(&mut entry, place as u64)).ok()?;
    let is_anonymous = u64::from_ne_bytes(entry) & (PAGEMAP_PRESENT | PAGEMAP_FILE) == PAGEMAP_PRESENT;
    let maps = (!is_anonymous).then(|| fs::read("/proc/self/maps"))?.ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let mut fields = line.split(' ');
        let ((start, end), rights) = (fields.next()?.split_once('-')?, fields.next()?);
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (range.contains(&address) && rights.ends_with('s')).then(|| {
            // A memfd or shared anonymous memory has a name that is no path.
            let system = line.find('/').and_then(|path| statfs(&line[path..]).ok());
            let is_on_disk =
                system.is_some_and(|it| ![TMPFS_MAGIC, HUGETLBFS_MAGIC, RAMFS_MAGIC].contains(&it.f_type));
            SharedMapping { is_writable: rights.contains('w'), is_on_disk }
        })
    })
}
