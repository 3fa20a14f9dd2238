//! Creates completion queues through DevX.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

use devx_cmds::caps::Feature;
use prm_layouts::cqe::Cqe;
use prm_layouts::doorbell::{ArmRequest, record};
use prm_layouts::ifc::{Cqc, CreateCqIn};
use prm_layouts::values::CqeSize;
use zerocopy::IntoBytes;

use super::{CollapsedSlot, Cq, OverrunRing};
use crate::backend::Owner;
use crate::device::{Device, Object, Uar, limit_of};
use crate::error::Result;
use crate::memory::DmaBuf;
use crate::raw::placement::{Placement, UserMemory};
use crate::raw::ring_memory::{RingMemory, log_size_with_spare};
use crate::raw::{CompletionRing, CompletionRingParts, CqDescription, CqMode};
use crate::values::{Access, UarKind};

type Hook<'a> = Box<dyn FnOnce(&mut Cqc) -> Result<()> + 'a>;

/// What reads a completion queue of one mode. Only this crate can name the trait, so only this crate implements it.
pub trait Poller {
    /// The mode.
    const MODE: CqMode;

    /// # Safety
    /// `parts` are those of `cq`, which is new and of that mode, and whose memory this process can reach.
    unsafe fn new(parts: CompletionRingParts, cq: Cq) -> Self;
}

impl Poller for CompletionRing {
    const MODE: CqMode = CqMode::Ordinary;

    unsafe fn new(parts: CompletionRingParts, cq: Cq) -> Self {
        // SAFETY: the queue keeps its memory, whose slots are marked as unwritten.
        unsafe { Self::of_marked(parts, Some(Owner::new(cq))) }
    }
}

/// Makes a completion queue, which a `P` reads.
#[must_use]
pub struct CqBuilder<'a, P = CompletionRing> {
    device: &'a Device,
    slots: usize,
    size: CqeSize,
    ignores_overrun: bool,
    memory: Option<UserMemory>,
    hook: Option<Hook<'a>>,
    _poller: PhantomData<fn() -> P>,
}

impl<'a> CqBuilder<'a> {
    /// A queue of at least this many 64-byte slots.
    pub fn new(device: &'a Device, slots: usize) -> Self {
        Self {
            device,
            slots,
            size: CqeSize::B64,
            ignores_overrun: false,
            memory: None,
            hook: None,
            _poller: PhantomData,
        }
    }

    /// Makes the adapter go round the ring without reading the doorbell record, which the poller then need not write.
    /// The ring gets one slot more than was asked for, before it is rounded up: see [`OverrunRing`]. It needs the
    /// capability `cq_oi`.
    #[doc(alias("oi", "IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN"))]
    pub fn ignore_overrun(self) -> CqBuilder<'a, OverrunRing> {
        self.ignoring_overrun()
    }

    /// Makes the adapter write every CQE to the first slot, so one slot is enough: see [`CollapsedSlot`]. The queue
    /// serves one send queue in its life, with no scatter-to-CQE, and no receives. It needs the capability `cq_oi`.
    #[doc(alias("cc", "use_first_only"))]
    pub fn collapsed(self) -> CqBuilder<'a, CollapsedSlot> {
        self.ignoring_overrun()
    }

    /// Makes the adapter ignore overrun, although a [`CompletionRing`] reads the queue.
    ///
    /// # Safety
    /// It has a slot for every CQE that can ever wait.
    pub(crate) unsafe fn never_full(self) -> Self {
        self.ignoring_overrun()
    }

    /// A collapsed queue ignores overrun too, in DPDK and gpunetio: nobody gives its slot back.
    fn ignoring_overrun<P>(self) -> CqBuilder<'a, P> {
        let Self { device, slots, size, memory, hook, .. } = self;
        CqBuilder { device, slots, size, ignores_overrun: true, memory, hook, _poller: PhantomData }
    }
}

impl<'a, P: Poller> CqBuilder<'a, P> {
    /// Makes the slots 128 bytes, which lets 64 bytes of a message arrive in one.
    #[doc(alias = "cqe_size")]
    pub fn large_slots(self) -> Self {
        Self { size: CqeSize::B128, ..self }
    }

    /// Puts the ring and its record in the caller's memory, which fits [`memory_layout`](Self::memory_layout).
    ///
    /// # Safety
    /// The memory is writable, and nothing else uses or frees it while the queue lives.
    pub unsafe fn memory(self, memory: NonNull<[u8]>) -> Self {
        Self { memory: Some(UserMemory::Host(memory)), ..self }
    }

    /// Puts the ring and its record at the start of a dma-buf, and maps that into this process. For one that cannot be
    /// mapped, use [`export_in`](Self::export_in).
    ///
    /// # Safety
    /// Nothing else uses those bytes while the queue lives, and the exporter maps them as cached, coherent memory.
    pub unsafe fn dma_buf(self, memory: DmaBuf) -> Self {
        Self { memory: Some(UserMemory::DmaBuf(memory)), ..self }
    }

    /// Lets `hook` edit the context just before CREATE_CQ.
    ///
    /// # Safety
    /// The edits leave the ring's size and place as they are. If they change its mode or let it be compressed, it must
    /// not be polled by what [`create`](Self::create) returns.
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

    /// That size, and the alignment: a page of this host.
    ///
    /// # Errors
    /// As for [`memory_size`](Self::memory_size).
    pub fn memory_layout(&self) -> Result<Layout> {
        RingMemory::layout(self.memory_size()?)
    }

    fn stride(&self) -> usize {
        size_of::<Cqe>() << self.size.0
    }

    fn log_slots(&self) -> Result<u8> {
        let spare = usize::from(P::MODE == CqMode::IgnoresOverrun);
        let limit = limit_of(self.device.caps().general().log_max_cq_sz());
        log_size_with_spare("completion slots", self.slots, spare, limit, "log_max_cq_sz")
    }

    /// Creates the queue, and what reads it.
    ///
    /// # Errors
    /// - `InvalidInput`: the number of slots is out of range, or the caller's memory is too small or misaligned.
    /// - `Unsupported`: the adapter lacks the mode, or the kernel takes no dma-buf.
    /// - `System`: the dma-buf is none, or cannot be mapped.
    /// - `Exhausted`, `Command`: locked memory or the adapter's queues have run out, or firmware refuses.
    /// - Any error of [`Device::check_devx`] or of the hook.
    #[doc(alias("CREATE_CQ", "mlx5dv_create_cq"))]
    pub fn create(mut self) -> Result<(Cq, P)> {
        let placement = self.memory.take().into();
        let (cq, parts) = self.create_in(placement)?;
        // SAFETY: the queue is new, and neither the library's memory nor a `UserMemory` is foreign.
        Ok((cq.clone(), unsafe { P::new(parts, cq) }))
    }

    /// Creates the queue for other code to poll, and describes it. The addresses are this process's.
    ///
    /// # Errors
    /// As for [`create`](Self::create).
    pub fn export(mut self) -> Result<(Cq, CqDescription)> {
        let placement = self.memory.take().into();
        self.export_from(placement)
    }

    /// Like [`export`](Self::export), in a dma-buf that this process does not map, such as a GPU's memory. It takes the
    /// place of any other memory that the builder was given.
    ///
    /// `address` is where the other processor sees its first byte, and the description counts from there. `upload` is
    /// given what the memory must start with, and copies that to it, as by `cudaMemcpy`.
    ///
    /// # Errors
    /// As for [`create`](Self::create); `InvalidInput` also if `address` is 0 or not on a page, and `System` if
    /// `upload` fails.
    ///
    /// # Safety
    /// The copy is complete when `upload` returns, and nothing else uses those bytes while the queue lives.
    pub unsafe fn export_in(
        self,
        memory: DmaBuf,
        address: u64,
        upload: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> Result<(Cq, CqDescription)> {
        self.export_from(Placement::Foreign { memory, address, upload: Box::new(upload) })
    }

    fn export_from(self, placement: Placement<'_>) -> Result<(Cq, CqDescription)> {
        let (cq, parts) = self.create_in(placement)?;
        let description = CqDescription::new(cq.number, &parts, P::MODE);
        Ok((cq, description))
    }

    fn create_in(self, placement: Placement<'_>) -> Result<(Cq, CompletionRingParts)> {
        let (device, log_slots, stride) = (self.device, self.log_slots()?, self.stride());
        let ignores_overrun = self.ignores_overrun;
        device.check_feature_if(ignores_overrun, Feature::IgnoreOverrun)?;
        let ring_bytes = stride << log_slots;
        let initialise = |bytes: &mut [u8]| initialise(bytes, ring_bytes, stride);
        let memory = RingMemory::filled(device, ring_bytes, Access::LOCAL_WRITE, placement, initialise)?;
        let parts = CompletionRingParts {
            ring: memory.at(0),
            slots: 1 << log_slots,
            stride,
            record: memory.record(),
        };

        let uar = Uar::new(device, UarKind::Shared)?;
        let mut command = CreateCqIn::default();
        command.set_cq_umem_id(memory.umem.id()).set_cq_umem_valid(true);
        let context = command.cq_context_mut();
        context.set_log_cq_size(log_slots)?.set_cqe_sz(self.size)?.set_uar_page(uar.page());
        context.set_oi(ignores_overrun).set_cc(P::MODE == CqMode::Collapsed);
        context
            .set_dbr_umem_id(memory.umem.id())
            .set_dbr_umem_valid(true)
            .set_dbr_addr(memory.record_offset as u64);
        context.set_c_eqn_or_apu_element(device.eqn()?.get());
        self.hook.map_or(Ok(()), |hook| hook(context))?;

        // SAFETY: the queue writes only to its own memory, which it keeps.
        let (mut object, reply) = unsafe { Object::create(device, command)? };
        object.keep_alive((memory.umem, uar.clone()));
        let (object, number, has_sender) = (Arc::new(object), reply.cqn(), Arc::default());
        Ok((Cq { object, number, uar, size: self.size, mode: P::MODE, has_sender }, parts))
    }
}

/// Makes zeroed memory a ring of unwritten slots, and its record.
fn initialise(bytes: &mut [u8], ring_bytes: usize, stride: usize) {
    let (ring, record) = bytes.split_at_mut(ring_bytes);
    for slot in ring.chunks_exact_mut(stride) {
        slot[stride - size_of::<Cqe>()..].copy_from_slice(Cqe::unused().as_bytes());
    }
    // The adapter may read the record when it has missed a doorbell, and zeros there would arm the queue. This
    // sequence number cannot be a first request's; Linux starts its own queues with it.
    let unarmed = ArmRequest::new().with_sequence(2).into_bits().to_be_bytes();
    record[record::CQ_ARM..][..unarmed.len()].copy_from_slice(&unarmed);
}

impl<P> fmt::Debug for CqBuilder<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CqBuilder")
            .field("slots", &self.slots)
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}
