//! The adapter's side of a send ring.
//!
//! An adapter may fetch a WQE at any time from its doorbell to its completion, and more than once. So the ring keeps
//! each as it was at the start, and fails one that has changed since.

use std::collections::VecDeque;

use prm_layouts::doorbell::record;
use prm_layouts::wqe::{BLOCK, ControlSegment};
use zerocopy::FromBytes;

use super::later_count;
use super::memory::DoorbellRecord;
use crate::device::Bus;
use crate::device::fault::Fault;
use crate::device::memory::region::Region;
use crate::device::wqe::Wqe;
use crate::syndrome::require;

const RECORD_AHEAD: Fault = Fault::operation(
    "the doorbell record, or the doorbell or ENABLE in its place, counts more blocks than the ring holds, or runs backwards",
);
const WRONG_INDEX: Fault =
    Fault::operation("the slot holds no new WQE: its wqe_index is not the ring's position");
const WRONG_QUEUE: Fault = Fault::operation("the WQE's control segment names another queue");
const NO_SIZE: Fault = Fault::operation("the WQE's ds is 0");
const BEYOND_RECORD: Fault = Fault::operation("the WQE reaches past the count in the doorbell record");
const REWRITTEN: Fault = Fault::operation(
    "the WQE was changed in the ring between its doorbell, or on a managed queue its enabling, and its completion",
);
const COPY_DIFFERS: Fault = Fault::operation("the BlueFlame copy differs from the WQE in the ring");

/// A send doorbell, as a ring sees it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Doorbell<'a> {
    /// A whole BlueFlame copy, or empty.
    pub(crate) copy: &'a [u8],
    pub(crate) reach: Reach,
}

/// Which WQEs a doorbell lets the adapter take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Reach {
    /// All that the record counts.
    #[default]
    Record,
    /// Of those, the ones up to this index. The rest are withheld.
    UpTo(u16),
    /// The ones that were withheld. The record is not read again.
    Withheld,
    /// This many blocks, by a doorbell that stands in place of the record.
    Announced(u16),
    /// This many blocks, by a SEND_ENABLE.
    Enabled(u16),
}

/// What tells the adapter how far a ring is filled. It ignores the others.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Producer {
    Record(DoorbellRecord),
    Doorbell,
    /// The queue is managed.
    Enable,
}

#[derive(Debug)]
pub(crate) struct SendRing {
    ring: Region,
    producer: Producer,
    blocks: usize,
    queue: u32,
    /// Whether a BlueFlame copy must agree with the ring. Linux tests write-combining with copies that differ.
    strict: bool,
    copy: Vec<u8>,
    /// The record's count at the last doorbell.
    pub(crate) posted: u16,
    /// In how many of the last posted blocks no WQE may be started yet.
    withheld: u16,
    /// The first block that has not been taken.
    pub(crate) next: u16,
    /// The blocks up to `posted` whose WQEs have not completed.
    prefetched: VecDeque<[u8; BLOCK]>,
    /// How many blocks have been posted since the last WQE that came by BlueFlame.
    since_copy: u16,
}

impl SendRing {
    /// `queue` is the number that each WQE must carry.
    pub(crate) fn new(ring: Region, producer: Producer, log_blocks: u8, queue: u32, strict: bool) -> Self {
        Self {
            ring,
            producer,
            blocks: 1 << log_blocks,
            queue,
            strict,
            copy: Vec::new(),
            posted: 0,
            withheld: 0,
            next: 0,
            prefetched: VecDeque::new(),
            since_copy: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        (self.posted, self.withheld, self.next, self.since_copy) = (0, 0, 0, 0);
        self.prefetched.clear();
        self.copy.clear();
    }

    pub(crate) fn has_work(&self) -> bool {
        self.posted.wrapping_sub(self.next) > self.withheld
    }

    /// The first block whose WQE has not completed.
    fn oldest(&self) -> u16 {
        self.posted.wrapping_sub(self.prefetched.len() as u16)
    }

    fn read_block(&self, bus: &dyn Bus, index: u16, into: &mut [u8]) -> Result<(), Fault> {
        Ok(self.ring.read(bus, usize::from(index) % self.blocks * BLOCK, into)?)
    }

    /// Reads a block, which must be as it was prefetched.
    fn reread_block(&self, bus: &dyn Bus, index: u16, into: &mut [u8]) -> Result<(), Fault> {
        self.read_block(bus, index, into)?;
        let prefetched = self.prefetched.get(index.wrapping_sub(self.oldest()).into());
        require(prefetched.is_some_and(|block| block == into), REWRITTEN)
    }

    /// Moves the ring's count, and prefetches the blocks that this adds.
    fn post(&mut self, bus: &dyn Bus, posted: u16) -> Result<(), Fault> {
        let (ahead, in_use) =
            (posted.wrapping_sub(self.next), usize::from(posted.wrapping_sub(self.oldest())));
        require(usize::from(ahead) <= in_use && in_use <= self.blocks, RECORD_AHEAD)?;
        if in_use < self.prefetched.len() {
            self.prefetched.truncate(in_use);
            self.posted = posted;
        }
        while self.posted != posted {
            let mut block = [0; BLOCK];
            self.read_block(bus, self.posted, &mut block)?;
            self.prefetched.push_back(block);
            self.posted = self.posted.wrapping_add(1);
        }
        Ok(())
    }

    /// Prefetches anew the WQEs that have not been taken, which a driver may change while its queue is drained.
    pub(crate) fn prefetch_again(&mut self, bus: &dyn Bus) -> Result<(), Fault> {
        let posted = self.posted;
        self.copy.clear();
        self.post(bus, self.next).and_then(|()| self.post(bus, posted))
    }

    /// Learns how far the ring is filled, and says how many blocks that adds.
    pub(crate) fn doorbell(
        &mut self,
        bus: &dyn Bus,
        Doorbell { copy, reach }: Doorbell,
    ) -> Result<u16, Fault> {
        let posted = match (self.producer, reach) {
            (Producer::Record(record), Reach::Record | Reach::UpTo(_)) => {
                record.read(bus, record::SEND)? as u16
            }
            (Producer::Record(_), Reach::Withheld) => self.posted,
            (Producer::Doorbell, Reach::Announced(count)) | (Producer::Enable, Reach::Enabled(count)) => {
                later_count(self.posted, count)
            }
            _ => return Ok(0),
        };
        let added = posted.wrapping_sub(self.posted);
        self.post(bus, posted)?;
        self.withheld = match reach {
            // A doorbell takes back nothing that an earlier one has allowed.
            Reach::UpTo(last) => {
                let after_last = posted.wrapping_sub(last).saturating_sub(1);
                let new = self.withheld.saturating_add(added);
                if usize::from(after_last) < self.blocks { after_last.min(new) } else { 0 }
            }
            _ => 0,
        };
        // The copy of a WQE that has been taken already would pass for a new one when the index wraps.
        let is_ahead = |index: u16| index.wrapping_sub(self.next) < posted.wrapping_sub(self.next);
        if self.copy.is_empty() && index_of(copy).is_some_and(is_ahead) {
            self.copy.extend_from_slice(copy);
        }
        // A count that has gone back adds nothing.
        let added = if usize::from(added) <= self.blocks { added } else { 0 };
        self.since_copy = self.since_copy.saturating_add(added);
        Ok(added)
    }

    /// Says whether a BlueFlame copy is the first of a WQE that has been posted, whether or not that has been taken.
    pub(crate) fn note_copy(&mut self, index: u16, blocks: u16) -> bool {
        let behind = self.posted.wrapping_sub(index);
        let is_first = (blocks..=self.since_copy).contains(&behind);
        if is_first {
            self.since_copy = behind - blocks;
        }
        is_first
    }

    /// Copies out the WQE at `index`. Even if that fails, `wqe` has the control segment that was there.
    pub(crate) fn fetch(&self, bus: &dyn Bus, index: u16, wqe: &mut Wqe) -> Result<(), Fault> {
        let first = self.reread_block(bus, index, &mut wqe.bytes[..BLOCK]);
        wqe.control = control_of(&wqe.bytes).unwrap_or_default();
        first?;
        require(wqe.control.wqe_index() == index, WRONG_INDEX)?;
        require(wqe.control.qpn().get() == self.queue, WRONG_QUEUE)?;
        require(wqe.size() > 0, NO_SIZE)?;
        require(wqe.blocks() <= self.posted.wrapping_sub(index), BEYOND_RECORD)?;
        for block in 1..wqe.blocks() {
            let into = &mut wqe.bytes[usize::from(block) * BLOCK..][..BLOCK];
            self.reread_block(bus, index.wrapping_add(block), into)?;
        }
        if index_of(&self.copy) == Some(index) {
            let copy = self.copy.get(..wqe.size()).ok_or(COPY_DIFFERS)?;
            let control =
                control_of(copy).filter(|control| control.ds() == wqe.control.ds()).ok_or(COPY_DIFFERS)?;
            require(!self.strict || wqe.bytes.starts_with(copy), COPY_DIFFERS)?;
            wqe.bytes[..copy.len()].copy_from_slice(copy);
            wqe.control = control;
        }
        Ok(())
    }

    /// Moves past `wqe`, which was fetched from [`next`](Self::next).
    #[inline]
    pub(crate) fn advance(&mut self, wqe: &Wqe) {
        let blocks = wqe.blocks().min(self.posted.wrapping_sub(self.next));
        if index_of(&self.copy).is_some_and(|index| index.wrapping_sub(self.next) < blocks) {
            self.copy.clear();
        }
        self.next = self.next.wrapping_add(blocks);
    }

    /// Lets go of the oldest WQE, which has so many blocks, unless it has changed.
    pub(crate) fn retire(&mut self, bus: &dyn Bus, blocks: u16) -> Result<(), Fault> {
        (0..blocks).try_for_each(|_| {
            self.reread_block(bus, self.oldest(), &mut [0; BLOCK])?;
            self.prefetched.pop_front();
            Ok(())
        })
    }

    /// Lets go of all WQEs that have been taken.
    pub(crate) fn forget_taken(&mut self) {
        self.prefetched.drain(..usize::from(self.next.wrapping_sub(self.oldest())));
    }
}

fn control_of(wqe: &[u8]) -> Option<ControlSegment> {
    ControlSegment::read_from_prefix(wqe).ok().map(|(control, _)| control)
}

fn index_of(wqe: &[u8]) -> Option<u16> {
    control_of(wqe).map(|control| control.wqe_index())
}
