//! What UCX and DPDK rely on, and so adapters do.

use prm_layouts::Layout;
use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::ifc::{CreateMkeyIn, CreateQpIn, Klm, QueryLagIn, QueryLagOut, QueryQpIn, QueryQpOut};
use prm_layouts::values::{AccessMode, CqeFormat, CqeSyndrome, Opcode, QpState, RequesterScatter, WqeOpcode};
use prm_layouts::wqe::AtomicSegment;
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, DEPTH, Driver, RECORD, remote};

#[test]
fn a_consumer_counter_of_16_bits_never_overruns_and_a_stuck_one_does() {
    let driver = Driver::stepped("");
    let (mut a, _b) = driver.pair();
    let mut round = |consumed: Option<u16>| {
        (0..DEPTH).for_each(|_| a.post(WqeOpcode::NOP, &[]));
        driver.adapter.settle();
        let completions = a.cq.outcomes().len();
        let consumed = consumed.unwrap_or(a.cq.consumed as u16);
        a.cq.memory.write(RECORD + record::CQ_CONSUMED, &u32::from(consumed).to_be_bytes());
        completions
    };
    let rounds = (1 << u16::BITS) / DEPTH + 8;
    assert!((0..rounds).all(|_| round(None) == DEPTH));
    let stuck = Some((rounds * DEPTH) as u16);
    assert_eq!([round(stuck), round(stuck), round(stuck)], [DEPTH, DEPTH, 0]);
}

#[test]
fn an_atomic_reply_is_in_host_order_in_memory_and_big_endian_in_a_cqe() {
    const FOUND: u64 = 0x1356;
    let driver = Driver::stepped("");
    let region = driver.region(ALL_ACCESS);
    region.memory.write(0, &FOUND.to_le_bytes());
    let fetch = |scatter| {
        let (mut a, _b) = driver.pair_with(|context| _ = context.set_cs_req(scatter), |_| {});
        let add_nothing = AtomicSegment::default();
        a.post(WqeOpcode::ATOMIC_FA, &[&region.remote(0), add_nothing.as_bytes(), &region.local(64, 8)]);
        driver.adapter.settle();
        a.cq.poll().unwrap()
    };
    let cqe = fetch(RequesterScatter::UP_TO_32B);
    assert_eq!((cqe.cqe_format(), &cqe.as_bytes()[..8]), (CqeFormat::SCATTER_32, &FOUND.to_be_bytes()[..]));
    fetch(RequesterScatter::DISABLE);
    assert_eq!(region.memory.read(64, 8), FOUND.to_le_bytes());
}

#[test]
fn a_queue_pair_is_queried_without_room_for_its_extended_context() {
    let driver = Driver::stepped("");
    let (a, _b) = driver.pair();
    let input = *QueryQpIn::default().set_opcode(Opcode::QUERY_QP).set_qpn(a.number);
    let mut reply = QueryQpOut::default();
    let mut query =
        |room| driver.context.obj_query(a.handle, input.as_bytes(), &mut reply.as_mut_bytes()[..room]);
    assert!(query(CreateQpIn::SIZE - 4).is_err());
    query(CreateQpIn::SIZE).unwrap();
    assert_eq!(reply.qpc().state(), QpState::RTS);
}

#[test]
fn an_adapter_that_is_not_bonded_says_so() {
    let mut reply = QueryLagOut::default();
    reply.ctx_mut().set_lag_state(1).unwrap();
    let input = *QueryLagIn::default().set_opcode(Opcode::QUERY_LAG);
    Driver::stepped("").context.general_cmd(input.as_bytes(), reply.as_mut_bytes()).unwrap();
    assert_eq!(reply.ctx().lag_state(), 0);
}

/// UCX shifts a key's addresses by less than a piece, and they still count from the start of the first.
#[test]
fn the_pieces_of_a_ksm_key_have_one_size_and_count_from_its_start() {
    const START: u64 = 0x10_0040;
    const LOG_PIECE: u8 = 12;
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let create = |length| {
        let mut input = CreateMkeyIn::default();
        let context = input
            .set_opcode(Opcode::CREATE_MKEY)
            .set_translations_octword_actual_size(2)
            .memory_key_mkey_entry_mut();
        context.set_access_mode_1_0(AccessMode::KSM.0).unwrap().set_log_page_size(LOG_PIECE).unwrap();
        context.set_pd(driver.pd.1).set_qpn(prm_layouts::ids::Qpn::MAX).set_translations_octword_size(2);
        context.set_lr(true).set_rw(true).set_start_addr(START).set_len(length);
        let pieces = [8192, 4096]
            .map(|at| *Klm::default().set_mkey(region.key).set_address(region.memory.address(at)));
        driver.create(&[input.as_bytes(), pieces.as_bytes()].concat())
    };
    assert!(create(8192 - 63).unwrap_err().contains("longer than"));
    let key = MemoryKey::from_parts(create(8192 - 64).unwrap().1, 0).unwrap();
    region.memory.write(0, b"abcd");
    a.post(WqeOpcode::RDMA_WRITE, &[&remote(key, START + 4094), &region.local(0, 4)]);
    a.post(WqeOpcode::RDMA_WRITE, &[&remote(key, START + 8192 - 66), &region.local(0, 4)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None, Some(CqeSyndrome::REMOTE_ACCESS_ERR)]);
    assert_eq!([region.memory.read(8192 + 4094, 2), region.memory.read(4096, 2)], [b"ab", b"cd"]);
}
