//! Block signatures: checksums that the adapter adds, checks or strips as data passes through a key.

use std::fmt;
use std::ops::Range;

use prm_layouts::ids::{MemoryKey, Psvn};
use prm_layouts::signature::{
    BlockFormat, Bsf, CRC_BYTES, DifFormat, DifTuple, SetPsvSegment, SignatureErrorCqe, field_mask,
};
use prm_layouts::values::{BsfSize, CrcKind, DifEscape, DifGuard, SignatureBlock, SignatureDomain};

use crate::device::Device;
use crate::error::{Error, ErrorKind, Result};

/// How many bytes of data each signature covers.
#[doc(alias = "mlx5dv_block_size")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockSize {
    /// 512 bytes.
    B512 = 512,
    /// 520 bytes.
    B520 = 520,
    /// 4,048 bytes, where the adapter has `sig_block_4048`.
    B4048 = 4048,
    /// 4,096 bytes.
    B4096 = 4096,
    /// 4,160 bytes.
    B4160 = 4160,
}

impl BlockSize {
    fn selector(self) -> SignatureBlock {
        match self {
            Self::B512 => SignatureBlock::B512,
            Self::B520 => SignatureBlock::B520,
            Self::B4048 => SignatureBlock::B4048,
            Self::B4096 => SignatureBlock::B4096,
            Self::B4160 => SignatureBlock::B4160,
        }
    }
}

/// The fields of T10-DIF. The default is a CRC as the guard, and tags of 0 that are checked and do not change.
#[doc(alias("mlx5dv_sig_t10dif", "PI"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct T10Dif {
    /// The application tag of every block.
    pub app_tag: u16,
    /// The reference tag of the first block.
    pub ref_tag: u32,
    /// The reference tag grows by one with each block.
    #[doc(alias = "MLX5DV_SIG_T10DIF_FLAG_REF_REMAP")]
    pub increments_ref_tag: bool,
    /// The guard is an IP checksum, and not the CRC.
    #[doc(alias = "MLX5DV_SIG_T10DIF_CSUM")]
    pub has_ip_checksum: bool,
    /// The blocks that are not checked.
    pub escape: Escape,
}

/// Which blocks are exempt from the check of T10-DIF.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Escape {
    /// None.
    #[default]
    Never,
    /// Those whose application tag is all ones.
    #[doc(alias = "MLX5DV_SIG_T10DIF_FLAG_APP_ESCAPE")]
    AppTag,
    /// Those whose application and reference tags both are.
    #[doc(alias = "MLX5DV_SIG_T10DIF_FLAG_APP_REF_ESCAPE")]
    BothTags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Checksum {
    Crc(CrcKind),
    Dif(T10Dif),
}

/// What a checksum starts from in each block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seed {
    /// 0, as T10-DIF is defined.
    Zero,
    /// All ones, as CRC32 and CRC32C are defined.
    Ones,
}

/// The signature that follows each block of data, in memory or on the wire.
#[doc(alias = "mlx5dv_sig_block_domain")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    block: BlockSize,
    checksum: Checksum,
    seed: Seed,
}

impl Signature {
    /// Four bytes, big-endian: Fibre Channel's CRC as the adapter has it. That is the unreflected CRC-32/BZIP2, and not
    /// zlib's.
    pub fn crc32(block: BlockSize) -> Self {
        Self { block, checksum: Checksum::Crc(CrcKind::CRC32), seed: Seed::Ones }
    }

    /// Four bytes, little-endian: the CRC of iSCSI, where the adapter has `sig_crc32c`.
    pub fn crc32c(block: BlockSize) -> Self {
        Self { block, checksum: Checksum::Crc(CrcKind::CRC32C), seed: Seed::Ones }
    }

    /// Eight bytes, big-endian: a guard, an application tag and a reference tag.
    pub fn t10dif(block: BlockSize, fields: T10Dif) -> Self {
        Self { block, checksum: Checksum::Dif(fields), seed: Seed::Zero }
    }

    /// Replaces the seed that its standard has. A CRC32 or CRC32C is inverted at the end with either.
    #[must_use]
    pub fn with_seed(self, seed: Seed) -> Self {
        Self { seed, ..self }
    }

    /// The bytes of a block with its signature.
    pub fn signed_block_bytes(&self) -> usize {
        let own = if matches!(self.checksum, Checksum::Crc(_)) { CRC_BYTES } else { size_of::<DifTuple>() };
        self.block as usize + own
    }

    fn all_bytes(&self) -> u8 {
        match self.checksum {
            Checksum::Crc(_) => field_mask::CRC,
            Checksum::Dif(_) => field_mask::GUARD | field_mask::APP_TAG | field_mask::REF_TAG,
        }
    }

    fn formats(&self, psv: Psvn) -> (BlockFormat, DifFormat) {
        let (mut block, mut inline) = (*BlockFormat::default().set_psv(psv), DifFormat::default());
        match self.checksum {
            Checksum::Crc(kind) => {
                let _always_fits =
                    block.set_repeat(true).set_zero_seed(self.seed == Seed::Zero).set_crc(kind);
            }
            Checksum::Dif(dif) => {
                inline.set_valid(true).set_refresh(true).set_repeat(true).set_app_tag_check_mask(u16::MAX);
                inline.set_guard(if dif.has_ip_checksum { DifGuard::IP_CHECKSUM } else { DifGuard::CRC });
                inline.set_ones_seed(self.seed == Seed::Ones).set_app_tag(dif.app_tag);
                inline.set_ref_tag(dif.ref_tag).set_increment_ref_tag(dif.increments_ref_tag);
                let _always_fits = inline.set_escape(match dif.escape {
                    Escape::Never => DifEscape::NONE,
                    Escape::AppTag => DifEscape::APP,
                    Escape::BothTags => DifEscape::APP_AND_REF,
                });
            }
        }
        (block, inline)
    }

    /// What makes `psv` start a transfer with this signature.
    #[inline]
    pub(crate) fn start(&self, psv: Psvn) -> SetPsvSegment {
        let seed = if self.seed == Seed::Ones { u32::MAX } else { 0 };
        let mut segment = *SetPsvSegment::default().set_psv(psv);
        match self.checksum {
            Checksum::Crc(_) => _ = segment.set_seed(seed),
            Checksum::Dif(dif) => {
                segment.dif_mut().set_guard(seed as u16).set_app_tag(dif.app_tag).set_ref_tag(dif.ref_tag);
            }
        }
        segment
    }

    /// The bytes that both have alike, if their blocks have the same structure. libmlx5 ignores a CRC's seed and whether
    /// the reference tag grows, and so copies values that are wrong for the other side.
    fn shared_with(&self, other: &Self) -> Option<u8> {
        let mask_if = |is_same: bool, mask: u8| if is_same { mask } else { 0 };
        match (self.checksum, other.checksum) {
            _ if self.block != other.block => None,
            (Checksum::Crc(own), Checksum::Crc(theirs)) if own == theirs => {
                Some(mask_if(self.seed == other.seed, field_mask::CRC))
            }
            (Checksum::Dif(own), Checksum::Dif(theirs)) => Some(
                mask_if(
                    own.has_ip_checksum == theirs.has_ip_checksum && self.seed == other.seed,
                    field_mask::GUARD,
                ) | mask_if(own.app_tag == theirs.app_tag, field_mask::APP_TAG)
                    | mask_if(
                        own.ref_tag == theirs.ref_tag && own.increments_ref_tag == theirs.increments_ref_tag,
                        field_mask::REF_TAG,
                    ),
            ),
            _ => None,
        }
    }
}

/// The signatures of a key's data in memory and on the wire. Whichever way data moves, the adapter checks and strips
/// those of the side that it comes from, and generates those of the side that it goes to.
#[doc(alias("mlx5dv_sig_block_attr", "BSF"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signatures {
    pub(crate) memory: Option<Signature>,
    pub(crate) wire: Option<Signature>,
    checked: u8,
    /// Present if both have the same structure.
    copied: Option<u8>,
}

impl Signatures {
    /// Memory has signatures, and the wire plain data.
    pub fn in_memory(signature: Signature) -> Self {
        Self { memory: Some(signature), wire: None, checked: signature.all_bytes(), copied: None }
    }

    /// The wire has signatures, and memory plain data.
    pub fn on_wire(signature: Signature) -> Self {
        Self { memory: None, wire: Some(signature), checked: signature.all_bytes(), copied: None }
    }

    /// Both have signatures. If they are of one kind and size of block, the fields that are set up alike are copied.
    pub fn both(memory: Signature, wire: Signature) -> Self {
        let (checked, copied) = (memory.all_bytes() | wire.all_bytes(), memory.shared_with(&wire));
        Self { memory: Some(memory), wire: Some(wire), checked, copied }
    }

    /// Checks only these bytes of each signature, as in [`field_mask`]. The default is all.
    #[doc(alias = "check_mask")]
    #[must_use]
    pub fn checking(self, mask: u8) -> Self {
        Self { checked: mask, ..self }
    }

    /// Copies these bytes of each signature from one side to the other, and generates the rest.
    ///
    /// # Errors
    /// `InvalidInput` unless [both](Self::both) sides have the same kind of signature and size of block.
    #[doc(alias = "copy_mask")]
    pub fn copying(self, mask: u8) -> Result<Self> {
        self.copied.map(|_| Self { copied: Some(mask), ..self }).ok_or_else(|| {
            Error::invalid(
                "only signatures of one kind and size of block, in memory and on the wire, are copied",
            )
        })
    }

    /// The form that a [UMR on a raw ring](crate::Request::signatures) takes, with the key's two PSVs.
    pub fn format(&self, memory_psv: Psvn, wire_psv: Psvn) -> Bsf {
        let mut bsf = *Bsf::default().set_raw_data_size(u32::MAX).set_check_byte_mask(self.checked);
        let _always_fits = bsf.set_size(BsfSize::WITH_INLINE);
        if let Some(memory) = self.memory {
            (*bsf.memory_mut(), *bsf.memory_dif_mut()) = memory.formats(memory_psv);
            bsf.set_memory_block(memory.block.selector());
        }
        if let Some(wire) = self.wire {
            (*bsf.wire_mut(), *bsf.wire_dif_mut()) = wire.formats(wire_psv);
            match self.copied {
                Some(mask) => bsf.set_same_block_structure(true).set_copy_byte_mask(mask),
                None => bsf.set_wire_block(wire.block.selector()),
            };
        }
        bsf
    }

    /// Reads the CQE of a check that has failed under a key with these signatures.
    pub fn explain(&self, cqe: &SignatureErrorCqe) -> SignatureError {
        let is_in_memory = cqe.domain() == SignatureDomain::MEMORY;
        let signature = if is_in_memory { self.memory.or(self.wire) } else { self.wire.or(self.memory) };
        // NVIDIA's ibverbs-tests find the stored value in `actual`, although rdma-core's manual says `expected`.
        let (stored, computed) = (cqe.actual_trans_sig(), cqe.expected_trans_sig());
        // In the order of libmlx5, for a CQE that names several fields.
        let (field, stored, computed) = match signature.map(|it| it.checksum) {
            Some(Checksum::Crc(_)) => (SignatureField::Checksum, stored, computed),
            _ if cqe.bad_ref_tag() => (SignatureField::RefTag, cqe.actual_ref_tag(), cqe.expected_ref_tag()),
            _ if cqe.bad_app_tag() => {
                (SignatureField::AppTag, (stored as u16).into(), (computed as u16).into())
            }
            _ => (SignatureField::Checksum, stored >> u16::BITS, computed >> u16::BITS),
        };
        // The offset counts the signatures too, as in Linux's iSER.
        let offset = cqe.sig_err_offset();
        let block = signature.map_or(0, |it| offset / it.signed_block_bytes() as u64);
        SignatureError { key: cqe.mkey(), is_in_memory, block, offset, field, stored, computed }
    }

    /// How long `memory_len` bytes of memory are on the wire.
    pub(super) fn wire_len(&self, memory_len: usize) -> Result<usize> {
        let whole = |len: usize, unit: usize, what: &str| {
            len.is_multiple_of(unit).then_some(len / unit).ok_or_else(|| {
                Error::invalid(format!("the mapping's {len} bytes of {what} are not whole blocks of {unit}"))
            })
        };
        let data = match self.memory {
            Some(it) => {
                whole(memory_len, it.signed_block_bytes(), "data and signatures")? * it.block as usize
            }
            None => memory_len,
        };
        self.wire.map_or(Ok(data), |it| Ok(whole(data, it.block as usize, "data")? * it.signed_block_bytes()))
    }

    /// Checks that a transfer of these bytes of the wire is whole blocks of both sides. Part of a block would be neither
    /// checked nor signed, and no public source says how tags and blocks count in one that starts within the key.
    pub(super) fn check_transfer(&self, Range { start, end }: Range<u64>) -> Result<()> {
        let (signed, plain) =
            self.wire.map_or((1, 1), |it| (it.signed_block_bytes() as u64, it.block as u64));
        let in_memory = self.memory.map_or(1, |it| it.block as u64);
        if start == 0 && end.is_multiple_of(signed) && (end / signed * plain).is_multiple_of(in_memory) {
            return Ok(());
        }
        let message = format!(
            "a range of a key with signatures is whole blocks from its start, not bytes {start}..{end}"
        );
        Err(Error::invalid(message).with_advice("map the key onto the blocks of each transfer"))
    }

    pub(super) fn check_offered(&self, device: &Device) -> Result<()> {
        let caps = device.caps().general();
        self.memory.iter().chain(&self.wire).try_for_each(|it| {
            let is_crc32c = it.checksum == Checksum::Crc(CrcKind::CRC32C);
            device.require(is_crc32c, caps.sig_crc32c(), "CRC32C signatures", "sig_crc32c")?;
            let is_4048 = it.block == BlockSize::B4048;
            device.require(is_4048, caps.sig_block_4048(), "signed blocks of 4,048 bytes", "sig_block_4048")
        })
    }
}

/// The part of a signature that did not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignatureField {
    /// The CRC, or the guard of T10-DIF.
    #[doc(alias = "MLX5DV_MKEY_SIG_BLOCK_BAD_GUARD")]
    Checksum,
    /// The application tag.
    #[doc(alias = "MLX5DV_MKEY_SIG_BLOCK_BAD_APPTAG")]
    AppTag,
    /// The reference tag.
    #[doc(alias = "MLX5DV_MKEY_SIG_BLOCK_BAD_REFTAG")]
    RefTag,
}

/// The first block of a transfer whose signature did not match. The transfer itself has succeeded.
#[doc(alias("mlx5dv_mkey_err", "mlx5dv_sig_err"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SignatureError {
    /// The key that the data has passed through.
    pub key: MemoryKey,
    /// Whether the block came from memory, and not from the wire.
    pub is_in_memory: bool,
    /// Which block of the transfer it is, from 0.
    pub block: u64,
    /// Where the adapter has found the error: the last byte of the block's signature, on the side that it came from.
    pub offset: u64,
    /// What did not match.
    pub field: SignatureField,
    /// That field, as the block's signature has it.
    pub stored: u32,
    /// What the adapter has worked out that it should be.
    pub computed: u32,
}

impl fmt::Display for SignatureError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, block, stored, computed, .. } = self;
        let place = if self.is_in_memory { "in memory" } else { "on the wire" };
        let field = match self.field {
            SignatureField::Checksum => "checksum",
            SignatureField::AppTag => "application tag",
            SignatureField::RefTag => "reference tag",
        };
        write!(f, "block {block} {place} under key {key} has the {field} {stored:#x}, not {computed:#x}")
    }
}

impl std::error::Error for SignatureError {}

impl From<SignatureError> for Error {
    fn from(error: SignatureError) -> Self {
        Self::new(ErrorKind::Completion, error)
    }
}
