//! All that the library knows of the emulator: in this process, or as a PCI device under a real kernel.

#[cfg(not(feature = "emulator"))]
mod absent;
#[cfg(feature = "emulator")]
mod commands;
#[cfg(feature = "emulator")]
mod config;
#[cfg(feature = "emulator")]
mod in_process;

#[cfg(not(feature = "emulator"))]
pub(crate) use self::absent::{import, start, syndrome_reason};
#[cfg(feature = "emulator")]
pub(crate) use self::commands::{bus_counts, control_replay};
#[cfg(feature = "emulator")]
pub(crate) use self::config::config;
#[cfg(feature = "emulator")]
pub(crate) use self::in_process::{import, open, start, syndrome_reason};
use crate::values::Attributes;

const BOARD_ID: &str = "DEVX_EMULATOR";

impl Attributes {
    /// Whether the adapter is the emulator: in this process, or as a PCI device under a real kernel.
    pub fn is_emulated(&self) -> bool {
        self.board_id == BOARD_ID
    }

    /// What a syndrome of this adapter's firmware means, if that is known beyond the public tables.
    pub(crate) fn syndrome_reason(&self, syndrome: u32) -> Option<&'static str> {
        syndrome_reason(syndrome).filter(|_| self.is_emulated())
    }
}

#[cfg(all(test, feature = "emulator"))]
mod tests {
    #[test]
    fn the_emulator_is_known_by_its_board_id() {
        assert_eq!(super::BOARD_ID, devx_emulator::BOARD_ID);
    }
}
