//! `cargo xtask layouts`: writes the declarations of `prm-layouts` from Linux's header and our overlay.

mod emit;
mod header;
mod model;
mod overlay;
mod subjects;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// The headers, in the order in which the compiler meets them.
const HEADERS: [&str; 2] = ["mlx5_ifc_fpga.h", "mlx5_ifc.h"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A Linux source tree, or an archive of one
    #[arg(long, default_value = "/usr/src/linux-source-6.12.tar.xz")]
    linux: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let target = crate::workspace().join("prm-layouts");
    let mut model = header::parse(&read_headers(&args.linux)?).context("reading mlx5_ifc.h")?;
    overlay::apply(&fs::read_to_string(target.join("overlay.txt"))?, &mut model)?;
    for (path, text) in emit::files(&model)? {
        let path = target.join("src").join(path);
        // An untouched file saves its dependants a rebuild.
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::write(&path, text).with_context(|| format!("writing {}", path.display()))?;
        }
    }
    let members: usize = model.layouts.iter().map(|layout| layout.members.len()).sum();
    println!("{} layouts, {members} members, {} opcodes", model.layouts.len(), model.opcodes.len());
    Ok(())
}

fn read_headers(linux: &Path) -> Result<String> {
    ensure!(linux.exists(), "{} is missing: install linux-source-6.12, or give --linux", linux.display());
    let paths = HEADERS.map(|name| format!("include/linux/mlx5/{name}"));
    let scratch = tempfile::tempdir()?;
    let mut tree = linux;
    if !linux.is_dir() {
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--strip-components=1", "--wildcards", "--occurrence", "--file"]).arg(linux);
        tar.arg("--directory").arg(scratch.path()).args(paths.iter().map(|path| format!("*/{path}")));
        ensure!(tar.status().context("running tar")?.success(), "{} lacks the mlx5 headers", linux.display());
        tree = scratch.path();
    }
    let read = |path: &String| fs::read_to_string(tree.join(path)).with_context(|| format!("reading {path}"));
    paths.iter().map(read).collect()
}
