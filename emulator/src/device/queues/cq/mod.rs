//! Completion queues: the writing of entries, overrun, and arming.

pub(crate) mod commands;
mod compression;

use std::sync::Arc;

pub(crate) use compression::MAX_COMPRESSED;
use prm_layouts::Layout;
use prm_layouts::cqe::{Cqe, ErrorCqe, OpOwn};
use prm_layouts::doorbell::{ArmRequest, CqDoorbell, record};
use prm_layouts::eqe::Eqe;
use prm_layouts::ids::{Cqn, Pdn};
use prm_layouts::ifc::Cqc;
use prm_layouts::values::{CqErrorSyndrome, CqeFormat, CqeOpcode, CqeSize, EventType};
use zerocopy::IntoBytes;

use super::eq::{COUNTER, EventQueues};
use super::memory::DoorbellRecord;
use crate::description::Description;
use crate::device::fault::Fault;
use crate::device::memory::region::Region;
use crate::device::platform::Platform;
use crate::device::table::Table;
use crate::device::{Bus, BusError, injected};
use crate::injection::Injector;
use crate::syndrome::require;

// The context's `status`.
const OK: u8 = 0;
const OVERFLOW: u8 = 0x9;
const WRITE_FAILED: u8 = 0xa;

#[derive(Debug)]
pub(in crate::device) struct CompletionQueues {
    queues: Table<Cq>,
    /// The queues that have failed, and whose work queues have yet to fail with them.
    failed: Vec<Cqn>,
    /// The queues that hold completions back, to compress them.
    compressing: Vec<Cqn>,
    adapter: Arc<Description>,
    injector: Arc<Injector>,
}

#[derive(Debug)]
struct Cq {
    context: Cqc,
    ring: Region,
    record: DoorbellRecord,
    produced: u32,
    /// The record's count when it was last read.
    consumed: u32,
    /// What `produced` was after the last solicited or failed completion.
    solicited: Option<u32>,
    armed: Option<ArmRequest>,
    /// The sequence number of the request that raised the last event. It does not arm the queue again.
    last_event_sequence: Option<u8>,
    /// The record's arm word when it was last read.
    last_request: u32,
    /// Completions that wait to be compressed.
    held: Vec<Cqe>,
    /// How many completions it has written as mini-CQEs.
    compressed: usize,
    /// The protection domain of its latest completions, for which the bytes are counted.
    counted_for: Pdn,
}

fn slot_size(context: &Cqc) -> usize {
    if context.cqe_sz() == CqeSize::B128 { 2 * Cqe::SIZE } else { Cqe::SIZE }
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
    /// A collapsed queue has every entry in its first slot.
    fn next_slot(&self) -> usize {
        if self.context.cc() { 0 } else { self.produced as usize % (1 << self.context.log_cq_size()) }
    }

    fn unread_since(&self, consumed: u32) -> u32 {
        self.produced.wrapping_sub(consumed) & COUNTER
    }

    /// How many entries the count in the doorbell record leaves unread.
    ///
    /// DPDK counts a send queue's completions in 16 bits (`mlx5_txq_data.cq_ci`) and runs for ever on adapters, so
    /// they cannot be comparing the upper bits of a ring that does not need them.
    fn occupied(&self) -> u32 {
        let needed = (2 << self.context.log_cq_size()) - 1;
        self.unread_since(self.consumed) & u32::from(u16::MAX).max(needed)
    }

    fn count_bytes(&self, platform: &Platform, bytes: usize) {
        platform.bus_counters.count(self.counted_for, |counts| counts.cqe_bytes += bytes as u64);
    }

    /// Writes the next slot, and counts it. Of 128 bytes, the first half is written only if it holds data.
    fn write(&mut self, platform: &Platform, cqe: Cqe, data: &[u8]) -> Result<(), CqErrorSyndrome> {
        self.store(&*platform.bus, cqe, data)?;
        self.count_bytes(platform, if data.len() > Cqe::INLINE_BYTES { 2 * Cqe::SIZE } else { Cqe::SIZE });
        Ok(())
    }

    fn store(&mut self, bus: &dyn Bus, mut cqe: Cqe, data: &[u8]) -> Result<(), CqErrorSyndrome> {
        let size = 1 << self.context.log_cq_size();
        let unreachable = |BusError| CqErrorSyndrome::ACCESS_VIOLATION;
        if !self.context.oi() && self.occupied() >= size {
            self.consumed = self.record.read(bus, record::CQ_CONSUMED).map_err(unreachable)?;
            require(self.occupied() < size, CqErrorSyndrome::OVERRUN)?;
        }
        let slot_size = slot_size(&self.context);
        let slot = self.next_slot() * slot_size;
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
            cqe.set_signature(self.iteration_at(self.produced));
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

impl CompletionQueues {
    pub(crate) fn new(adapter: Arc<Description>, injector: Arc<Injector>) -> Self {
        Self { queues: Table::default(), failed: Vec::new(), compressing: Vec::new(), adapter, injector }
    }

    pub(crate) fn has_128_byte_entries(&self, cqn: Cqn) -> bool {
        self.queues.get(cqn.get()).is_some_and(|cq| cq.context.cqe_sz() == CqeSize::B128)
    }

    /// Whether a queue has written the entry with this index, of which 24 bits count. `None` if there is no such queue.
    pub(crate) fn has_written(&self, cqn: Cqn, index: u32) -> Option<bool> {
        self.queues.get(cqn.get()).map(|cq| cq.unread_since(index.wrapping_add(1)) <= COUNTER / 2)
    }

    /// Gives each queue that has failed, once.
    pub(crate) fn pop_failed(&mut self) -> Option<Cqn> {
        self.failed.pop()
    }

    /// How many bytes of payload an entry of this queue can carry.
    pub(crate) fn inline_room(&self, cqn: Cqn) -> usize {
        self.queues.get(cqn.get()).map_or(0, |cq| slot_size(&cq.context) / 2)
    }

    /// Adds a completion. Its owner bit and timestamp are filled in here.
    ///
    /// `data` is scattered to the entry, and fits [`inline_room`](Self::inline_room).
    pub(crate) fn complete(
        &mut self,
        platform: &mut Platform,
        eqs: &mut EventQueues,
        (pd, cqn): (Pdn, Cqn),
        mut cqe: Cqe,
        data: &[u8],
    ) {
        self.flush_held(platform, eqs, cqn);
        let failed = cqe.as_error().is_some() || cqe.as_signature_error().is_some();
        if !failed {
            cqe.set_timestamp(platform.timestamp());
        }
        let solicited = failed || cqe.solicited();
        let Some(cqe) = injected::completion(&self.injector, cqe) else { return };
        match cqe.as_signature_error() {
            Some(cqe) => tracing::trace!(target: "devx_emulator::cqe", %cqn, ?cqe),
            None => tracing::trace!(target: "devx_emulator::cqe", %cqn, ?cqe),
        }
        let Some(cq) = self.queues.get_mut(cqn.get()).filter(|cq| cq.context.status() == OK) else { return };
        cq.counted_for = pd;
        if let Err(syndrome) = cq.write(platform, cqe, &injected::payload(&self.injector, data)) {
            return self.fail(platform, eqs, cqn, syndrome);
        }
        if solicited {
            cq.solicited = Some(cq.produced);
        }
        if cq.armed.is_some_and(|request| solicited || !request.solicited_only()) {
            self.raise_completion_event(platform, eqs, cqn);
        }
    }

    fn fail(&mut self, platform: &mut Platform, eqs: &mut EventQueues, cqn: Cqn, syndrome: CqErrorSyndrome) {
        let (status, reason) = match syndrome {
            CqErrorSyndrome::OVERRUN => (OVERFLOW, "a completion, as its queue has overrun"),
            _ => (WRITE_FAILED, "a completion, as its queue's memory cannot be reached"),
        };
        platform.history.note_drop(cqn.get(), reason);
        if self.queues.get_mut(cqn.get()).is_some_and(|cq| cq.context.set_status(status).is_ok()) {
            let mut event = Eqe::default();
            event
                .set_event_type(EventType::CQ_ERROR)
                .event_data_mut()
                .cq_error_mut()
                .set_cqn(cqn)
                .set_syndrome(syndrome);
            eqs.post(&mut *platform.bus, event);
            self.failed.push(cqn);
        }
    }

    fn raise_completion_event(&mut self, platform: &mut Platform, eqs: &mut EventQueues, cqn: Cqn) {
        let Some(cq) = self.queues.get_mut(cqn.get()) else { return };
        cq.last_event_sequence = cq.armed.take().map(|request| request.sequence());
        let eqn = cq.context.c_eqn_or_apu_element();
        let mut event = Eqe::default();
        event.set_event_type(EventType::COMP).event_data_mut().comp_event_mut().set_cq_number(cqn);
        eqs.post_to(&mut *platform.bus, eqn, event);
    }

    pub(crate) fn doorbell(
        &mut self,
        platform: &mut Platform,
        eqs: &mut EventQueues,
        page: u32,
        doorbell: CqDoorbell,
    ) {
        let (cqn, mut request) = (doorbell.cqn(), doorbell.request());
        let Some(cq) = self.queues.get_mut(cqn.get()).filter(|cq| cq.context.uar_page().get() == page) else {
            return platform
                .history
                .note_drop(cqn.get(), "a doorbell for a completion queue that is not on that UAR page");
        };
        if cq.last_event_sequence == Some(request.sequence()) {
            return;
        }
        // Arming for solicited completions does not undo an earlier arming for all.
        if cq.armed.is_some_and(|earlier| !earlier.solicited_only()) {
            request.set_solicited_only(false);
        }
        cq.armed = Some(request);
        if cq.satisfies(request) {
            self.raise_completion_event(platform, eqs, cqn);
        }
    }

    /// Arms a queue from its record, in case its doorbell was overwritten before anyone saw it.
    ///
    /// A first request can be all zeros, like a new record, and is then known only by its doorbell. A driver
    /// that shares a UAR page starts the record at another value, as Linux does.
    pub(crate) fn recover_doorbell(
        &mut self,
        platform: &mut Platform,
        eqs: &mut EventQueues,
        page: u32,
        number: u32,
    ) {
        let (Some(cq), Ok(cqn)) = (self.queues.get_mut(number), Cqn::new(number)) else { return };
        if let Ok(word) = cq.record.read(&*platform.bus, record::CQ_ARM)
            && std::mem::replace(&mut cq.last_request, word) != word
        {
            let doorbell = CqDoorbell::new().with_cqn(cqn).with_request(ArmRequest::from_bits(word));
            self.doorbell(platform, eqs, page, doorbell);
        }
    }
}
