//! The transitions that need no peer: all those of UD and of a DC initiator, and the first of RC and UC.
//!
//! The fields of UD are those that Linux sets for a verbs QP, and those of DC are UCX's.

use devx_cmds::caps::Feature;
use prm_layouts::ifc::{Init2rtrQpIn, Qpc, Rst2initQpIn, Rtr2rtsQpIn};
use prm_layouts::values::{Mtu, QpType, optional_param};

use super::Qp;
use super::connect::LOG_ACK_REQUEST_FREQUENCY;
use crate::address::{ConnectOptions, QKey, path};
use crate::device::{Atomics, Device};
use crate::error::Result;
use crate::values::LinkLayer;

/// A datagram is one packet, of the largest MTU at most. Linux says so in every transition.
fn for_datagrams(context: &mut Qpc) -> Result<&mut Qpc> {
    const LOG_MAX_DATAGRAM: u8 = 12;
    Ok(context.set_mtu(Mtu::B4096)?.set_log_msg_max(LOG_MAX_DATAGRAM)?)
}

/// A queue pair's transport, with what it needs to start.
#[derive(Clone, Copy, Debug)]
pub enum Service {
    Connected,
    UnreliableConnected,
    Datagram(QKey),
    DcInitiator(ConnectOptions),
}

impl Service {
    /// The largest send WQE that the adapter takes.
    pub(crate) fn max_wqe_bytes(&self, device: &Device) -> usize {
        let caps = device.caps().general();
        if let Self::DcInitiator(_) = self { caps.max_wqe_sz_sq_dc() } else { caps.max_wqe_sz_sq() }.into()
    }

    pub(crate) fn has_receives(&self) -> bool {
        !matches!(self, Self::DcInitiator(_))
    }

    pub(super) fn check_offered(&self, device: &Device) -> Result<()> {
        match self {
            Self::UnreliableConnected => device.check_feature(Feature::Uc),
            Self::DcInitiator(_) => device.check_feature(Feature::Dc),
            Self::Datagram(_) => device.check_feature(Feature::Ud),
            Self::Connected => device.check_feature(Feature::Rc),
        }
    }

    pub(super) fn code(&self) -> QpType {
        match self {
            Self::Connected => QpType::RC,
            Self::UnreliableConnected => QpType::UC,
            Self::Datagram(_) => QpType::UD,
            Self::DcInitiator(_) => QpType::DCI,
        }
    }
}

impl Qp {
    /// Takes it from the [reset](Self::reset) state to the one in which it was made: UD and a DC initiator can
    /// then send, and RC and UC can take receives and be connected.
    ///
    /// # Errors
    /// `InvalidInput` if it is not in the reset state or an option is out of range, `Command` if firmware or the kernel
    /// refuses, and any error of the hook.
    #[doc(alias("IBV_QPS_INIT", "RST2INIT_QP"))]
    pub fn start(&mut self) -> Result<()> {
        let (port, partition, service) = (self.local.port.number, self.partition, self.service);
        let counter_set = self.pd.device().counter_set_id(port, self.counter_set.as_ref());
        self.transition::<Rst2initQpIn>(|context| {
            context.set_counter_set_id(counter_set);
            context.primary_address_path_mut().set_vhca_port_num(port).set_pkey_index(partition);
            match service {
                Service::Connected => context.set_rre(true).set_rwe(true),
                Service::UnreliableConnected => context.set_rwe(true),
                Service::Datagram(key) => for_datagrams(context)?.set_q_key(key.get()),
                Service::DcInitiator(_) => context,
            };
            Ok(0)
        })?;
        self.enable_memcpy()?;
        match service {
            Service::Connected | Service::UnreliableConnected => Ok(()),
            Service::Datagram(_) => self.start_datagrams(),
            Service::DcInitiator(options) => self.start_initiator(&options),
        }
    }

    fn start_datagrams(&mut self) -> Result<()> {
        self.transition::<Init2rtrQpIn>(|context| for_datagrams(context).map(|_| 0))?;
        let first_psn = self.first_psn;
        self.transition::<Rtr2rtsQpIn>(|context| {
            for_datagrams(context)?
                .set_next_send_psn(first_psn)?
                .set_log_ack_req_freq(LOG_ACK_REQUEST_FREQUENCY)?;
            Ok(0)
        })
    }

    fn start_initiator(&mut self, options: &ConnectOptions) -> Result<()> {
        path::check_options(&self.local, &options.path)?;
        let (port, mode, sending) = (self.local.port, self.atomics().mode(), self.sending_context(options)?);
        let mtu = options.mtu(port.active_mtu, options.max_mtu)?;
        let log_max_message = self.pd.device().caps().general().log_max_msg();
        self.transition::<Init2rtrQpIn>(|context| {
            context.set_mtu(mtu)?.set_log_msg_max(log_max_message)?;
            let path = context.primary_address_path_mut();
            match port.link_layer {
                LinkLayer::Ethernet => path.set_eth_prio(options.path.service_level)?,
                LinkLayer::InfiniBand => path.set_sl(options.path.service_level)?,
            };
            let Some(mode) = mode else { return Ok(0) };
            context.set_rae(true).set_atomic_mode(mode)?;
            Ok(optional_param::RAE)
        })?;
        self.transition::<Rtr2rtsQpIn>(|context| {
            *context = sending;
            Ok(0)
        })
    }

    /// The atomics that its transport offers.
    pub(crate) fn atomics(&self) -> Atomics {
        match self.service {
            Service::Connected => self.pd.device().atomics(),
            Service::UnreliableConnected | Service::Datagram(_) => Atomics::default(),
            Service::DcInitiator(_) => self.pd.device().dc_atomics(),
        }
    }
}
