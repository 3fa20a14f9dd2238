//! `devx memic serve`, and those who attach or connect to it.

use serde_json::json;
use tempfile::TempDir;

use crate::server::Server;
use crate::{Run, devx};

/// A `devx memic serve`, in a folder of its own.
pub(crate) struct Served {
    pub(crate) server: Server,
    pub(crate) folder: TempDir,
}

impl Served {
    /// `options` are the emulator's, with a comma after each.
    pub(crate) fn start(options: &str, arguments: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().display();
        let server = format!("-d emu:{options}link={path}/link memic serve {path}/socket {arguments} --json");
        Self { server: Server::start(&server), folder }
    }

    pub(crate) fn ready(mut self) -> Self {
        self.server.note_after("serving");
        self
    }

    /// The line that runs a command of `devx memic` attached to it.
    pub(crate) fn attaching(&self, arguments: &str) -> String {
        format!("memic {arguments} --attach {}/socket --json", self.folder.path().display())
    }

    pub(crate) fn attach(&self, arguments: &str) -> Run {
        devx(&self.attaching(arguments))
    }
}

#[test]
fn four_processes_share_a_counter_and_a_death_disturbs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket").display().to_string();
    let mut server = Server::start(&format!("-d emu memic serve {socket} --json"));
    server.note_after("serving 64 bytes");
    let run = |steps: &str| devx(&format!("memic run --attach {socket} {steps} --json"));
    let stress =
        |ops: &str| Server::start(&format!("memic stress --attach {socket} --threads 2 --ops {ops} --json"));
    assert_eq!(run("--offset 8 inc=255 inc read").json()["values"], json!([256]));

    drop(stress("1000G").under_way());
    let left = run("read").json()["values"][0].as_u64().unwrap();
    for client in [(); 4].map(|()| stress("100000")) {
        assert!(client.finish().json()["observed"].as_u64() >= Some(200_000));
    }
    assert_eq!(run("--offset 8 tas read").json()["values"], json!([256, 1]));
    run("--offset 64 read").fails(2, "has 64 bytes");
    run("--width 1 write=1").fails(2, "whole 4-byte words");
    let document = server.interrupt().json();
    assert_eq!((&document["value"], &document["clients"]), (&json!(left + 800_000), &json!(10)));
    run("read").fails(3, "start `devx memic serve`");
}

#[test]
fn peers_and_local_processes_mix_only_in_one_byte_order() {
    let folder = tempfile::tempdir().unwrap();
    let [socket, link] = ["socket", "link"].map(|name| folder.path().join(name).display().to_string());
    let serve = |options: &str, socket: &str| {
        Server::start(&format!(
            "-d emu:link={link},{options} memic serve {socket} --listen 127.0.0.1:0 --json"
        ))
    };
    // With the warm-up and the latency samples, 300 fetch-adds.
    let add = |address: &str, transport: &str| {
        let arguments = format!("--transport {transport} --iters 100 --verify --connect {address} --json");
        assert_eq!(
            devx(&format!("-d emu:link={link} bench atomic --memic {arguments}")).json()["results"][0]["verified"],
            true
        );
    };
    let mut server = serve("memic-endian=big", &socket);
    add(&server.address(), "rc");
    devx(&format!("memic run --attach {socket} inc"))
        .fails(3, "count big-endian and the second little-endian");
    assert_eq!(server.interrupt().fails(0, "only those of one byte").json()["value"], 300);

    let mut server = serve("memic-endian=little", &socket);
    let address = server.address();
    add(&address, "rc");
    assert_eq!(
        devx(&format!("memic run --attach {socket} inc=5 read --json")).json()["values"],
        json!([305])
    );
    add(&address, "dc");
    devx(&format!("-d emu:link={link} bench write --connect {address}")).fails(3, "it serves atomic");
    let document = server.interrupt().fails(0, "atomic against each other is not known").json();
    assert_eq!((&document["value"], &document["peers"]), (&json!(605), &json!(2)));
}

#[test]
fn an_invalid_operation_stops_those_before_it() {
    for (options, steps, status, cause) in [
        ("", "--width 1 inc write=1", 2, "whole 4-byte words"),
        ("", "write=5 fadd=1", 3, "as `devx memic serve --listen` does"),
        ("cx6dx,", "write=5 inc", 3, "no increment operation"),
    ] {
        let served = Served::start(options, "").ready();
        served.attach(&format!("run {steps}")).fails(status, cause);
        assert_eq!(served.server.interrupt().json()["value"], 0);
    }
}

#[test]
fn a_one_byte_flag_is_cleared_if_its_word_is_its_own() {
    let served = Served::start("", "").ready();
    let run = |steps: &str| served.attach(&format!("run --width 1 {steps}"));
    assert_eq!(run("tas tas write=0 tas").json()["values"], json!([0, 1, 0]));
    assert_eq!(run("write=0 read").json()["values"], json!([0]));
    run("--offset 3 inc=7").succeeds();
    run("tas write=0").fails(2, "a word of its own");
    assert_eq!(served.attach("dump --length 4").json()["bytes"], "00000007");
}

#[test]
fn an_attached_process_runs_rdma_atomics_where_the_orders_agree() {
    let served = Served::start("memic-endian=little,", "").ready();
    assert_eq!(served.attach("run inc=255 fadd=1 inc cas=257:3 read").json()["values"], json!([255, 257, 3]));
}

#[test]
fn a_dump_shows_numbers_in_the_order_that_they_have() {
    let served = Served::start("", "--size 28").ready();
    served.attach("run --offset 16 write=255 inc=3").succeeds();
    let document = served.attach("dump").json();
    assert_eq!((&document["values"], &document["byte_order"]), (&json!([0, 0, 258]), &json!("big")));
    assert_eq!(served.attach("dump --offset 22 --width 2").json()["values"], json!([258, 0, 0]));
    served.attach("dump --offset 32").fails(2, "which has 28 bytes");
    served.attach("dump --offset 4").fails(2, "not aligned");
    let text = devx(&served.attaching("dump").replace("--json", "")).succeeds();
    let rows =
        Vec::from_iter(text.lines().skip(2).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
    assert_eq!(rows, ["0 0000000000000000 0 2 times", "16 0000000000000102 258", "24 00000000"]);
}
