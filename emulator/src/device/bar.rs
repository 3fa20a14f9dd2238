//! Where things lie in the adapter's PCI BAR. Commands give addresses as offsets into it.

pub(crate) const SIZE: u64 = 32 << 20;

pub(crate) const UAR_SIZE: usize = 4096;
/// The pages below hold the initialisation segment and the MSI-X table.
pub(crate) const FIRST_UAR: u32 = 16;
pub(crate) const UAR_COUNT: u32 = (MEMIC / UAR_SIZE as u64) as u32 - FIRST_UAR;

/// The window onto device memory. One window for each operation follows it, up to the end of the BAR.
pub(crate) const MEMIC: u64 = SIZE / 2;
/// Linux tracks the window in a bitmap of 256 pages.
pub(crate) const MEMIC_WINDOW: u64 = 1 << 20;
