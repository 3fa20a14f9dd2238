//! The end that the requests go to: its queue, its memory, and its checks of what arrives.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use mlx5dv::memic::{ByteOrder, DeviceMemory};
use mlx5dv::{
    Access, Buffer, Completion, CompletionKind, CompletionQueue, DcKey, DcTarget, Device, Endpoint,
    GRH_BYTES, Mr, Pd, Pool, RcQp, Region, RemoteRegion, SharedQueue, UdQp,
};

use super::pattern::{self, Checker};
use super::placement::Place;
use super::plan::Plan;
use super::{Operation, Transport};
use crate::failure::{Failure, Outcome};

/// The first word of some device memory, as RDMA atomics count in it.
#[derive(Clone)]
pub(crate) struct DeviceCounter {
    memory: Arc<DeviceMemory>,
    order: ByteOrder,
}

impl DeviceCounter {
    pub(crate) fn new(memory: Arc<DeviceMemory>) -> Outcome<Self> {
        let order = ByteOrder::of_rdma_atomics(memory.device())?;
        let order =
            order.ok_or_else(|| Failure::device("RDMA atomics on device memory fit neither byte order"))?;
        Ok(Self { memory, order })
    }

    fn fresh(device: &Device) -> Outcome<Self> {
        Self::new(Arc::new(DeviceMemory::new(device, size_of::<u64>())?))
    }

    pub(crate) fn value(&self) -> Outcome<u64> {
        Ok(self.memory.load_in(self.order, 0)?)
    }
}

enum Memory {
    Host(Region),
    Device(DeviceCounter, Mr),
}

pub(super) enum Queue {
    Rc(RcQp),
    Ud(UdQp),
    Dc(DcTarget, SharedQueue),
}

/// What a target is made with, besides its plan.
pub(super) struct Room<'a> {
    /// The messages that its region holds.
    pub(super) slots: u64,
    pub(super) receives: u64,
    /// A counter that it shares with others, in place of one of its own.
    pub(super) counter: Option<&'a DeviceCounter>,
}

pub(super) struct Target {
    pub(super) queue: Queue,
    pub(super) key: DcKey,
    pub(super) received: u64,
    plan: Plan,
    slots: u64,
    memory: Memory,
    /// What a shared counter held at first.
    shared_from: Option<u64>,
    /// The buffers that wait to be posted.
    emptied: Vec<Buffer>,
}

impl Target {
    /// Peers get only the right that the plan's operation needs.
    pub(super) fn new(
        pd: &Pd,
        cq: &mut CompletionQueue,
        plan: &Plan,
        place: &Place,
        room: Room<'_>,
    ) -> Outcome<Self> {
        let (receives, key) = (room.receives as usize, DcKey(RandomState::new().hash_one(())));
        let queue = match plan.transport {
            Transport::Rc => Queue::Rc(place.rc(pd).send_depth(2).receive_depth(receives).create(cq)?),
            Transport::Ud => Queue::Ud(place.ud(pd).send_depth(4).receive_depth(receives).create(cq)?),
            Transport::Dc => {
                let shared = SharedQueue::new(pd, receives.max(1))?;
                Queue::Dc(place.dc_target(pd, &shared, key).create(cq)?, shared)
            }
        };
        let (access, slots, capacity) = match plan.op {
            Operation::Write => (Access::REMOTE_WRITE, room.slots, 0),
            Operation::Read => (Access::REMOTE_READ, room.slots, 0),
            Operation::Atomic => (Access::REMOTE_ATOMIC, 0, 0),
            Operation::Send if plan.transport == Transport::Ud => (Access::empty(), 0, GRH_BYTES + plan.size),
            Operation::Send => (Access::empty(), 0, plan.size),
        };
        let memory = if plan.memic {
            let counter = room.counter.cloned().map_or_else(|| DeviceCounter::fresh(pd.device()), Ok)?;
            let mr = counter.memory.register(pd, access)?;
            Memory::Device(counter, mr)
        } else {
            Memory::Host(Region::new(pd, plan.slot(slots).max(size_of::<u64>()), access)?)
        };
        let pool = Pool::new(pd, receives.max(1), capacity)?;
        let emptied = (0..receives).map(|_| pool.take()).collect::<Result<_, _>>()?;
        let shared_from = room.counter.map(DeviceCounter::value).transpose()?;
        let mut target =
            Self { queue, key, received: 0, plan: *plan, slots: room.slots, memory, shared_from, emptied };
        target.post_receives().map(|()| target)
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        match &self.queue {
            Queue::Rc(qp) => qp.endpoint(),
            Queue::Ud(qp) => qp.endpoint(),
            Queue::Dc(target, _) => target.endpoint(),
        }
    }

    pub(super) fn region(&self) -> RemoteRegion {
        match &self.memory {
            Memory::Host(region) => region.remote(),
            Memory::Device(_, mr) => mr.remote(),
        }
    }

    pub(super) fn post_receives(&mut self) -> Outcome {
        if self.emptied.is_empty() {
            return Ok(());
        }
        let mut buffers = self.emptied.drain(..);
        Ok(match &mut self.queue {
            Queue::Rc(qp) => qp.receive_batch(|batch| buffers.try_for_each(|it| batch.push(0, it))),
            Queue::Ud(qp) => qp.receive_batch(|batch| buffers.try_for_each(|it| batch.push(0, it))),
            Queue::Dc(_, shared) => shared.batch(|batch| buffers.try_for_each(|it| batch.push(0, it))),
        }?)
    }

    /// Puts a message in its slot, to be read.
    pub(super) fn offer(&self, message: u64) -> Outcome {
        let Memory::Host(region) = &self.memory else { return Ok(()) };
        pattern::fill_region(message, region, self.plan.slot(message % self.slots), self.plan.size)
    }

    pub(super) fn check_written(&self, message: u64, checker: &mut Checker) -> Outcome {
        let Memory::Host(region) = &self.memory else { return Ok(()) };
        checker.region(message, region, self.plan.slot(message % self.slots), self.plan.size)
    }

    #[inline]
    pub(super) fn take(&mut self, receive: Completion, checker: &mut Checker) -> Outcome {
        match receive.kind() {
            _ if !self.plan.verify => {}
            CompletionKind::PeerWrite => self.check_written(self.received, checker)?,
            _ => checker.message(self.received, receive.data(), self.plan.size),
        }
        self.received += 1;
        self.emptied.extend(receive.into_buffer());
        Ok(())
    }

    /// Checks the counter after `requests` fetch-adds.
    pub(super) fn check_count(&self, requests: u64, checker: &mut Checker) -> Outcome {
        let count = match &self.memory {
            _ if !self.plan.verify || self.plan.op != Operation::Atomic => return Ok(()),
            Memory::Host(region) => region.load(0)?,
            Memory::Device(counter, _) => counter.value()?,
        };
        match self.shared_from {
            Some(first) => checker.at_least("the final count", count, first.saturating_add(requests)),
            None => checker.number("the final count", count, requests),
        }
        Ok(())
    }
}
