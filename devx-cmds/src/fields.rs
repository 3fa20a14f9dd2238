//! Any layout as a list of named values, with the set bits that it does not name.

use std::fmt;
use std::ops::Range;

use prm_layouts::reflect::{self, LayoutInfo};

use crate::text::UnknownName;

const WORD_BITS: usize = u32::BITS as usize;

/// The content of a field.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A number of up to 64 bits.
    Number(u64),
    /// Anything wider.
    Bytes(Vec<u8>),
}

/// One value in a message.
///
/// It displays as its value alone, and serializes as a number if it has up to 32 bits and else as a
/// `"0x..."` string.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The path from the outermost layout, such as `qpc.primary_address_path.rlid`.
    pub path: String,
    /// The distance in bits from the start of the message.
    pub offset: usize,
    /// The width.
    pub bits: usize,
    /// The content.
    pub value: Value,
    /// The name of the value, if the field is an enumeration that knows it.
    pub value_name: Option<&'static str>,
}

impl Field {
    /// The value, if it has at most 64 bits.
    pub fn number(&self) -> Option<u64> {
        self.reflected().number()
    }

    /// Whether no bit is set.
    pub fn is_zero(&self) -> bool {
        self.reflected().is_zero()
    }

    /// The bytes of the message that the field touches.
    pub fn byte_range(&self) -> Range<usize> {
        self.offset / 8..(self.offset + self.bits).div_ceil(8)
    }

    /// Whether these are set bits that the layout does not name. Their path is `unnamed_at_` and the offset
    /// of their 32-bit word, and their value is that word without its named bits.
    pub fn is_unnamed(&self) -> bool {
        self.path.rsplit('.').next().is_some_and(|name| name.starts_with("unnamed_at_"))
    }

    /// The same field of a layout that is the member `name`, at bit `offset`, of a larger one.
    pub(crate) fn within(self, name: &str, offset: usize) -> Self {
        Self { path: format!("{name}.{}", self.path), offset: self.offset + offset, ..self }
    }

    fn reflected(&self) -> reflect::Value<'_> {
        match &self.value {
            Value::Number(number) => reflect::Value::Number(*number),
            Value::Bytes(bytes) => reflect::Value::Bytes(bytes),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.number(), self.value_name) {
            (Some(number), Some(name)) => write!(f, "{number} ({name})"),
            (Some(number), None) if self.is_unnamed() => write!(f, "{number:#010x}"),
            (Some(number @ 256..), None) if self.bits <= WORD_BITS => write!(f, "{number} ({number:#x})"),
            _ if self.is_zero() => f.write_str("0"),
            _ => self.reflected().fmt(f),
        }
    }
}

impl serde::Serialize for Field {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Number(number) if self.bits <= WORD_BITS => serializer.serialize_u64(*number),
            Value::Number(number) => serializer.collect_str(&format_args!("{number:#x}")),
            Value::Bytes(bytes) => serializer.collect_str(&format_args!("0x{}", ::hex::encode(bytes))),
        }
    }
}

/// Every field of a message that starts with `layout`, followed by the set bits that no field names.
///
/// Fields beyond the end of `bytes` are left out, and a trailing list runs to that end.
#[doc(alias("DEVX_GET", "MLX5_GET"))]
pub fn read(layout: &LayoutInfo, bytes: &[u8]) -> Vec<Field> {
    let mut fields = Vec::new();
    let mut unnamed = bytes.to_vec();
    layout.walk(bytes, |entry| {
        let bits = entry.shape.bits();
        for bit in entry.offset..entry.offset + bits {
            unnamed[bit / 8] &= !(0x80 >> (bit % 8));
        }
        let (value, value_name) = match entry.value {
            reflect::Value::Number(number) => (Value::Number(number), entry.shape.name_of(number)),
            reflect::Value::Bytes(bytes) => (Value::Bytes(bytes.to_vec()), None),
        };
        fields.push(Field { path: entry.path.into(), offset: entry.offset, bits, value, value_name });
    });
    unnamed.resize(unnamed.len().next_multiple_of(WORD_BITS / 8), 0);
    let words = unnamed.as_chunks().0.iter().map(|word| u32::from_be_bytes(*word));
    let set = words.zip((0..).step_by(WORD_BITS)).filter(|(word, _)| *word != 0);
    fields.extend(set.map(|(word, offset)| Field {
        path: format!("unnamed_at_{offset:#x}"),
        offset,
        bits: WORD_BITS,
        value: Value::Number(word.into()),
        value_name: None,
    }));
    fields
}

/// The layout with this name, in either case and with or without `mlx5_ifc_` and `_bits`.
///
/// # Errors
/// No layout has that name. The error suggests the closest ones.
pub fn find_layout(name: &str) -> Result<&'static LayoutInfo, UnknownName> {
    let lower = name.to_ascii_lowercase();
    let bare = lower.strip_prefix("mlx5_ifc_").unwrap_or(&lower);
    reflect::layouts()
        .find(|layout| {
            [Some(bare), bare.strip_suffix("_bits")].contains(&Some(&layout.name.to_ascii_lowercase()))
        })
        .ok_or_else(|| UnknownName::new("layout", name, reflect::layouts().map(|layout| layout.name)))
}

/// The error for a field path that `layout` lacks, with the closest paths that it has. `owner` is what the message
/// calls the layout.
pub fn unknown_path(layout: &LayoutInfo, owner: &str, path: &str) -> UnknownName {
    let known = read(layout, &vec![0; layout.size()]).into_iter().map(|field| field.path);
    UnknownName::new(format!("field of {owner}"), path, known)
}
