//! Child processes: those that must succeed, and one whose status becomes ours.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, Stdio};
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

/// Runs `command` to its end, and passes signals on to it, so that we outlive it and can clean up.
pub(crate) fn status_of(command: &mut Command) -> Result<ExitCode> {
    let pending = Arc::new(AtomicUsize::new(0));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_usize(signal, Arc::clone(&pending), signal as usize)?;
    }
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    loop {
        if let Some(status) = child.try_wait()? {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
        }
        if let Some(signal) = Signal::from_named_raw(pending.swap(0, Ordering::Relaxed) as i32) {
            kill_process(Pid::from_child(&child), signal)?;
        }
        sleep(Duration::from_millis(20));
    }
}
