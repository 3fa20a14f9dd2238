//! What each injected fault does to the adapter.

use std::borrow::Cow;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::Opcode;
use zerocopy::IntoBytes;

use super::clock::Clock;
use super::command::Command;
use crate::injection::{Effect, Event, Injector};
use crate::syndrome::{Outcome, Refusal, refusals};

refusals! {
    INJECTED = 0x00f1, INT_ERR, "the command was made to fail by an injected fault";
    LOST = 0x00f2, BAD_SYS_STATE, "the adapter has been lost through an injected fault";
}

/// The bytes of a reply that hold its status and syndrome.
const STATUS_BYTES: usize = 8;

/// Linux answers such commands with success for a dead adapter, so that its users can let go of it.
fn is_teardown(opcode: Opcode) -> bool {
    let verbs =
        ["DESTROY_", "DEALLOC_", "DELETE_", "DETACH_", "DISABLE_", "TEARDOWN_", "DRAIN_", "2ERR_", "2RST_"];
    let by_name = opcode.name().is_some_and(|name| verbs.iter().any(|verb| name.starts_with(verb)));
    by_name || matches!(opcode, Opcode::MODIFY_MEMIC | Opcode::MANAGE_PAGES)
}

/// Applies the faults that act before a command runs. Pass the result to [`after_command`].
pub(super) fn before_command(
    injector: &Injector,
    clock: &mut Clock,
    opcode: Opcode,
) -> Outcome<Option<Effect>> {
    let effect = injector.on_event(Event::Command(opcode));
    match effect {
        Some(Effect::Fail(status)) => return Err(Refusal { status, ..INJECTED }),
        Some(Effect::Delay(time)) => clock.wait(time),
        Some(Effect::Lose) => injector.mark_lost(),
        _ => {}
    }
    if injector.is_lost() && !is_teardown(opcode) {
        return Err(LOST);
    }
    Ok(effect)
}

/// Applies a fault to the reply of a command that has succeeded.
pub(super) fn after_command(effect: Option<Effect>, command: &mut Command) {
    if effect == Some(Effect::Invert) {
        command.output_bytes().iter_mut().skip(STATUS_BYTES).for_each(|byte| *byte = !*byte);
    }
}

/// The completion that is written in place of `cqe`, if any is.
#[inline]
pub(super) fn completion(injector: &Injector, mut cqe: Cqe) -> Option<Cqe> {
    match injector.on_event(Event::Completion) {
        Some(Effect::Set(place, value)) => place.set(cqe.as_mut_bytes(), value).ok()?,
        Some(Effect::Drop) => return None,
        Some(Effect::Lose) => injector.mark_lost(),
        _ => {}
    }
    (!injector.is_lost()).then_some(cqe)
}

/// What reaches memory in place of `payload`.
#[inline]
pub(super) fn payload<'a>(injector: &Injector, payload: &'a [u8]) -> Cow<'a, [u8]> {
    let mut payload = Cow::Borrowed(payload);
    if payload.is_empty() {
        return payload;
    }
    match injector.on_event(Event::Data) {
        Some(Effect::Invert) => payload.to_mut().iter_mut().rev().take(1).for_each(|last| *last ^= 1),
        Some(Effect::Drop) => payload = Cow::Borrowed(&[]),
        _ => {}
    }
    payload
}
