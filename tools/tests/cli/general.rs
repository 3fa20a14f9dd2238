//! What holds for every command, and `devx layout`.

use serde_json::json;

use crate::{command, devx};

#[test]
fn layouts_have_their_direct_members_in_bits() {
    let document = devx("layout mlx5_ifc_alloc_pd_out_bits --json").json();
    let layout = &document["layouts"][0];
    assert_eq!((&layout["name"], &layout["bits"]), (&json!("alloc_pd_out"), &json!(128)));
    assert_eq!(layout["fields"][2], json!({"name": "pd", "offset": 0x48, "bits": 24}));
    assert!(devx("--json layout").json()["layouts"].as_array().unwrap().len() >= 694);
    assert!(devx("layout --flat create_qp_in").succeeds().contains("qpc.primary_address_path.rlid"));
    devx("layout qpx").fails(2, "did you mean qpc");
}

#[test]
fn bad_usage_exits_2() {
    devx("").fails(2, "Usage");
    devx("cpas").fails(2, "caps");
    devx("layout --nope").fails(2, "--nope");
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command("layout --json").stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.as_slice()), (Some(0), &[][..]));
}

#[test]
fn a_full_disk_is_an_error() {
    let output = command("layout qpc").stdout(std::fs::File::create("/dev/full").unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn colour_is_for_terminals_only() {
    assert!(!devx("layout qpc").succeeds().contains('\x1b'));
    let coloured = |no_color: &str| {
        let output =
            command("layout qpc").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert_eq!([coloured(""), coloured("1")], [true, false]);
}

#[test]
fn every_command_has_a_manual_page_and_an_example() {
    let folder = tempfile::tempdir().unwrap();
    devx(&format!("man {}", folder.path().display())).succeeds();
    let pages: Vec<_> = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(pages.len() > 5);
    for page in pages {
        let words = page.file_stem().unwrap().to_str().unwrap().trim_start_matches("devx").replace('-', " ");
        assert!(
            devx(&format!("{words} --help")).succeeds().contains("Example"),
            "devx{words} has no example"
        );
    }
    assert!(devx("completions bash").succeeds().contains("--require"));
}
