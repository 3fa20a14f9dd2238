//! Whether the kernel lets this process use raw Ethernet.

use devx_cmds::Errno;
use prm_layouts::ifc::{AllocTransportDomainIn, FteMatchSetLyr24};

use crate::backend::{Kind, Refusal, Resource, RuleActions};
use crate::device::{Device, Object};
use crate::error::{Error, ErrorKind, Result};

pub(in crate::ethernet) const GRANT_NET_RAW: &str = "raw Ethernet needs CAP_NET_RAW: run as root, or grant it with \
    `setcap cap_net_raw+ep PROGRAM`, `--cap-add NET_RAW` in Docker or `AmbientCapabilities=CAP_NET_RAW` under \
    systemd. In a user namespace it counts from Linux 6.17, once the RDMA device has been moved into its network \
    namespace";

impl Device {
    /// Asks the kernel, since which user namespace counts depends on its version and on where the device is.
    pub(crate) fn check_net_raw(&self) -> Result<()> {
        // SAFETY: a transport domain names no memory.
        let (domain, _) = unsafe { Object::create(self, AllocTransportDomainIn::default()) }?;
        let actions = RuleActions { tir: Some(domain.handle()), counter: None, tag: None };
        let any = FteMatchSetLyr24::default();
        // Linux checks the capability, and then refuses a destination that is no TIR. So no frame is taken.
        // SAFETY: the object is live.
        match unsafe { self.backend().create_flow(0, &any, &any, actions) } {
            Err(Refusal::Errno(Errno::EPERM)) => {
                return Err(Error::unsupported("the kernel does not grant this process CAP_NET_RAW")
                    .with_advice(GRANT_NET_RAW));
            }
            Err(_) => {}
            // SAFETY: the handle has just been made.
            Ok(flow) => drop(unsafe { Resource::new(self.backend(), Kind::Flow, flow) }),
        }
        Ok(())
    }

    /// Adds advice to a failed command if the process lacks CAP_NET_RAW. Firmware's syndromes for that are not public.
    pub(in crate::ethernet) fn with_net_raw_advice(&self, error: Error) -> Error {
        let is_lacking = || self.check_net_raw().is_err_and(|why| why.kind() == ErrorKind::Unsupported);
        if error.kind() == ErrorKind::Command && is_lacking() {
            error.with_advice(GRANT_NET_RAW)
        } else {
            error
        }
    }
}
