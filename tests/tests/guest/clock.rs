//! The time of day, against libmlx5's on the same stamp.

use std::mem::zeroed;
use std::ptr::null_mut;
use std::time::{Duration, Instant, SystemTime};

use mlx5dv::{CompletionQueue, Device, Pd, RcQp, Request};
use rdma_sys::*;

use crate::ethernet_twin::extended;
use crate::verbs::{Verbs, VerbsQp, made};

const PATIENCE: Duration = Duration::from_secs(20);

/// A stamp, and what `mlx5dv_ts_to_ns` makes of it. That function is inline, so a completion of verbs has to call it.
///
/// # Safety
/// The queue is live, and was made for both values.
unsafe fn next_stamp(cq: *mut ibv_cq_ex) -> (u64, u64) {
    let started = Instant::now();
    // SAFETY: the caller vouches for the queue.
    unsafe {
        while (*cq).start_poll.unwrap()(cq, &mut zeroed()) != 0 {
            assert!(started.elapsed() < PATIENCE, "nothing has completed");
            std::thread::yield_now();
        }
        assert_eq!((*cq).status, ibv_wc_status::IBV_WC_SUCCESS);
        let read = ((*cq).read_completion_ts.unwrap()(cq), (*cq).read_completion_wallclock_ns.unwrap()(cq));
        (*cq).end_poll.unwrap()(cq);
        read
    }
}

pub fn the_time_of_day_is_libmlx5s(device: &Device) {
    let theirs = Verbs::open();
    let flags = ibv_create_cq_wc_flags::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
        | ibv_create_cq_wc_flags::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;
    // SAFETY: the attributes are plain data, and the context is open.
    let their_cq = made(unsafe {
        let mut attributes = ibv_cq_init_attr_ex { cqe: 31, wc_flags: flags.0.into(), ..zeroed() };
        extended(&theirs).create_cq_ex.unwrap()(theirs.context, &raw mut attributes)
    });
    let their_qp = theirs.create_qp(ibv_qp_type::IBV_QPT_RC, their_cq.cast(), 8, 8);
    let mut cq = CompletionQueue::new(device, 512).unwrap();
    let mut ours = RcQp::new(&Pd::new(device).unwrap(), &mut cq).unwrap();
    let endpoint = their_qp.endpoint_beside(ours.endpoint());
    ours.connect(&endpoint).unwrap();
    their_qp.connect(ours.local_address().gid.index, endpoint.psn, &ours.endpoint());

    let mut our_time = || {
        ours.post(Request::nop()).unwrap();
        device.time_of_day(cq.wait(PATIENCE).unwrap().timestamp()).unwrap()
    };
    for _ in 0..20 {
        let before = our_time();
        write_nothing(&their_qp);
        // SAFETY: the queue lives as long as its context.
        let (stamp, nanos) = unsafe { next_stamp(their_cq) };
        let time = device.time_of_day(stamp).unwrap();
        // Linux may move its page on between the two readings, which changes how they round.
        assert!(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_nanos().abs_diff(nanos.into()) <= 1);
        assert!((before..our_time()).contains(&time), "a queue pair of ours has another clock");
    }
    // libmlx5 takes a stamp that is one wrap of Linux's 41 bits away for the same.
    ours.post(Request::nop()).unwrap();
    let stamp = cq.wait(PATIENCE).unwrap().timestamp();
    let [now, later] = [stamp, stamp + (1 << 41)].map(|stamp| device.time_of_day(stamp).unwrap());
    assert_eq!(
        later.duration_since(now).unwrap().as_secs(),
        device.clock().unwrap().nanos(1 << 41) / 1_000_000_000
    );

    let (adapter, host) = (now, SystemTime::now());
    let apart = adapter.max(host).duration_since(adapter.min(host)).unwrap();
    assert!(apart < PATIENCE, "the adapter's clock is {apart:?} from the host's");
}

fn write_nothing(qp: &VerbsQp) {
    // SAFETY: the request is plain data, and names no memory.
    unsafe {
        let mut request = ibv_send_wr { opcode: ibv_wr_opcode::IBV_WR_RDMA_WRITE, ..zeroed() };
        assert_eq!(ibv_post_send(qp.qp, &raw mut request, &mut null_mut()), 0);
    }
}
