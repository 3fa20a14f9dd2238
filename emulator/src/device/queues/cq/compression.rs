//! Compression of receive completions, in the basic and the enhanced layout.
//!
//! Similar completions that arise in one turn of the adapter are held until the turn ends, and written together.

use prm_layouts::Layout;
use prm_layouts::cqe::{Cqe, MiniCqe, OpOwn};
use prm_layouts::doorbell::record;
use prm_layouts::ids::{Cqn, Pdn};
use prm_layouts::ifc::{CmdHcaCap, Cqc};
use prm_layouts::striding::StridingCount;
use prm_layouts::values::{CompressionLayout, CqErrorSyndrome, CqeFormat, CqeOpcode, CqeSize, MiniCqeFormat};
use zerocopy::IntoBytes;

use super::{CompletionQueues, Cq, OK};
use crate::device::BusError;
use crate::device::injected;
use crate::device::platform::Platform;
use crate::device::queues::eq::EventQueues;

pub(crate) const MAX_COMPRESSED: usize = 64;

/// Whether the adapter can compress as a new queue's context asks.
pub(super) fn is_supported(context: &Cqc, general: &CmdHcaCap) -> bool {
    let layouts = if general.enhanced_cqe_compression() {
        CompressionLayout::ENHANCED
    } else {
        CompressionLayout::BASIC
    };
    general.cqe_compression()
        && context.cqe_sz() == CqeSize::B64
        && (context.mini_cqe_res_format() <= MiniCqeFormat::CHECKSUM || general.mini_cqe_resp_stride_index())
        && context.cqe_compression_layout() <= layouts
        && context.mini_cqe_res_format() != MiniCqeFormat::FLOW_TAG_STRIDE
        && context.mini_cqe_res_format_ext() == 0
}

/// A completion without what a mini-CQE carries, implies or loses.
fn common_part(mut cqe: Cqe) -> Cqe {
    *cqe.set_byte_cnt(0).set_wqe_counter(0).set_rss_hash_result(0).set_check_sum(0).set_timestamp(0)
}

/// The `wqe_counter` that software assumes for the completion after `cqe`.
fn next_counter(cqe: &Cqe) -> u16 {
    cqe.wqe_counter().wrapping_add(StridingCount::from_bits(cqe.byte_cnt()).strides().max(1))
}

impl Cq {
    pub(super) fn is_enhanced(&self) -> bool {
        self.context.cqe_comp_en() && self.context.cqe_compression_layout() == CompressionLayout::ENHANCED
    }

    /// The count of passes over the ring at `position`, by which the enhanced layout shows ownership.
    pub(super) fn iteration_at(&self, position: u32) -> u8 {
        (position >> self.context.log_cq_size()) as u8
    }

    /// How many completions may be held. DPDK's vector code reads a block as one array (`rxq_cq_decompress_v`), so
    /// adapters cannot be letting one cross the ring's end.
    fn longest_block(&self, general: &CmdHcaCap) -> usize {
        usize::from(general.cqe_compression_max_num())
            .clamp(1, (1 << self.context.log_cq_size()) - self.next_slot())
    }

    fn minis(&self, completions: &[Cqe]) -> Cqe {
        let mut slot = Cqe::default();
        for (place, cqe) in slot.as_mut_bytes().chunks_mut(MiniCqe::SIZE).zip(completions) {
            let mut mini = MiniCqe::default();
            match self.context.mini_cqe_res_format() {
                MiniCqeFormat::HASH => mini.set_rx_hash_result(cqe.rss_hash_result()),
                MiniCqeFormat::CHECKSUM => mini.set_checksum(cqe.check_sum()),
                _ => mini.set_checksum(cqe.check_sum()).set_stridx(cqe.wqe_counter()),
            };
            place.copy_from_slice(mini.set_byte_cnt(cqe.byte_cnt()).as_bytes());
        }
        slot
    }

    /// Writes the slot that lies `ahead` of the next one. Software does not look there yet.
    fn write_ahead(&self, platform: &Platform, ahead: usize, slot: &Cqe) -> Result<(), BusError> {
        self.count_bytes(platform, Cqe::SIZE);
        self.ring.write(&*platform.bus, (self.next_slot() + ahead) * Cqe::SIZE, slot.as_bytes())
    }

    /// Writes `head`, which software sees first, and passes over the rest of the `span` slots that it stands for.
    fn write_block(&mut self, platform: &Platform, head: Cqe, span: usize) -> Result<(), CqErrorSyndrome> {
        self.write(platform, head, &[])?;
        self.produced = self.produced.wrapping_add(span as u32 - 1);
        self.compressed += span;
        Ok(())
    }

    fn write_held(&mut self, platform: &Platform, held: &[Cqe]) -> Result<(), CqErrorSyndrome> {
        let unreachable = |BusError| CqErrorSyndrome::ACCESS_VIOLATION;
        self.consumed = self.record.read(&*platform.bus, record::CQ_CONSUMED).map_err(unreachable)?;
        let fits = self.occupied() as usize + held.len() <= 1 << self.context.log_cq_size();
        match held {
            [title, rest @ ..] if fits && self.is_enhanced() => {
                self.write(platform, *title, &[])?;
                rest.chunks(MiniCqe::PER_ENHANCED_SLOT).try_for_each(|group| {
                    let mut slot = self.minis(group);
                    let count = CqeOpcode(group.len() as u8 - 1);
                    slot.set_op_own(OpOwn::new().with_opcode(count).with_format(CqeFormat::COMPRESSED));
                    self.write_block(platform, slot, group.len())
                })
            }
            &[mut title, _, ..] if fits => {
                for (number, group) in held.chunks(MiniCqe::PER_SLOT).enumerate() {
                    let ahead = (number * MiniCqe::PER_SLOT).max(1);
                    self.write_ahead(platform, ahead, &self.minis(group)).map_err(unreachable)?;
                }
                let op_own = title.op_own().with_format(CqeFormat::COMPRESSED);
                title.set_byte_cnt(held.len() as u32).set_op_own(op_own);
                self.write_block(platform, title, held.len())
            }
            _ => held.iter().try_for_each(|&cqe| self.write(platform, cqe, &[])),
        }
    }
}

impl CompletionQueues {
    /// Adds the completion of a received frame, which the queue may compress with its neighbours.
    pub(crate) fn complete_compressibly(
        &mut self,
        platform: &mut Platform,
        eqs: &mut EventQueues,
        (pd, cqn): (Pdn, Cqn),
        cqe: Cqe,
    ) {
        if !self.queues.get(cqn.get()).is_some_and(|cq| cq.context.cqe_comp_en()) {
            return self.complete(platform, eqs, (pd, cqn), cqe, &[]);
        }
        let Some(mut cqe) = injected::completion(&self.injector, cqe) else { return };
        let Some(cq) = self.queues.get(cqn.get()) else { return };
        // Queues that share a CQ and a user index look alike, but their counters do not follow each other.
        let follows =
            |last: &Cqe| common_part(*last) == common_part(cqe) && cqe.wqe_counter() == next_counter(last);
        if cq.held.len() == cq.longest_block(&self.adapter.general) || !cq.held.last().is_none_or(follows) {
            self.flush_held(platform, eqs, cqn);
        }
        cqe.set_timestamp(platform.timestamp());
        tracing::trace!(target: "devx_emulator::cqe", %cqn, ?cqe);
        if let Some(cq) = self.queues.get_mut(cqn.get()) {
            if cq.held.is_empty() {
                self.compressing.push(cqn);
            }
            cq.counted_for = pd;
            cq.held.push(cqe);
        }
    }

    pub(super) fn flush_held(&mut self, platform: &mut Platform, eqs: &mut EventQueues, cqn: Cqn) {
        let Some(cq) = self.queues.get_mut(cqn.get()).filter(|cq| !cq.held.is_empty()) else { return };
        let held = std::mem::take(&mut cq.held);
        if cq.context.status() != OK {
            return;
        }
        match cq.write_held(platform, &held) {
            Err(syndrome) => self.fail(platform, eqs, cqn, syndrome),
            Ok(()) if cq.armed.is_some_and(|request| !request.solicited_only()) => {
                self.raise_completion_event(platform, eqs, cqn)
            }
            Ok(()) => {}
        }
    }

    /// Writes all completions that are held.
    pub(crate) fn flush_all_held(&mut self, platform: &mut Platform, eqs: &mut EventQueues) {
        while let Some(cqn) = self.compressing.pop() {
            self.flush_held(platform, eqs, cqn);
        }
    }
}
