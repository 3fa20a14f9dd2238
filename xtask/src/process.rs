//! Child processes: those that must succeed, and one whose status becomes ours.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGINT, SIGTERM};

/// Runs `command` to its end and returns its standard output. A failure carries its standard error.
pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}):\n{}", output.status, complaint.trim_end());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Ctrl-C and SIGTERM, which go to a child, so that we outlive it and can clean up.
pub(crate) struct Signals(Arc<AtomicUsize>);

impl Signals {
    pub(crate) fn catch() -> Result<Self> {
        let last = Arc::new(AtomicUsize::new(0));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
        }
        Ok(Self(last))
    }

    fn last(&self) -> Option<Signal> {
        Signal::from_named_raw(self.0.load(Ordering::Relaxed) as i32)
    }

    pub(crate) fn have_come(&self) -> bool {
        self.last().is_some()
    }

    /// Runs `command` to its end, and returns its status as a shell would.
    pub(crate) fn status_of(&self, command: &mut Command) -> Result<u8> {
        let program = command.get_program().display().to_string();
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        while child.try_wait()?.is_none() {
            if let Some(signal) = self.last() {
                kill_process(Pid::from_child(&child), signal)?;
                break;
            }
            sleep(Duration::from_millis(20));
        }
        let status = child.wait()?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}
