//! Sends UDP packets back where they came from, on two threads and without copying: each has an RSS queue and a
//! send queue.
//!
//! `cargo run -p mlx5dv --example forward` plays both sides on the emulator. With `-- DEVICE PORT` it reflects what
//! comes to that UDP port of a real adapter for ten seconds, which needs CAP_NET_RAW.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::ethernet::{
    Filter, Flow, HashConfig, Mac, Priority, Protocol, ReceiveQueue, Rss, SendQueue, Tir,
};
use mlx5dv::{Device, Inline, Pd};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const BURST: usize = 32;
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let adapter = Adapter::start(&Default::default())?;
            let (device, client) = (Device::open_emulated(&adapter)?, Device::open_emulated(&adapter)?);
            serve(&device, 5000, || ask(&client, 5000))
        }
        [device, port] => serve(&Device::open(device)?, port.parse()?, || {
            std::thread::sleep(PATIENCE);
            Ok(())
        }),
        _ => Err("usage: forward [DEVICE UDP_PORT]".into()),
    }
}

/// Forwards for as long as `meanwhile` runs.
fn serve(device: &Device, port: u16, meanwhile: impl FnOnce() -> Result<()>) -> Result<()> {
    let pd = Pd::new(device)?;
    let queues = [ReceiveQueue::new(&pd)?, ReceiveQueue::new(&pd)?];
    let filter = Filter::any().destination_mac(device.mac()?).protocol(Protocol::UDP).destination_port(port);
    let _flow = Rss::new(&queues, &HashConfig::default())?.steer(&filter, Priority::FIRST)?;

    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let threads = queues.map(|queue| scope.spawn(|| forward(&pd, queue, &stop)));
        let outcome = meanwhile();
        stop.store(true, Ordering::Relaxed);
        for (index, thread) in threads.into_iter().enumerate() {
            println!(
                "thread {index} forwarded {} packets",
                thread.join().map_err(|_| "a thread has panicked")??
            );
        }
        outcome
    })
}

fn forward(pd: &Pd, mut queue: ReceiveQueue, stop: &AtomicBool) -> Result<usize> {
    let (mut sender, mut forwarded) = (SendQueue::new(pd)?, 0);
    while !stop.load(Ordering::Relaxed) {
        let received = sender.batch(|batch| {
            queue.receive(BURST, |mut frame| {
                let (destination, source) = frame[..12].split_at_mut(6);
                destination.swap_with_slice(source);
                // A full queue hands the packet back, and dropping it frees its buffer.
                forwarded += usize::from(batch.push(frame.keep()).is_ok());
            })
        })?;
        sender.reclaim()?;
        if received == 0 {
            std::thread::yield_now();
        }
    }
    Ok(forwarded)
}

/// Sends from many ports, and checks that each packet comes back.
fn ask(device: &Device, port: u16) -> Result<()> {
    const CLIENT: Mac = Mac([2, 0, 0, 0, 0, 2]);
    const PACKETS: u16 = 1000;
    let (pd, server) = (Pd::new(device)?, device.mac()?);
    let (mut sender, mut replies) = (SendQueue::new(&pd)?, ReceiveQueue::new(&pd)?);
    let _flow = Flow::new(&Tir::direct(&replies)?, &Filter::any().destination_mac(CLIENT), Priority::FIRST)?;
    for source_port in 0..PACKETS {
        let ipv4 = [0x08, 0, 0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0xf6, 0xbb, 192, 0, 2, 2, 192, 0, 2, 1];
        let packet =
            [&ipv4[..], &source_port.to_be_bytes(), &port.to_be_bytes(), &[0, 26], &[0; 20]].concat();
        let request = [&server.0[..], &CLIENT.0, &packet].concat();
        sender.send(Inline(&request)).map_err(mlx5dv::Error::from)?;
        sender.reclaim()?;
        let (start, mut is_same) = (Instant::now(), false);
        while replies.receive(1, |reply| is_same = reply[12..] == packet)? == 0 && start.elapsed() < PATIENCE
        {
            std::thread::yield_now();
        }
        if !is_same {
            return Err(format!("the packet from port {source_port} did not come back").into());
        }
    }
    println!("all {PACKETS} packets came back");
    Ok(())
}
