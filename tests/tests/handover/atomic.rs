//! Loom's atomics, of which the ordering at one place in the source can be weakened.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::Location;
pub(crate) use std::sync::atomic::Ordering;

pub(crate) use loom::thread::yield_now;

loom::thread_local!(static HAS_RUN_HEAVY: Cell<bool> = Cell::new(false));

/// Together with the heavy one of another thread, it acts as this.
#[track_caller]
pub(crate) fn light_fence() {
    if effective(Ordering::SeqCst) == Ordering::SeqCst && !HAS_RUN_HEAVY.with(Cell::get) {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }
}

#[track_caller]
pub(crate) fn heavy_fence() -> std::io::Result<()> {
    light_fence();
    HAS_RUN_HEAVY.with(|it| it.set(true));
    Ok(())
}

/// A line of the source.
pub(crate) type Line = u32;

// Loom runs all threads of a model on the one that calls it.
thread_local! {
    /// The lines that have asked for more than `Relaxed`.
    pub(crate) static ORDERED: RefCell<BTreeSet<Line>> = RefCell::default();
    pub(crate) static WEAKENED: Cell<Option<Line>> = Cell::default();
}

#[track_caller]
fn effective(wanted: Ordering) -> Ordering {
    let line = Location::caller().line();
    if wanted != Ordering::Relaxed {
        ORDERED.with_borrow_mut(|lines| lines.insert(line));
    }
    if WEAKENED.get() == Some(line) { Ordering::Relaxed } else { wanted }
}

/// A swap must come after a store that is meant to be relaxed, or it could read past that. Loom would not let it, so this
/// reports the race.
type RelaxedStores = loom::cell::Cell<()>;

macro_rules! atomics {
    ($($Atomic:ident: $T:ty),*) => {$(
        #[derive(Debug, Default)]
        pub(crate) struct $Atomic(loom::sync::atomic::$Atomic, RelaxedStores);

        #[allow(dead_code)]
        impl $Atomic {
            #[track_caller]
            pub(crate) fn load(&self, ordering: Ordering) -> $T {
                self.0.load(effective(ordering))
            }

            #[track_caller]
            pub(crate) fn store(&self, value: $T, ordering: Ordering) {
                if ordering == Ordering::Relaxed {
                    self.1.set(());
                }
                self.0.store(value, effective(ordering));
            }

            #[track_caller]
            pub(crate) fn swap(&self, value: $T, ordering: Ordering) -> $T {
                self.1.get();
                // Loom lets a store that races with a swap come before it in the order of modifications, even if the
                // swap has read an older value. So one that changes nothing is a load here, which promises less.
                let (ordering, change) = (effective(ordering), |old| (old != value).then_some(value));
                self.0.fetch_update(ordering, Ordering::Relaxed, change).unwrap_or_else(|old| old)
            }
        }
    )*};
}

atomics!(AtomicBool: bool, AtomicU16: u16, AtomicU32: u32);
