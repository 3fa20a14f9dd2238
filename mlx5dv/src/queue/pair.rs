//! A queue pair of any transport with its work queues.

use std::sync::Arc;

use super::in_flight::InFlight;
use super::members::DropState;
use super::{ReceiveQueue, SendQueue, SrqUser};
use crate::error::{Error, Result};
use crate::raw::Qp;
use crate::raw::qp::QpObject;

/// The queues are valid for as long as the queue pair, so they are declared, and dropped, first.
#[derive(Debug)]
pub(crate) struct Pair {
    pub(crate) send: SendQueue,
    pub(crate) receive: Option<ReceiveQueue>,
    /// Present if it takes from a shared queue.
    pub(super) srq_user: Option<SrqUser<Arc<QpObject>>>,
    /// Apart, so that what posting touches of many queue pairs lies close together.
    pub(crate) qp: Box<Qp>,
    pub(super) drop_state: Arc<DropState>,
    /// The send count after the NOP that a drain last posted for itself.
    pub(super) drain_nop_end: Option<u16>,
}

impl Drop for Pair {
    fn drop(&mut self) {
        // Stopping it flushes its requests, which are not to be reported.
        self.drop_state.set_dropped();
    }
}

impl Pair {
    /// Fails if it has been stopped for good.
    pub(crate) fn check_running(&self) -> Result<()> {
        self.srq_user.iter().try_for_each(|srq_user| srq_user.with(|_| Ok(())))
    }

    fn in_flight(&self) -> impl Iterator<Item = &InFlight> {
        [self.send.in_flight()].into_iter().chain(self.receive.as_ref().map(ReceiveQueue::in_flight))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight().all(InFlight::is_empty)
    }

    /// Lets requests in, unless it has to be connected first.
    pub(super) fn open_if_connectionless(&mut self) {
        if !self.qp.is_connected_transport() {
            self.send.open();
        }
    }

    pub(crate) fn reset(&mut self) -> Result<()> {
        if !self.is_idle() {
            let message = format!("QP {} cannot be reset while requests are outstanding", self.qp.number());
            return Err(Error::invalid(message).with_advice("drain it first"));
        }
        let Self { send, receive, srq_user, qp, drain_nop_end, .. } = self;
        let mut reset = || {
            // SAFETY: all its requests have been polled, so no CQE of theirs is left, and the rings start anew.
            unsafe {
                qp.reset()?;
                send.reset();
                receive.iter_mut().for_each(|queue| queue.reset());
            }
            *drain_nop_end = None;
            qp.start()
        };
        match srq_user {
            Some(srq_user) => srq_user.with(|_| reset()),
            None => reset(),
        }?;
        self.open_if_connectionless();
        Ok(())
    }
}
