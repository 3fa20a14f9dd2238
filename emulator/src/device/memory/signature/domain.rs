//! The signatures of one domain, memory or the wire: where they lie, and what they hold.
//!
//! The checksums are those that NVIDIA's `ibverbs-tests` and SPDK find on adapters.

use crc::{CRC_16_T10_DIF, CRC_32_BZIP2, CRC_32_ISCSI, Crc};
use etherparse::checksum::Sum16BitWords;
use prm_layouts::Layout;
use prm_layouts::signature::{CRC_BYTES, DifFormat, DifTuple, SignatureErrorCqe, field_mask};
use prm_layouts::values::{DifEscape, DifGuard};

static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_BZIP2);
static CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
static T10: Crc<u16> = Crc::<u16>::new(&CRC_16_T10_DIF);

/// A block's signature. A CRC takes the first half.
pub(super) type Signature = [u8; DifTuple::SIZE];

#[derive(Clone, Copy, Debug)]
pub(super) enum Checksum {
    Crc32 { seed: u32 },
    Crc32c { seed: u32 },
    Dif(DifFormat),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Domain {
    /// The bytes of data that each signature follows.
    pub(super) block: u64,
    pub(super) checksum: Checksum,
    /// The tags of the first block.
    pub(super) start: DifTuple,
}

/// The bytes of `chosen` that `mask` selects, and the others of `rest`.
pub(super) fn select(mask: u8, chosen: Signature, rest: Signature) -> Signature {
    std::array::from_fn(|nth| if mask.reverse_bits() >> nth & 1 == 1 { chosen[nth] } else { rest[nth] })
}

impl Domain {
    pub(super) fn signature_bytes(&self) -> usize {
        if matches!(self.checksum, Checksum::Dif(_)) { DifTuple::SIZE } else { CRC_BYTES }
    }

    /// The bytes of a block with its signature.
    pub(super) fn stride(&self) -> u64 {
        self.block + self.signature_bytes() as u64
    }

    /// Where byte `data` of the data lies among data and signatures.
    pub(super) fn offset_of(&self, data: u64) -> u64 {
        (data / self.block).saturating_mul(self.stride()).saturating_add(data % self.block)
    }

    /// How many bytes of data lie before `offset`.
    pub(super) fn data_before(&self, offset: u64) -> u64 {
        offset / self.stride() * self.block + (offset % self.stride()).min(self.block)
    }

    /// The signature of block `nth`.
    pub(super) fn sign(&self, nth: u64, data: &[u8]) -> Signature {
        let crc = |kind: &Crc<u32>, seed| {
            let mut digest = kind.digest_with_initial(seed);
            digest.update(data);
            digest.finalize()
        };
        let mut signature = Signature::default();
        match self.checksum {
            Checksum::Crc32 { seed } => {
                signature[..CRC_BYTES].copy_from_slice(&crc(&CRC32, seed).to_be_bytes())
            }
            Checksum::Crc32c { seed } => {
                signature[..CRC_BYTES].copy_from_slice(&crc(&CRC32C, seed).to_le_bytes())
            }
            Checksum::Dif(format) => {
                let step = if format.increment_ref_tag() { nth as u32 } else { 0 };
                let mut tuple = self.start;
                tuple.set_guard(guard(&format, data)).set_ref_tag(self.start.ref_tag().wrapping_add(step));
                signature = zerocopy::transmute!(tuple);
            }
        }
        signature
    }

    /// Checks the bytes that `mask` selects of the signature of block `nth`, and gives the report if they are wrong.
    pub(super) fn check(
        &self,
        nth: u64,
        data: &[u8],
        found: Signature,
        mask: u8,
    ) -> Option<SignatureErrorCqe> {
        let expected = self.sign(nth, data);
        let differs = |field: u8| select(mask & field, found, expected) != expected;
        let mut report = SignatureErrorCqe::default();
        match self.checksum {
            Checksum::Dif(format) if is_exempt(&format, &zerocopy::transmute!(found)) => return None,
            Checksum::Dif(_) if differs(field_mask::GUARD) => report.set_bad_guard(true),
            Checksum::Dif(format)
                if differs(field_mask::APP_TAG) && app_tags_differ(&format, found, expected) =>
            {
                report.set_bad_app_tag(true)
            }
            Checksum::Dif(_) if differs(field_mask::REF_TAG) => report.set_bad_ref_tag(true),
            Checksum::Crc32 { .. } | Checksum::Crc32c { .. } if differs(field_mask::CRC) => {
                report.set_bad_guard(true)
            }
            _ => return None,
        };
        let halves =
            |signature: Signature| <[[u8; 4]; 2]>::map(zerocopy::transmute!(signature), u32::from_be_bytes);
        let ([actual, actual_tag], [expected, expected_tag]) = (halves(found), halves(expected));
        report.set_actual_trans_sig(actual).set_actual_ref_tag(actual_tag);
        report.set_expected_trans_sig(expected).set_expected_ref_tag(expected_tag);
        Some(*report.set_sig_err_offset((nth + 1) * self.stride() - 1))
    }
}

fn guard(format: &DifFormat, data: &[u8]) -> u16 {
    if format.guard() == DifGuard::IP_CHECKSUM {
        // Either seed is a zero in this sum.
        return u16::from_be(Sum16BitWords::new().add_slice(data).ones_complement());
    }
    let mut digest = T10.digest_with_initial(if format.ones_seed() { u16::MAX } else { 0 });
    digest.update(data);
    digest.finalize()
}

fn is_exempt(format: &DifFormat, found: &DifTuple) -> bool {
    match format.escape() {
        DifEscape::APP => found.app_tag() == u16::MAX,
        DifEscape::APP_AND_REF => found.app_tag() == u16::MAX && found.ref_tag() == u32::MAX,
        _ => false,
    }
}

fn app_tags_differ(format: &DifFormat, found: Signature, expected: Signature) -> bool {
    let [found, expected]: [DifTuple; 2] = zerocopy::transmute!([found, expected]);
    (found.app_tag() ^ expected.app_tag()) & format.app_tag_check_mask() != 0
}
