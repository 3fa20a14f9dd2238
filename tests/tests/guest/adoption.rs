//! Our rings on queues that libibverbs made, and verbs on objects of ours.

use std::ffi::c_void;
use std::mem::{offset_of, zeroed};
use std::time::{Duration, Instant};

use mlx5dv::raw::{CompletionRing, QpRings, RegisterKind};
use mlx5dv::verbs::{self, Doorbell};
use mlx5dv::{Access, CompletionQueue, Device, Inline, Mr, Pages, Pd, Pool, RcQp, Region, Request};
use prm_layouts::cqe::Cqe;
use prm_layouts::values::CqeFormat;
use rdma_sys::*;

use crate::verbs::{MEMORY, Verbs, made};

const PATIENCE: Duration = Duration::from_secs(20);

fn next(completions: &mut CompletionRing, rings: &mut QpRings) -> (u64, Cqe) {
    let (started, mut found) = (Instant::now(), None);
    while completions.poll_queue(rings, 1, |tag, cqe| found = Some((tag, *cqe))).unwrap() == 0 {
        assert!(started.elapsed() < PATIENCE, "nothing has completed");
        std::thread::yield_now();
    }
    found.unwrap()
}

/// A parent domain of `pd` with a thread domain.
fn thread_domain(verbs: &Verbs) -> *mut ibv_pd {
    // SAFETY: the context is open, and the attributes are plain data.
    unsafe {
        // The wrappers of rdma-sys 0.3 take every context for one without these functions.
        let extended = &*verbs.context.byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let td = made(extended.alloc_td.unwrap()(verbs.context, &mut zeroed()));
        let mut attributes = ibv_parent_domain_init_attr { pd: verbs.pd, td, ..zeroed() };
        made(extended.alloc_parent_domain.unwrap()(verbs.context, &raw mut attributes))
    }
}

/// Linux answers the page faults of a verbs queue pair under either scheme.
pub fn an_adopted_queue_pages_in_its_local_data(_: &Device) {
    const LEN: usize = 10_000;
    let theirs = Verbs::open();
    let their_qp = theirs.create_qp(ibv_qp_type::IBV_QPT_RC, theirs.create_cq(32), 8, 8);
    // SAFETY: the context goes last, and the queues are unused.
    let (pd, mut completions, mut rings) = unsafe {
        let device = verbs::adopt_context(theirs.context).unwrap();
        let (ring, rings) =
            (verbs::adopt_cq(&device, their_qp.cq), verbs::adopt_qp(&device, their_qp.qp, Doorbell::Shared));
        (verbs::adopt_pd(&device, theirs.pd).unwrap(), ring.unwrap(), rings.unwrap())
    };
    let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
    let (mut peer, pinned) =
        (RcQp::new(&pd, &mut cq).unwrap(), Region::new(&pd, LEN, Access::REMOTE).unwrap());
    let endpoint = their_qp.endpoint_beside(peer.endpoint());
    peer.connect(&endpoint).unwrap();
    their_qp.connect(peer.local_address().gid.index, endpoint.psn, &peer.endpoint());

    let explicit = Region::on_demand(&pd, Pages::new(8 * LEN).unwrap(), Access::LOCAL_WRITE).unwrap();
    let [read, received] = [2, 5].map(|place| explicit.mr().sge(place * LEN, LEN).unwrap());
    // SAFETY: the key has no rights but to be read locally. The memory is looked at only between requests.
    unsafe {
        let (implicit, message) = (Mr::implicit(&pd, Access::empty()).unwrap(), crate::random(LEN));
        let source = implicit.sge(message.as_ptr().expose_provenance(), LEN).unwrap();
        rings.send.post(Request::write(source, pinned.remote())).unwrap();
        rings.send.post(Request::read(read, pinned.remote())).unwrap();
        (0..2).for_each(|_| _ = next(&mut completions, &mut rings));
        rings.receive.as_mut().unwrap().post(0, received).unwrap();
        peer.post(Request::send(pinned.range(..).unwrap())).unwrap();
        next(&mut completions, &mut rings);
        assert_eq!(
            [2, 5].map(|place| explicit.to_vec(place * LEN, LEN).unwrap()),
            [message.clone(), message]
        );
    }
}

pub fn adopted_queues_carry_data_on_both_doorbells(_: &Device) {
    for doorbell in [Doorbell::Shared, Doorbell::ThreadDomain] {
        let mut theirs = Verbs::open();
        let (plain_pd, mut their_mr) = (theirs.pd, theirs.mr);
        if doorbell == Doorbell::ThreadDomain {
            theirs.pd = thread_domain(&theirs);
        }
        let their_cq = theirs.create_cq(32);
        let their_qp = theirs.create_qp(ibv_qp_type::IBV_QPT_RC, their_cq, 8, 8);
        // SAFETY: the context goes last. The queues are unused, and this one is alone in any thread domain.
        let (pd, mr, mut completions, mut rings) = unsafe {
            let device = verbs::adopt_context(theirs.context).unwrap();
            let pd = verbs::adopt_pd(&device, plain_pd).unwrap();
            let (mr, ring) = (verbs::adopt_mr(&pd, &raw mut their_mr), verbs::adopt_cq(&device, their_cq));
            (pd, mr.unwrap(), ring.unwrap(), verbs::adopt_qp(&device, their_qp.qp, doorbell).unwrap())
        };
        let is_blueflame = matches!(rings.send.parts().register_kind, RegisterKind::BlueFlame { .. });
        assert_eq!((is_blueflame, mr.len()), (doorbell == Doorbell::ThreadDomain, MEMORY));

        // The peer is made through DevX, on the adopted context and domain.
        let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
        let (mut peer, region) =
            (RcQp::new(&pd, &mut cq).unwrap(), Region::new(&pd, 64, Access::REMOTE).unwrap());
        let endpoint = their_qp.endpoint_beside(peer.endpoint());
        peer.connect(&endpoint).unwrap();
        their_qp.connect(peer.local_address().gid.index, endpoint.psn, &peer.endpoint());

        for round in 0..40_u8 {
            // libmlx5 has up to 32 bytes arrive in the CQE.
            let (message, tag) = (vec![round; 12 + usize::from(round)], u64::from(round));
            let format = if message.len() <= 32 { CqeFormat::SCATTER_32 } else { CqeFormat::PLAIN };
            let [source, read, received] = [0, 100, 200].map(|offset| mr.sge(offset, message.len()).unwrap());
            theirs.write(0, &message);
            // SAFETY: the memory is never freed, and is looked at only between requests.
            let cqes = unsafe {
                rings.send.post(Request::write(source, region.remote()).tag(tag)).unwrap();
                assert_eq!(next(&mut completions, &mut rings).0, tag);
                rings.send.post(Request::read(read, region.remote()).tag(tag)).unwrap();
                let reply = next(&mut completions, &mut rings);
                rings.receive.as_mut().unwrap().post(tag, received).unwrap();
                peer.post(Request::send(Inline(&message))).unwrap();
                [reply, next(&mut completions, &mut rings)]
            };
            cq.wait(PATIENCE).unwrap();
            assert_eq!(cqes.map(|(tag, cqe)| (tag, cqe.cqe_format())), [(tag, format); 2]);
            assert_eq!(
                [100, 200].map(|offset| theirs.read(offset, message.len())),
                [message.clone(), message]
            );
        }

        region.store(0, 0x1356).unwrap();
        // SAFETY: as above.
        unsafe { rings.send.post(Request::fetch_add(mr.sge(0, 8).unwrap(), region.remote(), 1)) }.unwrap();
        assert_eq!(next(&mut completions, &mut rings).1.cqe_format(), CqeFormat::SCATTER_32);
        assert_eq!(pd.device().atomics().reply_u64(theirs.read(0, 8).try_into().unwrap()), 0x1356);
    }
}

pub fn what_cannot_be_adopted_is_named(device: &Device) {
    let theirs = Verbs::open();
    let their_cq = theirs.create_cq(32);
    let used = theirs.create_qp(ibv_qp_type::IBV_QPT_RC, their_cq, 8, 8);
    let mask = ibv_qp_attr_mask::IBV_QP_PKEY_INDEX
        | ibv_qp_attr_mask::IBV_QP_PORT
        | ibv_qp_attr_mask::IBV_QP_ACCESS_FLAGS;
    used.modify(ibv_qp_state::IBV_QPS_INIT, mask.0, |_| ());
    used.post_receive(theirs.sge(0, 8));
    used.modify(ibv_qp_state::IBV_QPS_ERR, 0, |_| ());
    // SAFETY: the objects are live, and nothing is done with what is adopted.
    let refusals = unsafe {
        while ibv_poll_cq(their_cq, 1, &mut zeroed()) == 0 {}
        let (adopted, mut their_mr) = (verbs::adopt_context(theirs.context).unwrap(), theirs.mr);
        [
            (verbs::adopt_qp(&adopted, used.qp, Doorbell::Shared).map(drop), "ibv_qp has been used"),
            (verbs::adopt_cq(&adopted, their_cq).map(drop), "ibv_cq has been used"),
            (verbs::adopt_pd(device, theirs.pd).map(drop), "another context"),
            (
                verbs::adopt_mr(&Pd::new(&adopted).unwrap(), &raw mut their_mr).map(drop),
                "not of protection domain",
            ),
            (verbs::adopt_cq(&adopted, std::ptr::null_mut::<c_void>()).map(drop), "null pointer"),
            (verbs::adopt_pd(&Device::open("emu").unwrap(), theirs.pd).map(drop), "no verbs objects"),
        ]
    };
    for (result, words) in refusals {
        assert!(result.as_ref().is_err_and(|error| error.message().contains(words)), "{words}: {result:?}");
    }
}

pub fn verbs_works_on_objects_of_ours(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let region = Region::new(&pd, 64, Access::REMOTE).unwrap();
    let mut cq = CompletionQueue::new(device, 512).unwrap();
    let mut ours = RcQp::new(&pd, &mut cq).unwrap();
    let (mut theirs, mr) = (Verbs::open(), verbs::mr_of::<*mut ibv_mr>(region.mr()).unwrap());
    let own_context = std::mem::replace(&mut theirs.context, verbs::context_of(device).unwrap());
    // SAFETY: the region keeps its registration.
    (theirs.pd, theirs.mr) = (verbs::pd_of(&pd).unwrap(), unsafe { mr.read() });
    let their_cq = theirs.create_cq(32);
    let their_qp = theirs.create_qp(ibv_qp_type::IBV_QPT_RC, their_cq, 8, 8);
    theirs.context = own_context;

    let endpoint = their_qp.endpoint_beside(ours.endpoint());
    ours.connect(&endpoint).unwrap();
    their_qp.connect(ours.local_address().gid.index, endpoint.psn, &ours.endpoint());
    region.write(0, b"lent").unwrap();
    let to = rdma_t { remote_addr: region.remote().address + 8, rkey: theirs.mr.rkey };
    their_qp.run(ibv_wr_opcode::IBV_WR_RDMA_WRITE, theirs.sge(0, 4), |request| request.wr.rdma = to);
    assert_eq!(region.to_vec(8, 4).unwrap(), b"lent");
    // SAFETY: they are not used again.
    assert_eq!(unsafe { [ibv_destroy_qp(their_qp.qp), ibv_destroy_cq(their_cq)] }, [0, 0]);
}

pub fn a_region_and_a_pool_stand_on_a_verbs_region(_: &Device) {
    let theirs = Verbs::open();
    theirs.write(0, b"from verbs");
    let mut their_mr = theirs.mr;
    // SAFETY: the context goes last, and the test leaves the memory alone until it has that back.
    let (pd, memory) = unsafe {
        let pd = verbs::adopt_pd(&verbs::adopt_context(theirs.context).unwrap(), theirs.pd).unwrap();
        let memory = verbs::adopt_memory(&pd, &raw mut their_mr).unwrap();
        (pd, memory)
    };
    let mut cq = CompletionQueue::new(pd.device(), 512).unwrap();
    let mut qp = RcQp::new(&pd, &mut cq).unwrap();
    qp.connect(&qp.endpoint()).unwrap();

    let foreign = Region::from_memory(&Pd::new(pd.device()).unwrap(), memory, Access::REMOTE).unwrap_err();
    assert!(foreign.to_string().contains("not of protection domain"), "{foreign}");
    let region = Region::from_memory(&pd, foreign.into_memory(), Access::REMOTE).unwrap();
    assert_eq!((region.len(), region.remote().key.get()), (MEMORY, their_mr.rkey));
    qp.post(Request::write(region.range(..10).unwrap(), region.remote().slice(100..).unwrap())).unwrap();
    cq.wait(PATIENCE).unwrap();
    assert_eq!(region.to_vec(100, 10).unwrap(), b"from verbs");

    let pool = Pool::from_memory(&pd, region.into_memory().unwrap(), 200).unwrap();
    let (source, sink) = (pool.take_len(4).unwrap(), pool.take().unwrap());
    qp.post_receive(0, sink).unwrap();
    qp.post(Request::send(source)).unwrap();
    assert_eq!([(); 2].map(|()| cq.wait(PATIENCE).unwrap().data().to_vec()), [b"from"; 2]);
    drop(pool.into_memory().unwrap());
    assert_eq!((theirs.read(100, 10), theirs.read(200, 4)), (b"from verbs".into(), b"from".into()));
}
