//! A raw queue pair in loopback.

use std::time::Duration;

use super::{Fixture, wrong};
use crate::address::{ConnectOptions, Endpoint};
use crate::deadline::Deadline;
use crate::error::Result;
use crate::memory::Pd;
use crate::raw::{CompletionRing, Cq, CqBuilder, Qp, QpBuilder, QpRings};
use crate::values::PortState;

const SLOTS: usize = 16;

pub(super) struct Looped {
    pub(super) qp: Qp,
    pub(super) rings: QpRings,
    pub(super) cq: Cq,
    completions: CompletionRing,
    _responder: Option<Qp>,
    timeout: Duration,
}

impl Looped {
    /// It is connected to itself.
    pub(super) fn new(
        fixture: &Fixture<'_>,
        pd: &Pd,
        choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>,
    ) -> Result<Self> {
        let mut it = Self::unconnected(fixture, pd, choose)?;
        let itself = it.qp.endpoint();
        connect(&mut it.qp, &itself).map(|()| it)
    }

    /// Another queue pair responds, so that a request which fails there is not just flushed here.
    pub(super) fn with_responder(
        fixture: &Fixture<'_>,
        pd: &Pd,
        choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>,
    ) -> Result<Self> {
        let mut it = Self::unconnected(fixture, pd, choose)?;
        let (mut responder, _) = QpBuilder::new(pd, &it.cq).send_blocks(SLOTS).receive_slots(0).create()?;
        connect(&mut responder, &it.qp.endpoint())?;
        connect(&mut it.qp, &responder.endpoint())?;
        Ok(Self { _responder: Some(responder), ..it })
    }

    fn unconnected(
        fixture: &Fixture<'_>,
        pd: &Pd,
        choose: impl FnOnce(QpBuilder<'_>) -> QpBuilder<'_>,
    ) -> Result<Self> {
        let (cq, completions) = CqBuilder::new(fixture.device, 2 * SLOTS).create()?;
        let (qp, rings) = choose(QpBuilder::new(pd, &cq).send_blocks(SLOTS).receive_slots(SLOTS)).create()?;
        Ok(Self { qp, rings, cq, completions, _responder: None, timeout: fixture.options.timeout })
    }

    /// Waits for a completion, and returns its tag.
    pub(super) fn next(&mut self) -> Result<u64> {
        self.next_within(self.timeout)?.ok_or_else(|| wrong("a request has not completed in time"))
    }

    pub(super) fn next_within(&mut self, time: Duration) -> Result<Option<u64>> {
        let (deadline, mut found) = (Deadline::after(time), None);
        while self.completions.poll_queue(&mut self.rings, 1, |tag, _| found = Some(tag))? == 0
            && !deadline.has_passed()
        {
            std::thread::yield_now();
        }
        Ok(found)
    }
}

fn connect(qp: &mut Qp, peer: &Endpoint) -> Result<()> {
    let force_loopback = qp.local_address().port.state != PortState::Active;
    qp.connect(peer, &ConnectOptions { force_loopback, ..ConnectOptions::default() })
}

/// An error completion, as the answer to a question. Any other error stays one.
pub(super) fn failure<T>(outcome: Result<T>) -> Result<Option<String>> {
    let Err(error) = outcome else { return Ok(None) };
    error.completion().map(|it| Some(format!("it fails with {}", it.syndrome()))).ok_or(error)
}
