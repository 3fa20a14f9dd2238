//! Counts events, and says which of them a fault strikes.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use super::{Effect, Event, Injection};

/// Shared, since MEMIC operations run on their callers' threads.
#[derive(Debug, Default)]
pub(crate) struct Injector {
    /// Whether any fault is set, so that the data path need not take the lock to find out.
    armed: AtomicBool,
    /// Each fault, with the count of its events so far.
    faults: Mutex<Vec<(Injection, u64)>>,
    strikes: AtomicU64,
    /// A fault has killed the adapter. Replacing the faults does not revive it.
    lost: AtomicBool,
}

impl Injector {
    /// Replaces the faults, and counts anew.
    pub(crate) fn set(&self, faults: &[Injection]) {
        let mut present = self.faults.lock().unwrap_or_else(PoisonError::into_inner);
        *present = faults.iter().map(|fault| (fault.clone(), 0)).collect();
        self.strikes.store(0, Ordering::Relaxed);
        self.armed.store(!faults.is_empty(), Ordering::Release);
    }

    /// The faults that strike operations on device memory, with a space after each.
    pub(crate) fn memic_faults(&self) -> String {
        let faults = self.faults.lock().unwrap_or_else(PoisonError::into_inner);
        faults.iter().filter_map(|(fault, _)| Some(fault.memic_text()? + " ")).collect()
    }

    pub(crate) fn strikes(&self) -> u64 {
        self.strikes.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_lost(&self) {
        self.lost.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.lost.load(Ordering::Relaxed)
    }

    /// Counts an event. Of several faults that would strike it, the first does.
    #[inline]
    pub(crate) fn on_event(&self, event: Event) -> Option<Effect> {
        if self.armed.load(Ordering::Acquire) { self.count(event) } else { None }
    }

    #[cold]
    fn count(&self, event: Event) -> Option<Effect> {
        let mut effect = None;
        for (fault, seen) in self.faults.lock().unwrap_or_else(PoisonError::into_inner).iter_mut() {
            if fault.event.map_or(matches!(event, Event::Command(_)), |wanted| wanted == event) {
                *seen += 1;
                effect = effect.or(fault.occurrences.contains(seen).then_some(fault.effect));
            }
        }
        effect.inspect(|effect| {
            self.strikes.fetch_add(1, Ordering::Relaxed);
            tracing::debug!(target: "devx_emulator::fault", ?event, ?effect, "injected");
        })
    }
}
