//! `devx completions` and `devx man`, both made from the argument definitions.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::Cli;
use crate::failure::{Failure, Outcome};
use crate::output::Output;

/// Print a shell's completion script
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  devx completions bash > ~/.local/share/bash-completion/completions/devx")]
pub(crate) struct Completions {
    /// The shell to complete for
    shell: Shell,
}

impl Completions {
    pub(crate) fn run(self, out: &mut Output) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "devx", &mut script);
        out.bytes(&script)
    }
}

/// Print the manual page, or write one for every command
#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  devx man | man -l -\n  devx man ~/.local/share/man/man1")]
pub(crate) struct Man {
    /// Write all pages into this folder
    folder: Option<PathBuf>,
}

impl Man {
    pub(crate) fn run(self, out: &mut Output) -> Outcome {
        let Some(folder) = self.folder else {
            let mut page = Vec::new();
            clap_mangen::Man::new(Cli::command()).render(&mut page).map_err(Failure::usage)?;
            return out.bytes(&page);
        };
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &folder))
            .map_err(|error| Failure::usage(format_args!("cannot write to {}: {error}", folder.display())))
    }
}
