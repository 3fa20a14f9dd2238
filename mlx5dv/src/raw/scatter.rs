//! Scatter-to-CQE: a small message arrives in its CQE, and the adapter leaves the posted memory unwritten.

use prm_layouts::ids::MemoryKey;
use prm_layouts::wqe::DataSegment;

use super::PollError;
use super::completion_ring::Entry;

/// Copies a CQE's payload to where the WQE said. `payload` is `None` if the CQE claims more than it can hold.
///
/// # Safety
/// The segments name memory of this process that is still lent to the adapter.
pub(super) unsafe fn copy(
    payload: Option<&[u8]>,
    segments: impl Iterator<Item = DataSegment>,
    entry: Entry<'_>,
) -> Result<(), PollError> {
    let mut rest = payload.ok_or(PollError::Unexpected(*entry))?;
    for segment in segments.take_while(|segment| segment.lkey() != MemoryKey::END_OF_LIST) {
        let (part, later) = rest.split_at(rest.len().min(segment.byte_count() as usize));
        let target = std::ptr::with_exposed_provenance_mut::<u8>(segment.addr() as usize);
        // SAFETY: the part is no longer than the segment, and a CQ's ring is never lent to a request.
        unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
        rest = later;
    }
    if rest.is_empty() { Ok(()) } else { Err(PollError::Unexpected(*entry)) }
}
