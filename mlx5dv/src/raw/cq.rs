//! Creates completion queues through DevX.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use prm_layouts::cqe::Cqe;
use prm_layouts::doorbell::{ArmRequest, record};
use prm_layouts::ids::Cqn;
use prm_layouts::ifc::{Cqc, CreateCqIn, QueryCqIn};
use prm_layouts::values::CqeSize;

use super::ring_memory::{RingMemory, UserMemory, log_size};
use super::{CompletionRing, CompletionRingParts};
use crate::backend::Owner;
use crate::device::{Device, Object, Uar, limit_of};
use crate::error::Result;
use crate::mmio::RecordWord;
use crate::values::{Access, UarKind};

type Hook<'a> = Box<dyn FnOnce(&mut Cqc) -> Result<()> + 'a>;

/// The firmware's side of a completion queue. It lives until this, its clones, its ring and its queue pairs are
/// dropped.
#[derive(Clone, Debug)]
pub struct Cq {
    object: Arc<Object>,
    number: Cqn,
    uar: Uar,
    size: CqeSize,
}

impl Cq {
    /// The number by which contexts name it.
    #[doc(alias = "cqn")]
    pub fn number(&self) -> Cqn {
        self.number
    }

    /// The doorbell page on which it is armed.
    pub fn uar(&self) -> &Uar {
        &self.uar
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_CQ")]
    pub fn query(&self) -> Result<Cqc> {
        Ok(*self.object.query(*QueryCqIn::default().set_cqn(self.number))?.cq_context())
    }

    /// Identifies this queue uniquely, even after it has been destroyed.
    #[cfg(feature = "tokio")]
    pub(crate) fn identity(&self) -> std::sync::Weak<Object> {
        Arc::downgrade(&self.object)
    }

    pub(crate) fn has_large_slots(&self) -> bool {
        self.size == CqeSize::B128
    }
}

/// Makes a completion queue.
#[must_use]
pub struct CqBuilder<'a> {
    device: &'a Device,
    slots: usize,
    size: CqeSize,
    memory: Option<UserMemory>,
    hook: Option<Hook<'a>>,
}

impl<'a> CqBuilder<'a> {
    /// A queue of at least this many 64-byte slots.
    pub fn new(device: &'a Device, slots: usize) -> Self {
        Self { device, slots, size: CqeSize::B64, memory: None, hook: None }
    }

    /// Makes the slots 128 bytes, which lets 64 bytes of a message arrive in one.
    #[doc(alias = "cqe_size")]
    pub fn large_slots(self) -> Self {
        Self { size: CqeSize::B128, ..self }
    }

    /// Puts the ring and its record in the caller's memory, which starts on a page and has
    /// [`memory_size`](Self::memory_size) bytes.
    ///
    /// # Safety
    /// The memory is writable, and nothing else uses or frees it while the queue lives.
    pub unsafe fn memory(self, memory: NonNull<[u8]>) -> Self {
        Self { memory: Some(UserMemory(memory)), ..self }
    }

    /// Lets `hook` edit the context just before CREATE_CQ.
    ///
    /// # Safety
    /// The edits leave the ring's size and place as they are. If they let the queue overrun or be compressed,
    /// the [`CompletionRing`] must not be polled.
    pub unsafe fn hook(self, hook: impl FnOnce(&mut Cqc) -> Result<()> + 'a) -> Self {
        Self { hook: Some(Box::new(hook)), ..self }
    }

    /// The bytes of memory that the queue needs.
    ///
    /// # Errors
    /// `InvalidInput` if the number of slots is 0 or above the adapter's limit.
    pub fn memory_size(&self) -> Result<usize> {
        Ok(RingMemory::size(self.stride() << self.log_slots()?))
    }

    fn stride(&self) -> usize {
        size_of::<Cqe>() << self.size.0
    }

    fn log_slots(&self) -> Result<u8> {
        log_size("completion slots", self.slots, limit_of(self.device.caps().general().log_max_cq_sz()))
    }

    /// Creates the queue, and the ring that reads it.
    ///
    /// # Errors
    /// - `InvalidInput`: the number of slots is out of range, or the caller's memory is too small or misaligned.
    /// - `Exhausted`, `Command`: locked memory or the adapter's queues have run out, or firmware refuses.
    /// - Any error of [`Device::check_devx`] or of the hook.
    #[doc(alias("CREATE_CQ", "mlx5dv_create_cq"))]
    pub fn create(self) -> Result<(Cq, CompletionRing)> {
        let (device, log_slots, stride) = (self.device, self.log_slots()?, self.stride());
        let memory = RingMemory::new(device, stride << log_slots, Access::LOCAL_WRITE, self.memory)?;
        let parts = CompletionRingParts {
            ring: memory.at(0),
            slots: 1 << log_slots,
            stride,
            record: memory.record(),
        };
        // SAFETY: the memory is new, and the queue that the ring will hold keeps it.
        let ring = unsafe { CompletionRing::from_raw_parts(parts)? };

        // The adapter may read the record when it has missed a doorbell, and zeros there would arm the queue. This
        // sequence number cannot be a first request's; Linux starts its own queues with it.
        // SAFETY: the record is part of the new memory.
        unsafe { RecordWord::new(memory.record(), record::CQ_ARM) }
            .publish(ArmRequest::new().with_sequence(2).into_bits());

        let uar = Uar::new(device, UarKind::Shared)?;
        let mut command = CreateCqIn::default();
        command.set_cq_umem_id(memory.umem.id()).set_cq_umem_valid(true);
        let context = command.cq_context_mut();
        context.set_log_cq_size(log_slots)?.set_cqe_sz(self.size)?.set_uar_page(uar.page());
        context
            .set_dbr_umem_id(memory.umem.id())
            .set_dbr_umem_valid(true)
            .set_dbr_addr(memory.record_offset as u64);
        context.set_c_eqn_or_apu_element(device.eqn()?.get());
        self.hook.map_or(Ok(()), |hook| hook(context))?;

        // SAFETY: the queue writes only to its own memory, which it keeps.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((memory.umem, uar.clone()));
        let cq = Cq { object: Arc::new(object), number: reply.cqn(), uar, size: self.size };
        Ok((cq.clone(), ring.owned_by(Owner::new(cq))))
    }
}

impl fmt::Debug for CqBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CqBuilder")
            .field("slots", &self.slots)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
