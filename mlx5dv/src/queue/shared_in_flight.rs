//! The outstanding receives of a shared queue.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

use super::atomic::has_heavy_fence;
use super::handover::{Claimer, Freed, PostedFlag};
use super::slot::{Finished, Posted, Slot};
use super::srq_user::StopHandle;
use crate::error::{Error, Result};
use crate::raw::{opaque, opaque_pointer, rarely};
use crate::request::ReceiveBuffer;

/// Unlike those of an [`InFlight`](super::in_flight::InFlight), its slots are taken in any order and by any number of
/// completion queues.
#[derive(Debug)]
pub(super) struct SharedInFlight {
    slots: Box<[UnsafeCell<Slot>]>,
    flags: Box<[PostedFlag]>,
    /// The first of a list that only grows, so that the poster walks it with no lock.
    freed: Arc<FreedByCq>,
    /// Whether the first in that list claims slots with no locked instruction.
    has_sole_poller: Mutex<bool>,
    /// Until the first receive is posted: the users to stop before that, as they have lost their completion queue.
    without_cq: Mutex<Option<Vec<Weak<dyn StopHandle>>>>,
}

// SAFETY: the flags and the lists of freed slots give each slot one owner at a time.
unsafe impl Sync for SharedInFlight {}

/// The slots that one completion queue has freed. When that leaves, a later one takes its place.
#[derive(Debug)]
struct FreedByCq {
    freed: Freed,
    has_cq: AtomicBool,
    next: OnceLock<Arc<Self>>,
}

impl FreedByCq {
    fn new(slots: usize, has_rival: bool) -> Arc<Self> {
        Arc::new(Self {
            freed: Freed::new(slots, has_rival),
            has_cq: AtomicBool::new(false),
            next: OnceLock::new(),
        })
    }
}

impl Drop for FreedByCq {
    fn drop(&mut self) {
        // A loop, because the list can be long enough to overflow the stack.
        let mut next = self.next.take();
        while let Some(mut node) = next.and_then(Arc::into_inner) {
            next = node.next.take();
        }
    }
}

/// One completion queue's way to take the receives of a shared queue.
#[derive(Debug)]
pub(super) struct SharedPoller {
    pub(super) in_flight: Arc<SharedInFlight>,
    own: Arc<FreedByCq>,
    /// Tells it from the others of its completion queue, if it is not 0.
    pub(super) mark: u8,
}

impl SharedPoller {
    pub(super) fn new(in_flight: &Arc<SharedInFlight>, mark: u8) -> Result<Self> {
        let mut own = &in_flight.freed;
        while own.has_cq.swap(true, Ordering::Acquire) {
            in_flight.end_sole_polling()?;
            own = own.next.get_or_init(|| FreedByCq::new(in_flight.slots.len(), true));
        }
        Ok(Self { in_flight: in_flight.clone(), own: own.clone(), mark })
    }

    /// Only its completion queue calls this, and has one result at a time.
    #[inline(always)]
    pub(super) fn taker(&self) -> SharedTaker<'_> {
        let SharedInFlight { slots, flags, .. } = &*self.in_flight;
        SharedTaker { slots: UnsafeCell::raw_get(slots.as_ptr()), flags, claimer: self.own.freed.claimer() }
    }
}

impl Drop for SharedPoller {
    fn drop(&mut self) {
        self.own.has_cq.store(false, Ordering::Release);
    }
}

/// A [`SharedPoller`] in registers.
pub(super) struct SharedTaker<'poller> {
    slots: *mut Slot,
    flags: &'poller [PostedFlag],
    claimer: Claimer<'poller>,
}

impl SharedTaker<'_> {
    /// Takes the receive that a CQE reports, if that is outstanding and `accept` agrees.
    #[inline(always)]
    pub(super) fn take_if(&mut self, index: u16, accept: impl FnOnce(&mut Slot) -> bool) -> Option<Finished> {
        let index = opaque(index.into());
        self.flags.get(index).filter(|flag| self.claimer.claim(flag))?;
        // SAFETY: there is a slot for each flag, and this one has been claimed.
        let slot = unsafe { &mut *opaque_pointer(self.slots.add(index)).cast_mut() };
        if !accept(slot) {
            rarely();
            self.flags.get(opaque(index))?.set();
            return None;
        }
        // SAFETY: it was posted, and a CQE covers it.
        let receive = unsafe { slot.take() };
        self.claimer.free(index as u16);
        // As a constant, this is not read or tested.
        Some(Finished { posted: Posted::RECEIVE, ..receive })
    }
}

impl SharedInFlight {
    pub(super) fn new(slots: usize) -> Arc<Self> {
        let has_sole_poller = has_heavy_fence();
        Arc::new(Self {
            slots: (0..slots).map(|_| UnsafeCell::default()).collect(),
            flags: (0..slots).map(|_| PostedFlag::default()).collect(),
            freed: FreedByCq::new(slots, !has_sole_poller),
            has_sole_poller: Mutex::new(has_sole_poller),
            without_cq: Mutex::new(Some(Vec::new())),
        })
    }

    fn end_sole_polling(&self) -> Result<()> {
        let mut has_sole_poller = self.has_sole_poller.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_sole_poller {
            let action = "give a shared queue a second completion queue (membarrier)";
            self.freed.freed.add_rival().map_err(|error| Error::io(action, &error))?;
        }
        *has_sole_poller = false;
        Ok(())
    }

    /// The receives that can be outstanding.
    pub(super) fn capacity(&self) -> usize {
        self.slots.len() - 1
    }

    /// The receives that are outstanding, at some recent moment.
    pub(super) fn posted(&self) -> usize {
        self.flags.iter().filter(|flag| flag.is_set()).count()
    }

    /// Fills a slot and hands it over.
    ///
    /// # Safety
    /// There is such a slot, and it is the poster's.
    #[inline(always)]
    pub(super) unsafe fn post(&self, index: u16, tag: u64, buffer: impl ReceiveBuffer) {
        // SAFETY: the caller makes these promises.
        unsafe {
            let flag = self.flags.get_unchecked(usize::from(index));
            (*self.slots.get_unchecked(usize::from(index)).get()).put(tag, buffer);
            flag.set();
        }
    }

    /// For the poster: what each completion queue has freed.
    #[inline(always)]
    pub(super) fn freed(&self) -> impl Iterator<Item = &Freed> {
        std::iter::successors(Some(&self.freed), |node| node.next.get()).map(|node| &node.freed)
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
        for (slot, _) in self.slots.iter_mut().zip(&self.flags).filter(|(_, flag)| flag.is_set()) {
            // SAFETY: the shared queue keeps this until firmware has destroyed it, so the adapter is done with all.
            drop(unsafe { slot.get_mut().take() });
        }
    }
}
