//! Holds the imports of `mlx5dv` to the layers that `docs/architecture.md` lists.

#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The modules of each row of the manual's table, lowest first.
fn layers() -> Vec<Vec<String>> {
    let page = fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with("Inside `mlx5dv`")).unwrap();
    let rows = section.lines().skip_while(|line| !line.starts_with("|--")).skip(1);
    let modules =
        |row: &str| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(String::from).collect();
    rows.take_while(|line| line.starts_with('|')).map(modules).collect()
}

/// Each source file by its path below `src`, but the crate's root.
fn sources() -> Vec<(PathBuf, String)> {
    let root = workspace().join("mlx5dv/src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let read =
        |file: PathBuf| (file.strip_prefix(&root).unwrap().to_owned(), fs::read_to_string(&file).unwrap());
    files.filter(|file| file.is_file() && *file != root.join("lib.rs")).map(read).collect()
}

fn module_of(file: &Path) -> String {
    Path::new(file.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap().into()
}

/// The names in the crate's root that `tokens` reach, in a module that lies `depth` below the root.
fn reached(tokens: TokenStream, depth: usize) -> Vec<String> {
    let tokens = Vec::from_iter(tokens);
    let word = |at: usize| tokens.get(at).map(ToString::to_string).unwrap_or_default();
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let is_module = at >= 2 && word(at - 2) == "mod";
            names.extend(reached(group.stream(), depth + usize::from(is_module)));
            continue;
        }
        // A segment of a path is three tokens with its two colons.
        let starts_path = |at: usize, name: &str| word(at) == name && word(at + 1) == ":";
        let segments = match () {
            () if starts_path(at, "crate") => 1,
            () if (0..depth).all(|nth| starts_path(at + 3 * nth, "super")) => depth,
            () => continue,
        };
        match &tokens[at + 3 * segments] {
            TokenTree::Group(list) => {
                let items = Vec::from_iter(list.stream());
                let items = items.split(|token| token.to_string() == ",");
                names.extend(items.filter_map(|item| item.first()).map(ToString::to_string));
            }
            name => names.push(name.to_string()),
        }
    }
    names
}

/// What `file` names that is not a module of a lower layer, or its own.
fn upward(layers: &[Vec<String>], file: &Path, text: &str) -> Vec<String> {
    let layer = |module: &String| layers.iter().position(|layer| layer.contains(module));
    let own = module_of(file);
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let is_allowed = |name: &String| *name == own || layer(name).is_some_and(|it| Some(it) < layer(&own));
    reached(text.parse().unwrap(), depth).into_iter().filter(|name| !is_allowed(name)).collect()
}

#[test]
fn the_manual_lists_every_module_once() {
    let present: BTreeSet<String> = sources().iter().map(|(file, _)| module_of(file)).collect();
    let mut listed = layers().concat();
    listed.sort();
    assert_eq!(listed, Vec::from_iter(present));
}

#[test]
fn imports_run_one_way() {
    let layers = layers();
    let faults = sources().into_iter().flat_map(|(file, text)| {
        upward(&layers, &file, &text)
            .into_iter()
            .map(move |name| format!("{}: crate::{name}", file.display()))
    });
    assert_eq!(Vec::from_iter(faults), [""; 0], "these name a higher layer, a sibling or the crate's root");
}

#[test]
fn every_way_up_is_seen() {
    let found = |file: &str, code: &str| upward(&layers(), Path::new(file), code);
    assert_eq!(found("memory/pool.rs", "use crate::{error::Error, raw::Qp, Device};"), ["raw", "Device"]);
    assert_eq!(found("memory/pool.rs", "fn f() { m!(crate::queue::g()) }"), ["queue"]);
    assert_eq!(found("memory/pool.rs", "use super::super::raw::Qp; use super::Mr;"), ["raw"]);
    assert_eq!(found("memory/mod.rs", "use super::raw::Qp; mod tests { use super::Mr; }"), ["raw"]);
    assert_eq!(found("events/mod.rs", "use crate::memic::Word;"), ["memic"]);
    assert_eq!(found("error/mod.rs", "/// [`crate::Device`]\npub(crate) fn f() {}"), [""; 0]);
}

#[test]
fn only_the_back_end_knows_the_emulator() {
    // The device's module opens one, and has the public calls that name its types.
    let may_know = |file: &Path| {
        file.starts_with("backend") || ["device/mod.rs", "device/emulator.rs"].map(Path::new).contains(&file)
    };
    let knows = |text: &str| {
        let mut code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let signs = ["devx_emulator", "feature = \"emulator\"", "is_emulated", "::Emulated"];
        code.any(|line| signs.iter().any(|sign| line.contains(sign)))
    };
    let files = sources().into_iter().filter(|(file, text)| !may_know(file) && knows(text));
    assert_eq!(Vec::from_iter(files.map(|(file, _)| file)), Vec::<PathBuf>::new());
}
