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
use crate::raw::send_cursor::{SendCursor, Written, blocks_of};
use crate::raw::send_doorbell::Doorbells;
use crate::raw::{PostError, SendRingParts, rarely};
use crate::request::writer::{Segments, UNITS_PER_BLOCK};
use crate::request::{CompletionKind, Offloads, Operation, OwnedPayload, Request};

#[derive(Debug)]
#[repr(align(64))] // Queues of different threads share no cache line.
pub(crate) struct SendQueue {
    cursor: SendCursor,
    doorbells: Doorbells,
    in_flight: Arc<InFlight>,
    /// The head when a request was last made to ask for a CQE.
    last_forced: u16,
    half_ring: u16,
    atomics: Atomics,
    pd: PdId,
    id: QueueId,
    is_open: bool,
    pub(crate) offloads: Offloads,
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
        Ok(Self {
            cursor,
            doorbells,
            in_flight,
            last_forced: 0,
            half_ring: cursor.blocks() / 2,
            atomics,
            pd,
            id,
            is_open: false,
            offloads: Offloads::default(),
        })
    }

    /// Lets requests in, now that the queue can send.
    pub(crate) fn open(&mut self) {
        self.is_open = true;
    }

    pub(super) fn in_flight(&self) -> &InFlight {
        &self.in_flight
    }

    /// Makes it as new, and closed.
    ///
    /// # Safety
    /// Nothing is in flight, and the adapter is not using the ring.
    pub(super) unsafe fn reset(&mut self) {
        (self.last_forced, self.is_open, self.id) = (0, false, self.id.after_reset());
        self.cursor.reset();
        self.in_flight.reset();
        self.doorbells.record.publish(0);
    }

    /// The blocks that have completed. A queue that is not open reports that it is full.
    #[inline(always)]
    fn tail(&self) -> u16 {
        if self.is_open {
            self.in_flight.counts.tail()
        } else {
            self.cursor.head().wrapping_sub(self.cursor.blocks())
        }
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.cursor.room(self.tail())
    }

    #[inline(always)]
    fn start_batch(&mut self) -> SendBatch<'_> {
        SendBatch { cursor: self.cursor, slots: self.in_flight.slots(), last: None, queue: self }
    }

    /// Posts one request, with the segments that its transport needs as `address`.
    #[inline(always)]
    pub(crate) fn post<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
        address: impl Segments,
    ) -> Result<(), Refused<Request<Op, D>>> {
        // It can be several WQEs, and BlueFlame takes one.
        if request.op.as_remap().is_some() {
            return self.batch(|batch| batch.push(request));
        }
        let mut batch = self.start_batch();
        let written = batch.push_to(request, address)?;
        let cursor = batch.cursor;
        self.commit(&cursor, written.doorbell);
        self.doorbells.ring_lone(&cursor, written);
        Ok(())
    }

    /// Posts a NOP whose completion is not reported, if there is room, and says whether there was.
    pub(super) fn post_drain_nop(&mut self) -> bool {
        self.batch(|batch| {
            let Ok(written) = batch.push_to(Request::nop(), ()) else { return false };
            // SAFETY: the slot has not been published, so it is ours alone.
            unsafe { (*batch.slots.at_word(written.word)).posted.signal = Signal::DrainNop };
            true
        })
    }

    #[inline(always)]
    pub(crate) fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        fill(&mut OpenBatch(self.start_batch()).0)
    }

    /// `last` is the doorbell of the last WQE.
    #[inline(always)]
    fn commit(&mut self, cursor: &SendCursor, last: u64) {
        self.cursor.progress = cursor.progress;
        if cursor.head().wrapping_sub(self.last_forced) >= self.half_ring {
            rarely();
            self.force_signal(last);
        }
        self.in_flight.counts.publish(cursor.head());
    }

    /// Makes the WQE with this doorbell, which the adapter does not know yet, ask for a CQE. Done at least every
    /// half ring, this leaves less than half of it to unsignalled requests that nothing would ever retire.
    #[inline(always)]
    fn force_signal(&mut self, doorbell: u64) {
        self.last_forced = self.cursor.head();
        let last = SendDoorbell::from_bits(u64::from_be(doorbell)).wqe_index();
        // SAFETY: neither the WQE nor its slot has been published, so both are ours alone.
        unsafe {
            let control = &mut *self.cursor.unit(last, 0).cast::<ControlSegment>();
            let posted = &mut (*self.in_flight.slots().at(last)).posted;
            if posted.signal == Signal::No && control.set_completion_mode(CompletionMode::ALWAYS).is_ok() {
                posted.signal = Signal::Yes;
            }
        }
    }
}

/// Posts a batch when it is dropped, and so also when a panic unwinds.
struct OpenBatch<'queue>(SendBatch<'queue>);

impl Drop for OpenBatch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let SendBatch { cursor, last: Some(last), ref mut queue, .. } = self.0 {
            queue.commit(&cursor, last);
            queue.doorbells.ring(cursor.head(), last);
        }
    }
}

/// Requests that will share one doorbell. See [`RcQp::batch`](crate::RcQp::batch).
#[derive(Debug)]
pub struct SendBatch<'queue> {
    cursor: SendCursor,
    slots: Slots,
    /// The doorbell of the last WQE.
    last: Option<u64>,
    queue: &'queue mut SendQueue,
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
        self.push_to(request, ()).map(drop)
    }

    /// Like [`push`](Self::push), with the segments that the transport needs.
    #[inline(always)]
    pub(crate) fn push_to<Op: Operation, D: OwnedPayload>(
        &mut self,
        mut request: Request<Op, D>,
        address: impl Segments,
    ) -> Result<Written, Refused<Request<Op, D>>> {
        if let Some(remap) = request.op.as_remap() {
            let chosen = Chosen { tag: request.tag, options: request.options };
            return self.push_remap(remap, chosen).map_err(|error| Refused::new(error, request));
        }
        if let Err(error) = self.check(&mut request) {
            return Err(Refused::new(error, request));
        }
        let request = request.with_address(address);
        match self.cursor.write(&request, |_| self.queue.tail()) {
            Ok(written) => {
                let posted =
                    Posted::new(Op::KIND, Signal::of(request.options), blocks_of(written.units) as u8);
                // SAFETY: the cursor has found the slot free, so it is the poster's.
                unsafe {
                    (*self.slots.at_word(written.word)).put_request(request.tag, request.data.hold(), posted)
                };
                self.last = Some(written.doorbell);
                Ok(written)
            }
            Err(error) => {
                let error = if self.queue.is_open { error } else { PostError::NotConnected };
                Err(Refused::new(error, request.without_address()))
            }
        }
    }

    /// Refuses what would fail the queue pair, or touch a peer's memory beyond its bounds. For most types of request
    /// all of this folds away.
    #[inline(always)]
    fn check<Op: Operation, D: OwnedPayload>(&self, request: &mut Request<Op, D>) -> Result<(), PostError> {
        let Request { opcode, ref mut op, ref data, .. } = *request;
        let atomic_bytes = Op::ATOMIC_BYTES;
        if atomic_bytes != 0 && !self.queue.atomics.supports(opcode, atomic_bytes.into()) {
            return Err(PostError::Unsupported { opcode, bytes: atomic_bytes });
        }
        if data.byte_len() < atomic_bytes.into() {
            return Err(PostError::ReplyTooShort { bytes: atomic_bytes });
        }
        if !data.is_of(self.queue.pd) {
            return Err(PostError::OtherDomain);
        }
        data.check_keys(self.queue_id()).map_err(PostError::Key)?;
        if Op::FILLS_DATA && !data.is_writable() {
            return Err(PostError::NotWritable);
        }
        if data.byte_len() as u64 > op.remote_len() {
            return Err(PostError::beyond_remote_region(data.byte_len(), op.remote_len()));
        }
        op.admit(data.byte_len(), &self.queue.offloads).map_err(PostError::Operation)
    }

    /// Writes one WQE of a request that has been checked, and only then asks what its slot is to hold.
    pub(super) fn push_wqe(
        &mut self,
        wqe: &Request<impl Segments, impl Segments>,
        (kind, signal): (CompletionKind, Signal),
        hold: impl FnOnce() -> Held,
    ) -> Result<Written, PostError> {
        let written = self.cursor.write(wqe, |_| self.queue.tail())?;
        let posted = Posted::new(kind, signal, blocks_of(written.units) as u8);
        // SAFETY: the cursor has found the slot free, so it is the poster's.
        unsafe { (*self.slots.at_word(written.word)).put_request(wqe.tag, hold(), posted) };
        self.last = Some(written.doorbell);
        Ok(written)
    }

    /// Checks that the queue takes requests, and memory of `pd`.
    pub(super) fn check_open_for(&self, pd: PdId) -> Result<(), PostError> {
        if pd != self.queue.pd {
            return Err(PostError::OtherDomain);
        }
        if self.queue.is_open { Ok(()) } else { Err(PostError::NotConnected) }
    }

    /// Checks that WQEs of this many blocks fit together. Like a single one, they may take half of the ring.
    pub(super) fn check_room(&self, blocks: usize) -> Result<(), PostError> {
        if blocks > self.queue.half_ring.into() {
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
        self.queue.id
    }

    /// The free 64-byte blocks. Most requests take one.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.queue.tail())
    }
}
