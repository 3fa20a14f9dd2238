//! Builds `devx` and the tests, and runs the suite or a command with `devx guest`.

mod programs;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::process::status_of;
use programs::Programs;

/// The test binaries of `devx-tests` that the suite runs.
const SUITE_TESTS: &[&str] = &["device", "guest"];
const SUITE_FEATURES: &str = "rdma-sys";
/// How the tests find the adapter, and the emulator's record of commands.
const TEST_ENVIRONMENT: &[&str] = &["DEVX_TEST_DEVICE=mlx5_0", "DEVX_TEST_RECORD=/results/commands.jsonl"];

#[derive(Debug, clap::Args)]
pub(crate) struct Arguments {
    /// Build this test binary of devx-tests and put it on the PATH as test-NAME; with no command, run it
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Features of devx-tests to build the test binaries with
    #[arg(long, default_value = "")]
    features: String,
    /// Build devx and the test binaries with optimisation
    #[arg(long)]
    release: bool,
    /// What to run, as root [default: the guest suite]
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: Guest,
}

/// `devx guest` checks these.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Options of devx guest")]
struct Guest {
    /// The emulated adapter: emu[:PROFILE][,key=value...]
    #[arg(short, long, default_value = "emu")]
    device: OsString,
    /// Add a package of Debian 13, with its dependencies; may be repeated
    #[arg(long = "package", value_name = "NAME")]
    packages: Vec<OsString>,
    /// stable or backports
    #[arg(long)]
    kernel: Option<OsString>,
    /// A folder to mount, writable, at /share, where the command then starts
    #[arg(long, value_name = "FOLDER")]
    share: Option<OsString>,
    /// Put an ordinary NIC, eth1, at the other end of the adapter's link
    #[arg(long)]
    peer: bool,
    /// The guest's memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<OsString>,
    /// How many huge pages of 2 MiB to reserve of it
    #[arg(long, value_name = "N")]
    huge_pages: Option<OsString>,
    /// Stop the guest after this long, and show its console and the emulator's last commands [default: 1200]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<OsString>,
    /// The Debian archive to build the guest from [default: the one that the host's apt uses]
    #[arg(long, value_name = "URL")]
    mirror: Option<OsString>,
    /// Where the guest is kept between runs [default: DEVX_GUEST_CACHE, or devx/guest in the user's cache folder]
    #[arg(long, value_name = "FOLDER")]
    cache: Option<OsString>,
    /// Where to write console.log and emulator.log [default: target/guest]
    #[arg(long, value_name = "FOLDER")]
    logs: Option<PathBuf>,
}

pub(crate) fn run(mut arguments: Arguments) -> Result<ExitCode> {
    arguments.choose_command();
    let programs = arguments.programs()?;
    let mut devx = Command::new(programs.program("devx"));
    devx.arg("guest").args(arguments.guest.into_words()).arg("--programs").arg(programs.path());
    status_of(devx.args(["--", "env"]).args(TEST_ENVIRONMENT).args(arguments.command))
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
            self.command = vec!["guest-suite".into()];
        } else {
            let binaries: Vec<String> = self.tests.iter().map(|name| format!("test-{name}")).collect();
            self.command = vec!["sh".into(), "-c".into(), binaries.join(" && ").into()];
        }
    }

    fn programs(&self) -> Result<Programs> {
        let programs = Programs::new()?;
        let profile = if self.release { "release" } else { "dev" };
        // One build, so that what both packages use is compiled once.
        let mut build = vec!["--profile", profile, "--package", "devx-tools", "--bin", "devx"];
        if !self.tests.is_empty() {
            build.extend(["--package", "devx-tests", "--features", &self.features]);
            build.extend(self.tests.iter().flat_map(|name| ["--test", name]));
            build.extend(["--package", "mlx5dv", "--example", "rpc_slots", "--example", "bulk_transfer"]);
        }
        programs.build(&build)?;
        Ok(programs)
    }
}

impl Guest {
    fn into_words(self) -> impl Iterator<Item = OsString> {
        let logs = self.logs.unwrap_or_else(|| crate::workspace().join("target/guest"));
        let options = [
            ("--device=", Some(self.device)),
            ("--kernel=", self.kernel),
            ("--share=", self.share),
            ("--memory=", self.memory),
            ("--huge-pages=", self.huge_pages),
            ("--timeout=", self.timeout),
            ("--mirror=", self.mirror),
            ("--cache=", self.cache),
            ("--logs=", Some(logs.into())),
        ];
        let packages = self.packages.into_iter().map(|name| ("--package=", Some(name)));
        let words = options.into_iter().chain(packages);
        let words = words.filter_map(|(option, value)| Some(OsString::from_iter([option.into(), value?])));
        words.chain(self.peer.then(|| "--peer".into()))
    }
}
