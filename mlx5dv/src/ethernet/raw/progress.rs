//! How far the adapter has filled a receive queue, and what to make of a completion that says otherwise.
//!
//! The adapter fills buffers and strides in order, so the place of each frame is known before its CQE names it. A CQE
//! that names another place is false, or follows a lost one. Trusting it could hand out bytes that the adapter has yet
//! to write, so its frame is dropped, and the next CQE decides: it follows on from one place or the other.

use prm_layouts::cqe::Cqe;
use prm_layouts::striding::StridingCount;

use crate::ethernet::Strides;

/// A position counts strides from the ring's start, or buffers without striding, and wraps with the ring.
#[derive(Debug)]
pub(super) struct Progress {
    /// The bytes of a stride and of a buffer; both 0 without striding.
    pub(super) stride_bytes: usize,
    pub(super) buffer_bytes: usize,
    /// The strides of a buffer; 1 without striding.
    strides: usize,
    slots: usize,
    /// How many buffers have been begun.
    pub(super) begun: u16,
    /// With striding, how many bytes of the last of them are used; more than all before there is one.
    pub(super) used: usize,
    /// The next position, if the completions that have just been dropped were true.
    claimed: Option<usize>,
}

impl Progress {
    pub(super) fn new(slots: usize, strides: Option<Strides>) -> Self {
        let Strides { bytes, count } = strides.unwrap_or(Strides { bytes: 0, count: 1 });
        let (stride_bytes, buffer_bytes) = (bytes, bytes * count);
        Self {
            stride_bytes,
            buffer_bytes,
            strides: count,
            slots,
            begun: 0,
            used: buffer_bytes + 1,
            claimed: None,
        }
    }

    pub(super) fn reset(&mut self) {
        (self.begun, self.used, self.claimed) = (0, self.buffer_bytes + 1, None);
    }

    #[inline(always)]
    pub(super) fn is_striding(&self) -> bool {
        self.stride_bytes > 0
    }

    /// Whether the buffer that was begun last has strides left.
    #[inline(always)]
    pub(super) fn is_in_buffer(&self) -> bool {
        self.used < self.buffer_bytes
    }

    /// The buffers that the adapter is done with.
    #[inline(always)]
    pub(super) fn tail(&self) -> u16 {
        self.begun.wrapping_sub(self.is_in_buffer().into())
    }

    /// Whether a CQE must [confirm](Self::confirm) the position before any frame is taken.
    #[inline(always)]
    pub(super) fn is_out_of_sync(&self) -> bool {
        self.claimed.is_some()
    }

    /// Goes on to the next buffer, if one of the `posted` is left.
    #[inline(always)]
    pub(super) fn begin_buffer(&mut self, posted: u16) -> bool {
        let is_posted = self.begun != posted;
        if is_posted {
            (self.begun, self.used) = (self.begun.wrapping_add(1), 0);
        }
        is_posted
    }

    /// Skips what an error CQE has used up: as in Linux and DPDK, a buffer or the strides that it counts.
    pub(super) fn pass_failure(&mut self, cqe: &Cqe, posted: u16) {
        if !self.is_in_buffer() {
            self.begin_buffer(posted);
        }
        let strides = self.strides_of(cqe.byte_cnt());
        self.used += strides * self.stride_bytes;
        self.claimed = self.claimed.map(|claimed| self.wrapped(claimed + strides));
    }

    /// Accounts for a completion whose frame is dropped. `named` is its CQE, if that tells its place.
    pub(super) fn discard(&mut self, named: Option<&Cqe>, byte_cnt: u32, posted: u16) {
        let (position, strides) = (self.position(), self.strides_of(byte_cnt));
        let start = named.map(|cqe| self.position_of(cqe)).or(self.claimed).unwrap_or(position);
        self.claimed = (self.is_striding() || start != position).then(|| self.wrapped(start + strides));
        // Whichever place is true, the adapter has moved on by this much, so a queue of one buffer gets it back.
        if !self.is_striding() || self.lead_of(start).is_some() && self.is_consistent(start, byte_cnt) {
            self.advance(strides.min(self.posted_ahead(posted)));
        }
    }

    /// Resynchronizes if `cqe` follows on from the last frame that was taken, or from the last that was dropped.
    pub(super) fn confirm(&mut self, cqe: &Cqe, posted: u16) -> bool {
        let start = self.position_of(cqe);
        let is_agreed =
            |&lead: &usize| lead == 0 || self.claimed == Some(start) && lead < self.posted_ahead(posted);
        let Some(lead) = self.lead_of(start).filter(is_agreed) else { return false };
        self.advance(lead);
        self.claimed = None;
        true
    }

    fn strides_of(&self, byte_cnt: u32) -> usize {
        if self.is_striding() { StridingCount::from_bits(byte_cnt).strides().into() } else { 1 }
    }

    /// Whether a count of strides fits its length, and its buffer from `start` on.
    fn is_consistent(&self, start: usize, byte_cnt: u32) -> bool {
        let (count, strides) = (StridingCount::from_bits(byte_cnt), self.strides_of(byte_cnt));
        (count.filler() || usize::from(count.bytes()).div_ceil(self.stride_bytes) == strides)
            && start % self.strides + strides <= self.strides
    }

    fn wrapped(&self, position: usize) -> usize {
        position & (self.slots * self.strides - 1)
    }

    fn strides_used(&self) -> usize {
        if self.is_in_buffer() { self.used / self.stride_bytes } else { 0 }
    }

    fn position(&self) -> usize {
        self.wrapped(usize::from(self.tail()) * self.strides + self.strides_used())
    }

    fn position_of(&self, cqe: &Cqe) -> usize {
        let buffer = if self.is_striding() { cqe.wqe_id() } else { 0 };
        self.wrapped(usize::from(buffer) * self.strides + usize::from(cqe.wqe_counter()))
    }

    /// How far `position` is ahead; `None` if it is behind. It can be with striding, after a frame has claimed too
    /// many strides, and those are never handed out again.
    fn lead_of(&self, position: usize) -> Option<usize> {
        let lead = self.wrapped(position.wrapping_sub(self.position()));
        (!self.is_striding() || lead <= self.slots * self.strides / 2).then_some(lead)
    }

    fn posted_ahead(&self, posted: u16) -> usize {
        usize::from(posted.wrapping_sub(self.tail())) * self.strides - self.strides_used()
    }

    fn advance(&mut self, strides: usize) {
        let end = self.strides_used() + strides;
        self.begun = self.tail().wrapping_add(end.div_ceil(self.strides) as u16);
        self.used = match end % self.strides {
            0 => self.buffer_bytes + 1,
            rest => rest * self.stride_bytes,
        };
    }
}
