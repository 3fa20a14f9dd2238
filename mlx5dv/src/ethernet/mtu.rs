//! How long a frame the port carries.

use prm_layouts::ifc::QueryNicVportContextIn;

use crate::device::Device;
use crate::error::Result;

/// Two addresses and a type.
pub(super) const HEADER_BYTES: usize = 14;
pub(super) const FCS_BYTES: usize = 4;
const VLAN_TAG_BYTES: usize = 4;
/// Linux's `ETH_MIN_MTU`.
const LEAST_MTU: usize = 68;
/// The longest frame that a port carries at any MTU.
pub(super) const ALWAYS_CARRIED: usize = LEAST_MTU + HEADER_BYTES + VLAN_TAG_BYTES;
/// The most that Linux lets a port have on these adapters, with the framing.
const LARGEST_MTU: usize = 10_000;

impl Device {
    /// The longest frame that the port carries now, without its FCS: the interface's MTU and 18 bytes. The adapter
    /// allows for a header and a VLAN tag, whether or not a frame has the tag.
    ///
    /// # Errors
    /// `Unsupported` if the adapter has no raw Ethernet, and `Command` if firmware or the kernel refuses the query.
    #[doc(alias = "mtu")]
    pub fn max_frame_len(&self) -> Result<usize> {
        self.offloads()?;
        // Linux's `mlx5e_set_mtu` writes it here with all the framing, so no interface need be in sight. Where that
        // finds 0 it reads the PMTU register, which DevX may not.
        let mtu = self.ask(QueryNicVportContextIn::default())?.nic_vport_context().mtu();
        Ok(if mtu == 0 { LARGEST_MTU } else { mtu.into() }.saturating_sub(FCS_BYTES))
    }
}
