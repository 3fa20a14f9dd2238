//! A spin lock on test-and-set.

use std::time::{Duration, Instant};
use std::{hint, thread};

use super::data::WIDEST;
use super::{Flag, Word};
use crate::error::{Error, ErrorKind, Result};
use crate::mmio::barrier;

/// How long a waiter spins. It outlasts a short critical section, in which each access is a trip over PCIe.
const SPIN_TIME: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(10);

/// A lock in device memory, for the threads of this process and of all that are
/// [attached](super::DeviceMemory::attach). It is taken by one test-and-set, and released by one store.
///
/// Whoever takes it sees all that earlier holders wrote, in device memory and in host memory. It does not wait for
/// their work requests. It is neither fair nor reentrant, and a panic releases it.
///
/// **A process that dies while it holds the lock leaves it held**, as the flag does not say whose it is. Others then
/// time out, until one of them calls [`force_unlock`](Self::force_unlock).
///
/// **No hardware has confirmed it.** It relies on the adapter taking a store to the memory and a load from the
/// test-and-set address in the order in which they arrive. `devx selftest lock` tries that.
///
/// ```
/// use std::time::Duration;
/// use mlx5dv::{Device, memic::DeviceMemory};
///
/// let memory = DeviceMemory::new(&Device::open("emu")?, 64)?;
/// let flags = memory.map_test_and_set()?;
/// let lock = flags.lock_at::<u8>(0)?;
/// let guard = lock.lock(Duration::from_secs(1))?;
/// assert!(lock.try_lock().is_none());
/// drop(guard);
/// assert!(lock.try_lock().is_some());
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[doc(alias("mutex", "spinlock"))]
#[derive(Clone, Copy, Debug)]
pub struct Lock<'window, T>(pub(super) Flag<'window, T>);

/// Holds a [`Lock`] until it is dropped.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard<'window, T: Word>(Lock<'window, T>);

impl<'window, T: Word> Lock<'window, T> {
    /// Takes it if it is free, with one load. The guard must be kept:
    ///
    /// ```compile_fail
    /// # #![deny(unused_must_use)]
    /// # fn enter(lock: mlx5dv::memic::Lock<'_, u8>) {
    /// lock.try_lock();
    /// # }
    /// ```
    #[inline]
    #[must_use = "the lock is released when the guard is dropped"]
    pub fn try_lock(self) -> Option<LockGuard<'window, T>> {
        (self.0.test_and_set() == T::from(0)).then(|| LockGuard(self))
    }

    /// Takes it as soon as it is free. It spins at first, and then sleeps for up to 10 ms between attempts.
    ///
    /// # Errors
    /// `TimedOut` if no attempt found it free: it is much in demand, its holder has died, or the adapter has failed.
    #[inline]
    pub fn lock(self, timeout: Duration) -> Result<LockGuard<'window, T>> {
        self.try_lock().map_or_else(|| self.wait(timeout), Ok)
    }

    #[cold]
    fn wait(self, timeout: Duration) -> Result<LockGuard<'window, T>> {
        let started = Instant::now();
        while let Some(left) = timeout.checked_sub(started.elapsed()) {
            match started.elapsed() {
                waited if waited < SPIN_TIME => hint::spin_loop(),
                // The holder may need this processor, and every attempt delays its accesses to the adapter.
                waited => thread::sleep(waited.min(LONGEST_SLEEP).min(left)),
            }
            if let Some(guard) = self.try_lock() {
                return Ok(guard);
            }
        }
        let offset = self.0.0.offset;
        let message =
            format!("the lock at offset {offset} of the device memory was not free within {timeout:?}");
        Err(Error::new(ErrorKind::TimedOut, message)
            .with_advice("if its holder has died, repair what it guards and call `force_unlock`"))
    }

    /// Releases it, whoever holds it. If that holder is still alive, there can then be two.
    #[inline]
    pub fn force_unlock(self) {
        let (data, offset) = (self.0.0.memory.data, self.0.0.offset);
        // The store's own flush holds back no load of the critical section.
        barrier::full();
        // SAFETY: `lock_at` has checked that the flag starts a word, whole words are mapped, and the borrow keeps
        // them so.
        unsafe {
            if size_of::<T>() == WIDEST { data.store(offset, 0_u64) } else { data.store(offset, 0_u32) }
        }
    }
}

impl<T: Word> Drop for LockGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.force_unlock();
    }
}
