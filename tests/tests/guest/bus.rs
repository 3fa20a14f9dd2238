//! What a lone WRITE and a small RPC move over the bus: ours beside perftest's and UCX's, all with default settings.
//!
//! Each program plays ping-pong, and the counts are those of one message, at both of its ends.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use mlx5dv::devx_emulator::BusCounts;
use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, Region, Request};

/// Two runs differ only in their round trips. The difference is a multiple of 128, so it has whole periods of our CQEs.
const ROUND_TRIPS: [usize; 2] = [10, 266];
const PATIENCE: Duration = Duration::from_secs(120);
const WRITE_BYTES: usize = 8;
const RPC_BYTES: usize = 32;

/// In the order of [`BusCounts::NAMES`].
type Counts = [f64; BusCounts::NAMES.len()];

/// `run` makes that many round trips, and returns how many messages that took.
fn measure(device: &Device, name: &str, run: impl Fn(usize) -> usize) -> Counts {
    let read = || device.bus_counts(None).unwrap().unwrap();
    let [(few, at_few), (many, at_many)] = ROUND_TRIPS.map(|trips| {
        let before = read();
        (run(trips), read().since(before))
    });
    let counts = at_many.since(at_few).to_array().map(|count| count as f64 / (many - few) as f64);
    println!("{name:24} {counts:7.2?}");
    let [doorbells, ..] = counts;
    assert_eq!(doorbells.round(), 1.0, "{name} has not sent the messages that were expected");
    counts
}

fn start(line: &str) -> Child {
    let line = format!("exec timeout {} {line}", PATIENCE.as_secs());
    Command::new("sh").args(["-c", &line]).stdout(Stdio::null()).spawn().unwrap()
}

/// Runs a server, and once it listens, its client.
fn run_both_ends(line: &str) {
    let mut server = start(line);
    while crate::run("ss --no-header --listening --tcp").is_empty() && server.try_wait().unwrap().is_none() {}
    let statuses = [start(&format!("{line} 127.0.0.1")), server].map(|mut end| end.wait().unwrap());
    assert!(statuses.iter().all(|status| status.success()), "{line}: {statuses:?}");
}

fn perftest(device: &Device, program: &str, size: usize) -> Counts {
    measure(device, program, |trips| {
        run_both_ends(&format!("{program} -d {} --CPU-freq -s {size} -n {trips}", device.name()));
        2 * trips
    })
}

/// In loopback, an endpoint's message is its own answer.
fn ucx(device: &Device, test: &str, size: usize) -> Counts {
    measure(device, &format!("ucx_perftest {test}"), |trips| {
        let name = device.name();
        crate::run(&format!("ucx_perftest -l -x rc_mlx5 -d {name}:1 -t {test} -s {size} -w 0 -n {trips}"));
        trips
    })
}

fn devx_bench(device: &Device, op: &str, size: usize) -> Counts {
    let run =
        |trips| crate::run(&format!("devx --json bench {op} --ping-pong --size {size} --iters {trips}"));
    // Its warm-up is as long again.
    let counts = measure(device, "devx bench", |trips| {
        run(trips);
        4 * trips
    });
    let report: serde_json::Value = serde_json::from_str(&run(ROUND_TRIPS[1])).unwrap();
    assert_eq!(BusCounts::NAMES.map(|name| report["results"][0]["bus"][name].as_f64().unwrap()), counts);
    counts
}

struct Pair {
    ends: [RcQp; 2],
    cq: CompletionQueue,
    pool: Pool,
    pd: Pd,
}

impl Pair {
    fn new(device: &Device) -> Self {
        let pd = Pd::new(device).unwrap();
        let pool = Pool::new(&pd, 1024, RPC_BYTES).unwrap();
        let mut cq = CompletionQueue::new(device, 1024).unwrap();
        let [mut client, mut server] = [(); 2].map(|()| RcQp::new(&pd, &mut cq).unwrap());
        client.connect(&server.endpoint()).unwrap();
        server.connect(&client.endpoint()).unwrap();
        Self { ends: [client, server], cq, pool, pd }
    }
}

fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "a message has not arrived");
    }
}

/// Like UCX's short messages, ours ask for no completion.
fn safe_writes(device: &Device, trips: usize) -> usize {
    let Pair { mut ends, mut cq, pool, pd } = Pair::new(device);
    let word = Region::new(&pd, WRITE_BYTES, Access::REMOTE_WRITE).unwrap();
    for (number, end) in (1_u64..).zip([0, 1].repeat(trips)) {
        let message = pool.take_copy(&number.to_ne_bytes()).unwrap();
        ends[end].post(Request::write(message, word.remote()).unsignalled()).unwrap();
        eventually(|| word.load(0).unwrap() == number);
        cq.poll(usize::MAX, drop).unwrap();
    }
    2 * trips
}

fn safe_calls(device: &Device, trips: usize) -> usize {
    let Pair { mut ends, mut cq, pool, .. } = Pair::new(device);
    for end in [0, 1].repeat(trips) {
        let (message, mut arrived) = (crate::random(RPC_BYTES), None);
        ends[1 - end].post_receive(0, pool.take().unwrap()).unwrap();
        ends[end].post(Request::send(pool.take_copy(&message).unwrap()).unsignalled()).unwrap();
        eventually(|| {
            cq.poll(usize::MAX, |completion| {
                if completion.received_len().is_some() {
                    arrived = completion.into_buffer();
                }
            })
            .unwrap();
            arrived.is_some()
        });
        assert_eq!(arrived.as_deref(), Some(&message[..]));
    }
    2 * trips
}

#[track_caller]
fn assert_no_more(ours: [Counts; 2], [perftest, ucx]: [Counts; 2]) {
    for (index, name) in BusCounts::NAMES.into_iter().enumerate() {
        let (ours, best) = (ours.map(|counts| counts[index]), perftest[index].min(ucx[index]));
        assert!(ours.iter().all(|&count| count <= best), "{name}: ours are {ours:?}, and the best is {best}");
    }
}

pub fn a_lone_write_moves_no_more_than_the_best_peers(device: &Device) {
    let peers = [perftest(device, "ib_write_lat", WRITE_BYTES), ucx(device, "put_lat", WRITE_BYTES)];
    let safe = measure(device, "the safe layer", |trips| safe_writes(device, trips));
    assert_no_more([devx_bench(device, "write", WRITE_BYTES), safe], peers);
}

pub fn a_small_rpc_moves_no_more_than_the_best_peers(device: &Device) {
    let peers = [perftest(device, "ib_send_lat", RPC_BYTES), ucx(device, "am_lat", RPC_BYTES)];
    let safe = measure(device, "the safe layer", |trips| safe_calls(device, trips));
    assert_no_more([devx_bench(device, "send", RPC_BYTES), safe], peers);
}
