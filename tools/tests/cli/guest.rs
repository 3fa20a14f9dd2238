//! `devx guest`, as far as it goes without a download. A script stands in for `apt-get`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Run, command, finish, run};

/// A host with an empty cache, and nothing on its `PATH` but what a test puts there.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        for folder in ["bin", "tmp"] {
            fs::create_dir(host.path(folder)).unwrap();
        }
        host
    }

    /// `cases` are those of a shell's `case` on the arguments. With any others it prints nothing, as Ubuntu's does
    /// when asked for a Debian mirror.
    fn with_apt(cases: &str) -> Self {
        let host = Self::new();
        let script = format!("#!/bin/sh\nPATH=/usr/bin:/bin\ncase \"$*\" in\n{cases}\nesac\n");
        // By a child: while we had it open for writing, a fork of another test could keep it from running.
        let mut write = Command::new("sh");
        write
            .args(["-c", "printf %s \"$1\" >\"$0\""])
            .arg(host.path("bin/apt-get"))
            .arg(script)
            .status()
            .unwrap();
        fs::set_permissions(host.path("bin/apt-get"), fs::Permissions::from_mode(0o755)).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut devx = command(&format!("guest {arguments}"));
        devx.current_dir(&self.0).env("DEVX_GUEST_CACHE", self.path("cache"));
        devx.env("PATH", self.path("bin")).env("TMPDIR", self.path("tmp"));
        devx
    }

    fn guest(&self, arguments: &str) -> Run {
        run(self.command(arguments), b"")
    }

    /// What runs have left, apart from empty lock files.
    fn litter(&self) -> Vec<PathBuf> {
        let entries =
            ["cache", "tmp"].into_iter().flat_map(|folder| fs::read_dir(self.path(folder))).flatten();
        entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension() != Some("lock".as_ref()))
            .collect()
    }
}

#[test]
fn bad_options_are_named_before_anything_is_built() {
    let host = Host::new();
    for (arguments, words) in [
        ("--package Gcc", "lower-case letters"),
        ("--package gcc-", "lower-case letters"),
        ("--package=-oDebug::x=1", "lower-case letters"),
        ("--package lib*", "lower-case letters"),
        (&format!("--package {}", "a".repeat(129)), "2 to 128"),
        ("--kernel newest", "stable, backports"),
        ("--share nowhere", "--share: nowhere is not a folder"),
        ("--programs /dev/null", "--programs: /dev/null is not a folder"),
        ("--logs /dev/null/logs", "/dev/null/logs"),
        ("--memory 1M", "the limits are"),
        ("--huge-pages 1000", "give it more --memory"),
        ("--cache a:b", "without : ;"),
        ("--timeout 0", "the limits are"),
        ("--mirror deb.example", "a mirror is a URL"),
        ("-d mlx5_0", "only an emulated adapter"),
        ("-d emu:cx9", "unknown emulator profile"),
        ("-d emu:link=wire --peer", "cannot go with link="),
        ("-d emu:link-layer=ib --peer", "--peer needs a link"),
        ("-d emu:capture=console.log --logs .", "are the same file"),
        ("ibv_devinfo", "unexpected argument"),
    ] {
        host.guest(arguments).fails(2, words);
    }
    assert!(!host.path("cache").exists());
}

#[test]
fn a_host_without_apt_is_told_what_it_needs() {
    let host = Host::new();
    host.guest("-- true").fails(3, "needs apt-get, dpkg-deb and tar");
    host.guest("--mirror file:/nowhere -- true").fails(3, "cannot run apt-get");
}

#[test]
fn the_mirror_is_the_hosts_or_else_debians_own() {
    let unreachable = "*update*) echo 'E: no answer' >&2; exit 100;;";
    let ubuntu = Host::with_apt(unreachable);
    let run = ubuntu.guest("-- true").fails(3, "at http://deb.debian.org/debian; try another --mirror");
    assert!(run.stderr.contains("E: no answer") && run.stdout.is_empty() && ubuntu.litter().is_empty());

    let debian = Host::with_apt(&format!("*Label*) echo http://near.example/debian/;;\n{unreachable}"));
    debian.guest("-- true").fails(3, "at http://near.example/debian/;");
    debian.guest("--mirror http://other.example/ -- true").fails(3, "at http://other.example/;");
}

#[test]
fn an_unknown_package_is_named_before_the_base_is_downloaded() {
    let host = Host::with_apt("*g++*nothing*) echo 'E: Unable to locate package nothing' >&2; exit 100;;");
    let run = host.guest("--package nothing --package g++ -- true").fails(2, "cannot install g++, nothing");
    assert!(run.stderr.contains("Unable to locate package nothing") && !run.stderr.contains("downloading"));
    assert_eq!(host.litter(), [] as [PathBuf; 0]);
}

#[test]
#[ignore = "downloads and boots a guest"]
fn a_booted_guest_passes_everything_on() {
    let share = tempfile::tempdir().unwrap();
    let script = r#"sleep 1; cat /dev/stdin; printf %s "$0" >made; echo complaint >&2
        devx cmd QUERY_HCA_CAP op_mod=0xfff >/dev/null 2>&1; sleep 6000 & exit 7"#;
    let awkward = "a 'b' \"$c\"\n*";
    let mut devx = command("guest --share");
    devx.arg(share.path()).args(["--", "sh", "-c", script, awkward]);
    let run = run(devx, b"piped\0input").fails(7, "complaint\n");
    assert_eq!(run.stdout, "piped\0input");
    assert_eq!(fs::read_to_string(share.path().join("made")).unwrap(), awkward);
    assert!(run.stderr.contains("1 x QUERY_HCA_CAP: BAD_"), "{run:#?}");
}

/// A zombie has ended too.
fn is_running(process: &str) -> bool {
    fs::read_to_string(Path::new("/proc").join(process).join("stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn wait_until(holds: impl Fn() -> bool) {
    for _ in 0..6000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("it never came true");
}

#[test]
fn a_signal_during_a_download_leaves_no_process_and_no_file() {
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let download = "*--print-uris*) ;;\n*install*) sleep 600 & echo $$ $! >new; mv new started; wait;;";
        let host = Host::with_apt(download);
        let child = host.command("-- true").spawn().unwrap();
        wait_until(|| host.path("started").exists());
        assert_eq!(host.litter().len(), 2, "the unfinished base and apt's state");
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child, b"").fails(status, "downloading");
        assert_eq!(host.litter(), [] as [PathBuf; 0]);
        wait_until(|| !fs::read_to_string(host.path("started")).unwrap().split_whitespace().any(is_running));
    }
}
