//! `-d emu:caps=FILE`, and `devx emu deviations`.

use std::fs;

use prm_layouts::Layout;
use prm_layouts::ifc::CmdHcaCap;
use prm_layouts::zerocopy::IntoBytes;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::server::Server;
use crate::{command, devx, run};

/// The snapshot of `cx5` with a changed general page, and the device that it describes.
fn snapshot(edit: impl FnOnce(&mut CmdHcaCap)) -> (NamedTempFile, String) {
    let mut document: Value = devx("-d emu:cx5 caps --save -").json();
    let (digits, mut page) = (&mut document["pages"]["general"]["current"], CmdHcaCap::default());
    let mut bytes = hex::decode(digits.as_str().unwrap()).unwrap();
    bytes.resize(CmdHcaCap::SIZE, 0);
    page.as_mut_bytes().copy_from_slice(&bytes);
    edit(&mut page);
    *digits = json!(hex::encode(page.as_bytes()));
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, document.to_string()).unwrap();
    let device = format!("emu:caps={}", file.path().display());
    (file, device)
}

#[test]
fn deviations_are_listed_as_text_and_as_json() {
    let (_file, device) = snapshot(|page| _ = page.set_log_max_qp_sz(20).set_tls_tx(true));
    let text = devx(&format!("-d {device} emu deviations")).succeeds();
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert_eq!(rows[1..], ["lowered general.log_max_qp_sz 20 15", "not-modelled general.tls_tx 1 0"]);
    assert_eq!(
        devx(&format!("-d {device} emu deviations --json")).json()["deviations"][0],
        json!({"name": "general.log_max_qp_sz", "kind": "lowered", "recorded": 20, "advertised": 15})
    );
    let (_file, device) = snapshot(|_| {});
    assert!(
        devx(&format!("-d {device} emu deviations")).succeeds().contains("has all that the snapshot has")
    );
    devx("-d emu emu deviations").fails(2, "use -d emu:caps=FILE");
}

#[test]
fn commands_keep_to_the_snapshot() {
    let (_file, device) = snapshot(|page| _ = page.set_log_max_qp_sz(6).set_uc(false));
    let mut caps = command("caps general --json");
    caps.env("DEVX_DEVICE", &device);
    assert_eq!(run(caps, b"").json()["pages"]["general"]["log_max_qp_sz"], 6);
    devx(&format!("-d {device} bench write --size 8 --iters 100 --depth 32")).succeeds();
    let refused = devx(&format!("-d {device} bench write --size 8 --iters 100 --depth 128"));
    assert!(refused.status != 0 && refused.stderr.contains("log_max_qp_sz"), "{refused:#?}");
}

#[test]
fn a_snapshot_is_read_before_an_adapter_is_served_and_is_never_overwritten() {
    let ((file, device), folder) = (snapshot(|_| {}), tempfile::tempdir().unwrap());
    let serve = format!("emu serve --socket {}", folder.path().join("socket").display());
    Server::start(&format!("-d {device} {serve}")).note_after("waits for a virtual machine");
    for command in [&serve, "guest -- true", "caps"] {
        devx(&format!("-d emu:caps=/nonexistent {command}")).fails(2, "No such file");
    }
    let (path, before) = (file.path().display(), fs::read(&file).unwrap());
    devx(&format!("-d {device},capture={path} caps")).fails(2, "caps=");
    devx(&format!("-d {device} caps --save {path}")).fails(2, "caps=");
    assert_eq!(fs::read(&file).unwrap(), before);
}

#[test]
fn a_command_says_that_the_adapter_is_not_all_of_its_snapshot() {
    let mut snapshot = crate::snapshot_with("emu", &[]);
    snapshot["pages"].as_object_mut().unwrap().remove("device_mem");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, snapshot.to_string()).unwrap();
    devx(&format!("-d emu:caps={} memic run inc", file.path().display()))
        .fails(3, "whose features are left out: device_mem\n")
        .fails(3, "`devx emu deviations` lists");
    assert_eq!(devx("-d emu caps").stderr, "");
}
