//! The main loop: it gives queues their turns, delivers packets and frames, and fires timers.

use std::time::Duration;

use super::Device;
use super::objects::Kind;

/// How often a link is polled while the adapter is idle.
const LINK_POLL: Duration = Duration::from_millis(1);

/// What is left to do after a call of [`Device::run`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    /// Whether to call it again at once.
    pub(crate) busy: bool,
    /// How soon to call it even if no doorbell comes.
    pub(crate) wake_in: Option<Duration>,
}

impl Device {
    /// Gives every queue with work one turn.
    pub(crate) fn run(&mut self) -> Progress {
        if self.injector.is_lost() {
            return Progress { busy: false, wake_in: None };
        }
        self.platform.read_clock();
        if self.pending_doorbell.deadline().is_some_and(|deadline| deadline <= self.platform.now()) {
            self.release_doorbell();
        }
        self.release_withheld();
        let mut busy = self.wire.exchange() | self.receive_all() | self.ethernet_engine().advance_replay();
        for _ in 0..self.schedule.ready_count() {
            let Some(number) = self.schedule.pop_ready() else { break };
            busy |= self.transport_engine().serve(number)
                | self.ethernet_engine().serve(number)
                | self.receive_all();
        }
        self.cqs.flush_all_held(&mut self.platform, &mut self.eqs);
        busy |= self.transport_engine().end_waits();
        // Timers come last, so that a response which has already arrived prevents a timeout.
        while let Some((due, number)) = self.schedule.pop_expired(self.platform.now()) {
            busy |= self.transport_engine().timer(number, due);
        }
        while let Some(cqn) = self.cqs.pop_failed() {
            let users: Vec<_> = self.objects.users(Kind::Cq, cqn.get()).collect();
            for (kind, number) in users {
                match kind {
                    Kind::Sq => self.ethernet_engine().fail_sq(number),
                    Kind::Rq => self.ethernet_engine().fail_rq(number),
                    Kind::Qp => self.transport_engine().fail_with_cq(number),
                    _ => {}
                }
            }
            busy = true;
        }
        let deadlines = [
            self.schedule.next_deadline(),
            self.pending_doorbell.deadline(),
            self.withholding.values().min().copied(),
            self.ethernet.replay_retry().map(|retry| self.platform.now() + retry),
            self.wire.has_link().then_some(self.platform.now() + LINK_POLL),
        ];
        Progress {
            busy,
            wake_in: deadlines.into_iter().flatten().min().map(|due| due.saturating_sub(self.platform.now())),
        }
    }

    fn receive_all(&mut self) -> bool {
        let mut any = false;
        while let Some(packet) = self.wire.next_packet() {
            if let Err(reason) = self.transport_engine().receive(&packet) {
                self.platform.history.note_drop(packet.header.destination, reason);
            }
            self.wire.recycle(packet.payload);
            any = true;
        }
        while let Some(notification) = self.wire.next_notification() {
            if let Err(reason) = self.transport_engine().receive_notification(&notification) {
                self.platform.history.note_drop(0, reason);
            }
            any = true;
        }
        while let Some(frame) = self.wire.next_frame() {
            self.ethernet_engine().receive(&frame);
            any = true;
        }
        any
    }
}
