//! Ports, and the address that a queue sends from.

use std::fmt;

use devx_cmds::Errno;
use devx_cmds::caps::Feature;

use super::{Device, GidSelector};
use crate::backend::{Kind, Refusal, Resource, Route};
use crate::error::{Error, ErrorKind, Result};
use crate::values::{GidEntry, GidKind, LinkLayer, PortAttributes, PortState};

pub(crate) const USE_ANOTHER_FUNCTION: &str = "name a virtual function or a sub-function of this adapter, as \
    `devx list` shows them; or leave the mode with `devlink dev eswitch set pci/ADDRESS mode legacy`";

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
    ///
    /// # Errors
    /// `InvalidInput` if it has no such port, and `System` if the kernel refuses the query.
    #[doc(alias = "ibv_query_port")]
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
    ///
    /// # Errors
    /// As for [`port`](Self::port).
    #[doc(alias("ibv_query_gid", "ibv_query_gid_ex", "ibv_query_gid_table"))]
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
    ///
    /// # Errors
    /// `InvalidInput` if it has no such port, `NotFound` if the port has no such GID, and `Unsupported` if RoCE is
    /// turned off or the adapter is in switchdev mode.
    pub fn local_address(&self, port: Option<u8>, gid: GidSelector) -> Result<LocalAddress> {
        let port = self.port(port.map_or_else(|| self.default_port(), Ok)?)?;
        self.check_rdma(&port)?;
        let Some((entry, reason)) = self.choose_gid(&port, gid)? else {
            let message = format!("port {} of {} has no {gid}", port.number, self.name());
            return Err(Error::new(ErrorKind::NotFound, message).with_advice(match port.link_layer {
                LinkLayer::Ethernet => {
                    "bring its interface up and give it an address; `devx list` shows the GIDs"
                }
                LinkLayer::InfiniBand => "check that a subnet manager is running; `devx list` shows the GIDs",
            }));
        };
        Ok(LocalAddress { port, gid: entry, reason, is_global: port.needs_grh || gid != GidSelector::Best })
    }

    /// Whether this is the RDMA device that Linux makes for an adapter's switch in switchdev mode. Only that has
    /// more ports than firmware gives the function: one for each of the switch's (`mlx5_ib_vport_rep_load`).
    pub(crate) fn is_switchdev(&self) -> bool {
        let caps = self.caps().general();
        self.attributes().ports > caps.num_ports().max(caps.num_vhca_ports())
            && self
                .port(1)
                .is_ok_and(|port| port.link_layer == LinkLayer::Ethernet && port.gid_table_len == 0)
    }

    fn check_rdma(&self, port: &PortAttributes) -> Result<()> {
        if port.gid_table_len > 0 || port.link_layer != LinkLayer::Ethernet {
            return Ok(());
        }
        let (cause, advice) = if self.is_switchdev() {
            ("it is in switchdev mode", Some(USE_ANOTHER_FUNCTION))
        } else {
            ("RoCE is turned off (roce)", Feature::Roce.setting())
        };
        let error = Error::unsupported(format!("{} has no RDMA: {cause}", self.name()));
        Err(advice.into_iter().fold(error, Error::with_advice))
    }

    fn choose_gid(&self, port: &PortAttributes, selector: GidSelector) -> Result<Option<(GidEntry, String)>> {
        let (mut table, own) = (self.gids(port.number)?, self.backend().own_addresses());
        // While the link is down, the interface has no link-local address yet.
        let may_pass_over = port.state == PortState::Active && !matches!(selector, GidSelector::Index(_));
        let mut has_passed_over = false;
        while let Some((entry, mut reason)) = selector.choose(&table, self.0.named_by.as_ref(), &own) {
            let entry = entry.clone();
            // Linux makes a link-local GID from the MAC, whether or not the interface has that address. Only v1 can
            // do without it (`ib_resolve_unicast_gid_dmac`).
            let is_doubtful =
                entry.kind == GidKind::RoceV2 && entry.gid.is_link_local() && entry.gid.ip().is_ipv6();
            if may_pass_over && is_doubtful && !self.resolves(port.number, &entry)? {
                table.retain(|other| other.index != entry.index);
                has_passed_over = true;
                continue;
            }
            if has_passed_over && entry.kind == GidKind::RoceV1 {
                reason = "its interface lacks the IPv6 address that RoCE v2 needs".into();
            }
            return Ok(Some((entry, reason)));
        }
        Ok(None)
    }

    /// Whether the kernel finds the way from a GID to itself.
    fn resolves(&self, port: u8, entry: &GidEntry) -> Result<bool> {
        let action = || format!("resolve GID {} of port {port}", entry.index);
        let (handle, _) = self.backend().alloc_pd().map_err(|refusal| refusal.of(action()))?;
        // SAFETY: the handle has just been made.
        let _pd = unsafe { Resource::new(self.backend(), Kind::Pd, handle) };
        let route = Route { port, gid: Some(entry.gid), source_gid_index: entry.index, ..Route::default() };
        // SAFETY: the PD is live.
        match unsafe { self.backend().resolve(handle, &route) } {
            Err(refusal @ Refusal::Errno(Errno::ENOMEM | Errno::EIO)) => Err(refusal.of(action())),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// The port that is used when none is given: the one which the device was named by, or else the first that is
    /// active, or else the first.
    ///
    /// # Errors
    /// `System` if the kernel refuses a query.
    pub fn default_port(&self) -> Result<u8> {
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
