//! The adapter as its kernel driver manages it: bring-up, pages, user contexts, the vport, port registers and
//! counters.

pub(crate) mod counters;
mod firmware;
pub(crate) mod lifecycle;
pub(crate) mod registers;
pub(crate) mod uctx;
pub(crate) mod vport;

use prm_layouts::FieldError;
use prm_layouts::ifc::CmdHcaCap;

use super::objects::Kind;
use crate::config::{Config, Devx, LinkLayer};
use crate::identity::Identity;

/// The function's parts. Each has its own commands.
#[derive(Debug)]
pub(super) struct Function {
    pub(super) lifecycle: lifecycle::Lifecycle,
    pub(super) registers: registers::Registers,
    pub(super) vport: vport::Vport,
    pub(super) counters: counters::Counters,
}

impl Function {
    pub(super) fn new(config: &Config, identity: Identity) -> Self {
        Self {
            lifecycle: lifecycle::Lifecycle::default(),
            registers: registers::Registers::new(identity),
            vport: vport::Vport::new(config.role, identity),
            counters: counters::Counters::default(),
        }
    }
}

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    if config.devx != Devx::Absent {
        page.set_log_max_uctx(Kind::Uctx.log_max())?;
    }
    // Advertised on InfiniBand too, where Linux tests write-combining with an SQ.
    page.set_log_max_transport_domain(Kind::TransportDomain.log_max())?.set_log_max_sq(Kind::Sq.log_max())?;
    page.set_mcam_reg(true);
    page.set_log_max_current_uc_list(vport::LOG_MAX_LIST)?
        .set_log_max_current_mc_list(vport::LOG_MAX_LIST)?;
    page.set_log_max_vlan_list(vport::LOG_MAX_LIST)?;
    // The port is described by commands, as there is no subnet management agent to ask.
    page.set_ib_virt(config.link_layer == LinkLayer::InfiniBand);
    counters::advertise(page)
}
