//! The memory of a queue: its rings, then its doorbell record, in one UMEM.

use std::alloc::Layout;
use std::ptr::NonNull;

use prm_layouts::doorbell::record;
use prm_layouts::ifc::Wq;
use prm_layouts::values::WqType;
use prm_layouts::wqe::BLOCK;
use rustix::param::page_size;

use super::placement::{Placement, QueueUmem, UserMemory};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::values::Access;

/// WQEs are counted in 16 bits, and a full ring must differ from an empty one.
pub(crate) const MAX_SLOTS: usize = 1 << 15;

/// The record has a cache line to itself, and to the spare record and register that follow it.
const RECORD_LINE: usize = 64;

/// Its addresses are those of the processor that drives the queue, which for a foreign placement is not this one.
#[derive(Debug)]
pub(crate) struct RingMemory {
    pub(crate) umem: QueueUmem,
    start: NonNull<u8>,
    /// Where the doorbell record lies in the UMEM.
    pub(crate) record_offset: usize,
}

impl RingMemory {
    /// The memory that rings of this size need, with their record.
    pub(crate) fn size(ring_bytes: usize) -> usize {
        ring_bytes.next_multiple_of(RECORD_LINE) + RECORD_LINE
    }

    /// That size, on a page.
    pub(super) fn layout(size: usize) -> Result<Layout> {
        Layout::from_size_align(size, page_size()).map_err(Error::invalid)
    }

    /// Zeroed memory: the library's own, or what a caller has promised to leave to the queue.
    pub(crate) fn new(
        device: &Device,
        ring_bytes: usize,
        access: Access,
        lent: Option<UserMemory>,
    ) -> Result<Self> {
        Self::filled(device, ring_bytes, access, lent.into(), |_| ())
    }

    /// Like [`new`](Self::new), anywhere, and `fill` edits the zeros before the adapter can see them.
    pub(super) fn filled(
        device: &Device,
        ring_bytes: usize,
        access: Access,
        placement: Placement<'_>,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<Self> {
        let size = Self::size(ring_bytes);
        let (umem, start) = placement.register(device, size, access, fill)?;
        Ok(Self { umem, start, record_offset: size - RECORD_LINE })
    }

    /// The address of an offset within the memory.
    pub(crate) fn at(&self, offset: usize) -> NonNull<u8> {
        self.start.map_addr(|start| start.saturating_add(offset))
    }

    pub(crate) fn record(&self) -> NonNull<u8> {
        self.at(self.record_offset)
    }

    /// A record that the adapter does not know, for a send queue that must leave its own alone. Writing there spares
    /// every ring a branch.
    pub(crate) fn spare_record(&self) -> NonNull<u8> {
        self.at(self.record_offset + record::SIZE)
    }

    /// Likewise in place of a doorbell register.
    pub(crate) fn spare_register(&self) -> NonNull<u8> {
        self.at(self.record_offset + 2 * record::SIZE)
    }

    /// Describes a cyclic work queue that fills the memory with WQEs of `stride` bytes.
    pub(crate) fn describe_wq(&self, wq: &mut Wq, pd: &Pd, log_slots: u8, stride: usize) -> Result<()> {
        wq.set_wq_type(WqType::CYCLIC)?.set_pd(pd.number());
        wq.set_log_wq_sz(log_slots)?.set_log_wq_stride(stride.ilog2() as u8)?;
        wq.set_wq_umem_id(self.umem.id()).set_wq_umem_valid(true);
        wq.set_dbr_umem_id(self.umem.id()).set_dbr_umem_valid(true).set_dbr_addr(self.record_offset as u64);
        Ok(())
    }
}

/// The base-2 logarithm of the power of two that holds `count`, if that is no more than `limit`. `what` names
/// the things that are counted, and `field` the capability that limits them.
pub(crate) fn log_size(what: &str, count: usize, limit: usize, field: &str) -> Result<u8> {
    log_size_with_spare(what, count, 0, limit, field)
}

/// Like [`log_size`], for a ring that keeps `spare` more slots for itself.
pub(super) fn log_size_with_spare(
    what: &str,
    count: usize,
    spare: usize,
    limit: usize,
    field: &str,
) -> Result<u8> {
    match count.saturating_add(spare).checked_next_power_of_two() {
        Some(size) if count > 0 && size <= limit => Ok(size.ilog2() as u8),
        _ => Err(Error::invalid(format!(
            "a queue of this adapter has 1 to {} {what}, not {count} ({field})",
            limit.saturating_sub(spare)
        ))),
    }
}

/// Checks the shape of a work queue's ring.
pub(crate) fn check_ring(name: &str, ring: NonNull<u8>, slots: u32, record: NonNull<u8>) -> Result<()> {
    if !slots.is_power_of_two() || slots as usize > MAX_SLOTS {
        return Err(Error::invalid(format!(
            "a {name} ring has a power of two of slots up to {MAX_SLOTS}, not {slots}"
        )));
    }
    check_alignment(name, ring, record)
}

pub(crate) fn check_alignment(name: &str, ring: NonNull<u8>, record: NonNull<u8>) -> Result<()> {
    for (part, address, alignment) in [("ring", ring, BLOCK), ("doorbell record", record, record::SIZE)] {
        if !address.addr().get().is_multiple_of(alignment) {
            return Err(Error::invalid(format!(
                "the {name} {part} at {address:p} is not aligned to {alignment} bytes"
            )));
        }
    }
    Ok(())
}
