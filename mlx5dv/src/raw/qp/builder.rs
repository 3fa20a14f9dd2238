//! Creates queue pairs through DevX.

use std::alloc::Layout;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ptr::NonNull;

use prm_layouts::ifc::{CreateQpIn, Qpc};
use prm_layouts::values::{Opcode, PathMigration, QpState, QpType, RqType};
use prm_layouts::wqe::UNIT;

use super::cross_channel::CrossChannel;
use super::doorbell_mode::DoorbellMode;
use super::{Geometry, Hook, Qp, QpObject, QpRings, Service};
use crate::address::{ConnectOptions, PSN_MASK, QKey};
use crate::backend::Owner;
use crate::device::{CounterSet, GidSelector, Object, timestamp_format};
use crate::error::Result;
use crate::memory::{DmaBuf, Pd};
use crate::raw::placement::{Placement, UserMemory};
use crate::raw::ring_memory::RingMemory;
use crate::raw::scatter::{self, Scatter};
use crate::raw::{Cq, ReceiveRing, ReceiveRingParts, SendRing, SendRingParts, Srq, SrqBuilder};
use crate::values::{Access, UarKind};

const DEFAULT_SLOTS: usize = 256;

/// A random first PSN, so that late packets of an earlier connection are not taken for new ones.
pub(super) fn random_psn() -> u32 {
    RandomState::new().hash_one(()) as u32 & PSN_MASK
}

/// A new queue pair whose rings nobody drives yet. They are valid for as long as the QP.
pub(crate) struct QpParts {
    pub(crate) qp: Qp,
    pub(crate) send: SendRingParts,
    pub(crate) receive: Option<ReceiveRingParts>,
}

/// Makes a queue pair: reliable and connected, unless another transport is chosen.
#[must_use]
pub struct QpBuilder<'a> {
    pd: &'a Pd,
    send_cq: &'a Cq,
    receive_cq: &'a Cq,
    service: Service,
    send_blocks: usize,
    receive_slots: usize,
    scatter_entries: usize,
    shared_receives: Option<Srq>,
    /// `None` is the default of the safe layer.
    doorbell: Option<UarKind>,
    has_record: bool,
    port: Option<u8>,
    gid: GidSelector,
    partition: u16,
    counter_set: Option<CounterSet>,
    pub(super) user_index: u32,
    scatter: Option<Scatter>,
    pub(super) cross_channel: CrossChannel,
    pub(super) has_memcpy: bool,
    pub(super) memory: Option<UserMemory>,
    hook: Option<Hook>,
    uses: Vec<Owner>,
}

impl<'a> QpBuilder<'a> {
    /// A queue pair of 256 send blocks and 256 receives of one entry, which complete on `cq`.
    pub fn new(pd: &'a Pd, cq: &'a Cq) -> Self {
        Self {
            pd,
            send_cq: cq,
            receive_cq: cq,
            service: Service::Connected,
            send_blocks: DEFAULT_SLOTS,
            receive_slots: DEFAULT_SLOTS,
            scatter_entries: 1,
            shared_receives: None,
            doorbell: Some(UarKind::default()),
            has_record: true,
            port: None,
            gid: GidSelector::default(),
            partition: 0,
            counter_set: None,
            user_index: 0,
            scatter: None,
            cross_channel: CrossChannel::default(),
            has_memcpy: false,
            memory: None,
            hook: None,
            uses: Vec::new(),
        }
    }

    /// Completes the receives on a queue of their own.
    #[doc(alias = "recv_cq")]
    pub fn receive_cq(self, receive_cq: &'a Cq) -> Self {
        Self { receive_cq, ..self }
    }

    /// The 64-byte blocks of the send ring, which are rounded up to a power of two. Most requests take one.
    #[doc(alias("WQEBB", "log_sq_size"))]
    pub fn send_blocks(self, send_blocks: usize) -> Self {
        Self { send_blocks, ..self }
    }

    /// The receives that can be outstanding, which are rounded up to a power of two; 0 for no receive ring.
    #[doc(alias = "max_recv_wr")]
    pub fn receive_slots(self, receive_slots: usize) -> Self {
        Self { receive_slots, ..self }
    }

    /// The entries that one receive can be scattered over.
    #[doc(alias = "max_recv_sge")]
    pub fn scatter_entries(self, scatter_entries: usize) -> Self {
        Self { scatter_entries, ..self }
    }

    /// The kind of doorbell register to try first. [`Qp::uar`] tells which it got.
    pub fn doorbell(self, doorbell: UarKind) -> Self {
        self.doorbell_or_default(Some(doorbell))
    }

    pub(crate) fn doorbell_or_default(self, doorbell: Option<UarKind>) -> Self {
        Self { doorbell, ..self }
    }

    /// Makes the doorbell alone tell the adapter of new sends, with no store to the doorbell record that it must
    /// follow. The register is then [dedicated](UarKind::Dedicated), whatever [`doorbell`](Self::doorbell) says. It needs the capability
    /// `send_dbr_mode_no_dbr_ext`.
    #[doc(alias("send_dbr_mode", "NO_DBR_EXT", "reliable doorbell"))]
    pub fn without_doorbell_record(self) -> Self {
        Self { has_record: false, ..self }
    }

    /// The port, from 1.
    #[doc(alias = "port_num")]
    pub fn port(self, port: u8) -> Self {
        Self { port: Some(port), ..self }
    }

    /// The GID to send from.
    #[doc(alias = "sgid_index")]
    pub fn gid(self, gid: GidSelector) -> Self {
        Self { gid, ..self }
    }

    /// A number of 24 bits that each of its CQEs carries, to find the queue pair on a shared CQ.
    #[doc(alias = "uidx")]
    pub fn user_index(self, user_index: u32) -> Self {
        Self { user_index, ..self }
    }

    /// Lets small messages and replies arrive in their CQEs, from which polling copies them. That saves the
    /// adapter a write. Every READ and atomic must then be signalled. It has no effect on UD, or where the
    /// adapter does not offer it.
    #[doc(alias = "MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE")]
    pub fn scatter_to_cqe(self) -> Self {
        Self { scatter: Some(Scatter::MessagesAndReplies), ..self }
    }

    /// Like [`scatter_to_cqe`](Self::scatter_to_cqe), for messages alone, which asks nothing of requests.
    pub(crate) fn scatter_messages_to_cqe(self) -> Self {
        Self { scatter: Some(Scatter::Messages), ..self }
    }

    /// Puts the rings and their record in the caller's memory, which fits [`memory_layout`](Self::memory_layout).
    ///
    /// # Safety
    /// The memory is writable, and nothing else uses or frees it while the queue pair lives.
    pub unsafe fn memory(self, memory: NonNull<[u8]>) -> Self {
        Self { memory: Some(UserMemory::Host(memory)), ..self }
    }

    /// Puts the rings and their record at the start of a dma-buf, and maps that into this process. For one that cannot
    /// be mapped, use [`export_in`](Self::export_in).
    ///
    /// # Safety
    /// Nothing else uses those bytes while the queue pair lives, and the exporter maps them as cached, coherent memory.
    pub unsafe fn dma_buf(self, memory: DmaBuf) -> Self {
        Self { memory: Some(UserMemory::DmaBuf(memory)), ..self }
    }

    /// Lets `hook` edit the context and the `opt_param_mask` just before CREATE_QP and before each transition
    /// that has a context.
    ///
    /// # Safety
    /// The edits leave the rings' sizes and places as they are, and aim the adapter at no other memory.
    pub unsafe fn hook(
        self,
        hook: impl FnMut(Opcode, &mut Qpc, &mut u32) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// Makes it a UC queue pair, which is connected as RC is. A READ or an atomic on it completes with an error.
    #[doc(alias = "IBV_QPT_UC")]
    pub fn unreliable(self) -> Self {
        self.service(Service::UnreliableConnected)
    }

    /// Makes it a UD queue pair with this key. Its requests need [an address](crate::Request::to), and its
    /// receives start with [room for a header](crate::GRH_BYTES), which `byte_cnt` includes.
    #[doc(alias = "IBV_QPT_UD")]
    pub fn datagram(self, key: QKey) -> Self {
        self.service(Service::Datagram(key))
    }

    /// Makes it a DC initiator, which has no receives. Its requests need [an address](crate::Request::to). It
    /// takes the service level, `max_mtu`, the timeout, the retries and `initiator_depth` from `options`.
    #[doc(alias = "DCI")]
    pub fn dc_initiator(self, options: &ConnectOptions) -> Self {
        self.service(Service::DcInitiator(*options))
    }

    pub(crate) fn service(self, service: Service) -> Self {
        Self { service, ..self }
    }

    /// Takes receives from `queue`, and has no receive ring.
    #[doc(alias = "srq")]
    pub fn shared_receives(self, queue: &Srq) -> Self {
        Self { shared_receives: Some(queue.clone()), ..self }
    }

    /// The `pkey_index`: the place of its InfiniBand partition in the port's P_Key table. The default is 0.
    #[doc(alias = "pkey_index")]
    pub fn partition(self, partition: u16) -> Self {
        Self { partition, ..self }
    }

    /// Counts its requests, errors and retries in `set`, which it keeps alive, and not in the port's counters.
    #[doc(alias = "counter_set_id")]
    pub fn counter_set(self, set: &CounterSet) -> Self {
        Self { counter_set: Some(set.clone()), ..self }
    }

    /// Keeps `used` alive until the queue pair has been destroyed.
    pub(crate) fn keep_alive(mut self, used: impl Send + Sync + 'static) -> Self {
        self.uses.push(Owner::new(used));
        self
    }

    /// The bytes of memory that the queue pair needs.
    ///
    /// # Errors
    /// `InvalidInput` if a size is above the adapter's limit, or the blocks or a receive's entries are 0.
    pub fn memory_size(&self) -> Result<usize> {
        Ok(RingMemory::size(self.geometry()?.bytes()))
    }

    /// That size, and the alignment: a page of this host.
    ///
    /// # Errors
    /// As for [`memory_size`](Self::memory_size).
    pub fn memory_layout(&self) -> Result<Layout> {
        RingMemory::layout(self.memory_size()?)
    }

    pub(super) fn doorbell_mode(&self) -> Result<DoorbellMode> {
        DoorbellMode::new(self.has_record, self.cross_channel.has_managed_sends)
    }

    fn geometry(&self) -> Result<Geometry> {
        let has_receives = self.shared_receives.is_none() && self.service.has_receives();
        let receive_slots = if has_receives { self.receive_slots } else { 0 };
        Geometry::new(self.pd.device(), self.send_blocks, receive_slots, self.scatter_entries)
    }

    /// Creates the queue pair, ready for receives to be posted, and to send or to be [connected](Qp::connect).
    ///
    /// # Errors
    /// - `InvalidInput`: a size or an option is out of range, a queue or the counter set is of another device, the
    ///   caller's memory is too small or misaligned, or a [collapsed](crate::raw::CqBuilder::collapsed) CQ would lose
    ///   completions.
    /// - `NotFound`, `Unsupported`: the port has no such GID or no RDMA, or the adapter lacks the transport or an
    ///   option.
    /// - `Exhausted`, `Command`: locked memory or the adapter's queues have run out, or firmware refuses.
    /// - `System`: the dma-buf is none, or cannot be mapped.
    /// - Any error of the hook.
    #[doc(alias = "CREATE_QP")]
    pub fn create(self) -> Result<(Qp, QpRings)> {
        let QpParts { mut qp, send, receive } = self.create_parts()?;
        qp.start()?;
        let owner = || Some(Owner::new(qp.object.clone()));
        // SAFETY: the queue pair is new, and each ring keeps it, and so its memory and its register, alive.
        let rings = unsafe {
            let receive = receive.map(|parts| ReceiveRing::new(&parts, owner())).transpose()?;
            QpRings { send: SendRing::new(&send, owner())?.with_atomics(qp.atomics()), receive }
        };
        Ok((qp, rings))
    }

    /// Creates the queue pair in the reset state.
    pub(crate) fn create_parts(mut self) -> Result<QpParts> {
        let placement = self.memory.take().into();
        self.create_parts_in(placement)
    }

    pub(super) fn create_parts_in(mut self, placement: Placement<'_>) -> Result<QpParts> {
        let (device, geometry, mode) = (self.pd.device(), self.geometry()?, self.doorbell_mode()?);
        self.check_completion_queues(&geometry)?;
        self.service.check_offered(device)?;
        if let Some(set) = &self.counter_set {
            set.check_device(device)?;
            // The rings can outlive the `Qp`.
            self.uses.push(Owner::new(set.clone()));
        }
        let memcpy = self.has_memcpy.then(|| super::memcpy::prepare(self.pd, self.service.code()));
        let (memcpy, opaque) = memcpy.transpose()?.unzip();
        self.uses.extend(opaque.map(Owner::new));
        let is_initiator = self.service.code() == QpType::DCI;
        match &self.shared_receives {
            Some(queue) => device.check_same(queue.object().device(), "the shared queue")?,
            // Linux and UCX name a shared queue even here, and firmware may insist on one.
            None if is_initiator => self.shared_receives = Some(SrqBuilder::new(self.pd, 1).create()?.0),
            None => {}
        }
        let local = device.local_address(self.port, self.gid)?;

        let mut identity = Qpc::default();
        identity.set_st(self.service.code()).set_pd(self.pd.number());
        identity.set_cqn_snd(self.send_cq.number()).set_cqn_rcv(self.receive_cq.number());
        let (mut context, mut optional) = (identity, 0);
        self.describe(&mut context, &geometry)?;
        mode.describe(device, &mut context)?;

        let memory = RingMemory::filled(device, geometry.bytes(), Access::empty(), placement, |_| ())?;
        let uar = mode.allocate_uar(device, self.doorbell)?;
        let mut command = CreateQpIn::default();
        command.set_wq_umem_id(memory.umem.id()).set_wq_umem_valid(true);
        context.set_uar_page(uar.page()).set_dbr_addr(memory.record_offset as u64);
        context.set_dbr_umem_id(memory.umem.id()).set_dbr_umem_valid(true);
        self.hook.as_mut().map_or(Ok(()), |hook| hook(Opcode::CREATE_QP, &mut context, &mut optional))?;
        identity.set_st(context.st());
        if is_initiator {
            // Neither Linux nor UCX repeats these for it.
            identity.set_cqn_snd(Default::default()).set_cqn_rcv(Default::default());
        }
        *command.set_opt_param_mask(optional).qpc_mut() = context;

        // SAFETY: the queue pair keeps its own memory, and reaches other memory only as WQEs and keys allow.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        let (register, register_kind) = mode.register(&memory, &uar);
        let send = SendRingParts {
            qpn: reply.qpn(),
            ring: memory.at(geometry.send_offset()),
            blocks: 1 << geometry.log_blocks,
            max_wqe_bytes: self.service.max_wqe_bytes(device),
            record: mode.record(&memory),
            register,
            register_kind,
        };
        let receive = geometry.receive.map(|(log_slots, log_entries)| ReceiveRingParts {
            ring: memory.at(0),
            slots: 1 << log_slots,
            stride: UNIT << log_entries,
            record: memory.record(),
        });
        let (pd, queues) = (self.pd.clone(), [self.send_cq.clone(), self.receive_cq.clone()]);
        let has_shared_receives = self.shared_receives.is_some();
        let last_wqe =
            self.shared_receives.as_ref().filter(|_| !is_initiator).map(|queue| queue.last_wqe.clone());
        object.keep_alive((self.uses, self.shared_receives, queues, pd.clone(), memory.umem, uar.clone()));
        let (object, number, first_psn) =
            (QpObject::new(object, reply.qpn(), last_wqe)?, reply.qpn(), random_psn());
        // Last, so that a failure does not use up a collapsed queue.
        self.send_cq.add_sender()?;
        let Self { service, partition, counter_set, hook, .. } = self;
        let qp = Qp {
            trigger_guard: None,
            has_shared_receives,
            memcpy,
            object,
            number,
            pd,
            uar,
            local,
            service,
            partition,
            counter_set,
            first_psn,
            identity,
            state: QpState::RST,
            hook,
        };
        Ok(QpParts { qp, send, receive })
    }

    fn check_completion_queues(&self, geometry: &Geometry) -> Result<()> {
        for cq in [self.send_cq, self.receive_cq] {
            self.pd.device().check_same(cq.object().device(), "the completion queue")?;
        }
        if self.scatter == Some(Scatter::MessagesAndReplies) {
            self.send_cq.check_not_collapsed("replies that are scattered to their CQEs")?;
        }
        if geometry.receive.is_some() || self.shared_receives.is_some() && self.service.has_receives() {
            let advice = "give the queue pair another `receive_cq`, or `receive_slots(0)`";
            self.receive_cq.check_not_collapsed("receives").map_err(|error| error.with_advice(advice))?;
        }
        Ok(())
    }

    fn describe(&self, context: &mut Qpc, geometry: &Geometry) -> Result<()> {
        context.set_pm_state(PathMigration::MIGRATED)?.set_log_sq_size(geometry.log_blocks)?;
        context
            .set_user_index(self.user_index)?
            .set_ts_format(timestamp_format(self.pd.device().qp_timestamps()))?;
        match (geometry.receive, &self.shared_receives) {
            (_, Some(queue)) => context.set_rq_type(RqType::SHARED)?.set_srqn_rmpn_xrqn(queue.number()),
            (Some((log_slots, log_entries)), _) => {
                context.set_log_rq_size(log_slots)?.set_log_rq_stride(log_entries)?
            }
            (None, None) => context.set_rq_type(RqType::NONE)?,
        };
        self.cross_channel.describe(self.pd.device(), context)?;
        if let Some(scatter) = self.scatter {
            let has_large_slots = [self.send_cq, self.receive_cq].map(Cq::has_large_slots);
            scatter::enable(scatter, context, self.pd.device().caps().general(), has_large_slots);
        }
        Ok(())
    }
}

impl fmt::Debug for QpBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QpBuilder");
        fields.field("send_blocks", &self.send_blocks).field("receive_slots", &self.receive_slots);
        fields.field("doorbell", &self.doorbell).finish_non_exhaustive()
    }
}
