//! The management registers by which a driver learns the firmware's version. Values are those of Linux's `fw.c`.

use prm_layouts::ifc::{McamReg, McqiReg, McqiVersion, McqsReg};

use super::registers::VALUE;
use crate::identity::Identity;
use crate::syndrome::{Outcome, require};

/// MCAM's group of the registers from 0x9000.
const FIRST_REGISTERS: u8 = 0;
/// The one component: the image that runs.
const COMPONENT: u16 = 0;
const BOOT_IMAGE: u16 = 1;
const VERSION_INFORMATION: u8 = 1;

/// MCAM: which management registers there are.
pub(super) fn management_capabilities(register: &mut McamReg) -> Outcome {
    let group = register.access_reg_group();
    *register = McamReg::default();
    let registers = register.set_access_reg_group(group).mng_access_reg_cap_mask_mut().access_regs_mut();
    registers.set_mcqs(group == FIRST_REGISTERS).set_mcqi(group == FIRST_REGISTERS);
    Ok(())
}

/// MCQS: what a component is. Its update state is idle, which is 0.
pub(super) fn component_status(register: &mut McqsReg) -> Outcome {
    require(register.component_index() == COMPONENT, VALUE)?;
    *register = McqsReg::default();
    register.set_identifier(BOOT_IMAGE).set_last_index_flag(true);
    Ok(())
}

/// MCQI: the data that follow the register.
pub(super) fn component_version(register: &McqiReg, identity: &Identity) -> Outcome<McqiVersion> {
    let is_running = register.component_index() == COMPONENT && !register.read_pending_component();
    require(is_running && register.info_type() == VERSION_INFORMATION && register.offset() == 0, VALUE)?;
    let [major, minor, sub_minor] = identity.firmware;
    let [high, low] = sub_minor.to_be_bytes();
    Ok(*McqiVersion::default().set_version(u32::from_be_bytes([major as u8, minor as u8, high, low])))
}
