//! An echo that the adapter sends by itself. The server posts each reply ahead of time, behind a WAIT for the message,
//! and its processor does nothing more.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example automatic_reply`

use std::time::Duration;

use mlx5dv::{Access, CompletionQueue, Device, Inline, Pd, Pool, RcQp, Region, Request, Result};

const MESSAGES: [&[u8; LEN]; 3] = [b"first   ", b"second  ", b"and last"];
const LEN: usize = 8;

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let pd = Pd::new(&device)?;
    // The receives have a completion queue to themselves, so its count is that of the messages.
    let (mut sends, mut arrivals) =
        (CompletionQueue::new(&device, 256)?, CompletionQueue::new(&device, 256)?);
    let mut server = RcQp::builder(&pd).waits_on(&arrivals).create_split(&mut sends, &mut arrivals)?;
    let mut cq = CompletionQueue::new(&device, 512)?;
    let mut client = RcQp::new(&pd, &mut cq)?;
    client.connect_loopback(&mut server)?;

    let inbox = Region::new(&pd, MESSAGES.len() * LEN, Access::LOCAL_WRITE)?;
    for (count, start) in (1..).zip((0..inbox.len()).step_by(LEN)) {
        let message = inbox.range(start..start + LEN)?;
        server.post_receive(0, message.clone())?;
        server.post(Request::wait(arrivals.number(), count).unsignalled())?;
        server.post(Request::send(message))?;
    }

    let pool = Pool::new(&pd, 1, LEN)?;
    for message in MESSAGES {
        client.post_receive(0, pool.take()?)?;
        client.post(Request::send(Inline(message)).unsignalled())?;
        assert_eq!(cq.wait(Duration::from_secs(10))?.data(), message);
    }
    println!(
        "{} messages came back, and the server has polled {} CQEs",
        MESSAGES.len(),
        arrivals.cqes_polled()
    );
    Ok(())
}
