//! Ethernet on the safe layer, with default queues: sending, receiving, and the whole loop that forwards. No side reads
//! a frame's bytes. libmlx5's side is `ethernet.c`.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use mlx5dv::ethernet::{Compression, Filter, Flow, Mac, Priority, ReceiveQueue, SendQueue, Tir};
use mlx5dv::{Buffer, Device, Inline, Pd, Pool};

use super::Row;
use crate::baseline::Baseline;
use crate::pretend::{Emulated, Port, PortView};
use crate::program::Program;
use crate::verbs::{Api, CProgram};
use crate::work::{BATCH, ROUND, Variants, Work, die, in_steps, need};

const FRAME_BYTES: usize = 64;
/// Their rings and tables take over 4 MiB.
const MANY_PORTS: usize = 32;

pub(super) const ROWS: &[Row] = &[
    Row::without_floor("safe_eth_x32", |it| start(it, Job::Send, 1, Compression::Off)),
    Row::without_floor("safe_eth_rx_x32", |it| start(it, Job::Receive, 1, Compression::Off)),
    Row::without_floor("safe_eth_rx_basic_x32", |it| start(it, Job::Receive, 1, Compression::Basic)),
    Row::without_floor("loop_forward", |it| start(it, Job::Forward, 1, Compression::Off)),
    Row::without_floor("loop_forward_basic", |it| start(it, Job::Forward, 1, Compression::Basic)),
    Row::without_floor("loop_forward_large", |it| start(it, Job::Forward, MANY_PORTS, Compression::Off)),
];

/// `enum job`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Job {
    Send,
    Receive,
    Forward,
}

trait Side: Program {
    /// Of the addresses and lengths of the frames that the last round has received and not sent.
    fn sum(&self) -> u64;
}

fn start(baseline: &Baseline, job: Job, ports: usize, compression: Compression) -> Result<Variants> {
    let apis: &[Api] = match job {
        Job::Send => &[Api::Classic, Api::WrPost],
        Job::Receive => &[Api::Classic, Api::LazyPoll],
        Job::Forward => &[Api::Classic, Api::WrPost, Api::LazyPoll, Api::Extended],
    };
    let mut variants = Variants::new();
    for &api in apis {
        let (theirs, views) = Theirs::new(baseline, job, ports as u32, api)?;
        // libmlx5 cannot read compressed completions.
        variants.push((api.name(), Box::new(Wire::start(baseline, Box::new(theirs), &views, job, false)?)));
    }
    if job == Job::Forward {
        check_on_emulator(compression)?;
    }
    let emulated = Emulated::new()?;
    let ours = Ours::new(&emulated.pd, job, ports, compression)?;
    let views = ours.ports.iter().map(|(receiver, sender)| PortView::of(&emulated, receiver, sender));
    let (views, is_compressed) = (views.collect::<Result<Vec<_>>>()?, compression != Compression::Off);
    variants.push(("ours", Box::new(Wire::start(baseline, Box::new(ours), &views, job, is_compressed)?)));
    Ok(variants)
}

struct Theirs {
    program: CProgram,
    sum: unsafe extern "C" fn(&CProgram) -> u64,
}

impl Theirs {
    fn new(baseline: &Baseline, job: Job, ports: u32, api: Api) -> Result<(Self, Vec<PortView>)> {
        // SAFETY: `ethernet.c` has functions of these types, and never destroys the rings that they give.
        unsafe {
            let create = baseline.function::<unsafe extern "C" fn(u32, Job, Api) -> CProgram>("ethernet")?;
            let view =
                baseline.function::<unsafe extern "C" fn(&CProgram, u32) -> PortView>("ethernet_port")?;
            let program = create(ports, job, api);
            let views = (0..ports).map(|nth| view(&program, nth)).collect();
            Ok((Self { program, sum: baseline.function("ethernet_sum")? }, views))
        }
    }
}

impl Program for Theirs {
    fn time(&mut self, baseline: &Baseline) -> f64 {
        self.program.time(baseline)
    }

    fn after(&mut self) -> Result<()> {
        self.program.after()
    }
}

impl Side for Theirs {
    fn sum(&self) -> u64 {
        // SAFETY: the program is one of that file's.
        unsafe { (self.sum)(&self.program) }
    }
}

struct Ours {
    job: Job,
    /// They take turns.
    ports: Vec<(ReceiveQueue, SendQueue)>,
    turn: usize,
    pool: Pool,
    /// The frames that the next round sends, if it receives none.
    batches: Vec<Vec<Buffer>>,
    sum: u64,
}

impl Ours {
    fn new(pd: &Pd, job: Job, ports: usize, compression: Compression) -> Result<Self> {
        let receiver = ReceiveQueue::builder(pd).compression(compression);
        let ports =
            (0..ports).map(|_| Ok((receiver.create()?, SendQueue::new(pd)?))).collect::<Result<_>>()?;
        let batches = (0..ROUND / BATCH).map(|_| Vec::new()).collect();
        Ok(Self { job, ports, turn: 0, pool: Pool::new(pd, ROUND, FRAME_BYTES)?, batches, sum: 0 })
    }
}

extern "C" fn send_round(ours: &mut Ours) {
    in_steps::<BATCH, _>(ours, |ours, first| {
        let frames = ours.batches[first as usize / BATCH].drain(..);
        ours.ports[0].1.batch(|batch| frames.for_each(|frame| need(batch.push(frame).is_ok())));
    });
}

extern "C" fn receive_round(ours: &mut Ours) {
    ours.sum = 0;
    in_steps::<BATCH, _>(ours, |ours, _| {
        let mut sum = 0;
        let count = ours.ports[0].0.receive(BATCH, |frame| sum += frame.as_ptr().addr() + frame.len());
        need(count.is_ok_and(|count| count == BATCH));
        ours.sum += sum as u64;
    });
}

extern "C" fn forward_round(ours: &mut Ours) {
    in_steps::<BATCH, _>(ours, |Ours { ports, turn, .. }, _| {
        let Some((receiver, sender)) = ports.get_mut(*turn) else { die() };
        let count = sender.batch(|batch| receiver.receive(BATCH, |frame| drop(batch.push(frame.keep()))));
        need(count.is_ok_and(|count| count == BATCH) && sender.reclaim().is_ok());
        *turn = if *turn + 1 == ports.len() { 0 } else { *turn + 1 };
    });
}

impl Program for Ours {
    fn before(&mut self) -> Result<()> {
        for batch in self.batches.iter_mut().filter(|_| self.job == Job::Send) {
            (0..BATCH).try_for_each(|_| self.pool.take_len(FRAME_BYTES).map(|frame| batch.push(frame)))?;
        }
        Ok(())
    }

    fn time(&mut self, baseline: &Baseline) -> f64 {
        let round = match self.job {
            Job::Send => send_round,
            Job::Receive => receive_round,
            Job::Forward => forward_round,
        };
        baseline.time(round, self)
    }

    fn after(&mut self) -> Result<()> {
        if self.job == Job::Send {
            self.ports[0].1.reclaim()?;
        }
        Ok(())
    }
}

impl Side for Ours {
    fn sum(&self) -> u64 {
        self.sum
    }
}

/// Sees that every frame comes back with its own bytes, until each buffer has been used twice.
fn check_on_emulator(compression: Compression) -> Result<()> {
    const ADDRESS: Mac = Mac([2, 0, 0, 0, 0, 2]);
    const ROUNDS: usize = 8;
    let Emulated { adapter, pd, .. } = &Emulated::new()?;
    let far = Pd::new(&Device::open_emulated(adapter)?)?;
    let mut ours = Ours::new(pd, Job::Forward, 1, compression)?;
    let (mut replies, mut sender) = (ReceiveQueue::new(&far)?, SendQueue::new(&far)?);
    let filter = Filter::any().destination_mac(ADDRESS);
    let attach = |queue| Flow::new(&Tir::direct(queue)?, &filter, Priority::FIRST);
    let _flows = (attach(&ours.ports[0].0)?, attach(&replies)?);
    let frame = |nth: usize| [&ADDRESS.0[..], &nth.to_ne_bytes().repeat(7), &[0; 2]].concat();
    for first in (0..ROUNDS * ROUND).step_by(ROUND) {
        let (frames, mut returned) = (Vec::from_iter((first..first + ROUND).map(frame)), Vec::new());
        need(sender.batch(|batch| frames.iter().all(|frame| batch.push(Inline(frame)).is_ok())));
        adapter.settle();
        forward_round(&mut ours);
        adapter.settle();
        sender.reclaim()?;
        replies.receive(2 * ROUND, |frame| returned.push(frame.to_vec()))?;
        ensure!(returned == frames, "a frame from number {first} on has not come back");
    }
    Ok(())
}

/// Plays the adapter for either side. Each port has a round of frames waiting, and gets more as soon as a round has
/// taken some.
struct Wire {
    side: &'static mut dyn Side,
    /// With the addresses of the batches that wait.
    ports: Vec<(Port, VecDeque<[u64; BATCH]>)>,
    turn: usize,
    job: Job,
    is_compressed: bool,
}

impl Wire {
    fn start(
        baseline: &Baseline,
        side: Box<dyn Side>,
        views: &[PortView],
        job: Job,
        is_compressed: bool,
    ) -> Result<Self> {
        /// Once round every ring of a port, so that no page is new.
        const WARM_ROUNDS: usize = 64;
        let waiting = if job == Job::Send { 0 } else { ROUND / BATCH };
        let port = |view| {
            let mut port = Port::new(view)?;
            let batches = (0..waiting).map(|_| port.deliver(FRAME_BYTES as u32, is_compressed));
            batches.collect::<Result<_>>().map(|batches| (port, batches))
        };
        let ports = views.iter().map(port).collect::<Result<_>>()?;
        let mut wire = Self { side: Box::leak(side), ports, turn: 0, job, is_compressed };
        (0..WARM_ROUNDS * views.len()).try_for_each(|_| wire.sample(baseline).map(drop))?;
        Ok(wire)
    }

    /// Answers one step of a round, and returns what that should have added to its sum.
    fn answer(&mut self) -> Result<u64> {
        let (port, waiting) = &mut self.ports[self.turn];
        let taken = waiting.pop_front();
        if taken.is_some() {
            waiting.push_back(port.deliver(FRAME_BYTES as u32, self.is_compressed)?);
        }
        if self.job == Job::Receive {
            return Ok(taken.context("no frame was waiting")?.iter().map(|it| it + FRAME_BYTES as u64).sum());
        }
        let sent = port.complete()?;
        ensure!(
            sent.iter().map(|frame| frame.byte_count() as usize).eq([FRAME_BYTES; BATCH])
                && taken.is_none_or(|taken| sent.iter().map(|frame| frame.addr()).eq(taken)),
            "a frame is amiss in {sent:?}"
        );
        self.turn = (self.turn + 1) % self.ports.len();
        Ok(0)
    }
}

impl Work for Wire {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        self.side.before()?;
        let ns = self.side.time(baseline);
        let sum = (0..ROUND / BATCH).map(|_| self.answer()).sum::<Result<u64>>()?;
        ensure!(sum == self.side.sum(), "a received frame is amiss");
        self.side.after().map(|()| ns)
    }
}
