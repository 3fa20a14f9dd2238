//! What one measurement does, and the queues and memory that this takes.

use std::time::Duration;

use mlx5dv::{CompletionQueue, Device};
use prm_layouts::values::Mtu;
use prm_layouts::wqe::{AddressVector, BLOCK};
use serde::{Deserialize, Serialize};

use super::{Arguments, Operation, Transport};
use crate::failure::{Failure, Outcome};

pub(super) const LARGEST_SIZE: u64 = 1 << 30;
pub(super) const GREATEST_DEPTH: u64 = 8192;
pub(super) const ATOMIC_SIZE: usize = size_of::<u64>();
/// A WQE's bytes beside its inline data and its address, at most.
const WQE_OVERHEAD: usize = 48;
/// More than any adapter takes inline. The queue knows the real limit.
const MOST_INLINE: usize = 1024;
/// The most bytes under way, so that both ends fit the usual 8 MiB of locked memory.
const WINDOW_BYTES: u64 = 2 << 20;
const DEFAULT_ITERS: u64 = 100_000;
/// What the default number of messages may move; and the warm-up or the latency samples a sixteenth of it.
const DEFAULT_BYTES: u64 = 256 << 20;
const MOST_SAMPLES: u64 = 2000;
const PATIENCE: Duration = Duration::from_secs(10);
/// A rate in bytes a second that even the emulator keeps up on a busy host.
const SLOWEST: u64 = 4 << 20;

/// One measurement.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) op: Operation,
    pub(super) transport: Transport,
    /// The counter of atomics lies in device memory.
    pub(super) memic: bool,
    pub(super) size: usize,
    pub(super) verify: bool,
    pub(super) inline: bool,
    /// The most requests under way.
    pub(super) window: u64,
    pub(super) batch: u64,
    pub(super) iters: u64,
    /// The requests of the warm-up, and again of the latency samples.
    pub(super) samples: u64,
}

impl Plan {
    pub(super) fn new(arguments: &Arguments, size: usize) -> Self {
        let &Arguments { op, memic, verify, inline, depth, batch, .. } = arguments;
        let fitting = |bytes: u64, most: u64| (bytes / (size as u64).max(1)).clamp(1, most);
        let window = fitting(WINDOW_BYTES, depth);
        let iters = arguments.iters.unwrap_or(fitting(DEFAULT_BYTES, DEFAULT_ITERS));
        let samples = fitting(DEFAULT_BYTES / 16, iters.min(MOST_SAMPLES));
        // A batch as long as a shrunken window would leave the adapter idle between batches.
        let batch = batch.min(if window < depth { window.div_ceil(2) } else { window });
        let transport = arguments.transport();
        Self { op, transport, memic, size, verify, inline, window, batch, iters, samples }
    }

    /// Refuses what cannot be run. A server gets its plans from strangers.
    pub(super) fn check(&self) -> Outcome {
        let (size, is_atomic) = (self.size as u64, self.op == Operation::Atomic);
        let is_bounded = size <= LARGEST_SIZE
            && (1..=GREATEST_DEPTH).contains(&self.window)
            && self.window * size <= WINDOW_BYTES.max(size);
        Err(Failure::usage(match self.op {
            _ if !is_bounded => {
                format!("{} messages of {size} bytes at once are beyond the limits", self.window)
            }
            Operation::Read | Operation::Atomic if self.inline => {
                "only write and send can carry inline data".into()
            }
            _ if self.inline && self.size > MOST_INLINE => {
                format!("{size} bytes are too many to go inline in a WQE")
            }
            _ if is_atomic && self.size != ATOMIC_SIZE => "an atomic has 8 bytes: leave --size out".into(),
            _ if self.memic && !is_atomic => "only atomic can use --memic".into(),
            op if self.transport == Transport::Ud && op != Operation::Send => "UD carries only send".into(),
            _ => return Ok(()),
        }))
    }

    /// Refuses a datagram that is longer than the path's MTU.
    pub(super) fn check_fits(&self, mtu: Mtu) -> Outcome {
        match mtu.bytes() {
            Some(limit) if self.transport == Transport::Ud && self.size > limit => Err(Failure::usage(
                format_args!("a datagram of {} bytes is longer than the MTU of {limit}", self.size),
            )),
            _ => Ok(()),
        }
    }

    /// The initiator's send queue. No WQE may take more than half of it.
    pub(super) fn send_blocks(&self) -> usize {
        let address = if self.transport == Transport::Rc { 0 } else { size_of::<AddressVector>() };
        let bytes = address + WQE_OVERHEAD + if self.inline { self.size } else { 0 };
        self.window.max(2) as usize * bytes.div_ceil(BLOCK)
    }

    /// Where a slot of the target's region starts: on a cache line.
    pub(super) fn slot(&self, index: u64) -> usize {
        index as usize * self.size.next_multiple_of(BLOCK)
    }

    /// Whether a server gets a completion for each request, and so must give credits.
    pub(super) fn is_taken_by_server(&self) -> bool {
        self.op == Operation::Send || self.op == Operation::Write && self.verify
    }

    /// The messages that a server has room for. With a second window, a reliable request need not wait for its
    /// own credit. A datagram must, since nothing else says that it has arrived.
    pub(super) fn remote_slots(&self) -> u64 {
        let runs_ahead = self.transport != Transport::Ud && self.size as u64 <= WINDOW_BYTES;
        if runs_ahead && self.is_taken_by_server() { 2 * self.window } else { self.window }
    }

    /// How long nothing may complete before the run is given up.
    pub(super) fn patience(&self) -> Duration {
        PATIENCE + Duration::from_secs(self.size as u64 / SLOWEST)
    }
}

/// One for queues of these depths, which are rounded up, and for a target's idle send queue.
pub(super) fn completion_queue(device: &Device, blocks: usize, receives: u64) -> Outcome<CompletionQueue> {
    Ok(CompletionQueue::new(device, 2 * (blocks + receives as usize) + BLOCK)?)
}
