//! Object numbers and keys, each a type of its own so that one cannot stand in for another.

use core::fmt;

use crate::FieldError;
use crate::declare::bits::max_value;
use crate::declare::field::FieldValue;

/// The conversions that every identifier has, given its `get` and `from_bits`.
macro_rules! identifier {
    ($Type:ident, $bits:literal) => {
        impl FieldValue for $Type {
            const WIDTH: usize = $bits;

            #[inline]
            fn from_raw(raw: u64) -> Self {
                Self::from_bits(raw as u32)
            }

            #[inline]
            fn into_raw(self) -> u64 {
                self.get().into()
            }
        }

        impl From<$Type> for u32 {
            #[inline]
            fn from(id: $Type) -> u32 {
                id.get()
            }
        }

        impl fmt::Display for $Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:#x}", self.get())
            }
        }

        impl fmt::Debug for $Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($Type))
            }
        }
    };
}

/// Numbers of fewer than 32 bits, whose constructor can refuse.
macro_rules! numbers {
    ($($(#[$meta:meta])* $Type:ident: $field:literal, $bits:literal;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $Type(u32);

        impl $Type {
            /// The largest number.
            pub const MAX: Self = Self(max_value($bits) as u32);

            #[doc = concat!("Takes a number of at most ", $bits, " bits.")]
            #[inline]
            pub const fn new(number: u32) -> Result<Self, FieldError> {
                match FieldError::check(None, $field, $bits, number as u64) {
                    Ok(()) => Ok(Self(number)),
                    Err(error) => Err(error),
                }
            }

            /// The number.
            #[inline]
            pub const fn get(self) -> u32 {
                self.0
            }

            /// `bits` come from a field of the type's own width.
            #[inline]
            pub(crate) const fn from_bits(bits: u32) -> Self {
                Self(bits)
            }
        }

        identifier!($Type, $bits);
    )*};
}

numbers! {
    /// The number of a queue pair. Send queues, receive queues and DC targets share its range in WQEs and CQEs.
    Qpn: "a QP number", 24;
    /// The number of a completion queue.
    Cqn: "a CQ number", 24;
    /// The number of a shared receive queue (SRQ, RMP or XRQ).
    Srqn: "an SRQ number", 24;
    /// The number of a protection domain.
    Pdn: "a PD number", 24;
    /// The number of a PSV, which holds the running state of a signature.
    Psvn: "a PSV number", 24;
    /// The number of an event queue.
    Eqn: "an EQ number", 8;
    /// The index of a 4 KiB doorbell page.
    UarPage: "a UAR page number", 24;
}

/// Names user memory that was registered for rings and doorbell records.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UmemId(u32);

impl UmemId {
    /// Takes the number that registration returned.
    #[inline]
    pub const fn new(id: u32) -> Self {
        Self(id)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    #[inline]
    const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

identifier!(UmemId, 32);

/// A local or remote memory key: a 24-bit index and an 8-bit variant.
// Kept big-endian, so that writing it to a WQE costs no swap.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct MemoryKey(u32);

impl MemoryKey {
    /// Ends a receive's scatter list that is shorter than its slot.
    pub const END_OF_LIST: Self = Self::new(0x100);

    /// Takes an `lkey` or `rkey`.
    #[inline]
    pub const fn new(key: u32) -> Self {
        Self(key.to_be())
    }

    /// The key of the index that CREATE_MKEY returned and the `mkey_7_0` that it was given.
    pub const fn from_parts(index: u32, variant: u8) -> Result<Self, FieldError> {
        match FieldError::check(None, "a memory key's index", 24, index as u64) {
            Ok(()) => Ok(Self::new(index << u8::BITS | variant as u32)),
            Err(error) => Err(error),
        }
    }

    /// The key as a number.
    #[inline]
    pub const fn get(self) -> u32 {
        u32::from_be(self.0)
    }

    /// The `mkey_index` by which commands name the key.
    #[inline]
    pub const fn index(self) -> u32 {
        self.get() >> u8::BITS
    }

    /// The low byte, which must equal the context's `mkey_7_0`.
    #[inline]
    pub const fn variant(self) -> u8 {
        self.get() as u8
    }

    #[inline]
    const fn from_bits(bits: u32) -> Self {
        Self::new(bits)
    }
}

identifier!(MemoryKey, 32);
