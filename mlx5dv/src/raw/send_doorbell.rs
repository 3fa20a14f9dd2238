//! Tells the adapter of WQEs that a [`SendCursor`] has written.

use prm_layouts::doorbell::record;
use prm_layouts::wqe::MAX_UNITS;

use super::SendRingParts;
use super::ring_memory::check_ring;
use super::send_cursor::{SendCursor, Written};
use crate::error::Result;
use crate::mmio::{RecordWord, Register, barrier};

#[derive(Debug)]
pub(crate) struct Doorbells {
    pub(crate) record: RecordWord,
    pub(crate) register: Register,
}

impl Doorbells {
    /// Both halves of a send queue's producer side.
    ///
    /// # Safety
    /// As for [`SendRing::from_raw_parts`](super::SendRing::from_raw_parts).
    pub(crate) unsafe fn with_cursor(parts: &SendRingParts) -> Result<(Self, SendCursor)> {
        check_ring("send", parts.ring, parts.blocks, parts.record)?;
        let max_units = MAX_UNITS.min(parts.max_wqe_bytes / prm_layouts::wqe::UNIT);
        // SAFETY: the caller vouches for the memory, and its size and alignment have been checked.
        unsafe {
            let record = RecordWord::new(parts.record, record::SEND);
            let register = Register::new(parts.register, parts.register_kind);
            Ok((
                Self { record, register },
                SendCursor::new(parts.ring.as_ptr(), parts.blocks, parts.qpn, max_units),
            ))
        }
    }

    #[inline(always)]
    fn publish(&self, head: u16) {
        // The adapter may fetch as soon as the record moves, so the WQEs must be there first.
        barrier::to_device();
        self.record.publish_count(head);
    }

    /// Rings for everything before `head`. `doorbell` is that of the last WQE.
    #[inline(always)]
    pub(crate) fn ring(&mut self, head: u16, doorbell: u64) {
        self.publish(head);
        self.register.ring(doorbell);
    }

    /// Rings for one WQE, the only one since the last doorbell: by BlueFlame where the register allows.
    #[inline(always)]
    pub(crate) fn ring_lone(&mut self, cursor: &SendCursor, wqe: Written) {
        self.publish(cursor.head());
        // One that is just a control segment gains nothing.
        if wqe.has_body && self.register.takes_copy(wqe.blocks) {
            let block = |nth| cursor.block_of(&wqe, nth).cast_const();
            // SAFETY: the register takes the copy, and every block lies in the ring and is aligned.
            unsafe { self.register.copy(wqe.blocks, block) };
        } else {
            self.register.ring(wqe.doorbell);
        }
    }
}
