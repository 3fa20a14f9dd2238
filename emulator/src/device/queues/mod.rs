//! Event queues, completion queues, and the rings that work queues are built from.

pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod events;
pub(crate) mod memory;
pub(crate) mod receive_ring;
pub(crate) mod send_ring;

use prm_layouts::FieldError;
use prm_layouts::ifc::{CmdHcaCap, CmdHcaCap2};

use super::limits;
use super::objects::Kind;
use crate::config::{Config, UserEvents};

/// The later of two counts that wrap. `new` can be a whole ring ahead.
fn later_count(old: u16, new: u16) -> u16 {
    if new.wrapping_sub(old) <= 1 << limits::LOG_MAX_RING { new } else { old }
}

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    page.set_log_max_eq(Kind::Eq.log_max())?.set_log_max_eq_sz(limits::LOG_MAX_EQ_SIZE);
    page.set_event_cap(config.events != UserEvents::Legacy);
    page.set_log_max_cq(Kind::Cq.log_max())?.set_log_max_cq_sz(limits::LOG_MAX_CQ_SIZE).set_cqe_version(1)?;
    page.set_cq_oi(true).set_cq_resize(true).set_cq_moderation(true);
    Ok(())
}

pub(super) fn advertise_more(page: &mut CmdHcaCap2) -> Result<(), FieldError> {
    page.set_max_num_eqs_24b(1 << Kind::Eq.log_max()).map(drop)
}
