//! Compares our commands with another program's for the same object, field by field.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use prm_layouts::reflect::{self, Value};
use prm_layouts::values::Opcode;

use crate::record::Recorded;

/// Why a field may differ. The comparison fails for an entry that it has no use for.
#[derive(Clone, Copy, Debug)]
pub enum Why {
    /// Each side names an object or an address of its own, so both set it.
    Own,
    OnlyTheirs(&'static str),
    OnlyOurs(&'static str),
    /// Both set it, to different values.
    Choice(&'static str),
}

/// The commands, the fields, and the reason. Each list is separated by spaces; `*` is every command.
pub type Difference = (&'static str, &'static str, Why);

fn fields(command: &Recorded) -> BTreeMap<String, String> {
    let name = command.opcode.to_string().to_lowercase().replace("flow_table_entry", "fte");
    let layout = reflect::find(&format!("{name}_in")).unwrap();
    let mut fields = BTreeMap::new();
    layout.walk(&command.input, |entry| {
        if !entry.value.is_zero() {
            let value = match entry.value {
                Value::Number(number) => format!("{number:#x}"),
                Value::Bytes(bytes) => hex::encode(bytes),
            };
            // The entries of a list count as one field.
            let path = entry.path.split('[').next().unwrap();
            *fields.entry(path.to_owned()).or_default() += value.as_str();
        }
    });
    fields
}

/// Compares the first command of each of `opcodes` on both sides, field by field.
pub fn compare(opcodes: &[Opcode], theirs: &[Recorded], ours: &[Recorded], expected: &[Difference]) {
    let names = |list: &'static str| list.split_whitespace();
    // These are 0 whenever a ring happens to lie in one page of 4 KiB, from its start.
    let by_chance =
        |path: &&str| path.ends_with("page_size") || path.ends_with("pg_sz") || path.ends_with("page_offset");
    let listed = |&(commands, paths, _): &Difference| {
        names(paths).filter(move |path| !by_chance(path)).map(move |path| (commands, path))
    };
    let mut unused: BTreeSet<_> = expected.iter().flat_map(listed).collect();
    let mut report = String::new();
    for &opcode in opcodes {
        let side = |commands: &[Recorded]| {
            fields(
                commands
                    .iter()
                    .find(|command| command.opcode == opcode)
                    .unwrap_or_else(|| panic!("no {opcode}")),
            )
        };
        let (theirs, ours) = (side(theirs), side(ours));
        for path in theirs.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let values = (theirs.get(path), ours.get(path));
            let fits = |&&(commands, paths, why): &&Difference| {
                names(commands).any(|name| name == "*" || Opcode::from_name(name) == Some(opcode))
                    && names(paths).any(|name| name == path)
                    && match (why, values) {
                        (Why::Own, (Some(_), Some(_))) => true,
                        (Why::OnlyTheirs(reason), (Some(_), None))
                        | (Why::OnlyOurs(reason), (None, Some(_))) => {
                            println!("{opcode} {path}: {reason}");
                            true
                        }
                        (Why::Choice(reason), (Some(theirs), Some(ours))) if theirs != ours => {
                            println!("{opcode} {path}: {reason}");
                            true
                        }
                        _ => false,
                    }
            };
            match expected.iter().find(fits) {
                Some((commands, ..)) => unused.retain(|entry| *entry != (*commands, path.as_str())),
                None if values.0 == values.1 => {}
                None => writeln!(report, "{opcode} {path}: they have {:?}, we have {:?}", values.0, values.1)
                    .unwrap(),
            }
        }
    }
    assert!(report.is_empty() && unused.is_empty(), "\n{report}listed but not seen: {unused:?}");
}
