//! The transitions of a reliable connection. The fields are those that Linux sets for a verbs QP.

use prm_layouts::ifc::{Init2rtrQpIn, Qpc, Rtr2rtsQpIn};
use prm_layouts::values::{Mtu, PathMigration, QpState, QpType, optional_param};

use super::Qp;
use crate::address::{ConnectOptions, Endpoint, path};
use crate::error::{Error, Result};
use crate::raw::ring_memory::log_size;
use crate::values::Access;

/// Asks for an acknowledgement at least every 2^8 packets, as Linux and UCX do.
pub(crate) const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;

impl Qp {
    /// Connects it to the queue pair at `peer`, which must be connected to this one too.
    pub fn connect(&mut self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        if self.service() != QpType::RC {
            let (number, service) = (self.number, self.service());
            return Err(Error::invalid(format!(
                "QP {number} is of type {service}, and only RC is connected"
            )));
        }
        if self.state == QpState::RST {
            self.start()?;
        }
        if self.state != QpState::INIT {
            let (number, state) = (self.number, self.state);
            return Err(Error::invalid(format!(
                "QP {number} cannot be connected again: it is in state {state}"
            )));
        }
        let device = self.pd.device().clone();
        let caps = device.caps().general();
        let mtu = options.mtu(self.local.port.active_mtu, peer.mtu)?;
        let log_incoming = log_reads(options.responder_resources, caps.log_max_ra_res_qp())?;
        let path = path::connected(&self.pd, &self.local, self.number, peer, options)?;

        // Built first, so that an option that does not fit is refused while the queue pair can still try again.
        let sending = self.sending_context(options)?;

        self.transition::<Init2rtrQpIn>(|context| {
            *context.primary_address_path_mut() = path;
            context.set_mtu(mtu)?.set_log_msg_max(caps.log_max_msg())?.set_remote_qpn(peer.qpn);
            context
                .set_next_rcv_psn(peer.psn)?
                .set_min_rnr_nak(options.min_rnr_timer)?
                .set_log_rra_max(log_incoming)?;
            context.set_rre(options.remote_access.contains(Access::REMOTE_READ));
            context.set_rwe(options.remote_access.contains(Access::REMOTE_WRITE));
            if let Some(mode) = device.atomics().mode()
                && options.remote_access.contains(Access::REMOTE_ATOMIC)
            {
                context.set_rae(true).set_atomic_mode(mode)?;
            }
            Ok(optional_param::RRE | optional_param::RAE | optional_param::RWE)
        })?;
        self.transition::<Rtr2rtsQpIn>(|context| {
            *context = sending;
            Ok(0)
        })
    }

    /// The context of RTR2RTS on a reliable transport.
    pub(super) fn sending_context(&self, options: &ConnectOptions) -> Result<Qpc> {
        let caps = self.pd.device().caps().general();
        let log_limit =
            if self.service() == QpType::DCI { caps.log_max_ra_req_dc() } else { caps.log_max_ra_req_qp() };
        let mut context = self.identity;
        context
            .set_next_send_psn(self.first_psn)?
            .set_log_sra_max(log_reads(options.initiator_depth, log_limit)?)?;
        context.set_retry_count(options.retry_count)?.set_rnr_retry(options.rnr_retry)?;
        context.set_log_ack_req_freq(LOG_ACK_REQUEST_FREQUENCY)?.set_pm_state(PathMigration::MIGRATED)?;
        context.primary_address_path_mut().set_ack_timeout(options.ack_timeout_code())?;
        Ok(context)
    }
}

/// The logarithm of the outstanding READs and atomics that are wanted, as far as the adapter allows.
pub(crate) fn log_reads(wanted: usize, log_limit: u8) -> Result<u8> {
    const LOG_MOST_IN_CONTEXT: u8 = 7;
    log_size("outstanding READs and atomics", wanted.min(1 << log_limit.min(LOG_MOST_IN_CONTEXT)), usize::MAX)
}

impl ConnectOptions {
    /// The MTU that both ends and the options allow.
    pub(crate) fn mtu(&self, local: Mtu, peer: Mtu) -> Result<Mtu> {
        match [local, peer, self.max_mtu].into_iter().find(|mtu| mtu.bytes().is_none()) {
            Some(odd) => {
                Err(Error::invalid(format!("{odd} is not the code of an MTU from 256 to 4096 bytes")))
            }
            None => Ok(local.min(peer).min(self.max_mtu)),
        }
    }
}
