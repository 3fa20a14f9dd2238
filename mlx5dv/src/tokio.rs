//! Awaits completions and events on a tokio runtime that has I/O enabled.
//!
//! No future here loses anything when it is dropped, so all can stand in `select!` and `timeout`.
//!
//! ```
//! use mlx5dv::tokio::AsyncCompletionQueue;
//! use mlx5dv::{CompletionQueue, Device, Pd, RcQp, Request};
//!
//! # tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(async {
//! let device = Device::open("emu")?;
//! let mut cq = AsyncCompletionQueue::new(CompletionQueue::new(&device, 512)?)?;
//! let mut qp = RcQp::new(&Pd::new(&device)?, cq.get_mut())?;
//! qp.connect(&qp.endpoint())?;
//!
//! qp.post(Request::nop().tag(7))?;
//! assert_eq!(cq.next().await?.tag(), 7);
//! # Ok::<(), mlx5dv::Error>(())
//! # }).unwrap();
//! ```

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use ::tokio::io::Interest;
use ::tokio::io::unix::AsyncFd;
use ::tokio::task::coop;

use crate::{Completion, CompletionQueue, CqError, Error, Event, Events, Result, Wake};

#[derive(Debug)]
struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    fn new(descriptor: BorrowedFd<'_>) -> Result<Self> {
        let registered = descriptor.try_clone_to_owned().and_then(|copy| {
            // SAFETY: the copy is owned, and nothing ever reaches it but through the registration.
            Ok(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE)? })
        });
        registered.map(Self).map_err(|error| Error::io("register a descriptor with tokio", &error))
    }

    /// Calls `look`, which empties the descriptor unless it finds something, until it does.
    async fn until<T>(&self, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // A queue that is never empty must not keep other tasks from running.
        coop::consume_budget().await;
        loop {
            if let Some(found) = look()? {
                return Ok(found);
            }
            // Cleared before the next look, so that whatever comes after that look sets it again.
            self.0.readable().await.map_err(|error| Error::io("await a descriptor", &error))?.clear_ready();
        }
    }
}

/// A [`CompletionQueue`] whose completions can be awaited.
#[derive(Debug)]
pub struct AsyncCompletionQueue {
    readiness: Readiness,
    queue: CompletionQueue,
}

impl AsyncCompletionQueue {
    /// Registers `queue` with the current runtime.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(mut queue: CompletionQueue) -> Result<Self> {
        Ok(Self { readiness: Readiness::new(queue.descriptor()?)?, queue })
    }

    /// The next completion.
    pub async fn next(&mut self) -> Result<Completion, CqError> {
        loop {
            self.ready(Wake::Any).await.map_err(CqError::Lost)?;
            if let Some(completion) = self.queue.try_next()? {
                return Ok(completion);
            }
        }
    }

    /// Returns when a completion of this kind waits to be [polled](CompletionQueue::poll).
    pub async fn ready(&mut self, wake: Wake) -> Result<()> {
        let queue = &mut self.queue;
        self.readiness.until(|| Ok((queue.is_waiting(wake) || queue.arm(wake)?).then_some(()))).await
    }

    /// The queue, to poll it or to make queue pairs on it. Do not put another in its place: the runtime would go
    /// on watching this one.
    pub fn get_mut(&mut self) -> &mut CompletionQueue {
        &mut self.queue
    }

    /// Takes the queue back.
    pub fn into_inner(self) -> CompletionQueue {
        self.queue
    }
}

/// [`Events`] that can be awaited.
#[derive(Debug)]
pub struct AsyncEvents {
    readiness: Readiness,
    events: Events,
}

impl AsyncEvents {
    /// Registers `events` with the current runtime.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(events: Events) -> Result<Self> {
        Ok(Self { readiness: Readiness::new(events.as_fd())?, events })
    }

    /// The next event.
    pub async fn next(&mut self) -> Result<Event> {
        self.readiness.until(|| self.events.try_next()).await
    }

    /// The events, to watch more.
    pub fn get_ref(&self) -> &Events {
        &self.events
    }
}
