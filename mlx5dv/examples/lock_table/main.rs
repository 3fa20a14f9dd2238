//! A table of reader-writer locks in device memory, which clients take by masked atomics of 16 bytes. No atomic
//! crosses the server's PCIe bus, and its processor takes no part.
//!
//! `DEVX_DEVICE=emu:loss=2% cargo run -p mlx5dv --example lock_table`

mod lock;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use lock::{Client, LOCK_BYTES, Mode};
use mlx5dv::memic::DeviceMemory;
use mlx5dv::{Access, CompletionQueue, ConnectOptions, Device, Pd, RcQp, Result};

const LOCKS: usize = 2;
const CLIENTS: usize = 4;
const ROUNDS: usize = 24;

/// What a lock protects: two numbers that are equal whenever no writer is at work.
type Record = [AtomicUsize; 2];

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, CLIENTS)?);
    let table = DeviceMemory::new(&device, LOCKS * LOCK_BYTES)?.register(&pd, Access::REMOTE_ATOMIC)?;
    let records: [Record; LOCKS] = Default::default();

    let mut connections = Vec::new();
    for _ in 0..CLIENTS {
        let mut server = RcQp::builder(&pd).send_depth(1).receive_depth(0).create(&mut cq)?;
        let client =
            Client::connect(&mut server, &Pd::new(&device)?, table.remote(), &ConnectOptions::default())?;
        connections.push((client, server));
    }
    let writes = thread::scope(|scope| {
        let threads =
            Vec::from_iter(connections.iter_mut().map(|(client, _)| scope.spawn(|| work(client, &records))));
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .sum::<Result<usize>>()
    })?;

    assert_eq!(records.iter().map(|record| record[0].load(SeqCst)).sum::<usize>(), writes);
    println!(
        "{CLIENTS} clients took {ROUNDS} locks each: none of {writes} updates was lost, or seen half done"
    );
    Ok(())
}

/// Returns how often it wrote.
fn work(client: &mut Client, records: &[Record; LOCKS]) -> Result<usize> {
    let mut writes = 0;
    for round in 0..ROUNDS {
        let (lock, mode) = (round % LOCKS, if round % 3 == 0 { Mode::Write } else { Mode::Read });
        client.acquire(lock, mode)?;
        let [first, second] = &records[lock];
        let value = first.load(SeqCst);
        if mode == Mode::Write {
            first.store(value + 1, SeqCst);
            thread::yield_now();
            second.store(value + 1, SeqCst);
            writes += 1;
        } else {
            assert_eq!(second.load(SeqCst), value);
        }
        client.release(lock, mode)?;
    }
    Ok(writes)
}
