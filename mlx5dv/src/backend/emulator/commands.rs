//! The emulator's own commands: for the replay of a capture, and for the counts of its bus.

use devx_cmds::exchange_raw;
use devx_emulator::{BusCounts, ReplayProgress};
use prm_layouts::ids::Pdn;
use zerocopy::IntoBytes;

use crate::backend::{Backend, Refusal};
use crate::error::Result;
use crate::values::Attributes;

/// The reply to one of them. `None` on a real adapter, which is sent nothing.
fn ask(
    backend: &dyn Backend,
    attributes: &Attributes,
    command: &[u8],
    reply_len: usize,
) -> Result<Option<Vec<u8>>> {
    if !attributes.is_emulated() {
        return Ok(None);
    }
    // SAFETY: neither command names any memory.
    let send = |inbox: &[u8], outbox: &mut [u8]| unsafe {
        backend.general_command(inbox, outbox).map_err(Refusal::errno)
    };
    let ((), reply) = exchange_raw(command, reply_len, send)
        .map_err(|error| error.explained_by(|syndrome| attributes.syndrome_reason(syndrome)))?;
    Ok(Some(reply))
}

/// Reads the replay's progress, after starting it if `start`. `None` on an adapter that has none.
pub(crate) fn control_replay(
    backend: &dyn Backend,
    attributes: &Attributes,
    start: bool,
) -> Result<Option<ReplayProgress>> {
    let reply =
        ask(backend, attributes, ReplayProgress::command(start).as_bytes(), ReplayProgress::REPLY_LEN)?;
    Ok(reply.and_then(|reply| ReplayProgress::from_reply(&reply)))
}

/// The counts of one protection domain, or else of all programs.
pub(crate) fn bus_counts(
    backend: &dyn Backend,
    attributes: &Attributes,
    domain: Option<Pdn>,
) -> Result<Option<BusCounts>> {
    let reply = ask(backend, attributes, BusCounts::command(domain).as_bytes(), BusCounts::REPLY_LEN)?;
    Ok(reply.and_then(|reply| BusCounts::from_reply(&reply)))
}
