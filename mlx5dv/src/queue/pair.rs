//! A queue pair of any transport with its work queues: stopping it, draining it and starting it again.

use std::sync::Arc;
use std::time::Duration;

use prm_layouts::ids::Qpn;
use prm_layouts::values::QpType;

use super::lane::{Lane, Side, Signal};
use super::members::Presence;
use super::unusual::take_oldest;
use super::{Completion, CompletionQueue, CqError, ReceiveQueue, Receiver, SendQueue, gaps};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::raw::qp::QpObject;
use crate::raw::{Qp, uses_receive};

/// A queue pair in the error state flushes at once, so one that has been quiet for this long has finished.
const FLUSH_TIME: Duration = Duration::from_millis(100);

/// The queues are valid for as long as the queue pair, so they are declared, and dropped, first.
#[derive(Debug)]
pub(crate) struct Pair {
    pub(crate) send: SendQueue,
    pub(crate) receive: Option<ReceiveQueue>,
    /// Present if it takes from a shared queue.
    pub(super) receiver: Option<Receiver<Arc<QpObject>>>,
    pub(crate) qp: Qp,
    pub(super) presence: Arc<Presence>,
    /// The send count after the NOP that a drain last posted for itself.
    pub(super) marker_end: Option<u16>,
}

impl Drop for Pair {
    fn drop(&mut self) {
        // Stopping it flushes its requests, which nobody should hear of.
        self.presence.set_dropped();
    }
}

impl Pair {
    /// Fails if it has been stopped for good.
    pub(crate) fn check_running(&self) -> Result<()> {
        self.receiver.iter().try_for_each(|receiver| receiver.with(|_| Ok(())))
    }

    fn lanes(&self) -> impl Iterator<Item = &Lane> {
        [self.send.lane()].into_iter().chain(self.receive.as_ref().map(ReceiveQueue::lane))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.lanes().all(Lane::is_empty)
    }

    pub(crate) fn drain(
        &mut self,
        cq: &mut CompletionQueue,
        timeout: Duration,
        mut visit: impl FnMut(Result<Completion, CqError>),
    ) -> Result<()> {
        let number = self.qp.number();
        let has_sends = cq.members.holds(self.send.lane());
        let has_receives = self.receive.as_ref().is_some_and(|queue| cq.members.holds(queue.lane()));
        let has_shared = self.receiver.as_ref().is_some_and(|it| cq.members.holds_receiver(&it.handle()));
        if !has_sends && !has_receives && !has_shared {
            return Err(Error::invalid(format!("QP {number} does not complete on this completion queue")));
        }
        let deadline = Deadline::after(timeout);
        self.qp.stop(timeout)?;
        if cq.ring.peek().is_none() {
            // The CQE of an earlier drain's NOP may have been lost.
            self.marker_end = None;
        }
        // It takes no more shared receives now, so all their CQEs are in the ring.
        let first = cq.ring.consumed();
        let own =
            (1..).zip(cq.ring.waiting()).filter(|(_, cqe)| cqe.qpn() == number && uses_receive(cqe.opcode()));
        let through_shared = own.last().map_or(0, |(count, _)| count);
        let has_sends_left = |pair: &Self| has_sends && !pair.send.lane().is_empty();
        let has_requests_left = |pair: &Self, cq: &CompletionQueue| {
            has_sends_left(pair)
                || has_receives && pair.receive.as_ref().is_some_and(|it| !it.lane().is_empty())
                || has_shared && cq.ring.consumed().wrapping_sub(first) < through_shared
        };
        let mut quiet = Deadline::after(FLUSH_TIME);
        while has_requests_left(self, cq) {
            // Unsignalled requests that had already succeeded get no CQE. The flush of a NOP covers them.
            let head = |pair: &Self| Some(pair.send.lane().outstanding().1);
            if has_sends_left(self) && self.marker_end != head(self) && self.send.post_marker() {
                self.marker_end = head(self);
            }
            let was_quiet = quiet.has_passed();
            if let Some(result) = cq.try_next().transpose() {
                visit(result);
                quiet = Deadline::after(FLUSH_TIME);
            } else if was_quiet {
                let receives =
                    self.receive.as_ref().filter(|_| has_receives).map(|it| (it.lane(), Side::Receive));
                for (lane, side) in
                    has_sends.then(|| (self.send.lane(), Side::Send)).into_iter().chain(receives)
                {
                    // SAFETY: its completion queue is borrowed, and the queue pair has stopped and gone quiet.
                    unsafe { give_up_if_in_doubt(lane, side, number, &mut visit) };
                }
                cq.check_adapter()?;
                quiet = Deadline::after(FLUSH_TIME);
            } else {
                std::thread::yield_now();
            }
            if deadline.has_passed() && has_requests_left(self, cq) {
                return Err(cq.timed_out(timeout).into());
            }
        }
        Ok(())
    }

    /// Lets requests in, unless it has to be connected first.
    pub(super) fn open_if_connectionless(&mut self) {
        if self.qp.service() != QpType::RC {
            self.send.open();
        }
    }

    pub(crate) fn reset(&mut self) -> Result<()> {
        if !self.is_idle() {
            let message = format!("QP {} cannot be reset while requests are outstanding", self.qp.number());
            return Err(Error::invalid(message).with_advice("drain it first"));
        }
        let Self { send, receive, receiver, qp, marker_end, .. } = self;
        let mut reset = || {
            // SAFETY: all its requests have been polled, so no CQE of theirs is left, and the rings start anew.
            unsafe {
                qp.reset()?;
                send.reset();
                receive.iter_mut().for_each(|queue| queue.reset());
            }
            *marker_end = None;
            qp.start()
        };
        match receiver {
            Some(receiver) => receiver.with(|_| reset()),
            None => reset(),
        }?;
        self.open_if_connectionless();
        Ok(())
    }
}

/// Ends the requests of a lane that has discarded a CQE, and will get no other that could vouch for them.
///
/// # Safety
/// The caller is the lane's poller, and the adapter is done with all its requests.
unsafe fn give_up_if_in_doubt(
    lane: &Lane,
    side: Side,
    qpn: Qpn,
    visit: &mut impl FnMut(Result<Completion, CqError>),
) {
    if !gaps::is_in_doubt(lane, side) {
        return;
    }
    // All are taken first, so that a panic in `visit` leaves none behind.
    // SAFETY: the caller makes the same promises.
    let slots = Vec::from_iter(std::iter::from_fn(|| unsafe { take_oldest(lane, side) }));
    for (_, slot) in slots.into_iter().filter(|(_, slot)| slot.posted.signal != Signal::Marker) {
        visit(Err(CqError::Unreported { qpn, tag: slot.tag, buffer: slot.buffer }));
    }
}
