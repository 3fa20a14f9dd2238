//! Work requests that act on the adapter itself and send nothing.

use prm_layouts::values::WqeOpcode;

use crate::device::Device;
use crate::device::fault::Fault;
use crate::device::objects::KERNEL_UID;
use crate::device::qp::Qp;
use crate::device::wqe::Wqe;

impl Device {
    /// Runs once. For anything but a NOP, every earlier request has completed by then.
    pub(super) fn execute_local(&mut self, qp: &Qp, wqe: &Wqe) -> Result<(), Fault> {
        match wqe.control.opcode() {
            WqeOpcode::NOP => Ok(()),
            _ => self.memory.execute_umr(
                &*self.platform.bus,
                &mut self.objects,
                qp.scope(),
                qp.uid == KERNEL_UID,
                wqe,
            ),
        }
    }
}
