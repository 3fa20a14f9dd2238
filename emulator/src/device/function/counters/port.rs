//! What has crossed the physical port, as register PPCNT reports it. Its octets include each frame's FCS.

use prm_layouts::ifc::PpcntReg;
use prm_layouts::values::CounterGroup;
use zerocopy::FromZeros;

use super::{Counted, Traffic};
use crate::device::port::{FCS_BYTES, Port};
use crate::syndrome::{Outcome, refusals};

refusals! {
    GROUP = 0x8301, BAD_PARAM, "the emulator does not model that group of counters";
}

/// The longest frame of each class by which RFC 2819 and the adapter count received frames, but for the last.
const SIZE_CLASSES: [usize; 9] = [64, 127, 255, 511, 1023, 1518, 2047, 4095, 8191];

#[derive(Debug, Default)]
pub(crate) struct PortCounters {
    sent: Traffic,
    received: Traffic,
    received_by_size: [u64; SIZE_CLASSES.len() + 1],
    too_short: u64,
    too_long: u64,
    /// What was not sent, as the port was down or the packet too long.
    discarded: u64,
}

impl PortCounters {
    pub(crate) fn count_sent(&mut self, packet: Counted) {
        self.sent.add(packet.destination, packet.bytes + FCS_BYTES);
    }

    pub(crate) fn count_received(&mut self, packet: Counted) {
        let bytes = packet.bytes + FCS_BYTES;
        self.received.add(packet.destination, bytes);
        self.received_by_size[SIZE_CLASSES.partition_point(|&longest| longest < bytes)] += 1;
    }

    pub(crate) fn count_too_short(&mut self) {
        self.too_short += 1;
    }

    pub(crate) fn count_too_long(&mut self) {
        self.too_long += 1;
    }

    pub(crate) fn count_discarded(&mut self) {
        self.discarded += 1;
    }

    /// What the emulated wire cannot cause, such as a symbol error or a pause frame, stays at zero.
    pub(in crate::device::function) fn read_group(
        &mut self,
        register: &mut PpcntReg,
        port: &Port,
    ) -> Outcome {
        let Self { sent, received, received_by_size: sizes, too_short, too_long, discarded } = *self;
        let (group, first_priority) = (register.grp(), register.prio_tc() == 0);
        let set = register.counter_set_mut();
        set.zero();
        match group {
            CounterGroup::IEEE_802_3 => set_halves! { set.eth_802_3_cntrs_grp_data_layout_mut();
                set_a_frames_transmitted_ok_high set_a_frames_transmitted_ok_low = sent.packets();
                set_a_frames_received_ok_high set_a_frames_received_ok_low = received.packets();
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
                set_if_in_ucast_pkts_high set_if_in_ucast_pkts_low = received.unicast.packets();
                set_if_in_multicast_pkts_high set_if_in_multicast_pkts_low = received.multicast.packets();
                set_if_in_broadcast_pkts_high set_if_in_broadcast_pkts_low = received.broadcast.packets();
                set_if_in_errors_high set_if_in_errors_low = too_short + too_long;
                set_if_out_octets_high set_if_out_octets_low = sent.octets();
                set_if_out_ucast_pkts_high set_if_out_ucast_pkts_low = sent.unicast.packets();
                set_if_out_multicast_pkts_high set_if_out_multicast_pkts_low = sent.multicast.packets();
                set_if_out_broadcast_pkts_high set_if_out_broadcast_pkts_low = sent.broadcast.packets();
                set_if_out_discards_high set_if_out_discards_low = discarded;
            },
            CounterGroup::RFC_2819 => set_halves! { set.eth_2819_cntrs_grp_data_layout_mut();
                set_ether_stats_pkts_high set_ether_stats_pkts_low = received.packets();
                set_ether_stats_octets_high set_ether_stats_octets_low = received.octets();
                set_ether_stats_multicast_pkts_high set_ether_stats_multicast_pkts_low = received.multicast.packets();
                set_ether_stats_broadcast_pkts_high set_ether_stats_broadcast_pkts_low = received.broadcast.packets();
                set_ether_stats_undersize_pkts_high set_ether_stats_undersize_pkts_low = too_short;
                set_ether_stats_oversize_pkts_high set_ether_stats_oversize_pkts_low = too_long;
                set_ether_stats_pkts64octets_high set_ether_stats_pkts64octets_low = sizes[0];
                set_ether_stats_pkts65to127octets_high set_ether_stats_pkts65to127octets_low = sizes[1];
                set_ether_stats_pkts128to255octets_high set_ether_stats_pkts128to255octets_low = sizes[2];
                set_ether_stats_pkts256to511octets_high set_ether_stats_pkts256to511octets_low = sizes[3];
                set_ether_stats_pkts512to1023octets_high set_ether_stats_pkts512to1023octets_low = sizes[4];
                set_ether_stats_pkts1024to1518octets_high set_ether_stats_pkts1024to1518octets_low = sizes[5];
                set_ether_stats_pkts1519to2047octets_high set_ether_stats_pkts1519to2047octets_low = sizes[6];
                set_ether_stats_pkts2048to4095octets_high set_ether_stats_pkts2048to4095octets_low = sizes[7];
                set_ether_stats_pkts4096to8191octets_high set_ether_stats_pkts4096to8191octets_low = sizes[8];
                set_ether_stats_pkts8192to10239octets_high set_ether_stats_pkts8192to10239octets_low = sizes[9];
            },
            // The port has no classes of service: all traffic has priority 0.
            CounterGroup::PER_PRIORITY if first_priority => {
                set_halves! { set.eth_per_prio_grp_data_layout_mut();
                    set_rx_frames_high set_rx_frames_low = received.packets();
                    set_rx_octets_high set_rx_octets_low = received.octets();
                    set_tx_frames_high set_tx_frames_low = sent.packets();
                    set_tx_octets_high set_tx_octets_low = sent.octets();
                }
            }
            CounterGroup::PER_PRIORITY => {}
            CounterGroup::PHYSICAL_LAYER => {
                _ = set.phys_layer_cntrs_mut().set_link_down_events(port.times_down())
            }
            // These stop at their largest value.
            CounterGroup::INFINIBAND => {
                set.ib_port_cntrs_grp_data_layout_mut()
                    .set_link_downed_counter(port.times_down().try_into().unwrap_or(u8::MAX))
                    .set_port_rcv_errors((too_short + too_long).try_into().unwrap_or(u16::MAX))
                    .set_port_xmit_discards(discarded.try_into().unwrap_or(u16::MAX));
            }
            _ => return Err(GROUP),
        }
        if register.clr() {
            *self = Self::default();
        }
        Ok(())
    }
}
