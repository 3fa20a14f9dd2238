//! What programs' requests have obliged the adapter to move over its bus, and how a program asks, on either front.
//!
//! It takes a command of the emulator's own, in the range of opcodes that Linux passes on unread.

use std::ops::Add;

use prm_layouts::Layout;
use prm_layouts::ids::Pdn;
use prm_layouts::ifc::{DeallocPdIn, NopIn};
use prm_layouts::values::Opcode;
use zerocopy::big_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(crate) const OPCODE: Opcode = Opcode(0xcfe);
pub(crate) const OF_ALL: u16 = 0;
pub(crate) const OF_DOMAIN: u16 = 1;

const COUNTS: usize = 6;

/// What requests have moved between the host and the adapter. These are counts, and no model of time.
///
/// The kernel's own queues are left out. `docs/bus.md` has the exact rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusCounts {
    /// The doorbells of send queues. A BlueFlame copy is one too.
    pub doorbells: u64,
    /// The WQEs that came by BlueFlame, in whole blocks of 64 bytes.
    pub blueflame_bytes: u64,
    /// The other send WQEs in whole blocks, and the receive WQEs that were used, at their ring's stride.
    pub wqe_bytes: u64,
    /// Reads of host memory: one for each buffer that a packet takes data from.
    pub payload_reads: u64,
    /// Writes to host memory: one for each buffer that a packet puts data in.
    pub payload_writes: u64,
    /// What was written to completion queues.
    pub cqe_bytes: u64,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Reply {
    header: [u8; NopIn::SIZE],
    counts: [U64; COUNTS],
}

impl BusCounts {
    /// The names of the fields, in the order of [`to_array`](Self::to_array).
    pub const NAMES: [&str; COUNTS] =
        ["doorbells", "blueflame_bytes", "wqe_bytes", "payload_reads", "payload_writes", "cqe_bytes"];

    /// The length of the outbox that [`command`](Self::command) needs.
    pub const REPLY_LEN: usize = size_of::<Reply>();

    /// The counts, in the order of [`NAMES`](Self::NAMES).
    pub fn to_array(self) -> [u64; COUNTS] {
        let Self { doorbells, blueflame_bytes, wqe_bytes, payload_reads, payload_writes, cqe_bytes } = self;
        [doorbells, blueflame_bytes, wqe_bytes, payload_reads, payload_writes, cqe_bytes]
    }

    fn from_array(counts: [u64; COUNTS]) -> Self {
        let [doorbells, blueflame_bytes, wqe_bytes, payload_reads, payload_writes, cqe_bytes] = counts;
        Self { doorbells, blueflame_bytes, wqe_bytes, payload_reads, payload_writes, cqe_bytes }
    }

    fn combine(self, other: Self, each: fn(u64, u64) -> u64) -> Self {
        let (own, other) = (self.to_array(), other.to_array());
        Self::from_array(std::array::from_fn(|index| each(own[index], other[index])))
    }

    /// What has been added since an earlier reading.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// The general command that asks for the counts of one protection domain, or else of all programs.
    pub fn command(domain: Option<Pdn>) -> DeallocPdIn {
        let op_mod = if domain.is_some() { OF_DOMAIN } else { OF_ALL };
        *DeallocPdIn::default().set_opcode(OPCODE).set_op_mod(op_mod).set_pd(domain.unwrap_or_default())
    }

    /// Reads the outbox of [`command`](Self::command). `None` if it does not have [`REPLY_LEN`](Self::REPLY_LEN) bytes.
    pub fn from_reply(reply: &[u8]) -> Option<Self> {
        Reply::ref_from_bytes(reply).ok().map(|reply| Self::from_array(reply.counts.map(U64::get)))
    }

    pub(crate) fn to_reply(self) -> impl IntoBytes + Immutable {
        Reply { header: [0; NopIn::SIZE], counts: self.to_array().map(U64::new) }
    }
}

impl Add for BusCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}
