//! `devx memic stress --op tas`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::server::Server;
use crate::shared_memic::Served;
use crate::{command, devx, finish, interrupt};

const ENDLESS: &str = "stress --op tas --threads 3 --ops 1000G";

fn counts(document: &Value) -> [u64; 2] {
    ["expected", "observed"].map(|key| document[key].as_u64().unwrap())
}

fn value_at(served: &Served, offset: usize) -> u64 {
    served.attach(&format!("run --offset {offset} read")).json()["values"][0].as_u64().unwrap()
}

fn wait_for_updates(served: &Served) {
    let before = value_at(served, 0);
    assert!((0..1000).any(|_| {
        sleep(Duration::from_millis(10));
        value_at(served, 0) > before
    }));
}

fn children_of(process: u32) -> Vec<String> {
    let is_child = |name: &String| {
        let status = fs::read_to_string(format!("/proc/{name}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{process}\n"))
    };
    let names = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(is_child).collect()
}

#[test]
fn four_processes_of_ten_threads_lose_no_update() {
    let stress =
        |arguments: &str| counts(&devx(&format!("-d emu memic stress --op tas {arguments} --json")).json());
    assert_eq!(stress("--processes 4 --threads 10 --ops 5000"), [200_000; 2]);
    for width in [1, 2, 4, 8] {
        assert_eq!(stress(&format!("--width {width} --offset 64 --ops 1000")), [4000; 2]);
    }
}

#[test]
fn a_lock_that_admits_two_is_caught() {
    for arguments in ["--threads 4", "--processes 4 --threads 1"] {
        let line = format!("-d emu:fault=drop:test-and-set memic stress --op tas {arguments} --json");
        let [expected, observed] = counts(&devx(&line).fails(1, "after 400000 updates").document());
        assert!(expected == 400_000 && observed < expected);
    }
}

#[test]
fn separate_processes_each_have_a_verdict_and_leave_the_total() {
    let served = Served::start("", "").ready();
    let stress = served.attaching("stress --op tas --threads 10 --ops 5000");
    for client in [(); 4].map(|()| Server::start(&stress)) {
        assert_eq!(counts(&client.finish().json()), [50_000; 2]);
    }
    served.attach("stress --op tas --offset 40").fails(2, "needs 72 bytes, and the server has 64");
    assert_eq!(served.server.interrupt().json()["value"], 200_000);
}

#[test]
fn the_updates_of_others_hide_no_loss() {
    let served = Served::start("fault=drop:test-and-set,", "").ready();
    // Each has one thread, so only the other can disturb it.
    let other = Server::start(&served.attaching("stress --op tas --threads 1 --ops 1000G"));
    wait_for_updates(&served);
    let run = served.attach("stress --op tas --threads 1").fails(1, "was not alone");
    assert!(run.stderr.contains("the same --offset and --width"), "{}", run.stderr);
    let [expected, observed] = counts(&run.document());
    assert!(observed < expected);
    other.interrupt().fails(1, "was not alone");
}

#[test]
fn a_dead_holder_is_named_with_its_cure() {
    let served = Served::start("", "").ready();
    for processes in [1, 2] {
        served.attach("run --offset 8 --width 1 tas").succeeds();
        let stress = format!("stress --op tas --processes {processes} --ops 10");
        let error =
            served.attach(&format!("{stress} --timeout 0.1")).fails(3, "its holder may have died").stderr;
        devx(error.split('`').nth(1).unwrap().strip_prefix("devx").unwrap()).succeeds();
        assert_eq!(counts(&served.attach(&stress).json()), [40 * processes; 2]);
    }
}

#[test]
fn ctrl_c_leaves_neither_a_held_lock_nor_a_child() {
    let served = Served::start("", "").ready();
    let parent = command(&served.attaching(&format!("{ENDLESS} --processes 2"))).spawn().unwrap();
    wait_for_updates(&served);
    let children = children_of(parent.id());
    interrupt::press_ctrl_c(&parent);
    let document = finish(parent, b"").fails(0, "the results so far").json();
    assert_eq!((counts(&document), &document["interrupted"]), ([value_at(&served, 0); 2], &json!(true)));
    assert_eq!((value_at(&served, 8), children.len()), (0, 2));
    assert!(children.iter().all(|child| !Path::new("/proc").join(child).exists()));
}

#[test]
fn the_death_of_a_parent_or_a_child_ends_the_others() {
    let served = Served::start("", "").ready();
    let start = || {
        let parent = command(&served.attaching(&format!("{ENDLESS} --processes 2"))).spawn().unwrap();
        wait_for_updates(&served);
        parent
    };
    let mut parent = start();
    parent.kill().unwrap();
    // The children have its standard error, so this waits for them too.
    parent.wait_with_output().unwrap();
    assert_eq!(value_at(&served, 8), 0);

    let parent = start();
    Command::new("sh").args(["-c", &format!("kill -KILL {}", children_of(parent.id())[0])]).status().unwrap();
    finish(parent, b"").fails(3, "of the test has died");
}
