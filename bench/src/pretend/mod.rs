//! Plays the adapter between the measured rounds, for our queues and libmlx5's alike: it reads WQEs and writes CQEs.
//!
//! The emulator would do the same with far more code and data, and so cool the cache for one side only.

mod emulated;
mod port;
mod rings;

use anyhow::{Context, Result, ensure};
use mlx5dv::prm_layouts::cqe::Cqe;
use mlx5dv::prm_layouts::ids::Qpn;
use mlx5dv::prm_layouts::values::{CompletionMode, CqeFormat, CqeOpcode};
use mlx5dv::prm_layouts::wqe::DataSegment;
use zerocopy::IntoBytes;

pub(crate) use self::emulated::{Emulated, looped};
pub(crate) use self::port::{Port, PortView};
pub(crate) use self::rings::{Completions, Receives, Ring, Sends, Wqe};

/// The most bytes that arrive in a CQE of 64.
const SCATTERED_BYTES: usize = 32;

#[derive(Debug)]
pub(crate) struct QueuePair {
    qpn: Qpn,
    user_index: u32,
    sends: Sends,
    receives: Option<Receives>,
    /// Small messages arrive in its CQEs.
    scatters: bool,
}

impl QueuePair {
    pub(crate) fn new(
        qpn: Qpn,
        user_index: u32,
        sends: Ring,
        receives: Option<Ring>,
        scatters: bool,
    ) -> Self {
        Self { qpn, user_index, sends: Sends::new(sends), receives: receives.map(Receives::cyclic), scatters }
    }

    fn cqe(&self, opcode: CqeOpcode, counter: u16) -> Result<Cqe> {
        let mut cqe = Cqe::default();
        cqe.set_opcode(opcode)?.set_srqn_uidx(self.user_index)?.set_qpn(self.qpn).set_wqe_counter(counter);
        Ok(cqe)
    }
}

/// The adapter of unused queue pairs on one completion queue. They are named by their place in the list.
#[derive(Debug)]
pub(crate) struct Pretend {
    completions: Completions,
    shared: Option<Receives>,
    queue_pairs: Vec<QueuePair>,
}

impl Pretend {
    pub(crate) fn new(completions: Ring, shared: Option<Ring>, queue_pairs: Vec<QueuePair>) -> Self {
        Self { completions: Completions::new(completions), shared: shared.map(Receives::linked), queue_pairs }
    }

    pub(crate) fn queue_pairs(&self) -> usize {
        self.queue_pairs.len()
    }

    /// Takes the next request of a queue pair, and writes a CQE if it is signalled. No data moves.
    pub(crate) fn complete(&mut self, nth: usize) -> Result<Wqe> {
        let queue_pair = &mut self.queue_pairs[nth];
        let wqe = queue_pair.sends.take()?;
        ensure!(wqe.control.qpn() == queue_pair.qpn, "a request names another queue pair");
        if wqe.is_signalled() {
            let mut cqe = queue_pair.cqe(CqeOpcode::REQ, wqe.control.wqe_index())?;
            self.completions.write(*cqe.set_wqe_opcode(wqe.control.opcode()))?;
        }
        Ok(wqe)
    }

    /// Delivers a SEND to a queue pair: in its CQE if the queue pair takes that, and else to the posted memory.
    pub(crate) fn deliver(&mut self, nth: usize, message: &[u8]) -> Result<()> {
        let (mut cqe, data) = self.take_receive(nth, message.len())?;
        if self.queue_pairs[nth].scatters && message.len() <= SCATTERED_BYTES {
            cqe.set_cqe_format(CqeFormat::SCATTER_32)?.as_mut_bytes()[..message.len()]
                .copy_from_slice(message);
        } else {
            let target = std::ptr::with_exposed_provenance_mut::<u8>(data.addr() as usize);
            // SAFETY: the program has lent this memory of the process to the adapter, and the message fits.
            unsafe { target.copy_from_nonoverlapping(message.as_ptr(), message.len()) };
        }
        self.completions.write(cqe)
    }

    /// Completes a receive of a queue pair for a program that does not read it, so the memory is left alone.
    pub(crate) fn announce(&mut self, nth: usize, len: usize) -> Result<()> {
        ensure!(len > SCATTERED_BYTES, "a message of {len} bytes may arrive in its CQE");
        let (cqe, _) = self.take_receive(nth, len)?;
        self.completions.write(cqe)
    }

    fn take_receive(&mut self, nth: usize, len: usize) -> Result<(Cqe, DataSegment)> {
        let queue_pair = &mut self.queue_pairs[nth];
        let receives = queue_pair.receives.as_mut().or(self.shared.as_mut());
        let (counter, data) = receives.context("the queue pair has no receives")?.take()?;
        ensure!(len <= data.byte_count() as usize, "a message does not fit its receive");
        Ok((*queue_pair.cqe(CqeOpcode::RESP_SEND, counter)?.set_byte_cnt(len as u32), data))
    }
}

impl Wqe {
    pub(crate) fn is_signalled(&self) -> bool {
        self.control.completion_mode() == CompletionMode::ALWAYS
    }
}
