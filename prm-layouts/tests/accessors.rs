//! Typed accessors, against literal bytes in both directions.

use prm_layouts::cqe::{Cqe, OpOwn};
use prm_layouts::doorbell::{ArmRequest, CqDoorbell, SendDoorbell};
use prm_layouts::ids::{Cqn, Qpn};
use prm_layouts::ifc::{CmdIn, CmdOut, CreateCqIn, Qpc};
use prm_layouts::values::{CqeOpcode, Opcode, Status, WqeOpcode};
use prm_layouts::wqe::ControlSegment;
use prm_layouts::{Layout, WithList};
use zerocopy::{FromBytes, IntoBytes};

#[test]
fn numbers_are_big_endian() {
    let mut header = CmdIn::default();
    header.set_opcode(Opcode::QUERY_HCA_CAP).set_op_mod(0x1f);
    assert_eq!(header.as_bytes()[..8], [1, 0, 0, 0, 0, 0, 0, 0x1f]);
    let reply = [3, 0, 0, 0, 0x12, 0x34, 0x56, 0x78, 0, 0, 0, 0, 0, 0, 0, 0];
    let (reply, _) = CmdOut::ref_from_prefix(&reply).unwrap();
    assert_eq!((reply.status(), reply.syndrome()), (Status::BAD_PARAM, 0x1234_5678));
}

#[test]
fn a_value_that_is_too_wide_is_refused_by_name_and_changes_nothing() {
    let mut qpc = Qpc::default();
    qpc.set_retry_count(5).unwrap();
    let before = qpc;
    let error = qpc.set_retry_count(8).unwrap_err();
    assert_eq!((error.layout, error.field, error.bits, error.value), (Some("qpc"), "retry_count", 3, 8));
    assert_eq!(qpc, before);
    assert_eq!(Qpn::new(0xff_ffff), Ok(Qpn::MAX));
    assert_eq!(Qpn::new(1 << 24).unwrap_err().bits, 24);
}

#[test]
fn enumerations_keep_values_that_they_do_not_know() {
    let mut reply = CmdOut::default();
    reply.as_mut_bytes()[0] = 0x77;
    assert_eq!((reply.status().0, reply.status().name()), (0x77, None));
    assert_eq!(reply.status().to_string(), "0x77");
    assert_eq!(Opcode::from_name("2err_qp").map(|opcode| opcode.0), Some(0x507));
}

#[test]
fn a_nested_view_writes_into_its_parent() {
    let mut qpc = Qpc::default();
    qpc.primary_address_path_mut().set_rlid(0x1234);
    assert_eq!(qpc.as_bytes()[30..32], [0x12, 0x34]);
    assert_eq!(qpc.as_bytes().iter().filter(|&&byte| byte != 0).count(), 2);
}

#[test]
fn a_trailing_list_has_its_whole_entries() {
    let mut message = vec![0; CreateCqIn::size_with(2) + 7];
    CreateCqIn::list_mut(&mut message)[1] = 0x0102_0304_0506_0708.into();
    assert_eq!(message[280..288], [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(CreateCqIn::list(&message).len(), 2);
    assert!(CreateCqIn::list(&message[..CreateCqIn::SIZE - 1]).is_empty());
}

#[test]
fn a_send_doorbell_is_the_start_of_its_wqe() {
    let qpn = Qpn::new(0xab_cdef).unwrap();
    let mut control = ControlSegment::default();
    control.set_opmod(1).set_wqe_index(0x0203).set_opcode(WqeOpcode::RDMA_WRITE).set_qpn(qpn);
    control.set_ds(3).unwrap();
    let doorbell =
        SendDoorbell::new().with_opmod(1).with_wqe_index(0x0203).with_opcode(WqeOpcode::RDMA_WRITE);
    assert_eq!(doorbell.with_qpn(qpn).with_ds(3).into_bits(), 0x0102_0308_abcd_ef03);
    assert_eq!(control.as_bytes()[..8], 0x0102_0308_abcd_ef03_u64.to_be_bytes());
}

#[test]
fn a_cq_doorbell_holds_the_request_above_the_queue() {
    let request = ArmRequest::new().with_sequence(2).with_solicited_only(true).with_consumer_index(0x12_3456);
    let doorbell = CqDoorbell::new().with_request(request).with_cqn(Cqn::new(0x417).unwrap());
    assert_eq!(doorbell.into_bits(), 0x2112_3456_0000_0417);
}

#[test]
fn an_unused_cqe_is_neither_a_completion_nor_an_error() {
    let mut cqe = Cqe::unused();
    assert_eq!((&cqe.as_bytes()[62..], cqe.op_own()), (&[0xff, 0xf1][..], OpOwn::UNUSED));
    assert!(cqe.as_error().is_none());
    cqe.set_op_own(OpOwn::new().with_opcode(CqeOpcode::RESP_ERR));
    assert!(cqe.as_error().is_some());
}
