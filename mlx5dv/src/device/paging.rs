//! What an adapter offers of on-demand paging.

use devx_cmds::caps::{Capabilities, Feature, Page};
use prm_layouts::ifc::{OdpCap, OdpPerTransportServiceCap as Service};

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
    /// What a peer may do to on-demand memory, over RC and over DC if the adapter has that.
    #[doc(alias("rc_odp_caps", "dc_odp_caps"))]
    pub remote_access: Access,
    /// Whether on-demand memory can be the local data of this library's requests and receives.
    ///
    /// That takes firmware and a Linux, 6.12 or later, that report a page fault by its key. The older way names the
    /// WQE, which Linux looks for only in the queues of verbs. It never answers for one of DevX, and that stalls.
    #[doc(alias = "mem_page_fault")]
    pub local_data: bool,
}

impl Paging {
    /// A key does not know which transport will use it, so like UCX this promises only what each of them can do.
    fn of(odp: &OdpCap, has_dc: bool, implicit: bool) -> Self {
        let by_key = odp.mem_page_fault();
        let scheme =
            if by_key { odp.memory_page_fault_scheme_cap() } else { odp.transport_page_fault_scheme_cap() };
        let (rc, dc) = (scheme.rc_odp_caps(), scheme.dc_odp_caps());
        let both = |can: fn(&Service) -> bool| can(rc) && (!has_dc || can(dc));
        let mut remote_access = Access::empty();
        remote_access.set(Access::REMOTE_WRITE, both(Service::write));
        remote_access.set(Access::REMOTE_READ, both(Service::read));
        remote_access.set(Access::REMOTE_ATOMIC, both(Service::atomic));
        // A DC target has only shared receives.
        let local_data = by_key && rc.receive() && both(Service::send) && both(Service::srq_receive);
        Self { implicit, remote_access, local_data }
    }
}

impl Device {
    /// What it offers of on-demand paging.
    ///
    /// # Errors
    /// `Unsupported` if it has none, and `Command` if firmware or the kernel refuses the query.
    pub fn paging(&self) -> Result<Paging> {
        self.check_feature(Feature::Odp)?;
        let caps = Capabilities::query(self, &[Page::Odp])?;
        let odp: &OdpCap = caps.current(Page::Odp).ok_or_else(|| self.lacks(Feature::Odp.title(), "pg"))?;
        Ok(Paging::of(odp, self.has(Feature::Dc), self.has(Feature::ImplicitOdp)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_every_transport_can_do_is_promised() {
        let mut odp = OdpCap::default();
        let scheme = odp.set_mem_page_fault(true).memory_page_fault_scheme_cap_mut();
        scheme
            .rc_odp_caps_mut()
            .set_send(true)
            .set_receive(true)
            .set_srq_receive(true)
            .set_write(true)
            .set_read(true);
        scheme.dc_odp_caps_mut().set_send(true).set_read(true);
        let offer = |has_dc| Paging::of(&odp, has_dc, false);
        assert_eq!(
            (offer(false).local_data, offer(false).remote_access),
            (true, Access::REMOTE_READ | Access::REMOTE_WRITE)
        );
        assert_eq!((offer(true).local_data, offer(true).remote_access), (false, Access::REMOTE_READ));
    }
}
