//! Completion queues: their commands, the writing of entries, overrun, and arming.

mod compression;

pub(crate) use compression::MAX_COMPRESSED;
use prm_layouts::Layout;
use prm_layouts::cqe::{Cqe, ErrorCqe, OpOwn};
use prm_layouts::doorbell::{ArmRequest, CqDoorbell, record};
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::Cqn;
use prm_layouts::ifc::{Cqc, CreateCqIn, ModifyCqIn, QueryCqOut};
use prm_layouts::values::{CqErrorSyndrome, CqeFormat, CqeOpcode, CqeSize, EventType};
use zerocopy::IntoBytes;

use super::eq::COUNTER;
use super::memory::{QueueMemory, Record, RingSource};
use crate::device::command::{BAD_OP_MOD, Command};
use crate::device::fault::Fault;
use crate::device::injected;
use crate::device::memory::region::Region;
use crate::device::objects::Kind;
use crate::device::{Bus, BusError, Device, limits};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    SIZE = 0x0a01, BAD_PARAM, "the completion queue is larger than log_max_cq_sz allows";
    ENTRY_SIZE = 0x0a02, BAD_PARAM, "cqe_sz must be 0 (64 bytes) or 1 (128 bytes)";
    READ_ONLY = 0x0a03, BAD_PARAM, "a completion ring needs a UMEM registered with LOCAL_WRITE";
    FEATURE = 0x0a04, BAD_PARAM, "collapsed and accelerator completion queues are not modelled";
    FIELD = 0x0a05, BAD_PARAM, "only a completion queue's moderation and oi can be modified";
    TOO_SMALL = 0x0a06, BAD_SIZE_OUTS_CQES, "the new ring cannot hold the completions that are still unread";
    RESIZE_UMEM = 0x0a07, BAD_PARAM, "resizing into a UMEM is not modelled";
    BROKEN = 0x0a08, BAD_RES_STATE, "the completion queue has overrun, or its ring cannot be written";
    COMPRESSION = 0x0a09, BAD_PARAM, "compression needs 64-byte CQEs, and a layout and mini-CQE format that are advertised";
}

// MODIFY_CQ's `op_mod`, and the bits of its `modify_field_select`, as in Linux's cq.h.
const MODIFY: u16 = 0;
const RESIZE: u16 = 1;
const PERIOD: u32 = 1 << 0;
const COUNT: u32 = 1 << 1;
const IGNORE_OVERRUN: u32 = 1 << 2;

// The context's `status`.
const OVERFLOW: u8 = 0x9;
const WRITE_FAILED: u8 = 0xa;

#[derive(Debug)]
pub(crate) struct Cq {
    pub(crate) context: Cqc,
    ring: Region,
    record: Record,
    produced: u32,
    /// The record's count when it was last read.
    consumed: u32,
    /// What `produced` was after the last solicited or failed completion.
    solicited: Option<u32>,
    armed: Option<ArmRequest>,
    /// The sequence number of the request that raised the last event. It does not arm the queue again.
    spent: Option<u8>,
    /// The record's arm word when it was last read.
    last_request: u32,
    /// Completions that wait to be compressed.
    held: Vec<Cqe>,
}

fn slot_size(context: &Cqc) -> usize {
    if context.cqe_sz() == CqeSize::B128 { 2 * Cqe::SIZE } else { Cqe::SIZE }
}

fn ring_size(context: &Cqc) -> Outcome<usize> {
    require(context.log_cq_size() <= limits::LOG_MAX_CQ_SIZE, SIZE)?;
    require(matches!(context.cqe_sz(), CqeSize::B64 | CqeSize::B128), ENTRY_SIZE)?;
    Ok(slot_size(context) << context.log_cq_size())
}

/// Turns `cqe`, which names a queue and a WQE, into the report of their failure.
pub(crate) fn error_cqe(mut cqe: Cqe, opcode: CqeOpcode, fault: Fault) -> Cqe {
    cqe.set_op_own(OpOwn::new().with_opcode(opcode));
    let error: &mut ErrorCqe = zerocopy::transmute_mut!(&mut cqe);
    error.set_syndrome(fault.syndrome).set_vendor_syndrome(fault.vendor_syndrome());
    crate::reason::attach(error, fault.reason);
    cqe
}

impl Cq {
    fn unread_since(&self, consumed: u32) -> u32 {
        self.produced.wrapping_sub(consumed) & COUNTER
    }

    fn write(&mut self, bus: &dyn Bus, mut cqe: Cqe, data: &[u8]) -> Result<(), CqErrorSyndrome> {
        let size = 1 << self.context.log_cq_size();
        let unreachable = |BusError| CqErrorSyndrome::ACCESS_VIOLATION;
        if !self.context.oi() && self.unread_since(self.consumed) >= size {
            self.consumed = self.record.read(bus, record::CQ_CONSUMED).map_err(unreachable)?;
            require(self.unread_since(self.consumed) < size, CqErrorSyndrome::OVERRUN)?;
        }
        let slot_size = slot_size(&self.context);
        let slot = (self.produced % size) as usize * slot_size;
        let format = match data.len() {
            0 => cqe.cqe_format(),
            1..=Cqe::INLINE_BYTES => {
                cqe.as_mut_bytes()[..data.len()].copy_from_slice(data);
                CqeFormat::SCATTER_32
            }
            _ => {
                self.ring.write(bus, slot, data).map_err(unreachable)?;
                CqeFormat::SCATTER_64
            }
        };
        if self.is_enhanced() {
            cqe.set_signature(self.pass_at(self.produced));
        }
        cqe.set_op_own(cqe.op_own().with_format(format).with_owner(self.produced & size != 0));
        self.ring.publish(bus, slot + slot_size - Cqe::SIZE, cqe.as_bytes()).map_err(unreachable)?;
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    /// Whether the ring holds what `request` waits for.
    fn satisfies(&self, request: ArmRequest) -> bool {
        let unread = self.unread_since(request.consumer_index());
        if request.solicited_only() {
            self.solicited.is_some_and(|produced| self.unread_since(produced) < unread)
        } else {
            unread > 0
        }
    }
}

impl Device {
    pub(in crate::device) fn create_cq(&mut self, command: &mut Command) -> Outcome {
        let input = command.input::<CreateCqIn>()?;
        let mut context = *input.cq_context();
        require(!context.cc() && !context.apu_cq(), FEATURE)?;
        require(!context.cqe_comp_en() || compression::is_supported(&context, &self.config), COMPRESSION)?;
        let source = RingSource {
            umem: input.cq_umem_valid().then(|| (input.cq_umem_id(), input.cq_umem_offset())),
            pages: command.tail::<CreateCqIn>(),
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
        };
        let record_umem = context.dbr_umem_valid().then(|| context.dbr_umem_id());
        let mut memory =
            QueueMemory::new(&self.memory, source, ring_size(&context)?, record_umem, context.dbr_addr())?;
        require(memory.ring.writable, READ_ONLY)?;
        memory
            .uses
            .extend([(Kind::Uar, context.uar_page().get()), (Kind::Eq, context.c_eqn_or_apu_element())]);
        context.set_status(0)?;
        let number = self.objects.create(Kind::Cq, command.uid, &memory.uses)?;
        let cq = Cq {
            context,
            ring: memory.ring,
            record: memory.record,
            produced: 0,
            consumed: 0,
            solicited: None,
            armed: None,
            spent: None,
            held: Vec::new(),
            last_request: memory.record.read(&*self.platform.bus, record::CQ_ARM).unwrap_or(0),
        };
        self.cqs.insert(number, cq);
        command.reply_number(number)
    }

    pub(in crate::device) fn modify_cq(&mut self, command: &mut Command) -> Outcome {
        let input = command.input::<ModifyCqIn>()?;
        let number = command.named_object(&self.objects, Kind::Cq)?;
        let wanted = input.cq_context();
        if command.op_mod == RESIZE {
            require(!input.cq_umem_valid(), RESIZE_UMEM)?;
            return self.resize_cq(number, wanted, command.tail::<ModifyCqIn>());
        }
        require(command.op_mod == MODIFY, BAD_OP_MOD)?;
        let fields =
            input.modify_field_select_resize_field_select().modify_field_select().modify_field_select();
        require(fields & !(PERIOD | COUNT | IGNORE_OVERRUN) == 0, FIELD)?;
        // Moderation only bounds how long an event may be held back, and we hold none back.
        let context = &mut self.cqs.get_mut(number).ok_or(Kind::Cq.missing())?.context;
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
    fn resize_cq(&mut self, number: u32, wanted: &Cqc, pages: &[u8]) -> Outcome {
        let source = RingSource {
            umem: None,
            pages,
            log_page_size: wanted.log_page_size(),
            page_offset: wanted.page_offset(),
        };
        let ring = source.region(&self.memory, ring_size(wanted)?)?;
        let cq = self.cqs.get_mut(number).filter(|cq| cq.context.status() == 0).ok_or(BROKEN)?;
        let consumed = cq.record.read(&*self.platform.bus, record::CQ_CONSUMED).map_err(|_| BROKEN)?;
        require(cq.unread_since(consumed) < 1 << wanted.log_cq_size(), TOO_SMALL)?;
        let mut marker = Cqe::default();
        marker.set_op_own(OpOwn::new().with_opcode(CqeOpcode::RESIZE_CQ));
        cq.write(&*self.platform.bus, marker, &[]).map_err(|_| BROKEN)?;
        cq.context.set_log_cq_size(wanted.log_cq_size())?.set_cqe_sz(wanted.cqe_sz())?;
        cq.ring = ring;
        Ok(())
    }

    pub(in crate::device) fn query_cq(&mut self, command: &mut Command) -> Outcome {
        let cq = self.cqs.get(command.named_object(&self.objects, Kind::Cq)?).ok_or(Kind::Cq.missing())?;
        let context = command.output::<QueryCqOut>()?.cq_context_mut();
        *context = cq.context;
        let consumed = cq.record.read(&*self.platform.bus, record::CQ_CONSUMED).unwrap_or(cq.consumed);
        context.set_producer_counter(cq.produced & COUNTER)?.set_consumer_counter(consumed & COUNTER)?;
        Ok(())
    }

    pub(in crate::device) fn destroy_cq(&mut self, command: &mut Command) -> Outcome {
        let number = command.destroy_object(&mut self.objects, Kind::Cq)?;
        self.cqs.remove(number);
        Ok(())
    }

    /// How many bytes of payload an entry of this queue can carry.
    pub(crate) fn cq_inline_room(&self, cqn: Cqn) -> usize {
        self.cqs.get(cqn.get()).map_or(0, |cq| slot_size(&cq.context) / 2)
    }

    /// Adds a completion. Its owner bit and timestamp are filled in here.
    pub(crate) fn complete(&mut self, cqn: Cqn, cqe: Cqe) {
        self.complete_with_data(cqn, cqe, &[]);
    }

    /// `data` is scattered to the entry, and fits [`cq_inline_room`](Self::cq_inline_room).
    pub(crate) fn complete_with_data(&mut self, cqn: Cqn, mut cqe: Cqe, data: &[u8]) {
        self.release_held(cqn);
        let failed = cqe.as_error().is_some();
        if !failed {
            cqe.set_timestamp(self.platform.timestamp());
        }
        let solicited = failed || cqe.solicited();
        let Some(cqe) = injected::completion(&self.injector, cqe) else { return };
        tracing::trace!(target: "devx_emulator::cqe", %cqn, ?cqe);
        let Some(cq) = self.cqs.get_mut(cqn.get()).filter(|cq| cq.context.status() == 0) else { return };
        if let Err(syndrome) = cq.write(&*self.platform.bus, cqe, data) {
            return self.break_cq(cqn, syndrome);
        }
        if solicited {
            cq.solicited = Some(cq.produced);
        }
        if cq.armed.is_some_and(|request| solicited || !request.solicited_only()) {
            self.raise_completion_event(cqn);
        }
    }

    fn break_cq(&mut self, cqn: Cqn, syndrome: CqErrorSyndrome) {
        let (status, reason) = match syndrome {
            CqErrorSyndrome::OVERRUN => (OVERFLOW, "a completion, as its queue has overrun"),
            _ => (WRITE_FAILED, "a completion, as its queue's memory cannot be reached"),
        };
        self.platform.history.note_drop(cqn.get(), reason);
        if self.cqs.get_mut(cqn.get()).is_some_and(|cq| cq.context.set_status(status).is_ok()) {
            let mut event = Eqe::default();
            event
                .set_event_type(EventType::CQ_ERROR)
                .event_data_mut()
                .cq_error_mut()
                .set_cqn(cqn)
                .set_syndrome(syndrome);
            self.post_event(event);
            self.scratch.broken_cqs.push(cqn);
        }
    }

    fn raise_completion_event(&mut self, cqn: Cqn) {
        let Some(cq) = self.cqs.get_mut(cqn.get()) else { return };
        cq.spent = cq.armed.take().map(|request| request.sequence());
        let eqn = cq.context.c_eqn_or_apu_element();
        let mut event = Eqe::default();
        event.set_event_type(EventType::COMP).event_data_mut().comp_event_mut().set_cq_number(cqn);
        self.post_event_to(eqn, event);
    }

    pub(in crate::device) fn cq_doorbell(&mut self, page: u32, doorbell: CqDoorbell) {
        let (cqn, mut request) = (doorbell.cqn(), doorbell.request());
        let Some(cq) = self.cqs.get_mut(cqn.get()).filter(|cq| cq.context.uar_page().get() == page) else {
            return self
                .platform
                .history
                .note_drop(cqn.get(), "a doorbell for a completion queue that is not on that UAR page");
        };
        if cq.spent == Some(request.sequence()) {
            return;
        }
        // Asking for less does not take back a request for every completion.
        if cq.armed.is_some_and(|earlier| !earlier.solicited_only()) {
            request.set_solicited_only(false);
        }
        cq.armed = Some(request);
        if cq.satisfies(request) {
            self.raise_completion_event(cqn);
        }
    }

    /// Arms a queue from its record, in case its doorbell was overwritten before anyone saw it.
    ///
    /// A first request can be all zeros, like a new record, and is then known only by its doorbell. A driver
    /// that shares a UAR page starts the record at another value, as Linux does.
    pub(in crate::device) fn recover_cq_doorbell(&mut self, page: u32, number: u32) {
        let (Some(cq), Ok(cqn)) = (self.cqs.get_mut(number), Cqn::new(number)) else { return };
        if let Ok(word) = cq.record.read(&*self.platform.bus, record::CQ_ARM)
            && std::mem::replace(&mut cq.last_request, word) != word
        {
            self.cq_doorbell(page, CqDoorbell::new().with_cqn(cqn).with_request(ArmRequest::from_bits(word)));
        }
    }
}
