//! A queue pair of ours, connected to one that libibverbs made and drives.

use std::time::Duration;

use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, Region, RemoteRegion, Request};
use prm_layouts::ids::MemoryKey;
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{atomic_t, ibv_qp_type, ibv_send_wr, rdma_t};

use crate::verbs::{MEMORY, Verbs};

const PATIENCE: Duration = Duration::from_secs(20);
/// On both sides of scatter-to-CQE's limit and of the MTU.
const SIZES: [usize; 8] = [1, 8, 32, 33, 64, 1024, 1025, 20_000];
/// The half of the verbs region that its own requests use. Ours go to the first half.
const LOCAL: usize = MEMORY / 2;

pub fn data_passes_both_ways_between_devx_and_verbs(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let mut cq = CompletionQueue::new(device, 1024).unwrap();
    let mut ours = RcQp::new(&pd, &mut cq).unwrap();
    let (pool, region) =
        (Pool::new(&pd, 4, LOCAL).unwrap(), Region::new(&pd, LOCAL, Access::REMOTE).unwrap());
    let verbs = Verbs::open();
    let theirs = verbs.create_qp(ibv_qp_type::IBV_QPT_RC, verbs.create_cq(64), 16, 16);
    let their_endpoint = theirs.endpoint_beside(ours.endpoint());
    ours.connect(&their_endpoint).unwrap();
    theirs.connect(ours.local_address().gid.index, their_endpoint.psn, &ours.endpoint());

    let their_memory =
        RemoteRegion { address: verbs.mr.addr as u64, len: LOCAL as u64, key: MemoryKey::new(verbs.mr.rkey) };
    let (remote_addr, rkey) = (region.remote().address, region.remote().key.get());
    let to_our_memory = |request: &mut ibv_send_wr| request.wr.rdma = rdma_t { remote_addr, rkey };
    let mut random = fastrand::Rng::with_seed(1);
    for size in SIZES {
        let mut message = || std::iter::repeat_with(|| random.u8(..)).take(size).collect::<Vec<u8>>();

        let sent = message();
        theirs.post_receive(verbs.sge(LOCAL, size));
        ours.post(Request::send(pool.take_copy(&sent).unwrap()).with_immediate(0x0102_0304)).unwrap();
        cq.wait(PATIENCE).unwrap();
        let arrival = theirs.wait();
        // SAFETY: both members are the same word.
        let immediate = u32::from_be(unsafe { arrival.imm_data_invalidated_rkey_union.imm_data });
        assert_eq!(
            (arrival.byte_len as usize, immediate, verbs.read(LOCAL, size)),
            (size, 0x0102_0304, sent)
        );

        let sent = message();
        verbs.write(LOCAL, &sent);
        ours.post_receive(0, pool.take().unwrap()).unwrap();
        theirs.run(IBV_WR_SEND_WITH_IMM, verbs.sge(LOCAL, size), |request| {
            request.imm_data_invalidated_rkey_union.imm_data = 0x0506_0708u32.to_be();
        });
        let arrival = cq.wait(PATIENCE).unwrap();
        assert_eq!((arrival.data(), arrival.immediate()), (&sent[..], Some(0x0506_0708)));

        let written = message();
        ours.post(Request::write(pool.take_copy(&written).unwrap(), their_memory)).unwrap();
        cq.wait(PATIENCE).unwrap();
        assert_eq!(verbs.read(0, size), written);

        let written = message();
        verbs.write(LOCAL, &written);
        theirs.run(IBV_WR_RDMA_WRITE, verbs.sge(LOCAL, size), to_our_memory);
        assert_eq!(region.to_vec(0, size).unwrap(), written);

        let stored = message();
        verbs.write(0, &stored);
        ours.post(Request::read(pool.take_len(size).unwrap(), their_memory)).unwrap();
        assert_eq!(cq.wait(PATIENCE).unwrap().data(), stored);

        let stored = message();
        region.write(0, &stored).unwrap();
        theirs.run(IBV_WR_RDMA_READ, verbs.sge(LOCAL, size), to_our_memory);
        assert_eq!(verbs.read(LOCAL, size), stored);
    }

    verbs.write(0, &254u64.to_ne_bytes());
    ours.post(Request::fetch_add(pool.take().unwrap(), their_memory, 3u64)).unwrap();
    assert_eq!(cq.wait(PATIENCE).unwrap().atomic_value(), Some(254));
    assert_eq!(verbs.read(0, 8), 257u64.to_ne_bytes());

    region.store(0, 1000).unwrap();
    theirs.run(IBV_WR_ATOMIC_CMP_AND_SWP, verbs.sge(LOCAL, 8), |request| {
        request.wr.atomic = atomic_t { remote_addr, rkey, compare_add: 1000, swap: 77 };
    });
    assert_eq!((verbs.read(LOCAL, 8), region.load(0).unwrap()), (1000u64.to_ne_bytes().to_vec(), 77));
}
