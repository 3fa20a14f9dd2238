//! Keeps the host's operations and peers' RDMA atomics off one allocation, unless both count in one byte order.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use super::memory::Allocation;
use super::{ByteOrder, DeviceMemory};
use crate::{Access, CompletionQueue, Device, Error, Pd, Pool, RcQp, Request, Result};

const PATIENCE: Duration = Duration::from_secs(10);

/// What is done with an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Operations,
    RdmaAtomics,
    /// Other processes may run operations, for as long as they like.
    Sharing,
}

/// The uses of an allocation. Each of the first two lasts while a clone of its token lives.
#[derive(Debug, Default)]
pub(super) struct Uses {
    operations: Arc<()>,
    rdma_atomics: Arc<()>,
    pub(super) is_shared: bool,
    /// The probe has allowed the mix.
    agree: bool,
}

impl Allocation {
    /// Checks a use against the others. It lasts until the result is dropped.
    pub(super) fn begin(&self, new: Use) -> Result<Arc<()>> {
        let mut uses = self.uses.lock().unwrap_or_else(PoisonError::into_inner);
        let is_mixed = match new {
            Use::RdmaAtomics => uses.is_shared || Arc::strong_count(&uses.operations) > 1,
            Use::Operations | Use::Sharing => Arc::strong_count(&uses.rdma_atomics) > 1,
        };
        if is_mixed && !uses.agree && self.caps.operations().next().is_some() {
            self.check_orders()?;
            uses.agree = true;
        }
        uses.is_shared |= new == Use::Sharing;
        Ok(if new == Use::RdmaAtomics { &uses.rdma_atomics } else { &uses.operations }.clone())
    }

    fn check_orders(&self) -> Result<()> {
        let (local, remote) = (self.order, ByteOrder::of_rdma_atomics(&self.device)?);
        if local.is_some() && local == remote {
            return Ok(());
        }
        let [local, remote] =
            [local, remote].map(|order| order.map_or("in no known order".into(), |it| it.to_string()));
        Err(Error::unsupported(format!(
            "MEMIC operations and RDMA atomics cannot share device memory on {}: a probe shows that the first count \
             {local} and the second {remote}",
            self.device.name()
        ))
        .with_advice("give each an allocation of its own, or change the firmware setting MEMIC_ATOMIC_ENDIANESS"))
    }
}

impl ByteOrder {
    /// The order in which RDMA atomics count in the adapter's device memory, found by a fetch-add in loopback on a
    /// scratch word; `None` if it fits neither.
    pub fn of_rdma_atomics(device: &Device) -> Result<Option<Self>> {
        let (pd, mut cq) = (Pd::new(device)?, CompletionQueue::new(device, 8)?);
        let scratch = DeviceMemory::allocate(device, size_of::<u64>(), 1, None)?;
        let mr = scratch.register(&pd, Access::REMOTE_ATOMIC)?;
        let builder = RcQp::builder(&pd).send_depth(4).receive_depth(0);
        let (mut here, mut there) = (builder.create(&mut cq)?, builder.create(&mut cq)?);
        here.connect_loopback(&mut there)?;
        here.post(Request::fetch_add(Pool::new(&pd, 1, size_of::<u64>())?.take()?, mr.remote(), 1))?;
        cq.wait(PATIENCE)?;
        let mut word = [0; size_of::<u64>()];
        scratch.read(0, &mut word)?;
        let readings = [(Self::Big, u64::from_be_bytes(word)), (Self::Little, u64::from_le_bytes(word))];
        Ok(readings.into_iter().find_map(|(order, value)| (value == 1).then_some(order)))
    }
}
