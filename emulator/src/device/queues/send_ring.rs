//! The adapter's side of a send ring.

use prm_layouts::doorbell::record;
use prm_layouts::wqe::{BLOCK, ControlSegment};
use zerocopy::FromBytes;

use super::memory::DoorbellRecord;
use crate::device::Bus;
use crate::device::fault::Fault;
use crate::device::memory::region::Region;
use crate::device::wqe::Wqe;
use crate::syndrome::require;

const RECORD_AHEAD: Fault =
    Fault::operation("the doorbell record counts more blocks than the ring holds, or runs backwards");
const WRONG_INDEX: Fault =
    Fault::operation("the slot holds no new WQE: its wqe_index is not the ring's position");
const WRONG_QUEUE: Fault = Fault::operation("the WQE's control segment names another queue");
const NO_SIZE: Fault = Fault::operation("the WQE's ds is 0");
const BEYOND_RECORD: Fault = Fault::operation("the WQE reaches past the count in the doorbell record");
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
}

#[derive(Debug)]
pub(crate) struct SendRing {
    ring: Region,
    record: DoorbellRecord,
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
}

impl SendRing {
    /// `queue` is the number that each WQE must carry.
    pub(crate) fn new(
        ring: Region,
        record: DoorbellRecord,
        log_blocks: u8,
        queue: u32,
        strict: bool,
    ) -> Self {
        Self {
            ring,
            record,
            blocks: 1 << log_blocks,
            queue,
            strict,
            copy: Vec::new(),
            posted: 0,
            withheld: 0,
            next: 0,
        }
    }

    pub(crate) fn reset(&mut self) {
        (self.posted, self.withheld, self.next) = (0, 0, 0);
        self.copy.clear();
    }

    pub(crate) fn has_work(&self) -> bool {
        self.posted.wrapping_sub(self.next) > self.withheld
    }

    /// Learns from the record how far the ring is filled.
    pub(crate) fn doorbell(
        &mut self,
        bus: &dyn Bus,
        Doorbell { copy, reach }: Doorbell,
    ) -> Result<(), Fault> {
        let posted = match reach {
            Reach::Withheld => self.posted,
            _ => self.record.read(bus, record::SEND)? as u16,
        };
        require(usize::from(posted.wrapping_sub(self.next)) <= self.blocks, RECORD_AHEAD)?;
        self.withheld = match reach {
            // A doorbell takes back nothing that an earlier one has allowed.
            Reach::UpTo(last) => {
                let after_last = posted.wrapping_sub(last).saturating_sub(1);
                let new = self.withheld.saturating_add(posted.wrapping_sub(self.posted));
                if usize::from(after_last) < self.blocks { after_last.min(new) } else { 0 }
            }
            Reach::Record | Reach::Withheld => 0,
        };
        self.posted = posted;
        // The copy of a WQE that has been taken already would pass for a new one when the index wraps.
        let is_ahead = |index: u16| index.wrapping_sub(self.next) < posted.wrapping_sub(self.next);
        if self.copy.is_empty() && index_of(copy).is_some_and(is_ahead) {
            self.copy.extend_from_slice(copy);
        }
        Ok(())
    }

    /// Copies out the WQE at `index`. Even if that fails, `wqe` has the control segment that was there.
    pub(crate) fn fetch(&self, bus: &dyn Bus, index: u16, wqe: &mut Wqe) -> Result<(), Fault> {
        let offset = |block: u16| usize::from(index.wrapping_add(block)) % self.blocks * BLOCK;
        self.ring.read(bus, offset(0), &mut wqe.bytes[..BLOCK])?;
        wqe.control = control_of(&wqe.bytes).unwrap_or_default();
        require(wqe.control.wqe_index() == index, WRONG_INDEX)?;
        require(wqe.control.qpn().get() == self.queue, WRONG_QUEUE)?;
        require(wqe.size() > 0, NO_SIZE)?;
        require(wqe.blocks() <= self.posted.wrapping_sub(index), BEYOND_RECORD)?;
        for block in 1..wqe.blocks() {
            self.ring.read(bus, offset(block), &mut wqe.bytes[usize::from(block) * BLOCK..][..BLOCK])?;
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
}

fn control_of(wqe: &[u8]) -> Option<ControlSegment> {
    ControlSegment::read_from_prefix(wqe).ok().map(|(control, _)| control)
}

fn index_of(wqe: &[u8]) -> Option<u16> {
    control_of(wqe).map(|control| control.wqe_index())
}
