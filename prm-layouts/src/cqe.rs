//! Completion queue entries. Offsets are those of Linux's `device.h` and rdma-core's `mlx5dv.h`; the
//! hardware syndrome is from DPDK's `mlx5_prm.h`.

use bitfield_struct::bitfield;

use crate::ids::Qpn;
use crate::signature::SignatureErrorCqe;
use crate::values::{CqeFormat, CqeOpcode, CqeSyndrome, WqeOpcode};

// `bitfield` passes a field's attributes on to its accessors, which other crates inline only if told to.
/// The last byte of a CQE, which the adapter writes last.
#[bitfield(u8, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct OpOwn {
    /// What the entry reports.
    #[bits(4)]
    #[inline]
    pub opcode: CqeOpcode,
    /// What else its slot holds.
    #[bits(2)]
    #[inline]
    pub format: CqeFormat,
    /// The sender asked for an event.
    #[inline]
    pub solicited: bool,
    /// The parity of the adapter's pass over the ring.
    #[inline]
    pub owner: bool,
}

impl OpOwn {
    /// Its place in a CQE, in bytes.
    pub const OFFSET: usize = 63;
    /// An entry that the adapter has not written yet.
    pub const UNUSED: Self = Self::new().with_opcode(CqeOpcode::INVALID).with_owner(true);
}

/// The last eight bytes of a CQE, big-endian. One load of them tells whether it is written, and what it is for.
#[bitfield(u64, order = Msb)]
#[derive(PartialEq, Eq)]
pub struct Trailer {
    /// What the completed send WQE asked for.
    #[bits(8)]
    #[inline]
    pub wqe_opcode: WqeOpcode,
    /// The queue.
    #[bits(24, into = Qpn::get, from = Qpn::from_bits)]
    #[inline]
    pub qpn: Qpn,
    /// The first block of the completed WQE.
    #[inline]
    pub wqe_counter: u16,
    /// With enhanced compression, the count of passes over the ring.
    #[inline]
    pub signature: u8,
    /// The opcode, format and ownership.
    #[bits(8)]
    #[inline]
    pub op_own: OpOwn,
}

impl Trailer {
    /// Its place in a CQE, in bytes.
    pub const OFFSET: usize = 56;
}

layouts! {
    /// A completion. In a 128-byte slot it is the second half.
    struct Cqe = cqe64 [0x200] {
        /// On a striding queue, the WQE that the packet went to.
        0x010 wqe_id: u16,
        0x060 rss_hash_result: u32,
        /// 1 TCP, 2 UDP, 3 IPsec.
        0x080 rss_hash_l4: u8(2),
        /// 1 IPv4, 2 IPv6.
        0x084 rss_hash_l3: u8(2),
        0x088 ml_path: u8,
        0x0a0 check_sum: u16,
        0x0b0 slid: u16,
        /// Non-zero if a UD message came with a GRH.
        0x0c2 grh: u8(2),
        0x0c4 sl: u8(4),
        /// The sender of a UD or DC message.
        0x0c8 src_qpn: Qpn,
        0x0e5 l4_ok: bool,
        0x0e6 l3_ok: bool,
        0x0e7 l2_ok: bool,
        0x0e8 ip_frag: bool,
        /// 1, 3 and 4 TCP; 2 UDP.
        0x0e9 l4_hdr_type: u8(3),
        /// 1 IPv6, 2 IPv4.
        0x0ec l3_hdr_type: u8(2),
        0x0ee ip_ext_opts: bool,
        0x0ef vlan_stripped: bool,
        0x0f0 vlan_info: u16,
        0x100 lro_num_seg: u8,
        /// The queue's `user_index`, or the SRQ's number where that is 0xffffff.
        0x108 srqn_uidx: u32(24),
        /// Immediate data, the invalidated key, or the P_Key.
        0x120 imm_inval_pkey: u32,
        0x160 byte_cnt: u32,
        0x180 timestamp: u64,
        /// What the completed send WQE asked for.
        0x1c0 wqe_opcode: WqeOpcode,
        0x1c8 qpn: Qpn,
        /// On an Ethernet receive queue, the tag of the flow entry that the frame has matched.
        0x1c8 flow_tag: u32(24),
        /// The first block of the completed WQE, which retires all earlier ones.
        0x1e0 wqe_counter: u16,
        /// With enhanced compression, the count of passes over the ring.
        0x1f0 signature: u8,
        0x1f8 opcode: CqeOpcode(4),
        0x1fc cqe_format: CqeFormat(2),
        0x1fe solicited: bool,
        0x1ff owner: bool,
    }

    /// A completion whose opcode is `REQ_ERR` or `RESP_ERR`.
    struct ErrorCqe = err_cqe [0x200] {
        0x108 srqn_uidx: u32(24),
        0x1a0 hw_syndrome: u8,
        0x1a8 hw_syndrome_type: u8(4),
        0x1b0 vendor_syndrome: u8,
        0x1b8 syndrome: CqeSyndrome,
        0x1c0 wqe_opcode: WqeOpcode,
        0x1c8 qpn: Qpn,
        0x1e0 wqe_counter: u16,
        0x1f0 signature: u8,
        0x1f8 opcode: CqeOpcode(4),
        0x1fc cqe_format: CqeFormat(2),
        0x1fe solicited: bool,
        0x1ff owner: bool,
    }

    /// One completion of a compressed block. The CQ's `mini_cqe_res_format` says what the first word holds.
    struct MiniCqe = mini_cqe8 [0x40] {
        0x00 rx_hash_result: u32,
        0x00 checksum: u16,
        0x10 stridx: u16,
        0x00 wqe_counter: u16,
        0x10 wqe_opcode: WqeOpcode,
        0x20 byte_cnt: u32,
    }
}

impl MiniCqe {
    /// How many fill a slot in the basic layout.
    pub const PER_SLOT: usize = 8;
    /// The most that a slot holds in the enhanced layout, which keeps its last bytes for ownership.
    pub const PER_ENHANCED_SLOT: usize = 7;
}

impl Cqe {
    /// The most payload that scatter-to-CQE puts in the entry itself.
    pub const INLINE_BYTES: usize = 32;

    /// The place in bytes of the big-endian word that holds `srqn_uidx`.
    pub const USER_INDEX_OFFSET: usize = 32;
    /// The bits of that word which are `srqn_uidx`.
    pub const USER_INDEX_MASK: u32 = 0xff_ffff;

    /// The place in bytes of `signature`, by which the enhanced compression layout shows ownership.
    pub const PASS_OFFSET: usize = 62;

    /// `l3_hdr_type` of an IPv6 packet.
    pub const L3_IPV6: u8 = 1;
    /// `l3_hdr_type` of an IPv4 packet.
    pub const L3_IPV4: u8 = 2;
    /// `l4_hdr_type` of a TCP segment that acknowledges nothing.
    pub const L4_TCP: u8 = 1;
    /// `l4_hdr_type` of a UDP datagram.
    pub const L4_UDP: u8 = 2;
    /// `l4_hdr_type` of a bare TCP acknowledgement.
    pub const L4_TCP_ACK: u8 = 3;
    /// `l4_hdr_type` of a TCP segment with an acknowledgement and data.
    pub const L4_TCP_ACK_AND_DATA: u8 = 4;

    /// What every slot of a new ring must hold: a zeroed one looks like a send completion.
    pub fn unused() -> Self {
        let mut cqe = Self::default();
        cqe.set_signature(u8::MAX).set_op_own(OpOwn::UNUSED);
        cqe
    }

    /// The opcode, format and ownership together.
    #[inline]
    pub fn op_own(&self) -> OpOwn {
        OpOwn::from_bits(self.0[OpOwn::OFFSET])
    }

    /// Sets the opcode, format and ownership together.
    #[inline]
    pub fn set_op_own(&mut self, op_own: OpOwn) -> &mut Self {
        self.0[OpOwn::OFFSET] = op_own.into_bits();
        self
    }

    /// The entry as an error, if it is one.
    #[inline]
    pub fn as_error(&self) -> Option<&ErrorCqe> {
        matches!(self.opcode(), CqeOpcode::REQ_ERR | CqeOpcode::RESP_ERR)
            .then(|| zerocopy::transmute_ref!(self))
    }

    /// The entry as the report of a failed signature check, if it is one.
    #[inline]
    pub fn as_signature_error(&self) -> Option<&SignatureErrorCqe> {
        (self.opcode() == CqeOpcode::SIG_ERR).then(|| zerocopy::transmute_ref!(self))
    }
}
