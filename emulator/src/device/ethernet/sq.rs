//! Send queues (SQ): their commands, and the making of frames from WQEs.

use prm_layouts::Layout;
use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::{Pdn, Qpn};
use prm_layouts::ifc::{CreateSqIn, ModifySqIn, QuerySqOut, Sqc};
use prm_layouts::values::{CompletionMode, CqeOpcode, EventType, InlineMode, WqState, WqType, WqeOpcode};
use prm_layouts::wqe::{BLOCK, EthernetSegment, UNIT};

use super::caps::LOG_MAX_SEGMENTED;
use super::egress::Egress;
use super::interfaces::Interfaces;
use super::offload::{self, Checksums};
use super::wq::{
    FEATURE, FIELD, STRIDE, TIS_LIST, WQ_TYPE, allow_kernel_without_pd, check_transition, check_wq,
};
use crate::config::Config;
use crate::description::Description;
use crate::device::command::Command;
use crate::device::data_path::DataPath;
use crate::device::fault::Fault;
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{KERNEL_UID, Kind, Objects};
use crate::device::queues::cq::error_cqe;
use crate::device::queues::eq::QueueType;
use crate::device::queues::memory::QueueMemory;
use crate::device::queues::send_ring::{Doorbell, Producer, SendRing};
use crate::device::schedule::Schedule;
use crate::device::table::Table;
use crate::device::wqe::{Segments, SgList, Wqe};
use crate::syndrome::{Outcome, require};

const OPCODE: Fault =
    Fault::operation("an SQ takes SEND, TSO, multi-packet sends, NOP and, with reg_umr, UMR");
const NO_TIS: Fault = Fault::operation("an SQ without a TIS cannot send frames");
const VLAN_INSERTION: Fault = Fault::operation("VLAN insertion is not advertised (wqe_vlan_insert)");
const HEADER_OVERRUN: Fault = Fault::operation("inline_hdr_sz reaches past the WQE's ds");
const TOO_LITTLE_INLINE: Fault =
    Fault::operation("the adapter demands the first 18 bytes of each frame inline");
const MULTI_PACKET_HEADER: Fault = Fault::operation("a multi-packet send cannot have an inline header");
const EQUAL_FRAMES: Fault = Fault::operation(
    "a multi-packet send of the older form needs allow_multi_pkt_send_wqe, and data that are a multiple of its mss",
);
const NO_TSO: Fault = Fault::operation("TSO is not advertised (max_lso_cap)");
const LONG_TSO: Fault = Fault::length("a TSO is longer than max_lso_cap allows");
const NO_MULTI_PACKET: Fault = Fault::operation(
    "this form of multi-packet send is not advertised (multi_pkt_send_wqe, enhanced_multi_pkt_send_wqe)",
);
const NO_CHECKSUMS: Fault = Fault::operation("checksums are not advertised (csum_cap)");
const WQE_SIZE: Fault = Fault::operation("the WQE is larger than max_wqe_sz_sq");
const NOT_TCP: Fault =
    Fault::operation("a TSO needs an mss, and exactly the frame's headers up to TCP's inline");
const LENGTH: Fault = Fault::length("a frame is shorter than an Ethernet header, or longer than 256 KiB");

/// Makes a TSO the older form of multi-packet send, whose frames all have `mss` bytes: DPDK's `MLX5_OPC_MOD_MPW`.
const MULTI_PACKET_OPMOD: u8 = 1;
const WQES_PER_TURN: usize = 64;
/// Two addresses, a VLAN tag and a type.
const L2_INLINE: usize = 18;

#[derive(Debug, Default)]
pub(in crate::device) struct SendQueues {
    queues: Table<Sq>,
}

#[derive(Debug)]
struct Sq {
    number: u32,
    context: Sqc,
    ring: SendRing,
    /// The transport domain of its TIS.
    domain: Option<u32>,
    /// It is the kernel's.
    privileged: bool,
    /// Whether it is in the schedule's ready queue.
    scheduled: bool,
}

impl SendQueues {
    pub(crate) fn create(
        &mut self,
        cmd: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        interfaces: &Interfaces,
        config: &Config,
        adapter: &Description,
    ) -> Outcome {
        let context = *cmd.input::<CreateSqIn>()?.ctx();
        let wq = context.wq();
        check_wq(wq, context.state(), context.ts_format(), config, adapter)?;
        require(!context.reg_umr() || adapter.offloads.reg_umr_sq(), FEATURE)?;
        require(wq.wq_type() == WqType::CYCLIC, WQ_TYPE)?;
        require(1 << wq.log_wq_stride() == BLOCK, STRIDE)?;
        require(
            !context.hairpin() && !context.allow_swp() && context.packet_pacing_rate_limit_index() == 0,
            FEATURE,
        )?;
        require(context.min_wqe_inline_mode() <= InlineMode::L2, FEATURE)?;

        let mut queue = QueueMemory::of_wq(memory, wq, cmd.tail::<CreateSqIn>(), BLOCK << wq.log_wq_sz())?;
        allow_kernel_without_pd(&mut queue.uses, cmd.uid);
        queue.uses.extend([(Kind::Cq, context.cqn().get()), (Kind::Uar, wq.uar_page().get())]);
        let domain = match context.tis_lst_sz() {
            0 if cmd.uid == KERNEL_UID => None,
            1 => {
                queue.uses.push((Kind::Tis, context.tis_num_0()));
                Some(interfaces.domain_of(context.tis_num_0())?)
            }
            _ => return Err(TIS_LIST),
        };
        let number = objects.create(Kind::Sq, cmd.uid, &queue.uses)?;
        let privileged = cmd.uid == KERNEL_UID;
        let ring =
            SendRing::new(queue.ring, Producer::Record(queue.record), wq.log_wq_sz(), number, !privileged);
        self.queues.insert(number, Sq { number, context, ring, domain, privileged, scheduled: false });
        cmd.reply_number(number)
    }

    pub(super) fn modify(
        &mut self,
        cmd: &mut Command,
        data: &mut DataPath,
        schedule: &mut Schedule,
    ) -> Outcome {
        let (input, number) = (cmd.input::<ModifySqIn>()?, cmd.named_object(data.objects(), Kind::Sq)?);
        let sq = self.queues.get_mut(number).ok_or(Kind::Sq.missing())?;
        check_transition(sq.context.state(), input.sq_state(), input.ctx().state())?;
        require(input.modify_bitmask() == 0, FIELD)?;
        sq.context.set_state(input.ctx().state())?;
        match sq.context.state() {
            WqState::RST => sq.ring.reset(),
            WqState::ERR => sq.doorbell(data, schedule, Doorbell::default()),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn query(&self, cmd: &mut Command, objects: &Objects) -> Outcome {
        let sq = self.queues.get(cmd.named_object(objects, Kind::Sq)?).ok_or(Kind::Sq.missing())?;
        let context = cmd.output::<QuerySqOut>()?.sq_context_mut();
        *context = sq.context;
        context.wq_mut().set_hw_counter(sq.ring.next.into()).set_sw_counter(sq.ring.posted.into());
        Ok(())
    }

    pub(crate) fn destroy(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::Sq).map(|number| self.queues.remove(number))
    }

    /// The UAR page of its doorbells, and its protection domain.
    pub(crate) fn page_and_pd(&self, number: u32) -> Option<(u32, Pdn)> {
        self.queues.get(number).map(|sq| (sq.context.wq().uar_page().get(), sq.scope().pd))
    }

    pub(crate) fn ring(&mut self, number: u32) -> Option<&mut SendRing> {
        self.queues.get_mut(number).map(|sq| &mut sq.ring)
    }

    pub(super) fn doorbell(
        &mut self,
        data: &mut DataPath,
        schedule: &mut Schedule,
        number: u32,
        doorbell: Doorbell,
    ) {
        if let Some(sq) = self.queues.get_mut(number) {
            sq.doorbell(data, schedule, doorbell);
        }
    }

    /// Gives a send queue its turn, and says whether it took a WQE.
    pub(super) fn serve(&mut self, egress: &mut Egress, number: u32) -> bool {
        self.queues.get_mut(number).is_some_and(|sq| sq.serve(egress))
    }

    pub(super) fn fail(&mut self, data: &mut DataPath, number: u32) {
        if let Some(sq) = self.queues.get_mut(number) {
            sq.fail(data);
        }
    }
}

impl Sq {
    fn scope(&self) -> Scope {
        Scope { pd: self.context.wq().pd(), queue: self.number }
    }

    fn completion(&self, wqe: &Wqe) -> Cqe {
        let mut cqe = Cqe::default();
        cqe.set_qpn(Qpn::new(self.number).unwrap_or_default()).set_wqe_opcode(wqe.control.opcode());
        cqe.set_wqe_counter(self.ring.next).set_op_own(OpOwn::new().with_opcode(CqeOpcode::REQ));
        // Both fields have 24 bits.
        let _ = cqe.set_srqn_uidx(self.context.user_index());
        cqe
    }

    fn doorbell(&mut self, data: &mut DataPath, schedule: &mut Schedule, doorbell: Doorbell) {
        if self.context.state() == WqState::RST {
            return;
        }
        if let Err(fault) = data.ring(self.scope(), &mut self.ring, doorbell) {
            data.note_fault(self.number, fault);
            self.fail(data);
        } else if self.ring.has_work() && !std::mem::replace(&mut self.scheduled, true) {
            schedule.push_ready(self.number);
        }
    }

    /// Puts a working queue in error for a reason that no completion can report.
    fn fail(&mut self, data: &mut DataPath) {
        if self.context.state() == WqState::RDY && self.context.set_state(WqState::ERR).is_ok() {
            data.post_queue_event(EventType::WQ_CATAS_ERROR, QueueType::Send, self.number);
        }
    }

    fn serve(&mut self, egress: &mut Egress) -> bool {
        let mut wqe = Wqe::default();
        let first = self.ring.next;
        for _ in 0..WQES_PER_TURN {
            if !self.ring.has_work() || !egress.wire.has_room_for_frames() {
                break;
            }
            let fetched = self.ring.fetch(egress.data.bus(), self.ring.next, &mut wqe);
            let flushing = self.context.state() == WqState::ERR;
            let outcome = if flushing {
                Err(Fault::FLUSHED)
            } else {
                fetched.and_then(|()| self.execute_send(egress, &wqe))
            };
            let (cqn, cqe) = (self.context.cqn(), self.completion(&wqe));
            egress.data.report_signature_errors(self.scope(), cqn);
            match outcome {
                Ok(()) if wqe.control.completion_mode() >= CompletionMode::ALWAYS => {
                    egress.data.complete(self.scope(), cqn, cqe)
                }
                Ok(()) => {}
                Err(_) if flushing && !self.context.flush_in_error_en() => {}
                Err(fault) => {
                    if !flushing && self.context.set_state(WqState::ERR).is_ok() {
                        egress.data.note_fault(self.number, fault);
                    }
                    egress.data.complete(self.scope(), cqn, error_cqe(cqe, CqeOpcode::REQ_ERR, fault));
                }
            }
            self.ring.advance(&wqe);
            self.ring.forget_taken();
        }
        self.scheduled = self.ring.has_work();
        if self.scheduled {
            egress.schedule.push_ready(self.number);
        }
        self.ring.next != first
    }

    fn execute_send(&self, egress: &mut Egress, wqe: &Wqe) -> Result<(), Fault> {
        tracing::trace!(target: "devx_emulator::wqe", control = ?wqe.control);
        require(wqe.size() <= egress.data.adapter().general.max_wqe_sz_sq().into(), WQE_SIZE)?;
        let opcode = wqe.control.opcode();
        match opcode {
            WqeOpcode::NOP => return Ok(()),
            WqeOpcode::UMR if self.context.reg_umr() => {
                return egress.data.execute_umr(self.scope(), self.privileged, wqe);
            }
            WqeOpcode::SEND | WqeOpcode::TSO | WqeOpcode::ENHANCED_MPSW => {}
            _ => return Err(OPCODE),
        }
        let domain = self.domain.ok_or(NO_TIS)?;
        let (segment, header, list) = split(wqe.segments())?;
        let demands_l2 = egress.demands_l2_inline || self.context.min_wqe_inline_mode() == InlineMode::L2;
        require(!demands_l2 || header.len() >= L2_INLINE, TOO_LITTLE_INLINE)?;
        let checksums = Checksums { ip: segment.l3_csum(), transport: segment.l4_csum() };
        let offloads = &egress.data.adapter().offloads;
        require(offloads.csum_cap() || !(checksums.ip || checksums.transport), NO_CHECKSUMS)?;
        let gather = |data: &DataPath, offset: usize, length: usize| {
            require(
                (etherparse::Ethernet2Header::LEN..=1 << LOG_MAX_SEGMENTED)
                    .contains(&(header.len() + length)),
                LENGTH,
            )?;
            let mut frame = header.to_vec();
            frame.resize(header.len() + length, 0);
            data.gather(self.scope(), list, offset, &mut frame[header.len()..]).map(|()| frame)
        };

        match opcode {
            WqeOpcode::ENHANCED_MPSW => {
                require(offloads.enhanced_multi_pkt_send_wqe(), NO_MULTI_PACKET)?;
                require(header.is_empty(), MULTI_PACKET_HEADER)?;
                let mut offset = 0;
                for packet in SgList::new(list) {
                    let length = packet?.len();
                    egress.send_frame(domain, gather(&egress.data, offset, length)?, checksums);
                    offset += length;
                }
            }
            WqeOpcode::TSO if wqe.control.opmod() == MULTI_PACKET_OPMOD => {
                require(offloads.multi_pkt_send_wqe() != 0, NO_MULTI_PACKET)?;
                require(header.is_empty(), MULTI_PACKET_HEADER)?;
                let (total, length) = (SgList::new(list).total()?, usize::from(segment.mss()));
                require(
                    self.context.allow_multi_pkt_send_wqe() && total.checked_rem(length) == Some(0),
                    EQUAL_FRAMES,
                )?;
                require(total <= 1 << LOG_MAX_SEGMENTED, LENGTH)?;
                for offset in (0..total).step_by(length) {
                    egress.send_frame(domain, gather(&egress.data, offset, length)?, checksums);
                }
            }
            WqeOpcode::TSO => {
                tracing::trace!(target: "devx_emulator::wqe", ?segment);
                require(offloads.max_lso_cap() != 0, NO_TSO)?;
                let whole = gather(&egress.data, 0, SgList::new(list).total()?)?;
                require(whole.len() <= 1 << offloads.max_lso_cap(), LONG_TSO)?;
                for frame in offload::segment(header, &whole[header.len()..], segment.mss()).ok_or(NOT_TCP)? {
                    egress.send_frame(domain, frame, Checksums { ip: true, transport: true });
                }
            }
            _ => egress.send_frame(domain, gather(&egress.data, 0, SgList::new(list).total()?)?, checksums),
        }
        Ok(())
    }
}

/// The Ethernet segment, the bytes that it inlines, and the data segments after them.
fn split(Segments(bytes): Segments<'_>) -> Result<(&EthernetSegment, &[u8], &[u8]), Fault> {
    let segment = Segments(bytes).take::<EthernetSegment>()?;
    require(!segment.insert_vlan(), VLAN_INSERTION)?;
    let start = EthernetSegment::SIZE - segment.inline_hdr_start().len();
    let end = start + usize::from(segment.inline_hdr_sz());
    Ok((segment, bytes.get(start..end).ok_or(HEADER_OVERRUN)?, &bytes[end.next_multiple_of(UNIT)..]))
}
