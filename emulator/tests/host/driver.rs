//! The least driver that can move data. All its memory is leaked, so nothing can dangle.

use std::alloc::{self, alloc_zeroed};
use std::ptr::NonNull;

use devx_cmds::Errno;
use devx_emulator::host::{Adapter, AddressRequest, Context, Handle, Uar, UarKind};
use prm_layouts::Layout;
use prm_layouts::cqe::Cqe;
use prm_layouts::doorbell::record;
use prm_layouts::ids::{Cqn, MemoryKey, Pdn, Qpn, UmemId};
use prm_layouts::ifc::{
    AllocPdOut, Cqc, CreateCqIn, CreateMkeyIn, CreateQpIn, GeneralObjOutCmdHdr, Mkc, Qpc, Rst2initQpIn,
};
use prm_layouts::values::{
    AccessMode, AtomicMode, CompletionMode, CqeSyndrome, FenceMode, Mtu, Opcode, PathMigration, WqeOpcode,
    optional_param,
};
use prm_layouts::wqe::{BLOCK, ControlSegment, DataSegment, RemoteSegment, UNIT};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) const LOCAL_WRITE: u32 = 1;
pub(crate) const REMOTE_WRITE: u32 = 2;
pub(crate) const ALL_ACCESS: u32 = 0xf;
pub(crate) const ZERO_BASED: u32 = 0x20;

const LOG_DEPTH: u8 = 4;
pub(crate) const DEPTH: usize = 1 << LOG_DEPTH;
/// The size of the receive ring, which the send ring follows.
pub(crate) const RECEIVE_BYTES: usize = DEPTH * UNIT;
/// Where a queue's doorbell record lies in its memory.
pub(crate) const RECORD: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Memory(pub(crate) NonNull<u8>);

impl Memory {
    pub(crate) const SIZE: usize = 16 << 10;

    pub(crate) fn new() -> Self {
        Self(
            NonNull::new(unsafe { alloc_zeroed(alloc::Layout::from_size_align(Self::SIZE, 4096).unwrap()) })
                .unwrap(),
        )
    }

    pub(crate) fn address(self, offset: usize) -> u64 {
        (self.0.addr().get() + offset) as u64
    }

    pub(crate) fn write(self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= Self::SIZE);
        unsafe { self.0.add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    }

    pub(crate) fn read(self, offset: usize, length: usize) -> Vec<u8> {
        assert!(offset + length <= Self::SIZE);
        (offset..offset + length).map(|at| unsafe { self.0.add(at).read_volatile() }).collect()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Region {
    pub(crate) memory: Memory,
    pub(crate) handle: Handle,
    pub(crate) key: MemoryKey,
}

impl Region {
    pub(crate) fn local(&self, offset: usize, length: u32) -> Vec<u8> {
        local(self.key, self.memory.address(offset), length)
    }

    pub(crate) fn remote(&self, offset: usize) -> Vec<u8> {
        remote(self.key, self.memory.address(offset))
    }
}

pub(crate) fn local(key: MemoryKey, address: u64, length: u32) -> Vec<u8> {
    DataSegment::default().set_byte_count(length).set_lkey(key).set_addr(address).as_bytes().to_vec()
}

pub(crate) fn remote(key: MemoryKey, address: u64) -> Vec<u8> {
    RemoteSegment::default().set_rkey(key).set_raddr(address).as_bytes().to_vec()
}

pub(crate) struct Cq {
    pub(crate) handle: Handle,
    pub(crate) number: Cqn,
    pub(crate) memory: Memory,
    pub(crate) consumed: usize,
}

impl Cq {
    const SIZE: usize = 2 * DEPTH;

    pub(crate) fn poll(&mut self) -> Option<Cqe> {
        let cqe = Cqe::read_from_bytes(&self.memory.read(self.consumed % Self::SIZE * Cqe::SIZE, Cqe::SIZE))
            .unwrap();
        if cqe.op_own() == Cqe::unused().op_own() || cqe.owner() != (self.consumed / Self::SIZE % 2 == 1) {
            return None;
        }
        self.consumed += 1;
        self.memory.write(RECORD + record::CQ_CONSUMED, &(self.consumed as u32).to_be_bytes());
        Some(cqe)
    }

    /// How each waiting completion ended.
    pub(crate) fn outcomes(&mut self) -> Vec<Option<CqeSyndrome>> {
        std::iter::from_fn(|| self.poll()).map(|cqe| cqe.as_error().map(|error| error.syndrome())).collect()
    }

    /// Why the first of the waiting completions that has failed did so; empty if none has.
    pub(crate) fn failure(&mut self) -> &'static str {
        let mut completions = std::iter::from_fn(|| self.poll());
        completions.find_map(|cqe| devx_emulator::failure_reason(cqe.as_error()?)).unwrap_or_default()
    }
}

pub(crate) struct Qp {
    pub(crate) handle: Handle,
    pub(crate) number: Qpn,
    pub(crate) cq: Cq,
    pub(crate) register: NonNull<u8>,
    pub(crate) memory: Memory,
    blocks: u16,
    receives: u16,
    doorbell: u64,
}

impl Qp {
    /// Writes a signalled WQE and the doorbell record, but does not ring.
    pub(crate) fn write(
        &mut self,
        opcode: WqeOpcode,
        segments: &[&[u8]],
        edit: impl FnOnce(&mut ControlSegment),
    ) {
        let body = segments.concat();
        let mut control = ControlSegment::default();
        control.set_opcode(opcode).set_qpn(self.number).set_wqe_index(self.blocks);
        control
            .set_ds((1 + body.len() / UNIT) as u8)
            .unwrap()
            .set_completion_mode(CompletionMode::ALWAYS)
            .unwrap();
        edit(&mut control);
        self.doorbell = u64::read_from_prefix(control.as_bytes()).unwrap().0;
        for block in [control.as_bytes(), &body].concat().chunks(BLOCK) {
            self.memory.write(RECEIVE_BYTES + usize::from(self.blocks) % DEPTH * BLOCK, block);
            self.blocks = self.blocks.wrapping_add(1);
        }
        self.memory.write(RECORD + record::SEND, &u32::from(self.blocks).to_be_bytes());
    }

    pub(crate) fn ring(&self) {
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        unsafe { self.register.cast().write_volatile(self.doorbell) };
    }

    pub(crate) fn post(&mut self, opcode: WqeOpcode, segments: &[&[u8]]) {
        self.write(opcode, segments, |_| {});
        self.ring();
    }

    pub(crate) fn post_fenced(&mut self, fence: FenceMode, opcode: WqeOpcode, segments: &[&[u8]]) {
        self.write(opcode, segments, |control| _ = control.set_fence_mode(fence).unwrap());
        self.ring();
    }

    pub(crate) fn post_receive(&mut self, segment: &[u8]) {
        self.memory.write(usize::from(self.receives) % DEPTH * UNIT, segment);
        self.receives = self.receives.wrapping_add(1);
        self.memory.write(RECORD + record::RECEIVE, &u32::from(self.receives).to_be_bytes());
    }
}

pub(crate) struct Driver {
    pub(crate) adapter: Adapter,
    pub(crate) context: Context,
    pub(crate) pd: (Handle, Pdn),
    pub(crate) uar: Uar,
}

/// The reason in words, if the firmware refused.
fn reason(errno: Errno, reply: &[u8]) -> &'static str {
    assert_eq!(errno, Errno::EREMOTEIO);
    devx_emulator::syndrome_reason(GeneralObjOutCmdHdr::ref_from_prefix(reply).unwrap().0.syndrome()).unwrap()
}

impl Driver {
    pub(crate) fn stepped(options: &str) -> Self {
        Self::on(Adapter::stepped(&options.parse().unwrap()).unwrap())
    }

    pub(crate) fn on(adapter: Adapter) -> Self {
        let context = adapter.open().unwrap();
        Self {
            pd: context.alloc_pd().unwrap(),
            uar: context.alloc_uar(UarKind::Shared).unwrap(),
            adapter,
            context,
        }
    }

    pub(crate) fn create(&self, command: &[u8]) -> Result<(Handle, u32), &'static str> {
        let mut reply = AllocPdOut::default();
        match self.context.obj_create(command, reply.as_mut_bytes()) {
            Ok(handle) => Ok((handle, reply.pd().get())),
            Err(errno) => Err(reason(errno, reply.as_bytes())),
        }
    }

    pub(crate) fn umem(&self, memory: Memory, access: u32) -> (Handle, UmemId) {
        unsafe { self.context.umem_reg(memory.0, Memory::SIZE, access) }.unwrap()
    }

    pub(crate) fn region(&self, access: u32) -> Region {
        let memory = Memory::new();
        let (handle, key) =
            unsafe { self.context.reg_mr(self.pd.0, memory.0, Memory::SIZE, access) }.unwrap();
        Region { memory, handle, key }
    }

    pub(crate) fn cq_command(&self, umem: UmemId) -> CreateCqIn {
        let mut input = CreateCqIn::default();
        let context = input.set_opcode(Opcode::CREATE_CQ).set_cq_umem_id(umem).cq_context_mut();
        context.set_dbr_umem_id(umem).set_dbr_addr(RECORD as u64).set_uar_page(self.uar.page);
        context.set_log_cq_size(Cq::SIZE.ilog2() as u8).unwrap();
        context.set_c_eqn_or_apu_element(self.context.query_eqn(0).unwrap().get());
        input
    }

    pub(crate) fn cq(&self) -> Cq {
        self.cq_with(|_| {}).unwrap()
    }

    pub(crate) fn cq_with(&self, edit: impl FnOnce(&mut Cqc)) -> Result<Cq, &'static str> {
        let memory = Memory::new();
        memory.write(0, &Cqe::unused().as_bytes().repeat(Cq::SIZE));
        let mut input = self.cq_command(self.umem(memory, LOCAL_WRITE).1);
        edit(input.cq_context_mut());
        let (handle, number) = self.create(input.as_bytes())?;
        Ok(Cq { handle, number: Cqn::new(number).unwrap(), memory, consumed: 0 })
    }

    /// A free indirect key that UMRs may change.
    pub(crate) fn free_key(&self, edit: impl FnOnce(&mut Mkc)) -> Result<MemoryKey, &'static str> {
        let mut input = CreateMkeyIn::default();
        let context = input.set_opcode(Opcode::CREATE_MKEY).memory_key_mkey_entry_mut();
        context.set_pd(self.pd.1).set_qpn(Qpn::MAX).set_lr(true).set_free(true).set_umr_en(true);
        edit(context.set_translations_octword_size(8).set_access_mode_1_0(AccessMode::KLM.0).unwrap());
        Ok(MemoryKey::from_parts(self.create(input.as_bytes())?.1, 0).unwrap())
    }

    /// An RC queue pair in RESET, with a completion queue of its own.
    pub(crate) fn qp(&self, edit: impl FnOnce(&mut Qpc)) -> Result<Qp, &'static str> {
        self.qp_with(self.cq(), &[], edit)
    }

    /// The same with this completion queue, and with an extension of its context unless that is empty.
    pub(crate) fn qp_with(
        &self,
        cq: Cq,
        extension: &[u8],
        edit: impl FnOnce(&mut Qpc),
    ) -> Result<Qp, &'static str> {
        let memory = Memory::new();
        let umem = self.umem(memory, 0).1;
        let mut input = CreateQpIn::default();
        let context = input.set_opcode(Opcode::CREATE_QP).set_wq_umem_id(umem).qpc_mut();
        context.set_pd(self.pd.1).set_uar_page(self.uar.page).set_cqn_snd(cq.number).set_cqn_rcv(cq.number);
        context
            .set_pm_state(PathMigration::MIGRATED)
            .unwrap()
            .set_dbr_umem_id(umem)
            .set_dbr_addr(RECORD as u64);
        context.set_log_sq_size(LOG_DEPTH).unwrap().set_log_rq_size(LOG_DEPTH).unwrap();
        edit(context);
        input.set_qpc_ext(!extension.is_empty());
        let (handle, number) = self.create(&[input.as_bytes(), extension].concat())?;
        let (number, register) = (Qpn::new(number).unwrap(), self.uar.register);
        Ok(Qp { handle, number, cq, register, memory, blocks: 0, receives: 0, doorbell: 0 })
    }

    /// Takes `qp` to RTS. `edit` sees each transition before it is sent.
    pub(crate) fn connect(
        &self,
        qp: &Qp,
        peer: Qpn,
        edit: impl Fn(&mut Rst2initQpIn),
    ) -> Result<(), &'static str> {
        const ROUTABLE: u8 = 3;
        let gid = Some(self.context.query_gid(1, ROUTABLE.into()).unwrap().gid);
        let request =
            AddressRequest { port: 1, gid, source_gid_index: ROUTABLE, ..AddressRequest::default() };
        let vector = self.context.resolve_address(&request).unwrap();
        let [a, b, low @ ..] = *vector.rmac();
        for opcode in [Opcode::RST2INIT_QP, Opcode::INIT2RTR_QP, Opcode::RTR2RTS_QP] {
            let mut input = Rst2initQpIn::default();
            let context = input.set_opcode(opcode).set_qpn(qp.number).qpc_mut();
            context.set_pm_state(PathMigration::MIGRATED).unwrap().set_remote_qpn(peer);
            context.set_mtu(Mtu::B1024).unwrap().set_log_msg_max(30).unwrap().set_min_rnr_nak(1).unwrap();
            context.set_log_rra_max(4).unwrap().set_log_sra_max(4).unwrap().set_retry_count(7).unwrap();
            let path = context.primary_address_path_mut();
            path.set_vhca_port_num(1).set_src_addr_index(ROUTABLE).set_udp_sport(vector.rlid());
            path.set_rmac_47_32(u16::from_be_bytes([a, b])).set_rmac_31_0(u32::from_be_bytes(low));
            *path.set_ack_timeout(10).unwrap().rgid_rip_mut() = *vector.rgid();
            if opcode == Opcode::INIT2RTR_QP {
                context
                    .set_rre(true)
                    .set_rwe(true)
                    .set_rae(true)
                    .set_atomic_mode(AtomicMode::UP_TO_8B)
                    .unwrap();
                input.set_opt_param_mask(optional_param::RRE | optional_param::RWE | optional_param::RAE);
            }
            edit(&mut input);
            let mut reply = [0; 16];
            self.context
                .obj_modify(qp.handle, input.as_bytes(), &mut reply)
                .map_err(|errno| reason(errno, &reply))?;
        }
        Ok(())
    }

    pub(crate) fn pair_with(
        &self,
        create: impl Fn(&mut Qpc),
        modify: impl Fn(&mut Rst2initQpIn),
    ) -> (Qp, Qp) {
        let (a, b) = (self.qp(&create).unwrap(), self.qp(&create).unwrap());
        self.connect(&a, b.number, &modify).unwrap();
        self.connect(&b, a.number, &modify).unwrap();
        (a, b)
    }

    pub(crate) fn pair(&self) -> (Qp, Qp) {
        self.pair_with(|_| {}, |_| {})
    }

    /// Runs the adapter through all its timeouts.
    pub(crate) fn exhaust(&self) {
        for _ in 0..64 {
            self.adapter.settle();
            self.adapter.advance(std::time::Duration::from_millis(10));
        }
    }
}
