//! A frame's arrival: from the port or by loopback, through the flow tables and a TIR, to a receive queue.

use etherparse::IpNumber;
use prm_layouts::FieldError;
use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ifc::Rqc;
use prm_layouts::values::CqeOpcode;

use super::flow_tables::FlowTables;
use super::hash::Hash;
use super::headers::{Headers, tcp};
use super::interfaces::Interfaces;
use super::offload;
use super::rq::ReceiveQueues;
use crate::device::Bus;
use crate::device::data_path::DataPath;
use crate::device::function::counters::{Counted, Counters};
use crate::device::function::vport::Vport;
use crate::device::port::Port;

/// What decides where a received frame goes, and the queues that it can go to.
pub(super) struct Ingress<'a> {
    pub(super) port: &'a Port,
    pub(super) vport: &'a Vport,
    pub(super) counters: &'a mut Counters,
    pub(super) flows: &'a mut FlowTables,
    pub(super) interfaces: &'a Interfaces,
    pub(super) rqs: &'a mut ReceiveQueues,
}

/// One copy of a frame, and where it is to go.
#[derive(Clone, Copy, Debug)]
struct Delivery {
    rqn: u32,
    hash: Hash,
    flow_tag: u32,
}

impl Ingress<'_> {
    /// Takes a frame from the port. A replay may have only the start of its `wire_length` bytes.
    pub(super) fn receive_frame(&mut self, data: &mut DataPath, frame: &[u8], wire_length: usize) {
        let (fits, headers) = (self.port.fits_frame(wire_length), Headers::parse(frame));
        let is_unlisted = headers
            .as_ref()
            .is_some_and(|it| !it.is_multicast() && !self.vport.accepts_unicast(it.destination));
        let counters = &mut self.counters.port;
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
            Some(_) if is_unlisted => {
                counters.count_received(Counted::frame(frame).of_length(wire_length));
                "a frame for a MAC address that the virtual function has not listed"
            }
            Some(headers) => {
                counters.count_received(Counted::frame(frame).of_length(wire_length));
                let cut_from = u32::try_from(wire_length).ok().filter(|_| wire_length > frame.len());
                return self.steer(data, frame, &headers, None, cut_from);
            }
        };
        data.note_drop(0, dropped);
    }

    /// Takes a frame that was sent from transport domain `sender`.
    pub(super) fn loop_back(&mut self, data: &mut DataPath, sender: u32, frame: &[u8]) {
        if let Some(headers) = Headers::parse(frame)
            && self.vport.loops_back(headers.is_multicast())
        {
            self.steer(data, frame, &headers, Some(sender), None);
        }
    }

    /// Whether a frame from the port would be dropped for want of a buffer.
    pub(super) fn lacks_buffer_for(&self, bus: &dyn Bus, frame: &[u8]) -> bool {
        let deliveries = Headers::parse(frame)
            .and_then(|headers| self.deliveries(&headers, None, drop))
            .unwrap_or_default();
        deliveries.iter().any(|delivery| self.rqs.lacks_buffer(bus, delivery.rqn, frame.len()))
    }

    /// `None` if the frame matches no flow.
    fn deliveries(
        &self,
        headers: &Headers,
        sender: Option<u32>,
        count: impl FnMut(u32),
    ) -> Option<Vec<Delivery>> {
        let deliveries = self.flows.targets(headers, count)?.into_iter().filter_map(|target| {
            let (rqn, hash) = self.interfaces.pick_rq(target.tir, headers, sender)?;
            Some(Delivery { rqn, hash, flow_tag: target.flow_tag })
        });
        Some(deliveries.collect())
    }

    /// `cut_from` is for [`cut_frame_len`](crate::cut_frame_len).
    fn steer(
        &mut self,
        data: &mut DataPath,
        frame: &[u8],
        headers: &Headers,
        sender: Option<u32>,
        cut_from: Option<u32>,
    ) {
        let length = cut_from.map_or(frame.len(), |whole| whole as usize);
        let mut matched = Vec::new();
        let deliveries = self.deliveries(headers, sender, |counter| matched.push(counter));
        // Every frame that is sent is offered here too, and is not missed if nobody wants it.
        if deliveries.is_none() && sender.is_none() {
            self.counters.vnic.count_steering_miss();
        }
        let deliveries = deliveries.unwrap_or_default();
        matched.into_iter().for_each(|counter| self.flows.counters.count(counter, length));
        if sender.is_none() || !deliveries.is_empty() {
            self.counters.vport.count_received(Counted::frame(frame).of_length(length), sender.is_some());
        }
        for Delivery { rqn, hash, flow_tag } in deliveries {
            self.rqs.deliver(data, self.counters, rqn, frame, |context| {
                let mut cqe = describe(frame, headers, hash, flow_tag, context)?;
                cqe.set_imm_inval_pkey(cut_from.unwrap_or_default());
                Ok(cqe)
            });
        }
    }
}

/// A completion with all that the parser found, and nothing yet about the buffer.
fn describe(
    frame: &[u8],
    headers: &Headers,
    hash: Hash,
    flow_tag: u32,
    context: &Rqc,
) -> Result<Cqe, FieldError> {
    let mut cqe = Cqe::default();
    cqe.set_op_own(OpOwn::new().with_opcode(CqeOpcode::RESP_SEND)).set_srqn_uidx(context.user_index())?;
    cqe.set_flow_tag(flow_tag)?.set_rss_hash_result(hash.value);
    cqe.set_rss_hash_l3(hash.l3)?.set_rss_hash_l4(hash.l4)?;
    let valid = offload::verify(frame, headers);
    cqe.set_l2_ok(true).set_l3_ok(valid.ip).set_l4_ok(valid.transport);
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
