//! One queue pair of the safe layer. Buffers move in on post and come back on completion. Each row runs first on the
//! emulator, where its data must arrive, and is then measured on new queues with the pretend adapter.

use anyhow::{Result, ensure};
use mlx5dv::qp_type::{Dc, Rc, Transport, Ud};
use mlx5dv::{
    Access, Buffer, CompletionQueue, DcKey, DcTarget, Peer, Pool, QKey, QueuePair, RcQp, Region, RegionRange,
    Remote, Request, SharedQueue, UarKind, UdQp,
};

use super::Row;
use crate::baseline::Baseline;
use crate::pretend::{Emulated, Pretend};
use crate::program::{Played, Program, Turn, keep};
use crate::verbs::{self, Api, Shape};
use crate::work::{BATCH, PAYLOAD, ROUND, Variants, Work, check_tags, die, in_steps, need};

const MESSAGE: [u8; PAYLOAD] = [!0; PAYLOAD];
const TARGET_KEY: DcKey = DcKey(0x5eed);

pub(super) const ROWS: &[Row] = &[
    Row::new("safe_write_x32", |queue| start(queue.baseline(), writer, Steps::posting(write_batches)))
        .against("write_x32"),
    Row::new("safe_write_x1_bf", |queue| start(queue.baseline(), writer, Steps::posting(write_singly)))
        .against("write_x1_bf"),
    Row::new("safe_recv_x32", |queue| {
        start(
            queue.baseline(),
            receiver,
            Steps { adapter: announce_round, ..Steps::posting(receive_batches) },
        )
    })
    .against("recv_x32"),
    Row::new("safe_poll_x32", |queue| {
        start(queue.baseline(), writer, Steps { turn: Turn::First, ..Steps::posting(write_batches) })
    })
    .against("poll_x32"),
    Row::new("safe_range_x32", |queue| {
        start(queue.baseline(), range_writer, Steps { poll: poll_ranges, ..Steps::posting(write_ranges) })
    })
    .against("write_x32"),
    Row::new("safe_ud_x32", |queue| start(queue.baseline(), datagram_sender, Steps::posting(send_datagrams)))
        .against("ud_x32"),
    Row::without_floor("safe_dc_x32", |baseline| start_dc(baseline, "dc_writes", write_to_target)),
    Row::without_floor("safe_dc_x1_bf", |baseline| {
        start_dc(baseline, "dc_lone_writes", write_singly_to_target)
    }),
];

/// What a round works on. `extra` is whatever else its row needs.
struct Safe<T, X> {
    qp: QueuePair<T>,
    cq: CompletionQueue,
    /// The buffer for each tag, while it is not posted.
    idle: [Option<Buffer>; ROUND],
    tag_sum: u64,
    extra: X,
}

/// Runs a round's requests on the emulator, with whatever is at their other end, and checks what has arrived.
type OtherEnd = Box<dyn FnMut() -> Result<()>>;
type SetUp<T, X> = fn(&Emulated) -> Result<(Safe<T, X>, OtherEnd)>;

/// A round posts, gives the adapter its turn, and polls. What comes first or last is measured.
struct Steps<T, X> {
    post: extern "C" fn(&mut Safe<T, X>),
    adapter: fn(&mut Pretend) -> Result<()>,
    poll: extern "C" fn(&mut Safe<T, X>),
    turn: Turn,
}

impl<T, X> Steps<T, X> {
    fn posting(post: extern "C" fn(&mut Safe<T, X>)) -> Self {
        Self { post, adapter: complete_round, poll: poll_batches, turn: Turn::Last }
    }
}

fn complete_round(adapter: &mut Pretend) -> Result<()> {
    (0..ROUND).try_for_each(|_| adapter.complete(0).map(drop))
}

fn announce_round(adapter: &mut Pretend) -> Result<()> {
    (0..ROUND).try_for_each(|_| adapter.announce(0, PAYLOAD))
}

impl<T, X> Program for (Safe<T, X>, Steps<T, X>) {
    fn before(&mut self) -> Result<()> {
        let (safe, steps) = self;
        safe.tag_sum = 0;
        if steps.turn == Turn::First {
            (steps.post)(safe);
        }
        Ok(())
    }

    fn time(&mut self, baseline: &Baseline) -> f64 {
        let (safe, steps) = self;
        baseline.time(if steps.turn == Turn::First { steps.poll } else { steps.post }, safe)
    }

    fn after(&mut self) -> Result<()> {
        let (safe, steps) = self;
        if steps.turn == Turn::Last {
            (steps.poll)(safe);
        }
        ensure!(safe.idle.iter().all(Option::is_some), "a buffer has not come back");
        check_tags(safe.tag_sum)
    }
}

fn start<T: Transport + 'static, X: 'static>(
    baseline: &Baseline,
    set_up: SetUp<T, X>,
    steps: Steps<T, X>,
) -> Result<Box<dyn Work>> {
    let Steps { turn, adapter: play, .. } = steps;
    let (safe, adapter) = set_up(&Emulated::new()?)?;
    let mut checked = (safe, steps);
    Played { program: &mut checked, turn, adapter }.check(baseline)?;
    let (Safe { idle, .. }, steps) = checked;
    ensure!(idle.iter().flatten().all(|buffer| **buffer == MESSAGE), "a buffer lacks its message");

    let emulated = Emulated::new()?;
    let (safe, other_end) = set_up(&emulated)?;
    std::mem::forget(other_end);
    let mut adapter = emulated.pretend(&safe.cq, None, [&safe.qp])?;
    Ok(Box::new(Played { program: keep((safe, steps)), turn, adapter: move || play(&mut adapter) }))
}

fn start_dc(
    baseline: &Baseline,
    in_c: &str,
    ours: extern "C" fn(&mut Safe<Dc, DcRoute>),
) -> Result<Variants> {
    let (transport, count) = (verbs::Transport::Dc, ROUND as u32);
    let shape = Shape {
        transport,
        queue_pairs: 1,
        send_depth: count,
        completions: count,
        buffers: count,
        ..Shape::default()
    };
    let mut variants = verbs::variants(baseline, (in_c, shape), &[Api::WrPost], |program, mut adapter| {
        Ok(Played { program, turn: Turn::Last, adapter: move || complete_round(&mut adapter) })
    })?;
    variants.push(("ours", start(baseline, dc_writer, Steps::posting(ours))?));
    Ok(variants)
}

impl<T: Transport> Safe<T, ()> {
    /// It has a write-combining register, as libmlx5's queue pairs do, and each buffer holds `bytes`.
    fn new(emulated: &Emulated, builder: mlx5dv::QueueBuilder<'_, T>, bytes: &[u8]) -> Result<Self> {
        let mut cq = CompletionQueue::new(&emulated.device, builder.cq_capacity()?)?;
        let qp = builder.doorbell(UarKind::BlueFlame).create(&mut cq)?;
        let pool = Pool::new(&emulated.pd, ROUND, PAYLOAD)?;
        Ok(Self { qp, cq, idle: std::array::from_fn(|_| pool.take_copy(bytes).ok()), tag_sum: 0, extra: () })
    }

    fn with<X>(self, extra: X) -> Safe<T, X> {
        let Self { qp, cq, idle, tag_sum, extra: () } = self;
        Safe { qp, cq, idle, tag_sum, extra }
    }
}

/// Memory that a round's WRITEs must fill.
fn write_target(emulated: &Emulated) -> Result<(Remote, OtherEnd)> {
    let (region, adapter) =
        (Region::new(&emulated.pd, ROUND * PAYLOAD, Access::REMOTE_WRITE)?, emulated.adapter.clone());
    let remote = region.remote().into();
    let other_end = move || {
        region.write(0, &[0; ROUND * PAYLOAD])?;
        adapter.settle();
        ensure!(region.to_vec(0, ROUND * PAYLOAD)? == MESSAGE.repeat(ROUND), "a WRITE has not arrived");
        Ok(())
    };
    Ok((remote, Box::new(other_end)))
}

/// It is connected to itself.
fn connected(emulated: &Emulated) -> Result<Safe<Rc, ()>> {
    let mut safe =
        Safe::new(emulated, RcQp::builder(&emulated.pd).send_depth(ROUND).receive_depth(0), &MESSAGE)?;
    safe.qp.connect(&safe.qp.endpoint())?;
    Ok(safe)
}

fn writer(emulated: &Emulated) -> Result<(Safe<Rc, Remote>, OtherEnd)> {
    let (remote, other_end) = write_target(emulated)?;
    Ok((connected(emulated)?.with(remote), other_end))
}

type OwnMemory = ([Option<RegionRange>; ROUND], Remote);

fn range_writer(emulated: &Emulated) -> Result<(Safe<Rc, OwnMemory>, OtherEnd)> {
    let (remote, other_end) = write_target(emulated)?;
    let source = Region::from_memory(&emulated.pd, MESSAGE.repeat(ROUND), Access::empty())
        .map_err(mlx5dv::Error::from)?;
    let ranges = std::array::from_fn(|nth| source.range(nth * PAYLOAD..(nth + 1) * PAYLOAD).ok());
    Ok((connected(emulated)?.with((ranges, remote)), other_end))
}

fn receiver(emulated: &Emulated) -> Result<(Safe<Rc, ()>, OtherEnd)> {
    let Emulated { adapter, device, pd } = emulated;
    let mut safe = Safe::new(emulated, RcQp::builder(pd).send_depth(1).receive_depth(ROUND), &[])?;
    let (adapter, mut cq) = (adapter.clone(), CompletionQueue::new(device, ROUND)?);
    let mut sender = RcQp::builder(pd).send_depth(ROUND).receive_depth(0).create(&mut cq)?;
    sender.connect_loopback(&mut safe.qp)?;
    let pool = Pool::new(pd, ROUND, PAYLOAD)?;
    let other_end = move || {
        for _ in 0..ROUND {
            sender.post(Request::send(pool.take_copy(&MESSAGE)?))?;
        }
        adapter.settle();
        while cq.poll(ROUND, drop)? > 0 {}
        Ok(())
    };
    Ok((safe, Box::new(other_end)))
}

fn datagram_sender(emulated: &Emulated) -> Result<(Safe<Ud, Peer<QKey>>, OtherEnd)> {
    let Emulated { adapter, device, pd } = emulated;
    let safe = Safe::new(emulated, UdQp::builder(pd).send_requests(ROUND).receive_depth(0), &MESSAGE)?;
    let (adapter, mut cq) = (adapter.clone(), CompletionQueue::new(device, 2 * ROUND)?);
    let mut receiver = UdQp::builder(pd).receive_depth(ROUND).create(&mut cq)?;
    let (peer, pool) = (safe.qp.peer(&receiver.endpoint())?, Pool::new(pd, ROUND, 2 * PAYLOAD)?);
    let other_end = move || {
        for _ in 0..ROUND {
            receiver.post_receive(0, pool.take()?)?;
        }
        adapter.settle();
        let mut arrived = 0;
        while cq.poll(ROUND, |done| arrived += usize::from(done.data() == MESSAGE))? > 0 {}
        ensure!(arrived == ROUND, "{arrived} datagrams of a round have arrived");
        Ok(())
    };
    Ok((safe.with(peer), Box::new(other_end)))
}

struct DcRoute {
    peer: Peer<DcKey>,
    remote: Remote,
    _target: (DcTarget, CompletionQueue),
}

fn dc_writer(emulated: &Emulated) -> Result<(Safe<Dc, DcRoute>, OtherEnd)> {
    let Emulated { device, pd, .. } = emulated;
    let safe = Safe::new(emulated, mlx5dv::DcInitiator::builder(pd).send_requests(ROUND), &MESSAGE)?;
    let (mut cq, (remote, other_end)) = (CompletionQueue::new(device, ROUND)?, write_target(emulated)?);
    let target = DcTarget::new(pd, &mut cq, &SharedQueue::new(pd, 1)?, TARGET_KEY)?;
    let peer = safe.qp.peer(&target.endpoint(), TARGET_KEY)?;
    Ok((safe.with(DcRoute { peer, remote, _target: (target, cq) }), other_end))
}

#[inline(always)]
fn take(idle: &mut [Option<Buffer>; ROUND], tag: u64) -> Buffer {
    idle[tag as usize].take().unwrap_or_else(|| die())
}

extern "C" fn write_batches(safe: &mut Safe<Rc, Remote>) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        let remote = safe.extra;
        safe.qp.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::write(take(&mut safe.idle, nth), remote.offset(PAYLOAD as u64 * nth));
                need(batch.push(request.tag(nth)).is_ok());
            }
        });
    });
}

extern "C" fn write_singly(safe: &mut Safe<Rc, Remote>) {
    in_steps::<1, _>(safe, |safe, nth| {
        let request = Request::write(take(&mut safe.idle, nth), safe.extra.offset(PAYLOAD as u64 * nth));
        need(safe.qp.post(request.tag(nth)).is_ok());
    });
}

extern "C" fn write_ranges(safe: &mut Safe<Rc, OwnMemory>) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        let (ref mut ranges, remote) = safe.extra;
        safe.qp.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let range = ranges[nth as usize].take().unwrap_or_else(|| die());
                need(batch.push(Request::write(range, remote.offset(PAYLOAD as u64 * nth)).tag(nth)).is_ok());
            }
        });
    });
}

extern "C" fn send_datagrams(safe: &mut Safe<Ud, Peer<QKey>>) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        let peer = safe.extra;
        safe.qp.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                need(batch.push(&peer, Request::send(take(&mut safe.idle, nth)).tag(nth)).is_ok());
            }
        });
    });
}

extern "C" fn write_to_target(safe: &mut Safe<Dc, DcRoute>) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        let DcRoute { peer, remote, .. } = safe.extra;
        safe.qp.batch(|batch| {
            for nth in first..first + BATCH as u64 {
                let request = Request::write(take(&mut safe.idle, nth), remote.offset(PAYLOAD as u64 * nth));
                need(batch.push(&peer, request.tag(nth)).is_ok());
            }
        });
    });
}

extern "C" fn write_singly_to_target(safe: &mut Safe<Dc, DcRoute>) {
    in_steps::<1, _>(safe, |safe, nth| {
        let request =
            Request::write(take(&mut safe.idle, nth), safe.extra.remote.offset(PAYLOAD as u64 * nth));
        need(safe.qp.post(&safe.extra.peer, request.tag(nth)).is_ok());
    });
}

extern "C" fn receive_batches(safe: &mut Safe<Rc, ()>) {
    in_steps::<BATCH, _>(safe, |safe, first| {
        safe.qp.receive_batch(|batch| {
            for nth in first..first + BATCH as u64 {
                need(batch.push(nth, take(&mut safe.idle, nth)).is_ok());
            }
        });
    });
}

extern "C" fn poll_batches<T, X>(safe: &mut Safe<T, X>) {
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

/// For requests that have no buffer.
extern "C" fn poll_ranges(Safe { cq, tag_sum, extra: (ranges, _), .. }: &mut Safe<Rc, OwnMemory>) {
    let count = cq.poll(ROUND, |completion| {
        let tag = completion.tag();
        *tag_sum += tag;
        ranges[tag as usize] = completion.into_range();
    });
    need(count.is_ok_and(|count| count == ROUND));
}
