//! Finds the byte orders of MEMIC operations and of RDMA atomics, which no capability reports.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use devx_cmds::caps::{DeviceMemoryCaps, MemicOp};
use prm_layouts::values::WqeOpcode;

use super::data::WIDEST;
use super::memory::Allocation;
use super::uses::State;
use super::{ByteOrder, DeviceMemory, Word};
use crate::device::Device;
use crate::error::{ErrorKind, Result};
use crate::memory::{Pd, Pool};
use crate::queue::CompletionQueue;
use crate::request::Request;
use crate::transport::RcQp;
use crate::values::Access;

const TIMEOUT: Duration = Duration::from_secs(2);

/// What the probes have found on one opening of an adapter. An inner `None` is a result that fits neither order.
#[derive(Debug, Default)]
pub(super) struct Probed {
    operations: Option<Option<ByteOrder>>,
    pub(super) rdma_atomics: Option<Option<ByteOrder>>,
    /// RDMA atomics have been probed for the sake of an allocation, with or without success.
    has_probed_early: bool,
}

/// The device's [extension](Device::extension) that holds them.
#[derive(Debug, Default)]
pub(super) struct Probes(Mutex<Probed>);

impl Probes {
    pub(super) fn lock(&self) -> MutexGuard<'_, Probed> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An operation to which byte order matters, and its width.
pub(super) fn wide_operation(caps: &DeviceMemoryCaps) -> Option<(MemicOp, usize)> {
    let wide = |op| caps.widths(op).iter().rfind(|width| (2..=WIDEST).contains(width)).map(|it| (op, it));
    wide(MemicOp::Increment).or(wide(MemicOp::TestAndSet))
}

pub(super) fn has_rdma_atomics(device: &Device) -> bool {
    device.atomics().supports(WqeOpcode::ATOMIC_FA, WIDEST)
}

/// Runs `allocate`. If that would leave no memory to probe RDMA atomics in, they are probed first; otherwise a
/// program that never uses them is spared the queue pairs.
pub(super) fn allocate_probing_if_full(
    device: &Device,
    allocate: impl Fn() -> Result<DeviceMemory>,
) -> Result<DeviceMemory> {
    let probes = device.extension::<Probes>();
    let mut known = probes.lock();
    if known.rdma_atomics.is_some() || known.has_probed_early || !has_rdma_atomics(device) {
        return allocate();
    }
    // In this order, as scratch memory that came first would leave a gap before the allocation.
    let (memory, scratch) = (allocate()?, || DeviceMemory::allocate(device, WIDEST, 1, None));
    if !scratch().is_err_and(|error| error.kind() == ErrorKind::Exhausted) {
        return Ok(memory);
    }
    drop(memory);
    // The memory is of use without RDMA, and a failed probe is repeated when the order is needed.
    known.rdma_atomics = scratch().and_then(|it| fetch_add_order(&it.0, &mut it.0.state_mut(), 0)).ok();
    known.has_probed_early = true;
    allocate()
}

impl ByteOrder {
    /// The order in which RDMA atomics count in the adapter's device memory; `None` if it fits neither. It is found
    /// once for each `Device`, by a fetch-add in loopback.
    ///
    /// # Errors
    /// `Unsupported` if the adapter has no device memory, RDMA or atomics, and `Exhausted` if no device memory is free.
    /// `Completion` or `TimedOut` if the fetch-add fails, and any error of [`RcQp::connect_loopback`].
    pub fn of_rdma_atomics(device: &Device) -> Result<Option<Self>> {
        let probes = device.extension::<Probes>();
        let mut known = probes.lock();
        if let Some(order) = known.rdma_atomics {
            return Ok(order);
        }
        let scratch = DeviceMemory::allocate(device, WIDEST, 1, None)?;
        let order = fetch_add_order(&scratch.0, &mut scratch.0.state_mut(), 0)?;
        Ok(*known.rdma_atomics.insert(order))
    }

    /// Like [`of_rdma_atomics`](Self::of_rdma_atomics), but probes in a word of `memory` if no device memory is free.
    pub(super) fn of_rdma_atomics_in(memory: &Arc<Allocation>, state: &mut State) -> Result<Option<Self>> {
        match (Self::of_rdma_atomics(&memory.device), state.idle_word(memory.len)) {
            (Err(error), Some(offset)) if error.kind() == ErrorKind::Exhausted => {
                let order = fetch_add_order(memory, state, offset)?;
                Ok(*memory.device.extension::<Probes>().lock().rdma_atomics.insert(order))
            }
            (found, _) => found,
        }
    }

    /// The byte order of MEMIC operations, which is probed on first use. If none is wider than a byte, it is the
    /// host's.
    pub(super) fn of_operations(device: &Device) -> Result<Option<Self>> {
        let probes = device.extension::<Probes>();
        let mut known = probes.lock();
        let order = known.operations.map_or_else(|| Self::probe_operations(device), Ok)?;
        Ok(*known.operations.insert(order))
    }

    fn probe_operations(device: &Device) -> Result<Option<Self>> {
        let Some((op, width)) = wide_operation(&DeviceMemory::caps_of(device)?) else {
            return Ok(Some(Self::HOST));
        };
        for order in [Self::Big, Self::Little] {
            let scratch = DeviceMemory::allocate(device, WIDEST, 1, Some(order))?;
            let holds = match width {
                2 => holds::<u16>(scratch, op),
                4 => holds::<u32>(scratch, op),
                _ => holds::<u64>(scratch, op),
            };
            match holds {
                Ok(true) => return Ok(Some(order)),
                Ok(false) => {}
                // Without the means to map an operation there are none, and copying still works.
                Err(error) if matches!(error.kind(), ErrorKind::MissingLibrary | ErrorKind::Unsupported) => {
                    return Ok(Some(Self::HOST));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Whether the operation gives the right result in the order that `scratch` assumes.
fn holds<T: Word>(scratch: DeviceMemory, op: MemicOp) -> Result<bool> {
    let expected = if op == MemicOp::Increment {
        // Only a carry shows the order.
        scratch.store(0, T::from(u8::MAX))?;
        scratch.map_increment()?.at::<T>(0)?.add(T::from(1));
        u64::from(u8::MAX) + 1
    } else {
        scratch.map_test_and_set()?.at::<T>(0)?.test_and_set();
        1
    };
    Ok(scratch.load::<T>(0)?.into() == expected)
}

/// The order in which a fetch-add counts in the word at `offset`, which then gets its bytes back.
fn fetch_add_order(memory: &Arc<Allocation>, state: &mut State, offset: usize) -> Result<Option<ByteOrder>> {
    let saved = state.contents.load::<u64>(offset);
    state.contents.store(offset, 0_u64);
    let added = add_one(memory, offset);
    let word = state.contents.load::<u64>(offset);
    state.contents.store(offset, saved);
    let readings = [(ByteOrder::Big, u64::from_be(word)), (ByteOrder::Little, u64::from_le(word))];
    added.map(|()| readings.into_iter().find_map(|(order, value)| (value == 1).then_some(order)))
}

fn add_one(memory: &Arc<Allocation>, offset: usize) -> Result<()> {
    let (pd, mut cq) = (Pd::new(&memory.device)?, CompletionQueue::new(&memory.device, 8)?);
    let mr = memory.register(&pd, Access::REMOTE_ATOMIC, ())?;
    let builder = RcQp::builder(&pd).send_depth(4).receive_depth(0);
    let (mut here, mut there) = (builder.create(&mut cq)?, builder.create(&mut cq)?);
    here.connect_loopback(&mut there)?;
    let word = mr.remote().at(offset as u64, WIDEST)?;
    here.post(Request::fetch_add(Pool::new(&pd, 1, WIDEST)?.take()?, word, 1))?;
    Ok(cq.wait(TIMEOUT).map(drop)?)
}
