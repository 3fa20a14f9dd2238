//! The adapter's end of an Ethernet receive queue and send queue. No data moves.

use anyhow::{Result, ensure};
use mlx5dv::ethernet::{ReceiveQueue, SendQueue};
use mlx5dv::prm_layouts::cqe::Cqe;
use mlx5dv::prm_layouts::ids::Qpn;
use mlx5dv::prm_layouts::values::{CqeOpcode, WqeOpcode};
use mlx5dv::prm_layouts::wqe::DataSegment;

use super::{Completions, Emulated, Receives, Ring, Sends};
use crate::work::BATCH;

/// The control and Ethernet segments.
const HEAD_UNITS: u8 = 2;

/// `struct port_view`: the rings of unused queues.
#[repr(C)]
pub(crate) struct PortView {
    sends: Ring,
    sent: Ring,
    receives: Ring,
    received: Ring,
    sqn: u32,
    user_index: u32,
}

impl PortView {
    pub(crate) fn of(emulated: &Emulated, receiver: &ReceiveQueue, sender: &SendQueue) -> Result<Self> {
        let (rq, sq) = (receiver.work_queue().query()?, sender.sq().query()?);
        Ok(Self {
            sends: emulated.work_ring(sq.wq())?,
            sent: emulated.completion_ring(sq.cqn())?,
            receives: emulated.work_ring(rq.wq())?,
            received: emulated.completion_ring(rq.cqn())?,
            sqn: sender.sq().number().get(),
            user_index: sq.user_index(),
        })
    }
}

pub(crate) struct Port {
    sends: Sends,
    sent: Completions,
    receives: Receives,
    received: Completions,
    /// What all its CQEs share.
    blank: Cqe,
}

impl Port {
    pub(crate) fn new(view: &PortView) -> Result<Self> {
        Ok(Self {
            sends: Sends::new(view.sends),
            sent: Completions::new(view.sent),
            receives: Receives::cyclic(view.receives),
            received: Completions::new(view.received),
            blank: *Cqe::default().set_srqn_uidx(view.user_index)?.set_qpn(Qpn::new(view.sqn)?),
        })
    }

    /// Completes the next receives as frames of `len` bytes, whole or in one block, and returns their addresses.
    pub(crate) fn deliver(&mut self, len: u32, is_compressed: bool) -> Result<[u64; BATCH]> {
        let (mut cqes, mut addresses) = ([self.blank; BATCH], [0; BATCH]);
        for (cqe, address) in cqes.iter_mut().zip(&mut addresses) {
            let (counter, data) = self.receives.take()?;
            ensure!(len <= data.byte_count(), "a frame does not fit its buffer");
            cqe.set_opcode(CqeOpcode::RESP_SEND)?.set_wqe_counter(counter).set_byte_cnt(len);
            *address = data.addr();
        }
        if is_compressed {
            self.received.write_compressed(&cqes)?;
        } else {
            cqes.into_iter().try_for_each(|cqe| self.received.write(cqe))?;
        }
        Ok(addresses)
    }

    /// Takes the WQEs up to the next that is signalled, completes that, and returns their frames.
    pub(crate) fn complete(&mut self) -> Result<Vec<DataSegment>> {
        let mut frames = Vec::with_capacity(BATCH);
        loop {
            let wqe = self.sends.take()?;
            let (control, mut cqe) = (wqe.control, self.blank);
            let is_single = control.opcode() == WqeOpcode::SEND && control.ds() == HEAD_UNITS + 1;
            ensure!(is_single || control.opcode() == WqeOpcode::ENHANCED_MPSW, "{wqe:?} sends no frame");
            frames.extend((HEAD_UNITS..control.ds()).map(|unit| self.sends.segment(&wqe, unit)));
            if wqe.is_signalled() {
                cqe.set_opcode(CqeOpcode::REQ)?.set_wqe_counter(control.wqe_index());
                return self.sent.write(*cqe.set_wqe_opcode(control.opcode())).map(|()| frames);
            }
        }
    }
}
