//! UC, which drops what RC would retry or refuse.

use prm_layouts::values::{CqeSyndrome, QpType, WqeOpcode};

use crate::driver::{ALL_ACCESS, Driver, LOCAL_WRITE, Qp};

fn pair(driver: &Driver) -> (Qp, Qp) {
    driver.pair_with(|context| _ = context.set_st(QpType::UC), |_| {})
}

#[test]
fn a_message_that_loses_a_packet_is_dropped_whole_and_leaves_its_receive_to_the_next() {
    const LENGTH: usize = 3000;
    let driver = Driver::stepped("loss=20%,seed=3");
    let ((mut a, mut b), region) = (pair(&driver), driver.region(ALL_ACCESS));
    b.post_receive(&region.local(4096, LENGTH as u32));
    let mut arrived = 0;
    for number in 1..=100u8 {
        region.memory.write(0, &[number; LENGTH]);
        a.post(WqeOpcode::SEND, &[&region.local(0, LENGTH as u32)]);
        driver.adapter.settle();
        assert_eq!(a.cq.outcomes(), [None]);
        if let Some(cqe) = b.cq.poll() {
            assert_eq!((cqe.wqe_counter(), cqe.byte_cnt()), (arrived, LENGTH as u32));
            assert_eq!(region.memory.read(4096, LENGTH), [number; LENGTH]);
            b.post_receive(&region.local(4096, LENGTH as u32));
            arrived += 1;
        }
    }
    // All three packets of about half of them survive.
    assert!((35..70).contains(&arrived), "{arrived}");
}

#[test]
fn what_the_responder_cannot_take_is_dropped_and_the_connection_goes_on() {
    let driver = Driver::stepped("");
    let (mut a, mut b) = pair(&driver);
    let (region, closed) = (driver.region(ALL_ACCESS), driver.region(LOCAL_WRITE));
    region.memory.write(0, b"data");
    a.post(WqeOpcode::SEND, &[&region.local(0, 2000)]);
    a.post(WqeOpcode::RDMA_WRITE, &[&closed.remote(0), &region.local(0, 2000)]);
    a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(4096), &region.local(0, 4)]);
    driver.adapter.settle();
    assert_eq!((a.cq.outcomes(), b.cq.outcomes()), (vec![None; 3], vec![]));
    assert_eq!([closed.memory.read(0, 4), region.memory.read(4096, 4)], [&[0; 4], b"data"]);
}

#[test]
fn a_read_fails_the_send_queue_and_leaves_the_receives() {
    let driver = Driver::stepped("");
    let ((mut a, mut b), region) = (pair(&driver), driver.region(ALL_ACCESS));
    a.post_receive(&region.local(64, 8));
    a.post(WqeOpcode::RDMA_READ, &[&region.remote(0), &region.local(0, 8)]);
    a.post(WqeOpcode::SEND, &[]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::LOCAL_QP_OP_ERR), Some(CqeSyndrome::WR_FLUSH_ERR)]);
    b.post(WqeOpcode::SEND, &[&region.local(0, 8)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None]);
}
