//! `devx memic`: the adapter's own memory, and its atomic operations.

mod info;
mod run;
mod serve;
mod stress;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use mlx5dv::Device;
use mlx5dv::memic::{DeviceMemory, DeviceMemoryCaps, MemicOp};

use crate::Globals;
use crate::failure::Outcome;
use crate::output::Output;

/// Use the adapter's device memory (MEMIC) and its increment and test-and-set
#[derive(Debug, Args)]
#[command(
    disable_help_subcommand = true,
    after_help = "\
Examples:
  devx memic info
  devx memic run --width 1 inc inc tas tas
  devx memic stress --threads 4 --ops 10K"
)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Info(info::Arguments),
    Run(run::Arguments),
    Stress(stress::Arguments),
    Serve(serve::Arguments),
}

impl Arguments {
    pub(crate) fn run(self, globals: &Globals, out: &mut Output) -> Outcome {
        match self.command {
            Command::Info(arguments) => arguments.run(globals, out),
            Command::Run(arguments) => arguments.run(globals, out),
            Command::Stress(arguments) => arguments.run(globals, out),
            Command::Serve(arguments) => arguments.run(globals, out),
        }
    }
}

/// Whose memory the operations run on.
#[derive(Debug, Args)]
struct Holder {
    /// Use the memory of the `devx memic serve` at this socket, as it is now, on that server's adapter
    #[arg(long, value_name = "SOCKET")]
    attach: Option<PathBuf>,
}

impl Holder {
    /// The adapter, and the server's memory if there is one.
    fn open(&self, globals: &Globals) -> Outcome<(Device, Option<DeviceMemory>)> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let Some(path) = &self.attach else { return Ok((globals.open()?, None)) };
        let memory = DeviceMemory::attach(path, PATIENCE)?;
        Ok((memory.device().clone(), Some(memory)))
    }
}

/// The size of an operand: 1, 2, 4 or 8 bytes.
#[derive(Clone, Copy, Debug)]
struct Width(usize);

impl Width {
    const ALL: [usize; 4] = [1, 2, 4, 8];

    fn parse(text: &str) -> Result<Self, &'static str> {
        let bytes = crate::numbers::parse_number(text).ok();
        Self::ALL
            .into_iter()
            .find(|&width| Some(width as u64) == bytes)
            .map(Self)
            .ok_or("a width is 1, 2, 4 or 8 bytes")
    }

    /// The widest that all of `ops` take. If there is none, using the result makes the library say so.
    fn widest(caps: &DeviceMemoryCaps, ops: &[MemicOp]) -> Self {
        let is_offered = |&width: &usize| ops.iter().all(|&op| caps.widths(op).contains(width));
        Self(Self::ALL.into_iter().rfind(is_offered).unwrap_or(size_of::<u64>()))
    }

    fn largest_value(self) -> u64 {
        u64::MAX >> (u64::BITS as usize - 8 * self.0)
    }
}

/// Calls a function that is generic over the [`Word`](mlx5dv::memic::Word) of this width.
macro_rules! by_width {
    ($width:expr, $function:ident($($argument:expr),*)) => {
        match $width.0 {
            1 => $function::<u8>($($argument),*),
            2 => $function::<u16>($($argument),*),
            4 => $function::<u32>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}
use by_width;
