//! The names and addresses by which an emulated adapter is known.

use crate::config::Role;
use crate::description::Description;

/// The board id (PSID) of every emulated adapter, and of no real one.
///
/// Verbs and sysfs report it, so a program can recognise the emulator behind a real kernel too.
pub const BOARD_ID: &str = "DEVX_EMULATOR";

/// The IEEE number of the adapters' maker, which verbs reports as the vendor id.
pub(crate) const IEEE_VENDOR_ID: u32 = 0x02c9;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Identity {
    /// The address of its interface.
    pub(crate) mac: [u8; 6],
    /// The address that firmware holds for it.
    pub(crate) permanent_mac: [u8; 6],
    pub(crate) node_guid: u64,
    /// The port's address on InfiniBand.
    pub(crate) lid: u16,
    /// The PCI device id.
    pub(crate) part_id: u16,
    /// Major, minor and sub-minor.
    pub(crate) firmware: [u16; 3],
    pub(crate) clock_khz: u32,
}

impl Identity {
    /// `node` is 1, or 2 for the adapter that joined another's link.
    pub(crate) fn new(adapter: &Description, role: Role, node: u8) -> Self {
        let mac = [0x02, 0, 0, 0, 0, node];
        Self {
            mac,
            // Linux makes an address up for a VF (`mlx5e_set_netdev_dev_addr`), and never writes an interface's
            // address back to this field (`mlx5e_set_mac`).
            permanent_mac: match role {
                Role::Virtual => [0; 6],
                Role::Bonded => [0x02, 0, 0, 0, 1, node],
                Role::Physical | Role::Switchdev => mac,
            },
            node_guid: u64::from_be_bytes([0x02, 0, 0, 0xff, 0xfe, 0, 0, node]),
            lid: node.into(),
            part_id: adapter.part_id,
            firmware: adapter.firmware,
            clock_khz: adapter.clock_khz(),
        }
    }
}
