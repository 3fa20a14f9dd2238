//! `devx bench` in loopback.

use serde_json::json;

use crate::devx;
use crate::server::Server;

#[test]
fn every_operation_is_verified_on_every_kind_of_port_and_doorbell() {
    for device in ["emu", "emu:link-layer=ib", "emu:cx5,blueflame=off,atomic-reply=big"] {
        for op in ["write -s 0,65,5000", "read -s 1,5000", "send -s 0,5000", "send -s 200 --inline", "atomic"]
        {
            let document =
                devx(&format!("-d {device} bench {op} --iters 100 --depth 16 --verify --json")).json();
            assert_eq!(document["doorbell"] == "BlueFlame", !device.contains("blueflame=off"));
            let results = document["results"].as_array().unwrap();
            assert_eq!(results.len(), op.split(',').count());
            for result in results {
                assert_eq!((&result["completed"], &result["verified"]), (&json!(100), &json!(true)), "{op}");
                assert!(result["msgs_per_s"].as_f64() > Some(0.0) && result["latency_ns"]["p50"].is_u64());
            }
        }
    }
}

#[test]
fn datagrams_dynamic_connections_and_device_memory_are_verified() {
    for device in ["emu", "emu:link-layer=ib"] {
        for op in [
            "send --transport ud -s 0,1024",
            "send --transport ud -s 200 --inline",
            "write --transport dc -s 0,5000",
            "read --transport dc -s 5000",
            "send --transport dc -s 100 --inline",
            "atomic --transport dc",
            "atomic --memic",
        ] {
            let document =
                devx(&format!("-d {device} bench {op} --iters 100 --depth 16 --verify --json")).json();
            for result in document["results"].as_array().unwrap() {
                assert_eq!((&result["completed"], &result["verified"]), (&json!(100), &json!(true)), "{op}");
            }
        }
    }
    let sweep = devx("-d emu bench send --transport ud --sweep --iters 5 --json").json();
    assert_eq!(sweep["results"].as_array().unwrap().last().unwrap()["size"], 1024);
}

#[test]
fn a_sweep_ends_at_the_size_that_is_given() {
    let document = devx("-d emu bench write --sweep --size 12 --iters 5 --json").json();
    let results = document["results"].as_array().unwrap();
    assert_eq!(Vec::from_iter(results.iter().map(|result| &result["size"])), [1, 2, 4, 8, 12]);
    assert_eq!(results[0]["verified"], false, "nothing was checked");
}

#[test]
fn one_wrong_or_missing_payload_is_found() {
    for op in ["write", "read", "send"] {
        for fault in ["corrupt:data@150", "drop:data@150"] {
            let run = devx(&format!("-d emu:fault={fault} bench {op} --iters 100 --verify --json"));
            assert_eq!(run.fails(1, "of message 149").document()["results"][0]["verified"], false);
        }
    }
}

#[test]
fn a_failure_keeps_the_sizes_that_were_measured() {
    let run = devx("-d emu:fault=fail:CREATE_QP@3:NO_RES bench write --size 8,16 --iters 10 --json");
    assert_eq!(
        run.fails(3, "the firmware refused CREATE_QP: status NO_RES").document()["results"][0]["size"],
        8
    );
}

#[test]
fn every_corrupted_payload_is_found_on_every_transport() {
    let reliable =
        ["write -s 1", "write -s 5000", "read -s 1", "read -s 5000", "send -s 1", "send -s 5000", "atomic"];
    let reliable = ["rc", "dc"].into_iter().flat_map(|transport| reliable.map(|op| (transport, op)));
    for (transport, op) in reliable.chain(["send -s 1", "send -s 64", "send -s 1024"].map(|op| ("ud", op))) {
        for strike in [1, 2, 3, 24] {
            let device = format!("emu:fault=corrupt:data@{strike}");
            let run = devx(&format!("-d {device} bench {op} --transport {transport} --iters 20 --verify"));
            assert!(
                run.status == 1 && run.stderr.contains("wrong data"),
                "{transport} {op} @{strike}: {run:?}"
            );
        }
    }
}

#[test]
fn an_adapter_that_dies_ends_all_threads() {
    devx("-d emu:fault=lose:cqe@20 bench write --qps 4 --threads 2").fails(3, "has fallen silent");
}

#[test]
fn a_message_that_an_unreliable_transport_loses_is_reported() {
    let runs = ["send -c uc", "write -c uc", "write -c uc --ping-pong"]
        .map(|op| Server::start(&format!("-d emu:loss=5%,seed=1 bench {op} --iters 500")));
    runs.into_iter().for_each(|run| _ = run.finish().fails(3, "the network has lost"));
}

#[test]
fn each_batch_has_one_completion_entry() {
    for (batch, entries) in [(1, 60), (8, 8), (32, 2)] {
        let run = devx(&format!("-d emu --trace bench write --iters 60 --depth 256 --batch {batch}"));
        // The warm-up has as many, and each latency sample one.
        assert_eq!(run.stderr.matches("devx_emulator::cqe").count(), 2 * entries + 60, "{batch}");
    }
}
