//! Stopping a queue pair, and polling until it has nothing outstanding.

use std::time::Duration;

use super::in_flight::InFlight;
use super::{Completion, CompletionQueue, CqError, Pair, ReceiveQueue, gaps};
use crate::deadline::Deadline;
use crate::error::{Error, Result};
use crate::raw::uses_receive;

/// A queue pair in the error state flushes at once, so one that has been quiet for this long has finished.
const FLUSH_TIME: Duration = Duration::from_millis(100);

/// Which of a queue pair's requests complete on one completion queue.
#[derive(Clone, Copy)]
struct Sides {
    sends: bool,
    receives: bool,
    shared: bool,
}

impl Pair {
    pub(crate) fn drain(
        &mut self,
        cq: &mut CompletionQueue,
        timeout: Duration,
        mut visit: impl FnMut(Result<Completion, CqError>),
    ) -> Result<()> {
        let (sides, deadline) = (self.sides_on(cq)?, Deadline::after(timeout));
        self.qp.stop(timeout)?;
        if cq.ring.peek().is_none() {
            // The CQE of an earlier drain's NOP may have been lost.
            self.drain_nop_end = None;
        }
        let (first, to_consume) =
            (cq.ring.consumed(), if sides.shared { self.cqes_through_own_receives(cq) } else { 0 });
        let is_busy = |pair: &Self, cq: &CompletionQueue| {
            !pair.in_flight_on(sides).all(InFlight::is_empty)
                || cq.ring.consumed().wrapping_sub(first) < to_consume
        };
        let mut quiet = Deadline::after(FLUSH_TIME);
        while is_busy(self, cq) {
            if sides.sends {
                self.cover_unsignalled();
            }
            let was_quiet = quiet.has_passed();
            if let Some(result) = cq.try_next().transpose() {
                visit(result);
                quiet = Deadline::after(FLUSH_TIME);
            } else if was_quiet {
                // SAFETY: its completion queue is borrowed, and the queue pair has stopped and gone quiet.
                unsafe { self.give_up_on_lost_cqes(sides, &mut visit) };
                cq.check_adapter()?;
                quiet = Deadline::after(FLUSH_TIME);
            } else {
                std::thread::yield_now();
            }
            if deadline.has_passed() && is_busy(self, cq) {
                return Err(cq.timed_out(timeout).into());
            }
        }
        Ok(())
    }

    fn sides_on(&self, cq: &CompletionQueue) -> Result<Sides> {
        let sides = Sides {
            sends: cq.members.holds(self.send.in_flight()),
            receives: self.receive.as_ref().is_some_and(|queue| cq.members.holds(queue.in_flight())),
            shared: self.srq_user.as_ref().is_some_and(|user| cq.members.holds_srq_user(&user.handle())),
        };
        if !(sides.sends || sides.receives || sides.shared) {
            return Err(Error::invalid(format!(
                "QP {} does not complete on this completion queue",
                self.qp.number()
            )));
        }
        Ok(sides)
    }

    fn in_flight_on(&self, sides: Sides) -> impl Iterator<Item = &InFlight> {
        let receives = self.receive.as_ref().filter(|_| sides.receives).map(ReceiveQueue::in_flight);
        sides.sends.then(|| self.send.in_flight()).into_iter().chain(receives)
    }

    /// How many waiting CQEs must be consumed to get past this queue pair's last receive. Once it has stopped it takes
    /// no more shared receives, so all their CQEs are in the ring.
    fn cqes_through_own_receives(&self, cq: &CompletionQueue) -> u32 {
        let waiting = (1..).zip(cq.ring.waiting());
        let own = waiting.filter(|(_, cqe)| cqe.qpn() == self.qp.number() && uses_receive(cqe.opcode()));
        own.last().map_or(0, |(count, _)| count)
    }

    /// Unsignalled requests that had already succeeded get no CQE. The flush of a NOP behind them covers them.
    fn cover_unsignalled(&mut self) {
        let head = |pair: &Self| Some(pair.send.in_flight().counts.outstanding().1);
        if !self.send.in_flight().is_empty() && self.drain_nop_end != head(self) && self.send.post_drain_nop()
        {
            self.drain_nop_end = head(self);
        }
    }

    /// Ends the requests of each work queue that has discarded a CQE, as no later CQE will come to complete them.
    ///
    /// # Safety
    /// The caller is the poller of these sides, and the adapter is done with all their requests.
    unsafe fn give_up_on_lost_cqes(&self, sides: Sides, visit: &mut impl FnMut(Result<Completion, CqError>)) {
        for in_flight in self.in_flight_on(sides).filter(|in_flight| gaps::has_discarded(in_flight)) {
            // All are taken first, so that a panic in `visit` leaves none behind.
            // SAFETY: the caller makes the same promises.
            let requests = Vec::from_iter(std::iter::from_fn(|| unsafe { in_flight.take_oldest() }));
            for (_, request) in requests.into_iter().filter(|(_, request)| request.posted.signal.is_request())
            {
                visit(Err(CqError::unreported(self.qp.number(), request)));
            }
        }
    }
}
