//! `cargo xtask bench`: the data path beside libmlx5 and a hand-written floor, with no adapter.

mod programs;
mod record;
mod report;
mod tool;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::programs::{Cpu, Programs};
use self::report::Report;
use self::tool::Overhead;

/// It needs x86-64, cc, valgrind, libibverbs-dev and ibverbs-providers.
#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Only the rows whose names contain one of these
    rows: Vec<String>,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
    /// Measure the libmlx5 in PREFIX/lib in place of the system's
    #[arg(long, value_name = "PREFIX")]
    rdma_core: Option<PathBuf>,
    /// How many processes to take the median time of; 0 only counts instructions
    #[arg(long, default_value_t = 9)]
    runs: usize,
    /// Leave out the build for this machine's processor
    #[arg(long)]
    no_native: bool,
    /// Count instructions only, and fail if a row takes more than bench/instructions.json says, or `devx bench` 15 more
    /// than its rows
    #[arg(long, conflicts_with_all = ["record", "runs"])]
    check: bool,
    /// Write the instruction counts to bench/instructions.json
    #[arg(long)]
    record: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    ensure!(cfg!(target_arch = "x86_64"), "the floor and the null kernel are written for x86-64");
    let programs = Programs::build(arguments.rdma_core.as_deref(), &arguments.rows)?;
    let runs = if arguments.check { 0 } else { arguments.runs };
    let mut report = Report::new(programs.libmlx5()?, programs.measure(Cpu::Default, runs)?);
    ensure!(!report.is_empty(), "no row is named like {}", arguments.rows.join(" or "));
    if !arguments.check && !arguments.no_native {
        report.add_native(&programs.measure(Cpu::Native, runs)?);
    }
    report.tool = Overhead::measure_all(&report)?;
    if arguments.json {
        println!("{:#}", report.to_json());
    } else {
        print!("{report}");
    }
    if arguments.record {
        record::write(&report)?;
    }
    if arguments.check {
        record::check(&report)?;
        report.tool.iter().copied().try_for_each(Overhead::check)?;
    }
    Ok(ExitCode::SUCCESS)
}
