//! A send queue at work: from WQEs to frames.

use prm_layouts::Layout;
use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Sqc;
use prm_layouts::values::{CompletionMode, CqeOpcode, EventType, InlineMode, WqState, WqeOpcode};
use prm_layouts::wqe::{EthernetSegment, UNIT};

use super::caps::LOG_MAX_SEGMENTED;
use super::offload::{self, Checksums};
use crate::config::Role;
use crate::device::Device;
use crate::device::fault::Fault;
use crate::device::memory::access::Scope;
use crate::device::queues::cq::error_cqe;
use crate::device::queues::eq::QueueType;
use crate::device::queues::send_ring::SendRing;
use crate::device::wqe::{Pieces, Segments, Wqe};
use crate::syndrome::require;

const OPCODE: Fault =
    Fault::operation("an SQ takes SEND, TSO, multi-packet sends, NOP and, with reg_umr, UMR");
const NO_TIS: Fault = Fault::operation("an SQ without a TIS cannot send frames");
const VLAN_INSERTION: Fault = Fault::operation("VLAN insertion is not advertised (wqe_vlan_insert)");
const HEADER_OVERRUN: Fault = Fault::operation("inline_hdr_sz reaches past the WQE's ds");
const TOO_LITTLE_INLINE: Fault =
    Fault::operation("the adapter demands the first 18 bytes of each frame inline");
const MULTI_PACKET_HEADER: Fault = Fault::operation("a multi-packet send cannot have an inline header");
const NOT_TCP: Fault =
    Fault::operation("a TSO needs an mss, and exactly the frame's headers up to TCP's inline");
const LENGTH: Fault = Fault::length("a frame is shorter than an Ethernet header, or longer than 256 KiB");

const WQES_PER_TURN: usize = 64;
/// Two addresses, a VLAN tag and a type.
const L2_INLINE: usize = 18;
/// The port pads a shorter frame.
const MIN_FRAME: usize = 60;

#[derive(Debug)]
pub(super) struct Sq {
    pub(super) number: u32,
    pub(super) context: Sqc,
    pub(super) ring: SendRing,
    /// The transport domain of its TIS.
    pub(super) domain: Option<u32>,
    /// It is the kernel's.
    pub(super) privileged: bool,
    pub(super) scheduled: bool,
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
}

/// The Ethernet segment, the bytes that it inlines, and the data segments after them.
fn split(Segments(bytes): Segments<'_>) -> Result<(&EthernetSegment, &[u8], &[u8]), Fault> {
    let segment = Segments(bytes).take::<EthernetSegment>()?;
    require(!segment.insert_vlan(), VLAN_INSERTION)?;
    let start = EthernetSegment::SIZE - segment.inline_hdr_start().len();
    let end = start + usize::from(segment.inline_hdr_sz());
    Ok((segment, bytes.get(start..end).ok_or(HEADER_OVERRUN)?, &bytes[end.next_multiple_of(UNIT)..]))
}

impl Device {
    pub(crate) fn is_sq_on_page(&self, number: u32, page: u32) -> bool {
        self.ethernet.send_queues.get(number).is_some_and(|sq| sq.context.wq().uar_page().get() == page)
    }

    pub(crate) fn ring_sq(&mut self, number: u32, copy: &[u8]) {
        let Some(sq) =
            self.ethernet.send_queues.get_mut(number).filter(|sq| sq.context.state() != WqState::RST)
        else {
            return;
        };
        if let Err(fault) = sq.ring.doorbell(&*self.platform.bus, copy) {
            self.platform.history.note_drop(number, fault.reason);
            self.fail_sq(number);
        } else if sq.ring.has_work() && !std::mem::replace(&mut sq.scheduled, true) {
            self.schedule.push_ready(number);
        }
    }

    /// Puts a working queue in error for a reason that no completion can report.
    pub(crate) fn fail_sq(&mut self, number: u32) {
        let sq = self.ethernet.send_queues.get_mut(number).filter(|sq| sq.context.state() == WqState::RDY);
        if sq.is_some_and(|sq| sq.context.set_state(WqState::ERR).is_ok()) {
            self.post_queue_event(EventType::WQ_CATAS_ERROR, QueueType::Send, number);
        }
    }

    /// Gives a send queue its turn, and says whether it took a WQE.
    pub(crate) fn serve_sq(&mut self, number: u32) -> bool {
        let Some(mut sq) = self.ethernet.send_queues.take(number) else { return false };
        let mut wqe = Wqe::default();
        let first = sq.ring.next;
        for _ in 0..WQES_PER_TURN {
            if !sq.ring.has_work() || !self.wire.has_room_for_frames() {
                break;
            }
            let fetched = sq.ring.fetch(&*self.platform.bus, sq.ring.next, &mut wqe);
            let flushing = sq.context.state() == WqState::ERR;
            let outcome = if flushing {
                Err(Fault::FLUSHED)
            } else {
                fetched.and_then(|()| self.execute_send(&sq, &wqe))
            };
            let (cqn, cqe) = (sq.context.cqn(), sq.completion(&wqe));
            match outcome {
                Ok(()) if wqe.control.completion_mode() >= CompletionMode::ALWAYS => self.complete(cqn, cqe),
                Ok(()) => {}
                Err(_) if flushing && !sq.context.flush_in_error_en() => {}
                Err(fault) => {
                    if !flushing && sq.context.set_state(WqState::ERR).is_ok() {
                        self.platform.history.note_drop(number, fault.reason);
                    }
                    self.complete(cqn, error_cqe(cqe, CqeOpcode::REQ_ERR, fault));
                }
            }
            sq.ring.advance(&wqe);
        }
        sq.scheduled = sq.ring.has_work();
        if sq.scheduled {
            self.schedule.push_ready(number);
        }
        let moved = sq.ring.next != first;
        self.ethernet.send_queues.put(number, sq);
        moved
    }

    fn execute_send(&mut self, sq: &Sq, wqe: &Wqe) -> Result<(), Fault> {
        tracing::trace!(target: "devx_emulator::wqe", control = ?wqe.control);
        let opcode = wqe.control.opcode();
        match opcode {
            WqeOpcode::NOP => return Ok(()),
            WqeOpcode::UMR if sq.context.reg_umr() => {
                return self.memory.execute_umr(
                    &*self.platform.bus,
                    &mut self.objects,
                    sq.scope(),
                    sq.privileged,
                    wqe,
                );
            }
            WqeOpcode::SEND | WqeOpcode::TSO | WqeOpcode::ENHANCED_MPSW => {}
            _ => return Err(OPCODE),
        }
        let domain = sq.domain.ok_or(NO_TIS)?;
        let (segment, header, list) = split(wqe.segments())?;
        let demands_l2 = self.config.inline_l2 || sq.context.min_wqe_inline_mode() == InlineMode::L2;
        require(!demands_l2 || header.len() >= L2_INLINE, TOO_LITTLE_INLINE)?;
        let checksums = Checksums { ip: segment.l3_csum(), transport: segment.l4_csum() };
        let gather = |device: &Self, offset: usize, length: usize| {
            require(
                (etherparse::Ethernet2Header::LEN..=1 << LOG_MAX_SEGMENTED)
                    .contains(&(header.len() + length)),
                LENGTH,
            )?;
            let mut frame = header.to_vec();
            frame.resize(header.len() + length, 0);
            device
                .memory
                .gather(&*device.platform.bus, sq.scope(), list, offset, &mut frame[header.len()..])
                .map(|()| frame)
        };

        match opcode {
            WqeOpcode::ENHANCED_MPSW => {
                require(header.is_empty(), MULTI_PACKET_HEADER)?;
                let mut offset = 0;
                for packet in Pieces::new(list) {
                    let length = packet?.len();
                    self.emit(domain, gather(self, offset, length)?, checksums);
                    offset += length;
                }
            }
            WqeOpcode::TSO => {
                let whole = gather(self, 0, Pieces::new(list).total()?)?;
                for frame in offload::segment(header, &whole[header.len()..], segment.mss()).ok_or(NOT_TCP)? {
                    self.emit(domain, frame, Checksums { ip: true, transport: true });
                }
            }
            _ => self.emit(domain, gather(self, 0, Pieces::new(list).total()?)?, checksums),
        }
        Ok(())
    }

    /// Offers a frame to the function's own queues, then sends it out of the port.
    fn emit(&mut self, domain: u32, mut frame: Vec<u8>, checksums: Checksums) {
        if !self.port.fits_frame(frame.len()) {
            self.function.counters.count_send_error();
            return self.platform.history.note_drop(domain, "a frame that is longer than the port's MTU");
        }
        offload::insert(&mut frame, checksums);
        self.function.counters.count_vport_sent(&frame);
        self.loop_back(domain, &frame);
        // The switch forwards only what a rule names. Linux adds one for each verbs queue
        // (`create_flow_rule_vport_sq`), and DPDK for each of its own (`mlx5_flow_create_devx_sq_miss_flow`).
        if self.config.role == Role::Switchdev {
            return self
                .platform
                .history
                .note_drop(domain, "a frame of a send queue for which the switch has no rule");
        }
        if self.port.is_up() {
            frame.resize(frame.len().max(MIN_FRAME), 0);
            self.function.counters.count_port_sent(&frame);
            self.wire.send_frame(&frame);
        }
    }
}
