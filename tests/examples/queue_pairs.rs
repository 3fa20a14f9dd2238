//! Connects COUNT queue pairs on one completion queue, writes through each, and drops them.
//!
//! `cargo run --release --package devx-tests --example queue_pairs -- COUNT`

use std::error::Error;
use std::time::{Duration, Instant};

use devx_tests::{device_name, resident_kib};
use mlx5dv::{Access, CompletionQueue, Device, Inline, Pd, RcQp, Region, Request};

const DEPTH: usize = 16;

fn main() -> Result<(), Box<dyn Error>> {
    let count: usize = std::env::args().nth(1).ok_or("usage: queue_pairs COUNT")?.parse()?;
    let device = Device::open(&device_name())?;
    let (pd, mut cq) = (Pd::new(&device)?, CompletionQueue::new(&device, 2 * DEPTH * count)?);
    let region = Region::new(&pd, size_of::<u64>() * count, Access::REMOTE_WRITE)?;
    let builder = RcQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH);

    let mut started = Instant::now();
    let mut lap = |what: &str| {
        println!("{what:8} {:9.1} ms {:8} KiB", started.elapsed().as_secs_f64() * 1e3, resident_kib());
        started = Instant::now();
    };
    let mut queues = Vec::new();
    for _ in 0..count {
        let mut qp = builder.create(&mut cq)?;
        qp.connect(&qp.endpoint())?;
        queues.push(qp);
    }
    lap("connect");
    let places = || (0..).step_by(size_of::<u64>()).zip(1..=count as u64);
    for (qp, (offset, value)) in queues.iter_mut().zip(places()) {
        let target = region.remote().at(offset as u64, size_of::<u64>())?;
        qp.post(Request::write(Inline(&value.to_ne_bytes()), target)).map_err(mlx5dv::Error::from)?;
    }
    for _ in 0..count {
        cq.wait(Duration::from_secs(60))?;
    }
    for (offset, value) in places() {
        assert_eq!(region.load(offset)?, value);
    }
    lap("write");
    drop(queues);
    assert!(cq.try_next()?.is_none());
    lap("drop");
    Ok(())
}
