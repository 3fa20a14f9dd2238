//! Turns CQEs into the completions of the safe layer.

use std::sync::atomic::Ordering;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CqeFormat, CqeOpcode};

use super::completion_queue::RUN;
use super::handover::Position;
use super::in_flight::{InFlight, Run};
use super::members::{Member, Members};
use super::shared_in_flight::SharedPoller;
use super::slot::{Finished, Posted, Signal};
use super::{Completion, CompletionQueue, CqError};
use crate::device::Atomics;
use crate::raw::{CompletionReader, Identity, SendRing};

impl CompletionQueue {
    /// Hands `visit` up to `max` completions, and returns how many there were. It may stop early; 0 means that
    /// there are none. This is the fastest way to poll.
    ///
    /// A request's room in its queue is free by the time that it is visited, so `visit` can post the next one.
    /// A failure is returned by itself, after the completions before it. If `visit` panics, the next poll goes on
    /// after the completion that it was given.
    ///
    /// `visit` is called from several loops, and the compiler copies only a short one into them. Write
    /// `#[inline(always)]` before one that posts: that halves the cost of a completion.
    ///
    /// # Errors
    /// [`Failed`](CqError::Failed) for a request that has failed, and [`Unexpected`](CqError::Unexpected) or
    /// [`Unreported`](CqError::Unreported) after a wrong or lost CQE. Polling can go on after each.
    #[doc(alias("ibv_poll_cq", "ibv_start_poll", "ibv_next_poll", "ibv_end_poll"))]
    #[inline(always)]
    pub fn poll(&mut self, max: usize, mut visit: impl FnMut(Completion)) -> Result<usize, CqError> {
        let mut left = max;
        while left > 0 && !self.is_empty() {
            let has_moved = {
                // SAFETY: `create` asks for no large slots, and the first CQE has just been seen.
                let (first, reader) = unsafe {
                    let reader = CompletionReader::new(&mut self.ring, RUN);
                    (reader.written(), reader)
                };
                let mut poll = Poll { reader, left, atomics: self.atomics, visit: &mut visit };
                let has_moved = poll.take_runs(first, &self.members);
                left = poll.left;
                poll.reader.finish();
                has_moved
            };
            if !has_moved {
                if left < max {
                    break;
                }
                if let Some(completion) = self.poll_slow_path()? {
                    visit(completion);
                    left -= 1;
                }
            }
        }
        if left == max && self.members.has_destroyed.load(Ordering::Relaxed) {
            self.remove_destroyed();
        }
        Ok(max - left)
    }
}

/// A call of `poll`, in registers. Each of its loops takes a run of like completions, and leaves errors and all else
/// that is unusual to the slow path.
struct Poll<'call, V> {
    reader: CompletionReader<'call>,
    /// The completions that may still be visited. No loop is entered with none.
    left: usize,
    atomics: Atomics,
    visit: &'call mut V,
}

impl<'call, V: FnMut(Completion)> Poll<'call, V> {
    #[inline(always)]
    fn visit(&mut self, request: Finished, cqe: &Cqe, header_bytes: u8) {
        (self.visit)(Completion::new(request, cqe, header_bytes, self.atomics));
    }

    /// Returns false if it has stopped at a CQE that needs the slow path.
    #[inline(always)]
    fn take_runs(&mut self, mut cqe: &'call Cqe, members: &Members) -> bool {
        loop {
            let (before, op_own) = (self.left, cqe.op_own());
            match members.of(cqe) {
                Some(Member { send: Some(in_flight), drop_state, .. })
                    if SendRing::is_plain(op_own) && !drop_state.is_dropped() =>
                {
                    self.take_sends(cqe, in_flight)
                }
                Some(member) if !member.is_message(op_own) => {}
                // These receives outlive the member that took them.
                Some(member @ Member { shared: Some(poller), .. }) => {
                    if let Some(sharer) =
                        member.sharer().filter(|_| op_own.opcode() != CqeOpcode::RESP_WR_IMM)
                    {
                        // SAFETY: the CQE is next, and more are wanted.
                        unsafe {
                            if op_own.format() == CqeFormat::PLAIN {
                                self.take_simple_shared::<false>(cqe, sharer, poller, members);
                            } else {
                                self.take_simple_shared::<true>(cqe, sharer, poller, members);
                            }
                        }
                    }
                    if self.left == before {
                        self.take_shared(cqe, poller, members);
                    }
                }
                Some(Member { receive: Some(in_flight), drop_state, header_bytes, .. })
                    if !drop_state.is_dropped() =>
                {
                    // SAFETY: as above.
                    unsafe { self.take_receives(cqe, in_flight, *header_bytes) }
                }
                _ => {}
            }
            if self.left == 0 || self.left == before {
                return self.left == 0;
            }
            let Some(next) = self.reader.peek() else { return true };
            cqe = next;
        }
    }

    /// The next CQE, if more are wanted, it is for the same work queue as `last`, and has the same last byte.
    #[inline(always)]
    fn next_like(&self, last: Identity) -> Option<&'call Cqe> {
        // SAFETY: a slot is left, and it is read further only if its last byte is that of a CQE.
        unsafe {
            let is_like = self.left > 0
                && self.reader.left() > 0
                && self.reader.identity(Identity::ALL.without_counter()) == last.without_counter();
            is_like.then(|| self.reader.written())
        }
    }

    /// Completes the requests of a send queue that `cqe` and those like it cover. A CQE stays in the ring while the
    /// unsignalled requests before its own have their turns.
    #[inline(always)]
    fn take_sends(&mut self, mut cqe: &'call Cqe, in_flight: &InFlight) {
        loop {
            let (tail, head) = in_flight.counts.outstanding();
            let (ahead, outstanding) = (cqe.wqe_counter().wrapping_sub(tail), head.wrapping_sub(tail));
            if ahead >= outstanding {
                return;
            }
            let mut run = Run::new(in_flight, tail, self.left.min(outstanding.into()));
            // SAFETY: the run's slots are outstanding, the CQE covers the first, and that is as tested.
            unsafe {
                let Posted { is_simple, signal, step, .. } = run.slot().posted;
                if is_simple && ahead == 0 {
                    self.take_signalled(run.at_most(self.reader.left()), cqe);
                } else if ahead != 0 && (signal != Signal::No || u16::from(step) > ahead) {
                    return;
                } else if is_simple {
                    self.take_unsignalled(run.at_most(ahead.into()), cqe);
                } else {
                    let mut request = run.slot().take();
                    request.held.succeed();
                    in_flight.counts.release(Position::of(tail).after(step));
                    if ahead == 0 {
                        self.reader.advance();
                    }
                    self.left -= 1;
                    self.visit(request, cqe, 0);
                }
            }
            match self.next_like(Identity::of(cqe)) {
                Some(next) => cqe = next,
                None => return,
            }
        }
    }

    /// Completes simple requests for as long as each has the next CQE.
    ///
    /// # Safety
    /// The reader has a slot left for each of the run's, and there is no carry in their counters. The first is simple,
    /// and `cqe` is next and for that.
    #[inline(always)]
    unsafe fn take_signalled(&mut self, mut run: Run<'_>, mut cqe: &'call Cqe) {
        let (cqes, mut expected) = (run.base_of(self.reader.place()), Identity::of(cqe));
        let (fields, step) = (Identity::ALL.in_register(), Identity::STEP.in_register());
        // SAFETY: each slot is simple and has its CQE, which has been shown. The identity includes the last byte.
        unsafe {
            loop {
                let request = run.slot().take_simple();
                run.advance();
                self.reader.move_to(run.in_table(cqes));
                self.visit(request, cqe, 0);
                expected = expected.plus(step);
                if run.is_over() || self.reader.identity(fields) != expected || !run.slot().posted.is_simple {
                    break;
                }
                cqe = self.reader.written();
            }
            self.left -= run.finish();
            self.reader.move_to(run.in_table(cqes));
        }
    }

    /// Completes simple requests for as long as they are unsignalled.
    ///
    /// # Safety
    /// The first is of that kind, and `cqe` is for one after the run.
    #[inline(always)]
    unsafe fn take_unsignalled(&mut self, mut run: Run<'_>, cqe: &Cqe) {
        // SAFETY: each slot is simple, and the CQE covers it.
        unsafe {
            loop {
                let request = run.slot().take_simple();
                run.advance();
                self.visit(request, cqe, 0);
                if run.is_over() || !run.slot().posted.is_simple_and_unsignalled() {
                    break;
                }
            }
        }
        self.left -= run.finish();
    }

    /// Completes the receives of a queue that `cqe` and those like it are for.
    ///
    /// # Safety
    /// `cqe` is next, and more completions are wanted.
    #[inline(always)]
    unsafe fn take_receives(&mut self, mut cqe: &'call Cqe, in_flight: &InFlight, header_bytes: u8) {
        let (tail, head) = in_flight.counts.outstanding();
        if cqe.wqe_counter() != tail || tail == head {
            return;
        }
        let most = self.left.min(self.reader.left()).min(head.wrapping_sub(tail).into());
        let (mut run, mut expected) = (Run::new(in_flight, tail, most), Identity::of(cqe));
        // SAFETY: each slot is outstanding and has its CQE. The reader has as many left, and the identity includes the
        // last byte.
        unsafe {
            while run.slot().accept(cqe, header_bytes) {
                let receive = run.slot().take();
                run.advance();
                self.reader.advance();
                self.visit(Finished { posted: Posted::RECEIVE, ..receive }, cqe, header_bytes);
                expected = expected.plus(Identity::STEP);
                if run.is_over() || self.reader.identity(Identity::ALL) != expected {
                    break;
                }
                cqe = self.reader.written();
            }
        }
        self.left -= run.finish();
    }

    /// Completes SENDs into buffers of one shared queue, whichever members took them. `cqe` is the first, and `sharer`
    /// is its member's marked number.
    ///
    /// # Safety
    /// As for [`take_receives`](Self::take_receives).
    #[inline(always)]
    unsafe fn take_simple_shared<const IS_SCATTERED: bool>(
        &mut self,
        mut cqe: &'call Cqe,
        sharer: Identity,
        poller: &SharedPoller,
        members: &Members,
    ) {
        // The numbers cancel, which leaves the last byte and the mark.
        let expected = Identity::of(cqe).without_counter().difference(sharer);
        let (mut taker, sharers) = (poller.taker(), members.sharers());
        let most = self.left.min(self.reader.left());
        let (first, fields) = (self.reader.place(), Identity::ALL.without_counter().in_register());
        let stop = first.wrapping_add(most);
        while let Some(receive) = taker.take_if(cqe.wqe_counter(), |slot| {
            // SAFETY: only a slot that is posted is offered, and the CQE is for it.
            unsafe { slot.accept_simple(cqe, IS_SCATTERED) }
        }) {
            self.reader.advance();
            // SAFETY: nothing but a buffer has been accepted.
            unsafe { std::hint::assert_unchecked(receive.held.is_at_most_a_buffer()) };
            self.visit(receive, cqe, 0);
            if self.reader.place() == stop {
                break;
            }
            // SAFETY: the bound leaves the reader a slot, and what is expected includes the last byte.
            unsafe {
                let identity = self.reader.identity(fields);
                if sharers(self.reader.user_index())
                    .is_none_or(|sharer| identity.difference(sharer) != expected)
                {
                    break;
                }
                cqe = self.reader.written();
            }
        }
        self.left -= (self.reader.place().addr() - first.addr()) / size_of::<Cqe>();
    }

    /// Completes any receives of one shared queue, from `cqe` on.
    #[inline(always)]
    fn take_shared(&mut self, cqe: &'call Cqe, poller: &SharedPoller, members: &Members) {
        let (mut taker, op_own) = (poller.taker(), cqe.op_own());
        while let Some(cqe) = self.reader.peek().filter(|cqe| cqe.op_own() == op_own && self.left > 0) {
            let is_sharer = |member: &&Member| {
                member.is_message(op_own)
                    && member.shared.as_deref().is_some_and(|own| std::ptr::eq(own, poller))
            };
            let Some(&Member { header_bytes, .. }) = members.of(cqe).filter(is_sharer) else { return };
            // SAFETY: only a slot that is posted is offered, and the CQE is for it.
            let Some(receive) =
                taker.take_if(cqe.wqe_counter(), |slot| unsafe { slot.accept(cqe, header_bytes) })
            else {
                return;
            };
            self.left -= 1;
            self.reader.advance();
            self.visit(receive, cqe, header_bytes);
        }
    }
}
