//! The facts that the generator takes from its inputs: names, offsets and widths, all in bits.

use anyhow::{Context, Result};

#[derive(Debug, Default)]
pub(super) struct Model {
    pub(super) layouts: Vec<Layout>,
    pub(super) opcodes: Vec<Opcode>,
}

impl Model {
    pub(super) fn layout(&self, name: &str) -> Result<&Layout> {
        self.layouts.iter().find(|layout| layout.name == name).with_context(|| format!("no layout {name}"))
    }

    /// A member's type that nests the layout `name`.
    pub(super) fn nested(&self, name: &str) -> Result<Element> {
        Ok(Element::Layout { name: name.into(), bits: self.layout(name)?.bits })
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) name: String,
    pub(super) bits: usize,
    pub(super) is_union: bool,
    pub(super) source: Option<String>,
    pub(super) members: Vec<Member>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) offset: usize,
    pub(super) element: Element,
    pub(super) count: Count,
    pub(super) source: Option<String>,
    /// The newtype or enumeration that a number is read as.
    pub(super) rust_type: Option<String>,
}

impl Member {
    pub(super) fn new(name: &str, offset: usize, element: Element, count: Count) -> Self {
        Self { name: name.into(), offset, element, count, source: None, rust_type: None }
    }

    pub(super) fn bits(&self) -> usize {
        let each = match self.element {
            Element::Bits(bits) | Element::Layout { bits, .. } => bits,
        };
        match self.count {
            Count::One => each,
            Count::Array(count) => each * count,
            Count::List => 0,
        }
    }

    pub(super) fn end(&self) -> usize {
        self.offset + self.bits()
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Element {
    Bits(usize),
    Layout { name: String, bits: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Count {
    One,
    Array(usize),
    List,
}

#[derive(Debug)]
pub(super) struct Opcode {
    pub(super) name: String,
    pub(super) value: usize,
    pub(super) source: Option<String>,
}

/// Reads a decimal or `0x` number.
pub(super) fn number(text: &str) -> Option<usize> {
    match text.strip_prefix("0x") {
        Some(digits) => usize::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
