//! DMA memcpy and DUMP.

use super::pair::{LONG, Pair};
use super::{Check, Fixture, expect_bytes, pattern};
use crate::error::Result;
use crate::request::Request;
use crate::transport::RcQp;

pub(super) const CHECKS: &[Check] = &[("DMA memcpy", memcpy), ("DUMP", dump)];

fn memcpy(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = Pair::with(fixture, |builder| builder.memcpy(), RcQp::connect_loopback)?;
    let data = pattern(0, LONG.min(pair.here.max_memcpy_len()));
    let done = pair.run(Request::memcpy(pair.pool.take_len(data.len())?, pair.pool.take_copy(&data)?))?;
    expect_bytes("the copy", done.data(), &data)?;
    Ok(format!("{} bytes at most", pair.here.max_memcpy_len()))
}

/// No capability tells of it, and nothing that a processor can see shows that it has flushed.
fn dump(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (Pair::new(fixture)?, pattern(0, 1));
    let done = pair.run(Request::dump(pair.pool.take_copy(&data)?))?;
    expect_bytes("what it has read", done.data(), &data).map(|()| String::new())
}
