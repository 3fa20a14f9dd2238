//! Stores to UAR pages: doorbells, and the BlueFlame copies that begin like them.

use std::collections::BTreeMap;
use std::time::Duration;

use prm_layouts::FieldError;
use prm_layouts::doorbell::{CqDoorbell, EqDoorbell, SendDoorbell, uar};
use prm_layouts::ids::Pdn;
use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::wqe::{BLOCK, UNIT};

use super::objects::Kind;
use super::queues::send_ring::{Doorbell, Reach};
use super::{Device, bar, limits};
use crate::config::Config;

/// The unit of `uar_sz`.
const MIB: u64 = 1 << 20;
/// How long the start of a BlueFlame copy waits for the rest, before it counts as a plain doorbell.
const COPY_TIMEOUT: Duration = Duration::from_micros(100);
/// How long WQEs wait for a doorbell of their own, before it is assumed that the driver sends none.
const WITHHOLDING: Duration = Duration::from_millis(250);

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    page.set_log_pg_sz(bar::UAR_SIZE.ilog2() as u8);
    page.set_uar_sz((bar::MEMIC / MIB).ilog2() as u8)?;
    page.set_bf(config.blueflame).set_log_bf_reg_size(limits::LOG_BLUEFLAME_REGISTER)?;
    Ok(())
}

fn blocks_of(doorbell: SendDoorbell) -> u16 {
    (usize::from(doorbell.ds()) * UNIT).div_ceil(BLOCK) as u16
}

/// The bytes that have reached a send register so far.
#[derive(Debug, Default)]
pub(super) struct PendingDoorbell {
    page: u32,
    offset: usize,
    bytes: Vec<u8>,
    until: Duration,
}

impl PendingDoorbell {
    pub(super) fn deadline(&self) -> Option<Duration> {
        (!self.bytes.is_empty()).then_some(self.until)
    }

    fn doorbell(&self) -> Option<SendDoorbell> {
        self.bytes.first_chunk().map(|&first| SendDoorbell::from_bits(u64::from_be_bytes(first)))
    }

    fn is_whole_copy(&self) -> bool {
        self.doorbell().is_some_and(|doorbell| self.bytes.len() >= usize::from(doorbell.ds()).max(1) * UNIT)
    }
}

/// The last doorbell of each register, by UAR page and offset, until the rest of a BlueFlame copy has followed it.
///
/// A copy counts as one however slow its stores are, and whatever comes between them.
pub(super) type AwaitedCopies = BTreeMap<(u32, usize), SendDoorbell>;

/// What owns a send queue.
enum Sender {
    QueuePair,
    Ethernet,
}

/// The send queues that may have WQEs withheld, by UAR page and number, and until when.
pub(super) type Withholding = BTreeMap<(u32, u32), Duration>;

impl Device {
    /// One store to a UAR page. One that is no doorbell, or names a queue on another page, does nothing.
    pub(crate) fn uar_write(&mut self, page: u32, offset: usize, data: &[u8]) {
        let pending = &self.pending_doorbell;
        let continues = !pending.bytes.is_empty()
            && pending.page == page
            && offset == pending.offset + pending.bytes.len();
        if !continues || offset.is_multiple_of(uar::SEND_STRIDE) {
            self.release_doorbell();
            match (offset, data.try_into().map(u64::from_be_bytes), data.try_into().map(u32::from_be_bytes)) {
                (uar::CQ_ARM, Ok(word), _) => {
                    let doorbell = CqDoorbell::from_bits(word);
                    return self.cqs.doorbell(&mut self.platform, &mut self.eqs, page, doorbell);
                }
                (uar::EQ_ARM | uar::EQ_UPDATE, _, Ok(word)) => {
                    let doorbell = EqDoorbell::from_bits(word);
                    return self.eqs.doorbell(&mut self.platform, page, doorbell, offset == uar::EQ_ARM);
                }
                (uar::SEND_WITHOUT_RECORD, Ok(word), _) => {
                    // rdma-core rings with the start of the last WQE, and NCCL with the count and a size of 0.
                    let doorbell = SendDoorbell::from_bits(word);
                    let reach = Reach::Announced(doorbell.wqe_index().wrapping_add(blocks_of(doorbell)));
                    self.count_doorbell(page, doorbell);
                    return self.send_doorbell(page, doorbell.qpn().get(), Doorbell { copy: &[], reach });
                }
                (uar::SEND..uar::PAGE_SIZE, ..) if offset.is_multiple_of(uar::SEND_STRIDE) => {}
                _ => return self.continue_late_copy(page, offset, data.len()),
            }
            (self.pending_doorbell.page, self.pending_doorbell.offset) = (page, offset);
        }
        self.pending_doorbell.bytes.extend_from_slice(data);
        self.pending_doorbell.until = self.platform.clock.now() + COPY_TIMEOUT;
        if self.pending_doorbell.is_whole_copy()
            || !self.config.blueflame && self.pending_doorbell.doorbell().is_some()
        {
            self.release_doorbell();
        }
    }

    /// Stops waiting for the rest of a BlueFlame copy, and rings its doorbell.
    pub(crate) fn release_doorbell(&mut self) {
        let mut pending = std::mem::take(&mut self.pending_doorbell);
        if let Some(doorbell) = pending.doorbell() {
            let copy = if pending.is_whole_copy() { &pending.bytes[..] } else { &[] };
            let queue = doorbell.qpn().get();
            let reach = self.reach_of(pending.page, queue, doorbell.wqe_index());
            self.send_doorbell(pending.page, queue, Doorbell { copy, reach });
            self.count_doorbell(pending.page, doorbell);
            if self.config.blueflame {
                self.awaited_copies.insert((pending.page, pending.offset), doorbell);
            }
            if !copy.is_empty() {
                self.count_copy(pending.page, pending.offset);
            }
        }
        pending.bytes.clear();
        self.pending_doorbell = pending;
    }

    fn count_doorbell(&self, page: u32, doorbell: SendDoorbell) {
        if let Some((_, pd)) = self.sender_on(page, doorbell.qpn().get()) {
            self.platform.bus_counters.count(pd, |counts| counts.doorbells += 1);
        }
    }

    /// A store within a register whose doorbell has already rung. The last of a copy is known by the WQE's size.
    fn continue_late_copy(&mut self, page: u32, offset: usize, length: usize) {
        let register = offset - offset % uar::SEND_STRIDE;
        let is_whole =
            |doorbell: &SendDoorbell| offset + length >= register + usize::from(doorbell.ds()) * UNIT;
        if self.awaited_copies.get(&(page, register)).is_some_and(is_whole) {
            self.count_copy(page, register);
        }
    }

    /// Counts the last doorbell at `register` as the start of a BlueFlame copy, which has now come whole.
    pub(crate) fn count_copy(&mut self, page: u32, register: usize) {
        let Some(doorbell) = self.awaited_copies.remove(&(page, register)) else { return };
        let (queue, blocks) = (doorbell.qpn().get(), blocks_of(doorbell));
        let Some((sender, pd)) = self.sender_on(page, queue) else { return };
        let ring = match sender {
            Sender::QueuePair => self.transports.qps.send_ring(queue),
            Sender::Ethernet => self.ethernet.sqs.ring(queue),
        };
        let saves_fetch = ring.is_some_and(|ring| ring.note_copy(doorbell.wqe_index(), blocks));
        let bytes = u64::from(blocks) * BLOCK as u64;
        self.platform.bus_counters.count(pd, |counts| {
            counts.blueflame_bytes += bytes;
            counts.wqe_bytes = counts.wqe_bytes.saturating_sub(if saves_fetch { bytes } else { 0 });
        });
    }

    /// On PCIe, the read of a doorbell record cannot pass the driver's earlier stores to device memory. Where it can,
    /// a WQE that the record counts might send stale data. Its own doorbell follows those stores, so it waits for that.
    fn reach_of(&mut self, page: u32, queue: u32, index: u16) -> Reach {
        if !self.platform.bus.delays_stores()
            || self.memic.count() == 0
            || self.sender_on(page, queue).is_none()
        {
            return Reach::Record;
        }
        self.withholding.insert((page, queue), self.platform.clock.now() + WITHHOLDING);
        Reach::UpTo(index)
    }

    /// Lets go of the WQEs for which no doorbell has come in time.
    pub(super) fn release_withheld(&mut self) {
        let now = self.platform.now();
        while let Some((&(page, queue), _)) = self.withholding.iter().find(|&(_, &until)| until <= now) {
            self.withholding.remove(&(page, queue));
            if self.sender_on(page, queue).is_some() {
                self.send_doorbell(page, queue, Doorbell { copy: &[], reach: Reach::Withheld });
            }
        }
    }

    fn sender_on(&self, page: u32, queue: u32) -> Option<(Sender, Pdn)> {
        let (sender, (own_page, pd)) = match self.transports.qps.page_and_pd(queue) {
            Some(found) => (Sender::QueuePair, found),
            None => (Sender::Ethernet, self.ethernet.sqs.page_and_pd(queue)?),
        };
        (own_page == page).then_some((sender, pd))
    }

    fn send_doorbell(&mut self, page: u32, queue: u32, doorbell: Doorbell) {
        match self.sender_on(page, queue) {
            Some((Sender::QueuePair, _)) => self.transport_engine().doorbell(queue, doorbell),
            Some((Sender::Ethernet, _)) => self.ethernet_engine().doorbell(queue, doorbell),
            None => self
                .platform
                .history
                .note_drop(queue, "a doorbell for a send queue that is not on that UAR page"),
        }
    }

    /// For a front whose UAR is plain memory, where one doorbell can overwrite another: rings every send
    /// queue of the page.
    pub(crate) fn recover_send_doorbells(&mut self, page: u32) {
        self.for_each_on_page(page, |device, kind, number| {
            if !matches!(kind, Kind::Cq | Kind::Eq) {
                device.send_doorbell(page, number, Doorbell::default());
            }
        });
    }

    /// The same for the completion queues of the page.
    pub(crate) fn recover_cq_doorbells(&mut self, page: u32) {
        self.for_each_on_page(page, |device, kind, number| {
            if kind == Kind::Cq {
                device.cqs.recover_doorbell(&mut device.platform, &mut device.eqs, page, number);
            }
        });
    }

    fn for_each_on_page(&mut self, page: u32, each: impl Fn(&mut Self, Kind, u32)) {
        let mut queues = std::mem::take(&mut self.queues_on_page);
        queues.extend(self.objects.users(Kind::Uar, page));
        queues.drain(..).for_each(|(kind, number)| each(self, kind, number));
        self.queues_on_page = queues;
    }
}
