//! The producer's view of a send ring: where the next WQE goes, and whether it fits.

use prm_layouts::doorbell::SendDoorbell;
use prm_layouts::ids::Qpn;
use prm_layouts::values::{CompletionMode, FenceMode, WqeOpcode};
use prm_layouts::wqe::{ControlOptions, ControlSegment, MAX_READ_UNITS, UNIT};

use super::{PostError, rarely};
use crate::request::Request;
use crate::request::writer::{Segments, UNITS_PER_BLOCK, WORDS_PER_BLOCK, Writer};

/// What one block adds to a doorbell.
const NEXT_INDEX: u64 = SendDoorbell::new().with_wqe_index(1).into_bits();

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
    pub(crate) units: usize,
    /// Its first eight bytes, as they lie in the ring.
    pub(crate) doorbell: u64,
}

/// How far a ring has been written. This is all of a cursor that changes.
///
/// One comparison with `stop` guards both the ring's end and its oldest WQE, so the common request needs no
/// masking and no look at what has completed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    /// Where the next WQE goes. Words of 8 bytes let this one register address both the ring and a table of tags.
    /// It is brought back to the ring's start only once it is at or past `stop`.
    word: usize,
    /// The words before this are known to be free.
    stop: usize,
    /// The queue number and index of the next doorbell, in host order. The index overflows into `opmod` only at the
    /// ring's end, where `find_room` clears it.
    doorbell: u64,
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
            progress: Progress { word: 0, stop: 0, doorbell: SendDoorbell::new().with_qpn(qpn).into_bits() },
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
    pub(crate) fn skip_to(&mut self, head: u16) {
        let doorbell = SendDoorbell::new().with_qpn(self.qpn()).with_wqe_index(head).into_bits();
        self.progress =
            Progress { word: (usize::from(head) * WORDS_PER_BLOCK) & self.mask, stop: 0, doorbell };
    }

    /// Has the next WQE wait for the one before it.
    #[inline(always)]
    pub(crate) fn fence_next(&mut self) {
        self.progress.word |= FENCE_NEXT;
    }

    /// Makes the next write ask for the tail again.
    #[inline(always)]
    pub(crate) fn forget_room(&mut self) {
        self.progress.stop = 0;
    }

    pub(crate) fn qpn(&self) -> Qpn {
        SendDoorbell::from_bits(self.progress.doorbell).qpn()
    }

    /// The blocks written.
    #[inline(always)]
    pub(crate) fn head(&self) -> u16 {
        SendDoorbell::from_bits(self.progress.doorbell).wqe_index()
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

    /// Whether a WQE of this size fits the room that is known, and need not be fenced.
    #[inline(always)]
    fn has_room(&self, units: usize) -> Result<bool, PostError> {
        // One block always fits, which spares the common requests this test.
        if units > UNITS_PER_BLOCK && units > self.max_units {
            rarely();
            return Err(PostError::too_large(units, self.max_units.max(UNITS_PER_BLOCK)));
        }
        Ok(self.progress.word + (blocks_of(units) - 1) * WORDS_PER_BLOCK < self.progress.stop)
    }

    /// Finds room for a WQE of this size, if `tail` blocks have completed. It clears [`FENCE_NEXT`].
    #[inline(always)]
    fn find_room(&mut self, units: usize, tail: u16) -> Result<(), PostError> {
        let (room, word) = (self.room(tail), self.progress.word & self.mask);
        if room < blocks_of(units) {
            return Err(PostError::Full);
        }
        let doorbell = SendDoorbell::from_bits(self.progress.doorbell).with_opmod(0).into_bits();
        self.progress = Progress { word, stop: (word + room * WORDS_PER_BLOCK).min(self.mask + 1), doorbell };
        Ok(())
    }

    /// Checks that a WQE of this size, which takes no fence, can be written now.
    #[inline(always)]
    fn reserve(&mut self, units: usize, tail: u16) -> Result<(), PostError> {
        if self.has_room(units)? {
            return Ok(());
        }
        rarely();
        self.find_room(units, tail)
    }

    /// Moves past a WQE that was written at `from`. A store to the ring might change `self`, for all that the
    /// compiler knows, so the callers work on a copy.
    #[inline(always)]
    fn advance(&mut self, from: Progress, units: usize) {
        self.progress.word = from.word + blocks_of(units) * WORDS_PER_BLOCK;
        self.progress.doorbell = from.doorbell + blocks_of(units) as u64 * NEXT_INDEX;
    }

    /// Writes a request's WQE, if there is room. `tail` gives the count of blocks that have completed, and is asked
    /// only when the room that is known has run out.
    #[inline(always)]
    pub(crate) fn write<Op: Segments, D: Segments, A: Segments>(
        &mut self,
        request: &Request<Op, D, A>,
        tail: impl FnOnce(&Self) -> u16,
    ) -> Result<Written, PostError> {
        if Op::IS_READ && request.max_units() > MAX_READ_UNITS {
            rarely();
            let (entries, before_data) = (request.data.max_units(), request.units_before_data());
            return Err(PostError::too_many_entries(entries, MAX_READ_UNITS - before_data));
        }
        let (units, before) = (request.max_units(), self.progress.word);
        // A closure, as the compiler would not move a value down into the slow path.
        let options = || if before >= FENCE_NEXT { fenced(request.options) } else { request.options };
        // UMRs come in runs, so the fence of the one before must not send each down the slow path.
        let mut cursor = *self;
        cursor.progress.word &= if Op::FENCES_NEXT { !FENCE_NEXT } else { !0 };
        // SAFETY: in both branches, the WQE's first block is free and aligned.
        unsafe {
            if cursor.has_room(units)? {
                let options = if Op::FENCES_NEXT { options() } else { request.options };
                cursor.ring.add(cursor.progress.word + 1).write(options.into_bits().to_be());
            } else {
                rarely();
                cursor.find_room(units, tail(self))?;
                self.progress.stop = cursor.progress.stop;
                // Volatile, or the compiler merges the two stores, and every request pays for the choice.
                cursor.ring.add(cursor.progress.word + 1).write_volatile(options().into_bits().to_be());
            }
        }
        let Self { progress: progress @ Progress { word, .. }, ring, mask, .. } = cursor;
        // SAFETY: there is room for all that the request can put.
        let mut writer = unsafe { Writer::new(ring, mask, word) };
        request.write_segments(&mut writer);

        let units = writer.units();
        // The fields do not overlap, and an addition takes one instruction where `|` takes two.
        let fixed = SendDoorbell::new().with_opcode(request.opcode).with_opmod(request.opmod).into_bits();
        let doorbell = (progress.doorbell + (fixed + units as u64)).to_be();
        // SAFETY: as above.
        unsafe { ring.add(word).write(doorbell) };
        self.advance(progress, units);
        if Op::FENCES_NEXT {
            self.fence_next();
        }
        Ok(Written { word, units, doorbell })
    }

    /// Where the next WQE starts, and how many free units follow without wrapping: a block's at least.
    #[inline(always)]
    pub(crate) fn open(&mut self, tail: u16) -> Result<(*mut u8, usize), PostError> {
        self.forget_room();
        self.reserve(1, tail)?;
        let Progress { word, stop, .. } = self.progress;
        Ok((self.ring.wrapping_add(word).cast(), (stop - word) / (WORDS_PER_BLOCK / UNITS_PER_BLOCK)))
    }

    /// Puts an unsignalled control segment before what has been written since [`open`](Self::open).
    ///
    /// # Safety
    /// The last call was a successful `open`, which found that many units.
    #[inline(always)]
    pub(crate) unsafe fn close(&mut self, opcode: WqeOpcode, units: usize) -> Written {
        let fixed = SendDoorbell::new().with_opcode(opcode).into_bits();
        let (word, doorbell) =
            (self.progress.word, (self.progress.doorbell + (fixed + units as u64)).to_be());
        let options = ControlOptions::new().with_completion_mode(CompletionMode::ON_ERROR);
        // SAFETY: the WQE's first block is free and aligned.
        unsafe { self.ring.add(word).cast::<[u64; 2]>().write([doorbell, options.into_bits().to_be()]) };
        self.advance(self.progress, units);
        Written { word, units, doorbell }
    }

    /// Writes a WQE exactly as given, padded to whole units, if there is room.
    pub(crate) fn write_bytes(
        &mut self,
        control: &ControlSegment,
        rest: &[u8],
        tail: u16,
    ) -> Result<Written, PostError> {
        let units = 1 + rest.len().div_ceil(UNIT);
        self.reserve(units, tail)?;
        let Self { progress: progress @ Progress { word, .. }, ring, mask, .. } = *self;
        // SAFETY: there is room for the control segment and the rest.
        let doorbell = unsafe {
            ring.add(word).cast::<ControlSegment>().write(*control);
            Writer::new(ring, mask, word).put_bytes(rest);
            ring.add(word).read()
        };
        self.advance(progress, units);
        Ok(Written { word, units, doorbell })
    }
}
