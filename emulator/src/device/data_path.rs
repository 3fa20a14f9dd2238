//! What a work queue may do to the host: move data through keys, and report completions and events.

use std::time::Duration;

use prm_layouts::cqe::Cqe;
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Cqn, MemoryKey};
use prm_layouts::signature::SetPsvSegment;
use prm_layouts::values::EventType;
use prm_layouts::wqe::WaitSegment;

use super::bus::Bus;
use super::fault::Fault;
use super::memory::Memory;
use super::memory::access::{KeyedAddress, Scope};
use super::memory::umr::Umr;
use super::objects::Objects;
use super::platform::Platform;
use super::queues::cq::CompletionQueues;
use super::queues::eq::{EventQueues, QueueType};
use super::wqe::Wqe;
use crate::description::Description;

/// The view of memory and the queues that the transports and Ethernet get. It leaves out their commands.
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
    pub(super) fn check_key(&self, at: KeyedAddress, length: u64) -> Result<(), Fault> {
        self.memory.check_key(at, length)
    }

    #[inline]
    pub(super) fn read_keyed(&self, at: KeyedAddress, into: &mut [u8]) -> Result<(), Fault> {
        self.memory.read_keyed(self.bus(), at, into)
    }

    #[inline]
    pub(super) fn write_keyed(&self, at: KeyedAddress, from: &[u8]) -> Result<(), Fault> {
        self.memory.write_keyed(self.bus(), at, from)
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
        self.memory.gather(self.bus(), scope, list, offset, into)
    }

    #[inline]
    pub(super) fn scatter(&self, scope: Scope, list: &[u8], offset: usize, from: &[u8]) -> Result<(), Fault> {
        self.memory.scatter(self.bus(), scope, list, offset, from)
    }

    pub(super) fn scatter_without_faults(
        &self,
        scope: Scope,
        list: &[u8],
        offset: usize,
        from: &[u8],
    ) -> Result<(), Fault> {
        self.memory.scatter_without_faults(self.bus(), scope, list, offset, from)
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
    pub(super) fn report_signature_errors(&mut self, cqn: Cqn) -> bool {
        let errors = self.memory.take_signature_errors();
        errors.iter().for_each(|&error| self.complete(cqn, zerocopy::transmute!(error)));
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
    pub(super) fn complete(&mut self, cqn: Cqn, cqe: Cqe) {
        self.complete_with_data(cqn, cqe, &[]);
    }

    #[inline]
    pub(super) fn complete_with_data(&mut self, cqn: Cqn, cqe: Cqe, data: &[u8]) {
        self.cqs.complete(self.platform, self.eqs, cqn, cqe, data);
    }

    pub(super) fn complete_compressibly(&mut self, cqn: Cqn, cqe: Cqe) {
        self.cqs.complete_compressibly(self.platform, self.eqs, cqn, cqe);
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
