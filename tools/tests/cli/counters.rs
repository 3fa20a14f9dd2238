//! `devx counters` on the emulator. The guest suite holds it against sysfs and ethtool.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use crate::interrupt::press_ctrl_c;
use crate::{command, devx};

#[test]
fn each_counter_has_a_number_and_a_meaning_or_else_a_reason() {
    let (document, text) = (devx("-d emu counters --json").json(), devx("-d emu counters").succeeds());
    let groups = document["counters"].as_object().unwrap();
    assert_eq!(Vec::from_iter(groups.keys()), ["traffic", "errors", "retries", "congestion"]);
    for (group, counters) in groups {
        assert!(counters.as_object().unwrap().len() > 4, "{group}");
        for (name, value) in counters.as_object().unwrap() {
            let meaning = document["meanings"][group][name].as_str().unwrap();
            let line = text.lines().find(|line| line.split_whitespace().next() == Some(name)).unwrap();
            assert!(value.is_u64() && line.ends_with(meaning), "{line}");
        }
    }
    assert_eq!(document["counters"]["retries"].get("roce_adp_retrans"), None);
    let why = document["absent"]["retries"]["roce_adp_retrans"].as_str().unwrap();
    assert!(why.contains("roce_accl") && text.contains(why), "{why}");
}

#[test]
fn without_devx_it_shows_what_linux_does() {
    let document = devx("-d emu:devx=off counters --json").json();
    assert_eq!(document["counters"]["retries"]["packet_seq_err"], 0);
    assert!(document["absent"]["traffic"]["rx_vport_unicast_bytes"].as_str().unwrap().contains("DevX"));
}

#[test]
fn bad_input_is_named() {
    devx("-d emu counters --port 2").fails(2, "has no port 2");
    devx("-d emu counters --port 0").fails(2, "the limits are 1 and 255");
    devx("-d emu counters --duration 1").fails(2, "--watch");
    devx("-d emu counters --interval 1").fails(2, "--watch");
    devx("-d emu counters --watch --duration 0").fails(2, "seconds above 0");
    devx("-d emu counters --watch --duration nan").fails(2, "seconds above 0");
    devx("-d emu counters --watch --interval 0.01").fails(2, "the shortest is 0.1");
    devx("-d emu:function=switchdev counters --port 2").fails(3, "belongs to another function");
}

#[test]
fn a_watch_of_an_idle_port_shows_no_counter() {
    let text = devx("-d emu counters --watch --duration 0.01").succeeds();
    assert!(text.contains("nothing moved") && !text.contains("packets"), "{text}");
    let document = devx("-d emu counters --watch --duration 0.01 --json").json();
    let nothing = json!({"traffic": {}, "errors": {}, "retries": {}, "congestion": {}});
    assert_eq!([&document["changes"], &document["rates"], &document["unknown"]], [&nothing; 3]);
    assert!(document["counters"]["traffic"]["rx_bytes_phy"] == 0 && document["interrupted"] == false);
}

#[test]
fn a_watch_shows_what_moves_as_it_does_and_ends_with_the_sum() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    // The duration only ends a run that has gone wrong.
    let arguments = format!("-d emu:link={} counters --watch --interval 0.1 --duration 60", link.display());
    let mut child = command(&arguments).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    let mut wait_for =
        |word: &str| stdout.by_ref().lines().map(Result::unwrap).find(|line| line.contains(word)).unwrap();
    wait_for("port 1");
    let mut cable = UnixStream::connect(&link).unwrap();
    let broadcast = [&100u32.to_be_bytes()[..], &[0xff; 100]].concat();
    for _ in 0..2 {
        cable.write_all(&broadcast).unwrap();
        assert_eq!(wait_for("rx_bytes_phy").split_whitespace().nth(1), Some("+104"));
    }
    press_ctrl_c(&child);
    let lines = stdout.lines().map(Result::unwrap).skip_while(|line| !line.contains("change"));
    let sums = lines.filter(|line| line.starts_with("  "));
    let sums = sums.map(|line| Vec::from_iter(line.split_whitespace().take(2)).join(" "));
    assert_eq!(
        Vec::from_iter(sums),
        [
            "rx_vport_broadcast_packets 2",
            "rx_vport_broadcast_bytes 200",
            "rx_packets_phy 2",
            "rx_bytes_phy 208",
            "rx_steer_missed_packets 2"
        ]
    );
    assert!(child.wait().unwrap().success());
}
