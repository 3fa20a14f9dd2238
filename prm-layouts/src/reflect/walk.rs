//! Every value of a message, in order.

use alloc::string::String;
use core::fmt::Write;

use super::{LayoutInfo, Shape};
use crate::declare::bits;

/// The content of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A number of up to 64 bits.
    Number(u64),
    /// Anything else.
    Bytes(&'a [u8]),
}

impl Value<'_> {
    /// Whether no bit is set.
    pub fn is_zero(&self) -> bool {
        match self {
            Self::Number(number) => *number == 0,
            Self::Bytes(bytes) => bytes.iter().all(|&byte| byte == 0),
        }
    }

    /// The number, if this is one.
    pub fn number(&self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Bytes(_) => None,
        }
    }
}

/// One value met by [`LayoutInfo::walk`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry<'a> {
    /// The path from the outermost layout.
    pub path: &'a str,
    /// The distance in bits from the start of the message.
    pub offset: usize,
    /// What is there: a number, a byte string or a union.
    pub shape: Shape,
    /// The content.
    pub value: Value<'a>,
}

impl LayoutInfo {
    /// Visits every number and byte string of a message that starts with this layout.
    ///
    /// Members beyond the end of `bytes` are left out, and a trailing list runs to that end. A nested union
    /// is visited as its bytes, since only the reader knows which member is meant.
    pub fn walk(&self, bytes: &[u8], mut visit: impl FnMut(Entry<'_>)) {
        Walk { path: String::new(), visit: &mut visit }.members(self, 0, bytes);
    }
}

struct Walk<'v> {
    path: String,
    visit: &'v mut dyn FnMut(Entry<'_>),
}

impl Walk<'_> {
    /// `bytes` starts with the message and ends where this layout's room does.
    fn members(&mut self, layout: &LayoutInfo, offset: usize, bytes: &[u8]) {
        let parent = self.path.len();
        for field in layout.fields {
            if parent > 0 {
                self.path.push('.');
            }
            self.path.push_str(field.name);
            // Only the last member can be followed by a list.
            let end = field.offset + field.bits;
            let room = if end == layout.bits { bytes } else { up_to(bytes, offset + end) };
            self.value(field.shape, offset + field.offset, room);
            self.path.truncate(parent);
        }
    }

    fn elements(&mut self, element: Shape, count: usize, offset: usize, bytes: &[u8]) {
        let parent = self.path.len();
        for index in 0..count {
            // Writing to a string cannot fail.
            let _ = write!(self.path, "[{index}]");
            let start = offset + index * element.bits();
            self.value(element, start, up_to(bytes, start + element.bits()));
            self.path.truncate(parent);
        }
    }

    fn value(&mut self, shape: Shape, offset: usize, bytes: &[u8]) {
        let end = (offset + shape.bits()).div_ceil(8);
        let value = match shape {
            Shape::Layout(layout) if !layout.is_union => return self.members(layout, offset, bytes),
            Shape::Array { element, count } => return self.elements(*element, count, offset, bytes),
            Shape::List { element } => {
                let count = (bytes.len() * 8).saturating_sub(offset).checked_div(element.bits());
                return self.elements(*element, count.unwrap_or(0), offset, bytes);
            }
            _ if end > bytes.len() => return,
            Shape::Number { bits, .. } => Value::Number(bits::read(bytes, offset, bits)),
            Shape::Bytes { .. } | Shape::Layout(_) => Value::Bytes(&bytes[offset / 8..end]),
        };
        (self.visit)(Entry { path: &self.path, offset, shape, value });
    }
}

fn up_to(bytes: &[u8], bit: usize) -> &[u8] {
    &bytes[..bytes.len().min(bit.div_ceil(8))]
}
