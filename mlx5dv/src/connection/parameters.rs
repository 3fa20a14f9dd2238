//! What can be chosen about a connection, and what both ends agree on.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use prm_layouts::values::Mtu;

use crate::address::ConnectOptions;
use crate::error::{Error, Result};

/// The most private data in any message over TCP.
pub(super) const MAX_TCP_PRIVATE_DATA: usize = 1024;

/// What carries the handshake. The data always travels by RDMA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Carrier {
    /// A TCP connection, over any network that reaches the peer. Both ends must use this library.
    #[default]
    Tcp,
    /// The kernel's connection manager, through librdmacm: the peer may be any program that uses it. It needs a
    /// kernel driver, and chooses the GID, the path and the MTU by the route to the peer.
    #[doc(alias = "rdma_cm", alias = "librdmacm")]
    RdmaCm,
}

/// The messages that carry private data.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Connect,
    Accept,
    Reject,
}

impl Carrier {
    /// Fails if `private_data` is too long for that message.
    pub(super) fn check_private_data(self, step: Step, private_data: &[u8]) -> Result<()> {
        // Those of librdmacm are what its manual pages give for RDMA_PS_TCP.
        let limit = match (self, step) {
            (Self::Tcp, _) => MAX_TCP_PRIVATE_DATA,
            (Self::RdmaCm, Step::Connect) => 56,
            (Self::RdmaCm, Step::Accept) => 196,
            (Self::RdmaCm, Step::Reject) => 148,
        };
        if private_data.len() <= limit {
            return Ok(());
        }
        let len = private_data.len();
        Err(Error::invalid(format!("{self} takes {limit} bytes of private data here, not {len}")))
    }
}

impl fmt::Display for Carrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Tcp { "TCP" } else { "librdmacm" })
    }
}

/// What one end brings to a handshake, as in `rdma_conn_param`: options, private data and a timeout.
#[doc(alias = "rdma_conn_param")]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Parameters<'a> {
    pub(super) options: ConnectOptions,
    pub(super) private_data: &'a [u8],
    pub(super) timeout: Duration,
    pub(super) source: Option<IpAddr>,
}

impl Default for Parameters<'_> {
    fn default() -> Self {
        Self {
            options: ConnectOptions::default(),
            private_data: &[],
            timeout: Duration::from_secs(10),
            source: None,
        }
    }
}

impl<'a> Parameters<'a> {
    /// How the queue pair behaves. Its MTU and its two depths are lowered to what the peer takes.
    pub fn options(self, options: &ConnectOptions) -> Self {
        Self { options: *options, ..self }
    }

    /// Bytes for the peer: up to 1024 over TCP. librdmacm takes 56 to connect and 196 to accept, and pads them
    /// with zeros to that length.
    pub fn private_data(self, private_data: &'a [u8]) -> Self {
        Self { private_data, ..self }
    }

    /// How long the whole handshake may take. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The local address from which librdmacm connects, where the route would lead through another adapter.
    #[doc(alias = "src_addr")]
    pub fn source(self, source: IpAddr) -> Self {
        Self { source: Some(source), ..self }
    }
}

/// What both ends have agreed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Negotiated {
    /// The MTU of the path.
    #[doc(alias = "path_mtu")]
    pub mtu: Mtu,
    /// The READs and atomics that this end has under way at once; 0 if the peer serves none.
    #[doc(alias = "max_rd_atomic")]
    pub initiator_depth: usize,
    /// The READs and atomics of the peer that this end serves at once.
    #[doc(alias = "max_dest_rd_atomic")]
    pub responder_resources: usize,
}

impl Negotiated {
    /// Lowers these terms to limits that the peer has set for this end.
    pub(super) fn within(self, mtu: Mtu, initiator_depth: u8, responder_resources: u8) -> Self {
        Self {
            mtu: self.mtu.min(mtu),
            // The adapter takes a power of two, and a larger one would overrun the peer.
            initiator_depth: self
                .initiator_depth
                .min(initiator_depth.into())
                .checked_ilog2()
                .map_or(0, |log| 1 << log),
            responder_resources: self.responder_resources.min(responder_resources.into()),
        }
    }
}
