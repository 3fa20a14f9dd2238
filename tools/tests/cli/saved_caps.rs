//! `devx caps` on files.

use serde_json::json;

use crate::{devx, devx_reading};

/// The layout of a general page with 2^17 QPs and one bit that no layout names.
fn general_page() -> Vec<u8> {
    let mut page = vec![0; 256];
    (page[19], page[8]) = (17, 0x40);
    page
}

#[test]
fn a_raw_reply_needs_its_page() {
    let document = devx_reading("caps general --from - --json", general_page()).json();
    assert_eq!(document["pages"]["general"]["log_max_qp"], 17);
    assert_eq!(document["pages"]["general"]["general_obj_types"], "0x0");
    assert_eq!(document["unnamed"], json!({"general": {"unnamed_at_0x40": 0x4000_0000}}));
    devx_reading("caps --from -", general_page()).fails(2, "name the one page");
    devx_reading("caps general --from -", &general_page()[..200]).fails(2, "200 bytes");
}

#[test]
fn requirements_decide_the_exit_status() {
    let check = |condition: &str| {
        devx_reading(&format!("caps general --from - --require {condition}"), general_page())
    };
    check("general.log_max_qp>=17").succeeds();
    check("general.log_max_qp>17").fails(1, "general.log_max_qp>17 does not hold: it is 17");
    check("device_mem.memic").fails(1, "does not hold");
    check("general.log_max_pq").fails(2, "did you mean");
    check("general.log_max_qp=17").fails(2, "==");
}

#[test]
fn unreadable_files_exit_2() {
    devx("caps --from /nonexistent").fails(2, "/nonexistent: No such file");
    devx("caps --from /").fails(2, "directory");
    devx("caps general --from /dev/zero").fails(2, "limit of 4 MiB");
    devx("caps --from /dev/null").fails(2, "empty");
    devx_reading("caps --from -", r#"{"format": "devx-caps", "version": 7}"#).fails(2, "version 7");
    devx_reading("caps general --from - --save /nonexistent/a.json", general_page()).fails(2, "cannot write");
}

#[test]
fn text_from_a_snapshot_cannot_drive_the_terminal() {
    let snapshot = devx_reading("caps general --from - --save -", general_page()).succeeds();
    let snapshot = snapshot.replace(r#""device": """#, r#""device": "a\u001b[2J\u009b""#);
    assert!(devx_reading("caps --from -", snapshot).succeeds().contains(r"a\u{1b}[2J\u{9b}"));
}
