//! A command that failed: where, why and what to try.

use std::fmt;

use prm_layouts::ifc::CmdIn;
use prm_layouts::values::{Opcode, Status};

use crate::explain::{self, Evidence};
use crate::{Errno, MAX_MAILBOX_BYTES, MIN_MAILBOX_BYTES};

/// Who refused a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layer {
    /// This library, before anything was sent.
    Library,
    /// libmlx5 or the kernel.
    Kernel,
    /// The adapter's firmware.
    Firmware,
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Library => "library",
            Self::Kernel => "kernel",
            Self::Firmware => "firmware",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Length { mailbox: &'static str, len: usize },
    Kernel(Errno),
    Firmware { status: Status, syndrome: u32 },
}

/// A command that failed. It displays as one line, followed by a line for each thing known about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandError {
    opcode: Opcode,
    op_mod: u16,
    cause: Cause,
    reason: Option<Box<str>>,
}

impl CommandError {
    pub(crate) fn new(header: &CmdIn, cause: Cause) -> Self {
        Self { opcode: header.opcode(), op_mod: header.op_mod(), cause, reason: None }
    }

    /// Adds a [reason](Self::reason), for a caller who knows why the command failed. It is displayed in place of the
    /// general advice.
    #[must_use]
    pub fn with_reason(self, reason: impl Into<Box<str>>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Adds the reason that `lookup` gives for the syndrome, if firmware refused and `lookup` knows it.
    /// [`ask`](crate::ask) does this with [`Channel::syndrome_reason`](crate::Channel::syndrome_reason).
    #[must_use]
    pub fn explained_by<'a>(self, lookup: impl FnOnce(u32) -> Option<&'a str>) -> Self {
        match self.syndrome().and_then(lookup) {
            Some(reason) => self.with_reason(reason),
            None => self,
        }
    }

    /// Who refused the command.
    pub fn layer(&self) -> Layer {
        match self.cause {
            Cause::Length { .. } => Layer::Library,
            Cause::Kernel(_) => Layer::Kernel,
            Cause::Firmware { .. } => Layer::Firmware,
        }
    }

    /// The command.
    pub fn opcode(&self) -> Opcode {
        self.opcode
    }

    /// The command's modifier.
    pub fn op_mod(&self) -> u16 {
        self.op_mod
    }

    /// The error number, if the kernel refused.
    pub fn errno(&self) -> Option<Errno> {
        if let Cause::Kernel(errno) = self.cause { Some(errno) } else { None }
    }

    /// The status, if firmware refused.
    pub fn status(&self) -> Option<Status> {
        if let Cause::Firmware { status, .. } = self.cause { Some(status) } else { None }
    }

    /// The number of the check that failed, if firmware refused.
    pub fn syndrome(&self) -> Option<u32> {
        if let Cause::Firmware { syndrome, .. } = self.cause { Some(syndrome) } else { None }
    }

    /// The reason in words, if the adapter or the caller gave one.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// What is publicly known of the syndrome.
    pub fn evidence(&self) -> Option<Evidence> {
        explain::firmware_syndrome(self.syndrome()?)
    }

    /// What to try, going by the status or error number alone.
    pub fn advice(&self) -> Option<&'static str> {
        match self.cause {
            Cause::Length { .. } => None,
            Cause::Kernel(errno) => explain::kernel_advice(self.opcode, errno),
            Cause::Firmware { status, .. } => explain::status_advice(status),
        }
    }

    pub(crate) fn headline(&self) -> String {
        let modifier = if self.op_mod == 0 { String::new() } else { format!(" (op_mod {:#x})", self.op_mod) };
        let cause = match self.cause {
            Cause::Length { mailbox, len } => {
                format!(
                    "its {mailbox} has {len} bytes, and a mailbox has {MIN_MAILBOX_BYTES} to {MAX_MAILBOX_BYTES}"
                )
            }
            Cause::Kernel(errno) => errno.to_string(),
            Cause::Firmware { status, syndrome } => {
                format!("status {status} ({}), syndrome {syndrome:#x}", explain::status_text(status))
            }
        };
        format!("the {} refused {}{modifier}: {cause}", self.layer(), explain::command_name(self.opcode))
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.headline())?;
        if let Some(reason) = &self.reason {
            return write!(f, "\nreason: {reason}");
        }
        match self.evidence() {
            Some(evidence) => write!(f, "\nsyndrome: {evidence}")?,
            None if self.syndrome().is_some() => f.write_str("\nsyndrome: unknown")?,
            None => {}
        }
        self.advice().map_or(Ok(()), |advice| write!(f, "\ntry: {advice}"))
    }
}

impl std::error::Error for CommandError {}
