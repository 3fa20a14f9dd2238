//! The completion queue of the safe layer.

use std::sync::Arc;
use std::time::Duration;

use prm_layouts::ids::Cqn;

use super::gaps::Preceding;
use super::in_flight::InFlight;
use super::members::Members;
use super::shared_in_flight::SharedInFlight;
use super::slot::Signal;
use super::{Completion, CqError};
use crate::deadline::Deadline;
use crate::device::watchdog::{self, Watchdog};
use crate::device::{Atomics, Device, limit_of};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::SignedKeys;
use crate::raw::{CompletionRing, Cq, CqBuilder, Notifier, uses_receive};

/// The most CQEs that are read before the adapter is told. Their requests' slots are free again at once, so the
/// ring is this much larger than its capacity.
pub(super) const RUN: usize = 64;

/// How many times `wait` polls before it checks the clock and yields.
const SPINS: usize = 256;

/// Where the requests of any number of queue pairs complete: each one once, unsignalled ones too, and those of
/// one work queue in order.
///
/// It cannot overrun, because each queue pair reserves room for all of its requests.
///
/// # Dropping
///
/// Dropping it discards the completions that wait. Those of [shared receives](super::SharedQueue) free their slots
/// and buffers. The queue pairs and DC targets that would complete more of them here are stopped for good, at once
/// or else when the shared queue gets its first receive: nobody could read their messages.
#[doc(alias("ibv_cq", "ibv_cq_ex", "cq"))]
#[derive(Debug)]
pub struct CompletionQueue {
    pub(super) ring: CompletionRing,
    pub(super) members: Members,
    /// What the slow path has decided about the CQE at this place in the ring. The CQE stays there while the requests
    /// before it complete.
    pub(super) classified: Option<(u32, Preceding)>,
    pub(super) watchdog: Watchdog,
    pub(super) atomics: Atomics,
    pub(crate) cq: Cq,
    pub(super) notifier: Option<Notifier>,
    /// Each key that has a place here for its signature errors has a clone.
    pub(super) signed_keys: Arc<()>,
    _no_signed_keys: Option<Arc<()>>,
    capacity: usize,
}

impl CompletionQueue {
    /// A queue for queue pairs whose send and receive depths add up to `capacity` at most. One of the default
    /// size takes 512.
    ///
    /// # Errors
    /// As for [`Device::check_devx`] and [`CqBuilder::create`]; `InvalidInput` also if `capacity` is 0 or above the
    /// adapter's limit, and `Unsupported` if its CQEs carry no user index.
    #[doc(alias("ibv_create_cq", "ibv_create_cq_ex"))]
    pub fn new(device: &Device, capacity: usize) -> Result<Self> {
        Self::create(device, capacity, |builder| builder)
    }

    /// Like [`new`](Self::new), but the adapter never reads the doorbell record to see whether there is room. There
    /// always is.
    ///
    /// # Errors
    /// As for `new`; `Unsupported` also without the capability `cq_oi`, and `InvalidInput` while the device has a key
    /// with [signatures](crate::UmrKeyBuilder::signatures), whose errors need CQEs of their own.
    #[doc(alias("oi", "IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN"))]
    pub fn ignoring_overrun(device: &Device, capacity: usize) -> Result<Self> {
        let no_signed_keys = SignedKeys::forbid(device)?;
        // SAFETY: each queue pair reserves a slot for every one of its requests, and nothing else makes a CQE.
        let mut queue = Self::create(device, capacity, |builder| unsafe { builder.never_full() })?;
        queue._no_signed_keys = Some(no_signed_keys);
        Ok(queue)
    }

    fn create(device: &Device, capacity: usize, choose: fn(CqBuilder<'_>) -> CqBuilder<'_>) -> Result<Self> {
        device.check_devx()?;
        let caps = device.caps().general();
        if caps.cqe_version() == 0 {
            let message = format!("the CQEs of {} carry no user index (cqe_version is 0)", device.name());
            return Err(Error::unsupported(message).with_advice("update its firmware, or use the raw layer"));
        }
        let limit = limit_of(caps.log_max_cq_sz()).saturating_sub(RUN);
        if !(1..=limit).contains(&capacity) {
            return Err(Error::invalid(format!(
                "a completion queue holds 1 to {limit} requests, not {capacity} (log_max_cq_sz)"
            )));
        }
        let (cq, ring) = choose(CqBuilder::new(device, capacity + RUN)).create()?;
        let capacity = ring.parts().slots as usize - RUN;
        Ok(Self {
            ring,
            members: Members::default(),
            classified: None,
            watchdog: Watchdog::default(),
            atomics: device.atomics(),
            cq,
            notifier: None,
            signed_keys: Arc::default(),
            _no_signed_keys: None,
            capacity,
        })
    }

    /// The requests that its queue pairs can have in all, which may be more than was asked for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The number by which a [WAIT](crate::Request::wait) names it.
    #[doc(alias = "cqn")]
    pub fn number(&self) -> Cqn {
        self.cq.number()
    }

    /// The CQEs that have been polled, in a count that wraps. A [WAIT](crate::Request::wait) for one more waits for the
    /// next. Each receive and each signalled or failed request has one, and so has an unsignalled request twice a ring.
    pub fn cqes_polled(&self) -> u32 {
        self.ring.consumed()
    }

    /// Whether no CQE waits. It takes none, so a loop can spin on several things and poll the one that has moved.
    ///
    /// ```
    /// # use mlx5dv::{CompletionQueue, Device, Pd, RcQp, Request};
    /// # let device = Device::open("emu")?;
    /// # let mut cq = CompletionQueue::new(&device, 512)?;
    /// # let mut qp = RcQp::new(&Pd::new(&device)?, &mut cq)?;
    /// # qp.connect(&qp.endpoint())?;
    /// assert!(cq.is_empty());
    /// qp.post(Request::nop())?;
    /// while cq.is_empty() {
    ///     std::hint::spin_loop();
    /// }
    /// assert!(cq.try_next()?.is_some() && cq.is_empty());
    /// # Ok::<(), mlx5dv::Error>(())
    /// ```
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.peek().is_none()
    }

    /// The next completion, if there is one.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll).
    #[doc(alias = "ibv_poll_cq")]
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Completion>, CqError> {
        let mut next = None;
        self.poll(1, |completion| next = Some(completion))?;
        Ok(next)
    }

    /// Polls until the next completion. A timeout says what is outstanding, and whether it can ever complete.
    ///
    /// # Errors
    /// As for [`poll`](Self::poll); [`TimedOut`](CqError::TimedOut) also if nothing completes in time, and
    /// [`Lost`](CqError::Lost) if the adapter has died.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, CqError> {
        let mut deadline = None;
        loop {
            for _ in 0..SPINS {
                if let Some(completion) = self.try_next()? {
                    return Ok(completion);
                }
                std::hint::spin_loop();
            }
            self.check_adapter().map_err(CqError::Lost)?;
            if deadline.get_or_insert_with(|| Deadline::after(timeout)).has_passed() {
                return self.try_next()?.ok_or_else(|| self.timed_out(timeout));
            }
            std::thread::yield_now();
        }
    }

    /// For a loop that has found the queue empty: fails if the adapter has died.
    pub(super) fn check_adapter(&self) -> Result<()> {
        self.watchdog.tick(self.device(), self.ring.consumed())
    }

    pub(crate) fn device(&self) -> &Device {
        self.cq.object().device()
    }

    pub(crate) fn timed_out(&self, waited: Duration) -> CqError {
        if let Some(Err(error)) = (waited >= watchdog::PERIOD).then(|| watchdog::check(self.device())) {
            return CqError::Lost(error);
        }
        let mut unsignalled = 0;
        let mut outstanding: usize = self.members.shared_queues().map(|in_flight| in_flight.posted()).sum();
        for member in self.members.iter() {
            let _locks =
                [&member.send, &member.receive].map(|in_flight| in_flight.as_deref().map(InFlight::lock));
            let (sends, trailing) = member.send.as_deref().map_or((0, 0), count_sends);
            outstanding += sends + member.receive.as_ref().map_or(0, |receives| receives.requests().count());
            unsignalled += trailing;
        }
        CqError::TimedOut { waited, outstanding, unsignalled }
    }

    /// Forgets the queue pairs that have been destroyed, unless CQEs of theirs still wait.
    #[cold]
    pub(super) fn remove_destroyed(&mut self) {
        self.members.remove_destroyed(|| self.ring.waiting().map(|entry| entry.srqn_uidx()));
    }

    /// The places that no queue or key has reserved, and that hold no error of a key that is gone.
    pub(super) fn free_capacity(&mut self) -> usize {
        self.remove_destroyed();
        // In this order, a key that goes meanwhile is counted twice and not missed.
        let keys = Arc::strong_count(&self.signed_keys) - 1;
        let left_over = self.ring.waiting().filter(|cqe| {
            cqe.as_signature_error().is_some_and(|error| SignedKeys::has_outlived_key(self.device(), error))
        });
        (self.capacity - self.members.reserved - keys).saturating_sub(left_over.count())
    }

    /// Checks that `wanted` more requests fit, and those of `shared` if it is new here.
    pub(super) fn check_room(&mut self, wanted: usize, shared: Option<&Arc<SharedInFlight>>) -> Result<()> {
        let (free, capacity) = (self.free_capacity(), self.capacity);
        let new =
            shared.filter(|&in_flight| !self.members.shared_queues().any(|own| Arc::ptr_eq(own, in_flight)));
        let wanted = wanted + new.map_or(0, |in_flight| in_flight.capacity());
        if wanted <= free {
            return Ok(());
        }
        let message = format!(
            "the queue pair holds {wanted} requests, and the completion queue has room for {free} more"
        );
        Err(Error::new(ErrorKind::Exhausted, message).with_advice(format_args!(
            "make the completion queue larger than {capacity}, or the queue pair's depths smaller"
        )))
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        for (poller, srq_user) in
            self.members.iter().filter_map(|it| it.shared.as_ref().zip(it.srq_user.as_ref()))
        {
            poller.in_flight.stop_before_next_receive(srq_user);
        }
        for cqe in self.ring.waiting().filter(|cqe| uses_receive(cqe.opcode())) {
            if let Some(poller) = self.members.of(&cqe).and_then(|member| member.shared.as_ref()) {
                poller.taker().take_if(cqe.wqe_counter(), |_| true);
            }
        }
    }
}

/// The outstanding requests of a send queue, and how many of the last ones are unsignalled.
fn count_sends(in_flight: &InFlight) -> (usize, usize) {
    in_flight.requests().filter(|(_, posted)| posted.signal != Signal::Leading).fold(
        (0, 0),
        |(requests, trailing), (_, posted)| {
            (requests + 1, if posted.signal == Signal::No { trailing + 1 } else { 0 })
        },
    )
}
