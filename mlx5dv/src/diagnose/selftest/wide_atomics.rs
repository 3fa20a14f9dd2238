//! Masked atomics of 16 and 32 bytes. Their only public builder is MLNX_OFED 4's libmlx5, so much is asked.

use super::looped::{Looped, failure};
use super::pair::Pair;
use super::{Check, Fixture, expect, wrong};
use crate::error::Result;
use crate::memic::DeviceMemory;
use crate::memory::{Pd, Region, Remote};
use crate::request::{AtomicOperand, Masked, Request};
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("RC atomics of 16 bytes", in_host_memory::<2>),
    ("RC atomics of 32 bytes", in_host_memory::<4>),
    ("MEMIC atomics of 16 bytes", in_device_memory::<2>),
    ("MEMIC atomics of 32 bytes", in_device_memory::<4>),
    ("question: wide atomic carry", carry),
    ("question: wide atomic layout", layout),
    ("question: wide atomic alignment", alignment),
    ("question: wide atomic in a CQE", in_cqe),
];

const WORD_BYTES: usize = size_of::<u64>();
const NARROWEST: usize = size_of::<[u64; 2]>();

fn need(fixture: &Fixture<'_>, bytes: usize) -> Result<()> {
    let is_offered = fixture.device.atomics().masked_sizes().any(|size| size == bytes);
    fixture.device.require(true, is_offered, &format!("masked atomics of {bytes} bytes"), "atomic_size_qp")
}

/// No two bytes are alike, so that a wrong order shows.
fn distinct<const WORDS: usize>() -> [u64; WORDS] {
    std::array::from_fn(|word| {
        u64::from_be_bytes(std::array::from_fn(|at| (word * WORD_BYTES + at + 1) as u8))
    })
}

fn add<const WORDS: usize>(pair: &mut Pair, target: Remote, addend: [u64; WORDS]) -> Result<[u64; WORDS]>
where
    [u64; WORDS]: AtomicOperand,
{
    let done = pair.run(Request::masked_fetch_add(pair.pool.take()?, target, addend, [0; WORDS]))?;
    done.atomic_words().ok_or_else(|| wrong("the reply has another size"))
}

/// Runs both operations on zeros, and returns what they leave.
fn exercise<const WORDS: usize>(pair: &mut Pair, target: Remote) -> Result<[u64; WORDS]>
where
    [u64; WORDS]: AtomicOperand,
{
    let (first, all) = (distinct::<WORDS>(), |value| Masked { value, mask: [u64::MAX; WORDS] });
    expect("the first value", add(pair, target, first)?, [0; WORDS])?;
    let (mut almost, mut last) = (first, first);
    almost[WORDS - 1] ^= 1;
    last.reverse();
    for expected in [almost, first] {
        let done =
            pair.run(Request::masked_compare_swap(pair.pool.take()?, target, all(expected), all(last)))?;
        expect("the old value", done.atomic_words(), Some(first))?;
    }
    expect("the new value", add(pair, target, [0; WORDS])?, last).map(|()| last)
}

fn in_host_memory<const WORDS: usize>(fixture: &Fixture<'_>) -> Result<String>
where
    [u64; WORDS]: AtomicOperand,
{
    need(fixture, WORDS * WORD_BYTES)?;
    let mut pair = Pair::new(fixture)?;
    let target = pair.region.remote().into();
    for (nth, word) in exercise::<WORDS>(&mut pair, target)?.into_iter().enumerate() {
        expect(&format!("word {nth} in memory"), pair.region.load(nth * WORD_BYTES)?, word)?;
    }
    Ok(String::new())
}

fn in_device_memory<const WORDS: usize>(fixture: &Fixture<'_>) -> Result<String>
where
    [u64; WORDS]: AtomicOperand,
{
    need(fixture, WORDS * WORD_BYTES)?;
    let mut pair = Pair::new(fixture)?;
    let mr =
        DeviceMemory::new(fixture.device, WORDS * WORD_BYTES)?.register(&pair.pd, Access::REMOTE_ATOMIC)?;
    exercise::<WORDS>(&mut pair, mr.remote().into()).map(|_| String::new())
}

/// Where the carry of a word goes that has no boundary.
fn carry(fixture: &Fixture<'_>) -> Result<String> {
    need(fixture, NARROWEST)?;
    let mut pair = Pair::new(fixture)?;
    let mut overflow = |word: usize| -> Result<bool> {
        let target = pair.region.remote().at((word * NARROWEST) as u64, NARROWEST)?;
        for value in [u64::MAX, 1] {
            add::<2>(&mut pair, target, std::array::from_fn(|nth| if nth == word { value } else { 0 }))?;
        }
        Ok(add(&mut pair, target, [0; 2])? != [0; 2])
    };
    Ok(match (overflow(0)?, overflow(1)?) {
        (false, false) => "no carry leaves its word",
        (true, false) => "a carry goes from the first word to the second",
        (false, true) => "a carry goes from the second word to the first",
        (true, true) => "a carry leaves either word",
    }
    .into())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where the bytes 1 to 16 of an operand land, and how they come back.
fn layout(fixture: &Fixture<'_>) -> Result<String> {
    need(fixture, NARROWEST)?;
    let mut pair = Pair::new(fixture)?;
    let target = pair.region.remote().into();
    add::<2>(&mut pair, target, distinct())?;
    let reply = pair.run(Request::masked_fetch_add(pair.pool.take()?, target, [0; 2], [0; 2]))?;
    let on_host = hex(&pair.region.to_vec(0, NARROWEST)?);
    let mut answer = format!("the reply is {}, host memory {on_host}", hex(reply.data()));
    if fixture.device.caps().device_memory().is_some() {
        let (memory, mut bytes) = (DeviceMemory::new(fixture.device, NARROWEST)?, [0; NARROWEST]);
        let mr = memory.register(&pair.pd, Access::REMOTE_ATOMIC)?;
        add::<2>(&mut pair, mr.remote().into(), distinct())?;
        memory.read(0, &mut bytes)?;
        answer += &format!(", device memory {}", hex(&bytes));
    }
    Ok(answer)
}

/// Adds nothing at `offset` of a region that starts with [`distinct`] words, and returns the reply's bytes.
fn fetch_raw(fixture: &Fixture<'_>, offset: usize, is_in_cqe: bool) -> Result<Vec<u8>> {
    need(fixture, NARROWEST)?;
    let pd = Pd::new(fixture.device)?;
    let target = Region::new(&pd, 2 * NARROWEST, Access::REMOTE_ATOMIC)?;
    let reply = Region::new(&pd, NARROWEST, Access::LOCAL_WRITE)?;
    target.write(0, distinct::<2>().map(u64::to_ne_bytes).as_flattened())?;
    let mut it =
        Looped::with_responder(
            fixture,
            &pd,
            |builder| if is_in_cqe { builder.scatter_to_cqe() } else { builder },
        )?;
    let (into, place) = (reply.mr().sge(0, NARROWEST)?, target.remote().at(offset as u64, NARROWEST)?);
    // SAFETY: the regions outlive the queue pair, and lend no reference.
    unsafe { it.rings.send.post(Request::masked_fetch_add(into, place, [0; 2], [0; 2]))? };
    it.next()?;
    reply.to_vec(0, NARROWEST)
}

fn alignment(fixture: &Fixture<'_>) -> Result<String> {
    let verdict = failure(fetch_raw(fixture, WORD_BYTES, false))?.unwrap_or_else(|| "it completes".into());
    Ok(format!("on 16 bytes that are aligned to 8, {verdict}"))
}

/// A reply of 8 bytes has another byte order there.
fn in_cqe(fixture: &Fixture<'_>) -> Result<String> {
    let is_offered = fixture.device.caps().general().sctr_data_cqe();
    fixture.device.require(true, is_offered, "scatter to CQE", "sctr_data_cqe")?;
    let (plain, scattered) = (fetch_raw(fixture, 0, false)?, fetch_raw(fixture, 0, true)?);
    Ok(if plain == scattered {
        "the reply is as in memory".into()
    } else {
        format!("the reply is {}, and in memory {}", hex(&scattered), hex(&plain))
    })
}
