//! Development tasks, run as `cargo xtask`.

mod api;
mod bench;
mod bindings;
mod guest;
mod layouts;
mod process;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

/// Development tasks of the devx toolkit
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Boot Linux on the emulated adapter, and run the guest suite or a command there
    Guest(Box<guest::Arguments>),
    /// Measure the data path beside libmlx5 and a hand-written floor
    Bench(bench::Arguments),
    /// List the public API of the libraries in api/, or compare it with that listing
    Api(api::Arguments),
    /// Write the declarations of prm-layouts from Linux's mlx5_ifc.h and the overlay
    Layouts(layouts::Args),
    /// Write the FFI declarations of mlx5dv and devx from rdma-core's headers
    Bindings(bindings::Args),
}

fn main() -> anyhow::Result<ExitCode> {
    match Task::parse() {
        Task::Guest(arguments) => guest::run(*arguments),
        Task::Api(arguments) => api::run(&arguments).map(|()| ExitCode::SUCCESS),
        Task::Bench(arguments) => bench::run(&arguments),
        Task::Bindings(args) => bindings::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Layouts(args) => layouts::run(&args).map(|()| ExitCode::SUCCESS),
    }
}

/// The root of the checkout.
fn workspace() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}
