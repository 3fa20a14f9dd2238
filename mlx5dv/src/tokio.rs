//! Awaits completions and events on a tokio runtime that has I/O enabled.
//!
//! No future here loses anything when it is dropped, so all can stand in `select!` and `timeout`. After a
//! second or two of silence each asks the adapter, with a command, whether it lives, and fails if not.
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

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Weak;
use std::task::Poll;

use ::tokio::io::Interest;
use ::tokio::io::unix::AsyncFd;
use ::tokio::task::coop;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::device::{Device, Object, watchdog};
use crate::error::{Error, Result};
use crate::events::{Event, Events};
use crate::queue::{Completion, CompletionQueue, CqError};
use crate::raw::Wake;

fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, and nothing ever reaches it but through the registration.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE)? })
}

/// A descriptor that becomes readable in each period of the watchdog. The runtime's own timers may be turned off.
fn watchdog_timer() -> io::Result<OwnedFd> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    let period = watchdog::PERIOD.try_into().map_err(io::Error::other)?;
    timerfd_settime(
        &timer,
        TimerfdTimerFlags::empty(),
        &Itimerspec { it_interval: period, it_value: period },
    )?;
    Ok(timer)
}

#[derive(Debug)]
struct Readiness {
    descriptor: AsyncFd<OwnedFd>,
    timer: AsyncFd<OwnedFd>,
    device: Device,
    /// Whether anything has come since the timer last ran out.
    has_heard: bool,
}

impl Readiness {
    fn new(device: Device, descriptor: BorrowedFd<'_>) -> Result<Self> {
        let failure = |error| Error::io("register a descriptor with tokio", &error);
        let descriptor = descriptor.try_clone_to_owned().and_then(register).map_err(failure)?;
        Ok(Self {
            descriptor,
            timer: watchdog_timer().and_then(register).map_err(failure)?,
            device,
            has_heard: false,
        })
    }

    /// Calls `look`, which empties the descriptor unless it finds something, until it does.
    async fn until<T>(&mut self, mut look: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        // A queue that is never empty must not keep other tasks from running.
        coop::consume_budget().await;
        loop {
            if let Some(found) = look()? {
                self.has_heard = true;
                return Ok(found);
            }
            let is_timer = self.wake_up().await.map_err(|error| Error::io("await a descriptor", &error))?;
            if is_timer && !std::mem::take(&mut self.has_heard) {
                watchdog::check(&self.device)?;
            }
        }
    }

    /// Waits for the descriptor or the timer, and says whether it was the timer.
    async fn wake_up(&self) -> io::Result<bool> {
        let (mut ready, is_timer) = poll_fn(|context| match self.descriptor.poll_read_ready(context) {
            Poll::Pending => self.timer.poll_read_ready(context).map_ok(|ready| (ready, true)),
            ready => ready.map_ok(|ready| (ready, false)),
        })
        .await?;
        // Cleared before the next look, so that whatever comes after that look sets it again.
        ready.clear_ready();
        Ok(is_timer && rustix::io::read(&self.timer, &mut [0; size_of::<u64>()]).is_ok())
    }
}

/// A [`CompletionQueue`] whose completions can be awaited.
#[derive(Debug)]
pub struct AsyncCompletionQueue {
    readiness: Readiness,
    queue: CompletionQueue,
    /// The queue that `readiness` is of.
    registered: Weak<Object>,
}

impl AsyncCompletionQueue {
    /// Registers `queue` with the current runtime.
    ///
    /// # Panics
    /// Outside a runtime, as tokio's own types do.
    pub fn new(mut queue: CompletionQueue) -> Result<Self> {
        Ok(Self {
            readiness: Readiness::new(queue.device().clone(), queue.descriptor()?)?,
            registered: queue.cq.identity(),
            queue,
        })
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
        if !std::ptr::eq(self.registered.as_ptr(), queue.cq.object()) {
            self.readiness = Readiness::new(queue.device().clone(), queue.descriptor()?)?;
            self.registered = queue.cq.identity();
        }
        self.readiness.until(|| Ok((queue.is_waiting(wake) || queue.arm(wake)?).then_some(()))).await
    }

    /// The queue, to poll it or to make queue pairs on it.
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
        Ok(Self { readiness: Readiness::new(events.device().clone(), events.as_fd())?, events })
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
