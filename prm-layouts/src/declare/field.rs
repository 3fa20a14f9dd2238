//! The types a numeric field can have, and the refusal of a value that does not fit.

use core::fmt;

use super::bits::{self, max_value};
use crate::Layout;

/// A value was too wide for its field. Nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldError {
    /// The layout that holds the field, if it was written to one.
    pub layout: Option<&'static str>,
    /// The field's name.
    pub field: &'static str,
    /// The field's width.
    pub bits: usize,
    /// The value that was refused.
    pub value: u64,
}

impl FieldError {
    #[inline]
    pub(crate) const fn check(
        layout: Option<&'static str>,
        field: &'static str,
        bits: usize,
        value: u64,
    ) -> Result<(), Self> {
        if value <= max_value(bits) { Ok(()) } else { Err(Self { layout, field, bits, value }) }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} does not fit ", self.value)?;
        if let Some(layout) = self.layout {
            write!(f, "{layout}.")?;
        }
        let plural = if self.bits == 1 { "" } else { "s" };
        write!(f, "{}, which has {} bit{plural} (at most {})", self.field, self.bits, max_value(self.bits))
    }
}

impl core::error::Error for FieldError {}

/// A type that a numeric field is read as.
pub(crate) trait FieldValue: Copy {
    /// The width of a field that holds every value of the type.
    const WIDTH: usize;
    /// The values that have a name.
    const NAMES: &'static [(u64, &'static str)] = &[];

    /// `raw` has at most [`Self::WIDTH`] bits.
    fn from_raw(raw: u64) -> Self;
    fn into_raw(self) -> u64;
}

impl FieldValue for bool {
    const WIDTH: usize = 1;

    #[inline]
    fn from_raw(raw: u64) -> Self {
        raw != 0
    }

    #[inline]
    fn into_raw(self) -> u64 {
        self.into()
    }
}

macro_rules! integer_fields {
    ($($int:ty),*) => {$(
        impl FieldValue for $int {
            const WIDTH: usize = <$int>::BITS as usize;

            #[inline]
            fn from_raw(raw: u64) -> Self {
                raw as $int
            }

            #[inline]
            fn into_raw(self) -> u64 {
                self.into()
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

/// Reads a field that fills its type.
#[inline(always)]
pub(crate) fn get<T: FieldValue>(bytes: &[u8], offset: usize) -> T {
    get_narrow(bytes, offset, T::WIDTH)
}

#[inline(always)]
pub(crate) fn get_narrow<T: FieldValue>(bytes: &[u8], offset: usize, width: usize) -> T {
    T::from_raw(bits::read(bytes, offset, width))
}

/// Writes a field that fills its type.
#[inline(always)]
pub(crate) fn set<T: FieldValue>(bytes: &mut [u8], offset: usize, value: T) {
    bits::write(bytes, offset, T::WIDTH, value.into_raw());
}

/// Writes a field if the value fits it. Its `identifier` is for the error.
#[inline(always)]
pub(crate) fn set_narrow<'a, L: Layout, T: FieldValue>(
    layout: &'a mut L,
    identifier: &'static str,
    offset: usize,
    width: usize,
    value: T,
) -> Result<&'a mut L, FieldError> {
    let raw = value.into_raw();
    FieldError::check(Some(L::INFO.name), prm_name(identifier), width, raw)?;
    bits::write(layout.as_mut_bytes(), offset, width, raw);
    Ok(layout)
}

/// A name as the PRM spells it: `type` for `r#type`, and `2ERR_QP` for `_2ERR_QP`.
#[inline(always)]
pub(crate) const fn prm_name(identifier: &'static str) -> &'static str {
    match identifier.as_bytes() {
        [b'r', b'#', ..] => identifier.split_at(2).1,
        [b'_', ..] => identifier.split_at(1).1,
        _ => identifier,
    }
}
