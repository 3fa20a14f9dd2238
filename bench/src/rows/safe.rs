//! The safe layer. Its queues need a device, so they run on a stepped emulator, which does the work between
//! the measured rounds. Buffers move in on post and come back on completion.

use anyhow::{Result, ensure};
use mlx5dv::devx_emulator::host::Adapter;
use mlx5dv::{Access, Buffer, CompletionQueue, Device, Pd, Pool, RcQp, Region, Remote, Request, UarKind};

use super::Row;
use crate::baseline::Baseline;
use crate::work::{BATCH, ROUND, STRIDE, Work, check_tags, die, in_steps, need};

const LEN: usize = STRIDE as usize;

pub(super) const ROWS: &[Row] = &[
    Row::new("safe_write_x32", |_| Safe::start(Measured::Writes(write_batches))).against("write_x32"),
    Row::new("safe_write_x1_bf", |_| Safe::start(Measured::Writes(write_singly))).against("write_x1_bf"),
    Row::new("safe_recv_x32", |_| Safe::start(Measured::Receives)).against("recv_x32"),
    Row::new("safe_poll_x32", |_| Safe::start(Measured::Polls)).against("poll_x32"),
];

#[derive(Clone, Copy)]
enum Measured {
    Writes(extern "C" fn(&mut Safe)),
    Receives,
    Polls,
}

/// A queue pair that is connected to itself.
struct Safe {
    qp: RcQp,
    cq: CompletionQueue,
    /// The buffer for each tag, while it is not posted.
    idle: [Option<Buffer>; ROUND],
    remote: Remote,
    tag_sum: u64,
    region: Region,
    adapter: Adapter,
    measured: Measured,
}

impl Safe {
    fn start(measured: Measured) -> Result<Box<dyn Work>> {
        let adapter = Adapter::stepped(&Default::default())?;
        let device = Device::open_emulated(&adapter)?;
        let pd = Pd::new(&device)?;
        let receives = if matches!(measured, Measured::Receives) { ROUND } else { 0 };
        let mut cq = CompletionQueue::new(&device, ROUND + receives)?;
        let builder = RcQp::builder(&pd).send_depth(ROUND).receive_depth(receives);
        let mut qp = builder.doorbell(UarKind::BlueFlame).create(&mut cq)?;
        qp.connect(&qp.endpoint())?;
        let (pool, region) =
            (Pool::new(&pd, ROUND, LEN)?, Region::new(&pd, ROUND * LEN, Access::REMOTE_WRITE)?);
        let idle = std::array::from_fn(|_| pool.take_copy(&[!0; LEN]).ok());
        let remote = region.remote().into();
        Ok(Box::new(Self { qp, cq, idle, remote, tag_sum: 0, region, adapter, measured }))
    }

    fn settle(&mut self) {
        self.adapter.settle();
        self.tag_sum = 0;
    }

    /// Uses up the receives with sends that have no buffer.
    fn fill_receives(&mut self) -> Result<()> {
        self.qp.batch(|batch| (0..ROUND).try_for_each(|_| batch.push(Request::send(()))))?;
        self.settle();
        self.cq.poll(2 * ROUND, |completion| {
            let tag = completion.tag();
            self.tag_sum += tag;
            if let Some(buffer) = completion.into_buffer() {
                self.idle[tag as usize] = Some(buffer);
            }
        })?;
        Ok(())
    }
}

impl Work for Safe {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        let ns = match self.measured {
            Measured::Writes(round) => {
                let ns = baseline.time(round, self);
                self.settle();
                poll_batches(self);
                ensure!(self.region.load((ROUND - 1) * LEN)? == !0, "the last write has not arrived");
                ns
            }
            Measured::Receives => {
                let ns = baseline.time(receive_batches, self);
                self.fill_receives().map(|()| ns)?
            }
            Measured::Polls => {
                write_batches(self);
                self.settle();
                baseline.time(poll_batches, self)
            }
        };
        ensure!(self.idle.iter().all(Option::is_some), "a buffer has not come back");
        check_tags(self.tag_sum).map(|()| ns)
    }
}

#[inline(always)]
fn take(idle: &mut [Option<Buffer>; ROUND], tag: u64) -> Buffer {
    idle[tag as usize].take().unwrap_or_else(|| die())
}

extern "C" fn write_batches(safe: &mut Safe) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        let remote = safe.remote;
        safe.qp.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::write(take(&mut safe.idle, nth), remote.offset(STRIDE * nth));
                need(batch.push(request.tag(nth)).is_ok());
            }
        });
    });
}

extern "C" fn write_singly(safe: &mut Safe) {
    in_steps::<1, _>(safe, |safe, nth| {
        let request = Request::write(take(&mut safe.idle, nth), safe.remote.offset(STRIDE * nth));
        need(safe.qp.post(request.tag(nth)).is_ok());
    });
}

extern "C" fn receive_batches(safe: &mut Safe) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        safe.qp.receive_batch(|batch| {
            for nth in first..first + BATCH as u64 {
                need(batch.push(nth, take(&mut safe.idle, nth)).is_ok());
            }
        });
    });
}

extern "C" fn poll_batches(safe: &mut Safe) {
    in_steps::<BATCH, _>(safe, |safe, _| {
        let mut sum = 0;
        let count = safe.cq.poll(BATCH, |completion| {
            let place = &mut safe.idle[completion.tag() as usize % ROUND];
            sum += completion.tag();
            // The place is empty, as the buffer was taken from it.
            std::mem::forget(std::mem::replace(place, completion.into_buffer()));
        });
        need(count.is_ok_and(|count| count == BATCH));
        safe.tag_sum += sum;
    });
}
