//! Ports, and the address that a queue sends from.

use std::fmt;

use devx_cmds::Errno;
use prm_layouts::values::Mtu;

use super::{Device, GidEntry, GidKind, GidSelector};
use crate::backend::Refusal;
use crate::{Error, ErrorKind, Result};

/// The logical state of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PortState {
    /// There is no link.
    Down,
    /// There is a link, which no subnet manager has set up yet.
    Initializing,
    /// The subnet manager is about to activate it.
    Armed,
    /// It carries traffic.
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
    InfiniBand,
    /// Ethernet, on which RDMA is RoCE.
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortAttributes {
    /// Its number, from 1.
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
    /// The size of its GID table, empty entries included.
    pub gid_table_len: usize,
    /// Whether every route needs a GID, as on Ethernet and on some virtual functions.
    pub needs_grh: bool,
}

/// The port and GID that a queue sends from. It displays as one line with the reason for the choice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalAddress {
    /// The port.
    pub port: PortAttributes,
    /// The GID.
    pub gid: GidEntry,
    /// Why this GID was chosen, as a clause that follows "because".
    pub reason: String,
    /// Whether peers should route to it by GID. On InfiniBand that is so only where the port demands it or a
    /// GID was asked for, as it costs 40 bytes a packet.
    pub is_global: bool,
}

impl fmt::Display for LocalAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let GidEntry { index, gid, kind, .. } = self.gid;
        write!(f, "port {}, GID {index} ({}, {kind}), because {}", self.port.number, gid.ip(), self.reason)
    }
}

impl Device {
    /// The port of this number, from 1.
    pub fn port(&self, number: u8) -> Result<PortAttributes> {
        let ports = self.attributes().ports;
        if !(1..=ports).contains(&number) {
            return Err(Error::invalid(format!(
                "{} has no port {number}: it has {ports}, counted from 1",
                self.name()
            )));
        }
        self.backend().query_port(number).map_err(|refusal| refusal.of(format_args!("query port {number}")))
    }

    /// The entries of a port's GID table that are in use.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let indices = (0..=u8::MAX).take(self.port(port)?.gid_table_len);
        let entry = |index| match self.backend().query_gid(port, index) {
            Err(Refusal::Errno(Errno::ENODATA)) => None,
            // An unused InfiniBand entry has the subnet's prefix and no interface id, as `ibv_devinfo` has it.
            Ok(GidEntry { kind: GidKind::InfiniBand, gid, .. }) if gid.0.ends_with(&[0; 8]) => None,
            entry => {
                Some(entry.map_err(|refusal| refusal.of(format_args!("read GID {index} of port {port}"))))
            }
        };
        indices.filter_map(entry).collect()
    }

    /// Chooses where to send from. With no port given, that is the one which the device was named by, or else
    /// the first that is active, or else the first.
    pub fn local_address(&self, port: Option<u8>, gid: GidSelector) -> Result<LocalAddress> {
        let port = self.port(port.map_or_else(|| self.default_port(), Ok)?)?;
        let table = self.gids(port.number)?;
        let Some((entry, reason)) =
            gid.choose(&table, self.0.named_by.as_ref(), &self.backend().own_addresses())
        else {
            let message = format!("port {} of {} has no {gid}", port.number, self.name());
            return Err(Error::new(ErrorKind::NotFound, message).with_advice(match port.link_layer {
                LinkLayer::Ethernet => {
                    "bring its interface up and give it an address; `devx list` shows the GIDs"
                }
                LinkLayer::InfiniBand => "check that a subnet manager is running; `devx list` shows the GIDs",
            }));
        };
        Ok(LocalAddress {
            port,
            gid: entry.clone(),
            reason,
            is_global: port.needs_grh || gid != GidSelector::Best,
        })
    }

    fn default_port(&self) -> Result<u8> {
        let mut first_active = None;
        for number in (1..=self.attributes().ports).filter(|_| self.attributes().ports > 1) {
            if let Some(network) = &self.0.named_by
                && self.gids(number)?.iter().any(|entry| network.owns(entry))
            {
                return Ok(number);
            }
            if self.port(number)?.state == PortState::Active {
                first_active.get_or_insert(number);
            }
        }
        Ok(first_active.unwrap_or(1))
    }
}
