//! Where a queue's ring and doorbell record lie: in UMEMs for DevX, at bus addresses for the kernel and verbs.

use std::sync::atomic::{Ordering, fence};

use prm_layouts::doorbell::record;
use prm_layouts::ids::UmemId;
use prm_layouts::ifc::Wq;

use crate::device::memory::Memory;
use crate::device::memory::region::{LOG_PAGE, Region};
use crate::device::objects::{Kind, Reference};
use crate::device::{Bus, BusError};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    RING_ALIGNMENT = 0x0701, BAD_PARAM, "a ring in a UMEM must start on a 4 KiB page";
    RECORD_ALIGNMENT = 0x0702, BAD_PARAM, "a doorbell record must be aligned to 8 bytes";
}

/// The unit of a context's `page_offset`.
const OFFSETS_PER_PAGE: u64 = 64;

/// The bus address of a doorbell record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DoorbellRecord(u64);

impl DoorbellRecord {
    /// The word at `offset`. Whatever the driver wrote before it can be read afterwards.
    pub(crate) fn read(self, bus: &dyn Bus, offset: usize) -> Result<u32, BusError> {
        let mut word = [0; 4];
        bus.read(self.0 + offset as u64, &mut word)?;
        fence(Ordering::Acquire);
        Ok(u32::from_be_bytes(word))
    }
}

/// What a create command says of a ring.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RingSource<'a> {
    /// The UMEM and the offset into it, if the command marks them valid. Otherwise the other fields count.
    pub(crate) umem: Option<(UmemId, u64)>,
    pub(crate) pages: &'a [u8],
    /// Counted from 4 KiB.
    pub(crate) log_page_size: u8,
    /// In 64ths of a page.
    pub(crate) page_offset: u8,
}

#[derive(Debug)]
pub(crate) struct QueueMemory {
    pub(crate) ring: Region,
    pub(crate) record: DoorbellRecord,
    /// The UMEMs that the queue must keep alive.
    pub(crate) uses: Vec<Reference>,
}

impl RingSource<'_> {
    /// The ring's memory, which has `bytes` bytes.
    pub(in crate::device) fn region(self, memory: &Memory, bytes: usize) -> Outcome<Region> {
        if let Some((id, offset)) = self.umem {
            let ring = memory.umem_slice(id, offset, bytes as u64)?;
            require(ring.is_aligned(1 << LOG_PAGE), RING_ALIGNMENT)?;
            return Ok(ring);
        }
        let log_page_size = self.log_page_size + LOG_PAGE;
        let start = (u64::from(self.page_offset) << log_page_size) / OFFSETS_PER_PAGE;
        Region::of_pages(self.pages, log_page_size, start, bytes as u64)
    }
}

impl QueueMemory {
    /// `dbr_addr` is an offset into `record_umem`, or without one a bus address.
    pub(in crate::device) fn new(
        memory: &Memory,
        source: RingSource,
        bytes: usize,
        record_umem: Option<UmemId>,
        dbr_addr: u64,
    ) -> Outcome<Self> {
        let mut address = dbr_addr;
        if let Some(id) = record_umem {
            let found = memory.umem_slice(id, dbr_addr, record::SIZE as u64)?.walk(0, 1, |first, _| {
                address = first;
                Ok(())
            });
            found.map_err(|BusError| RECORD_ALIGNMENT)?;
        }
        require(address.is_multiple_of(record::SIZE as u64), RECORD_ALIGNMENT)?;
        let umems = source.umem.map(|(id, _)| id).into_iter().chain(record_umem);
        let uses = umems.map(|id| (Kind::Umem, id.get())).collect();
        Ok(Self { ring: source.region(memory, bytes)?, record: DoorbellRecord(address), uses })
    }

    /// The memory of an SQ, RQ or RMP, with its PD among the uses. `pages` is the list that follows `wq`.
    pub(in crate::device) fn of_wq(memory: &Memory, wq: &Wq, pages: &[u8], bytes: usize) -> Outcome<Self> {
        let source = RingSource {
            umem: wq.wq_umem_valid().then(|| (wq.wq_umem_id(), wq.wq_umem_offset())),
            pages,
            log_page_size: wq.log_wq_pg_sz(),
            page_offset: wq.page_offset(),
        };
        let record_umem = wq.dbr_umem_valid().then(|| wq.dbr_umem_id());
        let mut queue = Self::new(memory, source, bytes, record_umem, wq.dbr_addr())?;
        queue.uses.push((Kind::Pd, wq.pd().get()));
        Ok(queue)
    }
}
