//! Checks of interrupts and events.

use super::pair::Pair;
use super::transports::sharing_pair;
use super::{Check, Subject, expect, wrong};
use crate::deadline::Deadline;
use crate::{EventKind, Events, Request, Result, Wake};

pub(super) const CHECKS: &[Check] = &[("completion events", completions), ("queue events", queues)];

/// Arming takes a sequence number of two bits, so this goes round it twice.
fn completions(subject: &Subject<'_>) -> Result<String> {
    const ROUNDS: usize = 9;
    let mut pair = Pair::new(subject)?;
    for round in 0..ROUNDS {
        expect("whether a completion waits in an empty queue", pair.cq.arm(Wake::Any)?, false)?;
        pair.here.post(Request::nop())?;
        // `sleep` would see the completion itself, whether or not an event comes.
        if !Deadline::after(subject.options.timeout).readable(pair.cq.descriptor()?)? {
            return Err(wrong(format_args!("no event came for completion {round}")));
        }
        pair.next()?;
    }
    Ok(format!("{ROUNDS} wake-ups"))
}

fn queues(subject: &Subject<'_>) -> Result<String> {
    let (events, (mut pair, shared)) = (Events::new(subject.device)?, sharing_pair(subject, 0..3)?);
    let next = || events.wait(subject.options.timeout).map(|event| event.map(|it| it.kind));
    events.watch(&shared, 0)?;
    shared.arm_limit(2)?;
    (0..3).try_for_each(|_| pair.exchange(Request::send(())).map(drop))?;
    expect("the event below a shared queue's limit", next()?, Some(EventKind::SharedLimit(shared.number())))?;
    events.watch(&pair.there, 0)?;
    pair.there.fail()?;
    expect("the event of a failed queue pair", next()?, Some(EventKind::LastReceive(pair.there.number())))?;
    Ok("a shared queue's limit, and a queue pair's last receive".into())
}
