//! The state of a port.

use std::fmt;

use prm_layouts::values::Mtu;

/// The logical state of a port.
#[doc(alias = "ibv_port_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    #[doc(alias = "IBV_PORT_DOWN")]
    Down,
    /// There is a link, which no subnet manager has set up yet.
    #[doc(alias = "IBV_PORT_INIT")]
    Initializing,
    /// The subnet manager is about to activate it.
    #[doc(alias = "IBV_PORT_ARMED")]
    Armed,
    /// It carries traffic.
    #[doc(alias = "IBV_PORT_ACTIVE")]
    Active,
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Down => "down",
            Self::Initializing => "initializing",
            Self::Armed => "armed",
            Self::Active => "active",
        })
    }
}

/// The network that a port is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LinkLayer {
    /// InfiniBand.
    #[doc(alias = "IBV_LINK_LAYER_INFINIBAND")]
    InfiniBand,
    /// Ethernet, on which RDMA is RoCE.
    #[doc(alias = "IBV_LINK_LAYER_ETHERNET")]
    Ethernet,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
        })
    }
}

/// A port as it is at the moment.
#[doc(alias = "ibv_port_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttributes {
    /// Its number, from 1.
    #[doc(alias = "port_num")]
    pub number: u8,
    /// Its state.
    pub state: PortState,
    /// Its network.
    pub link_layer: LinkLayer,
    /// Its InfiniBand address within the subnet; 0 on Ethernet.
    pub lid: u16,
    /// The MTU in use.
    pub active_mtu: Mtu,
    /// The largest MTU.
    pub max_mtu: Mtu,
    /// The size of its GID table, empty entries included. It is 0 where the port has no RDMA.
    #[doc(alias = "gid_tbl_len")]
    pub gid_table_len: usize,
    /// Whether every route needs a GID, as on Ethernet and on some virtual functions.
    #[doc(alias = "IBV_QPF_GRH_REQUIRED")]
    pub needs_grh: bool,
}
