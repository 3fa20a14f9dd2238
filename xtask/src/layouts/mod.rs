//! `cargo xtask layouts`: writes the declarations of `prm-layouts` from Linux's header and our overlay.

mod emit;
mod header;
mod model;
mod overlay;
mod subjects;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The headers, in the order in which the compiler meets them.
const HEADERS: [&str; 2] = ["mlx5_ifc_fpga.h", "mlx5_ifc.h"];
const OVERLAYS: [&str; 2] = ["overlay.txt", "overlay-caps.txt"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Linux 7.3's source tree or headers. `.ci/run references` puts them at the default place.
    #[arg(long, default_value_os_t = crate::workspace().join("target/linux"))]
    linux: PathBuf,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let target = crate::workspace().join("prm-layouts");
    let mut model = header::parse(&read_headers(&args.linux)?).context("reading mlx5_ifc.h")?;
    for name in OVERLAYS {
        overlay::apply(&fs::read_to_string(target.join(name))?, &mut model).context(name)?;
    }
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
    let read = |name| {
        let path = linux.join("include/linux/mlx5").join(name);
        fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))
    };
    HEADERS.into_iter().map(read).collect()
}
