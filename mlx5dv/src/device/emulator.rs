//! The public calls that name the emulator's types.

use devx_emulator::host::Adapter;
use devx_emulator::{BusCounts, Config, ReplayProgress};
use prm_layouts::ids::Pdn;

use super::Device;
use crate::backend::emulator;
use crate::error::Result;

impl Device {
    /// Parses what follows `emu:` in a device's name, and reads the snapshot of its option `caps`.
    ///
    /// ```no_run
    /// let config = mlx5dv::Device::emulator_config("caps=fleet.json")?;
    /// for deviation in config.deviations()? {
    ///     println!("{}: {}", deviation.name, deviation.kind);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// `InvalidInput` if an option is malformed, or the snapshot is missing, damaged, too large or not a snapshot.
    pub fn emulator_config(options: &str) -> Result<Config> {
        emulator::config(options)
    }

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

    /// What the requests of one protection domain, or with `None` of all programs, have moved over the emulator's bus;
    /// `None` on a real adapter.
    ///
    /// The emulator in this process misses a doorbell that is overwritten before it looks. This call makes it look, so
    /// for exact counts make it after each doorbell.
    ///
    /// # Errors
    /// As for [`check_devx`](Self::check_devx), and `Command` if the domain is not one of this opening's.
    pub fn bus_counts(&self, domain: Option<Pdn>) -> Result<Option<BusCounts>> {
        if self.is_emulated() {
            self.check_devx()?;
        }
        emulator::bus_counts(&**self.backend(), self.attributes(), domain)
    }
}
