//! What a kernel driver shares with the adapter: the start of its BAR, and the command queue.
//!
//! A DevX program never meets these. They serve a driver, a model of the adapter, or a reader of the kernel's
//! command dumps. Offsets are those of Linux's `device.h`.

use crate::values::Delivery;

/// Byte offsets of the big-endian words of the initialisation segment, at the start of the BAR.
pub mod init_segment {
    /// The firmware's minor version, then its major one.
    pub const FIRMWARE_VERSION: u64 = 0x0;
    /// The command interface's revision, then the firmware's sub-minor version.
    pub const INTERFACE_REVISION: u64 = 0x4;
    /// The high half of the command queue's address.
    pub const QUEUE_HIGH: u64 = 0x10;
    /// The low half. Its last byte is the adapter's: log2 of the number of slots, then of their size.
    pub const QUEUE_LOW: u64 = 0x14;
    /// One bit for each slot to execute.
    pub const DOORBELL: u64 = 0x18;
    /// The high half of the free-running clock.
    pub const TIMER_HIGH: u64 = 0x1000;
    /// The low half.
    pub const TIMER_LOW: u64 = 0x1004;
    /// Its low 24 bits keep changing while firmware is alive.
    pub const HEALTH_COUNTER: u64 = 0x1010;
}

layouts! {
    /// An entry of the command queue. Messages longer than 16 bytes go on in a chain of [`Mailbox`]es.
    struct CommandSlot = cmd_layout [0x200] {
        0x000 transport: u8,
        0x020 input_length: u32,
        0x040 input_mailbox: u64,
        0x080 input: &[u8; 16],
        0x100 output: &[u8; 16],
        0x180 output_mailbox: u64,
        0x1c0 output_length: u32,
        0x1e0 token: u8,
        0x1e8 signature: u8,
        0x1f8 delivery: Delivery(7),
        /// The slot is the adapter's.
        0x1ff owner: bool,
    }

    /// One link of a command's input or output.
    struct Mailbox = cmd_prot_block [0x1200] {
        0x0000 data: &[u8; 512],
        0x1180 next: u64,
        0x11c0 block_number: u32,
        0x11e8 token: u8,
        0x11f0 control_signature: u8,
        0x11f8 signature: u8,
    }
}

impl CommandSlot {
    /// The only `transport` there is.
    pub const PCI_TRANSPORT: u8 = 7;
    /// The place of the byte that holds `owner`, which the adapter writes last.
    pub const OWNER_OFFSET: usize = 63;
}

impl Mailbox {
    /// How much of a message one mailbox holds.
    pub const DATA_BYTES: usize = 512;
    /// A mailbox's address is a multiple of this.
    pub const ALIGNMENT: u64 = 1024;
}
