//! What the counters of queues and of the vport make of RDMA traffic.

use devx_emulator::host::Handle;
use prm_layouts::ifc::{
    AllocQCounterIn, QueryQCounterIn, QueryQCounterOut, QueryVportCounterIn, QueryVportCounterOut,
};
use prm_layouts::values::{Opcode, WqeOpcode};
use prm_layouts::wqe::AtomicSegment;
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, LOCAL_WRITE, Qp};

struct CounterSet(Handle, u8);

impl CounterSet {
    fn new(driver: &Driver) -> Self {
        let (handle, id) =
            driver.create(AllocQCounterIn::default().set_opcode(Opcode::ALLOC_Q_COUNTER).as_bytes()).unwrap();
        Self(handle, id as u8)
    }

    /// Both ends count here, and retry an RNR NAK twice.
    fn pair(&self, driver: &Driver) -> (Qp, Qp) {
        driver.pair_with(
            |_| {},
            |input| _ = input.qpc_mut().set_counter_set_id(self.1).set_rnr_retry(2).unwrap(),
        )
    }

    /// Reads and clears it.
    fn take(&self, driver: &Driver) -> QueryQCounterOut {
        let (mut input, mut reply) = (QueryQCounterIn::default(), QueryQCounterOut::default());
        input.set_opcode(Opcode::QUERY_Q_COUNTER).set_counter_set_id(self.1).set_clear(true);
        driver.context.obj_query(self.0, input.as_bytes(), reply.as_mut_bytes()).unwrap();
        reply
    }
}

#[test]
fn a_set_counts_the_requests_and_errors_of_its_own_queues() {
    let driver = Driver::stepped("");
    let (set, other, region) =
        (CounterSet::new(&driver), CounterSet::new(&driver), driver.region(ALL_ACCESS));
    let (mut a, _b) = set.pair(&driver);
    (0..3).for_each(|_| a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(4096), &region.local(0, 3000)]));
    (0..2).for_each(|_| a.post(WqeOpcode::RDMA_READ, &[&region.remote(4096), &region.local(0, 3000)]));
    a.post(
        WqeOpcode::ATOMIC_FA,
        &[&region.remote(0), AtomicSegment::default().as_bytes(), &region.local(64, 8)],
    );
    driver.exhaust();
    let mut expected = QueryQCounterOut::default();
    assert_eq!(
        set.take(&driver),
        *expected.set_rx_write_requests(3).set_rx_read_requests(2).set_rx_atomic_requests(1)
    );

    a.post(WqeOpcode::SEND, &[]);
    a.post(WqeOpcode::NOP, &[]);
    driver.exhaust();
    let mut expected = QueryQCounterOut::default();
    expected.set_out_of_buffer(3).set_rnr_nak_retry_err(3).set_req_rnr_retries_exceeded(1);
    assert_eq!(set.take(&driver), *expected.set_req_cqe_error(2).set_req_cqe_flush_error(1));

    let (mut a, mut b) = set.pair(&driver);
    b.post_receive(&region.local(0, 8));
    a.post(WqeOpcode::RDMA_WRITE, &[&driver.region(LOCAL_WRITE).remote(0), &region.local(0, 8)]);
    driver.exhaust();
    let mut expected = QueryQCounterOut::default();
    expected.set_req_cqe_error(1).set_req_remote_access_errors(1).set_resp_remote_access_errors(1);
    assert_eq!(set.take(&driver), *expected.set_resp_cqe_error(1).set_resp_cqe_flush_error(1));
    assert_eq!(other.take(&driver), QueryQCounterOut::default());
}

#[test]
fn a_set_counts_what_loss_causes() {
    let driver = Driver::stepped("loss=15%,seed=1");
    let (set, region) = (CounterSet::new(&driver), driver.region(ALL_ACCESS));
    let (mut a, _b) = set.pair(&driver);
    for _ in 0..20 {
        a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(8192), &region.local(0, 4000)]);
        a.post(WqeOpcode::RDMA_READ, &[&region.remote(8192), &region.local(4096, 4000)]);
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), [None; 2]);
    }
    let counts = set.take(&driver);
    assert_eq!((counts.rx_write_requests(), counts.rx_read_requests(), counts.req_cqe_error()), (20, 20, 0));
    assert!((1..=counts.out_of_sequence()).contains(&counts.packet_seq_err()), "{counts:?}");
    let retries = [counts.duplicate_request(), counts.implied_nak_seq_err(), counts.local_ack_timeout_err()];
    assert!(!retries.contains(&0), "{counts:?}");
}

#[test]
fn a_queue_pair_cannot_count_in_a_set_that_does_not_exist() {
    let driver = Driver::stepped("");
    let qp = driver.qp(|_| {}).unwrap();
    let refusal = driver.connect(&qp, qp.number, |input| _ = input.qpc_mut().set_counter_set_id(200));
    assert_eq!(refusal, Err("no set of queue counters has that number"));
}

#[test]
fn the_vport_counts_rdma_packets_with_their_headers() {
    /// Ethernet, IPv4, UDP, the base transport header and the ICRC.
    const HEADERS: u64 = 14 + 20 + 8 + 12 + 4;
    const RETH: u64 = 16;
    const AETH: u64 = 4;
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(4096), &region.local(0, 2000)]);
    driver.adapter.settle();
    let (input, mut reply) = (
        *QueryVportCounterIn::default().set_opcode(Opcode::QUERY_VPORT_COUNTER),
        QueryVportCounterOut::default(),
    );
    driver.context.general_cmd(input.as_bytes(), reply.as_mut_bytes()).unwrap();
    for counter in [reply.transmitted_ib_unicast(), reply.received_ib_unicast(), reply.local_loopback()] {
        assert_eq!((counter.packets(), counter.octets()), (3, 3 * HEADERS + RETH + 2000 + AETH));
    }
    assert_eq!(reply.transmitted_eth_unicast().packets(), 0);
}
