//! The event by which a queue pair in the error state says that it is done with its shared receive queue.
//!
//! It is the queue pair's event and not the shared queue's, so every kernel passes it on.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use prm_layouts::ids::Qpn;
use prm_layouts::values::EventType;

use super::event_channel::{Channel, Reading};
use crate::deadline::Deadline;
use crate::device::{Object, watchdog};
use crate::error::{Error, ErrorKind, Result};

/// The longest wait for the event.
const EVENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for a receive to be flushed, on firmware that does not send the event.
const FLUSH_TIME: Duration = Duration::from_millis(10);

/// The last-WQE events of the queue pairs of one shared queue, which share one descriptor.
#[derive(Debug, Default)]
pub(super) struct LastWqeEvents(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Opened for the first queue pair.
    channel: Option<Channel>,
    /// The queue pairs whose event has come.
    reached: HashSet<Qpn>,
    /// Firmware does not offer the event, or has not sent the last one that was awaited.
    is_missing: bool,
}

impl State {
    fn read_all(&mut self) -> Result<()> {
        while let Some(reading) = self.channel.as_ref().map_or(Ok(None), Channel::read)? {
            if let Reading::Event(cookie, _) = reading {
                self.is_missing = false;
                self.reached.extend(u32::try_from(cookie).ok().and_then(|number| Qpn::new(number).ok()));
            }
        }
        Ok(())
    }

    /// Says whether the event has come in time.
    fn wait(&mut self, qpn: Qpn, timeout: Duration) -> Result<bool> {
        let deadline = Deadline::after(timeout);
        loop {
            self.read_all()?;
            if self.reached.contains(&qpn) {
                return Ok(true);
            }
            if !self.channel.as_ref().map_or(Ok(false), |channel| deadline.readable(channel))? {
                return Ok(false);
            }
        }
    }
}

impl LastWqeEvents {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Subscribes for a new queue pair. It may fail by itself at any time, so this cannot wait until it is stopped.
    pub(super) fn subscribe(&self, object: &Object, qpn: Qpn) -> Result<()> {
        let mut state = self.lock();
        let channel = state.channel.take().map_or_else(|| Channel::new(object.device()), Ok)?;
        match state.channel.insert(channel).subscribe(
            Some(object),
            &[EventType::SRQ_LAST_WQE],
            qpn.get().into(),
        ) {
            Err(error) if error.kind() == ErrorKind::Unsupported => state.is_missing = true,
            other => other?,
        }
        Ok(())
    }

    /// Discards any event from before a reset or destruction, as the QP number will be used again.
    pub(super) fn forget(&self, qpn: Qpn) -> Result<()> {
        let mut state = self.lock();
        state.read_all().map(|()| _ = state.reached.remove(&qpn))
    }

    /// Waits for the event of a queue pair that is in the error state. Its last CQE has then been written.
    pub(super) fn wait(&self, object: &Object, qpn: Qpn, timeout: Duration) -> Result<()> {
        let mut state = self.lock();
        if state.wait(qpn, FLUSH_TIME)? || state.is_missing {
            return Ok(());
        }
        watchdog::check(object.device())?;
        if state.wait(qpn, timeout.min(EVENT_TIMEOUT))? {
            return Ok(());
        }
        let message = format!(
            "QP {qpn} has not said in {:?} that it takes no more receives",
            timeout.min(EVENT_TIMEOUT)
        );
        if timeout < EVENT_TIMEOUT {
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        // Its receives have been flushed by now. Assume that the event is missing, so that other QPs do not wait.
        tracing::warn!(target: "devx::events", "{message}");
        state.is_missing = true;
        Ok(())
    }
}
