//! The DevX entry points, and what the kernel checks and changes on the way to the firmware.

use prm_layouts::Layout;
use prm_layouts::ifc::{
    AllocFlowCounterOut, AllocPdOut, AttachToMcgIn, CreateCqIn, CreateFlowGroupIn, CreateMkeyIn, CreatePsvIn,
    CreatePsvOut, CreateQpIn, CreateRmpIn, CreateRqIn, CreateSqIn, CreateXrcSrqIn, DeallocFlowCounterIn,
    DeallocPdIn, DeleteFteIn, DestroyFlowGroupIn, DestroyFlowTableIn, DestroyPsvIn, DetachFromMcgIn,
    GeneralObjInCmdHdr, ModifyCqIn, NopIn, QueryFlowCounterIn, QueryQCounterIn, Wq,
};
use prm_layouts::values::{AccessMode, Opcode, Status};
use zerocopy::IntoBytes;

use super::context::{Context, Handle, Resource};
use super::errno::{self, Errno, Result};
use super::kernel::Kernel;
use super::opcodes::{self, Family};
use crate::device::memory::mkey::access_mode;
use crate::syndrome::require;

/// The most bytes that a command or a reply can have.
const MAX_MAILBOX: usize = u16::MAX as usize;
/// Older kernels turn firmware's refusal into an error number, and keep the reply to themselves.
const FIRST_WITH_REMOTE_ERRORS: (u16, u16) = (5, 18);
/// SET_FLOW_TABLE_ENTRY's `op_mod`.
const NEW_ENTRY: u16 = 0;
const CHANGED_ENTRY: u16 = 1;

#[derive(Clone, Debug)]
pub(super) struct DevxObject {
    pub(super) family: &'static Family,
    pub(super) number: u32,
    /// The command that destroys it.
    destroy: Vec<u8>,
}

/// A copy of a layout that `bytes` start with, or would if they were longer.
fn padded<T: Layout>(bytes: &[u8]) -> T {
    let mut layout = T::default();
    layout.as_mut_bytes().iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    layout
}

/// The opcode of a command whose mailboxes are of acceptable sizes.
fn admit(input: &[u8], output: &[u8]) -> Result<Opcode> {
    let sizes = GeneralObjInCmdHdr::SIZE..=MAX_MAILBOX;
    require(sizes.contains(&input.len()) && sizes.contains(&output.len()), Errno::EINVAL)?;
    Ok(padded::<GeneralObjInCmdHdr>(input).opcode())
}

/// The same for a command about an object. `entry` is the `op_mod` that SET_FLOW_TABLE_ENTRY needs here.
fn admit_for_object(input: &[u8], output: &[u8], entry: u16) -> Result<Opcode> {
    let opcode = admit(input, output)?;
    require(padded::<GeneralObjInCmdHdr>(input).vhca_tunnel_id() == 0, Errno::EINVAL)?;
    require(
        opcode != Opcode::SET_FLOW_TABLE_ENTRY || padded::<NopIn>(input).op_mod() == entry,
        Errno::EINVAL,
    )?;
    Ok(opcode)
}

/// Marks all addresses as offsets into UMEMs, so that a user cannot name physical memory.
fn confine_to_umems(opcode: Opcode, input: &mut [u8]) {
    fn edit<T: Layout>(input: &mut [u8], change: impl FnOnce(&mut T)) {
        // Firmware refuses a command that is too short.
        if let Ok((layout, _)) = T::mut_from_prefix(input) {
            change(layout);
        }
    }
    let confine = |wq: &mut Wq| _ = wq.set_wq_umem_valid(true).set_dbr_umem_valid(true);
    match opcode {
        Opcode::CREATE_MKEY => edit(input, |key: &mut CreateMkeyIn| {
            if !matches!(access_mode(key.memory_key_mkey_entry()), AccessMode::KLM | AccessMode::KSM) {
                key.set_mkey_umem_valid(true);
            }
        }),
        Opcode::CREATE_CQ => edit(input, |cq: &mut CreateCqIn| {
            cq.set_cq_umem_valid(true).cq_context_mut().set_dbr_umem_valid(true);
        }),
        Opcode::MODIFY_CQ => edit(input, |cq: &mut ModifyCqIn| _ = cq.set_cq_umem_valid(true)),
        Opcode::CREATE_QP => edit(input, |qp: &mut CreateQpIn| {
            qp.set_wq_umem_valid(true).qpc_mut().set_dbr_umem_valid(true);
        }),
        Opcode::CREATE_RMP => edit(input, |rmp: &mut CreateRmpIn| confine(rmp.ctx_mut().wq_mut())),
        Opcode::CREATE_RQ => edit(input, |rq: &mut CreateRqIn| confine(rq.ctx_mut().wq_mut())),
        Opcode::CREATE_SQ => edit(input, |sq: &mut CreateSqIn| confine(sq.ctx_mut().wq_mut())),
        Opcode::CREATE_XRC_SRQ => {
            edit(input, |srq: &mut CreateXrcSrqIn| _ = srq.set_xrc_srq_umem_valid(true))
        }
        _ => {}
    }
}

/// The number of the object that a modify or query command is about.
fn subject(family: &Family, input: &[u8]) -> u32 {
    match family.create {
        Opcode::CREATE_FLOW_TABLE => padded::<DestroyFlowTableIn>(input).table_id(),
        Opcode::CREATE_FLOW_GROUP => padded::<DestroyFlowGroupIn>(input).group_id(),
        Opcode::SET_FLOW_TABLE_ENTRY => padded::<DeleteFteIn>(input).flow_index(),
        Opcode::ALLOC_FLOW_COUNTER => padded::<QueryFlowCounterIn>(input).flow_counter_id(),
        Opcode::ALLOC_Q_COUNTER => padded::<QueryQCounterIn>(input).counter_set_id().into(),
        _ => padded::<DeallocPdIn>(input).pd().get(),
    }
}

impl DevxObject {
    /// The object that `input` has just made.
    fn new(family: &'static Family, input: &[u8], output: &[u8]) -> Result<Self> {
        let created = padded::<AllocPdOut>(output).pd();
        let (opcode, mut number) = (family.destroy, created.get());
        // Flow objects are named by their table too, which all their commands have in the same place.
        let table = padded::<CreateFlowGroupIn>(input);
        let destroy = match family.create {
            Opcode::CREATE_FLOW_TABLE => {
                let mut command = DestroyFlowTableIn::default();
                command.set_opcode(opcode).set_table_type(table.table_type()).set_table_id(number)?;
                command.as_bytes().to_vec()
            }
            Opcode::CREATE_FLOW_GROUP => {
                let mut command = DestroyFlowGroupIn::default();
                command
                    .set_opcode(opcode)
                    .set_table_type(table.table_type())
                    .set_table_id(table.table_id())?;
                command.set_group_id(number).as_bytes().to_vec()
            }
            Opcode::SET_FLOW_TABLE_ENTRY => {
                number = subject(family, input);
                let mut command = DeleteFteIn::default();
                command
                    .set_opcode(opcode)
                    .set_table_type(table.table_type())
                    .set_table_id(table.table_id())?;
                command.set_flow_index(number).as_bytes().to_vec()
            }
            Opcode::ATTACH_TO_MCG => {
                let (attach, mut command) = (padded::<AttachToMcgIn>(input), DetachFromMcgIn::default());
                number = attach.qpn().get();
                *command.set_opcode(opcode).set_qpn(attach.qpn()).multicast_gid_mut() =
                    *attach.multicast_gid();
                command.as_bytes().to_vec()
            }
            Opcode::ALLOC_FLOW_COUNTER => {
                number = padded::<AllocFlowCounterOut>(output).flow_counter_id();
                DeallocFlowCounterIn::default()
                    .set_opcode(opcode)
                    .set_flow_counter_id(number)
                    .as_bytes()
                    .to_vec()
            }
            Opcode::CREATE_PSV => {
                let psv = padded::<CreatePsvOut>(output).psv0_index();
                number = psv.get();
                DestroyPsvIn::default().set_opcode(opcode).set_psvn(psv).as_bytes().to_vec()
            }
            _ => DeallocPdIn::default().set_opcode(opcode).set_pd(created).as_bytes().to_vec(),
        };
        Ok(Self { family, number, destroy })
    }
}

impl Kernel {
    /// Runs a user's command. With `EREMOTEIO` the firmware has refused it, and `output` says why.
    fn pass(&mut self, uid: u16, opcode: Opcode, input: &[u8], output: &mut [u8]) -> Result {
        let mut input = input.to_vec();
        confine_to_umems(opcode, &mut input);
        if self.version() >= FIRST_WITH_REMOTE_ERRORS {
            return require(self.execute(uid, &mut input, output)? == Status::OK, Errno::EREMOTEIO);
        }
        let mut reply = vec![0; output.len()];
        let status = self.execute(uid, &mut input, &mut reply)?;
        require(status == Status::OK, errno::from_status(status))?;
        output.copy_from_slice(&reply);
        Ok(())
    }

    pub(super) fn destroy_devx_object(&mut self, uid: u16, mut object: DevxObject) -> Result {
        if object.family.create == Opcode::CREATE_DCT {
            self.run_on(uid, Opcode::DRAIN_DCT, object.number)?;
        }
        self.run(uid, &mut object.destroy)?;
        self.events.unsubscribe(&object, self.version());
        Ok(())
    }
}

impl Context {
    pub(super) fn require_devx(&self) -> Result<u16> {
        self.devx_uid.ok_or(Errno::EINVAL)
    }

    pub(super) fn devx_object<'k>(&self, kernel: &'k Kernel, handle: Handle) -> Result<&'k DevxObject> {
        match self.find(kernel, handle)? {
            Resource::Devx(object) => Ok(object),
            _ => Err(Errno::EINVAL),
        }
    }

    /// `mlx5dv_devx_general_cmd`. As for the other commands, `EREMOTEIO` means that the firmware refused it, and
    /// that `output` holds the status and syndrome. With any other error `output` is untouched.
    pub fn general_cmd(&self, input: &[u8], output: &mut [u8]) -> Result {
        let opcode = admit(input, output)?;
        let mut kernel = self.adapter.lock();
        let uid = match self.devx_uid {
            None if opcodes::is_open_to_all(opcode) => kernel.query_uid.ok_or(Errno::EOPNOTSUPP)?,
            _ => self.require_devx()?,
        };
        require(opcodes::is_general(opcode), Errno::EINVAL)?;
        kernel.pass(uid, opcode, input, output)
    }

    /// `mlx5dv_devx_obj_create`.
    pub fn obj_create(&self, input: &[u8], output: &mut [u8]) -> Result<Handle> {
        let opcode = admit_for_object(input, output, NEW_ENTRY)?;
        let family = opcodes::created_by(opcode).ok_or(Errno::EINVAL)?;
        require(opcode != Opcode::CREATE_PSV || padded::<CreatePsvIn>(input).num_psv() == 1, Errno::EINVAL)?;
        self.require_devx()?;
        if opcode == Opcode::CREATE_CQ {
            // Linux looks the event queue up among its own before it asks the firmware.
            let named = padded::<CreateCqIn>(input).cq_context().c_eqn_or_apu_element();
            require(named == self.query_eqn(0)?.get(), Errno::ENOENT)?;
        }
        let mut kernel = self.adapter.lock();
        kernel.pass(self.require_devx()?, opcode, input, output)?;
        Ok(self.adopt(&mut kernel, Resource::Devx(DevxObject::new(family, input, output)?)))
    }

    /// `mlx5dv_devx_obj_modify`.
    pub fn obj_modify(&self, object: Handle, input: &[u8], output: &mut [u8]) -> Result {
        self.object_command(object, input, output, |family| family.modify)
    }

    /// `mlx5dv_devx_obj_query`.
    pub fn obj_query(&self, object: Handle, input: &[u8], output: &mut [u8]) -> Result {
        self.object_command(object, input, output, |family| family.query)
    }

    /// `mlx5dv_devx_obj_destroy`. If the firmware refuses, the object and its handle stay.
    pub fn obj_destroy(&self, object: Handle) -> Result {
        self.destroy(object, |resource| matches!(resource, Resource::Devx(_)))
    }

    fn object_command(
        &self,
        handle: Handle,
        input: &[u8],
        output: &mut [u8],
        allowed: fn(&Family) -> &'static [Opcode],
    ) -> Result {
        let opcode = admit_for_object(input, output, CHANGED_ENTRY)?;
        let mut kernel = self.adapter.lock();
        let &DevxObject { family, number, .. } = self.devx_object(&kernel, handle)?;
        require(allowed(family).contains(&opcode) && subject(family, input) == number, Errno::EINVAL)?;
        kernel.pass(self.require_devx()?, opcode, input, output)
    }
}
