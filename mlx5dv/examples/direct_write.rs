//! A verified RDMA WRITE between two queue pairs, written straight to the adapter's ring.
//!
//! `DEVX_DEVICE=emu cargo run -p mlx5dv --example direct_write`

use std::time::Duration;

use mlx5dv::{Access, CompletionQueue, Device, Pd, Pool, RcQp, Region, Request, Result};

fn main() -> Result<()> {
    let device = Device::from_env()?;
    let pd = Pd::new(&device)?;
    let mut cq = CompletionQueue::new(&device, 1024)?;
    let (mut here, mut there) = (RcQp::new(&pd, &mut cq)?, RcQp::new(&pd, &mut cq)?);
    here.connect(&there.endpoint())?;
    there.connect(&here.endpoint())?;

    let target = Region::new(&pd, 4096, Access::REMOTE_WRITE)?;
    let buffer = Pool::new(&pd, 16, 4096)?.take_copy(b"hello")?;
    here.post(Request::write(buffer, target.remote()).tag(7))?;

    // The buffer comes back with the completion.
    let done = cq.wait(Duration::from_secs(5))?;
    assert_eq!(target.to_vec(0, 5)?, done.data());
    println!("request {} wrote {} bytes from {}", done.tag(), done.data().len(), here.local_address());
    Ok(())
}
