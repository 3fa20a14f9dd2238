//! The one path that every command takes.

use prm_layouts::ifc::{CmdIn, CmdOut};
use prm_layouts::values::{Opcode, Status};
use zerocopy::IntoBytes;

use crate::error::Cause;
use crate::request::padded;
use crate::{Command, CommandError, Errno, Mailbox, Reply, Request, route};

/// The shortest inbox or outbox that the kernel takes.
pub const MIN_MAILBOX_BYTES: usize = 16;
/// The longest inbox or outbox that the kernel takes.
pub const MAX_MAILBOX_BYTES: usize = u16::MAX as usize;

/// Carries general commands to an adapter.
pub trait Channel {
    /// Runs one command, as `mlx5dv_devx_general_cmd` does: EREMOTEIO means that firmware refused it and
    /// that the outbox says why.
    ///
    /// An implementation that is safe to call must refuse what could aim the adapter at memory.
    ///
    /// # Errors
    /// The error number of libmlx5 or the kernel. `EINVAL` is their answer to an opcode that is not a general
    /// command.
    #[doc(alias = "mlx5dv_devx_general_cmd")]
    fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno>;

    /// The adapter's own words for a syndrome. Real firmware has none.
    fn syndrome_reason(&self, syndrome: u32) -> Option<&str> {
        let _ = syndrome;
        None
    }
}

/// Sends a general command that only reports.
///
/// # Errors
/// As for [`exchange_raw`]. The error has the channel's reason for the syndrome, if it gives one.
#[doc(alias = "mlx5dv_devx_general_cmd")]
pub fn ask<C: Command<Route = route::Info>>(
    channel: &(impl Channel + ?Sized),
    request: impl Into<Request<C>>,
) -> Result<Reply<C::Reply>, CommandError> {
    match exchange(request, |inbox, outbox| channel.general_command(inbox, outbox)) {
        Ok(((), reply)) => Ok(reply),
        Err(error) => Err(error.explained_by(|syndrome| channel.syndrome_reason(syndrome))),
    }
}

/// Sends a command through `send`, which is given the inbox and a zeroed outbox, and checks the answer.
///
/// Whatever `send` returns, such as a new object's handle, comes back beside the reply. If the reply holds a
/// bad status although `send` succeeded, it is dropped.
///
/// # Errors
/// As for [`exchange_raw`].
#[doc(alias = "mlx5_cmd_exec")]
pub fn exchange<C: Command, T>(
    request: impl Into<Request<C>>,
    send: impl FnOnce(&[u8], &mut [u8]) -> Result<T, Errno>,
) -> Result<(T, Reply<C::Reply>), CommandError> {
    let request = request.into();
    let (value, outbox) = exchange_raw(&request.inbox(), request.reply_len(), send)?;
    Ok((value, Reply::new(outbox)))
}

/// Like [`exchange`], for an inbox of any bytes and an outbox of `reply_len` bytes.
///
/// Both sides are reported decoded through [`tracing`], at the debug level with the target `devx::command`.
///
/// # Errors
/// [`CommandError::layer`] tells who refused: this library, if a mailbox is not from [`MIN_MAILBOX_BYTES`] to
/// [`MAX_MAILBOX_BYTES`] long; firmware, if the outbox holds a bad status; otherwise the kernel, if `send` failed.
pub fn exchange_raw<T>(
    inbox: &[u8],
    reply_len: usize,
    send: impl FnOnce(&[u8], &mut [u8]) -> Result<T, Errno>,
) -> Result<(T, Vec<u8>), CommandError> {
    let fail = |cause| {
        let error = CommandError::new(&padded(inbox), cause);
        tracing::debug!(target: "devx::command", "< {}", error.headline());
        error
    };
    for (mailbox, len) in [("request", inbox.len()), ("reply", reply_len)] {
        if !(MIN_MAILBOX_BYTES..=MAX_MAILBOX_BYTES).contains(&len) {
            return Err(fail(Cause::Length { mailbox, len }));
        }
    }
    tracing::debug!(target: "devx::command", "> {}", Mailbox::request(inbox));
    let mut outbox = vec![0; reply_len];
    let result = send(inbox, &mut outbox);
    let header: CmdOut = padded(&outbox);
    match result {
        _ if header.status() != Status::OK => {
            Err(fail(Cause::Firmware { status: header.status(), syndrome: header.syndrome() }))
        }
        Err(errno) => Err(fail(Cause::Kernel(errno))),
        Ok(value) => {
            tracing::debug!(target: "devx::command", "< {}", Mailbox::reply(inbox, &outbox));
            Ok((value, outbox))
        }
    }
}

pub(crate) fn set_opcode(inbox: &mut [u8], opcode: Opcode) {
    let mut header: CmdIn = padded(inbox);
    header.set_opcode(opcode);
    inbox.iter_mut().zip(header.as_bytes()).for_each(|(byte, new)| *byte = *new);
}
