//! Queue pairs that wait for and enable one another's work.

use devx_cmds::caps::Feature;
use prm_layouts::ifc::Qpc;

use super::QpBuilder;
use crate::device::Device;
use crate::error::Result;

/// A queue pair's parts in cross-channel work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CrossChannel {
    is_master: bool,
    pub(super) has_managed_sends: bool,
    has_managed_receives: bool,
}

impl CrossChannel {
    /// Sets the bits that Linux sets for its cross-channel flags.
    pub(super) fn describe(self, device: &Device, context: &mut Qpc) -> Result<()> {
        device.check_feature_if(self != Self::default(), Feature::CrossChannel)?;
        context.set_cd_master(self.is_master).set_cd_slave_send(self.has_managed_sends);
        context.set_cd_slave_receive(self.has_managed_receives);
        Ok(())
    }
}

impl QpBuilder<'_> {
    /// Lets its send queue run WAIT, SEND_ENABLE and RECV_ENABLE. It needs the capability `cd`.
    #[doc(alias("cd_master", "IB_QP_CREATE_CROSS_CHANNEL", "CORE-Direct"))]
    pub fn cross_channel(mut self) -> Self {
        self.cross_channel.is_master = true;
        self
    }

    /// Makes its send queue managed: a WQE is fetched only once a SEND_ENABLE has counted it, and may be
    /// [changed](crate::raw::SendRing::register_wqes) until then. Posting rings no doorbell. It needs the capability
    /// `cd`.
    #[doc(alias("cd_slave_send", "IB_QP_CREATE_MANAGED_SEND"))]
    pub fn managed_sends(mut self) -> Self {
        self.cross_channel.has_managed_sends = true;
        self
    }

    /// Makes its receive queue managed: a receive is used only once a RECV_ENABLE has counted it. It needs the
    /// capability `cd`.
    #[doc(alias("cd_slave_receive", "IB_QP_CREATE_MANAGED_RECV"))]
    pub fn managed_receives(mut self) -> Self {
        self.cross_channel.has_managed_receives = true;
        self
    }
}
