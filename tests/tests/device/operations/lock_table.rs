//! The lock of the example `lock_table`, under contention and loss.

#[path = "../../../../mlx5dv/examples/lock_table/lock.rs"]
mod lock;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use lock::{Client, LOCK_BYTES, Mode};
use mlx5dv::memic::DeviceMemory;
use mlx5dv::{Access, CompletionQueue, ConnectOptions, Device, Pd, RcQp, Result};

use super::wide_atomics::{MEMORY, WIDE};
use crate::harness::{IN_PROCESS, Target};

tests![
    a_writer_is_alone: WIDE + MEMORY,
    a_writer_is_alone_under_loss: IN_PROCESS,
    a_broken_lock_is_caught: IN_PROCESS,
    readers_hold_it_together: WIDE + MEMORY,
];

const LOCKS: usize = 2;
const CLIENTS: usize = 4;
/// Where each count starts, so that all of them wrap during a test.
const START: u32 = u32::MAX - 2;
/// What a writer adds to the count of those who hold a lock. A reader adds 1.
const WRITER: usize = 1 << 16;

/// Runs `test` with the clients of a new table.
fn with_clients<R>(
    device: &Device,
    options: &ConnectOptions,
    test: impl FnOnce(&mut [Client; CLIENTS]) -> R,
) -> R {
    let (pd, mut cq) = (Pd::new(device).unwrap(), CompletionQueue::new(device, CLIENTS).unwrap());
    let table =
        DeviceMemory::new(device, LOCKS * LOCK_BYTES).unwrap().register(&pd, Access::REMOTE_ATOMIC).unwrap();
    let builder = RcQp::builder(&pd).send_depth(1).receive_depth(0);
    let mut servers = [(); CLIENTS].map(|()| builder.create(&mut cq).unwrap());
    let mut clients =
        servers.each_mut().map(|server| Client::connect(server, &pd, table.remote(), options).unwrap());
    for lock in 0..LOCKS {
        clients[0].add(lock, [counts(0, 0); 2]).unwrap();
    }
    test(&mut clients)
}

/// A word of a lock after this many readers and writers.
fn counts(readers: usize, writers: usize) -> u64 {
    let [readers, writers] = [readers, writers].map(|count| u64::from(START.wrapping_add(count as u32)));
    writers << 32 | readers
}

/// Has each client take and release locks at random, and says whether a writer ever held one with another client.
fn is_exclusion_broken(
    clients: &mut [Client; CLIENTS],
    rounds: usize,
    acquire: fn(&mut Client, usize, Mode) -> Result<()>,
) -> bool {
    let (holders, is_broken) = (<[AtomicUsize; LOCKS]>::default(), AtomicBool::new(false));
    let taken = <[[AtomicUsize; 2]; LOCKS]>::default();
    let work = |seed: u64, client: &mut Client| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in (0..rounds).take_while(|_| !is_broken.load(SeqCst)) {
            let (lock, is_writer) = (random.usize(..LOCKS), random.bool());
            let (mode, weight) = if is_writer { (Mode::Write, WRITER) } else { (Mode::Read, 1) };
            acquire(client, lock, mode).unwrap();
            let others = holders[lock].fetch_add(weight, SeqCst);
            is_broken.fetch_or(others >= if is_writer { 1 } else { WRITER }, SeqCst);
            // Round trips, in which others can ask.
            (0..2).for_each(|_| _ = client.add(lock, [0; 2]).unwrap());
            holders[lock].fetch_sub(weight, SeqCst);
            client.release(lock, mode).unwrap();
            taken[lock][usize::from(is_writer)].fetch_add(1, SeqCst);
        }
    };
    thread::scope(|scope| {
        (0..).zip(&mut *clients).for_each(|(seed, client)| _ = scope.spawn(move || work(seed, client)))
    });
    // No atomic was lost, or run twice.
    for (lock, [readers, writers]) in taken.iter().enumerate() {
        assert_eq!(
            clients[0].add(lock, [0; 2]).unwrap(),
            [counts(readers.load(SeqCst), writers.load(SeqCst)); 2]
        );
    }
    is_broken.into_inner()
}

fn under_loss<R>(seed: u64, test: impl FnOnce(&mut [Client; CLIENTS]) -> R) -> R {
    let mut options = ConnectOptions::default();
    options.ack_timeout = Duration::from_millis(1);
    let lossy = Target::emulator(&format!("loss=3%,reorder=3%,duplicate=3%,seed={seed}"));
    with_clients(&lossy.open(), &options, test)
}

fn a_writer_is_alone(target: &Target) {
    let rounds = target.count(100, 8);
    let test = |clients: &mut _| is_exclusion_broken(clients, rounds, Client::acquire);
    assert!(!with_clients(&target.open(), &ConnectOptions::default(), test));
}

fn a_writer_is_alone_under_loss(target: &Target) {
    let rounds = target.count(60, 8);
    for seed in 1..=target.count(3, 1) as u64 {
        assert!(
            !under_loss(seed, |clients| is_exclusion_broken(clients, rounds, Client::acquire)),
            "seed {seed}"
        );
    }
}

/// Its writers wait only for other writers, and its readers for nobody. The check ends at the first overlap.
fn a_broken_lock_is_caught(_: &Target) {
    fn ignore_readers(client: &mut Client, lock: usize, mode: Mode) -> Result<()> {
        let ticket = client.take_ticket(lock, mode)?;
        if mode == Mode::Write { client.wait_for_turn(lock, Mode::Read, ticket) } else { Ok(()) }
    }
    assert!(under_loss(1, |clients| is_exclusion_broken(clients, 1000, ignore_readers)));
}

/// On one thread, so a client that had to wait would never get its turn.
fn readers_hold_it_together(target: &Target) {
    with_clients(&target.open(), &ConnectOptions::default(), |[writer, readers @ ..]| {
        readers.iter_mut().for_each(|reader| reader.acquire(0, Mode::Read).unwrap());
        writer.acquire(1, Mode::Write).unwrap();
        assert_eq!(writer.add(0, [0; 2]).unwrap(), [counts(CLIENTS - 1, 0), counts(0, 0)]);
    });
}
