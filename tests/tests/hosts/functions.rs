//! Functions with RoCE off, in switchdev mode, virtual or in a bond.

use std::time::Instant;

use mlx5dv::diagnose::Verdict;
use mlx5dv::ethernet::{Filter, Flow, Mac, Priority, ReceiveQueue, Rss, SendQueue, Tir};
use mlx5dv::{CompletionQueue, ErrorKind, Inline, Pd, RcQp};

use crate::{PATIENCE, assert_finding, open, step, unsupported};

const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);
const FOREIGN: Mac = Mac([2, 0, 0, 0, 0, 0x77]);

#[test]
fn rdma_is_unsupported_with_its_cause_where_there_is_no_gid_table() {
    for (options, words) in [
        ("roce=off", ["RoCE is turned off", "enable_roce"]),
        ("function=switchdev", ["switchdev mode", "virtual function"]),
    ] {
        let device = open(options);
        let mut cq = CompletionQueue::new(&device, 512).unwrap();
        let error = RcQp::new(&Pd::new(&device).unwrap(), &mut cq).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
        assert_finding(&step(options, "GID"), Verdict::Unsupported, &words);
    }
}

#[test]
fn selftest_runs_all_but_rdma_with_roce_off() {
    let unsupported = unsupported("roce=off");
    assert!(unsupported.contains(&"RC read") && unsupported.contains(&"DC operations"));
    assert!(!unsupported.iter().any(|name| name.starts_with("Ethernet") || *name == "MEMIC increment"));
}

#[test]
fn selftest_has_no_failure_in_switchdev_mode() {
    let unsupported = unsupported("function=switchdev");
    assert!(unsupported.contains(&"RC read") && unsupported.contains(&"Ethernet RSS"));
    assert!(!unsupported.contains(&"MEMIC increment"));
}

#[test]
fn a_switchdev_uplink_refuses_a_send_queue_whose_frames_would_vanish() {
    let pd = Pd::new(&open("function=switchdev")).unwrap();
    let builder = SendQueue::builder(&pd);
    for error in [builder.create().unwrap_err(), builder.create_raw().unwrap_err()] {
        assert!(error.kind() == ErrorKind::Unsupported && error.message().contains("switchdev"), "{error}");
    }
    ReceiveQueue::new(&pd).unwrap();
}

#[test]
fn the_mac_address_is_that_of_the_interface() {
    for options in ["", "function=vf", "function=bonded", "function=vf,roce=off", "function=switchdev"] {
        assert_eq!(open(options).mac().unwrap(), OWN, "{options}");
    }
}

#[test]
fn selftest_passes_on_a_virtual_function_and_in_a_bond() {
    for (options, lacks) in [("function=vf", &["live LAG port"][..]), ("function=bonded", &[])] {
        assert_eq!(unsupported(options), lacks);
        assert_finding(&step(options, "GID"), Verdict::Pass, &["RoCE v2"]);
    }
}

#[test]
fn a_virtual_function_refuses_a_filter_for_a_mac_address_that_never_reaches_it() {
    let steer = |options: &str, mac| {
        let queues = [ReceiveQueue::new(&Pd::new(&open(options)).unwrap()).unwrap()];
        let filter = Filter::any().destination_mac(mac);
        let direct = Flow::new(&Tir::direct(&queues[0]).unwrap(), &filter, Priority::FIRST);
        let spread = Rss::new(&queues, &Default::default()).unwrap().steer(&filter, Priority::FIRST);
        assert_eq!(direct.is_ok(), spread.is_ok());
        direct.map(drop)
    };
    let error = steer("function=vf", FOREIGN).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
    assert!(error.to_string().contains("bridge fdb add 02:00:00:00:00:77"), "{error}");
    steer("function=vf", OWN).unwrap();
    steer("function=vf", Mac([0xff; 6])).unwrap();
    steer("function=pf", FOREIGN).unwrap();
}

#[test]
fn a_virtual_function_gets_the_frames_for_its_own_address_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("link");
    let (here, there) =
        (open(&format!("function=vf,link={}", link.display())), open(&format!("link={}", link.display())));
    let mut queue = ReceiveQueue::new(&Pd::new(&here).unwrap()).unwrap();
    let _flow = Flow::new(&Tir::direct(&queue).unwrap(), &Filter::any(), Priority::FIRST).unwrap();
    let mut sender = SendQueue::new(&Pd::new(&there).unwrap()).unwrap();
    for mac in [FOREIGN, here.mac().unwrap()] {
        sender.send(Inline(&[&mac.0[..], &[0; 54]].concat())).unwrap();
    }
    let (started, mut first) = (Instant::now(), None);
    while first.is_none() && started.elapsed() < PATIENCE {
        queue.receive(1, |frame| first = Some(frame[..6].to_vec())).unwrap();
    }
    assert_eq!(first.unwrap(), OWN.0);
}
