//! The commands of receive memory pools, the shared queues of RC, UC, UD and DC.

use prm_layouts::ifc::{CreateRmpIn, ModifyRmpIn, QueryRmpOut};
use prm_layouts::values::WqType;
use prm_layouts::wqe::UNIT;

use super::{SharedReceiveQueues, Srq, SrqContext};
use crate::description::Description;
use crate::device::Bus;
use crate::device::command::Command;
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::memory::QueueMemory;
use crate::device::queues::receive_ring::{Order, ReceiveRing};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_READY = 0x0801, BAD_PARAM, "a shared receive queue must be created in state 1 (ready)";
    WQ_TYPE = 0x0802, BAD_PARAM, "a shared receive queue must be a linked list or cyclic, without signatures";
    SIZE = 0x0803, BAD_PARAM, "the shared receive queue is larger than log_max_srq_sz allows";
    STRIDE = 0x0804, BAD_PARAM, "log_wq_stride is the plain logarithm of a header and data segments, max_wqe_sz_rq at most";
    STATE = 0x0805, BAD_RES_STATE, "rmp_state is not the queue's state, or the new state cannot follow it";
    LIMIT = 0x0806, BAD_PARAM, "the limit (lwm) exceeds the queue's size";
    BASIC_CYCLIC = 0x0807, BAD_PARAM, "WQEs without a header need the capability basic_cyclic_rcv_wqe";
}

const READY: u8 = 1;
const ERROR: u8 = 3;

impl SharedReceiveQueues {
    pub(crate) fn create_rmp(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        adapter: &Description,
    ) -> Outcome {
        let context = command.input::<CreateRmpIn>()?.ctx();
        let wq = context.wq();
        require(context.state() == READY, NOT_READY)?;
        let order = match wq.wq_type() {
            _ if wq.wq_signature() => return Err(WQ_TYPE),
            WqType::LINKED_LIST => Order::Linked,
            WqType::CYCLIC if context.basic_cyclic_rcv_wqe() => {
                require(adapter.general.basic_cyclic_rcv_wqe(), BASIC_CYCLIC).map(|()| Order::Cyclic)?
            }
            WqType::CYCLIC => Order::CyclicWithHeader,
            _ => return Err(WQ_TYPE),
        };
        let (log_size, log_stride) = (wq.log_wq_sz(), wq.log_wq_stride());
        require(log_size <= adapter.general.log_max_srq_sz(), SIZE)?;
        let smallest = if order == Order::Cyclic { UNIT } else { 2 * UNIT };
        require((smallest..=adapter.general.max_wqe_sz_rq().into()).contains(&(1 << log_stride)), STRIDE)?;
        let queue =
            QueueMemory::of_wq(memory, wq, command.tail::<CreateRmpIn>(), 1 << (log_size + log_stride))?;
        let number = objects.create(Kind::Rmp, command.uid, &queue.uses)?;
        let scope = Scope { pd: wq.pd(), queue: number };
        let ring = ReceiveRing::new(queue.ring, queue.record, log_size, log_stride, order, scope);
        let context = SrqContext::Rmp(Box::new(*context));
        self.queues.insert(number, Srq { context, ring, failed: false, limit: wq.lwm() });
        command.reply_number(number)
    }

    pub(crate) fn modify_rmp(&mut self, command: &mut Command, objects: &Objects) -> Outcome {
        let input = command.input::<ModifyRmpIn>()?;
        let srq = self.named(command, objects, Kind::Rmp)?;
        let (from, to) = (input.rmp_state(), input.ctx().state());
        require(!srq.failed && matches!((from, to), (READY, READY | ERROR)), STATE)?;
        if input.bitmask().lwm() {
            srq.set_limit(input.ctx().wq().lwm())?;
        }
        srq.failed = to == ERROR;
        Ok(())
    }

    pub(crate) fn query_rmp(&mut self, command: &mut Command, objects: &Objects, bus: &dyn Bus) -> Outcome {
        let srq = self.named(command, objects, Kind::Rmp)?;
        let SrqContext::Rmp(created) = &srq.context else { return Err(Kind::Rmp.missing()) };
        let context = command.output::<QueryRmpOut>()?.rmp_context_mut();
        *context = **created;
        let wq = context.set_state(if srq.failed { ERROR } else { READY })?.wq_mut();
        let posted = srq.ring.taken.wrapping_add(srq.ring.available(bus).unwrap_or(0));
        wq.set_lwm(srq.limit).set_hw_counter(srq.ring.taken.into()).set_sw_counter(posted.into());
        Ok(())
    }
}
