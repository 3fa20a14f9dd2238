//! Values in the signature formats of rdma-core's `wqe.h`.

open_enums! {
    /// How much of a [`Bsf`](crate::signature::Bsf) is there.
    BsfSize: u8 {
        BASIC = 0x0,
        EXTENDED = 0x1,
        /// All 64 bytes.
        WITH_INLINE = 0x2,
        WITH_CRYPTO = 0x3,
    }

    /// How many bytes of data each signature covers.
    SignatureBlock: u8 {
        NONE = 0x0,
        B512 = 0x1,
        B520 = 0x2,
        B4096 = 0x3,
        B4160 = 0x4,
        B4048 = 0x6,
    }

    /// The checksum of a block whose signature is nothing else.
    CrcKind: u8 {
        NONE = 0x0,
        CRC32 = 0x2,
        CRC32C = 0x4,
        CRC64_XP10 = 0x5,
    }

    /// The checksum in the guard field of T10-DIF.
    DifGuard: u8 {
        CRC = 0x1,
        IP_CHECKSUM = 0x2,
    }

    /// Which T10-DIF blocks are exempt from the check.
    DifEscape: u8 {
        NONE = 0x0,
        /// Those whose application tag is all ones.
        APP = 0x1,
        /// Those whose reference tag is too.
        APP_AND_REF = 0x2,
    }

    /// Where the signature was that failed its check.
    SignatureDomain: u8 {
        WIRE = 0x0,
        MEMORY = 0x1,
    }
}

impl SignatureBlock {
    /// The size of the data, without its signature.
    pub const fn bytes(self) -> Option<usize> {
        match self {
            Self::B512 => Some(512),
            Self::B520 => Some(520),
            Self::B4048 => Some(4048),
            Self::B4096 => Some(4096),
            Self::B4160 => Some(4160),
            _ => None,
        }
    }
}
