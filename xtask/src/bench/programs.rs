//! Builds the benchmark and runs it over the null kernel.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::process::output_of;
use crate::workspace;

const NEEDS: &str = "the benchmark needs cc, valgrind, libibverbs-dev and ibverbs-providers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cpu {
    Default,
    Native,
}

/// What one variant of a row costs for each operation.
#[derive(Clone, Debug, Default)]
pub(super) struct Figure {
    pub(super) row: String,
    pub(super) variant: String,
    pub(super) instructions: Option<f64>,
    /// The median of each process.
    pub(super) times: Vec<f64>,
}

pub(super) struct Programs {
    folder: TempDir,
    libraries: Option<PathBuf>,
    rows: Vec<String>,
}

impl Programs {
    pub(super) fn build(rdma_core: Option<&Path>, rows: &[String]) -> Result<Self> {
        let libraries = rdma_core.map(|prefix| prefix.join("lib"));
        if let Some(libraries) = &libraries {
            ensure!(libraries.join("libmlx5.so.1").exists(), "{} has no libmlx5.so.1", libraries.display());
        }
        let programs = Self { folder: TempDir::new()?, libraries, rows: rows.to_vec() };
        let sources = workspace().join("bench/libmlx5");
        let mut baseline = vec![sources.join("baseline.c")];
        for entry in fs::read_dir(sources.join("rows"))? {
            baseline.extend(Some(entry?.path()).filter(|path| path.extension() == Some("c".as_ref())));
        }
        baseline.sort();
        programs.compile("nullkernel", &[sources.join("nullkernel.c")], &[])?;
        programs.compile("baseline", &baseline, &["-libverbs", "-lmlx5"])?;
        Ok(programs)
    }

    fn compile(&self, name: &str, sources: &[PathBuf], libraries: &[&str]) -> Result<()> {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-fno-strict-aliasing", "-shared", "-fPIC", "-o"]).arg(self.library(name));
        output_of(cc.args(sources).args(libraries)).context(NEEDS).map(drop)
    }

    fn library(&self, name: &str) -> PathBuf {
        self.folder.path().join(format!("{name}.so"))
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_remove("LD_LIBRARY_PATH")
            .envs(self.libraries.iter().map(|path| ("LD_LIBRARY_PATH", path)));
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"MLX5_"))
        {
            command.env_remove(name);
        }
        command
    }

    /// The file name of the libmlx5 that is measured, which has its version.
    pub(super) fn libmlx5(&self) -> Result<String> {
        let listing = output_of(self.command("ldd").arg(self.library("baseline")))?;
        let path = listing.split_whitespace().find(|word| word.contains("/libmlx5.")).context(NEEDS)?;
        Ok(fs::canonicalize(path)?.file_name().unwrap_or_default().display().to_string())
    }

    /// Builds the Rust side as any user's release build would be. The whole data path is inlined into the
    /// program, so only that crate needs the flag for a native build.
    fn build_ours(cpu: Cpu) -> Result<PathBuf> {
        build_release("devx-bench", if cpu == Cpu::Native { &["-Ctarget-cpu=native"] } else { &[] })
    }

    fn run(&self, command: &mut Command) -> Result<String> {
        command
            .env("NULLK_DIR", self.folder.path().join("sysfs"))
            .env("LD_PRELOAD", self.library("nullkernel"));
        output_of(command.arg(self.library("baseline")).args(&self.rows))
    }

    pub(super) fn measure(&self, cpu: Cpu, runs: usize) -> Result<Vec<Figure>> {
        let program = Self::build_ours(cpu)?;
        let mut figures = match self.count(&program) {
            Err(error) if cpu == Cpu::Native => {
                eprintln!(
                    "valgrind cannot run the native build, as with AVX-512, so it is only timed: {error:#}"
                );
                Vec::new()
            }
            counted => counted?,
        };
        for _ in 0..runs {
            for line in self.run(&mut self.command(&program))?.lines() {
                let (figure, ns) = entry(&mut figures, line)?;
                figure.times.push(ns);
            }
        }
        Ok(figures)
    }

    fn count(&self, program: &Path) -> Result<Vec<Figure>> {
        let folder = TempDir::new()?;
        let mut valgrind = self.command("valgrind");
        valgrind.args(["--quiet", "--tool=callgrind", "--collect-atstart=no"]);
        self.run(
            valgrind.arg(format!("--callgrind-out-file={}/count", folder.path().display())).arg(program),
        )?;
        let mut figures = Vec::new();
        for dump in (1..).map_while(|nth| fs::read_to_string(folder.path().join(format!("count.{nth}"))).ok())
        {
            let value = |key: &str| {
                dump.lines()
                    .find_map(|line| line.strip_prefix(key))
                    .with_context(|| format!("callgrind wrote no {key}"))
            };
            let (figure, operations) = entry(&mut figures, value("desc: Trigger: Client Request: ")?)?;
            figure.instructions = Some(value("totals:")?.trim().parse::<f64>()? / operations);
        }
        Ok(figures)
    }
}

/// Builds the one program of a package, with these flags for its own crate.
pub(super) fn build_release(package: &str, flags: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace()).stderr(Stdio::inherit());
    cargo.args([
        "rustc",
        "--release",
        "--message-format=json-render-diagnostics",
        "--package",
        package,
        "--",
    ]);
    let messages = output_of(cargo.args(flags))?;
    let executable = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str().map(PathBuf::from)
    };
    messages.lines().rev().find_map(executable).context("cargo has built no program")
}

/// The figure that a `row variant number` line is about, and its number.
fn entry<'a>(figures: &'a mut Vec<Figure>, line: &str) -> Result<(&'a mut Figure, f64)> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [row, variant, number] =
        <[&str; 3]>::try_from(words).ok().with_context(|| format!("cannot read `{line}`"))?;
    let place = figures.iter().position(|it| it.row == row && it.variant == variant).unwrap_or_else(|| {
        figures.push(Figure { row: row.into(), variant: variant.into(), ..Figure::default() });
        figures.len() - 1
    });
    Ok((&mut figures[place], number.parse()?))
}
