//! The identity of an adapter.

/// What identifies an adapter.
#[doc(alias = "ibv_device_attr")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The RDMA name, such as `mlx5_0`; `emu` for the emulator in this process.
    pub name: String,
    /// The firmware version, such as `28.39.1002`.
    #[doc(alias = "fw_ver")]
    pub firmware_version: String,
    /// The board id (PSID).
    #[doc(alias = "PSID")]
    pub board_id: String,
    /// The vendor's IEEE id.
    pub vendor_id: u32,
    /// The PCI device id.
    #[doc(alias = "vendor_part_id")]
    pub part_id: u32,
    /// The node GUID.
    pub node_guid: u64,
    /// The number of ports, which count from 1.
    #[doc(alias = "phys_port_cnt")]
    pub ports: u8,
}
