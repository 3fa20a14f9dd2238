//! Model-checks the library's own source of the hand-over between posting and polling threads.
//!
//! The slots are Loom's cells, which report any two accesses that are not ordered. No model leans on a CQE to order
//! anything, but for the reset.

// Loom's threads are coroutines, which need no `Sync`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::arc_with_non_send_sync)]

mod atomic;
#[path = "../../../mlx5dv/src/queue/handover.rs"]
#[allow(dead_code)]
mod handover;

use std::sync::Arc;

use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, Ordering};
use loom::thread;

use self::atomic::{ORDERED, WEAKENED};
use self::handover::{Freed, InOrder, Position, PostedFlag};

const SOURCE: &str = include_str!("../../../mlx5dv/src/queue/handover.rs");
/// The quickest first, as the search for one that fails goes in this order.
const MODELS: [fn(First); 6] = [
    a_ring_wraps,
    a_ring_is_reset,
    a_sole_poller_takes_a_slot,
    a_sole_poller_gets_a_rival,
    two_pollers_claim_one_slot,
    two_pollers_free_slots,
];

/// Who runs first. Loom looks for a race only with the last access to an atomic, which may be the thread's own load, so
/// from one start alone it misses schedules.
#[derive(Clone, Copy)]
enum First {
    Poster,
    Pollers,
}

impl First {
    /// For the poster, before a step that the pollers race with.
    fn start(self) {
        if let Self::Pollers = self {
            thread::yield_now();
        }
    }
}

fn check(model: fn(First)) {
    [First::Poster, First::Pollers].into_iter().for_each(|first| loom::model(move || model(first)));
}

/// A ring of two slots, each of which holds a request's tag.
#[derive(Default)]
struct Ring {
    counts: InOrder,
    slots: [Cell<Option<u16>>; 2],
}

impl Ring {
    fn slot(&self, count: u16) -> &Cell<Option<u16>> {
        &self.slots[usize::from(count) % self.slots.len()]
    }

    /// Posts `tag` as request `head`, if there is room.
    fn try_post(&self, head: u16, tag: u16) -> bool {
        let has_room = usize::from(head - self.counts.tail()) < self.slots.len();
        if has_room {
            assert_eq!(self.slot(head).replace(Some(tag)), None, "a slot was overwritten");
            self.counts.publish(head + 1);
        }
        has_room
    }

    fn try_poll(&self) -> Option<u16> {
        let (tail, head) = self.counts.outstanding();
        (tail != head).then(|| {
            let tag = self.slot(tail).take().expect("a slot was empty");
            self.counts.release(Position::of(tail + 1));
            tag
        })
    }
}

/// The third request takes the slot of the first. No thread waits, so what is left is done after the join.
fn a_ring_wraps(first: First) {
    let ring = Arc::new(Ring::default());
    let theirs = ring.clone();
    let poller = thread::spawn(move || Vec::from_iter((0..3).filter_map(|_| theirs.try_poll())));
    let post = |head| {
        first.start();
        ring.try_post(head, head)
    };
    let posted = (0..3).take_while(|&head| post(head)).count() as u16;
    let mut polled = poller.join().unwrap();
    polled.extend(std::iter::from_fn(|| ring.try_poll()));
    assert_eq!(polled, Vec::from_iter(0..posted));
}

/// The poster finds the ring empty and counts from 0 again. The poller looks only once it has a CQE, which the
/// barriers around the adapter order after the doorbell.
fn a_ring_is_reset(first: First) {
    let (ring, cqe) = (Arc::new(Ring::default()), Arc::new(AtomicBool::new(false)));
    ring.try_post(0, 1);
    let (theirs, their_cqe) = (ring.clone(), cqe.clone());
    let poller = thread::spawn(move || {
        assert_eq!(theirs.try_poll(), Some(1));
        if their_cqe.load(Ordering::Acquire) {
            assert_eq!(theirs.try_poll(), Some(2));
        }
    });
    first.start();
    if ring.counts.is_empty() {
        ring.counts.reset();
        assert!(ring.try_post(0, 2));
        cqe.store(true, Ordering::Release);
    }
    poller.join().unwrap();
}

/// A shared queue of two slots, with two pollers.
struct Shared {
    slots: [(PostedFlag, Cell<Option<u16>>); 2],
    freed: [Freed; 2],
}

impl Shared {
    /// Unless they are `rivals` from the start, the first does not know of the second.
    fn new(rivals: bool) -> Arc<Self> {
        Arc::new(Self { slots: Default::default(), freed: [Freed::new(2, rivals), Freed::new(2, true)] })
    }

    fn post(&self, index: u16) {
        let (flag, slot) = &self.slots[usize::from(index)];
        assert_eq!(slot.replace(Some(index)), None, "a slot was overwritten");
        flag.set();
    }

    fn take(&self, poller: usize, index: u16, accepts: bool) -> Option<u16> {
        let mut claimer = self.freed[poller].claimer();
        let (flag, slot) = Some(&self.slots[usize::from(index)]).filter(|(flag, _)| claimer.claim(flag))?;
        // Even a poller that declines a CQE has touched the slot.
        slot.set(slot.get());
        if !accepts {
            flag.set();
            return None;
        }
        let taken = slot.take().expect("a slot was empty");
        claimer.free(index);
        Some(taken)
    }

    fn spawn_poller(
        self: &Arc<Self>,
        poller: usize,
        index: u16,
        accepts: bool,
    ) -> thread::JoinHandle<Option<u16>> {
        let shared = self.clone();
        thread::spawn(move || shared.take(poller, index, accepts))
    }

    /// The slots that are posted, and those that wait to be reclaimed.
    fn counts(&self) -> (usize, usize) {
        (self.slots.iter().filter(|(flag, _)| flag.is_set()).count(), self.freed.iter().map(Freed::len).sum())
    }
}

/// Each takes a receive of its own, while the poster reclaims slots and writes to them again.
fn two_pollers_free_slots(first: First) {
    let shared = Shared::new(true);
    shared.post(0);
    let pollers = [0, 1].map(|index| shared.spawn_poller(index.into(), index, true));
    shared.post(1);
    first.start();
    let mut reclaimed = Vec::new();
    let mut reclaim = |index| {
        shared.post(index);
        reclaimed.push(index);
    };
    shared.freed.iter().for_each(|freed| freed.reclaim(&mut reclaim));
    let taken = Vec::from_iter(pollers.into_iter().filter_map(|poller| poller.join().unwrap()));
    shared.freed.iter().for_each(|freed| freed.reclaim(&mut reclaim));
    reclaimed.sort_unstable();
    assert_eq!((reclaimed, shared.counts()), (taken, (2, 0)));
}

/// A false CQE names the receive of another completion queue, and is declined or not. At most one poller gets it.
fn two_pollers_claim_one_slot(first: First) {
    for accepts in [false, true] {
        let shared = Shared::new(true);
        let pollers =
            [(0, accepts), (1, true)].map(|(poller, accepts)| shared.spawn_poller(poller, 0, accepts));
        first.start();
        shared.post(0);
        let taken = pollers.into_iter().filter_map(|poller| poller.join().unwrap()).count();
        assert_eq!(shared.counts(), (1 - taken, taken));
    }
}

fn a_sole_poller_takes_a_slot(first: First) {
    let shared = Shared::new(false);
    let poller = shared.spawn_poller(0, 0, true);
    first.start();
    shared.post(0);
    let taken = usize::from(poller.join().unwrap().is_some());
    assert_eq!(shared.counts(), (1 - taken, taken));
}

/// The second completion queue comes while the first is polled, and at once has a false CQE for the same receive.
fn a_sole_poller_gets_a_rival(first: First) {
    let shared = Shared::new(false);
    shared.post(0);
    let poller = shared.spawn_poller(0, 0, true);
    first.start();
    shared.freed[0].add_rival().unwrap();
    let taken = [shared.take(1, 0, true), poller.join().unwrap()];
    assert_eq!((taken.iter().flatten().count(), shared.counts()), (1, (0, 1)));
}

#[test]
fn each_slot_is_handed_over_whole_and_every_ordering_is_needed() {
    MODELS.into_iter().for_each(check);

    let is_ordered = |text: &str| {
        let code = text.trim_start();
        !code.starts_with("use ")
            && !code.starts_with("//")
            && (code.contains("Acquire") || code.contains("Release") || code.contains("_fence()"))
    };
    let in_source = Vec::from_iter((1..).zip(SOURCE.lines()).filter(|(_, text)| is_ordered(text)));
    let exercised = Vec::from_iter(ORDERED.take());
    assert_eq!(
        exercised,
        Vec::from_iter(in_source.iter().map(|(line, _)| *line)),
        "a model misses an ordering"
    );

    for (line, text) in in_source {
        // A thread for each, as a model that fails leaves Loom's state behind.
        let is_caught = MODELS.into_iter().any(|model| {
            let checker = std::thread::spawn(move || {
                WEAKENED.set(Some(line));
                check(model);
            });
            checker.join().is_err()
        });
        assert!(is_caught, "no model fails when line {line} is relaxed: {}", text.trim());
    }
}
