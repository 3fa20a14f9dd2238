//! The packets that requesters and responders exchange, as values.

use std::net::Ipv6Addr;
use std::ops::{Add, RangeInclusive};

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Psn(u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;

    pub(crate) const fn new(value: u32) -> Self {
        Self(value & Self::MASK)
    }

    pub(crate) const fn get(self) -> u32 {
        self.0
    }

    /// How many packets after `earlier` this one comes.
    pub(crate) const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Half of all numbers count as the past.
    pub(crate) const fn is_before(self, other: Self) -> bool {
        self.since(other) > Self::MASK / 2
    }

    pub(crate) const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }
}

impl Add<u32> for Psn {
    type Output = Self;

    fn add(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packet {
    pub(crate) route: Route,
    pub(crate) header: Header,
    pub(crate) payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Network {
    #[default]
    InfiniBand,
    /// InfiniBand with a global route header.
    InfiniBandGlobal,
    RoceV1,
    RoceV2,
}

/// One end of a route. Only the addresses of its network mean anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PortAddress {
    pub(crate) gid: [u8; 16],
    pub(crate) mac: [u8; 6],
    pub(crate) lid: u16,
}

impl PortAddress {
    pub(crate) fn ipv4(&self) -> Option<[u8; 4]> {
        Ipv6Addr::from(self.gid).to_ipv4_mapped().map(|address| address.octets())
    }
}

/// The destination number of a datagram for a multicast group.
pub(crate) const MULTICAST_QPN: u32 = 0xff_ffff;
const MULTICAST_LIDS: RangeInclusive<u16> = 0xc000..=0xfffe;

/// Whether a GID names a group. On RoCE v2 that may be an IPv4 one.
pub(crate) fn is_multicast_gid(gid: [u8; 16]) -> bool {
    Ipv6Addr::from(gid).to_canonical().is_multicast()
}

/// The link and network headers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) network: Network,
    pub(crate) from: PortAddress,
    pub(crate) to: PortAddress,
    pub(crate) flow_label: u32,
    pub(crate) udp_source_port: u16,
    pub(crate) traffic_class: u8,
    pub(crate) hop_limit: u8,
    pub(crate) service_level: u8,
}

/// A congestion notification packet (CNP) of RoCE v2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Notification {
    pub(crate) route: Route,
    /// From its link header to its ICRC.
    pub(crate) bytes: usize,
}

impl Route {
    /// Whether the ECN field of a RoCE v2 packet says "congestion experienced".
    pub(crate) fn has_met_congestion(&self) -> bool {
        const CONGESTION_EXPERIENCED: u8 = 0b11;
        self.network == Network::RoceV2
            && self.traffic_class & CONGESTION_EXPERIENCED == CONGESTION_EXPERIENCED
    }

    pub(crate) fn reversed(&self) -> Self {
        Self { from: self.to, to: self.from, ..*self }
    }

    /// Whether the link header and the network header both name a group.
    pub(crate) fn is_multicast(&self) -> bool {
        let to_group = self.to.mac[0] & 1 == 1 || MULTICAST_LIDS.contains(&self.to.lid);
        to_group && is_multicast_gid(self.to.gid)
    }

    /// Whether the packet is for the port that sends it, and for no other.
    pub(crate) fn is_loopback(&self) -> bool {
        self.from.mac == self.to.mac && self.from.lid == self.to.lid
    }
}

/// The transport headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub(crate) service: Service,
    pub(crate) operation: Operation,
    /// The number of the queue pair or DC target that it is for.
    pub(crate) destination: u32,
    pub(crate) psn: Psn,
    pub(crate) ack_request: bool,
    pub(crate) solicited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Connected,
    UnreliableConnected,
    /// XRC. A request names the shared receive queue that it is for; a response has 0 there.
    Extended {
        srq: u32,
    },
    Datagram {
        q_key: u32,
        source: u32,
    },
    Dynamic(Session),
}

impl Service {
    /// Whether a packet of this service belongs to the connection that `other` stands for.
    pub(crate) fn is_of_connection(self, other: Self) -> bool {
        self == other || matches!((self, other), (Self::Extended { .. }, Self::Extended { .. }))
    }
}

/// A DC initiator's temporary connection to one target. Each of its packets carries this, in both directions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Session {
    pub(crate) access_key: u64,
    /// Grows from each session to the next.
    pub(crate) serial: u64,
    pub(crate) initiator: u32,
    pub(crate) first_psn: Psn,
}

/// Where a packet lies in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) first: bool,
    pub(crate) last: bool,
}

impl Part {
    pub(crate) const ONLY: Self = Self { first: true, last: true };
}

/// Memory at the responder, as a RETH or an AtomicETH names it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
    pub(crate) length: u32,
}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {:#x} of key {:#x}", self.length, self.address, self.key)
    }
}

/// What the last packet of a message may carry besides data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extra {
    None,
    Immediate(u32),
    Invalidate(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Send(Part, Extra),
    /// Only the first packet's [`Remote`] counts.
    Write(Part, Remote, Extra),
    Read(Remote),
    /// The length of the [`Remote`] is the operand's width.
    Atomic(Remote, Atomic),
    ReadResponse {
        part: Part,
        messages: u32,
    },
    /// The further words of a wide operand are the payload.
    AtomicResponse {
        original: u64,
        messages: u32,
    },
    Acknowledge {
        syndrome: AckSyndrome,
        messages: u32,
    },
}

impl Operation {
    pub(crate) fn is_request(&self) -> bool {
        matches!(self, Self::Send(..) | Self::Write(..) | Self::Read(_) | Self::Atomic(..))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    CompareSwap {
        swap: u64,
        compare: u64,
    },
    FetchAdd {
        add: u64,
    },
    MaskedCompareSwap {
        swap: u64,
        compare: u64,
        swap_mask: u64,
        compare_mask: u64,
    },
    /// No carry leaves a bit that is set in `boundaries`.
    MaskedFetchAdd {
        add: u64,
        boundaries: u64,
    },
    /// A masked operation on more than one word. Its operands are the payload, as they stand in the WQE.
    Wide(WideAtomic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WideAtomic {
    CompareSwap,
    FetchAdd,
}

impl WideAtomic {
    /// The size of all its operands, if each has `width` bytes.
    pub(crate) fn operand_bytes(self, width: u32) -> usize {
        width as usize * if self == Self::CompareSwap { 4 } else { 2 }
    }

    /// What it does to word `nth` of the target. No carry leaves a word.
    pub(crate) fn on_word(self, operands: &[u8], width: u32, nth: usize) -> Option<Atomic> {
        let word = |operand: &[u8]| operand.as_chunks().0.get(nth).copied().map(u64::from_be_bytes);
        let mut words = operands.chunks(width as usize).map(word);
        let mut next = || words.next().flatten();
        Some(match self {
            Self::CompareSwap => Atomic::MaskedCompareSwap {
                swap: next()?,
                compare: next()?,
                swap_mask: next()?,
                compare_mask: next()?,
            },
            Self::FetchAdd => Atomic::MaskedFetchAdd { add: next()?, boundaries: next()? },
        })
    }
}

impl Atomic {
    /// Whether a word that holds `old` passes the comparison, if there is one.
    pub(crate) fn matches(self, old: u64) -> bool {
        match self {
            Self::CompareSwap { compare, .. } => old == compare,
            Self::MaskedCompareSwap { compare, compare_mask, .. } => (old ^ compare) & compare_mask == 0,
            _ => true,
        }
    }

    /// What the operation leaves in a word that held `old`.
    pub(crate) fn apply(self, old: u64) -> u64 {
        match self {
            _ if !self.matches(old) => old,
            Self::CompareSwap { swap, .. } => swap,
            Self::MaskedCompareSwap { swap, swap_mask, .. } => old & !swap_mask | swap & swap_mask,
            // It is applied word by word.
            Self::Wide(_) => old,
            Self::FetchAdd { add } => old.wrapping_add(add),
            Self::MaskedFetchAdd { add, boundaries } => {
                (old & !boundaries).wrapping_add(add & !boundaries) ^ ((old ^ add) & boundaries)
            }
        }
    }

    pub(crate) fn is_masked(self) -> bool {
        !matches!(self, Self::CompareSwap { .. } | Self::FetchAdd { .. })
    }
}

/// The ACK or NAK in an AETH, for the request with the packet's PSN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AckSyndrome {
    Ack,
    /// No receive was posted; try again after the time that this code stands for.
    RnrNak(u8),
    OutOfSequence,
    InvalidRequest,
    AccessError,
    OperationError,
}
