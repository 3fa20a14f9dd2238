//! What `devx bench` says that one operation moves over the emulator's bus.

use serde_json::Value;

use super::everywhere;
use crate::devx;

const KEYS: [&str; 6] =
    ["doorbells", "blueflame_bytes", "wqe_bytes", "payload_reads", "payload_writes", "cqe_bytes"];

/// The same in loopback, at a client and at its server.
fn check(at_server: &str, arguments: &str, expected: [f64; 6]) {
    for run in everywhere(at_server, &format!("{arguments} --iters 130")) {
        assert_eq!(
            run.json()["results"][0]["bus"],
            Value::from_iter(KEYS.into_iter().zip(expected)),
            "{arguments}"
        );
    }
}

#[test]
fn a_batch_shares_a_doorbell_and_a_completion() {
    check("", "write --size 512", [1.0 / 32.0, 0.0, 64.0, 1.0, 1.0, 2.0]);
    check("", "write --size 100 --inline --batch 8", [0.125, 0.0, 192.0, 0.0, 1.0, 8.0]);
    check(
        "",
        "read --size 3000 --batch 4 --qps 3 --threads 2 --bidirectional",
        [0.25, 0.0, 64.0, 3.0, 3.0, 16.0],
    );
}

#[test]
fn a_lone_wqe_comes_by_blueflame_or_else_is_fetched() {
    check("", "write --size 8 --batch 1", [1.0, 64.0, 0.0, 0.0, 1.0, 64.0]);
    check("", "write --size 512 --batch 1", [1.0, 64.0, 0.0, 1.0, 1.0, 64.0]);
    check("", "write --size 100 --ping-pong", [1.0, 192.0, 0.0, 0.0, 1.0, 0.5]);
    check("", "write --size 300 --inline --latency", [1.0, 0.0, 384.0, 0.0, 1.0, 64.0]);
    // Between processes, this register also takes the doorbells of signals and credits.
    let shared = "--doorbell shared";
    check(shared, "send --size 512 --batch 1 -b --doorbell shared", [1.0, 0.0, 80.0, 1.0, 1.0, 128.0]);
    check(shared, "write --size 8 --ping-pong --qps 2 --doorbell shared", [1.0, 0.0, 64.0, 0.0, 1.0, 0.5]);
}

#[test]
fn latency_is_measured_inline_and_a_ping_pong_asks_for_one_cqe_in_128() {
    check("", "write --size 200 --latency", [1.0, 256.0, 0.0, 0.0, 1.0, 64.0]);
    check("", "write --size 8 --ping-pong", [1.0, 64.0, 0.0, 0.0, 1.0, 0.5]);
    check("", "send --size 32 --ping-pong", [1.0, 64.0, 16.0, 0.0, 0.0, 64.5]);
    check("", "send --size 40 --ping-pong", [1.0, 64.0, 16.0, 0.0, 1.0, 64.5]);
    // A buffer comes back only with its completion.
    check("", "write --size 512 --ping-pong", [1.0, 64.0, 0.0, 1.0, 1.0, 64.0]);
}

#[test]
fn each_transport_has_its_own_wqes_and_receives() {
    check("", "send --size 512 --transport rc --latency", [1.0, 64.0, 16.0, 1.0, 1.0, 128.0]);
    check("", "write --size 512 --transport uc --latency", [1.0, 64.0, 16.0, 1.0, 1.0, 128.0]);
    check("", "send --size 512 --transport ud --latency", [1.0, 128.0, 16.0, 1.0, 1.0, 128.0]);
    check("", "send --size 512 --transport dc --latency", [1.0, 128.0, 32.0, 1.0, 1.0, 128.0]);
}

#[test]
fn a_counter_in_device_memory_is_not_reached_over_the_bus() {
    check("", "atomic --latency", [1.0, 64.0, 0.0, 1.0, 2.0, 64.0]);
    check("", "atomic --latency --memic", [1.0, 64.0, 0.0, 0.0, 1.0, 64.0]);
}

#[test]
fn the_table_and_csv_show_them() {
    let table = devx("-d emu bench write --size 512 --iters 40").succeeds();
    let line = "      bus  doorbells 0.031, blueflame_bytes 0, wqe_bytes 64, payload_reads 1, payload_writes 1, cqe_bytes 2";
    assert_eq!(table.lines().last(), Some(line));
    let csv = devx("-d emu bench write --size 512 --iters 40 --csv").succeeds();
    let [names, cells] = [0, 1].map(|row| csv.lines().nth(row).unwrap().split(','));
    assert!(names.zip(cells).any(|column| column == ("bus_doorbells", "0.03125")), "{csv}");
}

#[test]
fn an_emulator_that_no_other_program_can_reach_has_nothing_to_count() {
    devx("-d emu emu bus -- true").fails(2, "devx guest -- devx emu bus");
}
