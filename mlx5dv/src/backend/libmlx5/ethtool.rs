//! The statistics of a network interface, as `ethtool -S` gets them. It needs no privilege.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, OwnedFd};

use devx_cmds::Errno;
use memmap2::{MmapMut, MmapRaw};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::interface::Interface;
use super::{last_errno, status};
use crate::backend::{Answer, Statistics};

// From linux/ethtool.h.
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSTATS: u32 = 0x1d;
const ETH_SS_STATS: u32 = 1;
const ETH_GSTRING_LEN: usize = 32;

/// Room for a reply, of which only the pages that it fills take memory. mlx5e has dozens of counters for each queue.
const ROOM: usize = 8 << 20;

/// `struct ethtool_gstrings`, which the names follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Names {
    cmd: u32,
    string_set: u32,
    len: u32,
}

/// `struct ethtool_stats`, which the values follow.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Values {
    cmd: u32,
    n_stats: u32,
}

/// A request and then its reply. The kernel is not told its size, so an inaccessible page ends it: a reply that is
/// too long fails with EFAULT.
struct Buffer(MmapRaw);

impl Buffer {
    fn exchange(socket: &OwnedFd, interface: &str, request: &[u8]) -> Answer<Self> {
        let guard = rustix::param::page_size();
        let mut pages = MmapMut::map_anon(ROOM + guard).map_err(|_| Errno::ENOMEM)?;
        pages[..request.len()].copy_from_slice(request);
        let pages = MmapRaw::from(pages);
        let start = pages.as_mut_ptr();
        let mut ifr_name = [0; libc::IF_NAMESIZE];
        for (to, byte) in ifr_name[..libc::IF_NAMESIZE - 1].iter_mut().zip(interface.bytes()) {
            *to = libc::c_char::from_ne_bytes([byte]);
        }
        let mut call =
            libc::ifreq { ifr_name, ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: start.cast() } };
        // SAFETY: the last page is the mapping's own, and no reference to it is made from here on. Both requests only
        // read the interface, and write forward from `start`, so they stay in the mapping or fail at that page.
        unsafe {
            status(libc::mprotect(start.add(ROOM).cast(), guard, libc::PROT_NONE))?;
            if libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut call) < 0 {
                return Err(last_errno());
            }
        }
        Ok(Self(pages))
    }

    fn reply(&self) -> &[u8] {
        // SAFETY: these are the accessible pages of the mapping, which nothing writes any more.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr(), ROOM) }
    }
}

pub(super) fn statistics(interface: &Interface) -> Answer<Statistics> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
        .map_err(|errno| Errno(errno.raw_os_error()))?;
    // sysfs may show another network namespace, whose names mean other interfaces here.
    if netdevice::name_to_index(&socket, &interface.name) != Ok(interface.index) {
        return Err(Errno::ENODEV.into());
    }
    let ask = |request| Buffer::exchange(&socket, &interface.name, request);
    let names = Names { cmd: ETHTOOL_GSTRINGS, string_set: ETH_SS_STATS, len: 0 };
    let values = Values { cmd: ETHTOOL_GSTATS, n_stats: 0 };
    let (names, values) = (ask(names.as_bytes())?, ask(values.as_bytes())?);
    Ok(pair_up(names.reply(), values.reply()).ok_or(Errno::EBUSY)?)
}

/// `None` if the number of queues, and so of counters, has changed between the two replies.
fn pair_up(names: &[u8], values: &[u8]) -> Option<Statistics> {
    let (Names { len, .. }, names) = Names::read_from_prefix(names).ok()?;
    let (Values { n_stats, .. }, values) = Values::read_from_prefix(values).ok()?;
    let names = names.chunks_exact(ETH_GSTRING_LEN).map(|name| {
        String::from_utf8_lossy(CStr::from_bytes_until_nul(name).map_or(name, CStr::to_bytes)).into_owned()
    });
    let values = values.chunks_exact(size_of::<u64>()).flat_map(u64::read_from_bytes).map(Ok);
    (len == n_stats).then(|| names.zip(values).take(len as usize).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_values_of_different_counts_are_not_paired() {
        let whole = "n".repeat(ETH_GSTRING_LEN);
        let names = [[0u32, 0, 2].as_bytes(), whole.as_bytes(), b"short", &[0; 99]].concat();
        let values = |count: u32| [[0, count].as_bytes(), [7u64, 1 << 40, 9].as_bytes()].concat();
        let expected = Statistics::from([(whole, Ok(7)), ("short".into(), Ok(1 << 40))]);
        assert_eq!([2, 3].map(|count| pair_up(&names, &values(count))), [Some(expected), None]);
    }
}
