//! What a responder sends back, in the order of the requests.

use super::{Responder, keyed};
use crate::device::fault::Fault;
use crate::device::function::counters::sets::QueueCounter;
use crate::device::limits;
use crate::device::memory::access::{Access, Scope};
use crate::device::transport::page_fault::Cause;
use crate::device::transport::target::Target;
use crate::device::transport::{BURST, Context, packet_count, segment};
use crate::wire::packet::{AckSyndrome, Operation, Packet, Psn, Remote};

/// How many replies may wait before requests that come out of order go unanswered.
const MAX_REPLIES: usize = 128;
/// How far past the expected PSN a packet may be, and still be taken for the start of a retry.
const RETRY_START_WINDOW: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) enum Reply {
    Acknowledge(AckSyndrome),
    /// Memory is read as the packets go out, so a later write that is not fenced can show in them.
    Read {
        scope: Scope,
        remote: Remote,
        sent: u32,
        repeated: bool,
    },
    Atomic {
        original: u64,
        repeated: bool,
    },
}

impl Reply {
    /// Whether it counts against `log_rra_max`.
    pub(super) fn holds_resource(self) -> bool {
        matches!(self, Self::Read { repeated: false, .. } | Self::Atomic { repeated: false, .. })
    }
}

impl Responder {
    pub(in crate::device::transport) fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Acknowledges all that has been carried out.
    pub(super) fn acknowledge(&mut self) {
        if let Some((_, Reply::Acknowledge(AckSyndrome::Ack))) = self.replies.back() {
            self.replies.pop_back();
        }
        self.replies.push_back((self.expected.previous(), Reply::Acknowledge(AckSyndrome::Ack)));
    }

    /// Sends a NAK that makes the requester retry from the expected PSN. `latest` is the PSN that has arrived.
    pub(super) fn request_retry(&mut self, syndrome: AckSyndrome, latest: Psn) {
        self.last_out_of_order = Some(latest);
        if self.replies.len() < MAX_REPLIES {
            self.replies.push_back((self.expected, Reply::Acknowledge(syndrome)));
        }
    }

    /// Ends the stream at the expected PSN.
    pub(in crate::device::transport) fn refuse(&mut self, syndrome: AckSyndrome) {
        self.refused = Some(syndrome);
        self.replies.push_back((self.expected, Reply::Acknowledge(syndrome)));
    }

    /// Answers a request that has come before, has come too early, or follows a refusal.
    pub(super) fn answer_out_of_order(&mut self, cx: &mut Context, target: &Target, packet: &Packet) {
        let (psn, mtu) = (packet.header.psn, target.mtu);
        if self.replies.len() >= MAX_REPLIES {
            return;
        }
        if !psn.is_before(self.expected) {
            // A gap gets one NAK, and another only if the retry starts with the same gap.
            let is_new_gap = self
                .last_out_of_order
                .is_none_or(|latest| psn.is_before(latest) && psn.since(self.expected) <= RETRY_START_WINDOW);
            match self.refused {
                Some(syndrome) if psn == self.expected => self.refuse(syndrome),
                None if is_new_gap => {
                    cx.count(target.counter_set, QueueCounter::OutOfSequence);
                    self.request_retry(AckSyndrome::OutOfSequence, psn);
                }
                _ => self.last_out_of_order = Some(psn),
            }
            return;
        }
        cx.count(target.counter_set, QueueCounter::DuplicateRequests);
        let (reply, packets) = match packet.header.operation {
            Operation::Read(remote) if remote.length <= 1 << limits::LOG_MAX_MESSAGE => {
                let Some(scope) = target.scope_of(cx.srqs, packet.header.service) else { return };
                (
                    Reply::Read { scope, remote, sent: 0, repeated: true },
                    packet_count(remote.length as usize, mtu),
                )
            }
            Operation::Atomic(..) => match self.results.iter().find(|(done, _)| *done == psn) {
                Some(&(_, original)) => (Reply::Atomic { original, repeated: true }, 1),
                None => return,
            },
            _ if packet.header.ack_request => return self.acknowledge(),
            _ => return,
        };
        // The new reply takes the place of an unfinished one to the same request.
        self.replies.retain(|&(first, queued)| match queued {
            Reply::Read { remote, .. } => first + packet_count(remote.length as usize, mtu) != psn + packets,
            Reply::Atomic { .. } => first != psn,
            Reply::Acknowledge(_) => true,
        });
        let place = self.replies.iter().take_while(|(first, _)| first.is_before(psn)).count();
        self.replies.insert(place, (psn, reply));
    }

    /// Sends a burst of replies, and says whether it sent any.
    pub(in crate::device::transport) fn send_replies(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
    ) -> bool {
        (0..BURST).take_while(|_| self.send_reply(cx, target)).count() > 0
    }

    fn send_reply(&mut self, cx: &mut Context, target: &mut Target) -> bool {
        let has_room = cx.wire.has_room(&self.peer.route);
        let may_go = |(_, reply): &&mut (Psn, Reply)| has_room || !matches!(reply, Reply::Read { .. });
        let Some((first, reply)) = self.replies.front_mut().filter(may_go) else { return false };
        let (mut psn, messages) = (*first, self.messages);
        let (mut payload, mut finished) = (cx.wire.buffer(), true);
        let operation = match reply {
            &mut Reply::Acknowledge(syndrome) => Operation::Acknowledge { syndrome, messages },
            &mut Reply::Atomic { original, .. } => Operation::AtomicResponse { original, messages },
            Reply::Read { scope, remote, sent, .. } => {
                let (part, offset, size) = segment(remote.length as usize, target.mtu, *sent);
                (psn, *sent) = (psn + *sent, *sent + 1);
                payload.resize(size, 0);
                let at = keyed(*scope, Access::RemoteRead, *remote, offset);
                let read = match size {
                    _ if !target.rights.read => {
                        Err(Fault::protection("the responder no longer allows reads"))
                    }
                    0 => Ok(()),
                    _ => cx.data.read_keyed(at, &mut payload),
                };
                let cause = Cause::Remote { remote: *remote, writes: false };
                match read.map_err(|fault| target.page_fault.wait(cx, target.scope.queue, fault, cause)) {
                    Ok(()) => {
                        finished = part.last;
                        Operation::ReadResponse { part, messages }
                    }
                    Err(waited) => {
                        payload.clear();
                        // The requester sends all from here again, so the later replies are dropped too.
                        if waited.is_ok() {
                            self.replies.clear();
                        }
                        let syndrome = waited
                            .map_or(AckSyndrome::AccessError, |()| AckSyndrome::RnrNak(target.rnr_timer));
                        Operation::Acknowledge { syndrome, messages }
                    }
                }
            }
        };
        if finished {
            self.replies.pop_front();
        }
        cx.transmit(target.scope.queue, self.peer.packet(psn, operation, payload));
        true
    }
}
