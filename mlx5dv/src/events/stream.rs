//! The events of the objects that a program has chosen.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use prm_layouts::values::EventType;

use super::{Event, EventKind};
use crate::deadline::Deadline;
use crate::device::watchdog::Watchdog;
use crate::device::{Device, Object};
use crate::error::Result;
use crate::queue::{CompletionQueue, SharedQueue};
use crate::raw::event_channel::{Channel, Reading};
use crate::raw::{Cq, Dct, Qp, Srq};
use crate::transport::{DcTarget, QueuePair};

/// The events of watched queues and ports, in order. Its descriptor is readable while one waits, and works with
/// `poll` and `epoll`.
///
/// ```
/// use std::time::Duration;
///
/// use mlx5dv::{CompletionQueue, Device, EventKind, Events, Pd, RcQp, SharedQueue};
///
/// let device = Device::open("emu")?;
/// let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
/// let mut qp = RcQp::builder(&pd).shared_receives(&SharedQueue::new(&pd, 63)?).create(&mut cq)?;
/// let events = Events::new(&device)?;
/// events.watch(&qp, 7)?;
///
/// qp.fail()?;
/// let event = events.wait(Duration::from_secs(5))?;
/// assert_eq!(event.map(|it| (it.tag, it.kind)), Some((7, EventKind::LastReceive(qp.number()))));
/// # Ok::<(), mlx5dv::Error>(())
/// ```
#[doc(alias("mlx5dv_devx_event_channel", "async_fd"))]
#[derive(Debug)]
pub struct Events {
    channel: Channel,
    watchdog: Watchdog,
}

impl Events {
    /// Watches nothing yet.
    ///
    /// # Errors
    /// As for [`Device::check_devx`]; `Exhausted` also if the process has no descriptor left.
    #[doc(alias = "mlx5dv_devx_create_event_channel")]
    pub fn new(device: &Device) -> Result<Self> {
        Ok(Self { channel: Channel::new(device)?, watchdog: Watchdog::default() })
    }

    /// Reports the events of `object`, with `tag`, from now until it is destroyed.
    ///
    /// # Errors
    /// `InvalidInput` if `object` is of another device or is a stopped DC target, and `Unsupported` if firmware reports
    /// none of its events to programs.
    #[doc(alias = "mlx5dv_devx_subscribe_devx_event")]
    pub fn watch(&self, object: &impl Watchable, tag: u64) -> Result<()> {
        object.subscribe(Subscription(&self.channel, tag))
    }

    /// Reports the changes of the adapter's ports, with `tag`.
    ///
    /// # Errors
    /// `Unsupported` if firmware does not report them to programs.
    pub fn watch_ports(&self, tag: u64) -> Result<()> {
        self.channel.subscribe(None, &[EventType::PORT_CHANGE], tag)
    }

    /// The next event, if there is one.
    ///
    /// # Errors
    /// `System` if the descriptor cannot be read. Events that were not read in time are no error: see
    /// [`EventKind::Lost`].
    #[doc(alias = "mlx5dv_devx_get_event")]
    pub fn try_next(&self) -> Result<Option<Event>> {
        Ok(self.channel.read()?.map(|reading| match reading {
            Reading::Event(tag, entry) => Event { tag, kind: (&entry).into() },
            Reading::Lost => Event { tag: 0, kind: EventKind::Lost },
        }))
    }

    /// Sleeps until the next event; `None` if the time runs out.
    ///
    /// # Errors
    /// As for [`try_next`](Self::try_next); `System` also if the adapter has died.
    #[doc(alias = "ibv_get_async_event")]
    pub fn wait(&self, timeout: Duration) -> Result<Option<Event>> {
        let deadline = Deadline::after(timeout);
        loop {
            let event = self.try_next()?;
            if event.is_some() || !self.watchdog.readable(self.device(), 0, self, deadline)? {
                return Ok(event);
            }
        }
    }

    pub(crate) fn device(&self) -> &Device {
        self.channel.device()
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// A channel, and the tag for an object's events on it.
#[derive(Debug)]
pub struct Subscription<'a>(&'a Channel, u64);

impl Subscription<'_> {
    fn to(self, object: &Object, types: &[EventType]) -> Result<()> {
        self.0.subscribe(Some(object), types, self.1)
    }
}

/// What has events: the queue pairs, DC targets, shared queues and completion queues of both layers.
pub trait Watchable: Subscribe {}

/// Only this crate can name the trait, so only this crate implements it.
pub trait Subscribe {
    fn subscribe(&self, subscription: Subscription<'_>) -> Result<()>;
}

const OF_QUEUE_PAIR: &[EventType] = &[
    EventType::WQ_CATAS_ERROR,
    EventType::WQ_INVAL_REQ_ERROR,
    EventType::WQ_ACCESS_ERROR,
    EventType::COMM_EST,
    EventType::SRQ_LAST_WQE,
];

impl<T> Watchable for QueuePair<T> {}

impl<T> Subscribe for QueuePair<T> {
    fn subscribe(&self, subscription: Subscription<'_>) -> Result<()> {
        self.pair.qp.subscribe(subscription)
    }
}

macro_rules! watchable {
    ($($Type:ty: |$it:ident, $subscription:ident| $subscribe:expr,)*) => {$(
        impl Watchable for $Type {}

        impl Subscribe for $Type {
            fn subscribe(&self, $subscription: Subscription<'_>) -> Result<()> {
                let $it = self;
                $subscribe
            }
        }
    )*};
}

watchable! {
    Qp: |qp, it| it.to(qp.object(), OF_QUEUE_PAIR),
    Cq: |cq, it| it.to(cq.object(), &[EventType::CQ_ERROR]),
    Srq: |srq, it| it.to(srq.object(), &[EventType::SRQ_RQ_LIMIT, EventType::SRQ_CATAS_ERROR]),
    Dct: |dct, it| it.to(dct.object(), &[EventType::DCT_KEY_VIOLATION]),
    DcTarget: |safe, it| safe.dct.with(|dct| dct.subscribe(it)),
    SharedQueue: |safe, it| safe.handle().srq.subscribe(it),
    CompletionQueue: |safe, it| safe.cq.subscribe(it),
}
