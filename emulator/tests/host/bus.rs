//! What requests move over the bus. The counts are in the order of `BusCounts::NAMES`.

use devx_emulator::BusCounts;
use prm_layouts::values::{CompletionMode, RequesterScatter, ResponderScatter, WqeOpcode};
use prm_layouts::wqe::BLOCK;
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, Qp, RECEIVE_BYTES};

fn moved(driver: &Driver, post: impl FnOnce()) -> [u64; 6] {
    let before = driver.adapter.bus_counts();
    post();
    driver.adapter.settle();
    driver.adapter.bus_counts().since(before).to_array()
}

/// Writes these words of a block of the ring to the register.
fn copy(qp: &Qp, block: usize, words: std::ops::Range<usize>) {
    let bytes = qp.memory.read(RECEIVE_BYTES + block * BLOCK, BLOCK);
    for word in words {
        let value = u64::from_ne_bytes(bytes[8 * word..][..8].try_into().unwrap());
        unsafe { qp.register.cast::<u64>().add(word).write_volatile(value) };
    }
}

#[test]
fn a_packet_counts_once_for_each_buffer_whatever_the_pages() {
    let driver = Driver::stepped("");
    let ((mut a, mut b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let across_pages = [&region.remote(8190)[..], &region.local(4090, 100)];
    assert_eq!(moved(&driver, || a.post(WqeOpcode::RDMA_WRITE, &across_pages)), [1, 0, 64, 1, 1, 64]);
    b.post_receive(&region.local(8192, 4096));
    let two_packets = [&region.local(0, 1000)[..], &region.local(2000, 1000)];
    assert_eq!(moved(&driver, || a.post(WqeOpcode::SEND, &two_packets)), [1, 0, 64 + 16, 3, 2, 128]);
}

#[test]
fn data_in_a_completion_is_no_write() {
    let driver = Driver::stepped("");
    let (mut a, mut b) = driver.pair_with(
        |qp| _ = qp.set_cs_res(ResponderScatter::UP_TO_32B).set_cs_req(RequesterScatter::UP_TO_32B),
        |_| {},
    );
    let region = driver.region(ALL_ACCESS);
    for (length, writes) in [(32, 0), (33, 1)] {
        b.post_receive(&region.local(100, 100));
        let local = region.local(0, length);
        assert_eq!(moved(&driver, || a.post(WqeOpcode::SEND, &[&local])), [1, 0, 80, 1, writes, 128]);
        let read = [&region.remote(100)[..], &local];
        assert_eq!(moved(&driver, || a.post(WqeOpcode::RDMA_READ, &read)), [1, 0, 64, 1, writes, 64]);
    }
}

#[test]
fn a_copy_counts_once_and_also_if_the_adapter_looks_in_the_middle_of_it() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let write = [&region.remote(100)[..], &region.local(0, 8)];
    // Its second word is 0.
    let unsignalled = |qp: &mut Qp| {
        qp.write(WqeOpcode::RDMA_WRITE, &write, |it| _ = it.set_completion_mode(CompletionMode::default()));
    };
    unsignalled(&mut a);
    assert_eq!(moved(&driver, || copy(&a, 0, 0..8)), [1, 64, 0, 1, 1, 0]);
    unsignalled(&mut a);
    assert_eq!(moved(&driver, || a.ring()), [1, 0, 64, 1, 1, 0], "the old copy is still in the register");
    unsignalled(&mut a);
    let interrupted = || {
        copy(&a, 2, 0..1);
        driver.adapter.settle();
        copy(&a, 2, 1..8);
    };
    assert_eq!(moved(&driver, interrupted), [1, 64, 0, 1, 1, 0]);
    (0..2).for_each(|_| unsignalled(&mut a));
    assert_eq!(moved(&driver, || copy(&a, 4, 0..8)), [1, 64, 64, 2, 2, 0], "the first of the two is fetched");
}

#[test]
fn a_context_reads_its_own_domain_and_the_sum() {
    let first = Driver::stepped("");
    let second = Driver::on(first.adapter.clone());
    for (driver, requests) in [(&first, 1), (&second, 2)] {
        let (mut a, _b) = driver.pair();
        (0..requests).for_each(|_| _ = moved(driver, || a.post(WqeOpcode::NOP, &[])));
    }
    let doorbells = |domain| {
        let mut reply = [0; BusCounts::REPLY_LEN];
        first.context.general_cmd(BusCounts::command(domain).as_bytes(), &mut reply).ok()?;
        BusCounts::from_reply(&reply).map(|counts| counts.doorbells)
    };
    assert_eq!([Some(first.pd.1), Some(second.pd.1), None].map(doorbells), [Some(1), None, Some(3)]);
    drop(second);
    assert_eq!(doorbells(None), Some(3));
}
