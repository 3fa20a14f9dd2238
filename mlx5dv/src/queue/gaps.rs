//! Decides whether to trust a CQE whose WQE counter skips requests that should have had CQEs of their own.
//!
//! Either those were lost, or this one's counter is wrong and the adapter still uses the buffers. So it is trusted only
//! if the CQEs that its queue has just discarded account for the gap: there are at least as many as are missing, or the
//! last of them names the last missing request.

use prm_layouts::cqe::Cqe;

use super::in_flight::{Discarded, InFlight};
use super::members::{Members, Side};

/// The outstanding requests that are older than the one that a CQE names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Preceding {
    /// Only requests that asked for no CQE, if any.
    Unsignalled,
    /// Requests that are over, though their CQEs were lost or discarded.
    Unreported,
}

/// The counter of each outstanding request, and whether a CQE must come for it. For the poller.
fn outstanding(in_flight: &InFlight) -> impl Iterator<Item = (u16, bool)> {
    in_flight.requests().map(|(counter, posted)| (counter, posted.signal.gets_cqe()))
}

/// The counter that the work queue's next CQE should have.
fn due(in_flight: &InFlight) -> Option<u16> {
    outstanding(in_flight).find_map(|(counter, is_reported)| is_reported.then_some(counter))
}

/// What the work queue has discarded while waiting for the CQE that is due now.
fn discarded(in_flight: &InFlight) -> Option<Discarded> {
    in_flight.lock().filter(|discarded| Some(discarded.due) == due(in_flight))
}

/// Whether the work queue has discarded a CQE, and accepted none since.
pub(super) fn has_discarded(in_flight: &InFlight) -> bool {
    discarded(in_flight).is_some()
}

/// Classifies the requests before the one that `cqe` names; `None` if the CQE must be discarded.
pub(super) fn classify(cqe: &Cqe, in_flight: &InFlight) -> Option<Preceding> {
    let (discarded, mut missing, mut last_missing) = (discarded(in_flight), 0, None);
    for (counter, is_reported) in outstanding(in_flight) {
        if counter == cqe.wqe_counter() {
            let explains = |it: Discarded| it.count >= missing || Some(it.last) == last_missing;
            return match missing {
                0 => Some(Preceding::Unsignalled),
                _ => discarded.is_some_and(explains).then_some(Preceding::Unreported),
            };
        }
        if is_reported {
            (missing, last_missing) = (missing + 1, Some(counter));
        }
    }
    None
}

/// Records a discarded CQE with the work queue whose next CQE it would be, if at most one of its fields is wrong.
pub(super) fn note_discarded(cqe: &Cqe, members: &Members) {
    let named =
        members.indexed().filter(|(index, member)| *index == cqe.srqn_uidx() || member.qpn == cqe.qpn());
    for (index, member) in named {
        let mut in_flight = [(&member.send, Side::Send), (&member.receive, Side::Receive)];
        in_flight.sort_by_key(|&(_, side)| Side::of(cqe.opcode()) != Some(side));
        for (in_flight, side) in in_flight {
            let Some(in_flight) = in_flight else { continue };
            let mut record = in_flight.lock();
            let Some(due) = due(in_flight) else { continue };
            let counter = cqe.wqe_counter();
            let wrong = [
                index != cqe.srqn_uidx(),
                member.qpn != cqe.qpn(),
                Side::of(cqe.opcode()) != Some(side),
                counter != due,
            ];
            if wrong.into_iter().filter(|&is_wrong| is_wrong).count() <= 1 {
                let earlier = record.filter(|it| it.due == due).map_or(0, |it| it.count);
                *record = Some(Discarded { due, count: earlier + 1, last: counter });
                return;
            }
        }
    }
}
