//! Creates send queues through DevX.

use std::sync::Arc;

use devx_cmds::caps::Feature;
use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{CreateSqIn, CreateTisIn, ModifySqIn, QuerySqIn, Sqc};
use prm_layouts::values::{InlineDemand, InlineMode, WqState};
use prm_layouts::wqe::BLOCK;

use super::SendQueue;
use super::batch::Options;
use super::limit::FrameLimit;
use crate::backend::Owner;
use crate::device::{Object, Uar, timestamp_format};
use crate::error::{Error, Result};
use crate::ethernet::Checksums;
use crate::memory::Pd;
use crate::raw::ring_memory::{MAX_SLOTS, RingMemory, log_size};
use crate::raw::{CompletionRing, CqBuilder, SendRing, SendRingParts};
use crate::values::{Access, UarKind};

/// The firmware's side of an Ethernet send queue. Clones share it.
#[derive(Clone, Debug)]
pub struct Sq {
    object: Arc<Object>,
    number: Qpn,
}

impl Sq {
    /// The number that its WQEs carry.
    #[doc(alias = "sqn")]
    pub fn number(&self) -> Qpn {
        self.number
    }

    /// The firmware object, for commands of the caller's own.
    pub fn object(&self) -> &Object {
        &self.object
    }

    /// Its context as firmware has it now.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses.
    #[doc(alias = "QUERY_SQ")]
    pub fn query(&self) -> Result<Sqc> {
        Ok(*self.object.query(*QuerySqIn::default().set_sqn(self.number.get())?)?.sq_context())
    }

    /// Moves it to another state. The way back from an error is through reset.
    ///
    /// # Errors
    /// `Command` if firmware or the kernel refuses, as from the error state straight to ready.
    ///
    /// # Safety
    /// A queue starts again from its first WQE after a reset, so its [ring](SendRing::reset) must be reset before
    /// it is made ready.
    #[doc(alias = "MODIFY_SQ")]
    pub unsafe fn set_state(&self, state: WqState) -> Result<()> {
        let (present, mut command) = (self.query()?.state(), ModifySqIn::default());
        if present == state {
            return Ok(());
        }
        command.set_sqn(self.number.get())?.set_sq_state(present)?.ctx_mut().set_state(state)?;
        // SAFETY: the caller vouches for the transition.
        unsafe { self.object.modify(command) }.map(drop)
    }
}

/// Makes a send queue, safe or raw.
#[derive(Clone, Debug)]
#[must_use]
pub struct SendBuilder<'a> {
    pd: &'a Pd,
    blocks: usize,
    doorbell: UarKind,
    multi_packet: Option<bool>,
    options: Options,
}

impl<'a> SendBuilder<'a> {
    /// The largest frame that fits one WQE of any kind on any adapter.
    pub const MAX_INLINE: usize = 448;
    /// A ring then holds two of the largest WQEs.
    const LEAST_BLOCKS: usize = 32;

    /// A queue of 512 blocks that sends frames as they are, and lets them share WQEs where the adapter can.
    pub fn new(pd: &'a Pd) -> Self {
        Self {
            pd,
            blocks: 512,
            doorbell: UarKind::default(),
            multi_packet: None,
            options: Options::default(),
        }
    }

    /// The 64-byte blocks of the ring, which are rounded up to a power of two and to 32. A frame that is not
    /// inlined takes one; those of a multi-packet WQE take half a block and a quarter each, rounded up.
    pub fn blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    /// The kind of doorbell register to try first.
    pub fn doorbell(self, doorbell: UarKind) -> Self {
        Self { doorbell, ..self }
    }

    /// The checksums that a safe queue has the adapter fill in.
    pub fn checksums(mut self, checksums: Checksums) -> Self {
        self.options.checksums = checksums;
        self
    }

    /// Lets the frames of a batch share WQEs (enhanced multi-packet send). As in DPDK, that is the default
    /// wherever the adapter can do it.
    #[doc(alias("eMPW", "MLX5DV_CONTEXT_FLAGS_ENHANCED_MPW"))]
    pub fn multi_packet(self, multi_packet: bool) -> Self {
        Self { multi_packet: Some(multi_packet), ..self }
    }

    /// Has a safe queue copy frames of up to this many bytes into their WQEs, [`MAX_INLINE`](Self::MAX_INLINE) at
    /// most. That trades processor time for PCIe reads, so measure it on your adapter. It is off by default.
    pub fn inline_up_to(mut self, bytes: usize) -> Self {
        self.options.inline_up_to = bytes;
        self
    }

    /// Creates a safe queue, ready to send.
    ///
    /// # Errors
    /// - `InvalidInput`: the blocks or the inline size are out of range.
    /// - `Unsupported`: the adapter has no raw Ethernet, lacks a feature that was asked for, or is in switchdev mode.
    /// - `Exhausted`, `Command`: memory or the adapter's queues have run out; or firmware refuses, as it does without
    ///   CAP_NET_RAW.
    #[doc(alias("CREATE_SQ", "CREATE_TIS"))]
    pub fn create(&self) -> Result<SendQueue> {
        let (header, max_tso) = (self.pd.device().min_inline()?, self.pd.device().max_tso_len().ok());
        let options = Options { header, max_tso, multi_packet: self.is_multi_packet()?, ..self.options };
        let (sq, ring, completions) = self.create_raw()?;
        Ok(SendQueue::of(sq, ring, completions, options, FrameLimit::new(self.pd.device())?))
    }

    /// Creates a raw queue, ready to send, with a completion queue that has a slot for each block.
    ///
    /// # Errors
    /// As for [`create`](Self::create).
    pub fn create_raw(&self) -> Result<(Sq, SendRing, CompletionRing)> {
        let (device, mode) = (self.pd.device(), self.check()?);
        let caps = device.caps().general();
        let limit = MAX_SLOTS.min(1 << caps.log_max_wq_sz());
        let log_blocks = log_size("send blocks", self.blocks, limit, "log_max_wq_sz")?
            .max(Self::LEAST_BLOCKS.ilog2() as u8);
        let (cq, completions) = CqBuilder::new(device, 1 << log_blocks).create()?;
        let memory = RingMemory::new(device, BLOCK << log_blocks, Access::empty(), None)?;
        let uar = Uar::best(device, self.doorbell)?;
        let (tis, tisn) = self.create_tis().map_err(|error| device.with_net_raw_advice(error))?;

        let mut command = CreateSqIn::default();
        let context = command.ctx_mut();
        context.set_cqn(cq.number()).set_tis_lst_sz(1).set_tis_num_0(tisn)?.set_flush_in_error_en(true);
        context.set_allow_multi_pkt_send_wqe(self.is_multi_packet()?);
        // Linux and DPDK leave the field alone on any other adapter.
        if device.offloads()?.wqe_inline_mode() == InlineDemand::VPORT_CONTEXT {
            context.set_min_wqe_inline_mode(mode)?;
        }
        context.set_ts_format(timestamp_format(caps.sq_ts_format()))?;
        memory.describe_wq(context.wq_mut().set_uar_page(uar.page()), self.pd, log_blocks, BLOCK)?;
        // SAFETY: the queue keeps its own memory, and reads other memory only as its WQEs say.
        let (mut object, reply) =
            unsafe { Object::create(device, command) }.map_err(|error| device.with_net_raw_advice(error))?;
        let parts = SendRingParts {
            qpn: Qpn::new(reply.sqn())?,
            ring: memory.at(0),
            blocks: 1 << log_blocks,
            max_wqe_bytes: caps.max_wqe_sz_sq().into(),
            record: memory.record(),
            register: uar.register(),
            register_kind: uar.register_kind(),
        };
        object.keep_alive((tis, cq, memory.umem, uar, self.pd.clone()));
        let sq = Sq { object: Arc::new(object), number: parts.qpn };
        // SAFETY: the queue is new, and the ring keeps it, and so its memory and its register, alive.
        unsafe {
            sq.set_state(WqState::RDY)?;
            Ok((sq.clone(), SendRing::new(&parts, Some(Owner::new(sq)))?, completions))
        }
    }

    fn is_multi_packet(&self) -> Result<bool> {
        let device = self.pd.device();
        let is_offered =
            device.offloads()?.enhanced_multi_pkt_send_wqe() && device.inline_mode()? == InlineMode::NONE;
        Ok(self.multi_packet.unwrap_or(is_offered))
    }

    /// Checks the options against the capabilities, and returns what the adapter demands inline.
    fn check(&self) -> Result<InlineMode> {
        let (device, Options { checksums, inline_up_to, .. }) = (self.pd.device(), self.options);
        let (mode, multi_packet) = (device.inline_mode()?, self.is_multi_packet()?);
        device.check_frames_leave()?;
        device.check_feature_if(!checksums.is_empty(), Feature::Checksums)?;
        device.check_feature_if(multi_packet, Feature::MultiPacketSend)?;
        let feature = "multi-packet sends, as it demands an inline header";
        device.require(multi_packet, mode == InlineMode::NONE, feature, "wqe_inline_mode")?;
        if inline_up_to > Self::MAX_INLINE {
            let limit = Self::MAX_INLINE;
            return Err(Error::invalid(format!(
                "frames of up to {limit} bytes can be inlined, not {inline_up_to}"
            )));
        }
        Ok(mode)
    }

    fn create_tis(&self) -> Result<(Object, u32)> {
        let (domain, mut command) = (self.pd.device().transport_domain()?, CreateTisIn::default());
        command.ctx_mut().set_transport_domain(domain.number)?;
        // SAFETY: a TIS names no memory.
        let (mut tis, reply) = unsafe { Object::create(self.pd.device(), command)? };
        tis.keep_alive(domain);
        Ok((tis, reply.tisn()))
    }
}
