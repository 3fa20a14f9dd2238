//! Event queues, and the interrupts that they raise.

use std::collections::{BTreeMap, VecDeque};

use prm_layouts::Layout;
use prm_layouts::doorbell::EqDoorbell;
use prm_layouts::eqe::Eqe;
use prm_layouts::ifc::{CreateEqIn, Eqc, QueryEqOut};
use prm_layouts::values::EventType;
use zerocopy::IntoBytes;

use super::memory::RingSource;
use crate::description::Description;
use crate::device::Bus;
use crate::device::command::Command;
use crate::device::memory::Memory;
use crate::device::memory::region::Region;
use crate::device::objects::{Kind, Objects};
use crate::device::platform::Platform;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SIZE = 0x0901, BAD_PARAM, "the event queue is larger than log_max_eq_sz allows";
}

/// Counters of entries have 24 bits.
pub(super) const COUNTER: u32 = 0xff_ffff;
/// How many events wait for room in a ring before further ones are lost.
const MAX_BACKLOG: usize = 1 << 18;

/// The kind of queue that an event is about, as Linux's `device.h` numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueType {
    Pair = 0,
    Receive = 1,
    Send = 2,
}

#[derive(Debug)]
struct Eq {
    context: Eqc,
    ring: Region,
    /// Bit n of word n / 64 asks for events of type n.
    types: [u64; 4],
    produced: u32,
    consumed: u32,
    armed: bool,
    backlog: VecDeque<Eqe>,
}

#[derive(Debug, Default)]
pub(in crate::device) struct EventQueues(BTreeMap<u32, Eq>);

impl Eq {
    fn wants(&self, event: EventType) -> bool {
        self.types[usize::from(event.0 / 64)] >> (event.0 % 64) & 1 == 1
    }

    fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & COUNTER
    }

    fn post(&mut self, bus: &mut dyn Bus, event: Eqe) {
        tracing::trace!(target: "devx_emulator::event", ?event);
        if self.backlog.len() < MAX_BACKLOG {
            self.backlog.push_back(event);
        }
        self.deliver(bus);
    }

    fn deliver(&mut self, bus: &mut dyn Bus) {
        let size = 1 << self.context.log_eq_size();
        while (self.context.oi() || self.unread() < size)
            && let Some(mut event) = self.backlog.pop_front()
        {
            event.set_owner(self.produced & size != 0);
            if self.ring.publish(bus, (self.produced % size) as usize * Eqe::SIZE, event.as_bytes()).is_err()
            {
                tracing::warn!("an event is lost, as its queue's ring cannot be written");
            }
            self.produced = self.produced.wrapping_add(1);
        }
        if self.armed && self.unread() > 0 {
            self.armed = false;
            bus.interrupt(self.context.intr());
        }
    }
}

impl EventQueues {
    pub(crate) fn create(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        adapter: &Description,
    ) -> Outcome {
        command.require_kernel()?;
        let input = command.input::<CreateEqIn>()?;
        let context = input.eq_context_entry();
        require(context.log_eq_size() <= adapter.general.log_max_eq_sz(), SIZE)?;
        let source = RingSource {
            umem: None,
            pages: command.tail::<CreateEqIn>(),
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
        };
        let eq = Eq {
            context: *context,
            ring: source.region(memory, Eqe::SIZE << context.log_eq_size())?,
            types: input.event_bitmask().map(|word| word.get()),
            produced: 0,
            consumed: 0,
            armed: false,
            backlog: VecDeque::new(),
        };
        let number = objects.create(Kind::Eq, command.uid, &[(Kind::Uar, context.uar_page().get())])?;
        self.0.insert(number, eq);
        command.reply_number(number)
    }

    pub(crate) fn query(&self, command: &mut Command, objects: &Objects) -> Outcome {
        let eq = self.0.get(&command.named_object(objects, Kind::Eq)?).ok_or(Kind::Eq.missing())?;
        let context = command.output::<QueryEqOut>()?.set_event_bitmask(eq.types[0]).eq_context_entry_mut();
        *context = eq.context;
        context.set_producer_counter(eq.produced & COUNTER)?.set_consumer_counter(eq.consumed)?;
        Ok(())
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let number = command.destroy_object(objects, Kind::Eq)?;
        self.0.remove(&number);
        Ok(())
    }

    pub(crate) fn doorbell(&mut self, platform: &mut Platform, page: u32, doorbell: EqDoorbell, arm: bool) {
        let number = doorbell.eqn().get();
        match self.0.get_mut(&number).filter(|eq| eq.context.uar_page().get() == page) {
            Some(eq) => {
                eq.consumed = doorbell.consumer_index();
                eq.armed |= arm;
                eq.deliver(&mut *platform.bus);
            }
            None => platform
                .history
                .note_drop(number, "a doorbell for an event queue that is not on that UAR page"),
        }
    }

    pub(crate) fn has_queue_for(&self, event: EventType) -> bool {
        self.0.values().any(|eq| eq.wants(event))
    }

    /// Gives an event to every queue that asked for its type.
    pub(crate) fn post(&mut self, bus: &mut dyn Bus, event: Eqe) {
        for eq in self.0.values_mut().filter(|eq| eq.wants(event.event_type())) {
            eq.post(bus, event);
        }
    }

    pub(super) fn post_to(&mut self, bus: &mut dyn Bus, number: u32, event: Eqe) {
        if let Some(eq) = self.0.get_mut(&number) {
            eq.post(bus, event);
        }
    }

    /// Reports on a work queue or a DC target, whose events have their number in the same place.
    pub(crate) fn post_queue_event(
        &mut self,
        bus: &mut dyn Bus,
        kind: EventType,
        queue: QueueType,
        number: u32,
    ) {
        let mut event = Eqe::default();
        let about = event.set_event_type(kind).event_data_mut().qp_events_mut();
        if about.set_type(queue as u8).set_qpn_rqn_sqn(number).is_ok() {
            self.post(bus, event);
        }
    }
}
