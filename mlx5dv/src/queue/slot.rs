//! What a safe queue knows and holds of one request or receive.

use std::mem::ManuallyDrop;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CompletionMode, CqeFormat, CqeOpcode};
use prm_layouts::wqe::ControlOptions;
use zerocopy::IntoBytes;

use super::handover::SLOT_BYTES;
use crate::memory::{Bounds, Held};
use crate::request::{CompletionKind, Owned};

/// Whether a CQE must come for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Signal {
    No,
    Yes,
    /// Yes, and it is a drain's own NOP, which the user is not told of.
    DrainNop,
    /// No, and it is a WQE before the last of a request that has several. The user is told only of the last.
    Leading,
}

impl Signal {
    #[inline(always)]
    pub(super) fn of(options: ControlOptions) -> Self {
        if options.completion_mode() == CompletionMode::ON_ERROR { Self::No } else { Self::Yes }
    }

    pub(super) fn gets_cqe(self) -> bool {
        matches!(self, Self::Yes | Self::DrainNop)
    }

    /// Whether the user has posted it, and is told of its end.
    pub(super) fn is_request(self) -> bool {
        matches!(self, Self::No | Self::Yes)
    }
}

/// What polling needs to know of a request.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(4))] // Written with one store.
pub(super) struct Posted {
    pub(super) signal: Signal,
    /// Whether it is a send of one block that holds at most a buffer. Polling has faster loops for those.
    pub(super) is_simple: bool,
    pub(super) kind: CompletionKind,
    /// How far it moves its queue's counter: the blocks of a send, and 1 for a receive.
    pub(super) step: u8,
}

impl Posted {
    /// Every slot starts as this, so a receive need not write it.
    pub(super) const RECEIVE: Self = Self::new(CompletionKind::Receive, Signal::Yes, 1);

    #[inline(always)]
    pub(super) const fn new(kind: CompletionKind, signal: Signal, step: u8) -> Self {
        Self { kind, signal, step, is_simple: false }
    }

    #[inline(always)]
    pub(super) fn is_simple_and_unsignalled(self) -> bool {
        // One comparison for both.
        [self.signal as u8, self.is_simple.into()] == [Signal::No as u8, true.into()]
    }
}

/// A request that is over.
#[derive(Debug)]
pub(super) struct Finished {
    pub(super) tag: u64,
    pub(super) held: Held,
    pub(super) bounds: Bounds,
    pub(super) posted: Posted,
}

/// A request, at the place where its WQE starts. Its table knows whether it is in use, and drops what it then holds.
#[derive(Debug)]
#[repr(align(32))] // It lies in one cache line, and one index finds both it and its WQE.
pub(super) struct Slot {
    tag: u64,
    held: ManuallyDrop<Held>,
    pub(super) posted: Posted,
    /// Of a range of a region.
    bounds: Bounds,
}

const _: () = assert!(size_of::<Slot>() == SLOT_BYTES);

impl Default for Slot {
    fn default() -> Self {
        let held = ManuallyDrop::new(Held::NOTHING);
        Self { tag: 0, held, posted: Posted::RECEIVE, bounds: Bounds::default() }
    }
}

impl Slot {
    /// A request must also say how it was [posted](Self::posted).
    #[inline(always)]
    pub(super) fn put(&mut self, tag: u64, data: impl Owned) {
        if let Some(bounds) = data.bounds() {
            self.bounds = bounds;
        }
        (self.tag, self.held) = (tag, ManuallyDrop::new(data.hold()));
    }

    /// Makes a receive's memory show the message of `cqe`, and says whether it can hold that. If the message is in the
    /// CQE, it is copied. `header_bytes` come before it.
    ///
    /// # Safety
    /// The slot has a receive that has not been taken, and the CQE ends that.
    #[inline(always)]
    pub(super) unsafe fn accept(&mut self, cqe: &Cqe, header_bytes: u8) -> bool {
        // A peer's WRITE uses up a receive, and leaves its buffer alone.
        let len = if cqe.opcode() == CqeOpcode::RESP_WR_IMM { 0 } else { cqe.byte_cnt() };
        let Some(scattered) = scattered(cqe, len, cqe.cqe_format() != CqeFormat::PLAIN) else { return false };
        // SAFETY: a receive always holds its memory, and the adapter is done with that.
        unsafe { self.held.accept_message(header_bytes.into()..len, scattered, self.bounds) }
    }

    /// Like [`accept`](Self::accept) for a SEND with no header, but it declines all that is not the common case.
    ///
    /// # Safety
    /// As for `accept`.
    #[inline(always)]
    pub(super) unsafe fn accept_simple(&mut self, cqe: &Cqe, is_scattered: bool) -> bool {
        let len = cqe.byte_cnt();
        // SAFETY: as in `accept`.
        scattered(cqe, len, is_scattered)
            .is_some_and(|bytes| unsafe { self.held.accept_in_buffer(len, bytes) })
    }

    /// # Safety
    /// The slot is in use, and is not after this. The adapter is done with its memory.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self) -> Finished {
        // SAFETY: it is filled again before it is next read.
        let held = unsafe { ManuallyDrop::take(&mut self.held) };
        Finished { tag: self.tag, held, bounds: self.bounds, posted: self.posted }
    }

    /// Like [`take`](Self::take), and tells the compiler what it holds, so that taking its buffer needs no test.
    ///
    /// # Safety
    /// As for `take`, and it holds at most a buffer.
    #[inline(always)]
    pub(super) unsafe fn take_simple(&mut self) -> Finished {
        // SAFETY: the caller makes these promises.
        unsafe {
            let request = self.take();
            std::hint::assert_unchecked(request.held.is_at_most_a_buffer());
            request
        }
    }
}

/// What must be copied from a CQE for a message of `len` bytes; `None` if it claims more than it can hold.
#[inline(always)]
fn scattered(cqe: &Cqe, len: u32, is_scattered: bool) -> Option<&[u8]> {
    if is_scattered { cqe.as_bytes()[..Cqe::INLINE_BYTES].get(..len as usize) } else { Some(&[]) }
}
