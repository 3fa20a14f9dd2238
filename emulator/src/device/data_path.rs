//! How a work queue reports to the driver.

use prm_layouts::cqe::Cqe;
use prm_layouts::ids::Cqn;
use prm_layouts::values::EventType;

use super::Device;
use super::queues::eq::QueueType;

impl Device {
    pub(super) fn cq_inline_room(&self, cqn: Cqn) -> usize {
        self.cqs.inline_room(cqn)
    }

    pub(super) fn complete(&mut self, cqn: Cqn, cqe: Cqe) {
        self.complete_with_data(cqn, cqe, &[]);
    }

    pub(super) fn complete_with_data(&mut self, cqn: Cqn, cqe: Cqe, data: &[u8]) {
        self.cqs.complete(&mut self.platform, &mut self.eqs, cqn, cqe, data);
    }

    pub(super) fn complete_compressibly(&mut self, cqn: Cqn, cqe: Cqe) {
        self.cqs.complete_compressibly(&mut self.platform, &mut self.eqs, cqn, cqe);
    }

    pub(super) fn post_queue_event(&mut self, kind: EventType, queue: QueueType, number: u32) {
        self.eqs.post_queue_event(&mut *self.platform.bus, kind, queue, number);
    }
}
