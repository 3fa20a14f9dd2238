//! The `devx` program: arguments and presentation over the toolkit's libraries.

#![forbid(unsafe_code)]

mod commands;
mod device;
mod failure;
mod files;
mod growing;
mod latency;
mod numbers;
mod output;
mod table;
mod watch;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tracing_subscriber::filter::LevelFilter;

use crate::failure::Outcome;
use crate::output::Output;

/// Probe, exercise and explain ConnectX adapters through DevX
#[derive(Debug, Parser)]
#[command(
    name = "devx",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  devx caps device_mem
  devx -d emu memic run --width 1 inc inc tas tas
  dmesg | devx decode

Exit status:
  0  done
  1  a check that was asked for does not hold
  2  bad usage or unreadable input
  3  the device, kernel, firmware or peer failed"
)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

/// Options that go before or after any command.
#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
struct Globals {
    /// RDMA name, PCI address, interface, local IP address, or emu[:PROFILE][,key=value...]
    #[arg(short, long, global = true, env = "DEVX_DEVICE", hide_env_values = true)]
    #[allow(rustdoc::broken_intra_doc_links, reason = "this is help text")]
    device: Option<String>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Show every firmware command and its reply, decoded, on stderr
    #[arg(long, global = true)]
    trace: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    List(commands::list::Arguments),
    Caps(commands::caps::Arguments),
    Memic(commands::memic::Arguments),
    Bench(commands::bench::Arguments),
    Rss(commands::rss::Arguments),
    Doctor(commands::diagnose::Doctor),
    Selftest(commands::diagnose::Selftest),
    Cmd(commands::cmd::Arguments),
    Decode(commands::decode::Arguments),
    Layout(commands::layout::Arguments),
    Emu(commands::emu::Arguments),
    Completions(commands::manual::Completions),
    Man(commands::manual::Man),
}

impl Command {
    fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        match self {
            Self::List(arguments) => arguments.run(globals, out),
            Self::Memic(arguments) => arguments.run(globals, out),
            Self::Bench(arguments) => arguments.run(globals, out),
            Self::Rss(arguments) => arguments.run(globals, out),
            Self::Doctor(arguments) => arguments.run(globals, out),
            Self::Selftest(arguments) => arguments.run(globals, out),
            Self::Caps(arguments) => arguments.run(globals, out),
            Self::Cmd(arguments) => arguments.run(globals, out),
            Self::Decode(arguments) => arguments.run(globals, out),
            Self::Layout(arguments) => arguments.run(globals, out),
            Self::Emu(arguments) => arguments.run(globals),
            Self::Completions(arguments) => arguments.run(out),
            Self::Man(arguments) => arguments.run(out),
        }
    }
}

fn main() -> ExitCode {
    let Cli { globals, command } = Cli::parse();
    if globals.trace {
        let format = tracing_subscriber::fmt().without_time().with_level(false).log_internal_errors(false);
        format.with_max_level(LevelFilter::TRACE).with_writer(std::io::stderr).init();
    }
    let mut out = Output::stdout();
    let outcome = command.run(&globals, &mut out);
    let flushed = out.flush();
    match outcome.and(flushed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
