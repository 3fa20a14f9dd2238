//! What the core needs of the machine that it is plugged into.

use std::any::Any;

/// Host memory and interrupts, as a front provides them.
///
/// An aligned access of 1, 2, 4 or 8 bytes is a single access. The core places the fences.
pub(crate) trait Bus: Any + Send {
    fn read(&self, address: u64, into: &mut [u8]) -> Result<(), BusError>;
    fn write(&self, address: u64, from: &[u8]) -> Result<(), BusError>;
    fn interrupt(&mut self, vector: u16);

    /// Whether a read of host memory can show what the driver wrote after stores to the BAR that have yet to arrive.
    fn delays_stores(&self) -> bool {
        false
    }
}

/// The address is not memory that the adapter may reach in this way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BusError;

/// Stands in for the real bus while a reset moves it.
pub(super) struct NoBus;

impl Bus for NoBus {
    fn read(&self, _: u64, _: &mut [u8]) -> Result<(), BusError> {
        Err(BusError)
    }

    fn write(&self, _: u64, _: &[u8]) -> Result<(), BusError> {
        Err(BusError)
    }

    fn interrupt(&mut self, _: u16) {}
}
