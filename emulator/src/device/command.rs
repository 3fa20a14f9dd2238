//! A command's mailboxes, and the checks that every command passes.

use prm_layouts::ids::Pdn;
use prm_layouts::ifc::{
    AllocPdOut, DeallocPdIn, EnableHcaOut, GeneralObjInCmdHdr, GeneralObjOutCmdHdr, NopIn,
};
use prm_layouts::values::Opcode;
use prm_layouts::{Layout, WithList};
use zerocopy::FromBytes;

use super::objects::{KERNEL_UID, Kind, Objects, SHARED_UID};
use crate::syndrome::{Outcome, Refusal, refusals, require};

refusals! {
    NOT_MODELLED = 0x0101, BAD_OP, "the emulator does not model this command";
    INPUT_TOO_SHORT = 0x0102, BAD_INP_LEN, "the input is shorter than the command's layout and its list";
    OUTPUT_TOO_SHORT = 0x0103, BAD_OUTP_LEN, "the output is shorter than the reply's layout";
    BAD_OP_MOD = 0x0104, BAD_PARAM, "the command has no such op_mod, or the emulator does not model it";
    KERNEL_ONLY = 0x0105, BAD_PARAM, "only the kernel, with uid 0, may send this command";
}

pub(crate) struct Command<'a> {
    pub(crate) opcode: Opcode,
    pub(crate) uid: u16,
    pub(crate) op_mod: u16,
    input: &'a [u8],
    output: &'a mut [u8],
}

impl<'a> Command<'a> {
    /// Zeroes `output`. A header that is cut short reads as zeros, and fails [`check_lengths`](Self::check_lengths).
    pub(super) fn new(input: &'a [u8], output: &'a mut [u8]) -> Self {
        output.fill(0);
        let header =
            GeneralObjInCmdHdr::read_from_prefix(input).map(|(header, _)| header).unwrap_or_default();
        let op_mod = NopIn::ref_from_prefix(input).map_or(0, |(header, _)| header.op_mod());
        Self { opcode: header.opcode(), uid: header.uid(), op_mod, input, output }
    }

    /// Checks that both mailboxes have room for their headers.
    pub(super) fn check_lengths(&mut self) -> Outcome {
        self.input::<GeneralObjInCmdHdr>()?;
        if matches!(self.opcode, Opcode::ENABLE_HCA | Opcode::DISABLE_HCA) {
            self.output::<EnableHcaOut>().map(|_| ())
        } else {
            self.output::<GeneralObjOutCmdHdr>().map(|_| ())
        }
    }

    /// Checks that the command comes from the kernel or from a user context that exists.
    pub(super) fn check_sender(&self, objects: &Objects) -> Outcome {
        let known =
            matches!(self.uid, KERNEL_UID | SHARED_UID) || objects.exists(Kind::Uctx, self.uid.into());
        require(known, Kind::Uctx.missing())
    }

    /// Replaces the reply with a refusal's status and syndrome.
    pub(super) fn refuse(&mut self, refusal: Refusal) {
        self.output.fill(0);
        // The shortest of all replies.
        if let Ok((reply, _)) = EnableHcaOut::mut_from_prefix(self.output) {
            reply.set_status(refusal.status).set_syndrome(refusal.syndrome);
        } else if let Some(status) = self.output.first_mut() {
            *status = refusal.status.0;
        }
    }

    /// The whole input and output.
    pub(super) fn mailboxes(&self) -> (&[u8], &[u8]) {
        (self.input, self.output)
    }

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

    /// Replies with as much of `reply` as there is room for, which must be `least` bytes.
    pub(crate) fn reply_prefix(&mut self, reply: &[u8], least: usize) -> Outcome {
        require(self.output.len() >= least, OUTPUT_TOO_SHORT)?;
        let length = reply.len().min(self.output.len());
        self.output[..length].copy_from_slice(&reply[..length]);
        Ok(())
    }

    pub(crate) fn output_bytes(&mut self) -> &mut [u8] {
        self.output
    }

    /// The number of the object that the command is about. Most commands have it where DEALLOC_PD does.
    fn number(&self) -> Outcome<u32> {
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

    /// The number of the object that the command names, if its sender may touch it.
    pub(crate) fn named_object(&self, objects: &Objects, kind: Kind) -> Outcome<u32> {
        let number = self.number()?;
        objects.check(kind, number, self.uid)?;
        Ok(number)
    }

    /// Destroys the object that the command names, and gives its number.
    pub(crate) fn destroy_object(&self, objects: &mut Objects, kind: Kind) -> Outcome<u32> {
        let number = self.number()?;
        objects.destroy(kind, number, self.uid)?;
        Ok(number)
    }

    /// Handles a command that creates an object with no state but its number, such as a UAR page.
    pub(crate) fn create_stateless(&mut self, objects: &mut Objects, kind: Kind) -> Outcome {
        let number = objects.create(kind, self.uid, &[])?;
        self.reply_number(number)
    }

    pub(crate) fn destroy_stateless(&self, objects: &mut Objects, kind: Kind) -> Outcome {
        self.destroy_object(objects, kind).map(drop)
    }
}
