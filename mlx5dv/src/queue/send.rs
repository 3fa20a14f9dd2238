//! Posting to a send queue of the safe layer.

use std::sync::Arc;

use prm_layouts::doorbell::SendDoorbell;
use prm_layouts::values::CompletionMode;
use prm_layouts::wqe::{ControlSegment, UNIT};

use super::Refused;
use super::in_flight::{InFlight, Slots};
use super::keys::Chosen;
use super::slot::{Posted, Signal};
use crate::device::Atomics;
use crate::error::Result;
use crate::memory::{Held, PdId, QueueId};
use crate::raw::send_cursor::{CursorOwner, SendCursor, Written};
use crate::raw::send_doorbell::Doorbells;
use crate::raw::{PostError, SendRingParts, rarely};
use crate::request::writer::{Segments, UNITS_PER_BLOCK};
use crate::request::{CompletionKind, Offloads, Operation, OwnedPayload, Request};

#[derive(Debug)]
#[repr(C, align(64))] // Queues of different threads share no cache line.
pub(crate) struct SendQueue {
    cursor: SendCursor,
    state: SendState,
}

/// All of a queue but its cursor, which borrows this while it writes.
#[derive(Debug)]
#[repr(C)] // What most requests need is in the first two cache lines of the queue.
struct SendState {
    doorbells: Doorbells,
    in_flight: Arc<InFlight>,
    slots: Slots,
    /// The blocks that can be posted before a request is next made to ask for a CQE.
    until_forced: u16,
    half_ring: u16,
    is_open: bool,
    pd: PdId,
    atomics: Atomics,
    id: QueueId,
    offloads: Offloads,
}

// SAFETY: the queue alone writes to its ring, and may do so from any thread, as a `SendRing` may.
unsafe impl Send for SendQueue {}
// SAFETY: a shared reference only reads counts.
unsafe impl Sync for SendQueue {}

impl SendQueue {
    /// A queue that refuses requests until it is [opened](Self::open).
    ///
    /// # Safety
    /// As for [`SendRing::from_raw_parts`](crate::raw::SendRing::from_raw_parts). `in_flight` is as long as the
    /// ring, is unused, and lives until firmware has destroyed the queue.
    pub(super) unsafe fn new(
        parts: &SendRingParts,
        in_flight: Arc<InFlight>,
        atomics: Atomics,
        pd: PdId,
        id: QueueId,
    ) -> Result<Self> {
        // With no WQE above half the ring, one always fits once all CQEs are in: see `force_signal`.
        let half_ring = parts.blocks as usize / 2 * UNITS_PER_BLOCK * UNIT;
        let parts = SendRingParts { max_wqe_bytes: parts.max_wqe_bytes.min(half_ring), ..*parts };
        // SAFETY: the caller makes the same promises.
        let (doorbells, cursor) = unsafe { Doorbells::with_cursor(&parts)? };
        let state = SendState {
            doorbells,
            slots: in_flight.slots(),
            in_flight,
            until_forced: (cursor.blocks() / 2).saturating_sub(1),
            half_ring: cursor.blocks() / 2,
            atomics,
            pd,
            id,
            is_open: false,
            offloads: Offloads::default(),
        };
        Ok(Self { cursor, state })
    }

    /// Lets requests in, now that the queue can send.
    pub(crate) fn open(&mut self) {
        self.state.is_open = true;
    }

    pub(super) fn in_flight(&self) -> &InFlight {
        &self.state.in_flight
    }

    pub(super) fn set_offloads(&mut self, offloads: Offloads) {
        self.state.offloads = offloads;
    }

    /// Makes it as new, and closed.
    ///
    /// # Safety
    /// Nothing is in flight, and the adapter is not using the ring.
    pub(super) unsafe fn reset(&mut self) {
        let Self { cursor, state } = self;
        (state.is_open, state.id) = (false, state.id.after_reset());
        state.until_forced = state.half_ring.saturating_sub(1);
        cursor.reset();
        state.in_flight.reset();
        state.doorbells.record.publish(0);
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.cursor.room(self.state.tail(&self.cursor))
    }

    /// Posts one request, with the segments that its transport needs as `address`.
    #[inline(always)]
    pub(crate) fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        mut request: Request<Op, D>,
        address: impl Segments,
    ) -> Result<(), Refused<Request<Op, D>>> {
        // It can be several WQEs, and BlueFlame takes one.
        if request.op.as_remap().is_some() {
            return self.batch(|batch| batch.push(request));
        }
        let Self { cursor, state } = self;
        if let Err(error) = state.check(&mut request) {
            return Err(Refused::new(error, request));
        }
        cursor.write(request.with_address(address), Lone(state)).map_err(|refused| state.refuse(refused))
    }

    /// Posts a NOP whose completion is not reported, if there is room, and says whether there was.
    pub(super) fn post_drain_nop(&mut self) -> bool {
        self.batch(|batch| {
            batch.push_wqe(Request::nop(), (CompletionKind::Nop, Signal::DrainNop), || Held::NOTHING).is_ok()
        })
    }

    #[inline(always)]
    pub(crate) fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        let Self { cursor, state } = self;
        let batch = SendBatch { cursor: *cursor, pushed: Pushed { slots: state.slots, last: 0, state } };
        let mut open = PostOnPanic { batch, cursor };
        let result = fill(&mut open.batch);
        let (written, last) = (open.batch.cursor, open.batch.pushed.last);
        std::mem::forget(open);
        self.state.post_batch(&mut self.cursor, written, last);
        result
    }
}

impl SendState {
    /// The blocks that have completed. A queue that is not open reports that it is full.
    #[inline(always)]
    fn tail(&self, cursor: &SendCursor) -> u16 {
        if self.is_open { self.in_flight.counts.tail() } else { cursor.head().wrapping_sub(cursor.blocks()) }
    }

    /// Refuses what would fail the queue pair, or touch a peer's memory beyond its bounds. For most types of request
    /// all of this folds away.
    #[inline(always)]
    fn check<Op: Operation, D: OwnedPayload>(&self, request: &mut Request<Op, D>) -> Result<(), PostError> {
        let Request { opcode, ref mut op, ref data, .. } = *request;
        let atomic_bytes = Op::ATOMIC_BYTES;
        if atomic_bytes != 0 && !self.atomics.supports(opcode, atomic_bytes.into()) {
            return Err(PostError::Unsupported { opcode, bytes: atomic_bytes });
        }
        if data.byte_len() < atomic_bytes.into() {
            return Err(PostError::ReplyTooShort { bytes: atomic_bytes });
        }
        if !data.is_of(self.pd) {
            return Err(PostError::OtherDomain);
        }
        data.check_keys(self.id).map_err(PostError::Key)?;
        if Op::FILLS_DATA && !data.is_writable() {
            return Err(PostError::NotWritable);
        }
        if data.byte_len() as u64 > op.remote_len() {
            return Err(PostError::beyond_remote_region(data.byte_len(), op.remote_len()));
        }
        op.admit(data.byte_len(), &self.offloads).map_err(PostError::Operation)
    }

    /// Hands back a request that the cursor has refused.
    #[inline(always)]
    fn refuse<Op, D, A>(&self, (error, request): (PostError, Request<Op, D, A>)) -> Refused<Request<Op, D>> {
        Refused::new(if self.is_open { error } else { PostError::NotConnected }, request.without_address())
    }

    /// Moves the queue's cursor to where a batch has `written`, and rings with `last` if that is further.
    #[inline(always)]
    fn post_batch(&mut self, cursor: &mut SendCursor, written: SendCursor, last: u64) {
        let blocks = written.head().wrapping_sub(cursor.head());
        if blocks != 0 {
            cursor.progress = written.progress;
            self.commit(&written, blocks, last);
            self.doorbells.ring(written.head(), last);
        }
    }

    /// Hands the poller `blocks` new ones. `last` is the doorbell of the last WQE.
    #[inline(always)]
    fn commit(&mut self, cursor: &SendCursor, blocks: u16, last: u64) {
        let is_due;
        (self.until_forced, is_due) = self.until_forced.overflowing_sub(blocks);
        if is_due {
            rarely();
            self.force_signal(cursor, last);
        }
        self.in_flight.counts.publish(cursor.head());
    }

    /// Makes the WQE with this doorbell, which the adapter does not know yet, ask for a CQE. Done at least every
    /// half ring, this leaves less than half of it to unsignalled requests that nothing would ever retire.
    #[inline(always)]
    fn force_signal(&mut self, cursor: &SendCursor, doorbell: u64) {
        self.until_forced = self.half_ring.saturating_sub(1);
        let last = SendDoorbell::from_bits(u64::from_be(doorbell)).wqe_index();
        // SAFETY: neither the WQE nor its slot has been published, so both are ours alone.
        unsafe {
            let control = &mut *cursor.unit(last, 0).cast::<ControlSegment>();
            let posted = &mut (*self.slots.at(last)).posted;
            if posted.signal == Signal::No && control.set_completion_mode(CompletionMode::ALWAYS).is_ok() {
                posted.signal = Signal::Yes;
            }
        }
    }
}

/// Moves a request to the slot of the WQE that has just been written for it.
#[inline(always)]
fn fill_slot<Op: Operation, D: OwnedPayload>(slots: Slots, written: Written, request: Request<Op, D>) {
    let posted = Posted::new(Op::KIND, Signal::of(request.options), written.blocks as u8);
    let posted = Posted { is_simple: D::HOLDS_AT_MOST_A_BUFFER && written.blocks == 1, ..posted };
    // SAFETY: the cursor has found the slot free, so it is the poster's.
    let slot = unsafe { &mut *slots.at_word(written.word) };
    slot.put(request.tag, request.data);
    slot.posted = posted;
}

/// Posts a request with a doorbell of its own.
struct Lone<'queue>(&'queue mut SendState);

impl<Op: Operation, D: OwnedPayload> CursorOwner<Op, D> for Lone<'_> {
    #[inline(always)]
    fn tail(&mut self, cursor: &SendCursor) -> u16 {
        self.0.tail(cursor)
    }

    #[inline(always)]
    fn take(self, cursor: &SendCursor, written: Written, request: Request<Op, D>) {
        let cursor = *cursor;
        fill_slot(self.0.slots, written, request);
        self.0.commit(&cursor, written.blocks as u16, written.doorbell);
        self.0.doorbells.ring_lone(&cursor, written);
    }
}

/// Posts the requests of a batch that a panic has cut short.
struct PostOnPanic<'queue> {
    batch: SendBatch<'queue>,
    cursor: &'queue mut SendCursor,
}

impl Drop for PostOnPanic<'_> {
    /// Just one call with plain values. More would not be inlined, and the batch could then not stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn post(state: &mut SendState, cursor: &mut SendCursor, head: u16, last: u64) {
            let mut written = *cursor;
            written.skip_past(head, last);
            state.post_batch(cursor, written, last);
        }
        let SendBatch { cursor, pushed } = &mut self.batch;
        post(pushed.state, self.cursor, cursor.head(), pushed.last);
    }
}

/// Requests that will share one doorbell. See [`RcQp::batch`](crate::RcQp::batch).
#[derive(Debug)]
pub struct SendBatch<'queue> {
    cursor: SendCursor,
    pushed: Pushed<'queue>,
}

/// What a batch has besides its cursor.
#[derive(Debug)]
struct Pushed<'queue> {
    slots: Slots,
    /// The doorbell of the last WQE, once there is one.
    last: u64,
    state: &'queue mut SendState,
}

impl<Op: Operation, D: OwnedPayload> CursorOwner<Op, D> for &mut Pushed<'_> {
    #[inline(always)]
    fn tail(&mut self, cursor: &SendCursor) -> u16 {
        self.state.tail(cursor)
    }

    #[inline(always)]
    fn take(self, _: &SendCursor, written: Written, request: Request<Op, D>) {
        fill_slot(self.slots, written, request);
        self.last = written.doorbell;
    }
}

/// Takes a WQE that is the queue's own work, and no request as the user gave it.
struct OwnWqe<'batch, 'queue, H> {
    pushed: &'batch mut Pushed<'queue>,
    kind: CompletionKind,
    signal: Signal,
    hold: H,
}

impl<Op, D, H: FnOnce() -> Held> CursorOwner<Op, D> for OwnWqe<'_, '_, H> {
    fn tail(&mut self, cursor: &SendCursor) -> u16 {
        self.pushed.state.tail(cursor)
    }

    fn take(self, _: &SendCursor, written: Written, wqe: Request<Op, D>) {
        let posted = Posted::new(self.kind, self.signal, written.blocks as u8);
        // SAFETY: the cursor has found the slot free, so it is the poster's.
        let slot = unsafe { &mut *self.pushed.slots.at_word(written.word) };
        slot.put(wqe.tag, (self.hold)());
        slot.posted = posted;
        self.pushed.last = written.doorbell;
    }
}

impl SendBatch<'_> {
    /// Writes a request's WQE and takes its data.
    ///
    /// # Errors
    /// The request comes back, with the queue unchanged. [`Full`](PostError::Full) passes once completions are polled;
    /// the other [`PostError`]s say what is wrong with the request or the queue.
    #[inline(always)]
    pub fn push<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<(), Refused<Request<Op, D>>> {
        self.push_to(request, ())
    }

    /// Like [`push`](Self::push), with the segments that the transport needs.
    #[inline(always)]
    pub(crate) fn push_to<Op: Operation, D: OwnedPayload>(
        &mut self,
        mut request: Request<Op, D>,
        address: impl Segments,
    ) -> Result<(), Refused<Request<Op, D>>> {
        if let Some(remap) = request.op.as_remap() {
            let chosen = Chosen { tag: request.tag, options: request.options };
            return self.push_remap(remap, chosen).map_err(|error| Refused::new(error, request));
        }
        let Self { cursor, pushed } = self;
        if let Err(error) = pushed.state.check(&mut request) {
            return Err(Refused::new(error, request));
        }
        cursor
            .write(request.with_address(address), &mut *pushed)
            .map_err(|refused| pushed.state.refuse(refused))
    }

    /// Writes one WQE of a request that has been checked, and only then asks what its slot is to hold.
    pub(super) fn push_wqe(
        &mut self,
        wqe: Request<impl Segments, impl Segments>,
        (kind, signal): (CompletionKind, Signal),
        hold: impl FnOnce() -> Held,
    ) -> Result<(), PostError> {
        self.cursor
            .write(wqe, OwnWqe { pushed: &mut self.pushed, kind, signal, hold })
            .map_err(|(error, _)| error)
    }

    /// Checks that the queue takes requests, and memory of `pd`.
    pub(super) fn check_open_for(&self, pd: PdId) -> Result<(), PostError> {
        if pd != self.pushed.state.pd {
            return Err(PostError::OtherDomain);
        }
        if self.pushed.state.is_open { Ok(()) } else { Err(PostError::NotConnected) }
    }

    /// Checks that WQEs of this many blocks fit together. Like a single one, they may take half of the ring.
    pub(super) fn check_room(&self, blocks: usize) -> Result<(), PostError> {
        if blocks > self.pushed.state.half_ring.into() {
            return Err(PostError::RingTooShort { blocks: blocks as u32 });
        }
        if blocks > self.room() { Err(PostError::Full) } else { Ok(()) }
    }

    /// The size of the largest WQE that it takes.
    pub(super) fn max_units(&self) -> usize {
        self.cursor.max_units
    }

    #[inline(always)]
    pub(super) fn queue_id(&self) -> QueueId {
        self.pushed.state.id
    }

    /// The free 64-byte blocks. Most requests take one.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.pushed.state.tail(&self.cursor))
    }
}
