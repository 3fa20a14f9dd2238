//! Turns CQEs into the completions of the safe layer.

use std::sync::atomic::Ordering;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeFormat, CqeOpcode};
use prm_layouts::wqe::{BLOCK, MAX_UNITS, UNIT};

use super::completion_queue::RUN;
use super::lane::{Lane, Posted, Signal, Slot};
use super::members::{Member, Members};
use super::{Completion, CompletionQueue, CqError};
use crate::device::Atomics;
use crate::memory::Buffer;
use crate::raw::{CompletionRing, Taken, is_receive};

impl CompletionQueue {
    /// Hands `visit` up to `max` completions, and returns how many there were. It may stop early; 0 means that
    /// there are none. This is the fastest way to poll.
    ///
    /// A request's room in its queue is free by the time that it is visited, so `visit` can post the next one.
    /// A failure is returned by itself, after the completions before it. If `visit` panics, the next poll goes on
    /// after the completion that it was given.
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
                Some(member) if member.presence.is_dropped() => 0,
                Some(Member { send: Some(lane), .. }) if op_own.opcode() == CqeOpcode::REQ => {
                    let counter = entry.wqe_counter();
                    if is_oldest(lane, counter) {
                        take_sends(&mut self.ring, lane, wanted, self.atomics, &mut visit)
                    } else {
                        take_unsignalled(&entry, lane, wanted, self.atomics, &mut visit)
                    }
                }
                Some(Member { receive: Some(lane), header_bytes, .. })
                    if is_receive(op_own.opcode()) && is_oldest(lane, entry.wqe_counter()) =>
                {
                    take_receives(
                        &mut self.ring,
                        lane,
                        (op_own.opcode(), *header_bytes),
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
                if let Some(completion) = self.take_unusual()? {
                    visit(completion);
                    count += 1;
                }
            }
        }
        if count == 0 && self.members.has_departures.load(Ordering::Relaxed) {
            self.remove_destroyed();
        }
        Ok(count)
    }
}

/// Empties a slot.
///
/// # Safety
/// The slot is the poller's, and the adapter is done with its buffer.
#[inline(always)]
pub(super) unsafe fn take(slot: *mut Slot) -> Slot {
    // SAFETY: the caller vouches that nothing else uses the slot.
    let slot = unsafe { &mut *slot };
    Slot { buffer: slot.buffer.take(), ..*slot }
}

/// Whether the oldest outstanding request starts at `counter`.
#[inline(always)]
fn is_oldest(lane: &Lane, counter: u16) -> bool {
    let (tail, head) = lane.outstanding();
    counter == tail && tail != head
}

/// Completes up to `max` of the unsignalled requests before the one that `cqe` is for. The CQE stays until that has
/// its turn.
#[inline(always)]
fn take_unsignalled(
    cqe: &Cqe,
    lane: &Lane,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots, counter) = (lane.outstanding(), lane.slots(), cqe.wqe_counter());
    if counter.wrapping_sub(tail) >= head.wrapping_sub(tail) {
        return 0;
    }
    for count in 0..max {
        // SAFETY: the slot is outstanding, as it is not past the counter.
        let Posted { blocks, signal, .. } = unsafe { (*slots.at(tail)).posted };
        let blocks = blocks.into();
        if blocks > counter.wrapping_sub(tail) || signal != Signal::No {
            return count;
        }
        // SAFETY: as above, and the CQE covers it.
        let Slot { tag, buffer, posted } = unsafe { take(slots.at(tail)) };
        tail = tail.wrapping_add(blocks);
        lane.release(tail);
        visit(Completion { tag, buffer, cqe: *cqe, posted, header_bytes: 0, atomics });
    }
    max
}

/// Completes up to `max` requests of a send queue. The next CQE is for its [oldest](is_oldest).
#[inline(always)]
fn take_sends(
    ring: &mut CompletionRing,
    lane: &Lane,
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots) = (lane.outstanding(), lane.slots());
    ring.take_in_order(max.min(RUN), (MAX_UNITS * UNIT).div_ceil(BLOCK), |cqe| {
        // SAFETY: the slot is outstanding, and the CQE covers it.
        let Slot { tag, buffer, posted } = unsafe { take(slots.at(tail)) };
        tail = tail.wrapping_add(posted.blocks.into());
        lane.release(tail);
        visit(Completion { tag, buffer, cqe: *cqe, posted, header_bytes: 0, atomics });
        if tail == head { Taken::Last } else { Taken::Before(posted.blocks.into()) }
    })
}

/// Completes up to `max` receives of a queue. The next CQE has this opcode, and is for its [oldest](is_oldest).
#[inline(always)]
fn take_receives(
    ring: &mut CompletionRing,
    lane: &Lane,
    (opcode, header_bytes): (CqeOpcode, u8),
    max: usize,
    atomics: Atomics,
    visit: &mut impl FnMut(Completion),
) -> usize {
    let ((mut tail, head), slots) = (lane.outstanding(), lane.slots());
    let len_mask = len_mask(opcode);
    ring.take_in_order(max.min(RUN), 1, |cqe| {
        // SAFETY: the slot is outstanding, so it is the poller's.
        if !show_message(unsafe { &mut (*slots.at(tail)).buffer }, cqe, len_mask, header_bytes) {
            return Taken::No;
        }
        // SAFETY: as above, and the CQE covers it.
        let Slot { tag, buffer, .. } = unsafe { take(slots.at(tail)) };
        tail = tail.wrapping_add(1);
        lane.release(tail);
        visit(Completion { tag, buffer, cqe: *cqe, posted: Posted::default(), header_bytes, atomics });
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
    let len_mask = len_mask(opcode);
    ring.take_while(max.min(RUN), |cqe| {
        let Some(&Member { shared: Some(ref lane), header_bytes, .. }) = members.of(cqe) else {
            return false;
        };
        let fits = |buffer: &mut _| show_message(buffer, cqe, len_mask, header_bytes);
        let Some((tag, buffer)) = lane.take_if(cqe.wqe_counter(), fits) else { return false };
        visit(Completion { tag, buffer, cqe: *cqe, posted: Posted::default(), header_bytes, atomics });
        true
    })
}

/// What counts of the length in a CQE: a peer's WRITE uses up a receive and leaves its buffer alone.
#[inline(always)]
fn len_mask(opcode: CqeOpcode) -> u32 {
    if opcode == CqeOpcode::RESP_WR_IMM { 0 } else { u32::MAX }
}

/// Makes a receive's buffer show the message, and says whether it can hold one of that length.
#[inline(always)]
fn show_message(buffer: &mut Option<Buffer>, cqe: &Cqe, len_mask: u32, header_bytes: u8) -> bool {
    buffer.as_mut().is_some_and(|buffer| buffer.try_set_range(header_bytes.into(), cqe.byte_cnt() & len_mask))
}
