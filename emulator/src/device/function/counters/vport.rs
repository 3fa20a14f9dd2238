//! What the function has sent, and what has reached it from the port or by loopback.

use prm_layouts::ifc::{QueryVportCounterIn, QueryVportCounterOut, TrafficCounter};

use super::{Counted, Traffic, add_packet};
use crate::device::command::Command;
use crate::device::function::vport::own_vport;
use crate::syndrome::Outcome;

#[derive(Clone, Copy, Debug, Default)]
struct Direction {
    ethernet: Traffic,
    rdma: Traffic,
}

impl Direction {
    fn add(&mut self, packet: Counted) {
        if packet.is_rdma { &mut self.rdma } else { &mut self.ethernet }
            .add(packet.destination, packet.bytes);
    }
}

#[derive(Debug, Default)]
pub(crate) struct VportCounters {
    sent: Direction,
    received: Direction,
    looped_back: TrafficCounter,
    send_errors: TrafficCounter,
}

impl VportCounters {
    pub(crate) fn count_sent(&mut self, packet: Counted) {
        self.sent.add(packet);
    }

    pub(crate) fn count_received(&mut self, packet: Counted, is_own: bool) {
        self.received.add(packet);
        if is_own {
            add_packet(&mut self.looped_back, packet.bytes);
        }
    }

    pub(crate) fn count_send_error(&mut self, packet: Counted) {
        add_packet(&mut self.send_errors, packet.bytes);
    }

    pub(crate) fn query(&mut self, cmd: &mut Command) -> Outcome {
        own_vport(cmd)?;
        let clear = cmd.input::<QueryVportCounterIn>()?.clear();
        let Self { sent, received, looped_back, send_errors } = *self;
        let output = cmd.output::<QueryVportCounterOut>()?;
        *output.received_eth_unicast_mut() = received.ethernet.unicast;
        *output.received_eth_multicast_mut() = received.ethernet.multicast;
        *output.received_eth_broadcast_mut() = received.ethernet.broadcast;
        *output.received_ib_unicast_mut() = received.rdma.unicast;
        *output.received_ib_multicast_mut() = received.rdma.multicast;
        *output.transmitted_eth_unicast_mut() = sent.ethernet.unicast;
        *output.transmitted_eth_multicast_mut() = sent.ethernet.multicast;
        *output.transmitted_eth_broadcast_mut() = sent.ethernet.broadcast;
        *output.transmitted_ib_unicast_mut() = sent.rdma.unicast;
        *output.transmitted_ib_multicast_mut() = sent.rdma.multicast;
        *output.local_loopback_mut() = looped_back;
        *output.transmit_errors_mut() = send_errors;
        if clear {
            *self = Self::default();
        }
        Ok(())
    }
}
