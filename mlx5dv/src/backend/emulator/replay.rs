//! The emulator's own command, which controls the replay of a capture.

use devx_cmds::exchange_raw;
use devx_emulator::ReplayProgress;
use zerocopy::IntoBytes;

use crate::backend::{Backend, Refusal};
use crate::error::Result;
use crate::values::Attributes;

/// Reads the replay's progress, after starting it if `start`. `None` on an adapter that has none.
pub(crate) fn control_replay(
    backend: &dyn Backend,
    attributes: &Attributes,
    start: bool,
) -> Result<Option<ReplayProgress>> {
    if !attributes.is_emulated() {
        return Ok(None);
    }
    // SAFETY: the command names no memory.
    let send = |inbox: &[u8], outbox: &mut [u8]| unsafe {
        backend.general_command(inbox, outbox).map_err(Refusal::errno)
    };
    let ((), reply) =
        exchange_raw(ReplayProgress::command(start).as_bytes(), ReplayProgress::REPLY_LEN, send)
            .map_err(|error| error.explained_by(|syndrome| attributes.syndrome_reason(syndrome)))?;
    Ok(ReplayProgress::from_reply(&reply))
}
