//! One boot: the emulator, QEMU attached to it, and the command's output on its way to ours.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::image::Image;
use crate::process::Background;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MEMORY: &str = "2G";
const CONSOLE_LINES: usize = 60;
const EMULATOR_LINES: usize = 30;

/// What to boot, and for how long.
pub(super) struct Machine<'a> {
    pub(super) image: &'a Image,
    /// The `devx` program, which serves the adapter.
    pub(super) devx: &'a Path,
    pub(super) device: &'a str,
    /// Becomes `/opt/devx`.
    pub(super) payload: &'a Path,
    /// Becomes `/share`.
    pub(super) share: Option<&'a Path>,
    /// Receives the console and the emulator's log.
    pub(super) logs: &'a Path,
    pub(super) timeout: Duration,
}

impl Machine<'_> {
    /// Boots, passes on the command's output as it comes, and returns its exit status.
    pub(super) fn run(&self) -> Result<u8> {
        self.boot().inspect_err(|_| {
            print_tail("the console", &self.console(), CONSOLE_LINES);
            print_tail("the emulator's log", &self.emulator_log(), EMULATOR_LINES);
        })
    }

    fn console(&self) -> PathBuf {
        self.logs.join("console.log")
    }

    fn emulator_log(&self) -> PathBuf {
        self.logs.join("emulator.log")
    }

    fn boot(&self) -> Result<u8> {
        let deadline = Instant::now() + self.timeout;
        let scratch = TempDir::new()?;
        let socket = scratch.path().join("socket");
        let results = scratch.path().join("results");
        fs::create_dir(&results)?;
        let mut stdout = File::create_new(results.join("stdout"))?;
        let mut stderr = File::create_new(results.join("stderr"))?;
        File::create(self.console())?;

        let mut emulator = Background::start(&mut self.emulator(&socket, &results)?)?;
        while !socket.exists() {
            if emulator.ended()?.is_some() || Instant::now() > deadline {
                bail!("the emulator did not start");
            }
            sleep(POLL_INTERVAL);
        }
        let mut qemu = Background::start(&mut self.qemu(&socket, &results)?)?;
        loop {
            let ended = qemu.ended()?;
            io::copy(&mut stdout, &mut io::stdout())?;
            io::stdout().flush()?;
            io::copy(&mut stderr, &mut io::stderr())?;
            match (ended, emulator.ended()?) {
                (_, Some(status)) if !status.success() => bail!("the emulator ended with {status}"),
                (Some(status), _) if !status.success() => bail!("QEMU ended with {status}"),
                (Some(_), _) => break,
                _ if Instant::now() > deadline => {
                    bail!("the guest timed out after {} s", self.timeout.as_secs())
                }
                _ => sleep(POLL_INTERVAL),
            }
        }
        // QEMU's own status is 0 even after a kernel panic.
        let status = fs::read_to_string(results.join("status"))
            .context("the guest stopped before its command ended")?;
        status.trim().parse().context("the guest reported no exit status")
    }

    fn emulator(&self, socket: &Path, results: &Path) -> Result<Command> {
        let mut command = Command::new(self.devx);
        command.args(["--device", self.device, "emu", "serve", "--log-commands", "--socket"]).arg(socket);
        command.arg("--record").arg(results.join("commands.jsonl"));
        let log = File::create(self.emulator_log())?;
        command.stdout(log.try_clone()?).stderr(log);
        Ok(command)
    }

    fn qemu(&self, socket: &Path, results: &Path) -> Result<Command> {
        let root = self.image.root();
        let mut qemu = self.image.program("usr/bin/qemu-system-x86_64");
        qemu.arg("-L").arg(root.join("usr/share/qemu")).arg("-L").arg(root.join("usr/share/seabios"));
        qemu.env("QEMU_MODULE_DIR", root.join("usr/lib/x86_64-linux-gnu/qemu"));
        // Two CPUs, since on one a pair of polling programs takes a time slice for each message.
        qemu.args(["-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", MEMORY]);
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]);
        qemu.arg("-chardev").arg(format!("file,id=console,path={}", option_value(&self.console())));
        qemu.args(["-serial", "chardev:console"]);
        // The adapter reaches the guest's memory by mapping it, so it must be shared.
        qemu.arg("-object").arg(format!("memory-backend-memfd,id=ram,size={MEMORY},share=on"));
        qemu.args(["-machine", "q35,memory-backend=ram"]);
        qemu.arg("-kernel").arg(self.image.kernel()?).arg("-initrd").arg(self.image.initramfs());
        qemu.args(["-append", "console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off no_timer_check"]);

        let folders = [
            ("root", Some(root.as_path()), "on"),
            ("devx", Some(self.payload), "on"),
            ("results", Some(results), "off"),
            ("share", self.share, "off"),
        ];
        for (tag, path, read_only) in folders {
            let Some(path) = path.map(option_value) else { continue };
            let export = format!("local,path={path},mount_tag={tag},readonly={read_only}");
            qemu.arg("-virtfs").arg(export + ",security_model=none,multidevs=remap");
        }
        let adapter =
            serde_json::json!({"driver": "vfio-user-pci", "socket": {"type": "unix", "path": socket}});
        qemu.arg("-device").arg(adapter.to_string());
        qemu.stderr(File::options().append(true).open(self.emulator_log())?);
        Ok(qemu)
    }
}

/// A path inside a QEMU option, where a comma is written twice.
fn option_value(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

fn print_tail(title: &str, file: &Path, count: usize) {
    let bytes = fs::read(file).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    eprintln!("--- the end of {title} ({})", file.display());
    for line in &lines[lines.len().saturating_sub(count)..] {
        eprintln!("{}", line.replace(char::is_control, " "));
    }
}
