//! Which queues have something to send, and which have a timer running.
//!
//! Queue pairs, DC targets and Ethernet queues share one space of numbers, so a number alone names a queue.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

#[derive(Debug, Default)]
pub(super) struct Schedule {
    ready: VecDeque<u32>,
    /// Timers are never cancelled: a queue ignores one that is out of date.
    timers: BinaryHeap<Reverse<(Duration, u32)>>,
}

impl Schedule {
    pub(super) fn push_ready(&mut self, queue: u32) {
        self.ready.push_back(queue);
    }

    pub(super) fn pop_ready(&mut self) -> Option<u32> {
        self.ready.pop_front()
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn is_ready(&self, queue: u32) -> bool {
        self.ready.contains(&queue)
    }

    /// Starts a timer for `queue`, unless `timer`, its note of the one that is running, is due no later.
    pub(super) fn set_timer(&mut self, queue: u32, timer: &mut Option<Duration>, due: Duration) {
        if timer.is_none_or(|timer| due < timer) {
            *timer = Some(due);
            self.timers.push(Reverse((due, queue)));
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.timers.peek().map(|&Reverse((due, _))| due)
    }

    /// Removes the earliest timer if it has expired, and gives its deadline and its queue.
    pub(super) fn pop_expired(&mut self, now: Duration) -> Option<(Duration, u32)> {
        self.next_deadline().filter(|&due| due <= now)?;
        self.timers.pop().map(|Reverse(timer)| timer)
    }
}
