//! What no public source says about real adapters, as far as it can be asked without risk.

use std::time::Instant;

use devx_cmds::caps::Feature;
use devx_cmds::{Errno, Layer};
use prm_layouts::values::WqeOpcode;

use super::memic::at_each_width;
use super::pair::Pair;
use super::transports::sharing_pair;
use super::{Check, Fixture, LONGEST_LOAD};
use crate::address::{ConnectOptions, QKey};
use crate::error::{Error, Result};
use crate::memic::{ByteOrder, DeviceMemory, MemicOp, Word};
use crate::memory::Pd;
use crate::raw::{CqBuilder, QpBuilder};
use crate::request::Request;
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("question: MEMIC widths", widths),
    ("question: MEMIC byte order", byte_order),
    ("question: MEMIC RDMA order", rdma_byte_order),
    ("question: MEMIC overflow", overflow),
    ("question: MEMIC offsets", offsets),
    ("question: MEMIC wide flags", wide_flags),
    ("question: MEMIC stray loads", stray_loads),
    ("question: MEMIC against RDMA", against_rdma),
    ("question: smallest rings", smallest_rings),
    ("question: UD through DevX", datagrams),
    ("question: DC without receives", initiator),
    ("question: shared queue index", shared_index),
];

/// One answer if all widths give it, or else each width's.
fn by_width(answers: Vec<(usize, String)>) -> String {
    match answers.first() {
        Some((_, first)) if answers.iter().all(|(_, answer)| answer == first) => first.clone(),
        _ => {
            answers.iter().map(|(width, answer)| format!("{width}: {answer}")).collect::<Vec<_>>().join("; ")
        }
    }
}

/// Firmware's refusal is an answer too.
pub(super) fn accepted<T>(attempt: Result<T>) -> Result<String> {
    let Err(error) = attempt else { return Ok("accepted".into()) };
    // Before Linux 5.18, this is all that is left of BAD_OP, BAD_PARAM and their like.
    if error.command().is_some_and(|refusal| refusal.errno() == Some(Errno::EINVAL)) {
        return Ok("refused with EINVAL".into());
    }
    let refusal = error.command().filter(|refusal| refusal.layer() == Layer::Firmware);
    let verdict = refusal.and_then(|refusal| refusal.status().zip(refusal.syndrome()));
    verdict.map(|(status, syndrome)| format!("refused with {status}, syndrome {syndrome:#x}")).ok_or(error)
}

fn hex(memory: &DeviceMemory, len: usize) -> Result<String> {
    let mut bytes = vec![0; len];
    memory.read(0, &mut bytes)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn widths(fixture: &Fixture<'_>) -> Result<String> {
    let caps = DeviceMemory::caps_of(fixture.device)?;
    let each: String = MemicOp::ALL.iter().map(|&op| format!("{op}: {}; ", caps.widths(op))).collect();
    Ok(format!("{each}operations {:#x}", caps.operation_mask))
}

fn byte_order(fixture: &Fixture<'_>) -> Result<String> {
    let memory = DeviceMemory::new(fixture.device, 1)?;
    if MemicOp::ALL.iter().all(|&op| memory.caps().widths(op).iter().all(|width| width == 1)) {
        return Err(Error::unsupported("no operation is wider than a byte (memic_operations)"));
    }
    Ok(order_text(memory.byte_order()))
}

fn order_text(order: Option<ByteOrder>) -> String {
    order.map_or("neither".into(), |order| order.to_string())
}

fn rdma_byte_order(fixture: &Fixture<'_>) -> Result<String> {
    ByteOrder::of_rdma_atomics(fixture.device).map(order_text)
}

fn overflow(fixture: &Fixture<'_>) -> Result<String> {
    /// The counter has neighbours on both sides.
    const AT: usize = size_of::<u64>();
    fn ask<T: Word>(memory: DeviceMemory) -> Result<String> {
        memory.write(AT, &[u8::MAX; AT][..size_of::<T>()])?;
        memory.map_increment()?.at(AT)?.add(T::from(2));
        let value: u64 = memory.load::<T>(AT)?.into();
        let after = hex(&memory, 3 * AT)?;
        memory.store(AT, T::from(0))?;
        let is_contained = hex(&memory, 3 * AT)?.bytes().all(|digit| digit == b'0');
        Ok(if value == 1 && is_contained {
            "it wraps".into()
        } else {
            format!("the largest value + 2 leaves {after}")
        })
    }
    at_each_width(fixture, MemicOp::Increment, [ask::<u8>, ask::<u16>, ask::<u32>, ask::<u64>]).map(by_width)
}

fn offsets(fixture: &Fixture<'_>) -> Result<String> {
    fn ask<T: Word>(memory: DeviceMemory) -> Result<String> {
        let window = memory.map_increment()?;
        let places = || (0..memory.len()).step_by(size_of::<T>()).zip((1..=u8::MAX).cycle());
        places()
            .try_for_each(|(offset, value)| window.at(offset).map(|counter| counter.add(T::from(value))))?;
        for (offset, value) in places() {
            if memory.load::<T>(offset)? != T::from(value) {
                return Ok(format!("offset {offset} is the first that goes astray"));
            }
        }
        Ok("each acts on its own place".into())
    }
    at_each_width(fixture, MemicOp::Increment, [ask::<u8>, ask::<u16>, ask::<u32>, ask::<u64>]).map(by_width)
}

fn wide_flags(fixture: &Fixture<'_>) -> Result<String> {
    fn ask<T: Word>(memory: DeviceMemory) -> Result<String> {
        memory.map_test_and_set()?.at::<T>(0)?.test_and_set();
        Ok(format!("leaves {}", hex(&memory, size_of::<T>())?))
    }
    at_each_width(fixture, MemicOp::TestAndSet, [ask::<u8>, ask::<u16>, ask::<u32>, ask::<u64>]).map(by_width)
}

/// A processor that reads ahead in a write-combining window would set flags that nobody asked for.
fn stray_loads(fixture: &Fixture<'_>) -> Result<String> {
    fn ask<T: Word>(memory: DeviceMemory) -> Result<String> {
        let window = memory.map_test_and_set()?;
        let flag = window.at::<T>(0)?;
        (0..1000).for_each(|_| _ = flag.test_and_set());
        let others = hex(&memory, memory.len())?.split_off(2 * size_of::<T>());
        Ok(if others.bytes().all(|digit| digit == b'0') {
            "no other flag is set"
        } else {
            "other flags are set"
        }
        .into())
    }
    at_each_width(fixture, MemicOp::TestAndSet, [ask::<u8>, ask::<u16>, ask::<u32>, ask::<u64>]).map(by_width)
}

/// The two kinds of atomic may count in opposite byte orders, so each gets a half of the word to itself.
fn against_rdma(fixture: &Fixture<'_>) -> Result<String> {
    const MOST_FETCH_ADDS: u64 = 2000;
    const INCREMENTS_EACH: u64 = 64;
    let memory = DeviceMemory::new(fixture.device, size_of::<u64>())?;
    let window = memory.map_increment()?;
    let counter = window.at::<u64>(0)?;
    if !fixture.device.atomics().supports(WqeOpcode::ATOMIC_FA, size_of::<u64>()) {
        return Err(fixture.device.lacks("RDMA atomics", "atomic_operations, atomic_size_qp"));
    }
    let mut pair = Pair::new(fixture)?;
    let mr = memory.register_unchecked(&pair.pd, Access::REMOTE_ATOMIC, None)?;
    let shift = if memory.byte_order() == Some(ByteOrder::HOST) { u32::BITS } else { 0 };
    let (started, mut increments, mut fetch_adds) = (Instant::now(), 0, 0);
    while fetch_adds < MOST_FETCH_ADDS && (fetch_adds == 0 || started.elapsed() < LONGEST_LOAD) {
        pair.here.post(Request::fetch_add(pair.pool.take()?, mr.remote(), 1 << shift))?;
        // These reach the adapter while it works on the request.
        (0..INCREMENTS_EACH).for_each(|_| counter.add(1));
        pair.next()?;
        (increments, fetch_adds) = (increments + INCREMENTS_EACH, fetch_adds + 1);
    }
    let word = memory.load::<u64>(0)?;
    let fetched = if shift == 0 { word.swap_bytes() } else { word >> shift };
    Ok(match (u64::from(word as u32), u64::from(fetched as u32)) {
        counts if counts == (increments, fetch_adds) => "neither loses an update to the other".into(),
        (kept, fetched) => {
            format!("{kept} of {increments} increments and {fetched} of {fetch_adds} fetch-adds count")
        }
    })
}

fn smallest_rings(fixture: &Fixture<'_>) -> Result<String> {
    let pd = Pd::new(fixture.device)?;
    let (cq, _ring) = CqBuilder::new(fixture.device, 16).create()?;
    let smallest_cq = accepted(CqBuilder::new(fixture.device, 1).create())?;
    let smallest_qp = accepted(QpBuilder::new(&pd, &cq).send_blocks(1).receive_slots(0).create())?;
    Ok(format!("a CQ of 1 entry is {smallest_cq}; a send ring of 1 block is {smallest_qp}"))
}

fn datagrams(fixture: &Fixture<'_>) -> Result<String> {
    fixture.device.check_feature(Feature::Ud)?;
    let (cq, _ring) = CqBuilder::new(fixture.device, 16).create()?;
    accepted(QpBuilder::new(&Pd::new(fixture.device)?, &cq).datagram(QKey::default()).create())
}

/// Linux and UCX give an initiator a shared queue that it never uses.
fn initiator(fixture: &Fixture<'_>) -> Result<String> {
    let (cq, _ring) = CqBuilder::new(fixture.device, 16).create()?;
    accepted(QpBuilder::new(&Pd::new(fixture.device)?, &cq).dc_initiator(&ConnectOptions::default()).create())
}

/// Whether the completion of a write with immediate data says which shared receive it has used up.
fn shared_index(fixture: &Fixture<'_>) -> Result<String> {
    const TAGS: std::ops::Range<u64> = 0..3;
    let (mut pair, _shared) = sharing_pair(fixture, TAGS)?;
    for tag in TAGS {
        match pair.exchange(Request::write((), pair.region.remote()).with_immediate(1)) {
            Ok(seen) if seen.tag() == tag => {}
            Ok(seen) => return Ok(format!("write {tag} with immediate names receive {}", seen.tag())),
            // A receive that has been used up already is no longer outstanding.
            Err(error)
                if error.kind() == crate::error::ErrorKind::Completion && error.completion().is_none() =>
            {
                return Ok(format!("write {tag} with immediate names no posted receive"));
            }
            Err(error) => return Err(error),
        }
    }
    Ok("a write with immediate names its receive".into())
}
