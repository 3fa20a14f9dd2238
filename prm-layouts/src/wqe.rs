//! The segments that work queue entries are made of.
//!
//! A send WQE is a [`ControlSegment`], then an [`AddressVector`] (UD, DC), an [`XrcSegment`] or an
//! [`EthernetSegment`], a [`RemoteSegment`], an [`AtomicSegment`] and data, as far as its opcode needs them. It is
//! counted in 16-byte units and takes whole 64-byte blocks of its ring. Offsets are those of rdma-core's
//! `mlx5dv.h`; the masked atomics are those of UCX, and XRC's segment that of Linux's `qp.h`.

use bitfield_struct::bitfield;

use crate::declare::bits;
use crate::ids::{Cqn, MemoryKey, Qpn, Srqn};
use crate::values::{CompletionMode, FenceMode, WqeOpcode};

/// The unit in which a WQE's size is counted, in bytes.
pub const UNIT: usize = 16;
/// The size in bytes of a send ring's basic block, the WQEBB.
pub const BLOCK: usize = 64;
/// The most units that a control segment can announce.
pub const MAX_UNITS: usize = 63;
/// The most units of a READ, by `MLX5_MAX_SGE_RD` in Linux's `device.h`. That leaves 30 entries on RC.
pub const MAX_READ_UNITS: usize = 512 / UNIT;
/// The most bytes that one data segment can name. A count of 0 stands for this size.
pub const MAX_SEGMENT_BYTES: u32 = 1 << 31;

/// The `opmod` of an MMO that copies.
pub const MMO_DMA_OPMOD: u8 = 0x1;
/// The size in bytes of the buffer that an [`MmoSegment`] names, and its alignment.
pub const MMO_OPAQUE_BYTES: usize = 64;

/// The `opmod` of a masked atomic operation on `bytes` bytes (4 or more, a power of two).
pub const fn masked_atomic_opmod(bytes: usize) -> u8 {
    const EXTENDED: u8 = 0x8;
    EXTENDED | (bytes / size_of::<u32>()).trailing_zeros() as u8
}

/// The second half of a [`ControlSegment`]; the first is a [`SendDoorbell`](crate::doorbell::SendDoorbell).
#[bitfield(u64, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct ControlOptions {
    /// Checked only on a queue with `wq_signature`.
    #[inline]
    pub signature: u8,
    /// The stream of a DC initiator.
    #[inline]
    pub dci_stream_channel_id: u16,
    /// What the WQE waits for.
    #[bits(3)]
    #[inline]
    pub fence_mode: FenceMode,
    __: bool,
    /// When it gets a CQE.
    #[bits(2)]
    #[inline]
    pub completion_mode: CompletionMode,
    /// Asks for an event at the receiver.
    #[inline]
    pub solicited: bool,
    __: bool,
    /// Immediate data, the key to invalidate, or the key that a UMR changes.
    #[inline]
    pub imm: u32,
}

layouts! {
    /// Starts every send WQE. Its first eight bytes are also the doorbell.
    struct ControlSegment = wqe_ctrl_seg [0x80] {
        0x00 opmod: u8,
        /// The number of blocks posted before this WQE.
        0x08 wqe_index: u16,
        0x18 opcode: WqeOpcode,
        0x20 qpn: Qpn,
        /// The WQE's size in units.
        0x3a ds: u8(6),
        0x40 signature: u8,
        0x48 dci_stream_channel_id: u16,
        0x58 fence_mode: FenceMode(3),
        0x5c completion_mode: CompletionMode(2),
        0x5e solicited: bool,
        /// Immediate data, the key to invalidate, or the key that a UMR changes.
        0x60 imm: u32,
    }

    /// Names local memory.
    struct DataSegment = wqe_data_seg [0x80] {
        /// Never 0 in a send, where that means 2 GiB. The top bit would make this an [`InlineHeader`].
        0x00 byte_count: u32,
        0x20 lkey: MemoryKey,
        0x40 addr: u64,
    }

    /// Precedes data that is carried in the WQE. Header and data are padded to whole units.
    struct InlineHeader = wqe_inl_data_seg [0x20] {
        0x00 is_inline: bool,
        0x01 byte_count: u32(31),
    }

    /// Names the peer's memory.
    struct RemoteSegment = wqe_raddr_seg [0x80] {
        0x00 raddr: u64,
        0x40 rkey: MemoryKey,
    }

    /// The operands of a compare-swap or fetch-add.
    ///
    /// An 8-byte masked compare-swap has a second such segment with the two masks. In an 8-byte masked
    /// fetch-add, `compare` holds the field boundaries.
    struct AtomicSegment = wqe_atomic_seg [0x80] {
        0x00 swap_add: u64,
        0x40 compare: u64,
    }

    /// The operands of a 4-byte masked compare-swap or fetch-add.
    struct MaskedAtomic32Segment = wqe_masked_atomic32_seg [0x80] {
        0x00 swap_add: u32,
        /// In a fetch-add, the field boundaries.
        0x20 compare: u32,
        0x40 swap_mask: u32,
        0x60 compare_mask: u32,
    }

    /// Follows the control segment of a WAIT. Offsets are those of DPDK's `mlx5_wqe_qseg`.
    struct WaitSegment = wqe_wait_seg [0x80] {
        /// The index of the CQE that it waits for: one less than the count.
        0x48 max_index: u32(24),
        0x68 cqn: Cqn,
    }

    /// Follows the control segment of a SEND_ENABLE or RECV_ENABLE.
    struct EnableSegment = wqe_enable_seg [0x80] {
        /// What the queue's doorbell record would count with all WQEs that are enabled.
        0x50 max_index: u16,
        0x68 qpn: Qpn,
    }

    /// Follows the control segment of an MMO, and names a buffer for the adapter's own use. The data segments of the
    /// source and the destination come next.
    struct MmoSegment = mmo_metadata_seg [0x80] {
        0x00 mmo_control_31_0: u32,
        0x20 local_key: MemoryKey,
        0x40 local_address: u64,
    }

    /// Where a UD or DC request goes. Without `ext`, only the first 16 bytes are present.
    struct AddressVector = wqe_av [0x180] {
        0x000 qkey: u32,
        0x000 dc_key: u64,
        0x040 ext: bool,
        /// The destination QP or DC target.
        0x048 dqp_dct: Qpn,
        0x060 stat_rate: u8(4),
        /// The service level; on RoCE, the priority times two.
        0x064 sl: u8(4),
        0x068 fl: bool,
        0x069 mlid: u8(7),
        /// The destination LID; on RoCE v2, the UDP source port.
        0x070 rlid: u16,
        0x0a0 rmac: &[u8; 6],
        0x0d0 tclass: u8,
        0x0d8 hop_limit: u8,
        0x0e1 grh: bool,
        0x0e4 src_addr_index: u8,
        0x0ec flow_label: u32(20),
        0x100 rgid: &[u8; 16],
    }

    /// Names the peer's shared receive queue that an XRC request goes to.
    struct XrcSegment = wqe_xrc_seg [0x80] {
        0x08 xrc_srqn: Srqn,
    }

    /// Follows the control segment on an Ethernet send queue.
    struct EthernetSegment = wqe_eth_seg [0x80] {
        0x20 l4_csum: bool,
        0x21 l3_csum: bool,
        0x22 l4_inner_csum: bool,
        0x23 l3_inner_csum: bool,
        0x30 mss: u16,
        0x40 flow_table_metadata: u32,
        /// `inline_hdr_start` holds a VLAN tag to insert.
        0x60 insert_vlan: bool,
        0x66 inline_hdr_sz: u16(10),
        /// The first inlined bytes of the frame; the rest fill further units.
        0x70 inline_hdr_start: &[u8; 2],
    }

    /// Starts each WQE of a shared or striding receive queue.
    struct NextSegment = wqe_srq_next_seg [0x80] {
        0x10 next_wqe_index: u16,
        0x20 signature: u8,
    }
}

impl InlineHeader {
    /// The header of `len` inlined bytes.
    #[inline]
    pub fn new(len: u16) -> Self {
        let mut header = Self::default();
        bits::write(&mut header.0, 0, u32::BITS as usize, len.into());
        *header.set_is_inline(true)
    }
}
