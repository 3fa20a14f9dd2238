//! An RPC server whose clients write their calls into slots of its region. Each answer is sent from the slot.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example rpc_slots`

#![forbid(unsafe_code)]

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use mlx5dv::connection::{Carrier, Connection, Listener, Parameters};
use mlx5dv::{
    Access, CompletionKind, CompletionQueue, CqError, Device, Inline, Pd, Pool, RcQp, Region, RemoteRegion,
    Request, Result,
};

const CLIENTS: usize = 4;
const CALLS: usize = 50;
const SLOT_BYTES: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> Result<(), Box<dyn Error>> {
    let device = Device::from_env()?;
    let mut listener = Listener::bind(Carrier::Tcp, (Ipv4Addr::LOCALHOST, 0).into())?;
    let address = listener.local_addr();
    let start_client = |name| {
        let device = device.clone();
        thread::spawn(move || call(&device, address, name))
    };
    let clients: Vec<_> = (0..CLIENTS).map(start_client).collect();

    let slots = serve(&device, &mut listener, vec![0; CLIENTS * SLOT_BYTES])?;
    for client in clients {
        client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    }
    let last_answer = format!("CALL {} OF CLIENT", CALLS - 1);
    assert!(slots.chunks(SLOT_BYTES).all(|slot| slot.starts_with(last_answer.as_bytes())));
    println!("{CLIENTS} clients made {CALLS} calls each, all in their own slots");
    Ok(())
}

/// Answers each call with its text in capitals, until all clients have left. Then gives `memory` back.
fn serve(device: &Device, listener: &mut Listener, memory: Vec<u8>) -> Result<Vec<u8>, Box<dyn Error>> {
    let pd = Pd::new(device)?;
    let region = Region::from_memory(&pd, memory, Access::REMOTE_WRITE)?;
    // A client has one call under way, but its next can come before our answer has completed.
    let builder = RcQp::builder(&pd).send_requests(4).receive_depth(1);
    let mut cq = CompletionQueue::new(device, CLIENTS * builder.cq_capacity()?)?;

    let mut clients = Vec::new();
    for (slot, index) in region.remote().chunks(SLOT_BYTES as u64).zip(0..) {
        let Some(incoming) = listener.wait(TIMEOUT)? else { break };
        let mut qp = builder.create(&mut cq)?;
        // A WRITE with an immediate value uses up a receive, and puts nothing in it.
        qp.post_receive(index, region.range(..0)?)?;
        // The slots share one key, so the clients are trusted to keep to their own.
        let connection = incoming.accept(&mut qp, &Parameters::default().private_data(&slot.to_bytes()))?;
        clients.push((connection, qp));
    }

    while !clients.iter().all(|(_, qp)| qp.is_idle()) {
        let completion = match cq.wait(TIMEOUT) {
            Ok(completion) if completion.kind() == CompletionKind::PeerWrite => completion,
            Ok(_) => continue,
            // A client that leaves flushes its queue pair.
            Err(CqError::Failed { error, .. }) if error.is_flush() => continue,
            Err(error) => return Err(error.into()),
        };
        let index = completion.tag() as usize;
        let (start, len) = (index * SLOT_BYTES, completion.received_len().unwrap_or(0).min(SLOT_BYTES));
        region.write(start, &region.to_vec(start, len)?.to_ascii_uppercase())?;
        let (_, qp) = &mut clients[index];
        qp.post_receive(completion.tag(), region.range(..0)?)?;
        qp.post(Request::send(region.range(start..start + len)?))?;
    }
    Ok(region.into_memory().map_err(|_| "a request still has the region")?)
}

fn call(device: &Device, server: SocketAddr, name: usize) -> Result<()> {
    let pd = Pd::new(device)?;
    let builder = RcQp::builder(&pd).send_requests(1).max_inline(SLOT_BYTES).receive_depth(1);
    let mut cq = CompletionQueue::new(device, builder.cq_capacity()?)?;
    let (mut qp, answers) = (builder.create(&mut cq)?, Pool::new(&pd, 1, SLOT_BYTES)?);
    let connection = Connection::connect(Carrier::Tcp, server, &mut qp, &Parameters::default())?;
    let slot = RemoteRegion::from_bytes(connection.private_data())?;

    // A call that would run into the next slot never leaves.
    assert!(qp.post(Request::write(Inline(&[0; SLOT_BYTES + 1]), slot)).is_err());
    for number in 0..CALLS {
        let text = format!("call {number} of client {name}");
        qp.post_receive(0, answers.take()?)?;
        qp.post(Request::write(Inline(text.as_bytes()), slot).with_immediate(0))?;
        let completions = [cq.wait(TIMEOUT)?, cq.wait(TIMEOUT)?];
        let answer = completions.iter().find(|it| it.kind() == CompletionKind::Receive);
        assert_eq!(answer.map(|it| it.data()), Some(text.to_ascii_uppercase().as_bytes()));
    }
    Ok(())
}
