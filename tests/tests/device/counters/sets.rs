//! Every kind of queue pair counts in the port's set, as those of verbs do, or else in the one that it is given.

use std::time::Duration;

use mlx5dv::raw::{CqBuilder, DctBuilder, QpBuilder, SrqBuilder};
use mlx5dv::{
    Access, CompletionQueue, ConnectOptions, Counter, CounterSet, DcInitiator, DcKey, DcTarget, ErrorKind,
    Inline, Pd, QKey, QueueBuilder, RcQp, Region, Request, SharedQueue, UcQp, UdQp,
};
use prm_layouts::values::CqeSyndrome;

use super::{assert_grows, moving};
use crate::dc::DC;
use crate::harness::{IN_PROCESS, Target, assert_refused};
use crate::link::{Link, next, next_failure};

tests![
    retries_show_in_the_ports_counters,
    a_dc_target_counts_there_too: DC,
    every_kind_of_safe_queue_counts_in_one_set: IN_PROCESS,
    every_kind_of_raw_queue_names_its_set: DC,
    a_set_counts_only_its_own_queue_pairs,
    a_set_lives_as_long_as_its_queues: IN_PROCESS,
    a_set_of_another_opening_is_refused: DC,
];

fn retries_show_in_the_ports_counters(target: &Target) {
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 2048).unwrap());
    let [mut here, unconnected] = [(); 2].map(|()| RcQp::new(&pd, &mut cq).unwrap());
    let mut options = ConnectOptions::default();
    (options.ack_timeout, options.retry_count) = (Duration::from_millis(1), 2);
    here.connect_with(&unconnected.endpoint(), &options).unwrap();
    assert_grows(&device, Counter::LocalAckTimeoutErr, || {
        here.post(Request::send(Inline(b"anyone?"))).unwrap();
        assert_eq!(next_failure(&mut cq).0.syndrome(), CqeSyndrome::TRANSPORT_RETRY_EXC_ERR);
    });
}

fn a_dc_target_counts_there_too(target: &Target) {
    let device = target.open();
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 512).unwrap());
    let (shared, region) = (SharedQueue::new(&pd, 7).unwrap(), Region::new(&pd, 8, Access::REMOTE).unwrap());
    let served = DcTarget::new(&pd, &mut cq, &shared, DcKey(1)).unwrap();
    let mut initiator = DcInitiator::new(&pd, &mut cq).unwrap();
    let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
    assert_grows(&device, Counter::RxWriteRequests, || {
        initiator.post(&peer, Request::write(Inline(b"counted"), region.remote())).unwrap();
        next(&mut cq);
    });
}

fn counting_in<'a, T>(set: Option<&CounterSet>, builder: QueueBuilder<'a, T>) -> QueueBuilder<'a, T> {
    set.into_iter().fold(builder, QueueBuilder::counter_set)
}

fn every_kind_of_safe_queue_counts_in_one_set(_: &Target) {
    for is_own in [false, true] {
        let target = Target::stepped("");
        let device = target.open();
        let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 4096).unwrap());
        let (shared, region) =
            (SharedQueue::new(&pd, 7).unwrap(), Region::new(&pd, 8, Access::REMOTE).unwrap());
        let own = CounterSet::new(&device).unwrap();
        let set = is_own.then_some(&own);

        let mut rc = counting_in(set, RcQp::builder(&pd)).create(&mut cq).unwrap();
        rc.connect(&rc.endpoint()).unwrap();
        let reply = mlx5dv::Pool::new(&pd, 1, 8).unwrap().take().unwrap();
        rc.post(Request::read(reply, region.remote())).unwrap();
        let mut uc = counting_in(set, UcQp::builder(&pd)).create(&mut cq).unwrap();
        uc.connect(&uc.endpoint()).unwrap();
        uc.post(Request::write(Inline(b"UC"), region.remote())).unwrap();
        let mut ud = counting_in(set, UdQp::builder(&pd)).create(&mut cq).unwrap();
        ud.post(&ud.peer(&ud.endpoint()).unwrap(), Request::send(Inline(b"no receive"))).unwrap();
        let served = counting_in(set, DcTarget::builder(&pd, &shared, DcKey(1))).create(&mut cq).unwrap();
        let mut initiator = counting_in(set, DcInitiator::builder(&pd)).create(&mut cq).unwrap();
        let peer = initiator.peer(&served.endpoint(), DcKey(1)).unwrap();
        let forbidden = Region::new(&pd, 8, Access::REMOTE_READ).unwrap();
        initiator.post(&peer, Request::write(Inline(b"DC"), forbidden.remote())).unwrap();
        target.adapter().settle();

        let (own, port) = (own.read().unwrap(), device.counters(1).unwrap());
        let mut port = moving(&port);
        port.retain(|&(counter, _)| own.get(counter).is_ok());
        let expected = [
            Counter::RxWriteRequests,
            Counter::RxReadRequests,
            Counter::RxDctConnect,
            Counter::OutOfBuffer,
            Counter::ReqCqeError,
            Counter::ReqRemoteAccessErrors,
            Counter::RespRemoteAccessErrors,
        ];
        let (chosen, other) = if is_own { (moving(&own), port) } else { (port, moving(&own)) };
        assert_eq!((chosen, other), (expected.map(|counter| (counter, 1)).into(), vec![]));
    }
}

fn every_kind_of_raw_queue_names_its_set(target: &Target) {
    let device = target.open();
    let (pd, set) = (Pd::new(&device).unwrap(), CounterSet::new(&device).unwrap());
    let (cq, _ring) = CqBuilder::new(&device, 16).create().unwrap();
    let (srq, _receives) = SrqBuilder::new(&pd, 1).create().unwrap();
    let ids = |set: Option<&CounterSet>| {
        let qp = || set.into_iter().fold(QpBuilder::new(&pd, &cq), QpBuilder::counter_set);
        let kinds =
            [qp(), qp().unreliable(), qp().datagram(QKey::default()), qp().dc_initiator(&Default::default())];
        let mut qps = Vec::from_iter(kinds.map(|builder| builder.create().unwrap().0));
        qps.push(qp().export().unwrap().0);
        let mut restarted = qp().create().unwrap().0;
        unsafe { restarted.reset() }.and_then(|()| restarted.start()).unwrap();
        let dct = set.into_iter().fold(DctBuilder::new(&pd, &cq, &srq, DcKey(1)), DctBuilder::counter_set);
        let ids = qps.iter().chain([&restarted]).map(|qp| qp.query().unwrap().counter_set_id());
        let mut ids = Vec::from_iter(ids.chain([dct.create().unwrap().query().unwrap().counter_set_id()]));
        ids.dedup();
        ids
    };
    let (port, own) = (ids(None), ids(Some(&set)));
    assert!(
        matches!((&port[..], &own[..]), ([1..=u8::MAX], [1..=u8::MAX])) && port != own,
        "{port:?} and {own:?}"
    );
}

fn a_set_counts_only_its_own_queue_pairs(target: &Target) {
    let device = target.open();
    let sets = [2, 3].map(|writes| (CounterSet::new(&device).unwrap(), writes));
    for (set, writes) in &sets {
        let mut link = Link::with(&device, |builder| builder.counter_set(set));
        for _ in 0..*writes {
            link.here.post(Request::write(Inline(b"counted"), link.region.remote())).unwrap();
            next(&mut link.here_cq);
        }
    }
    // Twice, as reading must not clear them.
    for (set, writes) in sets.iter().chain(&sets) {
        assert_eq!(moving(&set.read().unwrap()), [(Counter::RxWriteRequests, *writes)]);
    }
    assert_refused(sets[0].0.read().unwrap().get(Counter::TxBytesPhy), ErrorKind::Unsupported, "only a port");
}

fn a_set_lives_as_long_as_its_queues(target: &Target) {
    let device = target.open();
    let (pd, (cq, _ring)) = (Pd::new(&device).unwrap(), CqBuilder::new(&device, 16).create().unwrap());
    let (srq, _receives) = SrqBuilder::new(&pd, 1).create().unwrap();
    let free_sets = || Vec::from_iter(std::iter::from_fn(|| CounterSet::new(&device).ok())).len();
    let (at_first, new_set) = (free_sets(), || CounterSet::new(&device).unwrap());
    let (qp, rings) = QpBuilder::new(&pd, &cq).counter_set(&new_set()).create().unwrap();
    let dct = DctBuilder::new(&pd, &cq, &srq, DcKey(1)).counter_set(&new_set()).create().unwrap();
    drop(qp);
    assert_eq!(free_sets(), at_first - 2);
    drop((rings, dct));
    assert_eq!(free_sets(), at_first);
}

fn a_set_of_another_opening_is_refused(target: &Target) {
    let (device, foreign) = (target.open(), CounterSet::new(&target.open()).unwrap());
    let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 1024).unwrap());
    let qp = RcQp::builder(&pd).counter_set(&foreign).create(&mut cq);
    assert_refused(qp, ErrorKind::InvalidInput, "the counter set belongs to another");
    let shared = SharedQueue::new(&pd, 1).unwrap();
    let served = DcTarget::builder(&pd, &shared, DcKey(1)).counter_set(&foreign).create(&mut cq);
    assert_refused(served, ErrorKind::InvalidInput, "the counter set belongs to another");
}
