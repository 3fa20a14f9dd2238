//! Registrations that pin nothing: the kernel maps each page when the adapter first needs it.

use std::ptr::NonNull;

use devx_cmds::Errno;
use devx_cmds::caps::Feature;

use super::{Extent, Mr, Pd, check_range};
use crate::backend::{Kind, Resource};
use crate::error::{Error, ErrorKind, Result};
use crate::values::Access;

/// The kernel takes lengths of 32 bits.
const LONGEST_PREFETCH: usize = 1 << 30;

/// What the adapter is about to do with the pages that are prefetched.
#[doc(alias = "ibv_advise_mr_advice")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Prefetch {
    /// Read them.
    #[doc(alias = "IBV_ADVISE_MR_ADVICE_PREFETCH")]
    Read,
    /// Read and write them.
    #[doc(alias = "IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE")]
    Write,
}

impl Mr {
    /// Like [`new`](Self::new), but pins nothing.
    ///
    /// Peers can reach it through any RC queue pair or DC target. As local data it needs a queue of
    /// [verbs](crate::verbs::adopt_qp), unless [`Paging::local_data`](crate::Paging::local_data) is set: any other
    /// stalls for good at the first page that is not mapped. Prefetching makes that rare, not impossible.
    ///
    /// # Errors
    /// `InvalidInput` if it is empty, and `Unsupported` if the adapter or the kernel has no on-demand paging, or none
    /// for a right in `access`.
    ///
    /// # Safety
    /// As for [`new`](Self::new). The key reaches whatever is mapped at these addresses at the time.
    #[doc(alias = "IBV_ACCESS_ON_DEMAND")]
    pub unsafe fn on_demand(pd: &Pd, memory: NonNull<[u8]>, access: Access) -> Result<Self> {
        super::mr::check_not_empty(memory)?;
        // SAFETY: the caller lends the memory.
        unsafe { Self::unpinned(pd, Some(memory), access) }
    }

    /// One key for the whole address space, present and future: implicit on-demand paging. Its offsets are addresses,
    /// so [`sge`](Self::sge), [`prefetch`](Self::prefetch) and an [`IndirectKey`](crate::IndirectKey) take those.
    /// What [`on_demand`](Self::on_demand) says of local data holds here too.
    ///
    /// # Errors
    /// As for [`on_demand`](Self::on_demand); `Unsupported` also without [`Paging::implicit`](crate::Paging::implicit).
    ///
    /// # Safety
    /// With a remote right, a peer that has the key reaches every byte of the process. Peers must touch only memory
    /// that stays allocated meanwhile, and to which no reference exists while they may write it. Keys can be guessed,
    /// so unless every peer is trusted, grant local rights only and give peers [ranges](Self::on_demand).
    #[doc(alias = "IBV_ODP_SUPPORT_IMPLICIT")]
    pub unsafe fn implicit(pd: &Pd, access: Access) -> Result<Self> {
        // SAFETY: the caller vouches for what is done with the key.
        unsafe { Self::unpinned(pd, None, access) }
    }

    /// # Safety
    /// As for [`on_demand`](Self::on_demand) or, with no memory, [`implicit`](Self::implicit).
    unsafe fn unpinned(pd: &Pd, memory: Option<NonNull<[u8]>>, access: Access) -> Result<Self> {
        let (device, access) = (pd.device(), access.completed());
        let paging = device.paging()?;
        device.check_feature_if(memory.is_none(), Feature::ImplicitOdp)?;
        let lacking = (access & Access::REMOTE) - paging.remote_access;
        if !lacking.is_empty() {
            return Err(device.lacks(&format!("{lacking:?} to on-demand memory"), "rc_odp_caps, dc_odp_caps"));
        }
        // SAFETY: the PD is live, and the caller lends the memory.
        let made = unsafe { device.backend().register_on_demand(pd.handle(), memory, access) };
        let (handle, keys) = made.map_err(|refusal| {
            let advice = "check that the kernel was built with CONFIG_INFINIBAND_ON_DEMAND_PAGING";
            refusal.of("register memory on demand").advice_for(Errno::EOPNOTSUPP, advice)
        })?;
        // SAFETY: the handle has just been made.
        let resource = unsafe { Resource::new(device.backend(), Kind::Mr, handle) };
        let extent = memory.map_or(Extent::zero_based(usize::MAX), Extent::host);
        Ok(Self::of(pd, resource, keys, access, extent.stalling(!paging.local_data)))
    }

    /// Maps `len` bytes at `offset` for the adapter now, which spares it their page faults. The kernel may take them
    /// away again at any time.
    ///
    /// # Errors
    /// - `InvalidInput`: they lie outside it, it is pinned, or it is to be written and lacks the right.
    /// - `System`: they are not all mapped in this process, with the rights that are needed.
    #[doc(alias = "ibv_advise_mr")]
    pub fn prefetch(&self, offset: usize, len: usize, purpose: Prefetch) -> Result<()> {
        check_range("the memory region", offset, len, self.len())?;
        let is_for_writes = purpose == Prefetch::Write;
        if is_for_writes && !self.access().contains(Access::LOCAL_WRITE) {
            return Err(Error::invalid(
                "a region without `Access::LOCAL_WRITE` cannot be prefetched for writes",
            ));
        }
        let (pd, end) = (self.pd(), offset + len);
        (offset..end).step_by(LONGEST_PREFETCH).try_for_each(|start| {
            let (address, piece) =
                (self.address() + start as u64, (end - start).min(LONGEST_PREFETCH) as u32);
            // SAFETY: the PD is live.
            let done = unsafe {
                pd.device().backend().prefetch(pd.handle(), self.local_key(), address, piece, is_for_writes)
            };
            done.map_err(|refusal| prefetch_error(refusal.of(format_args!("prefetch {len} bytes"))))
        })
    }
}

fn prefetch_error(error: Error) -> Error {
    match error.errno() {
        Some(Errno::ENOENT) => error
            .with_kind(ErrorKind::InvalidInput)
            .with_advice("the region is pinned, and needs no prefetching"),
        // EPERM is for a page that is read-only.
        Some(Errno::EFAULT | Errno::EPERM) => error
            .with_kind(ErrorKind::System)
            .with_advice("check that all of the memory is mapped, with the rights for it"),
        _ => error,
    }
}

#[cold]
pub(super) fn would_stall() -> Error {
    Error::unsupported(
        "on-demand memory cannot be local data here: Linux would never answer the page fault of a DevX queue \
         (mem_page_fault)",
    )
    .with_advice("let the peer READ or WRITE it, or use pinned memory; `Paging::local_data` tells beforehand")
}
