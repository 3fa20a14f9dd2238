//! The library's counters and those of `devx counters`, held against sysfs and ethtool.

use std::collections::BTreeMap;
use std::time::Duration;

use mlx5dv::ethernet::{Filter, Flow, Mac, Priority, ReceiveQueue, SendQueue, Tir};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, Counter, CounterSet, Device, Inline, MulticastGroup, Pd, Pool,
    RcQp, Region, Request, UdQp,
};

use crate::run;

type Values = BTreeMap<String, u64>;

const PATIENCE: Duration = Duration::from_secs(60);

/// What grep and ethtool find.
fn linux(device: &Device) -> Values {
    let folder = format!("/sys/class/infiniband/{}", device.name());
    // Linux keeps `hw_counters` for the milliseconds in the file `lifespan`.
    let text = run(&format!(
        "cd {folder}/ports/1 && sleep $(cat hw_counters/lifespan)e-3 0.01 && grep . counters/* hw_counters/* && \
         ethtool --statistics $(ls {folder}/device/net) | tail --lines +2"
    ));
    let pair = |line: &str| {
        let (name, value) = line.rsplit('/').next().unwrap().split_once(':').unwrap();
        (name.trim().into(), value.trim().parse().unwrap())
    };
    text.lines().map(pair).collect()
}

fn library(device: &Device) -> Values {
    device.counters(1).unwrap().values().map(|(counter, value)| (counter.name().into(), value)).collect()
}

/// As a user with no privilege.
fn program(device: &Device) -> Values {
    let text = run(&format!("as-user devx --device {} counters --json", device.name()));
    let mut document: serde_json::Value = serde_json::from_str(&text).unwrap();
    let groups: BTreeMap<String, Values> = serde_json::from_value(document["counters"].take()).unwrap();
    groups.into_values().flatten().collect()
}

/// The kernel may send a frame at any time, so each value must lie between two of Linux's.
fn assert_all_agree(device: &Device) -> Values {
    let (before, ours, after) = (linux(device), [library(device), program(device)], linux(device));
    for name in Counter::ALL.iter().map(|counter| counter.name()) {
        for value in ours.iter().map(|values| values.get(name)) {
            let range = before.get(name)..=after.get(name);
            assert!(range.contains(&value), "{name} is {value:?}, and Linux has {range:?}");
        }
    }
    after
}

struct Loop {
    qp: RcQp,
    cq: CompletionQueue,
    pool: Pool,
    region: Region,
}

impl Loop {
    fn new(device: &Device, set: Option<&CounterSet>) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
        let builder = set.into_iter().fold(RcQp::builder(&pd), |builder, set| builder.counter_set(set));
        let (mut qp, mut options) = (builder.create(&mut cq).unwrap(), ConnectOptions::default());
        (options.ack_timeout, options.rnr_retry) = (Duration::from_millis(4), 2);
        qp.connect_with(&qp.endpoint(), &options).unwrap();
        let (pool, region) = (Pool::new(&pd, 1, 8).unwrap(), Region::new(&pd, 8, Access::REMOTE).unwrap());
        Self { qp, cq, pool, region }
    }

    fn write(&mut self, count: u64) {
        for _ in 0..count {
            self.qp.post(Request::write(Inline(b"counted!"), self.region.remote())).unwrap();
            self.cq.wait(PATIENCE).unwrap();
        }
    }
}

/// Gives each kind of destination, and each direction, a count of its own, so that no two can be taken for each other.
fn send_to_every_kind_of_address(device: &Device) {
    let (pd, far_pd) = (Pd::new(device).unwrap(), Pd::new(&Device::open(device.name()).unwrap()).unwrap());
    let (queue, mut sender) =
        (ReceiveQueue::builder(&pd).buffers(32).create().unwrap(), SendQueue::new(&far_pd).unwrap());
    for (mac, count) in [([2, 0, 0, 0, 0, 0x77], 2), ([3, 0, 0, 0, 0, 0x77], 4), ([0xff; 6], 8)] {
        let mut send = || {
            sender.send(Inline(&[&mac[..], &[2; 54]].concat())).unwrap();
            sender.flush(PATIENCE).unwrap();
        };
        send();
        let filter = Filter::any().destination_mac(Mac(mac));
        let _flow = Flow::new(&Tir::direct(&queue).unwrap(), &filter, Priority::FIRST).unwrap();
        (0..count).for_each(|_| send());
    }
    let mut cq = CompletionQueue::new(device, 1024).unwrap();
    let (mut ud, group) = (UdQp::new(&pd, &mut cq).unwrap(), MulticastGroup::roce([233, 252, 0, 1]).unwrap());
    ud.post(&ud.peer(&group.endpoint()).unwrap(), Request::send(Inline(b"to all"))).unwrap();
    cq.wait(PATIENCE).unwrap();
}

pub fn every_counter_is_what_linux_shows(device: &Device) {
    let (before, set) = (linux(device), CounterSet::new(device).unwrap());
    let mut looped = Loop::new(device, None);
    looped.write(7);
    for _ in 0..5 {
        looped.qp.post(Request::read(looped.pool.take().unwrap(), looped.region.remote())).unwrap();
        looped.cq.wait(PATIENCE).unwrap();
    }
    looped.qp.post(Request::send(Inline(b"no receive"))).unwrap();
    looped.cq.wait(PATIENCE).unwrap_err();
    Loop::new(device, Some(&set)).write(11);
    send_to_every_kind_of_address(device);

    let after = assert_all_agree(device);
    let names = ["rx_write_requests", "rx_read_requests", "rnr_nak_retry_err", "req_rnr_retries_exceeded"];
    assert_eq!(names.map(|name| after[name] - before[name]), [7, 5, 3, 1]);
    assert_eq!(set.read().unwrap().get(Counter::RxWriteRequests).unwrap(), 11);
    assert!(library(&Device::open("emu").unwrap()).keys().eq(library(device).keys()));
}

/// For an adapter with `loss`. Of a lone WRITE, a lost request costs a timeout, and a lost answer a duplicate too.
pub fn under_loss_sysfs_has_each_retry(device: &Device) {
    const WRITES: u64 = 500;
    // Ethernet, IPv4, UDP, the base transport header and the ICRC; then a RETH and the data, or an AETH.
    const HEADERS: u64 = 14 + 20 + 8 + 12 + 4;
    const REQUEST: u64 = HEADERS + 16 + 8;
    const ANSWER: u64 = HEADERS + 4;
    let before = linux(device);
    Loop::new(device, None).write(WRITES);
    let after = assert_all_agree(device);
    let moved = |name: &str| after[name] - before[name];
    let missing = |unit| {
        moved(&format!("tx_vport_rdma_unicast_{unit}")) - moved(&format!("rx_vport_rdma_unicast_{unit}"))
    };
    let lost = missing("packets");
    let lost_answers = (lost * REQUEST - missing("bytes")) / (REQUEST - ANSWER);
    println!("{lost} packets were lost, and {lost_answers} of them were answers");
    assert!(lost > 0);
    let names = ["rx_write_requests", "local_ack_timeout_err", "duplicate_request"];
    assert_eq!(names.map(moved), [WRITES, lost, lost_answers]);
}
