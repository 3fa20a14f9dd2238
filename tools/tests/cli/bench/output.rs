//! The forms in which `devx bench` prints its results.

use std::collections::BTreeMap;

use super::everywhere;
use crate::devx;

#[test]
fn csv_has_a_row_for_each_size_that_says_it_is_emulated() {
    let text = devx("-d emu bench send --size 8,100 --qps 2 --iters 20 --cpus any --verify --csv").succeeds();
    let rows: Vec<BTreeMap<String, String>> =
        csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row["size"])), ["8", "100"]);
    for row in rows {
        let cells =
            ["device", "emulated", "op", "qps", "completed", "verified", "atomic"].map(|key| &row[key]);
        assert_eq!(cells, ["emu", "true", "send", "2", "40", "true", ""]);
        let number = |key: &str| row[key].parse::<f64>().unwrap();
        assert!((number("msgs_per_s") * number("seconds") - 40.0).abs() < 1e-6, "{row:?}");
        assert!(number("latency_ns_min") <= number("latency_ns_p50") && number("cpu_ns_per_msg") > 0.0);
    }
    let wrong =
        devx("-d emu:fault=corrupt:data@3 bench send --iters 20 --verify --csv").fails(1, "wrong data");
    assert!(wrong.stdout.contains(",64,20,false,"), "{wrong:?}");
}

#[test]
fn a_histogram_has_every_sample_at_both_ends() {
    for run in everywhere("--histogram", "write --latency --iters 300 --histogram --verify") {
        let result = &run.json()["results"][0];
        let bins = result["histogram"].as_array().unwrap();
        assert_eq!(bins.iter().map(|bin| bin["count"].as_u64().unwrap()).sum::<u64>(), 300);
        assert_eq!(bins.last().unwrap()["up_to_ns"], result["latency_ns"]["max"]);
    }
    let text = devx("-d emu bench write --latency --iters 300 --histogram --verify").succeeds();
    let bins = text.lines().filter_map(|line| Some(line.split_once(" to ")?.1.split_whitespace().skip(2)));
    let bins =
        Vec::from_iter(bins.map(|mut words| {
            (words.next().unwrap().parse::<u64>().unwrap(), words.next().unwrap_or("").len())
        }));
    assert_eq!(bins.iter().map(|bin| bin.0).sum::<u64>(), 300, "{text}");
    assert!(
        bins.iter().max().unwrap().1 == 40 && bins.iter().all(|&(count, bar)| (count == 0) == (bar == 0)),
        "{text}"
    );
}

#[test]
fn each_end_has_its_own_processor_time_with_and_without_its_waits() {
    let times = everywhere("", "read --iters 3000 --verify").map(|run| {
        let result = &run.json()["results"][0];
        ["cpu_ns_per_msg", "busy_ns_per_msg"].map(|key| result[key].as_f64().unwrap())
    });
    assert!(times.iter().all(|[cpu, busy]| busy <= cpu) && times[0][1] > 0.0, "{times:?}");
    let [_, [client, _], [server, _]] = times;
    assert!(server < client, "the target of a READ sleeps: {times:?}");
}

#[test]
fn the_heading_says_what_was_measured_and_on_what() {
    let text = devx("-d emu bench atomic -A cas -q 3 --threads 2 -b -m 512 -T 8 -S 1 --memory dma-buf -n 9 --cpu-time --verify").succeeds();
    let lines = Vec::from_iter(text.lines());
    assert_eq!(
        lines[0],
        "emu (emulated)  RC cas, loopback, BlueFlame doorbell, 3 queue pairs, 2 threads, the sum of both directions"
    );
    assert_eq!(lines[2], "MTU 512, traffic class 8, service level 1, dma-buf");
    assert!(lines[4].ends_with("max   CPU/msg  busy/msg") && lines[5].ends_with("s  verified"), "{text}");
    assert_eq!(lines[4].len(), lines[5].trim_end_matches("  verified").chars().count());
}
