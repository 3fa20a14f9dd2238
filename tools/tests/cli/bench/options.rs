//! Each choice of what to measure: verified in loopback and between two processes.

use std::collections::BTreeSet;

use rustix::process::{Resource, geteuid, getrlimit};
use serde_json::{Value, json};

use super::{Site, everywhere};
use crate::devx;

/// `expected` has members of the document, or of each of its results.
#[track_caller]
fn verified(at_server: &str, arguments: &str, expected: Value) -> [Value; 3] {
    let documents = everywhere(at_server, &format!("{arguments} --verify")).map(|run| run.json());
    for document in &documents {
        let results = document["results"].as_array().unwrap();
        assert!(!results.is_empty() && document["emulated"] == true, "{arguments}: {document}");
        for result in results {
            assert!(
                result["verified"] == true && result["latency_ns"]["p50"].is_u64(),
                "{arguments}: {result}"
            );
            for (key, value) in expected.as_object().unwrap() {
                assert_eq!(
                    result.get(key).unwrap_or(&document[key]),
                    value,
                    "{arguments}: {key} in {document}"
                );
            }
        }
    }
    documents
}

const EVERY_WAY: [&str; 11] = [
    "write",
    "read",
    "send",
    "atomic",
    "write -c uc",
    "send -c uc",
    "send -c ud",
    "write -c dc",
    "read -c dc",
    "send -c dc",
    "atomic -c dc",
];

#[test]
fn queue_pairs_share_threads_and_their_messages_add_up() {
    for op in EVERY_WAY {
        let arguments = format!("{op} --qps 5 --threads 2 --iters 70 --depth 12 --batch 5");
        verified("", &arguments, json!({"completed": 350, "qps": 5, "threads": 2, "depth": 12, "batch": 5}));
    }
    verified("", "send --threads 3 --iters 10", json!({"completed": 30, "qps": 3}));
    // More than one message names.
    verified("", "write --qps 60 --iters 3 --gid ipv6", json!({"completed": 180}));
}

#[test]
fn both_directions_add_up() {
    let small = EVERY_WAY.into_iter().chain(["atomic --memic"]).map(|op| (op, 70));
    // The last is so large that a target has room for only one.
    for (op, iters) in small.chain([("write -s 520K", 2)]) {
        let arguments = format!("{op} --bidirectional --qps 2 --threads 2 --iters {iters} --depth 8");
        verified("", &arguments, json!({"completed": 4 * iters, "bidirectional": true}));
    }
}

#[test]
fn a_duration_ends_a_stream_and_each_kind_of_latency() {
    for mode in [
        "write --qps 3",
        "atomic -b --threads 2",
        "send -c ud -b",
        "read --latency",
        "send --ping-pong --qps 2",
    ] {
        let [loopback, client, server] = verified("", &format!("{mode} --duration 0.2"), json!({}));
        assert_eq!(client["results"][0]["completed"], server["results"][0]["completed"]);
        for document in [loopback, client] {
            let result = &document["results"][0];
            assert!(
                result["seconds"].as_f64() >= Some(0.2) && result["completed"].as_u64() > Some(0),
                "{result}"
            );
            if document["latency_only"] == true {
                assert_eq!(result["latency_ns"]["samples"], result["completed"], "{mode}");
            }
        }
    }
}

#[test]
fn latency_alone_samples_every_message() {
    for op in ["write", "read -c dc", "atomic -A cas", "send -c ud", "send -c uc"] {
        let expected =
            json!({"completed": 60, "latency_only": true, "ping_pong": false, "busy_ns_per_msg": null});
        for document in verified("", &format!("{op} --latency --qps 3 --threads 2 --iters 20"), expected) {
            assert_eq!(document["results"][0]["latency_ns"]["samples"], 60);
        }
    }
}

#[test]
fn a_ping_pong_takes_half_of_each_round_trip() {
    for op in ["write", "send", "write -c uc", "send -c uc", "send -c ud", "write -c dc", "send -c dc"] {
        let arguments = format!("{op} --ping-pong --size 0,100,1000 --qps 2 --iters 20");
        for document in verified("", &arguments, json!({"completed": 40, "ping_pong": true})) {
            let results = document["results"].as_array().unwrap();
            assert_eq!(Vec::from_iter(results.iter().map(|result| &result["inline"])), [true, true, false]);
            for result in results {
                let round_trips = 2.0 * 40.0 * result["latency_ns"]["mean"].as_f64().unwrap() / 1e9;
                assert!(0.99 * round_trips <= result["seconds"].as_f64().unwrap(), "{result}");
            }
        }
    }
}

/// With `--verify` a WRITE has an immediate value, so this is the one way that it cannot try.
#[test]
fn a_write_ping_pong_watches_memory_for_more_messages_than_it_has_markers() {
    for (at_server, options) in
        [("", "-s 1,300 --qps 3 --threads 2"), ("", "-s 5000 -c uc --qps 3"), ("--memory dma-buf", "--qps 3")]
    {
        for run in everywhere(at_server, &format!("write --ping-pong {options} --iters 130")) {
            assert_eq!(run.json()["results"][0]["completed"], 390, "{options}");
        }
    }
}

#[test]
fn every_atomic_counts_at_every_width() {
    for kind in ["fadd", "cas", "masked-fadd", "masked-cas"] {
        for way in ["", "-c dc", "--memic"] {
            // Three phases of these pass 256, where a masked count starts again.
            let arguments = format!("atomic --atomic {kind} --sweep {way} --qps 2 --iters 90");
            for document in verified("", &arguments, json!({"completed": 180, "atomic": kind})) {
                let sizes = Vec::from_iter(
                    document["results"].as_array().unwrap().iter().map(|it| it["size"].clone()),
                );
                assert_eq!(sizes, if kind.contains("masked") { &[4, 8, 16, 32][..] } else { &[8] });
            }
        }
    }
    let sweep = devx(
        "-d emu:without=wide-atomics,atomic-reply=big bench atomic -A masked-cas -a -n 9 --verify --json",
    )
    .json();
    assert_eq!(sweep["results"].as_array().unwrap().len(), 2);
}

#[test]
fn every_operation_runs_on_a_dma_buf() {
    for op in [
        "write -s 5000 -b",
        "read -s 5000",
        "send",
        "send -c ud",
        "send -c dc --ping-pong",
        "atomic -A masked-cas -s 32",
    ] {
        verified(
            "--memory dma-buf",
            &format!("{op} --memory dma-buf --qps 2 --iters 40"),
            json!({"memory": "dma-buf"}),
        );
    }
}

/// The guest has huge pages, and tries them for every operation.
#[test]
fn huge_pages_are_used_or_the_way_to_get_them_is_named() {
    let run = devx("-d emu bench write --memory huge --threads 2 --iters 40 --verify --json");
    let free = std::fs::read_to_string("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages");
    match run.status {
        0 => {
            assert!(free.is_ok_and(|free| free.trim() != "0") && run.json()["results"][0]["verified"] == true)
        }
        // Each thread has a page for its requests, its receives and its slots.
        _ => _ = run.fails(3, &format!("cannot allocate {} bytes", 6 << 21)),
    }
}

#[test]
fn a_depth_is_kept_as_far_as_memory_may_be_locked() {
    let locked = getrlimit(Resource::Memlock).current.filter(|_| !geteuid().is_root());
    let room = locked.map_or(1 << 30, |locked| (locked / 4).clamp(2 << 20, 1 << 30));
    for (arguments, size, depth) in [("send --depth 24 --batch 20", 128 << 10, 24), ("write", 1100 << 10, 2)]
    {
        let expected = json!({"depth": (room / size).min(depth), "completed": 25});
        verified("", &format!("{arguments} --size {size} --iters 25"), expected);
    }
    let lowered = devx("-d emu bench send --size 256K --depth 8192 --port 2");
    lowered.fails(2, &format!("the depth is lowered, to {} at 256 KiB", room >> 18));
}

#[test]
fn inline_data_goes_by_size() {
    for op in ["write", "send -c ud", "write -c uc --immediate"] {
        for document in verified("", &format!("{op} --size 32,33 --inline-size 32 --iters 40 -b"), json!({}))
        {
            assert_eq!([&document["results"][0]["inline"], &document["results"][1]["inline"]], [true, false]);
        }
    }
}

#[test]
fn the_loops_that_check_nothing_count_the_same() {
    for op in EVERY_WAY.into_iter().chain([
        "write --immediate",
        "write --inline",
        "send --inline",
        "send --memory dma-buf",
    ]) {
        for run in everywhere("", &format!("{op} --bidirectional --qps 3 --iters 300 --depth 50")) {
            assert_eq!(run.json()["results"][0]["completed"], 1800, "{op}");
        }
    }
}

#[test]
fn the_short_options_of_perftest_are_the_long_ones() {
    let short =
        "atomic -A CMP_AND_SWAP -c DC -q 2 -b -n 9 -s 8 -t 6 -l 2 -m 512 -T 32 -S 1 -o 2 -x 1 -i 1 -H";
    let expected = json!({
        "atomic": "cas", "transport": "dc", "qps": 2, "bidirectional": true, "completed": 36, "depth": 6, "batch": 2,
        "mtu": 512, "tclass": 32, "sl": 1, "gid_index": 1, "port": 1,
    });
    let document = &devx(&format!("-d emu bench {short} --verify --json")).json();
    let result = &document["results"][0];
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(result.get(key).unwrap_or(&document[key]), value, "{key}");
    }
    assert!(result["histogram"].is_array() && result["verified"] == true);
}

/// Each queue pair has one message in each of three phases, or two in each of two, and all follow 3 to 5 packets of
/// control messages. The threads' order varies, so strikes are repeated until each queue pair has had one.
#[test]
fn a_corrupted_payload_on_any_one_queue_pair_fails_both_ends() {
    for (op, is_at_server) in [
        ("write", true),
        ("read", false),
        ("send -c ud", true),
        ("write -c uc -b -n 2", false),
        ("send -c dc --memory dma-buf", true),
        ("atomic -A cas", false),
        ("atomic -A masked-fadd -s 16", false),
        ("write --ping-pong -n 2", false),
        ("send --latency -n 2", true),
    ] {
        let mut struck = BTreeSet::new();
        let arguments =
            format!("{op} {} --qps 3 --threads 2 --verify", if op.contains("-n") { "" } else { "-n 1" });
        let mut strikes = (6..13).cycle().take(70);
        while struck.len() < 3 {
            let strike = strikes.next().unwrap_or_else(|| panic!("{op}: only {struck:?} were struck"));
            let fault = format!("fault=corrupt:data@{strike}");
            let [at_server, at_client] = if is_at_server { [&fault, ""] } else { ["", &fault] };
            let runs = Site::new(at_server, op.split(' ').next().unwrap()).run(at_client, &arguments);
            let [client, server] = runs.map(|run| {
                let run = run.fails(1, "wrong data");
                assert_eq!(run.document()["results"][0]["verified"], false);
                run.stderr.split_once("on queue pair ").unwrap().1[..1].to_owned()
            });
            assert_eq!(client, server);
            struck.insert(client);
        }
    }
}
