//! `devx memic bench`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::devx;
use crate::server::Server;

fn ops_of(rows: &Value) -> Vec<&str> {
    let ops = rows.as_array().unwrap().iter().map(|row| row["op"].as_str().unwrap());
    Vec::from_iter(BTreeSet::from_iter(ops))
}

#[test]
fn every_operation_is_measured_by_width_and_threads() {
    // More than a one-byte counter holds.
    let document = devx("-d emu memic bench --ops 300 --threads 1,3 --json").json();
    let results = document["results"].as_array().unwrap();
    let widths = |op: &str| {
        let rows = results.iter().filter(|row| row["op"] == op && row["threads"] == 3);
        Vec::from_iter(rows.map(|row| row["width"].as_u64().unwrap()))
    };
    assert_eq!(["inc", "tas", "lock"].map(widths), [[1, 2, 4, 8]; 3]);
    assert_eq!(["load", "store"].map(widths), [[4, 8]; 2]);
    assert_eq!(["fadd", "fadd-host", "cas", "cas-host"].map(widths), [[8]; 4]);
    for row in results {
        let ops = 300 * row["threads"].as_u64().unwrap();
        assert!(row["ops"] == ops && row["latency_ns"]["samples"] == ops, "{row}");
        assert!(row["ops_per_s"].as_f64() > Some(0.0) && row["latency_ns"]["p50"].is_u64(), "{row}");
    }
    assert!(results.len() == 40 && document["emulated"] == true && ops_of(&document["absent"]).is_empty());
}

#[test]
fn the_emulators_figures_are_labelled() {
    let text = devx("-d emu memic bench --op tas --width 1").succeeds();
    assert!(
        text.starts_with("emu (emulated)") && text.contains("These figures are the emulator's"),
        "{text}"
    );
}

#[test]
fn what_the_adapter_lacks_is_named_and_the_rest_measured() {
    let (local, rdma) = (["inc", "lock", "tas"], ["cas", "cas-host", "fadd", "fadd-host"]);
    for (device, absent, cause) in [("cx6dx", &local[..], "memic_operations"), ("roce=off", &rdma, "RoCE")] {
        let document = devx(&format!("-d emu:{device} memic bench --ops 5 --json")).json();
        assert_eq!(
            (&ops_of(&document["absent"])[..], ops_of(&document["results"]).len()),
            (absent, 9 - absent.len())
        );
        assert!(document["absent"][0]["reason"].as_str().unwrap().contains(cause));
    }
    devx("-d emu:cx6dx memic bench --op inc").fails(3, "none of these operations");
}

#[test]
fn an_increment_counts_only_once_a_load_has_seen_it() {
    let line = "-d emu:fault=drop:increment@10 memic bench --op inc --width 8 --threads 1 --ops 20";
    devx(line).fails(1, "the counter holds 8 after 9 increments");
}

#[test]
fn ctrl_c_gives_the_rows_so_far() {
    let bench = Server::start("-d emu memic bench --op lock,fadd --ops 1000G --json").under_way();
    let document = bench.interrupt().fails(0, "the results so far").json();
    assert!(ops_of(&document["results"]) == ["lock"] && document["interrupted"] == true, "{document}");
}
