//! The outstanding receives of a shared queue.

use std::cell::UnsafeCell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::handover::AnyOrder;
use super::slot::{Finished, Posted, Slot};
use super::srq_user::StopHandle;

/// Unlike those of an [`InFlight`](super::in_flight::InFlight), its slots are taken in any order and by any number of
/// completion queues. That costs two locked instructions for each.
#[derive(Debug)]
pub(super) struct SharedInFlight {
    pub(super) slots: AnyOrder<UnsafeCell<Slot>>,
    /// Until the first receive is posted: the users to stop before that, as they have lost their completion queue.
    without_cq: Mutex<Option<Vec<Weak<dyn StopHandle>>>>,
}

// SAFETY: `AnyOrder` gives each slot one owner at a time.
unsafe impl Sync for SharedInFlight {}

impl SharedInFlight {
    pub(super) fn new(slots: usize) -> Arc<Self> {
        Arc::new(Self { slots: AnyOrder::new(slots), without_cq: Mutex::new(Some(Vec::new())) })
    }

    /// The receives that can be outstanding.
    pub(super) fn capacity(&self) -> usize {
        self.slots.len() - 1
    }

    /// Takes the receive that a CQE reports, if that is outstanding and `accept` agrees.
    #[inline(always)]
    pub(super) fn take_if(&self, index: u16, accept: impl FnOnce(&mut Slot) -> bool) -> Option<Finished> {
        let take = |slot: &UnsafeCell<Slot>| {
            // SAFETY: the slot is posted and is this call's alone, and a CQE covers it.
            let Finished { tag, held, .. } = unsafe { (*slot.get()).take() };
            (tag, held)
        };
        // SAFETY: the slot is this call's alone.
        let (tag, held) = self.slots.take(index, |slot| accept(unsafe { &mut *slot.get() }), take)?;
        // As a constant, this is not read or tested.
        Some(Finished { tag, held, posted: Posted::RECEIVE })
    }

    fn without_cq(&self) -> MutexGuard<'_, Option<Vec<Weak<dyn StopHandle>>>> {
        self.without_cq.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps a user whose completion queue is going away from taking any more receives. While there has never been
    /// one to take, it may go on serving READs and WRITEs.
    pub(super) fn stop_before_next_receive(&self, user: &Arc<dyn StopHandle>) {
        if let Some(users) = &mut *self.without_cq() {
            if users.len() == users.capacity() {
                users.retain(|user| user.strong_count() > 0);
            }
            return users.push(Arc::downgrade(user));
        }
        user.stop();
    }

    /// Comes before the adapter learns of the first receive.
    pub(super) fn stop_users_without_cq(&self) {
        let users = self.without_cq().take();
        users.into_iter().flatten().filter_map(|user| user.upgrade()).for_each(|user| user.stop());
    }
}

impl Drop for SharedInFlight {
    fn drop(&mut self) {
        // The shared queue keeps this until firmware has destroyed it, so the adapter is done with all.
        (0..=u16::MAX).take(self.slots.len()).for_each(|index| drop(self.take_if(index, |_| true)));
    }
}
