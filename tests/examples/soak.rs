//! Mixed traffic on two threads for SECONDS. It fails if anything is lost or wrong, or if memory grows.
//!
//! `cargo run --release --package devx-tests --example soak -- SECONDS`

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use devx_tests::{device_name, resident_kib};
use mlx5dv::memic::{Counter, DeviceMemory};
use mlx5dv::{
    Access, Completion, CompletionKind, CompletionQueue, DcInitiator, DcKey, DcTarget, Device, Pd, Pool,
    RcQp, Region, Request, Result, SharedQueue, UarKind, UdQp,
};

const THREADS: u64 = 2;
const LONGEST: usize = 5000;
/// After so many rounds a thread makes all its queues anew. Each counter of a ring has wrapped by then.
const ROUNDS_OF_A_LIFE: u64 = 70_000;
const REQUESTS_OF_A_ROUND: u64 = 6;
const SAMPLES: u32 = 10;
/// What the allocator may add after the first sample.
const SLACK_KIB: u64 = 2048;

struct Shared<'a> {
    pd: &'a Pd,
    /// The target of both threads' fetch-adds.
    tally: &'a Region,
    counter: Counter<'a, u64>,
    rounds: &'a AtomicU64,
    stop: &'a AtomicBool,
}

fn next(cq: &mut CompletionQueue) -> Result<Completion> {
    Ok(cq.wait(Duration::from_secs(60))?)
}

fn one_life(shared: &Shared<'_>) -> Result<()> {
    let (pd, key) = (shared.pd, DcKey(1));
    let mut cq = CompletionQueue::new(pd.device(), 4000)?;
    let (mut here, mut there) =
        (RcQp::builder(pd).doorbell(UarKind::BlueFlame).create(&mut cq)?, RcQp::new(pd, &mut cq)?);
    here.connect_loopback(&mut there)?;
    let (mut datagrams, mut receives) = (UdQp::new(pd, &mut cq)?, SharedQueue::new(pd, 15)?);
    let (mut initiator, target) =
        (DcInitiator::new(pd, &mut cq)?, DcTarget::new(pd, &mut cq, &receives, key)?);
    let (itself, dynamic) =
        (datagrams.peer(&datagrams.endpoint())?, initiator.peer(&target.endpoint(), key)?);
    let (pool, region) = (Pool::new(pd, 16, LONGEST)?, Region::new(pd, LONGEST, Access::REMOTE)?);
    let source: Vec<u8> = (0..2 * LONGEST).map(|at| (at % 251) as u8).collect();

    for round in (0..ROUNDS_OF_A_LIFE).take_while(|_| !shared.stop.load(Relaxed)) {
        let data = &source[round as usize % LONGEST..][..1 + round as usize * 37 % LONGEST];
        let short = &data[..data.len().min(datagrams.max_payload())];
        there.post_receive(round, pool.take()?)?;
        datagrams.post_receive(round, pool.take()?)?;
        receives.post(round, pool.take()?)?;
        here.batch(|batch| -> Result<()> {
            batch.push(Request::write(pool.take_copy(data)?, region.remote()).tag(round).unsignalled())?;
            batch.push(Request::read(pool.take_len(data.len())?, region.remote()).tag(round))?;
            batch.push(Request::send(pool.take_copy(data)?).tag(round))?;
            Ok(batch.push(Request::fetch_add(pool.take()?, shared.tally.remote(), 1).tag(round))?)
        })?;
        datagrams.post(&itself, Request::send(pool.take_copy(short)?).tag(round))?;
        initiator.post(&dynamic, Request::send(pool.take_copy(data)?).tag(round))?;
        shared.counter.add(1);

        let mut arrivals = 0;
        for _ in 0..REQUESTS_OF_A_ROUND + 3 {
            let done = next(&mut cq)?;
            assert_eq!(done.tag(), round);
            if matches!(done.kind(), CompletionKind::Receive | CompletionKind::Read) {
                assert_eq!(done.data(), if done.qpn() == datagrams.number() { short } else { data });
                arrivals += 1;
            }
        }
        assert_eq!((arrivals, pool.available()), (4, pool.count()));
        shared.rounds.fetch_add(1, Relaxed);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let time = Duration::from_secs(std::env::args().nth(1).ok_or("usage: soak SECONDS")?.parse()?);
    let device = Device::open(&device_name())?;
    let (pd, memory) = (Pd::new(&device)?, DeviceMemory::new(&device, size_of::<u64>())?);
    let (tally, window) = (Region::new(&pd, size_of::<u64>(), Access::REMOTE)?, memory.map_increment()?);
    let (rounds, stop) = (AtomicU64::new(0), AtomicBool::new(false));
    let shared = Shared { pd: &pd, tally: &tally, counter: window.at(0)?, rounds: &rounds, stop: &stop };

    let sizes = thread::scope(|scope| {
        let work = || (0..).take_while(|_| !stop.load(Relaxed)).try_for_each(|_: u64| one_life(&shared));
        let workers: Vec<_> = (0..THREADS).map(|_| scope.spawn(work)).collect();
        let sample = |index| {
            thread::sleep(time / SAMPLES);
            let (requests, size) = (rounds.load(Relaxed) * REQUESTS_OF_A_ROUND, resident_kib());
            println!("{:5} s {requests:12} requests {size:8} KiB", (time * index / SAMPLES).as_secs());
            size
        };
        let is_running = |_: &u32| !workers.iter().any(|worker| worker.is_finished());
        let sizes: Vec<u64> = (1..=SAMPLES).take_while(is_running).map(sample).collect();
        stop.store(true, Relaxed);
        let outcome = |worker: thread::ScopedJoinHandle<'_, _>| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        workers.into_iter().try_for_each(outcome).map(|()| sizes)
    })?;
    assert_eq!([tally.load(0)?, memory.load(0)?], [rounds.load(Relaxed); 2], "fetch-adds and increments");
    assert!(sizes.iter().all(|&size| size <= sizes[0] + SLACK_KIB), "memory grows");
    println!("nothing was lost");
    Ok(())
}
