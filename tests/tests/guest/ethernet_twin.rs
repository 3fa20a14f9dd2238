//! The kernel twin of the Ethernet objects.

use std::mem::{offset_of, zeroed};

use mlx5dv::ethernet::{
    Compression, Filter, Flow, FlowActions, FlowCounter, FlowTag, HashConfig, IndirectionTable, Mac,
    Priority, ReceiveQueue, SendQueue, Strides, Tir, TrafficType,
};
use mlx5dv::{Device, Pd};
use prm_layouts::ifc::ModifySqIn;
use prm_layouts::values::{Opcode, WqState};
use rdma_sys::*;
use zerocopy::FromBytes;

use crate::compare::{Difference, Why, compare};
use crate::record::commands_of;
use crate::twin::{CQ, PAGES, UMEM};
use crate::verbs::{PORT, Verbs, VerbsQp, made};

const MAC: Mac = Mac([2, 0, 0, 0, 0, 0x77]);

const QUEUES: &[Difference] = &[
    ("*", "uid rqn ctx.cqn ctx.wq.pd ctx.wq.dbr_addr ctx.transport_domain", Why::Own),
    ("*", "ctx.wq.wq_umem_id ctx.wq.wq_umem_valid ctx.wq.dbr_umem_id ctx.wq.dbr_umem_valid", UMEM),
    ("*", "ctx.wq.pas ctx.wq.log_wq_pg_sz ctx.wq.page_offset", PAGES),
    (
        "MODIFY_RQ",
        "modify_bitmask ctx.counter_set_id",
        Why::OnlyTheirs("it adds the queue to the port's counters here, and we in CREATE_RQ"),
    ),
    (
        "CREATE_RQ",
        "ctx.counter_set_id",
        Why::OnlyOurs("like DPDK we name the set here, and the kernel in MODIFY_RQ"),
    ),
];

const RAW_QP: &[Difference] =
    &[("*", "sqn ctx.tis_num_0 ctx.wq.uar_page ctx.inline_rqn table_id flow_context.group_id", Why::Own)];

const ACTIONS: &[Difference] = &[("*", "table_id flow_context.group_id flow_counter_id", Why::Own)];

const RSS: &[Difference] = &[("*", "rqt_context.rq_num rqt_context.rq_vhca ctx.indirect_table", Why::Own)];

#[link(name = "mlx5")]
unsafe extern "C" {
    fn mlx5dv_create_cq(
        context: u64,
        attributes: *mut std::ffi::c_void,
        extra: *const CqExtra,
    ) -> *mut std::ffi::c_void;
    fn mlx5dv_create_wq(
        context: u64,
        attributes: *mut std::ffi::c_void,
        extra: *const WqExtra,
    ) -> *mut std::ffi::c_void;
}

/// `mlx5dv_cq_init_attr`.
#[repr(C)]
struct CqExtra {
    comp_mask: u64,
    cqe_comp_res_format: u8,
    flags: u32,
    cqe_size: u16,
}

/// `mlx5dv_wq_init_attr`.
#[repr(C)]
struct WqExtra {
    comp_mask: u64,
    log_stride_bytes: u32,
    log_strides: u32,
    two_byte_shift_en: u8,
}

/// The functions that the header reaches through inline code, whose wrappers in rdma-sys 0.3 find none.
pub fn extended(verbs: &Verbs) -> &verbs_context {
    // SAFETY: a context of libmlx5 is the end of this structure.
    unsafe { &*verbs.context.byte_sub(offset_of!(verbs_context, context)).cast() }
}

/// A flow for [`MAC`], with `count` more specifications in `actions`.
fn create_flow<T>(verbs: &Verbs, qp: &VerbsQp, count: u8, actions: T) -> *mut ibv_flow {
    #[repr(C, packed)]
    struct Rule<T>(ibv_flow_attr, ibv_flow_spec_eth, T);

    // SAFETY: the rule is plain data, and its sizes are those of its parts, which follow each other with no gap.
    unsafe {
        let head = ibv_flow_attr {
            size: size_of::<Rule<T>>() as u16,
            num_of_specs: 1 + count,
            port: PORT,
            ..zeroed()
        };
        let (type_, size) = (ibv_flow_spec_type::IBV_FLOW_SPEC_ETH, size_of::<ibv_flow_spec_eth>() as u16);
        let mut ethernet = ibv_flow_spec_eth { type_, size, ..zeroed() };
        (ethernet.val.dst_mac, ethernet.mask.dst_mac) = (MAC.0, [0xff; 6]);
        let mut rule = Box::new(Rule(head, ethernet, actions));
        made(extended(verbs).ibv_create_flow.unwrap()(qp.qp, (&raw mut *rule).cast()))
    }
}

pub fn flow_actions_are_the_kernels(device: &Device) {
    use ibv_flow_spec_type::{
        IBV_FLOW_SPEC_ACTION_COUNT, IBV_FLOW_SPEC_ACTION_DROP, IBV_FLOW_SPEC_ACTION_TAG,
    };
    const TAG: u32 = 0x12_3456;
    #[repr(C, packed)]
    struct Both<A, B>(A, B);

    let (queue, _ring) = ReceiveQueue::builder(&Pd::new(device).unwrap()).create_raw().unwrap();
    let (tir, filter) = (Tir::direct(&queue).unwrap(), Filter::any().destination_mac(MAC));
    let verbs = Verbs::open();
    let (qp, functions) =
        (verbs.create_qp(ibv_qp_type::IBV_QPT_RAW_PACKET, verbs.create_cq(64), 64, 64), extended(&verbs));
    qp.start_raw();
    for drops in [false, true] {
        let (_, ours) = commands_of(|| {
            let counter = FlowCounter::new(device).unwrap();
            let actions = FlowActions::default().tag(FlowTag::new(TAG).unwrap()).count(&counter);
            let flow = if drops {
                Flow::dropping(device, &filter, Priority::FIRST, &counter)
            } else {
                Flow::with_actions(&tir, &filter, Priority::FIRST, actions)
            };
            (counter.read().unwrap(), drop(flow.unwrap()))
        });
        // SAFETY: the attributes are plain data, and name live objects.
        let ((), kernel) = commands_of(|| unsafe {
            let counters = made(functions.create_counters.unwrap()(verbs.context, &mut zeroed()));
            assert_eq!(
                functions.attach_counters_point_flow.unwrap()(counters, &mut zeroed(), std::ptr::null_mut()),
                0
            );
            let size = size_of::<ibv_flow_spec_counter_action>() as u16;
            let count = ibv_flow_spec_counter_action { type_: IBV_FLOW_SPEC_ACTION_COUNT, size, counters };
            let flow = if drops {
                let size = size_of::<ibv_flow_spec_action_drop>() as u16;
                create_flow(
                    &verbs,
                    &qp,
                    2,
                    Both(ibv_flow_spec_action_drop { type_: IBV_FLOW_SPEC_ACTION_DROP, size }, count),
                )
            } else {
                let size = size_of::<ibv_flow_spec_action_tag>() as u16;
                let tag = ibv_flow_spec_action_tag { type_: IBV_FLOW_SPEC_ACTION_TAG, size, tag_id: TAG };
                create_flow(&verbs, &qp, 2, Both(tag, count))
            };
            assert_eq!(functions.read_counters.unwrap()(counters, &mut 0, 1, 0), 0);
            assert_eq!(functions.ibv_destroy_flow.unwrap()(flow), 0);
            assert_eq!(functions.destroy_counters.unwrap()(counters), 0);
        });
        let steps = [
            Opcode::ALLOC_FLOW_COUNTER,
            Opcode::CREATE_FLOW_GROUP,
            Opcode::SET_FLOW_TABLE_ENTRY,
            Opcode::QUERY_FLOW_COUNTER,
        ];
        let to_tir: &[Difference] = if drops { &[] } else { &[("*", "flow_context.destination", Why::Own)] };
        compare(&steps, &kernel, &ours, &[ACTIONS, to_tir].concat());
    }
}

pub fn send_and_receive_queues_are_the_kernels(device: &Device) {
    let pd = Pd::new(device).unwrap();
    let (made_by_us, ours) = commands_of(|| {
        // Linux allows multi-packet WQEs wherever the adapter has them.
        let sender = SendQueue::builder(&pd).blocks(64).multi_packet(true).create_raw().unwrap();
        let (queue, _) = ReceiveQueue::builder(&pd).buffers(64).create_raw().unwrap();
        (
            sender,
            Flow::new(&Tir::direct(&queue).unwrap(), &Filter::any().destination_mac(MAC), Priority::FIRST)
                .unwrap(),
        )
    });
    drop(made_by_us);
    let verbs = Verbs::open();
    let ((), mut kernel) = commands_of(|| {
        let qp = verbs.create_qp(ibv_qp_type::IBV_QPT_RAW_PACKET, verbs.create_cq(64), 64, 64);
        qp.start_raw();
        create_flow(&verbs, &qp, 0, ());
    });
    // Verbs has four states, so it first moves the SQ from reset to reset.
    let stays_reset =
        |input: &[u8]| ModifySqIn::ref_from_prefix(input).unwrap().0.ctx().state() == WqState::RST;
    kernel.retain(|command| command.opcode != Opcode::MODIFY_SQ || !stays_reset(&command.input));
    let steps = [
        Opcode::CREATE_TIS,
        Opcode::CREATE_SQ,
        Opcode::MODIFY_SQ,
        Opcode::CREATE_RQ,
        Opcode::MODIFY_RQ,
        Opcode::CREATE_TIR,
        Opcode::CREATE_FLOW_GROUP,
        Opcode::SET_FLOW_TABLE_ENTRY,
    ];
    compare(&steps, &kernel, &ours, &[QUEUES, RAW_QP].concat());
}

pub fn striding_compression_and_rss_are_the_kernels(device: &Device) {
    let (pd, mut config) = (Pd::new(device).unwrap(), HashConfig::default());
    let (_tir, ours) = commands_of(|| {
        let builder = ReceiveQueue::builder(&pd).buffers(4).striding(Strides { bytes: 2048, count: 64 });
        let builder = builder.compression(Compression::Basic).strip_vlan(true).keep_fcs(true).pad_end(true);
        let table = IndirectionTable::new(&[builder.create_raw().unwrap().0], 4).unwrap();
        Tir::hashed(&table, &config, TrafficType::Ipv6Udp).unwrap()
    });
    let verbs = Verbs::open();
    // SAFETY: the attributes are plain data, and name live objects.
    let ((), kernel) = commands_of(|| unsafe {
        let (context, functions) = (verbs.context as u64, extended(&verbs));
        let mut attributes = ibv_cq_init_attr_ex { cqe: 511, ..zeroed() };
        let with_hashes = CqExtra { comp_mask: 1, cqe_comp_res_format: 1, flags: 0, cqe_size: 0 };
        let cq = made(mlx5dv_create_cq(context, (&raw mut attributes).cast(), &with_hashes)).cast();

        let flags = ibv_wq_flags::IBV_WQ_FLAGS_CVLAN_STRIPPING
            | ibv_wq_flags::IBV_WQ_FLAGS_SCATTER_FCS
            | ibv_wq_flags::IBV_WQ_FLAGS_PCI_WRITE_END_PADDING;
        let mut attributes = ibv_wq_init_attr {
            max_wr: 4,
            max_sge: 1,
            pd: verbs.pd,
            cq,
            comp_mask: 1,
            create_flags: flags.0,
            ..zeroed()
        };
        let striding = WqExtra { comp_mask: 1, log_stride_bytes: 11, log_strides: 6, two_byte_shift_en: 0 };
        let wq = made(mlx5dv_create_wq(context, (&raw mut attributes).cast(), &striding)).cast();
        let attr_mask = ibv_wq_attr_mask::IBV_WQ_ATTR_STATE.0;
        let mut ready = ibv_wq_attr { attr_mask, wq_state: ibv_wq_state::IBV_WQS_RDY, ..zeroed() };
        assert_eq!(functions.modify_wq.unwrap()(wq, &raw mut ready), 0);

        let mut list = [wq; 4];
        let mut attributes =
            ibv_rwq_ind_table_init_attr { log_ind_tbl_size: 2, ind_tbl: list.as_mut_ptr(), comp_mask: 0 };
        let rwq_ind_tbl = made(functions.create_rwq_ind_table.unwrap()(verbs.context, &raw mut attributes));
        use {ibv_qp_init_attr_mask as Mask, ibv_rx_hash_fields as Field};
        let fields = Field::IBV_RX_HASH_SRC_IPV6 | Field::IBV_RX_HASH_DST_IPV6;
        let rx_hash_conf = ibv_rx_hash_conf {
            rx_hash_function: ibv_rx_hash_function_flags::IBV_RX_HASH_FUNC_TOEPLITZ.0 as u8,
            rx_hash_key_len: config.key.0.len() as u8,
            rx_hash_key: config.key.0.as_mut_ptr(),
            rx_hash_fields_mask: (fields | Field::IBV_RX_HASH_SRC_PORT_UDP | Field::IBV_RX_HASH_DST_PORT_UDP)
                .0
                .into(),
        };
        let comp_mask =
            (Mask::IBV_QP_INIT_ATTR_PD | Mask::IBV_QP_INIT_ATTR_IND_TABLE | Mask::IBV_QP_INIT_ATTR_RX_HASH).0;
        let qp_type = ibv_qp_type::IBV_QPT_RAW_PACKET;
        let mut attributes =
            ibv_qp_init_attr_ex { qp_type, comp_mask, pd: verbs.pd, rwq_ind_tbl, rx_hash_conf, ..zeroed() };
        made(functions.create_qp_ex.unwrap()(verbs.context, &raw mut attributes));
    });
    let steps =
        [Opcode::CREATE_CQ, Opcode::CREATE_RQ, Opcode::MODIFY_RQ, Opcode::CREATE_RQT, Opcode::CREATE_TIR];
    compare(&steps, &kernel, &ours, &[CQ, QUEUES, RSS].concat());
}
