//! What the front refuses before the firmware sees it, and what it cleans up.

use devx_cmds::Errno;
use devx_emulator::host::{Adapter, AddressRequest, GidKind, UarKind};
use prm_layouts::Layout;
use prm_layouts::ifc::{DeallocPdIn, NopIn, QueryHcaCapOut, QueryQpIn, QueryQpOut};
use prm_layouts::values::{Opcode, QpState, Status};
use zerocopy::IntoBytes;

use crate::driver::{ALL_ACCESS, Driver, LOCAL_WRITE, Memory, REMOTE_WRITE};

fn command(opcode: Opcode) -> Vec<u8> {
    NopIn::default().set_opcode(opcode).as_bytes().to_vec()
}

#[test]
fn each_entry_point_takes_only_its_own_opcodes() {
    let Driver { context, .. } = Driver::stepped("");
    let mut reply = [0xaa; 16];
    for opcode in [Opcode::ALLOC_PD, Opcode::ACCESS_REG, Opcode::ALLOC_MEMIC, Opcode::DESTROY_QP] {
        assert_eq!(context.general_cmd(&command(opcode), &mut reply), Err(Errno::EINVAL));
    }
    for opcode in [Opcode::NOP, Opcode::ALLOC_UAR, Opcode::CREATE_EQ, Opcode::CREATE_UMEM] {
        assert_eq!(context.obj_create(&command(opcode), &mut reply), Err(Errno::EINVAL));
    }
    assert_eq!(context.general_cmd(&command(Opcode::NOP)[..15], &mut reply), Err(Errno::EINVAL));
    assert_eq!(context.general_cmd(&command(Opcode::NOP), &mut vec![0; 1 << 16]), Err(Errno::EINVAL));
    assert_eq!(reply, [0xaa; 16]);

    assert_eq!(context.general_cmd(&command(Opcode::SYNC_CRYPTO), &mut reply), Err(Errno::EREMOTEIO));
    assert_eq!(Status(reply[0]), Status::BAD_OP);
}

#[test]
fn a_command_must_be_about_its_handle() {
    let driver = Driver::stepped("");
    let (a, b) = driver.pair();
    let (mut input, mut reply) = (QueryQpIn::default(), QueryQpOut::default());
    input.set_opcode(Opcode::QUERY_QP).set_qpn(a.number);
    for handle in [b.handle, a.cq.handle, driver.pd.0] {
        assert_eq!(
            driver.context.obj_query(handle, input.as_bytes(), reply.as_mut_bytes()),
            Err(Errno::EINVAL)
        );
    }
    assert_eq!(
        driver.context.obj_modify(a.handle, input.as_bytes(), reply.as_mut_bytes()),
        Err(Errno::EINVAL)
    );
    let other = driver.adapter.open().unwrap();
    assert_eq!(other.obj_query(a.handle, input.as_bytes(), reply.as_mut_bytes()), Err(Errno::ENOENT));
    driver.context.obj_query(a.handle, input.as_bytes(), reply.as_mut_bytes()).unwrap();
    assert_eq!(reply.qpc().state(), QpState::RTS);
}

#[test]
fn capabilities_outlive_devx() {
    for (options, outcome) in [("devx=off", Ok(())), ("devx=absent", Err(Errno::EOPNOTSUPP))] {
        let adapter = Adapter::stepped(&options.parse().unwrap()).unwrap();
        assert_eq!(adapter.open().unwrap_err(), Errno::EINVAL);
        let context = adapter.open_without_devx().unwrap();
        let mut reply = [0; QueryHcaCapOut::SIZE];
        assert_eq!(context.general_cmd(&command(Opcode::QUERY_HCA_CAP), &mut reply), outcome);
        assert_eq!(context.general_cmd(&command(Opcode::NOP), &mut reply), Err(Errno::EINVAL));
    }
}

#[test]
fn registration_checks_the_access_bits() {
    let (Driver { context, pd, .. }, memory) = (Driver::stepped(""), Memory::new());
    for (length, access) in [(1, ALL_ACCESS), (1, REMOTE_WRITE), (0, LOCAL_WRITE)] {
        assert_eq!(unsafe { context.umem_reg(memory.0, length, access) }, Err(Errno::EINVAL));
    }
    assert_eq!(unsafe { context.reg_mr(pd.0, memory.0, 1, REMOTE_WRITE) }, Err(Errno::EINVAL));
}

#[test]
fn what_is_in_use_stays_until_the_context_goes() {
    let driver = Driver::stepped("");
    let ((a, _b), region) = (driver.pair(), driver.region(ALL_ACCESS));
    let Driver { adapter, context, pd, .. } = driver;
    assert_eq!(context.obj_destroy(a.cq.handle), Err(Errno::EINVAL));
    assert_eq!(context.dealloc_pd(pd.0), Err(Errno::EBUSY));
    let before = adapter.live_objects();
    context.obj_destroy(a.handle).unwrap();
    context.obj_destroy(a.cq.handle).unwrap();
    context.dereg_mr(region.handle).unwrap();
    assert_eq!(context.obj_destroy(a.handle), Err(Errno::ENOENT));
    assert_eq!(adapter.live_objects(), before - 3);
    drop(context);
    assert_eq!(adapter.live_objects(), 0);
    assert!(adapter.history().last().unwrap().starts_with("DESTROY_UCTX op_mod 0x0 uid 0: OK"));
}

#[test]
fn registers_share_pages() {
    let context = Adapter::stepped(&Default::default()).unwrap().open().unwrap();
    let place = |kind| {
        context.alloc_uar(kind).map(|uar| (uar.page, uar.register.addr().get() - uar.base.addr().get()))
    };
    let [first, second, third] = [UarKind::BlueFlame; 3].map(|kind| place(kind).unwrap());
    assert_eq!((first.1, second, third.1), (0x800, (first.0, 0xa00), 0x800));
    assert_ne!(third.0, first.0);
    assert_eq!(place(UarKind::Shared), place(UarKind::Shared));
    assert_ne!(place(UarKind::Dedicated), place(UarKind::Dedicated));

    let without = Driver::stepped("blueflame=off").context;
    assert_eq!(without.alloc_uar(UarKind::BlueFlame).unwrap_err(), Errno::EOPNOTSUPP);
}

#[test]
fn only_neighbours_resolve() {
    let context = Driver::stepped("").context;
    assert_eq!(context.query_gid(1, 0).unwrap().kind, GidKind::RoceV1);
    assert_eq!(context.query_gid(1, 4).unwrap_err(), Errno::ENODATA);
    let resolve = |address: &str| {
        let gid = Some(address.parse::<std::net::Ipv6Addr>().unwrap().octets());
        let request = AddressRequest { port: 1, gid, source_gid_index: 3, ..AddressRequest::default() };
        context.resolve_address(&request).map(|vector| *vector.rmac())
    };
    assert_eq!(resolve("::ffff:192.0.2.1"), Ok([2, 0, 0, 0, 0, 1]));
    assert_eq!(resolve("::ffff:192.0.2.2"), Err(Errno::ETIMEDOUT));
    assert_eq!(resolve("::ffff:198.51.100.1"), Err(Errno::ENETUNREACH));
    assert_eq!(resolve("fe80::1"), Err(Errno::EINVAL));
}

#[test]
fn no_command_of_any_shape_panics() {
    let driver = Driver::stepped("");
    let ((qp, _b), mut random) = (driver.pair(), fastrand::Rng::with_seed(1));
    for &opcode in Opcode::KNOWN.iter().cycle().take(40 * Opcode::KNOWN.len()) {
        let mut input = vec![0; random.choice([16, 272, 1024]).unwrap()];
        for _ in 0..random.usize(..input.len() / 2) {
            let at = random.usize(6..input.len());
            input[at] = random.u8(..);
        }
        input[..2].copy_from_slice(&opcode.0.to_be_bytes());
        let mut reply = vec![0; random.choice([16, 8192]).unwrap()];
        let _ = driver.context.general_cmd(&input, &mut reply);
        let _ = driver.context.obj_create(&input, &mut reply);
        let mut header = DeallocPdIn::default();
        header.set_opcode(opcode).set_pd(prm_layouts::ids::Pdn::new(qp.number.get()).unwrap());
        input[..DeallocPdIn::SIZE].copy_from_slice(header.as_bytes());
        let _ = driver.context.obj_modify(qp.handle, &input, &mut reply);
        driver.adapter.settle();
    }
    assert_eq!(driver.context.general_cmd(&command(Opcode::NOP), &mut [0; 16]), Ok(()));
}
