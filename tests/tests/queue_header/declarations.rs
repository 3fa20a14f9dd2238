//! The header's structures and constants, as assertions for the C compiler.

use std::mem::offset_of;

use mlx5dv::raw::{CqDescription, CqMode, QpDescription};
use prm_layouts::cqe::{Cqe, ErrorCqe, OpOwn, Trailer};
use prm_layouts::doorbell::record;
use prm_layouts::ids::MemoryKey;
use prm_layouts::values::{CompletionMode, CqeOpcode, CqeSyndrome, FenceMode, WqeOpcode};
use prm_layouts::wqe::{BLOCK, ControlOptions, UNIT};
use zerocopy::IntoBytes;

use crate::compile;

fn check(equations: &[(String, usize)]) {
    let assertion =
        |(left, right): &(String, usize)| format!("_Static_assert({left} == {right}, \"{left}\");\n");
    compile(&equations.iter().map(assertion).collect::<String>(), &["-std=c11", "-fsyntax-only"]);
}

fn size_of_field<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

/// The pattern names every field, so a new one does not compile until it is listed.
macro_rules! structure {
    ($Rust:ident = $c:ident { $($field:ident),* }) => {{
        let _ = |$Rust { $($field: _),* }: $Rust| ();
        let name = concat!("struct ", stringify!($c));
        [
            (format!("sizeof({name})"), size_of::<$Rust>()),
            (format!("_Alignof({name})"), align_of::<$Rust>()),
            $(
                (format!("__builtin_offsetof({name}, {})", stringify!($field)), offset_of!($Rust, $field)),
                (format!("sizeof((({name} *)0)->{})", stringify!($field)), size_of_field(|it: &$Rust| &it.$field)),
            )*
        ]
    }};
}

#[test]
fn the_structures_are_those_of_rust() {
    check(&structure!(
        QpDescription = devx_qp {
            send_ring,
            send_record,
            doorbell,
            receive_ring,
            receive_record,
            qpn,
            user_index,
            send_blocks,
            max_wqe_bytes,
            receive_slots,
            receive_stride
        }
    ));
    check(&structure!(CqDescription = devx_cq { ring, record, cqn, slots, stride, mode }));
}

#[test]
fn the_constants_are_those_of_the_layouts() {
    let first_set = |bytes: &[u8]| bytes.iter().position(|&byte| byte != 0).unwrap();
    let signalled =
        ControlOptions::new().with_completion_mode(CompletionMode::ALWAYS).into_bits() >> u32::BITS;
    let fenced = ControlOptions::new().with_fence_mode(FenceMode::READS).into_bits() >> u32::BITS;
    let constants = [
        ("CQ_ORDINARY", CqMode::Ordinary as usize),
        ("CQ_IGNORES_OVERRUN", CqMode::IgnoresOverrun as usize),
        ("CQ_COLLAPSED", CqMode::Collapsed as usize),
        ("BLOCK_BYTES", BLOCK),
        ("SEGMENT_BYTES", UNIT),
        ("OPCODE_RDMA_WRITE", WqeOpcode::RDMA_WRITE.0.into()),
        ("OPCODE_DUMP", WqeOpcode::DUMP.0.into()),
        ("SIGNALLED", signalled as usize),
        ("FENCED", fenced as usize),
        ("END_OF_LIST", MemoryKey::END_OF_LIST.get() as usize),
        ("CQE_BYTES", size_of::<Cqe>()),
        ("CQE_BYTE_COUNT", first_set(Cqe::default().set_byte_cnt(u32::MAX).as_bytes())),
        ("CQE_SYNDROME", first_set(ErrorCqe::default().set_syndrome(CqeSyndrome::WR_FLUSH_ERR).as_bytes())),
        ("CQE_TRAILER", Trailer::OFFSET),
        ("CQE_OP_OWN", OpOwn::OFFSET),
        ("CQE_UNWRITTEN", OpOwn::UNUSED.into_bits().into()),
        ("CQE_REQ", CqeOpcode::REQ.0.into()),
        ("CQE_REQ_ERR", CqeOpcode::REQ_ERR.0.into()),
        ("CQE_RESP_ERR", CqeOpcode::RESP_ERR.0.into()),
        ("CQE_INVALID", CqeOpcode::INVALID.0.into()),
        ("SYNDROME_FLUSHED", CqeSyndrome::WR_FLUSH_ERR.0.into()),
        ("CQ_INDEX_MASK", record::CQ_INDEX_MASK as usize),
    ];
    check(&constants.map(|(name, value)| (format!("DEVX_{name}"), value)));
}
