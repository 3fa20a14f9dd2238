//! Boots Debian's kernel and rdma-core on the emulated adapter, and runs a command there.

mod image;
mod machine;
mod packages;
mod payload;

use std::fs;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use image::Image;
use machine::Machine;
use payload::Payload;

/// The test binaries of `devx-tests` that the suite runs.
const SUITE_TESTS: &[&str] = &["device", "guest"];
const SUITE_FEATURES: &str = "rdma-sys";

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// The emulated adapter: emu[:PROFILE][,key=value...]
    #[arg(short, long, default_value = "emu")]
    device: String,
    /// A folder to mount, writable, at /share, where the command then starts
    #[arg(long, value_name = "FOLDER")]
    share: Option<PathBuf>,
    /// Build this test binary of devx-tests and put it on the PATH as test-NAME; with no command, run it
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Features of devx-tests to build the test binaries with
    #[arg(long, default_value = "")]
    features: String,
    /// Build devx and the test binaries with optimisation
    #[arg(long)]
    release: bool,
    /// Stop the guest after this long, and show its console and the emulator's last commands
    #[arg(long, value_name = "SECONDS", default_value_t = 1200, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// The Debian archive to build the guest from [default: the one that the host's apt uses]
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    /// Where the guest is kept between runs [default: devx/guest in the user's cache folder]
    #[arg(long, value_name = "FOLDER", env = "DEVX_GUEST_CACHE")]
    cache: Option<PathBuf>,
    /// Where to write console.log and emulator.log [default: target/guest]
    #[arg(long, value_name = "FOLDER")]
    logs: Option<PathBuf>,
    /// What to run, as root [default: the guest suite]
    #[arg(last = true)]
    command: Vec<String>,
}

pub(crate) fn run(mut arguments: Arguments) -> Result<ExitCode> {
    if let Some(share) = &arguments.share {
        ensure!(share.is_dir(), "--share: {} is not a folder", share.display());
    }
    let cache = arguments.cache.clone().or_else(|| Some(dirs::cache_dir()?.join("devx/guest")));
    let cache = path::absolute(cache.context("this user has no cache folder: give one with --cache")?)?;
    let image = Image::open(&cache, arguments.mirror.as_deref())?;

    arguments.choose_command();
    let payload = arguments.payload()?;
    let logs = arguments.logs.unwrap_or_else(|| crate::workspace().join("target/guest"));
    fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    let machine = Machine {
        image: &image,
        devx: &payload.program("devx"),
        device: &arguments.device,
        payload: payload.path(),
        share: arguments.share.as_deref(),
        logs: &logs.canonicalize()?,
        timeout: Duration::from_secs(arguments.timeout.into()),
    };
    machine.run().map(ExitCode::from)
}

impl Arguments {
    /// With no command given, runs the tests that were named, or else the suite.
    fn choose_command(&mut self) {
        if !self.command.is_empty() {
            return;
        }
        if self.tests.is_empty() {
            self.tests = SUITE_TESTS.iter().map(|&name| name.to_owned()).collect();
            self.features = SUITE_FEATURES.to_owned();
            self.command = vec!["guest-suite".to_owned()];
        } else {
            let binaries: Vec<String> = self.tests.iter().map(|name| format!("test-{name}")).collect();
            self.command = vec!["sh".to_owned(), "-c".to_owned(), binaries.join(" && ")];
        }
    }

    fn payload(&self) -> Result<Payload> {
        let payload = Payload::new()?;
        let profile = if self.release { "release" } else { "dev" };
        // One build, so that what both packages use is compiled once.
        let mut build = vec!["--profile", profile, "--package", "devx-tools", "--bin", "devx"];
        if !self.tests.is_empty() {
            build.extend(["--package", "devx-tests", "--features", &self.features]);
            build.extend(self.tests.iter().flat_map(|name| ["--test", name]));
            build.extend(["--package", "mlx5dv", "--example", "rpc_slots", "--example", "bulk_transfer"]);
        }
        payload.add_programs(&build)?;
        payload.set_command(&self.command)?;
        if self.share.is_some() {
            payload.announce_share()?;
        }
        Ok(payload)
    }
}
