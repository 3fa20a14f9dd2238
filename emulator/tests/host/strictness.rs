//! Mistakes that hardware does not forgive.

use devx_emulator::host::UarKind;
use prm_layouts::ifc::{Qpc, Rst2initQpIn};
use prm_layouts::values::{CqeSyndrome, EventType, Mtu, Opcode, PathMigration, WqeOpcode};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, DEPTH, Driver, LOCAL_WRITE, Memory, Qp, Region};

type Edit = fn(&mut Rst2initQpIn);

fn write(qp: &mut Qp, region: &Region) {
    qp.write(WqeOpcode::RDMA_WRITE, &[&region.remote(8192), &region.local(0, 2000)], |_| {});
}

#[test]
fn a_queue_stalls_until_its_own_page_is_rung() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    write(&mut a, &region);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), []);

    a.register = driver.context.alloc_uar(UarKind::BlueFlame).unwrap().register;
    a.ring();
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), []);
    assert!(driver.adapter.history().last().unwrap().contains("not on that UAR page"));

    a.register = driver.uar.register;
    a.ring();
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [None]);
}

#[test]
fn a_doorbell_that_another_overwrote_is_not_lost() {
    let driver = Driver::stepped("");
    let (mut a, mut b) = driver.pair();
    a.post(WqeOpcode::NOP, &[]);
    b.post(WqeOpcode::NOP, &[]);
    driver.adapter.settle();
    assert_eq!((a.cq.outcomes(), b.cq.outcomes()), (vec![None], vec![None]));
}

#[test]
fn a_bad_request_fails_and_flushes_the_rest() {
    type Request = fn(&Driver, &Region) -> [Vec<u8>; 2];
    let cases: [(Request, CqeSyndrome); 6] = [
        (|_, region| [region.remote(Memory::SIZE - 7), region.local(0, 8)], CqeSyndrome::REMOTE_ACCESS_ERR),
        (|_, region| [region.remote(0), region.local(Memory::SIZE - 7, 8)], CqeSyndrome::LOCAL_PROT_ERR),
        (|_, region| [region.remote(0), region.local(0, 0)], CqeSyndrome::LOCAL_LENGTH_ERR),
        (
            |driver, region| [driver.region(LOCAL_WRITE).remote(0), region.local(0, 8)],
            CqeSyndrome::REMOTE_ACCESS_ERR,
        ),
        (
            |driver, region| {
                let stranger = Driver::on(driver.adapter.clone());
                let foreign = stranger.region(ALL_ACCESS);
                std::mem::forget(stranger);
                [region.remote(0), foreign.local(0, 8)]
            },
            CqeSyndrome::LOCAL_PROT_ERR,
        ),
        (
            |driver, region| {
                let gone = driver.region(ALL_ACCESS);
                driver.context.dereg_mr(gone.handle).unwrap();
                [gone.remote(0), region.local(0, 8)]
            },
            CqeSyndrome::REMOTE_ACCESS_ERR,
        ),
    ];
    for (request, syndrome) in cases {
        let driver = Driver::stepped("");
        let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
        a.post_receive(&region.local(0, 8));
        a.post(WqeOpcode::RDMA_WRITE, &[&request(&driver, &region).concat()]);
        a.post(WqeOpcode::NOP, &[]);
        driver.adapter.settle();
        let flushed = Some(CqeSyndrome::WR_FLUSH_ERR);
        assert_eq!(a.cq.outcomes(), [Some(syndrome), flushed, flushed]);
    }
}

#[test]
fn a_wrong_connection_fails_as_on_a_wire() {
    let unanswered = CqeSyndrome::TRANSPORT_RETRY_EXC_ERR;
    let cases: [(Edit, CqeSyndrome); 5] = [
        (|input| _ = input.set_opt_param_mask(0), CqeSyndrome::REMOTE_ACCESS_ERR),
        (|input| _ = input.qpc_mut().set_mtu(Mtu::B512), CqeSyndrome::REMOTE_INVAL_REQ_ERR),
        (|input| _ = input.qpc_mut().set_next_rcv_psn(0xff_ff00), unanswered),
        (|input| _ = input.qpc_mut().primary_address_path_mut().set_rmac_31_0(9), unanswered),
        (|input| input.qpc_mut().primary_address_path_mut().rgid_rip_mut()[15] = 9, unanswered),
    ];
    for (edit, syndrome) in cases {
        let driver = Driver::stepped("");
        let (mut a, b) = (driver.qp(|_| {}).unwrap(), driver.qp(|_| {}).unwrap());
        driver.connect(&a, b.number, |_| {}).unwrap();
        driver.connect(&b, a.number, edit).unwrap();
        write(&mut a, &driver.region(ALL_ACCESS));
        a.ring();
        driver.exhaust();
        assert_eq!(a.cq.outcomes(), [Some(syndrome)]);
    }
}

#[test]
fn a_send_needs_a_receive_that_is_large_enough() {
    let driver = Driver::stepped("");
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    a.post(WqeOpcode::SEND, &[&region.local(0, 9)]);
    driver.exhaust();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::RNR_RETRY_EXC_ERR)]);

    let (mut a, mut b) = driver.pair();
    b.post_receive(&region.local(0, 8));
    a.post(WqeOpcode::SEND, &[&region.local(0, 9)]);
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::REMOTE_INVAL_REQ_ERR)]);
    assert_eq!(b.cq.outcomes(), [Some(CqeSyndrome::LOCAL_LENGTH_ERR)]);
}

#[test]
fn a_wqe_with_the_wrong_index_fails() {
    let driver = Driver::stepped("");
    let (mut a, _b) = driver.pair();
    a.write(WqeOpcode::NOP, &[], |control| _ = control.set_wqe_index(1));
    a.ring();
    driver.adapter.settle();
    assert_eq!(a.cq.outcomes(), [Some(CqeSyndrome::LOCAL_QP_OP_ERR)]);
}

#[test]
fn an_overrun_breaks_the_completion_queue_and_its_users() {
    let driver = Driver::stepped("");
    let ((mut a, _b), channel) = (driver.pair(), driver.context.create_event_channel().unwrap());
    driver.context.subscribe(&channel, Some(a.cq.handle), &[EventType::CQ_ERROR], 1).unwrap();
    driver.context.subscribe(&channel, Some(a.handle), &[EventType::WQ_CATAS_ERROR], 2).unwrap();
    for _ in 0..=2 * DEPTH {
        assert!(channel.read().is_err());
        a.post(WqeOpcode::NOP, &[]);
        driver.adapter.settle();
    }
    assert_eq!([channel.read().unwrap().0, channel.read().unwrap().0], [1, 2]);
    assert_eq!(a.cq.outcomes().len(), 2 * DEPTH);
}

#[test]
fn a_bad_context_is_refused_with_its_reason() {
    let driver = Driver::stepped("");
    let refusal = |edit: fn(&mut Qpc)| driver.qp(edit).err().unwrap();
    assert!(refusal(|qpc| _ = qpc.set_pm_state(PathMigration::ARMED)).contains("pm_state"));
    assert!(refusal(|qpc| _ = qpc.set_log_sq_size(15)).contains("past the end of its UMEM"));
    assert!(refusal(|qpc| _ = qpc.set_dbr_addr(4)).contains("aligned"));
    assert!(refusal(|qpc| _ = qpc.set_uar_page(Default::default())).contains("no UAR page"));

    let cases: [(Edit, &str); 4] = [
        (|input| _ = input.set_opcode(Opcode::RTR2RTS_QP), "not in the state"),
        (|input| _ = input.qpc_mut().primary_address_path_mut().set_vhca_port_num(0), "port number"),
        (|input| _ = input.qpc_mut().primary_address_path_mut().set_udp_sport(0), "UDP source port"),
        (|input| _ = input.qpc_mut().primary_address_path_mut().set_src_addr_index(9), "empty entry"),
    ];
    for (edit, reason) in cases {
        let qp = driver.qp(|_| {}).unwrap();
        assert!(driver.connect(&qp, qp.number, edit).unwrap_err().contains(reason), "{reason}");
    }

    let read_only = driver.cq_command(driver.umem(Memory::new(), 0).1);
    assert!(driver.create(read_only.as_bytes()).unwrap_err().contains("LOCAL_WRITE"));
}
