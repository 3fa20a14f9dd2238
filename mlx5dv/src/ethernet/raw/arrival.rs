//! What the adapter reports of a received frame.

use prm_layouts::cqe::Cqe;

use crate::ethernet::FlowTag;

/// What the adapter found out about a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Details {
    /// The RSS hash; 0 if nothing was hashed.
    #[doc(alias = "rx_hash_result")]
    pub hash: u32,
    /// Whether the checksum of the IPv4 header is right; `None` without one.
    #[doc(alias = "IBV_WC_IP_CSUM_OK")]
    pub ip_checksum_ok: Option<bool>,
    /// Whether the checksum of TCP or UDP is right; `None` for other protocols and for fragments.
    pub transport_checksum_ok: Option<bool>,
    /// The VLAN tag that was stripped: priority, drop eligibility and id, as on the wire.
    #[doc(alias = "ibv_wc_read_cvlan")]
    pub vlan: Option<u16>,
    /// When it arrived, by [`Device::frame_clock`](crate::Device::frame_clock). A compressed completion has none.
    pub timestamp: Option<u64>,
    /// The tag that its [flow](crate::ethernet::FlowActions::tag) gave it.
    #[doc(alias = "ibv_wc_read_flow_tag")]
    pub flow_tag: Option<FlowTag>,
}

/// A frame that has arrived in a posted buffer. It lies within that buffer.
#[derive(Clone, Copy, Debug)]
pub struct Arrival<'ring> {
    /// Its whole CQE, or the title of its compressed one.
    pub(super) cqe: &'ring Cqe,
    /// That of a compressed completion, big-endian.
    pub(super) mini_hash: Option<u32>,
    pub(super) tag: u64,
    pub(super) offset: usize,
    pub(super) len: usize,
}

impl Arrival<'_> {
    /// The tag of the buffer. Posting each buffer's address as its tag spares a table.
    #[inline(always)]
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Where in the buffer the frame starts; 0 without striding.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its length in bytes.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "a frame has a header")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its CQE. That of a compressed completion is shared with its neighbours, so the length, hash, timestamp
    /// and counters in it are not this frame's.
    #[inline(always)]
    pub fn cqe(&self) -> &Cqe {
        self.cqe
    }

    /// Whether its completion was compressed.
    #[inline(always)]
    pub fn is_compressed(&self) -> bool {
        self.mini_hash.is_some()
    }

    /// What the adapter found out about it.
    #[inline(always)]
    pub fn details(&self) -> Details {
        let cqe = self.cqe;
        Details {
            hash: self.mini_hash.map_or_else(|| cqe.rss_hash_result(), u32::from_be),
            ip_checksum_ok: (cqe.l3_hdr_type() == Cqe::L3_IPV4).then(|| cqe.l3_ok()),
            transport_checksum_ok: (cqe.l4_hdr_type() != 0 && !cqe.ip_frag()).then(|| cqe.l4_ok()),
            vlan: cqe.vlan_stripped().then(|| cqe.vlan_info()),
            timestamp: (!self.is_compressed()).then(|| cqe.timestamp()),
            // Only frames of one tag are compressed together, so DPDK too reads the title's.
            flow_tag: FlowTag::of(cqe.flow_tag()),
        }
    }
}
