//! Stores to UAR pages: doorbells, and the BlueFlame copies that begin like them.

use std::time::Duration;

use prm_layouts::FieldError;
use prm_layouts::doorbell::{CqDoorbell, EqDoorbell, SendDoorbell, uar};
use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::wqe::UNIT;

use super::objects::Kind;
use super::{Device, bar, limits};
use crate::config::Config;

/// The unit of `uar_sz`.
const MIB: u64 = 1 << 20;
/// How long the start of a BlueFlame copy waits for the rest, before it counts as a plain doorbell.
const COPY_TIMEOUT: Duration = Duration::from_micros(100);

pub(super) fn advertise(page: &mut CmdHcaCap, config: &Config) -> Result<(), FieldError> {
    page.set_log_pg_sz(bar::UAR_SIZE.ilog2() as u8);
    page.set_uar_sz((bar::MEMIC / MIB).ilog2() as u8)?;
    page.set_bf(config.blueflame).set_log_bf_reg_size(limits::LOG_BLUEFLAME_REGISTER)?;
    Ok(())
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
                (uar::SEND..uar::PAGE_SIZE, ..) if offset.is_multiple_of(uar::SEND_STRIDE) => {}
                _ => return,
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
            self.send_doorbell(pending.page, doorbell.qpn().get(), copy);
        }
        pending.bytes.clear();
        self.pending_doorbell = pending;
    }

    fn send_doorbell(&mut self, page: u32, queue: u32, copy: &[u8]) {
        if self.transports.qps.uar_page(queue) == Some(page) {
            self.transport_engine().doorbell(queue, copy);
        } else if self.ethernet.sqs.uar_page(queue) == Some(page) {
            self.ethernet_engine().doorbell(queue, copy);
        } else {
            self.platform
                .history
                .note_drop(queue, "a doorbell for a send queue that is not on that UAR page");
        }
    }

    /// For a front whose UAR is plain memory, where one doorbell can overwrite another: rings every send
    /// queue of the page.
    pub(crate) fn recover_send_doorbells(&mut self, page: u32) {
        self.for_each_on_page(page, |device, kind, number| {
            if !matches!(kind, Kind::Cq | Kind::Eq) {
                device.send_doorbell(page, number, &[]);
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
