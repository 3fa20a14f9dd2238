//! Older kernels, firmware with fewer events, and a process without CAP_NET_RAW.

use mlx5dv::devx_cmds::Errno;
use mlx5dv::devx_cmds::caps::{Absent, Capabilities, Mode, Page};
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::diagnose::Verdict;
use mlx5dv::ethernet::SendQueue;
use mlx5dv::{Device, Pd};

use crate::{assert_finding, open, selftest, step, unsupported};

#[test]
fn a_withheld_page_leaves_the_others_and_a_failing_adapter_does_not() {
    for (kernel, errno) in [("5.15", Some(Errno::EINVAL)), ("6.17", None)] {
        let adapter = Adapter::start(&format!("kernel={kernel}").parse().unwrap()).unwrap();
        let device = Device::open_emulated(&adapter).unwrap();
        let pages = Capabilities::query_all(&device).unwrap().pages(Mode::Current).count();
        // The first two are the general page's current and maximum values.
        let third = |status: &str| {
            adapter.inject(&[format!("fail:QUERY_HCA_CAP@3:{status}").parse().unwrap()]);
            Capabilities::query_all(&device)
        };
        let caps = third("BAD_PARAM").unwrap();
        assert_eq!(caps.pages(Mode::Current).count(), pages - 1);
        let refusals = Page::ALL.iter().filter_map(|&page| match caps.bytes(page, Mode::Current) {
            Err(Absent::Refused(_, error)) => Some(error.errno()),
            _ => None,
        });
        assert_eq!(refusals.collect::<Vec<_>>(), [errno]);
        third("INT_ERR").unwrap_err();
    }
}

#[test]
fn an_adapter_opens_without_a_page_that_firmware_withholds() {
    for kernel in ["5.15", "6.17"] {
        let device = open(&format!("kernel={kernel},fault=fail:QUERY_HCA_CAP@2:BAD_PARAM"));
        assert!(matches!(device.caps().bytes(Page::Atomic, Mode::Current), Err(Absent::Refused(..))));
        assert!(device.caps().roce().is_some());
        Device::open(&format!("emu:kernel={kernel},fault=fail:QUERY_HCA_CAP@1:BAD_PARAM")).unwrap_err();
    }
}

#[test]
fn selftest_has_no_failure_on_linux_5_15() {
    assert_eq!(unsupported("kernel=5.15,lag=on"), ["firmware refusals", "queue events"]);
    assert_finding(&step("kernel=5.15", "CAP_NET_RAW"), Verdict::Pass, &[]);
}

#[test]
fn a_refusal_answers_a_question_though_it_is_only_an_error_number() {
    let answers = selftest("kernel=5.15,fault=fail:CREATE_QP:BAD_PARAM", &["UD through DevX"]);
    assert_finding(&answers[0], Verdict::Pass, &["refused with EINVAL"]);
    let answers = selftest("kernel=5.15,fault=fail:CREATE_QP:INT_ERR", &["UD through DevX"]);
    assert_finding(&answers[0], Verdict::Fail, &["EIO"]);
}

#[test]
fn selftest_tells_a_kernel_that_keeps_shared_queue_events_from_a_limit_that_never_fired() {
    let check = |options| selftest(options, &["queue events"]).remove(0);
    assert_finding(&check("kernel=6.8"), Verdict::Unsupported, &["Linux 6.8", "85fe9f565d2d"]);
    assert_finding(&check("kernel=6.8,fault=corrupt:QUERY_RMP"), Verdict::Fail, &["limit"]);
    assert_finding(&check("kernel=6.17"), Verdict::Pass, &[]);
}

#[test]
fn selftest_has_no_failure_on_firmware_with_fewer_events() {
    assert_eq!(unsupported("events=legacy,lag=on"), [] as [&str; 0]);
    assert_eq!(unsupported("events=none,lag=on"), ["queue events"]);
}

#[test]
fn the_kernel_is_asked_whether_it_grants_net_raw() {
    assert_finding(&step("net-raw=off", "CAP_NET_RAW"), Verdict::Unsupported, &["--cap-add NET_RAW"]);
    assert!(selftest("net-raw=off", &["Ethernet"]).iter().all(|it| it.verdict == Verdict::Unsupported));
    for (net_raw, is_named) in [("off", true), ("on", false)] {
        let device = open(&format!("net-raw={net_raw},fault=fail:CREATE_SQ:BAD_PARAM"));
        let error = SendQueue::new(&Pd::new(&device).unwrap()).unwrap_err();
        assert_eq!(error.to_string().contains("CAP_NET_RAW"), is_named, "{error}");
    }
}
