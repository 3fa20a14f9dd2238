//! The commands that UCX sends through DevX, beside ours for the same queues. UCX runs on real adapters.

use std::time::Duration;

use mlx5dv::raw::{Cq, CqBuilder, DctBuilder, QpBuilder, Srq, SrqBuilder};
use mlx5dv::{ConnectOptions, DcKey, Device, Pd};
use prm_layouts::ifc::{CreateCqIn, CreateQpIn, CreateQpOut, Rst2initQpIn};
use prm_layouts::values::Opcode;

use crate::compare::{Difference, Why, compare};
use crate::record::{Recorded, commands_of, our_commands};
use crate::twin::QP_STEPS;

const COMMON: &[Difference] = &[
    ("*", "uid qpn", Why::Own),
    ("CREATE_CQ", "cq_umem_id cq_context.dbr_umem_id cq_context.dbr_addr cq_context.uar_page", Why::Own),
    ("CREATE_RMP", "ctx.wq.pd ctx.wq.wq_umem_id ctx.wq.dbr_umem_id ctx.wq.dbr_addr", Why::Own),
    ("CREATE_QP", "wq_umem_id qpc.dbr_umem_id qpc.dbr_addr qpc.uar_page", Why::Own),
    ("CREATE_QP", "qpc.pd qpc.cqn_snd qpc.cqn_rcv qpc.srqn_rmpn_xrqn", Why::Own),
    (
        "CREATE_QP",
        "qpc.ts_format",
        Why::OnlyTheirs(
            "it always asks for the default clock; we, like rdma-core, only where there is a choice",
        ),
    ),
    ("RST2INIT_QP INIT2RTR_QP RTR2RTS_QP", "qpc.pd", REPEATED),
    ("RTR2RTS_QP", "qpc.next_send_psn", RANDOM_PSN),
    ("INIT2RTR_QP", "qpc.atomic_mode", WIDE_ATOMICS),
];

const REPEATED: Why = Why::OnlyOurs("Linux repeats it in every transition, and so do we");
const WIDE_ATOMICS: Why = Why::Choice("it stops at 8 bytes; we, like Linux, take every size that is offered");
const RANDOM_PSN: Why =
    Why::OnlyOurs("it starts at 0; a random start keeps out an earlier connection's packets");

const RC: &[Difference] = &[
    (
        "CREATE_RMP",
        "ctx.wq.wq_type",
        Why::OnlyTheirs("its ring is cyclic; ours is a linked list, as Linux's is and its own on DC"),
    ),
    ("RST2INIT_QP INIT2RTR_QP RTR2RTS_QP", "qpc.cqn_snd qpc.cqn_rcv", REPEATED),
    ("INIT2RTR_QP RTR2RTS_QP", "qpc.pm_state", REPEATED),
    (
        "RST2INIT_QP",
        "qpc.rre",
        Why::OnlyOurs("as in rdma-core's DevX QPs; both set it in INIT2RTR, before any packet"),
    ),
    ("INIT2RTR_QP", "qpc.remote_qpn qpc.primary_address_path.udp_sport", Why::Own),
    ("INIT2RTR_QP", "qpc.next_rcv_psn", RANDOM_PSN),
    (
        "INIT2RTR_QP",
        "qpc.primary_address_path.tclass",
        Why::OnlyOurs("Linux sets it beside dscp; UCX does so for a DC target, as old firmware goes by it"),
    ),
];

const DC: &[Difference] = &[
    ("CREATE_DCT", "dct_context_entry.atomic_mode", WIDE_ATOMICS),
    ("RST2INIT_QP INIT2RTR_QP RTR2RTS_QP", "qpc.st", REPEATED),
    (
        "CREATE_DCT",
        "dct_context_entry.pd dct_context_entry.cqn dct_context_entry.srqn_xrqn dct_context_entry.dc_access_key",
        Why::Own,
    ),
    (
        "CREATE_DCT",
        "dct_context_entry.cs_res",
        Why::OnlyTheirs("it has small messages arrive in their CQEs; ours always land in the posted buffer"),
    ),
];

/// The commands of a short run of `ucx_perftest`, without those for its verbs queues.
fn commands_of_ucx(device: &Device, transport: &str) -> Vec<Recorded> {
    let line = format!("ucx_perftest -l -t am_lat -x {transport} -d {}:1 -n 10 -w 1", device.name());
    let (_, mut commands) = commands_of(|| crate::run(&line));
    let mut devx_qps = Vec::new();
    commands.retain(|command| match command.opcode {
        Opcode::CREATE_CQ => command.input_as::<CreateCqIn>().cq_umem_valid(),
        Opcode::CREATE_QP => {
            let is_devx = command.input_as::<CreateQpIn>().wq_umem_valid();
            devx_qps.extend(is_devx.then(|| command.output_as::<CreateQpOut>().qpn()));
            is_devx
        }
        opcode if QP_STEPS.contains(&opcode) => devx_qps.contains(&command.input_as::<Rst2initQpIn>().qpn()),
        _ => true,
    });
    commands
}

/// UCX's defaults, where ours are others.
fn options() -> ConnectOptions {
    let mut options = ConnectOptions::default();
    (options.ack_timeout, options.min_rnr_timer) = (Duration::from_secs(1), 13);
    (options.path.hop_limit, options.path.traffic_class) = (255, 106);
    options
}

fn queues(pd: &Pd, completions: usize) -> (Cq, Srq) {
    (
        CqBuilder::new(pd.device(), completions).large_slots().create().unwrap().0,
        SrqBuilder::new(pd, 4095).create().unwrap().0,
    )
}

pub fn rc_contexts_are_ucxs(device: &Device) {
    const NO_USER_INDEX: u32 = 0xff_ffff;
    let pd = Pd::new(device).unwrap();
    let ((), ours) = our_commands(device, || {
        let (cq, srq) = queues(&pd, 1 << 12);
        let builder =
            QpBuilder::new(&pd, &cq).shared_receives(&srq).send_blocks(1024).user_index(NO_USER_INDEX);
        let (mut qp, _rings) = builder.scatter_to_cqe().create().unwrap();
        qp.connect(&qp.endpoint(), &options()).unwrap();
    });
    let steps = [&[Opcode::CREATE_CQ, Opcode::CREATE_RMP], &QP_STEPS[..]].concat();
    compare(&steps, &commands_of_ucx(device, "rc_mlx5"), &ours, &[COMMON, RC].concat());
}

pub fn dc_contexts_are_ucxs(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let ((), ours) = our_commands(device, || {
        let (cq, srq) = queues(&pd, 1 << 14);
        let _target = DctBuilder::new(&pd, &cq, &srq, DcKey(1)).options(&options()).create().unwrap();
        let builder =
            QpBuilder::new(&pd, &cq).dc_initiator(&options()).shared_receives(&srq).send_blocks(512);
        builder.scatter_to_cqe().create().unwrap();
    });
    let steps = [&[Opcode::CREATE_CQ, Opcode::CREATE_RMP, Opcode::CREATE_DCT], &QP_STEPS[..]].concat();
    compare(&steps, &commands_of_ucx(device, "dc_mlx5"), &ours, &[COMMON, DC].concat());
}
