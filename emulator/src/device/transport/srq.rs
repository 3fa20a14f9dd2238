//! Shared receive queues, which the adapter calls receive memory pools (RMPs).

use prm_layouts::ifc::{CreateRmpIn, ModifyRmpIn, QueryRmpOut, Rmpc};
use prm_layouts::values::{EventType, WqType};
use prm_layouts::wqe::UNIT;

use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::fault::Fault;
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::eq::QueueType;
use crate::device::queues::memory::QueueMemory;
use crate::device::queues::receive_ring::{Order, Receive, ReceiveRing};
use crate::device::table::Table;
use crate::device::{Bus, limits};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_READY = 0x0801, BAD_PARAM, "a shared receive queue must be created in state 1 (ready)";
    WQ_TYPE = 0x0802, BAD_PARAM, "a shared receive queue must be a linked list or cyclic, without signatures";
    SIZE = 0x0803, BAD_PARAM, "the shared receive queue is larger than log_max_srq_sz allows";
    STRIDE = 0x0804, BAD_PARAM, "log_wq_stride is the plain logarithm of a header and data segments, 512 bytes at most";
    STATE = 0x0805, BAD_RES_STATE, "rmp_state is not the queue's state, or the new state cannot follow it";
    LIMIT = 0x0806, BAD_PARAM, "the limit (lwm) exceeds the queue's size";
}

const READY: u8 = 1;
const ERROR: u8 = 3;
const IN_ERROR: Fault = Fault::operation("the shared receive queue is in error");

#[derive(Debug, Default)]
pub(in crate::device) struct SharedReceiveQueues {
    queues: Table<Rmp>,
}

#[derive(Debug)]
struct Rmp {
    context: Rmpc,
    ring: ReceiveRing,
}

impl SharedReceiveQueues {
    pub(crate) fn create(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
    ) -> Outcome {
        let context = command.input::<CreateRmpIn>()?.ctx();
        let wq = context.wq();
        require(context.state() == READY, NOT_READY)?;
        let order = match wq.wq_type() {
            _ if wq.wq_signature() => return Err(WQ_TYPE),
            WqType::LINKED_LIST => Order::Linked,
            WqType::CYCLIC if context.basic_cyclic_rcv_wqe() => Order::Cyclic,
            WqType::CYCLIC => Order::CyclicWithHeader,
            _ => return Err(WQ_TYPE),
        };
        let (log_size, log_stride) = (wq.log_wq_sz(), wq.log_wq_stride());
        require(log_size <= limits::LOG_MAX_RING, SIZE)?;
        let smallest = if order == Order::Cyclic { UNIT } else { 2 * UNIT };
        require((smallest..=limits::MAX_RECEIVE_WQE).contains(&(1 << log_stride)), STRIDE)?;
        let queue =
            QueueMemory::of_wq(memory, wq, command.tail::<CreateRmpIn>(), 1 << (log_size + log_stride))?;
        let number = objects.create(Kind::Rmp, command.uid, &queue.uses)?;
        let scope = Scope { pd: wq.pd(), queue: number };
        let ring = ReceiveRing::new(queue.ring, queue.record, log_size, log_stride, order, scope);
        self.queues.insert(number, Rmp { context: *context, ring });
        command.reply_number(number)
    }

    pub(crate) fn modify(&mut self, command: &mut Command, objects: &Objects) -> Outcome {
        let input = command.input::<ModifyRmpIn>()?;
        let number = command.named_object(objects, Kind::Rmp)?;
        let context = &mut self.queues.get_mut(number).ok_or(Kind::Rmp.missing())?.context;
        let (from, to) = (input.rmp_state(), input.ctx().state());
        require(from == context.state() && matches!((from, to), (READY, READY | ERROR)), STATE)?;
        if input.bitmask().lwm() {
            let limit = input.ctx().wq().lwm();
            require(u32::from(limit) <= 1 << context.wq().log_wq_sz(), LIMIT)?;
            context.wq_mut().set_lwm(limit);
        }
        context.set_state(to)?;
        Ok(())
    }

    pub(crate) fn query(&self, command: &mut Command, objects: &Objects, bus: &dyn Bus) -> Outcome {
        let rmp = self.queues.get(command.named_object(objects, Kind::Rmp)?).ok_or(Kind::Rmp.missing())?;
        let context = command.output::<QueryRmpOut>()?.rmp_context_mut();
        *context = rmp.context;
        let posted = rmp.ring.taken.wrapping_add(rmp.ring.available(bus).unwrap_or(0));
        context.wq_mut().set_hw_counter(rmp.ring.taken.into()).set_sw_counter(posted.into());
        Ok(())
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let number = command.destroy_object(objects, Kind::Rmp)?;
        self.queues.remove(number);
        Ok(())
    }

    /// Takes the next WQE of a shared queue, and says whether there was one.
    pub(super) fn take(
        &mut self,
        data: &mut DataPath,
        number: u32,
        into: &mut Receive,
    ) -> Result<bool, Fault> {
        let rmp = self.queues.get_mut(number).filter(|rmp| rmp.context.state() == READY).ok_or(IN_ERROR)?;
        let taken = rmp.ring.take(data.bus(), into);
        let limit = rmp.context.wq().lwm();
        if taken.is_err() && rmp.context.set_state(ERROR).is_ok() {
            data.post_queue_event(EventType::SRQ_CATAS_ERROR, QueueType::Receive, number);
        } else if limit > 0 && rmp.ring.available(data.bus()).is_ok_and(|left| left < limit) {
            rmp.context.wq_mut().set_lwm(0);
            data.post_queue_event(EventType::SRQ_RQ_LIMIT, QueueType::Receive, number);
        }
        taken
    }
}
