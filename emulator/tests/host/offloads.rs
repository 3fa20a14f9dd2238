//! Copies, wide atomics, and the queues that another processor drives.

use prm_layouts::Layout;
use prm_layouts::cqe::Cqe;
use prm_layouts::doorbell::{SendDoorbell, record, uar};
use prm_layouts::ifc::QpContextExtension;
use prm_layouts::values::{AtomicMode, CqeSyndrome, FenceMode, SendRecordMode, WqeOpcode};
use prm_layouts::wqe::{MMO_DMA_OPMOD, MmoSegment, masked_atomic_opmod};
use zerocopy::{FromBytes, IntoBytes};

use crate::driver::{ALL_ACCESS, DEPTH, Driver, Qp, RECORD, Region};

const ON_DEMAND: u32 = 0x40;

fn copier(driver: &Driver, has_mmo: bool) -> Result<Qp, &'static str> {
    let qp =
        driver.qp_with(driver.cq(), QpContextExtension::default().set_mmo(has_mmo).as_bytes(), |_| {})?;
    driver.connect(&qp, qp.number, |input| _ = input.qpc_mut().set_rnr_retry(7).unwrap()).map(|()| qp)
}

fn copy(qp: &mut Qp, opaque: (&Region, usize), from: &[u8], to: &[u8]) {
    let mut segment = MmoSegment::default();
    segment.set_local_key(opaque.0.key).set_local_address(opaque.0.memory.address(opaque.1));
    qp.write(WqeOpcode::MMO, &[segment.as_bytes(), from, to], |control| _ = control.set_opmod(MMO_DMA_OPMOD));
    qp.ring();
}

#[test]
fn only_a_fenced_request_sees_what_a_copy_writes() {
    for (fence, seen) in [(FenceMode::NONE, &[0; 3]), (FenceMode::READS, b"new")] {
        let driver = Driver::stepped("");
        let (mut qp, region) = (copier(&driver, true).unwrap(), driver.region(ALL_ACCESS));
        region.memory.write(100, b"new");
        copy(&mut qp, (&region, 0), &region.local(100, 3), &region.local(200, 3));
        qp.post_fenced(fence, WqeOpcode::RDMA_WRITE, &[&region.remote(300), &region.local(200, 3)]);
        driver.exhaust();
        assert_eq!(qp.cq.outcomes(), [None; 2]);
        assert_eq!((region.memory.read(200, 3), region.memory.read(300, 3)), (b"new".into(), seen.into()));
    }
}

#[test]
fn a_copy_and_a_dump_wait_for_their_pages_among_other_requests() {
    let driver = Driver::stepped("");
    let (mut qp, region) = (copier(&driver, true).unwrap(), driver.region(ALL_ACCESS));
    let [from, alone, to, dumped] = [(); 4].map(|()| driver.region(ALL_ACCESS | ON_DEMAND));
    from.memory.write(0, &[7; 9000]);
    copy(&mut qp, (&region, 0), &from.local(0, 9000), &alone.local(0, 9000));
    driver.exhaust();
    assert_eq!(qp.cq.outcomes(), [None]);
    copy(&mut qp, (&region, 0), &alone.local(0, 9000), &to.local(0, 9000));
    qp.post(WqeOpcode::RDMA_READ, &[&region.remote(100), &region.local(200, 8)]);
    driver.exhaust();
    qp.post(WqeOpcode::DUMP, &[&dumped.local(0, 1)]);
    driver.exhaust();
    assert_eq!((qp.cq.outcomes(), to.memory.read(0, 9000)), (vec![None; 3], vec![7; 9000]));
}

#[test]
fn a_bad_copy_or_dump_fails_with_its_reason() {
    let driver = Driver::stepped("");
    let region = driver.region(ALL_ACCESS);
    for (has_mmo, opaque, lengths, reason) in [
        (false, 0, [8, 8], "with mmo"),
        (true, 8, [8, 8], "aligned to 64"),
        (true, 0, [8, 9], "equally long"),
        (true, 0, [101, 101], "overlap"),
        (true, 0, [(2 << 20) + 1; 2], "log_dma_mmo_max_size"),
    ] {
        let mut qp = copier(&driver, has_mmo).unwrap();
        copy(&mut qp, (&region, opaque), &region.local(100, lengths[0]), &region.local(200, lengths[1]));
        driver.adapter.settle();
        assert!(qp.cq.failure().contains(reason), "{reason}");
    }
    let mut qp = copier(&driver, false).unwrap();
    qp.post(WqeOpcode::DUMP, &[&region.local(1 << 20, 1)]);
    driver.adapter.settle();
    assert_eq!(qp.cq.outcomes(), [Some(CqeSyndrome::LOCAL_PROT_ERR)]);
    assert!(copier(&Driver::stepped("cx5"), true).err().unwrap().contains("dma_mmo_qp"));
}

fn wide(qp: &mut Qp, opcode: WqeOpcode, region: &Region, target: usize, operands: &[&[u64]]) {
    let width = size_of_val(operands[0]);
    let operands: Vec<u8> = operands.concat().iter().flat_map(|word| word.to_be_bytes()).collect();
    let segments = [&region.remote(target)[..], &operands, &region.local(1000, width as u32)];
    qp.write(opcode, &segments, |control| _ = control.set_opmod(masked_atomic_opmod(width)));
    qp.ring();
}

fn pair_of_mode(driver: &Driver, mode: AtomicMode) -> (Qp, Qp) {
    driver.pair_with(|_| {}, |input| _ = input.qpc_mut().set_atomic_mode(mode).unwrap())
}

#[test]
fn a_wide_atomic_changes_all_its_words_or_none_exactly_once() {
    for seed in 0..20 {
        let driver = Driver::stepped(&format!("loss=15%,duplicate=20%,seed={seed}"));
        let ((mut a, _b), region) = (pair_of_mode(&driver, AtomicMode::UP_TO_32B), driver.region(ALL_ACCESS));
        region.memory.write(0, [1, u64::MAX, 3, 4].as_bytes());
        let (all, swap) = (&[u64::MAX; 4], WqeOpcode::ATOMIC_MASKED_CS);
        wide(&mut a, WqeOpcode::ATOMIC_MASKED_FA, &region, 0, &[&[1, 1], &[0, 0]]);
        wide(&mut a, swap, &region, 0, &[&[9; 4], &[2, 0, 3, 5], all, all]);
        wide(&mut a, swap, &region, 0, &[&[8; 4], &[2, 0, 3, 5], &[0, 0xf, 0, 0xf], &[0xf, 0xf, 0xf, 0]]);
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), [None; 3], "seed {seed}");
        assert_eq!(region.memory.read(0, 32), [2u64, 8, 3, 8].as_bytes());
        assert_eq!(region.memory.read(1000, 32), [2u64, 0, 3, 4].map(u64::to_be).as_bytes());
    }
}

#[test]
fn a_wide_atomic_needs_its_mode_and_its_alignment() {
    for (mode, target, reason) in
        [(AtomicMode::UP_TO_16B, 0, "atomic_mode"), (AtomicMode::UP_TO_32B, 16, "multiple")]
    {
        let driver = Driver::stepped("");
        let ((mut a, _b), region) = (pair_of_mode(&driver, mode), driver.region(ALL_ACCESS));
        wide(&mut a, WqeOpcode::ATOMIC_MASKED_FA, &region, target, &[&[1; 4], &[0; 4]]);
        driver.exhaust();
        assert!(a.cq.failure().contains(reason), "{reason}");
    }
    let driver = Driver::stepped("without=wide-atomics");
    let qp = driver.qp(|_| {}).unwrap();
    let refusal =
        driver.connect(&qp, qp.number, |input| _ = input.qpc_mut().set_atomic_mode(AtomicMode::UP_TO_16B));
    assert!(refusal.unwrap_err().contains("atomic_size_qp"));
}

#[test]
fn a_collapsed_queue_has_its_latest_completion_in_its_first_slot() {
    let driver = Driver::stepped("");
    let cq = driver.cq_with(|context| _ = context.set_cc(true).set_oi(true)).unwrap();
    let mut qp = driver.qp_with(cq, &[], |_| {}).unwrap();
    driver.connect(&qp, qp.number, |_| {}).unwrap();
    let slot = |qp: &Qp, nth| Cqe::read_from_bytes(&qp.cq.memory.read(nth * Cqe::SIZE, Cqe::SIZE)).unwrap();
    for index in 0..3 * DEPTH as u16 {
        qp.post(WqeOpcode::NOP, &[]);
        driver.adapter.settle();
        assert_eq!((slot(&qp, 0).wqe_counter(), slot(&qp, 1)), (index, Cqe::unused()));
    }
    let refusal = Driver::stepped("without=ignore-overrun").cq_with(|context| _ = context.set_oi(true));
    assert!(refusal.err().unwrap().contains("cq_oi"));
}

#[test]
fn a_queue_without_a_record_takes_its_count_from_its_own_register() {
    let no_record =
        |context: &mut prm_layouts::ifc::Qpc| _ = context.set_send_dbr_mode(SendRecordMode::NO_DBR_EXT);
    let driver = Driver::stepped("");
    let (mut a, _b) = driver.pair_with(no_record, |_| {});
    a.post(WqeOpcode::NOP, &[]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), []);

    a.register = unsafe { driver.uar.base.add(uar::SEND_WITHOUT_RECORD) };
    a.post(WqeOpcode::NOP, &[&[0; 100]]);
    a.write(WqeOpcode::NOP, &[], |_| {});
    a.memory.write(RECORD + record::SEND, &[0xff; 4]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None; 2]);

    let count = SendDoorbell::new().with_qpn(a.number).with_wqe_index(4);
    unsafe { a.register.cast().write_volatile(count.into_bits().to_be()) };
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None]);
    assert!(Driver::stepped("cx6dx").qp(no_record).err().unwrap().contains("send_dbr_mode_no_dbr_ext"));
}
