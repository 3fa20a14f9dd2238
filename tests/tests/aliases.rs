//! Checks that each C name in the table of `docs/verbs.md` is a `doc(alias)` in `mlx5dv`.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The parts of `text` that stand between two of `quote`.
fn quoted(text: &str, quote: char) -> impl Iterator<Item = String> {
    text.split(quote).skip(1).step_by(2).map(String::from)
}

fn names_in_the_first_column() -> Vec<String> {
    let page = fs::read_to_string(workspace().join("docs/verbs.md")).unwrap();
    let cells = page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| quoted(cell, '`')).collect()
}

fn aliases() -> BTreeSet<String> {
    let entries = walkdir::WalkDir::new(workspace().join("mlx5dv/src")).into_iter().map(Result::unwrap);
    let mut aliases = BTreeSet::new();
    for file in entries.filter(|entry| entry.path().extension().is_some_and(|it| it == "rs")) {
        let source = fs::read_to_string(file.path()).unwrap();
        let attributes = source.split("#[doc(").skip(1).filter_map(|rest| rest.split(']').next());
        aliases.extend(attributes.flat_map(|attribute| quoted(attribute, '"')));
    }
    aliases
}

#[test]
fn every_c_name_of_the_manual_is_an_alias() {
    let (names, aliases) = (names_in_the_first_column(), aliases());
    assert!(names.iter().any(|name| name == "ibv_post_send"), "the table of docs/verbs.md was not found");
    let missing = Vec::from_iter(names.iter().filter(|&name| !aliases.contains(name)));
    assert!(missing.is_empty(), "docs/verbs.md has these, and no item has them as a doc(alias): {missing:?}");
}
