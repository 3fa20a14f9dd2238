//! Checks of device memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::pair::Pair;
use super::{Check, Fixture, LONGEST_LOAD, expect, expect_bytes, pattern, wrong};
use crate::error::{Error, Result};
use crate::memic::{DeviceMemory, MemicOp, Word};
use crate::request::Request;
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("MEMIC copy", copy),
    ("MEMIC as RDMA target", rdma),
    ("MEMIC increment", increment),
    ("MEMIC test-and-set", test_and_set),
    ("MEMIC threads", threads),
    ("MEMIC lock", lock),
];

const LEN: usize = 256;
const THREADS: u64 = 4;

/// A function of each operand width, narrowest first.
pub(super) type ByWidth<T> = [fn(DeviceMemory) -> Result<T>; 4];

/// Calls those of `functions` whose width `op` takes, each on new memory.
pub(super) fn at_each_width<T>(
    fixture: &Fixture<'_>,
    op: MemicOp,
    functions: ByWidth<T>,
) -> Result<Vec<(usize, T)>> {
    let widths = DeviceMemory::caps_of(fixture.device)?.widths(op);
    let offered = functions.iter().enumerate().map(|(log, function)| (1 << log, function));
    let results: Vec<_> = offered
        .filter(|&(width, _)| widths.contains(width))
        .map(|(width, function)| Ok((width, function(DeviceMemory::new(fixture.device, LEN)?)?)))
        .collect::<Result<_>>()?;
    if results.is_empty() {
        Err(Error::unsupported(format!("the adapter offers no {op} (memic_operations)")))
    } else {
        Ok(results)
    }
}

fn listed(results: &[(usize, ())]) -> String {
    format!("{} bytes", results.iter().map(|(width, ())| width.to_string()).collect::<Vec<_>>().join(", "))
}

fn contents(memory: &DeviceMemory) -> Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    memory.read(0, &mut bytes).map(|()| bytes)
}

fn copy(fixture: &Fixture<'_>) -> Result<String> {
    let (memory, mut data) = (DeviceMemory::new(fixture.device, LEN)?, pattern(5, LEN));
    expect_bytes("new memory", &contents(&memory)?, &[0; LEN])?;
    memory.write(0, &data)?;
    memory.write(3, &[0; 6])?;
    data[3..9].fill(0);
    expect_bytes("what was copied in", &contents(&memory)?, &data)?;
    Ok(format!("{} KiB in all", memory.caps().size >> 10))
}

fn rdma(fixture: &Fixture<'_>) -> Result<String> {
    let (memory, mut pair, data) =
        (DeviceMemory::new(fixture.device, LEN)?, Pair::new(fixture)?, pattern(6, LEN));
    let mr = memory.register(&pair.pd, Access::REMOTE_WRITE | Access::REMOTE_READ)?;
    pair.run(Request::write(pair.pool.take_copy(&data)?, mr.remote()))?;
    expect_bytes("what was written", &contents(&memory)?, &data)?;
    let done = pair.run(Request::read(pair.pool.take_len(LEN)?, mr.remote()))?;
    expect_bytes("what was read", done.data(), &data).map(|()| "write and read".into())
}

fn increment(fixture: &Fixture<'_>) -> Result<String> {
    fn check<T: Word>(memory: DeviceMemory) -> Result<()> {
        // Wider counters must carry out of their lowest byte.
        let first = if size_of::<T>() == 1 { 1 } else { 254 };
        let window = memory.map_increment()?;
        [first, 2]
            .into_iter()
            .try_for_each(|addend| window.at(0).map(|counter| counter.add(T::from(addend))))?;
        let what = format!("{first} + 2 in {} bytes", size_of::<T>());
        expect(&what, memory.load::<T>(0)?.into(), u64::from(first) + 2)
    }
    at_each_width(fixture, MemicOp::Increment, [check::<u8>, check::<u16>, check::<u32>, check::<u64>])
        .map(|it| listed(&it))
}

fn test_and_set(fixture: &Fixture<'_>) -> Result<String> {
    fn check<T: Word>(memory: DeviceMemory) -> Result<()> {
        memory.store(0, T::from(2))?;
        let window = memory.map_test_and_set()?;
        let flag = window.at::<T>(0)?;
        let seen = [flag.test_and_set().into(), flag.test_and_set().into()];
        expect(&format!("what two operations of {} bytes return", size_of::<T>()), seen, [2_u64, 1])
    }
    at_each_width(fixture, MemicOp::TestAndSet, [check::<u8>, check::<u16>, check::<u32>, check::<u64>])
        .map(|it| listed(&it))
}

fn on_threads(work: impl Fn() + Sync) -> Result<()> {
    thread::scope(|scope| {
        (0..THREADS).try_for_each(|_| thread::Builder::new().spawn_scoped(scope, &work).map(drop))
    })
    .map_err(|error| wrong(format_args!("cannot start a thread: {error}")))
}

/// Increments that merge in a write-combining buffer are lost.
fn threads(fixture: &Fixture<'_>) -> Result<String> {
    const BURST: u64 = 60;
    fn check<T: Word>(memory: DeviceMemory) -> Result<u64> {
        let each = if size_of::<T>() == 1 { BURST } else { 250 * BURST };
        let window = memory.map_increment()?;
        let (counter, started, made) = (window.at::<T>(0)?, Instant::now(), AtomicU64::new(0));
        // The clock is read between bursts, as a pause after each store would hide the merging.
        let add = || {
            for _ in (0..each / BURST).take_while(|&burst| burst == 0 || started.elapsed() < LONGEST_LOAD) {
                (0..BURST).for_each(|_| counter.add(T::from(1)));
                made.fetch_add(BURST, Ordering::Relaxed);
            }
        };
        on_threads(add)?;
        let made = made.into_inner();
        expect("the count", memory.load::<T>(0)?.into(), made).map(|()| made)
    }
    let counts =
        at_each_width(fixture, MemicOp::Increment, [check::<u8>, check::<u16>, check::<u32>, check::<u64>])?;
    Ok(format!(
        "{THREADS} threads lose none of {} increments",
        counts.iter().map(|(_, count)| count).sum::<u64>()
    ))
}

/// The lock guards a counter in device memory and one in host memory, which different barriers order.
fn lock(fixture: &Fixture<'_>) -> Result<String> {
    const TURNS: usize = 2000;
    /// A holder sleeps once in so many turns, so that the threads contend on one processor too.
    const PAUSE_EVERY: usize = 256;
    const PAUSE: Duration = Duration::from_micros(100);
    fn check<T: Word>(memory: DeviceMemory) -> Result<u64> {
        let window = memory.map_test_and_set()?;
        let (lock, on_device) = (window.lock_at::<T>(0)?, memory.at::<u32>(size_of::<u64>())?);
        let attempts = [lock.try_lock(), lock.try_lock()].map(|guard| guard.is_some());
        expect("the success of two attempts at one lock", attempts, [true, false])?;
        let (on_host, made, started) = (AtomicU64::new(0), AtomicU64::new(0), Instant::now());
        on_threads(|| {
            for turn in (0..TURNS).take_while(|&turn| turn == 0 || started.elapsed() < LONGEST_LOAD / 2) {
                // The lock is not fair, so only the attempt at the end shows that it is stuck.
                let Ok(_guard) = lock.lock(LONGEST_LOAD) else { break };
                let counts = (on_device.load(), on_host.load(Ordering::Relaxed));
                if turn % PAUSE_EVERY == 0 {
                    thread::sleep(PAUSE);
                }
                on_device.store(counts.0.wrapping_add(1));
                on_host.store(counts.1 + 1, Ordering::Relaxed);
                made.fetch_add(1, Ordering::Relaxed);
            }
        })?;
        let _guard = lock.try_lock().ok_or_else(|| wrong("the lock is still held after its release"))?;
        let (counts, made) = ([on_device.load().into(), on_host.into_inner()], made.into_inner());
        expect("the count in device memory and in host memory", counts, [made; 2]).map(|()| made)
    }
    let counts =
        at_each_width(fixture, MemicOp::TestAndSet, [check::<u8>, check::<u16>, check::<u32>, check::<u64>])?;
    Ok(format!(
        "{THREADS} threads lose none of {} updates",
        counts.iter().map(|(_, count)| count).sum::<u64>()
    ))
}
