//! Ports that lack an IP address of one family, or of both.

use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::diagnose::{self, Verdict};
use mlx5dv::{Access, CompletionQueue, Device, GidKind, GidSelector, Inline, Pd, RcQp, Region, Request};

use crate::{PATIENCE, assert_finding, open, step, unsupported};

#[test]
fn selftest_passes_with_no_ip_address() {
    // Only RoCE v1 is left, which has no UDP.
    assert_eq!(unsupported("ip=none,lag=on"), ["live UDP source port"]);
}

#[test]
fn the_gid_that_is_chosen_can_be_resolved_and_its_reason_is_true() {
    for (ip, selector, index, reason) in [
        ("none", GidSelector::Best, 0, "its interface lacks the IPv6 address that RoCE v2 needs"),
        ("ipv6", GidSelector::Best, 1, "the port has no routable address"),
        ("ipv4", GidSelector::Best, 3, "it is RoCE v2 and routable"),
        ("ipv4", GidSelector::Ipv6, 0, "its interface lacks the IPv6 address that RoCE v2 needs"),
        ("both", GidSelector::Ipv6, 1, "the port has no routable IPv6 address"),
        ("none", GidSelector::Index(1), 1, "it was asked for"),
    ] {
        let local = open(&format!("ip={ip}")).local_address(None, selector).unwrap();
        assert!(local.gid.index == index && local.reason.contains(reason), "{ip}, {selector:?}: {local}");
    }
}

#[test]
fn a_port_that_is_down_keeps_to_roce_v2_for_when_it_comes_up() {
    let adapter = Adapter::start(&"ip=none".parse().unwrap()).unwrap();
    adapter.set_port_up(false);
    let local = Device::open_emulated(&adapter).unwrap().local_address(None, GidSelector::Best).unwrap();
    assert_eq!(local.gid.kind, GidKind::RoceV2);
}

#[test]
fn two_hosts_with_no_ip_address_reach_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let options = format!("ip=none,link={}", folder.path().join("link").display());
    let [(_, mut cq, mut here), (far_pd, _far_cq, mut there)] = [(); 2].map(|()| {
        let device = open(&options);
        let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
        let qp = RcQp::new(&pd, &mut cq).unwrap();
        (pd, cq, qp)
    });
    here.connect(&there.endpoint()).unwrap();
    there.connect(&here.endpoint()).unwrap();
    let region = Region::new(&far_pd, 8, Access::REMOTE).unwrap();
    here.post(Request::write(Inline(b"arrived!"), region.remote())).unwrap();
    cq.wait(PATIENCE).unwrap();
    assert_eq!(region.to_vec(0, 8).unwrap(), b"arrived!");
}

#[test]
fn doctor_resolves_the_gid_that_it_names() {
    assert_finding(&step("ip=none", "GID"), Verdict::Pass, &["GID 0", "RoCE v1", "resolves"]);
    assert_finding(&step("", "GID"), Verdict::Pass, &["GID 3", "RoCE v2", "resolves"]);
    // An address handle needs a protection domain, and the GID step makes the last one.
    let broken = (1..).map(|nth| diagnose::doctor(Some(&format!("emu:fault=fail:ALLOC_PD@{nth}"))).unwrap());
    let last = broken.map_while(|examination| Some(examination.first_broken()?.name)).last();
    assert_eq!(last, Some("GID"));
}
