//! Block signatures: what a [UMR](crate::umr) gives a key, and how a failed check is reported. Offsets are those of
//! rdma-core's `wqe.h` and `cq.c`.

use crate::ids::{MemoryKey, Psvn};
use crate::values::{
    BsfSize, CqeFormat, CqeOpcode, CrcKind, DifEscape, DifGuard, SignatureBlock, SignatureDomain,
};

layouts! {
    /// A key's byte stream format: the signatures of its data in memory and on the wire.
    struct Bsf = bsf [0x200] {
        0x000 size: BsfSize(2),
        /// Both domains have the same kind of signature and size of block.
        0x003 same_block_structure: bool,
        /// The bytes of an incoming signature that are checked; see [`field_mask`].
        0x008 check_byte_mask: u8,
        /// With `same_block_structure`, the bytes that pass from one domain to the other.
        0x010 copy_byte_mask: u8,
        /// Without it.
        0x010 wire_block: SignatureBlock,
        0x018 memory_block: SignatureBlock,
        0x020 raw_data_size: u32,
        0x040 wire: &BlockFormat,
        0x060 memory: &BlockFormat,
        /// For signatures over a whole transfer.
        0x080 extended: &[u8; 16],
        0x100 wire_dif: &DifFormat,
        0x180 memory_dif: &DifFormat,
    }

    /// One domain's CRC, if it has one, and its PSV.
    struct BlockFormat = bsf_bfs_psv [0x20] {
        0x00 crc: CrcKind(4),
        0x06 repeat: bool,
        /// The CRC starts from 0 and not from all ones.
        0x07 zero_seed: bool,
        0x08 psv: Psvn,
    }

    /// One domain's T10-DIF.
    struct DifFormat = bsf_inl [0x80] {
        0x00 valid: bool,
        0x01 refresh: bool,
        0x10 app_tag: u16,
        0x20 ref_tag: u32,
        0x40 guard: DifGuard,
        0x48 repeat: bool,
        /// The guard starts from all ones and not from 0.
        0x4c ones_seed: bool,
        /// The reference tag grows by one with each block.
        0x69 increment_ref_tag: bool,
        0x6e escape: DifEscape(2),
        0x70 app_tag_check_mask: u16,
    }

    /// The eight bytes that follow a block under T10-DIF.
    struct DifTuple = t10_pi_tuple [0x40] {
        0x00 guard: u16,
        0x10 app_tag: u16,
        0x20 ref_tag: u32,
    }

    /// Follows the control segment of a SET_PSV, which starts a domain's signatures afresh.
    struct SetPsvSegment = wqe_set_psv_seg [0x80] {
        0x08 psv: Psvn,
        0x20 syndrome: u16,
        /// A CRC's seed.
        0x40 seed: u32,
        /// For T10-DIF, the guard's seed and the first block's tags.
        0x40 dif: &DifTuple,
    }

    /// A CQE whose opcode is `SIG_ERR`. It completes no request.
    ///
    /// What is `actual` stood in the block's signature, and what is `expected` the adapter has worked out. That, and
    /// the offset, are as NVIDIA's `ibverbs-tests` find them on adapters; rdma-core's manual says otherwise.
    struct SignatureErrorCqe = sigerr_cqe [0x200] {
        /// A CRC; or the guard, and below it the application tag.
        0x080 expected_trans_sig: u32,
        0x0a0 actual_trans_sig: u32,
        0x0c0 expected_ref_tag: u32,
        0x0e0 actual_ref_tag: u32,
        0x102 bad_guard: bool,
        0x103 bad_app_tag: bool,
        0x104 bad_ref_tag: bool,
        /// 0 for the signature of a block.
        0x115 sig_type: u8(3),
        0x11d domain: SignatureDomain(3),
        0x120 mkey: MemoryKey,
        /// The last byte of the block's signature, in the domain that was checked.
        0x140 sig_err_offset: u64,
        0x1f0 signature: u8,
        0x1f8 opcode: CqeOpcode(4),
        0x1fc cqe_format: CqeFormat(2),
        0x1fe solicited: bool,
        0x1ff owner: bool,
    }
}

/// The size in bytes of a CRC32 or CRC32C that follows a block.
pub const CRC_BYTES: usize = 4;

/// Masks with a bit for each byte of a signature, the first byte's highest.
pub mod field_mask {
    /// The guard of T10-DIF.
    pub const GUARD: u8 = 0xc0;
    /// Its application tag.
    pub const APP_TAG: u8 = 0x30;
    /// Its reference tag.
    pub const REF_TAG: u8 = 0x0f;
    /// A CRC32 or CRC32C.
    pub const CRC: u8 = 0xf0;
}
