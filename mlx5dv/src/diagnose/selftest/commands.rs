//! Checks of the control path.

use std::ffi::c_void;
use std::ptr::null_mut;

use devx_cmds::Layer;
use devx_cmds::caps::{Capabilities, Mode};
use prm_layouts::ifc::{QueryCqIn, Rtr2rtsQpIn};
use prm_layouts::values::QpState;

use super::pair::Pair;
use super::{Check, Fixture, expect, wrong};
use crate::backend::libmlx5::{made, status};
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::raw::{CqBuilder, QpBuilder};
use crate::verbs;

pub(super) const CHECKS: &[Check] = &[
    ("capabilities", capabilities),
    ("objects", objects),
    ("firmware refusals", refusals),
    ("commands on verbs", on_verbs),
];

fn capabilities(fixture: &Fixture<'_>) -> Result<String> {
    let caps = Capabilities::query_all(fixture.device)?;
    expect(
        "log_max_qp, read again,",
        caps.general().log_max_qp(),
        fixture.device.caps().general().log_max_qp(),
    )?;
    Ok(caps.pages(Mode::Current).map(|page| page.name()).collect::<Vec<_>>().join(", "))
}

fn objects(fixture: &Fixture<'_>) -> Result<String> {
    let pair = Pair::new(fixture)?;
    let context = pair.here.query()?;
    expect("the state of a connected QP", context.state(), QpState::RTS)?;
    expect("its peer", context.remote_qpn(), pair.there.number())?;
    let local = pair.here.local_address();
    Ok(format!("a CQ and two QPs, connected on {} with a port that is {}", local.gid.kind, local.port.state))
}

/// A refusal must come back with its status and syndrome.
fn refusals(fixture: &Fixture<'_>) -> Result<String> {
    let pd = Pd::new(fixture.device)?;
    let (cq, _ring) = CqBuilder::new(fixture.device, 16).create()?;
    let (qp, _rings) = QpBuilder::new(&pd, &cq).create()?;
    let mut command = Rtr2rtsQpIn::default();
    command.set_qpn(qp.number());
    // SAFETY: the transition names no memory.
    let Err(error) = (unsafe { qp.object().modify(command) }) else {
        return Err(wrong("firmware let a QP go from INIT straight to RTS"));
    };
    match error.command().filter(|refusal| refusal.layer() == Layer::Firmware) {
        Some(refusal) => Ok(format!(
            "RTR2RTS_QP in INIT gets {}, syndrome {:#x}",
            refusal.status().unwrap_or_default(),
            refusal.syndrome().unwrap_or_default()
        )),
        None => Err(Error::unsupported(format!(
            "no status comes back, as before Linux 5.18: {}",
            error.message()
        ))),
    }
}

/// Firmware must let a DevX command reach a queue that the kernel has made.
fn on_verbs(fixture: &Fixture<'_>) -> Result<String> {
    const LOG_SLOTS: u8 = 5;
    let (device, backend) = (fixture.device, verbs::libmlx5(fixture.device)?);
    // SAFETY: the context is open. Verbs keeps one slot free.
    let cq = unsafe {
        backend.symbols.ibv_create_cq(backend.context, (1 << LOG_SLOTS) - 1, null_mut(), null_mut(), 0)
    };
    let cq = cq.and_then(made).map_err(|refusal| refusal.of("create an ibv_cq"))?.as_ptr();
    // SAFETY: the object is gone before the queue is destroyed.
    let reply = unsafe { verbs::Object::cq(device, cq.cast::<c_void>()) }
        .and_then(|object| object.query(*QueryCqIn::default().set_cqn(object.number()?)));
    // SAFETY: nothing else knows the queue.
    unsafe { backend.symbols.ibv_destroy_cq(cq) }
        .and_then(status)
        .map_err(|refusal| refusal.of("destroy an ibv_cq"))?;
    expect("its log_cq_size", reply?.cq_context().log_cq_size(), LOG_SLOTS)?;
    Ok("QUERY_CQ reads an ibv_cq".into())
}
