//! Doorbell registers, which lie in the adapter's user access region (UAR).

use std::ptr::NonNull;
use std::sync::{Arc, PoisonError};

use devx_cmds::Errno;
use prm_layouts::doorbell::uar;
use prm_layouts::ids::UarPage;

use crate::backend::{Kind, Refusal, Resource};
use crate::device::Device;
use crate::error::Result;
use crate::mmio::RegisterKind;
use crate::values::UarKind;

/// Each half of a register holds a block, and two registers fit their half of a page. With any other size, a BlueFlame
/// copy would land outside its register.
const LOG_BLUEFLAME_SIZES: std::ops::RangeInclusive<u8> = 7..=10;

/// As many registers as libmlx5 takes for a context. An adapter has few, and other programs need theirs.
const DEFAULT_REGISTERS: usize = 16;

/// A doorbell register in a user access region (UAR). Clones share it.
#[doc(alias("mlx5dv_devx_uar", "doorbell"))]
#[derive(Clone, Debug)]
pub struct Uar {
    /// With a share of its device's count of registers.
    _resource: Arc<(Resource, Arc<()>)>,
    kind: UarKind,
    page: UarPage,
    register: NonNull<u8>,
    register_kind: RegisterKind,
}

// SAFETY: this value only knows where the register is. Writing to it takes an unsafe step.
unsafe impl Send for Uar {}
// SAFETY: as above.
unsafe impl Sync for Uar {}

impl Uar {
    /// For a safe queue pair whose builder names no kind. Nobody has asked for BlueFlame, so no refusal is an error.
    pub(crate) fn of_default_kind(device: &Device) -> Result<Self> {
        if Arc::strong_count(&device.0.registers) - 1 < DEFAULT_REGISTERS {
            match Self::new(device, UarKind::BlueFlame) {
                Err(error) => tracing::debug!(target: "devx::resource", "{}", error.message()),
                made => return made,
            }
        }
        Self::new(device, UarKind::Shared)
    }

    /// A register of this kind or, where that is not offered or has run out, of the next.
    /// [`kind`](Self::kind) tells which.
    ///
    /// # Errors
    /// As for [`new`](Self::new), for the last kind that was tried.
    pub fn best(device: &Device, wanted: UarKind) -> Result<Self> {
        for kind in [UarKind::BlueFlame, UarKind::Dedicated].into_iter().filter(|&kind| kind >= wanted) {
            match Self::new(device, kind) {
                Err(error)
                    if matches!(error.errno(), Some(Errno::EOPNOTSUPP | Errno::ENOMEM | Errno::EINVAL)) =>
                {
                    tracing::debug!(target: "devx::resource", "{}", error.message());
                }
                result => return result,
            }
        }
        Self::new(device, UarKind::Shared)
    }

    /// A register of just this kind.
    ///
    /// # Errors
    /// As for [`Device::check_devx`]; `Unsupported` also if this kind is not offered, and `Exhausted` if the adapter's
    /// doorbell pages have run out.
    #[doc(alias = "mlx5dv_devx_alloc_uar")]
    pub fn new(device: &Device, kind: UarKind) -> Result<Self> {
        device.check_devx()?;
        if kind != UarKind::Shared {
            return Self::allocate(device, kind);
        }
        let mut shared = device.0.shared_uar.lock().unwrap_or_else(PoisonError::into_inner);
        let uar = shared.take().map_or_else(|| Self::allocate(device, kind), Ok)?;
        Ok(shared.insert(uar).clone())
    }

    fn allocate(device: &Device, kind: UarKind) -> Result<Self> {
        let explain = |refusal: Refusal| {
            let missing = match kind {
                UarKind::BlueFlame => {
                    "use a non-cached one: this host cannot combine writes, as in most virtual machines, or the \
                     adapter lacks bf"
                }
                UarKind::Dedicated => "use the shared one, or install rdma-core 45 or later",
                UarKind::Shared => "use Linux 5.13 and rdma-core 35, or later ones",
            };
            let error = refusal.of(format_args!("allocate a {kind} doorbell register"));
            error.advice_for(Errno::EOPNOTSUPP, missing).advice_for(
                Errno::ENOMEM,
                "the adapter's doorbell pages have run out: share a register, or raise PF_LOG_BAR_SIZE",
            )
        };
        let log_size = device.caps().general().log_bf_reg_size();
        if kind == UarKind::BlueFlame && !LOG_BLUEFLAME_SIZES.contains(&log_size) {
            return Err(explain(Refusal::Errno(Errno::EOPNOTSUPP)));
        }
        let (handle, page, register) = device.backend().alloc_uar(kind).map_err(explain)?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(device.backend(), Kind::Uar, handle) };
        let resource = Arc::new((resource, Arc::clone(&device.0.registers)));
        let register_kind = match kind {
            UarKind::BlueFlame => RegisterKind::BlueFlame { half: (1 << log_size) / 2 },
            _ => RegisterKind::Uncached,
        };
        Ok(Self { _resource: resource, kind, page, register, register_kind })
    }

    /// What was allocated.
    pub fn kind(&self) -> UarKind {
        self.kind
    }

    /// The `uar_page` of queues that use it. The adapter drops a doorbell on any other page in silence.
    #[doc(alias("page_id", "uar_page"))]
    pub fn page(&self) -> UarPage {
        self.page
    }

    /// The send register, which may be written and never read.
    #[doc(alias = "reg_addr")]
    pub fn register(&self) -> NonNull<u8> {
        self.register
    }

    /// How the send register is written.
    pub fn register_kind(&self) -> RegisterKind {
        self.register_kind
    }

    /// The register that arms the completion queues of this page.
    pub fn cq_register(&self) -> NonNull<u8> {
        // Found from the send register: with large host pages, the mapping holds several UAR pages.
        let within_page = self.register.addr().get() % uar::PAGE_SIZE;
        // SAFETY: both registers lie in the same mapped page.
        unsafe { self.register.sub(within_page).add(uar::CQ_ARM) }
    }
}
