//! The sizes of a queue pair's rings.

use prm_layouts::wqe::{BLOCK, UNIT};

use crate::device::Device;
use crate::error::Result;
use crate::raw::ring_memory::{MAX_SLOTS, log_size};

/// The receive ring comes first in memory, and the send ring straight after it.
pub(crate) struct Geometry {
    pub(super) log_blocks: u8,
    /// The logarithms of the number of receives, and of the entries in each.
    pub(super) receive: Option<(u8, u8)>,
}

impl Geometry {
    /// Rounds the sizes up. With 0 receives there is no receive ring.
    pub(crate) fn new(
        device: &Device,
        send_blocks: usize,
        receives: usize,
        scatter_entries: usize,
    ) -> Result<Self> {
        let caps = device.caps().general();
        let limit = MAX_SLOTS.min(1 << caps.log_max_qp_sz().min(MAX_SLOTS.ilog2() as u8));
        let log_blocks = log_size("send blocks", send_blocks, limit, "log_max_qp_sz")?;
        if receives == 0 {
            return Ok(Self { log_blocks, receive: None });
        }
        let max_entries = usize::from(caps.max_wqe_sz_rq()) / UNIT;
        let log_entries = log_size("entries for a receive", scatter_entries, max_entries, "max_wqe_sz_rq")?;
        // The send ring after it must start on a block.
        let least = (BLOCK / UNIT) >> log_entries;
        let log_slots = log_size("receives", receives.max(least), limit, "log_max_qp_sz")?;
        Ok(Self { log_blocks, receive: Some((log_slots, log_entries)) })
    }

    /// The blocks of the send ring, and the slots of the receive ring.
    pub(crate) fn ring_sizes(&self) -> (u32, u32) {
        (1 << self.log_blocks, self.receive.map_or(0, |(log_slots, _)| 1 << log_slots))
    }

    pub(super) fn send_offset(&self) -> usize {
        self.receive.map_or(0, |(log_slots, log_entries)| UNIT << (log_slots + log_entries))
    }

    pub(super) fn bytes(&self) -> usize {
        self.send_offset() + (BLOCK << self.log_blocks)
    }
}
