//! The library on the hosts that people have, which the emulator plays. The guest's `doctor-cases` has real ones.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests")]

mod addresses;
mod functions;
mod kernels;
mod snapshots;

use std::time::Duration;

use mlx5dv::Device;
use mlx5dv::diagnose::{self, Finding, SelftestOptions, Verdict};

const PATIENCE: Duration = Duration::from_secs(60);

fn open(options: &str) -> Device {
    Device::open(&format!("emu:{options}")).unwrap()
}

/// The checks whose name contains one of `only`, or else all.
fn selftest(options: &str, only: &[&str]) -> Vec<Finding> {
    let mut choices = SelftestOptions::default();
    (choices.timeout, choices.use_wire) = (PATIENCE, true);
    choices.only = only.iter().map(|&name| name.into()).collect();
    diagnose::selftest(&open(options), &choices).collect()
}

/// One step of `doctor`, which must find nothing broken.
#[track_caller]
fn step(options: &str, name: &str) -> Finding {
    let examination = diagnose::doctor(Some(&format!("emu:{options}"))).unwrap();
    assert_eq!(examination.first_broken(), None, "{options}");
    examination.findings.into_iter().find(|finding| finding.name == name).unwrap()
}

#[track_caller]
fn assert_finding(finding: &Finding, verdict: Verdict, words: &[&str]) {
    let text = format!("{} {}", finding.detail, finding.cure.as_deref().unwrap_or_default());
    assert!(finding.verdict == verdict && words.iter().all(|word| text.contains(word)), "{finding:#?}");
}

/// Nothing may fail. Returns the names of what is unsupported, but for what needs libibverbs.
#[track_caller]
fn unsupported(options: &str) -> Vec<&'static str> {
    let findings = selftest(options, &[]);
    let with = |verdict| findings.iter().filter(move |finding| finding.verdict == verdict);
    assert_eq!(with(Verdict::Fail).collect::<Vec<_>>(), [] as [&Finding; 0], "{options}");
    with(Verdict::Unsupported)
        .map(|finding| finding.name)
        .filter(|&name| name != "commands on verbs")
        .collect()
}
