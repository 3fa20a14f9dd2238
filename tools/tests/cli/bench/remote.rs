//! `devx bench` between two processes.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::{CompletionQueue, Device, Pd, RcQp};
use serde_json::json;

use super::Site;
use crate::devx;
use crate::server::Server;

#[test]
fn every_operation_of_every_transport_is_verified_on_both_ends() {
    let reliable = [
        "write -s 0,5000",
        "write -s 100 --inline",
        "read -s 1,5000",
        "send -s 0,5000",
        "atomic",
        "atomic --memic",
    ];
    let reliable = ["rc", "dc"].into_iter().flat_map(|transport| reliable.map(|op| (transport, op)));
    for (transport, op) in reliable.chain([("ud", "send -s 0,1024"), ("ud", "send -s 60 --inline")]) {
        let arguments = format!("{op} --transport {transport} --iters 150 --depth 16 --verify");
        for run in Site::new("", op.split(' ').next().unwrap()).run("", &arguments) {
            let document = run.json();
            let results = document["results"].as_array().unwrap();
            assert_eq!((&document["transport"], results.len()), (&json!(transport), op.split(',').count()));
            for result in results {
                assert_eq!(
                    (&result["completed"], &result["verified"]),
                    (&json!(150), &json!(true)),
                    "{arguments}"
                );
            }
        }
    }
}

#[test]
fn credits_keep_a_flood_of_datagrams_from_being_dropped() {
    for run in Site::new("", "send --verify").run("", "send --transport ud --iters 20000 --depth 64") {
        let result = &run.json()["results"][0];
        assert_eq!((&result["completed"], &result["verified"]), (&json!(20000), &json!(true)));
    }
}

#[test]
fn a_bad_link_changes_nothing() {
    for (op, transport) in [("write", "rc"), ("atomic", "dc")] {
        let mishaps = "loss=1%,reorder=2%,duplicate=2%";
        let runs = Site::new(mishaps, op)
            .run(mishaps, &format!("{op} --transport {transport} --iters 100 --verify"));
        runs.into_iter().for_each(|run| assert_eq!(run.json()["results"][0]["verified"], true));
    }
}

#[test]
fn either_end_s_check_fails_both() {
    // The first payloads that each adapter takes are control messages.
    let fault = "fault=corrupt:data@50";
    for (op, at_server, at_client, place) in [
        ("write", fault, "", "at the server"),
        ("send", fault, "", "at the server"),
        ("read", "", fault, "at the client"),
    ] {
        let runs = Site::new(at_server, op).run(at_client, &format!("{op} --iters 100 --verify"));
        assert!(runs.iter().any(|run| run.stderr.contains(place)), "{runs:#?}");
        runs.into_iter().for_each(|run| {
            assert_eq!(run.fails(1, "of message").document()["results"][0]["verified"], false)
        });
    }
}

#[test]
fn those_who_cannot_be_served_do_not_stop_the_server() {
    let site = Site::new("", "read --transport rc");
    let _silent = TcpStream::connect(&site.address).unwrap();
    TcpStream::connect(&site.address).unwrap().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    devx(&format!("-d emu bench read --connect {}", site.address)).fails(3, "emulators are not joined");
    devx(&site.client("", "write")).fails(3, "it serves read over rc, not write over rc");
    devx(&site.client("", "read --transport dc")).fails(3, "not read over dc");
    let [client, server] = site.run("", "read --iters 10");
    assert_eq!(client.json()["results"][0]["completed"], 10);
    assert_eq!(server.fails(0, "was not served").json()["results"][0]["completed"], 10);
}

#[test]
fn the_death_of_either_end_is_reported_by_the_other() {
    let site = Site::new("", "send");
    drop(Server::start(&site.client("", "send --iters 1000G")).under_way());
    site.server.finish().fails(3, "has died");

    let site = Site::new("", "write");
    let client = Server::start(&site.client("", "write --iters 1000G")).under_way();
    drop(site.server);
    client.finish().fails(3, "has died");
}

#[test]
fn ctrl_c_ends_a_client_with_its_results_and_a_waiting_server_with_none() {
    let site = Site::new("", "send");
    let client =
        Server::start(&site.client("", "send --iters 1000G --verify")).under_way().interrupt().json();
    assert_eq!(client["results"][0]["verified"], true);
    assert_eq!(site.server.finish().json()["results"][0]["completed"], client["results"][0]["completed"]);
    assert_eq!(Site::new("", "send").server.interrupt().json()["results"], json!([]));
}

#[test]
fn an_address_that_cannot_be_used_is_named() {
    let taken = Site::new("", "send");
    devx(&format!("-d emu bench send --listen {}", taken.address)).fails(3, "in use");
    devx(&format!("-d emu bench send --carrier rdmacm --connect {}", taken.address))
        .fails(3, "connect over TCP");
}

#[test]
fn an_interrupted_server_reports_the_run_under_way() {
    for op in ["send", "send --transport ud", "write", "read", "atomic"] {
        let site = Site::new("", op);
        let client = Server::start(&site.client("", &format!("{op} --iters 1000G --verify"))).under_way();
        let server = site.server.interrupt().json();
        let client = client.finish().fails(3, "the server was interrupted").document();
        let result = &server["results"][0];
        assert!(server["interrupted"] == true && result["verified"] == true, "{op}: {server}");
        assert_eq!(result["completed"].as_u64().unwrap(), client["results"][0]["completed"], "{op}");
    }
}

#[test]
fn a_client_sees_no_further_size_after_its_server_is_interrupted() {
    let site = Site::new("", "read");
    let client = Server::start(&site.client("", "read --size 8,16 --iters 1000G")).under_way();
    assert_eq!(site.server.interrupt().json()["results"].as_array().unwrap().len(), 1);
    assert_eq!(client.finish().document()["results"].as_array().unwrap().len(), 1);
}

#[test]
fn wrong_data_is_reported_however_the_run_ends() {
    let start = |at_server: &str, at_client: &str, op: &str| {
        let site = Site::new(at_server, op);
        (Server::start(&site.client(at_client, &format!("{op} --iters 1000G --verify"))).under_way(), site)
    };
    let fault = "fault=corrupt:data@50";
    for (op, at_server, at_client) in [("send", fault, ""), ("write", fault, ""), ("read", "", fault)] {
        let (client, site) = start(at_server, at_client, op);
        let server = site.server.interrupt().fails(1, "of message");
        assert_eq!(server.document()["results"][0]["verified"], false);
        client.finish().fails(1, "of message");
    }
    let (client, site) = start(fault, "", "send");
    drop(client);
    site.server.finish().fails(1, "of message").fails(1, "has died");

    let (client, site) = start("", fault, "read");
    drop(site.server);
    client.finish().fails(1, "of message").fails(1, "has died");
}

/// The greeting and the refusal are those of release 0427473.
#[test]
fn the_ends_of_different_releases_say_that_they_cannot_work_together() {
    let device = Device::open("emu").unwrap();
    let mut cq = CompletionQueue::new(&device, 512).unwrap();
    let mut qp = RcQp::new(&Pd::new(&device).unwrap(), &mut cq).unwrap();
    let (site, greeting) =
        (Site::new("", "write"), Parameters::default().private_data(b"devx bench 1\0\0\0\0\0\0\0\0"));
    let error =
        Connection::connect(Carrier::Tcp, site.address.parse().unwrap(), &mut qp, &greeting).unwrap_err();
    let reason = String::from_utf8_lossy(error.rejection().unwrap());
    assert!(
        reason.contains("versions 1 and 3") && reason.contains("use one release at both ends"),
        "{reason}"
    );
    let [_, server] = site.run("", "write --iters 10");
    server.fails(0, "versions 1 and 3");

    let mut listener = Listener::bind(Carrier::Tcp, ([127, 0, 0, 1], 0).into()).unwrap();
    let client = Server::start(&format!("-d emu bench write --connect {}", listener.local_addr()));
    let caller = listener.wait(Duration::from_secs(60)).unwrap().unwrap();
    assert!(!caller.private_data().starts_with(b"devx bench 1"), "that release would serve it");
    caller.reject(b"the server is `devx bench`, and the client is not, or is of another version").unwrap();
    client.finish().fails(3, "is of another version");
}

#[test]
fn ctrl_c_at_either_end_stops_all_threads_in_both_directions() {
    for (mode, is_at_server) in [("-b", false), ("-b", true), ("--ping-pong", false), ("--ping-pong", true)] {
        let site = Site::new("", "send");
        let client =
            Server::start(&site.client("", &format!("send {mode} --threads 2 -D 3600 --verify"))).under_way();
        let (client, server) = match is_at_server {
            true => (site.server.interrupt(), client.finish().fails(3, "the server was interrupted")),
            false => (client.interrupt().fails(0, "the results so far"), site.server.finish()),
        };
        let [client, server] = [client, server].map(|run| run.document()["results"][0].clone());
        assert!(
            client["verified"] == true && client["completed"] == server["completed"],
            "{client} {server}"
        );
    }
}

#[test]
fn what_only_the_server_lacks_is_refused_with_its_reason() {
    let site = Site::new("without=wide-atomics", "atomic");
    devx(&site.client("", "atomic -A masked-cas -s 32"))
        .fails(3, "says: emu offers no masked-cas of 32 bytes");
    let [client, server] = site.run("fault=fail:CREATE_QP@3:NO_RES", "atomic --qps 2");
    client.fails(3, "NO_RES");
    server.fails(3, "the client at").fails(3, "NO_RES");
}

#[test]
fn a_server_says_which_of_its_options_have_no_effect() {
    let [_, server] = Site::new("", "write --qps 3").run("", "write --iters 10");
    assert_eq!(server.fails(0, "the client chooses").json()["qps"], 1);
}

#[test]
fn an_end_that_fails_first_still_hears_of_the_other_s_wrong_data() {
    // To the server a lost message is a wrong one, and the client runs out of credits.
    for run in Site::new("", "write").run("loss=0.1%,seed=4", "write -c uc --iters 2000 --verify") {
        run.fails(1, "wrong data");
    }
}

#[test]
fn a_size_that_the_server_cannot_run_is_refused_before_the_first() {
    let site = Site::new("without=wide-atomics", "atomic");
    let refused =
        devx(&site.client("", "atomic -A masked-fadd --sweep")).fails(3, "no masked-fadd of 16 bytes");
    assert_eq!(refused.stdout, "");
    site.run("", "atomic -A masked-fadd --size 4,8 --iters 9 --verify")
        .into_iter()
        .for_each(|run| _ = run.json());
}
