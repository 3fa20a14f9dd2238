//! Finds the rings of a program's queues, for a tool that reads or writes them in the adapter's place.

use std::ptr::NonNull;

use prm_layouts::Layout;
use prm_layouts::ids::UmemId;
use prm_layouts::ifc::GeneralObjInCmdHdr;
use prm_layouts::values::Opcode;
use zerocopy::FromBytes;

use super::adapter::Adapter;
use super::context::Resource;
use super::errno::{Errno, Result};
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

const QUEUE_QUERIES: [Opcode; 5] =
    [Opcode::QUERY_CQ, Opcode::QUERY_QP, Opcode::QUERY_RMP, Opcode::QUERY_RQ, Opcode::QUERY_SQ];

impl Adapter {
    /// Runs QUERY_CQ, QUERY_QP, QUERY_RMP, QUERY_RQ or QUERY_SQ as the kernel, which may ask about anyone's queue.
    ///
    /// # Errors
    /// `EINVAL` for any other command, or if there is no such queue.
    pub fn query_queue<Reply: Layout>(&self, input: &[u8]) -> Result<Reply> {
        let (header, _) = GeneralObjInCmdHdr::ref_from_prefix(input).map_err(|_| Errno::EINVAL)?;
        require(QUEUE_QUERIES.contains(&header.opcode()), Errno::EINVAL)?;
        self.lock().query(KERNEL_UID, &mut input.to_vec())
    }

    /// Where the memory of a UMEM lies in this process.
    pub fn umem_memory(&self, umem: UmemId) -> Option<NonNull<[u8]>> {
        let mut kernel = self.lock();
        let address = kernel.resources.values().find_map(|(_, resource)| match *resource {
            Resource::Umem { number, address } if number == umem.get() => Some(address),
            _ => None,
        })?;
        kernel.bus().ok()?.memory_at(address)
    }
}
