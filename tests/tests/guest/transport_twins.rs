//! The kernel twins of UD, multicast, DC and the shared receive queue.

use mlx5dv::raw::{CqBuilder, DctBuilder, QpBuilder, SrqBuilder};
use mlx5dv::{ConnectOptions, DcKey, Device, MulticastGroup, Pd, QKey};
use prm_layouts::values::Opcode;

use crate::compare::{Difference, Why, compare};
use crate::record::{commands_of, our_commands};
use crate::twin::{OWN_RECEIVES, PAGES, QP, QP_STEPS, UID, UMEM};
use crate::verbs::Verbs;

const DCI: &[Difference] = &[
    ("CREATE_QP", "qpc.srqn_rmpn_xrqn", Why::Own),
    (
        "INIT2RTR_QP",
        "opt_param_mask qpc.rae qpc.atomic_mode",
        Why::OnlyOurs("as in UCX, which runs masked atomics on DC"),
    ),
];

const SHARED: &[Difference] = &[
    ("*", "rmpn ctx.wq.pd ctx.wq.dbr_addr", Why::Own),
    ("CREATE_RMP", "ctx.wq.wq_umem_id ctx.wq.wq_umem_valid ctx.wq.dbr_umem_id ctx.wq.dbr_umem_valid", UMEM),
    ("CREATE_RMP", "ctx.wq.pas ctx.wq.log_wq_pg_sz ctx.wq.page_offset", PAGES),
];

const DCT: &[Difference] =
    &[("CREATE_DCT", "dct_context_entry.pd dct_context_entry.cqn dct_context_entry.srqn_xrqn", Why::Own)];

pub fn ud_contexts_are_the_kernels(device: &Device) {
    let (pd, (cq, _ring), key) =
        (Pd::new(device).unwrap(), CqBuilder::new(device, 256).create().unwrap(), QKey::default());
    let builder = QpBuilder::new(&pd, &cq).datagram(key).send_blocks(128).receive_slots(64);
    let ((qp, _rings), ours) = our_commands(device, || builder.create().unwrap());
    let verbs = Verbs::open();
    let (_, kernel) = commands_of(|| verbs.create_ud(64, 64, key, qp.endpoint().psn));
    compare(&QP_STEPS, &kernel, &ours, &[UID, QP, OWN_RECEIVES].concat());
}

pub fn joining_and_leaving_a_group_are_the_kernels(device: &Device) {
    let (pd, (cq, _ring)) = (Pd::new(device).unwrap(), CqBuilder::new(device, 256).create().unwrap());
    let (qp, _rings) = QpBuilder::new(&pd, &cq).datagram(QKey::default()).create().unwrap();
    let (verbs, group) = (Verbs::open(), MulticastGroup::roce([233, 252, 0, 1]).unwrap());
    let twin = verbs.create_ud(16, 16, QKey::default(), 0);
    let ((), ours) = commands_of(|| qp.join(&group).unwrap().leave().unwrap());
    let ((), kernel) = commands_of(|| twin.while_in(&group, || {}));
    let steps = [Opcode::ATTACH_TO_MCG, Opcode::DETACH_FROM_MCG];
    compare(&steps, &kernel, &ours, &[("*", "uid qpn", Why::Own)]);
}

pub fn dc_initiator_contexts_are_the_kernels(device: &Device) {
    let (pd, (cq, _ring)) = (Pd::new(device).unwrap(), CqBuilder::new(device, 256).create().unwrap());
    let builder = QpBuilder::new(&pd, &cq).dc_initiator(&ConnectOptions::default()).send_blocks(128);
    let ((qp, _rings), ours) = our_commands(device, || builder.create().unwrap());
    let verbs = Verbs::open();
    let (_, kernel) = commands_of(|| verbs.create_dci(qp.local_address(), 64, qp.endpoint().psn));
    compare(&QP_STEPS, &kernel, &ours, &[UID, QP, DCI].concat());
}

pub fn shared_queue_and_dc_target_contexts_are_the_kernels(device: &Device) {
    let (pd, (cq, _ring), key) =
        (Pd::new(device).unwrap(), CqBuilder::new(device, 256).create().unwrap(), DcKey(77));
    let (target, ours) = our_commands(device, || {
        let (srq, _ring) = SrqBuilder::new(&pd, 63).create().unwrap();
        srq.arm_limit(5).unwrap();
        DctBuilder::new(&pd, &cq, &srq, key).create().unwrap()
    });
    let verbs = Verbs::open();
    // libmlx5 makes the ring twice as long as it is asked to.
    let (_, kernel) = commands_of(|| verbs.create_dct(target.local_address(), verbs.create_srq(31, 5), key));
    compare(
        &[Opcode::CREATE_RMP, Opcode::MODIFY_RMP, Opcode::CREATE_DCT],
        &kernel,
        &ours,
        &[UID, SHARED, DCT].concat(),
    );
}
