//! A datagram server that knows no client beforehand, and answers whoever writes to it.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example ud_echo`

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::thread;
use std::time::Duration;

use mlx5dv::{CompletionQueue, Device, Endpoint, Inline, Pd, Pool, Request, Result, UdQp};

const CLIENTS: [&str; 3] = ["one", "two", "three"];
const PATIENCE: Duration = Duration::from_secs(10);

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 512)?);
    let mut server = UdQp::new(&pd, &mut cq)?;
    // A datagram that finds no receive is dropped, so these come first.
    let pool = Pool::new(&pd, 32, server.receive_capacity())?;
    (0..16).try_for_each(|_| Result::<()>::Ok(server.post_receive(0, pool.take()?)?))?;
    let address = server.endpoint();

    thread::scope(|scope| {
        let clients = CLIENTS.map(|name| {
            scope.spawn({
                let device = &device;
                move || call(device, &address, name)
            })
        });
        // Finding the way back asks the kernel, so the result is kept for the sender's next datagram.
        let (mut peers, mut answered) = (HashMap::new(), 0);
        while answered < CLIENTS.len() {
            let completion = cq.wait(PATIENCE)?;
            let Some(sender) = server.sender(&completion) else {
                answered += 1;
                continue;
            };
            let peer = match peers.entry(sender) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => *place.insert(server.reply_peer(&sender)?),
            };
            println!("QP {} says {}", sender.endpoint().qpn, completion.data().escape_ascii());
            server.post_receive(0, pool.take()?)?;
            completion
                .into_buffer()
                .into_iter()
                .try_for_each(|buffer| server.post(&peer, Request::send(buffer)))?;
        }
        clients
            .into_iter()
            .try_for_each(|client| client.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn call(device: &Device, server: &Endpoint, text: &str) -> Result<()> {
    let (pd, mut cq) = (Pd::new(device)?, CompletionQueue::new(device, 512)?);
    let mut qp = UdQp::new(&pd, &mut cq)?;
    qp.post_receive(0, Pool::new(&pd, 1, qp.receive_capacity())?.take()?)?;
    qp.post(&qp.peer(server)?, Request::send(Inline(text.as_bytes())).unsignalled())?;
    assert_eq!(cq.wait(PATIENCE)?.data(), text.as_bytes());
    Ok(())
}
