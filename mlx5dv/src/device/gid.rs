//! The choice among the GIDs of a port.

use std::fmt;
use std::net::IpAddr;

use super::selector::Network;
use crate::values::{GidEntry, GidKind};

/// Which of a port's GIDs to send from.
#[doc(alias = "sgid_index")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GidSelector {
    /// That of the address or interface by which the device was named, if it was. Then RoCE v2 before v1,
    /// routable before link-local, this network namespace's before another's, IPv4 before IPv6, and the lowest
    /// index. On an active port, a link-local RoCE v2 GID counts only if its interface has that address.
    #[default]
    Best,
    /// The best IPv4 one.
    Ipv4,
    /// The best IPv6 one.
    Ipv6,
    /// The best one of this address.
    Address(IpAddr),
    /// This entry of the table.
    Index(u8),
}

impl GidSelector {
    fn admits(self, entry: &GidEntry) -> bool {
        match self {
            Self::Best => true,
            Self::Ipv4 => entry.gid.ip().is_ipv4(),
            Self::Ipv6 => entry.gid.ip().is_ipv6(),
            Self::Address(address) => entry.gid == address.into(),
            Self::Index(index) => entry.index == index,
        }
    }

    /// The entry, and why it was chosen. In a container, the table has the host's addresses beside its `own`.
    pub(super) fn choose<'a>(
        self,
        table: &'a [GidEntry],
        named_by: Option<&Network>,
        own: &[IpAddr],
    ) -> Option<(&'a GidEntry, String)> {
        let rank = |entry: &&GidEntry| {
            let is_named = named_by.is_some_and(|network| network.owns(entry));
            (
                !is_named,
                entry.kind != GidKind::RoceV2,
                entry.gid.is_link_local(),
                !own.contains(&entry.gid.ip()),
                entry.gid.ip().is_ipv6(),
                entry.index,
            )
        };
        let entry = table.iter().filter(|entry| self.admits(entry)).min_by_key(rank)?;
        let reach = if entry.gid.is_link_local() { "link-local" } else { "routable" };
        let family = match self {
            Self::Ipv4 => "IPv4 ",
            Self::Ipv6 => "IPv6 ",
            _ => "",
        };
        let reason = match (self, entry.kind) {
            (Self::Index(_) | Self::Address(_), _) => "it was asked for".into(),
            (_, GidKind::InfiniBand) => "it is the port's first".into(),
            (_, kind) if named_by.is_some_and(|network| network.owns(entry)) => {
                format!("the device was named by it, and it is {kind} and {reach}")
            }
            (_, GidKind::RoceV2) if !entry.gid.is_link_local() => "it is RoCE v2 and routable".into(),
            (_, GidKind::RoceV2) => format!("it is RoCE v2, and the port has no routable {family}address"),
            _ => format!("it is {reach}, and the port has no {family}entry for RoCE v2"),
        };
        Some((entry, reason))
    }
}

impl fmt::Display for GidSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Best => f.write_str("GID"),
            Self::Ipv4 => f.write_str("IPv4 GID"),
            Self::Ipv6 => f.write_str("IPv6 GID"),
            Self::Address(address) => write!(f, "GID of {address}"),
            Self::Index(index) => write!(f, "GID at index {index}"),
        }
    }
}

impl Network {
    pub(super) fn owns(&self, entry: &GidEntry) -> bool {
        match self {
            Self::Address(address) => entry.gid == (*address).into(),
            Self::Interface(name) => entry.interface.as_ref() == Some(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(addresses: &[(&str, &str)]) -> Vec<GidEntry> {
        let both =
            addresses.iter().flat_map(|address| [(address, GidKind::RoceV1), (address, GidKind::RoceV2)]);
        let entry = |(((gid, interface), kind), index): ((&(&str, &str), _), _)| GidEntry {
            index,
            gid: gid.parse().unwrap(),
            kind,
            interface: Some(interface.to_string()),
        };
        both.zip(0..).map(entry).collect()
    }

    #[test]
    fn roce_v2_and_routable_wins_in_either_family() {
        let all =
            table(&[("fe80::1", "a"), ("2001:db8::1", "a"), ("192.0.2.1", "a"), ("198.51.100.1", "a.7")]);
        let index = |selector: GidSelector, table: &[GidEntry], named_by: Option<Network>| {
            selector.choose(table, named_by.as_ref(), &[]).map(|(entry, _)| entry.index)
        };
        assert_eq!(index(GidSelector::Best, &all, None), Some(5));
        assert_eq!(index(GidSelector::Best, &all[..4], None), Some(3));
        assert_eq!(index(GidSelector::Best, &all[..2], None), Some(1));
        assert_eq!(index(GidSelector::Ipv6, &all, None), Some(3));
        assert_eq!(index(GidSelector::Ipv4, &all[..4], None), None);
        assert_eq!(index(GidSelector::Index(0), &all, None), Some(0));
        assert_eq!(index(GidSelector::Best, &all, Some(Network::Interface("a.7".into()))), Some(7));
        assert_eq!(
            index(GidSelector::Best, &all, Some(Network::Address("fe80::1".parse().unwrap()))),
            Some(1)
        );
        assert!(GidSelector::Best.choose(&all[..2], None, &[]).unwrap().1.contains("no routable address"));
        let in_container = ["fe80::1", "198.51.100.1"].map(|address| address.parse().unwrap());
        assert_eq!(GidSelector::Best.choose(&all, None, &in_container).unwrap().0.index, 7);
    }
}
