//! The device memory page as sizes, operations and widths.

use std::fmt;

use prm_layouts::ifc::DeviceMemCap;
use prm_layouts::values::MemicOperation;

use super::Decoded;

/// An operation that the host can run on device memory with a single load or store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias("memic_operations", "mlx5dv_dm_map_op_addr"))]
pub enum MemicOp {
    /// A store adds its value.
    Increment,
    /// A load returns the old value and leaves 1.
    TestAndSet,
}

impl MemicOp {
    /// Every operation.
    pub const ALL: &'static [Self] = &[Self::Increment, Self::TestAndSet];

    /// The number that `mlx5dv_dm_map_op_addr` takes.
    pub const fn number(self) -> u8 {
        match self {
            Self::Increment => MemicOperation::INCREMENT.0,
            Self::TestAndSet => MemicOperation::TEST_AND_SET.0,
        }
    }
}

impl fmt::Display for MemicOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Increment => "increment",
            Self::TestAndSet => "test-and-set",
        })
    }
}

/// The operand sizes that an operation takes. It displays as `1, 2, 4 or 8 bytes`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemicWidths(u8);

impl MemicWidths {
    /// Whether an operand may have this many bytes.
    pub fn contains(self, bytes: usize) -> bool {
        // Bit n stands for 2^n bytes, so a width is its own mask.
        bytes.is_power_of_two() && usize::from(self.0) & bytes != 0
    }

    /// Whether there is no width, as for an operation that the adapter lacks.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The widths in bytes, narrowest first.
    pub fn iter(self) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..u8::BITS).map(|bit| 1 << bit).filter(move |&bytes| self.contains(bytes))
    }
}

impl fmt::Display for MemicWidths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decoded::Sizes(self.iter().map(|bytes| bytes as u64).collect()).fmt(f)
    }
}

/// What an adapter's device memory (MEMIC) offers. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("device_mem_cap", "max_dm_size"))]
pub struct DeviceMemoryCaps {
    /// How much there is, for all processes together.
    pub size: usize,
    /// Allocations are rounded up to a multiple of this, and aligned to it.
    pub granularity: usize,
    /// The largest alignment that an allocation may ask for.
    pub max_alignment: usize,
    /// The window through which the host reaches it. Each allocation takes whole pages of that.
    pub window_size: usize,
    /// Bit n is set if operation n can be mapped, whether or not [`MemicOp`] names it.
    pub operation_mask: u32,
    increment: MemicWidths,
    test_and_set: MemicWidths,
}

impl DeviceMemoryCaps {
    /// Linux rounds lengths to 64 bytes, and counts alignments from there.
    const LOG_GRANULARITY: u32 = 6;

    pub(super) fn from_page(page: &DeviceMemCap) -> Option<Self> {
        let log_alignment = Self::LOG_GRANULARITY + u32::from(page.log_max_memic_addr_alignment());
        (page.memic() && page.max_memic_size() != 0).then(|| Self {
            size: page.max_memic_size() as usize,
            granularity: 1 << Self::LOG_GRANULARITY,
            max_alignment: 1 << log_alignment.min(usize::BITS - 1),
            window_size: page.memic_bar_size() as usize,
            operation_mask: page.memic_operations(),
            increment: MemicWidths(page.memic_increment_sizes()),
            test_and_set: MemicWidths(page.memic_test_and_set_sizes()),
        })
    }

    /// Whether the operation can be mapped.
    pub fn supports(&self, op: MemicOp) -> bool {
        self.operation_mask & (1 << op.number()) != 0
    }

    /// The operations that can be mapped.
    pub fn operations(&self) -> impl Iterator<Item = MemicOp> {
        MemicOp::ALL.iter().copied().filter(|&op| self.supports(op))
    }

    /// The operand sizes of an operation; none if the adapter lacks it.
    pub fn widths(&self, op: MemicOp) -> MemicWidths {
        match op {
            _ if !self.supports(op) => MemicWidths::default(),
            MemicOp::Increment => self.increment,
            MemicOp::TestAndSet => self.test_and_set,
        }
    }
}
