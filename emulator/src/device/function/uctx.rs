//! User contexts, which own what a DevX program creates.

use prm_layouts::ifc::CreateUctxIn;

use crate::config::Devx;
use crate::device::command::Command;
use crate::device::objects::{Kind, Objects};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NO_DEVX = 0x0106, BAD_OP, "user contexts are turned off (devx=off, or UCTX_EN in real firmware)";
}

pub(in crate::device) fn create(command: &mut Command, objects: &mut Objects, devx: Devx) -> Outcome {
    let granted = match devx {
        Devx::On => true,
        // The kernel's own context, through which it queries capabilities, comes first.
        Devx::Off => !objects.any(Kind::Uctx),
        Devx::Absent => false,
    };
    require(granted, NO_DEVX)?;
    command.require_kernel()?;
    command.input::<CreateUctxIn>()?;
    command.create_stateless(objects, Kind::Uctx)
}
