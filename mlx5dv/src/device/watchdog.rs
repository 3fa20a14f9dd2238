//! Detects a dead adapter, which writes no CQE and raises no event: a long wait queries it now and then.

use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prm_layouts::ifc::QueryHcaCapIn;
use prm_layouts::values::CapType;

use crate::deadline::Deadline;
use crate::device::Device;
use crate::error::{ADAPTER_FAILED, Error, ErrorKind, Result};

/// How long a wait goes without progress before the adapter is queried.
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

/// Fails if the adapter does not answer the one query that every context may send.
pub(crate) fn check(device: &Device) -> Result<()> {
    match device.ask(*QueryHcaCapIn::default().set_op_mod(CapType::GENERAL.op_mod(true))) {
        // A host that is short of memory says nothing about the adapter.
        Err(error) if error.kind() != ErrorKind::Exhausted => {
            let message = format!("{} has fallen silent, and {}", device.name(), error.message());
            Err(Error::new(ErrorKind::System, message).with_advice(ADAPTER_FAILED))
        }
        _ => Ok(()),
    }
}

/// Tracks how long the adapter has made no progress, across any number of waits.
#[derive(Debug, Default)]
pub(crate) struct Watchdog(Mutex<Option<Stall>>);

#[derive(Clone, Copy, Debug)]
struct Stall {
    /// When the stall will have lasted for [`PERIOD`].
    due: Deadline,
    /// The progress count when the stall began.
    progress: u32,
}

impl Watchdog {
    /// `progress` is any count that changes when the adapter writes something.
    fn due(&self, progress: u32) -> Deadline {
        let mut stall = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        stall.take_if(|stall| stall.progress != progress);
        stall.get_or_insert_with(|| Stall { due: Deadline::after(PERIOD), progress }).due
    }

    /// [Checks](check) the adapter after each period in which `progress` has not changed.
    pub(crate) fn tick(&self, device: &Device, progress: u32) -> Result<()> {
        if self.due(progress).has_passed() {
            check(device)?;
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        Ok(())
    }

    /// Like [`Deadline::readable`], but fails if the adapter dies meanwhile.
    pub(crate) fn readable(
        &self,
        device: &Device,
        progress: u32,
        descriptor: impl AsFd,
        deadline: Deadline,
    ) -> Result<bool> {
        while !Deadline::after(deadline.left().min(self.due(progress).left())).readable(&descriptor)? {
            self.tick(device, progress)?;
            if deadline.has_passed() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
