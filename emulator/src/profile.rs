//! The built-in adapters. Each has all that is modelled, less what its family lacks.

use prm_layouts::FieldError;

use crate::description::Description;
use crate::features::Feature;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Profile {
    Cx7,
    Cx6Dx,
    Cx5,
}

// PCI device ids, as in Linux's `mlx5_core_pci_table`.
const CONNECT_IB: u16 = 0x1011;
const CONNECTX_5: u16 = 0x1017;
const CONNECTX_6: u16 = 0x101b;
const CONNECTX_6_DX: u16 = 0x101d;
/// The virtual function of every family from the ConnectX-6 Dx. That of an older one has the id after its own.
const VIRTUAL_FUNCTION: u16 = 0x101e;
const CONNECTX_7: u16 = 0x1021;
const BLUEFIELD: u16 = 0xa2d2;
const BLUEFIELD_VIRTUAL: u16 = 0xa2d3;
const BLUEFIELD_2: u16 = 0xa2d6;

/// The id of a part's virtual functions. That of a virtual function is its own.
pub(crate) fn virtual_part(part_id: u16) -> u16 {
    match part_id {
        CONNECT_IB..VIRTUAL_FUNCTION => part_id.next_multiple_of(2),
        BLUEFIELD | BLUEFIELD_VIRTUAL => BLUEFIELD_VIRTUAL,
        _ => VIRTUAL_FUNCTION,
    }
}

impl Profile {
    /// The profile of a part's family, or of the nearest.
    pub(crate) fn nearest(part_id: u16) -> Self {
        match part_id {
            ..CONNECTX_6 | BLUEFIELD | BLUEFIELD_VIRTUAL => Self::Cx5,
            CONNECTX_6..CONNECTX_7 | BLUEFIELD_2 => Self::Cx6Dx,
            _ => Self::Cx7,
        }
    }

    /// Whether its device memory has operations, and its paging the memory scheme.
    pub(crate) fn is_newest(self) -> bool {
        self == Self::Cx7
    }

    /// Names an adapter that has all that is modelled, and takes from it what this family lacks.
    pub(crate) fn apply_to(self, adapter: &mut Description) -> Result<(), FieldError> {
        let (part_id, major, clock_khz, lacking): (_, _, _, &[Feature]) = match self {
            Self::Cx7 => (CONNECTX_7, 28, 1_000_000, &[]),
            Self::Cx6Dx => (CONNECTX_6_DX, 22, 1_000_000, &[Feature::NoRecord]),
            Self::Cx5 => (CONNECTX_5, 16, 156_250, &[Feature::NoRecord, Feature::DmaMemcpy]),
        };
        // The major version is the real family's; no real firmware has this minor.
        (adapter.part_id, adapter.firmware) = (part_id, [major, 99, 1]);
        adapter.general.set_device_frequency_khz(clock_khz).set_device_frequency_mhz(clock_khz / 1000);
        if !self.is_newest() {
            adapter
                .device_mem
                .set_memic_operations(0)
                .set_memic_increment_sizes(0)
                .set_memic_test_and_set_sizes(0);
        }
        if self == Self::Cx5 {
            adapter.general.set_enhanced_cqe_compression(false);
        }
        lacking.iter().try_for_each(|feature| feature.remove_from(adapter))
    }
}
