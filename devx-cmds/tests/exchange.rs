//! Commands against scripted answers.

use devx_cmds::{Errno, Layer, Mailbox, Request, exchange, exchange_raw};
use prm_layouts::Be64;
use prm_layouts::ifc::{AllocPdIn, AllocUarIn, CreateCqIn, NopIn, QueryCqIn};
use prm_layouts::values::{Opcode, Status};

const REFUSAL: [u8; 8] = [0x08, 0, 0, 0, 0, 0x5a, 0x79, 0x39];

#[test]
fn a_command_goes_out_with_its_opcode_and_list_and_its_reply_is_typed() {
    let mut request = Request::new(CreateCqIn::default()).with_list(&[Be64::new(0x1000), Be64::new(0x2000)]);
    request.set_opcode(Opcode::NOP);
    let (handle, reply) = exchange(request, |inbox, outbox| {
        assert_eq!((inbox.len(), &inbox[..2], inbox[286]), (272 + 16, &[0x04, 0x00][..], 0x20));
        assert_eq!(outbox, [0; 16]);
        outbox[11] = 7;
        Ok("handle")
    })
    .unwrap();
    assert_eq!((handle, reply.cqn().get()), ("handle", 7));
}

#[test]
fn a_reply_list_has_the_room_asked_for() {
    let request = Request::new(QueryCqIn::default()).with_reply_list(2);
    let ((), reply) = exchange(request, |_, outbox| {
        outbox[272 + 15] = 9;
        Ok(())
    })
    .unwrap();
    assert_eq!(reply.list(), [Be64::new(0), Be64::new(9)]);
}

#[test]
fn a_bad_status_is_firmwares_whatever_the_call_returns() {
    for result in [Ok(()), Err(Errno::EREMOTEIO)] {
        let error = exchange(AllocUarIn::default(), |_, outbox| {
            outbox[..8].copy_from_slice(&REFUSAL);
            result
        })
        .unwrap_err();
        assert_eq!((error.layer(), error.status()), (Layer::Firmware, Some(Status::LIM_ERR)));
        let text = error.to_string();
        assert!(text.starts_with("the firmware refused ALLOC_UAR: status LIM_ERR"), "{text}");
        assert!(text.contains("0x5a7939") && text.contains("PF_LOG_BAR_SIZE"), "{text}");
        assert!(error.explained_by(|_| Some("full")).to_string().ends_with("\nreason: full"));
    }
}

#[test]
fn an_errno_alone_is_the_kernels() {
    let error = exchange(AllocUarIn::default(), |_, _| Err::<(), _>(Errno::EINVAL)).unwrap_err();
    assert_eq!((error.layer(), error.errno(), error.syndrome()), (Layer::Kernel, Some(Errno::EINVAL), None));
    assert!(error.to_string().contains("does not pass the command"));
}

#[test]
fn mailboxes_beyond_the_limits_are_never_sent() {
    let never = |_: &[u8], _: &mut [u8]| -> Result<(), Errno> { panic!("sent") };
    for (inbox, outbox) in [(0, 16), (15, 16), (65536, 16), (16, 15), (16, usize::MAX)] {
        assert_eq!(exchange_raw(&vec![0; inbox], outbox, never).unwrap_err().layer(), Layer::Library);
    }
    let endless = Request::new(NopIn::default()).with_reply_room(usize::MAX);
    assert_eq!(exchange(endless, never).unwrap_err().layer(), Layer::Library);
}

#[test]
fn both_sides_print_decoded() {
    let inbox = Request::new(AllocPdIn::default()).inbox();
    let outbox = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x11, 0, 0, 0, 1];
    assert_eq!(Mailbox::request(&inbox).to_string(), "ALLOC_PD");
    assert_eq!(
        Mailbox::reply(&inbox, &outbox).to_string(),
        "ALLOC_PD status=OK pd=0x11 unnamed_at_0x60=0x00000001"
    );
}
