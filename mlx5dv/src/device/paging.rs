//! What an adapter offers of on-demand paging.

use devx_cmds::caps::{Capabilities, Page};
use prm_layouts::ifc::OdpCap;

use super::Device;
use crate::error::Result;
use crate::values::Access;

/// What an adapter offers of on-demand paging (ODP), as its kernel has set it up.
#[doc(alias("ibv_odp_caps", "ODP"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paging {
    /// Whether one key can cover [the whole address space](crate::Mr::implicit).
    #[doc(alias = "IBV_ODP_SUPPORT_IMPLICIT")]
    pub implicit: bool,
    /// What a peer may do to on-demand memory over RC.
    #[doc(alias = "rc_odp_caps")]
    pub remote_access: Access,
    /// Whether on-demand memory can be the local data of this library's requests and receives.
    ///
    /// That takes firmware and a Linux, 6.12 or later, that report a page fault by its key. The older way names the
    /// WQE, which Linux looks for only in the queues of verbs. It never answers for one of DevX, and that stalls.
    #[doc(alias = "mem_page_fault")]
    pub local_data: bool,
}

impl Device {
    /// What it offers of on-demand paging.
    ///
    /// # Errors
    /// `Unsupported` if it has none, and `Command` if firmware or the kernel refuses the query.
    pub fn paging(&self) -> Result<Paging> {
        let (general, caps) = (self.caps().general(), Capabilities::query(self, &[Page::Odp])?);
        let odp: &OdpCap = caps.current(Page::Odp).ok_or_else(|| self.lacks("on-demand paging", "pg"))?;
        let local_data = odp.mem_page_fault();
        let scheme = if local_data {
            odp.memory_page_fault_scheme_cap()
        } else {
            odp.transport_page_fault_scheme_cap()
        };
        let mut remote_access = Access::empty();
        remote_access.set(Access::REMOTE_WRITE, scheme.rc_odp_caps().write());
        remote_access.set(Access::REMOTE_READ, scheme.rc_odp_caps().read());
        remote_access.set(Access::REMOTE_ATOMIC, scheme.rc_odp_caps().atomic());
        // The conditions of Linux's `internal_fill_odp_caps`.
        let implicit = general.fixed_buffer_size()
            && general.null_mkey()
            && general.umr_extended_translation_offset()
            && !general.umr_indirect_mkey_disabled();
        Ok(Paging { implicit, remote_access, local_data })
    }
}
