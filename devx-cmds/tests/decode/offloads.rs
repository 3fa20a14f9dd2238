//! Decoding and explaining the requests that libmlx5 cannot write, and what comes back from offloads.

use devx_cmds::decode::{Finding, Format, Record, decode_as};
use devx_cmds::explain::{self, Side};
use devx_cmds::{Mailbox, Request};
use prm_layouts::cqe::ErrorCqe;
use prm_layouts::ids::Pdn;
use prm_layouts::ifc::{CreatePsvIn, CreateQpIn, Init2initQpIn, QpContextExtension, Sqd2rtsQpIn};
use prm_layouts::values::{CqeOpcode, CqeSyndrome, SendRecordMode, WqeOpcode, more_optional_param};
use zerocopy::IntoBytes;

/// A dump without a header, so that its kind must be recognised too.
fn record(dump: &str) -> Record {
    let words: Vec<&str> = dump.split_whitespace().collect();
    let rows: String = words.chunks(4).map(|row| row.join(" ") + "\n").collect();
    crate::one(rows)
}

#[track_caller]
fn assert_lines(dump: &str, lines: &[&str]) {
    assert_eq!(record(dump).explanation.lines().collect::<Vec<_>>(), lines);
}

const REMOTE: &str = "00007f00 00001000 00001234 00000000";
const UMR: &str = "00000000 00040000 00000000 20000001 00000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000 \
                   00000000 00000000 00000000 00000000 00000000 00000000 00000000 00004000 \
                   00000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000";

#[test]
fn waits_enables_and_dumps_name_what_they_act_on() {
    assert_lines(
        "0000070f 000abc02 00000000 00000000 00000000 00000000 00010009 00000321",
        &["WAIT on QP 0xabc (WQE 7), unsignalled", "waits for: CQE 65545 of CQ 0x321, counted from 0"],
    );
    for (opcode, name, queue) in [(0x17, "SEND_ENABLE", "send"), (0x16, "RECV_ENABLE", "receive")] {
        assert_lines(
            &format!("000007{opcode:x} 000abc02 00000028 00000000 00000000 00000000 00000004 00000def"),
            &[
                &format!("{name} on QP 0xabc (WQE 7), signalled, with the fence INITIATOR_SMALL"),
                &format!("enables: the {queue} queue of QP 0xdef, below index 4"),
            ],
        );
    }
    assert_lines(
        "00000723 000abc02 00000008 00000000 00000001 00005678 00007f00 00002000",
        &["DUMP on QP 0xabc (WQE 7), signalled", "data: 1 bytes at 0x7f0000002000, lkey 0x5678"],
    );
}

#[test]
fn masked_atomics_of_every_size_give_their_operands() {
    for (opmod, size) in [(8, 4), (9, 8), (10, 16), (11, 32)] {
        let swap = ["swap_add", "compare", "swap_mask", "compare_mask"];
        for (opcode, names) in [(0x14, &swap[..]), (0x15, &["swap_add", "field_boundary"])] {
            let operand = |nth: usize| (0..size / 4).map(move |word| format!("{:x}00000{word:02x}", nth + 1));
            let mut words: Vec<String> = (0..names.len()).flat_map(operand).collect();
            words.resize(words.len().next_multiple_of(4), "00000000".into());
            let (units, words) = (3 + words.len() / 4, words.join(" "));
            let control = format!("{opmod:02x}0007{opcode:x} 000abc{units:02x} 00000008 00000000");
            let fields =
                record(&format!("{control} {REMOTE} {words} {size:08x} 00005678 00007f00 00002000")).fields;
            for (nth, name) in names.iter().enumerate() {
                assert_eq!(fields[*name], format!("0x{}", operand(nth).collect::<String>()));
            }
            assert_eq!(
                [&fields["operand_bytes"], &fields["data"][0]["byte_count"], &fields["rkey"]],
                [size, size, 0x1234]
            );
        }
    }
}

#[test]
fn a_umr_gives_the_place_of_its_list_or_the_entries_of_fixed_size() {
    let head = ["UMR on QP 0xabc (WQE 7), signalled", "key: 0x4200", "sets: free=0 len=0x4000"];
    assert_lines(
        &format!("00000725 000abc09 00000008 00004200 {UMR} 00000040 00005678 00007f00 00002000"),
        &[&head[..], &["list: 4 units of 16 bytes at 0x7f0000002000, lkey 0x5678"]].concat(),
    );
    let entries = "00000000 00005678 00007f00 00002000 ".repeat(4);
    let text = record(&format!("00000725 000abc0c 00000008 00004200 8{} {entries}", &UMR[1..])).explanation;
    assert_eq!(
        text.matches("entry: the key's fixed size at 0x7f0000002000, key 0x5678").count(),
        4,
        "{text}"
    );
    assert!(text.contains("does not say whether the key lists pages"), "{text}");
}

#[test]
fn sizes_that_overrun_a_wqe_never_panic() {
    let mut wqe = [0_u8; 256];
    for (opcode, opmod) in
        WqeOpcode::KNOWN.iter().flat_map(|opcode| [0, 1, 11, 14].map(|opmod| (opcode.0, opmod)))
    {
        for (units, filling) in (1..=16).flat_map(|units| [0x80, 0xff].map(|filling| (units, filling))) {
            wqe.fill(filling);
            wqe[..16].copy_from_slice(&[opmod, 0, 0, opcode, 0, 0, 1, units, 0, 0, 0, 0, 0, 0, 0, 0]);
            wqe[132..136].copy_from_slice(&[0, 0, 4, 0]);
            let findings = decode_as(&wqe[..16 * usize::from(units)], Format::Wqe).unwrap();
            assert!(matches!(findings[..], [Finding::Record(_)]), "{findings:?}");
        }
    }
}

#[test]
fn a_signature_error_names_its_key_block_and_field() {
    let cqe = |syndrome: &str| {
        format!(
            "00000000 00000000 00000000 00000000 9ec61234 99165678 00000007 00000009 \
             {syndrome} 00004200 00000000 00000207 00000000 00000000 00000000 000000c1"
        )
    };
    for (syndrome, place, line) in [
        (
            "20000000",
            "from the wire",
            "CRC, or guard and application tag: the block has 0x99165678, and the adapter expects 0x9ec61234",
        ),
        ("10000001", "in memory", "application tag: the block has 0x5678, and the adapter expects 0x1234"),
        ("08000001", "in memory", "reference tag: the block has 0x9, and the adapter expects 0x7"),
    ] {
        let record = record(&cqe(syndrome));
        let headline = format!(
            "the signature of a block {place} did not match, at offset 519 of a transfer through key 0x4200"
        );
        assert_eq!(record.explanation.lines().take(2).collect::<Vec<_>>(), [&headline, line]);
        assert!(
            record.is_first_error && record.fields["mkey"] == 0x4200 && !record.fields.contains_key("qpn")
        );
    }
}

fn failure(operation: WqeOpcode, syndrome: CqeSyndrome) -> explain::CompletionFailure {
    let mut cqe = *ErrorCqe::default().set_wqe_opcode(operation).set_syndrome(syndrome);
    explain::error_cqe(cqe.set_opcode(CqeOpcode::REQ_ERR).unwrap())
}

#[test]
fn a_request_that_sends_nothing_is_never_blamed_on_the_peer_or_the_path() {
    for (operation, word) in [
        (WqeOpcode::UMR, "list"),
        (WqeOpcode::SET_PSV, "PSV"),
        (WqeOpcode::MMO, "PD|log_dma_mmo_max_size"),
        (WqeOpcode::WAIT, "cd_master"),
        (WqeOpcode::SEND_ENABLE, "cd_slave_send"),
        (WqeOpcode::RECV_ENABLE, "cd_slave_receive"),
        (WqeOpcode::DUMP, "lkey"),
    ] {
        for &syndrome in CqeSyndrome::KNOWN.iter().filter(|&&syndrome| syndrome != CqeSyndrome::WR_FLUSH_ERR)
        {
            let failure = failure(operation, syndrome);
            let text = failure.to_string();
            assert!(
                failure.side() == Side::Local && !text.contains("peer") && !text.contains("MTU"),
                "{text}"
            );
            assert!(word.split('|').any(|word| failure.advice().contains(word)), "{text}");
        }
        assert_eq!(failure(operation, CqeSyndrome::WR_FLUSH_ERR).side(), Side::Earlier);
    }
    assert!(failure(WqeOpcode::TSO, CqeSyndrome::LOCAL_LENGTH_ERR).advice().contains("max_lso_cap"));
    assert!(failure(WqeOpcode::TSO, CqeSyndrome::LOCAL_PROT_ERR).advice().contains("lkey"));
    let refused = failure(WqeOpcode::ATOMIC_MASKED_CS, CqeSyndrome::REMOTE_INVAL_REQ_ERR);
    assert!(refused.side() == Side::Remote && refused.advice().contains("atomic_mode"));
}

#[test]
fn commands_show_their_new_fields_and_the_extension_of_a_context() {
    let shown = |inbox: Vec<u8>| Mailbox::request(&inbox).to_string();
    let extension = *QpContextExtension::default().set_mmo(true);
    let mut command = *Init2initQpIn::default().set_opt_param_mask_95_32(more_optional_param::MMO);
    let mut with_extension =
        |is_set| shown(Request::new(*command.set_qpc_ext(is_set)).with_bytes(extension.as_bytes()).inbox());
    assert_eq!(
        with_extension(true),
        "INIT2INIT_QP qpc_ext=1 opt_param_mask_95_32=8 qpc_data_extension.mmo=1"
    );
    assert_eq!(with_extension(false), "INIT2INIT_QP opt_param_mask_95_32=8 unnamed_at_0x880=0x20000000");

    let mut command = *CreateQpIn::default().set_qpc_ext(true);
    command.qpc_mut().set_cd_master(true).set_send_dbr_mode(SendRecordMode::NO_DBR_EXT).unwrap();
    let tail = [extension.as_bytes(), &0x5000_u64.to_be_bytes()].concat();
    assert_eq!(
        shown(Request::new(command).with_bytes(&tail).inbox()),
        "CREATE_QP qpc_ext=1 qpc.send_dbr_mode=NO_DBR_EXT qpc.cd_master=1 qpc_data_extension.mmo=1 pas[0]=0x5000"
    );
    let command = *CreatePsvIn::default().set_pd(Pdn::new(3).unwrap()).set_num_psv(1).unwrap();
    assert_eq!(shown(Request::new(command).inbox()), "CREATE_PSV num_psv=1 pd=3");
    assert_eq!(shown(Request::new(Sqd2rtsQpIn::default()).inbox()), "SQD_RTS_QP");
}
