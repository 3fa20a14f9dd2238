//! The adapter's side of a receive ring.

use prm_layouts::Layout;
use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::{DataSegment, NextSegment, UNIT};

use super::later_count;
use super::memory::DoorbellRecord;
use crate::device::Bus;
use crate::device::fault::Fault;
use crate::device::memory::access::Scope;
use crate::device::memory::region::Region;
use crate::device::wqe::Segments;
use crate::syndrome::require;

const RECORD_AHEAD: Fault = Fault::operation(
    "the doorbell record, or the ENABLE in its place, counts more receives than the ring holds, or runs backwards",
);
const BAD_LINK: Fault = Fault::operation("a receive WQE's next_wqe_index lies outside the ring");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// WQEs of data segments alone, one after another.
    Cyclic,
    /// The same, each after a header that is not used.
    CyclicWithHeader,
    /// Each WQE's header names the next.
    Linked,
}

/// A receive WQE that has been taken from its ring.
#[derive(Clone, Debug, Default)]
pub(crate) struct Receive {
    /// What its completion's `wqe_counter` is.
    pub(crate) counter: u16,
    pub(crate) scope: Scope,
    /// Its data segments.
    pub(crate) list: Vec<u8>,
}

#[derive(Debug)]
pub(crate) struct ReceiveRing {
    ring: Region,
    record: DoorbellRecord,
    size: usize,
    stride: usize,
    order: Order,
    scope: Scope,
    /// The WQE that a linked list goes on with.
    head: u16,
    /// How many WQEs have been taken.
    pub(crate) taken: u16,
    /// In a managed ring, how many have been enabled. It stands in place of the record.
    enabled: Option<u16>,
}

impl ReceiveRing {
    pub(crate) fn new(
        ring: Region,
        record: DoorbellRecord,
        log_size: u8,
        log_stride: u8,
        order: Order,
        scope: Scope,
    ) -> Self {
        let (size, stride) = (1 << log_size, 1 << log_stride);
        Self { ring, record, size, stride, order, scope, head: 0, taken: 0, enabled: None }
    }

    /// If so, its WQEs are taken only once they are enabled.
    pub(crate) fn managed(self, is_managed: bool) -> Self {
        Self { enabled: is_managed.then_some(0), ..self }
    }

    pub(crate) fn reset(&mut self) {
        (self.head, self.taken, self.enabled) = (0, 0, self.enabled.and(Some(0)));
    }

    pub(crate) fn enable(&mut self, count: u16) {
        self.enabled = self.enabled.map(|enabled| later_count(enabled, count));
    }

    /// How many WQEs it holds.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// The bytes of each WQE.
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    /// How many WQEs are posted and not taken.
    pub(crate) fn available(&self, bus: &dyn Bus) -> Result<u16, Fault> {
        let posted = match self.enabled {
            Some(count) => count,
            None => self.record.read(bus, record::RECEIVE)? as u16,
        };
        let available = posted.wrapping_sub(self.taken);
        require(usize::from(available) <= self.size, RECORD_AHEAD)?;
        Ok(available)
    }

    /// Takes the next WQE, and says whether there was one.
    pub(crate) fn take(&mut self, bus: &dyn Bus, into: &mut Receive) -> Result<bool, Fault> {
        if self.available(bus)? == 0 {
            return Ok(false);
        }
        into.counter = if self.order == Order::Linked { self.head } else { self.taken };
        into.scope = self.scope;
        into.list.resize(self.stride, 0);
        self.ring.read(bus, usize::from(into.counter) % self.size * self.stride, &mut into.list)?;
        if self.order == Order::Linked {
            let next = Segments(&into.list).take::<NextSegment>()?.next_wqe_index();
            require(usize::from(next) < self.size, BAD_LINK)?;
            self.head = next;
        }
        if self.order != Order::Cyclic {
            into.list.drain(..NextSegment::SIZE);
        }
        let is_data = |unit| {
            Segments(unit).take::<DataSegment>().is_ok_and(|data| data.lkey() != MemoryKey::END_OF_LIST)
        };
        let used = into.list.chunks(UNIT).take_while(|unit| is_data(unit)).count();
        into.list.truncate(used * UNIT);
        self.taken = self.taken.wrapping_add(1);
        Ok(true)
    }
}
