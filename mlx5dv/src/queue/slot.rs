//! What a safe queue knows and holds of one request or receive.

use std::mem::ManuallyDrop;

use prm_layouts::cqe::Cqe;
use prm_layouts::values::{CompletionMode, CqeOpcode};
use prm_layouts::wqe::ControlOptions;

use crate::memory::Held;
use crate::request::{CompletionKind, ReceiveBuffer};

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
    pub(super) kind: CompletionKind,
    pub(super) signal: Signal,
    /// How far it moves its queue's counter: the blocks of a send, and 1 for a receive.
    pub(super) step: u8,
    /// Named, so that the store can cover it.
    _padding: u8,
}

impl Posted {
    /// Every slot starts as this, so a receive need not write it.
    pub(super) const RECEIVE: Self = Self::new(CompletionKind::Receive, Signal::Yes, 1);

    #[inline(always)]
    pub(super) const fn new(kind: CompletionKind, signal: Signal, step: u8) -> Self {
        Self { kind, signal, step, _padding: 0 }
    }
}

/// A request that is over.
#[derive(Debug)]
pub(super) struct Finished {
    pub(super) tag: u64,
    pub(super) held: Held,
    pub(super) posted: Posted,
}

/// A request, at the place where its WQE starts. Its table knows whether it is in use, and drops what it then holds.
#[derive(Debug)]
#[repr(align(32))] // It lies in one cache line, and one index finds both it and its WQE.
pub(super) struct Slot {
    tag: u64,
    held: ManuallyDrop<Held>,
    pub(super) posted: Posted,
    /// Of a receive into a range of a region: the length of that.
    range_len: u32,
}

impl Default for Slot {
    fn default() -> Self {
        Self { tag: 0, held: ManuallyDrop::new(Held::NOTHING), posted: Posted::RECEIVE, range_len: 0 }
    }
}

impl Slot {
    #[inline(always)]
    pub(super) fn put_request(&mut self, tag: u64, held: Held, posted: Posted) {
        (self.tag, self.held, self.posted) = (tag, ManuallyDrop::new(held), posted);
    }

    #[inline(always)]
    pub(super) fn put_receive(&mut self, tag: u64, buffer: impl ReceiveBuffer) {
        if let Some(len) = buffer.range_len() {
            self.range_len = len;
        }
        (self.tag, self.held) = (tag, ManuallyDrop::new(buffer.hold()));
    }

    /// For a slot that is in use.
    #[inline(always)]
    pub(super) fn holds_at_most_a_buffer(&self) -> bool {
        self.held.is_at_most_a_buffer()
    }

    /// Makes a receive's buffer show the message of `cqe`, and says whether it can hold one of that length.
    ///
    /// # Safety
    /// The slot has a receive that has not been taken.
    #[inline(always)]
    pub(super) unsafe fn accept(&mut self, cqe: &Cqe, shape: MessageShape) -> bool {
        // SAFETY: a receive always holds its memory.
        unsafe {
            self.held.accept_message(
                shape.header_bytes.into(),
                cqe.byte_cnt() & shape.len_mask,
                &self.range_len,
            )
        }
    }

    /// # Safety
    /// The slot is in use, and is not after this. The adapter is done with its memory.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self) -> Finished {
        // SAFETY: it is filled again before it is next read.
        Finished { tag: self.tag, held: unsafe { ManuallyDrop::take(&mut self.held) }, posted: self.posted }
    }

    /// Like [`take`](Self::take), for a send that has succeeded. Without `ANY`, it holds at most a buffer.
    ///
    /// # Safety
    /// As for `take`.
    #[inline(always)]
    pub(super) unsafe fn take_succeeded<const ANY: bool>(&mut self) -> Finished {
        // SAFETY: the caller makes the same promises.
        let mut request = unsafe { self.take() };
        if ANY {
            request.held.succeed();
        }
        request
    }
}

/// How the length in a CQE relates to the bytes in its receive.
#[derive(Clone, Copy, Debug)]
pub(super) struct MessageShape {
    /// The bytes before the message.
    pub(super) header_bytes: u8,
    len_mask: u32,
}

impl MessageShape {
    #[inline(always)]
    pub(super) fn new(opcode: CqeOpcode, header_bytes: u8) -> Self {
        // A peer's WRITE uses up a receive, and leaves its buffer alone.
        Self { header_bytes, len_mask: if opcode == CqeOpcode::RESP_WR_IMM { 0 } else { u32::MAX } }
    }
}
