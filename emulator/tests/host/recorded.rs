//! An adapter with a snapshot's capabilities keeps to them, whatever its driver believes.

use devx_cmds::Errno;
use devx_cmds::caps::Page;
use devx_emulator::host::Adapter;
use devx_emulator::{Config, RecordedCaps, StartError};
use prm_layouts::ifc::{
    CreateFlowTableIn, FteMatchParam, Qpc, QueryFlowTableIn, QueryFlowTableOut, QueryHcaCapIn, QueryHcaCapOut,
};
use prm_layouts::values::{Opcode, QpType, ResponderScatter, RqType, WqeOpcode};
use prm_layouts::wqe::AtomicSegment;
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, DEPTH, Driver};

/// The default profile's capabilities, with `field`, as in `general.uc`, changed.
fn config_with(field: &str, value: u64) -> Config {
    let (context, (name, path)) = (Driver::stepped("").context, field.split_once('.').unwrap());
    let query = |page: &Page| {
        let (mut input, mut reply) = (QueryHcaCapIn::default(), QueryHcaCapOut::default());
        input.set_opcode(Opcode::QUERY_HCA_CAP).set_op_mod(page.cap_type().op_mod(true));
        context.general_cmd(input.as_bytes(), reply.as_mut_bytes()).ok()?;
        let mut bytes = reply.capability().as_bytes().to_vec();
        if page.name() == name {
            page.layout().set(&mut bytes, path, value).unwrap();
        }
        Some((page.cap_type(), bytes))
    };
    let pages = Vec::from_iter(Page::ALL.iter().filter_map(query));
    let recorded = RecordedCaps::new(0x1021, "28.1.1", pages.iter().map(|(kind, bytes)| (*kind, &bytes[..])));
    Config::default().with_caps(recorded).unwrap()
}

fn driver_with(field: &str, value: u64) -> Driver {
    Driver::on(Adapter::stepped(&config_with(field, value)).unwrap())
}

fn qp(driver: &Driver, edit: impl FnOnce(&mut Qpc) -> &mut Qpc) -> Result<(), &'static str> {
    driver.qp(|context| _ = edit(context)).map(drop)
}

fn connect(driver: &Driver) -> Result<(), &'static str> {
    let qp = driver.qp(|_| {})?;
    driver.connect(&qp, qp.number, |_| {})
}

fn fetch_add(driver: &Driver) -> Result<(), &'static str> {
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    a.post(
        WqeOpcode::ATOMIC_FA,
        &[&region.remote(0), AtomicSegment::default().as_bytes(), &region.local(8, 8)],
    );
    driver.adapter.settle();
    Some(a.cq.failure()).filter(|reason| !reason.is_empty()).map_or(Ok(()), Err)
}

fn write_of_two_blocks(driver: &Driver) -> Result<(), &'static str> {
    let ((mut a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    a.post(WqeOpcode::RDMA_WRITE, &[&region.remote(64), &region.local(0, 8).repeat(6)]);
    driver.adapter.settle();
    Some(a.cq.failure()).filter(|reason| !reason.is_empty()).map_or(Ok(()), Err)
}

fn flow_table(driver: &Driver) -> Result<(), &'static str> {
    let mut input = CreateFlowTableIn::default();
    input.set_opcode(Opcode::CREATE_FLOW_TABLE).flow_table_context_mut().set_log_size(8);
    driver.create(input.as_bytes()).map(drop)
}

#[test]
fn what_passes_at_a_limit_is_refused_below_it() {
    type Attempt = fn(&Driver) -> Result<(), &'static str>;
    let log_depth = DEPTH.ilog2().into();
    // The field, a value that is just enough, one that is not, and words of the refusal.
    let cases: [(&str, u64, u64, Attempt, &str); 17] = [
        ("general.log_max_qp_sz", log_depth, log_depth - 1, |it| qp(it, |qp| qp), "log_max_qp_sz"),
        (
            "general.log_max_cq_sz",
            log_depth + 1,
            log_depth,
            |it| it.cq_with(|_| {}).map(drop),
            "log_max_cq_sz",
        ),
        ("general.log_max_qp", 2, 1, |it| (0..4).try_for_each(|_| qp(it, |qp| qp)), "(log_max_qp)"),
        (
            "general.max_wqe_sz_rq",
            32,
            16,
            |it| qp(it, |qp| qp.set_log_rq_stride(1).unwrap()),
            "max_wqe_sz_rq",
        ),
        ("general.max_wqe_sz_sq", 128, 64, write_of_two_blocks, "max_wqe_sz_sq"),
        ("general.log_max_msg", 30, 29, connect, "log_max_msg"),
        ("general.log_max_ra_req_qp", 4, 3, connect, "log_max_ra_req_qp"),
        ("general.log_max_klm_list_size", 3, 2, |it| it.free_key(|_| {}).map(drop), "log_max_klm_list_size"),
        ("general.uc", 1, 0, |it| qp(it, |qp| qp.set_st(QpType::UC)), "needs its capability"),
        (
            "general.dct",
            1,
            0,
            |it| qp(it, |qp| qp.set_st(QpType::DCI).set_rq_type(RqType::NONE).unwrap()),
            "needs its capability",
        ),
        ("general.cd", 1, 0, |it| qp(it, |qp| qp.set_cd_master(true)), "capability cd"),
        (
            "general.sctr_data_cqe",
            1,
            0,
            |it| qp(it, |qp| qp.set_cs_res(ResponderScatter::UP_TO_32B)),
            "sctr_data_cqe",
        ),
        (
            "general.cqe_compression",
            1,
            0,
            |it| it.cq_with(|cq| _ = cq.set_cqe_comp_en(true)).map(drop),
            "compression",
        ),
        ("general.atomic", 1, 0, connect, "atomic_size_qp"),
        ("atomic.atomic_operations", 0b10, 0b01, fetch_add, "atomic_operations"),
        ("general.nic_flow_table", 1, 0, flow_table, "nic_flow_table"),
        ("flow_table.flow_table_properties_nic_receive.log_max_ft_size", 8, 7, flow_table, "log_max_ft_size"),
    ];
    for (field, enough, too_little, attempt, words) in cases {
        assert_eq!(attempt(&driver_with(field, enough)), Ok(()), "{field}");
        let refusal = attempt(&driver_with(field, too_little)).err();
        assert!(refusal.is_some_and(|reason| reason.contains(words)), "{field}: {refusal:?}");
    }
}

#[test]
fn device_memory_has_the_recorded_size() {
    let context = driver_with("device_mem.max_memic_size", 8192).context;
    assert_eq!(context.alloc_dm(8193, 0).err(), Some(Errno::EINVAL));
    context.alloc_dm(8192, 0).unwrap();
    assert_eq!(context.alloc_dm(64, 0).err(), Some(Errno::ENOMEM));
    assert_eq!(
        driver_with("general.device_memory", 0).context.alloc_dm(64, 0).err(),
        Some(Errno::EOPNOTSUPP)
    );
}

/// Linux's own tables name a next one on any firmware, and it makes none for programs on such firmware.
#[test]
fn tables_that_cannot_be_chained_drop_their_misses_and_take_no_flows() {
    const FORWARD: u8 = 1;
    for can_chain in [true, false] {
        let field = "flow_table.flow_table_properties_nic_receive.identified_miss_table_mode";
        let driver = driver_with(field, can_chain.into());
        let mut input = CreateFlowTableIn::default();
        input.set_opcode(Opcode::CREATE_FLOW_TABLE).flow_table_context_mut().set_level(2);
        let (_, next) = driver.create(input.as_bytes()).unwrap();
        let context = input.flow_table_context_mut().set_level(1);
        context.set_table_miss_action(FORWARD).unwrap().set_table_miss_id(next).unwrap();
        let (handle, id) = driver.create(input.as_bytes()).unwrap();
        let (mut query, mut reply) = (QueryFlowTableIn::default(), QueryFlowTableOut::default());
        query.set_opcode(Opcode::QUERY_FLOW_TABLE).set_table_id(id).unwrap();
        driver.context.obj_query(handle, query.as_bytes(), reply.as_mut_bytes()).unwrap();
        assert_eq!(reply.flow_table_context().table_miss_action() == FORWARD, can_chain);

        let any = FteMatchParam::default();
        let flow = driver.context.create_flow_with(0, &any, &any, Default::default());
        assert_eq!(flow.err(), (!can_chain).then_some(Errno::EOPNOTSUPP));
    }
}

#[test]
fn a_profile_on_infiniband_makes_objects_of_ethernet() {
    assert_eq!(flow_table(&Driver::stepped("link-layer=ib")), Ok(()));
}

#[test]
fn an_adapter_does_not_start_on_a_snapshot_that_is_unread_or_leaves_no_room() {
    let unread = Adapter::stepped(&"caps=fleet.json".parse().unwrap()).unwrap_err();
    assert!(matches!(unread, StartError::CapsNotRead { .. }), "{unread}");
    let error = Adapter::stepped(&config_with("general.log_max_eq_sz", 0)).unwrap_err();
    assert!(
        matches!(error, StartError::TooLimited { .. }) && error.to_string().contains("log_max_eq_sz"),
        "{error}"
    );
}
