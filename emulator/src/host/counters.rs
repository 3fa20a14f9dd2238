//! The port's set of queue counters, which Linux shows as `hw_counters`.

use prm_layouts::ifc::{QueryQCounterIn, QueryQCounterOut};
use prm_layouts::values::Opcode;
use zerocopy::IntoBytes;

use super::context::Context;
use super::errno::{Errno, Result};
use super::kernel::Kernel;
use crate::device::objects::{KERNEL_UID, SHARED_UID};
use crate::syndrome::require;

impl Kernel {
    /// Any user's queue may name the set (`mlx5_ib_alloc_counters`).
    pub(super) fn allocate_counter_set(&mut self) -> Result {
        self.counter_set = self.allocate(SHARED_UID, Opcode::ALLOC_Q_COUNTER)? as u8;
        Ok(())
    }
}

impl Context {
    /// The `counter_set_id` that `mlx5dv_devx_qp_query` finds in a verbs queue pair of the port.
    pub fn counter_set(&self, port: u8) -> Result<u8> {
        let kernel = self.adapter.lock();
        require((1..=kernel.ports()).contains(&port), Errno::EINVAL)?;
        Ok(kernel.counter_set)
    }

    /// What the port's folder `hw_counters` in sysfs shows.
    pub fn hw_counters(&self) -> Result<QueryQCounterOut> {
        let (kernel, mut input) = (&mut *self.adapter.lock(), QueryQCounterIn::default());
        input.set_opcode(Opcode::QUERY_Q_COUNTER).set_counter_set_id(kernel.counter_set);
        kernel.query(KERNEL_UID, input.as_mut_bytes())
    }
}
