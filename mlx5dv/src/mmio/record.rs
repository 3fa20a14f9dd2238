//! Doorbell records: counters in host memory that the adapter reads.

use std::ptr::NonNull;

use volatile_register::WO;

/// One big-endian word of a doorbell record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordWord(NonNull<WO<u32>>);

impl RecordWord {
    /// The word at `offset`, one of [`prm_layouts::doorbell::record`].
    ///
    /// # Safety
    /// `record` is an aligned doorbell record that outlives the result and its copies.
    pub(crate) unsafe fn new(record: NonNull<u8>, offset: usize) -> Self {
        // SAFETY: both words lie within the record.
        Self(unsafe { record.add(offset) }.cast())
    }

    #[inline(always)]
    pub(crate) fn publish(self, value: u32) {
        // SAFETY: `new` was promised a live, aligned word.
        unsafe { self.0.as_ref().write(value.to_be()) }
    }

    /// For a word that counts WQEs, whose upper half stays 0.
    #[inline(always)]
    pub(crate) fn publish_count(self, count: u16) {
        // SAFETY: as for `publish`; the lower half of a big-endian word is its second.
        unsafe { self.0.cast::<WO<u16>>().add(1).as_ref().write(count.to_be()) }
    }

    pub(crate) fn address(self) -> NonNull<u32> {
        self.0.cast()
    }
}
