//! What a work queue may do to the host: move data through keys, and report completions and events.

use std::time::Duration;

use prm_layouts::cqe::Cqe;
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Cqn, MemoryKey};
use prm_layouts::signature::SetPsvSegment;
use prm_layouts::values::EventType;
use prm_layouts::wqe::{BLOCK, WaitSegment};

use super::bus::Bus;
use super::fault::Fault;
use super::memory::Memory;
use super::memory::access::{HostAccesses, KeyedAddress, Scope};
use super::memory::umr::Umr;
use super::objects::Objects;
use super::platform::Platform;
use super::queues::cq::CompletionQueues;
use super::queues::eq::{EventQueues, QueueType};
use super::queues::receive_ring::{Receive, ReceiveRing};
use super::queues::send_ring::{Doorbell, SendRing};
use super::wqe::{SgList, Wqe};
use crate::bus_counts::BusCounts;
use crate::description::Description;

/// The view of memory and the queues that the transports and Ethernet get. It leaves out their commands, and
/// counts what crosses the bus.
///
/// The methods are documented where they lead: at [`Memory`], [`CompletionQueues`] and [`EventQueues`].
pub(super) struct DataPath<'a> {
    platform: &'a mut Platform,
    /// Mutable only because a UMR can move a key to another PD.
    objects: &'a mut Objects,
    memory: &'a mut Memory,
    eqs: &'a mut EventQueues,
    cqs: &'a mut CompletionQueues,
}

impl<'a> DataPath<'a> {
    pub(super) fn new(
        platform: &'a mut Platform,
        objects: &'a mut Objects,
        memory: &'a mut Memory,
        eqs: &'a mut EventQueues,
        cqs: &'a mut CompletionQueues,
    ) -> Self {
        Self { platform, objects, memory, eqs, cqs }
    }

    /// For rings and doorbell records, which no key guards.
    pub(super) fn bus(&self) -> &dyn Bus {
        &*self.platform.bus
    }

    pub(super) fn objects(&self) -> &Objects {
        self.objects
    }

    pub(super) fn adapter(&self) -> &Description {
        &self.memory.adapter
    }

    pub(super) fn now(&self) -> Duration {
        self.platform.now()
    }

    pub(super) fn read_clock(&mut self) {
        self.platform.read_clock();
    }

    pub(super) fn note_drop(&mut self, queue: u32, reason: &'static str) {
        self.platform.history.note_drop(queue, reason);
    }

    pub(super) fn note_fault(&mut self, queue: u32, fault: Fault) {
        self.platform.history.note_fault(queue, fault);
    }

    #[inline]
    fn count(&self, scope: Scope, change: impl FnOnce(&mut BusCounts)) {
        self.platform.bus_counters.count(scope.pd, change);
    }

    #[inline]
    fn count_reads(&self, scope: Scope, reads: HostAccesses) {
        self.count(scope, |counts| counts.payload_reads += reads);
    }

    #[inline]
    fn count_writes(&self, scope: Scope, writes: HostAccesses) {
        self.count(scope, |counts| counts.payload_writes += writes);
    }

    /// An atomic operation of any width is one read and one write.
    pub(super) fn count_atomic(&self, at: KeyedAddress) {
        let accesses = self.memory.is_on_host(at).into();
        self.count_reads(at.scope, accesses);
        self.count_writes(at.scope, accesses);
    }

    /// Gives a doorbell to a ring. Its new WQEs count as fetched, until a BlueFlame copy of one has come.
    #[inline]
    pub(super) fn ring(&self, scope: Scope, ring: &mut SendRing, doorbell: Doorbell) -> Result<(), Fault> {
        let blocks = ring.doorbell(self.bus(), doorbell)?;
        self.count(scope, |counts| counts.wqe_bytes += u64::from(blocks) * BLOCK as u64);
        Ok(())
    }

    #[inline]
    pub(super) fn take_receive(&self, ring: &mut ReceiveRing, into: &mut Receive) -> Result<bool, Fault> {
        let is_taken = ring.take(self.bus(), into)?;
        if is_taken {
            self.count(into.scope, |counts| counts.wqe_bytes += ring.stride() as u64);
        }
        Ok(is_taken)
    }

    #[inline]
    pub(super) fn check_key(&self, at: KeyedAddress, length: u64) -> Result<(), Fault> {
        self.memory.check_key(at, length)
    }

    #[inline]
    pub(super) fn read_keyed(&self, at: KeyedAddress, into: &mut [u8]) -> Result<(), Fault> {
        self.memory.read_keyed(self.bus(), at, into).map(|reads| self.count_reads(at.scope, reads))
    }

    #[inline]
    pub(super) fn write_keyed(&self, at: KeyedAddress, from: &[u8]) -> Result<(), Fault> {
        self.memory.write_keyed(self.bus(), at, from).map(|writes| self.count_writes(at.scope, writes))
    }

    pub(super) fn update_keyed(
        &self,
        at: KeyedAddress,
        width: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        self.memory.update_keyed(self.bus(), at, width, change)
    }

    #[inline]
    pub(super) fn gather(
        &self,
        scope: Scope,
        list: &[u8],
        offset: usize,
        into: &mut [u8],
    ) -> Result<(), Fault> {
        self.memory.gather(self.bus(), scope, list, offset, into).map(|reads| self.count_reads(scope, reads))
    }

    #[inline]
    pub(super) fn scatter(&self, scope: Scope, list: &[u8], offset: usize, from: &[u8]) -> Result<(), Fault> {
        self.memory
            .scatter(self.bus(), scope, list, offset, from)
            .map(|writes| self.count_writes(scope, writes))
    }

    /// Scatters the header before a payload of `length` bytes. In a buffer that they share, they are one write.
    pub(super) fn scatter_header(
        &self,
        scope: Scope,
        list: &[u8],
        header: &[u8],
        length: usize,
    ) -> Result<(), Fault> {
        let writes = self.memory.scatter_without_faults(self.bus(), scope, list, 0, header)?;
        let mut is_shared = false;
        // A list that is too short fails the payload.
        let _ = SgList::new(list).cover(0, header.len() + length, |_, span| {
            is_shared |= span.start < header.len() && header.len() < span.end;
            Ok(())
        });
        self.count_writes(scope, writes.saturating_sub(is_shared.into()));
        Ok(())
    }

    /// Scatters the padding after a frame, which is part of the frame's last write.
    pub(super) fn scatter_padding(
        &self,
        scope: Scope,
        list: &[u8],
        offset: usize,
        from: &[u8],
    ) -> Result<(), Fault> {
        self.memory.scatter_without_faults(self.bus(), scope, list, offset, from).map(drop)
    }

    pub(super) fn invalidate_remotely(&mut self, scope: Scope, key: MemoryKey) -> Result<(), Fault> {
        self.memory.invalidate_remotely(scope, key)
    }

    pub(super) fn execute_umr(&mut self, scope: Scope, privileged: bool, wqe: &Wqe) -> Result<(), Fault> {
        self.memory.execute_umr(&*self.platform.bus, self.objects, scope, privileged, Umr::parse(wqe)?)
    }

    pub(super) fn set_psv(&mut self, scope: Scope, segment: &SetPsvSegment) -> Result<(), Fault> {
        self.memory.set_psv(scope, segment)
    }

    /// Reports in `cqn` the signatures that have failed their checks since the last call, and says whether any has.
    #[inline]
    pub(super) fn report_signature_errors(&mut self, scope: Scope, cqn: Cqn) -> bool {
        let errors = self.memory.take_signature_errors();
        errors.iter().for_each(|&error| self.complete(scope, cqn, zerocopy::transmute!(error)));
        !errors.is_empty()
    }

    /// Whether what a WAIT waits for has happened. `None` if its completion queue does not exist.
    pub(super) fn has_completed(&self, wait: &WaitSegment) -> Option<bool> {
        self.cqs.has_written(wait.cqn(), wait.max_index())
    }

    pub(super) fn cq_inline_room(&self, cqn: Cqn) -> usize {
        self.cqs.inline_room(cqn)
    }

    #[inline]
    pub(super) fn complete(&mut self, scope: Scope, cqn: Cqn, cqe: Cqe) {
        self.complete_with_data(scope, cqn, cqe, &[]);
    }

    #[inline]
    pub(super) fn complete_with_data(&mut self, scope: Scope, cqn: Cqn, cqe: Cqe, data: &[u8]) {
        self.cqs.complete(self.platform, self.eqs, (scope.pd, cqn), cqe, data);
    }

    pub(super) fn complete_compressibly(&mut self, scope: Scope, cqn: Cqn, cqe: Cqe) {
        self.cqs.complete_compressibly(self.platform, self.eqs, (scope.pd, cqn), cqe);
    }

    /// Gives an event to the queues that asked for its type, and says whether there is any.
    pub(super) fn post_event(&mut self, event: Eqe) -> bool {
        self.eqs.post(&mut *self.platform.bus, event);
        self.eqs.has_queue_for(event.event_type())
    }

    pub(super) fn post_queue_event(&mut self, kind: EventType, queue: QueueType, number: u32) {
        self.eqs.post_queue_event(&mut *self.platform.bus, kind, queue, number);
    }
}
