//! `devx caps fleet`.

use std::fs;

use devx_cmds::caps::Mode::Current;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Run, command, run, snapshot_with};

/// Three adapters that agree, one of them another function; one without paging; and one with older firmware.
fn fleet() -> TempDir {
    let (folder, usual) = (tempfile::tempdir().unwrap(), snapshot_with("emu", &[]));
    let mut older = usual.clone();
    older["adapter"]["firmware_version"] = "28.9.1000".into();
    fs::create_dir_all(folder.path().join("hosts/rack2")).unwrap();
    for (name, snapshot) in [
        ("a.json", &snapshot_with("emu", &[("general.pg", Current, 0)])),
        ("b.json", &usual),
        ("c.json", &snapshot_with("emu", &[("general.vhca_id", Current, 7)])),
        ("d.json", &older),
        ("rack2/e", &usual),
        (".hidden", &json!("not a snapshot")),
    ] {
        fs::write(folder.path().join("hosts").join(name), snapshot.to_string()).unwrap();
    }
    folder
}

fn in_folder(folder: &TempDir, arguments: &str) -> Run {
    let mut command = command(arguments);
    command.current_dir(folder.path());
    run(command, b"")
}

#[test]
fn the_odd_ones_are_shown_beside_the_largest_group() {
    let folder = fleet();
    let groups = in_folder(&folder, "caps fleet hosts --json").json()["groups"].take();
    let files = Value::from_iter(groups.as_array().unwrap().iter().map(|group| group["files"].clone()));
    assert_eq!(
        files,
        json!([["hosts/b.json", "hosts/c.json", "hosts/rack2/e"], ["hosts/a.json"], ["hosts/d.json"]])
    );
    assert_eq!(groups[1]["features"]["odp"], json!({"a": true, "b": false}));
    assert_eq!(groups[1]["differences"][0], json!({"page": "general", "field": "pg", "a": 1, "b": 0}));
    assert_eq!(
        [&groups[2]["firmware_version"], &groups[2]["differences"]],
        [&json!("28.9.1000"), &json!([])]
    );

    let text = in_folder(&folder, "caps fleet hosts --check").fails(1, "of 3 kinds").stdout;
    assert!(text.starts_with("5 adapters in 3 groups") && text.contains("general.pg"), "{text}");
    let text = in_folder(&folder, "caps fleet hosts/b.json hosts/c.json --check").succeeds();
    assert!(text.starts_with("2 adapters, with no differences"), "{text}");
}

#[test]
fn requirements_are_checked_on_every_adapter() {
    let folder = fleet();
    in_folder(&folder, "caps fleet hosts --require dc").succeeds();
    let run = in_folder(
        &folder,
        "caps --require odp fleet hosts --require firmware>=xx.39 --require vhca_id==0 --json",
    )
    .fails(1, "odp does not hold on 1 of 5 adapters");
    let fails = |index: usize| run.document()["requirements"][index]["fails"].take();
    assert_eq!(fails(0), json!([{"file": "hosts/a.json", "value": false}]));
    assert_eq!(fails(1), json!([{"file": "hosts/d.json", "value": "28.9.1000"}]));
    assert_eq!(fails(2), json!([{"file": "hosts/c.json", "value": 7}]));
}

#[test]
fn a_bad_file_fails_the_run_and_hides_no_other() {
    let folder = fleet();
    fs::write(folder.path().join("hosts/down.json"), "").unwrap();
    let run = in_folder(&folder, "caps fleet hosts --require dc").fails(2, "hosts/down.json: it is empty");
    assert!(run.stdout.starts_with("5 adapters in 3 groups"));
    fs::create_dir(folder.path().join("none")).unwrap();
    in_folder(&folder, "caps fleet none --require dc").fails(2, "no file in this folder");
    in_folder(&folder, "caps --from hosts").fails(2, "devx caps fleet");
}

#[test]
fn another_board_is_another_group() {
    let (folder, mut other) = (fleet(), snapshot_with("emu", &[]));
    other["adapter"]["board_id"] = "MT_1".into();
    fs::write(folder.path().join("other.json"), other.to_string()).unwrap();
    let run = in_folder(&folder, "caps fleet hosts/b.json other.json --check").fails(1, "of 2 kinds");
    assert!(run.stdout.contains("board MT_1"));
}

#[test]
fn values_that_no_file_has_do_not_count_as_agreeing() {
    let (folder, mut partial) = (tempfile::tempdir().unwrap(), snapshot_with("emu", &[]));
    let pages = partial["pages"].as_object_mut().unwrap();
    pages.remove("atomic");
    pages.values_mut().for_each(|page| page["maximum"] = Value::Null);
    fs::write(folder.path().join("a.json"), partial.to_string()).unwrap();
    for arguments in ["fleet a.json a.json --max", "diff a.json a.json --max", "diff a.json a.json atomic"] {
        in_folder(&folder, &format!("caps {arguments} --check")).fails(2, "not recorded");
    }
    in_folder(&folder, "caps diff a.json a.json general tls --check").succeeds();
    in_folder(&folder, "caps diff a.json emu atomic --check").fails(1, "differ");
}
