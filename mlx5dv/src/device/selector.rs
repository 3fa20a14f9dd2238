//! The text that names a device.

use std::net::IpAddr;
use std::str::FromStr;

use devx_cmds::text::Printable;

use super::Adapter;
use crate::error::{Error, ErrorKind, Result};

/// The longest device name. It leaves room for an emulator's options with their paths.
const MAX_BYTES: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Selector {
    /// With the text after `emu:`.
    Emulator(String),
    Host(Wanted),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Pci(String),
    Address(IpAddr),
    /// An RDMA name or an interface.
    Name(String),
}

/// A device name that also selects a port and a GID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Network {
    Address(IpAddr),
    Interface(String),
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() || text.len() > MAX_BYTES {
            return Err(Error::invalid(format!(
                "a device name has 1 to {MAX_BYTES} bytes, not {}",
                text.len()
            )));
        }
        if let Some(options) =
            text.strip_prefix("emu").filter(|rest| rest.is_empty() || rest.starts_with([':', ',']))
        {
            return Ok(Self::Emulator(options.get(1..).unwrap_or_default().into()));
        }
        let lower = text.to_ascii_lowercase();
        let pci = [format!("0000:{lower}"), lower].into_iter().find(|address| is_pci_address(address));
        Ok(Self::Host(match (pci, text.parse::<IpAddr>()) {
            (Some(address), _) => Wanted::Pci(address),
            (_, Ok(address)) => Wanted::Address(address.to_canonical()),
            _ => Wanted::Name(text.into()),
        }))
    }
}

/// Whether this is `domain:bus:device.function`.
pub(super) fn is_pci_address(text: &str) -> bool {
    let digits: Vec<usize> = text.split([':', '.']).map(str::len).collect();
    matches!(digits[..], [4..=8, 2, 2, 1])
        && text.chars().filter(|c| !c.is_ascii_hexdigit()).eq("::.".chars())
}

pub(super) fn no_adapter() -> Error {
    Error::new(ErrorKind::NoAdapter, "this host has no mlx5 adapter")
        .with_advice("name the device `emu` to use the emulator")
}

/// The adapter that is wanted.
pub(super) fn find(wanted: &Wanted, adapters: &[Adapter]) -> Result<(Adapter, Option<Network>)> {
    let under = |interface: &str| {
        adapters.iter().find(|adapter| adapter.interfaces.iter().any(|own| own == interface))
    };
    let (found, text) = match wanted {
        Wanted::Pci(address) => {
            let is_there = |it: &&Adapter| it.pci_address.iter().chain(&it.bonded).any(|own| own == address);
            let found = adapters.iter().find(is_there);
            (found.map(|adapter| (adapter, None)), format!("is at {address}"))
        }
        Wanted::Name(name) => {
            let named = adapters.iter().find(|adapter| adapter.name.as_ref() == Some(name));
            let by_interface = || Some((under(name)?, Some(Network::Interface(name.clone()))));
            let text = format!("has the name or interface `{}`", Printable(name));
            (named.map(|adapter| (adapter, None)).or_else(by_interface), text)
        }
        Wanted::Address(address) => {
            let interfaces =
                if_addrs::get_if_addrs().map_err(|error| Error::io("list the addresses", &error))?;
            let owners = interfaces.iter().filter(|interface| interface.ip() == *address);
            // An alias such as `eth0:1` labels an address of `eth0`.
            let found = owners.filter_map(|owner| owner.name.split(':').next()).find_map(under);
            (
                found.map(|adapter| (adapter, Some(Network::Address(*address)))),
                format!("has the address {address}"),
            )
        }
    };
    found.map(|(adapter, network)| (adapter.clone(), network)).ok_or_else(|| {
        let names: Vec<_> =
            adapters.iter().filter_map(|it| it.name.as_deref().or(it.pci_address.as_deref())).collect();
        let present = if names.is_empty() { "none".into() } else { names.join(", ") };
        let error =
            Error::new(ErrorKind::NotFound, format!("no mlx5 adapter {text}: this host has {present}"));
        if names.is_empty() { error.with_advice("name the device `emu` to use the emulator") } else { error }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_name_is_told_apart() {
        let host = Selector::Host;
        for (text, expected) in [
            ("emu", Selector::Emulator(String::new())),
            (" emu:cx5,blueflame=off\n", Selector::Emulator("cx5,blueflame=off".into())),
            ("emu,link-layer=ib", Selector::Emulator("link-layer=ib".into())),
            ("emulex0", host(Wanted::Name("emulex0".into()))),
            ("3B:00.1", host(Wanted::Pci("0000:3b:00.1".into()))),
            ("10000:3b:00.1", host(Wanted::Pci("10000:3b:00.1".into()))),
            ("::ffff:192.0.2.7", host(Wanted::Address([192, 0, 2, 7].into()))),
            ("eth0.100", host(Wanted::Name("eth0.100".into()))),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap(), expected);
        }
        assert_eq!(" ".parse::<Selector>().unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn a_miss_lists_what_there_is() {
        let adapter = Adapter {
            name: Some("mlx5_0".into()),
            pci_address: Some("0000:3b:00.0".into()),
            part_id: None,
            driver: None,
            interfaces: vec!["eth2".into()],
            bonded: Vec::new(),
            has_gid_table: true,
        };
        let find = |name: &str| find(&Wanted::Name(name.into()), std::slice::from_ref(&adapter));
        assert_eq!(find("mlx5_0").unwrap().1, None);
        assert_eq!(find("eth2").unwrap().1, Some(Network::Interface("eth2".into())));
        assert_eq!(
            find("mlx5_1").unwrap_err().to_string(),
            "no mlx5 adapter has the name or interface `mlx5_1`: this host has mlx5_0"
        );
    }
}
