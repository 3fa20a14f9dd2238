//! What the library knows of a [`UmrKey`] while requests change it.
//!
//! Three rules keep safe programs sound, and their data in the right place:
//!
//! - The key keeps every mapping that it has been posted with, until a later mapping or invalidation has succeeded. A
//!   request that fails, is flushed or is abandoned thus frees nothing, whether or not the adapter has applied it.
//! - All outstanding changes are on one queue, so they take effect in the order in which they were recorded.
//! - No change is posted while a range of the key exists. So the length and rights that a range was checked against
//!   hold for as long as it lives, and keys cannot point at each other in a circle.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use prm_layouts::signature::SignatureErrorCqe;

use super::mapping::Layout;
use super::{KeyError, Mapping, SignatureCheckError, SignatureError, Signatures, UmrKey};
use crate::error::{Error, Result};
use crate::memory::mr::Registration;
use crate::memory::{Mr, Sge};
use crate::values::Access;

/// What a key needs to know of a work queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueId {
    /// Tells a send queue from all others, for as long as it has requests outstanding. It is 0 for any receive queue:
    /// a message can come at any time, so no receive is in order with a change.
    sends: usize,
    /// The address of what its completion queue gives each key that has a place there.
    cq: usize,
    /// A queue can be reset while its poller still holds a change that has failed. What follows is in no order with that.
    resets: u32,
}

impl QueueId {
    /// Stands for any shared receive queue, whose receives can complete anywhere.
    pub(crate) const SHARED: Self = Self { sends: 0, cq: 0, resets: 0 };

    pub(crate) fn receives(cq: &Arc<()>) -> Self {
        Self { cq: Arc::as_ptr(cq).addr(), ..Self::SHARED }
    }

    pub(crate) fn sends(in_flight: &Arc<impl Sized>, cq: &Arc<()>) -> Self {
        Self { sends: Arc::as_ptr(in_flight).addr(), ..Self::receives(cq) }
    }

    pub(crate) fn after_reset(self) -> Self {
        Self { resets: self.resets.wrapping_add(1), ..self }
    }
}

/// What a request does to a key.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Map(Mapping),
    Access(Access),
    Invalidate,
}

/// The first signature error that the user may still need to hear of.
#[derive(Clone, Copy, Debug)]
struct Report {
    error: SignatureError,
    was_read: bool,
    /// Whether a mapping has been posted since. Until then the adapter reports no other error.
    is_rearmed: bool,
}

#[derive(Default)]
struct Known {
    /// What the key will be once the outstanding changes have succeeded.
    mapping: Option<Mapping>,
    /// All that the key may point at, each with the number of the change that has brought it.
    kept: VecDeque<(u64, Arc<Layout>)>,
    /// The number of the last change.
    posted: u64,
    outstanding: usize,
    /// Where those are.
    queue: QueueId,
    is_list_in_use: bool,
    /// What all ranges of the key share.
    ranges: Weak<Registration>,
    /// The last that it was given.
    signatures: Option<Signatures>,
    /// Keeps a CQE free for its signature errors.
    reservation: Option<Arc<()>>,
    signature_errors: u32,
    report: Option<Report>,
}

impl Known {
    fn check_no_other(&self, queue: QueueId) -> Result<(), KeyError> {
        if self.outstanding == 0 || self.queue == queue { Ok(()) } else { Err(KeyError::OtherQueue) }
    }
}

/// Lives until firmware has destroyed the key.
pub(crate) struct KeyState(Mutex<Known>);

impl std::fmt::Debug for KeyState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyState")
    }
}

impl KeyState {
    pub(super) fn new(reservation: Option<Arc<()>>) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Known { reservation, ..Known::default() })))
    }

    fn lock(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// 0 if it is not mapped.
    pub(super) fn len(&self) -> usize {
        self.lock().mapping.as_ref().map_or(0, Mapping::len)
    }

    /// The registration that its ranges share, which `make` makes if there is none, and their signatures.
    pub(super) fn registration(&self, make: impl FnOnce(&Mapping) -> Mr) -> Result<(Mr, Option<Signatures>)> {
        let mut known = self.lock();
        let mapping = known.mapping.as_ref().ok_or(KeyError::NotMapped)?;
        let (mr, signatures) =
            (known.ranges.upgrade().map_or_else(|| make(mapping), Mr::sharing), mapping.signatures);
        known.ranges = Arc::downgrade(mr.registration());
        Ok((mr, signatures))
    }

    /// Checks that the key will be mapped by the time that `queue` gets to its next request, and that a signature error
    /// could not overrun the queue's completion queue.
    #[inline(never)]
    pub(crate) fn check_usable(&self, queue: QueueId) -> Result<(), KeyError> {
        let known = self.lock();
        known.check_no_other(queue)?;
        let mapping = known.mapping.as_ref().ok_or(KeyError::NotMapped)?;
        let has_place = known.reservation.as_ref().is_some_and(|cq| Arc::as_ptr(cq).addr() == queue.cq);
        if mapping.signatures.is_none() || has_place { Ok(()) } else { Err(KeyError::OtherCompletionQueue) }
    }

    /// How deep it nests keys, if another key may point at it.
    pub(super) fn depth_as_piece(&self) -> Result<u8> {
        match self.lock().mapping.as_ref().ok_or(KeyError::NotMapped)? {
            Mapping { signatures: None, layout, .. } => Ok(layout.depth),
            _ => Err(Error::invalid("a range of the mapping is of a key with signatures")
                .with_advice("give the signatures to the outermost key")),
        }
    }

    /// Records a SIG_ERR CQE, and says whether the key has ever had signatures.
    pub(super) fn note_signature_error(&self, cqe: &SignatureErrorCqe) -> bool {
        let mut known = self.lock();
        let Some(signatures) = known.signatures else { return false };
        let unread = known.report.filter(|report| !report.was_read).map(|report| report.error);
        let error = unread.unwrap_or_else(|| signatures.explain(cqe));
        known.report = Some(Report { error, was_read: false, is_rearmed: false });
        known.signature_errors = known.signature_errors.wrapping_add(1);
        true
    }

    pub(super) fn check_signatures(&self) -> Result<(), SignatureCheckError> {
        let mut known = self.lock();
        known.signatures.ok_or(SignatureCheckError::NotSigned)?;
        let Some(report) = known.report else { return Ok(()) };
        known.report = (!report.is_rearmed).then_some(Report { was_read: true, ..report });
        Err(SignatureCheckError::BadBlock(report.error))
    }
}

/// A change that may be posted. The key is locked, and nothing is recorded until [`posted`](Self::posted).
pub(crate) struct Admitted<'a> {
    key: &'a UmrKey,
    change: &'a Change,
    queue: QueueId,
    known: MutexGuard<'a, Known>,
    uses_list: bool,
}

impl<'a> Admitted<'a> {
    pub(crate) fn new(key: &'a UmrKey, change: &'a Change, queue: QueueId) -> Result<Self, KeyError> {
        // Before the lock is taken, as one of these could be the key itself.
        if let Change::Map(mapping) = change {
            mapping.layout.check_keys(queue)?;
        }
        let known = key.state().lock();
        known.check_no_other(queue)?;
        if known.ranges.strong_count() > 0 {
            return Err(KeyError::RangeInUse);
        }
        if let &Change::Access(access) = change {
            // This UMR also makes the key valid, so it must not follow an invalidation.
            let mapping = known.mapping.as_ref().ok_or(KeyError::NotMapped)?;
            if !mapping.layout.lacking(access).is_empty() {
                return Err(KeyError::BeyondRights);
            }
        }
        Ok(Self { key, change, queue, known, uses_list: false })
    }

    /// How many signature errors the key has had.
    pub(crate) fn signature_errors(&self) -> u32 {
        self.known.signature_errors
    }

    /// Copies translations to the key's memory for long lists, if it has that.
    pub(crate) fn store_list(&mut self, translations: &[u8]) -> Result<Option<Sge>, KeyError> {
        if self.known.is_list_in_use {
            return Err(KeyError::ListInUse);
        }
        let list = self.key.store_list(translations);
        self.uses_list = list.is_some();
        Ok(list)
    }

    /// Records that its WQE has been written.
    pub(crate) fn posted(self) -> Remapping {
        let Self { key, change, queue, mut known, uses_list } = self;
        let number = known.posted + 1;
        (known.posted, known.queue) = (number, queue);
        known.outstanding += 1;
        known.is_list_in_use |= uses_list;
        match change {
            Change::Map(mapping) => {
                known.kept.push_back((number, mapping.layout.clone()));
                known.mapping = Some(mapping.clone());
                known.signatures = mapping.signatures.or(known.signatures);
                let unread = known.report.filter(|report| !report.was_read);
                known.report = unread.map(|report| Report { is_rearmed: true, ..report });
            }
            &Change::Access(access) => known.mapping.iter_mut().for_each(|mapping| mapping.access = access),
            Change::Invalidate => known.mapping = None,
        }
        let replaces = !matches!(change, Change::Access(_));
        Remapping { key: key.clone(), number, replaces, uses_list, has_succeeded: false }
    }
}

/// An outstanding change, which its queue holds. Dropping it says that the adapter is done with the request, and
/// unless it has [succeeded](Self::succeed), that nobody knows what the key now points at.
#[derive(Debug)]
pub(crate) struct Remapping {
    key: UmrKey,
    number: u64,
    /// Whether the key no longer points at its earlier mappings afterwards.
    replaces: bool,
    uses_list: bool,
    has_succeeded: bool,
}

impl Remapping {
    pub(crate) fn succeed(mut self) {
        self.has_succeeded = true;
    }
}

impl Drop for Remapping {
    fn drop(&mut self) {
        let mut known = self.key.state().lock();
        known.outstanding -= 1;
        known.is_list_in_use &= !self.uses_list;
        if !self.has_succeeded {
            known.mapping = None;
        } else if self.replaces {
            let older = known.kept.partition_point(|&(number, _)| number < self.number);
            let released = Vec::from_iter(known.kept.drain(..older));
            // Their memory may be the user's, whose destructor could use the key.
            drop(known);
            drop(released);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_has_been_reset_waits_for_its_earlier_change() {
        let queue = QueueId::sends(&Arc::new(0), &Arc::default());
        let known = Known { outstanding: 1, queue, ..Known::default() };
        assert_eq!(known.check_no_other(queue), Ok(()));
        assert_eq!(known.check_no_other(queue.after_reset()), Err(KeyError::OtherQueue));
    }
}
