//! Shared receive queues, which the adapter calls receive memory pools.

use prm_layouts::ifc::{CreateRmpIn, ModifyRmpIn, QueryRmpOut, Rmpc};
use prm_layouts::values::{EventType, WqType};
use prm_layouts::wqe::UNIT;

use super::eq::QueueType;
use super::receive_ring::{Order, Receive, ReceiveRing};
use crate::device::command::Command;
use crate::device::fault::Fault;
use crate::device::memory::access::Scope;
use crate::device::objects::Kind;
use crate::device::queues::memory::QueueMemory;
use crate::device::{Device, limits};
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

#[derive(Debug)]
pub(crate) struct Rmp {
    context: Rmpc,
    ring: ReceiveRing,
}

impl Device {
    pub(in crate::device) fn create_rmp(&mut self, command: &mut Command) -> Outcome {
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
        let memory = QueueMemory::of_wq(
            &self.memory,
            wq,
            command.tail::<CreateRmpIn>(),
            1 << (log_size + log_stride),
        )?;
        let number = self.objects.create(Kind::Rmp, command.uid, &memory.uses)?;
        let scope = Scope { pd: wq.pd(), queue: number };
        let ring = ReceiveRing::new(memory.ring, memory.record, log_size, log_stride, order, scope);
        self.rmps.insert(number, Rmp { context: *context, ring });
        command.reply_number(number)
    }

    pub(in crate::device) fn modify_rmp(&mut self, command: &mut Command) -> Outcome {
        let input = command.input::<ModifyRmpIn>()?;
        let number = command.named_object(&self.objects, Kind::Rmp)?;
        let context = &mut self.rmps.get_mut(number).ok_or(Kind::Rmp.missing())?.context;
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

    pub(in crate::device) fn query_rmp(&mut self, command: &mut Command) -> Outcome {
        let rmp =
            self.rmps.get(command.named_object(&self.objects, Kind::Rmp)?).ok_or(Kind::Rmp.missing())?;
        let context = command.output::<QueryRmpOut>()?.rmp_context_mut();
        *context = rmp.context;
        let posted = rmp.ring.taken.wrapping_add(rmp.ring.available(&*self.platform.bus).unwrap_or(0));
        context.wq_mut().set_hw_counter(rmp.ring.taken.into()).set_sw_counter(posted.into());
        Ok(())
    }

    pub(in crate::device) fn destroy_rmp(&mut self, command: &mut Command) -> Outcome {
        let number = command.destroy_object(&mut self.objects, Kind::Rmp)?;
        self.rmps.remove(number);
        Ok(())
    }

    /// Takes the next WQE of a shared queue, and says whether there was one.
    pub(crate) fn take_shared_receive(&mut self, number: u32, into: &mut Receive) -> Result<bool, Fault> {
        let rmp = self.rmps.get_mut(number).filter(|rmp| rmp.context.state() == READY).ok_or(IN_ERROR)?;
        let taken = rmp.ring.take(&*self.platform.bus, into);
        let limit = rmp.context.wq().lwm();
        if taken.is_err() && rmp.context.set_state(ERROR).is_ok() {
            self.post_queue_event(EventType::SRQ_CATAS_ERROR, QueueType::Receive, number);
        } else if limit > 0 && rmp.ring.available(&*self.platform.bus).is_ok_and(|left| left < limit) {
            rmp.context.wq_mut().set_lwm(0);
            self.post_queue_event(EventType::SRQ_RQ_LIMIT, QueueType::Receive, number);
        }
        taken
    }
}
