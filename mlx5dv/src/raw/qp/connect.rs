//! The transitions of an RC or UC connection. The fields are those that Linux sets for a verbs QP.

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::{Ads, Init2rtrQpIn, Qpc, Rtr2rtsQpIn};
use prm_layouts::values::{Mtu, PathMigration, QpState, QpType, optional_param};

use super::Qp;
use crate::address::{ConnectOptions, Endpoint, path};
use crate::device::LocalAddress;
use crate::error::{Error, Result};
use crate::memory::Pd;
use crate::raw::ring_memory::log_size;
use crate::values::Access;

/// Asks for an acknowledgement at least every 2^8 packets, as Linux and UCX do.
pub(crate) const LOG_ACK_REQUEST_FREQUENCY: u8 = 8;

/// The checked arguments of [`Qp::connect`]. It does not borrow the queue pair, so another thread can resolve the
/// path.
pub(crate) struct PendingConnect {
    pd: Pd,
    local: LocalAddress,
    qpn: Qpn,
    peer: Endpoint,
    options: ConnectOptions,
    mtu: Mtu,
    log_incoming: u8,
}

impl PendingConnect {
    /// On Ethernet this blocks until the kernel has the peer's MAC address, or gives up seconds later.
    pub(crate) fn resolve_path(&self) -> Result<Ads> {
        path::connected(&self.pd, &self.local, self.qpn, &self.peer, &self.options)
    }
}

impl Qp {
    /// Connects it to the queue pair at `peer`, which must be connected to this one too: the transitions to RTR
    /// and RTS.
    ///
    /// # Errors
    /// - [`InvalidInput`](crate::ErrorKind::InvalidInput) if it is not an RC or UC queue pair in RESET or INIT, an
    ///   option is out of range, or its port cannot address `peer`.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the adapter cannot force loopback as asked.
    ///   It never can on UC.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut) or [`System`](crate::ErrorKind::System) if the peer's MAC
    ///   address cannot be resolved.
    /// - [`Command`](crate::ErrorKind::Command) or [`Exhausted`](crate::ErrorKind::Exhausted) if firmware refuses
    ///   a transition.
    #[doc(alias = "ibv_modify_qp")]
    pub fn connect(&mut self, peer: &Endpoint, options: &ConnectOptions) -> Result<()> {
        let pending = self.begin_connect(peer, options)?;
        self.finish_connect(&pending, pending.resolve_path()?)
    }

    /// Checks the arguments of [`connect`](Self::connect), and leaves the queue pair in INIT.
    pub(crate) fn begin_connect(
        &mut self,
        peer: &Endpoint,
        options: &ConnectOptions,
    ) -> Result<PendingConnect> {
        if !self.is_connected_transport() {
            let (number, service) = (self.number, self.service());
            return Err(Error::invalid(format!(
                "QP {number} is of type {service}, and only RC and UC are connected"
            )));
        }
        if options.force_loopback && self.service() == QpType::UC {
            return Err(Error::unsupported("only an RC queue pair can force loopback")
                .with_advice("connect to the port's own address, which stays in the adapter too"));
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
        let log_limit = self.pd.device().caps().general().log_max_ra_res_qp();
        Ok(PendingConnect {
            pd: self.pd.clone(),
            local: self.local.clone(),
            qpn: self.number,
            peer: *peer,
            options: *options,
            mtu: options.mtu(self.local.port.active_mtu, peer.mtu)?,
            log_incoming: log_reads(options.responder_resources, log_limit)?,
        })
    }

    /// Moves it to RTR and RTS, on the `path` that `pending` has resolved.
    pub(crate) fn finish_connect(&mut self, pending: &PendingConnect, path: Ads) -> Result<()> {
        let PendingConnect { ref pd, ref peer, ref options, mtu, log_incoming, .. } = *pending;
        let device = pd.device();
        let caps = device.caps().general();

        // Built first, so that an option that does not fit is refused while the queue pair can still try again.
        let sending = self.sending_context(options)?;

        self.transition::<Init2rtrQpIn>(|context| {
            *context.primary_address_path_mut() = path;
            context.set_mtu(mtu)?.set_log_msg_max(caps.log_max_msg())?.set_remote_qpn(peer.qpn);
            context.set_next_rcv_psn(peer.psn)?.set_rwe(options.remote_access.contains(Access::REMOTE_WRITE));
            if context.st() == QpType::UC {
                return Ok(optional_param::RWE);
            }
            context.set_min_rnr_nak(options.min_rnr_timer)?.set_log_rra_max(log_incoming)?;
            context.set_rre(options.remote_access.contains(Access::REMOTE_READ));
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

    /// The context of RTR2RTS on RC, UC and DC.
    pub(super) fn sending_context(&self, options: &ConnectOptions) -> Result<Qpc> {
        let mut context = self.identity;
        context.set_next_send_psn(self.first_psn)?;
        context.set_log_ack_req_freq(LOG_ACK_REQUEST_FREQUENCY)?.set_pm_state(PathMigration::MIGRATED)?;
        if self.service() == QpType::UC {
            return Ok(context);
        }
        let caps = self.pd.device().caps().general();
        let log_limit =
            if self.service() == QpType::DCI { caps.log_max_ra_req_dc() } else { caps.log_max_ra_req_qp() };
        context.set_log_sra_max(log_reads(options.initiator_depth, log_limit)?)?;
        context.set_retry_count(options.retry_count)?.set_rnr_retry(options.rnr_retry)?;
        context.primary_address_path_mut().set_ack_timeout(options.ack_timeout_code())?;
        Ok(context)
    }
}

/// The logarithm of the outstanding READs and atomics that are wanted, as far as the adapter allows.
pub(crate) fn log_reads(wanted: usize, log_limit: u8) -> Result<u8> {
    const LOG_MOST_IN_CONTEXT: u8 = 7;
    let limit = 1 << log_limit.min(LOG_MOST_IN_CONTEXT);
    log_size(
        "outstanding READs and atomics",
        wanted.min(limit),
        limit,
        "log_max_ra_req_qp, log_max_ra_res_qp",
    )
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
