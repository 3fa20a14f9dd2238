//! `devx memic`.

use serde_json::json;

use crate::devx;

#[test]
fn two_increments_read_as_2_and_then_1() {
    for width in [1, 2, 4, 8] {
        let document =
            devx(&format!("-d emu memic run --width {width} --offset 0x48 inc inc tas tas --json")).json();
        assert_eq!(document["values"], json!([2, 1]));
    }
}

#[test]
fn values_are_host_integers_in_either_byte_order() {
    for order in ["big", "little"] {
        let memic =
            |arguments: &str| devx(&format!("-d emu:memic-endian={order} --json memic {arguments}")).json();
        assert_eq!(memic("info")["byte_order"], order);
        assert_eq!(memic("run --width 2 write=254 inc=2 read")["values"], json!([256]));
        assert_eq!(memic("run inc=0xffffffffffffffff read")["values"], json!([u64::MAX]));
    }
}

#[test]
fn rdma_atomics_and_the_host_see_one_value() {
    for options in ["memic-endian=big", "memic-endian=little", "atomic-reply=big"] {
        let steps = "fadd=5 cas=5:9 cas=1:2 read inc=250 fadd=1 tas fadd=0 write=255 fadd=1 inc read";
        let document = devx(&format!("-d emu:{options} --json memic run --offset 4104 {steps}")).json();
        assert_eq!(document["values"], json!([0, 5, 9, 9, 259, 260, 1, 255, 257]), "{options}");
    }
    assert_eq!(devx("-d emu:cx5 --json memic run write=255 fadd=1 read").json()["values"], json!([255, 256]));
}

#[test]
fn what_the_adapter_lacks_exits_3_and_a_bad_request_2() {
    devx("-d emu:cx6dx memic run inc").fails(3, "no increment operation");
    devx("-d emu:cx5 memic stress").fails(3, "no increment operation");
    devx("-d emu:cx5 memic stress --op tas --processes 2").fails(3, "no test-and-set operation");
    devx("-d emu:roce=off memic run fadd=1").fails(3, "no RDMA");
    assert_eq!(devx("-d emu:cx5 memic run write=3 read --json").json()["values"], json!([3]));
    for (arguments, cause) in [
        ("run --offset 3 inc", "not aligned"),
        ("run --offset 128K inc", "emu has 131072"),
        ("run --width 16 inc", "1, 2, 4 or 8"),
        ("run --width 1 tas inc=256", "holds up to 255"),
        ("run dec", "an operation is"),
        ("run cas=1", "cas=OLD:NEW"),
        ("run fadd=18446744073709551616", "at most 64 bits"),
        ("run --width 4 write=1 fadd=1", "RDMA atomics work on 8 bytes"),
        ("run --offset 4 cas=0:1", "not aligned"),
        ("run --offset 128K fadd=1", "emu has 131072"),
        ("dump", "--attach"),
        ("stress --width 1 --threads 2 --ops 128", "256 increments do not fit"),
        ("stress --threads 1025", "the limits are 1 and 1024"),
        ("stress --width 1 --processes 2 --threads 1 --ops 128", "256 increments do not fit"),
        ("stress --processes 65", "the limits are 1 and 64"),
        ("stress --processes 5 --threads 1024", "4096 threads in all"),
        ("stress --op tas --offset 4", "not aligned"),
        ("bench --op fadd --width 4", "fadd needs a --width of 8"),
        ("bench --threads 1,65", "the limits are 1 and 64"),
    ] {
        assert_eq!(devx(&format!("-d emu memic {arguments}")).fails(2, cause).stdout, "");
    }
}

#[test]
fn stress_counts_exactly() {
    let counts = |document: serde_json::Value| [document["expected"].clone(), document["observed"].clone()];
    let stress =
        |options: &str| devx(&format!("-d emu{options} memic stress --threads 10 --ops 5000 --json"));
    assert_eq!(counts(stress("").json()), [50_000, 50_000]);
    assert_eq!(counts(devx("-d emu memic stress -p 3 -t 2 -n 100 --offset 8 --json").json()), [600, 600]);
    assert_eq!(
        counts(stress(":fault=drop:increment@99").fails(1, "holds 49999").document()),
        [50_000, 49_999]
    );
}
