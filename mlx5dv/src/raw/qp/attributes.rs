//! A queue pair's context, in the terms in which it was set up.

use std::time::Duration;

use prm_layouts::ids::Qpn;
use prm_layouts::ifc::Qpc;
use prm_layouts::values::{Mtu, QpState, QpType};

use crate::address::{QKey, ack_timeout_of};
use crate::values::Access;

/// A queue pair as firmware has it. A value means nothing before the transition that sets it.
#[doc(alias = "ibv_qp_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpAttributes {
    /// Its state.
    #[doc(alias = "qp_state")]
    pub state: QpState,
    /// Its transport.
    #[doc(alias = "qp_type")]
    pub transport: QpType,
    /// Its port.
    pub port: u8,
    /// The MTU of its path.
    #[doc(alias = "path_mtu")]
    pub mtu: Mtu,
    /// The peer of an RC or UC connection.
    #[doc(alias = "dest_qp_num")]
    pub remote_qpn: Option<Qpn>,
    /// The key of a UD queue pair.
    pub q_key: Option<QKey>,
    /// The sequence number of the next packet that it sends.
    #[doc(alias = "sq_psn")]
    pub send_psn: u32,
    /// That of the next packet that it expects.
    #[doc(alias = "rq_psn")]
    pub receive_psn: u32,
    /// How long it waits for an acknowledgement; zero for ever.
    pub ack_timeout: Duration,
    /// How often it sends again after that.
    pub retry_count: u8,
    /// How often it sends again when the peer has no receive posted; 7 is for ever.
    pub rnr_retry: u8,
    /// How long it makes its peer wait then, in the code of the InfiniBand specification.
    pub min_rnr_timer: u8,
    /// The READs and atomics that it has under way at once.
    #[doc(alias = "max_rd_atomic")]
    pub initiator_depth: usize,
    /// Those that it serves at once.
    #[doc(alias = "max_dest_rd_atomic")]
    pub responder_resources: usize,
    /// What its peer may do.
    #[doc(alias = "qp_access_flags")]
    pub remote_access: Access,
}

impl From<&Qpc> for QpAttributes {
    fn from(context: &Qpc) -> Self {
        let (transport, path) = (context.st(), context.primary_address_path());
        let mut remote_access = Access::empty();
        remote_access.set(Access::REMOTE_READ, context.rre());
        remote_access.set(Access::REMOTE_WRITE, context.rwe());
        remote_access.set(Access::REMOTE_ATOMIC, context.rae());
        let has_peer = matches!(transport, QpType::RC | QpType::UC)
            && !matches!(context.state(), QpState::RST | QpState::INIT);
        Self {
            state: context.state(),
            transport,
            port: path.vhca_port_num(),
            mtu: context.mtu(),
            remote_qpn: has_peer.then(|| context.remote_qpn()),
            q_key: QKey::new(context.q_key()).ok().filter(|_| transport == QpType::UD),
            send_psn: context.next_send_psn(),
            receive_psn: context.next_rcv_psn(),
            ack_timeout: ack_timeout_of(path.ack_timeout()),
            retry_count: context.retry_count(),
            rnr_retry: context.rnr_retry(),
            min_rnr_timer: context.min_rnr_nak(),
            initiator_depth: 1 << context.log_sra_max(),
            responder_resources: 1 << context.log_rra_max(),
            remote_access,
        }
    }
}
