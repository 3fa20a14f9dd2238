//! The IP multicast groups that the port's interface is in.

use std::net::IpAddr;

use prm_layouts::ifc::ModifyNicVportContextIn;
use prm_layouts::values::Opcode;
use zerocopy::IntoBytes;

use super::adapter::Adapter;
use super::context::Context;
use super::errno::{Errno, Result};
use super::kernel::Kernel;
use crate::device::function::vport::address_layout;
use crate::device::objects::KERNEL_UID;
use crate::syndrome::require;

/// The `allowed_list_type` of multicast addresses.
const MULTICAST_LIST: u8 = 1;

/// The Ethernet address of a group, by RFC 1112 and RFC 2464.
pub(super) fn mac_of(group: IpAddr) -> [u8; 6] {
    match group {
        IpAddr::V4(group) => {
            let [_, b, c, d] = group.octets();
            [0x01, 0x00, 0x5e, b & 0x7f, c, d]
        }
        IpAddr::V6(group) => {
            let [.., a, b, c, d] = group.octets();
            [0x33, 0x33, a, b, c, d]
        }
    }
}

/// A socket that keeps the interface in a group, until it is dropped.
#[derive(Debug)]
pub struct IpMembership {
    adapter: Adapter,
    mac: [u8; 6],
}

impl Kernel {
    /// Gives the vport the interface's multicast addresses, as many as it takes (`mlx5e_vport_context_update_addr_list`).
    /// Linux does that after the socket's call has returned, so a refusal is only logged.
    fn update_multicast_list(&mut self) {
        let mut macs = self.multicast_macs.clone();
        macs.sort_unstable();
        macs.dedup();
        macs.truncate(1 << self.general.log_max_current_mc_list());
        let mut update = || {
            let mut input = ModifyNicVportContextIn::default();
            input.set_opcode(Opcode::MODIFY_NIC_VPORT_CONTEXT).field_select_mut().set_addresses_list(true);
            let context = input.nic_vport_context_mut();
            context.set_allowed_list_type(MULTICAST_LIST)?.set_allowed_list_size(macs.len() as u16);
            let list: Vec<_> = macs.iter().copied().map(address_layout).collect();
            self.run(KERNEL_UID, &mut [input.as_bytes(), list.as_bytes()].concat())
        };
        if let Err(errno) = update() {
            tracing::warn!(%errno, "the vport has refused its multicast addresses");
        }
    }
}

impl Context {
    /// `setsockopt` with `IP_ADD_MEMBERSHIP` or `IPV6_JOIN_GROUP`, for the port's interface.
    pub fn add_membership(&self, group: IpAddr) -> Result<IpMembership> {
        require(group.is_multicast(), Errno::EINVAL)?;
        self.interface_address().ok_or(Errno::ENODEV)?;
        let (mut kernel, mac) = (self.adapter.lock(), mac_of(group));
        kernel.multicast_macs.push(mac);
        kernel.update_multicast_list();
        Ok(IpMembership { adapter: self.adapter.clone(), mac })
    }
}

impl Drop for IpMembership {
    fn drop(&mut self) {
        let mut kernel = self.adapter.lock();
        if let Some(place) = kernel.multicast_macs.iter().position(|&mac| mac == self.mac) {
            kernel.multicast_macs.swap_remove(place);
        }
        kernel.update_multicast_list();
    }
}
