//! Work that waits and enables, and WQEs that change in their ring.

use prm_layouts::ifc::Qpc;
use prm_layouts::values::{CqeSyndrome, FenceMode, WqeOpcode};
use prm_layouts::wqe::{BLOCK, EnableSegment, UNIT, WaitSegment};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Cq, Driver, Memory, Qp, RECEIVE_BYTES, Region};

const REWRITTEN: &str = "changed in the ring";

fn wait(cq: &Cq, count: u32) -> Vec<u8> {
    WaitSegment::default().set_cqn(cq.number).set_max_index(count - 1).unwrap().as_bytes().to_vec()
}

fn enable(qp: &Qp, count: u16) -> Vec<u8> {
    EnableSegment::default().set_qpn(qp.number).set_max_index(count).as_bytes().to_vec()
}

fn master(context: &mut Qpc) {
    context.set_cd_master(true);
}

/// Where the data segment of a WRITE in this block lies.
fn data_of(block: usize) -> usize {
    RECEIVE_BYTES + block * BLOCK + 2 * UNIT
}

fn ring_of(driver: &Driver, qp: &Qp) -> Region {
    let (handle, key) =
        unsafe { driver.context.reg_mr(driver.pd.0, qp.memory.0, Memory::SIZE, ALL_ACCESS) }.unwrap();
    Region { memory: qp.memory, handle, key }
}

#[test]
fn a_wait_holds_its_queue_until_the_count_is_reached() {
    let driver = Driver::stepped("");
    let (mut a, mut b) = driver.pair_with(master, |_| {});
    a.post(WqeOpcode::WAIT, &[&wait(&b.cq, 2)]);
    a.post(WqeOpcode::NOP, &[]);
    for done in [0, 2] {
        b.post(WqeOpcode::NOP, &[]);
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), vec![None; done]);
    }
    a.post(WqeOpcode::WAIT, &[&wait(&b.cq, 1)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None]);
}

#[test]
fn a_managed_queue_runs_what_is_enabled_and_ignores_its_doorbell() {
    let driver = Driver::stepped("");
    let (mut a, mut b) =
        driver.pair_with(|context| _ = context.set_cd_slave_send(true).set_cd_slave_receive(true), |_| {});
    let ((mut boss, _peer), region) = (driver.pair_with(master, |_| {}), driver.region(ALL_ACCESS));
    b.post_receive(&region.local(0, 8));
    a.post(WqeOpcode::NOP, &[]);
    a.post(WqeOpcode::SEND, &[]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), []);
    boss.post(WqeOpcode::SEND_ENABLE, &[&enable(&a, 1)]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), [None]);
    boss.post(WqeOpcode::RECV_ENABLE, &[&enable(&b, 1)]);
    boss.post(WqeOpcode::SEND_ENABLE, &[&enable(&a, 2)]);
    driver.exhaust();
    assert_eq!((a.cq.outcomes(), b.cq.outcomes()), (vec![None], vec![None]));

    b.post_receive(&region.local(0, 8));
    a.post(WqeOpcode::SEND, &[]);
    boss.post(WqeOpcode::SEND_ENABLE, &[&enable(&a, 3)]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::RNR_RETRY_EXC_ERR)]);
}

#[test]
fn chained_work_needs_its_bits_and_its_own_objects() {
    let driver = Driver::stepped("");
    let (stranger, managed) =
        (Driver::on(driver.adapter.clone()), |context: &mut Qpc| _ = context.set_cd_slave_send(true));
    let (ordinary, foreign) = (driver.qp(|_| {}).unwrap(), stranger.qp(managed).unwrap());
    for (is_master, opcode, segment, reason) in [
        (false, WqeOpcode::WAIT, wait(&ordinary.cq, 1), "cd_master"),
        (false, WqeOpcode::SEND_ENABLE, enable(&driver.qp(managed).unwrap(), 0), "cd_master"),
        (true, WqeOpcode::WAIT, wait(&foreign.cq, 1), "no completion queue of this context"),
        (true, WqeOpcode::SEND_ENABLE, enable(&foreign, 0), "no queue pair of this context"),
        (true, WqeOpcode::SEND_ENABLE, enable(&ordinary, 0), "cd_slave_send"),
        (true, WqeOpcode::RECV_ENABLE, enable(&ordinary, 0), "cd_slave_receive"),
    ] {
        let (mut a, _b) = driver.pair_with(|context| _ = context.set_cd_master(is_master), |_| {});
        a.post(opcode, &[&segment]);
        driver.adapter.settle();
        assert!(a.cq.failure().contains(reason), "{reason}");
    }
    assert!(Driver::stepped("without=cross-channel").qp(master).err().unwrap().contains("capability cd"));
}

#[test]
fn a_wqe_that_the_host_rewrites_fails_whether_or_not_it_has_started() {
    for fence in [FenceMode::NONE, FenceMode::READS] {
        // Until the peer is connected, the WRITE is sent and not acknowledged, or waits behind the READ.
        let driver = Driver::stepped("");
        let (mut a, b) = (driver.qp(|_| {}).unwrap(), driver.qp(|_| {}).unwrap());
        let region = driver.region(ALL_ACCESS);
        region.memory.write(0, b"oldnew");
        driver.connect(&a, b.number, |_| {}).unwrap();
        a.post(WqeOpcode::RDMA_READ, &[&region.remote(100), &region.local(200, 8)]);
        a.post_fenced(fence, WqeOpcode::RDMA_WRITE, &[&region.remote(300), &region.local(0, 3)]);
        driver.adapter.settle();
        a.memory.write(data_of(1), &region.local(3, 3));
        driver.connect(&b, a.number, |_| {}).unwrap();
        driver.exhaust();
        assert!(a.cq.failure().contains(REWRITTEN));
        assert_ne!(region.memory.read(300, 3), b"new");
    }
}

#[test]
fn a_wqe_that_a_request_rewrites_fails_unless_it_is_enabled_afterwards() {
    for (is_managed, fence) in [(false, FenceMode::NONE), (false, FenceMode::READS), (true, FenceMode::READS)]
    {
        let driver = Driver::stepped("");
        let (mut a, _b) =
            driver.pair_with(|context| _ = context.set_cd_master(true).set_cd_slave_send(is_managed), |_| {});
        let ((mut boss, _peer), region) = (driver.pair_with(master, |_| {}), driver.region(ALL_ACCESS));
        region.memory.write(0, b"oldnew");
        region.memory.write(100, &region.local(3, 3));
        a.post(WqeOpcode::RDMA_READ, &[&region.remote(100), &ring_of(&driver, &a).local(data_of(2), 16)]);
        let (opcode, segment) =
            if is_managed { (WqeOpcode::SEND_ENABLE, enable(&a, 3)) } else { (WqeOpcode::NOP, vec![]) };
        a.post_fenced(fence, opcode, &[&segment]);
        a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(300), &region.local(0, 3)]);
        if is_managed {
            boss.post(WqeOpcode::SEND_ENABLE, &[&enable(&a, 2)]);
        }
        driver.exhaust();
        assert_eq!(a.cq.failure().contains(REWRITTEN), !is_managed);
        assert_eq!(region.memory.read(300, 3) == b"new", is_managed);
    }
}
