//! Page faults that meet other requests, errors and loss.

use prm_layouts::values::{CqeSyndrome, WqeOpcode};

use crate::driver::{ALL_ACCESS, Driver, LOCAL_WRITE, Qp, remote};

const ON_DEMAND: u32 = 0x40;

fn patient_pair(driver: &Driver) -> (Qp, Qp) {
    driver.pair_with(|_| {}, |input| _ = input.qpc_mut().set_rnr_retry(7).unwrap())
}

#[test]
fn a_read_that_waits_for_its_page_completes_before_a_later_request_fails() {
    for options in ["odp=memory", "odp=transport"] {
        let driver = Driver::stepped(options);
        let (mut a, _b) = patient_pair(&driver);
        let (cold, local) = (driver.region(ALL_ACCESS | ON_DEMAND), driver.region(LOCAL_WRITE));
        cold.memory.write(0, &[7; 3000]);
        a.write(WqeOpcode::RDMA_READ, &[&cold.remote(0), &local.local(0, 3000)], |_| {});
        a.post(WqeOpcode::RDMA_WRITE, &[&local.remote(0), &local.local(0, 8)]);
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), [None, Some(CqeSyndrome::REMOTE_ACCESS_ERR)], "{options}");
        assert_eq!(local.memory.read(0, 3000), [7; 3000]);
    }
}

#[test]
fn a_read_of_a_page_that_cannot_be_had_fails_both_ends() {
    let driver = Driver::stepped("");
    let ((mut a, mut b), local) = (patient_pair(&driver), driver.region(LOCAL_WRITE));
    let (_, everything) =
        unsafe { driver.context.reg_implicit_mr(driver.pd.0, ALL_ACCESS | ON_DEMAND) }.unwrap();
    b.post_receive(&local.local(0, 8));
    a.post(WqeOpcode::RDMA_READ, &[&remote(everything, 0), &local.local(0, 8)]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::REMOTE_ACCESS_ERR)]);
    assert_eq!(b.cq.outcomes(), [Some(CqeSyndrome::WR_FLUSH_ERR)]);
}

#[test]
fn requests_whose_every_buffer_faults_arrive_once_on_a_bad_network() {
    const LENGTH: u32 = 9000;
    for seed in 0..20 {
        let driver = Driver::stepped(&format!("loss=10%,reorder=10%,duplicate=10%,seed={seed}"));
        let (mut a, mut b) = patient_pair(&driver);
        let [source, written, fetched, received] = [(); 4].map(|()| driver.region(ALL_ACCESS | ON_DEMAND));
        let data: Vec<u8> = (0..LENGTH).map(|index| (index % 251) as u8).collect();
        source.memory.write(0, &data);
        b.post_receive(&received.local(0, LENGTH));
        b.post_receive(&received.local(0, LENGTH));
        a.post(WqeOpcode::RDMA_WRITE_IMM, &[&written.remote(0), &source.local(0, LENGTH)]);
        a.post(WqeOpcode::RDMA_READ, &[&written.remote(0), &fetched.local(0, LENGTH)]);
        a.post(WqeOpcode::SEND, &[&source.local(0, LENGTH)]);
        driver.exhaust();
        assert_eq!((a.cq.outcomes(), b.cq.outcomes()), (vec![None; 3], vec![None; 2]), "seed {seed}");
        assert!([written, fetched, received].iter().all(|region| region.memory.read(0, data.len()) == data));
    }
}
