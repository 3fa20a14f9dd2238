//! The buffers of a safe receive queue, and the frames that are lent or given out of them.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use prm_layouts::cqe::Cqe;

use crate::error::{Error, Result};
use crate::ethernet::Details;
use crate::ethernet::raw::{Arrival, FrameRing};
use crate::memory::{Held, Mr, Pages, Pd, Pool, Sge};
use crate::values::Access;

/// Buffers start on cache lines of any host, so that end padding stays within them.
const ALIGNMENT: usize = 128;

/// Each buffer is a part of one registration. Its count of references tells whether packets still lie in it.
#[derive(Debug)]
pub(super) struct Buffers {
    /// The buffer of each slot of the ring.
    posted: Box<[Mr]>,
    /// The buffers that are not posted, oldest first.
    spare: VecDeque<Mr>,
    mr: Mr,
}

impl Buffers {
    pub(super) fn new(pd: &Pd, slots: usize, spares: usize, bytes: usize) -> Result<Self> {
        if spares > Pool::MAX_BUFFERS {
            return Err(Error::invalid(format!(
                "a queue has up to {} spare buffers, not {spares}",
                Pool::MAX_BUFFERS
            )));
        }
        let stride = bytes.next_multiple_of(ALIGNMENT);
        let mr = Mr::on(pd, Pages::new((slots + spares) * stride)?, Access::LOCAL_WRITE)?;
        let chunk = |index| mr.part(index * stride, bytes, Access::LOCAL_WRITE);
        let posted = (0..slots).map(chunk).collect::<Result<_>>()?;
        let spare = (slots..slots + spares).map(chunk).collect::<Result<_>>()?;
        Ok(Self { posted, spare, mr })
    }

    pub(super) fn memory(&self) -> Mr {
        self.mr.clone()
    }

    /// Posts a buffer in each free slot, as far as there are any that hold no packet.
    #[inline]
    pub(super) fn refill(&mut self, ring: &mut FrameRing) {
        if ring.room() == 0 {
            return;
        }
        while ring.room() > 0 {
            let slot = ring.next_slot();
            if !self.posted[slot].is_unique() && !self.replace(slot, ring.room()) {
                break;
            }
            let chunk = &self.posted[slot];
            // SAFETY: no packet lies in the buffer, and the queue keeps its memory. There is room.
            let _ =
                unsafe { ring.push(0, &[Sge::of(chunk.address(), chunk.len() as u32, chunk.local_key())]) };
        }
        ring.publish();
    }

    /// Exchanges the buffer of `slot` for one that holds no packet, if there is any. The adapter is done with
    /// `room` slots from there on.
    fn replace(&mut self, slot: usize, room: usize) -> bool {
        if let Some(free) = self.spare.iter_mut().position(Mr::is_unique) {
            self.spare.rotate_left(free);
            std::mem::swap(&mut self.posted[slot], &mut self.spare[0]);
            self.spare.rotate_left(1);
            return true;
        }
        let slots = self.posted.len();
        let later =
            (slot..slot + room).map(|later| later % slots).find(|&later| self.posted[later].is_unique());
        later.inspect(|&later| self.posted.swap(slot, later)).is_some()
    }

    /// # Safety
    /// The arrival is of the ring that these buffers were posted to, and is lent only once.
    #[inline(always)]
    pub(super) unsafe fn lend<'a>(&'a self, arrival: Arrival<'a>) -> Frame<'a> {
        let chunk = &self.posted[arrival.slot];
        // SAFETY: the buffer is host memory. The ring has checked that the bytes lie in it, and the adapter is done
        // with them until it is posted again.
        let bytes = unsafe {
            NonNull::slice_from_raw_parts(
                chunk.host_pointer().unwrap_unchecked().add(arrival.offset()),
                arrival.len(),
            )
            .as_mut()
        };
        Frame { bytes, chunk, arrival }
    }
}

/// A received frame, lent where the adapter put it. It dereferences to its bytes.
pub struct Frame<'queue> {
    bytes: &'queue mut [u8],
    chunk: &'queue Mr,
    arrival: Arrival<'queue>,
}

impl Frame<'_> {
    /// What the adapter found out about it.
    #[inline(always)]
    pub fn details(&self) -> Details {
        self.arrival.details()
    }

    /// Its [CQE](Arrival::cqe).
    #[inline(always)]
    pub fn cqe(&self) -> &Cqe {
        self.arrival.cqe()
    }

    /// Keeps it, with no copy or allocation.
    #[inline]
    pub fn keep(self) -> Packet {
        Packet { bytes: self.bytes.into(), chunk: self.chunk.clone() }
    }
}

/// A received frame that has been [kept](Frame::keep), as for another thread or a send queue. It dereferences to
/// its bytes.
///
/// Its buffer cannot be posted again until it is dropped; with striding, that is the buffer of many frames.
pub struct Packet {
    bytes: NonNull<[u8]>,
    chunk: Mr,
}

// SAFETY: a packet owns its bytes, as a `Box` does.
unsafe impl Send for Packet {}
// SAFETY: as above.
unsafe impl Sync for Packet {}

impl Packet {
    #[inline(always)]
    pub(in crate::ethernet) fn sge(&self) -> Sge {
        Sge::of(self.bytes.addr().get() as u64, self.bytes.len() as u32, self.chunk.local_key())
    }

    #[inline(always)]
    pub(in crate::ethernet) fn into_held(self) -> Held {
        self.chunk.into()
    }
}

impl Deref for Packet {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are this packet's alone, and it keeps their buffer from being posted or freed.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Packet {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

impl Deref for Frame<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes
    }
}

impl DerefMut for Frame<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

impl AsRef<[u8]> for Packet {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsRef<[u8]> for Frame<'_> {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame").field("len", &self.len()).field("details", &self.details()).finish()
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packet").field("len", &self.len()).finish()
    }
}
