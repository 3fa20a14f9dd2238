//! The commands of completion queues.

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::ifc::{CmdHcaCap, Cqc, CreateCqIn, ModifyCqIn, QueryCqOut};
use prm_layouts::values::{CqeOpcode, CqeSize};

use super::{CompletionQueues, Cq, OK, compression, slot_size};
use crate::device::Bus;
use crate::device::command::{BAD_OP_MOD, Command};
use crate::device::memory::Memory;
use crate::device::objects::{Kind, Objects};
use crate::device::queues::eq::COUNTER;
use crate::device::queues::memory::{QueueMemory, RingSource};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SIZE = 0x0a01, BAD_PARAM, "the completion queue is larger than log_max_cq_sz allows";
    ENTRY_SIZE = 0x0a02, BAD_PARAM, "cqe_sz must be 0 (64 bytes) or 1 (128 bytes)";
    READ_ONLY = 0x0a03, BAD_PARAM, "a completion ring needs a UMEM registered with LOCAL_WRITE";
    FEATURE = 0x0a04, BAD_PARAM, "accelerator completion queues are not modelled, and oi needs the capability cq_oi";
    FIELD = 0x0a05, BAD_PARAM, "only a completion queue's moderation and oi can be modified";
    TOO_SMALL = 0x0a06, BAD_SIZE_OUTS_CQES, "the new ring cannot hold the completions that are still unread";
    RESIZE_UMEM = 0x0a07, BAD_PARAM, "resizing into a UMEM is not modelled";
    BROKEN = 0x0a08, BAD_RES_STATE, "the completion queue has overrun, or its ring cannot be written";
    NOT_OFFERED = 0x0a0a, BAD_PARAM, "resizing needs the capability cq_resize, and moderation cq_moderation";
    COMPRESSION = 0x0a09, BAD_PARAM, "compression needs 64-byte CQEs that are not collapsed, and a layout and mini-CQE format that are advertised";
}

// MODIFY_CQ's `op_mod`, and the bits of its `modify_field_select`, as in Linux's cq.h.
const MODIFY: u16 = 0;
const RESIZE: u16 = 1;
const PERIOD: u32 = 1 << 0;
const COUNT: u32 = 1 << 1;
const IGNORE_OVERRUN: u32 = 1 << 2;

fn ring_size(context: &Cqc, general: &CmdHcaCap) -> Outcome<usize> {
    require(context.log_cq_size() <= general.log_max_cq_sz(), SIZE)?;
    require(matches!(context.cqe_sz(), CqeSize::B64 | CqeSize::B128), ENTRY_SIZE)?;
    Ok(slot_size(context) << context.log_cq_size())
}

impl CompletionQueues {
    pub(crate) fn create(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        bus: &dyn Bus,
    ) -> Outcome {
        let input = command.input::<CreateCqIn>()?;
        let mut context = *input.cq_context();
        require(!context.apu_cq() && (!context.oi() || self.adapter.general.cq_oi()), FEATURE)?;
        let can_compress = !context.cc() && compression::is_supported(&context, &self.adapter.general);
        require(!context.cqe_comp_en() || can_compress, COMPRESSION)?;
        let source = RingSource {
            umem: input.cq_umem_valid().then(|| (input.cq_umem_id(), input.cq_umem_offset())),
            pages: command.tail::<CreateCqIn>(),
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
        };
        let record_umem = context.dbr_umem_valid().then(|| context.dbr_umem_id());
        let mut queue = QueueMemory::new(
            memory,
            source,
            ring_size(&context, &self.adapter.general)?,
            record_umem,
            context.dbr_addr(),
        )?;
        require(queue.ring.writable, READ_ONLY)?;
        queue
            .uses
            .extend([(Kind::Uar, context.uar_page().get()), (Kind::Eq, context.c_eqn_or_apu_element())]);
        context.set_status(OK)?;
        let number = objects.create(Kind::Cq, command.uid, &queue.uses)?;
        let cq = Cq {
            context,
            ring: queue.ring,
            record: queue.record,
            produced: 0,
            consumed: 0,
            solicited: None,
            armed: None,
            last_event_sequence: None,
            held: Vec::new(),
            compressed: 0,
            counted_for: Default::default(),
            last_request: queue.record.read(bus, record::CQ_ARM).unwrap_or(0),
        };
        self.queues.insert(number, cq);
        command.reply_number(number)
    }

    pub(crate) fn modify(
        &mut self,
        command: &mut Command,
        objects: &Objects,
        memory: &Memory,
        bus: &dyn Bus,
    ) -> Outcome {
        let input = command.input::<ModifyCqIn>()?;
        let number = command.named_object(objects, Kind::Cq)?;
        let wanted = input.cq_context();
        if command.op_mod == RESIZE {
            require(self.adapter.general.cq_resize(), NOT_OFFERED)?;
            require(!input.cq_umem_valid(), RESIZE_UMEM)?;
            return self.resize(memory, bus, number, wanted, command.tail::<ModifyCqIn>());
        }
        require(command.op_mod == MODIFY, BAD_OP_MOD)?;
        let fields =
            input.modify_field_select_resize_field_select().modify_field_select().modify_field_select();
        require(fields & !(PERIOD | COUNT | IGNORE_OVERRUN) == 0, FIELD)?;
        require(fields & IGNORE_OVERRUN == 0 || self.adapter.general.cq_oi(), FEATURE)?;
        require(fields & (PERIOD | COUNT) == 0 || self.adapter.general.cq_moderation(), NOT_OFFERED)?;
        // Moderation only bounds how long an event may be held back, and we hold none back.
        let context = &mut self.queues.get_mut(number).ok_or(Kind::Cq.missing())?.context;
        if fields & PERIOD != 0 {
            context.set_cq_period(wanted.cq_period())?;
        }
        if fields & COUNT != 0 {
            context.set_cq_max_count(wanted.cq_max_count());
        }
        if fields & IGNORE_OVERRUN != 0 {
            context.set_oi(wanted.oi());
        }
        Ok(())
    }

    /// Ends the old ring with a marker. The driver moves the unread entries over.
    fn resize(&mut self, memory: &Memory, bus: &dyn Bus, number: u32, wanted: &Cqc, pages: &[u8]) -> Outcome {
        let source = RingSource {
            umem: None,
            pages,
            log_page_size: wanted.log_page_size(),
            page_offset: wanted.page_offset(),
        };
        let ring = source.region(memory, ring_size(wanted, &self.adapter.general)?)?;
        let cq = self.queues.get_mut(number).filter(|cq| cq.context.status() == OK).ok_or(BROKEN)?;
        cq.consumed = cq.record.read(bus, record::CQ_CONSUMED).map_err(|_| BROKEN)?;
        require(cq.occupied() < 1 << wanted.log_cq_size(), TOO_SMALL)?;
        let mut marker = Cqe::default();
        marker.set_op_own(OpOwn::new().with_opcode(CqeOpcode::RESIZE_CQ));
        cq.store(bus, marker, &[]).map_err(|_| BROKEN)?;
        cq.context.set_log_cq_size(wanted.log_cq_size())?.set_cqe_sz(wanted.cqe_sz())?;
        cq.ring = ring;
        Ok(())
    }

    pub(crate) fn query(&self, command: &mut Command, objects: &Objects, bus: &dyn Bus) -> Outcome {
        let cq = self.queues.get(command.named_object(objects, Kind::Cq)?).ok_or(Kind::Cq.missing())?;
        let context = command.output::<QueryCqOut>()?.cq_context_mut();
        *context = cq.context;
        let consumed = cq.record.read(bus, record::CQ_CONSUMED).unwrap_or(cq.consumed);
        context.set_producer_counter(cq.produced & COUNTER)?.set_consumer_counter(consumed & COUNTER)?;
        Ok(())
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let number = command.destroy_object(objects, Kind::Cq)?;
        // Whether any are compressed depends on timing, and a driver's user cannot see it.
        if let Some(cq) = self.queues.take(number).filter(|cq| cq.context.cqe_comp_en()) {
            tracing::debug!(target: "devx_emulator::compression", "completion queue {number:#x} compressed {} completions", cq.compressed);
        }
        Ok(())
    }
}
