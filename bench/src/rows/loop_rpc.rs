//! A whole loop of the safe layer: a server with many queue pairs on one completion queue and one shared receive
//! queue. It polls, echoes each request inline, and posts the receive again. libmlx5's side is `loop_rpc.c`.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use mlx5dv::prm_layouts::ids::Qpn;
use mlx5dv::prm_layouts::values::WqeOpcode;
use mlx5dv::prm_layouts::wqe::InlineHeader;
use mlx5dv::{CompletionQueue, Inline, Pool, RcQp, Request, SharedQueue};
use zerocopy::{FromBytes, IntoBytes};

use super::Row;
use crate::baseline::Baseline;
use crate::pretend::{Emulated, Pretend};
use crate::program::{Program, keep};
use crate::verbs::{self, Api, Shape};
use crate::work::{BATCH, ROUND, STRIDE, Variants, Work, die, need, through_memory};

const MESSAGE: usize = 32;
/// One reply in this many is signalled.
const RUN: usize = 16;
/// The safe layer signals one request in every half ring by itself.
const SEND_DEPTH: usize = 2 * RUN;
/// The most requests that a client has unanswered. With a run of replies that wait for their CQE, they fit the ring.
const CREDITS: usize = 12;

pub(super) const ROWS: &[Row] = &[
    Row::without_floor("loop_rpc", |baseline| start(baseline, SMALL)),
    Row::without_floor("loop_rpc_large", |baseline| start(baseline, LARGE)),
];

#[derive(Clone, Copy)]
struct Size {
    queue_pairs: usize,
    /// The requests that wait when a round starts. A power of two.
    backlog: usize,
}

const SMALL: Size = Size { queue_pairs: 64, backlog: ROUND };
/// Its send rings alone take 2 MiB, and a request waits for 15 rounds, so that its lines are no longer at hand.
const LARGE: Size = Size { queue_pairs: 1024, backlog: 16 * ROUND };

impl Size {
    fn buffers(self) -> usize {
        self.backlog + self.backlog / 2
    }

    fn shared_receives(self) -> usize {
        2 * self.backlog - 1
    }
}

fn start(baseline: &Baseline, size: Size) -> Result<Variants> {
    check_on_emulator()?;
    let shape = Shape {
        queue_pairs: size.queue_pairs as u32,
        send_depth: SEND_DEPTH as u32,
        max_inline: MESSAGE as u32,
        // Only signalled replies need room.
        completions: (size.buffers() + size.queue_pairs * SEND_DEPTH / RUN) as u32,
        shared_receives: size.shared_receives() as u32,
        buffers: size.buffers() as u32,
        ..Shape::default()
    };
    let play = |program, adapter| Clients::start(baseline, program, adapter, size);
    let apis = [Api::Classic, Api::WrPost, Api::LazyPoll, Api::Extended];
    let mut variants = verbs::variants(baseline, ("loop_rpc", shape), &apis, play)?;

    let emulated = Emulated::new()?;
    let server = keep(Server::new(&emulated, size)?);
    server.queue_pairs.iter_mut().try_for_each(|qp| qp.connect(&qp.endpoint()))?;
    let adapter = emulated.pretend(&server.cq, Some(&server.shared), &server.queue_pairs)?;
    variants.push(("ours", Box::new(Clients::start(baseline, server, adapter, size)?)));
    Ok(variants)
}

struct Server {
    /// By their numbers, from `first`.
    queue_pairs: Vec<RcQp>,
    first: Qpn,
    cq: CompletionQueue,
    shared: SharedQueue,
    /// The requests that this round has still to answer. A round's last poll may take some of the next one's.
    owed: isize,
}

impl Server {
    /// Posts a receive for every buffer, and leaves the queue pairs to be connected.
    fn new(Emulated { device, pd, .. }: &Emulated, size: Size) -> Result<Self> {
        let pool = Pool::new(pd, size.buffers(), STRIDE as usize)?;
        let mut shared = SharedQueue::new(pd, size.shared_receives())?;
        let mut cq = CompletionQueue::new(device, size.queue_pairs * SEND_DEPTH + shared.capacity())?;
        let builder = RcQp::builder(pd).send_depth(SEND_DEPTH).shared_receives(&shared);
        let queue_pairs: Vec<_> =
            (0..size.queue_pairs).map(|_| builder.create(&mut cq)).collect::<Result<_, _>>()?;
        let first = queue_pairs[0].number();
        let mut numbered = queue_pairs.iter().zip(first.get()..);
        ensure!(
            numbered.all(|(qp, number)| qp.number().get() == number),
            "the queue pairs' numbers have a gap"
        );
        for _ in 0..size.buffers() {
            shared.post(0, pool.take()?)?;
        }
        Ok(Self { queue_pairs, first, cq, shared, owed: 0 })
    }
}

extern "C" fn serve_round(server: &mut Server) {
    server.owed += ROUND as isize;
    while server.owed > 0 {
        through_memory(server);
        let Server { queue_pairs, first, cq, shared, owed } = server;
        let (queue_pairs, first, mut requests) = (queue_pairs.as_mut_slice(), first.get(), 0);
        let count = shared.batch(
            #[inline(always)]
            |receives| {
                cq.poll(
                    BATCH,
                    #[inline(always)]
                    |done| {
                        let qpn = done.qpn();
                        // A reply was inline, so its completion has no buffer.
                        let Some(buffer) = done.into_buffer() else { return };
                        need(buffer.len() == MESSAGE);
                        let reply = Request::send(Inline(&buffer)).unsignalled();
                        need(queue_pairs[qpn.get().wrapping_sub(first) as usize].post(reply).is_ok());
                        need(receives.push(0, buffer).is_ok());
                        requests += 1;
                    },
                )
            },
        );
        need(count.is_ok_and(|count| count > 0));
        *owed -= requests;
    }
}

impl Program for Server {
    fn time(&mut self, baseline: &Baseline) -> f64 {
        baseline.time(serve_round, self)
    }
}

fn message(number: u64) -> [u64; MESSAGE / size_of::<u64>()] {
    [number, !number, number.rotate_left(32), number.swap_bytes()]
}

/// Sees that real clients get their own requests back, until every send ring has wrapped.
fn check_on_emulator() -> Result<()> {
    const SIZE: Size = Size { queue_pairs: 16, ..SMALL };
    const EACH: usize = ROUND / SIZE.queue_pairs;
    let emulated = Emulated::new()?;
    let mut server = Server::new(&emulated, SIZE)?;
    let mut cq = CompletionQueue::new(&emulated.device, 2 * ROUND)?;
    let (pool, mut clients) = (Pool::new(&emulated.pd, ROUND, MESSAGE)?, Vec::new());
    for qp in &mut server.queue_pairs {
        let mut client = RcQp::builder(&emulated.pd).send_depth(EACH).receive_depth(EACH).create(&mut cq)?;
        client.connect_loopback(qp)?;
        clients.push(client);
    }
    for round in 0..=SEND_DEPTH / EACH {
        for number in round * ROUND..(round + 1) * ROUND {
            let client = &mut clients[number % SIZE.queue_pairs];
            client.post_receive(number as u64, pool.take()?)?;
            client
                .post(Request::send(Inline(message(number as u64).as_bytes())))
                .map_err(mlx5dv::Error::from)?;
        }
        emulated.adapter.settle();
        serve_round(&mut server);
        emulated.adapter.settle();
        let mut echoes = 0;
        while let Some(done) = cq.try_next()? {
            echoes += usize::from(done.data() == message(done.tag()).as_bytes());
        }
        ensure!(echoes == ROUND, "{echoes} requests of a round have come back");
    }
    Ok(())
}

/// The clients of either side, and its adapter. Which of them sends next is random, and the same for every side.
struct Clients {
    server: &'static mut dyn Program,
    adapter: Pretend,
    backlog: usize,
    /// The client of each request that has no reply yet, oldest first.
    waiting: VecDeque<u16>,
    answered: u64,
    counts: Vec<Counts>,
    random: u64,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    requests: u8,
    replies: u8,
}

impl Clients {
    fn start(
        baseline: &Baseline,
        server: &'static mut dyn Program,
        adapter: Pretend,
        size: Size,
    ) -> Result<Self> {
        let (waiting, counts) = (VecDeque::new(), vec![Counts::default(); size.queue_pairs]);
        let mut clients =
            Self { server, adapter, backlog: size.backlog, waiting, answered: 0, counts, random: 1 };
        // Twice round the send rings, so that no page is new and the queue pairs no longer signal in step.
        for _ in 0..2 * size.queue_pairs * SEND_DEPTH / ROUND {
            clients.sample(baseline)?;
        }
        Ok(clients)
    }

    fn send_request(&mut self) -> Result<()> {
        let client = loop {
            // Knuth's MMIX generator, whose high bits are the good ones.
            self.random =
                self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            let client = (self.random >> 32) as usize % self.counts.len();
            let Counts { requests, replies } = &mut self.counts[client];
            if usize::from(requests.wrapping_sub(*replies)) < CREDITS {
                *requests = requests.wrapping_add(1);
                break client;
            }
        };
        self.adapter.deliver(client, message(self.answered + self.waiting.len() as u64).as_bytes())?;
        self.waiting.push_back(client as u16);
        Ok(())
    }

    fn take_reply(&mut self) -> Result<()> {
        let client = usize::from(self.waiting.pop_front().context("no request waits")?);
        let (wqe, replies) = (self.adapter.complete(client)?, &mut self.counts[client].replies);
        *replies = replies.wrapping_add(1);
        let Ok((header, data)) = InlineHeader::read_from_prefix(&wqe.rest) else { die() };
        ensure!(
            wqe.control.opcode() == WqeOpcode::SEND
                && wqe.is_signalled() == usize::from(*replies).is_multiple_of(RUN)
                && header.is_inline()
                && data.get(..header.byte_count() as usize) == Some(message(self.answered).as_bytes()),
            "reply {} is amiss: {wqe:?}",
            self.answered
        );
        self.answered += 1;
        Ok(())
    }
}

impl Work for Clients {
    fn sample(&mut self, baseline: &Baseline) -> Result<f64> {
        (self.waiting.len()..self.backlog).try_for_each(|_| self.send_request())?;
        let ns = self.server.time(baseline);
        (0..ROUND).try_for_each(|_| self.take_reply()).map(|()| ns)
    }
}
