//! The adapter as its kernel driver manages it: bring-up, pages, the vport, port registers and counters.

pub(crate) mod counters;
pub(crate) mod lifecycle;
pub(crate) mod registers;
pub(crate) mod uctx;
pub(crate) mod vport;
pub(crate) mod xrc;

use prm_layouts::FieldError;
use prm_layouts::ifc::CmdHcaCap;

use super::objects::Kind;
use crate::config::{Config, LinkLayer};

#[derive(Debug, Default)]
pub(crate) struct Function {
    lifecycle: lifecycle::Lifecycle,
    registers: registers::Registers,
    pub(super) vport: vport::Vport,
    pub(crate) counters: counters::Counters,
}

/// Advertises what the kernel builds on.
pub(super) fn add_to_general(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    // mlx5_ib does not load without this bit, though there is no XRC transport.
    page.set_xrc(true).set_log_max_xrcd(Kind::XrcDomain.log_max())?;
    page.set_log_max_transport_domain(Kind::TransportDomain.log_max())?.set_log_max_sq(Kind::Sq.log_max())?;
    page.set_max_qp_cnt(u8::MAX.into())?.set_vport_counters(true);
    page.set_log_max_current_uc_list(vport::LOG_MAX_LIST)?
        .set_log_max_current_mc_list(vport::LOG_MAX_LIST)?;
    page.set_log_max_vlan_list(vport::LOG_MAX_LIST)?;
    // The port is described by commands, as there is no subnet management agent to ask.
    page.set_ib_virt(config.link_layer == LinkLayer::InfiniBand);
    Ok(())
}
