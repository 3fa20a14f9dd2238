//! The commands of XRC shared receive queues. Each request names one, which supplies the PD and the CQ.

use prm_layouts::ifc::{ArmXrcSrqIn, CreateXrcSrqIn, QueryXrcSrqOut, XrcSrqc};
use prm_layouts::wqe::UNIT;

use super::rmp::SIZE;
use super::{SharedReceiveQueues, Srq, SrqContext};
use crate::description::Description;
use crate::device::command::{BAD_OP_MOD, Command};
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::memory::{QueueMemory, RingSource};
use crate::device::queues::receive_ring::{Order, ReceiveRing};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SHAPE = 0x8701, BAD_PARAM, "an XRC SRQ's WQEs have from 32 bytes to max_wqe_sz_rq, and its pages at most 8 TiB";
    FEATURE = 0x8702, BAD_PARAM, "an XRC SRQ that is cyclic, has signatures or lies in a UMEM is not modelled";
    ABSENT = 0x8703, BAD_OP, "an XRC SRQ needs the capability xrc";
}

/// ARM_XRC_SRQ's one `op_mod`.
const ARM: u16 = 1;

impl SharedReceiveQueues {
    pub(crate) fn create_xrc(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        adapter: &Description,
    ) -> Outcome {
        require(adapter.general.xrc(), ABSENT)?;
        let input = cmd.input::<CreateXrcSrqIn>()?;
        let context = *input.xrc_srq_context_entry();
        let features = [
            input.xrc_srq_umem_valid(),
            context.dbr_umem_valid(),
            context.wq_signature(),
            context.cont_srq(),
            context.basic_cyclic_rcv_wqe(),
        ];
        require(!features.contains(&true), FEATURE)?;
        let (log_size, stride) = (context.log_xrc_srq_size(), UNIT << context.log_rq_stride());
        require((2 * UNIT..=adapter.general.max_wqe_sz_rq().into()).contains(&stride), SHAPE)?;
        require(log_size <= adapter.general.log_max_srq_sz(), SIZE)?;
        require(context.log_page_size() < u32::BITS as u8, SHAPE)?;
        let source = RingSource {
            umem: None,
            pages: cmd.tail::<CreateXrcSrqIn>(),
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
        };
        // The layout leaves out the two low bits of the record's address.
        let record =
            u64::from(context.db_record_addr_h()) << u32::BITS | u64::from(context.db_record_addr_l()) << 2;
        let queue = QueueMemory::new(memory, source, stride << log_size, None, record)?;
        let uses = [
            (Kind::Pd, context.pd().get()),
            (Kind::Cq, context.cqn().get()),
            (Kind::XrcDomain, context.xrcd()),
        ];
        let number = objects.create(Kind::XrcSrq, cmd.uid, &uses)?;
        let scope = Scope { pd: context.pd(), queue: number };
        let ring =
            ReceiveRing::new(queue.ring, queue.record, log_size, stride.ilog2() as u8, Order::Linked, scope);
        let limit = context.lwm();
        self.queues.insert(number, Srq { context: SrqContext::Xrc(context), ring, failed: false, limit });
        cmd.reply_number(number)
    }

    pub(crate) fn arm_xrc(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        require(cmd.op_mod == ARM, BAD_OP_MOD)?;
        self.named(cmd, objects, Kind::XrcSrq)?.set_limit(cmd.input::<ArmXrcSrqIn>()?.lwm())
    }

    pub(crate) fn query_xrc(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let srq = self.named(cmd, objects, Kind::XrcSrq)?;
        let SrqContext::Xrc(created) = srq.context else { return Err(Kind::XrcSrq.missing()) };
        let context = cmd.output::<QueryXrcSrqOut>()?.xrc_srq_context_entry_mut();
        *context = created;
        context.set_state(srq.failed.into())?.set_lwm(srq.limit);
        Ok(())
    }

    /// The context of a queue, if it is an XRC one.
    pub(in crate::device::transport) fn xrc_context(&self, number: u32) -> Option<&XrcSrqc> {
        match &self.queues.get(number)?.context {
            SrqContext::Xrc(context) => Some(context),
            SrqContext::Rmp(_) => None,
        }
    }
}
