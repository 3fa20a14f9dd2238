//! A command's mailboxes, and the checks that every command passes.

use prm_layouts::ids::Pdn;
use prm_layouts::ifc::{
    AllocPdOut, CreateUctxIn, DeallocPdIn, EnableHcaOut, GeneralObjInCmdHdr, GeneralObjOutCmdHdr, NopIn,
};
use prm_layouts::values::Opcode;
use prm_layouts::{Layout, WithList};
use zerocopy::FromBytes;

use super::Device;
use super::objects::{KERNEL_UID, Kind, SHARED_UID};
use crate::config::Devx;
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    NOT_MODELLED = 0x0101, BAD_OP, "the emulator does not model this command";
    INPUT_TOO_SHORT = 0x0102, BAD_INP_LEN, "the input is shorter than the command's layout and its list";
    OUTPUT_TOO_SHORT = 0x0103, BAD_OUTP_LEN, "the output is shorter than the reply's layout";
    BAD_OP_MOD = 0x0104, BAD_PARAM, "the command has no such op_mod, or the emulator does not model it";
    KERNEL_ONLY = 0x0105, BAD_PARAM, "only the kernel, with uid 0, may send this command";
    NO_DEVX = 0x0106, BAD_OP, "user contexts are turned off (devx=off, or UCTX_EN in real firmware)";
}

pub(crate) struct Command<'a> {
    pub(crate) opcode: Opcode,
    pub(crate) uid: u16,
    pub(crate) op_mod: u16,
    input: &'a [u8],
    output: &'a mut [u8],
}

impl<'a> Command<'a> {
    pub(crate) fn input<T: Layout>(&self) -> Outcome<&'a T> {
        T::ref_from_prefix(self.input).map(|(input, _)| input).map_err(|_| INPUT_TOO_SHORT)
    }

    /// The bytes that follow a `T` in the input.
    pub(crate) fn tail<T: Layout>(&self) -> &'a [u8] {
        self.input.get(T::SIZE..).unwrap_or_default()
    }

    /// The whole entries of the list that follows a `T` in the input.
    pub(crate) fn list<T: WithList>(&self) -> &'a [T::Item] {
        T::list(self.input)
    }

    /// The reply, zeroed. A handler that changes anything checks for a reply of over 16 bytes first.
    pub(crate) fn output<T: Layout>(&mut self) -> Outcome<&mut T> {
        T::mut_from_prefix(self.output).map(|(output, _)| output).map_err(|_| OUTPUT_TOO_SHORT)
    }

    pub(crate) fn output_bytes(&mut self) -> &mut [u8] {
        self.output
    }

    /// The number of the object that the command is about. Most commands have it where DEALLOC_PD does.
    pub(crate) fn number(&self) -> Outcome<u32> {
        Ok(self.input::<DeallocPdIn>()?.pd().get())
    }

    /// Replies with a new object's number. Every command that makes one has it where ALLOC_PD does.
    pub(crate) fn reply_number(&mut self, number: u32) -> Outcome {
        self.output::<AllocPdOut>()?.set_pd(Pdn::new(number)?);
        Ok(())
    }

    pub(crate) fn require_kernel(&self) -> Outcome {
        require(self.uid == KERNEL_UID || self.uid == SHARED_UID, KERNEL_ONLY)
    }
}

impl Device {
    /// Runs one command. A refusal is in the output's status and syndrome.
    pub(crate) fn execute(&mut self, input: &[u8], output: &mut [u8]) {
        self.release_doorbell();
        self.now = self.clock.now();
        output.fill(0);
        let header =
            GeneralObjInCmdHdr::read_from_prefix(input).map(|(header, _)| header).unwrap_or_default();
        let op_mod = NopIn::ref_from_prefix(input).map_or(0, |(header, _)| header.op_mod());
        let mut command = Command { opcode: header.opcode(), uid: header.uid(), op_mod, input, output };

        let outcome = self.admit(&mut command).and_then(|()| self.dispatch_with_faults(&mut command));
        if let Err(refusal) = outcome {
            command.output.fill(0);
            // The shortest of all replies.
            if let Ok((reply, _)) = EnableHcaOut::mut_from_prefix(command.output) {
                reply.set_status(refusal.status).set_syndrome(refusal.syndrome);
            } else if let Some(status) = command.output.first_mut() {
                *status = refusal.status.0;
            }
        }
        self.history.record_command(&command, input, command.output, outcome);
    }

    fn admit(&mut self, command: &mut Command) -> Outcome {
        command.input::<GeneralObjInCmdHdr>()?;
        if matches!(command.opcode, Opcode::ENABLE_HCA | Opcode::DISABLE_HCA) {
            command.output::<EnableHcaOut>()?;
        } else {
            command.output::<GeneralObjOutCmdHdr>()?;
        }
        self.check_stage(command.opcode)?;
        let known = matches!(command.uid, KERNEL_UID | SHARED_UID)
            || self.objects.exists(Kind::Uctx, command.uid.into());
        require(known, Kind::Uctx.missing())
    }

    /// Makes an object that is nothing but a number.
    pub(crate) fn create_plain(&mut self, command: &mut Command, kind: Kind) -> Outcome {
        let number = self.objects.create(kind, command.uid, &[])?;
        command.reply_number(number)
    }

    pub(crate) fn destroy_plain(&mut self, command: &mut Command, kind: Kind) -> Outcome {
        self.destroy_object(command, kind).map(drop)
    }

    /// Forgets the object that the command names, and gives its number.
    pub(crate) fn destroy_object(&mut self, command: &Command, kind: Kind) -> Outcome<u32> {
        let number = command.number()?;
        self.objects.destroy(kind, number, command.uid)?;
        Ok(number)
    }

    /// The number of the object that the command names, if its sender may touch it.
    pub(crate) fn named_object(&self, command: &Command, kind: Kind) -> Outcome<u32> {
        let number = command.number()?;
        self.objects.check(kind, number, command.uid)?;
        Ok(number)
    }

    pub(super) fn create_uctx(&mut self, command: &mut Command) -> Outcome {
        let granted = match self.config.devx {
            Devx::On => true,
            Devx::Off => !self.objects.any(Kind::Uctx),
            Devx::Absent => false,
        };
        require(granted, NO_DEVX)?;
        command.require_kernel()?;
        command.input::<CreateUctxIn>()?;
        self.create_plain(command, Kind::Uctx)
    }
}
