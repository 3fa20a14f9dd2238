//! What a responder sends back, in the order of the requests.

use prm_layouts::values::{CqeSyndrome, EventType};

use super::atomic::Original;
use super::{Failure, Responder, keyed};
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
        original: Original,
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
        !self.replies.is_empty() && !self.stalled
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
        // A read that still lacks its page gets another RNR NAK.
        self.stalled &= place > 0;
    }

    /// Sends a burst of replies, and says whether it sent any. Fails if a read's memory cannot be read.
    pub(in crate::device::transport) fn send_replies(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
    ) -> Result<bool, Failure> {
        let mut sent = 0;
        while sent < BURST && self.has_replies() && self.send_reply(cx, target)? {
            sent += 1;
        }
        Ok(sent > 0)
    }

    fn send_reply(&mut self, cx: &mut Context, target: &mut Target) -> Result<bool, Failure> {
        let Some(&(psn, reply)) = self.replies.front() else { return Ok(false) };
        let messages = self.messages;
        let (operation, payload) = match reply {
            Reply::Acknowledge(syndrome) => (Operation::Acknowledge { syndrome, messages }, Vec::new()),
            Reply::Atomic { original, .. } => {
                let (original, rest) = original.split();
                (Operation::AtomicResponse { original, messages }, rest)
            }
            Reply::Read { .. } if !cx.wire.has_room(&self.peer.route) => return Ok(false),
            Reply::Read { scope, remote, sent, .. } => {
                return self.send_read_response(cx, target, psn + sent, scope, remote, sent).map(|()| true);
            }
        };
        self.replies.pop_front();
        cx.transmit(target.scope.queue, self.peer.packet(psn, operation, payload));
        Ok(true)
    }

    /// Sends packet `index` of the first reply, or a NAK in its place.
    fn send_read_response(
        &mut self,
        cx: &mut Context,
        target: &mut Target,
        psn: Psn,
        scope: Scope,
        remote: Remote,
        index: u32,
    ) -> Result<(), Failure> {
        let (part, offset, size) = segment(remote.length as usize, target.mtu, index);
        let (queue, messages, mut payload) = (target.scope.queue, self.messages, cx.wire.buffer());
        payload.resize(size, 0);
        let read = match size {
            _ if !target.rights.read => Err(Fault::protection("the responder no longer allows reads")),
            0 => Ok(()),
            _ => cx.data.read_keyed(keyed(scope, Access::RemoteRead, remote, offset), &mut payload),
        };
        cx.data.report_signature_errors(target.scope, target.cqn);
        let Err(fault) = read else {
            match self.replies.front_mut() {
                Some((_, Reply::Read { sent, .. })) if !part.last => *sent += 1,
                _ => _ = self.replies.pop_front(),
            }
            cx.transmit(queue, self.peer.packet(psn, Operation::ReadResponse { part, messages }, payload));
            return Ok(());
        };
        cx.wire.recycle(payload);
        // The later replies keep their places behind it, and the NAK keeps the requester from timing out.
        let waited = self.page_fault.wait(
            cx,
            queue,
            self.peer.service,
            fault,
            Cause::Remote { remote, access: Access::RemoteRead },
        );
        self.stalled = waited.is_ok();
        let syndrome =
            if self.stalled { AckSyndrome::RnrNak(target.rnr_timer) } else { AckSyndrome::AccessError };
        cx.transmit(queue, self.peer.packet(psn, Operation::Acknowledge { syndrome, messages }, Vec::new()));
        waited.map_err(|fault| {
            self.replies.clear();
            self.refused = Some(syndrome);
            let fault = Fault::new(CqeSyndrome::LOCAL_ACCESS_ERR, fault.reason);
            self.fail_receive(cx, target, fault, EventType::WQ_ACCESS_ERROR)
        })
    }
}
