//! A whole loop of the safe layer: post, poll, reuse. Each buffer that completes is written again, on the queue pair
//! whose turn it is. libmlx5's side is `loop_write.c`.

use anyhow::{Result, ensure};
use mlx5dv::prm_layouts::values::WqeOpcode;
use mlx5dv::prm_layouts::wqe::{DataSegment, RemoteSegment};
use mlx5dv::{Access, Buffer, CompletionQueue, Pool, RcQp, Region, Remote, Request, SendBatch};
use zerocopy::FromBytes;

use super::Row;
use crate::baseline::Baseline;
use crate::pretend::{Emulated, Pretend, looped};
use crate::program::{Program, keep};
use crate::verbs::{self, Api, Shape};
use crate::work::{BATCH, PAYLOAD, ROUND, Variants, Work, die, in_steps, need};

/// One WRITE in this many is signalled.
const RUN: u64 = 16;

pub(super) const ROWS: &[Row] = &[
    Row::without_floor("loop_write", |baseline| start(baseline, SMALL)),
    Row::without_floor("loop_write_large", |baseline| start(baseline, LARGE)),
];

#[derive(Clone, Copy)]
struct Size {
    queue_pairs: usize,
    /// All are in flight. A power of two.
    buffers: usize,
}

const SMALL: Size = Size { queue_pairs: 1, buffers: ROUND };
/// Its send rings alone take 4 MiB.
const LARGE: Size = Size { queue_pairs: 512, buffers: 1 << 15 };
/// Enough to see on the emulator that the queue pairs take turns.
const CHECKED: Size = Size { queue_pairs: 4, buffers: 2 * ROUND };

impl Size {
    fn send_depth(self) -> usize {
        2 * self.buffers / self.queue_pairs
    }
}

fn start(baseline: &Baseline, size: Size) -> Result<Variants> {
    check_on_emulator()?;
    let shape = Shape {
        queue_pairs: size.queue_pairs as u32,
        send_depth: size.send_depth() as u32,
        completions: (size.buffers / RUN as usize) as u32,
        buffers: size.buffers as u32,
        ..Shape::default()
    };
    let play = |program, adapter| Target::start(baseline, program, adapter, size);
    let mut variants =
        verbs::variants(baseline, ("loop_write", shape), &[Api::Classic, Api::Extended], play)?;

    let emulated = Emulated::new()?;
    let writer = keep(Writer::new(&emulated, size)?);
    let adapter = emulated.pretend(&writer.cq, None, &writer.queue_pairs)?;
    variants.push(("ours", Box::new(Target::start(baseline, writer, adapter, size)?)));
    Ok(variants)
}

struct Writer {
    /// Each is connected to itself.
    queue_pairs: Vec<RcQp>,
    turn: usize,
    cq: CompletionQueue,
    stream: Stream,
    target: Region,
}

/// Where the next WRITE goes.
#[derive(Clone, Copy)]
struct Stream {
    remote: Remote,
    mask: u64,
    written: u64,
}

impl Stream {
    #[inline(always)]
    fn push(&mut self, batch: &mut SendBatch<'_>, buffer: Buffer) {
        let request = Request::write(buffer, self.remote.offset(PAYLOAD as u64 * (self.written & self.mask)));
        self.written += 1;
        need(batch.push(request.signalled(self.written.is_multiple_of(RUN))).is_ok());
    }
}

impl Writer {
    /// Posts every buffer once. Each holds its number, from 1.
    fn new(Emulated { device, pd, .. }: &Emulated, size: Size) -> Result<Self> {
        let mut cq = CompletionQueue::new(device, size.queue_pairs * size.send_depth())?;
        let builder = RcQp::builder(pd).send_depth(size.send_depth()).receive_depth(0);
        let create = |_| looped(builder.create(&mut cq)?);
        let mut queue_pairs: Vec<_> = (0..size.queue_pairs).map(create).collect::<Result<_, _>>()?;
        let pool = Pool::new(pd, size.buffers, PAYLOAD)?;
        let target = Region::new(pd, size.buffers * PAYLOAD, Access::REMOTE_WRITE)?;
        let mut stream = Stream { remote: target.remote().into(), mask: size.buffers as u64 - 1, written: 0 };
        for turn in 0..size.buffers / BATCH {
            queue_pairs[turn % size.queue_pairs].batch(|batch| {
                (0..BATCH).try_for_each(|_| {
                    let mut buffer = pool.take_len(PAYLOAD)?;
                    *buffer.first_chunk_mut().unwrap_or_else(|| die()) = (stream.written + 1).to_ne_bytes();
                    stream.push(batch, buffer);
                    anyhow::Ok(())
                })
            })?;
        }
        Ok(Self { queue_pairs, turn: 0, cq, stream, target })
    }
}

extern "C" fn write_round(writer: &mut Writer) {
    in_steps::<BATCH, _>(writer, |Writer { queue_pairs, turn, cq, stream, .. }, _| {
        let mut next = *stream;
        let count = queue_pairs[*turn].batch(
            #[inline(always)]
            |batch| {
                cq.poll(
                    BATCH,
                    #[inline(always)]
                    |done| next.push(batch, done.into_buffer().unwrap_or_else(|| die())),
                )
            },
        );
        need(count.is_ok_and(|count| count == BATCH));
        *stream = next;
        *turn = if *turn + 1 == queue_pairs.len() { 0 } else { *turn + 1 };
    });
}

impl Program for Writer {
    fn time(&mut self, baseline: &Baseline) -> f64 {
        baseline.time(write_round, self)
    }
}

/// Sees that each pass over the target brings every buffer's bytes there once.
fn check_on_emulator() -> Result<()> {
    const PASSES: usize = 4;
    let emulated = Emulated::new()?;
    let mut writer = Writer::new(&emulated, CHECKED)?;
    for _ in 0..PASSES {
        writer.target.write(0, &[0; CHECKED.buffers * PAYLOAD])?;
        emulated.adapter.settle();
        let numbers = (0..CHECKED.buffers).map(|nth| writer.target.load(nth * PAYLOAD));
        let mut numbers: Vec<u64> = numbers.collect::<Result<_, _>>()?;
        numbers.sort_unstable();
        ensure!(numbers.into_iter().eq(1..=CHECKED.buffers as u64), "a WRITE has not arrived");
        (0..CHECKED.buffers / ROUND).for_each(|_| write_round(&mut writer));
    }
    Ok(())
}

/// Completes the WRITEs of either side as soon as a round has posted them. Their CQEs then wait behind those of all
/// other buffers.
struct Target {
    program: &'static mut dyn Program,
    adapter: Pretend,
    size: Size,
    completed: usize,
    first_address: Option<u64>,
}

impl Target {
    fn start(
        baseline: &Baseline,
        program: &'static mut dyn Program,
        adapter: Pretend,
        size: Size,
    ) -> Result<Self> {
        let mut target = Self { program, adapter, size, completed: 0, first_address: None };
        target.complete(size.buffers)?;
        // Once round every ring, so that no page is new.
        for _ in 0..size.queue_pairs * size.send_depth() / ROUND {
            target.sample(baseline)?;
        }
        Ok(target)
    }

    fn complete(&mut self, count: usize) -> Result<()> {
        for nth in self.completed..self.completed + count {
            let wqe = self.adapter.complete(nth / BATCH % self.adapter.queue_pairs())?;
            let Ok((remote, rest)) = RemoteSegment::read_from_prefix(&wqe.rest) else { die() };
            let Ok((data, _)) = DataSegment::read_from_prefix(rest) else { die() };
            let offset = remote.raddr() - *self.first_address.get_or_insert(remote.raddr());
            ensure!(
                wqe.control.opcode() == WqeOpcode::RDMA_WRITE
                    && wqe.is_signalled() == (nth as u64 + 1).is_multiple_of(RUN)
                    && (offset as usize, data.byte_count() as usize)
                        == (nth % self.size.buffers * PAYLOAD, PAYLOAD),
                "WRITE {nth} is amiss: {wqe:?}"
            );
        }
        self.completed += count;
        Ok(())
    }
}

impl Work for Target {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        let ns = self.program.time(baseline);
        self.complete(ROUND).map(|()| ns)
    }
}
