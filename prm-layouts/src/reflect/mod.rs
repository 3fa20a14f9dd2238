//! Layouts as data: find one by name, walk it, get and set by path, print it.
//!
//! ```
//! use prm_layouts::reflect;
//!
//! let layout = reflect::find("init2rtr_qp_in").ok_or("no such layout")?;
//! let mut bytes = vec![0; layout.size()];
//! layout.set(&mut bytes, "qpc.primary_address_path.rlid", 5)?;
//! assert_eq!(layout.display(&bytes).to_string(), "qpc.primary_address_path.rlid = 5\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod path;
mod print;
mod walk;

pub use path::{PathError, Place};
pub use print::Printer;
pub use walk::{Entry, Value};

use crate::declare::field::{FieldValue, prm_name};

/// Layouts of the data path, which `mlx5_ifc.h` does not describe.
const DATA_PATH: &[&[&LayoutInfo]] = &[
    crate::wqe::LAYOUTS,
    crate::cqe::LAYOUTS,
    crate::umr::LAYOUTS,
    crate::signature::LAYOUTS,
    crate::pci::LAYOUTS,
];

/// Every layout: those of [`ifc`](crate::ifc), then those of the data path.
pub fn layouts() -> impl Iterator<Item = &'static LayoutInfo> + Clone {
    crate::ifc::SUBJECTS.iter().chain(DATA_PATH).flat_map(|subject| subject.iter().copied())
}

/// The layout with this name, as in `mlx5_ifc.h` but without `mlx5_ifc_` and `_bits`.
pub fn find(name: &str) -> Option<&'static LayoutInfo> {
    layouts().find(|layout| layout.name == name)
}

/// The name, size and members of a layout.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayoutInfo {
    /// The name, such as `qpc`.
    pub name: &'static str,
    /// The size in bits, without any trailing list.
    pub bits: usize,
    /// Whether the members are alternative readings of the same bytes.
    pub is_union: bool,
    /// Where the layout comes from, if not from Linux's `mlx5_ifc.h`.
    pub source: Option<&'static str>,
    /// The direct members. Reserved bits are not listed.
    pub fields: &'static [Field],
}

impl LayoutInfo {
    /// Runs at compile time, where a member outside its layout stops the build.
    pub(crate) const fn new(
        name: &'static str,
        bits: usize,
        is_union: bool,
        source: Option<&'static str>,
        fields: &'static [Field],
    ) -> Self {
        let mut rest = fields;
        while let [field, others @ ..] = rest {
            assert!(field.offset + field.bits <= bits, "a member ends beyond its layout");
            let is_number = matches!(field.shape, Shape::Number { .. });
            assert!(is_number || field.offset % 8 == 0, "a view must start on a byte");
            rest = others;
        }
        Self { name, bits, is_union, source, fields }
    }

    /// The size in bytes, without any trailing list.
    pub const fn size(&self) -> usize {
        self.bits.div_ceil(8)
    }

    /// The direct member with this name.
    pub fn field(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

/// A direct member of a layout.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The name, such as `remote_qpn`.
    pub name: &'static str,
    /// The distance in bits from the start of the layout.
    pub offset: usize,
    /// The width in bits; 0 for a trailing list.
    pub bits: usize,
    /// What the member holds.
    pub shape: Shape,
    /// Where the member comes from, if Linux's `mlx5_ifc.h` has the layout but leaves these bits reserved.
    pub source: Option<&'static str>,
}

impl Field {
    pub(crate) const fn new(
        name: &'static str,
        offset: usize,
        shape: Shape,
        source: Option<&'static str>,
    ) -> Self {
        Self { name: prm_name(name), offset, bits: shape.bits(), shape, source }
    }
}

/// What a member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// An unsigned number of up to 64 bits.
    Number {
        /// The width.
        bits: usize,
        /// The values that have a name.
        names: &'static [(u64, &'static str)],
    },
    /// A byte string.
    Bytes {
        /// The length in bytes.
        len: usize,
    },
    /// A nested layout.
    Layout(&'static LayoutInfo),
    /// A fixed number of elements.
    Array {
        /// What each element holds.
        element: &'static Shape,
        /// How many there are.
        count: usize,
    },
    /// As many elements as the message has room for.
    List {
        /// What each element holds.
        element: &'static Shape,
    },
}

impl Shape {
    pub(crate) const fn number<T: FieldValue>(bits: usize) -> Self {
        assert!(bits <= T::WIDTH, "a field is wider than its type");
        Self::Number { bits, names: T::NAMES }
    }

    /// The width in bits; 0 for a list.
    pub const fn bits(&self) -> usize {
        match *self {
            Self::Number { bits, .. } => bits,
            Self::Bytes { len } => len * 8,
            Self::Layout(layout) => layout.bits,
            Self::Array { element, count } => element.bits() * count,
            Self::List { .. } => 0,
        }
    }

    /// The name of `value`, if this is an enumeration that knows it.
    pub fn name_of(&self, value: u64) -> Option<&'static str> {
        match self {
            Self::Number { names, .. } => name_of(names, value),
            _ => None,
        }
    }
}

pub(crate) fn name_of(names: &[(u64, &'static str)], value: u64) -> Option<&'static str> {
    names.iter().find(|(known, _)| *known == value).map(|(_, name)| *name)
}
