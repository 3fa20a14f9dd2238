//! The memory of the frames that a safe send queue has posted, in their order.

use std::mem::ManuallyDrop;

use super::fifo::Fifo;
use crate::ethernet::receive::BufferRef;
use crate::memory::Held;

/// The pieces that an [`Appender`] has room for. No WQE has more.
pub(super) const ROOM: usize = 64;

/// Packets are kept apart, as they are let go many at once.
#[derive(Debug)]
pub(super) struct Holds {
    buffers: Fifo<Held>,
    packets: Fifo<BufferRef>,
}

/// How far both lists had got.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    buffers: usize,
    packets: usize,
}

/// Where the next piece of each kind goes. `Copy`, so that a batch can keep it in registers.
#[derive(Clone, Copy, Debug)]
pub struct Appender {
    buffers: *mut Held,
    packets: *mut BufferRef,
}

impl Appender {
    /// # Safety
    /// It has room.
    #[inline(always)]
    pub(super) unsafe fn buffer(&mut self, buffer: Held) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.buffers.write(buffer) };
        self.buffers = self.buffers.wrapping_add(1);
    }

    /// # Safety
    /// It has room.
    #[inline(always)]
    pub(super) unsafe fn packet(&mut self, packet: BufferRef) {
        // SAFETY: the caller makes the same promise.
        unsafe { self.packets.write(packet) };
        self.packets = self.packets.wrapping_add(1);
    }
}

impl Holds {
    pub(super) fn new(pieces: usize) -> Self {
        Self { buffers: Fifo::new(pieces + ROOM), packets: Fifo::new(pieces + ROOM) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffers.is_empty() && self.packets.is_empty()
    }

    #[inline(always)]
    pub(super) fn appender(&mut self) -> Appender {
        Appender { buffers: self.buffers.reserve(ROOM), packets: self.packets.reserve(ROOM) }
    }

    /// Takes in what has been appended.
    ///
    /// # Safety
    /// The appender is the last that was made, and nothing has been released since.
    #[inline(always)]
    pub(super) unsafe fn commit(&mut self, appender: Appender) {
        // SAFETY: an appender has passed only what it has written.
        unsafe {
            self.buffers.commit(appender.buffers);
            self.packets.commit(appender.packets);
        }
    }

    #[inline(always)]
    pub(super) fn mark(&self) -> Mark {
        Mark { buffers: self.buffers.pushed(), packets: self.packets.pushed() }
    }

    /// Drops all that came before `mark`, which is no older than the last one that was released.
    #[inline(always)]
    pub(super) fn release(&mut self, mark: Mark) {
        // SAFETY: the lists forget what they hand over.
        unsafe {
            self.buffers.take_until(mark.buffers, |all| all.iter_mut().for_each(|it| ManuallyDrop::drop(it)));
            self.packets.take_until(mark.packets, |all| BufferRef::drop_all(all));
        }
    }
}
