//! GIDs, and the entries of a port's table.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use devx_cmds::text::Printable;

use crate::error::{Error, Result};

/// A global address. On RoCE it is an IPv6 address, or an IPv4 one that is mapped to IPv6.
#[doc(alias = "ibv_gid")]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The GID as an IP address.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }

    /// Whether it names a multicast group.
    pub fn is_multicast(self) -> bool {
        self.ip().is_multicast()
    }

    /// Whether it means nothing beyond its own link.
    pub fn is_link_local(self) -> bool {
        match self.ip() {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        }
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self(address.to_ipv6_mapped().octets()),
            IpAddr::V6(address) => Self(address.octets()),
        }
    }
}

impl FromStr for Gid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refusal = |_| Error::invalid(format!("`{}` is not a GID or an IP address", Printable(text)));
        text.trim().parse::<IpAddr>().map(Self::from).map_err(refusal)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}

impl fmt::Debug for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gid({self})")
    }
}

/// The protocol that packets from a GID use.
#[doc(alias = "ibv_gid_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidKind {
    /// InfiniBand.
    #[doc(alias = "IBV_GID_TYPE_IB")]
    InfiniBand,
    /// RDMA in Ethernet frames, which routers do not pass.
    #[doc(alias = "IBV_GID_TYPE_ROCE_V1")]
    RoceV1,
    /// RDMA in UDP.
    #[doc(alias = "IBV_GID_TYPE_ROCE_V2")]
    RoceV2,
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

/// An entry of a port's GID table.
#[doc(alias = "ibv_gid_entry")]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GidEntry {
    /// Its place in the table.
    #[doc(alias = "gid_index")]
    pub index: u8,
    /// The address.
    pub gid: Gid,
    /// Its protocol.
    #[doc(alias = "gid_type")]
    pub kind: GidKind,
    /// The network interface that has the address.
    pub interface: Option<String>,
}
