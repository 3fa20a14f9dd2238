//! The folder that the guest gets as `/opt/programs`: our test binaries, and the suite.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::output_of;

pub(super) struct Programs {
    folder: TempDir,
}

impl Programs {
    pub(super) fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let suite = ["bin/.", "checks", "rdma-core-outcomes.tsv", "../../bench/instructions.json"]
            .map(|part| crate::workspace().join("xtask/guest").join(part));
        output_of(Command::new("cp").arg("-R").args(suite).arg(folder.path()))?;
        output_of(Command::new("chmod").args(["-R", "a+rX"]).arg(folder.path()))?;
        Ok(Self { folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Where the program called `name` is, on the host.
    pub(super) fn program(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// Builds with cargo, and puts each program on the guest's PATH: a test binary as `test-NAME`.
    pub(super) fn build(&self, cargo_arguments: &[&str]) -> Result<()> {
        let output = Command::new(env!("CARGO"))
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["build", "--quiet", "--message-format=json-render-diagnostics"])
            .args(cargo_arguments)
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "cargo build {} failed", cargo_arguments.join(" "));
        for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>() {
            let message = message?;
            let Some(executable) = message["executable"].as_str() else { continue };
            let name = message["target"]["name"].as_str().context("cargo named no target")?;
            let prefix = if message["target"]["kind"][0] == "test" { "test-" } else { "" };
            fs::copy(executable, self.program(&format!("{prefix}{name}")))?;
        }
        Ok(())
    }
}
