//! Capabilities from an adapter of literal bytes.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

use std::cell::RefCell;

use devx_cmds::caps::{
    Absent, AdapterIdentity, Capabilities, Difference, MemicOp, Mode, Page, ReadError, Snapshot,
};
use devx_cmds::text::TextError;
use devx_cmds::{Channel, Errno};

/// Has device memory and a RoCE page that firmware withholds.
#[derive(Default)]
struct Adapter {
    op_mods: RefCell<Vec<u8>>,
}

impl Channel for Adapter {
    fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        assert_eq!((&inbox[..2], inbox.len(), outbox.len()), (&[1, 0][..], 16, 0x1010));
        self.op_mods.borrow_mut().push(inbox[7]);
        match inbox[7] {
            0x00 | 0x01 => {
                let (page, layout) = (&mut outbox[16..], Page::General.layout());
                layout.set(page, "log_max_qp", if inbox[7] == 1 { 17 } else { 23 }).unwrap();
                layout.set(page, "device_memory", 1).unwrap();
                layout.set(page, "roce", 1).unwrap();
                page[4095] = 0x80;
            }
            0x1e | 0x1f => {
                (outbox[16], outbox[20], outbox[22], outbox[23]) = (0x80, 0x0d, 0x01, 2);
                (outbox[37], outbox[83]) = (2, 3);
            }
            _ => {
                outbox[0] = 2;
                return Err(Errno::EREMOTEIO);
            }
        }
        Ok(())
    }
}

fn caps() -> Capabilities {
    Capabilities::query_all(&Adapter::default()).unwrap()
}

#[test]
fn only_offered_pages_are_asked_for() {
    let adapter = Adapter::default();
    let caps = Capabilities::query_all(&adapter).unwrap();
    assert_eq!(*adapter.op_mods.borrow(), [0x01, 0x00, 0x09, 0x08, 0x1f, 0x1e]);
    assert_eq!(caps.general().log_max_qp(), 17);
    assert_eq!(caps.bytes(Page::Odp, Mode::Current), Err(Absent::NotOffered(Page::Odp)));
    assert!(matches!(caps.bytes(Page::Roce, Mode::Current), Err(Absent::Refused(..))));
    assert!(Capabilities::query(&adapter, &[Page::Roce]).is_err());
}

#[test]
fn device_memory_has_sizes_operations_and_widths() {
    let memory = caps().device_memory().unwrap();
    assert_eq!((memory.size, memory.max_alignment), (128 << 10, 256));
    assert_eq!(memory.widths(MemicOp::Increment).to_string(), "1, 4 or 8 bytes");
    assert_eq!(memory.widths(MemicOp::TestAndSet).to_string(), "1 byte");
    assert!(!memory.widths(MemicOp::Increment).contains(5));
}

#[test]
fn bits_that_no_layout_names_are_kept() {
    let found = caps().search("UNNAMED", Mode::Current);
    let found: Vec<_> =
        found.iter().map(|(page, field)| (*page, field.path.as_str(), field.number())).collect();
    assert_eq!(found, [(Page::General, "unnamed_at_0x7fe0", Some(0x80))]);
}

#[test]
fn a_snapshot_keeps_every_byte() {
    let text = Snapshot::new(AdapterIdentity::default(), caps()).to_json();
    let loaded = Snapshot::from_json(text.as_bytes()).unwrap().capabilities;
    assert_eq!((loaded.diff(&caps(), Mode::Current), loaded.diff(&caps(), Mode::Maximum)), (vec![], vec![]));
    assert!(Snapshot::from_json(format!("```json\r\n{text}```\r\n").as_bytes()).is_ok());
    let later = text.replace("\"version\": 1", "\"version\": 2");
    assert_eq!(Snapshot::from_json(later.as_bytes()), Err(ReadError::Version(2)));
    assert!(Snapshot::from_json(&text.as_bytes()[..text.len() / 2]).is_err());
}

#[test]
fn a_diff_names_fields_and_pages() {
    let caps = caps();
    let maximum = caps.bytes(Page::General, Mode::Maximum).unwrap();
    let other = Capabilities::from_reply(maximum, Page::General, Mode::Current).unwrap();
    let differences = caps.diff(&other, Mode::Current);
    let [Difference::Field { first, second, .. }, Difference::Page { page, in_first, .. }] = &differences[..]
    else {
        panic!("{differences:?}");
    };
    assert_eq!((first.path.as_str(), first.number(), second.number()), ("log_max_qp", Some(17), Some(23)));
    assert_eq!((*page, *in_first), (Page::DeviceMem, true));
}

fn rows(bytes: &[u8], row: impl Fn(usize, Vec<String>) -> String) -> String {
    let digits = |chunk: &[u8]| chunk.iter().map(|byte| format!("{byte:02x}")).collect();
    bytes.chunks(16).enumerate().map(|(index, chunk)| row(index * 16, digits(chunk)) + "\n").collect()
}

#[test]
fn a_saved_reply_reads_the_same_in_every_form() {
    let read = |input: &[u8]| Capabilities::from_reply(input, Page::DeviceMem, Mode::Current);
    let page = caps().bytes(Page::DeviceMem, Mode::Current).unwrap().to_vec();
    let reply = [&[0; 16], &page[..]].concat();
    let spaced = rows(&reply, |_, bytes| bytes.join(" "));
    let groups =
        |bytes: &[String], n| bytes.chunks(n).map(|group| group.concat()).collect::<Vec<_>>().join(" ");
    let forms = [
        reply.clone(),
        page[..256].to_vec(),
        reply[..272].to_vec(),
        spaced.clone().into(),
        spaced.replace([' ', '\n'], "").into(),
        format!("\u{feff}# a comment\r\n{}", spaced.to_uppercase().replace('\n', "\r\n")).into(),
        format!("\u{feff}{spaced}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        rows(&page, |_, bytes| format!("  0x{},", bytes.join(", 0x"))).into(),
        rows(&page, |at, bytes| format!("{at:08x}: {}  ................", groups(&bytes, 2))).into(),
        rows(&reply, |at, bytes| format!("[ 1.5] cmd[0]: {at:03x}: {}", groups(&bytes, 4))).into(),
        (rows(&page[..96], |at, bytes| format!("{at:08x}  {}  |................|", bytes.join(" ")))
            + "*\n00001000\n")
            .into(),
    ];
    for (index, form) in forms.iter().enumerate() {
        assert_eq!(read(form), read(&page), "form {index}");
    }
    assert_eq!(read(&page).unwrap().device_memory(), caps().device_memory());

    let refusal = |input: &[u8]| read(input).unwrap_err().to_string();
    assert!(refusal(spaced.replacen("0d ", "", 1).as_bytes()).starts_with("line 2: the row has 15 bytes"));
    assert!(refusal(spaced.replacen("0d", "0g", 1).as_bytes()).contains("`0g`"));
    assert!(refusal(&reply[..100]).contains("100 bytes"));
    assert!(refusal(&[&[3], &reply[1..]].concat()).contains("BAD_PARAM"));
}

#[test]
fn wide_hex_without_a_byte_order_mark_is_never_read_as_binary() {
    for comment in ["the reply", "ответ адаптера"] {
        // Each form is cut to the length of a page, so that its length does not give it away.
        let text = format!("80 00 00 00  # {comment}\n").repeat(256);
        let forms: [Vec<u8>; 4] = [
            text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            text.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ];
        for form in forms {
            let error = Capabilities::from_reply(&form[..4096], Page::Tls, Mode::Current).unwrap_err();
            assert_eq!(error, ReadError::Text(TextError::Binary), "{comment}");
        }
    }
}
