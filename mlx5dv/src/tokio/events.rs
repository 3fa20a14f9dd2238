//! Awaiting an adapter's asynchronous events.

use std::os::fd::AsFd;

use super::readiness::Readiness;
use crate::error::Result;
use crate::events::{Event, Events};

/// [`Events`] that can be awaited.
#[derive(Debug)]
pub struct AsyncEvents {
    readiness: Readiness,
    events: Events,
}

impl AsyncEvents {
    /// Registers `events` with the current runtime.
    ///
    /// # Errors
    /// [`Exhausted`](crate::ErrorKind::Exhausted) if the process is out of descriptors or memory, and
    /// [`System`](crate::ErrorKind::System) if the kernel or the runtime refuses for another reason.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(events: Events) -> Result<Self> {
        Ok(Self { readiness: Readiness::new(events.device().clone(), events.as_fd())?, events })
    }

    /// The next event.
    ///
    /// # Errors
    /// [`System`](crate::ErrorKind::System) if the adapter has died or the runtime is shutting down.
    #[doc(alias = "ibv_get_async_event")]
    pub async fn next(&mut self) -> Result<Event> {
        self.readiness.until(|| self.events.try_next()).await
    }

    /// The events, to watch more.
    pub fn get_ref(&self) -> &Events {
        &self.events
    }
}
