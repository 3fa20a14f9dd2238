//! Builds `devx` and the tests, and runs the suite or a command with `devx guest`.

mod programs;
mod suite;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Result, ensure};

use crate::process::Signals;
use programs::Programs;
use suite::Boot;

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
    /// Give the command all that the suite has: its test binaries, packages and huge pages
    #[arg(long)]
    suite: bool,
    /// Run the suite on each of its adapters and kernels, one guest after another
    #[arg(long, conflicts_with_all = ["command", "tests", "device", "kernel", "peer"])]
    all: bool,
    /// Run the long form of each check
    #[arg(long)]
    long: bool,
    /// What to run, as root [default: the guest suite]
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    guest: Guest,
}

/// `devx guest` checks these.
#[derive(Clone, Debug, clap::Args)]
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
    /// Stop the guest after this long, and show its console and the emulator's last commands [default: 1200; 7200 for the suite]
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
    arguments.complete();
    let programs = arguments.programs()?;
    let signals = Signals::catch()?;
    let boot = |guest: Guest, command: &[OsString]| {
        let mut devx = Command::new(programs.program("devx"));
        devx.arg("guest").args(guest.into_words()).arg("--programs").arg(programs.path());
        devx.args(["--", "env"]).args(TEST_ENVIRONMENT).args(arguments.long.then_some("DEVX_TEST_LONG=1"));
        signals.status_of(devx.args(command).stdin(Stdio::null()))
    };
    if !arguments.all {
        return boot(arguments.guest.clone(), &arguments.command).map(ExitCode::from);
    }
    let mut failed = Vec::new();
    for each in suite::BOOTS {
        println!("--- {}: {}", each.name, each.command);
        let command: Vec<OsString> = each.command.split(' ').map(Into::into).collect();
        match boot(arguments.guest.for_boot(each), &command)? {
            status if signals.have_come() => return Ok(status.max(1).into()),
            0 => {}
            _ => failed.push(each.name),
        }
    }
    ensure!(failed.is_empty(), "these guests failed: {}", failed.join(", "));
    println!("all {} guests passed", suite::BOOTS.len());
    Ok(ExitCode::SUCCESS)
}

impl Arguments {
    /// With no command given, runs the tests that were named, or else the suite.
    fn complete(&mut self) {
        if self.command.is_empty() && self.tests.is_empty() {
            self.suite = true;
            self.guest.peer |= !self.guest.device.to_string_lossy().contains("link");
            self.command = vec!["guest-suite".into()];
        } else if self.command.is_empty() {
            let binaries: Vec<String> = self.tests.iter().map(|name| format!("test-{name}")).collect();
            self.command = vec!["sh".into(), "-c".into(), binaries.join(" && ").into()];
        }
        if self.suite {
            self.tests.extend(suite::TESTS.iter().map(|&name| name.to_owned()));
            self.features = format!("{} {}", self.features, suite::FEATURES);
            self.guest.packages.extend(suite::PACKAGES.iter().map(Into::into));
            self.guest.huge_pages.get_or_insert(suite::HUGE_PAGES.into());
            self.guest.timeout.get_or_insert(suite::TIMEOUT.into());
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
            build.extend(["--package", "mlx5dv"]);
            build.extend(suite::EXAMPLES.iter().flat_map(|name| ["--example", name]));
        }
        programs.build(&build)?;
        Ok(programs)
    }
}

impl Guest {
    fn logs(&self) -> PathBuf {
        self.logs.clone().unwrap_or_else(|| crate::workspace().join("target/guest"))
    }

    fn for_boot(&self, boot: &Boot) -> Self {
        let (kernel, logs) = (Some(boot.kernel.into()), Some(self.logs().join(boot.name)));
        Self { device: boot.device.into(), kernel, peer: boot.has_peer, logs, ..self.clone() }
    }

    fn into_words(self) -> impl Iterator<Item = OsString> {
        let logs = self.logs();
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
