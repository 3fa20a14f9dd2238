//! `mlx5_ifc.h`, in which each `u8` stands for one bit, so that the compiler's offsets are bit offsets.

use std::collections::BTreeSet;

use prm_layouts::reflect::{self, LayoutInfo, Shape};
use prm_layouts::values::Opcode;

use crate::dwarf::{self, Record, Type};
use crate::{Checked, compile};

/// Linux 7.3's, where `.ci/run references` puts them.
pub(crate) const HEADERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/linux/include/linux/mlx5");

const PROBE: &str = r#"
typedef unsigned char u8;
#define BIT(n) (1UL << (n))
#define BIT_ULL(n) (1ULL << (n))
#define DECLARE_FLEX_ARRAY(type, name) type name[0]
#include "mlx5/mlx5_ifc.h"
int main(void) { return 0; }
"#;

#[derive(Default)]
struct Comparison {
    layouts: BTreeSet<&'static str>,
    members: usize,
    /// What the header has gained since the layouts were generated.
    added: Vec<String>,
    different: Vec<String>,
}

pub(crate) fn layouts_match() -> Checked {
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(HEADERS, folder.path().join("mlx5"))?;
    let header = dwarf::read(&compile(folder.path(), PROBE)?)?;

    let mut comparison = Comparison::default();
    for record in &header.records {
        let name = layout_name(record).ok_or("a record has no tag")?;
        match reflect::find(name) {
            Some(layout) => comparison.layout(layout, record),
            None => comparison.added.push(name.into()),
        }
    }
    let Comparison { layouts, members, added, mut different } = comparison;
    let unseen =
        reflect::layouts().filter(|layout| layout.source.is_none() && !layouts.contains(layout.name));
    let unseen = unseen.filter(|layout| !is_data_path(layout));
    different
        .extend(unseen.map(|layout| format!("{} is not in the header and names no source", layout.name)));

    let value_of = |opcode: &Opcode| {
        ["OP", "OPCODE"].iter().find_map(|word| header.enumerators.get(&format!("MLX5_CMD_{word}_{opcode}")))
    };
    let opcodes: Vec<_> =
        Opcode::KNOWN.iter().filter_map(|opcode| Some((opcode, *value_of(opcode)?))).collect();
    let wrong = opcodes.iter().filter(|(opcode, value)| u64::from(opcode.0) != *value);
    different.extend(wrong.map(|(opcode, value)| format!("{opcode} is {value:#x} in the header")));

    added.iter().for_each(|name| println!("the header adds {name}: run `cargo xtask layouts`"));
    println!("compared {} layouts, {members} members and {} opcodes", layouts.len(), opcodes.len());
    assert!(opcodes.len() + 1 >= Opcode::KNOWN.len(), "only the overlay's opcode may be missing");
    if different.is_empty() { Ok(()) } else { Err(different.join("\n").into()) }
}

/// These are declared after all that the header describes.
fn is_data_path(layout: &LayoutInfo) -> bool {
    let mut rest = reflect::layouts().skip_while(|layout| layout.name != "wqe_ctrl_seg");
    rest.any(|other| other.name == layout.name)
}

fn layout_name(record: &Record) -> Option<&str> {
    let tag = record.tag.as_deref()?;
    let name = tag.strip_prefix("mlx5_ifc_").unwrap_or(tag);
    Some(name.strip_suffix("_bits").unwrap_or(name))
}

/// `reserved_at_40` or `reserved_0`, but not `reserved_lkey`.
fn is_reserved(name: &str) -> bool {
    let place = name.strip_prefix("reserved").map(|rest| rest.trim_start_matches("_at"));
    place.is_some_and(|place| place.chars().all(|c| c == '_' || c.is_ascii_hexdigit()))
}

impl Comparison {
    fn layout(&mut self, ours: &'static LayoutInfo, theirs: &Record) {
        let name = ours.name;
        if !self.layouts.insert(name) {
            return;
        }
        if (ours.bits, ours.is_union) != (theirs.size, theirs.is_union) {
            self.different.push(format!("{name} has {} bits here and {} there", ours.bits, theirs.size));
        }
        for member in theirs.members.iter().filter(|member| !is_reserved(&member.name)) {
            let path = format!("{name}.{}", member.name);
            let Some(field) = ours.field(&member.name) else {
                self.added.push(path);
                continue;
            };
            self.members += 1;
            if field.offset != member.offset || !self.agree(field.shape, &member.of) {
                let (offset, bits) = (member.offset, member.of.size());
                self.different.push(format!(
                    "{path} has {} bits at {:#x} here, and {bits} at {offset:#x} or another shape there",
                    field.bits, field.offset
                ));
            }
        }
        for field in ours.fields.iter().filter(|field| field.source.is_none()) {
            if theirs.members.iter().all(|member| member.name != field.name) {
                self.different
                    .push(format!("{name}.{} is not in the header and names no source", field.name));
            }
        }
    }

    fn agree(&mut self, ours: Shape, theirs: &Type) -> bool {
        let same_parts = match (ours, theirs) {
            (Shape::Layout(layout), Type::Record(record)) => {
                self.layout(layout, record);
                layout_name(record).is_none_or(|name| name == layout.name)
            }
            // A mask that is neither a number nor whole bytes has a layout of its own.
            (Shape::Layout(layout), Type::Array { element, .. }) => {
                self.layouts.insert(layout.name);
                matches!(**element, Type::Char) && layout.bits % 8 != 0
            }
            (Shape::Number { .. } | Shape::Bytes { .. }, Type::Array { element, .. })
                if matches!(**element, Type::Char) =>
            {
                true
            }
            (Shape::Bytes { .. }, Type::Array { element, .. }) => element.size() == 8,
            // The header gives no size for the entries of `u8 name[]`.
            (Shape::List { .. }, Type::Array { element, count: 0 }) if matches!(**element, Type::Char) => {
                true
            }
            (
                Shape::Array { element: ours, .. } | Shape::List { element: ours },
                Type::Array { element, .. },
            ) => self.agree(*ours, element),
            _ => false,
        };
        same_parts && ours.bits() == theirs.size()
    }
}
