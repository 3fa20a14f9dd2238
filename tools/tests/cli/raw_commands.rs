//! `devx cmd` on a device, and `--trace`.

use serde_json::json;

use crate::{devx, devx_reading, sample};

#[test]
fn a_reply_is_decoded_by_the_page_that_was_asked_for() {
    let fields = &devx("-d emu cmd QUERY_HCA_CAP op_mod=0x1f --json").json()["commands"][0]["fields"];
    assert_eq!(fields["capability.max_memic_size"], 128 << 10);
}

#[test]
fn a_script_uses_what_it_makes_and_leaves_nothing() {
    let run = devx_reading("-d emu cmd -f - --json --trace", sample("queue.devx"));
    let count =
        |start: &str| run.stderr.lines().filter(|it| it.contains(start) && it.contains(": OK")).count();
    assert_eq!([count(": CREATE_CQ"), count(": DESTROY_CQ"), count(": DESTROY_UMEM")], [1, 1, 2]);
    let document = run.json();
    let query = document["commands"].as_array().unwrap().last().unwrap();
    assert_eq!(query["fields"]["cq_context.log_cq_size"], 6);
}

#[test]
fn a_refusal_names_its_layer_and_stops_the_script() {
    let run = devx_reading("-d emu cmd -f - --json", "NOP\nCREATE_TIS transport_domain=999\nNOP");
    let document = run.fails(3, "line 2: the firmware refused CREATE_TIS").document();
    let [_, failed] = &document["commands"].as_array().unwrap()[..] else { panic!("{document}") };
    assert_eq!((&failed["error"]["layer"], &failed["error"]["status"]), (&json!("firmware"), &json!(5)));
    devx("-d emu cmd ACCESS_REG").fails(3, "the kernel does not pass the command");
}

#[test]
fn a_trace_has_commands_replies_wqes_and_cqes_one_to_a_line() {
    let run = devx("-d emu bench write --iters 1 --trace --json");
    for expected in [
        "> INIT2RTR_QP qpn=0x",
        "< CREATE_QP status=OK qpn=0x",
        "create_qp_out { qpn: 0x",
        "wqe_ctrl_seg",
        "cqe64",
    ] {
        assert!(run.stderr.contains(expected), "{expected}\n{}", run.stderr);
    }
    assert!(run.stderr.lines().all(|line| line.starts_with("devx") && !line.contains(['\x1b', '\\'])));
    assert_eq!(run.json()["results"][0]["completed"], 1);
}

#[test]
fn a_trace_has_the_operands_of_the_requests_that_verbs_lacks() {
    for (check, expected) in [
        ("DUMP", "wqe_data_seg { byte_count: "),
        ("RC_atomics_of_16", "operands=["),
        ("memcpy", "to=wqe_data_seg { byte_count: "),
        ("WAIT", "wqe_wait_seg { "),
        ("TSO", "mss: "),
        ("UMR_list", "entry=klm { byte_count: 7, "),
        ("UMR_list_by_pointer", "entry=klm { byte_count: 7, "),
        ("UMR_interleaved", "repeat_count: "),
    ] {
        let run = devx(&format!("selftest -d emu --timeout 60000 --wire --trace {check}"));
        let mut lines = run.stderr.lines().filter(|line| line.starts_with("devx_emulator::wqe"));
        assert!(lines.any(|line| line.contains(expected)), "{check}: {expected}");
    }
}

#[test]
fn advice_on_a_command_that_the_kernel_keeps_names_a_way_that_exists() {
    for (command, advice) in [
        ("ACCESS_REG", "ACCESS_REGISTER_USER"),
        ("DESTROY_CQ", "drop the object"),
        ("DEALLOC_PD", "drop the object"),
        ("ALLOC_UAR", "`raw::Uar`"),
        ("ALLOC_MEMIC", "`memic::DeviceMemory`"),
        ("DESTROY_LAG", "no call"),
        ("INIT_HCA", "no call"),
    ] {
        devx(&format!("-d emu cmd {command}")).fails(3, advice);
    }
    // What the advice names must stay where it is.
    use mlx5dv::{Device, memic::DeviceMemory, raw::Uar, raw::Umem};
    let _ = (Device::eqn, Device::gids, DeviceMemory::new, Uar::new, Umem::new);
    devx("cmd --dry-run ACCESS_REGISTER_USER").succeeds();
    devx("-d emu caps --require general.access_register_user==0").succeeds();
}
