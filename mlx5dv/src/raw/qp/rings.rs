//! Both rings of a queue pair.

use crate::raw::polled::is_send;
use crate::raw::{Entry, PollError, ReceiveRing, SendRing};

/// The rings of a queue pair. They can be moved apart, to different threads.
#[derive(Debug)]
pub struct QpRings {
    /// The send queue.
    pub send: SendRing,
    /// The receive queue, if it has one of its own.
    pub receive: Option<ReceiveRing>,
}

impl QpRings {
    /// Hands a CQE of this queue pair to the ring that it is for, and returns its tag.
    ///
    /// # Errors
    /// As for [`SendRing::complete`].
    #[inline(always)]
    pub fn complete(&mut self, entry: Entry<'_>) -> Result<u64, PollError> {
        match &mut self.receive {
            Some(receive) if !is_send(entry.opcode()) => receive.complete(entry),
            _ => self.send.complete(entry),
        }
    }
}
