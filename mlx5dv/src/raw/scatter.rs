//! Scatter-to-CQE: a small message arrives in its CQE, and the adapter leaves the posted memory unwritten.

use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{CmdHcaCap, Qpc};
use prm_layouts::values::{QpType, RequesterScatter, ResponderScatter};
use prm_layouts::wqe::DataSegment;

use super::PollError;
use super::completion_ring::Entry;

/// What may arrive in a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scatter {
    Messages,
    MessagesAndReplies,
}

/// Turns it on as far as the adapter, the transport and the slots of the send and receive CQs allow.
pub(super) fn enable(
    scatter: Scatter,
    context: &mut Qpc,
    caps: &CmdHcaCap,
    [is_send_large, is_receive_large]: [bool; 2],
) {
    // A datagram in the CQE would lie over the sender's address.
    if !caps.sctr_data_cqe() || context.st() == QpType::UD {
        return;
    }
    let is_initiator = context.st() == QpType::DCI;
    if scatter == Scatter::Messages || context.st() == QpType::UC {
        // No request of UC has a reply.
    } else if is_send_large {
        context.set_cs_req(RequesterScatter::UP_TO_64B);
    } else if !is_initiator || caps.dc_req_scat_data_cqe() {
        context.set_cs_req(RequesterScatter::UP_TO_32B);
    }
    if !is_initiator {
        context.set_cs_res(if is_receive_large {
            ResponderScatter::UP_TO_64B
        } else {
            ResponderScatter::UP_TO_32B
        });
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_stays_behind_its_capability() {
        let general = *CmdHcaCap::default().set_sctr_data_cqe(true);
        let with_dc = *general.clone().set_dc_req_scat_data_cqe(true);
        for (transport, caps, has_large_slots, requester, responder) in [
            (QpType::RC, CmdHcaCap::default(), [true; 2], 0, 0),
            (QpType::RC, general, [false, true], 0x11, 2),
            (QpType::RC, general, [true, false], 0x22, 1),
            (QpType::UC, general, [true; 2], 0, 2),
            (QpType::UD, with_dc, [true; 2], 0, 0),
            (QpType::DCI, general, [false; 2], 0, 0),
            (QpType::DCI, with_dc, [false; 2], 0x11, 0),
            (QpType::DCI, general, [true; 2], 0x22, 0),
        ] {
            let mut context = *Qpc::default().set_st(transport);
            enable(Scatter::MessagesAndReplies, &mut context, &caps, has_large_slots);
            assert_eq!((context.cs_req().0, context.cs_res().0), (requester, responder), "{transport}");
        }
    }
}
