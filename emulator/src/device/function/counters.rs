//! Counters of the port, the vport and sets of queues. They count Ethernet frames, not RDMA packets.

use prm_layouts::ifc::{
    PpcntReg, QueryQCounterIn, QueryQCounterOut, QueryVportCounterIn, QueryVportCounterOut, TrafficCounter,
};
use prm_layouts::values::CounterGroup;
use zerocopy::FromZeros;

use super::vport::own_vport;
use crate::device::command::Command;
use crate::device::objects::{Kind, Objects};
use crate::device::table::Table;
use crate::syndrome::{Outcome, refusals};

refusals! {
    GROUP = 0x8301, BAD_PARAM, "the emulator does not model that group of counters";
}

/// Frames and their bytes, by kind of destination.
#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    unicast: TrafficCounter,
    multicast: TrafficCounter,
    broadcast: TrafficCounter,
}

impl Traffic {
    fn count(&mut self, frame: &[u8]) {
        let counter = match frame {
            [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, ..] => &mut self.broadcast,
            [first, ..] if first & 1 != 0 => &mut self.multicast,
            _ => &mut self.unicast,
        };
        let (packets, octets) = (counter.packets() + 1, counter.octets() + frame.len() as u64);
        counter.set_packets(packets).set_octets(octets);
    }

    fn frames(&self) -> u64 {
        self.unicast.packets() + self.multicast.packets() + self.broadcast.packets()
    }

    fn octets(&self) -> u64 {
        self.unicast.octets() + self.multicast.octets() + self.broadcast.octets()
    }
}

/// What has crossed the physical port.
#[derive(Debug, Default)]
struct PortCounters {
    sent: Traffic,
    received: Traffic,
    too_short: u64,
    too_long: u64,
    link_downs: u32,
}

/// What the function has sent, and what has reached it from the port or by loopback.
#[derive(Debug, Default)]
struct VportCounters {
    sent: Traffic,
    received: Traffic,
    send_errors: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    port: PortCounters,
    vport: VportCounters,
    /// For each counter set, the frames that found no receive posted.
    out_of_buffer: Table<u32>,
}

/// Sets 64-bit counters that the layouts declare as two halves.
macro_rules! set_halves {
    ($layout:expr; $($high:ident $low:ident = $value:expr;)*) => {{
        let layout = $layout;
        $(layout.$high(($value >> 32) as u32).$low($value as u32);)*
    }};
}

impl Counters {
    pub(crate) fn count_port_sent(&mut self, frame: &[u8]) {
        self.port.sent.count(frame);
    }

    pub(crate) fn count_port_received(&mut self, frame: &[u8]) {
        self.port.received.count(frame);
    }

    pub(crate) fn count_too_short(&mut self) {
        self.port.too_short += 1;
    }

    pub(crate) fn count_too_long(&mut self) {
        self.port.too_long += 1;
    }

    pub(super) fn count_link_down(&mut self) {
        self.port.link_downs += 1;
    }

    pub(crate) fn count_vport_sent(&mut self, frame: &[u8]) {
        self.vport.sent.count(frame);
    }

    pub(crate) fn count_vport_received(&mut self, frame: &[u8]) {
        self.vport.received.count(frame);
    }

    pub(crate) fn count_send_error(&mut self) {
        self.vport.send_errors += 1;
    }

    pub(crate) fn count_out_of_buffer(&mut self, set: u8) {
        if let Some(count) = self.out_of_buffer.get_mut(set.into()) {
            *count = count.wrapping_add(1);
        }
    }

    /// What the emulated wire cannot cause, such as a symbol error or a pause frame, stays at zero.
    pub(super) fn read_port_group(&mut self, register: &mut PpcntReg) -> Outcome {
        let PortCounters { sent, received, too_short, too_long, link_downs } = self.port;
        let (group, first_priority) = (register.grp(), register.prio_tc() == 0);
        let set = register.counter_set_mut();
        set.zero();
        match group {
            CounterGroup::IEEE_802_3 => set_halves! { set.eth_802_3_cntrs_grp_data_layout_mut();
                set_a_frames_transmitted_ok_high set_a_frames_transmitted_ok_low = sent.frames();
                set_a_frames_received_ok_high set_a_frames_received_ok_low = received.frames();
                set_a_octets_transmitted_ok_high set_a_octets_transmitted_ok_low = sent.octets();
                set_a_octets_received_ok_high set_a_octets_received_ok_low = received.octets();
                set_a_multicast_frames_xmitted_ok_high set_a_multicast_frames_xmitted_ok_low = sent.multicast.packets();
                set_a_broadcast_frames_xmitted_ok_high set_a_broadcast_frames_xmitted_ok_low = sent.broadcast.packets();
                set_a_multicast_frames_received_ok_high set_a_multicast_frames_received_ok_low = received.multicast.packets();
                set_a_broadcast_frames_received_ok_high set_a_broadcast_frames_received_ok_low = received.broadcast.packets();
                set_a_frame_too_long_errors_high set_a_frame_too_long_errors_low = too_long;
            },
            CounterGroup::RFC_2863 => set_halves! { set.eth_2863_cntrs_grp_data_layout_mut();
                set_if_in_octets_high set_if_in_octets_low = received.octets();
                set_if_out_octets_high set_if_out_octets_low = sent.octets();
                set_if_in_errors_high set_if_in_errors_low = too_short + too_long;
            },
            CounterGroup::RFC_2819 => set_halves! { set.eth_2819_cntrs_grp_data_layout_mut();
                set_ether_stats_pkts_high set_ether_stats_pkts_low = received.frames();
                set_ether_stats_octets_high set_ether_stats_octets_low = received.octets();
                set_ether_stats_undersize_pkts_high set_ether_stats_undersize_pkts_low = too_short;
                set_ether_stats_oversize_pkts_high set_ether_stats_oversize_pkts_low = too_long;
            },
            // The port has no classes of service: all traffic has priority 0.
            CounterGroup::PER_PRIORITY if first_priority => {
                set_halves! { set.eth_per_prio_grp_data_layout_mut();
                    set_rx_frames_high set_rx_frames_low = received.frames();
                    set_rx_octets_high set_rx_octets_low = received.octets();
                    set_tx_frames_high set_tx_frames_low = sent.frames();
                    set_tx_octets_high set_tx_octets_low = sent.octets();
                }
            }
            CounterGroup::PER_PRIORITY => {}
            CounterGroup::PHYSICAL_LAYER => _ = set.phys_layer_cntrs_mut().set_link_down_events(link_downs),
            _ => return Err(GROUP),
        }
        if register.clr() {
            self.port = PortCounters::default();
        }
        Ok(())
    }

    pub(crate) fn query_vport_counter(&mut self, cmd: &mut Command) -> Outcome {
        own_vport(cmd)?;
        let clear = cmd.input::<QueryVportCounterIn>()?.clear();
        let VportCounters { sent, received, send_errors } = self.vport;
        let output = cmd.output::<QueryVportCounterOut>()?;
        *output.received_eth_unicast_mut() = received.unicast;
        *output.received_eth_multicast_mut() = received.multicast;
        *output.received_eth_broadcast_mut() = received.broadcast;
        *output.transmitted_eth_unicast_mut() = sent.unicast;
        *output.transmitted_eth_multicast_mut() = sent.multicast;
        *output.transmitted_eth_broadcast_mut() = sent.broadcast;
        output.transmit_errors_mut().set_packets(send_errors);
        if clear {
            self.vport = VportCounters::default();
        }
        Ok(())
    }

    pub(crate) fn alloc_q_counter(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        let set = objects.create(Kind::CounterSet, cmd.uid, &[])?;
        self.out_of_buffer.insert(set, 0);
        cmd.reply_number(set)
    }

    pub(crate) fn dealloc_q_counter(&mut self, cmd: &mut Command, objects: &mut Objects) -> Outcome {
        cmd.destroy_object(objects, Kind::CounterSet).map(|set| self.out_of_buffer.remove(set))
    }

    pub(crate) fn query_q_counter(&mut self, cmd: &mut Command, objects: &Objects) -> Outcome {
        own_vport(cmd)?;
        let input = cmd.input::<QueryQCounterIn>()?;
        let (set, clear) = (input.counter_set_id().into(), input.clear());
        objects.check(Kind::CounterSet, set, cmd.uid)?;
        let count = self.out_of_buffer.get_mut(set).ok_or(Kind::CounterSet.missing())?;
        cmd.output::<QueryQCounterOut>()?.set_out_of_buffer(*count);
        if clear {
            *count = 0;
        }
        Ok(())
    }
}
