//! What Linux would find behind a descriptor or an address that is to be pinned.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FsWord, SealFlags, fcntl_get_seals, fstat, fstatfs, statfs};

// From Linux's `magic.h`.
const DMA_BUF_MAGIC: FsWord = 0x444d_4142;
const TMPFS_MAGIC: FsWord = 0x0102_1994;
const HUGETLBFS_MAGIC: FsWord = 0x9584_58f6;
const RAMFS_MAGIC: FsWord = 0x8584_58f6;

/// In an entry of `/proc/self/pagemap`: the page is a file's, or is shared.
const PAGEMAP_FILE: u64 = 1 << 61;

/// Maps part of a dma-buf, or of a memfd with the seals that `/dev/udmabuf` demands.
pub(super) fn map_dma_buf(file: BorrowedFd<'_>, offset: u64, length: usize) -> Option<MmapRaw> {
    let is_sealed = |seals: SealFlags| seals & (SealFlags::SHRINK | SealFlags::WRITE) == SealFlags::SHRINK;
    let is_dma_buf =
        fstatfs(file).ok()?.f_type == DMA_BUF_MAGIC || fcntl_get_seals(file).is_ok_and(is_sealed);
    let size = u64::try_from(fstat(file).ok()?.st_size).ok()?;
    offset.checked_add(length as u64).filter(|&end| is_dma_buf && length > 0 && end <= size)?;
    MmapOptions::new().offset(offset).len(length).map_raw(file.as_raw_fd()).ok()
}

/// Whether this byte, whose page has just been made writable, is in a shared mapping of a file on disk. In doubt it
/// is not.
pub(super) fn is_written_back(address: usize) -> bool {
    // Nearly all memory is anonymous, and this tells so without reading every mapping.
    let mut entry = [0; size_of::<u64>()];
    let place = address / rustix::param::page_size() * entry.len();
    let is_read =
        File::open("/proc/self/pagemap").and_then(|map| map.read_exact_at(&mut entry, place as u64)).is_ok();
    if !is_read || u64::from_ne_bytes(entry) & PAGEMAP_FILE == 0 {
        return false;
    }
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let file = maps.lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        line.get(line.find('/')?..).filter(|_| range.contains(&address))
    });
    // A memfd or shared anonymous memory has a name that is no path.
    let system = file.and_then(|path| statfs(path).ok());
    system.is_some_and(|system| ![TMPFS_MAGIC, HUGETLBFS_MAGIC, RAMFS_MAGIC].contains(&system.f_type))
}
