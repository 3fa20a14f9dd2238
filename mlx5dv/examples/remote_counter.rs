//! A counter in the server's device memory, from which clients draw tickets by RDMA atomics. The server's
//! processor takes part only in connecting them.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example remote_counter`

use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::memic::DeviceMemory;
use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, RemoteRegion, Request, Result};

const CLIENTS: u64 = 3;
const TICKETS: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let counter = DeviceMemory::new(&device, size_of::<u64>())?;
    let mut listener = Listener::bind(Carrier::Tcp, (Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr();
    let start_client = |_| {
        let device = device.clone();
        thread::spawn(move || draw_tickets(&device, address))
    };
    let clients: Vec<_> = (0..CLIENTS).map(start_client).collect();

    let mut served = Vec::new();
    while served.len() < clients.len() {
        let Some(request) = listener.wait(PATIENCE)? else { break };
        // A domain of its own, in which the counter is all that this client can reach.
        let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
        let (mut qp, mr) = (RcQp::new(&pd, &mut cq)?, counter.register(&pd, Access::REMOTE_ATOMIC)?);
        let connection =
            request.accept(&mut qp, &Parameters::default().private_data(&mr.remote().to_bytes()))?;
        served.push((connection, qp, mr));
    }

    let mut tickets = Vec::new();
    for client in clients {
        tickets.extend(client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
    }
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..CLIENTS * TICKETS));
    println!("{CLIENTS} clients drew {TICKETS} tickets each, and no two are the same");
    Ok(())
}

fn draw_tickets(device: &Device, server: SocketAddr) -> Result<Vec<u64>> {
    let (pd, mut cq) = (Pd::new(device)?, CompletionQueue::new(device, 512)?);
    let (mut qp, pool) = (RcQp::new(&pd, &mut cq)?, Pool::new(&pd, 1, size_of::<u64>())?);
    let connection = Connection::connect(Carrier::Tcp, server, &mut qp, &Parameters::default())?;
    let counter = RemoteRegion::from_bytes(connection.private_data())?;
    let mut tickets = Vec::new();
    for _ in 0..TICKETS {
        qp.post(Request::fetch_add(pool.take()?, counter, 1))?;
        tickets.extend(cq.wait(PATIENCE)?.atomic_value());
    }
    Ok(tickets)
}
