//! Finds out that an adapter has died. It writes no CQE and raises no event to say so, so a long wait asks it.

use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use prm_layouts::ifc::QueryHcaCapIn;
use prm_layouts::values::CapType;

use crate::deadline::Deadline;
use crate::device::Device;
use crate::error::{ADAPTER_FAILED, Error, ErrorKind, Result};

/// A silence this long is worth a command.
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

/// Notices a silence that lasts, over any number of waits.
#[derive(Debug, Default)]
pub(crate) struct Watchdog(Mutex<Option<Silence>>);

#[derive(Clone, Copy, Debug)]
struct Silence {
    /// When it will have lasted for a period.
    due: Deadline,
    /// How much had been heard from the adapter when it began.
    heard: u32,
}

impl Watchdog {
    /// `heard` is any count that changes when the adapter writes something.
    fn due(&self, heard: u32) -> Deadline {
        let mut silence = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        silence.take_if(|silence| silence.heard != heard);
        silence.get_or_insert_with(|| Silence { due: Deadline::after(PERIOD), heard }).due
    }

    /// [Checks](check) the adapter after each period in which `heard` has not changed.
    pub(crate) fn tick(&self, device: &Device, heard: u32) -> Result<()> {
        if self.due(heard).has_passed() {
            check(device)?;
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
        Ok(())
    }

    /// Like [`Deadline::readable`], but fails if the adapter dies meanwhile.
    pub(crate) fn readable(
        &self,
        device: &Device,
        heard: u32,
        descriptor: impl AsFd,
        deadline: Deadline,
    ) -> Result<bool> {
        while !Deadline::after(deadline.left().min(self.due(heard).left())).readable(&descriptor)? {
            self.tick(device, heard)?;
            if deadline.has_passed() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
