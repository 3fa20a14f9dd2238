//! A queue pair of ours, connected to one that libibverbs made and drives.

use std::fs::File;
use std::time::Duration;

use mlx5dv::qp_type::Connected;
use mlx5dv::{
    Access, CompletionQueue, Device, Endpoint, Gid, GidSelector, NotRegistered, Pages, Pd, Pool, QueuePair,
    RcQp, Region, Request, UcQp,
};
use rdma_sys::ibv_wc_opcode::{IBV_WC_RECV, IBV_WC_RECV_RDMA_WITH_IMM};
use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::{atomic_t, ibv_qp_type, ibv_send_wr, rdma_t};

use crate::namespace::Visit;
use crate::verbs::{MEMORY, Verbs, VerbsQp};

const PATIENCE: Duration = Duration::from_secs(20);
/// On both sides of scatter-to-CQE's limit and of the MTU.
const SIZES: [usize; 8] = [1, 8, 32, 33, 64, 1024, 1025, 20_000];
/// The half of the verbs region that its own requests use. Ours go to the first half.
const LOCAL: usize = MEMORY / 2;

/// A verbs context, and where its queue pairs are.
pub struct Peer {
    pub verbs: Verbs,
    pub gid_index: u8,
    pub gid: Option<Gid>,
    /// Its network namespace, if that is not the caller's.
    pub namespace: Option<File>,
}

impl Peer {
    /// On the adapter's own port.
    pub fn beside(device: &Device) -> Self {
        let local = device.local_address(None, GidSelector::Best).unwrap();
        Self {
            verbs: Verbs::open(),
            gid_index: local.gid.index,
            gid: local.is_global.then_some(local.gid.gid),
            namespace: None,
        }
    }

    /// The endpoint of a queue pair of its own. What that shares with ours is taken from `ours`.
    pub fn endpoint(&self, qp: &VerbsQp, ours: Endpoint) -> Endpoint {
        let mut endpoint = qp.endpoint_beside(ours);
        endpoint.gid = self.gid;
        endpoint
    }

    /// Runs a call that resolves an address, which Linux does in the caller's network namespace.
    pub fn at_home<T>(&self, call: impl FnOnce() -> T) -> T {
        let _visit = self.namespace.as_ref().map(Visit::to);
        call()
    }

    fn connect<T: Connected>(&self, kind: ibv_qp_type::Type, ours: &mut QueuePair<T>) -> VerbsQp {
        let theirs = self.verbs.create_requester(kind);
        let endpoint = self.endpoint(&theirs, ours.endpoint());
        ours.connect(&endpoint).unwrap();
        self.at_home(|| theirs.connect(self.gid_index, endpoint.psn, &ours.endpoint()));
        theirs
    }
}

pub fn data_passes_both_ways_between_devx_and_verbs(device: &Device) {
    exchange_over_rc(device, &Peer::beside(device), 1, Region::from_memory);
}

pub fn verbs_reaches_our_on_demand_memory(device: &Device) {
    exchange_over_rc(device, &Peer::beside(device), 1, Region::on_demand);
}

pub fn uc_data_passes_both_ways_between_devx_and_verbs(device: &Device) {
    exchange_over_uc(device, &Peer::beside(device));
}

type Register = fn(&Pd, Pages, Access) -> Result<Region, NotRegistered<Pages>>;

/// SEND, WRITE, READ and both atomics, in both directions, `rounds` times at each size.
pub fn exchange_over_rc(device: &Device, peer: &Peer, rounds: usize, register: Register) {
    let pd = Pd::new(device).unwrap();
    let mut cq = CompletionQueue::new(device, 1024).unwrap();
    let mut ours = RcQp::new(&pd, &mut cq).unwrap();
    let (pool, region) = (
        Pool::new(&pd, 4, LOCAL).unwrap(),
        register(&pd, Pages::new(LOCAL).unwrap(), Access::REMOTE).unwrap(),
    );
    let (verbs, theirs) = (&peer.verbs, peer.connect(ibv_qp_type::IBV_QPT_RC, &mut ours));
    let their_memory = verbs.remote(LOCAL);
    let (remote_addr, rkey) = (region.remote().address, region.remote().key.get());
    let to_our_memory = |request: &mut ibv_send_wr| request.wr.rdma = rdma_t { remote_addr, rkey };
    let mut random = fastrand::Rng::with_seed(1);
    for size in SIZES.repeat(rounds) {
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

    // An atomic that was run twice, after a lost reply, would leave another value.
    verbs.write(0, &254u64.to_ne_bytes());
    region.store(0, 254).unwrap();
    for before in (254..).step_by(10).take(SIZES.len() * rounds) {
        ours.post(Request::fetch_add(pool.take().unwrap(), their_memory, 3u64)).unwrap();
        ours.post(Request::compare_swap(pool.take().unwrap(), their_memory, before + 3, before + 10))
            .unwrap();
        assert_eq!(
            [(); 2].map(|()| cq.wait(PATIENCE).unwrap().atomic_value()),
            [Some(before), Some(before + 3)]
        );
        assert_eq!(verbs.read(0, 8), (before + 10).to_ne_bytes());

        for (opcode, compare_add, found) in
            [(IBV_WR_ATOMIC_FETCH_AND_ADD, 3, before), (IBV_WR_ATOMIC_CMP_AND_SWP, before + 3, before + 3)]
        {
            theirs.run(opcode, verbs.sge(LOCAL, 8), |request| {
                request.wr.atomic = atomic_t { remote_addr, rkey, compare_add, swap: before + 10 };
            });
            assert_eq!(verbs.read(LOCAL, 8), found.to_ne_bytes());
        }
        assert_eq!(region.load(0).unwrap(), before + 10);
    }
}

/// SEND, and WRITE with an immediate value, in both directions. Nothing may be lost.
pub fn exchange_over_uc(device: &Device, peer: &Peer) {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
    let mut ours = UcQp::new(&pd, &mut cq).unwrap();
    let (pool, region) =
        (Pool::new(&pd, 4, LOCAL).unwrap(), Region::new(&pd, LOCAL, Access::REMOTE).unwrap());
    let (verbs, theirs) = (&peer.verbs, peer.connect(ibv_qp_type::IBV_QPT_UC, &mut ours));
    let (remote_addr, rkey) = (region.remote().address, region.remote().key.get());
    for size in SIZES {
        let [sent, written, answer] = [size; 3].map(crate::random);
        (0..2).for_each(|_| theirs.post_receive(verbs.sge(LOCAL, size)));
        ours.post(Request::send(pool.take_copy(&sent).unwrap())).unwrap();
        ours.post(Request::write(pool.take_copy(&written).unwrap(), verbs.remote(LOCAL)).with_immediate(7))
            .unwrap();
        (0..2).for_each(|_| drop(cq.wait(PATIENCE).unwrap()));
        let arrivals = [theirs.wait(), theirs.wait()].map(|it| (it.opcode, it.byte_len as usize));
        assert_eq!(arrivals, [(IBV_WC_RECV, size), (IBV_WC_RECV_RDMA_WITH_IMM, size)]);
        assert_eq!((verbs.read(LOCAL, size), verbs.read(0, size)), (sent, written));

        verbs.write(LOCAL, &answer);
        (0..2).for_each(|_| ours.post_receive(0, pool.take().unwrap()).unwrap());
        theirs.run(IBV_WR_SEND, verbs.sge(LOCAL, size), |_| {});
        theirs.run(IBV_WR_RDMA_WRITE_WITH_IMM, verbs.sge(LOCAL, size), |request| {
            request.wr.rdma = rdma_t { remote_addr, rkey };
            request.imm_data_invalidated_rkey_union.imm_data = 9_u32.to_be();
        });
        assert_eq!(cq.wait(PATIENCE).unwrap().data(), answer);
        assert_eq!(
            (cq.wait(PATIENCE).unwrap().immediate(), region.to_vec(0, size).unwrap()),
            (Some(9), answer)
        );
    }
}
