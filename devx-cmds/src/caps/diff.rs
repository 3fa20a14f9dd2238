//! What differs between two sets of capabilities.

use std::collections::BTreeMap;

use super::{Absent, Capabilities, Mode, Page};
use crate::fields::{Field, Value};

/// One way in which two sets of capabilities differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Difference {
    /// A field has two values.
    Field {
        /// The page of the field.
        page: Page,
        /// The field in the first set.
        first: Field,
        /// The field in the second.
        second: Field,
    },
    /// Only one of the sets has a page.
    Page {
        /// The page.
        page: Page,
        /// Whether it is the first set that has it.
        in_first: bool,
        /// Why the other does not.
        why: Absent,
    },
}

impl Difference {
    /// The page that the difference is in.
    pub fn page(&self) -> Page {
        let (Self::Field { page, .. } | Self::Page { page, .. }) = self;
        *page
    }
}

impl Capabilities {
    /// Every difference from `other`, in bits that no layout names too.
    pub fn diff(&self, other: &Self, mode: Mode) -> Vec<Difference> {
        let is_same =
            |page| matches!((self.bytes(page, mode), other.bytes(page, mode)), (Ok(a), Ok(b)) if a == b);
        let compare = |page| match (self.fields(page, mode), other.fields(page, mode)) {
            (Ok(first), Ok(second)) => compare_fields(page, first, second),
            (Ok(_), Err(why)) => vec![Difference::Page { page, in_first: true, why }],
            (Err(why), Ok(_)) => vec![Difference::Page { page, in_first: false, why }],
            (Err(_), Err(_)) => Vec::new(),
        };
        Page::ALL.iter().copied().filter(|&page| !is_same(page)).flat_map(compare).collect()
    }
}

fn compare_fields(page: Page, first: Vec<Field>, second: Vec<Field>) -> Vec<Difference> {
    let mut pairs: BTreeMap<(usize, String), [Field; 2]> = BTreeMap::new();
    for (side, fields) in [first, second].into_iter().enumerate() {
        for field in fields {
            // Unnamed bits are listed only where they are set.
            let clear = || Field { value: Value::Number(0), ..field.clone() };
            let pair = pairs.entry((field.offset, field.path.clone())).or_insert_with(|| [clear(), clear()]);
            pair[side] = field;
        }
    }
    let differing = pairs.into_values().filter(|[first, second]| first.value != second.value);
    differing.map(|[first, second]| Difference::Field { page, first, second }).collect()
}
