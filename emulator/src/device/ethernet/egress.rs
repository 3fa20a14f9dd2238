//! A frame's departure: by loopback to the function's own queues, and out of the port.

use super::ingress::Ingress;
use super::offload::{self, Checksums};
use crate::device::data_path::DataPath;
use crate::device::function::counters::Counted;
use crate::device::schedule::Schedule;
use crate::wire::Wire;

/// The port pads a shorter frame.
const MIN_FRAME: usize = 60;

/// What a send queue uses beyond its own state.
pub(super) struct Egress<'a> {
    pub(super) data: DataPath<'a>,
    /// For loopback, and for the port and the counters, which both directions use.
    pub(super) ingress: Ingress<'a>,
    pub(super) wire: &'a mut Wire,
    pub(super) schedule: &'a mut Schedule,
    /// Whether every frame must have its first bytes inline, whatever its queue's context says.
    pub(super) demands_l2_inline: bool,
    pub(super) is_switchdev: bool,
}

impl Egress<'_> {
    /// Offers a frame to the function's own queues, then sends it out of the port.
    pub(super) fn send_frame(&mut self, domain: u32, mut frame: Vec<u8>, checksums: Checksums) {
        if !self.ingress.port.fits_frame(frame.len()) {
            self.ingress.counters.vport.count_send_error(Counted::frame(&frame));
            return self.data.note_drop(domain, "a frame that is longer than the port's MTU");
        }
        offload::insert(&mut frame, checksums);
        self.ingress.counters.vport.count_sent(Counted::frame(&frame));
        self.ingress.loop_back(&mut self.data, domain, &frame);
        // The switch forwards only what a rule names. Linux adds one for each verbs queue
        // (`create_flow_rule_vport_sq`), and DPDK for each of its own (`mlx5_flow_create_devx_sq_miss_flow`).
        if self.is_switchdev {
            return self.data.note_drop(domain, "a frame of a send queue for which the switch has no rule");
        }
        if self.ingress.port.is_up() {
            frame.resize(frame.len().max(MIN_FRAME), 0);
            self.ingress.counters.port.count_sent(Counted::frame(&frame));
            self.wire.send_frame(&frame);
        } else {
            self.ingress.counters.port.count_discarded();
        }
    }
}
