//! The address of a multicast group.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use prm_layouts::ids::Qpn;

use super::Endpoint;
use crate::error::{Error, Result};
use crate::values::Gid;

/// The one above them is the permissive LID.
const MULTICAST_LIDS: RangeInclusive<u16> = 0xc000..=0xfffe;

/// A multicast group, which UD queue pairs [join](crate::UdQp::join) and [send to](Self::endpoint).
#[doc(alias("mgid", "mlid", "mcast"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MulticastGroup {
    gid: Gid,
    /// 0 on RoCE.
    lid: u16,
}

impl MulticastGroup {
    /// A group on RoCE. With v2 it is of the IP family of the queue pair's GID, and with v1 it is an IPv6 one.
    ///
    /// # Errors
    /// `InvalidInput` unless it is a multicast address.
    pub fn roce(address: impl Into<IpAddr>) -> Result<Self> {
        let address = address.into();
        if !Gid::from(address).is_multicast() {
            return Err(Error::invalid(format!(
                "{address} is not a multicast address, of 224.0.0.0/4 or ff00::/8"
            )));
        }
        Ok(Self { gid: address.into(), lid: 0 })
    }

    /// A group on InfiniBand, by the MGID and MLID that the subnet manager has for it.
    ///
    /// # Errors
    /// `InvalidInput` unless the GID starts with 0xff, and the LID is from 0xc000 to 0xfffe.
    pub fn infiniband(gid: Gid, lid: u16) -> Result<Self> {
        if !gid.is_multicast() || gid.ip().is_ipv4() {
            return Err(Error::invalid(format!("{gid} is not a multicast GID, which starts with ff")));
        }
        if !MULTICAST_LIDS.contains(&lid) {
            return Err(Error::invalid(format!("{lid:#x} is not a multicast LID, from 0xc000 to 0xfffe")));
        }
        Ok(Self { gid, lid })
    }

    /// Its MGID.
    pub fn gid(&self) -> Gid {
        self.gid
    }

    /// What to [resolve](crate::UdQp::peer) in order to send to all its members. A sender need not be one.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::new(Some(self.gid), self.lid, Qpn::MAX)
    }
}
