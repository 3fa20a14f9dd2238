//! `devx memic run` and `dump` with `--connect`.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::{Access, CompletionQueue, Device, Inline, Pd, RcQp, RemoteRegion, Request};
use serde_json::json;

use crate::server::Server;
use crate::shared_memic::Served;
use crate::{Run, devx};

const PATIENCE: Duration = Duration::from_secs(60);

struct Site {
    served: Served,
    address: String,
}

impl Site {
    fn new(options: &str, size: usize) -> Self {
        let mut served = Served::start(options, &format!("--size {size} --listen 127.0.0.1:0"));
        Self { address: served.server.address(), served }
    }

    fn device(&self) -> String {
        format!("emu:link={}/link", self.served.folder.path().display())
    }

    fn connect(&self, arguments: &str) -> Run {
        devx(&format!("-d {} memic {arguments} --connect {} --json", self.device(), self.address))
    }
}

#[test]
fn peers_and_the_host_see_the_same_values_at_any_offset() {
    for options in ["memic-endian=big,", "memic-endian=little,"] {
        let site = Site::new(options, 10_000);
        let values = |run: Run| run.json()["values"].take();
        let steps = "run --offset 9992 fadd=300 cas=300:7 cas=300:8 read write=255 fadd=3";
        assert_eq!(values(site.connect(steps)), json!([0, 300, 7, 7, 255]));
        assert_eq!(values(site.served.attach("run --offset 9992 read fadd=1")), json!([258, 258]));
        assert_eq!(values(site.served.attach("run --offset 8 --width 1 tas write=0 tas")), json!([0, 0]));
        assert_eq!(values(site.connect("run --offset 8 --width 1 read")), json!([1]));
        let [remote, local] = [site.connect("dump"), site.served.attach("dump")].map(Run::json);
        assert_eq!((&remote["values"][1249], &remote["size"]), (&json!(259), &json!(10_000)));
        assert_eq!(remote, local);
        assert_eq!(site.served.server.interrupt().json()["peers"], 3);
    }
}

#[test]
fn a_lock_is_stressed_beside_rdma_counters() {
    let site = Site::new("", 64);
    site.connect("run fadd=256").succeeds();
    assert_eq!(site.served.attach("stress --op tas --offset 32 --ops 100").json()["observed"], 400);
    assert_eq!(site.connect("dump").json()["values"], json!([256, 0, 0, 0, 400, 0, 0, 0]));
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_sent() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for (arguments, cause) in [
        ("run fadd=1 inc", "inc cannot go with --connect"),
        ("run --width 1 tas", "tas cannot go with --connect"),
        ("run --width 2 fadd=1", "work on 8 bytes"),
        ("run --width 1 write=256", "holds up to 255"),
        ("run --offset 12 fadd=1", "not aligned"),
        ("run --attach socket read", "cannot be used with"),
        ("dump --length 17M", "the limits are"),
    ] {
        devx(&format!("-d emu memic {arguments} --connect {}", listener.local_addr().unwrap()))
            .fails(2, cause);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());

    let site = Site::new("", 60);
    site.connect("run --offset 56 write=1 fadd=1").fails(2, "which has 60 bytes");
    site.connect("dump --offset 56 --length 8").fails(2, "which has 60 bytes");
    assert_eq!(site.connect("dump --offset 56").json()["bytes"], "00000000");
}

#[test]
fn the_wrong_server_is_named() {
    let site = Site::new("", 64);
    devx(&format!("-d emu memic dump --connect {}", site.address))
        .fails(3, "the two emulators are not joined");

    let mut bench = Server::start("-d emu bench atomic --listen 127.0.0.1:0");
    devx(&format!("-d emu memic run fadd=1 --connect {}", bench.address())).fails(3, "is `devx bench`");

    let mut listener = Listener::bind(Carrier::Tcp, ([127, 0, 0, 1], 0).into()).unwrap();
    let line = format!("-d emu memic dump --connect {}", listener.local_addr());
    thread::scope(|scope| {
        scope.spawn(|| listener.wait(PATIENCE).unwrap().unwrap().reject(b"\x1b[2Jno\nerror: x").unwrap());
        let said = devx(&line).fails(3, "as a `devx memic serve --listen` of this release").stderr;
        assert!(!said.contains('\x1b') && said.lines().count() == 1, "{said}");
    });
}

#[test]
fn a_peer_of_another_release_is_told_and_a_reader_cannot_write() {
    let site = Site::new("", 64);
    let device = Device::open(&site.device()).unwrap();
    let mut cq = CompletionQueue::new(&device, 512).unwrap();
    let mut qp = RcQp::new(&Pd::new(&device).unwrap(), &mut cq).unwrap();
    let mut connect = |greeting: &[u8]| {
        let request = [greeting, &[0; 8], &[Access::REMOTE_READ.bits() as u8]].concat();
        let parameters = Parameters::default().private_data(&request);
        Connection::connect(Carrier::Tcp, site.address.parse().unwrap(), &mut qp, &parameters)
    };
    assert!(connect(b"devx memic 2\n").unwrap_err().rejection().unwrap().ends_with(b"of another release"));
    let connection = connect(b"devx memic 1\n").unwrap();
    let region = RemoteRegion::from_bytes(connection.private_data()).unwrap();
    qp.post(Request::write(Inline(b"8 bytes!"), region)).unwrap();
    let error = mlx5dv::Error::from(cq.wait(PATIENCE).unwrap_err());
    assert!(error.completion().is_some(), "{error}");
    assert_eq!(site.served.server.interrupt().json()["value"], 0);
}

#[test]
fn a_served_counter_may_wrap_under_a_verified_bench() {
    let site = Site::new("", 64);
    site.connect(&format!("run write={}", u64::MAX - 5)).succeeds();
    let bench =
        format!("-d {} bench atomic --qps 2 --iters 10 --verify --connect {}", site.device(), site.address);
    devx(&bench).succeeds();
    assert_eq!(site.connect("run read").json()["values"], json!([3 * 2 * 10 - 6]));
    devx(&format!("{bench} --atomic cas")).fails(3, "takes only fadd");
}
