//! `devx doctor` and `devx selftest` on the emulator in this process. The guest suite breaks a real host.

use std::io::Read;
use std::os::unix::net::UnixListener;

use serde_json::Value;

use crate::devx;

fn named<'a>(findings: &'a Value, verdict: &str) -> Vec<&'a str> {
    let chosen = findings.as_array().unwrap().iter().filter(|finding| finding["verdict"] == verdict);
    chosen.map(|finding| finding["name"].as_str().unwrap()).collect()
}

#[test]
fn doctor_tells_what_is_absent_from_what_is_broken() {
    let absent = |device: &str| {
        named(&devx(&format!("doctor -d {device} --json")).json()["steps"], "unsupported").join(", ")
    };
    assert_eq!(absent("emu"), "");
    assert_eq!(absent("emu:cx5,blueflame=off"), "BlueFlame UAR, MEMIC operations");
    assert_eq!(absent("emu:link-layer=ib"), "CAP_NET_RAW");
    for (options, step, cure) in [
        ("devx=off", "DevX context", "kernel's log"),
        ("devx=absent", "DevX context", "UCTX_EN"),
        ("fault=fail:CREATE_UMEM", "UMEM", "kernel's log"),
        ("fault=fail:ALLOC_UAR:LIM_ERR", "shared UAR", "PF_LOG_BAR_SIZE"),
        ("fault=drop:increment", "MEMIC operations", "devx selftest"),
    ] {
        assert_eq!(
            devx(&format!("doctor -d emu:{options} --json")).fails(1, cure).document()["first_broken"],
            step
        );
    }
}

#[test]
fn selftest_passes_all_that_an_adapter_offers_and_shows_no_address() {
    let whole = "emu:lag=on";
    for device in [whole, "emu:link-layer=ib,memic-endian=little,atomic-reply=big", "emu:cx5,blueflame=off"] {
        let run = devx(&format!("selftest -d {device} --wire --timeout 60000 --json"));
        assert!(!["192.0.2", "fe80", "02:00:00", "guid"].iter().any(|part| run.stdout.contains(part)));
        let document = run.json();
        let unsupported = named(&document["checks"], "unsupported");
        assert_eq!(unsupported.contains(&"MEMIC increment"), device.contains("cx5"));
        assert_eq!(unsupported.contains(&"BlueFlame doorbell"), device.contains("blueflame"));
        assert!(
            document["passed"].as_u64() > Some(20)
                && (device != whole || unsupported == ["commands on verbs"]),
            "{document:#}"
        );
    }
}

#[test]
fn selftest_finds_a_check_that_has_an_underscore_in_its_name() {
    let document = devx("selftest -d emu --timeout 60000 --json RECV_ENABLE send_enable_count").json();
    assert_eq!(named(&document["checks"], "pass"), ["RECV_ENABLE", "question: SEND_ENABLE count"]);
}

#[test]
fn selftest_sends_nothing_onto_the_wire_unless_asked() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    let far_end = UnixListener::bind(&link).unwrap();
    let has_sent = |arguments: &str| {
        devx(&format!("selftest -d emu:link={} --timeout 60000 {arguments}", link.display())).succeeds();
        far_end.accept().unwrap().0.read(&mut [0]).unwrap() > 0
    };
    assert_eq!([has_sent(""), has_sent("--wire checksums")], [false, true]);
}

#[test]
fn selftest_fails_where_a_fault_strikes_and_nowhere_else() {
    for (fault, only, expected) in [
        ("corrupt:data@1", "read gather", &["RC read"][..]),
        ("drop:data@1+", "read gather copy", &["RC read", "RC gather"]),
        (
            "corrupt:cqe:imm_inval_pkey=7",
            "immediate gather",
            &["RC write with immediate", "RC send with immediate"],
        ),
        ("corrupt:cqe:timestamp=1", "timestamps gather", &["timestamps"]),
        ("corrupt:cqe:timestamp=1", "time_of_day gather", &["time of day"]),
        ("corrupt:cqe:l4_ok=0", "--wire TSO gather", &["Ethernet TSO"]),
        ("drop:cqe@1", "read copy --timeout 50", &["RC read"]),
        (
            "corrupt:data",
            "shared_receive UD_send DC_op copy",
            &["shared receive queue", "UD send", "DC operations"],
        ),
        ("drop:cqe@5", "completion_events copy --timeout 500", &["completion events"]),
        ("fail:MODIFY_RMP", "queue_events copy", &["queue events"]),
        ("corrupt:cqe:rss_hash_result=1", "--wire Ethernet_RSS checksums", &["Ethernet RSS"]),
        ("fail:QUERY_Q_COUNTER", "counter copy", &["counter set", "port counters"]),
        ("fail:CREATE_DCT", "UD_send DC_op", &["DC operations"]),
        ("drop:increment@99", "increment threads", &["MEMIC threads"]),
        ("drop:test-and-set", "MEMIC_lock MEMIC_copy", &["MEMIC lock"]),
        ("drop:test-and-set@9+", "MEMIC_lock MEMIC_copy", &["MEMIC lock"]),
        ("fail:RTR2RTS_QP@1", "capabilities objects read", &["objects"]),
    ] {
        let document =
            devx(&format!("selftest -d emu:fault={fault} {only} --json")).fails(1, "failed").document();
        assert_eq!(named(&document["checks"], "fail"), expected, "{fault}");
        assert!(document["passed"].as_u64() > Some(0), "{fault}");
    }
    devx("selftest -d emu:devx=off").fails(3, "cannot use DevX");
    devx("selftest -d emu nothing").fails(2, "no check");
}
