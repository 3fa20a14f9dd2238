//! Sends 1 GiB from scattered pages of a `Vec`, with no copy, over four queue pairs. The first receiver dies half way,
//! and the sender connects to the next and starts again.
//!
//! `DEVX_DEVICE=emu cargo run --release -p mlx5dv --features tokio --example bulk_transfer`
//!
//! `TRANSFER_MIB` sets another size. For separate processes, give each one role: `send ADDRESS`, `receive ADDRESS`, or
//! `crash ADDRESS` for a receiver that dies.

#![forbid(unsafe_code)]

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::tokio::{AsyncCompletionQueue, AsyncListener};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, Device, ErrorKind, Pd, RcBuilder, RcQp, Region, RemoteRegion,
    Request,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PAGE: usize = 4096;
const QUEUE_PAIRS: usize = 4;
/// The pages that one WRITE gathers.
const GATHERED: usize = 16;
/// The WRITEs that each queue pair has under way.
const WINDOW: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(60);

// Immediate values, from the sender.
const HALF_WAY: u32 = 1;
const ALL_SENT: u32 = 2;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mib: u16 = std::env::var("TRANSFER_MIB").map_or(Ok(1024), |text| text.parse())?;
    let (pd, pages) = (Pd::new(&Device::from_env()?)?, (usize::from(mib) << 20) / PAGE);
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [] => {
            let mut listener = listen((Ipv4Addr::LOCALHOST, 0).into())?;
            let address = listener.local_addr();
            let receivers = async {
                receive(&pd, &mut listener, pages, || true).await?;
                receive(&pd, &mut listener, pages, || false).await
            };
            tokio::try_join!(send(&pd, address, pages), receivers).map(drop)
        }
        [role, address] if role == "send" => send(&pd, address.parse()?, pages).await,
        [role, address] if role == "receive" => {
            receive(&pd, &mut listen(address.parse()?)?, pages, || false).await
        }
        [role, address] if role == "crash" => {
            receive(&pd, &mut listen(address.parse()?)?, pages, || std::process::exit(1)).await
        }
        _ => Err("usage: bulk_transfer [send|receive|crash ADDRESS]".into()),
    }
}

fn listen(address: SocketAddr) -> Result<AsyncListener> {
    let listener = AsyncListener::new(Listener::bind(Carrier::Tcp, address)?)?;
    println!("listening at {}", listener.local_addr());
    Ok(listener)
}

/// What page `number` of the transfer holds.
fn contents(number: usize) -> [u8; PAGE] {
    let mut page = [number as u8; PAGE];
    page[..size_of::<usize>()].copy_from_slice(&number.to_le_bytes());
    page
}

/// Where that page lies in the sender's memory. The step is a prime that divides no count of pages.
fn place(number: usize, pages: usize) -> std::ops::Range<usize> {
    let start = number * 65_537 % pages * PAGE;
    start..start + PAGE
}

/// Queue pairs that are not connected yet, and the queue that they complete on.
fn queues(pd: &Pd, builder: RcBuilder<'_>) -> Result<(Vec<RcQp>, AsyncCompletionQueue)> {
    let mut cq = CompletionQueue::new(pd.device(), QUEUE_PAIRS * builder.cq_capacity()?)?;
    let qps = (0..QUEUE_PAIRS).map(|_| builder.create(&mut cq)).collect::<mlx5dv::Result<_>>()?;
    Ok((qps, AsyncCompletionQueue::new(cq)?))
}

async fn send(pd: &Pd, address: SocketAddr, pages: usize) -> Result<()> {
    let mut cache = vec![0; pages * PAGE];
    (0..pages).for_each(|number| cache[place(number, pages)].copy_from_slice(&contents(number)));
    let cache = Region::from_memory(pd, cache, Access::LOCAL_WRITE)?;
    let (mut qps, mut cq) =
        queues(pd, RcQp::builder(pd).send_requests(WINDOW).max_entries(GATHERED).receive_depth(1))?;

    let (mut attempts, mut last_contact) = (0, Instant::now());
    while let Err(error) = send_once(&cache, address, &mut qps, &mut cq).await {
        match error.kind() {
            ErrorKind::ConnectionRefused if last_contact.elapsed() < TIMEOUT => {}
            ErrorKind::ConnectionReset | ErrorKind::Completion if attempts < 3 => {
                println!("the receiver is gone; connecting again");
                (attempts, last_contact) = (attempts + 1, Instant::now());
            }
            _ => return Err(error.into()),
        }
        for qp in &mut qps {
            qp.drain(cq.get_mut(), TIMEOUT, drop)?;
            qp.reset()?;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let cache = cache.into_memory().map_err(|_| "a request still has the cache")?;
    println!("sent {} MiB in {} attempts", cache.len() >> 20, attempts + 1);
    Ok(())
}

/// Connects, writes everything, and waits for the receiver's word that it is whole.
async fn send_once(
    cache: &Region<Vec<u8>>,
    address: SocketAddr,
    qps: &mut [RcQp],
    cq: &mut AsyncCompletionQueue,
) -> mlx5dv::Result<()> {
    let mut connections = Vec::new();
    for qp in &mut *qps {
        connections.push(Connection::connect_async(Carrier::Tcp, address, qp, &Parameters::default()).await?);
    }
    let target = RemoteRegion::from_bytes(connections[0].private_data())?;
    let (pages, mut ranges) = (cache.len() / PAGE, Vec::new());
    let (mut firsts, mut under_way) = ((0..pages).step_by(GATHERED), 0);
    // Each completion makes room on the queue pair that is its tag.
    let mut with_room = Vec::from_iter((0..WINDOW).flat_map(|_| 0..qps.len()));
    loop {
        for (index, first) in with_room.drain(..).zip(&mut firsts) {
            ranges.clear();
            for number in first..first + GATHERED {
                ranges.push(cache.range(place(number, pages))?);
            }
            let write = Request::write(&ranges[..], target.slice((first * PAGE) as u64..)?).tag(index as u64);
            qps[index].post(if first == pages / 2 { write.with_immediate(HALF_WAY) } else { write })?;
            under_way += 1;
        }
        if under_way == 0 {
            break;
        }
        // If the receiver dies, the library flushes the requests, and this fails.
        with_room.push(cq.next().await?.tag() as usize);
        under_way -= 1;
    }
    qps[0].post_receive(0, cache.range(..0)?)?;
    qps[0].post(Request::send(()).with_immediate(ALL_SENT))?;
    while !qps[0].is_idle() {
        cq.next().await?;
    }
    Ok(())
}

/// Takes one transfer and checks it, unless `dies` says so half way.
async fn receive(pd: &Pd, listener: &mut AsyncListener, pages: usize, dies: fn() -> bool) -> Result<()> {
    let region = Region::from_memory(pd, vec![0; pages * PAGE], Access::REMOTE_WRITE)?;
    let (mut qps, mut cq) = queues(pd, RcQp::builder(pd).send_requests(1).receive_depth(2))?;
    // Notices carry no data, so their receives need no room, and must not keep `region`.
    let (nowhere, remote) =
        (Region::new(pd, 1, Access::LOCAL_WRITE)?.range(..0)?, region.remote().to_bytes());
    let mut connections = Vec::new();
    for qp in &mut qps {
        (0..2).try_for_each(|_| qp.post_receive(0, nowhere.clone()))?;
        connections.push(
            listener.next().await?.accept_async(qp, &Parameters::default().private_data(&remote)).await?,
        );
    }
    let sender = loop {
        let notice = cq.next().await?;
        match notice.immediate() {
            Some(HALF_WAY) if dies() => return Ok(()),
            Some(ALL_SENT) if notice.kind() == CompletionKind::Receive => break notice.qpn(),
            _ => {}
        }
    };
    let memory: Vec<u8> = region.into_memory().map_err(|_| "a request still has the memory")?;
    if let Some(number) = (0..pages).find(|&number| memory[number * PAGE..][..PAGE] != contents(number)) {
        return Err(format!("page {number} is wrong").into());
    }
    println!("received {} MiB, all of it right", memory.len() >> 20);
    qps.iter_mut().filter(|qp| qp.number() == sender).try_for_each(|qp| qp.post(Request::send(())))?;
    connections[0].ended().await?;
    Ok(())
}
