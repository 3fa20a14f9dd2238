//! The commands that the kernel sends for a verbs object, beside those that we send for the same one.

use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{ConnectOptions, Device, Pd};
use prm_layouts::values::Opcode;
use rdma_sys::ibv_qp_type;

use crate::compare::{Difference, Why, compare};
use crate::record::{commands_of, our_commands};
use crate::verbs::Verbs;

pub const UMEM: Why = Why::OnlyOurs("DevX names a UMEM where the kernel lists pages");

pub const PAGES: Why = Why::OnlyTheirs("the kernel lists pages where DevX names a UMEM");

const PLACEHOLDER: Why = Why::OnlyTheirs(
    "a placeholder of the kernel's own, which DevX cannot name; UCX and rdma-core leave it 0",
);

pub const QP_STEPS: [Opcode; 4] =
    [Opcode::CREATE_QP, Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP];

pub const UID: &[Difference] = &[("*", "uid", Why::Own)];

pub const CQ: &[Difference] = &[
    ("*", "uid", Why::Own),
    ("CREATE_CQ", "cq_context.dbr_addr cq_context.uar_page", Why::Own),
    ("CREATE_CQ", "cq_umem_id cq_umem_valid cq_context.dbr_umem_id cq_context.dbr_umem_valid", UMEM),
    ("CREATE_CQ", "pas cq_context.log_page_size cq_context.page_offset", PAGES),
];

/// What differs for a queue pair of any transport.
pub const QP: &[Difference] = &[
    ("*", "qpn qpc.pd qpc.cqn_snd qpc.cqn_rcv", Why::Own),
    ("CREATE_QP", "qpc.dbr_addr qpc.uar_page", Why::Own),
    ("CREATE_QP", "wq_umem_id wq_umem_valid qpc.dbr_umem_id qpc.dbr_umem_valid", UMEM),
    ("CREATE_QP", "pas qpc.log_page_size qpc.page_offset", PAGES),
    ("CREATE_QP", "qpc.xrcd", PLACEHOLDER),
    (
        "RST2INIT_QP INIT2RTR_QP",
        "qpc.log_ack_req_freq",
        Why::OnlyTheirs("it sets this in every transition; both do in RTR2RTS, where it counts"),
    ),
];

/// And for one that has a receive ring.
pub const OWN_RECEIVES: &[Difference] = &[
    ("CREATE_QP", "qpc.srqn_rmpn_xrqn", PLACEHOLDER),
    ("RST2INIT_QP", "qpc.dbr_addr", Why::OnlyTheirs("it repeats the address; rdma-core's DevX QPs do not")),
];

const RC: &[Difference] = &[
    ("RST2INIT_QP", "qpc.rre", Why::OnlyOurs("as in rdma-core's DevX QPs; the kernel waits for INIT2RTR")),
    // It is derived from both QP numbers.
    ("INIT2RTR_QP", "qpc.primary_address_path.udp_sport", Why::Own),
];

pub fn cq_and_rc_contexts_are_the_kernels(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let (qp, ours) = our_commands(device, || {
        let (cq, _) = CqBuilder::new(device, 256).create().unwrap();
        // The choice that libmlx5 makes by default.
        let (mut qp, _) =
            QpBuilder::new(&pd, &cq).send_blocks(128).receive_slots(64).scatter_to_cqe().create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        qp
    });
    let verbs = Verbs::open();
    let ((), kernel) = commands_of(|| {
        // Verbs counts on two blocks for each request.
        let twin = verbs.create_qp(ibv_qp_type::IBV_QPT_RC, verbs.create_cq(256), 32, 64);
        twin.connect(qp.local_address().gid.index, qp.endpoint().psn, &qp.endpoint());
    });
    let steps =
        [Opcode::CREATE_CQ, Opcode::CREATE_QP, Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP];
    compare(&steps, &kernel, &ours, &[CQ, QP, OWN_RECEIVES, RC].concat());
}

const UC: &[Difference] = &[
    ("INIT2RTR_QP", "qpc.primary_address_path.udp_sport", Why::Own),
    (
        "INIT2RTR_QP",
        "opt_param_mask qpc.rwe",
        Why::OnlyOurs("we learn the peer's rights only now; the kernel's `opt_mask` allows that for UC"),
    ),
];

pub fn uc_contexts_are_the_kernels(device: &Device) {
    let (pd, (cq, _ring)) = (Pd::new(device).unwrap(), CqBuilder::new(device, 256).create().unwrap());
    let (qp, ours) = our_commands(device, || {
        let builder = QpBuilder::new(&pd, &cq).unreliable().send_blocks(128).receive_slots(64);
        let (mut qp, _) = builder.scatter_to_cqe().create().unwrap();
        qp.connect(&qp.endpoint(), &ConnectOptions::default()).unwrap();
        qp
    });
    let verbs = Verbs::open();
    let ((), kernel) = commands_of(|| {
        let twin = verbs.create_qp(ibv_qp_type::IBV_QPT_UC, verbs.create_cq(256), 32, 64);
        twin.connect(qp.local_address().gid.index, qp.endpoint().psn, &qp.endpoint());
    });
    compare(&QP_STEPS, &kernel, &ours, &[UID, QP, OWN_RECEIVES, UC].concat());
}
