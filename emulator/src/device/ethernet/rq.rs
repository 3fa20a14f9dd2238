//! Receive queues (RQ): their commands, and the storing of frames in their buffers.

use std::borrow::Cow;

use prm_layouts::FieldError;
use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{CmdHcaCap, CreateRqIn, ModifyRqIn, QueryRqOut, Rqc, Wq};
use prm_layouts::striding::StridingCount;
use prm_layouts::values::{CqeOpcode, EventType, WqState, WqType, modify_rq};
use prm_layouts::wqe::{InlineHeader, UNIT};
use zerocopy::FromBytes;

use super::caps::{LOG_STRIDE_BYTES, MIN_LOG_STRIDES, MIN_LOG_STRIDES_BASIC};
use super::headers::VLAN_TAG;
use super::wq::{
    FEATURE, FIELD, NOT_STRIDING, STRIDE, STRIDES, WQ_TYPE, allow_kernel_without_pd, check_transition,
    check_wq,
};
use crate::config::Config;
use crate::description::Description;
use crate::device::Bus;
use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::fault::Fault;
use crate::device::function::counters::Counters;
use crate::device::function::counters::sets::{QueueCounter, check_counter_set};
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::port::FCS_BYTES;
use crate::device::queues::cq::error_cqe;
use crate::device::queues::eq::QueueType;
use crate::device::queues::memory::QueueMemory;
use crate::device::queues::receive_ring::{Order, Receive, ReceiveRing};
use crate::device::table::Table;
use crate::device::wqe::{LIST_TOO_SHORT, SgList};
use crate::syndrome::{Outcome, require};

const CACHE_LINE: usize = 64;
/// The gap that puts an IP header on a 4-byte boundary.
const SHIFT: usize = 2;

#[derive(Debug, Default)]
pub(in crate::device) struct ReceiveQueues {
    queues: Table<Rq>,
}

#[derive(Debug)]
struct Rq {
    number: u32,
    context: Rqc,
    ring: ReceiveRing,
    /// The WQE that was taken last.
    wqe: Receive,
    /// On a striding queue, how many of its strides are still free.
    free_strides: usize,
}

fn receive_order(wq: &Wq, general: &CmdHcaCap) -> Outcome<Order> {
    let stride = 1 << wq.log_wq_stride();
    let order = match wq.wq_type() {
        WqType::CYCLIC => {
            return require((UNIT..=general.max_wqe_sz_rq().into()).contains(&stride), STRIDE)
                .map(|()| Order::Cyclic);
        }
        WqType::CYCLIC_STRIDING => Order::CyclicWithHeader,
        WqType::LINKED_LIST_STRIDING => Order::Linked,
        _ => return Err(WQ_TYPE),
    };
    require(stride == 2 * UNIT, STRIDE)?;
    require(
        LOG_STRIDE_BYTES.contains(&wq.log_stride_bytes()) && wq.log_strides() >= MIN_LOG_STRIDES,
        STRIDES,
    )?;
    let is_offered = general.ext_stride_num_range() || wq.log_strides() >= MIN_LOG_STRIDES_BASIC;
    require(general.striding_rq() && is_offered, NOT_STRIDING)?;
    Ok(order)
}

impl ReceiveQueues {
    pub(crate) fn create(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        config: &Config,
        adapter: &Description,
    ) -> Outcome {
        let context = *cmd.input::<CreateRqIn>()?.ctx();
        let wq = context.wq();
        check_wq(wq, context.state(), context.ts_format(), config, adapter)?;
        require(!context.scatter_fcs() || adapter.offloads.scatter_fcs(), FEATURE)?;
        require(context.mem_rq_type() == 0 && !context.hairpin() && !context.delay_drop_en(), FEATURE)?;
        let order = receive_order(wq, &adapter.general)?;

        let mut queue = QueueMemory::of_wq(
            memory,
            wq,
            cmd.tail::<CreateRqIn>(),
            1 << (wq.log_wq_sz() + wq.log_wq_stride()),
        )?;
        allow_kernel_without_pd(&mut queue.uses, cmd.uid);
        queue.uses.push((Kind::Cq, context.cqn().get()));
        check_counter_set(objects, context.counter_set_id())?;
        let number = objects.create(Kind::Rq, cmd.uid, &queue.uses)?;
        let scope = Scope { pd: wq.pd(), queue: number };
        let ring =
            ReceiveRing::new(queue.ring, queue.record, wq.log_wq_sz(), wq.log_wq_stride(), order, scope);
        self.queues.insert(number, Rq::new(number, context, ring));
        cmd.reply_number(number)
    }

    pub(super) fn modify(&mut self, cmd: &mut Command, data: &mut DataPath) -> Outcome {
        let (input, number) = (cmd.input::<ModifyRqIn>()?, cmd.named_object(data.objects(), Kind::Rq)?);
        let (new, select) = (input.ctx(), input.modify_bitmask());
        require(select & !(modify_rq::VSD | modify_rq::SCATTER_FCS | modify_rq::COUNTER_SET_ID) == 0, FIELD)?;
        require(select & modify_rq::SCATTER_FCS == 0 || data.adapter().offloads.scatter_fcs(), FEATURE)?;
        if select & modify_rq::COUNTER_SET_ID != 0 {
            require(data.adapter().general.modify_rq_counter_set_id(), FEATURE)?;
            check_counter_set(data.objects(), new.counter_set_id())?;
        }
        let rq = self.queues.get_mut(number).ok_or(Kind::Rq.missing())?;
        check_transition(rq.context.state(), input.rq_state(), new.state())?;
        if select & modify_rq::VSD != 0 {
            rq.context.set_vsd(new.vsd());
        }
        if select & modify_rq::SCATTER_FCS != 0 {
            rq.context.set_scatter_fcs(new.scatter_fcs());
        }
        if select & modify_rq::COUNTER_SET_ID != 0 {
            rq.context.set_counter_set_id(new.counter_set_id());
        }
        rq.context.set_state(new.state())?;
        match new.state() {
            WqState::RST => rq.reset(),
            WqState::ERR => rq.flush(data),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn query(&self, cmd: &mut Command, objects: &Objects, bus: &dyn Bus) -> Outcome {
        let rq = self.queues.get(cmd.named_object(objects, Kind::Rq)?).ok_or(Kind::Rq.missing())?;
        let context = cmd.output::<QueryRqOut>()?.rq_context_mut();
        *context = rq.context;
        let posted = rq.ring.taken.wrapping_add(rq.ring.available(bus).unwrap_or(0));
        context.wq_mut().set_hw_counter(rq.ring.taken.into()).set_sw_counter(posted.into());
        Ok(())
    }

    pub(crate) fn destroy(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::Rq).map(|number| self.queues.remove(number))
    }

    /// Whether a frame of `length` bytes on the wire would have to wait for a buffer of that queue.
    pub(super) fn lacks_buffer(&self, bus: &dyn Bus, number: u32, length: usize) -> bool {
        self.queues.get(number).is_some_and(|rq| rq.lacks_buffer(bus, length))
    }

    /// Stores a frame in a queue that is ready. `describe` gives its completion, without what depends on the buffer.
    pub(super) fn deliver(
        &mut self,
        data: &mut DataPath,
        counters: &mut Counters,
        number: u32,
        frame: &[u8],
        describe: impl FnOnce(&Rqc) -> Result<Cqe, FieldError>,
    ) {
        let Some(rq) = self.queues.get_mut(number).filter(|rq| rq.context.state() == WqState::RDY) else {
            return;
        };
        let Ok(cqe) = describe(&rq.context) else { return };
        let bytes = rq.contents(frame, cqe.vlan_stripped());
        if let Err(fault) = rq.fill_buffer(data, counters, &bytes, cqe) {
            data.note_fault(number, fault);
            rq.fail(data);
        }
    }

    pub(super) fn fail(&mut self, data: &mut DataPath, number: u32) {
        if let Some(rq) = self.queues.get_mut(number) {
            rq.fail(data);
        }
    }
}

impl Rq {
    fn new(number: u32, context: Rqc, ring: ReceiveRing) -> Self {
        Self { number, context, ring, wqe: Receive::default(), free_strides: 0 }
    }

    fn reset(&mut self) {
        self.ring.reset();
        self.free_strides = 0;
    }

    fn is_striding(&self) -> bool {
        self.context.wq().wq_type() != WqType::CYCLIC
    }

    fn shift(&self) -> usize {
        if self.is_striding() && self.context.wq().two_byte_shift_en() { SHIFT } else { 0 }
    }

    fn strides_for(&self, length: usize) -> usize {
        (self.shift() + length).div_ceil(1 << self.context.wq().log_stride_bytes())
    }

    fn lacks_buffer(&self, bus: &dyn Bus, length: usize) -> bool {
        let fits = self.is_striding() && self.strides_for(length + FCS_BYTES) <= self.free_strides;
        self.context.state() == WqState::RDY && !fits && self.ring.available(bus) == Ok(0)
    }

    /// The bytes that go into the buffer.
    fn contents<'a>(&self, frame: &'a [u8], strip: bool) -> Cow<'a, [u8]> {
        let mut bytes = Cow::Borrowed(frame);
        if strip {
            bytes.to_mut().drain(VLAN_TAG);
        }
        if self.context.scatter_fcs() {
            bytes.to_mut().extend(crc32fast::hash(frame).to_le_bytes());
        }
        bytes
    }

    fn error(&self, fault: Fault) -> Cqe {
        let mut cqe = Cqe::default();
        cqe.set_qpn(Qpn::new(self.number).unwrap_or_default()).set_wqe_counter(self.wqe.counter);
        // Both fields have 24 bits.
        let _ = cqe.set_srqn_uidx(self.context.user_index());
        error_cqe(cqe, CqeOpcode::RESP_ERR, fault)
    }

    /// Takes the queue's next WQE, and says whether there was one.
    fn next_buffer(&mut self, data: &mut DataPath, counters: &mut Counters) -> Result<bool, Fault> {
        let taken = data.take_receive(&mut self.ring, &mut self.wqe)?;
        // Here the bit that marks inline data in a send allows padding before the frame, which Linux asks for.
        for unit in self.wqe.list.chunks_mut(UNIT) {
            if let Ok((header, _)) = InlineHeader::mut_from_prefix(unit) {
                header.set_is_inline(false);
            }
        }
        if !taken {
            counters.sets.count(self.context.counter_set_id(), QueueCounter::OutOfBuffer);
        }
        Ok(taken)
    }

    /// A failure here is one that the queue does not survive.
    fn fill_buffer(
        &mut self,
        data: &mut DataPath,
        counters: &mut Counters,
        bytes: &[u8],
        mut cqe: Cqe,
    ) -> Result<(), Fault> {
        let (cqn, wq) = (self.context.cqn(), *self.context.wq());
        let (offset, room) = if self.is_striding() {
            let Some(first) = self.claim_strides(data, counters, bytes.len(), &mut cqe)? else {
                return Ok(());
            };
            ((first << wq.log_stride_bytes()) + self.shift(), bytes.len())
        } else if self.next_buffer(data, counters)? {
            cqe.set_wqe_counter(self.wqe.counter).set_byte_cnt(bytes.len() as u32);
            (0, SgList::new(&self.wqe.list).total()?)
        } else {
            return Ok(());
        };
        let padded =
            if wq.end_padding_mode() == 0 { 0 } else { bytes.len().next_multiple_of(CACHE_LINE).min(room) };
        let padding = &[0; CACHE_LINE][..padded.saturating_sub(bytes.len())];
        let written = data.scatter(self.wqe.scope, &self.wqe.list, offset, bytes);
        match written.and_then(|()| {
            data.scatter_padding(self.wqe.scope, &self.wqe.list, offset + bytes.len(), padding)
        }) {
            Ok(()) => data.complete_compressibly(self.wqe.scope, cqn, cqe),
            Err(fault) => {
                data.complete(self.wqe.scope, cqn, self.error(fault));
                if fault == LIST_TOO_SHORT {
                    counters.vnic.count_too_long_for_buffer();
                }
                // As DPDK knows of real adapters, a frame too long for its buffer costs only that buffer.
                if fault != LIST_TOO_SHORT || self.is_striding() {
                    return Err(fault);
                }
            }
        }
        Ok(())
    }

    /// Finds strides for a frame, says so in `cqe`, and returns the first. A frame never spans two WQEs.
    fn claim_strides(
        &mut self,
        data: &mut DataPath,
        counters: &mut Counters,
        length: usize,
        cqe: &mut Cqe,
    ) -> Result<Option<usize>, Fault> {
        let (needed, all) = (self.strides_for(length), 1 << self.context.wq().log_strides());
        if needed > all {
            counters.vnic.count_too_long_for_buffer();
            data.note_drop(self.number, "a frame that is longer than all the strides of a WQE");
            return Ok(None);
        }
        let claim = |rq: &mut Self, cqe: &mut Cqe, count: StridingCount| {
            let first = all - rq.free_strides;
            rq.free_strides -= usize::from(count.strides());
            let index = usize::from(rq.wqe.counter) % (1 << rq.context.wq().log_wq_sz());
            cqe.set_wqe_id(index as u16).set_wqe_counter(first as u16).set_byte_cnt(count.into_bits());
            first
        };
        if (1..needed).contains(&self.free_strides) {
            let filler = StridingCount::new().with_filler(true).with_strides(self.free_strides as u16);
            claim(self, cqe, filler);
            data.complete_compressibly(self.wqe.scope, self.context.cqn(), *cqe);
        }
        if self.free_strides == 0 {
            if !self.next_buffer(data, counters)? {
                return Ok(None);
            }
            self.free_strides = all;
        }
        Ok(Some(claim(self, cqe, StridingCount::new().with_strides(needed as u16).with_bytes(length as u16))))
    }

    /// Puts a working queue in error.
    fn fail(&mut self, data: &mut DataPath) {
        if self.context.state() == WqState::RDY && self.context.set_state(WqState::ERR).is_ok() {
            data.post_queue_event(EventType::WQ_CATAS_ERROR, QueueType::Receive, self.number);
            self.flush(data);
        }
    }

    /// Completes with an error each WQE that is posted and not used up.
    fn flush(&mut self, data: &mut DataPath) {
        let mut begun = std::mem::take(&mut self.free_strides) > 0;
        let posted = self.ring.available(data.bus()).unwrap_or(0);
        for _ in 0..posted + u16::from(begun) {
            let taken =
                std::mem::take(&mut begun) || data.take_receive(&mut self.ring, &mut self.wqe) == Ok(true);
            if taken && self.context.flush_in_error_en() {
                data.complete(self.wqe.scope, self.context.cqn(), self.error(Fault::FLUSHED));
            }
        }
    }
}
