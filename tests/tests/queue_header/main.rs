//! `devx_queue.h` against the Rust descriptions and the layouts, and its functions on the emulator. It needs `cc`, as
//! linking a Rust program does.

#![allow(clippy::unwrap_used, clippy::panic, clippy::undocumented_unsafe_blocks)]

mod declarations;
mod functions;

use std::process::Command;

use tempfile::TempDir;

/// Compiles `source`, behind the header, in a folder of its own.
fn compile(source: &str, arguments: &[&str]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("source.c"), [mlx5dv::raw::C_HEADER, source].concat()).unwrap();
    let mut cc = Command::new("cc");
    cc.current_dir(&folder).args(["-Wall", "-Wextra", "-Wno-unused-function", "-pedantic", "-Werror"]);
    let run = cc.args(arguments).arg("source.c").output().unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    folder
}
