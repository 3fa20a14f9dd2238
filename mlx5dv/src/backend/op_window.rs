//! The addresses at which a load or a store runs a MEMIC operation.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::libmlx5::OpMapping;
use crate::mmio::barrier;

/// The window of one MEMIC operation, which is unmapped on drop.
#[derive(Debug)]
pub(crate) struct OpWindow(pub(super) Mapping);

/// Not a trait object, so that an operation on hardware stays one inlined access.
#[derive(Debug)]
pub(super) enum Mapping {
    Kernel(OpMapping),
    /// A load with a side effect cannot be watched in plain memory, so the emulator is called for it.
    #[cfg(feature = "emulator")]
    Emulated(devx_emulator::host::OpMapping),
}

impl OpWindow {
    /// Whether the first `end` bytes of the allocation are mapped.
    pub(crate) fn covers(&self, end: usize) -> bool {
        match &self.0 {
            Mapping::Kernel(mapping) => mapping.covers(end),
            #[cfg(feature = "emulator")]
            Mapping::Emulated(_) => true,
        }
    }

    /// Stores `value` with one access.
    ///
    /// # Safety
    /// The place is aligned for a `T`, and [covered](Self::covers).
    #[inline]
    pub(crate) unsafe fn store<T: IntoBytes + Immutable>(&self, offset: usize, value: T) {
        match &self.0 {
            Mapping::Kernel(mapping) => {
                // A reader of the new count must see what was written before it.
                barrier::flush();
                // SAFETY: the caller vouches for the place, and the borrow keeps it mapped.
                unsafe { mapping.address().add(offset).cast::<T>().write_volatile(value) };
                // Left in a write-combining buffer, it would be overwritten by the next store and lost.
                barrier::flush();
            }
            // Only an adapter that has failed refuses a checked place, and it would drop a real store too.
            #[cfg(feature = "emulator")]
            Mapping::Emulated(mapping) => _ = mapping.store(offset, value.as_bytes()),
        }
    }

    /// Loads a value with one access. An adapter that has failed returns all ones.
    ///
    /// # Safety
    /// As for [`store`](Self::store).
    #[inline]
    pub(crate) unsafe fn load<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        match &self.0 {
            Mapping::Kernel(mapping) => {
                // A load from a write-combining window is ordered with nothing else.
                barrier::full();
                // SAFETY: the caller vouches for the place, and the borrow keeps it mapped.
                let value = unsafe { mapping.address().add(offset).cast::<T>().read_volatile() };
                barrier::full();
                value
            }
            #[cfg(feature = "emulator")]
            Mapping::Emulated(mapping) => {
                let mut value = T::new_zeroed();
                if mapping.load(offset, value.as_mut_bytes()).is_err() {
                    value.as_mut_bytes().fill(u8::MAX);
                }
                value
            }
        }
    }
}
