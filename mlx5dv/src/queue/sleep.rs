//! Waiting for completions without using the processor.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{Completion, CompletionQueue, CqError};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::raw::{Cq, Notifier, Wake};

/// Made on first use, so that a queue that is only polled costs no descriptor.
fn notifier<'a>(slot: &'a mut Option<Notifier>, cq: &Cq) -> Result<&'a mut Notifier> {
    let notifier = slot.take().map_or_else(|| Notifier::new(cq), Ok)?;
    Ok(slot.insert(notifier))
}

impl CompletionQueue {
    /// Like [`wait`](Self::wait), but sleeps in the kernel, at the cost of an interrupt for each wake-up.
    ///
    /// # Errors
    /// As for [`wait`](Self::wait); [`Lost`](CqError::Lost) also holds any error of [`sleep`](Self::sleep).
    #[doc(alias = "ibv_get_cq_event")]
    pub fn wait_asleep(&mut self, timeout: Duration) -> Result<Completion, CqError> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(completion) = self.try_next()? {
                return Ok(completion);
            }
            if !self.sleep(Wake::Any, deadline.left()).map_err(CqError::Lost)? {
                return Err(self.timed_out(timeout));
            }
        }
    }

    /// Sleeps until a completion of this kind waits to be polled, and says whether one came in time.
    ///
    /// # Errors
    /// As for [`arm`](Self::arm); `System` also if the adapter has died.
    #[doc(alias = "ibv_get_cq_event")]
    pub fn sleep(&mut self, wake: Wake, timeout: Duration) -> Result<bool> {
        let deadline = Deadline::after(timeout);
        while !self.arm(wake)? {
            let notifier = notifier(&mut self.notifier, &self.cq)?;
            let (device, consumed) = (self.cq.object().device(), self.ring.consumed());
            if deadline.has_passed() || !self.watchdog.readable(device, consumed, &*notifier, deadline)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Clears the [descriptor](Self::descriptor), and asks the adapter to make it readable at the next completion
    /// of this kind.
    ///
    /// Returns whether one waits already. Sleep only if not: no wake-up can then be lost. One can be spurious, so
    /// poll and arm again after each.
    ///
    /// # Errors
    /// As for [`descriptor`](Self::descriptor); `System` also if the descriptor cannot be read.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&mut self, wake: Wake) -> Result<bool> {
        // A caller that polls only when woken may never find the queue empty, which is when `poll` does this.
        self.remove_destroyed();
        notifier(&mut self.notifier, &self.cq)?.arm(&self.ring, wake)
    }

    /// Whether a completion of this kind waits. Unlike [`arm`](Self::arm), it makes no system call.
    #[cfg(feature = "tokio")]
    pub(crate) fn is_waiting(&self, wake: Wake) -> bool {
        wake.is_waiting(&self.ring)
    }

    /// The descriptor of its completion channel, to give `poll` or `epoll` after [`arm`](Self::arm). It stays the same
    /// for the queue's life.
    ///
    /// # Errors
    /// As for [`Notifier::new`], until a call has made the descriptor.
    #[doc(alias("ibv_comp_channel", "ibv_create_comp_channel"))]
    pub fn descriptor(&mut self) -> Result<BorrowedFd<'_>> {
        notifier(&mut self.notifier, &self.cq).map(|notifier| Notifier::as_fd(notifier))
    }
}
