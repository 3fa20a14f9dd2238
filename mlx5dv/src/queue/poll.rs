//! Turns CQEs into the completions of the safe layer.

use std::sync::atomic::Ordering;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeFormat, CqeOpcode};
use prm_layouts::wqe::{BLOCK, MAX_UNITS, UNIT};

use super::completion_queue::RUN;
use super::in_flight::InFlight;
use super::members::{Member, Members};
use super::slot::{MessageShape, Posted, Signal, Slot};
use super::{Completion, CompletionQueue, CqError};
use crate::device::Atomics;
use crate::raw::{CompletionRing, Taken, is_receive};

impl CompletionQueue {
    /// Hands `visit` up to `max` completions, and returns how many there were. It may stop early; 0 means that
    /// there are none. This is the fastest way to poll.
    ///
    /// A request's room in its queue is free by the time that it is visited, so `visit` can post the next one.
    /// A failure is returned by itself, after the completions before it. If `visit` panics, the next poll goes on
    /// after the completion that it was given.
    ///
    /// # Errors
    /// [`Failed`](CqError::Failed) for a request that has failed, and [`Unexpected`](CqError::Unexpected) or
    /// [`Unreported`](CqError::Unreported) after a wrong or lost CQE. Polling can go on after each.
    #[doc(alias("ibv_poll_cq", "ibv_start_poll", "ibv_next_poll", "ibv_end_poll"))]
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Completion)) -> Result<usize, CqError> {
        let mut count = 0;
        while count < max {
            let Some(entry) = self.ring.peek() else { break };
            let (op_own, wanted) = (entry.op_own(), max - count);
            let taken = match self.members.of(&entry) {
                _ if op_own.format() != CqeFormat::PLAIN => 0,
                // These receives outlive the member that took them.
                Some(Member { shared: Some(_), .. }) if is_receive(op_own.opcode()) => take_shared(
                    &mut self.ring,
                    &self.members,
                    op_own.opcode(),
                    wanted,
                    self.atomics,
                    &mut visit,
                ),
                Some(member) if member.drop_state.is_dropped() => 0,
                Some(Member { send: Some(in_flight), .. }) if op_own.opcode() == CqeOpcode::REQ => {
                    let counter = entry.wqe_counter();
                    if is_oldest(in_flight, counter) {
                        take_sends(&mut self.ring, in_flight, wanted, self.atomics, &mut visit)
                    } else {
                        take_unsignalled(&entry, in_flight, wanted, self.atomics, &mut visit)
                    }
                }
                Some(Member { receive: Some(in_flight), header_bytes, .. })
                    if is_receive(op_own.opcode()) && is_oldest(in_flight, entry.wqe_counter()) =>
                {
                    take_receives(
                        &mut self.ring,
                        in_flight,
                        MessageShape::new(op_own.opcode(), *header_bytes),
                        wanted,
                        self.atomics,
                        &mut visit,
                    )
                }
                _ => 0,
            };
            count += taken;
            if taken == 0 {
                if count > 0 {
                    break;
                }
                if let Some(completion) = self.poll_slow_path()? {
                    visit(completion);
                    count += 1;
                }
            }
        }
        if count == 0 && self.members.has_destroyed.load(Ordering::Relaxed) {
            self.remove_destroyed();
        }
        Ok(count)
    }
}

/// Whether the oldest outstanding request starts at `counter`.
#[inline(always)]
fn is_oldest(in_flight: &InFlight, counter: u16) -> bool {
    let (tail, head) = in_flight.counts.outstanding();
    counter == tail && tail != head
}

/// Completes up to `max` of the unsignalled requests before the one that `cqe` is for. The CQE stays until that has
/// its turn.
#[inline(always)]
fn take_unsignalled(
    cqe: &Cqe,
    in_flight: &InFlight,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots, counter) =
        (in_flight.counts.outstanding(), in_flight.slots(), cqe.wqe_counter());
    if counter.wrapping_sub(tail) >= head.wrapping_sub(tail) {
        return 0;
    }
    for count in 0..max {
        // SAFETY: the slot is outstanding, as it is not past the counter.
        let Posted { step, signal, .. } = unsafe { (*slots.at(tail)).posted };
        let blocks = step.into();
        if blocks > counter.wrapping_sub(tail) || signal != Signal::No {
            return count;
        }
        // SAFETY: as above, and the CQE covers it.
        let request = unsafe { (*slots.at(tail)).take() };
        tail = tail.wrapping_add(blocks);
        in_flight.counts.release(tail);
        visit(Completion::new(request, cqe, 0, atomics));
    }
    max
}

/// Completes up to `max` requests of a send queue. The next CQE is for its [oldest](is_oldest).
#[inline(always)]
fn take_sends(
    ring: &mut CompletionRing,
    in_flight: &InFlight,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots) = (in_flight.counts.outstanding(), in_flight.slots());
    ring.take_in_order(max.min(RUN), (MAX_UNITS * UNIT).div_ceil(BLOCK), |cqe| {
        // SAFETY: the slot is outstanding, and the CQE covers it.
        let request = unsafe { (*slots.at(tail)).take() };
        let blocks = request.posted.step.into();
        tail = tail.wrapping_add(blocks);
        in_flight.counts.release(tail);
        visit(Completion::new(request, cqe, 0, atomics));
        if tail == head { Taken::Last } else { Taken::Before(blocks) }
    })
}

/// Completes up to `max` receives of a queue. The next CQE is for its [oldest](is_oldest).
#[inline(always)]
fn take_receives(
    ring: &mut CompletionRing,
    in_flight: &InFlight,
    shape: MessageShape,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots) = (in_flight.counts.outstanding(), in_flight.slots());
    ring.take_in_order(max.min(RUN), 1, |cqe| {
        // SAFETY: the slot is outstanding, so it is the poller's, and the CQE covers it.
        let receive = unsafe {
            let slot = &mut *slots.at(tail);
            if !slot.accept(cqe, shape) {
                return Taken::No;
            }
            slot.take()
        };
        tail = tail.wrapping_add(1);
        in_flight.counts.release(tail);
        visit(Completion::new(receive, cqe, shape.header_bytes, atomics));
        if tail == head { Taken::Last } else { Taken::Before(1) }
    })
}

/// Completes up to `max` receives of shared queues, whichever members took them. The next CQE has this opcode.
#[inline(always)]
fn take_shared(
    ring: &mut CompletionRing,
    members: &Members,
    opcode: CqeOpcode,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    ring.take_while(max.min(RUN), |cqe| {
        let Some(&Member { shared: Some(ref in_flight), header_bytes, .. }) = members.of(cqe) else {
            return false;
        };
        // SAFETY: only a slot that is posted is offered.
        let fits = |slot: &mut Slot| unsafe { slot.accept(cqe, MessageShape::new(opcode, header_bytes)) };
        let Some(receive) = in_flight.take_if(cqe.wqe_counter(), fits) else { return false };
        visit(Completion::new(receive, cqe, header_bytes, atomics));
        true
    })
}
