//! Arming a completion queue.

use std::os::fd::{AsFd, BorrowedFd};

use prm_layouts::doorbell::{ArmRequest, CqDoorbell, record};
use prm_layouts::values::EventType;

use crate::error::Result;
use crate::mmio::{RecordWord, Register, RegisterKind, barrier};
use crate::raw::event_channel::Channel;
use crate::raw::{CompletionRing, Cq};

/// A request carries the count of events so far in two bits.
const SEQUENCES: u8 = 4;

/// Which completions end a sleep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Wake {
    /// Any.
    #[default]
    Any,
    /// A message that its sender made [solicited](crate::Request::solicited), or a failure.
    #[doc(alias = "solicited_only")]
    Solicited,
}

impl Wake {
    pub(crate) fn is_waiting(self, ring: &CompletionRing) -> bool {
        match self {
            Self::Any => ring.peek().is_some(),
            Self::Solicited => ring.waiting().any(|entry| entry.solicited() || entry.as_error().is_some()),
        }
    }
}

/// Makes a descriptor readable when a completion queue gets a completion, for `poll` and `epoll`.
///
/// It counts the queue's events, as the adapter demands, so a queue has one for its whole life.
#[doc(alias = "ibv_comp_channel")]
#[derive(Debug)]
pub struct Notifier {
    channel: Channel,
    cq: Cq,
    sequence: u8,
}

impl Notifier {
    /// Subscribes to the completions of `cq`, which has never been armed.
    ///
    /// # Errors
    /// `Unsupported` if firmware does not report completions to programs, and `Exhausted` if the process has no
    /// descriptor left.
    pub fn new(cq: &Cq) -> Result<Self> {
        let channel = Channel::new(cq.object().device())?;
        channel.subscribe(Some(cq.object()), &[EventType::COMP], 0)?;
        Ok(Self { channel, cq: cq.clone(), sequence: 0 })
    }

    /// Clears the descriptor and asks for one event. `ring` is that of the queue.
    ///
    /// Returns whether such a completion is there already. Sleep only if not: no wake-up can then be lost. One
    /// can be spurious, so arm again after each.
    ///
    /// # Errors
    /// `System` if the descriptor cannot be read.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn arm(&mut self, ring: &CompletionRing, wake: Wake) -> Result<bool> {
        while self.channel.read()?.is_some() {
            self.sequence = (self.sequence + 1) % SEQUENCES;
        }
        if wake.is_waiting(ring) {
            return Ok(true);
        }
        let request = ArmRequest::new()
            .with_sequence(self.sequence)
            .with_solicited_only(wake == Wake::Solicited)
            .with_consumer_index(ring.consumed() & record::CQ_INDEX_MASK);
        let doorbell = CqDoorbell::new().with_request(request).with_cqn(self.cq.number());
        // SAFETY: the ring keeps its record valid and the queue its register, which is never a BlueFlame one.
        unsafe {
            RecordWord::new(ring.parts().record, record::CQ_ARM).publish(request.into_bits());
            Register::new(self.cq.uar().cq_register(), RegisterKind::Uncached)
                .ring(doorbell.into_bits().to_be());
        }
        // A completion that came before the doorbell may raise no event, so the ring is read after it.
        barrier::full();
        Ok(wake.is_waiting(ring))
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
