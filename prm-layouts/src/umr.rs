//! The WQE that changes a memory key from a send queue. Offsets are those of Linux's `qp.h` and `device.h`.
//!
//! Its control segment names the key. A [`UmrSegment`] and an [`Mkc`](crate::ifc::Mkc) follow, then the new
//! translations or a [`DataSegment`](crate::wqe::DataSegment) that points at them. A [`Bsf`](crate::signature::Bsf)
//! follows the translations. The interleaved ones are those of rdma-core's `mlx5dv.h`.

use crate::ids::MemoryKey;

/// Translations are padded to a multiple of this many 16-byte units.
pub const LIST_ALIGNMENT: usize = 4;
/// The alignment in bytes of translations that a UMR points at, by Linux's `MLX5_UMR_ALIGN`.
pub const POINTER_ALIGNMENT: usize = 2048;

layouts! {
    /// Says what a UMR changes, and on what condition.
    struct UmrSegment = wqe_umr_ctrl_seg [0x180] {
        /// The translations are in the WQE.
        0x00 inline: bool,
        0x01 fail_if_free: bool,
        0x02 fail_unless_free: bool,
        0x03 translation_offset_en: bool,
        /// The key must be bound to the queue pair that sends this.
        0x04 check_qpn: bool,
        /// The size of the translations, in 16-byte units.
        0x20 xlt_octowords: u16,
        /// Where they go among the key's, in the same units.
        0x30 xlt_offset: u16,
        /// Without `translation_offset_en`, the size of the BSF.
        0x30 bsf_octowords: u16,
        /// Bits of [`mask`].
        0x40 mkey_mask: u64,
        0x80 xlt_offset_47_16: u32,
    }

    /// Stands first among a key's translations, if they are a pattern that repeats. Its entries follow.
    struct RepeatBlock = wqe_umr_repeat_block_seg [0x80] {
        /// The bytes of all entries together.
        0x00 byte_count: u32,
        /// [`RepeatBlock::OP`], where a list has a key.
        0x20 op: u32,
        0x40 repeat_count: u32,
        0x70 num_ent: u16,
    }

    /// The bytes that each round of a [`RepeatBlock`] takes from one key.
    struct RepeatEntry = wqe_umr_repeat_ent_seg [0x80] {
        /// How far the address moves on with each round.
        0x00 stride: u16,
        0x10 byte_count: u16,
        0x20 memkey: MemoryKey,
        0x40 va: u64,
    }
}

impl RepeatBlock {
    /// What marks it.
    pub const OP: u32 = 0x400;
}

/// Bits of `mkey_mask`: the fields of the key's context that a UMR applies.
pub mod mask {
    /// `len` and `length64`.
    pub const LEN: u64 = 1 << 0;
    /// `log_page_size`.
    pub const PAGE_SIZE: u64 = 1 << 1;
    /// `start_addr`.
    pub const START_ADDR: u64 = 1 << 6;
    /// `pd`.
    pub const PD: u64 = 1 << 7;
    /// `en_rinval`.
    pub const EN_RINVAL: u64 = 1 << 8;
    /// `expected_sigerr_count`.
    pub const SIG_ERR: u64 = 1 << 9;
    /// `bsf_en`.
    pub const BSF_ENABLE: u64 = 1 << 12;
    /// `mkey_7_0`.
    pub const KEY: u64 = 1 << 13;
    /// `qpn`.
    pub const QPN: u64 = 1 << 14;
    /// `lr`.
    pub const LR: u64 = 1 << 17;
    /// `lw`.
    pub const LW: u64 = 1 << 18;
    /// `rr`.
    pub const RR: u64 = 1 << 19;
    /// `rw`.
    pub const RW: u64 = 1 << 20;
    /// `a`.
    pub const A: u64 = 1 << 21;
    /// `small_fence_on_rdma_read_response`.
    pub const SMALL_FENCE: u64 = 1 << 23;
    /// `free`.
    pub const FREE: u64 = 1 << 29;
}
