//! General commands, which belong to no object.

use devx_cmds::route::{Info, Kind, Standalone};
use devx_cmds::{Channel, Command, CommandError, Errno, Reply, Request, command};
use prm_layouts::ifc::GeneralObjInCmdHdr;
use zerocopy::FromBytes;

use super::Device;
use crate::backend::{Backend, Refusal};
use crate::error::{Error, Result};
use crate::values::Attributes;

/// Sends queries through a back end, so that capabilities can be read before the `Device` exists.
pub(super) struct Queries<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) attributes: &'a Attributes,
}

impl Channel for Queries<'_> {
    fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        let (header, _) = GeneralObjInCmdHdr::read_from_prefix(inbox).map_err(|_| Errno::EINVAL)?;
        // The kernel passes any tunnelled command, whatever its opcode.
        match command::by_opcode(header.opcode()).route {
            _ if header.vhca_tunnel_id() != 0 => Err(Errno::EPERM),
            // SAFETY: a command of this route only reports.
            Kind::Info => unsafe { self.backend.general_command(inbox, outbox) }.map_err(Refusal::errno),
            Kind::General => Err(Errno::EPERM),
            _ => Err(Errno::EINVAL),
        }
    }

    fn syndrome_reason(&self, syndrome: u32) -> Option<&str> {
        self.attributes.syndrome_reason(syndrome)
    }
}

/// Carries the general commands that only report, and refuses the others with EPERM.
impl Channel for Device {
    fn general_command(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        Queries { backend: &**self.backend(), attributes: self.attributes() }.general_command(inbox, outbox)
    }

    fn syndrome_reason(&self, syndrome: u32) -> Option<&str> {
        self.attributes().syndrome_reason(syndrome)
    }
}

impl Device {
    /// Sends a general command that only reports.
    ///
    /// ```
    /// use mlx5dv::prm_layouts::ifc::QueryNicVportContextIn;
    ///
    /// let device = mlx5dv::Device::open("emu")?;
    /// let reply = device.ask(QueryNicVportContextIn::default())?;
    /// assert!(reply.nic_vport_context().roce_en());
    /// # Ok::<(), mlx5dv::Error>(())
    /// ```
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses, `Exhausted` if that is for lack of resources, and `InvalidInput` if
    /// a mailbox has an impossible length.
    #[doc(alias = "mlx5dv_devx_general_cmd")]
    pub fn ask<C: Command<Route = Info>>(&self, request: impl Into<Request<C>>) -> Result<Reply<C::Reply>> {
        devx_cmds::ask(self, request).map_err(|error| self.explain(error))
    }

    /// Sends any general command.
    ///
    /// # Errors
    /// As for [`ask`](Self::ask).
    ///
    /// # Safety
    /// The command must not make the adapter touch memory that it has not been lent.
    #[doc(alias = "mlx5dv_devx_general_cmd")]
    pub unsafe fn command<C: Command<Route: Standalone>>(
        &self,
        request: impl Into<Request<C>>,
    ) -> Result<Reply<C::Reply>> {
        // SAFETY: the caller vouches for the command.
        let send = |inbox: &[u8], outbox: &mut [u8]| unsafe { self.send_unchecked(inbox, outbox) };
        Ok(devx_cmds::exchange(request, send).map_err(|error| self.explain(error))?.1)
    }

    /// Sends any bytes as a general command, and returns an outbox of `reply_len` bytes.
    ///
    /// # Errors
    /// As for [`ask`](Self::ask).
    ///
    /// # Safety
    /// As for [`command`](Self::command).
    pub unsafe fn command_bytes(&self, inbox: &[u8], reply_len: usize) -> Result<Vec<u8>> {
        // SAFETY: the caller vouches for the command.
        let send = |inbox: &[u8], outbox: &mut [u8]| unsafe { self.send_unchecked(inbox, outbox) };
        Ok(devx_cmds::exchange_raw(inbox, reply_len, send).map_err(|error| self.explain(error))?.1)
    }

    /// # Safety
    /// As for [`command`](Self::command).
    unsafe fn send_unchecked(&self, inbox: &[u8], outbox: &mut [u8]) -> Result<(), Errno> {
        // SAFETY: the caller vouches for the command.
        unsafe { self.backend().general_command(inbox, outbox) }.map_err(Refusal::errno)
    }

    /// Adds what this device knows about a failed command.
    pub(crate) fn explain(&self, error: CommandError) -> Error {
        match self.check_devx() {
            Err(refusal) if error.errno() == Some(Errno::EINVAL) => error.with_reason(refusal.to_string()),
            _ => error.explained_by(|syndrome| self.attributes().syndrome_reason(syndrome)),
        }
        .into()
    }
}
