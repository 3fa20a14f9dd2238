//! Checks of requests on memory that the library has not allocated.

use std::os::unix::fs::FileExt;

use rustix::param::page_size;

use super::pair::{LONG, Pair};
use super::{Check, Fixture, expect_bytes, pattern};
use crate::error::{Error, Result};
use crate::memic::DeviceMemory;
use crate::memory::{DmaBuf, Memory, Mr, Pages, Prefetch, Region};
use crate::request::Request;
use crate::values::Access;

pub(super) const CHECKS: &[Check] = &[
    ("ranges of a Vec", vector),
    ("ranges of device memory", device_memory),
    ("ranges of a dma-buf", dma_buf),
    ("on-demand paging", on_demand),
    ("implicit on-demand paging", implicit),
];

/// Fills `len` bytes of `memory` by a READ, and then has them sent back in two pieces, the second first.
fn read_and_gather<M: Memory>(pair: &mut Pair, memory: M, len: usize) -> Result<Region<M>> {
    let (own, data, middle) =
        (Region::from_memory(&pair.pd, memory, Access::REMOTE_WRITE)?, pattern(0, len), len / 2);
    pair.region.write(0, &data)?;
    pair.run(Request::read(own.range(..len)?, pair.region.remote()))?;
    pair.run(Request::write([own.range(middle..len)?, own.range(..middle)?], pair.region.remote()))?;
    expect_bytes(
        "what was gathered",
        &pair.region.to_vec(0, len)?,
        &[&data[middle..], &data[..middle]].concat(),
    )?;
    Ok(own)
}

fn vector(fixture: &Fixture<'_>) -> Result<String> {
    read_and_gather(&mut Pair::new(fixture)?, vec![0_u8; LONG], LONG).map(|_| format!("{LONG} bytes"))
}

fn device_memory(fixture: &Fixture<'_>) -> Result<String> {
    const LEN: usize = 256;
    let memory = DeviceMemory::new(fixture.device, LEN)?;
    read_and_gather(&mut Pair::new(fixture)?, memory, LEN).map(|_| format!("{LEN} bytes"))
}

fn dma_buf(fixture: &Fixture<'_>) -> Result<String> {
    let (mut pair, (memory, file)) = (Pair::new(fixture)?, DmaBuf::of_host_memory(fixture.device, LONG)?);
    let own = read_and_gather(&mut pair, memory, LONG)?;

    let (data, mut found) = (pattern(1, LONG), vec![0; LONG]);
    pair.run(Request::write(pair.pool.take_copy(&data)?, own.remote()))?;
    file.read_exact_at(&mut found, 0).map_err(|error| Error::io("read a memfd", &error))?;
    expect_bytes("what a peer has written", &found, &data)?;
    Ok(if own.mr().verbs_handle().is_some() {
        "by ibv_reg_dmabuf_mr"
    } else {
        "as a UMEM under a direct key"
    }
    .into())
}

fn on_demand(fixture: &Fixture<'_>) -> Result<String> {
    let (paging, mut pair) = (fixture.device.paging()?, Pair::new(fixture)?);
    let (data, size) = (pattern(0, LONG), LONG.next_multiple_of(page_size()));
    let own = Region::on_demand(&pair.pd, Pages::new(3 * size)?, Access::REMOTE_WRITE)?;
    own.prefetch(size..2 * size, Prefetch::Write)?;
    for offset in [0, size] {
        pair.run(Request::write(pair.pool.take_copy(&data)?, own.remote().slice(offset as u64..)?))?;
        expect_bytes("what a peer has written", &own.to_vec(offset, LONG)?, &data)?;
    }
    if !paging.local_data {
        return Ok("as a peer's target; it cannot be local data, as faults are reported by WQE".into());
    }
    pair.region.write(0, &data)?;
    pair.run(Request::read(own.range(2 * size..2 * size + LONG)?, pair.region.remote()))?;
    expect_bytes("what was read", &own.to_vec(2 * size, LONG)?, &data)?;
    Ok("as a peer's target and as local data".into())
}

/// The key can only be read through locally, so no peer could reach the process with it.
fn implicit(fixture: &Fixture<'_>) -> Result<String> {
    let (data, other) = (pattern(0, LONG), pattern(1, LONG));
    let (paging, mut pair) = (fixture.device.paging()?, Pair::new(fixture)?);
    // SAFETY: the key has no right to write, nor any for a peer.
    let everything = unsafe { Mr::implicit(&pair.pd, Access::empty())? };
    everything.prefetch(data.as_ptr().expose_provenance(), LONG, Prefetch::Read)?;
    if !paging.local_data {
        return Ok("registered and prefetched; it cannot be local data, as faults are reported by WQE".into());
    }
    let source = everything.sge(other.as_ptr().expose_provenance(), LONG)?;
    // SAFETY: nothing writes the bytes, and they outlive the queue pair.
    unsafe { pair.here.post_sges(Request::write(source, pair.region.remote()))? };
    pair.next()?;
    expect_bytes("what was written", &pair.region.to_vec(0, LONG)?, &other)?;
    Ok("a write from memory that was never registered".into())
}
