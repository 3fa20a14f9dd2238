//! The last commands and failures, for whoever has to find out what a driver did.

use std::collections::VecDeque;
use std::fmt;

use prm_layouts::reflect;
use prm_layouts::values::Opcode;

use super::command::Command;
use super::fault::Fault;
use crate::syndrome::Outcome;

const LENGTH: usize = 64;

#[derive(Debug, Default)]
pub(super) struct History(VecDeque<Entry>);

#[derive(Debug)]
enum Entry {
    Command { opcode: Opcode, op_mod: u16, uid: u16, outcome: Outcome },
    Fault { queue: u32, fault: Fault },
    Dropped { queue: u32, reason: &'static str },
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Command { opcode, op_mod, uid, outcome } => {
                write!(f, "{opcode} op_mod {op_mod:#x} uid {uid}: ")?;
                match outcome {
                    Ok(()) => f.write_str("OK"),
                    Err(refusal) => {
                        write!(f, "{} {:#x}, {}", refusal.status, refusal.syndrome, refusal.reason)
                    }
                }
            }
            Self::Fault { queue, fault } => {
                write!(f, "queue {queue:#x}: {}, {}", fault.syndrome, fault.reason)
            }
            Self::Dropped { queue, reason } => write!(f, "queue {queue:#x}: dropped {reason}"),
        }
    }
}

impl History {
    fn push(&mut self, entry: Entry) {
        if self.0.len() == LENGTH {
            self.0.pop_front();
        }
        self.0.push_back(entry);
    }

    pub(super) fn record_command(&mut self, command: &Command, outcome: Outcome) {
        let (input, output) = command.mailboxes();
        let entry =
            Entry::Command { opcode: command.opcode, op_mod: command.op_mod, uid: command.uid, outcome };
        tracing::debug!(
            target: "devx_emulator::command",
            "{entry}{}{}",
            decoded(command.opcode, "in", input).unwrap_or_default(),
            decoded(command.opcode, "out", output).unwrap_or_default()
        );
        self.push(entry);
    }

    /// The last commands, failed requests, and dropped packets and doorbells, oldest first.
    pub(super) fn lines(&self) -> Vec<String> {
        self.0.iter().map(Entry::to_string).collect()
    }

    pub(super) fn note_fault(&mut self, queue: u32, fault: Fault) {
        let entry = Entry::Fault { queue, fault };
        tracing::debug!(target: "devx_emulator::fault", "{entry}");
        self.push(entry);
    }

    /// Notes what hardware would drop in silence. Repeats are left out, as they would crowd out the cause.
    pub(super) fn note_drop(&mut self, queue: u32, reason: &'static str) {
        let entry = Entry::Dropped { queue, reason };
        tracing::debug!(target: "devx_emulator::fault", "{entry}");
        if !matches!(self.0.back(), Some(Entry::Dropped { reason: last, .. }) if *last == reason) {
            self.push(entry);
        }
    }
}

/// One side of a command on one line, with the fields that are not zero.
fn decoded(opcode: Opcode, side: &str, bytes: &[u8]) -> Option<String> {
    let name = match opcode {
        Opcode::_2ERR_QP | Opcode::_2RST_QP => "modify_qp".into(),
        _ => opcode.name()?.to_lowercase(),
    };
    let layout = reflect::find(&format!("{name}_{side}"))?;
    Some(format!("; {:?}", layout.display(bytes)))
}
