//! `devx caps` on a device.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::{devx, devx_reading, in_shell, sample};

#[test]
fn pages_are_shown_by_name_or_found_by_field() {
    let pages = &devx("-d emu caps device_mem --json").json()["pages"];
    assert_eq!(pages.as_object().unwrap().len(), 1);
    assert_eq!(pages["device_mem"]["max_memic_size"], 128 << 10);
    assert_eq!(
        devx("-d emu caps --search LOG_MAX_QP_SZ --json").json()["pages"],
        json!({"general": {"log_max_qp_sz": 15}})
    );
    assert!(devx("-d emu caps atomic --max").succeeds().contains("current  maximum"));
    assert!(devx("-d emu:link-layer=ib caps roce --json").json()["absent"]["roce"].is_string());
    devx("-d emu caps devicemem").fails(2, "did you mean device_mem");
}

#[test]
fn capabilities_are_read_where_devx_is_refused() {
    devx("-d emu:devx=off caps --require general.log_max_qp>=17").fails(0, "cannot use DevX");
    devx("-d emu:devx=off bench write").fails(3, "cannot use DevX");
}

#[test]
fn a_snapshot_holds_all_that_its_device_said() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("saved.json").display().to_string();
    devx(&format!("-d emu:cx6dx caps --save {file}")).succeeds();
    for options in ["--json", "--json --max"] {
        let mut saved = devx(&format!("caps --from {file} {options}")).json();
        saved.as_object_mut().unwrap().remove("file");
        assert_eq!(saved, devx(&format!("-d emu:cx6dx caps {options}")).json());
    }
    devx(&format!("caps diff {file} emu:cx6dx --check")).succeeds();
    let differences = devx(&format!("caps diff {file} emu:cx7 --check --json")).fails(1, "differ").document();
    let operations = json!({"page": "device_mem", "field": "memic_operations", "a": 0, "b": 3});
    assert!(differences["differences"].as_array().unwrap().contains(&operations), "{differences}");
}

#[test]
fn a_snapshot_of_format_1_opens_for_ever() {
    let document = devx_reading("caps --from - --json", sample("snapshot-v1.json")).json();
    assert_eq!(
        (&document["part_id"], &document["pages"]["general"]["log_max_qp"]),
        (&json!(0x1021), &json!(17))
    );
}

#[test]
fn a_file_is_replaced_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("saved.json"), folder.path().join("latest.json"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    let save = |limit: &str, device: &str| {
        in_shell(&format!("trap '' XFSZ; ulimit -f {limit}; devx -d {device} caps --save {}", link.display()))
    };
    save("1", "emu").fails(2, "cannot write");
    save("unlimited", "emu:fault=lose:QUERY_HCA_CAP@7").fails(3, "QUERY_HCA_CAP");
    assert_eq!(
        (fs::read_to_string(&file).unwrap().as_str(), folder.path().read_dir().unwrap().count()),
        ("old", 2)
    );

    save("unlimited", "emu").succeeds();
    assert!(link.is_symlink() && fs::read_to_string(&file).unwrap().contains("devx-caps"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
}
