//! Creates shared receive queues through DevX. Firmware calls them receive memory pools (RMP).

use std::alloc::Layout;
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use devx_cmds::caps::Feature;
use prm_layouts::ids::Srqn;
use prm_layouts::ifc::{CreateRmpIn, ModifyRmpIn, QueryRmpIn, Rmpc};
use prm_layouts::values::WqType;
use prm_layouts::wqe::UNIT;

use super::last_wqe::LastWqeEvents;
use super::placement::UserMemory;
use super::ring_memory::{MAX_SLOTS, RingMemory};
use super::shared_cursor::SharedCursor;
use super::{ReceiveRingParts, SharedRing};
use crate::backend::Owner;
use crate::device::Object;
use crate::error::{Error, Result};
use crate::memory::{DmaBuf, Pd};
use crate::values::Access;

/// The context's `state`.
const READY: u8 = 1;

type Hook<'a> = Box<dyn FnOnce(&mut Rmpc) -> Result<()> + 'a>;

/// The firmware's side of a shared receive queue: an RMP. It lives until this, its clones, its ring and the queue pairs
/// and DC targets that use it are dropped.
#[doc(alias = "RMP")]
#[derive(Clone, Debug)]
pub struct Srq {
    object: Arc<Object>,
    number: Srqn,
    capacity: usize,
    pub(super) last_wqe: Arc<LastWqeEvents>,
}

impl Srq {
    /// The number by which contexts name it.
    #[doc(alias("srqn", "rmpn"))]
    pub fn number(&self) -> Srqn {
        self.number
    }

    /// The receives that can be outstanding.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_RMP")]
    pub fn query(&self) -> Result<Rmpc> {
        Ok(*self.object.query(*QueryRmpIn::default().set_rmpn(self.number))?.rmp_context())
    }

    /// Asks for one [event](crate::EventKind::SharedLimit) when a message leaves fewer than `limit` receives
    /// posted. Arm it again after each; 0 takes the request back.
    ///
    /// # Errors
    /// `InvalidInput` if `limit` exceeds the capacity, and `Command` if firmware or the kernel refuses.
    #[doc(alias("MODIFY_RMP", "lwm", "srq_limit"))]
    pub fn arm_limit(&self, limit: usize) -> Result<()> {
        if limit > self.capacity {
            let capacity = self.capacity;
            return Err(Error::invalid(format!(
                "a limit of {limit} exceeds the queue's {capacity} receives"
            )));
        }
        let mut command = ModifyRmpIn::default();
        command.set_rmpn(self.number).set_rmp_state(READY)?.bitmask_mut().set_lwm(true);
        command.ctx_mut().set_state(READY)?.wq_mut().set_lwm(limit as u16);
        // SAFETY: the command names no memory.
        unsafe { self.object.modify(command) }.map(drop)
    }
}

/// Makes a shared receive queue.
#[doc(alias = "ibv_srq_init_attr")]
#[must_use]
pub struct SrqBuilder<'a> {
    pd: &'a Pd,
    receives: usize,
    scatter_entries: usize,
    memory: Option<UserMemory>,
    hook: Option<Hook<'a>>,
}

impl<'a> SrqBuilder<'a> {
    /// A queue for at least this many receives of one entry. Its capacity is a power of two, less one.
    pub fn new(pd: &'a Pd, receives: usize) -> Self {
        Self { pd, receives, scatter_entries: 1, memory: None, hook: None }
    }

    /// The entries that one receive can be scattered over.
    #[doc(alias = "max_sge")]
    pub fn scatter_entries(self, scatter_entries: usize) -> Self {
        Self { scatter_entries, ..self }
    }

    /// Puts the ring and its record in the caller's memory, which fits [`memory_layout`](Self::memory_layout).
    ///
    /// # Safety
    /// The memory is writable, and nothing else uses or frees it while the queue lives.
    pub unsafe fn memory(self, memory: NonNull<[u8]>) -> Self {
        Self { memory: Some(UserMemory::Host(memory)), ..self }
    }

    /// Puts the ring and its record at the start of a dma-buf, and maps that into this process.
    ///
    /// # Safety
    /// As for [`CqBuilder::dma_buf`](super::CqBuilder::dma_buf).
    pub unsafe fn dma_buf(self, memory: DmaBuf) -> Self {
        Self { memory: Some(UserMemory::DmaBuf(memory)), ..self }
    }

    /// Lets `hook` edit the context just before CREATE_RMP.
    ///
    /// # Safety
    /// The edits leave the ring's type, size and place as they are.
    pub unsafe fn hook(self, hook: impl FnOnce(&mut Rmpc) -> Result<()> + 'a) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// The bytes of memory that the queue needs.
    ///
    /// # Errors
    /// `InvalidInput` if a size is 0 or above the adapter's limit, and `Unsupported` if it has no shared queues.
    pub fn memory_size(&self) -> Result<usize> {
        self.geometry().map(|(slots, stride)| RingMemory::size(slots * stride))
    }

    /// That size, and the alignment: a page of this host.
    ///
    /// # Errors
    /// As for [`memory_size`](Self::memory_size).
    pub fn memory_layout(&self) -> Result<Layout> {
        RingMemory::layout(self.memory_size()?)
    }

    /// The slots of the ring, and the bytes of each.
    pub(crate) fn geometry(&self) -> Result<(usize, usize)> {
        let (device, caps) = (self.pd.device(), self.pd.device().caps().general());
        device.check_feature(Feature::Srq)?;
        // The ring has a spare slot, and each WQE a header.
        let with_spare = |what: &str, count: usize, limit: usize, field: &str| match count {
            1.. if count < limit => Ok((count + 1).next_power_of_two()),
            _ => Err(Error::invalid(format!(
                "a shared queue of this adapter has 1 to {} {what}, not {count} ({field})",
                limit.saturating_sub(1)
            ))),
        };
        let max_slots = 1 << caps.log_max_srq_sz().min(MAX_SLOTS.ilog2() as u8);
        let max_units = usize::from(caps.max_wqe_sz_rq()) / UNIT;
        Ok((
            with_spare("receives", self.receives, max_slots, "log_max_srq_sz")?,
            with_spare("entries for a receive", self.scatter_entries, max_units, "max_wqe_sz_rq")? * UNIT,
        ))
    }

    /// Creates the queue, and the ring that fills it.
    ///
    /// # Errors
    /// As for [`memory_size`](Self::memory_size) and [`CqBuilder::create`](super::CqBuilder::create).
    #[doc(alias = "CREATE_RMP")]
    pub fn create(self) -> Result<(Srq, SharedRing)> {
        let (srq, cursor) = self.create_parts(())?;
        Ok((srq.clone(), SharedRing::new(cursor, Some(Owner::new(srq)))))
    }

    /// The cursor is valid for as long as the queue, which keeps `used` alive.
    pub(crate) fn create_parts(self, used: impl Send + Sync + 'static) -> Result<(Srq, SharedCursor)> {
        let (device, (slots, stride)) = (self.pd.device(), self.geometry()?);
        let memory = RingMemory::new(device, slots * stride, Access::empty(), self.memory)?;
        let parts =
            ReceiveRingParts { ring: memory.at(0), slots: slots as u32, stride, record: memory.record() };
        // SAFETY: the memory is new, and the queue keeps it.
        let cursor = unsafe { SharedCursor::new(parts)? };

        let mut command = CreateRmpIn::default();
        let context = command.ctx_mut().set_state(READY)?;
        let wq = context.wq_mut().set_wq_type(WqType::LINKED_LIST)?.set_pd(self.pd.number());
        wq.set_log_wq_sz(slots.ilog2() as u8)?.set_log_wq_stride(stride.ilog2() as u8)?;
        wq.set_wq_umem_id(memory.umem.id()).set_wq_umem_valid(true);
        wq.set_dbr_umem_id(memory.umem.id())
            .set_dbr_umem_valid(true)
            .set_dbr_addr(memory.record_offset as u64);
        self.hook.map_or(Ok(()), |hook| hook(context))?;

        // SAFETY: the queue keeps its own memory, and reaches other memory only as WQEs and keys allow.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((used, memory.umem, self.pd.clone()));
        let (object, last_wqe) = (Arc::new(object), Arc::default());
        Ok((Srq { object, number: reply.rmpn(), capacity: slots - 1, last_wqe }, cursor))
    }
}

impl fmt::Debug for SrqBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SrqBuilder");
        fields.field("receives", &self.receives).field("scatter_entries", &self.scatter_entries);
        fields.finish_non_exhaustive()
    }
}
