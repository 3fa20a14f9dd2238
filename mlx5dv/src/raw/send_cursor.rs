//! The producer's view of a send ring: where the next WQE goes, and whether it fits.

use prm_layouts::doorbell::SendDoorbell;
use prm_layouts::ids::Qpn;
use prm_layouts::values::{CompletionMode, FenceMode, WqeOpcode};
use prm_layouts::wqe::{ControlOptions, ControlSegment, MAX_READ_UNITS, UNIT};

use super::{PostError, opaque, rarely};
use crate::request::Request;
use crate::request::writer::{Segments, UNITS_PER_BLOCK, WORDS_PER_BLOCK, Writer};

/// What one block adds to a doorbell.
const NEXT_INDEX: u64 = SendDoorbell::new().with_wqe_index(1).into_bits();
/// The bits of an index that such an addition changes with no carry into another byte.
const LOW_INDEX: u16 = u8::MAX as u16;

/// Set in [`Progress::word`] while the next WQE must wait for a UMR or SET_PSV. It puts `word` past any `stop`, so
/// only the slow path has to look for it.
const FENCE_NEXT: usize = 1 << 30;

/// `options` for the WQE after a UMR, as in libmlx5 and Linux. The fence for READs includes the small one.
#[inline(always)]
fn fenced(options: ControlOptions) -> ControlOptions {
    let has_none = options.fence_mode() == FenceMode::NONE;
    if has_none { options.with_fence_mode(FenceMode::INITIATOR_SMALL) } else { options }
}

/// The blocks that a WQE of this size takes.
#[inline(always)]
pub(crate) fn blocks_of(units: usize) -> usize {
    // `div_ceil` spends four more instructions on sizes that no WQE has.
    units.saturating_add(UNITS_PER_BLOCK - 1) / UNITS_PER_BLOCK
}

/// A WQE that has just been written.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Written {
    /// Where it starts in the ring, in words.
    pub(crate) word: usize,
    pub(crate) blocks: usize,
    /// Whether it is more than a control segment.
    pub(crate) has_body: bool,
    /// Its first eight bytes, as they lie in the ring.
    pub(crate) doorbell: u64,
}

/// What a queue does around [`SendCursor::write`].
pub(crate) trait CursorOwner<Op, D> {
    /// The count of blocks that have completed. It is asked only when the room that is known has run out.
    fn tail(&mut self, cursor: &SendCursor) -> u16;
    /// Takes a request whose WQE the cursor has just moved past.
    fn take(self, cursor: &SendCursor, written: Written, request: Request<Op, D>);
}

/// How far a ring has been written. This is all of a cursor that changes.
///
/// One comparison with `stop` guards the ring's end, its oldest WQE and a carry in the doorbell. So the common request
/// needs no masking, no look at what has completed, and no swap of its control segment.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    /// Where the next WQE goes. Words of 8 bytes let this one register address both the ring and a table of tags.
    /// It is brought back to the ring's start only once it is at or past `stop`.
    word: usize,
    /// The words before this are known to be free.
    stop: usize,
    /// The queue number and index of the next doorbell, big-endian.
    doorbell: u64,
}

impl Progress {
    #[inline(always)]
    fn next(self) -> SendDoorbell {
        SendDoorbell::from_bits(u64::from_be(self.doorbell))
    }
}

/// `Copy`, so that a batch can keep it in registers. Counts are of blocks, and wrap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SendCursor {
    pub(crate) progress: Progress,
    ring: *mut u64,
    /// The ring's size in words, less one.
    mask: usize,
    pub(crate) max_units: usize,
}

impl SendCursor {
    /// # Safety
    /// `ring` is `blocks` aligned blocks that outlive the result, and `blocks` is a power of two below 2^16.
    pub(crate) unsafe fn new(ring: *mut u8, blocks: u32, qpn: Qpn, max_units: usize) -> Self {
        Self {
            progress: Progress {
                word: 0,
                stop: 0,
                doorbell: SendDoorbell::new().with_qpn(qpn).into_bits().to_be(),
            },
            ring: ring.cast(),
            mask: blocks as usize * WORDS_PER_BLOCK - 1,
            max_units: max_units.min(blocks as usize * UNITS_PER_BLOCK),
        }
    }

    /// Goes back to the ring's start and a count of 0.
    pub(crate) fn reset(&mut self) {
        self.skip_to(0);
    }

    /// Makes `head` the count of blocks written, and forgets what room there is.
    fn skip_to(&mut self, head: u16) {
        let doorbell = self.progress.next().with_wqe_index(head).into_bits().to_be();
        self.progress =
            Progress { word: (usize::from(head) * WORDS_PER_BLOCK) & self.mask, stop: 0, doorbell };
    }

    /// Like [`skip_to`](Self::skip_to), for a `head` that follows the WQE with the doorbell `last`.
    pub(crate) fn skip_past(&mut self, head: u16, last: u64) {
        self.skip_to(head);
        if matches!(SendDoorbell::from_bits(u64::from_be(last)).opcode(), WqeOpcode::UMR | WqeOpcode::SET_PSV)
        {
            self.progress.word |= FENCE_NEXT;
        }
    }

    /// Makes the next write ask for the tail again.
    #[inline(always)]
    pub(crate) fn forget_room(&mut self) {
        self.progress.stop = 0;
    }

    pub(crate) fn qpn(&self) -> Qpn {
        self.progress.next().qpn()
    }

    /// The blocks written.
    #[inline(always)]
    pub(crate) fn head(&self) -> u16 {
        // Taken as it lies, so that the swap cancels with that for the doorbell record.
        ((u64::from_le(self.progress.doorbell) >> u8::BITS) as u16).swap_bytes()
    }

    #[inline(always)]
    pub(crate) fn blocks(&self) -> u16 {
        ((self.mask + 1) / WORDS_PER_BLOCK) as u16
    }

    /// The free blocks, if `tail` have completed.
    #[inline(always)]
    pub(crate) fn room(&self, tail: u16) -> usize {
        tail.wrapping_add(self.blocks()).wrapping_sub(self.head()).into()
    }

    /// The block that starts this many words after the ring's start, going round its end.
    #[inline(always)]
    pub(crate) fn block_at(&self, word: usize) -> *mut u64 {
        self.ring.wrapping_add(word & self.mask)
    }

    /// A block of a WQE.
    #[inline(always)]
    pub(crate) fn block_of(&self, wqe: &Written, nth: usize) -> *mut u64 {
        if nth == 0 {
            self.ring.wrapping_add(wqe.word)
        } else {
            self.block_at(wqe.word + nth * WORDS_PER_BLOCK)
        }
    }

    /// A unit of the WQE with this count.
    #[inline(always)]
    pub(crate) fn unit(&self, index: u16, unit: usize) -> *mut u8 {
        let block = self.block_at((usize::from(index) + unit / UNITS_PER_BLOCK) * WORDS_PER_BLOCK);
        block.cast::<u8>().wrapping_add(unit % UNITS_PER_BLOCK * UNIT)
    }

    /// The control segment of the WQE with this count.
    #[inline(always)]
    pub(crate) fn control(&self, index: u16) -> ControlSegment {
        // SAFETY: every block lies in the ring, which the adapter only reads.
        unsafe { self.unit(index, 0).cast::<ControlSegment>().read() }
    }

    /// False if the WQE in this block of the ring has no other.
    ///
    /// # Safety
    /// The ring has such a block.
    #[inline(always)]
    pub(crate) unsafe fn may_be_long(&self, block: usize) -> bool {
        // SAFETY: the block lies in the ring, which the adapter only reads.
        let doorbell =
            unsafe { self.ring.add(block * WORDS_PER_BLOCK).cast::<[u8; size_of::<u64>()]>().read() };
        // The size ends a doorbell.
        let [.., units] = doorbell;
        usize::from(units) > UNITS_PER_BLOCK
    }

    /// Refuses a WQE that can never fit.
    #[inline(always)]
    fn check_size(&self, units: usize) -> Result<(), PostError> {
        // One block always fits, which spares the common requests this test.
        if units > UNITS_PER_BLOCK && units > self.max_units {
            rarely();
            return Err(PostError::too_large(units, self.max_units.max(UNITS_PER_BLOCK)));
        }
        Ok(())
    }

    /// Whether a WQE of this size at `word` fits the room that is known, and need not be fenced.
    #[inline(always)]
    fn fits(&self, word: usize, units: usize) -> bool {
        word + (blocks_of(units) - 1) * WORDS_PER_BLOCK < self.progress.stop
    }

    /// A copy that writes at `word`.
    #[inline(always)]
    fn at(&self, word: usize) -> Self {
        Self { progress: Progress { word, ..self.progress }, ..*self }
    }

    /// Finds room for a WQE of this size, if `tail` blocks have completed, and returns the free blocks before the ring's
    /// end. It clears [`FENCE_NEXT`].
    #[inline(always)]
    fn find_room(&mut self, units: usize, tail: u16) -> Result<usize, PostError> {
        let (room, word) = (self.room(tail), self.progress.word & self.mask);
        if room < blocks_of(units) {
            return Err(PostError::Full);
        }
        let room = room.min((self.mask + 1 - word) / WORDS_PER_BLOCK);
        let before_carry = usize::from(!self.head() & LOW_INDEX);
        (self.progress.word, self.progress.stop) = (word, word + room.min(before_carry) * WORDS_PER_BLOCK);
        Ok(room)
    }

    /// Puts the first word of the WQE that starts at `from`, and moves past that. A store to the ring might change
    /// `self`, for all that the compiler knows, so the callers work on a copy.
    ///
    /// # Safety
    /// The WQE's first block is free. Without `MAY_CARRY`, all of its blocks lie before `stop`.
    #[inline(always)]
    unsafe fn finish<const MAY_CARRY: bool>(
        &mut self,
        from: Self,
        fixed: SendDoorbell,
        units: usize,
        fences_next: bool,
    ) -> Written {
        let (Progress { word, doorbell, .. }, blocks) = (from.progress, blocks_of(units));
        let (next, fixed) = (from.progress.next(), fixed.into_bits() + units as u64);
        let written;
        (written, self.progress.doorbell) = if MAY_CARRY {
            let after = next.with_wqe_index(next.wqe_index().wrapping_add(blocks as u16));
            ((next.into_bits() | fixed).to_be(), after.into_bits().to_be())
        } else {
            // The fields do not overlap, and an addition takes one instruction where `|` takes two.
            // In this order, neither needs a copy.
            let written = opaque((doorbell + fixed.to_be()) as usize) as u64;
            (written, opaque(doorbell as usize) as u64 + blocks as u64 * NEXT_INDEX.to_be())
        };
        self.progress.word = (word + blocks * WORDS_PER_BLOCK) | if fences_next { FENCE_NEXT } else { 0 };
        // SAFETY: the block is free and aligned.
        unsafe { from.ring.add(word).write(written) };
        Written { word, blocks, has_body: units > 1, doorbell: written }
    }

    /// Puts all of a request's WQE that lies between its first word and its data.
    ///
    /// # Safety
    /// There is room for all that the request can put.
    #[inline(always)]
    unsafe fn start<Op: Segments, D, A: Segments>(
        &self,
        request: &Request<Op, D, A>,
        is_fenced: bool,
    ) -> Writer {
        let options = if is_fenced { fenced(request.options) } else { request.options };
        // SAFETY: the caller vouches for the room, and the ring is aligned.
        let mut writer = unsafe {
            self.ring.add(self.progress.word + 1).write(options.into_bits().to_be());
            Writer::new(self.ring, self.mask, self.progress.word)
        };
        request.address.write(&mut writer);
        request.op.write(&mut writer);
        writer
    }

    /// Writes a request's WQE if there is room, and then gives it to `owner`.
    #[inline(always)]
    pub(crate) fn write<Op: Segments, D: Segments, A: Segments>(
        &mut self,
        request: Request<Op, D, A>,
        mut owner: impl CursorOwner<Op, D>,
    ) -> Result<(), (PostError, Request<Op, D, A>)> {
        let (units, is_fenced) = (request.max_units(), self.progress.word >= FENCE_NEXT);
        if Op::IS_READ && units > MAX_READ_UNITS {
            rarely();
            let (entries, before_data) = (request.data.max_units(), request.units_before_data());
            return Err((PostError::too_many_entries(entries, MAX_READ_UNITS - before_data), request));
        }
        let fixed = SendDoorbell::new().with_opcode(request.opcode).with_opmod(request.opmod);
        if let Err(error) = self.check_size(units) {
            return Err((error, request));
        }
        // UMRs come in runs, so the fence of the one before must not send each down the slow path.
        let word = self.progress.word & if Op::FENCES_NEXT { !FENCE_NEXT } else { !0 };
        let fits = self.fits(word, units);
        // The two paths share no code, so that on the first the size of most WQEs is a constant throughout.
        if fits && !request.may_be_short() {
            // The WQE does not wrap, so this mask spares its later blocks an instruction.
            let (cursor, entry) = (Self { mask: !0, ..self.at(word) }, request.data.lone_entry());
            let mut after = *self;
            // SAFETY: the WQE lies before `stop`.
            let written = unsafe {
                let mut writer = cursor.start(&request, Op::FENCES_NEXT && is_fenced);
                match entry {
                    Some(entry) => writer.put(entry),
                    None => request.data.write(&mut writer),
                }
                after.finish::<false>(cursor, fixed, writer.units(), Op::FENCES_NEXT)
            };
            (self.progress.word, self.progress.doorbell) = (after.progress.word, after.progress.doorbell);
            owner.take(&after, written, request.without_address());
            return Ok(());
        }
        rarely();
        let mut cursor = self.at(opaque(word));
        if !cursor.fits(cursor.progress.word, units) {
            if let Err(error) = cursor.find_room(units, owner.tail(self)) {
                return Err((error, request));
            }
            self.progress.stop = cursor.progress.stop;
        }
        // SAFETY: there is room for the request's blocks, and data is inlined only if it fits those.
        let written = unsafe {
            let mut writer = cursor.start(&request, is_fenced);
            match request.inline_data() {
                Some(inline) => inline.write(&mut writer),
                None => request.data.write(&mut writer),
            }
            self.finish::<true>(cursor, fixed, writer.units(), Op::FENCES_NEXT)
        };
        owner.take(self, written, request.without_address());
        // Keeps the compiler from merging this end with that of the common path.
        opaque(0);
        Ok(())
    }

    /// Where the next WQE starts, and how many free units follow without wrapping: a block's at least.
    #[inline(always)]
    pub(crate) fn open(&mut self, tail: u16) -> Result<(*mut u8, usize), PostError> {
        let blocks = self.find_room(1, tail)?;
        Ok((self.ring.wrapping_add(self.progress.word).cast(), blocks * UNITS_PER_BLOCK))
    }

    /// Puts an unsignalled control segment before what has been written since [`open`](Self::open).
    ///
    /// # Safety
    /// The last call was a successful `open`, which found that many units.
    #[inline(always)]
    pub(crate) unsafe fn close(&mut self, opcode: WqeOpcode, units: usize) -> Written {
        let (from, options) = (*self, ControlOptions::new().with_completion_mode(CompletionMode::ON_ERROR));
        // SAFETY: the WQE's first block is free and aligned.
        unsafe {
            from.ring.add(from.progress.word + 1).write(options.into_bits().to_be());
            self.finish::<true>(from, SendDoorbell::new().with_opcode(opcode), units, false)
        }
    }

    /// Writes a WQE exactly as given, padded to whole units, if there is room.
    pub(crate) fn write_bytes(
        &mut self,
        control: &ControlSegment,
        rest: &[u8],
        tail: u16,
    ) -> Result<Written, PostError> {
        let units = 1 + rest.len().div_ceil(UNIT);
        self.check_size(units)?;
        if !self.fits(self.progress.word, units) {
            self.find_room(units, tail)?;
        }
        let from @ Self { progress: Progress { word, .. }, ring, mask, .. } = *self;
        // SAFETY: there is room for the control segment and the rest.
        unsafe {
            Writer::new(ring, mask, word).put_bytes(rest);
            let written = self.finish::<true>(from, SendDoorbell::new(), units, false);
            ring.add(word).cast::<ControlSegment>().write(*control);
            Ok(Written { doorbell: ring.add(word).read(), ..written })
        }
    }
}
