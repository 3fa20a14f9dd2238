//! A function's network interface: its name and address, as sysfs shows them, and its multicast groups.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with, sockopt};

/// In switchdev mode, the representors of other functions lie beside the uplink, whose port is named like `p0`.
fn is_representor(interface: &Path) -> bool {
    let is_physical = |name: &str| name.strip_prefix('p').is_some_and(|number| number.parse::<u8>().is_ok());
    fs::read_to_string(interface.join("phys_port_name")).is_ok_and(|name| !is_physical(name.trim()))
}

/// Its folder, unless it is in another network namespace.
fn folder(function: &Path) -> Option<PathBuf> {
    let mut interfaces = fs::read_dir(function.join("net")).ok()?.flatten().map(|entry| entry.path());
    interfaces.find(|interface| !is_representor(interface))
}

pub(super) struct Interface {
    pub(super) name: String,
    pub(super) index: u32,
}

pub(super) fn find(function: &Path) -> Option<Interface> {
    let folder = folder(function)?;
    let index = fs::read_to_string(folder.join("ifindex")).ok()?.trim().parse().ok()?;
    Some(Interface { name: folder.file_name()?.to_str()?.into(), index })
}

/// Its Ethernet address. A bond gives its own to its members.
pub(super) fn address(function: &Path) -> Option<[u8; 6]> {
    let digits = fs::read_to_string(folder(function)?.join("address")).ok()?.trim().replace(':', "");
    hex::FromHex::from_hex(digits).ok()
}

/// The sockets by interface and group, so that many members cost one file descriptor.
#[derive(Default)]
pub(super) struct Memberships(Mutex<HashMap<(u32, IpAddr), Weak<OwnedFd>>>);

impl Memberships {
    /// Keeps the interface of this index in a group for as long as any of the results lives.
    pub(super) fn join(&self, index: u32, group: IpAddr) -> rustix::io::Result<Arc<OwnedFd>> {
        let mut sockets = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(socket) = sockets.get(&(index, group)).and_then(Weak::upgrade) {
            return Ok(socket);
        }
        let socket = Arc::new(join(index, group)?);
        sockets.retain(|_, socket| socket.strong_count() > 0);
        sockets.insert((index, group), Arc::downgrade(&socket));
        Ok(socket)
    }
}

/// A socket that keeps the interface of this index in a group, and has no port on which to receive. Linux's
/// `rdma_join_multicast` joins in the same way (`cma_igmp_send`), but only for IPv4.
fn join(index: u32, group: IpAddr) -> rustix::io::Result<OwnedFd> {
    let family = if group.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    match group {
        IpAddr::V4(group) => {
            sockopt::set_ip_add_membership_with_ifindex(&socket, &group, &Ipv4Addr::UNSPECIFIED, index)
        }
        IpAddr::V6(group) => sockopt::set_ipv6_add_membership(&socket, &group, index),
    }?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_uplink_is_told_from_the_representors_beside_it() {
        let function = tempfile::tempdir().unwrap();
        assert_eq!(address(function.path()), None);
        for (number, port) in ["pf0vf0", "p0", "pf0sf1", "pf0"].into_iter().enumerate() {
            let interface = function.path().join(format!("net/eth{number}"));
            fs::create_dir_all(&interface).unwrap();
            fs::write(interface.join("phys_port_name"), format!("{port}\n")).unwrap();
            fs::write(interface.join("address"), format!("02:00:00:00:ab:0{number}\n")).unwrap();
        }
        assert_eq!(address(function.path()), Some([2, 0, 0, 0, 0xab, 1]));
        // The uplink has been moved to another network namespace.
        fs::remove_dir_all(function.path().join("net/eth1")).unwrap();
        assert_eq!(address(function.path()), None);
    }
}
