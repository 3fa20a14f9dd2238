//! Our queue pairs count in the port's `hw_counters`, as those of verbs do.

use std::time::{Duration, Instant};

use mlx5dv::{CompletionQueue, ConnectOptions, Device, Inline, Pd, RcQp, Request};
use prm_layouts::ifc::QueryQCounterOut;
use prm_layouts::values::CqeSyndrome;

use crate::dc::DC;
use crate::harness::{PATIENCE, Target};
use crate::link::{next, next_failure};

tests![retries_show_in_the_ports_counters, a_dc_target_counts_there_too: DC];

/// A file of `hw_counters`, and the field that Linux shows there.
pub(crate) type Counter = (&'static str, fn(&QueryQCounterOut) -> u32);

fn read(target: &Target, device: &Device, (name, field): Counter) -> u32 {
    if device.name() == "emu" {
        return field(&target.adapter().open().unwrap().hw_counters().unwrap());
    }
    let path = format!("/sys/class/infiniband/{}/ports/1/hw_counters/{name}", device.name());
    std::fs::read_to_string(path).unwrap().trim().parse().unwrap()
}

/// Linux keeps the values for a while, so they are read until they have grown.
#[track_caller]
pub(crate) fn assert_grows(target: &Target, device: &Device, counter: Counter, action: impl FnOnce()) {
    let before = read(target, device, counter);
    action();
    let start = Instant::now();
    while read(target, device, counter) == before {
        assert!(start.elapsed() < PATIENCE, "{} stays at {before}", counter.0);
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn retries_show_in_the_ports_counters(target: &Target) {
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 2048).unwrap());
    let [mut here, unconnected] = [(); 2].map(|()| RcQp::new(&pd, &mut cq).unwrap());
    let mut options = ConnectOptions::default();
    (options.ack_timeout, options.retry_count) = (Duration::from_millis(1), 2);
    here.connect_with(&unconnected.endpoint(), &options).unwrap();
    assert_grows(target, &device, ("local_ack_timeout_err", QueryQCounterOut::local_ack_timeout_err), || {
        here.post(Request::send(Inline(b"anyone?"))).unwrap();
        assert_eq!(next_failure(&mut cq).0.syndrome(), CqeSyndrome::TRANSPORT_RETRY_EXC_ERR);
    });
}

fn a_dc_target_counts_there_too(target: &Target) {
    use mlx5dv::{Access, DcInitiator, DcKey, DcTarget, Region, SharedQueue};
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    let (shared, region) = (SharedQueue::new(&pd, 7).unwrap(), Region::new(&pd, 8, Access::REMOTE).unwrap());
    let served = DcTarget::new(&pd, &mut cq, &shared, DcKey(1)).unwrap();
    let mut initiator = DcInitiator::new(&pd, &mut cq).unwrap();
    let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
    assert_grows(target, &device, ("rx_write_requests", QueryQCounterOut::rx_write_requests), || {
        initiator.post(&peer, Request::write(Inline(b"counted"), region.remote())).unwrap();
        next(&mut cq);
    });
}
