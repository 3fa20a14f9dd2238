//! The integers that MEMIC operations work on.

use std::fmt::Debug;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// An operand of a MEMIC operation: `u8`, `u16`, `u32` or `u64`.
pub trait Word:
    sealed::Sealed + Copy + Debug + Eq + From<u8> + Into<u64> + TryFrom<u64> + Send + Sync + 'static
{
}

mod sealed {
    pub trait Sealed: super::FromBytes + super::IntoBytes + super::Immutable {
        /// Converts between the host's byte order and the adapter's.
        fn swapped_if(self, differs: bool) -> Self;
    }
}

macro_rules! words {
    ($($Word:ty),*) => {$(
        impl Word for $Word {}

        impl sealed::Sealed for $Word {
            #[inline(always)]
            fn swapped_if(self, differs: bool) -> Self {
                if differs { self.swap_bytes() } else { self }
            }
        }
    )*};
}

words!(u8, u16, u32, u64);
