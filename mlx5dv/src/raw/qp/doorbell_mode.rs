//! How a send queue tells the adapter of new WQEs.

use std::ptr::NonNull;

use devx_cmds::caps::Feature;
use prm_layouts::doorbell::uar;
use prm_layouts::ifc::Qpc;
use prm_layouts::values::SendRecordMode;

use crate::device::{Device, Uar};
use crate::error::{Error, Result};
use crate::mmio::RegisterKind;
use crate::raw::ring_memory::RingMemory;
use crate::values::UarKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DoorbellMode {
    /// The count goes to the doorbell record, and then the doorbell rings.
    WithRecord,
    /// The doorbell alone says how far the ring is written.
    WithoutRecord,
    /// SEND_ENABLE takes the place of both, and neither DPDK nor MLNX_OFED's libmlx5 writes them.
    Managed,
}

impl DoorbellMode {
    pub(super) fn new(has_record: bool, is_managed: bool) -> Result<Self> {
        match (has_record, is_managed) {
            (true, false) => Ok(Self::WithRecord),
            (false, false) => Ok(Self::WithoutRecord),
            (true, true) => Ok(Self::Managed),
            (false, true) => Err(Error::invalid(
                "a managed send queue rings no doorbell, so it cannot send without a doorbell record",
            )),
        }
    }

    pub(super) fn describe(self, device: &Device, context: &mut Qpc) -> Result<()> {
        if self == Self::WithoutRecord {
            device.check_feature(Feature::NoDoorbellRecord)?;
            context.set_send_dbr_mode(SendRecordMode::NO_DBR_EXT)?;
        }
        Ok(())
    }

    /// A queue without a record takes a dedicated uncached register, as in gpunetio: nothing would make up for a
    /// doorbell that write combining, or a page of plain memory, has lost.
    pub(super) fn allocate_uar(self, device: &Device, wanted: Option<UarKind>) -> Result<Uar> {
        if self == Self::WithoutRecord {
            Uar::new(device, UarKind::Dedicated)
        } else {
            wanted.map_or_else(|| Uar::of_default_kind(device), |kind| Uar::best(device, kind))
        }
    }

    /// The record that the ring writes.
    pub(super) fn record(self, memory: &RingMemory) -> NonNull<u8> {
        if self == Self::WithRecord { memory.record() } else { memory.spare_record() }
    }

    /// The register that the ring writes.
    pub(super) fn register(self, memory: &RingMemory, uar: &Uar) -> (NonNull<u8>, RegisterKind) {
        match self {
            Self::WithRecord => (uar.register(), uar.register_kind()),
            Self::WithoutRecord => {
                // Found from the send register: with large host pages, the mapping holds several UAR pages.
                let within_page = uar.register().addr().get() % uar::PAGE_SIZE;
                // SAFETY: both registers lie in the same mapped page.
                (
                    unsafe { uar.register().sub(within_page).add(uar::SEND_WITHOUT_RECORD) },
                    RegisterKind::Uncached,
                )
            }
            Self::Managed => (memory.spare_register(), RegisterKind::Uncached),
        }
    }
}
