//! Ctrl-C ends a long run with its results so far.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

use crate::{command, finish};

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

fn interrupted(arguments: &str) -> Value {
    let mut child = command(arguments).spawn().unwrap();
    let started = Instant::now();
    while !is_under_way(child.id()) && child.try_wait().unwrap().is_none() && started.elapsed().as_secs() < 60
    {
        thread::sleep(Duration::from_millis(10));
    }
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let document = finish(child, b"").fails(0, "the results so far").json();
    assert_eq!(document["interrupted"], true);
    document
}

#[test]
fn bench_reports_what_has_completed() {
    let document = interrupted("-d emu bench write --size 64,128 --iters 1000G --verify --json");
    let [result] = &document["results"].as_array().unwrap()[..] else { panic!("{document}") };
    assert!(result["completed"].as_u64() > Some(0) && result["verified"] == true, "{result}");
}

#[test]
fn stress_still_counts_exactly() {
    let document = interrupted("-d emu memic stress --ops 1000G --json");
    assert!(document["expected"].as_u64() > Some(0) && document["observed"] == document["expected"]);
}
