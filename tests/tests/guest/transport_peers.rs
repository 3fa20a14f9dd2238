//! Our UD and DC, with peers that libibverbs made and drives.

use std::time::Duration;

use mlx5dv::{
    Access, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, GRH_BYTES, MulticastGroup, Pd, Pool, QKey,
    Region, Request, SharedQueue, UdQp,
};
use rdma_sys::ibv_wr_opcode::IBV_WR_SEND;
use rdma_sys::{ibv_create_ah_from_wc, ud_t};

use crate::random;
use crate::verbs::{MEMORY, PORT, Verbs, made};
use crate::verbs_transports::DcRequest;

const PATIENCE: Duration = Duration::from_secs(20);
/// The half of the verbs region that its own requests use. Ours go to the first half.
const LOCAL: usize = MEMORY / 2;

/// Each side finds the other from a datagram alone.
pub fn datagrams_pass_both_ways_between_devx_and_verbs(device: &Device) {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
    let key = QKey::new(0x0123_4567).unwrap();
    let mut ours = UdQp::builder(&pd).q_key(key).create(&mut cq).unwrap();
    let (pool, verbs) = (Pool::new(&pd, 4, ours.receive_capacity()).unwrap(), Verbs::open());
    let theirs = verbs.create_ud(16, 16, key, 0);
    let mut peer = ours.peer(&theirs.endpoint_beside(ours.endpoint())).unwrap();
    for size in [1, 33, ours.max_payload()] {
        let (question, answer) = (random(size), random(size));
        theirs.post_receive(verbs.sge(0, GRH_BYTES + size));
        ours.post_receive(0, pool.take().unwrap()).unwrap();
        ours.post(&peer, Request::send(pool.take_copy(&question).unwrap())).unwrap();
        cq.wait(PATIENCE).unwrap();
        let mut arrival = theirs.wait();
        assert_eq!((arrival.byte_len as usize, arrival.src_qp), (GRH_BYTES + size, ours.number().get()));
        assert_eq!(verbs.read(GRH_BYTES, size), question);

        // SAFETY: the region starts with the header that came with this completion.
        let ah =
            made(unsafe { ibv_create_ah_from_wc(verbs.pd, &raw mut arrival, verbs.mr.addr.cast(), PORT) });
        verbs.write(LOCAL, &answer);
        theirs.run(IBV_WR_SEND, verbs.sge(LOCAL, size), |request| {
            request.wr.ud = ud_t { ah, remote_qpn: arrival.src_qp, remote_qkey: key.get() };
        });
        let arrival = cq.wait(PATIENCE).unwrap();
        assert_eq!(arrival.data(), answer);
        peer = ours.reply_peer(&ours.sender(&arrival).unwrap()).unwrap();
    }
}

/// Each sends to a group that only the other is in.
pub fn multicasts_pass_both_ways_between_devx_and_verbs(device: &Device) {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
    let (mut ours, verbs) = (UdQp::new(&pd, &mut cq).unwrap(), Verbs::open());
    let (pool, theirs) =
        (Pool::new(&pd, 4, ours.receive_capacity()).unwrap(), verbs.create_ud(16, 16, ours.q_key(), 0));
    let [our_group, their_group] = [1, 2].map(|number| MulticastGroup::roce([233, 252, 0, number]).unwrap());
    let is_on_interface = || crate::run("ip maddress show dev eth0").contains("inet  233.252.0.1");
    let membership = ours.join(&our_group).unwrap();
    assert!(is_on_interface());
    let to_them = ours.peer(&their_group.endpoint()).unwrap();
    let ah = verbs.create_ah_to(ours.local_address().gid.index, &our_group.endpoint());
    theirs.while_in(&their_group, || {
        for size in [1, ours.max_payload()] {
            let (question, answer) = (random(size), random(size));
            theirs.post_receive(verbs.sge(0, GRH_BYTES + size));
            ours.post_receive(0, pool.take().unwrap()).unwrap();
            ours.post(&to_them, Request::send(pool.take_copy(&question).unwrap())).unwrap();
            cq.wait(PATIENCE).unwrap();
            assert_eq!((theirs.wait().src_qp, verbs.read(GRH_BYTES, size)), (ours.number().get(), question));

            verbs.write(LOCAL, &answer);
            theirs.run(IBV_WR_SEND, verbs.sge(LOCAL, size), |request| {
                request.wr.ud =
                    ud_t { ah, remote_qpn: our_group.endpoint().qpn.get(), remote_qkey: ours.q_key().get() };
            });
            let arrival = cq.wait(PATIENCE).unwrap();
            assert_eq!(
                (arrival.data(), ours.sender(&arrival).unwrap().group()),
                (&answer[..], Some(our_group.gid()))
            );
        }
    });
    membership.leave().unwrap();
    assert!(!is_on_interface());
}

pub fn our_dc_initiator_reaches_a_verbs_target(device: &Device) {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
    let (mut ours, pool) = (DcInitiator::new(&pd, &mut cq).unwrap(), Pool::new(&pd, 4, LOCAL).unwrap());
    let (verbs, key) = (Verbs::open(), DcKey(0x0102_0304_0506_0708));
    let srq = verbs.create_srq(16, 0);
    let theirs = verbs.create_dct(ours.local_address(), srq, key);
    let neighbour = UdQp::new(&pd, &mut cq).unwrap().endpoint();
    let peer = ours.peer(&theirs.endpoint_beside(neighbour), key).unwrap();
    let memory = verbs.remote(LOCAL);
    for size in [1, 1025, 20_000] {
        let [sent, written] = [size; 2].map(random);
        verbs.post_shared(srq, verbs.sge(LOCAL, size));
        ours.post(&peer, Request::send(pool.take_copy(&sent).unwrap())).unwrap();
        ours.post(&peer, Request::write(pool.take_copy(&written).unwrap(), memory)).unwrap();
        ours.post(&peer, Request::read(pool.take_len(size).unwrap(), memory)).unwrap();
        let [_, _, read] = [(); 3].map(|()| cq.wait(PATIENCE).unwrap());
        assert_eq!((theirs.wait().byte_len as usize, verbs.read(LOCAL, size)), (size, sent));
        assert_eq!((&verbs.read(0, size), read.data()), (&written, &written[..]));
    }
    verbs.write(0, &255u64.to_ne_bytes());
    ours.post(&peer, Request::fetch_add(pool.take().unwrap(), memory, 2)).unwrap();
    assert_eq!(
        (cq.wait(PATIENCE).unwrap().atomic_value(), verbs.read(0, 8)),
        (Some(255), 257u64.to_ne_bytes().into())
    );
}

pub fn a_verbs_dc_initiator_reaches_our_target(device: &Device) {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 64).unwrap());
    let (mut receives, key) = (SharedQueue::new(&pd, 7).unwrap(), DcKey(0x0102_0304_0506_0708));
    let ours = DcTarget::new(&pd, &mut cq, &receives, key).unwrap();
    let (pool, region) =
        (Pool::new(&pd, 4, LOCAL).unwrap(), Region::new(&pd, LOCAL, Access::REMOTE).unwrap());
    let verbs = Verbs::open();
    let theirs = verbs.create_dci(ours.local_address(), 16, 0);
    let target = (verbs.create_ah(ours.local_address()), ours.number().get(), key);
    let (rkey, address) = (region.remote().key.get(), region.remote().address);
    for size in [1, 1025, 20_000] {
        let [sent, stored] = [size; 2].map(random);
        verbs.write(0, &sent);
        receives.post(0, pool.take().unwrap()).unwrap();
        theirs.run_dc(target, DcRequest::Send, verbs.sge(0, size));
        theirs.run_dc(target, DcRequest::Write(rkey, address), verbs.sge(0, size));
        assert_eq!((cq.wait(PATIENCE).unwrap().data(), &region.to_vec(0, size).unwrap()), (&sent[..], &sent));
        region.write(0, &stored).unwrap();
        theirs.run_dc(target, DcRequest::Read(rkey, address), verbs.sge(0, size));
        assert_eq!(verbs.read(0, size), stored);
    }
    region.store(0, 255).unwrap();
    theirs.run_dc(target, DcRequest::Increment(rkey, address), verbs.sge(0, 8));
    assert_eq!((verbs.read(0, 8), region.load(0).unwrap()), (255u64.to_ne_bytes().into(), 256));
}
