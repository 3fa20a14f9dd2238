//! The queues that complete on one completion queue, by their `user_index`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::ids::Qpn;
use prm_layouts::values::{CqeFormat, CqeOpcode};

use super::in_flight::InFlight;
use super::shared_in_flight::{SharedInFlight, SharedPoller};
use super::srq_user::StopHandle;
use crate::error::Result;
use crate::raw::polled::is_send;
use crate::raw::{Identity, is_receive, uses_receive};

/// One of the two work queues of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Receive,
}

impl Side {
    /// The one that a CQE with this opcode is for.
    pub(super) fn of(opcode: CqeOpcode) -> Option<Self> {
        is_send(opcode).then_some(Self::Send).or(uses_receive(opcode).then_some(Self::Receive))
    }
}

/// How far the dropping of a queue pair or DC target has come.
#[derive(Debug, Default)]
pub(super) struct DropState(AtomicU8);

impl DropState {
    const LIVE: u8 = 0;
    const DROPPED: u8 = 1;
    const DESTROYED: u8 = 2;

    /// From now on its own requests are abandoned, though it may still get CQEs.
    pub(super) fn set_dropped(&self) {
        self.0.store(Self::DROPPED, Ordering::SeqCst);
    }

    #[inline(always)]
    pub(super) fn is_dropped(&self) -> bool {
        self.0.load(Ordering::Relaxed) != Self::LIVE
    }

    fn is_destroyed(&self) -> bool {
        self.0.load(Ordering::Acquire) == Self::DESTROYED
    }
}

/// A queue pair or DC target, as far as it completes on this queue.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) qpn: Qpn,
    pub(super) send: Option<Arc<InFlight>>,
    pub(super) receive: Option<Arc<InFlight>>,
    pub(super) shared: Option<Arc<SharedPoller>>,
    /// Present if `shared` is.
    pub(super) srq_user: Option<Arc<dyn StopHandle>>,
    /// The bytes before each message in its receives.
    pub(super) header_bytes: u8,
    /// Whether its small messages arrive in their CQEs.
    pub(super) scatters: bool,
    /// The CQEs that are kept free for its own queues.
    pub(super) reserved: usize,
    pub(super) drop_state: Arc<DropState>,
}

impl Member {
    /// Whether a CQE reports a message, in a format that it has asked for.
    #[inline(always)]
    pub(super) fn is_message(&self, op_own: OpOwn) -> bool {
        let format = op_own.format();
        is_receive(op_own.opcode())
            && (format == CqeFormat::PLAIN || format == CqeFormat::SCATTER_32 && self.scatters)
    }

    /// Its number, with a mark that is the same for all members whose shared receives can be polled in one run.
    #[inline(always)]
    pub(super) fn sharer(&self) -> Option<Identity> {
        let poller = self.shared.as_ref().filter(|poller| poller.mark != 0 && self.header_bytes == 0)?;
        Some(Identity::marked(self.qpn, poller.mark << 1 | u8::from(self.scatters)))
    }

    pub(super) fn in_flight(&self, side: Side) -> Option<&InFlight> {
        if side == Side::Send { self.send.as_deref() } else { self.receive.as_deref() }
    }
}

/// Dropped once firmware has destroyed a queue pair, and never otherwise. Until then it keeps the buffers of
/// its requests, whatever becomes of its completion queues.
#[derive(Debug, Default)]
pub(super) struct DestroyNotice {
    pub(super) in_flight: Vec<Arc<InFlight>>,
    pub(super) drop_state: Arc<DropState>,
    /// The [`Members::has_destroyed`] of its completion queues.
    pub(super) cq_flags: Vec<Arc<AtomicBool>>,
}

impl Drop for DestroyNotice {
    fn drop(&mut self) {
        self.in_flight.clear();
        self.drop_state.0.store(DropState::DESTROYED, Ordering::Release);
        self.cq_flags.iter().for_each(|flag| flag.store(true, Ordering::Release));
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    /// The index of the table's first entry. A queue pair on two completion queues has one index for both, which
    /// is high if either has many members.
    base: u32,
    table: Vec<Option<Member>>,
    /// The [`Member::sharer`] of each entry of the table. A run reads only this, so thousands of queue pairs fit the
    /// first cache.
    sharers: Vec<Identity>,
    /// Indices within the table that are not in use.
    vacant: Vec<u32>,
    /// One for each shared queue that members use.
    pollers: Vec<Arc<SharedPoller>>,
    pub(super) reserved: usize,
    pub(super) has_destroyed: Arc<AtomicBool>,
}

impl Members {
    /// The member that a CQE is for. An index is not reused while CQEs of its last member wait.
    #[inline(always)]
    pub(super) fn of(&self, cqe: &Cqe) -> Option<&Member> {
        self.get(cqe.srqn_uidx()).filter(|member| member.qpn == cqe.qpn())
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&Member> {
        self.table.get(index.wrapping_sub(self.base) as usize)?.as_ref()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.table.iter().flatten()
    }

    /// With their indices.
    pub(super) fn indexed(&self) -> impl Iterator<Item = (u32, &Member)> {
        (self.base..).zip(&self.table).filter_map(|(index, member)| Some((index, member.as_ref()?)))
    }

    pub(super) fn shared_queues(&self) -> impl Iterator<Item = &Arc<SharedInFlight>> {
        self.pollers.iter().map(|poller| &poller.in_flight)
    }

    /// Whether the requests of `in_flight` complete here.
    pub(super) fn holds(&self, in_flight: &InFlight) -> bool {
        let mut all = self.iter().flat_map(|member| member.send.iter().chain(&member.receive));
        all.any(|own| std::ptr::eq(&**own, in_flight))
    }

    /// Whether the shared receives that `srq_user` takes complete here.
    pub(super) fn holds_srq_user(&self, srq_user: &Arc<dyn StopHandle>) -> bool {
        self.iter().flat_map(|member| &member.srq_user).any(|own| Arc::ptr_eq(own, srq_user))
    }

    /// For a new member that uses a shared queue. CQEs are kept free for that once, while it has any.
    pub(super) fn poller_of(&mut self, in_flight: &Arc<SharedInFlight>) -> Result<Arc<SharedPoller>> {
        if let Some(known) = self.pollers.iter().find(|poller| Arc::ptr_eq(&poller.in_flight, in_flight)) {
            return Ok(known.clone());
        }
        let mut marks: BTreeSet<u8> = (1..=u8::MAX >> 1).collect();
        self.pollers.iter().for_each(|poller| _ = marks.remove(&poller.mark));
        let poller = Arc::new(SharedPoller::new(in_flight, marks.pop_first().unwrap_or(0))?);
        self.reserved += in_flight.capacity();
        self.pollers.push(poller.clone());
        Ok(poller)
    }

    /// Finds the marked number for a user index.
    #[inline(always)]
    pub(super) fn sharers(&self) -> impl Fn(u32) -> Option<Identity> {
        let (sharers, base) = (self.sharers.as_slice(), self.base);
        move |index| sharers.get(index.wrapping_sub(base) as usize).copied()
    }

    fn end(&self) -> u32 {
        self.base + self.table.len() as u32
    }

    /// An index that is free in all of `tables`.
    pub(super) fn free_index(tables: &[&Self]) -> u32 {
        let is_free =
            |&index: &u32| tables.iter().all(|members| index >= members.base && members.get(index).is_none());
        let mut reusable = tables.iter().flat_map(|members| members.vacant.iter().rev().copied());
        reusable
            .find(is_free)
            .unwrap_or_else(|| tables.iter().map(|members| members.end()).max().unwrap_or(0))
    }

    /// `index` is from [`free_index`](Self::free_index).
    pub(super) fn insert(&mut self, index: u32, member: Member) {
        if self.table.is_empty() {
            self.base = index;
        }
        if let Some(place) = self.vacant.iter().rposition(|&vacant| vacant == index) {
            self.vacant.swap_remove(place);
        }
        let (end, place) = (self.end(), (index - self.base) as usize);
        self.vacant.extend(end..index);
        self.table.resize_with(self.table.len().max(place + 1), || None);
        self.reserved += member.reserved;
        self.sharers.resize(self.table.len(), Identity::default());
        self.sharers[place] = member.sharer().unwrap_or_default();
        self.table[place] = Some(member);
    }

    /// Removes the members that have been destroyed, which frees their buffers. `waiting` gives the indices that
    /// CQEs still carry, and is called only once those members can get no more.
    pub(super) fn remove_destroyed<I: Iterator<Item = u32>>(&mut self, waiting: impl FnOnce() -> I) {
        if !self.has_destroyed.swap(false, Ordering::Acquire) {
            return;
        }
        let is_destroyed = |index: &u32| self.get(*index).is_some_and(|it| it.drop_state.is_destroyed());
        let mut leaving: BTreeSet<u32> = (self.base..self.end()).filter(is_destroyed).collect();
        for index in waiting() {
            if leaving.remove(&index) {
                self.has_destroyed.store(true, Ordering::Relaxed);
            }
        }
        for index in leaving {
            let place = (index - self.base) as usize;
            let Some(member) = self.table[place].take() else { continue };
            self.sharers[place] = Identity::default();
            self.reserved -= member.reserved;
            self.vacant.push(index);
        }
        for unused in self.pollers.extract_if(.., |poller| Arc::strong_count(poller) == 1) {
            self.reserved -= unused.in_flight.capacity();
        }
    }
}
