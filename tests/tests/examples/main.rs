//! Runs every example of the library on the device under test. Each checks its own result.

#![allow(clippy::unwrap_used)]

mod programs;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use self::programs::{build_examples, example, root};

#[test]
fn every_example_runs() {
    let programs = build_examples();
    assert_eq!(programs.len(), root().join("mlx5dv/examples").read_dir().unwrap().count());
    // None may need what an old kernel or a port with no IP address lacks.
    for device in [devx_tests::device_name(), "emu:kernel=5.15,ip=none".into()] {
        for program in &programs {
            let run = example(program, &device).output().unwrap();
            let (status, complaint) = (run.status, String::from_utf8_lossy(&run.stderr));
            assert!(
                status.success() && !run.stdout.is_empty(),
                "{program} on {device}: {status}\n{complaint}"
            );
        }
    }
}

#[test]
fn the_exported_queue_needs_a_compiler_or_a_library() {
    let program = build_examples().into_iter().find(|program| program.ends_with("exported_queue")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let run_without_compiler = |library: Option<&Path>| {
        example(&program, "emu").env("PATH", folder.path()).args(library).output().unwrap()
    };
    let refused = run_without_compiler(None);
    let complaint = String::from_utf8(refused.stderr).unwrap();
    assert!(refused.status.code() == Some(1) && complaint.contains("the C compiler `cc`"), "{complaint}");

    let library = folder.path().join("writer.so");
    let mut cc = Command::new("cc");
    cc.current_dir(root().join("mlx5dv")).args(["-shared", "-fPIC", "-O2", "-Wall", "-Wextra", "-Werror"]);
    assert!(
        cc.args(["-Iinclude", "examples/exported_queue/writer.c", "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    let said = String::from_utf8(run_without_compiler(Some(&library)).stdout).unwrap();
    assert_eq!(said.matches("200 writes of 1000 bytes verified").count(), 6, "{said}");
}

#[test]
fn the_transfer_survives_the_death_of_its_receivers_process() {
    let program = build_examples().into_iter().find(|program| program.ends_with("bulk_transfer")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let device = format!("emu:link={}", folder.path().join("link").display());
    let start = |role: &str, address: &str| example(&program, &device).args([role, address]).spawn().unwrap();

    let (mut first, mut line) = (start("crash", "127.0.0.1:0"), String::new());
    BufReader::new(first.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let address = line.trim().strip_prefix("listening at ").unwrap();
    let sender = start("send", address);
    assert_eq!(first.wait().unwrap().code(), Some(1));

    let (mut second, sent) = (start("receive", address), sender.wait_with_output().unwrap());
    if !sent.status.success() {
        second.kill().unwrap();
    }
    let received = second.wait_with_output().unwrap();
    let said =
        [sent, received].map(|run| String::from_utf8(run.stdout).unwrap().lines().last().map(String::from));
    assert_eq!(said.map(Option::unwrap), ["sent 8 MiB in 2 attempts", "received 8 MiB, all of it right"]);
}
