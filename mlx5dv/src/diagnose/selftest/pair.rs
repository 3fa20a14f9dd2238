//! Two connected queue pairs with memory, which most checks start from.

use std::time::Duration;

use super::Fixture;
use crate::error::Result;
use crate::memory::{Pd, Pool, Region};
use crate::queue::{Completion, CompletionQueue, CqError};
use crate::request::{Operation, OwnedPayload, Request};
use crate::transport::{RcBuilder, RcQp};
use crate::values::Access;

/// Several packets at any MTU, and no multiple of one.
pub(super) const LONG: usize = 10_000;
pub(super) const DEPTH: usize = 16;

pub(super) struct Pair {
    pub(super) here: RcQp,
    pub(super) there: RcQp,
    pub(super) cq: CompletionQueue,
    pub(super) pd: Pd,
    pub(super) pool: Pool,
    pub(super) region: Region,
    timeout: Duration,
}

impl Pair {
    pub(super) fn new(fixture: &Fixture<'_>) -> Result<Self> {
        Self::with(fixture, |builder| builder, RcQp::connect_loopback)
    }

    pub(super) fn with(
        fixture: &Fixture<'_>,
        choose: impl Fn(RcBuilder<'_>) -> RcBuilder<'_>,
        connect: impl FnOnce(&mut RcQp, &mut RcQp) -> Result<()>,
    ) -> Result<Self> {
        Self::on(fixture, Pd::new(fixture.device)?, choose, connect)
    }

    pub(super) fn on(
        fixture: &Fixture<'_>,
        pd: Pd,
        choose: impl Fn(RcBuilder<'_>) -> RcBuilder<'_>,
        connect: impl FnOnce(&mut RcQp, &mut RcQp) -> Result<()>,
    ) -> Result<Self> {
        let mut cq = CompletionQueue::new(fixture.device, 4 * DEPTH)?;
        let builder = choose(RcQp::builder(&pd).send_depth(DEPTH).receive_depth(DEPTH));
        let (mut here, mut there) = (builder.create(&mut cq)?, builder.create(&mut cq)?);
        connect(&mut here, &mut there)?;
        let (pool, region) = (Pool::new(&pd, DEPTH, LONG)?, Region::new(&pd, LONG, Access::REMOTE)?);
        Ok(Self { here, there, cq, pd, pool, region, timeout: fixture.options.timeout })
    }

    pub(super) fn next(&mut self) -> Result<Completion, CqError> {
        self.cq.wait(self.timeout)
    }

    /// Posts a request, and waits for it.
    pub(super) fn run<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<Completion> {
        self.here.post(request)?;
        Ok(self.next()?)
    }

    /// Runs a request that uses up a receive, and returns the receive's completion.
    pub(super) fn deliver<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<Completion> {
        self.there.post_receive(0, self.pool.take()?)?;
        self.exchange(request)
    }

    /// Like [`deliver`](Self::deliver), with a receive that is posted already.
    pub(super) fn exchange<Op: Operation, D: OwnedPayload>(
        &mut self,
        request: Request<Op, D>,
    ) -> Result<Completion> {
        let (first, second) = (self.run(request)?, self.next()?);
        Ok(if first.received_len().is_some() { first } else { second })
    }
}
