//! The public calls that name the emulator's types.

use devx_emulator::ReplayProgress;
use devx_emulator::host::Adapter;

use super::Device;
use crate::backend::emulator;
use crate::error::Result;

impl Device {
    /// Opens an emulated adapter that the caller holds: to step it by hand, to watch it, or to open it twice.
    ///
    /// # Errors
    /// `Command`, or the [kind of an error number](crate::ErrorKind), if the emulator refuses the opening or the query
    /// of its capabilities.
    pub fn open_emulated(adapter: &Adapter) -> Result<Self> {
        Self::on_backend(emulator::open(adapter)?, None)
    }

    /// Starts the replay of `emu:replay=FILE`. Does nothing on an adapter that has none.
    ///
    /// # Errors
    /// `Command` if the emulator refuses its replay command.
    pub fn start_replay(&self) -> Result<()> {
        emulator::control_replay(&**self.backend(), self.attributes(), true).map(drop)
    }

    /// How far the replay of `emu:replay=FILE` has come; `None` on an adapter that has none.
    ///
    /// # Errors
    /// As for [`start_replay`](Self::start_replay).
    pub fn replay_progress(&self) -> Result<Option<ReplayProgress>> {
        emulator::control_replay(&**self.backend(), self.attributes(), false)
    }
}
