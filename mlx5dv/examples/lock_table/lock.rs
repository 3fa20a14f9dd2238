//! A fair reader-writer lock of 16 bytes, taken by masked fetch-adds.
//!
//! Its first word counts the readers and the writers that have asked, and its second those that have finished. One
//! atomic takes a ticket and reads all four counts. They wrap at 32 bits, as no carry leaves a field.

use std::time::{Duration, Instant};

use mlx5dv::{CompletionQueue, ConnectOptions, Pd, Pool, RcQp, RemoteRegion, Request, Result};

type Words = [u64; 2];

/// The size of a lock, and its alignment. A lock of zeros is free.
pub(crate) const LOCK_BYTES: usize = size_of::<Words>();
/// The top bit of each count.
const BOUNDARIES: Words = [0x8000_0000_8000_0000; 2];
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
}

impl Mode {
    /// One in its half of a word.
    fn one(self) -> u64 {
        match self {
            Self::Read => 1,
            Self::Write => 1 << u32::BITS,
        }
    }

    /// The halves that count those who exclude it.
    fn excluded_by(self) -> u64 {
        match self {
            Self::Read => u64::MAX << u32::BITS,
            Self::Write => u64::MAX,
        }
    }
}

/// What a lock held when a client asked for it.
#[derive(Debug)]
pub(crate) struct Ticket(Words);

/// A connection to a table of locks.
#[derive(Debug)]
pub(crate) struct Client {
    qp: RcQp,
    cq: CompletionQueue,
    replies: Pool,
    table: RemoteRegion,
}

impl Client {
    /// Connects to `server`, a new queue pair in the table's domain.
    pub(crate) fn connect(
        server: &mut RcQp,
        pd: &Pd,
        table: RemoteRegion,
        options: &ConnectOptions,
    ) -> Result<Self> {
        let mut cq = CompletionQueue::new(pd.device(), 16)?;
        let mut qp = RcQp::builder(pd).send_depth(16).receive_depth(0).create(&mut cq)?;
        qp.connect_with(&server.endpoint(), options)?;
        server.connect_with(&qp.endpoint(), options)?;
        Ok(Self { qp, cq, replies: Pool::new(pd, 1, LOCK_BYTES)?, table })
    }

    pub(crate) fn acquire(&mut self, lock: usize, mode: Mode) -> Result<()> {
        let ticket = self.take_ticket(lock, mode)?;
        self.wait_for_turn(lock, mode, ticket)
    }

    pub(crate) fn take_ticket(&mut self, lock: usize, mode: Mode) -> Result<Ticket> {
        self.add(lock, [mode.one(), 0]).map(Ticket)
    }

    /// Waits until all who asked earlier, and exclude `mode`, have finished.
    pub(crate) fn wait_for_turn(&mut self, lock: usize, mode: Mode, ticket: Ticket) -> Result<()> {
        let (Ticket([asked, mut finished]), started) = (ticket, Instant::now());
        while (asked ^ finished) & mode.excluded_by() != 0 {
            assert!(started.elapsed() < PATIENCE, "lock {lock} has not been released");
            [_, finished] = self.add(lock, [0, 0])?;
        }
        Ok(())
    }

    pub(crate) fn release(&mut self, lock: usize, mode: Mode) -> Result<()> {
        self.add(lock, [0, mode.one()]).map(drop)
    }

    /// Returns what the lock held before.
    pub(crate) fn add(&mut self, lock: usize, addend: Words) -> Result<Words> {
        let place = self.table.at((lock * LOCK_BYTES) as u64, LOCK_BYTES)?;
        self.qp.post(Request::masked_fetch_add(self.replies.take()?, place, addend, BOUNDARIES))?;
        let done = self.cq.wait(PATIENCE)?;
        Ok(done.atomic_words().unwrap_or_else(|| unreachable!("only these atomics complete here")))
    }
}
