//! The Ethernet port: its address, and what it demands of senders.

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::SystemTime;

use devx_cmds::Request;
use devx_cmds::caps::Feature;
use prm_layouts::ifc::{
    AllocTransportDomainIn, MacAddressLayout, NicVportContext, PerProtocolNetworkingOffloadCaps,
    QueryNicVportContextIn,
};
use prm_layouts::values::{InlineDemand, InlineMode};

use crate::device::{Clock, Device, Object, USE_ANOTHER_FUNCTION};
use crate::error::{Error, ErrorKind, Result};
use crate::values::LinkLayer;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    fn of(address: &MacAddressLayout) -> Self {
        let ([a, b], [c, d, e, f]) =
            (address.mac_addr_47_32().to_be_bytes(), address.mac_addr_31_0().to_be_bytes());
        Self([a, b, c, d, e, f])
    }

    fn is_multicast(self) -> bool {
        self.0[0] & 1 == 1
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// Reads `02:00:00:00:00:01`, `02-00-00-00-00-01`, `0200.0000.0001` or `020000000001`.
impl FromStr for Mac {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let groups: Vec<&str> = text.trim().split([':', '-', '.']).collect();
        let is_regular = groups.iter().all(|group| group.len() == groups[0].len() && group.len() % 2 == 0);
        let mut bytes = [0; 6];
        match hex::decode_to_slice(groups.concat(), &mut bytes) {
            Ok(()) if is_regular => Ok(Self(bytes)),
            _ => Err(Error::invalid(format!("{text:?} is not a MAC address such as 02:00:00:00:00:01"))),
        }
    }
}

/// Frames do not loop back within a domain, so all queues of a [`Device`] share one.
#[derive(Debug)]
pub(crate) struct TransportDomain {
    pub(super) number: u32,
    _object: Object,
}

impl Device {
    /// The Ethernet address that the port's interface has now; in a RoCE bond, that is the bond's.
    ///
    /// # Errors
    /// As for [`max_frame_len`](Self::max_frame_len); `NotFound` also if the port has no address.
    pub fn mac(&self) -> Result<Mac> {
        self.offloads()?;
        if let Some(address) = self.backend().interface_address() {
            return Ok(Mac(address));
        }
        // The interface is in another network namespace. Linux puts its address first (`mlx5e_fill_addr_array`).
        let (vport, listed) = self.unicast_list()?;
        let address = listed.first().copied().unwrap_or(Mac::of(vport.permanent_address()));
        Some(address).filter(|&address| address != Mac::default()).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("{} has no MAC address", self.name()))
                .with_advice("bring its interface up")
        })
    }

    /// The function's vport, and the unicast addresses that its interface has asked for.
    fn unicast_list(&self) -> Result<(NicVportContext, Vec<Mac>)> {
        /// The count has 12 bits.
        const LOG_LONGEST: u8 = 12;
        let room = 1 << self.caps().general().log_max_current_uc_list().min(LOG_LONGEST);
        let reply = self.ask(Request::new(QueryNicVportContextIn::default()).with_reply_list(room))?;
        let vport = *reply.nic_vport_context();
        let listed = reply.list().iter().take(vport.allowed_list_size().into());
        Ok((vport, listed.map(|entry| Mac::of(zerocopy::transmute_ref!(entry))).collect()))
    }

    /// Refuses an address whose frames never come here. The adapter's switch gives a virtual function only those
    /// for the addresses that it has listed (Linux's `esw_update_vport_addr_list`), whatever its flows match.
    pub(super) fn check_reached_at(&self, mac: Mac) -> Result<()> {
        if !self.attributes().is_virtual_function() || mac.is_multicast() || mac == self.mac()? {
            return Ok(());
        }
        let (vport, listed) = self.unicast_list()?;
        if listed.contains(&mac) || vport.promisc_all() || vport.promisc_uc() {
            return Ok(());
        }
        let message = format!(
            "{} is a virtual function, and gets no frames for {mac}, which its interface lacks",
            self.name()
        );
        Err(Error::new(ErrorKind::NotFound, message)
            .with_advice(format_args!("add it with `bridge fdb add {mac} dev INTERFACE self permanent`")))
    }

    /// Refuses a send queue whose frames would complete, and go nowhere. The switch forwards only what a rule
    /// names; Linux adds one for a verbs queue (`create_flow_rule_vport_sq`), and none for ours.
    pub(super) fn check_frames_leave(&self) -> Result<()> {
        if !self.is_switchdev() {
            return Ok(());
        }
        let message =
            format!("{} is in switchdev mode, where a DevX send queue does not reach the wire", self.name());
        Err(Error::unsupported(message).with_advice(USE_ANOTHER_FUNCTION))
    }

    /// The clock of [`Details::timestamp`](super::Details::timestamp).
    ///
    /// # Errors
    /// As for [`clock`](Self::clock).
    pub fn frame_clock(&self) -> Result<Clock> {
        self.clock_for(self.caps().general().rq_ts_format())
    }

    /// Like [`time_of_day`](Self::time_of_day), for a [`Details::timestamp`](super::Details::timestamp).
    ///
    /// # Errors
    /// As for `time_of_day`.
    pub fn frame_time_of_day(&self, timestamp: u64) -> Result<SystemTime> {
        self.time_by(self.frame_clock()?, timestamp)
    }

    /// The longest TCP packet, with its headers, that the adapter [cuts into frames](super::SendBatch::push_tso).
    ///
    /// # Errors
    /// `Unsupported` if the adapter has no raw Ethernet, or no TSO.
    #[doc(alias("max_tso", "ibv_tso_caps", "max_lso_cap"))]
    pub fn max_tso_len(&self) -> Result<usize> {
        let log = self.offloads()?.max_lso_cap();
        self.check_feature(Feature::Tso).map(|()| 1 << log)
    }

    /// How many bytes of each frame must be copied into its WQE: 18 on a ConnectX-4, and usually 0 since.
    ///
    /// # Errors
    /// As for [`max_frame_len`](Self::max_frame_len).
    #[doc(alias = "wqe_inline_mode")]
    pub fn min_inline(&self) -> Result<usize> {
        Ok(header_bytes(self.inline_mode()?))
    }

    pub(super) fn inline_mode(&self) -> Result<InlineMode> {
        Ok(match self.offloads()?.wqe_inline_mode() {
            InlineDemand::NONE => InlineMode::NONE,
            InlineDemand::VPORT_CONTEXT => {
                self.ask(QueryNicVportContextIn::default())?.nic_vport_context().min_wqe_inline_mode()
            }
            _ => InlineMode::L2,
        })
    }

    /// The capabilities of raw Ethernet, or why there is none.
    pub(super) fn offloads(&self) -> Result<&PerProtocolNetworkingOffloadCaps> {
        let caps = self.caps().ethernet_offloads();
        match self.port(1)?.link_layer {
            LinkLayer::Ethernet => caps.ok_or_else(|| self.lacks("raw Ethernet", "eth_net_offloads")),
            other => Err(Error::unsupported(format!("{} is on {other}, not Ethernet", self.name()))),
        }
    }

    pub(super) fn transport_domain(&self) -> Result<Arc<TransportDomain>> {
        let slot = self.extension::<Mutex<Weak<TransportDomain>>>();
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(domain) = slot.upgrade() {
            return Ok(domain);
        }
        // SAFETY: a transport domain names no memory.
        let (object, reply) = unsafe { Object::create(self, AllocTransportDomainIn::default())? };
        let domain = Arc::new(TransportDomain { number: reply.transport_domain(), _object: object });
        *slot = Arc::downgrade(&domain);
        Ok(domain)
    }
}

/// The most that a mode can demand.
pub(super) const LONGEST_HEADER: usize = 78;

/// The bytes that DPDK inlines for each mode, which cover a VLAN tag, IPv6 and TCP.
pub(super) fn header_bytes(mode: InlineMode) -> usize {
    match mode {
        InlineMode::NONE => 0,
        InlineMode::L2 => 18,
        InlineMode::IP => 58,
        _ => LONGEST_HEADER,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for text in ["0a:00:00:00:Bc:01", " 0A-00-00-00-BC-01\n", "0a00.0000.bc01", "0a000000bc01"] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "0a:00:00:00:bc:01");
        }
        for text in ["", "0a:00:00:00:bc", "0a:00:00:00:bc:01:02", "a:000:00:00:bc:01", "0g0000000000"] {
            assert!(text.parse::<Mac>().is_err(), "{text}");
        }
    }
}
