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
use crate::raw::{CompletionRing, Taken, is_receive, rarely};

// Each loop is built twice. In the first, which stops at a request that holds anything but a buffer, the compiler
// knows what each completion holds, so that taking its buffer needs no call and all stays in registers.
const BUFFERS_ONLY: bool = false;
const ANY_MEMORY: bool = true;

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
            let Some(mut taken) = self.take_run::<BUFFERS_ONLY>(max - count, &mut visit) else { break };
            if taken == 0 {
                rarely();
                taken = self.take_run::<ANY_MEMORY>(max - count, &mut visit).unwrap_or(0);
            }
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

    /// Completes up to `max` requests for a run of like CQEs, and returns how many; `None` if there is no CQE. It
    /// leaves errors and all else that is unusual to the slow path.
    #[inline(always)]
    fn take_run<const ANY: bool>(&mut self, max: usize, visit: &mut impl FnMut(Completion)) -> Option<usize> {
        let entry = self.ring.peek()?;
        let op_own = entry.op_own();
        Some(match self.members.of(&entry) {
            _ if op_own.format() != CqeFormat::PLAIN => 0,
            // These receives outlive the member that took them.
            Some(Member { shared: Some(_), .. }) if is_receive(op_own.opcode()) => {
                take_shared::<ANY>(&mut self.ring, &self.members, op_own.opcode(), max, self.atomics, visit)
            }
            Some(member) if member.drop_state.is_dropped() => 0,
            Some(Member { send: Some(in_flight), .. }) if op_own.opcode() == CqeOpcode::REQ => {
                match outstanding_from(in_flight, entry.wqe_counter()) {
                    // SAFETY: the next CQE has been seen, and is for the first of these.
                    Some(counts) => unsafe {
                        take_sends::<ANY>(&mut self.ring, in_flight, counts, max, self.atomics, visit)
                    },
                    None => take_unsignalled::<ANY>(&entry, in_flight, max, self.atomics, visit),
                }
            }
            Some(Member { receive: Some(in_flight), header_bytes, .. }) if is_receive(op_own.opcode()) => {
                let Some(counts) = outstanding_from(in_flight, entry.wqe_counter()) else { return Some(0) };
                let shape = MessageShape::new(op_own.opcode(), *header_bytes);
                // SAFETY: the next CQE has been seen, and is for the first of these.
                unsafe {
                    take_receives::<ANY>(&mut self.ring, in_flight, counts, shape, max, self.atomics, visit)
                }
            }
            _ => 0,
        })
    }
}

/// The counts between which requests are outstanding, if the oldest starts at `counter`.
#[inline(always)]
fn outstanding_from(in_flight: &InFlight, counter: u16) -> Option<(u16, u16)> {
    Some(in_flight.counts.outstanding()).filter(|&(tail, head)| counter == tail && tail != head)
}

/// Completes up to `max` of the unsignalled requests before the one that `cqe` is for. The CQE stays until that has
/// its turn.
#[inline(always)]
fn take_unsignalled<const ANY: bool>(
    cqe: &Cqe,
    in_flight: &InFlight,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots) = (in_flight.counts.outstanding(), in_flight.slots());
    // The blocks before the CQE's request.
    let mut left = usize::from(cqe.wqe_counter().wrapping_sub(tail));
    if left >= head.wrapping_sub(tail).into() {
        return 0;
    }
    let most = max.min(left);
    for count in 0..most {
        // SAFETY: the slot is outstanding, as it is not past the counter.
        let slot = unsafe { &mut *slots.at(tail) };
        let Posted { step, signal, .. } = slot.posted;
        let Some(rest) = left.checked_sub(step.into()) else { return count };
        if signal != Signal::No || !(ANY || slot.holds_at_most_a_buffer()) {
            return count;
        }
        // SAFETY: the CQE covers it.
        let request = unsafe { slot.take_succeeded::<ANY>() };
        (tail, left) = (tail.wrapping_add(step.into()), rest);
        in_flight.counts.release(tail);
        visit(Completion::new(request, cqe, 0, atomics));
    }
    most
}

/// Completes up to `max` requests of a send queue.
///
/// # Safety
/// The counts are from [`outstanding_from`], for the CQE that `ring` has just shown.
#[inline(always)]
unsafe fn take_sends<const ANY: bool>(
    ring: &mut CompletionRing,
    in_flight: &InFlight,
    (first, head): (u16, u16),
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let (mut tail, mut slots) = (first, in_flight.slots().until_wrap(first, head));
    let take = |cqe: &Cqe| {
        // SAFETY: the slot is outstanding, so it is the poller's.
        let slot = unsafe { &mut *slots.start };
        if !(ANY || slot.holds_at_most_a_buffer()) {
            return Taken::No;
        }
        let blocks = slot.posted.step.into();
        // SAFETY: the CQE covers it.
        let request = unsafe { slot.take_succeeded::<ANY>() };
        tail = tail.wrapping_add(blocks);
        in_flight.counts.release(tail);
        visit(Completion::new(request, cqe, 0, atomics));
        slots.start = slots.start.wrapping_add(blocks.into());
        if slots.is_empty() { Taken::Last } else { Taken::Before(blocks) }
    };
    // SAFETY: the caller has seen the CQE, which is for the oldest request.
    unsafe { ring.take_in_order(first, max.min(RUN), (MAX_UNITS * UNIT).div_ceil(BLOCK), take) }
}

/// Completes up to `max` receives of a queue.
///
/// # Safety
/// The counts are from [`outstanding_from`], for the CQE that `ring` has just shown.
#[inline(always)]
unsafe fn take_receives<const ANY: bool>(
    ring: &mut CompletionRing,
    in_flight: &InFlight,
    (first, head): (u16, u16),
    shape: MessageShape,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let (mut tail, mut slots) = (first, in_flight.slots().until_wrap(first, head));
    let take = |cqe: &Cqe| {
        // SAFETY: the slot is outstanding, so it is the poller's, and the CQE covers it.
        let receive = unsafe {
            let slot = &mut *slots.start;
            if !((ANY || slot.holds_at_most_a_buffer()) && slot.accept(cqe, shape)) {
                return Taken::No;
            }
            slot.take()
        };
        tail = tail.wrapping_add(1);
        in_flight.counts.release(tail);
        visit(Completion::new(receive, cqe, shape.header_bytes, atomics));
        slots.start = slots.start.wrapping_add(1);
        if slots.is_empty() { Taken::Last } else { Taken::Before(1) }
    };
    // SAFETY: the caller has seen the CQE, which is for the oldest request.
    unsafe { ring.take_in_order(first, max.min(RUN), 1, take) }
}

/// Completes up to `max` receives of shared queues, whichever members took them. The next CQE has this opcode.
#[inline(always)]
fn take_shared<const ANY: bool>(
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
        let fits = |slot: &mut Slot| {
            (ANY || slot.holds_at_most_a_buffer())
                // SAFETY: only a slot that is posted is offered.
                && unsafe { slot.accept(cqe, MessageShape::new(opcode, header_bytes)) }
        };
        let Some(receive) = in_flight.take_if(cqe.wqe_counter(), fits) else { return false };
        visit(Completion::new(receive, cqe, header_bytes, atomics));
        true
    })
}
