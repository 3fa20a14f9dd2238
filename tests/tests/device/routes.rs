//! The UDP source port and the LAG port of a live queue pair.

use std::sync::{Arc, Mutex};

use mlx5dv::diagnose::{SelftestOptions, Verdict, selftest};
use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{CompletionQueue, ConnectOptions, ErrorKind, GidKind, Pd, QKey, RcQp, Request, UcQp, UdQp};
use prm_layouts::values::Opcode;

use crate::harness::{IN_PROCESS, Need, Target, assert_refused};
use crate::link::{Link, next, pattern};

const UDP_PORT: Need = Need("rts2rts_qp_udp_sport and RoCE v2", |device| {
    let local = device.local_address(None, Default::default());
    device.caps().general().rts2rts_qp_udp_sport() && local.is_ok_and(|it| it.gid.kind == GidKind::RoceV2)
});

tests![
    the_source_port_changes_under_traffic_and_nothing_else_does: UDP_PORT,
    a_wrong_source_port_or_queue_pair_is_refused: UDP_PORT,
    a_source_port_needs_roce_and_its_capability: IN_PROCESS,
    the_lag_port_changes_under_traffic: IN_PROCESS,
    a_lag_port_needs_a_bond: IN_PROCESS,
    selftest_tries_both_where_they_are_offered: IN_PROCESS,
];

/// Runs `change` while a WRITE is outstanding.
fn during_a_write(link: &mut Link, seed: u64, change: impl FnOnce(&mut RcQp)) {
    let data = pattern(seed, 4096);
    link.here.post(Request::write(link.buffer(&data), link.region.remote())).unwrap();
    change(&mut link.here);
    next(&mut link.here_cq);
    assert_eq!(link.region.to_vec(0, data.len()).unwrap(), data);
}

fn the_source_port_changes_under_traffic_and_nothing_else_does(target: &Target) {
    let mut link = Link::new(&target.open());
    let mut path = *link.here.query().unwrap().primary_address_path();
    for port in [0xc000, 55_555, u16::MAX] {
        during_a_write(&mut link, port.into(), |qp| qp.set_udp_source_port(port).unwrap());
        assert_eq!(link.here.query().unwrap().primary_address_path(), path.set_udp_sport(port));
    }

    let mut unreliable = UcQp::new(&link.pd, &mut link.here_cq).unwrap();
    unreliable.connect(&unreliable.endpoint()).unwrap();
    unreliable.set_udp_source_port(50_000).unwrap();
    assert_eq!(unreliable.query().unwrap().primary_address_path().udp_sport(), 50_000);
}

fn a_wrong_source_port_or_queue_pair_is_refused(target: &Target) {
    let (pd, invalid) = (Pd::new(&target.open()).unwrap(), ErrorKind::InvalidInput);
    let (cq, _ring) = CqBuilder::new(pd.device(), 8).create().unwrap();
    let (mut datagrams, _rings) = QpBuilder::new(&pd, &cq).datagram(QKey::default()).create().unwrap();
    assert_refused(datagrams.set_udp_source_port(50_000), invalid, "of type UD");

    let hooked = Arc::new(Mutex::new(Vec::new()));
    let seen = hooked.clone();
    let note = move |opcode, _: &mut _, _: &mut _| {
        seen.lock().unwrap().push(opcode);
        Ok(())
    };
    let (mut qp, _rings) = unsafe { QpBuilder::new(&pd, &cq).hook(note) }.create().unwrap();
    assert_refused(qp.set_udp_source_port(50_000), invalid, "is in state INIT, and RTS2RTS_QP needs RTS");
    qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
    assert_refused(qp.set_udp_source_port(49_151), invalid, "49152 to 65535, not 49151");
    qp.set_udp_source_port(50_000).unwrap();
    assert_eq!(hooked.lock().unwrap()[3..], [Opcode::RTR2RTS_QP, Opcode::RTS2RTS_QP]);
}

fn a_source_port_needs_roce_and_its_capability(_: &Target) {
    let refusal = |options| Link::new(&Target::emulator(options).open()).here.set_udp_source_port(50_000);
    assert_refused(refusal("without=udp-port"), ErrorKind::Unsupported, "rts2rts_qp_udp_sport");
    assert_refused(refusal("link-layer=ib"), ErrorKind::InvalidInput, "only RC and UC on RoCE v2");
}

fn the_lag_port_changes_under_traffic(_: &Target) {
    let mut link = Link::new(&Target::emulator("lag=on").open());
    assert_eq!(link.here.lag_port().unwrap(), None);
    for port in [2, 1] {
        during_a_write(&mut link, port.into(), |qp| qp.set_lag_port(port).unwrap());
        for wrong in [0, 3] {
            assert_refused(link.here.set_lag_port(wrong), ErrorKind::InvalidInput, "has ports 1 to 2");
        }
        let found = link.here.lag_port().unwrap().unwrap();
        assert_eq!((found.configured, found.active), (port, Some(port)));
    }

    let mut cq = CompletionQueue::new(link.pd.device(), 1024).unwrap();
    let mut datagrams = UdQp::new(&link.pd, &mut cq).unwrap();
    datagrams.set_lag_port(2).unwrap();
    assert_eq!(datagrams.lag_port().unwrap().map(|it| it.configured), Some(2));
    let unconnected = RcQp::new(&link.pd, &mut cq).unwrap().set_lag_port(1);
    assert_refused(unconnected, ErrorKind::InvalidInput, "needs RTS");
}

fn a_lag_port_needs_a_bond(_: &Target) {
    let mut link = Link::new(&Target::emulator("lag=off").open());
    assert_refused(link.here.lag_port(), ErrorKind::Unsupported, "bonded");
    assert_refused(link.here.set_lag_port(1), ErrorKind::Unsupported, "bonded");
}

fn selftest_tries_both_where_they_are_offered(_: &Target) {
    let mut options = SelftestOptions::default();
    options.only = vec!["live UDP".into(), "live LAG".into()];
    let verdicts =
        |host| Vec::from_iter(selftest(&Target::emulator(host).open(), &options).map(|it| it.verdict));
    assert_eq!(verdicts("lag=on"), [Verdict::Pass; 2]);
    assert_eq!(verdicts("link-layer=ib"), [Verdict::Unsupported; 2]);
}
