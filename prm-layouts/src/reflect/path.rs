//! Members by path, such as `qpc.primary_address_path.rlid` or `pas[3]`.

use alloc::string::String;
use core::ops::Range;

use super::{LayoutInfo, Shape, Value};
use crate::FieldError;
use crate::declare::bits;

/// Why a path could not be read or written. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    /// A step names nothing in its layout.
    #[error("{} has no field {name:?}", layout.name)]
    NoSuchField {
        /// The layout that was searched.
        layout: &'static LayoutInfo,
        /// The name that it lacks.
        name: String,
    },
    /// The path goes on after a member that is not a layout.
    #[error("{field} has no fields of its own{}", if *is_array { "; choose an element first, as in [0]" } else { "" })]
    NotALayout {
        /// The last member reached.
        field: &'static str,
        /// Whether that member has elements.
        is_array: bool,
    },
    /// An index follows a member that has no elements.
    #[error("{field} is not an array")]
    NotAnArray {
        /// The member.
        field: &'static str,
    },
    /// An index is not a decimal number in brackets.
    #[error("{text:?} is not an index of {field}; write a decimal number in brackets, as in {field}[0]")]
    BadIndex {
        /// The array.
        field: &'static str,
        /// What followed its name.
        text: String,
    },
    /// An index is beyond its array.
    #[error("{field} has room for {count} elements, so it has no element {index}")]
    IndexOutOfRange {
        /// The array.
        field: &'static str,
        /// The index asked for.
        index: usize,
        /// The array's length.
        count: usize,
    },
    /// The buffer ends before the member does.
    #[error("{field} ends at byte {needed}, but there are only {available} bytes")]
    Truncated {
        /// The member.
        field: &'static str,
        /// The length that would hold it.
        needed: usize,
        /// The buffer's length.
        available: usize,
    },
    /// A number was given for a member that holds bytes.
    #[error("{field} holds {len} bytes, not a number")]
    NotANumber {
        /// The member.
        field: &'static str,
        /// Its length in bytes.
        len: usize,
    },
    /// Bytes were given for a number, or too many or too few.
    #[error("{field} has {bits} bits, so it cannot be set from {given} bytes")]
    WrongLength {
        /// The member.
        field: &'static str,
        /// Its width.
        bits: usize,
        /// How many bytes were given.
        given: usize,
    },
    /// A number does not fit.
    #[error(transparent)]
    TooWide(#[from] FieldError),
}

/// Where a path leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The layout whose direct member this is.
    pub layout: &'static str,
    /// That member's name.
    pub field: &'static str,
    /// The distance in bits from the start of the outermost layout.
    pub offset: usize,
    /// What is there.
    pub shape: Shape,
}

/// A mailbox holds at most 65,535 bytes, so no list has more entries.
const MAX_LIST_LEN: usize = u16::MAX as usize;

impl Place {
    /// The length in bytes of a buffer that just holds the member.
    pub const fn end(&self) -> usize {
        (self.offset + self.shape.bits()).div_ceil(8)
    }

    /// Reads the member. Anything but a number is given as its bytes.
    pub fn get<'a>(&self, bytes: &'a [u8]) -> Result<Value<'a>, PathError> {
        let range = self.range_in(bytes)?;
        Ok(match self.shape {
            Shape::Number { bits, .. } => Value::Number(bits::read(bytes, self.offset, bits)),
            Shape::List { .. } => Value::Bytes(&bytes[range.start..]),
            _ => Value::Bytes(&bytes[range]),
        })
    }

    /// Writes a number.
    pub fn set(&self, bytes: &mut [u8], value: u64) -> Result<(), PathError> {
        let len = self.range_in(bytes)?.len();
        let Shape::Number { bits, .. } = self.shape else {
            return Err(PathError::NotANumber { field: self.field, len });
        };
        FieldError::check(Some(self.layout), self.field, bits, value)?;
        bits::write(bytes, self.offset, bits, value);
        Ok(())
    }

    /// Writes a member of whole bytes from exactly as many.
    pub fn set_bytes(&self, bytes: &mut [u8], value: &[u8]) -> Result<(), PathError> {
        let range = self.range_in(bytes)?;
        if value.len() != range.len() || range.len() * 8 != self.shape.bits() {
            return Err(PathError::WrongLength {
                field: self.field,
                bits: self.shape.bits(),
                given: value.len(),
            });
        }
        bytes[range].copy_from_slice(value);
        Ok(())
    }

    fn range_in(&self, bytes: &[u8]) -> Result<Range<usize>, PathError> {
        if self.end() > bytes.len() {
            return Err(PathError::Truncated {
                field: self.field,
                needed: self.end(),
                available: bytes.len(),
            });
        }
        Ok(self.offset / 8..self.end())
    }

    /// Follows one step of a path: a member's name and any indexes.
    fn step(self, step: &str) -> Result<Self, PathError> {
        let Shape::Layout(layout) = self.shape else {
            let is_array = matches!(self.shape, Shape::Array { .. } | Shape::List { .. });
            return Err(PathError::NotALayout { field: self.field, is_array });
        };
        let (name, mut indexes) = step.split_at(step.find('[').unwrap_or(step.len()));
        let field = layout.field(name).ok_or_else(|| PathError::NoSuchField { layout, name: name.into() })?;
        let offset = self.offset + field.offset;
        let mut place = Self { layout: layout.name, field: field.name, offset, shape: field.shape };
        while !indexes.is_empty() {
            let parsed = indexes.strip_prefix('[').and_then(|text| text.split_once(']'));
            let (index, rest) = parsed
                .and_then(|(index, rest)| Some((index.parse().ok()?, rest)))
                .ok_or_else(|| PathError::BadIndex { field: field.name, text: indexes.into() })?;
            place = place.element(index)?;
            indexes = rest;
        }
        Ok(place)
    }

    fn element(self, index: usize) -> Result<Self, PathError> {
        let (shape, count) = match self.shape {
            Shape::Array { element, count } => (*element, count),
            Shape::List { element } => (*element, MAX_LIST_LEN),
            Shape::Bytes { len } => (Shape::number::<u8>(8), len),
            _ => return Err(PathError::NotAnArray { field: self.field }),
        };
        if index >= count {
            return Err(PathError::IndexOutOfRange { field: self.field, index, count });
        }
        Ok(Self { offset: self.offset + index * shape.bits(), shape, ..self })
    }
}

impl LayoutInfo {
    /// Finds the member at `path`: names joined by dots, with `[index]` after an array or list.
    pub fn resolve(&'static self, path: &str) -> Result<Place, PathError> {
        let root = Place { layout: self.name, field: self.name, offset: 0, shape: Shape::Layout(self) };
        path.split('.').try_fold(root, Place::step)
    }

    /// Reads the member at `path` from a message that starts with this layout.
    pub fn get<'a>(&'static self, bytes: &'a [u8], path: &str) -> Result<Value<'a>, PathError> {
        self.resolve(path)?.get(bytes)
    }

    /// Writes a number at `path` in a message that starts with this layout.
    pub fn set(&'static self, bytes: &mut [u8], path: &str, value: u64) -> Result<(), PathError> {
        self.resolve(path)?.set(bytes, value)
    }
}
