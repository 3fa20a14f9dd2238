//! Raw Ethernet: send and receive queues, and the steering between the port and them.
//!
//! A frame leaves a send queue for the port and, by loopback, for steering, where frames from the port go too.
//! Flow tables pick TIRs, a TIR picks a receive queue by hash, and the queue takes it into its buffers.

pub(crate) mod caps;
mod egress;
mod engine;
pub(crate) mod flow_tables;
mod hash;
mod headers;
mod ingress;
pub(crate) mod interfaces;
mod offload;
mod replay;
mod rq;
mod sq;
pub(crate) mod wq;

use std::time::Duration;

use prm_layouts::values::InlineDemand;

pub(super) use self::engine::Engine;
use self::flow_tables::FlowTables;
use self::interfaces::Interfaces;
pub(super) use self::replay::Replay;
use self::rq::ReceiveQueues;
use self::sq::SendQueues;
use super::command::{BAD_OP_MOD, Command};
use crate::config::{Config, Role};
use crate::replay::{QUERY, START};
use crate::syndrome::{Outcome, require};

/// Ethernet's objects. Each kind has its own commands; what moves frames goes through an [`Engine`].
pub(super) struct Ethernet {
    pub(super) sqs: SendQueues,
    pub(super) rqs: ReceiveQueues,
    pub(super) interfaces: Interfaces,
    pub(super) flows: FlowTables,
    replay: Option<Replay>,
    demands_l2_inline: bool,
    is_switchdev: bool,
}

impl Ethernet {
    pub(super) fn new(config: &Config, replay: Option<Replay>) -> Self {
        Self {
            sqs: SendQueues::default(),
            rqs: ReceiveQueues::default(),
            interfaces: Interfaces::default(),
            flows: FlowTables::default(),
            replay,
            demands_l2_inline: config.inline != InlineDemand::NONE,
            is_switchdev: config.role == Role::Switchdev,
        }
    }

    /// Removes the replay, which outlasts a reset.
    pub(super) fn take_replay(&mut self) -> Option<Replay> {
        self.replay.take()
    }

    pub(super) fn control_replay(&mut self, cmd: &mut Command) -> Outcome {
        require(matches!(cmd.op_mod, QUERY | START), BAD_OP_MOD)?;
        self.replay.as_mut().map_or(Ok(()), |replay| replay.control(cmd))
    }

    /// How soon a replay wants to try again.
    pub(super) fn replay_retry(&self) -> Option<Duration> {
        self.replay.as_ref()?.retry_in()
    }
}
