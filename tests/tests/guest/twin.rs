//! The commands that the kernel sends for a verbs object, beside those that we send for the same one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use mlx5dv::raw::{CqBuilder, QpBuilder};
use mlx5dv::{ConnectOptions, Device, Pd};
use prm_layouts::reflect::{self, Value};
use prm_layouts::values::Opcode;
use rdma_sys::ibv_qp_type;

use crate::record::{Recorded, commands_of};
use crate::verbs::Verbs;

/// Why a field may differ. The comparison fails for an entry that it has no use for.
#[derive(Clone, Copy, Debug)]
pub enum Why {
    /// Each side names an object or an address of its own, so both set it.
    Own,
    OnlyKernel(&'static str),
    OnlyOurs(&'static str),
}

/// The commands, the fields, and the reason. Each list is separated by spaces; `*` is every command.
pub type Difference = (&'static str, &'static str, Why);

pub const UMEM: Why = Why::OnlyOurs("DevX names a UMEM where the kernel lists pages");

pub const PAGES: Why = Why::OnlyKernel("the kernel lists pages where DevX names a UMEM");

const PLACEHOLDER: Why = Why::OnlyKernel(
    "a placeholder of the kernel's own, which DevX cannot name; UCX and rdma-core leave it 0",
);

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
    ("RST2INIT_QP", "qpc.counter_set_id", Why::OnlyKernel("it adds the QP to the port's counters in sysfs")),
    (
        "RST2INIT_QP INIT2RTR_QP",
        "qpc.log_ack_req_freq",
        Why::OnlyKernel("it sets this in every transition; both do in RTR2RTS, where it counts"),
    ),
];

/// And for one that has a receive ring.
pub const OWN_RECEIVES: &[Difference] = &[
    ("CREATE_QP", "qpc.srqn_rmpn_xrqn", PLACEHOLDER),
    ("RST2INIT_QP", "qpc.dbr_addr", Why::OnlyKernel("it repeats the address; rdma-core's DevX QPs do not")),
];

const RC: &[Difference] = &[
    ("RST2INIT_QP", "qpc.rre", Why::OnlyOurs("as in rdma-core's DevX QPs; the kernel waits for INIT2RTR")),
    // It is derived from both QP numbers.
    ("INIT2RTR_QP", "qpc.primary_address_path.udp_sport", Why::Own),
];

fn fields(command: &Recorded) -> BTreeMap<String, String> {
    let name = command.opcode.to_string().to_lowercase().replace("flow_table_entry", "fte");
    let layout = reflect::find(&format!("{name}_in")).unwrap();
    let mut fields = BTreeMap::new();
    layout.walk(&command.input, |entry| {
        if !entry.value.is_zero() {
            let value = match entry.value {
                Value::Number(number) => format!("{number:#x}"),
                Value::Bytes(bytes) => hex::encode(bytes),
            };
            // The entries of a list count as one field.
            let path = entry.path.split('[').next().unwrap();
            *fields.entry(path.to_owned()).or_default() += value.as_str();
        }
    });
    fields
}

/// Compares the first command of each of `opcodes` on both sides, field by field.
pub fn compare(opcodes: &[Opcode], kernel: &[Recorded], ours: &[Recorded], expected: &[Difference]) {
    let names = |list: &'static str| list.split_whitespace();
    // These are 0 whenever a ring happens to lie in one page of 4 KiB, from its start.
    let by_chance =
        |path: &&str| path.ends_with("page_size") || path.ends_with("pg_sz") || path.ends_with("page_offset");
    let listed = |&(commands, paths, _): &Difference| {
        names(paths).filter(move |path| !by_chance(path)).map(move |path| (commands, path))
    };
    let mut unused: BTreeSet<_> = expected.iter().flat_map(listed).collect();
    let mut report = String::new();
    for &opcode in opcodes {
        let side = |commands: &[Recorded]| {
            fields(
                commands
                    .iter()
                    .find(|command| command.opcode == opcode)
                    .unwrap_or_else(|| panic!("no {opcode}")),
            )
        };
        let (kernel, ours) = (side(kernel), side(ours));
        for path in kernel.keys().chain(ours.keys()).collect::<BTreeSet<_>>() {
            let values = (kernel.get(path), ours.get(path));
            let fits = |&&(commands, paths, why): &&Difference| {
                names(commands).any(|name| name == "*" || Opcode::from_name(name) == Some(opcode))
                    && names(paths).any(|name| name == path)
                    && match (why, values) {
                        (Why::Own, (Some(_), Some(_))) => true,
                        (Why::OnlyKernel(reason), (Some(_), None))
                        | (Why::OnlyOurs(reason), (None, Some(_))) => {
                            println!("{opcode} {path}: {reason}");
                            true
                        }
                        _ => false,
                    }
            };
            match expected.iter().find(fits) {
                Some((commands, ..)) => unused.retain(|entry| *entry != (*commands, path.as_str())),
                None if values.0 == values.1 => {}
                None => {
                    writeln!(report, "{opcode} {path}: the kernel has {:?}, we have {:?}", values.0, values.1)
                        .unwrap()
                }
            }
        }
    }
    assert!(report.is_empty() && unused.is_empty(), "\n{report}listed but not seen: {unused:?}");
}

pub fn cq_and_rc_contexts_are_the_kernels(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let (qp, ours) = commands_of(|| {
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
