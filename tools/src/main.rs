//! The `devx` program: arguments and presentation over the toolkit's libraries.

#![deny(unsafe_code)]
// These macros panic if the stream cannot be written.
#![warn(clippy::print_stderr, clippy::print_stdout)]

mod commands;
mod device;
mod failure;
mod files;
mod growing;
mod latency;
mod numbers;
mod output;
mod peer;
mod script;
mod table;
mod trace;
mod watch;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::failure::{Failure, Outcome};
use crate::files::Uses;
use crate::output::Output;
use crate::trace::Shown;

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
  2  bad usage, unreadable input, or a file that cannot be written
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
    /// RDMA name, PCI address, interface, local IP address, or emu[:PROFILE][,key=value...]; emu:caps=FILE emulates the
    /// adapter of a snapshot from `devx caps --save`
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
    Counters(commands::counters::Arguments),
    Doctor(commands::diagnose::Doctor),
    Selftest(commands::diagnose::Selftest),
    Cmd(commands::cmd::Arguments),
    Decode(commands::decode::Arguments),
    Layout(commands::layout::Arguments),
    Guest(commands::guest::Arguments),
    Emu(commands::emu::Arguments),
    Completions(commands::manual::Completions),
    Man(commands::manual::Man),
}

impl Command {
    /// Before anything is opened, as opening an emulated adapter already empties its capture.
    fn check_files(&self, globals: &Globals) -> Outcome {
        let (mut uses, device) = (Uses::default(), globals.named_device());
        match self {
            Self::List(_) | Self::Memic(_) | Self::Bench(_) | Self::Doctor(_) | Self::Selftest(_) => {
                uses.opens(device)
            }
            Self::Counters(_) => uses.opens(device),
            Self::Caps(arguments) => arguments.files(device, &mut uses),
            Self::Rss(arguments) => arguments.files(device, &mut uses),
            Self::Cmd(arguments) => arguments.files(device, &mut uses),
            Self::Decode(arguments) => arguments.files(&mut uses),
            Self::Guest(arguments) => arguments.files(device, &mut uses),
            Self::Emu(arguments) => arguments.files(device, &mut uses),
            Self::Layout(_) | Self::Completions(_) | Self::Man(_) => {}
        }
        uses.check(!matches!(self, Self::Emu(arguments) if !arguments.prints()))
    }

    fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        match self {
            Self::List(arguments) => arguments.run(globals, out),
            Self::Memic(arguments) => arguments.run(globals, out),
            Self::Bench(arguments) => arguments.run(globals, out),
            Self::Rss(arguments) => arguments.run(globals, out),
            Self::Counters(arguments) => arguments.run(globals, out),
            Self::Doctor(arguments) => arguments.run(globals, out),
            Self::Selftest(arguments) => arguments.run(globals, out),
            Self::Caps(arguments) => arguments.run(globals, out),
            Self::Cmd(arguments) => arguments.run(globals, out),
            Self::Decode(arguments) => arguments.run(globals, out),
            Self::Layout(arguments) => arguments.run(globals, out),
            Self::Guest(arguments) => arguments.run(globals),
            Self::Emu(arguments) => arguments.run(globals, out),
            Self::Completions(arguments) => arguments.run(out),
            Self::Man(arguments) => arguments.run(out),
        }
    }
}

fn main() -> ExitCode {
    let Cli { globals, command } = Cli::parse();
    trace::start(match &command {
        _ if globals.trace => Shown::All,
        Command::Emu(arguments) => arguments.shown(),
        _ => Shown::Nothing,
    });
    let mut out = Output::stdout();
    let outcome = command.check_files(&globals).and_then(|()| command.run(&globals, &mut out));
    let failures = [outcome.and(out.flush()), trace::check_captures()].into_iter().filter_map(Result::err);
    failures.reduce(Failure::and).map_or(ExitCode::SUCCESS, Failure::report)
}
