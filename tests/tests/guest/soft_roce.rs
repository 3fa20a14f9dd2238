//! Linux's Soft-RoCE as the peer, on the other end of the link. It shares no code with the emulator.

use std::fs::File;
use std::time::Duration;

use mlx5dv::{CompletionQueue, Device, GRH_BYTES, Pd, Pool, Region, Request, UdQp};
use rdma_sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;
use rdma_sys::ud_t;

use crate::namespace::{self, Visit};
use crate::peer::{Peer, exchange_over_rc, exchange_over_uc};
use crate::verbs::{MEMORY, Verbs};
use crate::{random, rounds};

const NAME: &str = "rxe0";
const ADDRESS: &str = "192.0.2.2";
const PATIENCE: Duration = Duration::from_secs(20);

/// Soft-RoCE, and a visit to the namespace of the adapter's interface, as `soft-roce-up` has made them.
fn peer() -> (Peer, Visit) {
    let (verbs, gid) = (Verbs::open_named(NAME), ADDRESS.parse().unwrap());
    let peer = Peer {
        gid_index: verbs.gid_index(gid),
        gid: Some(gid),
        verbs,
        namespace: Some(namespace::current()),
    };
    (peer, Visit::to(&File::open("/run/netns/adapter").unwrap()))
}

/// Loses 1% of what Soft-RoCE sends, until it is dropped. The emulator's `loss` acts on the other direction.
struct Loss;

impl Loss {
    fn start() -> Self {
        crate::run("tc qdisc replace dev eth1 root netem loss 1%");
        Self
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        crate::run("tc qdisc delete dev eth1 root");
    }
}

/// The sum of some of a port's `hw_counters`.
fn counted(device: &str, names: &[&str]) -> u64 {
    let read =
        |name| std::fs::read_to_string(format!("/sys/class/infiniband/{device}/ports/1/hw_counters/{name}"));
    names.iter().map(|name| read(name).unwrap().trim().parse::<u64>().unwrap()).sum()
}

pub fn rc_carries_every_operation_both_ways(device: &Device) {
    let before = counted(NAME, &["rcvd_pkts"]);
    exchange_over_rc(device, &peer().0, rounds(2, 100), Region::from_memory);
    assert!(counted(NAME, &["rcvd_pkts"]) > before + 200, "the packets did not reach Soft-RoCE");
}

pub fn uc_carries_sends_and_writes_both_ways(device: &Device) {
    exchange_over_uc(device, &peer().0);
}

/// For an emulator with `loss=1%`.
pub fn under_loss_rc_loses_nothing(device: &Device) {
    let retries = || {
        let ours =
            counted(device.name(), &["local_ack_timeout_err", "packet_seq_err", "implied_nak_seq_err"]);
        [ours, counted(NAME, &["completer_retry_err", "rcvd_seq_err"])]
    };
    let (before, _loss) = (retries(), Loss::start());
    exchange_over_rc(device, &peer().0, rounds(12, 200), Region::from_memory);
    let [ours, theirs] = [0, 1].map(|side| retries()[side] - before[side]);
    println!("we sent again {ours} times, and Soft-RoCE {theirs} times");
    assert!(ours > 0 && theirs > 0, "nothing was lost");
}

pub fn datagrams_pass_both_ways(device: &Device) {
    let count = rounds(50, 2000);
    assert_eq!(exchange_datagrams(device, count, PATIENCE), [count; 2]);
}

/// For an emulator with `loss=1%`.
pub fn under_loss_datagrams_are_whole_or_missing(device: &Device) {
    let (count, _loss) = (rounds(1500, 10_000), Loss::start());
    let arrived = exchange_datagrams(device, count, Duration::from_millis(500));
    println!("of {count} each way, Soft-RoCE got {} and we got {}", arrived[0], arrived[1]);
    assert!(arrived.iter().all(|&it| it > count * 9 / 10 && it < count), "{arrived:?} of {count}");
}

/// Sends `count` each way, and says how many they and we got. Each must be the one that its immediate value names.
fn exchange_datagrams(device: &Device, count: usize, timeout: Duration) -> [usize; 2] {
    const LOCAL: usize = MEMORY / 2;
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, 1024).unwrap());
    let ((peer, _visit), mut ours) = (peer(), UdQp::new(&pd, &mut cq).unwrap());
    let (verbs, pool) = (&peer.verbs, Pool::new(&pd, 4, ours.receive_capacity()).unwrap());
    let theirs = verbs.create_ud(16, 16, ours.q_key(), 0);
    let endpoint = peer.endpoint(&theirs, ours.endpoint());
    let (to_them, ah) = (
        ours.peer(&endpoint).unwrap(),
        peer.at_home(|| verbs.create_ah_to(peer.gid_index, &ours.endpoint())),
    );
    let messages: Vec<_> =
        (0..count).map(|number| random(ours.max_payload() - number * 37 % ours.max_payload())).collect();
    let (mut they_got, mut we_got) = (0, 0);

    theirs.post_receive(verbs.sge(0, LOCAL));
    for (number, message) in (0..).zip(&messages) {
        ours.post(&to_them, Request::send(pool.take_copy(message).unwrap()).with_immediate(number)).unwrap();
        cq.wait(PATIENCE).unwrap();
        let Some(arrival) = theirs.wait_for(timeout) else { continue };
        // SAFETY: both members are the same word.
        let named = u32::from_be(unsafe { arrival.imm_data_invalidated_rkey_union.imm_data });
        let bytes = verbs.read(GRH_BYTES, arrival.byte_len as usize - GRH_BYTES);
        assert_eq!((arrival.src_qp, &bytes), (ours.number().get(), &messages[named as usize]));
        theirs.post_receive(verbs.sge(0, LOCAL));
        they_got += 1;
    }

    let replier = verbs.create_ud(16, 16, ours.q_key(), 0);
    ours.post_receive(0, pool.take().unwrap()).unwrap();
    for (number, message) in (0_u32..).zip(&messages) {
        verbs.write(LOCAL, message);
        replier.run(IBV_WR_SEND_WITH_IMM, verbs.sge(LOCAL, message.len()), |request| {
            request.wr.ud = ud_t { ah, remote_qpn: ours.number().get(), remote_qkey: ours.q_key().get() };
            request.imm_data_invalidated_rkey_union.imm_data = number.to_be();
        });
        let Ok(arrival) = cq.wait(timeout) else { continue };
        assert_eq!(arrival.data(), messages[arrival.immediate().unwrap() as usize]);
        assert_eq!(ours.sender(&arrival).unwrap().endpoint().gid, peer.gid);
        ours.post_receive(0, pool.take().unwrap()).unwrap();
        we_got += 1;
    }
    [they_got, we_got]
}
