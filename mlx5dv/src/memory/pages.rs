//! Whole private pages, which is what the kernel pins.

use std::ops::{Deref, DerefMut};

use devx_cmds::Errno;
use memmap2::{Advice, MmapMut, MmapOptions};

use crate::error::{Error, Result};

const LOG_HUGE_PAGE: u8 = 21;

/// Zeroed memory that starts on a page and shares none with anything else. It dereferences to its bytes.
///
/// [`Region::new`](crate::Region::new) and [`Pool::new`](crate::Pool::new) stand on this. A child of `fork` does not
/// inherit it.
#[derive(Debug)]
pub struct Pages {
    map: MmapMut,
    len: usize,
}

impl Pages {
    /// `len` bytes of ordinary pages.
    ///
    /// # Errors
    /// `InvalidInput` for 0 bytes or more than `isize::MAX`, and `Exhausted` if the host lacks the memory.
    pub fn new(len: usize) -> Result<Self> {
        Self::map(len, 1, &mut MmapOptions::new())
    }

    /// `len` bytes of 2 MiB huge pages, for which the adapter needs far fewer translations. The host must have
    /// reserved them. For another size of page, map them yourself: any mapping is [`Memory`](crate::Memory).
    ///
    /// # Errors
    /// As for [`new`](Self::new); `Exhausted` also if too few are reserved.
    #[doc(alias("hugetlb", "MAP_HUGETLB", "hugepages"))]
    pub fn huge(len: usize) -> Result<Self> {
        let page = 1 << LOG_HUGE_PAGE;
        Self::map(len, page, MmapOptions::new().huge(Some(LOG_HUGE_PAGE))).map_err(|error| {
            let advice = format!(
                "reserve {} more huge pages, in /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
                len.div_ceil(page)
            );
            error.advice_for(Errno::ENOMEM, advice)
        })
    }

    /// Huge pages can only be unmapped whole, so the mapping is a multiple of `unit`.
    fn map(len: usize, unit: usize, options: &mut MmapOptions) -> Result<Self> {
        let mapped = len.checked_next_multiple_of(unit).filter(|&it| it > 0 && isize::try_from(it).is_ok());
        let mapped =
            mapped.ok_or_else(|| Error::invalid(format!("memory of {len} bytes cannot be registered")))?;
        let failure = |error| Error::io(format_args!("allocate {len} bytes"), &error);
        let map = options.len(mapped).map_anon().map_err(failure)?;
        // Before Linux 5.12, a write after a fork would move the parent to a page that the adapter does not know.
        map.advise(Advice::DontFork).map_err(failure)?;
        Ok(Self { map, len })
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.map[..self.len]
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.map[..self.len]
    }
}
