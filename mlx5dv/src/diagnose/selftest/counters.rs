//! Checks that counters move by what was sent.

use std::time::{Duration, Instant};

use super::pair::Pair;
use super::{Check, Fixture, expect, wrong};
use crate::device::{Counter, CounterSet};
use crate::error::Result;
use crate::request::{Inline, Request};
use crate::transport::RcQp;

pub(super) const CHECKS: &[Check] = &[("counter set", own_set), ("port counters", port)];

const WRITES: u64 = 5;
/// Linux's default for how long it keeps the values of `hw_counters`.
const LIFESPAN: Duration = Duration::from_millis(10);

fn write(pair: &mut Pair) -> Result<()> {
    (0..WRITES).try_for_each(|_| pair.run(Request::write(Inline(b"counted"), pair.region.remote())).map(drop))
}

/// Reads until the count has reached [`WRITES`] or the time is up, as counters may lag behind completions.
fn settled(fixture: &Fixture<'_>, read: impl Fn() -> Result<u64>) -> Result<u64> {
    let start = Instant::now();
    loop {
        match read()? {
            ..WRITES if start.elapsed() < fixture.options.timeout => std::thread::sleep(LIFESPAN),
            count => return Ok(count),
        }
    }
}

fn own_set(fixture: &Fixture<'_>) -> Result<String> {
    let set = CounterSet::new(fixture.device)?;
    let mut pair = Pair::with(fixture, |builder| builder.counter_set(&set), RcQp::connect_loopback)?;
    let before = set.read()?;
    write(&mut pair)?;
    let read = || set.read()?.since(&before).get(Counter::RxWriteRequests);
    expect("rx_write_requests", settled(fixture, read)?, WRITES)?;
    expect("rx_write_requests, read again,", read()?, WRITES)?;
    Ok(format!("a set of the program's own counts {WRITES} WRITEs, and reading leaves it as it is"))
}

/// Other programs count there too, so only too few is wrong.
fn port(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = Pair::new(fixture)?;
    let port = pair.here.local_address().port.number;
    let before = fixture.device.counters(port)?;
    write(&mut pair)?;
    match settled(fixture, || fixture.device.counters(port)?.since(&before).get(Counter::RxWriteRequests))? {
        count @ ..WRITES => {
            Err(wrong(format_args!("the port's rx_write_requests has {count} of {WRITES} WRITEs")))
        }
        _ => Ok(format!(
            "WRITEs show in the port's counters, of which {} of {} can be read",
            before.values().count(),
            Counter::ALL.len()
        )),
    }
}
