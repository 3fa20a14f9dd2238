//! Frames that reached the function and were dropped there, as QUERY_VNIC_ENV reports them.
//!
//! Each field of that reply has a capability of its own, and only those of these two are advertised.

use prm_layouts::ifc::QueryVnicEnvOut;

use crate::device::command::Command;
use crate::device::function::vport::own_vport;
use crate::syndrome::Outcome;

#[derive(Debug, Default)]
pub(crate) struct VnicCounters {
    steering_misses: u64,
    too_long_for_buffer: u32,
}

impl VnicCounters {
    pub(crate) fn count_steering_miss(&mut self) {
        self.steering_misses += 1;
    }

    pub(crate) fn count_too_long_for_buffer(&mut self) {
        self.too_long_for_buffer = self.too_long_for_buffer.wrapping_add(1);
    }

    pub(crate) fn query(&self, cmd: &mut Command) -> Outcome {
        own_vport(cmd)?;
        cmd.output::<QueryVnicEnvOut>()?
            .vport_env_mut()
            .set_nic_receive_steering_discard(self.steering_misses)
            .set_eth_wqe_too_small(self.too_long_for_buffer);
        Ok(())
    }
}
