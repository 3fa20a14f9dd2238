//! A send queue's ring.

use std::ptr::NonNull;

use prm_layouts::doorbell::SendDoorbell;
use prm_layouts::ids::Qpn;
use prm_layouts::values::{CompletionMode, CqeOpcode, WqeOpcode};
use prm_layouts::wqe::{ControlOptions, ControlSegment, DataSegment};

use super::completion_ring::Entry;
use super::send_cursor::{CursorOwner, SendCursor, Written, blocks_of};
use super::send_doorbell::Doorbells;
use super::tags::{TagTable, Tags};
use super::{PollError, PostError, RegisteredWqes, opaque, scatter};
use crate::backend::Owner;
use crate::device::Atomics;
use crate::error::Result;
use crate::memory::Pd;
use crate::mmio::RegisterKind;
use crate::request::Request;
use crate::request::writer::Segments;

/// A READ or atomic has a control and a remote segment before its data, at least.
const FIRST_DATA_UNIT: usize = 2;
const ATOMICS: [WqeOpcode; 4] =
    [WqeOpcode::ATOMIC_CS, WqeOpcode::ATOMIC_FA, WqeOpcode::ATOMIC_MASKED_CS, WqeOpcode::ATOMIC_MASKED_FA];

/// Where a send queue lies in memory.
#[doc(alias = "mlx5dv_qp")]
#[derive(Clone, Copy, Debug)]
pub struct SendRingParts {
    /// The number of the QP or SQ.
    pub qpn: Qpn,
    /// The first of its 64-byte blocks, aligned to one.
    pub ring: NonNull<u8>,
    /// How many blocks there are: a power of two, 32,768 at most.
    #[doc(alias = "wqe_cnt")]
    pub blocks: u32,
    /// The largest WQE that the adapter takes, in bytes: `max_wqe_sz_sq`.
    pub max_wqe_bytes: usize,
    /// The 8-byte doorbell record, whose second word is the send queue's.
    #[doc(alias = "dbrec")]
    pub record: NonNull<u8>,
    /// The doorbell register; of a write-combining one, the first half.
    pub register: NonNull<u8>,
    /// How that register is mapped.
    pub register_kind: RegisterKind,
}

/// Writes WQEs to a send queue and rings its doorbell. It never overwrites a WQE that has not completed.
///
/// # Lending memory
///
/// Posting is `unsafe` because it aims the adapter at memory. Until the request is known to be complete, or
/// its queue pair is destroyed, the memory that it names must stay allocated and registered; nothing may write
/// to what the adapter reads; and no reference may exist to what the adapter writes. On a queue with
/// scatter-to-CQE, the addresses of a receive, READ or atomic must be addresses of this process, as polling
/// copies to them: not those of device memory or an indirect key. The ring is completed only with CQEs of its own
/// queue, and does not complete on the completion queue of an Ethernet queue.
#[doc(alias = "SQ")]
#[derive(Debug)]
#[repr(align(64))] // Rings of different threads share no cache line.
pub struct SendRing {
    cursor: SendCursor,
    doorbells: Doorbells,
    tags: Tags,
    /// The blocks that have completed.
    tail: u16,
    /// The doorbell of the last WQE, if it has not been rung. The cursor then knows of no room.
    staged: Option<u64>,
    atomics: Atomics,
    owner: Option<Owner>,
}

// SAFETY: the ring alone writes to its memory, and may do so from any thread: every write-combining store is
// flushed before the call that made it returns.
unsafe impl Send for SendRing {}

impl SendRing {
    /// Drives an unused send queue, however it was created.
    ///
    /// # Errors
    /// `InvalidInput` if a size or an alignment is not as [`SendRingParts`] says.
    ///
    /// # Safety
    /// The ring, record and register stay valid for as long as the result lives, and nothing else writes to
    /// the ring, the record's second word or a BlueFlame register. A write-combining register is aligned to
    /// the size of both its halves, which is a power of two.
    pub unsafe fn from_raw_parts(parts: SendRingParts) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        unsafe { Self::new(&parts, None) }
    }

    /// # Safety
    /// As for [`from_raw_parts`](Self::from_raw_parts); `owner` may be what keeps the memory valid.
    pub(crate) unsafe fn new(parts: &SendRingParts, owner: Option<Owner>) -> Result<Self> {
        // SAFETY: the caller makes the same promises.
        let (doorbells, cursor) = unsafe { Doorbells::with_cursor(parts)? };
        let (tags, atomics) = (Tags::new(parts.blocks), Atomics::HOST_ORDER);
        Ok(Self { cursor, doorbells, tags, tail: 0, staged: None, atomics, owner })
    }

    /// Tells a ring [of raw parts](Self::from_raw_parts) its adapter's byte order. An atomic's reply is big-endian in a
    /// CQE, and polling then copies it in the order in which the adapter would have written it to memory.
    /// Without this it takes the host's order, which Linux chooses on every adapter that offers it.
    #[must_use]
    pub fn with_atomics(self, atomics: Atomics) -> Self {
        Self { atomics, ..self }
    }

    /// Posts one request and rings the doorbell; by BlueFlame, if the ring has such a register. Staged
    /// requests get a doorbell of their own first.
    ///
    /// # Errors
    /// As for [`SendBatch::push`].
    ///
    /// # Safety
    /// See [lending memory](Self#lending-memory).
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub unsafe fn post<Op, D, A>(&mut self, request: Request<Op, D, A>) -> Result<(), PostError>
    where
        Op: Segments,
        D: Segments,
        A: Segments,
    {
        const { assert!(!Op::NEEDS_SAFE_QUEUE, "a raw ring changes keys with `Request::umr`") };
        const { assert!(!D::NEEDS_SAFE_QUEUE, "a raw ring copies with `Request::memcpy_sges`") };
        let Self { cursor, doorbells, tags, tail, staged, .. } = self;
        cursor.write(request, Lone { doorbells, tags, tail, staged }).map_err(|(error, _)| error)
    }

    /// Posts all that `fill` pushes under one doorbell. This is the fastest way to post.
    ///
    /// What was pushed is posted even if `fill` returns an error or panics.
    #[inline(always)]
    pub fn batch<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        let ring = RingOnPanic(self);
        let (result, last) = ring.0.fill(fill);
        std::mem::forget(ring);
        if let Some(last) = last.or(self.staged) {
            self.staged = None;
            self.doorbells.ring(self.cursor.head(), last);
        }
        result
    }

    /// Like [`batch`](Self::batch), but leaves the doorbell to a later call.
    #[inline(always)]
    pub fn stage<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> R {
        let (result, last) = self.fill(fill);
        self.staged = last.or(self.staged);
        self.cursor.forget_room();
        result
    }

    /// Also returns the doorbell of the last WQE that was pushed. If `fill` panics, those WQEs are staged.
    #[inline(always)]
    fn fill<R>(&mut self, fill: impl FnOnce(&mut SendBatch<'_>) -> R) -> (R, Option<u64>) {
        let Self { cursor, tags, tail, staged, .. } = self;
        let batch = SendBatch { cursor: *cursor, pushed: Pushed { tags: tags.table(), tail, last: 0 } };
        let mut open = StageOnPanic { batch, cursor, staged };
        let result = fill(&mut open.batch);
        let (progress, last) = (open.batch.cursor.progress, open.batch.pushed.last);
        std::mem::forget(open);
        let head = self.cursor.head();
        self.cursor.progress = progress;
        (result, (self.cursor.head() != head).then_some(last))
    }

    /// Tells the adapter of all staged WQEs. Does nothing if there are none.
    #[inline(always)]
    pub fn ring_doorbell(&mut self) {
        if let Some(last) = self.staged.take() {
            self.doorbells.ring(self.cursor.head(), last);
        }
    }

    /// Takes a CQE of this queue: frees its WQE and all before it, and returns its tag.
    ///
    /// A response that arrived in the CQE is copied to the request's memory.
    ///
    /// # Errors
    /// As for [`CompletionRing::poll_queue`](super::CompletionRing::poll_queue).
    #[inline(always)]
    pub fn complete(&mut self, entry: Entry<'_>) -> Result<u64, PollError> {
        let counter = entry.wqe_counter();
        if !(Self::is_plain(entry.op_own()) && self.retire(counter)) {
            self.complete_unusual(entry)?;
        }
        Ok(self.tags.get(counter))
    }

    #[inline(always)]
    pub(crate) fn is_plain(op_own: prm_layouts::cqe::OpOwn) -> bool {
        op_own.with_owner(false).with_solicited(false)
            == prm_layouts::cqe::OpOwn::new().with_opcode(CqeOpcode::REQ)
    }

    #[cold]
    fn complete_unusual(&mut self, entry: Entry<'_>) -> Result<(), PollError> {
        let counter = entry.wqe_counter();
        if !matches!(entry.opcode(), CqeOpcode::REQ | CqeOpcode::REQ_ERR) || !self.retire(counter) {
            return Err(PollError::unmatched(&entry));
        }
        entry.failure(self.tags.get(counter))?;
        if let Some(payload) = entry.scattered_room() {
            let control = self.cursor.control(counter);
            let units = usize::from(control.ds());
            // SAFETY: every unit lies in the ring, which the adapter only reads.
            let segment = |unit| unsafe { self.cursor.unit(counter, unit).cast::<DataSegment>().read() };
            // The data segments end the WQE, behind whatever its transport has put there. An atomic has one.
            let size = |unit| segment(unit).byte_count() as usize;
            let is_read = control.opcode() == WqeOpcode::RDMA_READ;
            let len = if is_read { entry.byte_cnt() as usize } else { size(units.saturating_sub(1)) };
            let (mut first, mut covered) = (units, 0);
            while covered < len && first > FIRST_DATA_UNIT {
                first -= 1;
                covered += size(first);
            }
            // Any other request's memory is not the adapter's to write, whatever a CQE says.
            let has_reply = is_read || ATOMICS.contains(&control.opcode());
            let payload = payload.get(..len).filter(|_| has_reply && covered == len);
            let word = payload.filter(|_| !is_read).and_then(|reply| reply.try_into().ok());
            let word = word.map(|reply| self.atomics.reply_in_memory(reply));
            let payload = word.as_ref().map_or(payload, |word| Some(word));
            // SAFETY: the request was outstanding until now, so its memory is still lent.
            unsafe { scatter::copy(payload, (first..units).map(segment), entry)? };
        }
        Ok(())
    }

    /// Frees the WQE that starts at `counter` and all before it, if it is outstanding.
    #[inline(always)]
    pub(crate) fn retire(&mut self, counter: u16) -> bool {
        let (before, outstanding) =
            (counter.wrapping_sub(self.tail), self.cursor.head().wrapping_sub(self.tail));
        // The WQE still lies in the ring, so its size needs no table.
        let mut blocks = 1;
        // SAFETY: the table has a slot for each block.
        if unsafe { self.cursor.may_be_long(self.tags.slot_of(counter)) } {
            blocks = opaque(blocks_of(self.cursor.control(counter).ds().into()).max(1)) as u16;
            if blocks > outstanding.saturating_sub(before) {
                return false;
            }
        } else if before >= outstanding {
            return false;
        }
        self.tail = counter.wrapping_add(blocks);
        true
    }

    #[inline(always)]
    pub(super) fn tags(&mut self) -> &mut Tags {
        &mut self.tags
    }

    #[inline(always)]
    pub(super) fn qpn(&self) -> Qpn {
        self.cursor.qpn()
    }

    /// Forgets all WQEs and zeroes the record, as a queue needs that has been moved to the reset state.
    ///
    /// # Safety
    /// The adapter is not using the ring.
    pub unsafe fn reset(&mut self) {
        self.cursor.reset();
        (self.tail, self.staged) = (0, None);
        self.doorbells.record.publish(0);
    }

    /// The free blocks. Most requests take one.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(self.tail)
    }

    /// The `wqe_index` of the next WQE.
    #[inline(always)]
    pub fn next_index(&self) -> u16 {
        self.cursor.head()
    }

    /// Registers the ring in `pd`, so that a request or a receive can change a WQE that has been posted to it. Only a
    /// [managed](super::QpBuilder::managed_sends) queue is sure not to have fetched that WQE yet.
    ///
    /// # Errors
    /// As for [`Mr::new`](crate::Mr::new).
    ///
    /// # Safety
    /// Whatever writes through the result changes only WQEs that are posted and not yet enabled, and leaves their `ds`
    /// as it is. [Lending memory](Self#lending-memory) covers what they then name. A ring
    /// [of raw parts](Self::from_raw_parts) stays valid for as long as the result lives.
    pub unsafe fn register_wqes(&self, pd: &Pd) -> Result<RegisteredWqes> {
        // SAFETY: the owner keeps the ring valid, or else the caller does.
        unsafe { RegisteredWqes::new(pd, &self.parts(), self.owner.clone()) }
    }

    /// Where the ring, its doorbell record and its register are. In place of a record or a register that the queue does
    /// not use, there is plain memory that nothing reads.
    pub fn parts(&self) -> SendRingParts {
        let address = |pointer: *mut u8| NonNull::new(pointer).unwrap_or(NonNull::dangling());
        let record = self.doorbells.record.address().as_ptr().cast::<u8>();
        SendRingParts {
            qpn: self.cursor.qpn(),
            ring: address(self.cursor.unit(0, 0)),
            blocks: self.cursor.blocks().into(),
            max_wqe_bytes: self.cursor.max_units * prm_layouts::wqe::UNIT,
            record: address(record.wrapping_sub(prm_layouts::doorbell::record::SEND)),
            register: address(self.doorbells.register.address()),
            register_kind: self.doorbells.register.kind(),
        }
    }
}

/// Keeps the WQEs of a batch that a panic has cut short.
struct StageOnPanic<'ring> {
    batch: SendBatch<'ring>,
    cursor: &'ring mut SendCursor,
    staged: &'ring mut Option<u64>,
}

impl Drop for StageOnPanic<'_> {
    /// Just one call with plain values. More would not be inlined, and the batch could then not stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn stage(cursor: &mut SendCursor, staged: &mut Option<u64>, head: u16, last: u64) {
            if head == cursor.head() {
                return cursor.forget_room();
            }
            *staged = Some(last);
            cursor.skip_past(head, last);
        }
        stage(self.cursor, self.staged, self.batch.cursor.head(), self.batch.pushed.last);
    }
}

/// Rings the doorbell for the WQEs that [`StageOnPanic`] has kept.
struct RingOnPanic<'ring>(&'ring mut SendRing);

impl Drop for RingOnPanic<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.ring_doorbell();
    }
}

/// Requests that will share one doorbell. See [`SendRing::batch`].
#[derive(Debug)]
pub struct SendBatch<'ring> {
    cursor: SendCursor,
    pushed: Pushed<'ring>,
}

/// What a batch has besides its cursor.
#[derive(Debug)]
struct Pushed<'ring> {
    tags: TagTable<'ring>,
    tail: &'ring u16,
    /// The doorbell of the last WQE, once there is one. An `Option` would have the caller's loop peeled.
    last: u64,
}

impl Pushed<'_> {
    #[inline(always)]
    fn note(&mut self, written: Written, tag: u64) {
        // SAFETY: the WQE starts there.
        unsafe { self.tags.set_at_word(written.word, tag) };
        self.last = written.doorbell;
    }
}

impl<Op, D> CursorOwner<Op, D> for &mut Pushed<'_> {
    #[inline(always)]
    fn tail(&mut self, _: &SendCursor) -> u16 {
        *self.tail
    }

    #[inline(always)]
    fn take(self, _: &SendCursor, written: Written, request: Request<Op, D>) {
        self.note(written, request.tag);
    }
}

/// What a ring has besides its cursor, for a request with a doorbell of its own.
struct Lone<'ring> {
    doorbells: &'ring mut Doorbells,
    tags: &'ring mut Tags,
    tail: &'ring u16,
    staged: &'ring mut Option<u64>,
}

impl<Op, D> CursorOwner<Op, D> for Lone<'_> {
    #[inline(always)]
    fn tail(&mut self, cursor: &SendCursor) -> u16 {
        // A BlueFlame copy must be the only WQE since the last doorbell.
        if let Some(last) = self.staged.take() {
            self.doorbells.ring(cursor.head(), last);
        }
        *self.tail
    }

    #[inline(always)]
    fn take(self, cursor: &SendCursor, written: Written, request: Request<Op, D>) {
        let cursor = *cursor;
        // SAFETY: the WQE starts there.
        unsafe { self.tags.table().set_at_word(written.word, request.tag) };
        self.doorbells.ring_lone(&cursor, written);
    }
}

impl SendBatch<'_> {
    /// Writes a request's WQE.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if the ring has no room now; [`WqeTooLarge`](PostError::WqeTooLarge) or
    /// [`TooManyEntries`](PostError::TooManyEntries) if the request can never fit.
    ///
    /// # Safety
    /// See [lending memory](SendRing#lending-memory).
    #[inline(always)]
    pub unsafe fn push<Op, D, A>(&mut self, request: Request<Op, D, A>) -> Result<(), PostError>
    where
        Op: Segments,
        D: Segments,
        A: Segments,
    {
        const { assert!(!Op::NEEDS_SAFE_QUEUE, "a raw ring changes keys with `Request::umr`") };
        const { assert!(!D::NEEDS_SAFE_QUEUE, "a raw ring copies with `Request::memcpy_sges`") };
        self.cursor.write(request, &mut self.pushed).map_err(|(error, _)| error)
    }

    /// Writes a WQE exactly as given. Its index, queue number and size are the caller's to get right, or wrong.
    ///
    /// # Errors
    /// [`Full`](PostError::Full) if the ring has no room now, and [`WqeTooLarge`](PostError::WqeTooLarge) if the WQE
    /// can never fit.
    ///
    /// # Safety
    /// See [lending memory](SendRing#lending-memory). The adapter goes by `control.ds()`, so it may read a
    /// WQE that differs from the bytes given; the promise covers whatever it then finds.
    #[doc(alias = "mlx5dv_wr_raw_wqe")]
    pub unsafe fn push_bytes(
        &mut self,
        tag: u64,
        control: &ControlSegment,
        rest: &[u8],
    ) -> Result<(), PostError> {
        let written = self.cursor.write_bytes(control, rest, *self.pushed.tail)?;
        self.pushed.note(written, tag);
        Ok(())
    }

    /// Where a WQE of a size that is not known yet can be written in place, and the most units that it can have.
    #[inline(always)]
    pub(crate) fn open_wqe(&mut self) -> Result<(*mut u8, usize), PostError> {
        self.cursor.open(*self.pushed.tail)
    }

    /// Ends such a WQE, unsignalled.
    ///
    /// # Safety
    /// Nothing has been pushed since [`open_wqe`](Self::open_wqe), which found that many units. See also
    /// [lending memory](SendRing#lending-memory).
    #[inline(always)]
    pub(crate) unsafe fn close_wqe(&mut self, opcode: WqeOpcode, units: usize, tag: u64) {
        // SAFETY: the caller makes the same promise.
        let written = unsafe { self.cursor.close(opcode, units) };
        self.pushed.note(written, tag);
    }

    /// Makes the last WQE of the batch ask for a CQE.
    ///
    /// # Safety
    /// The batch has one.
    #[inline(always)]
    pub(crate) unsafe fn signal_last(&mut self) {
        let wqe = self.cursor.unit(SendDoorbell::from_bits(u64::from_be(self.pushed.last)).wqe_index(), 0);
        let signalled =
            ControlOptions::new().with_completion_mode(CompletionMode::ALWAYS).into_bits().to_be();
        // SAFETY: the options are the WQE's second word, and the adapter does not know of it yet.
        unsafe { *wqe.cast::<u64>().add(1) |= signalled };
    }

    #[inline(always)]
    pub(crate) fn max_units(&self) -> usize {
        self.cursor.max_units
    }

    /// The free blocks. Most requests take one.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.cursor.room(*self.pushed.tail)
    }

    /// The `wqe_index` of the next WQE.
    #[inline(always)]
    pub fn next_index(&self) -> u16 {
        self.cursor.head()
    }
}
