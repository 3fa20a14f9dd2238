//! Batched WRITEs from one thread and from two, each with a queue and a doorbell register of one device.

use std::sync::Barrier;
use std::time::Instant;

use anyhow::{Result, anyhow};
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::raw::{CqBuilder, QpBuilder, SendRing};
use mlx5dv::{Access, Device, Pd, Region, Remote, Request, Sge, UarKind};

use crate::median;
use crate::work::{BATCH, ROUND, STRIDE, in_steps, need};

pub(crate) const NAME: &str = "threads";
const ROUNDS: usize = 20_000;
const SAMPLES: usize = 15;

/// Prints the ns for each request of all threads together.
pub(crate) fn measure() -> Result<()> {
    // The adapter is never stepped, so it reads no ring.
    let adapter = Adapter::stepped(&Default::default())?;
    let device = Device::open_emulated(&adapter)?;
    let pd = Pd::new(&device)?;
    let (cq, _completions) = CqBuilder::new(&device, ROUND).create()?;
    let region = Region::new(&pd, ROUND * STRIDE as usize, Access::REMOTE_WRITE)?;
    let (local, remote) = (region.mr().sge(0, STRIDE as usize)?, region.remote().into());
    let ring = || QpBuilder::new(&pd, &cq).send_blocks(ROUND).doorbell(UarKind::BlueFlame).create();
    let mut rings = [ring()?.1.send, ring()?.1.send];

    let mut samples = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for (threads, samples) in (1..).zip(&mut samples) {
            samples.push(run(&mut rings[..threads], local, remote)? / (threads * ROUNDS * ROUND) as f64);
        }
    }
    for (threads, samples) in (1..).zip(samples) {
        println!("{NAME} {threads} {:.3}", median(samples));
    }
    Ok(())
}

/// The ns that the slowest thread takes.
fn run(rings: &mut [SendRing], local: Sge, remote: Remote) -> Result<f64> {
    let start = Barrier::new(rings.len());
    let post = |ring: &mut SendRing| {
        start.wait();
        let started = Instant::now();
        (0..ROUNDS).for_each(|_| round(ring, local, remote));
        started.elapsed().as_nanos() as f64
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = rings.iter_mut().map(|ring| scope.spawn(|| post(ring))).collect();
        let slowest =
            threads.into_iter().try_fold(0.0, |slowest, thread| thread.join().map(|ns| ns.max(slowest)));
        slowest.map_err(|_| anyhow!("a posting thread has panicked"))
    })
}

#[inline(never)]
fn round(ring: &mut SendRing, local: Sge, remote: Remote) {
    in_steps::<BATCH, _>(ring, |ring, first| {
        ring.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::write(local.offset(STRIDE * nth), remote.offset(STRIDE * nth));
                // SAFETY: no adapter reads the ring.
                need(unsafe { batch.push(request.tag(nth)) }.is_ok());
            }
        });
    });
    // SAFETY: as above.
    unsafe { ring.reset() };
}
