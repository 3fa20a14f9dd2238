//! Checks of the control path.

use devx_cmds::Layer;
use devx_cmds::caps::{Capabilities, Mode};
use prm_layouts::ifc::Rtr2rtsQpIn;
use prm_layouts::values::QpState;

use super::pair::Pair;
use super::{Check, Fixture, expect, wrong};
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::raw::{CqBuilder, QpBuilder};

pub(super) const CHECKS: &[Check] =
    &[("capabilities", capabilities), ("objects", objects), ("firmware refusals", refusals)];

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
