//! Ctrl-C ends a long run with its results so far.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

use crate::{command, finish, sample};

const SIGINT: u32 = 2;
/// In the clock ticks of `/proc`, which are hundredths of a second: much more than a run's preparation takes.
const UNDER_WAY: u64 = 50;

fn is_under_way(process: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    // The first field after the program's name is the 3rd, and the 14th is the time in user mode.
    let ticks: u64 = stat.rsplit(") ").next().unwrap().split(' ').nth(14 - 3).unwrap().parse().unwrap();
    u64::from_str_radix(caught.trim(), 16).unwrap() >> (SIGINT - 1) & 1 == 1 && ticks >= UNDER_WAY
}

pub(crate) fn press_ctrl_c(child: &Child) {
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
}

fn interrupted(arguments: &str) -> Value {
    let mut child = command(arguments).spawn().unwrap();
    let started = Instant::now();
    while !is_under_way(child.id()) && child.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 60
    {
        thread::sleep(Duration::from_millis(10));
    }
    press_ctrl_c(&child);
    let document = finish(child, b"").fails(0, "the results so far").json();
    assert_eq!(document["interrupted"], true);
    document
}

#[test]
fn bench_reports_what_has_completed() {
    let document = interrupted("-d emu bench write --size 64,128 --iters 1000G --verify --json");
    let [result] = &document["results"].as_array().unwrap()[..] else { panic!("{document}") };
    assert!(result["completed"].as_u64() > Some(0) && result["verified"] == true, "{result}");
    assert_eq!(result["interrupted"], true);
}

#[test]
fn stress_still_counts_exactly() {
    let document = interrupted("-d emu memic stress --ops 1000G --json");
    assert!(document["expected"].as_u64() > Some(0) && document["observed"] == document["expected"]);
}

#[test]
fn decode_shows_the_last_error_of_a_growing_log_and_drops_half_a_line() {
    let mut child = command("decode").spawn().unwrap();
    let mut log = child.stdin.take().unwrap();
    log.write_all(b"Failed status 10: wr_id 0 syndrom 0x88\nFailed status 12: wr_id 0 syndrom 0x8").unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("line 1: "));
    press_ctrl_c(&child);
    assert!(lines.all(|line| !line.starts_with("line 2")));
    assert!(child.wait().unwrap().success());
}

#[test]
fn decode_finishes_its_json() {
    let mut child = command("decode --json").spawn().unwrap();
    let mut log = child.stdin.take().unwrap();
    // More than a pipe and the program's buffers hold, so it has read the errors when this returns.
    log.write_all(&[sample("errors.log"), b"nothing\n".repeat(1 << 17)].concat()).unwrap();
    press_ctrl_c(&child);
    let document: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert!(document["interrupted"] == true && document["records"][0]["kind"] == "cqe", "{document}");
}

/// `timeout` signals its child, and then the group that the child is in.
#[test]
fn two_signals_at_once_count_as_one() {
    let mut child = command("decode").spawn().unwrap();
    let mut log = child.stdin.take().unwrap();
    log.write_all(b"Failed status 10: wr_id 0 syndrom 0x88\n").unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    // While it is stopped they wait, and two of a kind would be merged.
    let signals = format!("for signal in STOP INT TERM CONT; do kill -$signal {}; done", child.id());
    Command::new("sh").args(["-c", &signals]).status().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_later_ctrl_c_ends_a_run_that_is_stuck() {
    let mut child = command("decode --json").spawn().unwrap();
    // The result is more than the pipe holds, and is not read.
    child.stdin.take().unwrap().write_all(&b"Failed status 10: wr_id 0 syndrom 0x88\n".repeat(2000)).unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let started = Instant::now();
    while child.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 60 {
        press_ctrl_c(&child);
        thread::sleep(Duration::from_millis(50));
    }
    drop(child.stdout.take());
    assert_eq!(child.wait().unwrap().signal(), Some(SIGINT as i32));
}
