//! `cargo xtask api`: the listing of what the libraries promise, so that no change to it goes unnoticed.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::process::output_of;
use crate::workspace;

const LIBRARIES: [&str; 4] = ["prm-layouts", "devx-cmds", "devx-emulator", "mlx5dv"];
/// The declarations in `prm-layouts/src/ifc` are a listing already, and a test holds them to Linux's header.
const LISTED_ELSEWHERE: &str = "prm_layouts::ifc::";
/// Auto traits that are not worth a line for each type.
const UNLISTED_TRAITS: [&str; 4] =
    ["::Freeze for ", "Unpin for ", "::UnwindSafe for ", "::RefUnwindSafe for "];

/// It builds with all features, and so needs rdma-core's headers and libclang 14.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Fail if the listing is out of date, and leave it as it is
    #[arg(long)]
    check: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let target = workspace().join("target/api");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .current_dir(workspace())
        .args(["doc", "--no-deps", "--all-features", "--locked", "--target-dir"])
        .arg(&target);
    // Rustdoc's JSON is not stable yet.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json");
    output_of(cargo.args(LIBRARIES.map(|name| format!("--package={name}"))).stderr(Stdio::inherit()))?;

    let mut changes = Vec::new();
    for name in LIBRARIES {
        let json = target.join(format!("doc/{}.json", name.replace('-', "_")));
        let api =
            public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().context(name)?;
        let lines: Vec<String> =
            api.items().map(ToString::to_string).filter(|line| is_listed(line)).collect();
        let file = workspace().join(format!("api/{name}.txt"));
        if arguments.check {
            let recorded = fs::read_to_string(&file).with_context(|| file.display().to_string())?;
            changes.extend(differences(&recorded, &lines));
        } else {
            fs::write(&file, lines.join("\n") + "\n").with_context(|| file.display().to_string())?;
        }
    }
    ensure!(
        changes.is_empty(),
        "the public API has changed:\n{}\nA line that is gone may break users. Record the rest with `cargo xtask api`.",
        changes.join("\n")
    );
    Ok(())
}

fn differences(recorded: &str, lines: &[String]) -> Vec<String> {
    let (old, new): (BTreeSet<&str>, _) =
        (recorded.lines().collect(), lines.iter().map(String::as_str).collect());
    let gone = old.difference(&new).map(|line| format!("- {line}"));
    gone.chain(new.difference(&old).map(|line| format!("+ {line}"))).collect()
}

fn is_listed(line: &str) -> bool {
    let subject = line.rsplit(" for ").next().unwrap_or(line);
    let is_generated = subject
        .find("prm_layouts::")
        .is_some_and(|at| subject[at..].starts_with(LISTED_ELSEWHERE) && !subject[..at].contains("::"));
    !is_generated && !UNLISTED_TRAITS.iter().any(|name| line.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_item_shows_as_gone_and_new() {
        let lines = ["pub fn b(u16)", "pub fn a()"].map(String::from);
        assert_eq!(differences("pub fn a()\npub fn b(u8)\n", &lines), ["- pub fn b(u8)", "+ pub fn b(u16)"]);
        assert!(differences("pub fn a()\r\npub fn b(u16)\r\n", &lines).is_empty());
    }

    #[test]
    fn only_the_generated_layouts_themselves_are_left_out() {
        assert!(!is_listed("pub fn prm_layouts::ifc::Qpc::state(&self) -> u8"));
        assert!(!is_listed("impl core::clone::Clone for prm_layouts::ifc::Qpc"));
        assert!(is_listed("pub fn mlx5dv::RcQp::query(&self) -> prm_layouts::ifc::Qpc"));
        assert!(is_listed("impl !core::marker::Sync for mlx5dv::CompletionQueue"));
    }
}
