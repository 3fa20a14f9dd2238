//! A queue pair's transitions. Each takes only the fields that belong to it, so one given too early or too
//! late, or without its bit in `opt_param_mask`, has no effect.

use prm_layouts::ifc::{CmdHcaCap, Init2initQpIn, Qpc};
use prm_layouts::values::more_optional_param as more_optional;
use prm_layouts::values::optional_param as optional;
use prm_layouts::values::{EventType, Opcode, PathMigration, QpState, QpType};

use super::create::{MIGRATION, read_mmo};
use super::service_type::ServiceType;
use super::{Qp, QueuePairs};
use crate::device::command::{BAD_OP_MOD, Command};
use crate::device::function::counters::sets::check_counter_set;
use crate::device::objects::Kind;
use crate::device::port::{self, Port};
use crate::device::transport::caps::atomic_sizes;
use crate::device::transport::responder::Responder;
use crate::device::transport::target::{MTU, Receives, Rights};
use crate::device::transport::{Context, Peer};
use crate::syndrome::{Outcome, refusals, require};
use crate::wire::packet::Psn;

refusals! {
    STATE = 0x0c01, BAD_QP_STATE, "the queue pair is not in the state that this transition starts from";
    OPTIONAL = 0x0c02, BAD_PARAM, "opt_param_mask names a parameter that this transition does not take";
    MESSAGE_SIZE = 0x0c05, BAD_PARAM, "log_msg_max exceeds the capability log_max_msg";
    READS = 0x0c06, BAD_PARAM, "log_rra_max or log_sra_max exceeds the adapter's outstanding reads: log_max_ra_res_qp, log_max_ra_req_qp or log_max_ra_req_dc";
}

const RIGHTS: u32 = optional::RRE | optional::RAE | optional::RWE;

/// Copies the optional parameters that `mask` names.
fn copy_optional(service_type: ServiceType, context: &mut Qpc, wanted: &Qpc, mask: u32) -> Outcome {
    let path = wanted.primary_address_path();
    let has = |bit: u32| mask & bit != 0;
    if has(optional::RRE) {
        context.set_rre(wanted.rre());
    }
    if has(optional::RWE) {
        context.set_rwe(wanted.rwe());
    }
    if has(optional::RAE) {
        context.set_rae(wanted.rae()).set_atomic_mode(wanted.atomic_mode())?;
    }
    if has(optional::PKEY_INDEX) {
        context.primary_address_path_mut().set_pkey_index(path.pkey_index());
    }
    if has(optional::PRI_PORT) {
        require(path.vhca_port_num() == port::NUMBER, port::NO_SUCH_PORT)?;
        context.primary_address_path_mut().set_vhca_port_num(port::NUMBER);
    }
    if has(optional::Q_KEY) {
        context.set_q_key(wanted.q_key());
    }
    if has(optional::RNR_TIMEOUT) {
        context.set_min_rnr_nak(wanted.min_rnr_nak())?;
    }
    if has(optional::COUNTER_SET_ID) {
        context.set_counter_set_id(wanted.counter_set_id());
    }
    if has(optional::DRAIN_SIGERR) {
        context.set_drain_sigerr(wanted.drain_sigerr());
    }
    if has(optional::LAG_TX_AFF) {
        context.set_lag_tx_port_affinity(wanted.lag_tx_port_affinity())?;
    }
    let migrates = service_type.is_reliable() && has(optional::PM_STATE);
    require(!migrates || wanted.pm_state() == PathMigration::MIGRATED, MIGRATION)
}

impl QueuePairs {
    pub(in crate::device::transport) fn modify(
        &mut self,
        command: &mut Command,
        cx: &mut Context,
    ) -> Outcome {
        let number = command.named_object(cx.data.objects(), Kind::Qp)?;
        require(command.op_mod == 0, BAD_OP_MOD)?;
        let outcome = self.with_qp(cx, number, |qp, cx| {
            match command.opcode {
                Opcode::_2ERR_QP => {
                    qp.target
                        .failure
                        .get_or_insert("the queue pair was moved to the error state by a command");
                    qp.fail(cx, None);
                }
                Opcode::_2RST_QP => qp.reset(),
                _ => qp.transition(cx, command)?,
            }
            Ok(())
        });
        outcome.unwrap_or(Err(Kind::Qp.missing()))
    }
}

impl Qp {
    fn reset(&mut self) {
        (self.state, self.established, self.target.failure) = (QpState::RST, false, None);
        (self.peer, self.responder) = (Peer::default(), Responder::default());
        self.requester.reset();
        if let Receives::Own(ring) = &mut self.target.receives {
            ring.reset();
        }
    }

    fn transition(&mut self, cx: &mut Context, command: &Command) -> Outcome {
        use optional::{
            COUNTER_SET_ID, DRAIN_SIGERR, LAG_TX_AFF, PKEY_INDEX, PM_STATE, PRI_PORT, Q_KEY, RNR_TIMEOUT,
        };
        // These transitions share one layout.
        let (opcode, input) = (command.opcode, command.input::<Init2initQpIn>()?);
        let (adapter, is_dc) = (cx.data.adapter(), self.service_type.is_dc_initiator());
        let general = &adapter.general;
        let affinity = if general.num_lag_ports() > 1 { LAG_TX_AFF } else { 0 };
        let drain = if general.drain_sigerr() { DRAIN_SIGERR } else { 0 };
        let counters = if general.rts2rts_qp_counters_set_id() { COUNTER_SET_ID } else { 0 };
        let initial = RIGHTS | Q_KEY | PKEY_INDEX | PRI_PORT;
        let later = RIGHTS | Q_KEY | RNR_TIMEOUT | PM_STATE;
        // The states, the parameters that are always taken, and those that the mask may add.
        let (from, to, always, allowed) = match opcode {
            Opcode::RST2INIT_QP => {
                (QpState::RST, QpState::INIT, initial | COUNTER_SET_ID | affinity, initial)
            }
            Opcode::INIT2INIT_QP => (QpState::INIT, QpState::INIT, 0, initial | drain),
            Opcode::INIT2RTR_QP => (QpState::INIT, QpState::RTR, RNR_TIMEOUT, RIGHTS | Q_KEY | PKEY_INDEX),
            Opcode::RTR2RTS_QP => (QpState::RTR, QpState::RTS, 0, later),
            Opcode::RTS2RTS_QP => (QpState::RTS, QpState::RTS, 0, later | counters | affinity),
            Opcode::SQD_RTS_QP => (QpState::SQ_DRAINED, QpState::RTS, 0, later),
            _ => (QpState::SQER, QpState::RTS, 0, later),
        };
        require(self.state == from, STATE)?;
        require(input.opt_param_mask() & !allowed == 0, OPTIONAL)?;
        let more = input.opt_param_mask_95_32();
        let more_allowed = match opcode {
            Opcode::INIT2INIT_QP if input.qpc_ext() => more_optional::MMO,
            Opcode::RTS2RTS_QP if general.rts2rts_qp_udp_sport() && self.service_type.is_connected() => {
                more_optional::UDP_SPORT
            }
            _ => 0,
        };
        require(more & !more_allowed == 0, OPTIONAL)?;

        // Nothing changes until all is known to be right.
        let (wanted, mut context, mut peer) = (input.qpc(), self.context, self.peer);
        let mut has_mmo = self.has_mmo;
        match opcode {
            Opcode::INIT2INIT_QP if more != 0 => {
                has_mmo = read_mmo(command.tail::<Init2initQpIn>(), self.service_type, general)?;
            }
            Opcode::RTS2RTS_QP if more != 0 => {
                let path = context.primary_address_path_mut();
                peer.route =
                    cx.port.route_of_path(path.set_udp_sport(wanted.primary_address_path().udp_sport()))?;
            }
            // Linux names the PD of its UMR queue only now.
            Opcode::RST2INIT_QP if context.st() == QpType::REG_UMR => {
                cx.data.objects().check(Kind::Pd, wanted.pd().get(), self.uid)?;
                context.set_pd(wanted.pd());
            }
            Opcode::INIT2RTR_QP => {
                peer = copy_path(cx.port, general, self.service_type, &mut context, wanted)?
            }
            Opcode::RTR2RTS_QP => {
                let log_reads = if is_dc { general.log_max_ra_req_dc() } else { general.log_max_ra_req_qp() };
                require(wanted.log_sra_max() <= log_reads, READS)?;
                context
                    .set_log_sra_max(wanted.log_sra_max())?
                    .set_log_ack_req_freq(wanted.log_ack_req_freq())?;
                context.set_retry_count(wanted.retry_count())?.set_rnr_retry(wanted.rnr_retry())?;
                context
                    .primary_address_path_mut()
                    .set_ack_timeout(wanted.primary_address_path().ack_timeout())?;
            }
            _ => {}
        }
        copy_optional(self.service_type, &mut context, wanted, always | input.opt_param_mask())?;
        cx.port.check_pkey_index(context.primary_address_path().pkey_index())?;
        cx.port.check_affinity(context.lag_tx_port_affinity())?;
        if (always | input.opt_param_mask()) & COUNTER_SET_ID != 0 {
            check_counter_set(cx.data.objects(), context.counter_set_id())?;
        }
        // Only a reliable connection answers atomic requests; the rights of others do not matter.
        let answers = self.service_type.is_connected() && self.service_type.is_reliable();
        self.target.rights = Rights::new(
            context.rre(),
            context.rwe(),
            context.rae() && answers,
            context.atomic_mode(),
            atomic_sizes(adapter, is_dc),
        )?;

        self.target.failure = None;
        self.target.mtu = context.mtu().bytes().unwrap_or_default();
        self.target.rnr_timer = context.min_rnr_nak();
        self.target.counter_set = context.counter_set_id();
        self.target.max_reads = 1 << context.log_rra_max();
        (self.state, self.context, self.peer, self.has_mmo) = (to, context, peer, has_mmo);
        match opcode {
            Opcode::INIT2RTR_QP => self.responder = Responder::new(peer, Psn::new(wanted.next_rcv_psn())),
            Opcode::RTR2RTS_QP => self.requester.start(Psn::new(wanted.next_send_psn())),
            Opcode::RTS2RTS_QP => self.responder.reroute(peer.route),
            Opcode::SQD_RTS_QP => {
                self.requester.transfer.blocked = false;
                if self.requester.ring.prefetch_again(cx.data.bus()).is_err() {
                    self.fail(cx, Some(EventType::WQ_CATAS_ERROR));
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// Takes the parameters of INIT2RTR.
fn copy_path(
    port: &Port,
    general: &CmdHcaCap,
    service_type: ServiceType,
    context: &mut Qpc,
    wanted: &Qpc,
) -> Outcome<Peer> {
    require(wanted.mtu().bytes().is_some(), MTU)?;
    require(wanted.log_msg_max() <= general.log_max_msg(), MESSAGE_SIZE)?;
    context.set_mtu(wanted.mtu())?.set_log_msg_max(wanted.log_msg_max())?;
    let Some(service) = service_type.connection() else { return Ok(Peer::default()) };
    require(wanted.log_rra_max() <= general.log_max_ra_res_qp(), READS)?;
    context.set_log_rra_max(wanted.log_rra_max())?.set_remote_qpn(wanted.remote_qpn());
    let pkey_index = context.primary_address_path().pkey_index();
    *context.primary_address_path_mut() = *wanted.primary_address_path();
    context.primary_address_path_mut().set_pkey_index(pkey_index);
    let route = port.route_of_path(wanted.primary_address_path())?;
    Ok(Peer { route, destination: wanted.remote_qpn().get(), service })
}
