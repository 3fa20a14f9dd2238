//! Checks of a reliable connection.

use std::time::{Duration, Instant, SystemTime};

use prm_layouts::ids::MemoryKey;
use prm_layouts::values::{CqeSyndrome, WqeOpcode};

use super::pair::{DEPTH, LONG, Pair};
use super::{Check, Fixture, expect, expect_bytes, pattern, wrong};
use crate::address::ConnectOptions;
use crate::device::Uar;
use crate::error::Result;
use crate::memory::{IndirectKey, Remote};
use crate::queue::CqError;
use crate::request::{CompletionKind, Inline, Masked, Request};
use crate::transport::RcQp;
use crate::values::{Access, UarKind};

pub(super) const CHECKS: &[Check] = &[
    ("RC write", write),
    ("RC write with immediate", write_immediate),
    ("RC read", read),
    ("RC send", send),
    ("RC send with immediate", send_immediate),
    ("RC send with invalidate", send_invalidate),
    ("RC inline data", inline),
    ("RC gather", gather),
    ("RC fetch-add", fetch_add),
    ("RC compare-swap", compare_swap),
    ("RC masked atomics", masked),
    ("RC forced loopback", forced_loopback),
    ("RC error completions", errors),
    ("RC recovery", recovery),
    ("BlueFlame doorbell", |fixture| doorbell(fixture, UarKind::BlueFlame)),
    ("dedicated doorbell", |fixture| doorbell(fixture, UarKind::Dedicated)),
    ("shared doorbell", |fixture| doorbell(fixture, UarKind::Shared)),
    ("timestamps", timestamps),
    ("time of day", time_of_day),
];

const IMMEDIATE: u32 = 0x0102_0304;
/// No two bytes are alike, so that a wrong byte order shows.
const WORD: u64 = 0x0102_0304_0506_07ff;

fn write_and_compare(pair: &mut Pair) -> Result<String> {
    let data = pattern(0, LONG);
    pair.run(Request::write(pair.pool.take_copy(&data)?, pair.region.remote()))?;
    expect_bytes("what was written", &pair.region.to_vec(0, LONG)?, &data)?;
    Ok(format!("{LONG} bytes"))
}

fn write(fixture: &Fixture<'_>) -> Result<String> {
    write_and_compare(&mut Pair::new(fixture)?)
}

fn write_immediate(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (Pair::new(fixture)?, pattern(1, 100));
    let seen = pair.deliver(
        Request::write(pair.pool.take_copy(&data)?, pair.region.remote()).with_immediate(IMMEDIATE),
    )?;
    expect(
        "the peer's completion",
        (seen.kind(), seen.immediate()),
        (CompletionKind::PeerWrite, Some(IMMEDIATE)),
    )?;
    expect_bytes("what was written", &pair.region.to_vec(0, data.len())?, &data).map(|()| String::new())
}

fn read(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (Pair::new(fixture)?, pattern(2, LONG));
    pair.region.write(0, &data)?;
    let done = pair.run(Request::read(pair.pool.take_len(LONG)?, pair.region.remote()))?;
    expect_bytes("what was read", done.data(), &data).map(|()| format!("{LONG} bytes"))
}

fn send(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = Pair::new(fixture)?;
    for len in [0, 1, LONG] {
        let data = pattern(len, len);
        let seen = pair.deliver(Request::send(pair.pool.take_copy(&data)?))?;
        expect_bytes("what was received", seen.data(), &data)?;
    }
    Ok(format!("0, 1 and {LONG} bytes"))
}

fn send_immediate(fixture: &Fixture<'_>) -> Result<String> {
    let seen = Pair::new(fixture)?.deliver(Request::send(()).with_immediate(IMMEDIATE))?;
    expect("the immediate value", seen.immediate(), Some(IMMEDIATE)).map(|()| String::new())
}

fn send_invalidate(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (Pair::new(fixture)?, pattern(3, 64));
    let key = IndirectKey::invalidatable(
        &pair.pd,
        &[(pair.region.mr(), 128..160), (pair.region.mr(), 0..32)],
        Access::REMOTE_WRITE,
    )?;
    pair.run(Request::write(Inline(&data), key.remote()))?;
    let written = [pair.region.to_vec(128, 32)?, pair.region.to_vec(0, 32)?].concat();
    expect_bytes("what was written through an indirect key", &written, &data)?;
    let seen = pair.deliver(Request::send(()).with_invalidate(key.remote().key))?;
    expect("the invalidated key", seen.invalidated(), Some(key.remote().key))?;
    pair.here.post(Request::write(Inline(&data), key.remote()))?;
    expect_failure(&mut pair, CqeSyndrome::REMOTE_ACCESS_ERR)
        .map(|_| "an indirect key works, and then no more".into())
}

fn inline(fixture: &Fixture<'_>) -> Result<String> {
    const LONGEST: usize = 200;
    let mut pair = Pair::new(fixture)?;
    // WQEs of one to four blocks, some of which wrap round the end of the ring.
    for len in 1..=LONGEST {
        let data = pattern(len, len);
        expect_bytes("what was received", pair.deliver(Request::send(Inline(&data)))?.data(), &data)?;
    }
    Ok(format!("1 to {LONGEST} bytes"))
}

fn gather(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, data) = (Pair::new(fixture)?, pattern(4, LONG));
    let [a, b, c] = [&data[..1], &data[1..5000], &data[5000..]].map(|piece| pair.pool.take_copy(piece));
    expect_bytes("what was received", pair.deliver(Request::send([a?, b?, c?]))?.data(), &data)
        .map(|()| "3 buffers".into())
}

fn with_atomics(fixture: &Fixture<'_>, opcodes: &[WqeOpcode]) -> Result<Pair> {
    if let Some(opcode) =
        opcodes.iter().find(|&&opcode| !fixture.device.atomics().supports(opcode, size_of::<u64>()))
    {
        return Err(fixture.device.lacks(&opcode.to_string(), "atomic_operations, atomic_size_qp"));
    }
    let pair = Pair::new(fixture)?;
    pair.region.store(0, WORD).map(|()| pair)
}

fn expect_atomic(pair: &Pair, reply: Option<u64>, old: u64, new: u64) -> Result<()> {
    expect("the old value", reply, Some(old))?;
    expect("the new value", pair.region.load(0)?, new)
}

fn fetch_add(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = with_atomics(fixture, &[WqeOpcode::ATOMIC_FA])?;
    let done = pair.run(Request::fetch_add(pair.pool.take()?, pair.region.remote(), 2))?;
    expect_atomic(&pair, done.atomic_value(), WORD, WORD + 2)?;
    let in_host_order =
        fixture.device.caps().atomic().is_some_and(|caps| caps.atomic_req_8B_endianness_mode() != 0);
    Ok(format!("replies come {}", if in_host_order { "in host order" } else { "big-endian" }))
}

fn compare_swap(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = with_atomics(fixture, &[WqeOpcode::ATOMIC_CS])?;
    for (expected, after) in [(WORD - 1, WORD), (WORD, !WORD)] {
        let done =
            pair.run(Request::compare_swap(pair.pool.take()?, pair.region.remote(), expected, !WORD))?;
        expect_atomic(&pair, done.atomic_value(), WORD, after)?;
    }
    Ok(String::new())
}

fn masked(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = with_atomics(fixture, &[WqeOpcode::ATOMIC_MASKED_FA, WqeOpcode::ATOMIC_MASKED_CS])?;
    // The lowest byte overflows, and its carry stops at the boundary.
    let done = pair.run(Request::masked_fetch_add(pair.pool.take()?, pair.region.remote(), 1_u64, 0x80))?;
    expect_atomic(&pair, done.atomic_value(), WORD, WORD - 0xff)?;
    let (expected, new) = (Masked { value: 0_u64, mask: 0xff }, Masked { value: u64::MAX, mask: 0xff });
    let done =
        pair.run(Request::masked_compare_swap(pair.pool.take()?, pair.region.remote(), expected, new))?;
    expect_atomic(&pair, done.atomic_value(), WORD - 0xff, WORD).map(|()| "8 bytes".into())
}

fn forced_loopback(fixture: &Fixture<'_>) -> Result<String> {
    let options = ConnectOptions { force_loopback: true, ..ConnectOptions::default() };
    let connect = |here: &mut RcQp, there: &mut RcQp| {
        here.connect_with(&there.endpoint(), &options)?;
        there.connect_with(&here.endpoint(), &options)
    };
    write_and_compare(&mut Pair::with(fixture, |builder| builder, connect)?)
}

/// Returns the vendor syndrome.
fn expect_failure(pair: &mut Pair, syndrome: CqeSyndrome) -> Result<u8> {
    match pair.next() {
        Ok(_) => Err(wrong(format_args!("a request succeeded that should end in {syndrome}"))),
        Err(CqError::Failed { error, .. }) if error.syndrome() == syndrome => {
            Ok(error.cqe().vendor_syndrome())
        }
        Err(error) => Err(error.into()),
    }
}

fn errors(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = Pair::new(fixture)?;
    let good = Remote::from(pair.region.remote());
    // Only the variant differs, so this is no other region's key.
    let bad = Remote { key: MemoryKey::new(good.key.get() ^ 1), ..good };
    pair.here.batch(|batch| {
        [bad, good].into_iter().try_for_each(|to| batch.push(Request::write(Inline(&[1]), to)))
    })?;
    let vendor = expect_failure(&mut pair, CqeSyndrome::REMOTE_ACCESS_ERR)?;
    expect_failure(&mut pair, CqeSyndrome::WR_FLUSH_ERR)?;
    expect("the memory behind a wrong key", pair.region.load(0)?, 0)?;
    Ok(format!("a wrong key fails with vendor syndrome {vendor:#x}, and the next request is flushed"))
}

fn recovery(fixture: &Fixture<'_>) -> Result<String> {
    let mut pair = Pair::new(fixture)?;
    write_and_compare(&mut pair)?;
    pair.there.post_receive(0, pair.pool.take()?)?;
    pair.there.fail()?;
    expect_failure(&mut pair, CqeSyndrome::WR_FLUSH_ERR)?;
    pair.here.reset().and_then(|()| pair.there.reset())?;
    pair.here.connect_loopback(&mut pair.there)?;
    pair.region.write(0, &[0; LONG])?;
    write_and_compare(&mut pair).map(|_| "a failed queue pair is flushed, reset and connected again".into())
}

/// Lone requests, then batches, until the 16-bit counters have wrapped.
fn doorbell(fixture: &Fixture<'_>, kind: UarKind) -> Result<String> {
    const LONE: u64 = 4 * DEPTH as u64 + 1;
    const BATCH: u64 = DEPTH as u64;
    drop(Uar::new(fixture.device, kind)?);
    let mut pair = Pair::with(fixture, |builder| builder.doorbell(kind), RcQp::connect_loopback)?;
    expect("the kind of doorbell", pair.here.doorbell(), kind)?;
    let (target, mut count) = (pair.region.remote(), 0_u64);
    // The counters are the same for every kind of doorbell.
    let total = if kind == UarKind::Shared { LONE + (1 << u16::BITS) } else { LONE + 4 * BATCH };
    while count < total {
        let numbers = count + 1..=count + if count < LONE { 1 } else { BATCH };
        if count < LONE {
            pair.here.post(Request::write(Inline(&(count + 1).to_ne_bytes()), target).tag(count + 1))?;
        } else {
            let mut numbers = numbers.clone();
            pair.here.batch(|batch| {
                numbers.try_for_each(|number| {
                    batch
                        .push(Request::write(Inline(&number.to_ne_bytes()), target).tag(number))
                        .map_err(|it| it.error())
                })
            })?;
        }
        for number in numbers {
            expect("the tag of a completion", pair.next()?.tag(), number)?;
            count = number;
        }
        expect("the last value written", pair.region.load(0)?, count)?;
    }
    Ok(format!("{count} writes through a ring of {DEPTH}"))
}

fn timestamps(fixture: &Fixture<'_>) -> Result<String> {
    const PAUSE: Duration = Duration::from_millis(20);
    let (clock, mut pair) = (fixture.device.clock()?, Pair::new(fixture)?);
    let started = Instant::now();
    let first = clock.nanos(pair.run(Request::nop())?.timestamp());
    std::thread::sleep(PAUSE);
    let second = clock.nanos(pair.run(Request::nop())?.timestamp());
    let (between, around) = (Duration::from_nanos(second.saturating_sub(first)), started.elapsed());
    if between < PAUSE.mul_f32(0.9) || between > around.mul_f32(1.1) {
        return Err(wrong(format_args!(
            "stamps are {between:?} apart, where the host saw {PAUSE:?} to {around:?}"
        )));
    }
    Ok(format!(
        "a {} clock that agrees with the host's",
        if clock.is_real_time() { "real-time" } else { "free-running" }
    ))
}

/// Nothing but PTP keeps the adapter's clock with the host's, so their distance is only reported.
fn time_of_day(fixture: &Fixture<'_>) -> Result<String> {
    const PAUSE: Duration = Duration::from_millis(20);
    let (mut pair, started) = (Pair::new(fixture)?, Instant::now());
    let first = pair.run(Request::nop())?.timestamp();
    std::thread::sleep(PAUSE);
    let (second, host, around) =
        (pair.run(Request::nop())?.timestamp(), SystemTime::now(), started.elapsed());
    let (first, second) = (fixture.device.time_of_day(first)?, fixture.device.time_of_day(second)?);
    let between = second.duration_since(first).unwrap_or_default();
    if between < PAUSE.mul_f32(0.9) || between > around.mul_f32(1.1) {
        return Err(wrong(format_args!(
            "times are {between:?} apart, where the host saw {PAUSE:?} to {around:?}"
        )));
    }
    Ok(match host.duration_since(second) {
        Ok(behind) => format!("the adapter's is {behind:.1?} behind the host's"),
        Err(ahead) => format!("the adapter's is {:.1?} ahead of the host's", ahead.duration()),
    })
}
