//! Counters of the physical port, of the vport and its drops, of congestion, and of sets of queues.

/// Sets 64-bit counters that the layouts declare as two halves.
macro_rules! set_halves {
    ($layout:expr; $($high:ident $low:ident = $value:expr;)*) => {{
        let layout = $layout;
        $(layout.$high(($value >> 32) as u32).$low($value as u32);)*
    }};
}

mod congestion;
pub(crate) mod port;
pub(crate) mod sets;
mod vnic;
pub(crate) mod vport;

use prm_layouts::FieldError;
use prm_layouts::ifc::{CmdHcaCap, TrafficCounter};

use self::congestion::CongestionCounters;
use self::port::PortCounters;
use self::sets::CounterSets;
use self::vnic::VnicCounters;
use self::vport::VportCounters;
use crate::device::objects::Kind;

#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) port: PortCounters,
    pub(crate) vport: VportCounters,
    pub(crate) vnic: VnicCounters,
    pub(crate) congestion: CongestionCounters,
    pub(crate) sets: CounterSets,
}

pub(super) fn advertise(page: &mut CmdHcaCap) -> Result<(), FieldError> {
    page.set_vport_counters(true).set_vport_counter_local_loopback(true);
    page.set_max_qp_cnt(Kind::CounterSet.capacity() as u16)?.set_rts2rts_qp_counters_set_id(true);
    page.set_out_of_seq_cnt(true).set_retransmission_q_counters(true).set_enhanced_error_q_counters(true);
    page.set_nic_receive_steering_discard(true).set_eth_wqe_too_small(true).set_cc_query_allowed(true);
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Destination {
    Unicast,
    Multicast,
    Broadcast,
}

/// What the counters know of a frame or of an RDMA packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counted {
    destination: Destination,
    is_rdma: bool,
    /// Without the FCS.
    bytes: usize,
}

impl Counted {
    pub(crate) fn frame(frame: &[u8]) -> Self {
        let destination = match frame {
            [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, ..] => Destination::Broadcast,
            [first, ..] if first & 1 != 0 => Destination::Multicast,
            _ => Destination::Unicast,
        };
        Self { destination, is_rdma: false, bytes: frame.len() }
    }

    /// A replay may hold only the start of a frame.
    pub(crate) fn of_length(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    pub(crate) fn rdma_packet(is_multicast: bool, bytes: usize) -> Self {
        let destination = if is_multicast { Destination::Multicast } else { Destination::Unicast };
        Self { destination, is_rdma: true, bytes }
    }
}

/// Adds one packet to a counter.
pub(crate) fn add_packet(counter: &mut TrafficCounter, bytes: usize) {
    let (packets, octets) = (counter.packets().wrapping_add(1), counter.octets().wrapping_add(bytes as u64));
    counter.set_packets(packets).set_octets(octets);
}

/// Packets and their bytes, by kind of destination.
#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    unicast: TrafficCounter,
    multicast: TrafficCounter,
    broadcast: TrafficCounter,
}

impl Traffic {
    fn add(&mut self, destination: Destination, bytes: usize) {
        let counter = match destination {
            Destination::Unicast => &mut self.unicast,
            Destination::Multicast => &mut self.multicast,
            Destination::Broadcast => &mut self.broadcast,
        };
        add_packet(counter, bytes);
    }

    fn packets(&self) -> u64 {
        self.unicast.packets() + self.multicast.packets() + self.broadcast.packets()
    }

    fn octets(&self) -> u64 {
        self.unicast.octets() + self.multicast.octets() + self.broadcast.octets()
    }
}
