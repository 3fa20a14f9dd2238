//! `devx decode` and `devx cmd --dry-run`, which need no device.

use crate::{devx, devx_reading};

const PASTE: &str = "mlx5: node7: got completion with error:
00000000 00000000 00000000 00000000
00000000 00000000 00000000 00000000
0000002a 00000000 00000000 00000000
00000000 00008115 0a000abc 01f477d2
";

#[test]
fn a_log_becomes_records() {
    let log =
        format!("\x1b]0;title\x07{PASTE}{}", "with error 5, opcode 0, len 0, vendor err 249\n".repeat(3));
    let document = devx_reading("decode --json", &log).json();
    let [record] = &document["records"].as_array().unwrap()[..] else { panic!("{document}") };
    assert_eq!((record["kind"].as_str(), record["fields"]["wc_status"].as_u64()), (Some("cqe"), Some(12)));
    assert_eq!(record["flushes"], 3);
    let text = devx_reading("decode -", &log).succeeds();
    assert!(
        text.contains("the first error") && text.contains("3 more flushed") && !text.contains('\x1b'),
        "{text}"
    );
}

#[test]
fn a_log_without_errors_is_no_failure_but_a_ruined_dump_is() {
    assert_eq!(devx_reading("decode --json", "all is well\n").json()["records"], serde_json::json!([]));
    let run = devx_reading("decode", PASTE.replace("00008115", "0000\x1b8115")).fails(2, "line 5");
    assert!(!run.stderr.contains('\x1b'));
    devx("decode /dev/zero").fails(2, "binary");
    devx("decode --as qpc /dev/zero").fails(2, "limit");
    devx_reading("decode --as qpc", "no digits").fails(2, "no hex");
    devx("decode --as qcp").fails(2, "did you mean");
}

#[test]
fn a_dry_run_prints_bytes_that_decode_reads_back() {
    let bytes = devx("cmd --dry-run INIT2RTR_QP qpn=0x40 mtu=B1024").succeeds();
    assert!(bytes.contains("0000: 05030000 00000000 00000040 00000000"), "{bytes}");
    let fields = &devx_reading("decode --as command --json", bytes).json()["records"][0]["fields"];
    assert_eq!((fields["command"].as_str(), fields["qpc.mtu"].as_u64()), (Some("INIT2RTR_QP"), Some(3)));
}

#[test]
fn a_mistaken_command_is_refused() {
    devx("cmd -n QUERY_HCA_CPA").fails(2, "did you mean QUERY_HCA_CAP");
    devx("cmd -n RTR2RTS_QP retry_count=20").fails(2, "20 does not fit qpc.retry_count");
    devx_reading("cmd -n -f -", "NOP\nNOP x=1").fails(2, "standard input: line 2");
    devx("cmd -n ACCESS_REG").fails(0, "the kernel does not pass ACCESS_REG");
}
