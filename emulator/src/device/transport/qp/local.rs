//! The requests that send nothing but act on memory: UMR, SET_PSV, DUMP and the DMA memcpy.

use prm_layouts::ids::MemoryKey;
use prm_layouts::values::{FenceMode, WqeOpcode};
use prm_layouts::wqe::{DataSegment, MMO_OPAQUE_BYTES, MmoSegment};

use super::requester::WorkRequest;
use super::{Qp, QueuePairs};
use crate::device::fault::Fault;
use crate::device::limits;
use crate::device::memory::access::{Access, KeyedAddress};
use crate::device::objects::KERNEL_UID;
use crate::device::transport::Context;
use crate::device::wqe::{SgList, Sge, Wqe};
use crate::syndrome::require;

const UNFENCED: Fault = Fault::protection(
    "the WQE uses a key that a UMR of the same doorbell changes, with no fence after that UMR",
);
const NO_MMO: Fault = Fault::operation("an MMO needs a queue pair with mmo in its context's extension");
const OPAQUE_ALIGNMENT: Fault = Fault::operation("the opaque buffer of an MMO must be aligned to 64 bytes");
const COPY_LENGTH: Fault = Fault::length(
    "a memcpy's source and destination must be equally long, from 1 byte to log_dma_mmo_max_size",
);
const OVERLAP: Fault =
    Fault::operation("a memcpy's source and destination overlap, so its result is undefined");
const DUMP_LENGTH: Fault =
    Fault::length("a DUMP reads one MTU at most; note that a byte_count of 0 means 2 GiB");

/// The keys that UMRs have changed since the last fence, each with the ring's count at that time. An adapter may
/// have started the WQEs up to there with the old translations.
#[derive(Debug, Default)]
pub(super) struct UnfencedKeys(Vec<(MemoryKey, u16)>);

impl UnfencedKeys {
    /// Checks the WQE that is about to start, whose data segments are `list`.
    pub(super) fn check(&mut self, wqe: &Wqe, list: &[u8]) -> Result<(), Fault> {
        if self.0.is_empty() {
            return Ok(());
        }
        let is_fenced = wqe.control.fence_mode() != FenceMode::NONE;
        self.0.retain(|&(_, posted)| !is_fenced && posted != wqe.control.wqe_index());
        let is_changed = |key: MemoryKey| self.0.iter().any(|(changed, _)| changed.index() == key.index());
        let uses = |entry| matches!(entry, Ok(Sge::Pointer { key, .. }) if is_changed(key));
        require(!SgList::new(list).any(uses), UNFENCED)
    }
}

impl Qp {
    /// Carries out a request that is done as soon as it has started. False if it must wait.
    pub(super) fn execute_local(
        &mut self,
        cx: &mut Context,
        others: &mut QueuePairs,
        work: &WorkRequest,
        wqe: &Wqe,
    ) -> Result<bool, Fault> {
        match work.opcode {
            WqeOpcode::UMR | WqeOpcode::SET_PSV if !self.requester.transfer.in_flight.is_empty() => {
                return Ok(false);
            }
            WqeOpcode::UMR => {
                // Linux makes a program's XRC queue pair with its own uid, but sets `fre` only on those that it uses.
                cx.data.execute_umr(self.scope(), self.uid == KERNEL_UID && self.context.fre(), wqe)?;
                let change = (MemoryKey::new(wqe.control.imm()), self.requester.ring.posted);
                self.requester.transfer.unfenced.0.push(change);
            }
            WqeOpcode::SET_PSV => cx.data.set_psv(self.scope(), wqe.operand()?)?,
            WqeOpcode::DUMP => {
                wqe.operand::<DataSegment>()?;
                let list = wqe.segments().0;
                let length = SgList::new(list).total()?;
                require(length <= self.target.mtu, DUMP_LENGTH)?;
                let read = cx.data.gather(self.scope(), list, 0, &mut vec![0; length]);
                return self.end_access(cx, work, read);
            }
            WqeOpcode::WAIT => return self.wait(cx, others, wqe.operand()?),
            WqeOpcode::SEND_ENABLE | WqeOpcode::RECV_ENABLE => {
                self.enable(cx, others, work.opcode, wqe.operand()?)?;
            }
            _ => {}
        }
        Ok(true)
    }

    /// Carries out a memcpy, which is the oldest request. False if it must wait for a page.
    pub(super) fn copy(&mut self, cx: &mut Context, work: &WorkRequest) -> Result<bool, Fault> {
        require(self.has_mmo, NO_MMO)?;
        let (opaque, from, to) = cx.with_wqe(|cx, wqe| {
            self.requester.ring.fetch(cx.data.bus(), work.index, wqe)?;
            let mut segments = wqe.segments();
            Ok::<(MmoSegment, DataSegment, DataSegment), Fault>((
                *segments.take()?,
                *segments.take()?,
                *segments.take()?,
            ))
        })?;
        tracing::trace!(target: "devx_emulator::wqe", ?from, ?to);
        let length = from.byte_count();
        let log_longest = match cx.data.adapter().general.log_dma_mmo_max_size() {
            // Firmware need not state it.
            0 => limits::LOG_MAX_COPY,
            log => log,
        };
        require(length == to.byte_count() && (1..=1 << log_longest).contains(&length), COPY_LENGTH)?;
        require(from.lkey() != to.lkey() || from.addr().abs_diff(to.addr()) >= length.into(), OVERLAP)?;
        require(opaque.local_address().is_multiple_of(MMO_OPAQUE_BYTES as u64), OPAQUE_ALIGNMENT)?;
        let scope = self.scope();
        let at = |access, key, address| KeyedAddress { scope, access, key, address };
        cx.data.check_key(
            at(Access::LocalWrite, opaque.local_key(), opaque.local_address()),
            MMO_OPAQUE_BYTES as u64,
        )?;

        let mut bytes = vec![0; length as usize];
        let read = cx.data.read_keyed(at(Access::LocalRead, from.lkey(), from.addr()), &mut bytes);
        let copied =
            read.and_then(|()| cx.data.write_keyed(at(Access::LocalWrite, to.lkey(), to.addr()), &bytes));
        self.end_access(cx, work, copied)
    }
}
