//! Checks of interrupts and events.

use super::pair::Pair;
use super::transports::sharing_pair;
use super::{Check, Fixture, LONGEST_LOAD, expect, wrong};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::events::{EventKind, Events};
use crate::raw::Wake;
use crate::request::Request;

pub(super) const CHECKS: &[Check] = &[("completion events", completions), ("queue events", queues)];

/// Arming takes a sequence number of two bits, so this goes round it twice.
fn completions(fixture: &Fixture<'_>) -> Result<String> {
    const ROUNDS: usize = 9;
    let mut pair = Pair::new(fixture)?;
    for round in 0..ROUNDS {
        expect("whether a completion waits in an empty queue", pair.cq.arm(Wake::Any)?, false)?;
        pair.here.post(Request::nop())?;
        // `sleep` would see the completion itself, whether or not an event comes.
        if !Deadline::after(fixture.options.timeout).readable(pair.cq.descriptor()?)? {
            return Err(wrong(format_args!("no event came for completion {round}")));
        }
        pair.next()?;
    }
    Ok(format!("{ROUNDS} wake-ups"))
}

fn queues(fixture: &Fixture<'_>) -> Result<String> {
    let (events, (mut pair, shared)) = (Events::new(fixture.device)?, sharing_pair(fixture, 0..3)?);
    let next = |timeout| events.wait(timeout).map(|event| event.map(|it| it.kind));
    let (limit, last) =
        (EventKind::SharedLimit(shared.number()), EventKind::LastReceive(pair.there.number()));
    events.watch(&shared, 0)?;
    shared.arm_limit(2)?;
    (0..3).try_for_each(|_| pair.exchange(Request::send(())).map(drop))?;
    events.watch(&pair.there, 0)?;
    pair.there.fail()?;
    let timeout = fixture.options.timeout;
    match next(timeout)? {
        Some(first) if first == last => {
            // The limit was passed before that, so its event is not worth the whole timeout.
            let Some(second) = next(timeout.min(LONGEST_LOAD))? else {
                // The adapter clears a limit when it sends the event.
                expect("the limit of a shared queue that is below it", shared.limit()?, 0)?;
                return Err(lost_limit_event(fixture.device.backend().kernel_version()));
            };
            expect("the event below a shared queue's limit", second, limit)?;
        }
        first => {
            expect("the event below a shared queue's limit", first, Some(limit))?;
            expect("the event of a failed queue pair", next(timeout)?, Some(last))?;
        }
    }
    Ok("a shared queue's limit, and a queue pair's last receive".into())
}

/// The adapter has sent the event, and a queue pair's has come through the same channel.
fn lost_limit_event(kernel: Option<(u16, u16)>) -> Error {
    const FIRST_WITH_SHARED_QUEUE_EVENTS: (u16, u16) = (6, 17);
    match kernel.filter(|&version| version < FIRST_WITH_SHARED_QUEUE_EVENTS) {
        Some((major, minor)) => Error::unsupported(format!(
            "a queue pair's events come, but this Linux {major}.{minor} does not deliver those of a shared queue"
        ))
        .with_advice("only `arm_limit` needs them: use Linux 6.17, or one with its commit 85fe9f565d2d"),
        None => wrong("the adapter has sent the event of a shared queue's limit, but it did not come"),
    }
}

#[cfg(test)]
mod tests {
    use crate::error::ErrorKind;

    #[test]
    fn only_a_kernel_that_may_lack_the_fix_is_blamed() {
        let is_blamed = |kernel| super::lost_limit_event(kernel).kind() == ErrorKind::Unsupported;
        assert_eq!(
            [Some((6, 16)), Some((6, 17)), Some((7, 0)), None].map(is_blamed),
            [true, false, false, false]
        );
    }
}
