//! The safe layer's queues need a device. A stepped emulator makes them, and says where their rings are.

use anyhow::{Context, Result, ensure};
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::prm_layouts::cqe::Cqe;
use mlx5dv::prm_layouts::doorbell::record;
use mlx5dv::prm_layouts::ids::{Cqn, UmemId};
use mlx5dv::prm_layouts::ifc::{Qpc, QueryCqIn, QueryCqOut, QueryRmpIn, QueryRmpOut, Wq};
use mlx5dv::prm_layouts::values::{Opcode, ResponderScatter, RqType, WqType};
use mlx5dv::prm_layouts::wqe::{BLOCK, UNIT};
use mlx5dv::qp_type::Transport;
use mlx5dv::{CompletionQueue, Device, Pd, RcQp, SharedQueue};
use zerocopy::IntoBytes;

use super::{Pretend, QueuePair, Ring};

/// An emulator that works only when it is told to. Once its rings are left to a [`Pretend`], it must never be told,
/// and its queues must never be dropped.
pub(crate) struct Emulated {
    pub(crate) adapter: Adapter,
    pub(crate) device: Device,
    pub(crate) pd: Pd,
}

impl Emulated {
    pub(crate) fn new() -> Result<Self> {
        let adapter = Adapter::stepped(&Default::default())?;
        let device = Device::open_emulated(&adapter)?;
        Ok(Self { pd: Pd::new(&device)?, device, adapter })
    }

    /// The adapter for these unused queues.
    pub(crate) fn pretend<'a, T: Transport + 'a>(
        &self,
        cq: &CompletionQueue,
        shared: Option<&SharedQueue>,
        queue_pairs: impl IntoIterator<Item = &'a mlx5dv::QueuePair<T>>,
    ) -> Result<Pretend> {
        let queue_pairs = queue_pairs.into_iter().map(|qp| self.queue_pair(qp)).collect::<Result<_>>()?;
        let shared = shared.map(|queue| self.shared_ring(queue)).transpose()?;
        Ok(Pretend::new(self.completion_ring(cq.number())?, shared, queue_pairs))
    }

    pub(crate) fn completion_ring(&self, cq: Cqn) -> Result<Ring> {
        let query = *QueryCqIn::default().set_opcode(Opcode::QUERY_CQ).set_cqn(cq);
        let reply: QueryCqOut = self.adapter.query_queue(query.as_bytes())?;
        let context = reply.cq_context();
        let (record, stride) =
            ((context.dbr_umem_id(), context.dbr_addr()), size_of::<Cqe>() << context.cqe_sz().0);
        self.ring(record, 0, context.log_cq_size(), stride)
    }

    /// The ring of an RMP, RQ or SQ.
    pub(crate) fn work_ring(&self, wq: &Wq) -> Result<Ring> {
        self.ring((wq.dbr_umem_id(), wq.dbr_addr()), 0, wq.log_wq_sz(), 1 << wq.log_wq_stride())
    }

    fn shared_ring(&self, queue: &SharedQueue) -> Result<Ring> {
        let query = *QueryRmpIn::default().set_opcode(Opcode::QUERY_RMP).set_rmpn(queue.number());
        let reply: QueryRmpOut = self.adapter.query_queue(query.as_bytes())?;
        let wq = reply.rmp_context().wq();
        ensure!(wq.wq_type() == WqType::LINKED_LIST, "the shared queue is no linked list");
        self.work_ring(wq)
    }

    fn queue_pair<T: Transport>(&self, qp: &mlx5dv::QueuePair<T>) -> Result<QueuePair> {
        let context: Qpc = qp.query()?;
        let record = (context.dbr_umem_id(), context.dbr_addr());
        let receives = || self.ring(record, 0, context.log_rq_size(), UNIT << context.log_rq_stride());
        let receives = (context.rq_type() == RqType::REGULAR).then(receives).transpose()?;
        let offset = receives.map_or(0, |ring| ring.slots as usize * ring.stride as usize);
        let sends = self.ring(record, offset, context.log_sq_size(), BLOCK)?;
        ensure!(context.cs_res() != ResponderScatter::UP_TO_64B, "no message is put in a CQE of 128 bytes");
        let scatters = context.cs_res() != ResponderScatter::DISABLE;
        Ok(QueuePair::new(qp.number(), context.user_index(), sends, receives, scatters))
    }

    /// The library keeps a queue's rings at the start of the UMEM that has its doorbell record.
    fn ring(
        &self,
        (umem, record): (UmemId, u64),
        offset: usize,
        log_slots: u8,
        stride: usize,
    ) -> Result<Ring> {
        let (memory, record) =
            (self.adapter.umem_memory(umem).context("a queue has no UMEM")?, record as usize);
        ensure!(
            offset + (stride << log_slots) <= record && record + record::SIZE <= memory.len(),
            "a ring does not lie before its doorbell record"
        );
        // SAFETY: both offsets lie in the memory.
        let (start, record) = unsafe { (memory.cast::<u8>().add(offset), memory.cast::<u8>().add(record)) };
        Ok(Ring { start, record, slots: 1 << log_slots, stride: stride as u32 })
    }
}

/// Connects a queue pair to itself.
pub(crate) fn looped(mut qp: RcQp) -> mlx5dv::Result<RcQp> {
    qp.connect(&qp.endpoint()).map(|()| qp)
}
