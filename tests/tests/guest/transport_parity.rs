//! The parity table's rows for shared queues, DC targets, UD, multicast and events.

use libc::{EINVAL, EREMOTEIO};
use mlx5dv::Device;
use prm_layouts::ids::{Cqn, Pdn, Qpn, Srqn, UarPage, UmemId};
use prm_layouts::ifc::*;
use prm_layouts::values::{EventType, Mtu, Opcode, QpType, RqType};
use zerocopy::IntoBytes;

use crate::fronts::{Call, Mailbox};
use crate::parity::{OK, PAGE, Table, bare, on_both_fronts, pages};

const READY: u8 = 1;
/// Where a queue's doorbell record lies in its page, after the ring.
const RECORD: u64 = 2048;

pub fn queues_and_events_are_refused_alike(_: &Device) {
    on_both_fronts(|table| {
        let pd = Pdn::new(table.create("a PD", &bare(Opcode::ALLOC_PD, 16)).1).unwrap();
        let uar = UarPage::new(table.call("a UAR", OK, Call::UarPage) as u32).unwrap();
        let ((cq, cqn), (rmp, rmpn)) = (completion_queue(table, uar), shared_queue(table, pd));
        let (dct, qp) = (dc_target(table, pd, cqn, rmpn), datagram_queue(table, pd, uar, cqn, rmpn));
        subscriptions(table, [cq, rmp, dct, qp]);
        table.call("destroying a shared queue in use", EINVAL, Call::DestroyObject(rmp));
        table.call("destroying a CQ in use", EINVAL, Call::DestroyObject(cq));
        for object in [qp, dct, rmp, cq] {
            table.call("destroying in order", OK, Call::DestroyObject(object));
        }
    });
}

fn umem(table: &mut Table) -> UmemId {
    UmemId::new(table.call("a UMEM", OK, Call::UmemId(pages(PAGE, libc::PROT_READ | libc::PROT_WRITE))) as u32)
}

fn completion_queue(table: &mut Table, uar: UarPage) -> (u64, Cqn) {
    let (memory, eqn, mut create) =
        (umem(table), table.call("an EQ", OK, Call::Eqn) as u32, CreateCqIn::default());
    let context = create.set_opcode(Opcode::CREATE_CQ).set_cq_umem_id(memory).cq_context_mut();
    context.set_uar_page(uar).set_dbr_umem_id(memory).set_dbr_addr(RECORD).set_c_eqn_or_apu_element(eqn);
    let (cq, number) = table.create("a CQ", create.as_bytes());
    (cq, Cqn::new(number).unwrap())
}

fn shared_queue(table: &mut Table, pd: Pdn) -> (u64, Srqn) {
    let (memory, mut create) = (umem(table), CreateRmpIn::default());
    let wq = create.set_opcode(Opcode::CREATE_RMP).ctx_mut().wq_mut().set_pd(pd);
    wq.set_wq_umem_id(memory).set_dbr_umem_id(memory).set_dbr_addr(RECORD);
    wq.set_log_wq_sz(3).unwrap().set_log_wq_stride(5).unwrap();
    table.send("a shared queue that is not ready", EREMOTEIO, Mailbox::Create, create.as_bytes());
    create.ctx_mut().set_state(READY).unwrap();
    let (rmp, number) = table.create("a shared queue", create.as_bytes());
    let (rmpn, mut arm) = (Srqn::new(number).unwrap(), ModifyRmpIn::default());
    arm.set_opcode(Opcode::MODIFY_RMP).set_rmp_state(READY).unwrap().bitmask_mut().set_lwm(true);
    arm.ctx_mut().set_state(READY).unwrap().wq_mut().set_lwm(2);
    table.send(
        "arming another shared queue",
        EINVAL,
        Mailbox::Modify(rmp),
        arm.set_rmpn(Srqn::new(number + 1).unwrap()).as_bytes(),
    );
    table.send("arming its limit", OK, Mailbox::Modify(rmp), arm.set_rmpn(rmpn).as_bytes());
    let query = *QueryRmpIn::default().set_opcode(Opcode::QUERY_RMP).set_rmpn(rmpn);
    table.send("querying it", OK, Mailbox::Query(rmp), query.as_bytes());
    (rmp, rmpn)
}

fn dc_target(table: &mut Table, pd: Pdn, cqn: Cqn, rmpn: Srqn) -> u64 {
    let mut create = CreateDctIn::default();
    let context = create.set_opcode(Opcode::CREATE_DCT).dct_context_entry_mut();
    context
        .set_pd(pd)
        .set_cqn(cqn)
        .set_port(1)
        .set_mtu(Mtu::B1024)
        .unwrap()
        .set_srqn_xrqn(Srqn::new(0xffff).unwrap());
    table.send("a DC target without a shared queue", EREMOTEIO, Mailbox::Create, create.as_bytes());
    create.dct_context_entry_mut().set_srqn_xrqn(rmpn);
    let (dct, number) = table.create("a DC target", create.as_bytes());
    let arm =
        *ArmDctIn::default().set_opcode(Opcode::ARM_DCT_FOR_KEY_VIOLATION).set_dct_number(number).unwrap();
    table.send("arming it", OK, Mailbox::Modify(dct), arm.as_bytes());
    let query = *QueryDctIn::default().set_opcode(Opcode::QUERY_DCT).set_dctn(number).unwrap();
    table.send("querying it", OK, Mailbox::Query(dct), query.as_bytes());
    let drain = *DrainDctIn::default().set_opcode(Opcode::DRAIN_DCT).set_dctn(number).unwrap();
    table.send("draining it, which is the kernel's to do", EINVAL, Mailbox::Modify(dct), drain.as_bytes());
    dct
}

fn datagram_queue(table: &mut Table, pd: Pdn, uar: UarPage, cqn: Cqn, rmpn: Srqn) -> u64 {
    let (memory, mut create) = (umem(table), CreateQpIn::default());
    let context = create.set_opcode(Opcode::CREATE_QP).set_wq_umem_id(memory).qpc_mut();
    context.set_st(QpType::UD).set_pd(pd).set_uar_page(uar).set_cqn_snd(cqn).set_cqn_rcv(cqn);
    context
        .set_dbr_umem_id(memory)
        .set_dbr_addr(RECORD)
        .set_srqn_rmpn_xrqn(rmpn)
        .set_rq_type(RqType::SHARED)
        .unwrap();
    let (qp, number) = table.create("a UD QP", create.as_bytes());
    let mut step = *Rst2initQpIn::default().set_qpn(Qpn::new(number).unwrap());
    step.qpc_mut().primary_address_path_mut().set_vhca_port_num(1);
    multicast(table, qp, step.qpn());
    for (opcode, errno) in [
        (Opcode::RTR2RTS_QP, EREMOTEIO),
        (Opcode::RST2INIT_QP, OK),
        (Opcode::SQD_RTS_QP, EINVAL),
        (Opcode::_2ERR_QP, OK),
        (Opcode::_2RST_QP, OK),
    ] {
        table.send(&format!("its {opcode}"), errno, Mailbox::Modify(qp), step.set_opcode(opcode).as_bytes());
    }
    qp
}

fn multicast(table: &mut Table, qp: u64, qpn: Qpn) {
    let mut attach = *AttachToMcgIn::default().set_opcode(Opcode::ATTACH_TO_MCG).set_qpn(qpn);
    attach.multicast_gid_mut().fill(0xff);
    let (attachment, _) = table.create("joining a group", attach.as_bytes());
    table.call("destroying a member", EINVAL, Call::DestroyObject(qp));
    let detach = *attach.clone().set_opcode(Opcode::DETACH_FROM_MCG);
    table.send("leaving as a modify", EINVAL, Mailbox::Modify(attachment), detach.as_bytes());
    table.call("leaving", OK, Call::DestroyObject(attachment));
    table.send("joining with no queue pair", EREMOTEIO, Mailbox::Create, attach.set_qpn(Qpn::MAX).as_bytes());
}

fn subscriptions(table: &mut Table, [cq, rmp, dct, qp]: [u64; 4]) {
    use EventType as Type;
    let rows: [(&str, _, &[Type], _); 11] = [
        ("completions", Some(cq), &[Type::COMP, Type::CQ_ERROR], OK),
        ("a limit", Some(rmp), &[Type::SRQ_RQ_LIMIT, Type::SRQ_CATAS_ERROR], OK),
        ("key violations", Some(dct), &[Type::DCT_KEY_VIOLATION], OK),
        ("a QP's events", Some(qp), &[Type::COMM_EST, Type::SRQ_LAST_WQE, Type::WQ_CATAS_ERROR], OK),
        ("ports", None, &[Type::PORT_CHANGE], OK),
        ("ports, on an object", Some(qp), &[Type::PORT_CHANGE], EINVAL),
        ("completions of no object", None, &[Type::COMP], EINVAL),
        ("one type that firmware does not list", Some(qp), &[Type::COMM_EST, Type::PATH_MIG], EINVAL),
        ("the kernel's own events", None, &[Type::PAGE_REQUEST], EINVAL),
        ("no type", Some(qp), &[], EINVAL),
        ("too many types", Some(qp), &[Type::COMM_EST; 17], EINVAL),
    ];
    for (what, object, types, errno) in rows {
        table.call(&format!("subscribing to {what}"), errno, Call::Subscribe(object, types));
    }
}
