//! Faults as data: the kind of event, which occurrences of it, and the effect.

mod injector;

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

pub(crate) use injector::Injector;
use prm_layouts::Layout;
use prm_layouts::cqe::Cqe;
use prm_layouts::reflect::Place;
use prm_layouts::values::{Opcode, Status};

use crate::config::number;

const LONGEST_DELAY_MS: u64 = 60_000;

/// One fault, parsed from `EFFECT:EVENT[@N[+]][:DETAIL]`. In a [`Config`](crate::Config), each is a `fault=`.
///
/// It strikes the Nth such event, counted from 1; with `+` every later one too; without `@N`, all.
/// A `COMMAND` is an opcode's name or number, or `command` for any.
///
/// | Text | Effect |
/// |---|---|
/// | `fail:COMMAND[:STATUS]` | it is refused without running, by default with INT_ERR |
/// | `delay:COMMAND:MILLISECONDS` | it takes that long, and the adapter does nothing else meanwhile |
/// | `corrupt:COMMAND` | it runs, and every bit of its reply after the syndrome is inverted |
/// | `corrupt:cqe:FIELD=VALUE` | the completion is written with that value in a field of `cqe64` |
/// | `corrupt:data` | one bit of a payload is inverted on its way to memory |
/// | `drop:cqe`, `drop:data`, `drop:increment` | the completion, payload or MEMIC increment vanishes |
/// | `drop:test-and-set` | the load returns 0 and sets nothing, so a lock lets in a second holder |
/// | `lose:COMMAND`, `lose:cqe` | the adapter dies just before it: queues stop, and only teardown succeeds |
///
/// ```
/// let fault: devx_emulator::Injection = "fail:CREATE_QP@2:NO_RES".parse()?;
/// # Ok::<(), devx_emulator::InjectionError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Injection {
    /// `None` stands for any command.
    event: Option<Event>,
    occurrences: RangeInclusive<u64>,
    effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    Command(Opcode),
    Completion,
    /// A payload about to be written through a memory key.
    Data,
    Increment,
    TestAndSet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Fail(Status),
    Delay(Duration),
    Invert,
    Set(Place, u64),
    Drop,
    Lose,
}

/// Text that is not an [`Injection`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the fault {text:?} is not EFFECT:EVENT[@N[+]][:DETAIL]: {why}")]
pub struct InjectionError {
    text: String,
    why: String,
}

impl FromStr for Injection {
    type Err = InjectionError;

    fn from_str(text: &str) -> Result<Self, InjectionError> {
        parse(&text.to_ascii_lowercase()).map_err(|why| InjectionError { text: text.into(), why })
    }
}

impl Injection {
    /// Its text, if it strikes an operation on device memory.
    fn memic_text(&self) -> Option<String> {
        let event = match self.event? {
            Event::Increment => "increment",
            Event::TestAndSet => "test-and-set",
            _ => return None,
        };
        let later = if *self.occurrences.end() == u64::MAX { "+" } else { "" };
        Some(format!("drop:{event}@{}{later}", self.occurrences.start()))
    }
}

fn parse(text: &str) -> Result<Injection, String> {
    let mut parts = text.splitn(3, ':').map(str::trim);
    let (effect, event, detail) = (parts.next().unwrap_or_default(), parts.next(), parts.next());
    let event = event.ok_or("it names no event")?;
    let (event, occurrences) = match event.split_once('@') {
        Some((event, occurrences)) => (event, parse_occurrences(occurrences).ok_or("N counts from 1")?),
        None => (event, 1..=u64::MAX),
    };
    let event = parse_event(event)?;
    let effect = match (effect, event, detail) {
        ("fail", None | Some(Event::Command(_)), status) => {
            let status = status.map_or(Some(Status::INT_ERR), Status::from_name);
            Effect::Fail(status.filter(|&status| status != Status::OK).ok_or("no failure has that status")?)
        }
        ("delay", None | Some(Event::Command(_)), time) => {
            let time = time.and_then(number).filter(|&time| time <= LONGEST_DELAY_MS);
            let time = time.ok_or(format!("a delay takes up to {LONGEST_DELAY_MS} milliseconds"))?;
            Effect::Delay(Duration::from_millis(time))
        }
        ("corrupt", Some(Event::Completion), assignment) => parse_assignment(assignment.unwrap_or_default())?,
        ("corrupt", None | Some(Event::Command(_) | Event::Data), None) => Effect::Invert,
        ("drop", Some(Event::Completion | Event::Data | Event::Increment | Event::TestAndSet), None) => {
            Effect::Drop
        }
        ("lose", None | Some(Event::Command(_) | Event::Completion), None) => Effect::Lose,
        ("fail" | "delay" | "corrupt" | "drop" | "lose", ..) => {
            return Err(format!("{effect} does not go with that event or detail"));
        }
        _ => return Err("the effects are fail, delay, corrupt, drop and lose".into()),
    };
    Ok(Injection { event, occurrences, effect })
}

fn parse_occurrences(text: &str) -> Option<RangeInclusive<u64>> {
    let first = number(text.strip_suffix('+').unwrap_or(text)).filter(|&first| first > 0)?;
    Some(first..=if text.ends_with('+') { u64::MAX } else { first })
}

fn parse_event(text: &str) -> Result<Option<Event>, String> {
    Ok(Some(match text {
        "command" => return Ok(None),
        "cqe" => Event::Completion,
        "data" => Event::Data,
        "increment" => Event::Increment,
        "test-and-set" => Event::TestAndSet,
        name => {
            let opcode = Opcode::from_name(name).or_else(|| number(name)?.try_into().ok().map(Opcode));
            Event::Command(
                opcode.ok_or(
                    "the events are cqe, data, increment, test-and-set, command, or a command's name",
                )?,
            )
        }
    }))
}

fn parse_assignment(text: &str) -> Result<Effect, String> {
    let assignment = text.split_once('=').and_then(|(path, value)| Some((path, number(value)?)));
    let (path, value) = assignment.ok_or("a corrupt CQE takes FIELD=VALUE")?;
    let place = Cqe::INFO.resolve(path).map_err(|error| error.to_string())?;
    place.set(&mut [0; Cqe::SIZE], value).map_err(|error| error.to_string())?;
    Ok(Effect::Set(place, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_name_the_cause() {
        for (text, why) in [
            ("fail", "names no event"),
            ("break:cqe", "the effects are"),
            ("fail:CREATE_PQ", "the events are"),
            ("fail:command@0", "counts from 1"),
            ("fail:NOP:OK", "status"),
            ("fail:cqe", "does not go with"),
            ("delay:NOP:99999999", "60000 milliseconds"),
            ("corrupt:cqe@1", "FIELD=VALUE"),
            ("corrupt:cqe:qpn=0x1000000", "does not fit cqe64.qpn"),
        ] {
            let error = text.parse::<Injection>().unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }
}
