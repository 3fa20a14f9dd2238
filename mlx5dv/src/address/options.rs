//! What can be chosen about a path and a connection.

use std::time::Duration;

use prm_layouts::values::Mtu;

use crate::values::Access;

const TIMEOUT_UNIT: Duration = Duration::from_nanos(4096);

/// How packets travel to a peer. Start from the default and change fields.
#[doc(alias("ibv_ah_attr", "ibv_global_route"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PathOptions {
    /// The service level, 0 to 15; on Ethernet the priority, 0 to 7. The default is 0.
    #[doc(alias = "sl")]
    pub service_level: u8,
    /// The traffic class; on RoCE v2, the DSCP times four. The default is 0.
    #[doc(alias("tclass", "DSCP"))]
    pub traffic_class: u8,
    /// The hop limit or time to live. The default is 64.
    pub hop_limit: u8,
    /// A flow label of 20 bits, which on RoCE v2 decides the UDP source port. The default, 0, derives that port
    /// from both QP numbers.
    pub flow_label: u32,
}

impl Default for PathOptions {
    fn default() -> Self {
        Self { service_level: 0, traffic_class: 0, hop_limit: 64, flow_label: 0 }
    }
}

/// How a connection behaves. Start from the default and change fields.
///
/// UC takes only `path`, `max_mtu`, and the right to write from `remote_access`.
#[doc(alias = "ibv_qp_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectOptions {
    /// How packets travel.
    pub path: PathOptions,
    /// A limit below the MTU that both ports take. Both ends must set the same.
    #[doc(alias = "path_mtu")]
    pub max_mtu: Mtu,
    /// How long to wait for an acknowledgement, rounded up to 4.096 µs times a power of two; zero for ever. The
    /// default is 67 ms.
    #[doc(alias = "timeout")]
    pub ack_timeout: Duration,
    /// How often to send again after that, 0 to 7. The default is 7.
    #[doc(alias = "retry_cnt")]
    pub retry_count: u8,
    /// How often to send again when the peer has no receive posted, 0 to 6; the default, 7, is for ever.
    pub rnr_retry: u8,
    /// How long the peer waits after an RNR NAK from this end, in the encoding of the InfiniBand specification. The
    /// default, 12, is 0.64 ms.
    pub min_rnr_timer: u8,
    /// The `max_rd_atomic`: the READs and atomics that this end has outstanding at once, as far as the adapter allows;
    /// no more than the peer's `responder_resources`. The default is 16.
    #[doc(alias = "max_rd_atomic")]
    pub initiator_depth: usize,
    /// The `max_dest_rd_atomic`: the peer's READs and atomics that it serves at once, as far as the adapter allows. The
    /// default is 16.
    #[doc(alias = "max_dest_rd_atomic")]
    pub responder_resources: usize,
    /// What the peer may do at all; each region's own access limits it further. The default is everything.
    #[doc(alias = "qp_access_flags")]
    pub remote_access: Access,
    /// Turns packets round inside the adapter without addressing them, so that nothing can reach the wire and
    /// the port need not be up. The peer must be on the same adapter.
    pub force_loopback: bool,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            path: PathOptions::default(),
            max_mtu: Mtu::B4096,
            ack_timeout: Duration::from_millis(67),
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            initiator_depth: 16,
            responder_resources: 16,
            remote_access: Access::REMOTE,
            force_loopback: false,
        }
    }
}

impl ConnectOptions {
    /// The exponent that the adapter takes, of which 0 means for ever.
    pub(crate) fn ack_timeout_code(&self) -> u8 {
        const LONGEST: u32 = 31;
        match self.ack_timeout.as_nanos().div_ceil(TIMEOUT_UNIT.as_nanos()) {
            0 => 0,
            units => units.next_power_of_two().ilog2().clamp(1, LONGEST) as u8,
        }
    }
}

/// The time that a context's `ack_timeout`, of five bits, stands for.
pub(crate) fn ack_timeout_of(code: u8) -> Duration {
    if code == 0 { Duration::ZERO } else { TIMEOUT_UNIT * (1 << code) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_rounded_up_and_only_zero_is_for_ever() {
        let code = |ack_timeout| ConnectOptions { ack_timeout, ..Default::default() }.ack_timeout_code();
        let timeouts = [Duration::ZERO, Duration::from_nanos(1), Duration::from_millis(67), Duration::MAX];
        assert_eq!(timeouts.map(code), [0, 1, 14, 31]);
    }
}
