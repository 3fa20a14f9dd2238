//! Dynamic connections.

use mlx5dv::{
    Access, CompletionKind, CompletionQueue, ConnectOptions, CqError, DcInitiator, DcKey, DcTarget, Device,
    ErrorKind, EventKind, Events, Inline, Masked, Pd, Peer, Pool, Region, Request, SharedQueue, UarKind,
};
use prm_layouts::values::{CqeSyndrome, Mtu, QpState, QpType, WqeOpcode};

use crate::harness::{EMULATED, IN_PROCESS, Need, PATIENCE, Target, assert_refused};
use crate::link::{next, next_failure, pattern};

pub(crate) const DC: Need = Need("the DC transport", |device| device.caps().general().dct());
const DC_ATOMICS: Need =
    Need("masked atomics on DC", |device| device.dc_atomics().supports(WqeOpcode::ATOMIC_MASKED_FA, 4));

tests![
    one_initiator_runs_every_operation_on_many_targets: DC + DC_ATOMICS,
    many_initiators_share_a_counter: DC + DC_ATOMICS,
    a_wrong_key_fails_the_initiator_and_not_the_target: DC,
    a_target_grants_only_the_rights_that_it_was_given: DC,
    a_target_that_is_gone_runs_out_of_retries: EMULATED,
    mtus_must_agree: DC,
    infiniband_and_a_lossy_network_work_alike: IN_PROCESS,
];

/// A target with a domain of its own, so that a request that goes astray fails.
struct Site {
    target: DcTarget,
    key: DcKey,
    cq: CompletionQueue,
    receives: SharedQueue,
    pool: Pool,
    region: Region,
}

impl Site {
    fn new(device: &Device, key: u64, options: &ConnectOptions) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 8).unwrap());
        let (receives, key) = (SharedQueue::new(&pd, 7).unwrap(), DcKey(key << 40 | key));
        let target = DcTarget::builder(&pd, &receives, key).options(options).create(&mut cq).unwrap();
        let (pool, region) =
            (Pool::new(&pd, 8, 8192).unwrap(), Region::new(&pd, 8192, Access::REMOTE).unwrap());
        Self { target, key, cq, receives, pool, region }
    }
}

struct Caller {
    qp: DcInitiator,
    cq: CompletionQueue,
    pool: Pool,
}

impl Caller {
    fn new(device: &Device, options: &ConnectOptions) -> Self {
        let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 64).unwrap());
        let builder = DcInitiator::builder(&pd).send_depth(64).doorbell(UarKind::BlueFlame).options(options);
        Self { qp: builder.create(&mut cq).unwrap(), cq, pool: Pool::new(&pd, 32, 8192).unwrap() }
    }

    fn peer(&self, site: &Site) -> Peer<DcKey> {
        self.qp.peer(&site.target.endpoint(), site.key).unwrap()
    }

    fn recover(&mut self) {
        self.qp.drain(&mut self.cq, PATIENCE, |result| assert!(result.is_err())).unwrap();
        self.qp.reset().unwrap();
    }
}

fn run_every_operation(device: &Device, options: &ConnectOptions, rounds: usize) {
    let mut caller = Caller::new(device, options);
    let mut sites = [1, 2, 3, 4].map(|key| Site::new(device, key, options));
    let peers = sites.each_ref().map(|site| caller.peer(site));
    for round in 0..rounds as u64 {
        let message = |site: u64| pattern(round * 4 + site, 1 + ((round + site) * 701 % 5000) as usize);
        // One doorbell for all targets, so that the initiator must change peers in mid-stream.
        caller.qp.batch(|batch| {
            for ((site, peer), index) in sites.iter_mut().zip(&peers).zip(0..) {
                site.receives.post(round, site.pool.take().unwrap()).unwrap();
                let (bytes, counter) = (message(index), site.region.remote());
                let (copy, place) =
                    (|| caller.pool.take_copy(&bytes).unwrap(), counter.at(64, bytes.len()).unwrap());
                batch.push(peer, Request::write(copy(), place).unsignalled()).unwrap();
                batch.push(peer, Request::read(caller.pool.take_len(bytes.len()).unwrap(), place)).unwrap();
                batch.push(peer, Request::fetch_add(caller.pool.take().unwrap(), counter, 3)).unwrap();
                batch.push(peer, Request::send(copy()).with_immediate(index as u32)).unwrap();
            }
        });
        for (site, index) in sites.iter_mut().zip(0..) {
            let [write, read, add, send] = [(); 4].map(|()| next(&mut caller.cq));
            assert_eq!((write.kind(), send.kind()), (CompletionKind::Write, CompletionKind::Send));
            assert_eq!((read.data(), add.atomic_value()), (&message(index)[..], Some(3 * round)));
            let received = next(&mut site.cq);
            assert_eq!((received.data(), received.immediate()), (&message(index)[..], Some(index as u32)));
            assert_eq!((received.tag(), received.qpn()), (round, site.target.number()));
        }
    }
    let (site, peer, reply) = (&mut sites[0], &peers[0], || caller.pool.take().unwrap());
    let (word, all) = (site.region.remote(), |value| Masked { value, mask: u32::MAX });
    caller.qp.post(peer, Request::compare_swap(reply(), word, 3 * rounds as u64, 5)).unwrap();
    caller.qp.post(peer, Request::masked_compare_swap(reply(), word, all(5), all(6))).unwrap();
    site.receives.post(0, site.pool.take().unwrap()).unwrap();
    caller.qp.post(peer, Request::write(Inline(b"end"), word.at(8, 3).unwrap()).with_immediate(9)).unwrap();
    let values = [(); 3].map(|()| next(&mut caller.cq).atomic_value());
    assert_eq!(values, [Some(3 * rounds as u64), Some(5), None]);
    let notice = next(&mut site.cq);
    assert_eq!(
        (notice.kind(), notice.immediate(), notice.data()),
        (CompletionKind::PeerWrite, Some(9), &[][..])
    );
    assert_eq!((site.region.load(0).unwrap(), site.region.to_vec(8, 3).unwrap()), (6, b"end".into()));
}

fn one_initiator_runs_every_operation_on_many_targets(target: &Target) {
    // More blocks than a WQE counter can count.
    run_every_operation(&target.open(), &ConnectOptions::default(), target.count(2100, 8));
}

fn infiniband_and_a_lossy_network_work_alike(target: &Target) {
    let mut options = ConnectOptions::default();
    run_every_operation(&Target::emulator("link-layer=ib").open(), &options, 8);
    options.ack_timeout = std::time::Duration::from_millis(1);
    let lossy = Target::emulator("loss=3%,reorder=3%,duplicate=3%,seed=5");
    run_every_operation(&lossy.open(), &options, target.count(100, 8));
}

fn many_initiators_share_a_counter(target: &Target) {
    let (device, options, each) = (target.open(), ConnectOptions::default(), target.count(1000, 20));
    let site = Site::new(&device, 1, &options);
    let (peer, counter) = (Caller::new(&device, &options).peer(&site), site.region.remote());
    let add = || {
        let mut caller = Caller::new(&device, &options);
        let mut once = |_| {
            caller.qp.post(&peer, Request::fetch_add(caller.pool.take().unwrap(), counter, 1)).unwrap();
            next(&mut caller.cq).atomic_value().unwrap()
        };
        (0..each).map(&mut once).collect::<Vec<_>>()
    };
    let mut seen =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(add)).map(|it| it.join().unwrap())).concat();
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..3 * each as u64));
}

fn a_wrong_key_fails_the_initiator_and_not_the_target(target: &Target) {
    let (device, options) = (target.open(), ConnectOptions::default());
    let (mut caller, site) = (Caller::new(&device, &options), Site::new(&device, 1, &options));
    let events = Events::new(&device).unwrap();
    events.watch(&site.target, 4).unwrap();
    let (right, write) = (caller.peer(&site), |bytes| Request::write(Inline(bytes), site.region.remote()));
    for violations in 1..=2 {
        site.target.arm_key_violation().unwrap();
        caller.qp.post(&right.neighbour(right.qpn(), DcKey(1)), write(b"wrong")).unwrap();
        assert!(!next_failure(&mut caller.cq).0.is_flush());
        let event = events.wait(PATIENCE).unwrap().unwrap();
        assert_eq!((event.tag, event.kind), (4, EventKind::KeyViolation(site.target.number())));
        assert!(site.target.query().unwrap().dc_access_key_violation_count() >= violations);
        let attributes = caller.qp.attributes().unwrap();
        assert_eq!((attributes.state, attributes.transport), (QpState::ERR, QpType::DCI));
        caller.recover();
    }
    assert_eq!(site.region.load(0).unwrap(), 0);
    caller.qp.post(&right, write(b"right")).unwrap();
    next(&mut caller.cq);
    assert_eq!(site.region.to_vec(0, 5).unwrap(), b"right");
}

fn a_target_grants_only_the_rights_that_it_was_given(target: &Target) {
    let (device, mut options) = (target.open(), ConnectOptions::default());
    options.remote_access = Access::REMOTE_READ;
    let (mut caller, site) = (Caller::new(&device, &options), Site::new(&device, 1, &options));
    let peer = caller.peer(&site);
    site.region.write(0, b"kept").unwrap();
    caller.qp.post(&peer, Request::write(Inline(b"gone"), site.region.remote())).unwrap();
    assert!(!next_failure(&mut caller.cq).0.is_flush());
    caller.recover();
    caller.qp.post(&peer, Request::read(caller.pool.take_len(4).unwrap(), site.region.remote())).unwrap();
    assert_eq!(next(&mut caller.cq).data(), b"kept");
}

fn a_target_that_is_gone_runs_out_of_retries(target: &Target) {
    let (device, mut options) = (target.open(), ConnectOptions::default());
    options.retry_count = 1;
    let mut caller = Caller::new(&device, &options);
    let [gone, alive] = [1, 2].map(|key| Site::new(&device, key, &options));
    let peers = [caller.peer(&gone), caller.peer(&alive)];
    drop(gone);
    let write = Request::write(Inline(b"late"), alive.region.remote());
    caller.qp.batch(|batch| peers.iter().try_for_each(|peer| batch.push(peer, write))).unwrap();
    assert_eq!(next_failure(&mut caller.cq).0.syndrome(), CqeSyndrome::TRANSPORT_RETRY_EXC_ERR);
    assert!(matches!(caller.cq.wait(PATIENCE), Err(CqError::Failed { error, .. }) if error.is_flush()));
    caller.qp.reset().unwrap();
    caller.qp.post(&peers[1], write).unwrap();
    next(&mut caller.cq);
    assert_eq!(alive.region.to_vec(0, 4).unwrap(), b"late");
}

fn mtus_must_agree(target: &Target) {
    let (device, mut small) = (target.open(), ConnectOptions::default());
    small.max_mtu = Mtu::B256;
    let site = Site::new(&device, 1, &small);
    let refused = Caller::new(&device, &ConnectOptions::default()).qp.peer(&site.target.endpoint(), site.key);
    assert_refused(refused, ErrorKind::InvalidInput, "an MTU of 256 bytes");
    let (mut caller, message) = (Caller::new(&device, &small), pattern(1, 2000));
    let request = Request::write(caller.pool.take_copy(&message).unwrap(), site.region.remote());
    caller.qp.post(&caller.peer(&site), request).unwrap();
    next(&mut caller.cq);
    assert_eq!(site.region.to_vec(0, 2000).unwrap(), message);
}
