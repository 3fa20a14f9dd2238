//! Opening a device, commands, objects and doorbell registers.

use devx_cmds::caps::{Capabilities, Mode, Page};
use devx_cmds::{Channel, Errno, Layer};
use mlx5dv::raw::{CqBuilder, Object, Uar, Umem};
use mlx5dv::{
    Access, CompletionQueue, Device, ErrorKind, GidKind, GidSelector, LinkLayer, Pd, RcQp, UarKind,
};
use prm_layouts::ids::Cqn;
use prm_layouts::ifc::{AllocTransportDomainIn, CreateCqIn, NopIn, QueryAdapterIn, QueryCqIn};
use prm_layouts::values::{Opcode, Status};

use crate::harness::{EMULATED, IN_PROCESS, Target, assert_refused};

tests![
    a_typed_query_agrees_with_the_attributes,
    every_offered_page_is_read,
    the_safe_channel_refuses_what_could_change_the_adapter,
    the_kernel_refuses_what_is_off_its_lists,
    a_firmware_error_names_command_status_and_syndrome: EMULATED,
    an_object_answers_only_for_its_own_number,
    a_umem_takes_no_atomic_access,
    the_shared_register_is_one_and_the_others_are_not,
    default_queue_pairs_take_blueflame_until_the_device_holds_16_registers: IN_PROCESS,
    registers_fall_back_and_say_so: IN_PROCESS,
    a_gid_is_chosen_with_a_reason_or_by_the_user,
    capabilities_are_read_where_devx_is_refused: IN_PROCESS,
    a_name_that_fits_nothing_is_explained,
];

fn a_typed_query_agrees_with_the_attributes(target: &Target) {
    let device = target.open();
    let reply = device.ask(QueryAdapterIn::default()).unwrap();
    let board = String::from_utf8_lossy(reply.query_adapter_struct().vsd_contd_psid());
    assert_eq!(board.trim_end_matches('\0'), device.attributes().board_id);
    device.ask(NopIn::default()).unwrap();
}

fn every_offered_page_is_read(target: &Target) {
    let device = target.open();
    let caps = Capabilities::query_all(&device).unwrap();
    assert_eq!(caps.general(), device.caps().general());
    assert!(caps.general().log_max_qp() > 0);
    assert_eq!(caps.bytes(Page::Atomic, Mode::Maximum).is_ok(), caps.general().atomic());
}

fn inbox(opcode: Opcode) -> [u8; 16] {
    let mut inbox = [0; 16];
    inbox[..2].copy_from_slice(&opcode.0.to_be_bytes());
    inbox
}

fn the_safe_channel_refuses_what_could_change_the_adapter(target: &Target) {
    let device = target.open();
    let mut tunnelled = inbox(Opcode::NOP);
    tunnelled[5] = 1;
    for inbox in [inbox(Opcode::ACCESS_REGISTER_USER), tunnelled] {
        assert_eq!(device.general_command(&inbox, &mut [0; 16]), Err(Errno::EPERM));
    }
    assert_eq!(device.general_command(&[0; 3], &mut [0; 16]), Err(Errno::EINVAL));
}

fn the_kernel_refuses_what_is_off_its_lists(target: &Target) {
    let error = unsafe { target.open().command_bytes(&inbox(Opcode::ALLOC_UAR), 16) }.unwrap_err();
    assert_eq!((error.command().unwrap().layer(), error.errno()), (Layer::Kernel, Some(Errno::EINVAL)));
    assert!(error.to_string().contains("ALLOC_UAR"), "{error}");
}

fn a_firmware_error_names_command_status_and_syndrome(target: &Target) {
    let device = target.open();
    let mut command = CreateCqIn::default();
    command.cq_context_mut().set_c_eqn_or_apu_element(device.eqn().unwrap().get());
    let error = unsafe { Object::create(&device, command) }.unwrap_err();
    let command = error.command().unwrap();
    assert_eq!((command.layer(), command.opcode()), (Layer::Firmware, Opcode::CREATE_CQ));
    assert_ne!(command.status(), Some(Status::OK));
    assert!(command.reason().is_some() && error.to_string().contains("syndrome 0x"), "{error}");
}

fn an_object_answers_only_for_its_own_number(target: &Target) {
    let device = target.open();
    let (cq, _ring) = CqBuilder::new(&device, 100).create().unwrap();
    assert_eq!(cq.query().unwrap().log_cq_size(), 7);
    let other = *QueryCqIn::default().set_cqn(Cqn::new(cq.number().get() + 1).unwrap());
    assert_eq!(cq.object().query(other).unwrap_err().errno(), Some(Errno::EINVAL));
    let (domain, _) = unsafe { Object::create(&device, AllocTransportDomainIn::default()) }.unwrap();
    domain.destroy().unwrap();
}

fn a_umem_takes_no_atomic_access(target: &Target) {
    let device = target.open();
    assert_eq!(Umem::new(&device, 100, Access::REMOTE_WRITE).unwrap().memory().len(), 100);
    assert_refused(Umem::new(&device, 100, Access::REMOTE_ATOMIC), ErrorKind::InvalidInput, "REMOTE_ATOMIC");
    assert_refused(Umem::new(&device, 0, Access::empty()), ErrorKind::InvalidInput, "0 bytes");
}

fn the_shared_register_is_one_and_the_others_are_not(target: &Target) {
    let device = target.open();
    let two = |kind| [(); 2].map(|()| Uar::best(&device, kind).unwrap());
    for kind in [UarKind::BlueFlame, UarKind::Dedicated, UarKind::Shared] {
        let [first, second] = two(kind);
        assert!(first.kind() >= kind);
        assert_eq!(first.register() == second.register(), first.kind() == UarKind::Shared);
    }
}

fn default_queue_pairs_take_blueflame_until_the_device_holds_16_registers(_: &Target) {
    for (options, own) in [("", UarKind::BlueFlame), ("blueflame=off", UarKind::Shared)] {
        let device = Target::emulator(options).open();
        let (pd, mut cq) = (Pd::new(&device).unwrap(), CompletionQueue::new(&device, 1 << 14).unwrap());
        let mut queues = Vec::from_iter((0..17).map(|_| RcQp::new(&pd, &mut cq).unwrap()));
        // The completion queue holds the shared one.
        let expected = [&[own; 15][..], &[UarKind::Shared; 2]].concat();
        assert_eq!(Vec::from_iter(queues.iter().map(RcQp::doorbell)), expected);
        assert_eq!(RcQp::builder(&pd).doorbell(own).create(&mut cq).unwrap().doorbell(), own);
        queues.swap_remove(0);
        assert_eq!(RcQp::new(&pd, &mut cq).unwrap().doorbell(), own);
    }
}

fn registers_fall_back_and_say_so(_: &Target) {
    assert_eq!(
        Uar::best(&Target::emulator("").open(), UarKind::BlueFlame).unwrap().kind(),
        UarKind::BlueFlame
    );
    let device = Target::emulator("blueflame=off").open();
    assert_refused(Uar::new(&device, UarKind::BlueFlame), ErrorKind::Unsupported, "cannot combine writes");
    let _shared = Uar::new(&device, UarKind::Shared).unwrap();
    let kinds = std::iter::repeat_with(|| Uar::best(&device, UarKind::BlueFlame).unwrap());
    let dedicated: Vec<Uar> = kinds.take_while(|uar| uar.kind() == UarKind::Dedicated).collect();
    assert!(!dedicated.is_empty());
    assert_refused(Uar::new(&device, UarKind::Dedicated), ErrorKind::Exhausted, "PF_LOG_BAR_SIZE");
}

fn a_gid_is_chosen_with_a_reason_or_by_the_user(target: &Target) {
    let device = target.open();
    let (table, chosen) = (device.gids(1).unwrap(), device.local_address(None, GidSelector::Best).unwrap());
    assert!(table.contains(&chosen.gid) && chosen.to_string().contains("because"));
    assert_eq!(chosen.gid.kind == GidKind::RoceV2, chosen.port.link_layer == LinkLayer::Ethernet);
    assert_eq!(device.local_address(Some(1), GidSelector::Index(0)).unwrap().gid, table[0]);
    assert_refused(
        device.local_address(None, GidSelector::Index(200)),
        ErrorKind::NotFound,
        "no GID at index 200",
    );
    assert_refused(device.port(0), ErrorKind::InvalidInput, "no port 0");
}

fn capabilities_are_read_where_devx_is_refused(_: &Target) {
    let device = Target::emulator("devx=off").open();
    assert!(Capabilities::query_all(&device).unwrap().device_memory().is_some());
    Pd::new(&device).unwrap();
    let error = CqBuilder::new(&device, 1).create().unwrap_err();
    assert!(error.to_string().starts_with("cannot use DevX on emu") && error.advice().is_some(), "{error}");
}

fn a_name_that_fits_nothing_is_explained(_: &Target) {
    assert_refused(Device::open("mlx5_999"), ErrorKind::NotFound, "no mlx5 adapter has the name");
    assert_refused(Device::open("ff:1f.7"), ErrorKind::NotFound, "0000:ff:1f.7");
    assert_refused(Device::open("203.0.113.9"), ErrorKind::NotFound, "203.0.113.9");
    assert_refused(Device::open("emu:cx9000"), ErrorKind::InvalidInput, "cx9000");
}
