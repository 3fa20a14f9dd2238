//! Bringing the function up and down, and the host pages that firmware borrows meanwhile.

use std::collections::BTreeSet;

use prm_layouts::WithList;
use prm_layouts::ifc::{
    EnableHcaIn, ManagePagesIn, ManagePagesOut, QueryAdapterOut, QueryIssiOut, QueryPagesOut, SetIssiIn,
    TeardownHcaIn,
};
use prm_layouts::values::Opcode;

use crate::BOARD_ID;
use crate::device::Bus;
use crate::device::command::Command;
use crate::identity::IEEE_VENDOR_ID;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_ENABLED = 0x8001, BAD_SYS_STATE, "ENABLE_HCA has not been sent";
    NOT_INITIALISED = 0x8002, BAD_SYS_STATE, "INIT_HCA has not been sent";
    ALREADY_INITIALISED = 0x8003, BAD_SYS_STATE, "this command must come before INIT_HCA or after TEARDOWN_HCA";
    OTHER_FUNCTION = 0x8004, BAD_PARAM, "the adapter has no other function";
    ISSI = 0x8005, BAD_PARAM, "the only interface step (ISSI) is 1, and SET_ISSI must choose it";
    PAGES_OP_MOD = 0x8006, BAD_PARAM, "op_mod names no operation on pages";
    BAD_PAGE = 0x8007, BAD_PARAM, "a page is misaligned, outside memory, already given or not asked for";
    PAGES_MISSING = 0x8008, NO_RES, "firmware has not been given the pages that QUERY_PAGES asked for";
    SHORT_PAGE_LIST = 0x8009, BAD_INP_LEN, "the page list is shorter than input_num_entries";
    TEARDOWN_PROFILE = 0x800a, BAD_PARAM, "only a graceful teardown is modelled";
}

const ISSI_1: u16 = 1;
const PAGE_SIZE: u64 = 4096;
/// Firmware keeps nothing in its pages here. It asks for a few, so that a driver's handling of them is tried.
const BOOT_PAGES: usize = 4;
const ALL_PAGES: usize = 16;

const QUERY_BOOT_PAGES: u16 = 1;
const QUERY_INIT_PAGES: u16 = 2;
const QUERY_REGULAR_PAGES: u16 = 3;
const CANNOT_GIVE: u16 = 0;
const GIVE: u16 = 1;
const TAKE: u16 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    Disabled,
    Enabled,
    /// Where the in-process front, which has no driver to load, finds the adapter.
    #[default]
    Running,
}

#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    stage: Stage,
    issi: u16,
    pages: BTreeSet<u64>,
}

/// After ENABLE_HCA, DISABLE_HCA and TEARDOWN_HCA the caller resets the rest of the adapter.
impl Lifecycle {
    /// As a driver finds the function after power-on.
    pub(crate) fn disabled() -> Self {
        Self { stage: Stage::Disabled, ..Self::default() }
    }

    /// Refuses a command that comes too early or too late in the function's life.
    pub(crate) fn check_stage(&self, opcode: Opcode) -> Outcome {
        match opcode {
            Opcode::ENABLE_HCA => Ok(()),
            _ if self.stage == Stage::Disabled => Err(NOT_ENABLED),
            Opcode::SET_ISSI | Opcode::INIT_HCA | Opcode::DISABLE_HCA => {
                require(self.stage == Stage::Enabled, ALREADY_INITIALISED)
            }
            Opcode::QUERY_ISSI
            | Opcode::QUERY_PAGES
            | Opcode::MANAGE_PAGES
            | Opcode::QUERY_HCA_CAP
            | Opcode::SET_HCA_CAP
            | Opcode::ACCESS_REG
            | Opcode::NOP => Ok(()),
            _ => require(self.stage == Stage::Running, NOT_INITIALISED),
        }
    }

    /// A driver that enables a running function has lost track of it, after a crash say: it starts afresh.
    pub(crate) fn enable_hca(&mut self, cmd: &mut Command) -> Outcome {
        self.disable_hca(cmd)?;
        self.stage = Stage::Enabled;
        Ok(())
    }

    pub(crate) fn disable_hca(&mut self, cmd: &mut Command) -> Outcome {
        let input = cmd.input::<EnableHcaIn>()?;
        require(input.function_id() == 0 && !input.embedded_cpu_function(), OTHER_FUNCTION)?;
        *self = Self::disabled();
        Ok(())
    }

    pub(crate) fn init_hca(&mut self) -> Outcome {
        require(self.issi == ISSI_1, ISSI)?;
        require(self.pages.len() == ALL_PAGES, PAGES_MISSING)?;
        self.stage = Stage::Running;
        Ok(())
    }

    pub(crate) fn teardown_hca(&mut self, cmd: &mut Command) -> Outcome {
        require(cmd.input::<TeardownHcaIn>()?.profile() == 0, TEARDOWN_PROFILE)?;
        self.stage = Stage::Enabled;
        Ok(())
    }

    pub(crate) fn query_issi(&self, cmd: &mut Command) -> Outcome {
        let current = if self.stage == Stage::Running { ISSI_1 } else { self.issi };
        cmd.output::<QueryIssiOut>()?.set_current_issi(current).set_supported_issi_dw0(1 << ISSI_1);
        Ok(())
    }

    pub(crate) fn set_issi(&mut self, cmd: &mut Command) -> Outcome {
        require(cmd.input::<SetIssiIn>()?.current_issi() == ISSI_1, ISSI)?;
        self.issi = ISSI_1;
        Ok(())
    }

    pub(crate) fn query_pages(&self, cmd: &mut Command) -> Outcome {
        let needed = match cmd.op_mod {
            QUERY_BOOT_PAGES => BOOT_PAGES,
            QUERY_INIT_PAGES | QUERY_REGULAR_PAGES => ALL_PAGES,
            _ => return Err(PAGES_OP_MOD),
        };
        let missing = needed.saturating_sub(self.pages.len());
        cmd.output::<QueryPagesOut>()?.set_num_pages(missing as u32);
        Ok(())
    }

    pub(crate) fn manage_pages(&mut self, cmd: &mut Command, bus: &dyn Bus) -> Outcome {
        let input = cmd.input::<ManagePagesIn>()?;
        require(input.function_id() == 0, OTHER_FUNCTION)?;
        let count = input.input_num_entries() as usize;
        match cmd.op_mod {
            CANNOT_GIVE => Ok(()),
            GIVE => {
                let mut pages = self.pages.clone();
                for page in cmd.list::<ManagePagesIn>().get(..count).ok_or(SHORT_PAGE_LIST)? {
                    let usable =
                        page.get().is_multiple_of(PAGE_SIZE) && bus.read(page.get(), &mut [0]).is_ok();
                    require(usable && pages.len() < ALL_PAGES && pages.insert(page.get()), BAD_PAGE)?;
                }
                self.pages = pages;
                Ok(())
            }
            TAKE => {
                cmd.output::<ManagePagesOut>()?;
                let Self { stage, pages, .. } = self;
                let spare = if *stage == Stage::Running { 0 } else { pages.len() };
                let list = ManagePagesOut::list_mut(cmd.output_bytes());
                let returned = count.min(spare).min(list.len());
                list[..returned].fill_with(|| pages.pop_first().unwrap_or_default().into());
                cmd.output::<ManagePagesOut>()?.set_output_num_entries(returned as u32);
                Ok(())
            }
            _ => Err(PAGES_OP_MOD),
        }
    }
}

pub(crate) fn query_adapter(cmd: &mut Command) -> Outcome {
    let adapter = cmd.output::<QueryAdapterOut>()?.query_adapter_struct_mut();
    adapter.set_ieee_vendor_id(IEEE_VENDOR_ID)?;
    adapter.vsd_contd_psid_mut()[..BOARD_ID.len()].copy_from_slice(BOARD_ID.as_bytes());
    Ok(())
}
