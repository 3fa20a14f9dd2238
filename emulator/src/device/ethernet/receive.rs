//! A frame's arrival: from the port or by loopback, through a TIR, into a receive queue's buffers.

use std::borrow::Cow;

use etherparse::IpNumber;
use prm_layouts::FieldError;
use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Rqc;
use prm_layouts::striding::StridingCount;
use prm_layouts::values::{CqeOpcode, Dispatch, EventType, WqState, WqType, self_loopback};
use prm_layouts::wqe::{InlineHeader, UNIT};
use zerocopy::FromBytes;

use super::hash::{Hash, hash};
use super::headers::{Headers, VLAN_TAG, tcp};
use super::offload;
use crate::device::fault::Fault;
use crate::device::queues::cq::error_cqe;
use crate::device::queues::eq::QueueType;
use crate::device::queues::receive_ring::{Receive, ReceiveRing};
use crate::device::wqe::{LIST_TOO_SHORT, Pieces};
use crate::device::{Bus, Device};

const CACHE_LINE: usize = 64;
/// The gap that puts an IP header on a 4-byte boundary.
const SHIFT: usize = 2;

#[derive(Debug)]
pub(super) struct Rq {
    number: u32,
    pub(super) context: Rqc,
    pub(super) ring: ReceiveRing,
    /// The WQE that was taken last.
    wqe: Receive,
    /// On a striding queue, how many of its strides are still free.
    free_strides: usize,
}

/// One copy of a frame, and where it is to go.
#[derive(Clone, Copy, Debug)]
struct Delivery {
    rqn: u32,
    hash: Hash,
    flow_tag: u32,
}

impl Rq {
    pub(super) fn new(number: u32, context: Rqc, ring: ReceiveRing) -> Self {
        Self { number, context, ring, wqe: Receive::default(), free_strides: 0 }
    }

    pub(super) fn reset(&mut self) {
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

    /// Whether a frame of `length` bytes on the wire would have to wait for a buffer.
    fn is_starved(&self, bus: &dyn Bus, length: usize) -> bool {
        let fits = self.is_striding() && self.strides_for(length + size_of::<u32>()) <= self.free_strides;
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
}

/// A completion with all that the parser found, and nothing yet about the buffer.
fn describe(frame: &[u8], headers: &Headers, delivery: Delivery, context: &Rqc) -> Result<Cqe, FieldError> {
    let mut cqe = Cqe::default();
    cqe.set_op_own(OpOwn::new().with_opcode(CqeOpcode::RESP_SEND)).set_srqn_uidx(context.user_index())?;
    // On an RQ the flow's tag takes the place of the queue's number.
    cqe.set_qpn(Qpn::new(delivery.flow_tag)?).set_rss_hash_result(delivery.hash.value);
    cqe.set_rss_hash_l3(delivery.hash.l3)?.set_rss_hash_l4(delivery.hash.l4)?;
    let verdict = offload::verify(frame, headers);
    cqe.set_l2_ok(true).set_l3_ok(verdict.ip).set_l4_ok(verdict.transport);
    cqe.set_check_sum(offload::packet_sum(frame, headers));
    if let Some(ip) = &headers.ip {
        cqe.set_ip_frag(ip.fragment).set_l3_hdr_type(if ip.source.is_ipv4() {
            Cqe::L3_IPV4
        } else {
            Cqe::L3_IPV6
        })?;
        let kind = headers.transport.as_ref().map(|transport| match transport.tcp_flags {
            _ if ip.protocol == IpNumber::UDP => Cqe::L4_UDP,
            Some(flags) if flags & tcp::ACK == 0 => Cqe::L4_TCP,
            _ if ip.payload.len() == transport.header_length => Cqe::L4_TCP_ACK,
            _ => Cqe::L4_TCP_ACK_AND_DATA,
        });
        cqe.set_l4_hdr_type(kind.unwrap_or_default())?;
    }
    if let Some(vlan) = headers.vlan.as_ref().filter(|vlan| !vlan.service && !context.vsd()) {
        let [high, low, ..] = vlan.header.to_bytes();
        cqe.set_vlan_stripped(true).set_vlan_info(u16::from_be_bytes([high, low]));
    }
    Ok(cqe)
}

impl Device {
    /// Takes a frame from the port. A replay may have only the start of its `wire_length` bytes.
    pub(crate) fn receive_frame(&mut self, frame: &[u8], wire_length: usize) {
        let (fits, headers) = (self.port.fits_frame(wire_length), Headers::parse(frame));
        let is_foreign = headers
            .as_ref()
            .is_some_and(|it| !it.is_multicast() && !self.function.vport.accepts_unicast(it.destination));
        let counters = &mut self.function.counters;
        let dropped = match headers {
            _ if !self.port.is_up() => "a frame, as the port is down",
            None => {
                counters.count_too_short();
                "a frame that is shorter than an Ethernet header"
            }
            Some(_) if !fits => {
                counters.count_too_long();
                "a frame that is longer than the port's MTU"
            }
            Some(_) if is_foreign => "a frame for a MAC address that the virtual function has not listed",
            Some(headers) => {
                counters.count_port_received(frame);
                let cut_from = u32::try_from(wire_length).ok().filter(|_| wire_length > frame.len());
                return self.steer(frame, &headers, None, cut_from);
            }
        };
        self.platform.history.note_drop(0, dropped);
    }

    /// Takes a frame that was sent from transport domain `sender`.
    pub(super) fn loop_back(&mut self, sender: u32, frame: &[u8]) {
        if let Some(headers) = Headers::parse(frame)
            && self.function.vport.loops_back(headers.is_multicast())
        {
            self.steer(frame, &headers, Some(sender), None);
        }
    }

    /// Whether a frame from the port would be dropped for want of a buffer.
    pub(super) fn would_starve(&self, frame: &[u8]) -> bool {
        let deliveries =
            Headers::parse(frame).map(|headers| self.deliveries(&headers, None)).unwrap_or_default();
        let mut queues =
            deliveries.iter().filter_map(|delivery| self.ethernet.receive_queues.get(delivery.rqn));
        queues.any(|rq| rq.is_starved(&*self.platform.bus, frame.len()))
    }

    fn deliveries(&self, headers: &Headers, sender: Option<u32>) -> Vec<Delivery> {
        let kind = if headers.is_multicast() { self_loopback::MULTICAST } else { self_loopback::UNICAST };
        let targets = self.ethernet.flows.targets(headers).into_iter();
        let deliveries = targets.filter_map(|target| {
            let tir = self.ethernet.tirs.get(target.tir)?;
            // Despite its name, a bit of this field lets such frames in: Linux and DPDK set it for loopback.
            if tir.self_lb_block() & kind == 0 && sender == Some(tir.transport_domain()) {
                return None;
            }
            let hash = hash(tir, headers);
            let rqn = if tir.disp_type() == Dispatch::DIRECT {
                tir.inline_rqn()
            } else {
                let queues = &self.ethernet.indirection_tables.get(tir.indirect_table())?.queues;
                queues[hash.value as usize % queues.len()]
            };
            Some(Delivery { rqn, hash, flow_tag: target.flow_tag })
        });
        deliveries.collect()
    }

    /// `cut_from` is for [`cut_frame_len`](crate::cut_frame_len).
    fn steer(&mut self, frame: &[u8], headers: &Headers, sender: Option<u32>, cut_from: Option<u32>) {
        let deliveries = self.deliveries(headers, sender);
        if sender.is_none() || !deliveries.is_empty() {
            self.function.counters.count_vport_received(frame);
        }
        for delivery in deliveries {
            let Some(mut rq) = self.ethernet.receive_queues.take(delivery.rqn) else { continue };
            let outcome = match describe(frame, headers, delivery, &rq.context) {
                Ok(mut cqe) if rq.context.state() == WqState::RDY => {
                    cqe.set_imm_inval_pkey(cut_from.unwrap_or_default());
                    let bytes = rq.contents(frame, cqe.vlan_stripped());
                    self.fill_buffer(&mut rq, &bytes, cqe)
                }
                _ => Ok(()),
            };
            self.ethernet.receive_queues.put(delivery.rqn, rq);
            if let Err(fault) = outcome {
                self.platform.history.note_drop(delivery.rqn, fault.reason);
                self.fail_rq(delivery.rqn);
            }
        }
    }

    /// Takes the queue's next WQE, and says whether there was one.
    fn next_buffer(&mut self, rq: &mut Rq) -> Result<bool, Fault> {
        let taken = rq.ring.take(&*self.platform.bus, &mut rq.wqe)?;
        // Here the bit that marks inline data in a send allows padding before the frame, which Linux asks for.
        for unit in rq.wqe.list.chunks_mut(UNIT) {
            if let Ok((header, _)) = InlineHeader::mut_from_prefix(unit) {
                header.set_is_inline(false);
            }
        }
        if !taken {
            self.function.counters.count_out_of_buffer(rq.context.counter_set_id());
        }
        Ok(taken)
    }

    /// A failure here is one that the queue does not survive.
    fn fill_buffer(&mut self, rq: &mut Rq, bytes: &[u8], mut cqe: Cqe) -> Result<(), Fault> {
        let (cqn, wq) = (rq.context.cqn(), *rq.context.wq());
        let (offset, room) = if rq.is_striding() {
            let Some(first) = self.claim_strides(rq, bytes.len(), &mut cqe)? else { return Ok(()) };
            ((first << wq.log_stride_bytes()) + rq.shift(), bytes.len())
        } else if self.next_buffer(rq)? {
            cqe.set_wqe_counter(rq.wqe.counter).set_byte_cnt(bytes.len() as u32);
            (0, Pieces::new(&rq.wqe.list).total()?)
        } else {
            return Ok(());
        };
        let padded =
            if wq.end_padding_mode() == 0 { 0 } else { bytes.len().next_multiple_of(CACHE_LINE).min(room) };
        let padding = &[0; CACHE_LINE][..padded.saturating_sub(bytes.len())];
        let written = self.memory.scatter(&*self.platform.bus, rq.wqe.scope, &rq.wqe.list, offset, bytes);
        match written.and_then(|()| {
            self.memory.scatter_unspoilt(
                &*self.platform.bus,
                rq.wqe.scope,
                &rq.wqe.list,
                offset + bytes.len(),
                padding,
            )
        }) {
            Ok(()) => self.complete_compressibly(cqn, cqe),
            Err(fault) => {
                self.complete(cqn, rq.error(fault));
                // As DPDK knows of real adapters, a frame too long for its buffer costs only that buffer.
                if fault != LIST_TOO_SHORT || rq.is_striding() {
                    return Err(fault);
                }
            }
        }
        Ok(())
    }

    /// Finds strides for a frame, says so in `cqe`, and returns the first. A frame never spans two WQEs.
    fn claim_strides(&mut self, rq: &mut Rq, length: usize, cqe: &mut Cqe) -> Result<Option<usize>, Fault> {
        let (needed, all) = (rq.strides_for(length), 1 << rq.context.wq().log_strides());
        if needed > all {
            self.function.counters.count_too_long();
            self.platform
                .history
                .note_drop(rq.number, "a frame that is longer than all the strides of a WQE");
            return Ok(None);
        }
        let claim = |rq: &mut Rq, cqe: &mut Cqe, count: StridingCount| {
            let first = all - rq.free_strides;
            rq.free_strides -= usize::from(count.strides());
            let index = usize::from(rq.wqe.counter) % (1 << rq.context.wq().log_wq_sz());
            cqe.set_wqe_id(index as u16).set_wqe_counter(first as u16).set_byte_cnt(count.into_bits());
            first
        };
        if (1..needed).contains(&rq.free_strides) {
            let filler = StridingCount::new().with_filler(true).with_strides(rq.free_strides as u16);
            claim(rq, cqe, filler);
            self.complete_compressibly(rq.context.cqn(), *cqe);
        }
        if rq.free_strides == 0 {
            if !self.next_buffer(rq)? {
                return Ok(None);
            }
            rq.free_strides = all;
        }
        Ok(Some(claim(rq, cqe, StridingCount::new().with_strides(needed as u16).with_bytes(length as u16))))
    }

    /// Puts a working queue in error.
    pub(crate) fn fail_rq(&mut self, number: u32) {
        let rq = self.ethernet.receive_queues.get_mut(number).filter(|rq| rq.context.state() == WqState::RDY);
        if rq.is_some_and(|rq| rq.context.set_state(WqState::ERR).is_ok()) {
            self.post_queue_event(EventType::WQ_CATAS_ERROR, QueueType::Receive, number);
            self.flush_rq(number);
        }
    }

    /// Completes with an error each WQE that is posted and not used up.
    pub(super) fn flush_rq(&mut self, number: u32) {
        let Some(mut rq) = self.ethernet.receive_queues.take(number) else { return };
        let mut begun = std::mem::take(&mut rq.free_strides) > 0;
        let posted = rq.ring.available(&*self.platform.bus).unwrap_or(0);
        for _ in 0..posted + u16::from(begun) {
            let taken =
                std::mem::take(&mut begun) || rq.ring.take(&*self.platform.bus, &mut rq.wqe) == Ok(true);
            if taken && rq.context.flush_in_error_en() {
                self.complete(rq.context.cqn(), rq.error(Fault::FLUSHED));
            }
        }
        self.ethernet.receive_queues.put(number, rq);
    }
}
