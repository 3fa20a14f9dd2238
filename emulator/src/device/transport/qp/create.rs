//! Making, querying and destroying queue pairs.

use std::time::Duration;

use prm_layouts::Layout;
use prm_layouts::ifc::{CmdHcaCap, CreateQpIn, QpContextExtension, Qpc, QueryQpOut};
use prm_layouts::values::{PathMigration, QpState, QpType, RequesterScatter, RqType, SendRecordMode};
use prm_layouts::wqe::{BLOCK, UNIT};
use zerocopy::{FromBytes, IntoBytes};

use super::requester::Requester;
use super::service_type::ServiceType;
use super::{Qp, QueuePairs};
use crate::config::Config;
use crate::description::Description;
use crate::device::Bus;
use crate::device::command::{Command, INPUT_TOO_SHORT};
use crate::device::memory::Memory;
use crate::device::memory::access::Scope;
use crate::device::objects::{Kind, Objects};
use crate::device::platform::has_timestamps;
use crate::device::queues::cq::CompletionQueues;
use crate::device::queues::memory::{QueueMemory, RingSource};
use crate::device::queues::receive_ring::{Order, ReceiveRing};
use crate::device::queues::send_ring::{Producer, SendRing};
use crate::device::transport::Peer;
use crate::device::transport::responder::Responder;
use crate::device::transport::target::{
    NO_SCATTER, Receives, SCATTER, Target, check_scatter, new_cqe_template,
};
use crate::syndrome::{Outcome, refusals, require};

refusals! {
    TYPE = 0x0b01, BAD_PARAM, "the queue pair's st is not RC (0), UC (1), UD (2), XRC (3) or DCI (5)";
    MIGRATION = 0x0b02, BAD_PARAM, "pm_state must be 3 (migrated), as alternate paths are not offered";
    RECEIVE_TYPE = 0x0b03, BAD_PARAM, "rq_type must be 0 (own ring), 1 (shared) or 3 (none), and 1 or 3 on DC and XRC";
    RING_SIZE = 0x0b04, BAD_PARAM, "a receive WQE is max_wqe_sz_rq at most: log_rq_stride is its logarithm minus 4";
    SMALL_RECEIVE_RING = 0x0b05, BAD_PARAM, "the receive ring must take 64 bytes or more, as the send ring follows it";
    FEATURE = 0x0b06, BAD_PARAM, "wq_signature, offloads and DCI streams are not modelled, and ts_format must suit qp_ts_format";
    SECOND_GSI = 0x0b08, BAD_RES_STATE, "the port already has its QP 1";
    CROSS_CHANNEL = 0x0b09, BAD_PARAM, "cd_master, cd_slave_send and cd_slave_receive need the capability cd; the last also a ring of its own";
    RECORD_MODE = 0x0b0a, BAD_PARAM, "send_dbr_mode must be 0, or 1 with the capability send_dbr_mode_no_dbr_ext";
    ABSENT = 0x0b0d, BAD_PARAM, "the queue pair's st needs its capability: rc, uc, ud, xrc or dct";
    LONG_RING = 0x0b0e, BAD_PARAM, "log_sq_size or log_rq_size exceeds the capability log_max_qp_sz";
    MMO = 0x0b0b, BAD_PARAM, "mmo needs the capability dma_mmo_qp, and an RC queue pair or a DC initiator";
}

fn log_receive_stride(context: &Qpc) -> u8 {
    context.log_rq_stride() + UNIT.ilog2() as u8
}

/// The sizes of the receive ring and of the send ring that follows it.
fn ring_sizes(context: &Qpc, service_type: ServiceType, general: &CmdHcaCap) -> Outcome<(usize, usize)> {
    require(context.no_sq() || context.log_sq_size() <= general.log_max_qp_sz(), LONG_RING)?;
    let send = if context.no_sq() { 0 } else { BLOCK << context.log_sq_size() };
    match context.rq_type() {
        RqType::SHARED | RqType::NONE => Ok((0, send)),
        RqType::REGULAR if !service_type.is_dc_initiator() && !service_type.is_xrc() => {
            require(1 << log_receive_stride(context) <= usize::from(general.max_wqe_sz_rq()), RING_SIZE)?;
            require(context.log_rq_size() <= general.log_max_qp_sz(), LONG_RING)?;
            let receive = 1 << (log_receive_stride(context) + context.log_rq_size());
            require(receive >= BLOCK || send == 0, SMALL_RECEIVE_RING)?;
            Ok((receive, send))
        }
        _ => Err(RECEIVE_TYPE),
    }
}

/// The `mmo` of the context's extension, with which `tail` starts.
pub(super) fn read_mmo(tail: &[u8], service_type: ServiceType, general: &CmdHcaCap) -> Outcome<bool> {
    let (extension, _) = QpContextExtension::ref_from_prefix(tail).map_err(|_| INPUT_TOO_SHORT)?;
    require(!extension.mmo() || general.dma_mmo_qp() && service_type.is_reliable(), MMO)?;
    Ok(extension.mmo())
}

impl QueuePairs {
    fn check_new(
        &self,
        cqs: &CompletionQueues,
        command: &Command,
        context: &Qpc,
        config: &Config,
        adapter: &Description,
    ) -> Outcome<ServiceType> {
        let service_type = ServiceType::of(context.st()).ok_or(TYPE)?;
        let general = &adapter.general;
        require(service_type.is_offered(general), ABSENT)?;
        require(!service_type.is_kernel_only() || command.require_kernel().is_ok(), TYPE)?;
        require(!service_type.is_reliable() || context.pm_state() == PathMigration::MIGRATED, MIGRATION)?;
        require(context.st() != QpType::QP1 || self.gsi.is_none(), SECOND_GSI)?;
        let cross_channel = context.cd_master() || context.cd_slave_send() || context.cd_slave_receive();
        require(!cross_channel || general.cd(), CROSS_CHANNEL)?;
        require(!context.cd_slave_receive() || context.rq_type() == RqType::REGULAR, CROSS_CHANNEL)?;
        match context.send_dbr_mode() {
            SendRecordMode::DBR_VALID => {}
            SendRecordMode::NO_DBR_EXT if adapter.general_2.send_dbr_mode_no_dbr_ext() => {}
            _ => return Err(RECORD_MODE),
        }
        let offloads = context.offload_type() != 0 || context.log_num_dci_stream_channels() != 0;
        require(
            has_timestamps(config, context.ts_format()) && !offloads && !context.wq_signature(),
            FEATURE,
        )?;
        match context.cs_req() {
            RequesterScatter::DISABLE | RequesterScatter::UP_TO_32B => {}
            RequesterScatter::UP_TO_64B if cqs.has_128_byte_entries(context.cqn_snd()) => {}
            _ => return Err(SCATTER),
        }
        let can_scatter =
            general.sctr_data_cqe() && (general.dc_req_scat_data_cqe() || !service_type.is_dc_initiator());
        require(context.cs_req() == RequesterScatter::DISABLE || can_scatter, NO_SCATTER)?;
        check_scatter(adapter, cqs, context.cs_res(), context.cqn_rcv())?;
        Ok(service_type)
    }

    pub(crate) fn create(
        &mut self,
        command: &mut Command,
        objects: &mut Objects,
        memory: &Memory,
        cqs: &CompletionQueues,
        config: &Config,
        adapter: &Description,
    ) -> Outcome {
        let input = command.input::<CreateQpIn>()?;
        let context = input.qpc();
        let service_type = self.check_new(cqs, command, context, config, adapter)?;
        let mut pages = command.tail::<CreateQpIn>();
        let has_mmo = input.qpc_ext() && read_mmo(pages, service_type, &adapter.general)?;
        if input.qpc_ext() {
            pages = &pages[QpContextExtension::SIZE..];
        }
        let (receive_size, send_size) = ring_sizes(context, service_type, &adapter.general)?;
        let source = RingSource {
            umem: input.wq_umem_valid().then(|| (input.wq_umem_id(), input.wq_umem_offset())),
            pages,
            log_page_size: context.log_page_size(),
            page_offset: context.page_offset(),
        };
        let record_umem = context.dbr_umem_valid().then(|| context.dbr_umem_id());
        let mut queue =
            QueueMemory::new(memory, source, receive_size + send_size, record_umem, context.dbr_addr())?;
        let receive_ring = queue.ring.slice(0, receive_size as u64)?;
        let send_ring = queue.ring.slice(receive_size as u64, send_size as u64)?;

        let has_receives = context.rq_type() != RqType::NONE && !service_type.is_dc_initiator();
        let shared = context.srqn_rmpn_xrqn().get();
        // Linux names no UAR for the receiving end of XRC, which has no doorbell.
        let is_xrc_target = service_type.is_xrc() && context.no_sq();
        queue.uses.extend((!is_xrc_target).then_some((Kind::Uar, context.uar_page().get())));
        queue.uses.extend((context.st() != QpType::REG_UMR).then_some((Kind::Pd, context.pd().get())));
        queue.uses.extend((!context.no_sq()).then_some((Kind::Cq, context.cqn_snd().get())));
        queue.uses.extend(has_receives.then_some((Kind::Cq, context.cqn_rcv().get())));
        if service_type.is_xrc() {
            queue.uses.push((Kind::XrcDomain, context.xrcd()));
        } else if context.rq_type() == RqType::SHARED {
            queue.uses.push((Kind::Rmp, shared));
        }
        let number = objects.create(Kind::Qp, command.uid, &queue.uses)?;

        let scope = Scope { pd: context.pd(), queue: number };
        let receives = match context.rq_type() {
            _ if service_type.is_xrc() => Receives::Xrc { domain: context.xrcd() },
            RqType::REGULAR => {
                let (log_size, log_stride) = (context.log_rq_size(), log_receive_stride(context));
                let ring =
                    ReceiveRing::new(receive_ring, queue.record, log_size, log_stride, Order::Cyclic, scope);
                Receives::Own(ring.managed(context.cd_slave_receive()))
            }
            RqType::SHARED => Receives::Shared(shared),
            _ => Receives::None,
        };
        let cqe_template = new_cqe_template(number, context.user_index(), &receives)?;
        let producer = match context.send_dbr_mode() {
            _ if context.cd_slave_send() => Producer::Enable,
            SendRecordMode::NO_DBR_EXT => Producer::Doorbell,
            _ => Producer::Record(queue.record),
        };
        let qp = Qp {
            number,
            uid: command.uid,
            context: *context,
            has_mmo,
            service_type,
            state: QpState::RST,
            peer: Peer::default(),
            requester: Requester::new(SendRing::new(
                send_ring,
                producer,
                context.log_sq_size(),
                number,
                true,
            )),
            target: Target::new(scope, context.cqn_rcv(), cqe_template, context.cs_res(), receives),
            responder: Responder::default(),
            cqe_template,
            ready: false,
            timer: None,
            flush_poll: Duration::ZERO,
            established: false,
        };
        self.pairs.insert(number, qp);
        if context.st() == QpType::QP1 {
            self.gsi = Some(number);
        }
        command.reply_number(number)
    }

    pub(crate) fn query(&self, command: &mut Command, objects: &Objects, bus: &dyn Bus) -> Outcome {
        let qp = self.pairs.get(command.named_object(objects, Kind::Qp)?).ok_or(Kind::Qp.missing())?;
        let mut reply = QueryQpOut::default();
        let context = reply.qpc_mut();
        *context = qp.context;
        context.set_state(qp.state)?.set_next_rcv_psn(qp.responder.expected_psn().get())?;
        qp.requester.report(context)?;
        if let Receives::Own(ring) = &qp.target.receives {
            let posted = ring.taken.wrapping_add(ring.available(bus).unwrap_or(0));
            context.set_hw_rq_counter(ring.taken.into()).set_sw_rq_counter(posted.into());
        }
        // UCX's reply ends before the extended context, where a create command's page list starts.
        command.reply_prefix(reply.as_bytes(), CreateQpIn::SIZE)
    }

    pub(crate) fn destroy(&mut self, command: &mut Command, objects: &mut Objects) -> Outcome {
        let number = command.destroy_object(objects, Kind::Qp)?;
        self.pairs.remove(number);
        self.waits.remove(&number);
        self.gsi.take_if(|gsi| *gsi == number);
        Ok(())
    }
}
